//! Plans a backfill of selected tasks. The other tasks retain their results from the latest run of each scheduled time.

use std::collections::{BTreeMap, BTreeSet};

use stagger_engine::RetainedTaskState;
use stagger_model::lookup::{HistoryLookup, LaunchFilter};
use stagger_model::{JobName, Pipeline, TaskName, TaskRow, TaskState, Timestamp};
use stagger_state::{InitialTaskStates, TaskSelection};

use crate::error::{OperationError, RerunExclusion, Result};
use crate::latest_runs::collect_latest_runs;
use crate::limits::MAX_RERUN_TASKS;
use crate::rerun::{TaskHistoryMap, collect_retained_outputs, read_run_tasks};

pub struct TaskSelector<'a> {
    history: &'a dyn HistoryLookup,
    job: &'a JobName,
    pipeline: &'a Pipeline,
    names: &'a BTreeSet<TaskName>,
    /// Whether each task runs at every time.
    is_selected: Vec<bool>,
}

impl<'a> TaskSelector<'a> {
    pub fn new(
        history: &'a dyn HistoryLookup,
        (job, pipeline): (&'a JobName, Option<&'a Pipeline>),
        names: &'a BTreeSet<TaskName>,
        includes_descendants: bool,
    ) -> Result<Option<Self>> {
        let is_defined = |name: &&TaskName| {
            pipeline.is_some_and(|pipeline| pipeline.find_task_index(name.as_str()).is_some())
        };
        if let Some(task) = names.iter().find(|name| !is_defined(name)) {
            return Err(
                RerunExclusion::TaskNotFound { job: job.clone(), task: task.clone() }.into()
            );
        }
        let Some(pipeline) = pipeline.filter(|_| !names.is_empty()) else { return Ok(None) };
        let mut is_selected: Vec<bool> = Vec::new();
        for task in &pipeline.tasks {
            let is_descendant = task.needs.iter().any(|&need| is_selected[need as usize]);
            is_selected.push(names.contains(&task.name) || (includes_descendants && is_descendant));
        }
        Ok(Some(Self { history, job, pipeline, names, is_selected }))
    }

    pub fn is_task_selected(&self, name: &TaskName) -> bool {
        self.pipeline.find_task_index(name.as_str()).is_some_and(|index| self.is_selected[index])
    }

    /// Reads the tasks of the latest run of each of the sorted `times` that has one.
    fn read_latest_tasks(
        &self,
        times: &[Timestamp],
    ) -> Result<BTreeMap<Timestamp, TaskHistoryMap>> {
        let task_count = times.len() * self.pipeline.tasks.len();
        (task_count <= MAX_RERUN_TASKS)
            .ok_or(OperationError::TooManyBackfillTasks { task_count })?;
        let Some((&first, &last)) = times.first().zip(times.last()) else {
            return Ok(BTreeMap::new());
        };
        let filter = LaunchFilter::Job { job: self.job, first, last };
        let runs = collect_latest_runs(self.history.scan_runs(filter.into()))?;
        let launches = runs.iter().map(|run| &run.record.launch).filter(|launch| {
            launch.is_scheduled_or_backfill() && times.binary_search(&launch.scheduled_at).is_ok()
        });
        let runs = read_run_tasks(self.history, launches)?.into_iter();
        Ok(runs.map(|(launch, tasks)| (launch.scheduled_at, tasks)).collect())
    }

    /// Returns the elements of the sorted `times` at which every named task has succeeded.
    pub fn read_succeeded_times(&self, times: &[Timestamp]) -> Result<BTreeSet<Timestamp>> {
        let mut runs = self.read_latest_tasks(times)?;
        runs.retain(|_, tasks| self.names.iter().all(|name| has_succeeded(tasks, name)));
        Ok(runs.into_keys().collect())
    }

    /// Also returns the tasks that run at any of the sorted `times`, in dependency order.
    pub fn build_selection(&self, times: &[Timestamp]) -> Result<(TaskSelection, Vec<TaskName>)> {
        let (runs, no_tasks) = (self.read_latest_tasks(times)?, TaskHistoryMap::new());
        let mut initial_states: Vec<(Timestamp, InitialTaskStates)> = Vec::new();
        let mut executed_indexes = BTreeSet::new();
        for time in times {
            let tasks = runs.get(time).unwrap_or(&no_tasks);
            let is_executed = self.find_executed_tasks(tasks);
            executed_indexes.extend((0..is_executed.len()).filter(|&index| is_executed[index]));
            let states = self.build_initial_states(tasks, &is_executed);
            if initial_states.last().is_none_or(|(_, previous_states)| *previous_states != states) {
                initial_states.push((*time, states));
            }
        }
        let names =
            executed_indexes.into_iter().map(|index| self.pipeline.tasks[index].name.clone());
        let tasks = self.names.iter().cloned().collect();
        Ok((TaskSelection { tasks, initial_states }, names.collect()))
    }

    /// A selected task also executes the tasks that it needs and that have not succeeded, and its setups and teardowns.
    fn find_executed_tasks(&self, tasks: &TaskHistoryMap) -> Vec<bool> {
        // A new launch has an empty run directory, so with `same_worker` it needs the files of all ancestors again.
        let has_succeeded = |index: u32| {
            !self.pipeline.same_worker
                && has_succeeded(tasks, &self.pipeline.tasks[index as usize].name)
        };
        let mut is_executed = self.is_selected.clone();
        for (index, task) in self.pipeline.tasks.iter().enumerate().rev() {
            if is_executed[index] {
                task.needs
                    .iter()
                    .for_each(|&need| is_executed[need as usize] |= !has_succeeded(need));
            }
        }
        let is_rerun = |index: u32| is_executed[index as usize];
        // A new launch never uses the resource of an earlier one.
        for index in self.pipeline.list_implied_reruns(is_rerun, has_succeeded, |_, _| true) {
            is_executed[index as usize] = true;
        }
        is_executed
    }

    fn build_initial_states(
        &self,
        tasks: &TaskHistoryMap,
        is_executed: &[bool],
    ) -> InitialTaskStates {
        let mut states = InitialTaskStates::new();
        // Only the ancestors of an executed task need their outputs.
        let mut is_read = vec![false; is_executed.len()];
        for (index, task) in self.pipeline.tasks.iter().enumerate().rev() {
            if is_executed[index] || is_read[index] {
                task.needs.iter().for_each(|&need| is_read[need as usize] = true);
            }
            let state = match tasks.get(&task.name) {
                _ if is_executed[index] => RetainedTaskState { first_try: 1, ..Default::default() },
                Some(history) if is_final_state(history.latest.state) => RetainedTaskState {
                    outcome: Some((history.latest.state, "retained from an earlier launch".into())),
                    outputs: is_read[index]
                        .then_some(history)
                        .map_or_default(collect_retained_outputs),
                    first_try: TaskRow::OTHER_LAUNCH,
                    marked_by: history.latest.marked_by.as_deref().map(Into::into),
                    ..RetainedTaskState::default()
                },
                _ => continue,
            };
            states.push((task.name.clone(), state));
        }
        states.sort_by(|(left, _), (right, _)| left.cmp(right));
        states
    }
}

fn has_succeeded(tasks: &TaskHistoryMap, name: &TaskName) -> bool {
    tasks.get(name).is_some_and(|task| task.latest.state == TaskState::Succeeded)
}

fn is_final_state(state: TaskState) -> bool {
    use TaskState::*;
    matches!(state, Succeeded | Skipped | Failed | UpstreamFailed | Cancelled)
}
