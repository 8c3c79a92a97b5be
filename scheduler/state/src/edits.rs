//! Implements `stagger apply` and `stagger rebalance`. Edits are staged in entries of bounded size, and activated atomically.

pub(crate) mod definition_memory;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use imbl::Vector;
use minicbor::{Decode, Encode};
use stagger_model::{HistoryEvent, PoolName, PoolSpec, RunWindow, Timestamp, format};
use stagger_timetable::{self as timetable, DefinitionSource};

use self::definition_memory::{EditMemory, MAX_CONCURRENT_STAGED_BYTES, MaxDefinitionTotals};
use super::audit::{create_detailed_audit_event, record_job_audit_events};
use super::pending_edits::{MAX_EDITS_PER_ENTRY, PendingBatch, PendingEdits};
use super::{CommandError, ReplicatedState, RevisionKey};

/// The job limit of a cluster, which is twice the largest job count that Stagger is benchmarked with.
pub const MAX_JOBS: usize = 2_000_000;

pub const MAX_POOLS: usize = 10_000;
/// Staged edits are discarded if no batch follows within this time. A server stops staging after 5 s without a leader.
const STAGING_TIMEOUT: Duration = Duration::from_secs(60);
/// In format 1, the timeout starts at the first batch.
const FORMAT_1_STAGING_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub enum DefinitionEdit {
    #[n(0)]
    Job(#[n(0)] timetable::TimetableEdit),
    #[n(1)]
    PutPool(#[n(0)] PoolName, #[n(1)] PoolSpec, #[n(2)] DefinitionSource),
    #[n(2)]
    RemovePool(#[n(0)] PoolName),
    /// Replaces the window of a pending time of the backfill with this number.
    #[n(3)]
    SetBackfillWindow(#[n(0)] u64, #[n(1)] Timestamp, #[n(2)] RunWindow),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct EditBatch {
    #[n(0)]
    pub apply_id: u64,
    /// The state revision at which the edits were planned.
    #[n(1)]
    pub base_revision: u64,
    #[n(2)]
    pub edits: Vec<DefinitionEdit>,
}

/// Stages the last batch, and activates all staged edits.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct EditActivation {
    #[n(0)]
    pub last_batch: EditBatch,
    #[n(1)]
    pub total_edits: usize,
    /// An optional note for the audit events.
    #[n(2)]
    pub note: Option<String>,
    /// The keys of all the edits, which determine the changes since `base_revision` that conflict with them.
    #[cbor(n(3), default)]
    pub revision_keys: BTreeSet<RevisionKey>,
    #[n(4)]
    pub max_definition_totals: Option<MaxDefinitionTotals>,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(super) struct StagedEdits {
    /// The start of the timeout.
    #[n(0)]
    at: Timestamp,
    #[cbor(n(1), with = "format::foreign")]
    batches: Vector<StagedBatch>,
    #[cbor(n(2), default)]
    memory: EditMemory,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(transparent, context_bound = "format::SharingContext")]
struct StagedBatch(#[cbor(n(0), with = "format::foreign")] Arc<Vec<DefinitionEdit>>);

impl ReplicatedState {
    pub(super) fn count_staged_edits(&self) -> usize {
        let batches = self.staged_edits.values().flat_map(|staged| &staged.batches);
        batches.map(|StagedBatch(edits)| edits.len()).sum()
    }

    pub(super) fn stage_edits(
        &mut self,
        at: Timestamp,
        batch: EditBatch,
    ) -> Result<(), CommandError> {
        let apply_id = batch.apply_id;
        self.append_staged_batch(at, batch)?;
        let staged_bytes = || self.staged_edits.values().map(|staged| staged.memory.total_bytes);
        let concurrent_bytes = staged_bytes().sum::<u64>() - staged_bytes().max().unwrap_or(0);
        if concurrent_bytes > MAX_CONCURRENT_STAGED_BYTES && !self.engine.is_format_1_replay {
            self.staged_edits.remove(&apply_id);
            return Err(CommandError::TooManyStagedEdits);
        }
        Ok(())
    }

    fn append_staged_batch(
        &mut self,
        at: Timestamp,
        EditBatch { apply_id, base_revision, edits }: EditBatch,
    ) -> Result<(), CommandError> {
        if self.engine.is_format_1_replay && base_revision != self.get_revision() {
            self.staged_edits.remove(&apply_id);
            return Err(CommandError::Conflict);
        }
        let is_format_1_replay = self.engine.is_format_1_replay;
        let timeout = if is_format_1_replay { FORMAT_1_STAGING_TIMEOUT } else { STAGING_TIMEOUT };
        self.staged_edits = self
            .staged_edits
            .clone()
            .into_iter()
            .filter(|(_, staged)| at.get_duration_since(staged.at) < timeout)
            .collect();
        let staged = (self.staged_edits.entry(apply_id))
            .or_insert_with(|| StagedEdits { at, ..StagedEdits::default() });
        if !is_format_1_replay {
            staged.at = at;
        }
        staged.memory.add_edits(&edits);
        staged.batches.push_back(StagedBatch(edits.into()));
        Ok(())
    }

    pub(super) fn activate_edits(
        &mut self,
        at: Timestamp,
        actor: &Arc<str>,
        activation: EditActivation,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<(), CommandError> {
        let apply_id = activation.last_batch.apply_id;
        if self
            .has_conflicting_change(activation.last_batch.base_revision, &activation.revision_keys)
        {
            self.staged_edits.remove(&apply_id);
            return Err(CommandError::Conflict);
        }
        self.append_staged_batch(at, activation.last_batch)?;
        let StagedEdits { batches, memory, .. } =
            self.staged_edits.remove(&apply_id).unwrap_or_default();
        let batches = Vec::from_iter(batches.into_iter().map(|StagedBatch(edits)| edits));
        let list_edits = || batches.iter().flat_map(|batch| batch.iter());
        if list_edits().count() != activation.total_edits {
            return Err(CommandError::Conflict);
        }
        let jobs = list_edits().filter_map(|edit| match edit {
            DefinitionEdit::Job(timetable::TimetableEdit::Put { name, .. })
                if self.timetable.get_job(name).is_some() =>
            {
                Some((name, "changed"))
            }
            DefinitionEdit::Job(timetable::TimetableEdit::Put { name, .. }) => {
                Some((name, "added"))
            }
            DefinitionEdit::Job(timetable::TimetableEdit::Remove(name)) => Some((name, "removed")),
            DefinitionEdit::Job(timetable::TimetableEdit::SetOffset { name, .. }) => {
                Some((name, "moved"))
            }
            _ => None,
        });
        let jobs: Vec<_> = jobs.collect();
        let count_changes =
            |kind| jobs.iter().filter(|&&(_, change_kind)| change_kind == kind).count();
        let new_pool_count = list_edits()
            .filter(
                |edit| matches!(edit, DefinitionEdit::PutPool(name, ..) if self.engine.get_pool_spec(name).is_none()),
            )
            .count();
        if self.timetable.len() + count_changes("added") > MAX_JOBS + count_changes("removed")
            || (new_pool_count > 0 && self.engine.list_pools().count() + new_pool_count > MAX_POOLS)
        {
            return Err(CommandError::TooManyJobsOrPools);
        }
        let mut removed_jobs = BTreeSet::new();
        if !self.engine.is_format_1_replay {
            self.validate_estimated_edits(list_edits(), memory, activation.max_definition_totals)?;
            self.validate_open_runs_after_edits(list_edits())?;
            let removals = jobs.iter().filter(|(_, kind)| *kind == "removed");
            removed_jobs = removals.map(|&(job, _)| job).collect();
        }
        if !removed_jobs.is_empty() {
            self.engine.remove_satisfied_dependencies(|job| removed_jobs.contains(job));
            // The validation requires that these runs do not start before a later entry removes their jobs.
            if activation.total_edits > MAX_EDITS_PER_ENTRY {
                self.engine.cancel_runs_of_removed_jobs(|job| removed_jobs.contains(job));
            }
        }
        let (action, note) = (
            if count_changes("moved") > 0 { "rebalance" } else { "apply" },
            activation.note.as_deref(),
        );
        record_job_audit_events(at, actor, action, jobs.into_iter(), note, events);

        let (mut removed_pools, mut paused_jobs, mut ordered_jobs) =
            (Vec::new(), Vec::new(), Vec::new());
        let create_pool_event = |name: &PoolName, change_kind: &str, team| {
            create_detailed_audit_event(
                at,
                actor,
                action,
                format!("pool {name}"),
                change_kind.into(),
                note,
                team,
            )
        };
        for edit in list_edits() {
            match edit {
                DefinitionEdit::Job(timetable::TimetableEdit::Put { name, spec, .. }) => {
                    let has_previous_task = spec.depends_on_previous_task();
                    if (spec.paused || has_previous_task || spec.depends_on_previous_run())
                        && let Some(job) = self.timetable.get_job(name)
                    {
                        paused_jobs.extend((spec.paused && !job.spec.paused).then_some(name));
                        let adds_previous =
                            spec.depends_on_previous_run() && !job.spec.depends_on_previous_run();
                        ordered_jobs
                            .extend((adds_previous || has_previous_task).then(|| name.clone()));
                    }
                }
                DefinitionEdit::Job(_) | DefinitionEdit::SetBackfillWindow(..) => {}
                DefinitionEdit::PutPool(name, spec, _) => {
                    let change_kind =
                        if self.engine.get_pool_spec(name).is_some() { "changed" } else { "added" };
                    events.push(create_pool_event(name, change_kind, Some(spec.team.clone())));
                }
                DefinitionEdit::RemovePool(name) => {
                    events.push(create_pool_event(
                        name,
                        "removed",
                        self.engine.get_pool_spec(name).map(|pool| pool.team.clone()),
                    ));
                    removed_pools.push(name.clone());
                }
            }
        }
        self.pause_backfills(paused_jobs);
        self.start_pending_edits(PendingEdits {
            at,
            batches: batches.into_iter().map(PendingBatch::Definitions).collect(),
            revision_keys: activation.revision_keys.into(),
            removed_pools,
            ordered_jobs: ordered_jobs.into(),
        });
        Ok(())
    }

    pub(super) fn edit_job(&mut self, at: Timestamp, edit: timetable::TimetableEdit) {
        let (job, listener) = match &edit {
            timetable::TimetableEdit::Put { name, spec, .. } => {
                if spec.deadline.is_none()
                    && let Some(health) = self.job_health.get_mut(name)
                {
                    health.overdue = None;
                }
                (name, spec.on_message.as_deref())
            }
            timetable::TimetableEdit::SetOffset { .. } => {
                return self.timetable.apply_edit(at, edit);
            }
            timetable::TimetableEdit::Remove(job) => {
                self.cancel_pending_backfill_launches(|backfill_job| backfill_job == job);
                self.engine.remove_job(job);
                self.job_health.remove(job);
                self.failures.remove_job(job);
                self.notifications.remove_job(job);
                (job, None)
            }
        };
        if self.message_listeners.get(job) != listener {
            self.message_listeners =
                self.message_listeners.alter(|_| listener.cloned(), job.clone());
        }
        self.timetable.apply_edit(at, edit);
    }
}
