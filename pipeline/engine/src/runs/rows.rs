//! Builds the history rows of a run and its attempts.

use stagger_model::work::{AttemptReport, ExitStatus};
use stagger_model::{AttemptRow, Reason, RunRow, RunState, TaskRow, TaskState, Timestamp};

use super::run::OpenRun;
use crate::attempts::OpenAttempt;
use crate::pools::PoolStore;

impl OpenRun {
    pub fn build_row(
        &self,
        state: RunState,
        finished_at: Option<Timestamp>,
        reason: Option<Reason>,
    ) -> RunRow {
        RunRow {
            launch: self.launch.clone(),
            try_number: self.try_number,
            state,
            interval_start: self.window.interval.start,
            date: self.window.interval.get_start_date(),
            params: self.resolve_params(),
            message: self.arguments.message.clone(),
            queued_at: self.queued_at,
            started_at: self.started_at,
            finished_at,
            reason,
        }
    }

    pub fn build_attempt_row(&self, attempt: &OpenAttempt, pools: &PoolStore) -> AttemptRow {
        AttemptRow {
            launch: self.launch.clone(),
            try_number: self.try_number,
            task: self.get_task(attempt.key.task).name.clone(),
            item: self
                .get_item_name(attempt.key)
                .map(|item| (self.get_item_index(attempt.key), item)),
            attempt: attempt.key.number,
            generation: attempt.item_history.generation,
            marked_by: None,
            is_retry: attempt.is_retry,
            is_work_done: false,
            pool: attempt.queue_key.pool.clone(),
            slots: attempt.slots,
            pool_slots: attempt
                .queue_key
                .pool
                .as_ref()
                .and_then(|pool| Some(pools.get_pool(pool)?.spec.slots)),
            worker: attempt.worker.clone(),
            state: attempt.get_state(),
            deferred_at: attempt.deferred_at,
            ready_at: attempt.ready_at,
            started_at: attempt.started_at,
            finished_at: None,
            wait_reason: attempt.longest_wait.1,
            exit_code: None,
            usage: None,
            reason: None,
            output: None,
            output_tail: None,
            log_bytes: None,
            log_role: Some(self.get_task(attempt.key.task).process.get_log_role()),
        }
    }

    /// Builds the row of an `attempt` for which its worker has sent `report`. The caller sets the state, reason and output.
    pub fn build_reported_row(
        &self,
        attempt: &OpenAttempt,
        report: AttemptReport,
        pools: &PoolStore,
    ) -> AttemptRow {
        // Use `attempt.started_at` for an adoptable attempt: it occupies slots from that time, and its executor's clock may be coarse.
        let started_at =
            attempt.started_at.filter(|_| attempt.is_adoptable()).unwrap_or(report.started_at);
        AttemptRow {
            started_at: Some(started_at),
            finished_at: Some(report.finished_at.max(started_at)),
            exit_code: match report.exit {
                ExitStatus::Code(code) => Some(code),
                ExitStatus::Signal(signal) => Some(signal.saturating_add(128)),
                ExitStatus::StartFailed(_) | ExitStatus::Lost(_) => None,
            },
            usage: report.usage,
            output_tail: report.output_tail,
            log_bytes: report.log_bytes,
            ..self.build_attempt_row(attempt, pools)
        }
    }

    pub fn build_task_row(
        &self,
        position: u32,
        (state, reason): (TaskState, Option<Reason>),
    ) -> TaskRow {
        let (task, progress) = (self.get_task(position), self.get_progress(position));
        TaskRow {
            launch: self.launch.clone(),
            try_number: self.try_number,
            task: task.name.clone(),
            position,
            first_try: progress.first_try,
            first_generation: progress.get_first_generation(),
            marked_by: progress.get_marking_actor().map(Into::into),
            needs: task.needs.iter().map(|&need| self.get_task(need).name.clone()).collect(),
            state,
            pool: task.pool.clone(),
            items: progress.items.as_ref().map(|items| items.get_count()),
            items_succeeded: progress.items.as_ref().map(|_| progress.succeeded_count),
            items_failed: progress.items.as_ref().map(|_| progress.failed_count),
            items_skipped: progress.items.as_ref().map(|_| progress.skipped_count),
            allow_failure: task.get_branching().allow_failure,
            expected: task.expected_duration,
            ready_at: progress.ready_at,
            started_at: progress.started_at,
            finished_at: progress.finished_at,
            reason: reason.as_ref().map(Reason::to_string),
        }
    }
}
