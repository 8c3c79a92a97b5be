//! The settings that bound and end a run: `run_timeout`, `max_active_runs`, and teardowns with their setups.

use std::collections::BTreeSet;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::{Pipeline, RunCondition, RunDependency, TaskSpec};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct RunLimits {
    #[n(0)]
    pub run_timeout: Option<Duration>,
    #[n(1)]
    pub max_active_runs: Option<u32>,
}

impl TaskSpec {
    pub fn is_teardown(&self) -> bool {
        self.when == RunCondition::Teardown
    }

    pub fn depends_on_previous_task(&self) -> bool {
        self.after.contains(&RunDependency::PreviousTask)
    }
}

impl Pipeline {
    pub fn get_run_timeout(&self) -> Option<Duration> {
        self.limits.as_ref()?.run_timeout
    }

    pub fn get_max_active_runs(&self) -> Option<u32> {
        self.limits.as_ref()?.max_active_runs
    }

    pub fn depends_on_previous_task(&self) -> bool {
        self.tasks.iter().any(TaskSpec::depends_on_previous_task)
    }

    /// Lists the tasks that a rerun must repeat in full because of the tasks that satisfy `is_rerun`: each teardown that
    /// follows one of them, and each setup whose resource one of them uses, unless that resource still exists.
    /// `may_be_destroyed` receives the indexes of a setup and of its teardown.
    pub fn list_implied_reruns(
        &self,
        is_rerun: impl Fn(u32) -> bool,
        has_succeeded: impl Fn(u32) -> bool,
        may_be_destroyed: impl Fn(u32, u32) -> bool,
    ) -> Vec<u32> {
        let mut implied_tasks = BTreeSet::new();
        // A repeated setup can imply a teardown that precedes its own.
        loop {
            let initial_count = implied_tasks.len();
            for (teardown, task) in (0..).zip(&self.tasks).filter(|(_, task)| task.is_teardown()) {
                // The ancestors of the setup end before the resource exists.
                let earlier_tasks = task.setup.map_or_default(|setup| self.find_ancestors(setup));
                let mut repeated_tasks = &self.find_ancestors(teardown) - &earlier_tasks;
                repeated_tasks.retain(|&index| is_rerun(index) || implied_tasks.contains(&index));
                implied_tasks.extend((!repeated_tasks.is_empty()).then_some(teardown));
                implied_tasks.extend(task.setup.filter(|&setup| {
                    (may_be_destroyed(setup, teardown) || !has_succeeded(setup))
                        && !self.find_descendants(setup).is_disjoint(&repeated_tasks)
                }));
            }
            if implied_tasks.len() == initial_count {
                return implied_tasks.into_iter().collect();
            }
        }
    }

    pub fn find_ancestors(&self, task_index: u32) -> BTreeSet<u32> {
        self.find_reachable_tasks(task_index, |task| &task.needs)
    }

    pub fn find_descendants(&self, task_index: u32) -> BTreeSet<u32> {
        self.find_reachable_tasks(task_index, |task| &task.dependents)
    }

    fn find_reachable_tasks(
        &self,
        task_index: u32,
        get_edges: fn(&TaskSpec) -> &[u32],
    ) -> BTreeSet<u32> {
        let (mut visited_tasks, mut stack) = (BTreeSet::new(), vec![task_index]);
        while let Some(index) = stack.pop() {
            let edges = get_edges(&self.tasks[index as usize]);
            stack.extend(edges.iter().filter(|&&next_index| visited_tasks.insert(next_index)));
        }
        visited_tasks
    }
}
