//! Tests teardowns, timeouts, `max_active_runs` and `previous_task` with reruns, backfills, triggers and edits.

use expect_test::expect;
use stagger_engine::RunArguments;
use stagger_model::Team;
use stagger_operations::{BackfillRequest, RerunRequest, TriggerRequest, plan_trigger};
use stagger_state::{ChangeRequest, CommandError};
use stagger_timetable::SchedulePlanner;

use crate::cluster::{
    ClusterFixture, assert_error, build_hourly_backfill_request, build_launch_rerun_request,
    create_apply_request, parse_launch,
};
use crate::marks::build_mark_request;

const CLUSTER_PIPELINE: &str = "
jobs:
  a:
    schedule: '0 * * * *'
    tasks:
      create: { run: work }
      extract: { run: work, needs: create }
      load: { run: work, needs: extract }
      report: { run: work, needs: load }
      drop: { run: work, needs: report, when: teardown, setup: create }";

const ORDERED_JOB: &str =
    "jobs: { a: { schedule: '0 * * * *', run: work, overlap: allow, after: previous_task } }";

fn build_task_rerun_request(launch: &str, task: &str) -> RerunRequest {
    RerunRequest { task: task.parse().ok(), ..build_launch_rerun_request(launch) }
}

fn list_leased_hours(cluster: &mut ClusterFixture) -> Vec<i64> {
    let assignments = cluster.lease_attempts().into_iter();
    assignments.map(|assignment| assignment.launch.scheduled_at.as_seconds() / 3600 % 24).collect()
}

#[test]
fn reruns_setup_and_teardown_around_failed_task() {
    let mut cluster = ClusterFixture::new(CLUSTER_PIPELINE);
    cluster.simulate_hour("01", &["load"]);
    let request = RerunRequest { descendants: true, ..build_task_rerun_request("a@01", "load") };
    assert_eq!(cluster.start_rerun(&request), "a@01(create load report drop)");
    assert_eq!(cluster.run_tasks(&["create"]), "a@01/create' a@01/drop'");
    cluster.start_rerun(&build_task_rerun_request("a@01", "load"));
    assert_eq!(cluster.lease_attempts().len(), 1);
    assert_eq!(cluster.run_tasks(&[]), "a@01/create'' a@01/load' a@01/drop''");
}

#[test]
fn repeats_setup_whose_teardown_failed() {
    let mut cluster = ClusterFixture::new(CLUSTER_PIPELINE);
    cluster.simulate_hour("01", &["drop"]);
    assert_eq!(
        cluster.start_rerun(&build_task_rerun_request("a@01", "load")),
        "a@01(create load drop)"
    );
    assert_eq!(cluster.lease_attempts().len(), 1);
    assert_eq!(cluster.run_tasks(&[]), "a@01/create' a@01/load' a@01/drop'");
    assert_eq!(cluster.start_rerun(&build_task_rerun_request("a@01", "drop")), "a@01(drop)");
}

#[test]
fn rejects_rerun_and_mark_until_teardown_has_finished() {
    let mut cluster = ClusterFixture::new(CLUSTER_PIPELINE);
    cluster.advance_clock("01");
    // `create` succeeds, and `extract` fails.
    for exit_code in [0, 1] {
        let assignment = cluster.lease_attempts().remove(0);
        cluster.report_exit(&assignment, exit_code);
    }
    let teardown = cluster.lease_attempts().remove(0);
    let request = build_launch_rerun_request("a@01");
    let mark = build_mark_request("extract", "succeeded");
    for result in [cluster.plan_rerun(&request).map(drop), cluster.plan_mark(&mark).map(drop)] {
        assert_error(
            result,
            expect![
                "Conflict: teardown drop of a@01 is in progress: wait for the teardown to finish"
            ],
        );
    }
    cluster.report_exit(&teardown, 1);
    assert_eq!(cluster.start_rerun(&request), "a@01(create extract load report drop)");
}

#[test]
fn retains_repeated_setup_until_its_teardown_starts_again() {
    let mut cluster = ClusterFixture::new(CLUSTER_PIPELINE);
    cluster.simulate_hour("01", &["extract"]);
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    for _ in ["create", "extract"] {
        let assignment = cluster.lease_attempts().remove(0);
        cluster.report_exit(&assignment, 0);
    }
    let tasks = cluster.start_rerun(&build_task_rerun_request("a@01", "extract"));
    assert_eq!(tasks, "a@01(extract drop)");
}

#[test]
fn rejects_rerun_that_needs_results_from_destroyed_resource() {
    let job_file = CLUSTER_PIPELINE
        .replace("extract: { run: work,", "extract: { run: work, for_each: [x, y],");
    for failing_label in ["load", "[y]"] {
        let mut cluster = ClusterFixture::new(&job_file);
        cluster.simulate_hour("01", &[failing_label]);
        assert_error(
            cluster.plan_rerun(&build_launch_rerun_request("a@01")),
            expect![
                "Conflict: the rerun of a@01 needs the results of task extract, which teardown drop may have destroyed: rerun task extract and its descendants, or the failed task and its descendants if those results still exist"
            ],
        );
        let request =
            RerunRequest { descendants: true, ..build_task_rerun_request("a@01", "extract") };
        assert_eq!(cluster.start_rerun(&request), "a@01(create extract load report drop)");
    }
}

#[test]
fn repeats_idempotent_task_and_join_after_repeated_setup() {
    let job_file = CLUSTER_PIPELINE
        .replace("extract: { run: work,", "extract: { run: work, idempotent: true,")
        .replace("load: { run: work,", "load: {");
    let mut cluster = ClusterFixture::new(&job_file);
    cluster.simulate_hour("01", &["report"]);
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(cluster.run_tasks(&[]), "a@01/create' a@01/extract' a@01/report' a@01/drop'");
}

#[test]
fn tears_down_waiting_run_of_removed_job() {
    let mut cluster = ClusterFixture::new(
        "
jobs:
  a: { schedule: '0 * * * *', run: work }
  b:
    schedule: '0 * * * *'
    tasks:
      create: { run: work }
      load: { run: work, needs: create, after: a }
      drop: { run: work, needs: load, when: teardown }",
    );
    cluster.simulate_hour("01", &["a@"]);
    let mut request = create_apply_request("jobs: { a: { schedule: '0 * * * *', run: work } }");
    (request.prune, request.team) = (true, Some(Team::default()));
    cluster.commit_plan(cluster.plan_apply(&request));
    assert_eq!(cluster.run_tasks(&[]), "b@01/drop");
}

#[test]
fn gives_rerun_new_timeout() {
    let mut cluster =
        ClusterFixture::new("jobs: { a: { schedule: '0 * * * *', run: work, run_timeout: 4s } }");
    // Each entry advances the monotonic clock by one second.
    (0..5).for_each(|_| cluster.advance_clock("01"));
    assert_eq!(cluster.get_state().engine.get_run_state(&parse_launch("a@01")), None);
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(cluster.run_tasks(&[]), "a@01/main'");
}

#[test]
fn skips_launch_and_rejects_trigger_only_at_max_active_runs() {
    let mut cluster = ClusterFixture::new(
        "jobs: { a: { schedule: '0 * * * *', run: work, overlap: skip, max_active_runs: 2 } }",
    );
    ["01", "02", "03"].into_iter().for_each(|hour| cluster.advance_clock(hour));
    let job = "a".parse().unwrap();
    let plan = plan_trigger(cluster.get_state(), &job, &TriggerRequest::default()).unwrap();
    assert_eq!(cluster.commit_effect(plan.effect), Err(CommandError::StillRunning(job)));
    assert_eq!(cluster.run_tasks(&[]), "a@01/main a@02/main");
}

#[test]
fn limits_backfill_and_scheduled_runs_to_max_active_runs() {
    for parallel in [None, Some(3)] {
        let mut cluster = ClusterFixture::new(
            "jobs: { a: { schedule: '0 * * * *', run: work, max_active_runs: 2 } }",
        );
        ["01", "02", "03"].into_iter().for_each(|hour| cluster.simulate_hour(hour, &[]));
        let request = BackfillRequest { parallel, ..build_hourly_backfill_request("01", "03") };
        cluster.start_backfill("a", &request);
        cluster.advance_clock("04");
        assert_eq!(list_leased_hours(&mut cluster), [1, 2]);
        assert_eq!(cluster.run_tasks(&[]).split(' ').count(), 4);
    }
}

#[test]
fn orders_parallel_backfill_and_rerun_by_previous_task() {
    let mut cluster = ClusterFixture::new(ORDERED_JOB);
    ["01", "02", "03"].into_iter().for_each(|hour| cluster.simulate_hour(hour, &[]));
    let request =
        BackfillRequest { parallel: Some(2), ..build_hourly_backfill_request("01", "03") };
    cluster.start_backfill("a", &request);
    cluster.advance_clock("04");
    assert_eq!(list_leased_hours(&mut cluster), [1]);
    assert_eq!(cluster.run_tasks(&[]), "a@01.b1/main a@02.b1/main a@03.b1/main a@04/main");

    let request = RerunRequest { downstream: true, ..build_task_rerun_request("a@03.b1", "main") };
    assert_eq!(cluster.start_rerun(&request), "a@03.b1(main), a@04(main)");
    assert_eq!(list_leased_hours(&mut cluster), [3]);
}

#[test]
fn releases_previous_task_when_backfill_is_cancelled() {
    let mut cluster = ClusterFixture::new(ORDERED_JOB);
    ["01", "02", "03"].into_iter().for_each(|hour| cluster.simulate_hour(hour, &[]));
    let request =
        BackfillRequest { parallel: Some(1), ..build_hourly_backfill_request("01", "03") };
    cluster.start_backfill("a", &request);
    cluster.advance_clock("04");
    assert_eq!(list_leased_hours(&mut cluster), [1]);
    let request = ChangeRequest::CancelBackfill { number: 1, keeps_open_runs: true };
    cluster.commit_request(request).unwrap();
    assert_eq!(list_leased_hours(&mut cluster), [1, 4]);
}

#[test]
fn waits_for_open_run_after_edit_and_for_trigger_while_it_is_open() {
    let mut cluster = ClusterFixture::new(&ORDERED_JOB.replace("previous_task", "[]"));
    cluster.advance_clock("01");
    cluster.apply_file(ORDERED_JOB);
    let mut trigger =
        stagger_state::TriggerRequest::new("a".parse().unwrap(), RunArguments::default());
    trigger.set_window(
        &cluster.get_state().timetable,
        &mut SchedulePlanner::default(),
        cluster.now,
    );
    cluster.commit_request(ChangeRequest::Trigger(trigger)).unwrap();
    cluster.advance_clock("02");
    assert_eq!(list_leased_hours(&mut cluster), [1]);
    let labels = cluster.run_tasks(&[".t"]);
    let labels = Vec::from_iter(labels.split(' '));
    assert!(matches!(labels[..], ["a@01/main", _, "a@02/main"]), "{labels:?}");
}
