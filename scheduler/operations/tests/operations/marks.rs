//! Tests marks of tasks and items, in open and finished runs.

use std::collections::BTreeSet;

use expect_test::expect;
use stagger_model::work::{AttemptReport, ExitStatus, StopReason};
use stagger_model::{HistoryEvent, MarkState, TaskName};
use stagger_operations::{MarkRequest, MarkResponse, RerunRequest, plan_mark};
use stagger_state::CommandError;

use crate::cluster::{
    ClusterFixture, PIPELINE, PlanResult, assert_error, build_launch_rerun_request, create_worker,
    parse_launch,
};
use crate::open_reruns::{BRANCHES, build_task_request};

/// `target` is `TASK` or `TASK/ITEM`.
pub fn build_mark_request(target: &str, state: &str) -> MarkRequest {
    let RerunRequest { task, item, .. } = build_task_request(target);
    let (task, state) = (task.unwrap(), state.parse().unwrap());
    MarkRequest { task, item, state, note: None, dry_run: false, expected_digest: None }
}

impl ClusterFixture {
    pub fn plan_mark(&self, request: &MarkRequest) -> PlanResult<MarkResponse> {
        plan_mark(self.get_state(), &self.take_snapshot(), &parse_launch("a@01"), request)
    }

    /// Marks `target` of `a@01`, and formats the response.
    #[track_caller]
    fn mark_task(&mut self, target: &str, state: &str) -> String {
        let response = self.commit_plan(self.plan_mark(&build_mark_request(target, state)));
        let join_names =
            |tasks: &[TaskName]| Vec::from_iter(tasks.iter().map(TaskName::as_str)).join(" ");
        format!(
            "stops {}, releases [{}], omits [{}], {}",
            response.stopped_attempts,
            join_names(&response.released_tasks),
            join_names(&response.unexecuted_tasks),
            response.run_state
        )
    }

    /// Reports each attempt that the worker was asked to stop, and returns their number.
    fn report_stopped_attempts(&mut self) -> usize {
        let worker = create_worker(Default::default()).id;
        let attempts = self.get_state().engine.list_leased_attempts(&worker);
        let ids = Vec::from_iter(
            attempts.filter(|attempt| attempt.is_cancelled()).map(|attempt| attempt.id),
        );
        for &id in &ids {
            let report = AttemptReport::new(id, self.now, ExitStatus::Signal(15));
            self.send_report(AttemptReport { stop_reason: Some(StopReason::Cancel), ..report });
        }
        ids.len()
    }

    fn list_mark_details(&self) -> Vec<&str> {
        let details = self.history.iter_events().filter_map(|event| match event {
            HistoryEvent::Audit(row) if row.action == "mark" => row.detail.as_deref(),
            _ => None,
        });
        details.collect()
    }
}

#[test]
fn releases_dependents_and_other_jobs_in_open_and_finished_run() {
    for (is_open, expected_tasks) in [
        (true, "try 1: load=succeeded* report=succeeded unlock=succeeded wait=queued"),
        (false, "try 2: load=succeeded* report=succeeded unlock=succeeded wait=succeeded"),
    ] {
        let mut cluster = ClusterFixture::with_closed_gate(BRANCHES);
        cluster.set_gate_paused(is_open);
        cluster.run_tasks(&["[y]"]);
        let response = cluster.mark_task("load", "succeeded");
        assert!(response.starts_with("stops 0, releases [report], omits []"), "{response}");
        assert_eq!(cluster.run_tasks(&[]), "a@01/report b@01/main");
        assert_eq!(cluster.format_tasks("a@01"), expected_tasks);
        assert_eq!(cluster.count_failure_alerts(), 1);
    }
}

#[test]
fn stops_running_attempts_before_dependents_start() {
    let mut cluster = ClusterFixture::with_closed_gate(BRANCHES);
    assert_eq!(cluster.lease_attempts().len(), 3);
    assert_eq!(
        cluster.mark_task("load", "skipped"),
        "stops 3, releases [unlock], omits [report], running"
    );
    let reason = cluster.list_task_rows("a@01").remove(0).reason;
    assert_eq!(reason.unwrap(), "stopping: marked as skipped by test");
    assert_eq!(
        cluster.format_tasks("a@01"),
        "try 1: load=running report=waiting unlock=waiting wait=queued"
    );
    assert_eq!(cluster.report_stopped_attempts(), 3);
    assert_eq!(
        cluster.format_tasks("a@01"),
        "try 1: load=skipped* report=skipped unlock=queued wait=queued"
    );
    assert_eq!(cluster.format_tasks("b@01"), "try 1: main=skipped");
    assert_eq!(cluster.list_mark_details(), ["load marked as skipped (not executed: report)"]);
}

#[test]
fn lists_queued_task_as_unexecuted() {
    let response = ClusterFixture::with_closed_gate(BRANCHES).mark_task("load", "skipped");
    assert_eq!(response, "stops 0, releases [unlock], omits [load report], queued");
}

#[test]
fn rejects_rerun_of_item_while_its_task_stops() {
    let mut cluster = ClusterFixture::with_closed_gate(BRANCHES);
    let assignments = cluster.lease_attempts();
    cluster.report_exit(&assignments[0], 1);
    cluster.mark_task("load", "failed");
    let error = cluster.plan_rerun(&build_task_request("load/x")).unwrap_err();
    assert!(error.to_string().contains("which is in progress"), "{error}");
}

#[test]
fn ends_task_whose_worker_is_lost_while_it_stops() {
    let mut cluster = ClusterFixture::with_closed_gate(BRANCHES);
    cluster.lease_attempts();
    cluster.mark_task("load", "failed");
    cluster.simulate_lost_attempts();
    assert_eq!(
        cluster.format_tasks("a@01"),
        "try 1: load=failed* report=upstream_failed unlock=queued wait=queued"
    );
    assert_eq!(cluster.count_failure_alerts(), 1);
}

#[test]
fn marks_queued_unattempted_running_and_finished_items() {
    let mut cluster =
        ClusterFixture::with_closed_gate(&BRANCHES.replace("[x, y, z]", "[v, w, x, y, z]"));
    cluster.mark_task("load/v", "skipped");
    cluster.mark_task("load/y", "succeeded");
    let assignments = cluster.lease_attempts();
    assert_eq!(
        Vec::from_iter(assignments.iter().flat_map(|attempt| &attempt.item)),
        ["w", "x", "z"]
    );
    cluster.report_exit(&assignments[0], 1);
    cluster.mark_task("load/w", "succeeded");
    assert_eq!(cluster.mark_task("load/x", "failed"), "stops 1, releases [], omits [], running");
    assert_eq!(cluster.report_stopped_attempts(), 1);
    assert_eq!(cluster.run_tasks(&[]), "a@01/load[z] a@01/unlock");
    let reason = cluster.list_task_rows("a@01").remove(0).reason;
    assert_eq!(reason.unwrap(), "1 of 5 items failed, first [x]: marked as failed by test");

    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(cluster.run_tasks(&["[x]"]), "a@01/load[x]'' a@01/unlock'");
    assert_eq!(
        cluster.mark_task("load/x", "skipped"),
        "stops 0, releases [report], omits [], running"
    );
    assert_eq!(cluster.run_tasks(&[]), "a@01/report b@01/main");
}

#[test]
fn reruns_succeeded_work_that_was_marked_as_failed() {
    for (target, expected_attempts) in [
        ("load", "a@01/load[x]' a@01/load[y]' a@01/report'"),
        ("load/y", "a@01/load[y]'' a@01/report'"),
    ] {
        let mut cluster = ClusterFixture::new(PIPELINE);
        cluster.outputs.insert("list", "file=x\nfile=y".into());
        cluster.simulate_hour("01", &[]);
        assert_eq!(cluster.mark_task(target, "failed"), "stops 0, releases [], omits [], failed");
        cluster.start_rerun(&build_launch_rerun_request("a@01"));
        assert_eq!(cluster.run_tasks(&[]), expected_attempts);
    }
}

#[test]
fn retains_mark_of_waiting_task_through_plain_rerun() {
    let mut cluster = ClusterFixture::with_closed_gate(BRANCHES);
    cluster.set_gate_paused(false);
    cluster.mark_task("report", "succeeded");
    assert!(cluster.run_tasks(&["[x]"]).contains("b@01/main"));
    assert_eq!(cluster.start_rerun(&build_launch_rerun_request("a@01")), "a@01(load unlock)");
    let report = cluster.list_task_rows("a@01").remove(1);
    assert_eq!((report.try_number, report.marked_by.as_deref()), (2, Some("test")));
    assert_eq!(report.reason.unwrap(), "marked as succeeded by test");
}

#[test]
fn marks_only_unsuccessful_tasks_of_whole_run() {
    let mut cluster = ClusterFixture::new(PIPELINE);
    cluster.outputs.insert("list", "file=x".into());
    cluster.simulate_hour("01", &["load"]);
    cluster
        .start_rerun(&RerunRequest { mark_succeeded: true, ..build_launch_rerun_request("a@01") });
    assert_eq!(
        cluster.format_tasks("a@01"),
        "try 2: list=succeeded load=succeeded* report=succeeded*"
    );
    assert_eq!(cluster.list_mark_details(), ["marked as succeeded (not executed: report)"]);
}

#[test]
fn rejects_invalid_and_outdated_marks() {
    let mut cluster = ClusterFixture::new(PIPELINE);
    cluster.advance_clock("01");
    assert_error(
        cluster.plan_mark(&build_mark_request("list", "succeeded")),
        expect![
            "Conflict: task load reads its `for_each` items from task list, which has no output: rerun list, mark it as skipped, or mark load first"
        ],
    );
    let request = build_mark_request("list", "skipped");
    let plan = cluster.plan_mark(&request).unwrap();
    cluster.run_tasks(&["list"]);
    assert_eq!(cluster.commit_effect(plan.effect), Err(CommandError::Conflict));
    let error =
        cluster.plan_mark(&MarkRequest { expected_digest: Some(plan.response.digest), ..request });
    assert!(error.unwrap_err().to_string().contains("has changed since the preview"));
    assert_error(
        cluster.plan_mark(&build_mark_request("list", "failed")),
        expect!["Conflict: the state of list in a@01 is already failed: see `stagger show a@01`"],
    );
}

/// Any sequence of marks and reruns leaves a run that can finish and be repaired, and never reuses an attempt number.
#[test]
fn keeps_run_consistent_under_random_marks_and_reruns() {
    let targets = ["wait", "load", "load/x", "load/y", "load/z", "report", "unlock"];
    let mut accepted_count = 0;
    for seed in 0..20 {
        let (mut rng, mut cluster) =
            (fastrand::Rng::with_seed(seed), ClusterFixture::with_closed_gate(BRANCHES));
        for _ in 0..20 {
            let target = rng.choice(targets).unwrap();
            let effect = match rng.u8(..7) {
                0 | 1 => {
                    let state = rng.choice(MarkState::ALL).unwrap().as_str();
                    cluster.plan_mark(&build_mark_request(target, state)).map(|plan| plan.effect)
                }
                2 => cluster.plan_rerun(&build_task_request(target)).map(|plan| plan.effect),
                3 => {
                    cluster.plan_rerun(&build_launch_rerun_request("a@01")).map(|plan| plan.effect)
                }
                _ => {
                    if let Some(assignment) = rng.choice(cluster.lease_attempts()) {
                        cluster.report_exit(&assignment, rng.i32(0..2));
                    }
                    continue;
                }
            };
            if let Ok(effect) = effect {
                cluster.commit_effect(effect).unwrap();
                accepted_count += 1;
            }
        }
        cluster.set_gate_paused(false);
        cluster.run_tasks(&[]);
        assert_eq!(
            cluster.get_state().engine.get_run_state(&parse_launch("a@01")),
            None,
            "seed {seed}"
        );
        if let Ok(plan) = cluster.plan_rerun(&build_launch_rerun_request("a@01")) {
            cluster.commit_effect(plan.effect).unwrap();
            cluster.run_tasks(&[]);
        }
        let states = cluster.format_tasks("a@01");
        assert!(!states.contains("failed") && !states.contains("waiting"), "seed {seed}: {states}");
        let mut keys = BTreeSet::new();
        for event in cluster.history.iter_events() {
            if let HistoryEvent::Attempt(row) = event {
                let index = row.item.as_ref().map(|&(index, _)| index);
                assert!(
                    keys.insert((&row.launch, &row.task, index, row.attempt)),
                    "seed {seed}: {row:?}"
                );
            }
        }
    }
    assert!(accepted_count > 60, "{accepted_count}");
}
