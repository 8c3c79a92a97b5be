use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::{
    JobName, JobRow, JobSpec, PauseRecord, ScheduleSpec, SkipReason, Timestamp, format,
};

use crate::plan::{ScheduleOccurrence, SchedulePlan, SchedulePlanner};

/// A job's slot index in the timetable. Log entries use it instead of the name, since one entry can refer to many jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct JobId(#[n(0)] pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum DefinitionSource {
    /// Defined by `stagger apply`.
    #[n(0)]
    Applied,
    /// Defined in a file that `stagger up` watches, and removed when no watched file defines it.
    #[n(1)]
    Watched,
}

/// Skips every occurrence whose planned time is at or before `until`.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(crate) struct PauseState {
    #[n(0)]
    pub until: Timestamp,
    #[n(1)]
    pub reason: SkipReason,
    /// Set while a pause that a user requested lasts. The jobs of one request share the record.
    #[cbor(n(2), default, with = "format::shared")]
    pub record: Option<Arc<PauseRecord>>,
}

impl PauseState {
    /// Creates a pause that lasts until a resume.
    pub fn new(reason: SkipReason, record: Option<Arc<PauseRecord>>) -> Box<Self> {
        Box::new(Self { until: Timestamp::MAX, reason, record })
    }
}

/// A replaced timing, which still applies to the scheduled times through `until`.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(crate) struct SupersededSchedule {
    #[n(0)]
    pub timing: ScheduleSpec,
    #[n(1)]
    pub balanced_offset: Option<u32>,
    #[n(2)]
    pub until: Timestamp,
}

/// The result of the latest rebalance that moved a job. If `offset` is `None`, the job uses its hashed offset.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct RebalanceRecord {
    #[n(0)]
    pub rebalanced_at: Timestamp,
    #[n(1)]
    pub offset: Option<u32>,
    #[n(2)]
    pub previous_offset: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct ScheduledJob {
    #[n(0)]
    pub name: JobName,
    #[cbor(n(1), with = "format::shared")]
    pub spec: Arc<JobSpec>,
    #[n(2)]
    pub origin: DefinitionSource,
    /// When the job was first applied, or its schedule was last replaced before its first scheduled time.
    #[n(3)]
    pub(crate) applied_at: Timestamp,
    /// The revision changes on every edit, pause and resume, which invalidates earlier `ScheduleDecision`s.
    #[n(4)]
    pub(crate) revision: u64,
    /// No scheduled time at or before the cursor launches again. The cursor never decreases.
    #[n(5)]
    pub(crate) cursor: Timestamp,
    /// The last scheduled time handled, where the next data interval starts.
    #[n(6)]
    pub(crate) previous_scheduled_at: Option<Timestamp>,
    #[n(7)]
    pub(crate) pause: Option<Box<PauseState>>,
    #[n(8)]
    pub(crate) retired_timings: Vec<SupersededSchedule>,
    #[n(9)]
    pub(crate) last_rebalance: Option<Box<RebalanceRecord>>,
}

impl ScheduledJob {
    pub fn is_paused(&self) -> bool {
        self.get_pause_reason().is_some()
    }

    pub fn get_applied_time(&self) -> Timestamp {
        self.applied_at
    }

    /// Returns the cursor. Only scheduled times after the cursor can launch.
    pub fn get_cursor(&self) -> Timestamp {
        self.cursor
    }

    pub fn get_pause_reason(&self) -> Option<SkipReason> {
        self.pause.as_ref().filter(|pause| pause.until == Timestamp::MAX).map(|pause| pause.reason)
    }

    /// Returns `None` if the job is not paused, or if an apply or a restore paused it.
    pub fn get_pause_record(&self) -> Option<&Arc<PauseRecord>> {
        self.pause.as_ref()?.record.as_ref()
    }

    /// A removed job remains in the timetable until its outstanding times are recorded as skips.
    pub(crate) fn is_removed(&self) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.reason == SkipReason::Removed)
    }

    /// Returns the offset in seconds that a rebalance assigned, if any.
    pub fn get_balanced_offset(&self) -> Option<u32> {
        self.last_rebalance.as_ref()?.offset
    }

    /// Builds the plan for the job's current timing and offset.
    pub fn build_plan(&self, planner: &mut SchedulePlanner) -> SchedulePlan {
        planner
            .build_validated_plan(&self.name, &self.spec.timing)
            .with_balanced_offset(self.get_balanced_offset())
    }

    /// Whether replacing the job's spec with `spec` preserves its offset. A balanced offset also depends on the deadline.
    pub fn is_offset_preserved(&self, spec: &JobSpec) -> bool {
        self.spec.timing == spec.timing
            && (self.last_rebalance.is_none() || self.spec.deadline == spec.deadline)
    }

    /// Records the current timing and offset, so that they still apply to the scheduled times through `at`.
    pub(crate) fn record_previous_schedule(&mut self, at: Timestamp) {
        self.retired_timings.push(SupersededSchedule {
            timing: self.spec.timing.clone(),
            balanced_offset: self.get_balanced_offset(),
            until: at,
        });
    }

    /// Returns the next occurrence of `plan`, which must be this job's plan, or `None` if the job is paused.
    pub fn find_next_occurrence(
        &self,
        plan: &SchedulePlan,
        planner: &mut SchedulePlanner,
    ) -> Option<ScheduleOccurrence> {
        if self.is_paused() {
            return None;
        }
        let next = self.iter_occurrences(plan, planner).next()?;
        if next.is_excepted { plan.find_next_occurrence(next.scheduled_at) } else { Some(next) }
    }

    pub fn build_row(&self, planner: &mut SchedulePlanner) -> JobRow {
        let plan = self.build_plan(planner);
        let next = self.find_next_occurrence(&plan, planner);
        JobRow {
            job: self.name.clone(),
            spec: self.spec.clone(),
            paused: self.is_paused(),
            pause: self.get_pause_record().cloned(),
            offset: plan.get_offset(),
            placement: plan.get_placement(),
            next_scheduled_at: next.map(|next| next.scheduled_at),
            next_at: next.map(|next| next.planned_at),
        }
    }

    /// Returns the job's next `count` launches, or an empty list if the job is paused.
    pub fn list_next_launches(&self, count: usize) -> Vec<ScheduleOccurrence> {
        let mut planner = SchedulePlanner::default();
        let plan = self.build_plan(&mut planner);
        // After a resume, the cursor precedes the times of the pause until they are recorded as skips.
        let paused_until = self.pause.as_ref().map_or(Timestamp::MIN, |pause| pause.until);
        let occurrences = self
            .iter_occurrences(&plan, &mut planner)
            .skip_launches_before(paused_until)
            .filter(|next| !next.is_excepted && next.planned_at > paused_until);
        occurrences.take(if self.is_paused() { 0 } else { count }).collect()
    }

    /// Iterates over the occurrences after the cursor. `plan` must be the plan for the job's current timing.
    pub(crate) fn iter_occurrences<'a>(
        &self,
        plan: &'a SchedulePlan,
        planner: &mut SchedulePlanner,
    ) -> OccurrenceIterator<'a> {
        let retired_plans = self.retired_timings.iter();
        let retired_plans = retired_plans.map(|retired| {
            (
                planner
                    .build_validated_plan(&self.name, &retired.timing)
                    .with_balanced_offset(retired.balanced_offset),
                retired.until,
            )
        });
        OccurrenceIterator { retired_plans: retired_plans.collect(), plan, after: self.cursor }
    }
}

pub(crate) struct OccurrenceIterator<'a> {
    retired_plans: Vec<(SchedulePlan, Timestamp)>,
    plan: &'a SchedulePlan,
    after: Timestamp,
}

impl OccurrenceIterator<'_> {
    /// Skips the scheduled times through `last`.
    pub fn skip_occurrences_through(self, last: Timestamp) -> Self {
        Self { after: self.after.max(last), ..self }
    }

    /// Skips the scheduled times that launch before `time` even with the largest offset.
    pub fn skip_launches_before(self, time: Timestamp) -> Self {
        let offsets = self.retired_plans.iter().map(|(plan, _)| plan.get_offset());
        let before = time - offsets.fold(self.plan.get_offset(), Ord::max) - Duration::from_secs(1);
        self.skip_occurrences_through(before)
    }
}

impl Iterator for OccurrenceIterator<'_> {
    type Item = ScheduleOccurrence;

    fn next(&mut self) -> Option<ScheduleOccurrence> {
        let mut after = self.after;
        let mut first: Option<ScheduleOccurrence> = None;
        let retired_plans = self.retired_plans.iter().map(|(plan, until)| (plan, *until));
        for (plan, until) in retired_plans.chain([(self.plan, Timestamp::MAX)]) {
            if let Some(candidate) = plan
                .find_next_occurrence_including_excluded(after)
                .filter(|candidate| candidate.scheduled_at <= until)
            {
                // The cursor advances in scheduled order, so an occurrence that a retired timing's offset delays
                // launches early instead of blocking later occurrences.
                let first = first.get_or_insert(candidate);
                first.planned_at = first.planned_at.min(candidate.planned_at);
            }
            after = after.max(until);
        }
        self.after = first?.scheduled_at;
        first
    }
}
