//! Speculative execution: starts one extra attempt for a slow idempotent item, and uses the first successful result.

use stagger_model::work::{AttemptKey, AttemptStep, RunId};
use stagger_model::{AttemptRow, AttemptState, HistoryEvent, Reason};

use super::{Engine, EngineTimer};
use crate::attempts::OpenAttempt;
use crate::runs::OpenRun;

impl Engine {
    pub(super) fn schedule_straggler_check(&mut self, run: &mut OpenRun, task: u32) {
        if run.get_straggler_threshold(task).is_some()
            && !std::mem::replace(&mut run.get_progress_mut(task).has_straggler_timer, true)
        {
            self.timers.insert((self.now.monotonic, EngineTimer::StragglerCheck(run.id, task)));
        }
    }

    pub(super) fn check_stragglers(&mut self, id: RunId, task: u32) {
        let Some(mut run) = self.runs.remove_run(id) else { return };
        let mut next_check_at = None;
        if let Some(threshold) = run.get_straggler_threshold(task) {
            let is_candidate = |attempt: &&OpenAttempt| {
                attempt.get_lease().is_some()
                    && attempt.step == AttemptStep::Run
                    && !attempt.item_history.has_had_speculative_attempt
            };
            let running_attempts =
                self.attempts.list_attempts_by_task(id, task).filter(is_candidate);
            for (key, threshold_at) in running_attempts
                .map(|attempt| (attempt.key, attempt.phase_entered_at.saturating_add(threshold)))
                .collect::<Vec<_>>()
            {
                if threshold_at <= self.now.monotonic {
                    self.enqueue_speculative_attempt(&run, key);
                } else {
                    next_check_at = Some(threshold_at.min(next_check_at.unwrap_or(threshold_at)));
                }
            }
        }
        run.get_progress_mut(task).has_straggler_timer = next_check_at.is_some();
        self.timers.extend(next_check_at.map(|at| (at, EngineTimer::StragglerCheck(id, task))));
        self.update_run_state(run);
    }

    fn enqueue_speculative_attempt(&mut self, run: &OpenRun, key: AttemptKey) {
        let Some(mut original) = self.attempts.remove_attempt(key) else { return };
        original.item_history.has_had_speculative_attempt = true;
        let speculative_attempt = original.create_next_attempt(self.now);
        original.item_history = speculative_attempt.item_history;
        self.attempts.insert_attempt(original);
        self.enqueue_attempt(run, speculative_attempt);
    }

    /// Cancels the superseded attempt `key`. The item ends only after it stops, so that no downstream task runs concurrently.
    pub(super) fn supersede_attempt(&mut self, run: &mut OpenRun, key: AttemptKey) {
        let Some(mut superseded_attempt) = self.attempts.remove_attempt(key) else { return };
        match superseded_attempt.get_lease() {
            Some(lease) => {
                self.workers_to_notify.push(lease.worker.clone());
                superseded_attempt.is_superseded = true;
                self.attempts.insert_attempt(superseded_attempt);
            }
            None => self.end_superseded_attempt(run, superseded_attempt, None),
        }
    }

    pub(super) fn end_superseded_attempt(
        &mut self,
        run: &mut OpenRun,
        mut superseded_attempt: OpenAttempt,
        reported_row: Option<AttemptRow>,
    ) {
        let key = superseded_attempt.key;
        if let Some(mark) = run.find_pending_mark(key).cloned() {
            return self.end_marked_attempt(run, superseded_attempt, reported_row, &mark);
        }
        match reported_row {
            Some(row) => {
                let row = AttemptRow {
                    state: AttemptState::Cancelled,
                    reason: Some(Reason::Superseded.to_string()),
                    is_work_done: false,
                    output: None,
                    ..row
                };
                self.events.push(HistoryEvent::Attempt(row.into()));
                self.release_retry_permit(&mut superseded_attempt);
            }
            None => self.end_unreported_attempt(run, superseded_attempt, &Reason::Superseded),
        }
        self.end_item(run, key, Ok(()));
    }
}
