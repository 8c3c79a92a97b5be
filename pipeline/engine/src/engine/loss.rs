//! Handles attempt outcomes that are lost through a worker failure or a cluster restore.

use stagger_model::executor::ClusterEpoch;
use stagger_model::work::{AttemptReport, AttemptStep, ExitStatus, RunId, WorkerId};
use stagger_model::{
    AlertKind, AttemptRow, AttemptState, HistoryEvent, Reason, TaskOutput, Timestamp,
};

use super::Engine;
use crate::attempts::{AttemptEvent, LateOutcome, OpenAttempt, describe_exit};
use crate::runs::OpenRun;

/// Limits lost outcomes per item, so that a task that crashes its worker cannot crash every worker.
const MAX_LOSSES: u8 = 5;

impl Engine {
    pub(super) fn expire_worker_leases(&mut self, worker: &WorkerId) {
        let leased_attempts = self
            .list_leased_attempts(worker)
            .filter(|leased_attempt| leased_attempt.lease_duration.is_some());
        for key in leased_attempts.map(|leased_attempt| leased_attempt.id.key).collect::<Vec<_>>() {
            self.update_attempt(key, |engine, run, mut attempt| {
                if attempt.is_adoptable() {
                    return engine.orphan_attempt(run, attempt);
                } else if attempt.late_outcome.is_received() {
                    return engine.apply_worker_outcome(run, attempt);
                } else if attempt.step == AttemptStep::Run
                    && let Some(lease) = attempt.get_lease()
                {
                    attempt.late_outcome = LateOutcome::Awaited(lease.clone());
                }
                engine.handle_lost_outcome(
                    run,
                    attempt,
                    &Reason::WorkerLost { worker: worker.name.to_string() },
                );
            });
        }
    }

    pub(super) fn handle_lost_outcome(
        &mut self,
        run: &mut OpenRun,
        mut attempt: OpenAttempt,
        reason: &Reason,
    ) {
        self.events.push(HistoryEvent::Lost(run.launch.clone()));
        self.record_lease_end(&attempt, None);
        attempt.item_history.loss_count = attempt.item_history.loss_count.saturating_add(1);
        attempt.executor_status = None;
        let process = run.get_task(attempt.key.task).process.clone();
        match run.get_cancel_reason(attempt.key.task).cloned() {
            _ if attempt.is_superseded => self.end_superseded_attempt(run, attempt, None),
            _ if self.attempts.find_sibling_attempt(attempt.key).is_some() => {
                self.end_unreported_attempt(run, attempt, reason)
            }
            Some(cancel_reason) if process.idempotent => {
                self.end_unreported_attempt(run, attempt, &cancel_reason)
            }
            Some(_) => self.mark_attempt_unknown(run, attempt, reason.clone()),
            None if attempt.item_history.loss_count > MAX_LOSSES => self.mark_attempt_unknown(
                run,
                attempt,
                Reason::RepeatedLoss {
                    reason: reason.clone().into(),
                    earlier_loss_count: MAX_LOSSES,
                },
            ),
            None if process.check_done.is_some() => {
                attempt.step = AttemptStep::CheckDone { round: attempt.item_history.loss_count };
                self.enqueue_attempt(run, attempt);
            }
            None if process.idempotent => self.enqueue_replacement_attempt(run, attempt, reason),
            None => self.mark_attempt_unknown(run, attempt, reason.clone()),
        }
    }

    pub(super) fn apply_check_result(
        &mut self,
        run: &mut OpenRun,
        attempt: OpenAttempt,
        report: &AttemptReport,
    ) {
        self.record_lease_end(&attempt, None);
        let output_error = match &report.output {
            Some(Err(error)) if !self.is_format_1_replay => Some(error.clone()),
            _ => None,
        };
        let cancel_reason = run.get_cancel_reason(attempt.key.task).cloned();
        match (report.stop_reason.is_none().then_some(&report.exit), cancel_reason) {
            (Some(ExitStatus::Code(0)), _) if output_error.is_none() => {
                // `check_done` may write the output of the lost attempt.
                let output = report.output.clone().and_then(Result::ok);
                self.end_attempt_as_done(run, attempt, &Reason::CheckFoundDone, output);
            }
            (Some(ExitStatus::Code(1)), Some(cancel_reason)) => {
                self.end_unreported_attempt(run, attempt, &cancel_reason)
            }
            (_, Some(cancel_reason)) => self.cancel_attempt(run, attempt, &cancel_reason),
            (Some(ExitStatus::Code(1)), None) => {
                self.enqueue_replacement_attempt(run, attempt, &Reason::CheckFoundNotDone)
            }
            _ => {
                let task = run.get_task(attempt.key.task);
                let exit_reason = output_error
                    .map_or_else(|| describe_exit(report, task, None), Reason::InvalidOutput);
                let reason = Reason::CheckInconclusive(exit_reason.into());
                if task.process.idempotent {
                    self.enqueue_replacement_attempt(run, attempt, &reason);
                } else {
                    self.mark_attempt_unknown(run, attempt, reason);
                }
            }
        }
    }

    /// Ends the lost `attempt` and enqueues the next attempt of its item, without consuming a retry.
    pub(super) fn enqueue_replacement_attempt(
        &mut self,
        run: &OpenRun,
        attempt: OpenAttempt,
        reason: &Reason,
    ) {
        let next_attempt = attempt.create_next_attempt(self.now);
        self.end_unreported_attempt(run, attempt, reason);
        self.enqueue_attempt(run, next_attempt);
    }

    pub(super) fn mark_attempt_unknown(
        &mut self,
        run: &OpenRun,
        mut attempt: OpenAttempt,
        reason: Reason,
    ) {
        self.raise_unknown_alert(run, attempt.key, reason.clone());
        self.release_retry_permit(&mut attempt);
        self.store_attempt(attempt, AttemptEvent::LoseOutcome(reason));
    }

    /// Emits the history row of an `attempt` that ends without a report from its worker.
    pub(super) fn end_unreported_attempt(
        &mut self,
        run: &OpenRun,
        attempt: OpenAttempt,
        reason: &Reason,
    ) {
        let may_have_run = attempt.started_at.is_some() || attempt.is_unknown();
        let state = if may_have_run { AttemptState::Unknown } else { AttemptState::Cancelled };
        let row = AttemptRow {
            state,
            reason: Some(reason.to_string()),
            ..run.build_attempt_row(&attempt, &self.pools)
        };
        self.close_attempt(attempt, row);
    }

    /// Records `attempt` with the state `unknown`, and marks its item as succeeded.
    pub(super) fn end_attempt_as_done(
        &mut self,
        run: &mut OpenRun,
        attempt: OpenAttempt,
        reason: &Reason,
        output: Option<TaskOutput>,
    ) {
        let key = attempt.key;
        let row = AttemptRow {
            state: AttemptState::Unknown,
            reason: Some(reason.to_string()),
            is_work_done: true,
            output: output.clone(),
            ..run.build_attempt_row(&attempt, &self.pools)
        };
        self.close_attempt(attempt, row);
        self.handle_attempt_success(run, key, output);
    }

    fn close_attempt(&mut self, mut attempt: OpenAttempt, row: AttemptRow) {
        attempt.apply_event(AttemptEvent::Close, self.now);
        self.events.push(HistoryEvent::Attempt(row.into()));
        self.release_retry_permit(&mut attempt);
    }

    /// Returns `None` before the first log entry.
    pub fn get_cluster_epoch(&self) -> Option<ClusterEpoch> {
        self.cluster_epoch
    }

    /// Marks all open runs `unknown` after a restore, since they may have progressed after the backup. Invalidates all leases.
    pub fn invalidate_open_runs(&mut self, at: Timestamp) {
        self.now.wall = at;
        self.cluster_epoch = Some(ClusterEpoch(at.as_micros()));
        // Workers may still have attempts created after the backup, so their run ids must not be reused.
        self.last_run_id = self.last_run_id.max(RunId(at.as_micros().unsigned_abs()));
        for old_id in self.runs.list_runs().map(|run| run.id).collect::<Vec<_>>() {
            let id = self.allocate_run_id();
            for key in self.attempts.list_matching_keys(old_id, |_| true) {
                if let Some(mut attempt) = self.attempts.remove_attempt(key) {
                    (attempt.key.run, attempt.late_outcome) = (id, LateOutcome::NotExpected);
                    self.store_attempt(attempt, AttemptEvent::Restore);
                }
            }
            if let Some(run) = self.runs.remove_run(old_id) {
                self.move_item_loads(&run, id);
                self.events.push(HistoryEvent::Lost(run.launch.clone()));
                self.push_alert(run.build_alert(at, AlertKind::Unknown, Reason::Restored));
                self.update_run_state(OpenRun { id, is_restored: true, ..run });
            }
        }
        self.run_deferred_actions();
    }
}
