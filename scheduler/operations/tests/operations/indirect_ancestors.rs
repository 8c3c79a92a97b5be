//! Tests tasks whose `needs` have finished while an indirect ancestor is running again.

use stagger_operations::RerunRequest;

use crate::cluster::{ClusterFixture, build_launch_rerun_request};
use crate::open_reruns::build_task_request;

const READER_PIPELINE: &str = "
pools: { gate: 1 }
jobs:
  a:
    schedule: '0 * * * *'
    tasks:
      wait: { run: work, pool: gate }
      plan: { run: work }
      copy: { run: work, needs: plan }
      report: { run: work, needs: [copy, wait], if: { plan.mode: full } }";

fn create_cluster(job_file: &str) -> ClusterFixture {
    let mut cluster = ClusterFixture::with_closed_gate(job_file);
    cluster.outputs.insert("plan", "mode=full".into());
    cluster.run_tasks(&[]);
    cluster
}

fn report_task_exit(cluster: &mut ClusterFixture, task: &str, exit_code: i32) {
    let mut assignments = cluster.lease_attempts().into_iter();
    let assignment = assignments.find(|assignment| assignment.task.as_str() == task).unwrap();
    cluster.report_exit(&assignment, exit_code);
}

#[test]
fn waits_for_output_of_indirect_ancestor_in_next_try() {
    for reader_keys in ["if: { plan.mode: full }", "inputs: plan"] {
        let mut cluster =
            create_cluster(&READER_PIPELINE.replace("if: { plan.mode: full }", reader_keys));
        cluster.set_gate_paused(false);
        cluster.run_tasks(&[]);
        let tasks = Some(["plan", "report"].map(|task| task.parse().unwrap()).into());
        cluster.start_rerun(&RerunRequest { tasks, ..build_launch_rerun_request("a@01") });
        assert_eq!(
            cluster.format_tasks("a@01"),
            "try 2: copy=succeeded plan=queued report=waiting wait=succeeded"
        );
        assert_eq!(cluster.run_tasks(&[]), "a@01/plan' a@01/report'");
    }
}

#[test]
fn waits_for_output_of_indirect_ancestor_in_open_run() {
    let mut cluster = create_cluster(READER_PIPELINE);
    assert_eq!(cluster.start_rerun(&build_task_request("plan")), "a@01(plan)");
    cluster.set_gate_paused(false);
    report_task_exit(&mut cluster, "wait", 0);
    assert_eq!(
        cluster.format_tasks("a@01"),
        "try 1: copy=succeeded plan=running report=waiting wait=succeeded"
    );
    assert_eq!(cluster.run_tasks(&[]), "a@01/plan' a@01/report");
}

#[test]
fn does_not_start_task_whose_repeated_setup_failed_before_its_needs_finished() {
    let mut cluster = ClusterFixture::new(
        "
jobs:
  a:
    schedule: '0 * * * *'
    tasks:
      create: { run: work }
      extract: { run: work, needs: create }
      fetch: { run: work }
      load: { run: work, needs: [extract, fetch] }
      drop: { run: work, needs: load, when: teardown, setup: create }",
    );
    cluster.simulate_hour("01", &["fetch"]);
    cluster.start_rerun(&RerunRequest { descendants: true, ..build_task_request("fetch") });
    report_task_exit(&mut cluster, "create", 1);
    assert_eq!(cluster.run_tasks(&[]), "a@01/fetch' a@01/drop'");
    assert_eq!(
        cluster.format_tasks("a@01"),
        "try 2: create=failed drop=succeeded extract=succeeded fetch=succeeded load=upstream_failed"
    );
}
