//! Values shared by the unit tests. The golden tests of stored data depend on them.

use stagger_model::executor::{ClusterEpoch, ExecutorSpec, ExecutorStatus};
use stagger_model::work::{AttemptAssignment, AttemptId, AttemptKey, AttemptStep, RunId};
use stagger_model::{DataInterval, ProcessSpec, TaskCommand};

pub(crate) fn build_assignment(executor: ExecutorSpec) -> AttemptAssignment {
    let key = AttemptKey { run: RunId(300), task: 1, item: 2, number: 3 };
    AttemptAssignment {
        id: AttemptId { key, step: AttemptStep::Run },
        launch: "sales.Nightly_report@2027-01-02T23:00:00Z".parse().unwrap(),
        interval: DataInterval::default(),
        task: "load".parse().unwrap(),
        item: Some("eu".into()),
        item_index: key.item,
        run_directory: None,
        process: ProcessSpec { executor, ..ProcessSpec::new(TaskCommand::Script("load".into())) }
            .into(),
        inputs: [].into(),
        inputs_file: None,
        worker_slots: 1,
        cluster_epoch: ClusterEpoch(1_798_000_000_000_000),
        is_needed: false,
        executor_status: ExecutorStatus::default(),
    }
}
