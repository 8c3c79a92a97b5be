//! Tracks the scheduled times that have a deadline, whether or not they launched.

use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};
use stagger_model::{
    Alert, AlertKind, HistoryEvent, JobName, JobSpec, LaunchName, NotifyRule, Reason, RunRow,
    RunState, Timestamp, format,
};

use super::ReplicatedState;
use super::task_deadlines::{TaskDeadlineTracker, describe_launch};

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(super) struct DeadlineTracker {
    #[cbor(n(0), with = "format::foreign")]
    by_launch: OrdMap<LaunchName, TrackedLaunch>,
    #[cbor(n(1), with = "format::foreign")]
    by_time: OrdSet<(Timestamp, LaunchName)>,
    /// For each job, a scheduled time that was alerted as overdue before its launch. It prevents a duplicate alert at launch.
    #[cbor(n(2), with = "format::foreign")]
    alerted_times: OrdMap<JobName, Timestamp>,
    #[cbor(n(3), default)]
    pub tasks: TaskDeadlineTracker,
}

/// The `deadline` and `notify` that a launch recorded. Later edits of the job do not change them.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
struct TrackedLaunch {
    #[n(0)]
    deadline_at: Timestamp,
    /// Set if the launch was skipped or has failed.
    #[n(1)]
    failure_reason: Option<Reason>,
    #[cbor(n(2), default, with = "format::shared")]
    notify_rules: Option<Arc<[NotifyRule]>>,
}

impl DeadlineTracker {
    pub fn track_launch(
        &mut self,
        launch: &LaunchName,
        spec: &JobSpec,
        failure_reason: Option<Reason>,
    ) {
        self.tasks.track_launch(launch, spec, &failure_reason);
        let Some(deadline) = spec.deadline else { return };
        if launch.suffix.is_none()
            && self.alerted_times.remove(&launch.job) == Some(launch.scheduled_at)
        {
            return;
        }
        let (deadline_at, notify_rules) =
            (launch.scheduled_at + deadline, spec.copy_notify_rules());
        self.by_launch
            .insert(launch.clone(), TrackedLaunch { deadline_at, failure_reason, notify_rules });
        self.by_time.insert((deadline_at, launch.clone()));
    }

    pub fn record_run_end(&mut self, run @ RunRow { state, reason, .. }: &RunRow) {
        let launch = &run.launch.strip_backfill_suffix();
        self.tasks.record_run_end(launch, run);
        if *state == RunState::Succeeded || *reason == Some(Reason::JobRemoved) {
            if let Some(tracked) = self.by_launch.remove(launch) {
                self.by_time.remove(&(tracked.deadline_at, launch.clone()));
            }
        } else if let Some(tracked) = self.by_launch.get_mut(launch) {
            tracked.failure_reason =
                Some(Reason::RunEnded(*state, reason.clone().unwrap_or_default().into()));
        }
    }

    pub fn get_next_deadline(&self) -> Option<Timestamp> {
        self.get_next_job_deadline().into_iter().chain(self.tasks.get_next_deadline()).min()
    }

    fn get_next_job_deadline(&self) -> Option<Timestamp> {
        self.by_time.get_min().map(|&(at, _)| at)
    }
}

impl ReplicatedState {
    /// Returns the job's deadline for `launch`, unless it has passed or has been met.
    pub fn get_pending_deadline(&self, launch: &LaunchName) -> Option<Timestamp> {
        self.deadlines.by_launch.get(launch).map(|tracked| tracked.deadline_at)
    }

    pub fn has_overdue_alert(&self, launch: &LaunchName) -> bool {
        self.deadlines.alerted_times.get(&launch.job) == Some(&launch.scheduled_at)
    }

    /// Raises the alert for a `launch` that has missed its deadline while launching is blocked.
    pub(super) fn raise_overdue_alert(
        &mut self,
        launch: LaunchName,
        events: &mut Vec<HistoryEvent>,
    ) {
        self.deadlines.alerted_times.insert(launch.job.clone(), launch.scheduled_at);
        if let Some(deadline) =
            self.timetable.get_job(&launch.job).and_then(|job| job.spec.deadline)
        {
            events.push(self.build_deadline_alert(
                launch,
                deadline,
                Reason::LaunchingBlocked,
                None,
            ));
        }
    }

    pub(super) fn expire_deadlines(&mut self, events: &mut Vec<HistoryEvent>) {
        self.deadlines.tasks.expire_deadlines(&self.engine, events);
        while self
            .deadlines
            .get_next_job_deadline()
            .is_some_and(|at| at <= self.engine.get_entry_time().wall)
            && let Some((_, launch)) = self.deadlines.by_time.remove_min()
        {
            let Some(tracked) = self.deadlines.by_launch.remove(&launch) else { continue };
            let reason = describe_launch(&self.engine, &launch, tracked.failure_reason);
            let deadline = tracked.deadline_at.get_duration_since(launch.scheduled_at);
            events.push(self.build_deadline_alert(launch, deadline, reason, tracked.notify_rules));
        }
    }

    fn build_deadline_alert(
        &self,
        launch: LaunchName,
        deadline: Duration,
        reason: Reason,
        notify_rules: Option<Arc<[NotifyRule]>>,
    ) -> HistoryEvent {
        let (at, message) =
            (self.engine.get_entry_time().wall, Reason::DeadlineMissed(deadline, reason.into()));
        let mut alert =
            Alert { notify_rules, ..Alert::new(at, AlertKind::Deadline, launch, message) };
        alert.details.root_cause = self.engine.find_root_cause(&alert.launch);
        HistoryEvent::Alert(alert)
    }
}
