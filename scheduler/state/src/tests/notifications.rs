use std::sync::Arc;

use stagger_model::work::{AttemptReport, ExitStatus, Heartbeat};
use stagger_model::{AlertKind, Destination, JobSpec, NotificationFormat, NotifyRule};
use stagger_timetable::TimetableEdit;

use super::scenario::*;
use crate::{DefinitionEdit, Notification};

fn create_rule(address: &str, on: &[AlertKind]) -> NotifyRule {
    let destination = Destination { address: address.into(), format: NotificationFormat::Json };
    NotifyRule { destination, on: on.into() }
}

fn create_notifying_spec(address: &str) -> JobSpec {
    let rule = create_rule(address, &[AlertKind::Failure, AlertKind::Recovered]);
    JobSpec { notify: [rule].into(), ..create_task_spec() }
}

fn get_last_notification(scenario: &ReplicaFixture) -> Notification {
    scenario.get_state().notifications.undelivered.get_max().unwrap().1.clone()
}

#[test]
fn replaces_destination_only_after_every_job_of_notification_has_removed_it() {
    let jobs = ["first", "second"];
    let mut scenario = ReplicaFixture::new(jobs.map(|job| (job, create_notifying_spec("old"))));
    for job in jobs {
        scenario.submit_request(create_trigger(job)).unwrap();
        scenario.run_attempt(1);
    }
    scenario.advance_clock_to(5);
    let notification = get_last_notification(&scenario);
    assert_eq!(notification.digest.groups.len(), 2);
    for (job, expected) in [("first", "old"), ("second", "new")] {
        scenario.apply_edits(vec![create_put_edit(job, create_notifying_spec("new"))]).unwrap();
        let destination = scenario.get_state().find_current_destination(&notification);
        assert_eq!(destination.address, expected.into());
    }
}

#[test]
fn never_redirects_recovery_of_task_to_destination_of_job() {
    let mut spec = create_notifying_spec("job");
    let task = &mut Arc::make_mut(spec.pipeline.as_mut().unwrap()).tasks[0];
    let rule = create_rule("task", &[AlertKind::Failure, AlertKind::Recovered]);
    task.update_alerting(|alerting| alerting.notify = [rule.clone()].into());
    let mut scenario = ReplicaFixture::new([("job", spec)]);
    scenario.submit_request(create_trigger("job")).unwrap();
    scenario.run_attempt(1);
    scenario.advance_clock_to(5);

    // The recovery from an alert that only the task's rules received has those rules, and names no task.
    let mut notification = get_last_notification(&scenario);
    notification.destination = rule.destination.clone();
    let alert = &mut notification.digest.groups[0].alert;
    (alert.kind, alert.details) = (AlertKind::Recovered, Box::default());
    alert.notify_rules = Some([rule.clone()].into());
    assert_eq!(scenario.get_state().find_current_destination(&notification), rule.destination);
}

#[test]
fn notifies_failure_of_removed_job_without_leaving_incident_open() {
    let mut scenario = ReplicaFixture::new([("job", create_notifying_spec("hook"))]);
    scenario.submit_request(create_trigger("job")).unwrap();
    let (id, job) = (scenario.lease_attempt().id, parse_job_name("job"));
    scenario.apply_edits(vec![DefinitionEdit::Job(TimetableEdit::Remove(job.clone()))]).unwrap();
    let reports = vec![AttemptReport::new(id, scenario.inputs.now, ExitStatus::Code(1))];
    let heartbeat = Heartbeat { reports, free_slots: 0, ..scenario.create_heartbeat() };
    scenario.request_lease_reply(heartbeat);
    scenario.advance_clock_to(5);

    assert_eq!(get_last_notification(&scenario).digest.groups[0].alert.kind, AlertKind::Failure);
    assert!(!scenario.get_state().notifications.is_job_affected(&job));
}
