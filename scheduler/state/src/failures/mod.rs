//! Implements `stagger failures` and `stagger acknowledge`: tracks each failed or missed launch until it succeeds or is
//! acknowledged. The success of a later time resolves nothing.

mod ranges;
mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use minicbor::{Decode, Encode};
use stagger_model::{
    AlertReason, FailureOutcome, FailureRow, HistoryEvent, JobName, LaunchName, Reason, RunRow,
    RunState, SkipReason, SkippedLaunchRange, Team, Timestamp,
};
use stagger_timetable::SchedulePlanner;

pub use self::ranges::FailureRange;
use self::ranges::TIME_STEP;
pub use self::store::FailureStore;
use super::audit::create_detailed_audit_event;
use super::job_health::MAX_REASON_DATA_BYTES;
use super::reprocess::UNSELECTED_TASK_REASON;
use super::{ChangeOutcome, CommandError, ReplicatedState};

/// Limits the schedule searches for one row to about a millisecond.
const MAX_COUNTED_TIMES: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum FailureSelection {
    #[n(0)]
    Job(#[n(0)] JobName),
    /// The scheduled times from that of `launch` to `last`.
    #[n(1)]
    ScheduledTimes {
        #[n(0)]
        launch: LaunchName,
        /// The scheduled time before that of `launch`.
        #[n(1)]
        previous_time: Timestamp,
        #[n(2)]
        last: Timestamp,
    },
    #[n(2)]
    TriggeredRun(#[n(0)] LaunchName),
}

impl ReplicatedState {
    /// Selects `launch` and, unless it was triggered, the later scheduled times up to `last`.
    pub fn select_failures(&self, launch: LaunchName, last: Option<Timestamp>) -> FailureSelection {
        if !launch.is_scheduled_or_backfill() {
            return FailureSelection::TriggeredRun(launch);
        }
        let time = launch.scheduled_at;
        let job = self.timetable.get_job(&launch.job);
        // The current schedule does not determine what precedes a time of a former schedule.
        let previous_time = (job.map(|job| job.build_plan(&mut SchedulePlanner::default())))
            .filter(|plan| plan.find_latest_scheduled_time(time) == Some(time))
            .and_then(|plan| plan.find_previous_scheduled_time(time))
            .unwrap_or(time - TIME_STEP);
        FailureSelection::ScheduledTimes { launch, previous_time, last: last.unwrap_or(time) }
    }

    /// Builds the row of `range`. The current schedule supplies the first time and the count of a partly resolved range.
    pub fn build_failure_row(
        &self,
        planner: &mut SchedulePlanner,
        job: &JobName,
        range: &FailureRange,
    ) -> FailureRow {
        let FailureRange { mut first, last, suffix, mut time_count, outcome, .. } = *range;
        if time_count.is_none()
            && let Some(job) = self.timetable.get_job(job)
        {
            let plan = job.build_plan(planner);
            let find_next_time = |&time: &Timestamp| {
                Some(plan.find_next_occurrence(time)?.scheduled_at).filter(|&next| next <= last)
            };
            if first == range.previous_time + TIME_STEP {
                first = find_next_time(&range.previous_time).unwrap_or(first);
            }
            if outcome != FailureOutcome::Merged {
                let times = std::iter::successors(Some(first), find_next_time);
                let count = times.take(MAX_COUNTED_TIMES + 1).count();
                time_count = (count <= MAX_COUNTED_TIMES).then_some(count as u64);
            }
        }
        FailureRow {
            launch: LaunchName { job: job.clone(), scheduled_at: first, suffix },
            last_scheduled_at: last,
            time_count,
            outcome,
            is_single_run: range.time_count == Some(1)
                && !matches!(range.reason, Some(Reason::LaunchSkipped(_))),
            reason: range.reason.clone(),
            failed_at: range.failed_at,
        }
    }

    /// Records `skip`, which follows the scheduled time `previous_time`, unless a user has asked for it.
    pub(super) fn record_missed_times(
        &mut self,
        skip: &SkippedLaunchRange,
        previous_time: Option<Timestamp>,
    ) {
        use SkipReason::*;
        let is_missed = match skip.reason {
            Late | Backlog | Overlap | MemoryLimit => true,
            Paused | Removed | Restored | Excepted => false,
        };
        if is_missed && self.timetable.get_job(&skip.job).is_some() {
            let range = FailureRange {
                previous_time: previous_time.unwrap_or(skip.first - TIME_STEP),
                first: skip.first,
                last: skip.last.max(skip.first),
                suffix: None,
                time_count: Some(skip.skipped_count),
                outcome: FailureOutcome::Missed,
                reason: Some(Reason::LaunchSkipped(skip.reason)),
                failed_at: self.engine.get_entry_time().wall,
            };
            self.failures.update_job(&skip.job, |failures| failures.insert_scheduled_range(range));
        }
    }

    /// Records the runs that have ended in `events`. The rows of a run's tasks directly precede its own.
    pub(super) fn update_failures(&mut self, events: &[HistoryEvent]) {
        let mut has_unselected_task = false;
        for event in events {
            match event {
                HistoryEvent::Task(task) => {
                    has_unselected_task |= task.reason.as_deref() == Some(UNSELECTED_TASK_REASON)
                }
                HistoryEvent::Run(run) => {
                    let is_partial = std::mem::take(&mut has_unselected_task);
                    if run.state != RunState::Succeeded {
                        self.record_failed_run(run);
                    } else if !is_partial {
                        self.resolve_failure(&run.launch, run.interval_start);
                    }
                }
                _ => {}
            }
        }
    }

    /// Records the success of `launch`, which covers the scheduled times after `interval_start`.
    pub(super) fn resolve_failure(&mut self, launch: &LaunchName, interval_start: Timestamp) {
        if !self.failures.has_job_failures(&launch.job) {
            return;
        }
        let time = launch.scheduled_at;
        self.failures.update_job(&launch.job, |failures| {
            if launch.is_scheduled_or_backfill() {
                failures.remove_scheduled_times(interval_start.min(time - TIME_STEP), time);
            } else {
                failures.remove_triggered_run(launch.suffix, false);
            }
        });
    }

    fn record_failed_run(&mut self, RunRow { launch, state, reason, interval_start, .. }: &RunRow) {
        let outcome = match (state, reason) {
            (_, Some(Reason::JobRemoved)) => return,
            _ if self.timetable.get_job(&launch.job).is_none() => return,
            (RunState::Cancelled, Some(Reason::Dropped { .. })) => FailureOutcome::Missed,
            // Cancelling a trigger or a backfill only withdraws the request.
            (RunState::Cancelled, _) if launch.suffix.is_some() => return,
            (RunState::Cancelled, Some(Reason::Replaced(_))) => FailureOutcome::Missed,
            (RunState::Cancelled, _) => FailureOutcome::Cancelled,
            _ => FailureOutcome::Failed,
        };
        let (mut reason, time) = (reason.clone(), launch.scheduled_at);
        reason.iter_mut().for_each(|reason| reason.truncate_data(MAX_REASON_DATA_BYTES));
        let range = FailureRange {
            previous_time: (time - TIME_STEP).min(*interval_start),
            first: time,
            last: time,
            suffix: launch.suffix,
            time_count: Some(1),
            outcome,
            reason,
            failed_at: self.engine.get_entry_time().wall,
        };
        self.failures.update_job(&launch.job, |failures| match launch.is_scheduled_or_backfill() {
            true => failures.insert_scheduled_range(range),
            false => failures.insert_triggered_run(range),
        });
    }

    /// Removes `selection` from the failures and from its job's incidents. The runs that wait for it are unaffected.
    pub(super) fn acknowledge_failures(
        &mut self,
        actor: &Arc<str>,
        selection: FailureSelection,
        note: Option<&str>,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<ChangeOutcome, CommandError> {
        let (FailureSelection::Job(job)
        | FailureSelection::ScheduledTimes { launch: LaunchName { job, .. }, .. }
        | FailureSelection::TriggeredRun(LaunchName { job, .. })) = &selection;
        self.timetable.get_job(job).ok_or_else(|| CommandError::NoSuchJob(job.clone()))?;
        let mut alerted_launches = self.notifications.list_missing_launches(job);
        let (range_count, target, detail) = match &selection {
            FailureSelection::Job(_) => {
                (self.failures.remove_job(job), job.to_string(), "all failures".into())
            }
            &FailureSelection::ScheduledTimes { ref launch, previous_time, last } => {
                alerted_launches.retain(|other| {
                    other.suffix.is_none()
                        && (launch.scheduled_at..=last).contains(&other.scheduled_at)
                });
                let range_count = (self.failures).update_job(job, |failures| {
                    failures.remove_scheduled_times(previous_time, last)
                });
                let detail = match last == launch.scheduled_at {
                    true => "one launch".into(),
                    false => format!("through {last}"),
                };
                (range_count, launch.to_string(), detail)
            }
            FailureSelection::TriggeredRun(launch) => {
                let range = (self.failures)
                    .update_job(job, |failures| failures.remove_triggered_run(launch.suffix, true));
                let merged = range.as_ref().filter(|range| range.outcome == FailureOutcome::Merged);
                alerted_launches.retain(|other| {
                    let is_merged = merged.is_some_and(|range| other.scheduled_at <= range.last);
                    other == launch || (is_merged && other.suffix.is_some())
                });
                let detail =
                    merged.map_or("one launch".into(), |range| format!("through {}", range.last));
                (range.iter().count(), launch.to_string(), detail)
            }
        };
        // An open run has no outcome to acknowledge yet.
        let open_launches = std::collections::BTreeSet::from_iter(
            self.engine.list_open_launches(job).map(LaunchName::strip_backfill_suffix),
        );
        alerted_launches.retain(|launch| !open_launches.contains(launch));
        // A launch that has missed its deadline during a pause has an incident, but no range.
        let changed_count = range_count.max(alerted_launches.len().min(1));
        if changed_count > 0 {
            let (at, team) = (self.engine.get_entry_time().wall, Some(Team::from_job(job)));
            let action = "acknowledge";
            events.push(create_detailed_audit_event(at, actor, action, target, detail, note, team));
        }
        for launch in alerted_launches {
            let create_message = || AlertReason::Acknowledged { actor: actor.to_string() }.into();
            events.extend(self.resolve_missing_launch(&launch, create_message));
        }
        Ok(ChangeOutcome::Changed(changed_count))
    }
}
