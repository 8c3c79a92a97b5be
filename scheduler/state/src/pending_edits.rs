//! Applies a committed apply, pause or resume of many jobs over several log entries, so that other teams' jobs keep launching.
//!
//! The change remains atomic. It is validated in the entry that commits it, and cannot fail afterwards. Until its last batch is
//! applied, neither the edited teams nor their downstream jobs launch, and later changes and reads wait.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::Vector;
use minicbor::{Decode, Encode};
use stagger_model::{JobName, JobSpec, PauseRecord, PoolName, Team, Timestamp, format};
use stagger_timetable::DefinitionSource;

use super::revisions::list_team_keys;
use super::{DefinitionEdit, ReplicatedState, RevisionKey};

/// An entry applies no further batch once it has applied this many edits, which takes about 50 ms.
pub(super) const MAX_EDITS_PER_ENTRY: usize = 5_000;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(super) struct PendingEdits {
    /// The time of the entry that committed the change, at which every edit takes effect.
    #[n(0)]
    pub at: Timestamp,
    #[cbor(n(1), with = "format::foreign")]
    pub batches: Vector<PendingBatch>,
    /// They are recorded after the last batch, so that a plan that read the state in between conflicts.
    #[cbor(n(2), with = "format::foreign")]
    pub revision_keys: Arc<BTreeSet<RevisionKey>>,
    #[n(3)]
    pub removed_pools: Vec<PoolName>,
    /// The jobs to which the edits add `after: previous`, or may add `previous_task`.
    #[cbor(n(4), with = "format::foreign")]
    pub ordered_jobs: Arc<Vec<JobName>>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(super) enum PendingBatch {
    #[n(0)]
    Definitions(#[cbor(n(0), with = "format::foreign")] Arc<Vec<DefinitionEdit>>),
    /// Pauses the jobs if the record is set, and otherwise resumes them.
    #[n(1)]
    SetPaused(
        #[cbor(n(0), with = "format::foreign")] Arc<[JobName]>,
        #[cbor(n(1), default, with = "format::shared")] Option<Arc<PauseRecord>>,
    ),
}

impl PendingBatch {
    fn count_edits(&self) -> usize {
        match self {
            Self::Definitions(edits) => edits.len(),
            Self::SetPaused(jobs, _) => jobs.len(),
        }
    }
}

impl ReplicatedState {
    /// Returns the commit time of the change whose edits are being applied, if any.
    pub fn get_pending_edits_time(&self) -> Option<Timestamp> {
        self.pending_edits.as_ref().map(|pending| pending.at)
    }

    /// Returns whether the team of `job` must launch nothing, because only some of its edits are applied.
    pub(super) fn has_pending_team_edits(&self, job: &JobName) -> bool {
        self.pending_edits.as_ref().is_some_and(|pending| {
            pending.revision_keys.contains(&RevisionKey::Team(Team::from_job(job)))
        })
    }

    /// Returns whether a job with `spec` must not launch, because the times that it awaits may be about to change.
    pub(super) fn has_pending_upstream_edits(&self, spec: &JobSpec) -> bool {
        let mut upstreams = spec.pipeline.iter().flat_map(|pipeline| pipeline.iter_upstreams());
        self.pending_edits.is_some()
            && upstreams.any(|upstream| self.has_pending_team_edits(&upstream.job))
    }

    pub(super) fn count_pending_edits(&self) -> usize {
        let batches = self.pending_edits.iter().flat_map(|pending| &pending.batches);
        batches.map(PendingBatch::count_edits).sum()
    }

    /// Applies the first batches of `pending`, which are all of them for most changes.
    pub(super) fn start_pending_edits(&mut self, pending: PendingEdits) {
        self.pending_edits = Some(pending);
        self.continue_pending_edits();
    }

    /// Starts to pause `jobs` if `record` is set, and otherwise to resume them. Removes the jobs that are already in that state.
    /// `jobs` must be in name order.
    pub(super) fn start_pending_pause(
        &mut self,
        at: Timestamp,
        jobs: &mut Vec<JobName>,
        record: Option<Arc<PauseRecord>>,
    ) {
        let is_paused = record.is_some();
        // One scan is much faster than a lookup of each job.
        let mut all_jobs = self.timetable.iter_jobs();
        jobs.retain(|name| {
            all_jobs.find(|job| job.name == *name).is_some_and(|job| job.is_paused() != is_paused)
        });
        drop(all_jobs);
        let create_batch = |jobs: &[JobName]| PendingBatch::SetPaused(jobs.into(), record.clone());
        self.start_pending_edits(PendingEdits {
            at,
            batches: jobs.chunks(MAX_EDITS_PER_ENTRY).map(create_batch).collect(),
            revision_keys: Arc::new(list_team_keys(jobs.iter()).collect()),
            ..PendingEdits::default()
        });
    }

    /// Applies all remaining batches. The leader proposes no change while edits are pending, but a restore can start at any entry.
    pub(super) fn finish_pending_edits(&mut self) {
        while self.pending_edits.is_some() {
            self.continue_pending_edits();
        }
    }

    pub(super) fn continue_pending_edits(&mut self) {
        let Some(mut pending) = self.pending_edits.take() else { return };
        let mut edit_count = 0;
        while (edit_count < MAX_EDITS_PER_ENTRY || self.engine.is_format_1_replay)
            && let Some(batch) = pending.batches.pop_front()
        {
            edit_count += batch.count_edits();
            self.apply_pending_batch(pending.at, batch);
        }
        if !pending.batches.is_empty() {
            self.pending_edits = Some(pending);
            return self.engine.request_next_entry();
        }
        self.engine.remove_pools(&pending.removed_pools);
        if !self.engine.is_format_1_replay {
            for job in pending.ordered_jobs.iter() {
                self.register_earlier_runs(job);
            }
        }
        self.record_revision(Arc::unwrap_or_clone(pending.revision_keys));
    }

    fn apply_pending_batch(&mut self, at: Timestamp, batch: PendingBatch) {
        match batch {
            PendingBatch::SetPaused(jobs, Some(record)) => {
                jobs.iter().for_each(|job| _ = self.timetable.pause_job_with_record(job, &record))
            }
            PendingBatch::SetPaused(jobs, None) => {
                jobs.iter().for_each(|job| _ = self.timetable.resume_job(at, job))
            }
            PendingBatch::Definitions(edits) => {
                Arc::unwrap_or_clone(edits).into_iter().for_each(|edit| self.apply_edit(at, edit))
            }
        }
    }

    fn apply_edit(&mut self, at: Timestamp, edit: DefinitionEdit) {
        match edit {
            DefinitionEdit::Job(edit) => self.edit_job(at, edit),
            DefinitionEdit::SetBackfillWindow(number, time, window) => {
                self.set_backfill_window(number, time, window)
            }
            DefinitionEdit::PutPool(name, spec, origin) => {
                self.engine.upsert_pool(name, spec, origin == DefinitionSource::Watched)
            }
            // `removed_pools` are removed after the jobs that use them.
            DefinitionEdit::RemovePool(_) => {}
        }
    }
}
