//! Predicts how the engine evaluates `when` and `if` in the next try, from the results that the try retains.

use stagger_engine::TaskStage;
use stagger_model::{
    ItemMatching, MarkState, Reason, RunParameters, TaskSpec, TaskState, ValueCondition,
};

use super::retained_state::collect_retained_outputs;
use super::target::{RerunScope, RerunTarget};
use super::task_history::{TaskHistoryMap, get_item_result};
use crate::error::RerunExclusion;

/// Returns whether a rerun must run `task` for the run to succeed. An allowed failure and a skip are final.
pub fn is_task_unfinished(task: &TaskSpec, tasks: &TaskHistoryMap) -> bool {
    !matches!(find_retained_state(task, tasks), Some(TaskState::Succeeded | TaskState::Skipped))
}

/// Returns whether `task` has a failure that its `allow_failure` or `max_failed_items` has allowed.
pub fn has_allowed_failure(task: &TaskSpec, tasks: &TaskHistoryMap) -> bool {
    let Some(history) = tasks.get(&task.name) else { return false };
    let branching = task.get_branching();
    match history.latest.state {
        TaskState::Failed => branching.allow_failure,
        TaskState::Succeeded if branching.max_failed_items != Default::default() => {
            let mut results = history.collect_item_results().into_values();
            results.any(|attempt| get_item_result(attempt) == MarkState::Failed)
        }
        _ => false,
    }
}

fn find_retained_state(task: &TaskSpec, tasks: &TaskHistoryMap) -> Option<TaskState> {
    Some(task.get_effective_state(tasks.get(&task.name)?.latest.state))
}

impl RerunTarget {
    /// Selects the skipped tasks whose `if` rejected the run's previous parameters, and accepts those of the rerun.
    pub(super) fn select_tasks_enabled_by_params(&mut self, tasks: &TaskHistoryMap) {
        let pipeline = &self.pipeline;
        for (scope, task) in self.scopes.iter_mut().zip(&pipeline.tasks) {
            let accepts_params = |params: &RunParameters| {
                let conditions = task.get_branching().conditions.iter();
                conditions.filter(|condition| condition.task.is_none()).all(|condition| {
                    let value =
                        params.get(&*condition.key).or(pipeline.params.get(&*condition.key));
                    condition.find_mismatch(pipeline, value).is_none()
                })
            };
            if !accepts_params(&self.run.record.params)
                && accepts_params(&self.params)
                && find_retained_state(task, tasks) == Some(TaskState::Skipped)
            {
                *scope = RerunScope::AllItems;
            }
        }
    }

    /// Fails if a retained result prevents one of the tasks at `named_indexes` from running, unless it is a skip and another
    /// task of the rerun may run. A selection of several branches is therefore valid, whichever branch the run has taken.
    pub(super) fn validate_conditions(
        &self,
        named_indexes: &[usize],
        tasks: &TaskHistoryMap,
    ) -> Result<(), RerunExclusion> {
        let launch = &self.run.record.launch;
        // The effective state of each task in the next try, or `None` if it depends on a command that has yet to run.
        let mut states: Vec<Option<TaskState>> = Vec::new();
        let (mut first_skip, mut has_runnable_task) = (None, false);
        for (task_index, task) in self.pipeline.tasks.iter().enumerate() {
            if self.scopes[task_index] == RerunScope::Skip {
                let state = find_retained_state(task, tasks).unwrap_or(TaskState::Skipped);
                states.push((self.get_stage(task_index) == TaskStage::Finished).then_some(state));
                continue;
            }
            let outcome = self.predict_outcome(task, &states, tasks);
            states.push(outcome.as_ref().map(|&(state, _)| state));
            has_runnable_task |= outcome.is_none();
            if named_indexes.binary_search(&task_index).is_err() {
                continue;
            }
            let is_unmet = |&&need: &&u32| {
                let dependency = &self.pipeline.tasks[need as usize];
                self.scopes[need as usize] == RerunScope::Skip
                    && is_task_unfinished(dependency, tasks)
                    && (!tasks.contains_key(&dependency.name)
                        || matches!(outcome, Some((TaskState::UpstreamFailed, _))))
            };
            if let Some(&need) = task.needs.iter().find(is_unmet) {
                return Err(RerunExclusion::UnmetDependency {
                    launch: launch.clone(),
                    task: task.name.clone(),
                    dependency: self.pipeline.tasks[need as usize].name.clone(),
                });
            }
            first_skip = first_skip.or(outcome.map(|(_, reason)| (task, reason)));
        }
        match first_skip.filter(|_| !has_runnable_task) {
            None => Ok(()),
            Some((task, reason)) => Err(RerunExclusion::UnmetCondition {
                launch: launch.clone(),
                task: task.name.clone(),
                cause: reason.to_string(),
            }),
        }
    }

    /// Returns the outcome of `task` if it cannot run, whichever states the tasks that are `None` in `states` end in.
    fn predict_outcome(
        &self,
        task: &TaskSpec,
        states: &[Option<TaskState>],
        tasks: &TaskHistoryMap,
    ) -> Option<(TaskState, Reason)> {
        // If any combination of states satisfies a `when`, then so does one in which they are all equal.
        let outcomes =
            [TaskState::Succeeded, TaskState::Skipped, TaskState::Failed].map(|assumed| {
                task.evaluate_when(
                    task.needs.iter().map(|&need| states[need as usize].unwrap_or(assumed)),
                )
            });
        if let [outcome @ Some(_), Some(_), Some(_)] = outcomes {
            return outcome;
        }
        let mut conditions = task.get_branching().conditions.iter();
        let reason = conditions.find_map(|condition| self.predict_mismatch(condition, tasks))?;
        Some((TaskState::Skipped, reason))
    }

    /// Returns `None` if `condition` holds, or if it reads an output that the rerun replaces or that is not inline.
    fn predict_mismatch(
        &self,
        condition: &ValueCondition,
        tasks: &TaskHistoryMap,
    ) -> Option<Reason> {
        let key = &*condition.key;
        let Some(source_index) = condition.task.map(|index| index as usize) else {
            let value = self.params.get(key).or(self.pipeline.params.get(key));
            return condition.find_mismatch(&self.pipeline, value);
        };
        if self.scopes[source_index] != RerunScope::Skip
            || self.get_stage(source_index) != TaskStage::Finished
        {
            return None;
        }
        let history = tasks.get(&self.pipeline.tasks[source_index].name);
        let outputs = history.map_or_default(collect_retained_outputs);
        if outputs.values().any(|output| output.find_blob_of_key(key).is_some()) {
            return None;
        }
        let values =
            outputs.values().flat_map(|output| output.iter_values(key, ItemMatching::Normalized));
        condition.find_mismatch(&self.pipeline, values)
    }
}
