//! Plans `stagger mark` and `stagger rerun --mark-succeeded`. A mark amends an open run, or the next try of a finished run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_engine::{
    ItemNumbers, ItemSelection, MarkSpec, MarkTarget, ResolveScope, SelectedItem, TaskStage,
};
use stagger_model::lookup::HistoryLookup;
use stagger_model::{
    AttemptState, ItemSource, LaunchName, MarkState, RunState, TaskName, TaskRow, TaskState,
    TeamScope, format_item_name,
};
use stagger_state::{ChangeRequest, ReplicatedState, RerunBatch};
use xxhash_rust::xxh3::xxh3_128;

use super::planner::RerunPlanner;
use super::selection::select_runs;
use super::target::{RerunScope, RerunTarget};
use super::task_history::{TaskHistory, TaskHistoryMap, get_item_result};
use crate::error::{OperationError, RerunExclusion, Result};
use crate::limits::MAX_NOTE_BYTES;
use crate::plan::{OperationPlan, PlanEffect};
use crate::requests::RerunRequest;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MarkRequest {
    pub task: TaskName,
    /// Mark only this item of `task`.
    pub item: Option<String>,
    pub state: MarkState,
    /// Text to record in the reason and in the `audit` table.
    pub note: Option<String>,
    #[serde(default)]
    pub dry_run: bool,
    /// The `digest` of a dry run. The request is rejected unless it has the effect that the dry run described.
    pub expected_digest: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MarkResponse {
    /// The try that records the mark. A finished run gets a new try.
    #[serde(rename = "try")]
    pub try_number: u32,
    /// The state of the task before the mark.
    pub previous_state: TaskState,
    /// The number of running attempts. The mark takes effect when they have stopped.
    pub stopped_attempts: usize,
    /// The tasks that start or wait again because of the mark, in dependency order.
    pub released_tasks: Vec<TaskName>,
    /// The marked task if it has not started, and its descendants that end without running.
    pub unexecuted_tasks: Vec<TaskName>,
    /// The state of the run once the mark has taken effect.
    pub run_state: RunState,
    /// The changes to the job's definition that `released_tasks` cannot take, because the run is open.
    pub warnings: Vec<String>,
    /// The value for a request's `expected_digest`.
    pub digest: String,
}

/// The mark of a [`RerunTarget`].
pub struct PlannedMark {
    /// `None` if the whole run is marked.
    pub task_index: Option<usize>,
    pub spec: MarkSpec,
}

/// Returns `None` for a task that an earlier try did not have.
fn get_latest_state(tasks: &TaskHistoryMap, task: &TaskName) -> Option<TaskState> {
    tasks.get(task).map(|task| task.latest.state)
}

impl RerunTarget {
    /// Marks every task of a finished run that has not succeeded.
    pub fn mark_run_succeeded(&mut self, tasks: &TaskHistoryMap) {
        let indexes = (0..).zip(&self.pipeline.tasks).filter_map(|(index, task)| {
            (get_latest_state(tasks, &task.name) != Some(TaskState::Succeeded)).then_some(index)
        });
        let indexes: Vec<u32> = indexes.collect();
        let unexecuted_tasks = (indexes.iter().map(|&index| &self.pipeline.tasks[index as usize]))
            .filter(|task| !task.is_join() && !has_item_result(tasks.get(&task.name)));
        let spec = MarkSpec {
            unexecuted_tasks: unexecuted_tasks.map(|task| task.name.clone()).collect(),
            target: MarkTarget::Tasks(indexes),
            state: MarkState::Succeeded,
            note: None,
            label: None,
        };
        self.mark = Some(PlannedMark { task_index: None, spec });
    }

    /// Marks the task or the item of `request`, and selects the tasks that the mark releases.
    pub fn mark_task(
        &mut self,
        request: &MarkRequest,
        tasks: &TaskHistoryMap,
    ) -> Result<(), RerunExclusion> {
        let launch = self.run.record.launch.clone();
        let index = self.pipeline.find_task_index(request.task.as_str()).ok_or_else(|| {
            RerunExclusion::TaskNotFound { job: launch.job.clone(), task: request.task.clone() }
        })?;
        self.item =
            request.item.as_ref().map(|item| self.find_item(index, item, tasks)).transpose()?;
        let item = self.item.as_deref().map(|item| format_item_name(item).into_owned());
        let label = ResolveScope { task: Some(request.task.clone()), item }.format_label();

        let (target, previous_state, task_state) = match self.item.clone() {
            None => {
                self.reject_missing_items(index, request.state, tasks)?;
                let previous_state = get_latest_state(tasks, &request.task);
                (MarkTarget::Tasks(vec![index as u32]), previous_state, Some(request.state.into()))
            }
            Some(item) => {
                let (selection, task_state) = self.select_item(index, item, request.state, tasks);
                let result = selection.items.first().and_then(|item| item.result);
                (MarkTarget::Items(selection), result.map(|(state, _)| state.into()), task_state)
            }
        };
        if previous_state == Some(request.state.into()) {
            return Err(RerunExclusion::UnchangedState { launch, label, state: request.state });
        }
        if self.get_stage(index) == TaskStage::Finished {
            self.select_released_tasks(index, task_state, tasks);
            if self.item.is_some() {
                self.scopes[index] = RerunScope::SelectedItem;
            }
        }
        let spec = MarkSpec {
            target,
            state: request.state,
            note: request.note.as_deref().filter(|note| !note.is_empty()).map(Into::into),
            label: Some(label),
            unexecuted_tasks: Vec::new(),
        };
        self.mark = Some(PlannedMark { task_index: Some(index), spec });
        Ok(())
    }

    /// Fails if a task would succeed without items, because their source is marked as succeeded without an output.
    fn reject_missing_items(
        &self,
        task_index: usize,
        state: MarkState,
        tasks: &TaskHistoryMap,
    ) -> Result<(), RerunExclusion> {
        let producer = &self.pipeline.tasks[task_index].name;
        let has_output =
            tasks.get(producer).is_some_and(|task| task.list_completed_attempts().next().is_some());
        let consumer = self.pipeline.tasks.iter().enumerate().find(|&(index, consumer)| {
            matches!(consumer.for_each, Some(ItemSource::Output { task, .. }) if task as usize == task_index)
                && (self.get_stage(index) == TaskStage::Waiting
                    || self.is_task_unexecuted(index, tasks))
        });
        match consumer.filter(|_| state == MarkState::Succeeded && !has_output) {
            None => Ok(()),
            Some((_, consumer)) => Err(RerunExclusion::MissingItemSource {
                producer: producer.clone(),
                consumer: consumer.name.clone(),
            }),
        }
    }

    /// Returns the selection of `item`. For a finished task, also returns its state after `item` has changed to `state`.
    fn select_item(
        &self,
        task_index: usize,
        item: String,
        state: MarkState,
        tasks: &TaskHistoryMap,
    ) -> (ItemSelection, Option<TaskState>) {
        if self.get_stage(task_index) == TaskStage::Active {
            return (self.select_active_items(task_index, tasks, |value, _| value == item), None);
        }
        let task = &self.pipeline.tasks[task_index];
        let history = &tasks[&task.name];
        let mut results = history.collect_item_results();
        let result = results.remove(&Some(item.as_str())).map(|attempt| {
            let index = attempt.item.as_ref().map_or(0, |&(index, _)| index);
            let last_attempt_number = history.collect_last_attempt_numbers()[&Some(item.as_str())];
            (get_item_result(attempt), ItemNumbers { index, last_attempt_number })
        });
        let count_items = |expected_state| {
            let states = results.values().map(|attempt| get_item_result(attempt)).chain([state]);
            states.filter(|&state| state == expected_state).count() as u32
        };
        let item_count = results.len() as u32 + 1;
        let max_failed_count = task.get_branching().max_failed_items.compute_count(item_count);
        let task_state = if count_items(MarkState::Failed) > max_failed_count {
            TaskState::Failed
        } else if count_items(MarkState::Skipped) == item_count {
            TaskState::Skipped
        } else {
            TaskState::Succeeded
        };
        let mut failures =
            results.iter().filter(|(_, attempt)| get_item_result(attempt) == MarkState::Failed);
        let other_failed_item = failures.find_map(|(&value, _)| value.map(Into::into));
        // The task restarts without an output for the item, so the engine needs no position.
        let items = vec![SelectedItem { position: u32::MAX, value: item, result }];
        (ItemSelection { task: task_index as u32, items, other_failed_item }, Some(task_state))
    }

    /// Selects the unexecuted descendants whose `when` has another result once the finished task `task_index` is in `state`.
    fn select_released_tasks(
        &mut self,
        task_index: usize,
        state: Option<TaskState>,
        tasks: &TaskHistoryMap,
    ) {
        let pipeline = self.pipeline.clone();
        // `None` means that a task has yet to finish.
        let get_final_state = |index: usize| {
            let state = get_latest_state(tasks, &pipeline.tasks[index].name);
            let is_finished = self.get_stage(index) == TaskStage::Finished;
            is_finished.then_some(state.unwrap_or(TaskState::Skipped))
        };
        let old_states = Vec::from_iter((0..pipeline.tasks.len()).map(get_final_state));
        let mut states = old_states.clone();
        states[task_index] = state;
        for (index, task) in pipeline.tasks.iter().enumerate().skip(task_index + 1) {
            let needs = task.needs.iter().map(|&need| need as usize);
            if needs.clone().any(|need| states[need] != old_states[need])
                && self.is_task_unexecuted(index, tasks)
            {
                let need_states: Option<Vec<_>> = needs
                    .map(|need| Some(pipeline.tasks[need].get_effective_state(states[need]?)))
                    .collect();
                states[index] = need_states
                    .and_then(|need_states| task.evaluate_when(need_states))
                    .map(|(state, _)| state);
            }
        }
        let changed_indexes =
            (task_index + 1..states.len()).filter(|&index| states[index] != old_states[index]);
        // Only a task that may be executed needs its setup and its teardown again.
        for index in changed_indexes.clone().filter(|&index| states[index].is_none()) {
            self.scopes[index] = RerunScope::AllItems;
        }
        self.select_implied_tasks(tasks);
        self.scopes[task_index] = RerunScope::Skip;
        changed_indexes.for_each(|index| self.scopes[index] = RerunScope::AllItems);
    }

    /// Applies `batch`, which has only this target's mark, to a copy of `state`, and describes the result.
    fn preview_mark(
        &self,
        state: &ReplicatedState,
        batch: RerunBatch,
        tasks: &TaskHistoryMap,
    ) -> Result<MarkResponse> {
        let (record, mark) = (&self.run.record, self.mark.as_ref());
        let index = mark.and_then(|mark| mark.task_index).expect("the target has a task's mark");
        let (mut copy, at) = (state.clone(), state.engine.get_entry_time().wall);
        copy.apply_rerun_batch(at, &"preview".into(), batch)
            .map_err(OperationError::RejectedEdits)?;
        let (run_state, rows) = copy.engine.predict_marked_run(&record.launch);

        let task = &self.pipeline.tasks[index];
        let stopped_attempts = self.open_run.as_ref().map_or(0, |run| {
            let view = &run.tasks[index];
            let is_marked = |&&position: &&u32| {
                self.item.is_none()
                    || self.item == view.items.as_ref().and_then(|items| items.get_item(position))
            };
            view.leased_items.iter().filter(is_marked).count()
        });
        let results = tasks.get(&task.name).map_or_default(TaskHistory::collect_item_results);
        let has_started = stopped_attempts > 0
            || results.values().any(|attempt| attempt.state != AttemptState::Queued);
        let (mut released_tasks, mut unexecuted_tasks) = (Vec::new(), Vec::new());
        let mut is_descendant = vec![false; self.scopes.len()];
        for TaskRow { position, task: name, state, .. } in rows {
            let (position, stage) = (position as usize, self.get_stage(position as usize));
            let (definition, is_restarted) =
                (&self.pipeline.tasks[position], self.scopes[position] != RerunScope::Skip);
            let mut needs = definition.needs.iter().map(|&need| need as usize);
            is_descendant[position] = needs.any(|need| need == index || is_descendant[need]);
            match state {
                _ if position == index || definition.is_join() => {}
                TaskState::Waiting if is_restarted => released_tasks.push(name),
                TaskState::Queued if is_restarted || stage == TaskStage::Waiting => {
                    released_tasks.push(name)
                }
                TaskState::Skipped | TaskState::UpstreamFailed | TaskState::Cancelled
                    if is_descendant[position]
                        && (is_restarted || !has_item_result(tasks.get(&name))) =>
                {
                    unexecuted_tasks.push(name)
                }
                _ => {}
            }
        }
        let try_number = record.try_number + u32::from(self.open_run.is_none());
        let effect = (try_number, self.get_stage(index), &released_tasks, &unexecuted_tasks);
        let previous_state = get_latest_state(tasks, &task.name).unwrap_or(TaskState::Skipped);
        // An active sensor alternates between `queued` and `running`, which does not change the effect.
        let final_state = (effect.1 == TaskStage::Finished).then_some(previous_state);
        let digest = format!("{:032x}", xxh3_128(format!("{effect:?} {final_state:?}").as_bytes()));
        if self.item.is_none() && !has_started && !task.is_join() {
            unexecuted_tasks.insert(0, task.name.clone());
        }
        Ok(MarkResponse {
            digest,
            try_number,
            previous_state,
            stopped_attempts,
            released_tasks,
            unexecuted_tasks,
            run_state,
            warnings: Vec::new(),
        })
    }
}

/// Returns whether `task` has an attempt that still applies.
fn has_item_result(task: Option<&TaskHistory>) -> bool {
    task.is_some_and(|task| !task.collect_item_results().is_empty())
}

pub fn plan_mark(
    state: &ReplicatedState,
    history: &dyn HistoryLookup,
    launch: &LaunchName,
    request: &MarkRequest,
) -> Result<OperationPlan<MarkResponse>> {
    let note_bytes = request.note.as_ref().map_or(0, String::len);
    (note_bytes <= MAX_NOTE_BYTES).ok_or(OperationError::NoteTooLong { note_bytes })?;
    let selector = RerunRequest { launch: Some(launch.clone()), ..RerunRequest::default() };
    let runs = select_runs(history, &selector, &TeamScope::All).map_err(|error| match error {
        OperationError::SupersededLaunch { launch, successor } => {
            RerunExclusion::SupersededMark { launch, successor }.into()
        }
        error => error,
    })?;
    let mut planner = RerunPlanner::new(state, history, &selector);
    planner.add_runs(runs, |target, tasks| target.mark_task(request, tasks))?;
    let (mut batch, preview) = planner.build_batch()?;
    let (target, tasks) = planner.get_target(launch);
    let mut response = target.preview_mark(state, batch.clone(), tasks)?;
    if request.expected_digest.as_ref().is_some_and(|digest| *digest != response.digest) {
        return Err(OperationError::OutdatedMarkPreview);
    }
    response.warnings = preview.exclusions.iter().map(ToString::to_string).collect();
    for mark in batch.amendments.iter_mut().flat_map(|amendment| &mut amendment.mark) {
        mark.unexecuted_tasks = response.unexecuted_tasks.clone();
    }
    let change = ChangeRequest::Rerun(batch).into();
    let effect = PlanEffect::Request(change, planner.get_job_revisions());
    Ok(OperationPlan::new(effect, response, request.dry_run))
}
