//! Fails a run whose `run_timeout` expires, and a task whose timeout on `after` expires.

use stagger_model::work::RunId;
use stagger_model::{
    AwaitedRunStatus, LaunchName, LifecycleReason, Reason, TaskState, UpstreamRun,
};

use super::Engine;
use super::deferred_runs::MAX_TASKS_PER_ENTRY;
use crate::explain::explain_unmet_dependency;
use crate::runs::{OpenRun, find_span};

impl Engine {
    /// Applies the expired timeouts. Those beyond the limit of one entry stay due, so the leader proposes another entry.
    pub(super) fn expire_timeouts(&mut self) {
        let mut task_count = 0;
        while task_count < MAX_TASKS_PER_ENTRY
            && let Some((expires_at, id)) = self.runs.get_next_timeout()
            && expires_at <= self.now.monotonic
            && let Some(run) = self.runs.get_run(id)
        {
            task_count += run.tasks.len();
            let run_expires_at = run.timeouts.as_ref().and_then(|timeouts| timeouts.run_expires_at);
            if run_expires_at == Some(expires_at) {
                self.expire_run(id);
            } else {
                self.expire_upstream_waits(id);
            }
        }
    }

    fn expire_run(&mut self, id: RunId) {
        let activity = self.runs.get_run(id).and_then(|run| self.describe_activity(run));
        let Some(mut run) = self.runs.remove_run(id) else { return };
        let timeout = run.pipeline.get_run_timeout().unwrap_or_default();
        let stop_reason = Reason::from(LifecycleReason::RunTimeout(timeout));
        // A cancelled run stays cancelled, however long it takes to stop.
        let failure_reason = run.cancel_reason.is_none().then(|| match activity {
            Some(activity) => LifecycleReason::RunTimeoutDuring(timeout, activity.into()).into(),
            None => stop_reason.clone(),
        });
        if let Some(reason) = failure_reason.clone() {
            self.raise_run_failure_alert(&mut run, reason);
        }
        let timeouts = run.timeouts.get_or_insert_default();
        (timeouts.run_expires_at, timeouts.failure_reason) = (None, failure_reason);
        self.runs.insert_run(run);
        self.stop_run(id, &stop_reason);
    }

    /// Returns the reason for which `run` waits, or else its running tasks.
    fn describe_activity(&self, run: &OpenRun) -> Option<Reason> {
        let describe_running_tasks = || {
            let mut tasks = (0..run.tasks.len() as u32).filter(|&task| {
                let mut attempts = self.attempts.list_attempts_by_task(run.id, task);
                attempts.any(|attempt| attempt.get_lease().is_some())
            });
            let first_task = run.get_task(tasks.next()?).name.clone();
            let other_count = tasks.count() as u32;
            Some(LifecycleReason::TasksRunning { first_task, other_count }.into())
        };
        self.get_run_row(&run.launch)?.reason.or_else(describe_running_tasks)
    }

    fn expire_upstream_waits(&mut self, id: RunId) {
        let Some(mut run) = self.runs.remove_run(id) else { return };
        run.timeouts.get_or_insert_default().upstream_expires_at = None;
        if run.cancel_reason.is_none() {
            let mut unblocked_tasks = Vec::new();
            for task in 0..run.tasks.len() as u32 {
                if let Some(reason) = self.find_upstream_timeout(&run, task) {
                    let outcome = (TaskState::Failed, Some(reason.into()));
                    unblocked_tasks.extend(self.end_task(&mut run, task, outcome));
                }
            }
            // This also schedules the timeouts of the tasks that keep waiting.
            self.recheck_dependencies(&mut run);
            self.start_tasks(&mut run, unblocked_tasks);
        }
        self.update_run_state(run);
    }

    /// Describes the first unmet dependency of `task` whose timeout has expired.
    fn find_upstream_timeout(&self, run: &OpenRun, task: u32) -> Option<LifecycleReason> {
        let timeouts = run.list_upstream_timeouts(task);
        timeouts.filter(|&(_, expires_at)| expires_at <= self.now.monotonic).find_map(
            |(upstream, _)| {
                let outcomes = &self.upstream_outcomes;
                let dependency = outcomes.find_unmet_upstream(run, upstream)?;
                let times =
                    explain_unmet_dependency(&self.runs, outcomes, run, dependency, self.now.wall)
                        .upstream?;
                let awaited_run = match times.open_run {
                    Some(launch) => UpstreamRun::Launch(launch),
                    None if find_span(run, upstream)?.first == times.first => {
                        UpstreamRun::Launch(LaunchName::from_schedule(times.job, times.first))
                    }
                    None => UpstreamRun::FirstSince(times.job, times.first),
                };
                Some(LifecycleReason::UpstreamTimeout {
                    timeout: upstream.timeout?,
                    run: awaited_run,
                    task: upstream.task.clone(),
                    status: match times.status {
                        AwaitedRunStatus::IntervalNotLaunched => AwaitedRunStatus::NotLaunched,
                        status => status,
                    },
                })
            },
        )
    }
}
