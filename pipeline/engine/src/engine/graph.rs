//! Starts and ends the tasks of a run.

use stagger_model::work::AttemptKey;

use super::Engine;
use crate::runs::{
    InputContext, ItemOutcome, OpenRun, TaskOutcome, TaskPhase, TaskStage, TaskStartResult,
};

impl Engine {
    pub(super) fn start_graph(&mut self, run: &mut OpenRun) {
        let tasks = run.list_unblocked_tasks();
        self.start_tasks(run, tasks);
    }

    /// Starts `tasks`, whose `needs` have all finished. If a task ends immediately, its unblocked dependents start too.
    pub(super) fn start_tasks(&mut self, run: &mut OpenRun, mut tasks: Vec<u32>) {
        let mut last_started_task = None;
        while let Some(task) = tasks.pop() {
            // A task that waited for the outputs of several ancestors can be listed after it has started.
            if run.get_progress(task).get_stage() != TaskStage::Waiting
                || run.get_cancel_reason(task).is_some()
                || run.defer_task(task)
                || run.register_output_wait(task)
            {
                continue;
            }
            let context = InputContext {
                memory_usage: self.runs.get_memory_usage_mut(),
                last_started_task: &mut last_started_task,
                is_format_1_replay: self.is_format_1_replay,
            };
            let result = run.start_task(task, &self.upstream_outcomes, self.now, context);
            tasks.extend(self.handle_task_start(run, task, result));
        }
    }

    /// Returns the dependent tasks that `result` has unblocked.
    pub(super) fn handle_task_start(
        &mut self,
        run: &mut OpenRun,
        task: u32,
        result: TaskStartResult,
    ) -> Vec<u32> {
        match result {
            TaskStartResult::AwaitingUpstream => {}
            TaskStartResult::LoadingInputs => self.request_item_load(run, task),
            TaskStartResult::Active(attempt) => self.enqueue_attempt(run, attempt),
            TaskStartResult::Ended(outcome) => return self.end_task(run, task, outcome),
        }
        Vec::new()
    }

    /// Records the final `outcome` of the item of `key`, and ends the task if all its items have ended.
    pub(super) fn end_item(
        &mut self,
        run: &mut OpenRun,
        key: AttemptKey,
        outcome: impl Into<ItemOutcome>,
    ) {
        match self.record_item_outcome(run, key, outcome.into()) {
            Some(task_outcome) => {
                let unblocked_tasks = self.end_task(run, key.task, task_outcome);
                self.start_tasks(run, unblocked_tasks);
            }
            None => self.schedule_straggler_check(run, key.task),
        }
    }

    /// Ends `task`, and returns the dependent tasks whose `needs` have now all finished.
    pub(super) fn end_task(
        &mut self,
        run: &mut OpenRun,
        task: u32,
        outcome: TaskOutcome,
    ) -> Vec<u32> {
        self.raise_task_end_alert(run, task, &outcome);
        self.record_task_end(run, task, run.get_task(task).get_effective_state(outcome.0));
        run.end_task(task, outcome, self.now.wall)
    }

    /// Starts the tasks of `run` whose `after` is now satisfied, and recomputes the dependencies of the remaining tasks.
    pub(super) fn recheck_dependencies(&mut self, run: &mut OpenRun) {
        (run.awaited_upstreams, run.awaits_previous) = (Vec::new(), false);
        let awaiting_tasks = run
            .list_tasks(|progress| matches!(progress.phase, TaskPhase::AwaitingUpstream(_)))
            .collect();
        self.start_tasks(run, awaiting_tasks);
    }
}
