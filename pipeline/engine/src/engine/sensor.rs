//! Bounds the whole wait of a sensor by its `timeout`, including slow polls, retries and time in a queue.

use std::sync::Arc;
use std::time::Duration;

use stagger_model::work::{AttemptKey, AttemptStep};
use stagger_model::{ProcessSpec, Reason, TaskSpec};

use super::{Engine, EngineTimer};
use crate::attempts::{OpenAttempt, skips_on_sensor_timeout};
use crate::runs::ItemOutcome;

/// The last poll starts at the timeout, and may run for a tenth of the timeout within these limits.
const MIN_LAST_POLL: Duration = Duration::from_secs(1);
const MAX_LAST_POLL: Duration = Duration::from_secs(60);

/// Returns the monotonic time at which the last poll of the item of `attempt` must end, if the item has been polled.
fn get_wait_end(attempt: &OpenAttempt, task: &TaskSpec) -> Option<Duration> {
    let timeout = task.process.timeouts.attempt?;
    let last_poll_duration = (timeout / 10).clamp(MIN_LAST_POLL, MAX_LAST_POLL);
    Some(
        attempt
            .item_history
            .polling_since?
            .saturating_add(timeout)
            .saturating_add(last_poll_duration),
    )
}

/// Returns the process of `task`, with the timeout of a later poll reduced to the remaining wait at its lease.
pub(super) fn limit_poll_timeout(attempt: &OpenAttempt, task: &TaskSpec) -> Arc<ProcessSpec> {
    let mut process = task.process.clone();
    if let Some(wait_end) = get_wait_end(attempt, task).filter(|_| attempt.step == AttemptStep::Run)
    {
        let remaining_seconds = wait_end.saturating_sub(attempt.phase_entered_at).as_secs();
        let limit = Some(Duration::from_secs(remaining_seconds).max(MIN_LAST_POLL));
        if limit < process.timeouts.attempt {
            Arc::make_mut(&mut process).timeouts.attempt = limit;
        }
    }
    process
}

impl Engine {
    /// Sets the timer that ends the wait of the item of `attempt`.
    pub(super) fn schedule_sensor_timeout(&mut self, attempt: &OpenAttempt, task: &TaskSpec) {
        if let Some(wait_end) = get_wait_end(attempt, task).filter(|_| !self.is_format_1_replay) {
            self.timers.insert((
                wait_end,
                EngineTimer::SensorTimeout(AttemptKey { number: 0, ..attempt.key }),
            ));
        }
    }

    /// Ends the item of `item_key` if its next poll has not started. A poll that has started has its own timeout.
    pub(super) fn expire_sensor(&mut self, item_key: AttemptKey) {
        let only_attempt = self
            .attempts
            .find_sibling_attempt(item_key)
            .filter(|&key| self.attempts.find_sibling_attempt(key).is_none())
            .and_then(|key| self.attempts.get_attempt(key));
        let waiting_attempt =
            only_attempt.filter(|attempt| attempt.started_at.is_none() && !attempt.is_unknown());
        // The timer is obsolete if a rerun has restarted the item.
        let is_expired = |attempt: &&OpenAttempt| {
            let task = self.runs.get_run(item_key.run).map(|run| run.get_task(item_key.task));
            let wait_end = task.and_then(|task| get_wait_end(attempt, task));
            wait_end.is_some_and(|wait_end| wait_end <= self.now.monotonic)
        };
        let Some(key) = waiting_attempt.filter(is_expired).map(|attempt| attempt.key) else {
            return;
        };
        self.update_attempt(key, |engine, run, attempt| {
            let timeout = run.get_task(key.task).process.timeouts.attempt;
            let reason = Reason::SensorTimeout(timeout.unwrap_or_default());
            let is_skipped = skips_on_sensor_timeout(run.get_task(key.task)) && !attempt.is_retry;
            let create_outcome =
                if is_skipped { ItemOutcome::Skipped } else { ItemOutcome::Failed };
            engine.end_unreported_attempt(run, attempt, &reason);
            engine.end_item(run, key, create_outcome(reason));
        });
    }
}
