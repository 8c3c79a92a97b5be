//! Plans the rerun of tasks and items within a run that is still open.

use stagger_engine::{
    AmendedPipeline, ItemNumbers, ItemSelection, OpenTaskView, RetainedTaskState, RunAmendment,
    SelectedItem, TaskStage,
};
use stagger_model::lookup::AttemptRecord;
use stagger_model::{AttemptState, MarkState, Pipeline, TaskState};

use super::target::{RerunScope, RerunTarget};
use super::task_history::{TaskHistory, TaskHistoryMap, get_item_result};
use crate::error::RerunExclusion;
use crate::limits::MAX_RERUN_ITEMS;

impl RerunTarget {
    /// Every task of a finished run has finished.
    pub fn get_stage(&self, task_index: usize) -> TaskStage {
        self.open_run.as_ref().map_or(TaskStage::Finished, |run| run.tasks[task_index].stage)
    }

    /// Returns whether the rerun includes a task that is not merely waiting.
    pub fn has_started_task(&self) -> bool {
        self.list_rerun_indexes().any(|index| self.get_stage(index) != TaskStage::Waiting)
    }

    /// Returns whether a task has finished without being executed or marked, so that only its conditions determined its state.
    pub fn is_task_unexecuted(&self, task_index: usize, tasks: &TaskHistoryMap) -> bool {
        self.get_stage(task_index) == TaskStage::Finished
            && tasks.get(&self.pipeline.tasks[task_index].name).is_none_or(|task| {
                task.latest.state == TaskState::UpstreamFailed
                    || (task.latest.state == TaskState::Skipped
                        && task.latest.marked_by.is_none()
                        && task.collect_item_results().is_empty())
            })
    }

    /// Narrows the unfinished tasks of an open run to those that have failed, or have a failed item.
    pub fn deselect_tasks_in_progress(&mut self, tasks: &TaskHistoryMap) {
        for index in 0..self.scopes.len() {
            if self.get_stage(index) != TaskStage::Finished
                && self.select_finished_items(index, tasks).items.is_empty()
            {
                self.scopes[index] = RerunScope::Skip;
            }
        }
    }

    /// Selects the dependents that are waiting or were not executed. They wait for the new result.
    pub fn select_unexecuted_dependents(&mut self, tasks: &TaskHistoryMap) {
        let indexes = (0..self.scopes.len()).filter(|&index| {
            self.get_stage(index) == TaskStage::Waiting || self.is_task_unexecuted(index, tasks)
        });
        self.select_descendants_among(Vec::from_iter(indexes));
    }

    /// Fails if the rerun would restart a task that is in progress, or resume one whose items may be about to change.
    pub fn validate_open_tasks(&self, tasks: &TaskHistoryMap) -> Result<(), RerunExclusion> {
        let launch = &self.run.record.launch;
        let create_error = |index: usize| {
            let (launch, task) = (launch.clone(), self.pipeline.tasks[index].name.clone());
            match self.pipeline.tasks[index].is_teardown() {
                true => RerunExclusion::TeardownInProgress { launch, task },
                false => RerunExclusion::TaskInProgress { launch, task },
            }
        };
        for index in self.list_rerun_indexes() {
            let (task, scope) = (&self.pipeline.tasks[index], self.scopes[index]);
            if self.get_stage(index) == TaskStage::Active {
                match self.select_finished_items(index, tasks).items.len() {
                    0 => return Err(create_error(index)),
                    1..=MAX_RERUN_ITEMS => continue,
                    _ if task.is_teardown() => return Err(create_error(index)),
                    _ => {
                        let (launch, task) = (launch.clone(), task.name.clone());
                        return Err(RerunExclusion::TooManyItems { launch, task });
                    }
                }
            }
            let mut needs = task.needs.iter().map(|&need| need as usize);
            if scope != RerunScope::AllItems
                && task.for_each.is_some()
                && let Some(need) = needs.find(|&need| self.get_stage(need) != TaskStage::Finished)
            {
                return Err(create_error(need));
            }
        }
        Ok(())
    }

    /// Selects the finished items that the scope of an active task covers.
    fn select_finished_items(&self, task_index: usize, tasks: &TaskHistoryMap) -> ItemSelection {
        let mut selection = self.select_active_items(task_index, tasks, |value, result| match self
            .scopes[task_index]
        {
            RerunScope::UnfinishedItems => result == Some(MarkState::Failed),
            RerunScope::SelectedItem => self.item.as_deref() == Some(value),
            RerunScope::Skip | RerunScope::AllItems => false,
        });
        let is_stopping =
            self.open_run.as_ref().is_some_and(|run| run.tasks[task_index].is_stopping);
        selection.items.retain(|item| item.result.is_some() && !is_stopping);
        selection
    }

    /// Selects the items of an active task that satisfy `is_selected`, which receives an item's value and its result.
    pub fn select_active_items(
        &self,
        task_index: usize,
        tasks: &TaskHistoryMap,
        is_selected: impl Fn(&str, Option<MarkState>) -> bool,
    ) -> ItemSelection {
        let mut selection =
            ItemSelection { task: task_index as u32, items: Vec::new(), other_failed_item: None };
        let view = self.open_run.as_ref().map(|run| &run.tasks[task_index]);
        let Some(OpenTaskView { items: Some(items), open_items, .. }) = view else {
            return selection;
        };
        let history = tasks.get(&self.pipeline.tasks[task_index].name);
        let results = history.map_or_default(TaskHistory::collect_item_results);
        let last_numbers = history.map_or_default(TaskHistory::collect_last_attempt_numbers);
        for position in 0..items.get_count() {
            let Some(value) = items.get_item(position) else { continue };
            // An item that failed in an earlier try is waiting for its first attempt of this one.
            let is_final = |attempt: &&&AttemptRecord| {
                !open_items.contains(&position)
                    && !matches!(attempt.state, AttemptState::Queued | AttemptState::Running)
                    && view.is_some_and(|view| !view.is_item_unattempted(position))
            };
            let result = results.get(&Some(value.as_str())).filter(is_final).map(|attempt| {
                let index = attempt.item.as_ref().map_or(position, |&(index, _)| index);
                let last_attempt_number = last_numbers[&Some(value.as_str())];
                (get_item_result(attempt), ItemNumbers { index, last_attempt_number })
            });
            let state = result.map(|(state, _)| state);
            if is_selected(&value, state) {
                selection.items.push(SelectedItem { position, value, result });
            } else if state == Some(MarkState::Failed) {
                selection.other_failed_item.get_or_insert(value);
            }
        }
        selection
    }

    /// Gives the rerun tasks the definitions that the engine will give them, and lists the changes that they cannot take.
    pub fn adopt_definition(&mut self, current: Option<&Pipeline>) -> Vec<RerunExclusion> {
        let launch = self.run.record.launch.clone();
        let tasks = (self.list_rerun_indexes())
            .map(|index| (index as u32, self.get_stage(index) == TaskStage::Active));
        let tasks = Vec::from_iter(tasks);
        let Some(current) = current.filter(|_| !tasks.is_empty()) else { return Vec::new() };
        let AmendedPipeline { pipeline, outdated_tasks, has_outdated_graph } =
            AmendedPipeline::new(&self.pipeline, current, tasks.into_iter());
        self.pipeline = pipeline.into();
        let outdated_tasks = (outdated_tasks.into_iter())
            .map(|task| RerunExclusion::OutdatedTask { launch: launch.clone(), task });
        let outdated_graph =
            has_outdated_graph.then(|| RerunExclusion::OutdatedGraph(launch.clone()));
        outdated_tasks.chain(outdated_graph).collect()
    }

    /// `initial_states` has an element for each task of the open run.
    pub fn build_amendment(
        &self,
        tasks: &TaskHistoryMap,
        initial_states: Vec<RetainedTaskState>,
    ) -> RunAmendment {
        let mut amendment = RunAmendment::new(self.run.record.launch.clone());
        let marked_index = self.mark.as_ref().and_then(|mark| mark.task_index);
        let is_changed =
            |index: usize| self.scopes[index] != RerunScope::Skip || marked_index == Some(index);
        for (index, initial_state) in initial_states.into_iter().enumerate() {
            let (needs, stage) = (&self.pipeline.tasks[index].needs, self.get_stage(index));
            // Until the commit, a waiting dependent can still start or end with the old result.
            if is_changed(index) || needs.iter().any(|&need| is_changed(need as usize)) {
                amendment.expected_stages.push((index as u32, stage));
            }
            match (self.scopes[index], stage) {
                (RerunScope::Skip, _) => {}
                (_, TaskStage::Active) => {
                    amendment.item_reruns.push(self.select_finished_items(index, tasks))
                }
                _ => amendment.restarts.push((index as u32, initial_state)),
            }
        }
        amendment
    }
}
