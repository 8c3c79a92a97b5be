use std::assert_matches;

use stagger_model::{Grant, HistoryEvent, JobSpec, Role, TokenId};

use super::scenario::*;
use crate::{ChangeOutcome, ChangeRequest, CommandError, PlannedRequest};

#[test]
fn applies_resent_change_once_across_restart() {
    let mut scenario = ReplicaFixture::new([("job", JobSpec::default())]);
    let outcome = scenario.submit_request(create_trigger("job")).unwrap();
    scenario.advance_clock_to(5);
    scenario.restart_from_snapshot();
    assert_eq!(scenario.resend_request(create_trigger("job")), Ok(outcome));
    assert_eq!(scenario.list_launch_times(), [0]);
    assert_matches!(&scenario.events[..], [HistoryEvent::Audit(row)] if row.action == "trigger");
}

#[test]
fn does_not_record_key_of_rejected_change() {
    let mut scenario = ReplicaFixture::new([("job", JobSpec::default())]);
    assert_matches!(
        scenario.submit_request(create_trigger("missing")),
        Err(CommandError::NoSuchJob(_))
    );
    assert_matches!(scenario.resend_request(create_trigger("job")), Ok(ChangeOutcome::Launched(_)));
}

#[test]
fn rejects_plan_only_after_edit_of_job_that_it_read() {
    let mut scenario = ReplicaFixture::new([("a", JobSpec::default()), ("b", JobSpec::default())]);
    let job_revisions = scenario.get_state().get_job_revisions([&parse_job_name("a")]);
    let request = ChangeRequest::Planned(
        PlannedRequest { job_revisions, ..PlannedRequest::default() }.into(),
    );
    scenario.apply_edits(vec![create_put_edit("b", create_task_spec())]).unwrap();
    assert_matches!(scenario.submit_request(request.clone()), Ok(_));
    scenario.apply_edits(vec![create_put_edit("a", create_task_spec())]).unwrap();
    assert_eq!(scenario.submit_request(request), Err(CommandError::Conflict));
}

#[test]
fn grants_role_from_token_creation_until_revocation() {
    let mut scenario = ReplicaFixture::new([]);
    let grant = Grant::new("reader", Role::Read, None);
    scenario.submit_request(ChangeRequest::CreateToken(TokenId(1), grant.clone())).unwrap();
    assert_eq!(scenario.get_state().get_grant(TokenId(1)), Some(grant));
    assert_eq!(scenario.get_state().get_worker_grant(TokenId(1)), None);

    let revocation = ChangeRequest::RevokeToken("reader".into());
    scenario.submit_request(revocation.clone()).unwrap();
    assert_eq!(scenario.get_state().get_grant(TokenId(1)), None);
    assert_matches!(scenario.submit_request(revocation), Err(CommandError::NoSuchToken(_)));
}

#[test]
fn rejects_duplicate_and_root_token_names() {
    let mut scenario = ReplicaFixture::new([]);
    let grant = Grant::new("reader", Role::Read, None);
    scenario.submit_request(ChangeRequest::CreateToken(TokenId(1), grant.clone())).unwrap();
    for grant in [grant, Grant::create_root_grant()] {
        let expected_error = CommandError::TokenExists(grant.name.clone());
        assert_eq!(
            scenario.submit_request(ChangeRequest::CreateToken(TokenId(2), grant)),
            Err(expected_error)
        );
    }
}
