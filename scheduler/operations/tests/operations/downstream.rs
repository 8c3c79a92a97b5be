use expect_test::expect;
use stagger_operations::RerunRequest;
use stagger_state::CommandError;

use crate::cluster::{
    ClusterFixture, assert_error, build_hourly_backfill_request, build_launch_rerun_request,
    format_rerun,
};

const DEPENDENT_JOBS: &str = "
jobs:
  a.x: { schedule: '0 * * * *', tasks: { load: { run: work }, audit: { run: work } } }
  a.y:
    schedule: '0 */2 * * *'
    tasks: { setup: { run: work }, merge: { run: work, needs: setup, after: a.x/load } }
  b.z: { schedule: '0 */2 * * *', run: work, after: a.y }";

fn create_cluster(job_file: &str, hours: &[&str]) -> ClusterFixture {
    let mut cluster = ClusterFixture::new(job_file);
    hours.iter().for_each(|hour| cluster.simulate_hour(hour, &[]));
    cluster
}

fn build_downstream_rerun_request(launch: &str, task: &str) -> RerunRequest {
    RerunRequest { task: task.parse().ok(), downstream: true, ..build_launch_rerun_request(launch) }
}

#[test]
fn reruns_transitive_dependents_in_order() {
    let mut cluster = create_cluster(DEPENDENT_JOBS, &["01", "02", "03", "04"]);
    assert_eq!(
        cluster.start_rerun(&build_downstream_rerun_request("a.x@01", "load")),
        "a.x@01(load), a.y@02(merge), b.z@02(main)"
    );
    assert_eq!(cluster.run_tasks(&[]), "a.x@01/load' a.y@02/merge' b.z@02/main'");
}

#[test]
fn ignores_dependents_of_other_tasks() {
    let mut cluster = create_cluster(DEPENDENT_JOBS, &["01", "02"]);
    assert_eq!(
        cluster.start_rerun(&build_downstream_rerun_request("a.x@01", "audit")),
        "a.x@01(audit)"
    );
}

#[test]
fn follows_chain_of_previous_runs() {
    let job_file = "jobs: { a: { schedule: '0 * * * *', run: work, after: previous } }";
    let mut cluster = create_cluster(job_file, &["01", "02", "03", "04"]);
    assert_eq!(
        cluster.start_rerun(&build_downstream_rerun_request("a@02", "main")),
        "a@02(main), a@03(main), a@04(main)"
    );
}

#[test]
fn reruns_latest_launch_of_dependent_occurrence() {
    let mut cluster = create_cluster(DEPENDENT_JOBS, &["01", "02"]);
    cluster.start_backfill("b.z", &build_hourly_backfill_request("02", "02"));
    cluster.run_tasks(&[]);
    assert_eq!(
        cluster.start_rerun(&build_downstream_rerun_request("a.y@02", "merge")),
        "a.y@02(merge), b.z@02.b1(main)"
    );
}

#[test]
fn excludes_dependents_of_other_teams() {
    let cluster = create_cluster(DEPENDENT_JOBS, &["01", "02"]);
    let plan =
        cluster.plan_team_rerun(&build_downstream_rerun_request("a.x@01", "load"), "a").unwrap();
    expect![
        "a.x@01(load), a.y@02(merge), team b has downstream jobs: rerun them with that team's token"
    ]
    .assert_eq(&format_rerun(&plan.response));
}

#[test]
fn includes_dependents_of_every_team_in_scope() {
    let cluster = create_cluster(DEPENDENT_JOBS, &["01", "02"]);
    let request = build_downstream_rerun_request("a.x@01", "load");
    assert_eq!(
        format_rerun(&cluster.plan_team_rerun(&request, "a b").unwrap().response),
        "a.x@01(load), a.y@02(merge), b.z@02(main)"
    );
}

#[test]
fn does_not_reopen_waiting_dependents() {
    let mut cluster = ClusterFixture::new(DEPENDENT_JOBS);
    cluster.simulate_hour("01", &["load"]);
    cluster.simulate_hour("02", &[]);
    assert_eq!(
        cluster.start_rerun(&build_downstream_rerun_request("a.x@01", "load")),
        "a.x@01(load)"
    );
    assert_eq!(cluster.run_tasks(&[]), "a.x@01/load' a.y@02/merge b.z@02/main");
}

#[test]
fn rejects_dependent_that_has_started() {
    let mut cluster = create_cluster(DEPENDENT_JOBS, &["01", "02"]);
    cluster.start_rerun(&RerunRequest { all: true, ..build_launch_rerun_request("b.z@02") });
    cluster.lease_attempts();
    assert_error(
        cluster.plan_rerun(&build_downstream_rerun_request("a.x@01", "load")),
        expect![
            "Conflict: cannot rerun: downstream run b.z@02 has started and would keep stale input; wait for that run to finish or use `stagger cancel b.z@02`, then rerun"
        ],
    );
}

#[test]
fn conflicts_with_rerun_of_dependent() {
    let mut cluster = create_cluster(DEPENDENT_JOBS, &["01", "02"]);
    let plan = cluster.plan_rerun(&build_downstream_rerun_request("a.x@01", "load")).unwrap();
    cluster.start_rerun(&RerunRequest { all: true, ..build_launch_rerun_request("b.z@02") });
    cluster.run_tasks(&[]);
    assert_eq!(cluster.commit_effect(plan.effect), Err(CommandError::Conflict));
}
