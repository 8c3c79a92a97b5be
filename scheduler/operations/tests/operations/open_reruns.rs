//! Tests reruns within a run that stays open, because its task `wait` is in a paused pool.

use expect_test::expect;
use stagger_engine::EngineCommand;
use stagger_model::work::{AttemptAssignment, AttemptReport, ExitStatus};
use stagger_model::{AlertKind, HistoryEvent, TaskCommand, TaskRow, format};
use stagger_operations::RerunRequest;
use stagger_state::{ChangeRequest, CommandError, ReplicatedState, StateCommand};

use crate::cluster::{
    ClusterFixture, assert_error, build_launch_rerun_request, create_worker, parse_launch,
};

pub const BRANCHES: &str = "
pools: { gate: 1 }
jobs:
  a:
    schedule: '0 * * * *'
    tasks:
      wait: { run: work, pool: gate }
      load: { run: work, for_each: [x, y, z] }
      report: { run: work, needs: load }
      unlock: { run: work, needs: load, when: always }
  b: { schedule: '0 * * * *', run: work, after: a/report }";

impl ClusterFixture {
    /// Pauses the pool `gate`, and launches the jobs at 01:00.
    pub fn with_closed_gate(job_file: &str) -> Self {
        let mut cluster = Self::new(job_file);
        cluster.set_gate_paused(true);
        cluster.advance_clock("01");
        cluster
    }

    pub fn set_gate_paused(&mut self, is_paused: bool) {
        self.commit_request(ChangeRequest::PausePool("gate".parse().unwrap(), is_paused)).unwrap();
    }

    /// Returns the tasks of the latest try of `launch`, sorted by name.
    pub fn list_task_rows(&self, launch: &str) -> Vec<TaskRow> {
        let closed_rows = self.history.iter_events().filter_map(|event| match event {
            HistoryEvent::Task(row) => Some(TaskRow::clone(row)),
            _ => None,
        });
        let rows = closed_rows.chain(self.get_state().engine.list_task_rows(None));
        let mut rows = Vec::from_iter(rows.filter(|row| row.launch == parse_launch(launch)));
        let last_try = rows.iter().map(|row| row.try_number).max();
        rows.retain(|row| Some(row.try_number) == last_try);
        rows.sort_by(|left, right| left.task.cmp(&right.task));
        rows
    }

    /// Formats the try and the state of each task. `*` follows a marked state. Also checks that the state survives a snapshot.
    pub fn format_tasks(&self, launch: &str) -> String {
        let state = self.get_state();
        assert!(
            format::decode_value::<ReplicatedState>(&format::encode_value(state)).unwrap()
                == *state
        );
        let rows = self.list_task_rows(launch);
        let states = rows.iter().map(|row| {
            format!("{}={}{}", row.task, row.state, if row.marked_by.is_some() { "*" } else { "" })
        });
        format!("try {}: {}", rows[0].try_number, Vec::from_iter(states).join(" "))
    }

    pub fn report_exit(&mut self, assignment: &AttemptAssignment, exit_code: i32) {
        self.send_report(AttemptReport::new(assignment.id, self.now, ExitStatus::Code(exit_code)));
    }

    pub fn send_report(&mut self, report: AttemptReport) {
        let worker = create_worker(Default::default()).id;
        self.commit_command(StateCommand::Engine(EngineCommand::Report(worker, report.into())));
    }

    pub fn count_failure_alerts(&self) -> usize {
        let is_failure = |event: &&HistoryEvent| matches!(event, HistoryEvent::Alert(alert) if alert.kind == AlertKind::Failure);
        self.history.iter_events().filter(is_failure).count()
    }
}

pub fn build_task_request(task: &str) -> RerunRequest {
    let (task, item) =
        task.split_once('/').map_or((task, None), |(task, item)| (task, Some(item.into())));
    RerunRequest { task: task.parse().ok(), item, ..build_launch_rerun_request("a@01") }
}

fn create_cluster(failing_labels: &[&str]) -> ClusterFixture {
    let mut cluster = ClusterFixture::with_closed_gate(BRANCHES);
    cluster.run_tasks(failing_labels);
    cluster
}

#[test]
fn reruns_failed_items_and_their_dependents_within_the_try() {
    let mut cluster = create_cluster(&["[y]"]);
    assert_eq!(
        cluster.start_rerun(&build_launch_rerun_request("a@01")),
        "a@01(load report unlock)"
    );
    assert_eq!(cluster.run_tasks(&["[y]"]), "a@01/load[y]' a@01/unlock'");
    assert_eq!(cluster.count_failure_alerts(), 2);

    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(
        cluster.format_tasks("a@01"),
        "try 1: load=queued report=waiting unlock=waiting wait=queued"
    );
    assert_eq!(cluster.run_tasks(&[]), "a@01/load[y]'' a@01/report a@01/unlock'' b@01/main");
    cluster.set_gate_paused(false);
    assert_eq!(cluster.run_tasks(&[]), "a@01/wait");
    assert_eq!(
        cluster.format_tasks("a@01"),
        "try 1: load=succeeded report=succeeded unlock=succeeded wait=succeeded"
    );
    assert_eq!(cluster.count_failure_alerts(), 2);
    assert_eq!(cluster.get_state().engine.get_memory_usage(), &Default::default());
}

#[test]
fn reruns_one_item_and_retains_other_failures_and_executed_dependents() {
    let mut cluster = create_cluster(&["[x]", "[z]"]);
    assert_eq!(cluster.start_rerun(&build_task_request("load/x")), "a@01(load report)");
    assert_eq!(cluster.run_tasks(&[]), "a@01/load[x]'");
    let reason = cluster.list_task_rows("a@01").remove(0).reason;
    assert_eq!(reason.unwrap(), "1 of 3 items failed, first [z]: failed");
    assert_error(
        cluster.plan_rerun(&build_task_request("load/w")),
        expect![
            "Conflict: task load of a@01 has not started an item `w`: check the item's name, or select the whole task"
        ],
    );

    cluster.set_gate_paused(false);
    cluster.run_tasks(&[]);
    assert_eq!(cluster.start_rerun(&build_task_request("load/z")), "a@01(load)");
    assert_eq!(cluster.run_tasks(&[]), "a@01/load[z]'");
    assert_eq!(
        cluster.format_tasks("a@01"),
        "try 2: load=succeeded report=upstream_failed unlock=succeeded wait=succeeded"
    );
}

#[test]
fn reruns_failed_item_with_current_command_while_other_items_run() {
    let mut cluster = ClusterFixture::with_closed_gate(BRANCHES);
    let assignments = cluster.lease_attempts();
    cluster.report_exit(&assignments[0], 1);
    assert_error(
        cluster.plan_rerun(&build_task_request("load/y")),
        expect![
            "Conflict: the rerun includes or reads task load of a@01, which is in progress: wait for the task to finish, or stop it with `stagger mark a@01 --task load --failed`"
        ],
    );
    cluster.apply_file(&BRANCHES.replace("run: work, for_each", "run: fixed, for_each"));
    assert_eq!(
        cluster.start_rerun(&build_launch_rerun_request("a@01")),
        "a@01(load report unlock)"
    );
    assert_eq!(cluster.lease_attempts()[0].process.run, TaskCommand::Script("fixed".into()));
    assert_eq!(
        cluster.run_tasks(&[]),
        "a@01/load[x]' a@01/load[y] a@01/load[z] a@01/report a@01/unlock b@01/main"
    );
}

#[test]
fn takes_current_command_and_reports_graph_that_it_cannot_take() {
    let mut cluster = create_cluster(&["report"]);
    cluster.apply_file(&BRANCHES.replace(
        "report: { run: work, needs: load }",
        "audit: { run: work }\n      report: { run: fixed, needs: audit }",
    ));
    expect![
        "a@01(report), the changes to the graph of job a, because a@01 is open and takes only commands and their settings: to use them, rerun after the run has finished"
    ]
    .assert_eq(&cluster.start_rerun(&build_launch_rerun_request("a@01")));
    assert_eq!(cluster.lease_attempts()[0].process.run, TaskCommand::Script("fixed".into()));
}

#[test]
fn does_not_retain_success_that_a_restart_has_discarded() {
    let mut cluster = create_cluster(&[]);
    let request = RerunRequest { descendants: true, ..build_task_request("load") };
    assert_eq!(cluster.start_rerun(&request), "a@01(load report unlock)");
    cluster.commit_request(ChangeRequest::Cancel(parse_launch("a@01"))).unwrap();
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(
        cluster.run_tasks(&[]),
        "a@01/load[x]'' a@01/load[y]' a@01/load[z]' a@01/report' a@01/unlock'"
    );
}

#[test]
fn reruns_downstream_run_after_new_result_of_open_run() {
    let mut cluster = create_cluster(&[]);
    let request = RerunRequest { downstream: true, ..build_task_request("report") };
    assert_eq!(cluster.start_rerun(&request), "a@01(report), b@01(main)");
    assert_eq!(cluster.run_tasks(&["report"]), "a@01/report'");
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(cluster.run_tasks(&[]), "a@01/report'' b@01/main'");
}

#[test]
fn restarts_finished_task_of_open_downstream_run() {
    let mut cluster = ClusterFixture::with_closed_gate(
        "pools: { gate: 1 }
jobs:
  a: { schedule: '0 * * * *', run: work }
  b: { schedule: '0 * * * *', tasks: { wait: { run: work, pool: gate }, sum: { run: work, after: a } } }",
    );
    cluster.run_tasks(&[]);
    let request =
        RerunRequest { all: true, downstream: true, ..build_launch_rerun_request("a@01") };
    assert_eq!(cluster.start_rerun(&request), "a@01(main), b@01(sum)");
    assert_eq!(cluster.run_tasks(&["a@"]), "a@01/main'");
    assert_eq!(cluster.format_tasks("b@01"), "try 1: sum=waiting wait=queued");
}

#[test]
fn conflicts_with_second_operator_and_with_end_of_run() {
    let mut cluster = create_cluster(&["report"]);
    let request = build_launch_rerun_request("a@01");
    let second_plan = cluster.plan_rerun(&request).unwrap();
    cluster.start_rerun(&request);
    cluster.run_tasks(&["report"]);
    assert_eq!(cluster.commit_effect(second_plan.effect), Err(CommandError::Conflict));

    let late_plan = cluster.plan_rerun(&request).unwrap();
    cluster.set_gate_paused(false);
    cluster.run_tasks(&[]);
    assert_eq!(cluster.commit_effect(late_plan.effect), Err(CommandError::Conflict));
    assert_eq!(cluster.start_rerun(&request), "a@01(report)");
}

#[test]
fn conflicts_with_dependent_that_started_since_planning() {
    let mut cluster = ClusterFixture::with_closed_gate(BRANCHES);
    let assignments = cluster.lease_attempts();
    cluster.report_exit(&assignments[0], 1);
    let plan = cluster.plan_rerun(&build_launch_rerun_request("a@01")).unwrap();
    assignments[1..].iter().for_each(|assignment| cluster.report_exit(assignment, 0));
    assert_eq!(cluster.commit_effect(plan.effect), Err(CommandError::Conflict));
    let error = cluster.plan_rerun(&build_launch_rerun_request("a@01")).unwrap_err();
    assert!(error.to_string().contains("task unlock of a@"), "{error}");
}

#[test]
fn gives_restarted_sensor_its_whole_timeout() {
    let mut cluster = ClusterFixture::with_closed_gate(
        "pools: { gate: 1 }
jobs: { a: { schedule: '0 * * * *', tasks: { wait: { run: work, pool: gate }, poll: { run: work, poll: 1s, timeout: 20s } } } }",
    );
    for exit_code in [75, 1] {
        let assignment = cluster.lease_attempts().remove(0);
        cluster.report_exit(&assignment, exit_code);
    }
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    // Each entry takes one second.
    (0..30).for_each(|_| cluster.set_gate_paused(true));
    assert_eq!(cluster.format_tasks("a@01"), "try 1: poll=queued wait=queued");
}

#[test]
fn limits_failed_items_of_task_in_progress() {
    let mut cluster = ClusterFixture::with_closed_gate(&BRANCHES.replace("[x, y, z]", "1002"));
    let mut failed_count = 0;
    for (expected_count, is_accepted) in [(1_000, true), (1_001, false)] {
        while failed_count < expected_count {
            for assignment in cluster.lease_attempts().iter().take(expected_count - failed_count) {
                cluster.report_exit(assignment, 1);
                failed_count += 1;
            }
        }
        assert_eq!(cluster.plan_rerun(&build_launch_rerun_request("a@01")).is_ok(), is_accepted);
    }
}
