//! Completes the alerts of a log entry with the job's definition and the mutes, and passes them to the notification queue.

use stagger_model::{
    Alert, AlertKind, AlertReason, AwaitedRunStatus, HistoryEvent, LaunchCause, LaunchName,
    LaunchRow, NotifyRule, Reason, RootCause, RunState, ScheduledTimeRange, SkipReason,
    SkippedLaunchRange, Timestamp,
};

use super::ReplicatedState;

pub(super) fn create_skip_alert(
    at: Timestamp,
    skip: &SkippedLaunchRange,
    message: Reason,
) -> HistoryEvent {
    let launch = LaunchName::from_schedule(skip.job.clone(), skip.first);
    let mut alert = Alert::new(at, AlertKind::Backlog, launch, message);
    alert.details.skipped_times = (skip.cause != LaunchCause::Message)
        .then_some(ScheduledTimeRange { first: skip.first, last: skip.last });
    HistoryEvent::Alert(alert)
}

impl ReplicatedState {
    /// Routes the alerts in `events`, and appends those that other events imply.
    pub(super) fn raise_alerts(&mut self, events: &mut Vec<HistoryEvent>) {
        let (now, mut index) = (self.engine.get_entry_time(), 0);
        self.mutes.remove_expired_mutes(now.wall);
        while let Some(event) = events.get_mut(index) {
            index += 1;
            let implied_alert = match event {
                // A recovery is queued for its incidents when it is created.
                HistoryEvent::Alert(alert) if alert.kind != AlertKind::Recovered => {
                    self.route_alert(alert);
                    None
                }
                HistoryEvent::Launch(LaunchRow::Skipped(skip))
                    if skip.reason == SkipReason::Backlog =>
                {
                    let message = Reason::BacklogSkipped { skipped_count: skip.skipped_count };
                    Some(create_skip_alert(now.wall, skip, message))
                }
                HistoryEvent::Run(run) if run.state == RunState::Succeeded => {
                    self.resolve_missing_launch(&run.launch, || AlertReason::Recovered.into())
                }
                // For a job without tasks, a published launch is a success.
                HistoryEvent::Launch(LaunchRow::Launched(launch, _))
                    if self.notifications.is_job_affected(&launch.name.job)
                        && let Some(job) = self.timetable.get_job(&launch.name.job)
                        && job.spec.pipeline.is_none() =>
                {
                    self.resolve_missing_launch(&launch.name, || AlertReason::Recovered.into())
                }
                _ => None,
            };
            events.extend(implied_alert);
        }
        self.notifications.fire_timers(now);
    }

    /// Records that `launch` is no longer missing. If its job thereby recovers, returns the `recovered` alert for history. No
    /// mute applies to it, because a destination must be able to close an incident that it was sent.
    pub(super) fn resolve_missing_launch(
        &mut self,
        launch: &LaunchName,
        create_message: impl FnOnce() -> Reason,
    ) -> Option<HistoryEvent> {
        if !self.notifications.is_job_affected(&launch.job) {
            return None;
        }
        let now = self.engine.get_entry_time();
        let mut alert =
            Alert::new(now.wall, AlertKind::Recovered, launch.clone(), create_message());
        self.add_owner_and_runbook(&mut alert);
        self.notifications.resolve_launch(&alert, now).then_some(HistoryEvent::Alert(alert))
    }

    fn route_alert(&mut self, alert: &mut Alert) {
        let (now, is_format_1_replay) =
            (self.engine.get_entry_time(), self.engine.is_format_1_replay);
        if alert.notify_rules.is_none() || is_format_1_replay {
            alert.notify_rules = Some(self.list_current_notify_rules(alert).into());
        }
        self.add_owner_and_runbook(alert);
        self.add_failed_upstream_launch(alert);
        alert.details.is_muted = self.mutes.is_alert_muted(alert);
        if is_format_1_replay {
            self.notifications.add_format_1_alert(alert, now);
        } else {
            self.notifications.add_alert(alert, now);
        }
        // A run that outlives its job cannot be rerun, so it would prevent its incidents from ever closing.
        if self.timetable.get_job(&alert.launch.job).is_none() {
            self.notifications.remove_job(&alert.launch.job);
        }
        // History buffers the alert until its next flush, and stores neither field.
        (alert.notify_rules, alert.details.log_tail) = (None, None);
    }

    /// Lists the rules that `alert` would have if its run opened now.
    pub fn list_current_notify_rules(
        &self,
        Alert { launch, details, .. }: &Alert,
    ) -> Vec<NotifyRule> {
        let Some(job) = self.timetable.get_job(&launch.job) else { return Vec::new() };
        let task =
            details.task.as_ref().zip(job.spec.pipeline.as_ref()).and_then(|(task, pipeline)| {
                pipeline.tasks.get(pipeline.find_task_index(task.as_str())?)
            });
        let task_rules = task.into_iter().flat_map(|task| task.get_notify_rules());
        let job_rules = job.spec.notify.iter().filter(|_| !details.is_task_only);
        task_rules.chain(job_rules).cloned().collect()
    }

    /// Reads the current definition, so that a correction also applies to open runs.
    fn add_owner_and_runbook(&self, Alert { launch, details, .. }: &mut Alert) {
        let Some(job) = self.timetable.get_job(&launch.job) else { return };
        let task = details.task.as_ref().map(|task| task.as_str());
        details.owner = job.spec.find_owner(task).map(Into::into);
        details.runbook_url = job.spec.find_runbook_url(task).map(Into::into);
    }

    /// The engine has only the time of a failed upstream run that has closed.
    fn add_failed_upstream_launch(&self, alert: &mut Alert) {
        if let Some(RootCause::Upstream {
            job,
            times,
            status: AwaitedRunStatus::Failed,
            launch: launch @ None,
        }) = &mut alert.details.root_cause
            && let Some(last_run) =
                self.job_health.get(job).and_then(|health| health.last_run.as_ref())
            && last_run.state != RunState::Succeeded
            && last_run.launch.is_scheduled_or_backfill()
            && (times.first..=times.last).contains(&last_run.launch.scheduled_at)
        {
            *launch = Some(last_run.launch.clone());
        }
    }
}
