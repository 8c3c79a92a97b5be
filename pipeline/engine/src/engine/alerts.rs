//! Decides when a run raises an alert. The kinds outside [`AlertKind::DEFAULT`] are raised only if a rule of the run names them.

use std::collections::BTreeSet;

use stagger_model::work::AttemptKey;
use stagger_model::{
    Alert, AlertKind, AlertReason, HistoryEvent, LaunchName, PoolName, Reason, RootCause, RunState,
    TaskName, TaskState, Team,
};

use super::Engine;
use crate::attempts::OpenAttempt;
use crate::explain::AwaitedTimes;
use crate::runs::{FailureAlertState, ItemOutcome, OpenRun, TaskOutcome, TaskPhase};

/// The end of a stack trace fits, and a notification with 20 failures stays within the size limits of chat services.
const MAX_LOG_LINES: usize = 10;
const MAX_LOG_BYTES: usize = 1_024;

/// The teams that a pool's breakers block, as seen by one team.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum BreakerScope {
    Closed,
    OwnTeam,
    AllTeams,
}

impl Engine {
    /// Lists the upstream times that block the open run `launch`, from its own `after` to the root cause.
    pub fn list_upstream_chain(&self, launch: &LaunchName) -> Vec<AwaitedTimes> {
        let run = self.runs.find_run_by_launch(launch);
        run.map_or_default(|run| self.get_explainer().list_upstream_chain(run, None))
    }

    /// Returns the upstream job or the pool that ultimately blocks the open run `launch`.
    pub fn find_root_cause(&self, launch: &LaunchName) -> Option<RootCause> {
        self.get_explainer().find_root_cause(self.runs.find_run_by_launch(launch)?, None)
    }

    /// Returns the final state and reason of `task` in the open run `launch`, or `None` if the task has not finished.
    pub fn find_task_outcome(
        &self,
        launch: &LaunchName,
        task: &TaskName,
    ) -> Option<(TaskState, Option<Reason>)> {
        let run = self.runs.find_run_by_launch(launch)?;
        let progress = &run.tasks[run.pipeline.find_task_index(task.as_str())?];
        let TaskPhase::Finished(state) = progress.phase else { return None };
        Some((state, progress.reason.clone()))
    }

    /// Builds an alert about the whole of `run`, with the root cause of its wait.
    pub(super) fn build_run_alert(&self, run: &OpenRun, kind: AlertKind, message: Reason) -> Alert {
        let mut alert = run.build_alert(self.now.wall, kind, message);
        alert.details.root_cause = self.get_explainer().find_root_cause(run, None);
        alert
    }

    /// Raises the `failure` alert of a run that is bound to fail for `reason`, unless the run has raised it.
    pub(super) fn raise_run_failure_alert(&mut self, run: &mut OpenRun, reason: Reason) {
        if run.failure_alert != FailureAlertState::Raised {
            run.failure_alert = FailureAlertState::Raised;
            self.push_alert(self.build_run_alert(run, AlertKind::Failure, reason));
        }
    }

    /// Raises `success`, or the `failure` alert of a run that has none yet, as when a rerun has retained a failed task.
    pub(super) fn raise_close_alert(
        &mut self,
        run: &OpenRun,
        state: RunState,
        reason: &Option<Reason>,
    ) {
        let (kind, message) = match state {
            RunState::Failed if run.failure_alert == FailureAlertState::NotRaised => {
                (AlertKind::Failure, reason.clone().unwrap_or_default())
            }
            RunState::Succeeded if run.has_job_rule(AlertKind::Success) => {
                (AlertKind::Success, AlertReason::RunSucceeded.into())
            }
            _ => return,
        };
        self.push_alert(run.build_alert(self.now.wall, kind, message));
    }

    /// Calls [`OpenRun::end_item`], and raises `failure` if the item makes its task bound to fail.
    pub(super) fn record_item_outcome(
        &mut self,
        run: &mut OpenRun,
        key: AttemptKey,
        outcome: ItemOutcome,
    ) -> Option<TaskOutcome> {
        let ItemOutcome::Failed(reason) = &outcome else { return run.end_item(key, outcome) };
        let (reason, had_task_failed) = (reason.clone(), run.has_task_failed(key.task));
        let task_outcome = run.end_item(key, outcome);
        if run.has_task_failed(key.task)
            && let Some(is_task_only) = self.claim_failure_alert(run, key.task, !had_task_failed)
        {
            self.push_alert(self.build_attempt_alert(
                run,
                key,
                AlertKind::Failure,
                reason,
                is_task_only,
            ));
        }
        task_outcome
    }

    /// Raises the alert of a task that is about to end with `outcome`, unless one of its items has raised it.
    pub(super) fn raise_task_end_alert(
        &mut self,
        run: &mut OpenRun,
        task: u32,
        outcome: &TaskOutcome,
    ) {
        let (kind, is_task_only) = match outcome {
            // The outcome is retained from an earlier try, which has raised its alerts.
            (_, Some(Reason::Text(_))) => return,
            (TaskState::Succeeded, _) if run.has_task_rule(task, AlertKind::Success) => {
                (AlertKind::Success, true)
            }
            (TaskState::Failed, _) if !run.has_task_failed(task) => {
                let Some(is_task_only) = self.claim_failure_alert(run, task, true) else { return };
                (AlertKind::Failure, is_task_only)
            }
            _ => return,
        };
        let reason = outcome.1.clone().unwrap_or(Reason::TaskEnded(outcome.0));
        let mut alert =
            run.build_alert(self.now.wall, kind, run.qualify_reason(task, None, reason));
        alert.set_task(run.get_task(task), is_task_only);
        if kind == AlertKind::Failure {
            alert.details.root_cause = self.get_explainer().find_root_cause(run, Some(task));
        }
        self.push_alert(alert);
    }

    /// Returns `None` if the failure of `task` raises no alert, and otherwise whether only the task's rules receive it. They
    /// receive the task's first failure even if it is allowed, or the run has already raised its alert.
    fn claim_failure_alert(&self, run: &mut OpenRun, task: u32, is_first: bool) -> Option<bool> {
        // Format 1 raised `failure` at the end of the run, and its log acknowledges the resulting notifications by ID.
        if self.is_format_1_replay || run.get_cancel_reason(task).is_some() {
            return None;
        }
        if run.failure_alert != FailureAlertState::Raised
            && !run.get_task(task).get_branching().allow_failure
        {
            run.failure_alert = FailureAlertState::Raised;
            return Some(false);
        }
        (is_first && run.has_task_rule(task, AlertKind::Failure)).then_some(true)
    }

    pub(super) fn raise_unknown_alert(&mut self, run: &OpenRun, key: AttemptKey, reason: Reason) {
        self.push_alert(self.build_attempt_alert(run, key, AlertKind::Unknown, reason, false));
    }

    pub(super) fn raise_retry_alert(&mut self, run: &OpenRun, key: AttemptKey, reason: Reason) {
        let kind = AlertKind::Retry;
        if run.has_job_rule(kind) || run.has_task_rule(key.task, kind) {
            self.push_alert(self.build_attempt_alert(run, key, kind, reason, false));
        }
    }

    fn get_breaker_scope(&self, run: &OpenRun, task: u32) -> BreakerScope {
        let (pool_name, now) = (run.get_task(task).pool.as_ref(), self.now.monotonic);
        match pool_name.and_then(|name| self.pools.get_pool(name)) {
            Some(pool) if pool.breaker.is_tripped(now) => BreakerScope::AllTeams,
            Some(pool)
                if pool.find_tripped_breaker(&Team::from_job(&run.launch.job), now).is_some() =>
            {
                BreakerScope::OwnTeam
            }
            _ => BreakerScope::Closed,
        }
    }

    /// Calls [`Self::record_lease_end`]. If that opens a breaker, raises `breaker_open` once for each blocked job that has an
    /// unfinished task in the pool.
    pub(super) fn record_breaker_outcome(
        &mut self,
        run: &OpenRun,
        attempt: &OpenAttempt,
        succeeded: Option<bool>,
    ) {
        if succeeded != Some(false) {
            return self.record_lease_end(attempt, succeeded);
        }
        let task = attempt.key.task;
        let previous_scope = self.get_breaker_scope(run, task);
        self.record_lease_end(attempt, succeeded);
        let scope = self.get_breaker_scope(run, task);
        let Some(pool) = run.get_task(task).pool.as_ref().filter(|_| scope > previous_scope) else {
            return;
        };
        let mut alerted_jobs = BTreeSet::new();
        let alerts = (std::iter::once(run).chain(self.runs.list_runs()))
            .filter(|blocked_run| {
                scope == BreakerScope::AllTeams
                    || blocked_run.launch.job.get_team() == run.launch.job.get_team()
            })
            .filter_map(|blocked_run| self.build_breaker_alert(blocked_run, pool))
            .filter(|alert| alerted_jobs.insert(alert.launch.job.clone()));
        let events = Vec::from_iter(alerts.map(HistoryEvent::Alert));
        self.events.extend(events);
    }

    fn build_breaker_alert(&self, run: &OpenRun, pool: &PoolName) -> Option<Alert> {
        let kind = AlertKind::BreakerOpen;
        let mut tasks =
            run.list_tasks(|progress| !matches!(progress.phase, TaskPhase::Finished(_)));
        let task = tasks.find(|&task| {
            run.get_task(task).pool.as_ref() == Some(pool)
                && (run.has_job_rule(kind) || run.has_task_rule(task, kind))
        })?;
        let mut alert =
            run.build_alert(self.now.wall, kind, AlertReason::BreakerOpened(pool.clone()).into());
        alert.set_task(run.get_task(task), false);
        alert.details.root_cause = Some(RootCause::OpenBreaker(pool.clone()));
        Some(alert)
    }

    fn build_attempt_alert(
        &self,
        run: &OpenRun,
        key: AttemptKey,
        kind: AlertKind,
        reason: Reason,
        is_task_only: bool,
    ) -> Alert {
        let (task, item) = (run.get_task(key.task), run.get_item_name(key));
        let message = run.qualify_reason(key.task, item.clone(), reason);
        let mut alert = run.build_alert(self.now.wall, kind, message);
        alert.set_task(task, is_task_only);
        alert.details.item = item.map(|item| stagger_model::format_item_name(&item).into());
        if kind != AlertKind::Unknown {
            alert.details.log_tail = self.find_output_tail(run, key).and_then(shorten_log_tail);
            let is_breaker_open = self.get_breaker_scope(run, key.task) != BreakerScope::Closed;
            alert.details.root_cause =
                task.pool.clone().filter(|_| is_breaker_open).map(RootCause::OpenBreaker);
        }
        alert
    }

    /// Returns the end of the log of the attempt `key`, if the last event is that attempt's row.
    fn find_output_tail(&self, run: &OpenRun, key: AttemptKey) -> Option<&str> {
        let HistoryEvent::Attempt(row) = self.events.last()? else { return None };
        let is_same_attempt = row.launch == run.launch
            && row.task == run.get_task(key.task).name
            && row.item.as_ref().is_none_or(|(index, _)| *index == run.get_item_index(key))
            && row.attempt == key.number;
        row.output_tail.as_deref().filter(|_| is_same_attempt)
    }

    pub(super) fn push_alert(&mut self, alert: Alert) {
        self.events.push(HistoryEvent::Alert(alert));
    }
}

/// Returns the last lines of `log` within [`MAX_LOG_LINES`] and [`MAX_LOG_BYTES`], or `None` if it is blank.
fn shorten_log_tail(log: &str) -> Option<String> {
    let log = log.trim_end();
    let line_start =
        log.rmatch_indices('\n').nth(MAX_LOG_LINES - 1).map_or(0, |(index, _)| index + 1);
    let start = line_start.max(log.ceil_char_boundary(log.len().saturating_sub(MAX_LOG_BYTES)));
    (!log.is_empty()).then(|| log[start..].into())
}
