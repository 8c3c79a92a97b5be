//! Interprets a worker's report: the attempt's final state, its effect on the breaker, and its retry.

use std::time::Duration;

use stagger_model::stable_hash::compute_retry_jitter;
use stagger_model::work::{AttemptReport, ExitStatus, StopReason};
use stagger_model::{AttemptState, BranchReason, Reason, TaskSpec};

use super::attempt::OpenAttempt;
use crate::entry_time::LogEntryTime;

/// `EX_TEMPFAIL`, the exit code of a sensor that is not ready.
const NOT_READY_CODE: i32 = 75;
pub(crate) const NOT_READY_STATUS: ExitStatus = ExitStatus::Code(NOT_READY_CODE);

/// Extra retries for failed probes, so that a pool outage does not fail a retryable run. A job that exceeds this limit fails.
const EXTRA_PROBE_RETRIES: u32 = 10;

impl OpenAttempt {
    pub fn get_remaining_poll_time(&self, task: &TaskSpec, now: Duration) -> Option<Duration> {
        Some(
            self.item_history
                .polling_since?
                .saturating_add(task.process.timeouts.attempt?)
                .saturating_sub(now),
        )
    }

    /// Returns the final state and the reason that `report` gives the attempt.
    pub fn classify_report(
        &self,
        report: &AttemptReport,
        task: &TaskSpec,
        cancel_reason: Option<&Reason>,
        now: Duration,
    ) -> (AttemptState, Option<Reason>) {
        let create_failure = |reason| (AttemptState::Failed, Some(reason));
        // Unless the attempt is adoptable, `report.cause` lists the background processes that were killed.
        let background_cause =
            report.cause.clone().filter(|_| !self.is_adoptable()).map(Reason::Text);
        match (report.stop_reason, &report.exit, &report.output) {
            (Some(StopReason::Cancel), ..) => {
                (AttemptState::Cancelled, Some(describe_exit(report, task, cancel_reason)))
            }
            (None, ExitStatus::Code(0), Some(Err(reason))) => {
                create_failure(Reason::InvalidOutput(reason.clone()))
            }
            (None, ExitStatus::Code(0), _) => (AttemptState::Succeeded, background_cause),
            (None, &NOT_READY_STATUS, _) if task.poll.is_some() => {
                match task.process.timeouts.attempt {
                    Some(timeout)
                        if self.get_remaining_poll_time(task, now) == Some(Duration::ZERO) =>
                    {
                        let state = if skips_on_sensor_timeout(task) {
                            AttemptState::Skipped
                        } else {
                            AttemptState::Failed
                        };
                        (state, Some(Reason::SensorTimeout(timeout)))
                    }
                    _ => (AttemptState::NotReady, background_cause),
                }
            }
            (None, &ExitStatus::Code(code), _)
                if task.get_branching().skip_exit_codes.contains(&code)
                    && self.is_own_exit(report) =>
            {
                (AttemptState::Skipped, Some(BranchReason::SkipExitCode(code).into()))
            }
            _ => create_failure(describe_exit(report, task, cancel_reason)),
        }
    }

    /// Returns `false` if the executor names another cause of the exit in `report`, such as an eviction or an init container.
    fn is_own_exit(&self, report: &AttemptReport) -> bool {
        report.cause.is_none() || !self.is_adoptable()
    }

    /// Returns whether the pool's breaker counts `report` as a success or a failure, or `None` if it is inconclusive.
    pub fn get_breaker_outcome(&self, report: &AttemptReport, state: AttemptState) -> Option<bool> {
        // A failure counts only if the command started, and its executor did not kill it.
        let has_command_failed = || {
            matches!(report.exit, ExitStatus::Code(_) | ExitStatus::Signal(_))
                && report.exit != NOT_READY_STATUS
                && self.is_own_exit(report)
        };
        match state {
            AttemptState::Succeeded => Some(true),
            AttemptState::Failed if has_command_failed() => Some(false),
            _ => None,
        }
    }

    /// Creates the retry of this failed attempt with its backoff delay, or returns `None` if `task` has no retries left.
    pub fn create_retry(
        &self,
        task: &TaskSpec,
        was_probe: bool,
        now: LogEntryTime,
    ) -> Option<(Self, Duration)> {
        let extra_retries = if was_probe && task.retries > 0 { EXTRA_PROBE_RETRIES } else { 0 };
        if self.item_history.failure_count >= task.retries.saturating_add(extra_retries) {
            return None;
        }
        let mut retry = self.create_next_attempt(now);
        retry.is_retry = true;
        retry.item_history.failure_count += 1;

        let jitter = compute_retry_jitter(retry.key, now.wall);
        let delay =
            task.backoff.compute_delay(retry.item_history.failure_count.min(task.retries), jitter);
        Some((retry, delay))
    }
}

/// Returns whether a sensor that is still not ready at its timeout is skipped, instead of failing.
pub(crate) fn skips_on_sensor_timeout(task: &TaskSpec) -> bool {
    task.get_branching().skip_exit_codes.contains(&NOT_READY_CODE)
}

pub(crate) fn describe_exit(
    report: &AttemptReport,
    task: &TaskSpec,
    cancel_reason: Option<&Reason>,
) -> Reason {
    let exit_reason = match (report.stop_reason, &report.exit) {
        (Some(StopReason::Timeout), _) => {
            Reason::Timeout(task.process.timeouts.attempt.unwrap_or_default())
        }
        (Some(_), _) => cancel_reason.cloned().unwrap_or(Reason::StoppedByWorker),
        (None, &ExitStatus::Code(code)) => Reason::ExitCode(code),
        (None, &ExitStatus::Signal(signal)) => Reason::Signal(signal),
        (None, ExitStatus::StartFailed(reason)) => Reason::StartFailed(reason.clone()),
        (None, ExitStatus::Lost(reason)) => Reason::Text(reason.clone()),
    };
    match report.cause.as_deref() {
        Some(cause) => Reason::WithCause(exit_reason.into(), cause.into()),
        None => exit_reason,
    }
}
