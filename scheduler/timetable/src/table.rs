use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use minicbor::encode::Write;
use minicbor::{Decode, Decoder, Encode, Encoder};
use stagger_model::format::{DecodeResult, EncodeResult, SharingContext};
use stagger_model::{JobName, JobSpec, PauseRecord, ScheduleSpec, SkipReason, Timestamp, format};

use crate::definition_index::{DefinitionIndex, DefinitionMemoryUsage};
use crate::interning::decode_interned_spec;
use crate::job::{DefinitionSource, JobId, PauseState, RebalanceRecord, ScheduledJob};
use crate::{ScheduleAction, ScheduleDecision};

/// The change to one job in an `apply` or a `rebalance`.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub enum TimetableEdit {
    /// Creates or replaces a job. A new job starts paused if `paused` or `spec.paused` is set; an update ignores `paused`.
    #[n(0)]
    Put {
        #[n(0)]
        name: JobName,
        #[cbor(n(1), encode_with = "format::shared::encode", decode_with = "decode_interned_spec")]
        spec: Arc<JobSpec>,
        #[n(2)]
        origin: DefinitionSource,
        #[n(3)]
        paused: bool,
    },
    #[n(1)]
    Remove(#[n(0)] JobName),
    /// Sets the job's offset in seconds, starting with its next scheduled time. `None` restores the hashed offset.
    #[n(2)]
    SetOffset {
        #[n(0)]
        name: JobName,
        #[n(1)]
        offset: Option<u32>,
        /// True for an undo, which cannot itself be undone, so that repeated undo requests are idempotent.
        #[n(2)]
        is_final: bool,
    },
}

/// All jobs, each with the cursor of its schedule.
///
/// Clones share memory, so snapshots and queries can clone a timetable of a million jobs cheaply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timetable {
    stored: StoredTimetable,
    by_name: OrdMap<JobName, JobId>,
    free_ids: OrdSet<JobId>,
    modified_ids: Vec<JobId>,
    definitions: DefinitionIndex,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
struct StoredTimetable {
    #[cbor(n(0), with = "format::foreign")]
    slots: Vector<Option<ScheduledJob>>,
    #[n(1)]
    last_revision: u64,
    /// The latest scheduled time that any removed job covered. A new job's cursor starts at or after this time, so a
    /// re-created job cannot repeat a launch even if the clock has moved backwards.
    #[n(2)]
    removed_cursor: Timestamp,
    /// The time of the last restore. The original cluster may have launched any scheduled time up to `restored_at`, for any job.
    #[n(3)]
    restored_at: Timestamp,
}

impl<C: SharingContext> Decode<'_, C> for Timetable {
    fn decode(decoder: &mut Decoder, context: &mut C) -> DecodeResult<Self> {
        let stored: StoredTimetable = decoder.decode_with(context)?;
        let (mut timetable, mut copied_specs) = (Self::default(), Vec::new());
        for (id, slot) in (0..).map(JobId).zip(&stored.slots) {
            match slot {
                Some(job) if job.is_removed() => {}
                Some(job) => {
                    timetable.by_name.insert(job.name.clone(), id);
                    let original = timetable.definitions.add_reference(&job.name, &job.spec);
                    copied_specs.extend(original.map(|original| (id, original)));
                }
                None => drop(timetable.free_ids.insert(id)),
            }
        }
        timetable.stored = stored;
        // A snapshot of format 1 has a copy of the definition for each job.
        for (id, original) in copied_specs {
            if let Some(job) = &mut timetable.stored.slots[id.0 as usize] {
                job.spec = original;
            }
        }
        Ok(timetable)
    }
}

impl<C: SharingContext> Encode<C> for Timetable {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W> {
        self.stored.encode(encoder, context)
    }
}

impl Timetable {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Returns the revision, which increases on every change except a cursor update.
    pub fn get_revision(&self) -> u64 {
        self.stored.last_revision
    }

    pub fn get_job(&self, name: &JobName) -> Option<&ScheduledJob> {
        self.get_job_by_id(*self.by_name.get(name)?)
    }

    /// Returns the job's revision, which changes on every edit, pause and resume, and is never reused.
    pub fn get_job_revision(&self, name: &JobName) -> Option<u64> {
        self.get_job(name).map(|job| job.revision)
    }

    /// Increments the revision of the job `name`, which invalidates every operation plan that read the job.
    pub fn increment_job_revision(&mut self, name: &JobName) {
        self.get_job_for_update(name);
    }

    /// Returns [`Self::get_job`] of each of `sorted_names`. It reads the index of names once, instead of searching it for each name.
    pub fn iter_jobs_by_name<'a>(
        &'a self,
        sorted_names: &'a [&JobName],
    ) -> impl Iterator<Item = Option<&'a ScheduledJob>> {
        let mut entries = self.by_name.iter().peekable();
        sorted_names.iter().map(move |&target_name| {
            while entries.next_if(|&(name, _)| name < target_name).is_some() {}
            let (_, &id) = entries.next_if(|&(name, _)| name == target_name)?;
            self.get_job_by_id(id)
        })
    }

    /// Iterates over the jobs in name order.
    pub fn iter_jobs(&self) -> impl Iterator<Item = &ScheduledJob> {
        self.by_name.values().filter_map(|&id| self.get_job_by_id(id))
    }

    /// Iterates over the job names in order. This is much faster than [`Self::iter_jobs`].
    pub fn iter_names(&self) -> impl Iterator<Item = &JobName> {
        self.by_name.keys()
    }

    /// Iterates over the jobs that have `after`, in name order, without reading the other jobs.
    pub fn iter_dependent_jobs(&self) -> impl Iterator<Item = &ScheduledJob> {
        self.definitions.iter_dependent_jobs().filter_map(|name| self.get_job(name))
    }

    pub fn count_dependent_jobs(&self) -> usize {
        self.definitions.count_dependent_jobs()
    }

    /// Returns the IDs of the jobs modified since the last call, for [`crate::DueIndex::refresh_jobs`].
    pub fn take_modified_ids(&mut self) -> Vec<JobId> {
        std::mem::take(&mut self.modified_ids)
    }

    pub(crate) fn get_restored_at(&self) -> Timestamp {
        self.stored.restored_at
    }

    pub(crate) fn iter_ids(&self) -> impl Iterator<Item = JobId> {
        (0..self.stored.slots.len() as u32).map(JobId)
    }

    pub(crate) fn get_job_by_id(&self, id: JobId) -> Option<&ScheduledJob> {
        self.stored.slots.get(id.0 as usize)?.as_ref()
    }

    /// Returns the memory that the jobs' definitions would use after `edits`, each of which must name a different job.
    pub fn compute_memory_usage<'a>(
        &self,
        edits: impl Iterator<Item = &'a TimetableEdit>,
    ) -> DefinitionMemoryUsage {
        let mut definitions = self.definitions.clone();
        for edit in edits {
            let name = match edit {
                TimetableEdit::Put { name, spec, .. } => {
                    definitions.add_reference(name, spec);
                    name
                }
                TimetableEdit::Remove(name) => name,
                TimetableEdit::SetOffset { .. } => continue,
            };
            if let Some(job) = self.get_job(name) {
                definitions.remove_reference(name, &job.spec);
            }
        }
        definitions.usage
    }

    pub fn apply_edit(&mut self, at: Timestamp, edit: TimetableEdit) {
        match edit {
            TimetableEdit::Put { name, spec, origin, paused } => {
                let spec = self.definitions.add_reference(&name, &spec).unwrap_or(spec);
                match self.get_job_for_update(&name) {
                    Some(job) => {
                        job.origin = origin;
                        let pause_transition = (job.spec.paused, spec.paused);
                        let old_spec = replace_spec(job, spec, at);
                        self.definitions.remove_reference(&name, &old_spec);
                        match pause_transition {
                            (false, true) => self.pause_job(&name),
                            (true, false) => self.resume_job(at, &name),
                            _ => false,
                        };
                    }
                    None => {
                        let paused = paused || spec.paused;
                        self.create_job(at, name, spec, origin, paused);
                    }
                }
            }
            TimetableEdit::SetOffset { name, offset, is_final } => {
                let Some(job) = self.get_job_for_update(&name) else { return };
                job.record_previous_schedule(at);
                job.last_rebalance = Some(
                    RebalanceRecord {
                        rebalanced_at: at,
                        offset,
                        previous_offset: if is_final { offset } else { job.get_balanced_offset() },
                    }
                    .into(),
                );
            }
            TimetableEdit::Remove(name) => {
                let Some(job) = self.get_job_for_update(&name) else { return };
                // A removed job only records skips, and its definition no longer counts towards the memory limit.
                let unscheduled_spec = JobSpec {
                    timing: ScheduleSpec::default(),
                    pipeline: None,
                    metadata: None,
                    ..(*job.spec).clone()
                };
                let old_spec = replace_spec(job, Arc::new(unscheduled_spec), at);
                job.pause = Some(PauseState::new(SkipReason::Removed, None));
                let cursor = job
                    .retired_timings
                    .iter()
                    .map(|retired| retired.until)
                    .fold(job.cursor.max(at), Ord::max);
                self.stored.removed_cursor = self.stored.removed_cursor.max(cursor);
                self.by_name.remove(&name);
                self.definitions.remove_reference(&name, &old_spec);
            }
        }
    }

    fn create_job(
        &mut self,
        at: Timestamp,
        name: JobName,
        spec: Arc<JobSpec>,
        origin: DefinitionSource,
        paused: bool,
    ) {
        let id = self.free_ids.remove_min().unwrap_or_else(|| {
            self.stored.slots.push_back(None);
            JobId(self.stored.slots.len() as u32 - 1)
        });
        self.stored.last_revision += 1;
        self.by_name.insert(name.clone(), id);
        self.modified_ids.push(id);
        self.stored.slots[id.0 as usize] = Some(ScheduledJob {
            name,
            spec,
            origin,
            revision: self.stored.last_revision,
            applied_at: at.max(self.stored.removed_cursor),
            cursor: at.max(self.stored.removed_cursor),
            previous_scheduled_at: None,
            pause: paused.then(|| PauseState::new(SkipReason::Paused, None)),
            retired_timings: Vec::new(),
            last_rebalance: None,
        });
    }

    /// Skips the job's scheduled times until it is resumed. Returns `false` if the job is missing or already paused.
    pub fn pause_job(&mut self, name: &JobName) -> bool {
        self.pause_job_with_reason(name, SkipReason::Paused, None)
    }

    /// Like [`Self::pause_job`], except that a `record` with a note replaces that of a paused job, which counts as a change.
    pub fn pause_job_with_record(&mut self, name: &JobName, record: &Arc<PauseRecord>) -> bool {
        if record.note.is_some()
            && self.get_job(name).is_some_and(ScheduledJob::is_paused)
            && let Some(ScheduledJob { pause: Some(pause), .. }) = self.get_job_for_update(name)
        {
            pause.record = Some(record.clone());
            return true;
        }
        self.pause_job_with_reason(name, SkipReason::Paused, Some(record.clone()))
    }

    /// Pauses every job, and skips all times scheduled at or before `at`.
    pub fn pause_jobs_after_restore(&mut self, at: Timestamp) {
        self.stored.restored_at = self.stored.restored_at.max(at);
        for name in self.by_name.clone().keys() {
            self.pause_job_with_reason(name, SkipReason::Restored, None);
        }
    }

    fn pause_job_with_reason(
        &mut self,
        name: &JobName,
        reason: SkipReason,
        record: Option<Arc<PauseRecord>>,
    ) -> bool {
        let was_active = self.get_job(name).is_some_and(|job| !job.is_paused());
        if was_active && let Some(job) = self.get_job_for_update(name) {
            job.pause = Some(PauseState::new(reason, record));
        }
        was_active
    }

    /// Resumes the job. Times that were due at or before `at` are skipped, not caught up. Returns whether the job was paused.
    pub fn resume_job(&mut self, at: Timestamp, name: &JobName) -> bool {
        let was_paused = self.get_job(name).is_some_and(ScheduledJob::is_paused);
        if was_paused
            && let Some(ScheduledJob { pause: Some(pause), .. }) = self.get_job_for_update(name)
        {
            (pause.until, pause.record) = (at, None);
        }
        was_paused
    }

    fn get_job_for_update(&mut self, name: &JobName) -> Option<&mut ScheduledJob> {
        let id = *self.by_name.get(name)?;
        let job = self.stored.slots.get_mut(id.0 as usize)?.as_mut()?;
        self.stored.last_revision += 1;
        job.revision = self.stored.last_revision;
        self.modified_ids.push(id);
        Some(job)
    }

    /// Returns the scheduled time that precedes those of `decision`, which must not have been applied yet.
    pub fn get_previous_time(&self, decision: &ScheduleDecision) -> Option<Timestamp> {
        self.stored.slots.get(decision.job.0 as usize)?.as_ref()?.previous_scheduled_at
    }

    /// Advances the job's cursor past a launch or a skip, and returns the job. Returns `None` if the cursor
    /// is already past the decision's scheduled times, or if the job's revision differs from `decision.revision`.
    pub fn advance_cursor(&mut self, decision: &ScheduleDecision) -> Option<&ScheduledJob> {
        let slot = self.stored.slots.get_mut(decision.job.0 as usize)?;
        slot.as_ref().filter(|job| job.revision == decision.revision)?;
        self.modified_ids.push(decision.job);
        let (first, last) = match decision.action {
            ScheduleAction::Launch { scheduled_at, .. } => (scheduled_at, scheduled_at),
            ScheduleAction::Skip { first, last, .. } => (first, last.max(first)),
            ScheduleAction::DeleteJob => {
                slot.take_if(|job| job.is_removed())?;
                self.free_ids.insert(decision.job);
                return None;
            }
        };
        let job = slot.as_mut().filter(|job| job.cursor < first)?;
        job.cursor = last;
        // Excepted times do not update `previous_scheduled_at`, so the next run's interval includes the excepted days.
        if !matches!(decision.action, ScheduleAction::Skip { reason: SkipReason::Excepted, .. }) {
            job.previous_scheduled_at = Some(last);
        }
        job.retired_timings.retain(|retired| retired.until > last);
        Some(job)
    }
}

/// Replaces the job's spec, and returns the old one. The new timing applies after `at`, and earlier scheduled times use the previous timing.
fn replace_spec(job: &mut ScheduledJob, spec: Arc<JobSpec>, at: Timestamp) -> Arc<JobSpec> {
    if job.previous_scheduled_at.is_none() && !job.spec.timing.has_same_cron_times(&spec.timing) {
        // No run will cover the new schedule's times between the first apply and `at`.
        job.applied_at = job.applied_at.max(at);
    }
    if !job.is_offset_preserved(&spec) {
        job.record_previous_schedule(at);
        job.last_rebalance = None;
    }
    std::mem::replace(&mut job.spec, spec)
}
