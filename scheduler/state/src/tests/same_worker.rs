use std::sync::Arc;

use stagger_model::run_directory::{MissingDirectoryAction, RunDirectoryId};
use stagger_model::work::{AttemptAssignment, AttemptReport, ExitStatus, Heartbeat, LeaseReply};
use stagger_model::{
    HistoryEvent, JobSpec, OverlapPolicy, Pipeline, ProcessSpec, RunCondition, TaskCommand,
    TaskSpec,
};

use super::scenario::{ReplicaFixture, create_trigger};

/// Triggers a job in which `load` needs `extract`, and the teardown `clean` needs `load`.
fn trigger_run() -> ReplicaFixture {
    let create_task = |name: &str, needs: &[u32], when| {
        let process = ProcessSpec::new(TaskCommand::Script("work".into()));
        TaskSpec { needs: needs.into(), when, ..TaskSpec::new(name.parse().unwrap(), process) }
    };
    let tasks = vec![
        create_task("extract", &[], RunCondition::Success),
        create_task("load", &[0], RunCondition::Success),
        create_task("clean", &[1], RunCondition::Teardown),
    ];
    let pipeline = Some(Arc::new(Pipeline { same_worker: true, ..Pipeline::new(tasks) }));
    let spec = JobSpec { pipeline, overlap: OverlapPolicy::Allow, ..JobSpec::default() };
    let mut scenario = ReplicaFixture::new([("job", spec)]);
    scenario.submit_request(create_trigger("job")).unwrap();
    scenario
}

fn send_heartbeat(
    scenario: &mut ReplicaFixture,
    worker: &str,
    edit: impl FnOnce(&mut Heartbeat),
) -> LeaseReply {
    let mut heartbeat = Heartbeat { free_slots: 0, ..scenario.create_heartbeat() };
    heartbeat.worker.name = worker.into();
    edit(&mut heartbeat);
    scenario.request_lease_reply(heartbeat)
}

fn lease_attempt(scenario: &mut ReplicaFixture, worker: &str) -> Option<AttemptAssignment> {
    send_heartbeat(scenario, worker, |heartbeat| heartbeat.free_slots = 1).assignments.pop()
}

fn run_attempt(
    scenario: &mut ReplicaFixture,
    worker: &str,
    exit_code: i32,
) -> (RunDirectoryId, MissingDirectoryAction) {
    let assignment = lease_attempt(scenario, worker).unwrap();
    let report =
        AttemptReport::new(assignment.id, scenario.inputs.now, ExitStatus::Code(exit_code));
    send_heartbeat(scenario, worker, |heartbeat| heartbeat.reports.push(report));
    assignment.run_directory.unwrap()
}

fn is_released(scenario: &mut ReplicaFixture, directory: RunDirectoryId) -> bool {
    let reply =
        send_heartbeat(scenario, "a", |heartbeat| heartbeat.run_directories.push(directory));
    reply.released_run_directories == [directory]
}

#[test]
fn leases_run_to_first_worker_across_failover_and_releases_directory_on_success() {
    let mut scenario = trigger_run();
    let (directory, action) = run_attempt(&mut scenario, "a", 0);
    assert_eq!(action, MissingDirectoryAction::Create);
    scenario.restart_from_snapshot();
    assert_eq!(lease_attempt(&mut scenario, "b"), None);
    assert_eq!(run_attempt(&mut scenario, "a", 0), (directory, MissingDirectoryAction::Fail));
    assert!(!is_released(&mut scenario, directory));
    run_attempt(&mut scenario, "a", 0);
    assert!(is_released(&mut scenario, directory));

    let mut future_directory = directory;
    future_directory.run.0 += 1;
    assert!(!is_released(&mut scenario, future_directory));
}

#[test]
fn reassigns_run_whose_only_lease_was_never_accepted() {
    let mut scenario = trigger_run();
    lease_attempt(&mut scenario, "a").unwrap();
    send_heartbeat(&mut scenario, "a", |_| {});
    assert_eq!(lease_attempt(&mut scenario, "b").unwrap().task.as_str(), "extract");
}

#[test]
fn fails_run_of_lost_worker_and_runs_teardown_on_another() {
    let mut scenario = trigger_run();
    let (directory, _) = run_attempt(&mut scenario, "a", 0);
    scenario.advance_clock_to(600);
    assert_eq!(lease_attempt(&mut scenario, "b"), None);
    let run = scenario.get_state().engine.list_run_rows(None).next().unwrap();
    let reason = run.reason.unwrap().to_string();
    assert_eq!(reason, "load: waiting for worker a, which has the run's directory");

    scenario.advance_clock_to(620);
    let (teardown_directory, action) = run_attempt(&mut scenario, "b", 0);
    assert_eq!(action, MissingDirectoryAction::UseTemporaryDirectory);
    let outcome = scenario.events.iter().rev().find_map(|event| match event {
        HistoryEvent::Run(run) => Some(format!("{}: {}", run.state, run.reason.as_ref()?)),
        _ => None,
    });
    let expected = "failed: worker a, which has the run's directory, was disconnected for 10m";
    assert_eq!(outcome.unwrap(), expected);
    assert!(
        is_released(&mut scenario, directory) && is_released(&mut scenario, teardown_directory)
    );
}

#[test]
fn retains_directories_of_latest_20_failed_runs_for_7_days() {
    let mut scenario = trigger_run();
    let fail_run = |_| {
        let (directory, _) = run_attempt(&mut scenario, "a", 1);
        run_attempt(&mut scenario, "a", 0);
        scenario.submit_request(create_trigger("job")).unwrap();
        directory
    };
    let directories = Vec::from_iter((0..21).map(fail_run));
    let reply = send_heartbeat(&mut scenario, "a", |heartbeat| {
        heartbeat.run_directories = directories.clone()
    });
    assert_eq!(reply.released_run_directories, directories[..1]);

    for (hours, expected) in [(7 * 24 - 1, false), (1, true)] {
        scenario.inputs.uptime += std::time::Duration::from_hours(hours);
        assert_eq!(is_released(&mut scenario, directories[20]), expected);
    }
}
