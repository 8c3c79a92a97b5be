use std::assert_matches;

use stagger_model::work::{AttemptReport, ExitStatus, Heartbeat, HeartbeatResponse};
use stagger_model::{RunState, SkipReason};

use super::scenario::*;
use crate::{
    ChangeOutcome, ChangeRequest, JobSelection, LaunchBlockReason, OutboxCommand, StateCommand,
    StreamConflict,
};

/// Creates a cluster that owns the stream, and has a scheduled job and a run with a ready attempt.
fn create_scenario() -> ReplicaFixture {
    let mut scenario =
        ReplicaFixture::new([("tick", create_scheduled_spec()), ("job", create_task_spec())]);
    scenario.submit_request(create_trigger("job")).unwrap();
    assert!(!scenario.get_state().is_stream_owner());
    bind_stream(&mut scenario);
    scenario
}

fn bind_stream(scenario: &mut ReplicaFixture) {
    let command = OutboxCommand::Bind { stream: "stream".into(), last_sequence: 0 };
    scenario.run_leader_iteration(vec![StateCommand::UpdateOutbox(command)]);
    assert!(scenario.get_state().is_stream_owner());
}

fn stand_down(scenario: &mut ReplicaFixture) {
    let command = OutboxCommand::StandDown(StreamConflict::LogBehind { sequence: 2 });
    scenario.run_leader_iteration(vec![StateCommand::UpdateOutbox(command)]);
}

fn count_restored_jobs(scenario: &ReplicaFixture) -> usize {
    scenario.get_state().count_restored_jobs().values().sum()
}

/// Creates a heartbeat of the worker that received the current position, addressed to an earlier leader.
fn create_witness_heartbeat(scenario: &mut ReplicaFixture) -> Heartbeat {
    let heartbeat = Heartbeat { free_slots: 0, ..scenario.create_heartbeat() };
    let work_position = scenario.request_lease_reply(heartbeat).work_position;
    Heartbeat { work_position, leader_session_id: 0, ..scenario.create_heartbeat() }
}

fn count_new_assignments(scenario: &mut ReplicaFixture) -> usize {
    let heartbeat = scenario.create_heartbeat();
    scenario.request_lease_reply(heartbeat).assignments.len()
}

#[test]
fn responds_to_workers_without_peers_only_after_stream_is_verified() {
    let mut scenario = create_scenario();
    for (is_stream_verified, expected) in [(false, [false, true]), (true, [true, true])] {
        scenario.inputs.is_stream_verified = is_stream_verified;
        let can_respond =
            |has_peers| scenario.inputs.can_respond_to_workers(scenario.get_state(), has_peers);
        assert_eq!([false, true].map(can_respond), expected);
    }
    stand_down(&mut scenario);
    assert!(!scenario.inputs.can_respond_to_workers(scenario.get_state(), true));
}

#[test]
fn stands_down_before_first_lease_if_worker_is_ahead_of_log() {
    // The copy lacks either the lease or only the report.
    for is_copied_after_lease in [false, true] {
        let mut scenario = create_scenario();
        let mut old_state = scenario.get_state().clone();
        let id = scenario.lease_attempt().id;
        if is_copied_after_lease {
            old_state = scenario.get_state().clone();
        }
        let reports = vec![AttemptReport::new(id, scenario.inputs.now, ExitStatus::Code(0))];
        let heartbeat = Heartbeat { reports, ..scenario.create_heartbeat() };
        scenario.request_lease_reply(heartbeat);
        let heartbeat = create_witness_heartbeat(&mut scenario);

        // The copy's own entries do not conceal the difference.
        scenario.replica.state = old_state;
        for _ in 0..3 {
            scenario.submit_request(ChangeRequest::Checkpoint).unwrap();
            scenario.restart_from_snapshot();
        }
        let work_position = heartbeat.work_position.clone();
        assert_matches!(
            scenario.send_heartbeat(heartbeat),
            Some(HeartbeatResponse::RequestHeartbeat { .. })
        );
        assert_eq!(scenario.get_state().outbox.get_conflict(), Some(StreamConflict::WorkerAhead));
        scenario.advance_clock_to(60);
        assert_eq!(count_new_assignments(&mut scenario), 0);
        assert_eq!(scenario.list_launch_times(), [0]);

        // The position does not apply to the next epoch.
        scenario.submit_request(ChangeRequest::TakeOver).unwrap();
        let heartbeat = Heartbeat { work_position, ..scenario.create_heartbeat() };
        scenario.send_heartbeat(heartbeat);
        assert_eq!(scenario.get_state().outbox.get_conflict(), None);
    }
}

#[test]
fn leases_after_restart_once_worker_confirms_log_or_timeout_expires() {
    for has_witness in [true, false] {
        let mut scenario = create_scenario();
        let mut heartbeat = create_witness_heartbeat(&mut scenario);
        heartbeat.worker.name = "witness".into();
        scenario.restart_from_snapshot();
        scenario.inputs.is_bus_connected = false;
        scenario.advance_clock_to(5);
        scenario.inputs.is_bus_connected = true;
        scenario.advance_clock_to(6);
        assert_eq!(count_new_assignments(&mut scenario), 0);
        if has_witness {
            scenario.send_heartbeat(heartbeat);
        } else {
            scenario.advance_clock_to(7);
        }
        assert_eq!(count_new_assignments(&mut scenario), 1);
    }
}

#[test]
fn acknowledges_report_of_original_only_after_resume() {
    let mut scenario = create_scenario();
    let id = scenario.lease_attempt().id;
    scenario.replica.state.restore_from_backup(create_timestamp(1));
    scenario.restart_from_snapshot();
    scenario.advance_clock_to(2);
    bind_stream(&mut scenario);
    scenario.submit_request(create_trigger("job")).unwrap();
    scenario.run_attempt(0);
    for expected_ids in [vec![], vec![id]] {
        let reports = vec![AttemptReport::new(id, scenario.inputs.now, ExitStatus::Code(0))];
        let heartbeat = Heartbeat { reports, ..scenario.create_heartbeat() };
        assert_eq!(scenario.request_lease_reply(heartbeat).acknowledged, expected_ids);
        scenario.submit_request(ChangeRequest::Resume(JobSelection::Restored(None))).unwrap();
    }
}

#[test]
fn leases_no_attempt_until_stream_is_verified() {
    let mut scenario = create_scenario();
    scenario.inputs.is_stream_verified = false;
    let heartbeat = scenario.create_heartbeat();
    assert_eq!(scenario.request_lease_reply(heartbeat).assignments, []);
    scenario.inputs.is_stream_verified = true;
    assert_eq!(scenario.lease_attempt().launch.job.as_str(), "job");
}

#[test]
fn starts_new_epoch_by_takeover_only_after_conflict() {
    let mut scenario = create_scenario();
    let cluster = scenario.get_state().get_cluster_identity().unwrap();
    assert_eq!(scenario.submit_request(ChangeRequest::TakeOver), Ok(ChangeOutcome::Changed(0)));
    assert_eq!(count_restored_jobs(&scenario), 0);

    stand_down(&mut scenario);
    scenario.restart_from_snapshot();
    assert!(!scenario.get_state().is_stream_owner());
    assert!(!scenario.get_state().can_send_notifications());
    scenario.inputs.blocker = Some(LaunchBlockReason::NoStream("stood down".into()));
    scenario.advance_clock_to(150);

    assert_eq!(scenario.submit_request(ChangeRequest::TakeOver), Ok(ChangeOutcome::Changed(1)));
    let state = scenario.get_state();
    let new_cluster = state.get_cluster_identity().unwrap();
    assert!(new_cluster.id == cluster.id && new_cluster.epoch > cluster.epoch);
    assert_eq!(
        (count_restored_jobs(&scenario), state.engine.count_runs(RunState::Unknown)),
        (2, 1)
    );
    assert!(state.outbox.get_conflict().is_none() && !state.is_stream_owner());

    scenario.submit_request(ChangeRequest::Resume(JobSelection::Restored(None))).unwrap();
    scenario.inputs.blocker = None;
    scenario.advance_clock_to(180);
    assert_eq!(scenario.list_skips(), [(SkipReason::Restored, 2)]);
    assert_eq!(scenario.list_launch_times(), [180]);
}

#[test]
fn withholds_notifications_of_team_from_restore_until_its_jobs_are_resumed() {
    let mut scenario = ReplicaFixture::new(
        ["a.one", "a.two", "b.one", "c.one"].map(|job| (job, create_task_spec())),
    );
    let select_job = |job| JobSelection::Jobs(vec![parse_job_name(job)]);
    scenario.submit_request(ChangeRequest::Pause(select_job("c.one"))).unwrap();
    assert!(scenario.get_state().get_unresumed_teams().is_empty());
    scenario.replica.state.restore_from_backup(create_timestamp(1));
    scenario.restart_from_snapshot();
    for (selection, expected_teams, paused_count) in [
        (select_job("a.one"), &["a", "b", "c"][..], 2),
        (JobSelection::Restored("b".parse().ok()), &["a", "c"], 1),
        (select_job("a.two"), &["c"], 0),
        (JobSelection::Restored(None), &[], 0),
    ] {
        scenario.submit_request(ChangeRequest::Resume(selection)).unwrap();
        let teams = scenario.get_state().get_unresumed_teams().iter().map(|team| team.as_str());
        assert_eq!(Vec::from_iter(teams), expected_teams);
        assert_eq!(count_restored_jobs(&scenario), paused_count);
        assert_eq!(scenario.get_state().list_restore_problems().len(), expected_teams.len());
    }
}

#[test]
fn advises_resume_of_cluster_then_of_team_and_takeover_after_conflict() {
    let mut scenario = ReplicaFixture::new(["a.one", "b.one"].map(|job| (job, create_task_spec())));
    let assert_problem = |scenario: &ReplicaFixture, team: Option<&str>, description: &str| {
        let (team, description) = (team.map(|team| team.parse().unwrap()), description.into());
        let expected = stagger_model::Problem { description, team };
        assert_eq!(scenario.get_state().list_restore_problems(), [expected]);
    };
    assert_eq!(scenario.get_state().list_restore_problems(), []);
    scenario.replica.state.restore_from_backup(create_timestamp(1));
    scenario.restart_from_snapshot();
    bind_stream(&mut scenario);
    assert_problem(
        &scenario,
        None,
        "jobs are paused after a restore, and no notification is sent and no launch is published: run `stagger resume --restored`",
    );
    scenario
        .submit_request(ChangeRequest::Resume(JobSelection::Restored("a".parse().ok())))
        .unwrap();
    let prefix = "1 job of team b is paused after a restore, and the team gets no notification";
    let description = format!("{prefix}: run `stagger resume --restored --team b`");
    assert_problem(&scenario, Some("b"), &description);
    stand_down(&mut scenario);
    let description = format!(
        "{prefix}: the cluster has stood down, so `stagger cluster take-over` must precede their resume"
    );
    assert_problem(&scenario, Some("b"), &description);
}
