use stagger_model::executor::{ExecutorSpec, ExecutorStatus, ResourceClaim};
use stagger_model::work::{AttemptAssignment, SignedWorkPosition, WorkPosition};
use stagger_model::{TaskOutput, Timestamp, TokenId};

use super::*;
use crate::executor::ExecutorCommand::{Abandon, ConfirmClaim, RenewLease, Start, Stop};
use crate::fixtures::build_assignment;

const NOW: Duration = Duration::from_secs(1);

/// Sends a heartbeat and handles its reply. Returns the commands that follow the lease renewal.
fn exchange_heartbeat(
    state: &mut WorkerState,
    edit_reply: impl FnOnce(&Heartbeat, &mut LeaseReply),
) -> Vec<ExecutorCommand> {
    let heartbeat = state.build_heartbeat(NOW);
    let mut reply = LeaseReply {
        sequence: heartbeat.sequence,
        lease: Duration::from_secs(60),
        request: heartbeat.request,
        assignments: Vec::new(),
        acknowledged: Vec::new(),
        cancelled: Vec::new(),
        unleased_attempts: Vec::new(),
        recorded_statuses: Vec::new(),
        cleanup_candidates: Vec::new(),
        released_run_directories: Vec::new(),
        name_status: WorkerNameStatus::Unique,
        oversized_assignments: Vec::new(),
        work_position: None,
    };
    edit_reply(&heartbeat, &mut reply);
    let mut commands = state.handle_heartbeat_response(HeartbeatResponse::Reply(reply), NOW);
    assert!(matches!(commands.remove(0), RenewLease(_)));
    commands
}

/// Returns a worker with two running attempts, and their ids. Only the second id belongs to an adoptable attempt.
fn start_attempts() -> (WorkerState, AttemptId, AttemptId) {
    let worker = WorkerId { name: "worker".into(), boot: 1, token: TokenId::ROOT };
    let mut state =
        WorkerState::new(worker, None, WorkerLabels::new(), WorkerCapabilities::NO_EXECUTORS, 2);
    let mut assignments: [AttemptAssignment; 2] =
        [ExecutorSpec::Process, ExecutorSpec::Kubernetes(Box::default())].map(build_assignment);
    assignments[1].id.key.item += 1;
    let commands =
        exchange_heartbeat(&mut state, |_, reply| reply.assignments = assignments.to_vec());
    assert_eq!(commands, assignments.clone().map(Start));
    (state, assignments[0].id, assignments[1].id)
}

#[test]
fn follows_other_epoch_only_while_leader_does_not_reply() {
    let (mut state, ..) = start_attempts();
    let mut request_heartbeat = |leader_session_id, epoch, now| {
        let cluster_epoch = Some(ClusterEpoch(epoch));
        let request = HeartbeatResponse::RequestHeartbeat { leader_session_id, cluster_epoch };
        state.handle_heartbeat_response(request, now);
        state.build_heartbeat(now).leader_session_id
    };
    let timed_out_at = NOW + MAX_HEARTBEAT_INTERVAL * MAX_MISSED_REPLIES;
    assert_eq!(request_heartbeat(1, 7, timed_out_at - Duration::from_millis(1)), 0);
    assert_eq!(request_heartbeat(1, 7, timed_out_at), 1);
    // A failover within the epoch needs no timeout.
    assert_eq!(request_heartbeat(2, 7, NOW), 2);
}

#[test]
fn retains_highest_work_position_of_latest_epoch() {
    let (mut state, ..) = start_attempts();
    let create_position = |(epoch, entry_count)| {
        let position = WorkPosition { cluster_epoch: ClusterEpoch(epoch), entry_count };
        Some(SignedWorkPosition { position, signature: "signature".into() })
    };
    for (received, expected) in [((7, 5), (7, 5)), ((7, 4), (7, 5)), ((8, 1), (8, 1))] {
        exchange_heartbeat(&mut state, |_, reply| reply.work_position = create_position(received));
        assert_eq!(state.build_heartbeat(NOW).work_position, create_position(expected));
    }
}

#[test]
fn cancels_attempts_of_every_executor() {
    let (mut state, local_id, adoptable_id) = start_attempts();
    let ids = [local_id, adoptable_id];
    let commands = exchange_heartbeat(&mut state, |_, reply| reply.cancelled = ids.into());
    assert_eq!(commands, ids.map(|id| Stop(id, StopReason::Cancel)));
}

#[test]
fn abandons_only_adoptable_attempts_when_unleased() {
    let (mut state, local_id, adoptable_id) = start_attempts();
    let commands = exchange_heartbeat(&mut state, |_, reply| {
        reply.unleased_attempts = vec![local_id, adoptable_id]
    });
    assert_eq!(commands, [Abandon(adoptable_id)]);
    assert_eq!(state.build_heartbeat(NOW).leased_attempts, [local_id]);
}

#[test]
fn abandons_adoptable_attempts_on_drain_and_interrupts_others_when_forced() {
    let (mut state, local_id, adoptable_id) = start_attempts();
    assert_eq!(state.begin_drain(), [Abandon(adoptable_id)]);
    assert_eq!(state.force_drain(), [Stop(local_id, StopReason::Interrupt)]);
}

#[test]
fn confirms_claim_only_after_it_is_committed() {
    let (mut state, _, id) = start_attempts();
    let claim = ResourceClaim { resource_id: "resource".into(), location_id: "location".into() };
    let status = ExecutorStatus { claim: Some(claim.clone()), ..Default::default() };
    state.handle_executor_event(ExecutorEvent::StatusChanged(id, status));
    assert_eq!(exchange_heartbeat(&mut state, |_, _| {}), []);

    let commands = exchange_heartbeat(&mut state, |heartbeat, reply| {
        reply.recorded_statuses = heartbeat.executor_statuses.clone()
    });
    assert_eq!(commands, [ConfirmClaim(id, claim)]);
    assert_eq!(state.build_heartbeat(NOW).executor_statuses, []);
}

fn build_report(id: AttemptId, exit: ExitStatus) -> AttemptReport {
    AttemptReport::new(id, Timestamp::from_seconds(0), exit)
}

#[test]
fn detects_reply_to_heartbeat_of_another_process() {
    let (mut state, ..) = start_attempts();
    let mut reply = None;
    exchange_heartbeat(&mut state, |_, own_reply| reply = Some(own_reply.clone()));
    assert!(!state.has_duplicate_process());

    // The copy has the same state, and sends its next heartbeat at a slightly different time.
    let (mut copy, ..) = start_attempts();
    exchange_heartbeat(&mut copy, |_, _| {});
    let now = 2 * NOW;
    state.build_heartbeat(now);
    let sequence = copy.build_heartbeat(now + Duration::from_nanos(1)).sequence;
    let response = HeartbeatResponse::Reply(LeaseReply { sequence, ..reply.unwrap() });
    assert_eq!(state.handle_heartbeat_response(response, now), []);
    assert!(state.has_duplicate_process());
}

#[test]
fn replaces_only_output_that_does_not_fit_in_message() {
    for (max_message_bytes, output_bytes, is_retained) in [
        (DEFAULT_MAX_MESSAGE_BYTES, TaskOutput::MAX_INLINE_BYTES, true),
        (128 * 1024, 63 * 1024, true),
        (128 * 1024, 64 * 1024, false),
    ] {
        let (mut state, id, _) = start_attempts();
        let output = format!("a={}", "x".repeat(output_bytes - 2)).parse();
        let report =
            AttemptReport { output: Some(output), ..build_report(id, ExitStatus::Code(0)) };
        state.handle_executor_event(ExecutorEvent::Finished(report.into()));
        state.set_max_message_bytes(max_message_bytes);
        let heartbeat = state.build_heartbeat(NOW);
        assert!(format::get_encoded_size(&heartbeat) < max_message_bytes);
        match heartbeat.reports[0].output.as_ref().unwrap() {
            Ok(_) => assert!(is_retained),
            Err(error) => assert!(!is_retained && error.contains("max_payload"), "{error}"),
        }
    }
}

#[test]
fn reports_oversized_assignment_only_for_open_request() {
    let (mut state, mut id, _) = start_attempts();
    id.key.number += 1;
    let report = build_report(id, ExitStatus::StartFailed("too large".into()));
    exchange_heartbeat(&mut state, |_, reply| {
        (reply.request, reply.oversized_assignments) = (reply.request - 1, vec![report.clone()])
    });
    let mut request = 0;
    exchange_heartbeat(&mut state, |heartbeat, reply| {
        assert_eq!(heartbeat.reports, []);
        (request, reply.oversized_assignments) = (reply.request, vec![report.clone()]);
    });
    let heartbeat = state.build_heartbeat(NOW);
    assert_eq!((heartbeat.request, heartbeat.reports), (request + 1, vec![report]));
}

#[test]
fn releases_unstarted_attempt_and_requests_no_work_only_while_unhealthy() {
    for (health_error, expected_count) in [(None, 1), (Some("disk full".into()), 0)] {
        let (mut state, id, adoptable_id) = start_attempts();
        state.set_health_error(health_error);
        let report = build_report(id, ExitStatus::StartFailed("cannot create a file".into()));
        state.handle_executor_event(ExecutorEvent::Finished(report.into()));
        let Heartbeat { reports, free_slots, leased_attempts, .. } = state.build_heartbeat(NOW);
        assert_eq!((reports.len(), free_slots as usize), (expected_count, expected_count));
        assert_eq!(leased_attempts, [adoptable_id]);
    }
}
