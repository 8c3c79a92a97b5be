//! Applies the conditions and the failure tolerance of tasks to an open run.

use stagger_model::{BranchReason, Reason, TaskSpec, TaskState, ValueCondition};

use super::graph::TaskOutcome;
use super::run::OpenRun;
use super::task_progress::{TaskPhase, TaskProgress};

impl OpenRun {
    /// Returns the final state of a task as its dependents and its run treat it, or `None` if the task has not finished.
    pub fn get_effective_state(&self, task_index: u32) -> Option<TaskState> {
        let TaskPhase::Finished(state) = self.get_progress(task_index).phase else { return None };
        Some(self.get_task(task_index).get_effective_state(state))
    }

    /// Returns the outcome of a task whose `when` or `if` does not hold. All tasks in its `needs` must have finished.
    pub fn evaluate_conditions(&self, task_index: u32) -> Option<TaskOutcome> {
        let task = self.get_task(task_index);
        let need_states = task.needs.iter().filter_map(|&need| self.get_effective_state(need));
        let (state, reason) = task.evaluate_when(need_states).or_else(|| {
            let mut conditions = task.get_branching().conditions.iter();
            conditions.find_map(|condition| self.evaluate_value_condition(condition))
        })?;
        Some((state, Some(reason)))
    }

    fn evaluate_value_condition(&self, condition: &ValueCondition) -> Option<(TaskState, Reason)> {
        let key = &*condition.key;
        let mismatch = match condition.task {
            Some(source_index) => match self.read_output_values(source_index, key) {
                Ok(values) => condition.find_mismatch(&self.pipeline, values),
                Err(reason) => return Some((TaskState::Failed, reason.into())),
            },
            None => {
                let value = self.arguments.params.get(key).or(self.pipeline.params.get(key));
                condition.find_mismatch(&self.pipeline, value)
            }
        };
        Some((TaskState::Skipped, mismatch?))
    }

    /// Returns whether a task has ended as `failed` or `upstream_failed`, or will fail when its remaining items have ended.
    pub fn has_task_failed(&self, task_index: u32) -> bool {
        let progress = self.get_progress(task_index);
        match progress.phase {
            TaskPhase::Finished(state) => {
                matches!(state, TaskState::Failed | TaskState::UpstreamFailed)
            }
            _ => progress.exceeds_failed_item_limit(self.get_task(task_index)),
        }
    }

    /// Returns whether a task's failure makes the run bound to fail. No other task can prevent that.
    pub fn has_fatal_failure(&self, task_index: u32) -> bool {
        match self.get_effective_state(task_index) {
            Some(state) => matches!(state, TaskState::Failed | TaskState::UpstreamFailed),
            None => {
                self.has_task_failed(task_index)
                    && !self.get_task(task_index).get_branching().allow_failure
            }
        }
    }

    /// Returns the reason for the failure of a task, or of its first failed item, prefixed with the task's name.
    pub fn get_failure_reason(&self, task_index: u32) -> Reason {
        let progress = self.get_progress(task_index);
        let reason = match (&progress.reason, progress.phase) {
            (Some(reason), _) => reason.clone(),
            (None, TaskPhase::Finished(state)) => Reason::TaskEnded(state),
            (None, _) => Reason::TaskEnded(TaskState::Failed),
        };
        self.qualify_reason(task_index, None, reason)
    }

    /// Returns the first failure that `allow_failure` or `max_failed_items` has allowed in a run that has succeeded.
    pub(super) fn find_allowed_failure(&self) -> Option<Reason> {
        let has_failure = |progress: &TaskProgress| match progress.phase {
            TaskPhase::Finished(TaskState::Succeeded) => {
                matches!(progress.reason, Some(Reason::ItemsFailed { .. }))
            }
            phase => phase == TaskPhase::Finished(TaskState::Failed),
        };
        let task_index = self.list_tasks(has_failure).next()?;
        Some(Reason::FailureAllowed(self.get_failure_reason(task_index).into()))
    }
}

impl TaskProgress {
    fn exceeds_failed_item_limit(&self, task: &TaskSpec) -> bool {
        let limit = task.get_branching().max_failed_items;
        self.failed_count
            > self.items.as_ref().map_or(0, |items| limit.compute_count(items.get_count()))
    }

    /// Returns the outcome that the items of `task` give it, or `None` until all of them have ended.
    pub fn compute_item_outcome(&self, task: &TaskSpec) -> Option<TaskOutcome> {
        let (failed_count, item_count) = (self.failed_count, self.count_items());
        if self.succeeded_count + failed_count + self.skipped_count < item_count {
            return None;
        }
        let state = if self.exceeds_failed_item_limit(task) {
            TaskState::Failed
        } else if item_count > 0 && self.skipped_count == item_count {
            TaskState::Skipped
        } else {
            TaskState::Succeeded
        };
        let reason = match self.reason.clone() {
            reason if self.items.is_none() => reason,
            Some(first_reason) if failed_count > 0 => Some(Reason::ItemsFailed {
                failed_count,
                item_count,
                first_reason: first_reason.into(),
            }),
            _ if state == TaskState::Skipped => Some(BranchReason::AllItemsSkipped.into()),
            reason => reason,
        };
        Some((state, reason))
    }
}
