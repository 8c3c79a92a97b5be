use std::assert_matches;
use std::time::Duration;

use stagger_model::work::{
    AttemptId, AttemptReport, ExitStatus, Heartbeat, HeartbeatResponse, LeaseReply,
    WorkerNameStatus,
};
use stagger_model::{HistoryEvent, ProblemKind, TokenId, format};

use super::scenario::*;
use crate::LEASE_MARGIN;

const EXPIRY_SECONDS: i64 = (LEASE_DURATION.as_secs() + LEASE_MARGIN.as_secs()) as i64;

/// Creates one run with a ready attempt.
fn create_scenario() -> ReplicaFixture {
    let mut scenario = ReplicaFixture::new([("job", create_task_spec())]);
    scenario.submit_request(create_trigger("job")).unwrap();
    scenario
}

fn has_lost_attempt(scenario: &ReplicaFixture) -> bool {
    scenario.events.iter().any(|event| matches!(event, HistoryEvent::Lost(_)))
}

#[test]
fn leases_nothing_for_heartbeat_to_other_leader_or_with_unknown_token() {
    let mut scenario = create_scenario();
    let heartbeat = Heartbeat { leader_session_id: 0, ..scenario.create_heartbeat() };
    assert_matches!(
        scenario.send_heartbeat(heartbeat),
        Some(HeartbeatResponse::RequestHeartbeat { .. })
    );
    let mut heartbeat = scenario.create_heartbeat();
    heartbeat.worker.token = TokenId(7);
    scenario.send_heartbeat(heartbeat);
    assert_eq!(scenario.get_state().engine.list_lease_holders().count(), 0);
}

#[test]
fn ignores_replayed_heartbeat_and_repeats_assignment_for_open_request() {
    let mut scenario = create_scenario();
    let heartbeat = scenario.create_heartbeat();
    let assignments = scenario.request_lease_reply(heartbeat.clone()).assignments;
    assert_eq!(assignments.len(), 1);
    assert_eq!(scenario.send_heartbeat(heartbeat.clone()), None);
    let heartbeat = Heartbeat { request: heartbeat.request, ..scenario.create_heartbeat() };
    assert_eq!(scenario.request_lease_reply(heartbeat).assignments, assignments);
}

#[test]
fn leases_attempt_again_after_worker_closes_request_without_it() {
    let mut scenario = create_scenario();
    let id = scenario.lease_attempt().id;
    assert_eq!(scenario.lease_attempt().id, id);
    assert!(!has_lost_attempt(&scenario));
}

#[test]
fn acknowledges_report_only_after_stream_is_verified() {
    let mut scenario = create_scenario();
    let id = scenario.lease_attempt().id;
    for is_stream_verified in [false, true] {
        scenario.inputs.is_stream_verified = is_stream_verified;
        let reports = vec![AttemptReport::new(id, scenario.inputs.now, ExitStatus::Code(0))];
        let cleanup_candidates =
            vec![(scenario.get_state().engine.get_cluster_epoch().unwrap(), id.key)];
        let heartbeat = Heartbeat { reports, cleanup_candidates, ..scenario.create_heartbeat() };
        let reply = scenario.request_lease_reply(heartbeat);
        assert_eq!(reply.acknowledged.contains(&id), is_stream_verified);
        assert_eq!(reply.cleanup_candidates.len(), usize::from(is_stream_verified));
        assert_eq!(reply.work_position.is_some(), is_stream_verified);
    }
}

#[test]
fn expires_lease_after_duration_and_margin() {
    let mut scenario = create_scenario();
    scenario.lease_attempt();
    scenario.advance_clock_to(EXPIRY_SECONDS);
    assert!(!has_lost_attempt(&scenario));
    scenario.advance_clock_to(EXPIRY_SECONDS + 1);
    assert!(has_lost_attempt(&scenario));
}

#[test]
fn restarts_lease_timer_after_failover_and_bus_outage() {
    let mut scenario = create_scenario();
    scenario.lease_attempt();
    scenario.advance_clock_to(EXPIRY_SECONDS);
    scenario.restart_from_snapshot();
    scenario.advance_clock_to(2 * EXPIRY_SECONDS);
    scenario.inputs.is_bus_connected = false;
    scenario.advance_clock_to(4 * EXPIRY_SECONDS);
    scenario.inputs.is_bus_connected = true;
    scenario.advance_clock_to(5 * EXPIRY_SECONDS);
    assert!(!has_lost_attempt(&scenario));
    scenario.advance_clock_to(5 * EXPIRY_SECONDS + 1);
    assert!(has_lost_attempt(&scenario));
}

fn list_problem_kinds(scenario: &ReplicaFixture) -> Vec<ProblemKind> {
    let problems = scenario
        .leader
        .dispatcher
        .list_problems(&scenario.get_state().engine, scenario.inputs.uptime);
    problems
        .into_iter()
        .filter(|(_, problems)| !problems.is_empty())
        .map(|(kind, _)| kind)
        .collect()
}

/// Sends the heartbeat of a second process with the first worker's name.
fn send_second_boot_heartbeat(
    scenario: &mut ReplicaFixture,
    previous_boot: Option<u64>,
) -> LeaseReply {
    let mut heartbeat = Heartbeat { previous_boot, ..scenario.create_heartbeat() };
    heartbeat.worker.boot = 1;
    scenario.request_lease_reply(heartbeat)
}

/// Leases one attempt to the first worker, and leaves another ready.
fn create_busy_worker_scenario() -> (ReplicaFixture, AttemptId) {
    let mut scenario = ReplicaFixture::new([("a", create_task_spec()), ("b", create_task_spec())]);
    for job in ["a", "b"] {
        scenario.submit_request(create_trigger(job)).unwrap();
    }
    let id = scenario.lease_attempt().id;
    (scenario, id)
}

/// Returns the heartbeat age in seconds of each dead worker, at the leader's uptime plus `delay`.
fn list_dead_worker_ages(scenario: &ReplicaFixture, delay: Duration) -> Vec<i64> {
    let workers = scenario.leader.dispatcher.list_dead_workers(scenario.inputs.uptime + delay);
    workers.iter().map(|worker| worker.heartbeat_age.as_secs() as i64).collect()
}

#[test]
fn lists_dead_worker_for_one_hour_or_until_it_returns() {
    let mut scenario = create_scenario();
    scenario.lease_attempt();
    scenario.advance_clock_to(EXPIRY_SECONDS);
    assert!(list_dead_worker_ages(&scenario, Duration::ZERO).is_empty());
    scenario.advance_clock_to(EXPIRY_SECONDS + 2);
    assert_eq!(list_dead_worker_ages(&scenario, Duration::ZERO), [EXPIRY_SECONDS + 2]);
    assert_eq!(list_dead_worker_ages(&scenario, Duration::from_mins(59)).len(), 1);
    assert!(list_dead_worker_ages(&scenario, Duration::from_hours(1)).is_empty());
    send_second_boot_heartbeat(&mut scenario, None);
    assert!(list_dead_worker_ages(&scenario, Duration::ZERO).is_empty());
}

#[test]
fn lists_neither_rebooted_nor_drained_worker_as_dead() {
    let mut scenario = ReplicaFixture::new([("job", create_task_spec())]);
    let mut heartbeat = Heartbeat { is_leaving: true, ..scenario.create_heartbeat() };
    heartbeat.worker.name = "drained".into();
    scenario.request_lease_reply(heartbeat);
    let heartbeat = scenario.create_heartbeat();
    scenario.request_lease_reply(heartbeat);
    scenario.advance_clock_to(EXPIRY_SECONDS);
    send_second_boot_heartbeat(&mut scenario, None);
    scenario.advance_clock_to(EXPIRY_SECONDS + 2);
    assert_eq!(scenario.leader.dispatcher.count_workers(), 1);
    assert!(list_dead_worker_ages(&scenario, Duration::ZERO).is_empty());
}

#[test]
fn lists_at_most_1000_dead_workers() {
    let mut scenario = ReplicaFixture::new([("job", create_task_spec())]);
    for index in 0..1_001 {
        let mut heartbeat = scenario.create_heartbeat();
        heartbeat.worker.name = format!("worker{index}").into();
        scenario.request_lease_reply(heartbeat);
    }
    scenario.advance_clock_to(EXPIRY_SECONDS + 2);
    assert_eq!(list_dead_worker_ages(&scenario, Duration::ZERO).len(), 1_000);
}

#[test]
fn leases_immediately_to_restarted_worker() {
    let (mut scenario, _) = create_busy_worker_scenario();
    let reply = send_second_boot_heartbeat(&mut scenario, Some(0));
    assert_eq!((reply.name_status, reply.assignments.len()), (WorkerNameStatus::Unique, 1));
    assert!(has_lost_attempt(&scenario));
}

#[test]
fn rejects_name_of_running_worker_and_retains_its_lease() {
    let (mut scenario, id) = create_busy_worker_scenario();
    for (seconds, expected_status) in [
        (0, WorkerNameStatus::Unconfirmed),
        (1, WorkerNameStatus::Unconfirmed),
        (2, WorkerNameStatus::Duplicate),
    ] {
        scenario.advance_clock_to(seconds);
        let heartbeat =
            Heartbeat { leased_attempts: vec![id], free_slots: 0, ..scenario.create_heartbeat() };
        let reply = scenario.request_lease_reply(heartbeat);
        assert_eq!(
            (reply.name_status, reply.unleased_attempts),
            (WorkerNameStatus::Unique, vec![])
        );
        let reply = send_second_boot_heartbeat(&mut scenario, None);
        assert_eq!((reply.name_status, reply.assignments), (expected_status, vec![]));
    }
    assert!(!has_lost_attempt(&scenario));
    assert_eq!(list_problem_kinds(&scenario), [ProblemKind::DuplicateWorker]);
    scenario.advance_clock_to(2 + 15 * 60);
    assert_eq!(list_problem_kinds(&scenario), []);
}

#[test]
fn confirms_name_of_rebooted_worker_without_expiring_previous_lease() {
    let (mut scenario, _) = create_busy_worker_scenario();
    for (seconds, expected_count) in [(0, 0), (3, 0), (4, 1)] {
        scenario.advance_clock_to(seconds);
        let reply = send_second_boot_heartbeat(&mut scenario, None);
        assert_eq!(reply.assignments.len(), expected_count, "{seconds}");
    }
    assert!(!has_lost_attempt(&scenario));
    assert_eq!(list_problem_kinds(&scenario), []);
}

#[test]
fn replaces_assignment_above_half_of_message_with_failure_report() {
    let mut scenario = create_scenario();
    let heartbeat = scenario.create_heartbeat();
    let assignment = scenario.request_lease_reply(heartbeat.clone()).assignments.remove(0);
    let assignment_bytes = format::get_encoded_size(&assignment);
    let mut request_reply = |max_message_bytes| {
        let request = heartbeat.request;
        let heartbeat = Heartbeat { request, max_message_bytes, ..scenario.create_heartbeat() };
        scenario.request_lease_reply(heartbeat)
    };
    let reply = request_reply(2 * assignment_bytes);
    assert_eq!((reply.assignments, reply.oversized_assignments), (vec![assignment], vec![]));
    let reply = request_reply(2 * assignment_bytes - 1);
    assert_eq!(reply.assignments, []);
    assert_matches!(
        &reply.oversized_assignments[..],
        [AttemptReport { exit: ExitStatus::StartFailed(reason), .. }] if reason.contains("max_payload")
    );
}

#[test]
fn corrects_only_report_times_that_are_far_outside_lease() {
    for (start_seconds, expected_seconds) in [(-61, 3), (-60, -60), (63, 63), (64, 3)] {
        let mut scenario = create_scenario();
        let id = scenario.lease_attempt().id;
        scenario.advance_clock_to(5);
        let started_at = create_timestamp(start_seconds);
        let reports = vec![AttemptReport {
            finished_at: started_at + Duration::from_secs(2),
            ..AttemptReport::new(id, started_at, ExitStatus::Code(0))
        }];
        let heartbeat = Heartbeat { reports, ..scenario.create_heartbeat() };
        scenario.request_lease_reply(heartbeat);
        let times = scenario.events.iter().find_map(|event| match event {
            HistoryEvent::Attempt(row) => row.started_at.zip(row.finished_at),
            _ => None,
        });
        let expected_times =
            (create_timestamp(expected_seconds), create_timestamp(expected_seconds + 2));
        assert_eq!(times, Some(expected_times));
        assert_eq!(list_problem_kinds(&scenario).is_empty(), start_seconds == expected_seconds);
    }
}

#[test]
fn ignores_replayed_heartbeat_after_record_of_departed_workers_is_cleared() {
    let mut scenario = create_scenario();
    let first_heartbeat = Heartbeat { free_slots: 0, ..scenario.create_heartbeat() };
    scenario.request_lease_reply(first_heartbeat.clone());
    // Each boot removes the previous one. The last removal exceeds the limit of 8,192 records.
    let mut heartbeat = first_heartbeat.clone();
    for boot in 1..=8_193 {
        assert_eq!(scenario.send_heartbeat(first_heartbeat.clone()), None);
        (heartbeat.worker.boot, heartbeat.previous_boot) = (boot, Some(boot - 1));
        scenario.request_lease_reply(heartbeat.clone());
    }
    let response = scenario.send_heartbeat(first_heartbeat);
    let Some(HeartbeatResponse::RequestHeartbeat { leader_session_id, .. }) = response else {
        panic!("expected a heartbeat request, got {response:?}");
    };
    assert_eq!(scenario.leader.dispatcher.count_workers(), 1);

    // A registered worker may continue with the previous id, and a new worker registers with the current one.
    heartbeat.sequence += 1;
    scenario.request_lease_reply(heartbeat);
    let mut heartbeat = Heartbeat { leader_session_id, ..scenario.create_heartbeat() };
    heartbeat.worker.name = "new".into();
    assert_eq!(scenario.request_lease_reply(heartbeat).assignments.len(), 1);
}
