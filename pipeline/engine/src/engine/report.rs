//! Applies the attempt outcomes that workers report.

use stagger_model::work::{
    AttemptKey, AttemptReport, AttemptStep, ExitStatus, StopReason, WorkerId,
};
use stagger_model::{AttemptRow, AttemptState, HistoryEvent, Reason, TaskOutput};

use super::Engine;
use crate::attempts::{AttemptEvent, LateOutcome, NOT_READY_STATUS, OpenAttempt, WorkerOutcome};
use crate::runs::{ItemOutcome, OpenRun};

impl Engine {
    pub(super) fn apply_report(&mut self, worker: &WorkerId, report: AttemptReport) {
        let accepts_report = |attempt: &OpenAttempt| {
            attempt.accepts_message(worker, report.id, |claim| {
                report.resource_id.as_ref() == Some(&claim.resource_id)
            })
        };
        if !self.attempts.get_attempt(report.id.key).is_some_and(accepts_report) {
            return;
        }
        self.update_attempt(report.id.key, |engine, run, mut attempt| {
            let was_lost =
                report.id.step == AttemptStep::Run && attempt.late_outcome.discard_expired_lease();
            match (report.id.step, report.stop_reason) {
                (_, Some(StopReason::Interrupt)) if was_lost => {
                    engine.attempts.insert_attempt(attempt)
                }
                _ if attempt.late_outcome.is_received() => {
                    engine.apply_worker_outcome(run, attempt)
                }
                (_, Some(StopReason::Interrupt)) => {
                    engine.handle_lost_outcome(run, attempt, &Reason::Interrupted)
                }
                _ if let ExitStatus::Lost(reason) = &report.exit => {
                    engine.handle_lost_outcome(run, attempt, &Reason::Text(reason.clone()))
                }
                (AttemptStep::CheckDone { .. }, _)
                    if run.find_pending_mark(attempt.key).is_some() =>
                {
                    engine.requeue_attempt(run, attempt)
                }
                (AttemptStep::CheckDone { .. }, _) => {
                    engine.apply_check_result(run, attempt, &report)
                }
                (AttemptStep::Run, _) => engine.handle_worker_outcome(
                    run,
                    attempt,
                    WorkerOutcome::Reported(report.into()),
                ),
            }
        });
    }

    /// Applies `worker_outcome`, which overrides `check_done`. A running check is cancelled first, since it occupies the slots.
    pub(super) fn handle_worker_outcome(
        &mut self,
        run: &mut OpenRun,
        mut attempt: OpenAttempt,
        worker_outcome: WorkerOutcome,
    ) {
        attempt.late_outcome = LateOutcome::Received(worker_outcome);
        match attempt.get_lease().filter(|_| attempt.step != AttemptStep::Run) {
            Some(check_lease) => {
                self.workers_to_notify.push(check_lease.worker.clone());
                self.attempts.insert_attempt(attempt);
            }
            None => self.apply_worker_outcome(run, attempt),
        }
    }

    pub(super) fn apply_worker_outcome(&mut self, run: &mut OpenRun, mut attempt: OpenAttempt) {
        match std::mem::take(&mut attempt.late_outcome) {
            LateOutcome::Received(WorkerOutcome::Reported(report)) => {
                self.finish_reported_attempt(run, attempt, *report)
            }
            _ => {
                (attempt.step, attempt.started_at, attempt.worker) = (AttemptStep::Run, None, None);
                self.record_unused_lease(run);
                self.requeue_attempt(run, attempt);
            }
        }
    }

    fn finish_reported_attempt(
        &mut self,
        run: &mut OpenRun,
        mut attempt: OpenAttempt,
        report: AttemptReport,
    ) {
        let pipeline = run.pipeline.clone();
        let task = &pipeline.tasks[attempt.key.task as usize];
        if task.poll.is_some() {
            attempt.item_history.polling_since.get_or_insert(attempt.phase_entered_at);
        }
        let now = self.now;
        let cancel_reason = run.get_cancel_reason(attempt.key.task);
        let is_cancelled = cancel_reason.is_some();
        let (state, reason) = attempt.classify_report(&report, task, cancel_reason, now.monotonic);
        let is_work_done = state == AttemptState::Succeeded;
        let output = report.output.clone().and_then(Result::ok).filter(|_| is_work_done);
        let remaining_time = attempt.get_remaining_poll_time(task, now.monotonic);
        let is_sensor_timeout = task.poll.is_some() && report.exit == NOT_READY_STATUS;
        let was_probe = attempt.get_lease().is_some_and(|lease| lease.is_probe);
        self.record_breaker_outcome(run, &attempt, attempt.get_breaker_outcome(&report, state));
        let row = AttemptRow {
            state,
            is_work_done,
            reason: reason.as_ref().map(Reason::to_string),
            output: output.clone(),
            ..run.build_reported_row(&attempt, report, &self.pools)
        };
        attempt.apply_event(AttemptEvent::Report, now);
        if attempt.is_superseded {
            return self.end_superseded_attempt(run, attempt, Some(row));
        }
        self.events.push(HistoryEvent::Attempt(row.into()));
        if state != AttemptState::Failed {
            self.release_retry_permit(&mut attempt);
        }

        match (state, task.poll) {
            (AttemptState::Succeeded, _) => {
                let duration = now.monotonic.saturating_sub(attempt.phase_entered_at);
                run.get_progress_mut(attempt.key.task).record_success_duration(duration);
                if let Some(reason) = reason {
                    run.record_item_reason(attempt.key, reason);
                }
                self.handle_attempt_success(run, attempt.key, output);
            }
            _ if self.attempts.find_sibling_attempt(attempt.key).is_some() => {}
            (AttemptState::Skipped, _) => {
                self.end_item(run, attempt.key, ItemOutcome::Skipped(reason.unwrap_or_default()))
            }
            (AttemptState::NotReady, Some(poll)) if !is_cancelled => {
                self.schedule_sensor_timeout(&attempt, task);
                let delay = poll.min(remaining_time.unwrap_or(poll));
                self.delay_attempt(
                    attempt.create_next_attempt(now),
                    delay,
                    AttemptEvent::SchedulePoll,
                );
            }
            (AttemptState::Failed, _) => {
                // A sensor is retried only if the backoff ends within its timeout.
                let is_retryable = !is_sensor_timeout && !is_cancelled;
                if is_retryable
                    && let Some((retry, delay)) = attempt.create_retry(task, was_probe, now)
                    && (self.is_format_1_replay || remaining_time.is_none_or(|time| delay < time))
                {
                    self.schedule_sensor_timeout(&attempt, task);
                    self.raise_retry_alert(run, attempt.key, reason.unwrap_or_default());
                    self.delay_attempt(retry, delay, AttemptEvent::ScheduleRetry);
                } else {
                    self.end_item(run, attempt.key, Err(reason.unwrap_or_default()));
                }
            }
            _ if is_cancelled => {}
            _ => self.end_item(run, attempt.key, Err(reason.unwrap_or_default())),
        }
    }

    pub(super) fn handle_attempt_success(
        &mut self,
        run: &mut OpenRun,
        key: AttemptKey,
        output: Option<TaskOutput>,
    ) {
        self.record_placement_result(run);
        if let Some(output) = output.filter(|_| !run.get_task(key.task).dependents.is_empty()) {
            run.store_output(
                key,
                output,
                self.runs.get_memory_usage_mut(),
                self.is_format_1_replay,
            );
        }
        match self.attempts.find_sibling_attempt(key) {
            Some(sibling_key) => self.supersede_attempt(run, sibling_key),
            None => self.end_item(run, key, Ok(())),
        }
    }
}
