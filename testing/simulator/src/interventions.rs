//! The operator's requests that override the course of one run: marks, reruns of a task, and forced cancels.

use stagger_model::{LaunchName, MarkState, RunRow, TaskRow, TaskSpec};
use stagger_operations::{MarkRequest, RerunRequest};
use stagger_state::ChangeRequest;

use crate::checks::ground_truth::list_item_keys;
use crate::jobs::{Workload, find_pipeline, get_task};
use crate::operations::OperationRequest;
use crate::simulation::Simulation;

/// About 30 requests in the fault phase, so that most runs have none.
const INTERVENTION_ODDS: u32 = 100;

fn has_several_tasks(launch: &LaunchName) -> bool {
    find_pipeline(&launch.job).unwrap().tasks.len() > 1
}

impl Simulation {
    pub fn submit_random_intervention(&mut self) {
        if self.workload != Workload::Graphs
            || self.operator.idle_until.is_some()
            || !self.rng.sample_bool_with_odds(INTERVENTION_ODDS)
        {
            return;
        }
        match self.rng.generator.u8(..10) {
            0 => self.force_cancel_run(),
            1..6 => self.start_mark(),
            _ => self.start_task_rerun(),
        }
    }

    fn force_cancel_run(&mut self) {
        let Some(RunRow { launch, .. }) = self.choose_run() else { return };
        self.ground_truth.force_cancelled_launches.insert(launch.clone());
        self.submit_request(ChangeRequest::ForceCancel(launch));
    }

    fn start_mark(&mut self) {
        let Some(run) = self.choose_run() else { return };
        let job = run.launch.job.clone();
        let task = self.rng.generator.choice(find_pipeline(&job).unwrap().tasks.iter()).unwrap();
        let request = MarkRequest {
            task: task.name.clone(),
            item: self.choose_item(&run.launch, task),
            state: self.rng.choose_element(MarkState::ALL),
            note: None,
            dry_run: false,
            expected_digest: None,
        };
        self.start_operation(job, OperationRequest::Mark(run.into(), request));
    }

    /// Reruns a task that has started, in an open run or in the run that closed last.
    fn start_task_rerun(&mut self) {
        let open_tasks = self.log.reference.state.engine.list_task_rows(None);
        let tasks = open_tasks.chain(self.log.history.tasks.iter().rev().take(3).cloned());
        let tasks = tasks.filter(|row| row.started_at.is_some() && has_several_tasks(&row.launch));
        let tasks = Vec::from_iter(tasks);
        let Some(TaskRow { launch, task, .. }) = self.rng.generator.choice(tasks) else { return };
        let request = RerunRequest {
            launch: Some(launch.clone()),
            item: self.choose_item(&launch, get_task(&launch.job, &task)),
            task: Some(task),
            descendants: self.rng.generator.bool(),
            ..RerunRequest::default()
        };
        self.start_operation(launch.job, OperationRequest::Rerun(request));
    }

    /// Chooses among the open runs and the run that closed last.
    fn choose_run(&mut self) -> Option<RunRow> {
        let open_runs = self.log.reference.state.engine.list_run_rows(None);
        let runs = open_runs.chain(self.log.history.runs.last().cloned());
        self.rng.generator.choice(Vec::from_iter(runs.filter(|run| has_several_tasks(&run.launch))))
    }

    /// Returns `None` to select the whole task.
    fn choose_item(&mut self, launch: &LaunchName, task: &TaskSpec) -> Option<String> {
        let item_count = list_item_keys(launch, task).count();
        (task.for_each.is_some() && self.rng.generator.bool())
            .then(|| self.rng.generator.usize(..item_count).to_string())
    }
}
