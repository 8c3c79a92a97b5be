use std::time::Duration;

use stagger_model::work::{AttemptReport, ExitStatus, Heartbeat};
use stagger_model::{
    AlertKind, Destination, JobSpec, NotificationFormat, NotifyRule, Reason, format,
};

use super::scenario::*;
use crate::{ChangeOutcome, ChangeRequest};

/// Asserts that no text in `messages` occurs in the encoded state.
fn assert_not_encoded(scenario: &ReplicaFixture, messages: &[&str]) {
    let bytes = format::encode_value(scenario.get_state());
    let encoded_text = String::from_utf8_lossy(&bytes);
    for message in messages {
        assert!(!encoded_text.contains(message), "the encoded state contains {message:?}");
    }
}

#[test]
fn encodes_no_wording_of_reasons() {
    let messages = [
        "exit code",
        "cancelled by",
        "stopping",
        "was lost",
        "has not succeeded",
        "the run ended as",
        "waiting for a worker",
    ];
    let destination =
        Destination { address: "http://127.0.0.1/hook".into(), format: NotificationFormat::Json };
    let spec = JobSpec {
        deadline: Some(Duration::from_secs(60)),
        notify: [NotifyRule { destination, on: AlertKind::ALL.into() }].into(),
        ..create_task_spec()
    };
    let jobs = ["failed", "cancelled", "lost", "overdue"];
    let mut scenario = ReplicaFixture::new(jobs.map(|job| (job, spec.clone())));
    let trigger_job =
        |scenario: &mut ReplicaFixture, job| match scenario.submit_request(create_trigger(job)) {
            Ok(ChangeOutcome::Launched(launch)) => launch,
            outcome => panic!("expected a launch of {job}, got {outcome:?}"),
        };
    trigger_job(&mut scenario, "failed");
    scenario.run_attempt(1);
    let cancelled_launch = trigger_job(&mut scenario, "cancelled");
    scenario.submit_request(ChangeRequest::Cancel(cancelled_launch)).unwrap();
    let lost_launch = trigger_job(&mut scenario, "lost");
    scenario.lease_attempt();
    scenario.submit_request(ChangeRequest::Cancel(lost_launch.clone())).unwrap();
    let mut rendered_text =
        scenario.get_state().engine.get_run_row(&lost_launch).unwrap().reason.unwrap().to_string();
    assert_not_encoded(&scenario, &messages);

    scenario.advance_clock_to(30);
    trigger_job(&mut scenario, "overdue");
    assert_not_encoded(&scenario, &messages);
    scenario.advance_clock_to(200);
    assert_not_encoded(&scenario, &messages);

    let state = scenario.get_state().clone();
    scenario.restart_from_snapshot();
    let notifications = &scenario.get_state().notifications;
    assert_eq!(*notifications, state.notifications);
    assert_eq!(scenario.get_state().job_health, state.job_health);
    let groups = notifications.undelivered.values().flat_map(|item| &item.digest.groups);
    rendered_text.extend(groups.map(|group| group.format_summary()));
    for message in messages {
        assert!(rendered_text.contains(message), "{message:?} is not in {rendered_text:?}");
    }
}

#[test]
fn truncates_reported_text_of_last_run() {
    let mut scenario = ReplicaFixture::new([("job", create_task_spec())]);
    scenario.submit_request(create_trigger("job")).unwrap();
    let (id, exit) = (scenario.lease_attempt().id, ExitStatus::StartFailed("x".repeat(1_000)));
    let reports = vec![AttemptReport::new(id, scenario.inputs.now, exit)];
    let heartbeat = Heartbeat { reports, free_slots: 0, ..scenario.create_heartbeat() };
    scenario.request_lease_reply(heartbeat);
    let last_run = scenario.get_state().job_health[&parse_job_name("job")].last_run.clone();
    assert_eq!(last_run.unwrap().reason, Some(Reason::StartFailed("x".repeat(200))));
}
