//! Stores each job's latest outcome in the replicated state, so that the web UI and metrics need no history query.

use minicbor::{Decode, Encode};
use stagger_model::{
    AlertKind, HistoryEvent, JobName, Launch, LaunchName, Reason, RunRow, RunState, Timestamp,
};

use super::ReplicatedState;

/// The total length to which the string fields of a reason are truncated. It is sufficient to distinguish failures.
pub(super) const MAX_REASON_DATA_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct JobHealth {
    /// The finished run with the latest scheduled time, so that a backfill does not replace it.
    #[n(0)]
    pub last_run: Option<FinishedRun>,
    /// The time of the last success. A backfill or a rerun of an earlier scheduled time does not count.
    #[n(1)]
    pub succeeded_at: Option<Timestamp>,
    #[n(2)]
    pub overdue: Option<MissedDeadline>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct FinishedRun {
    #[n(0)]
    pub launch: LaunchName,
    #[n(1)]
    pub state: RunState,
    #[n(2)]
    pub at: Timestamp,
    #[n(3)]
    pub reason: Option<Reason>,
}

/// A missed deadline. It is cleared when a run scheduled at or after `scheduled_at` succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct MissedDeadline {
    #[n(0)]
    pub since: Timestamp,
    #[n(1)]
    scheduled_at: Timestamp,
}

impl JobHealth {
    pub fn is_failing(&self) -> bool {
        self.last_run.as_ref().is_some_and(|last_run| last_run.state == RunState::Failed)
    }

    /// `cursor` is the job's latest scheduled time that has been launched or skipped.
    fn record_run_end(&mut self, run: &RunRow, cursor: Timestamp, at: Timestamp) {
        let RunRow { launch, state, reason, .. } = run;
        let is_latest = self
            .last_run
            .as_ref()
            .is_none_or(|last_run| last_run.launch.scheduled_at <= launch.scheduled_at);
        if is_latest {
            let mut reason = reason.clone();
            if let Some(reason) = &mut reason {
                reason.truncate_data(MAX_REASON_DATA_BYTES);
            }
            self.last_run = Some(FinishedRun { launch: launch.clone(), state: *state, at, reason });
        }
        if *state == RunState::Succeeded {
            let is_current = match launch.get_backfill_number() {
                Some(_) => is_latest && launch.scheduled_at >= cursor,
                None => is_latest || run.try_number == 1,
            };
            self.record_success(launch, is_current.then_some(at));
        }
    }

    fn record_success(&mut self, launch: &LaunchName, succeeded_at: Option<Timestamp>) {
        self.succeeded_at = succeeded_at.or(self.succeeded_at);
        self.overdue.take_if(|overdue| overdue.scheduled_at <= launch.scheduled_at);
    }

    fn record_missed_deadline(&mut self, scheduled_at: Timestamp, at: Timestamp) {
        let is_superseded = |last_run: &FinishedRun| {
            last_run.state == RunState::Succeeded && last_run.launch.scheduled_at > scheduled_at
        };
        if !self.last_run.as_ref().is_some_and(is_superseded) {
            let overdue = self.overdue.get_or_insert(MissedDeadline { since: at, scheduled_at });
            overdue.scheduled_at = overdue.scheduled_at.max(scheduled_at);
        }
    }
}

impl ReplicatedState {
    pub(super) fn update_job_health(&mut self, at: Timestamp, events: &[HistoryEvent]) {
        for event in events {
            match event {
                HistoryEvent::Run(run)
                    if let Some(job) = self.timetable.get_job(&run.launch.job)
                        && let cursor = job.get_cursor()
                        && let Some(health) = self.get_health_mut(&run.launch.job) =>
                {
                    health.record_run_end(run, cursor, at)
                }
                HistoryEvent::Alert(alert)
                    if alert.kind == AlertKind::Deadline
                        && let Some(health) = self.get_health_mut(&alert.launch.job) =>
                {
                    health.record_missed_deadline(alert.launch.scheduled_at, at)
                }
                _ => {}
            }
        }
    }

    pub(super) fn record_success_without_run(&mut self, launch: &Launch) {
        if let Some(health) = self.get_health_mut(&launch.name.job) {
            health.record_success(&launch.name, Some(launch.launched_at));
        }
    }

    /// Returns `None` for a job that was removed.
    fn get_health_mut(&mut self, job: &JobName) -> Option<&mut JobHealth> {
        if !self.job_health.contains_key(job) {
            self.job_health.insert(self.timetable.get_job(job)?.name.clone(), JobHealth::default());
        }
        self.job_health.get_mut(job)
    }
}
