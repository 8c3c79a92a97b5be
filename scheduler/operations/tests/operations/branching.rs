//! Tests reruns of branches and allowed failures.

use expect_test::expect;
use stagger_model::OperatorVerdict;
use stagger_operations::{RerunRequest, ResolveRequest, plan_resolve};

use crate::cluster::{ClusterFixture, assert_error, build_launch_rerun_request, parse_launch};

const BRANCHING_JOB: &str = "
jobs:
  a:
    schedule: '0 * * * *'
    params: { region: eu }
    tasks:
      plan: work
      full: { run: work, needs: plan, if: { plan.mode: full } }
      delta: { run: work, needs: plan, if: { plan.mode: delta }, for_each: [x, y], max_failed_items: 1 }
      loaded: { needs: [full, delta], when: none_failed_min_one_success }
      audit: { run: work, needs: loaded, allow_failure: true }
      report: { run: work, needs: audit, if: { plan.mode: [full, delta] } }
      export: { run: work, needs: report, if: { params.region: us } }";

fn create_cluster(failing_labels: &[&str]) -> ClusterFixture {
    let mut cluster = ClusterFixture::new(BRANCHING_JOB);
    cluster.outputs.insert("plan", "mode=delta".into());
    cluster.simulate_hour("01", failing_labels);
    cluster
}

fn build_task_request(tasks: &[&str]) -> RerunRequest {
    let tasks = Some(tasks.iter().map(|task| task.parse().unwrap()).collect());
    RerunRequest { tasks, ..build_launch_rerun_request("a@01") }
}

#[test]
fn retains_allowed_failures_and_skips_unless_selected() {
    let mut cluster = create_cluster(&["[y]", "audit", "report"]);
    assert_eq!(cluster.start_rerun(&build_launch_rerun_request("a@01")), "a@01(report export)");
    assert_eq!(cluster.run_tasks(&[]), "a@01/report'");
    assert_error(
        cluster.plan_rerun(&build_launch_rerun_request("a@01")),
        expect!["Conflict: a@01 has no failed task: pass --all, or --task"],
    );

    let tasks = ["plan", "full", "delta", "audit"];
    let request = RerunRequest { skip_succeeded: true, ..build_task_request(&tasks) };
    assert_eq!(cluster.start_rerun(&request), "a@01(delta audit)");
    assert_eq!(cluster.run_tasks(&[]), "a@01/delta[y]' a@01/audit'");
    assert!(cluster.plan_rerun(&request).is_err());
}

#[test]
fn takes_other_branch_after_output_has_changed() {
    let mut cluster = create_cluster(&[]);
    cluster.outputs.insert("plan", "mode=full".into());
    cluster.start_rerun(&RerunRequest { descendants: true, ..build_task_request(&["plan"]) });
    assert_eq!(cluster.run_tasks(&[]), "a@01/plan' a@01/full a@01/audit' a@01/report'");
}

#[test]
fn runs_skipped_task_that_new_parameter_enables() {
    let mut cluster = create_cluster(&[]);
    let params = [("region".into(), "us".into())].into();
    let request = RerunRequest { params, ..build_launch_rerun_request("a@01") };
    assert_eq!(cluster.start_rerun(&request), "a@01(export)");
    assert_eq!(cluster.run_tasks(&[]), "a@01/export");
}

#[test]
fn excludes_run_only_if_no_selected_task_can_run() {
    let mut cluster = create_cluster(&[]);
    assert_error(
        cluster.plan_rerun(&build_task_request(&["full"])),
        expect![
            "Conflict: task full would not run in a@01, because `if` requires plan.mode to be `full`, but it is `delta`: select another task, or add the tasks that decide whether it runs"
        ],
    );
    assert!(cluster.plan_rerun(&build_task_request(&["export"])).is_err());
    cluster.start_rerun(&build_task_request(&["full", "delta"]));
    assert_eq!(cluster.run_tasks(&[]), "a@01/delta[x]' a@01/delta[y]'");

    let cluster = create_cluster(&["delta"]);
    assert_error(
        cluster.plan_rerun(&build_task_request(&["loaded"])),
        expect![
            "Conflict: task loaded depends on delta, which has not succeeded in a@01: rerun without --task"
        ],
    );
}

#[test]
fn rejects_success_verdict_for_lost_output_that_condition_reads() {
    let job_file = "jobs: { a: { schedule: '0 * * * *', tasks: { plan: work, full: { run: work, needs: plan, if: { plan.mode: full } } } } }";
    let mut cluster = ClusterFixture::new(job_file);
    cluster.advance_clock("01");
    cluster.simulate_lost_attempts();
    let request = ResolveRequest { verdict: OperatorVerdict::Succeeded, task: None, item: None };
    assert_error(
        plan_resolve(cluster.get_state(), &parse_launch("a@01"), &request),
        expect![
            "Conflict: the output of task plan was lost, and task full reads that output in its `for_each` or `if`: resolve plan with --rerun or --failed"
        ],
    );
}
