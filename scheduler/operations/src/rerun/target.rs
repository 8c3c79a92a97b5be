//! Determines which tasks of one run are rerun.

use std::collections::BTreeSet;
use std::sync::Arc;

use stagger_engine::{Engine, OpenRunView, TaskStage};
use stagger_model::lookup::RunRecord;
use stagger_model::{Pipeline, RunParameters, RunState, TaskName, matches_item};

use super::conditions::{has_allowed_failure, is_task_unfinished};
use super::mark::PlannedMark;
use super::task_history::{TaskHistory, TaskHistoryMap, get_item_value};
use crate::error::RerunExclusion;
use crate::latest_runs::LatestRun;
use crate::requests::RerunRequest;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RerunScope {
    Skip,
    /// Reruns only the items that have not succeeded.
    UnfinishedItems,
    /// Reruns or marks only the target's `item`. The other items retain their results, even failures.
    SelectedItem,
    AllItems,
}

pub struct RerunTarget {
    pub run: LatestRun,
    /// The pipeline of an open run, and otherwise the job's current one, which may differ from that of the previous try.
    pub pipeline: Arc<Pipeline>,
    /// The scope of each task, in the order of `pipeline.tasks`.
    pub scopes: Vec<RerunScope>,
    /// Set if the rerun amends the run, instead of opening its next try.
    pub open_run: Option<OpenRunView>,
    /// The value of the item that the request names.
    pub item: Option<String>,
    pub params: RunParameters,
    pub mark: Option<PlannedMark>,
}

impl RerunTarget {
    /// Creates a target that reruns no task. `current` is the job's pipeline.
    pub fn new(engine: &Engine, run: LatestRun, current: &Arc<Pipeline>) -> Self {
        let record = &run.record;
        let open_run =
            record.finished_at.is_none().then(|| engine.describe_open_run(&record.launch));
        let open_run = open_run.flatten().filter(|view| view.try_number == record.try_number);
        let pipeline = open_run.as_ref().map_or(current, |view| &view.pipeline).clone();
        let (scopes, params) =
            (vec![RerunScope::Skip; pipeline.tasks.len()], record.params.clone());
        Self { run, pipeline, scopes, open_run, item: None, params, mark: None }
    }

    pub fn list_rerun_indexes(&self) -> impl Iterator<Item = usize> {
        (0..self.scopes.len()).filter(|&index| self.scopes[index] != RerunScope::Skip)
    }

    /// Fails if a task of a `same_worker` run would run again without the files of a retained attempt.
    pub fn validate_run_directory(
        &self,
        engine: &Engine,
        tasks: &TaskHistoryMap,
    ) -> Result<(), RerunExclusion> {
        let launch = &self.run.record.launch;
        let retains_attempt = |(task, &scope): (&stagger_model::TaskSpec, _)| {
            let mut attempts = tasks.get(&task.name).into_iter().flat_map(|task| &task.attempts);
            scope != RerunScope::AllItems && attempts.any(|attempt| attempt.is_work_done)
        };
        let needs_directory = self.pipeline.same_worker
            && self.mark.is_none()
            && self.list_rerun_indexes().next().is_some()
            && self.pipeline.tasks.iter().zip(&self.scopes).any(retains_attempt);
        (!needs_directory || engine.has_run_directory(launch))
            .ok_or_else(|| RerunExclusion::MissingRunDirectory(launch.clone()))
    }

    pub fn list_rerun_tasks(&self) -> Vec<TaskName> {
        self.list_rerun_indexes().map(|index| self.pipeline.tasks[index].name.clone()).collect()
    }

    /// Returns the value of the item of a task that `selector` names. Unless the task is active, the item must have an attempt.
    pub fn find_item(
        &self,
        task_index: usize,
        selector: &str,
        tasks: &TaskHistoryMap,
    ) -> Result<String, RerunExclusion> {
        let task = &self.pipeline.tasks[task_index];
        let is_match = |value: &String| matches_item(selector, value);
        let item = match self.get_stage(task_index) {
            TaskStage::Active => {
                let items =
                    self.open_run.as_ref().and_then(|run| run.tasks[task_index].items.as_ref());
                items.and_then(|items| {
                    (0..items.get_count())
                        .filter_map(|position| items.get_item(position))
                        .find(is_match)
                })
            }
            TaskStage::Finished if task.for_each.is_some() => {
                tasks.get(&task.name).and_then(|task| {
                    task.collect_item_results()
                        .into_keys()
                        .flatten()
                        .map(String::from)
                        .find(is_match)
                })
            }
            _ => None,
        };
        item.ok_or_else(|| RerunExclusion::ItemNotFound {
            launch: self.run.record.launch.clone(),
            task: task.name.clone(),
            item: selector.into(),
        })
    }

    /// Applies `overrides` to the run's parameters, and checks them against the job's current declarations.
    pub fn update_params(&mut self, overrides: &RunParameters) -> Result<(), RerunExclusion> {
        let launch = &self.run.record.launch;
        if self.open_run.is_some() {
            return overrides.is_empty().ok_or(RerunExclusion::ParamsOfOpenRun(launch.clone()));
        }
        if let Some(name) = overrides.keys().find(|name| !self.pipeline.params.contains_key(*name))
        {
            return Err(RerunExclusion::UnknownParam {
                job: launch.job.clone(),
                name: name.clone(),
            });
        }
        self.params.extend(overrides.clone());
        self.pipeline.normalize_params(&mut self.params).map_err(|error| {
            let (launch, cause) = (launch.clone(), error.to_string());
            RerunExclusion::InvalidParam { launch, name: error.name, cause }
        })
    }

    pub fn select_requested_tasks(
        &mut self,
        request: &RerunRequest,
        tasks: &TaskHistoryMap,
    ) -> Result<(), RerunExclusion> {
        let RunRecord { launch, state, .. } = self.run.record.clone();
        let is_open = self.open_run.is_some();
        if request.mark_succeeded {
            self.mark_run_succeeded(tasks);
            return (!is_open).ok_or(RerunExclusion::OpenRun { launch, state });
        }
        self.update_params(&request.params)?;
        if let Some(names) = request.get_named_tasks() {
            self.select_named_tasks(names, request, tasks)?;
        } else if request.all {
            self.scopes.fill(RerunScope::AllItems);
        } else {
            self.select_unfinished_tasks(tasks);
            self.select_tasks_enabled_by_params(tasks);
            self.deselect_tasks_in_progress(tasks);
            // An operator has decided that a task with a successful or skipped mark must not run.
            let is_unmarked = |&index: &usize| {
                let history = tasks.get(&self.pipeline.tasks[index].name);
                self.scopes[index] != RerunScope::Skip
                    || history.is_none_or(|task| task.latest.marked_by.is_none())
            };
            self.select_descendants_among(Vec::from_iter(
                (0..self.scopes.len()).filter(is_unmarked),
            ));
            if is_open && state != RunState::Unknown && !self.has_started_task() {
                return Err(RerunExclusion::OpenRunWithoutFailure(launch));
            }
            self.select_destroyed_results(tasks)?;
        }
        match self.has_started_task() {
            false if is_open => Err(RerunExclusion::OpenRun { launch, state }),
            false if state == RunState::Succeeded => Err(RerunExclusion::NoFailedTask(launch)),
            _ => Ok(()),
        }
    }

    /// Selects the tasks in `names`. Fails if one of them does not exist or has an unsatisfied dependency.
    fn select_named_tasks(
        &mut self,
        mut names: BTreeSet<&TaskName>,
        request: &RerunRequest,
        tasks: &TaskHistoryMap,
    ) -> Result<(), RerunExclusion> {
        let launch = self.run.record.launch.clone();
        let mut named_indexes = Vec::new();
        for (task_index, task) in self.pipeline.tasks.iter().enumerate() {
            if !names.remove(&task.name) {
                continue;
            }
            if let Some(selector) = &request.item {
                self.item = Some(self.find_item(task_index, selector, tasks)?);
            }
            let is_item_done = || {
                let mut attempts = tasks
                    .get(&task.name)
                    .into_iter()
                    .flat_map(TaskHistory::list_completed_attempts);
                attempts.any(|attempt| get_item_value(attempt) == self.item.as_deref())
            };
            self.scopes[task_index] = match request.skip_succeeded {
                true if self.item.is_some() && is_item_done() => continue,
                _ if self.item.is_some() => RerunScope::SelectedItem,
                false => RerunScope::AllItems,
                true if is_task_unfinished(task, tasks) || has_allowed_failure(task, tasks) => {
                    RerunScope::UnfinishedItems
                }
                true => continue,
            };
            named_indexes.push(task_index);
        }
        if let Some(name) = names.pop_first() {
            return Err(RerunExclusion::TaskNotFound { job: launch.job, task: name.clone() });
        }
        if named_indexes.is_empty() {
            return Err(RerunExclusion::NoFailedNamedTask(launch));
        }
        if request.descendants || request.downstream {
            self.select_descendant_tasks();
        } else {
            self.select_descendants_among(named_indexes.iter().copied());
        }
        if self.open_run.is_some() {
            self.select_unexecuted_dependents(tasks);
        }
        self.validate_conditions(&named_indexes, tasks)
    }

    /// Selects the tasks that did not succeed, and the tasks that were added since the previous try.
    pub fn select_unfinished_tasks(&mut self, tasks: &TaskHistoryMap) {
        for (scope, task) in self.scopes.iter_mut().zip(&self.pipeline.tasks) {
            if *scope == RerunScope::Skip && is_task_unfinished(task, tasks) {
                *scope = RerunScope::UnfinishedItems;
            }
        }
    }

    /// Selects every descendant of a rerun task for a full rerun, because its inputs may change.
    pub fn select_descendant_tasks(&mut self) {
        self.select_descendants_among(0..self.scopes.len());
    }

    /// Like [`Self::select_descendant_tasks`], but selects only the tasks at `task_indexes`.
    pub fn select_descendants_among(&mut self, task_indexes: impl IntoIterator<Item = usize>) {
        for task_index in task_indexes {
            let needs = &self.pipeline.tasks[task_index].needs;
            if needs.iter().any(|&index| self.scopes[index as usize] != RerunScope::Skip) {
                self.scopes[task_index] = RerunScope::AllItems;
            }
        }
    }
}
