//! Adds the teardowns and setups that the selected tasks of a rerun imply.

use std::collections::BTreeSet;

use stagger_model::lookup::AttemptRecord;
use stagger_model::{AttemptState, ItemSource, TaskState};

use super::target::{RerunScope, RerunTarget};
use super::task_history::{TaskHistory, TaskHistoryMap};
use crate::error::RerunExclusion;

impl RerunTarget {
    /// Must be the last change to `scopes`, because a repeated setup does not repeat its descendants.
    pub fn select_implied_tasks(&mut self, tasks: &TaskHistoryMap) {
        let implied_tasks = self.list_implied_tasks(tasks);
        for (index, (task, scope)) in (0..).zip(self.pipeline.tasks.iter().zip(&mut self.scopes)) {
            let is_implied = |index| implied_tasks.binary_search(&index).is_ok();
            // A repeated setup may output different items.
            let has_new_items = matches!(
                scope,
                RerunScope::UnfinishedItems | RerunScope::SelectedItem
            ) && matches!(task.for_each, Some(ItemSource::Output { task, .. }) if is_implied(task));
            if is_implied(index) || has_new_items {
                *scope = RerunScope::AllItems;
            }
        }
    }

    /// Selects the tasks whose retained results the rerun needs, and that a teardown may have destroyed with its resource.
    /// Fails unless they are safe to repeat, because only the user knows where a task stores its results.
    pub fn select_destroyed_results(
        &mut self,
        tasks: &TaskHistoryMap,
    ) -> Result<(), RerunExclusion> {
        // A selected task can imply another setup.
        while let Some((teardown, producer, indexes)) = self.find_destroyed_results(tasks) {
            let is_repeatable = |&index: &u32| {
                let (task, history) =
                    (&self.pipeline.tasks[index as usize], self.find_history(index, tasks));
                let is_marked = history.is_some_and(|history| history.latest.marked_by.is_some());
                let is_selected = self.scopes[index as usize] != RerunScope::Skip;
                (is_selected && !self.has_completed_attempt(index, tasks))
                    || self.is_task_unexecuted(index as usize, tasks)
                    || (!is_marked && (task.is_join() || task.process.idempotent))
            };
            if !indexes.iter().all(is_repeatable) {
                let get_name = |index: u32| self.pipeline.tasks[index as usize].name.clone();
                return Err(RerunExclusion::DestroyedResult {
                    launch: self.run.record.launch.clone(),
                    teardown: get_name(teardown),
                    task: get_name(producer),
                });
            }
            for index in indexes {
                self.scopes[index as usize] = RerunScope::AllItems;
            }
        }
        Ok(())
    }

    /// Finds a teardown whose setup is repeated. Returns its index, the first task with a retained result between that setup
    /// and a rerun task, and all tasks between the two that are not repeated in full.
    fn find_destroyed_results(&self, tasks: &TaskHistoryMap) -> Option<(u32, u32, BTreeSet<u32>)> {
        let (pipeline, implied_tasks) = (&self.pipeline, self.list_implied_tasks(tasks));
        let is_implied = |index: &u32| implied_tasks.binary_search(index).is_ok();
        implied_tasks.iter().find_map(|&teardown| {
            let setup = pipeline.tasks[teardown as usize].setup.filter(is_implied)?;
            let resource_users =
                &pipeline.find_descendants(setup) & &pipeline.find_ancestors(teardown);
            let mut indexes = BTreeSet::new();
            for &index in resource_users.iter().rev() {
                let task = &pipeline.tasks[index as usize];
                let is_rerun = self.scopes[index as usize] != RerunScope::Skip;
                if (is_rerun && !task.is_teardown()) || indexes.contains(&index) {
                    indexes.extend(
                        task.needs.iter().copied().filter(|need| resource_users.contains(need)),
                    );
                }
            }
            indexes.retain(|index| {
                self.scopes[*index as usize] != RerunScope::AllItems && !is_implied(index)
            });
            let producer =
                indexes.iter().copied().find(|&index| self.has_completed_attempt(index, tasks))?;
            Some((teardown, producer, indexes))
        })
    }

    fn list_implied_tasks(&self, tasks: &TaskHistoryMap) -> Vec<u32> {
        let is_rerun = |index: u32| self.scopes[index as usize] != RerunScope::Skip;
        let has_succeeded = |index: u32| {
            self.find_history(index, tasks)
                .is_some_and(|history| history.latest.state == TaskState::Succeeded)
        };
        // Orders the attempts of a task by the rerun that started them. `None` precedes every attempt.
        let find_last_start = |index: u32| {
            let attempts = self.find_history(index, tasks)?.attempts.iter();
            let started_attempts = attempts.filter(|attempt| attempt.state != AttemptState::Queued);
            started_attempts
                .map(|&AttemptRecord { try_number, generation, .. }| (try_number, generation))
                .max()
        };
        // A teardown that has started since its setup may have destroyed the resource, whatever its outcome.
        let may_be_destroyed = |setup: u32, teardown: u32| {
            has_succeeded(teardown)
                || find_last_start(teardown)
                    .is_some_and(|start| Some(start) >= find_last_start(setup))
        };
        self.pipeline.list_implied_reruns(is_rerun, has_succeeded, may_be_destroyed)
    }

    fn has_completed_attempt(&self, task_index: u32, tasks: &TaskHistoryMap) -> bool {
        self.find_history(task_index, tasks)
            .is_some_and(|history| history.list_completed_attempts().next().is_some())
    }

    fn find_history<'a>(
        &self,
        task_index: u32,
        tasks: &'a TaskHistoryMap,
    ) -> Option<&'a TaskHistory> {
        tasks.get(&self.pipeline.tasks[task_index as usize].name)
    }
}
