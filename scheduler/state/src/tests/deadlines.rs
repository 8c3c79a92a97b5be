use std::time::Duration;

use stagger_model::{
    AlertKind, Destination, HistoryEvent, JobSpec, NotificationFormat, NotifyRule,
};

use super::scenario::*;
use crate::StateCommand;

/// Creates a job that is due at 60 seconds, with a deadline at 80 seconds.
fn create_scenario() -> ReplicaFixture {
    let destination =
        Destination { address: "http://127.0.0.1/hook".into(), format: NotificationFormat::Json };
    let spec = JobSpec {
        timing: create_scheduled_spec().timing,
        deadline: Some(Duration::from_secs(20)),
        notify: [NotifyRule { destination, on: [AlertKind::Deadline].into() }].into(),
        ..create_task_spec()
    };
    ReplicaFixture::new([("job", spec)])
}

fn list_deadline_messages(scenario: &ReplicaFixture) -> Vec<String> {
    let messages = scenario.events.iter().filter_map(|event| match event {
        HistoryEvent::Alert(alert) if alert.kind == AlertKind::Deadline => {
            Some(alert.message.to_string())
        }
        _ => None,
    });
    messages.collect()
}

#[test]
fn raises_no_alert_after_success() {
    let mut scenario = create_scenario();
    scenario.advance_clock_to(79);
    scenario.run_attempt(0);
    scenario.advance_clock_to(100);
    assert_eq!(list_deadline_messages(&scenario).len(), 0);
}

#[test]
fn alerts_at_deadline_of_failed_run() {
    let mut scenario = create_scenario();
    scenario.advance_clock_to(60);
    scenario.run_attempt(1);
    scenario.advance_clock_to(79);
    assert_eq!(list_deadline_messages(&scenario).len(), 0);
    scenario.advance_clock_to(80);
    let messages = list_deadline_messages(&scenario);
    assert!(
        matches!(&messages[..], [message] if message.contains("the run ended as failed")),
        "{messages:?}"
    );
}

#[test]
fn alerts_once_for_blocked_launch_and_retains_notification_until_acknowledged() {
    let mut scenario = create_scenario();
    scenario.block_launches_until(90);
    scenario.advance_clock_to(100);
    let expected_message =
        "the job has not succeeded within its deadline of 20s: launching is blocked";
    assert_eq!(list_deadline_messages(&scenario), [expected_message]);

    let launch = &scenario.get_state().outbox.list_launches().next().unwrap().name;
    assert_eq!(
        scenario.get_state().notifications.undelivered[&1].digest.groups[0].format_summary(),
        format!("deadline: {launch}: {expected_message}")
    );
    scenario.run_leader_iteration(vec![StateCommand::AcknowledgeNotification(1)]);
    assert!(scenario.get_state().notifications.undelivered.is_empty());
}
