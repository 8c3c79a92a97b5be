//! Tests reruns of `same_worker` runs, whose tasks depend on the run directory.

use expect_test::expect;
use stagger_engine::{EngineCommand, LeaseRequest};
use stagger_model::work::WorkerId;
use stagger_operations::RerunRequest;
use stagger_state::StateCommand;

use crate::cluster::{ClusterFixture, assert_error, build_launch_rerun_request, create_worker};

#[test]
fn leases_rerun_of_all_tasks_to_another_worker_after_edit_of_labels() {
    let job_file = "jobs: { a: { schedule: 0 1 1 1 *, same_worker: true, run: x } }";
    let mut cluster = ClusterFixture::new(job_file);
    cluster.simulate_hour("01", &["main"]);
    cluster.apply_file(&job_file.replace("run: x", "run: x, worker: { disk: large }"));
    cluster.start_rerun(&build_launch_rerun_request("a@01"));

    let summary = create_worker([("disk".into(), "large".into())].into());
    let worker = WorkerId { name: "other".into(), ..summary.id };
    cluster.commit_command(StateCommand::Engine(EngineCommand::Lease(LeaseRequest {
        worker,
        request_id: 1,
        capacity: summary.capacity,
        lease_duration: std::time::Duration::from_hours(1),
    })));
    assert_eq!(cluster.format_tasks("a@01"), "try 2: main=running");
}

#[test]
fn requires_rerun_of_all_tasks_once_run_directory_is_deleted() {
    let mut cluster = ClusterFixture::new(
        "jobs: { a: { schedule: 0 1 1 1 *, same_worker: true, tasks: { extract: x, load: { run: x, needs: extract } } } }",
    );
    cluster.simulate_hour("01", &["load"]);
    let request = build_launch_rerun_request("a@01");
    assert_eq!(cluster.start_rerun(&request), "a@01(load)");
    assert_eq!(cluster.run_tasks(&[]), "a@01/load'");

    assert_error(
        cluster.plan_rerun(&RerunRequest { task: "load".parse().ok(), ..request.clone() }),
        expect![
            "Conflict: the run directory of a@01, with the files of its succeeded tasks, no longer exists: rerun all of its tasks"
        ],
    );
    assert_eq!(cluster.start_rerun(&RerunRequest { all: true, ..request }), "a@01(extract load)");
}
