use stagger_model::{JobSpec, PoolSpec, Team};
use stagger_timetable::DefinitionSource;

use super::scenario::*;
use crate::{
    ChangeRequest, CommandError, DefinitionEdit, EditBatch, JobSelection, MAX_POOLS, Proposal,
};

fn create_batch(scenario: &ReplicaFixture, job: &str) -> EditBatch {
    scenario.create_edit_batch(vec![create_put_edit(job, JobSpec::default())])
}

#[test]
fn activates_staged_batches_atomically() {
    let mut scenario = ReplicaFixture::new([]);
    scenario.submit_request(ChangeRequest::StageEdits(create_batch(&scenario, "a"))).unwrap();
    assert_eq!(scenario.get_state().timetable.len(), 0);
    scenario.restart_from_snapshot();
    scenario.activate_edits(create_batch(&scenario, "b"), 2).unwrap();
    assert_eq!(scenario.get_state().timetable.len(), 2);
}

#[test]
fn rejects_activation_after_staged_batch_expires() {
    let mut scenario = ReplicaFixture::new([]);
    scenario.submit_request(ChangeRequest::StageEdits(create_batch(&scenario, "a"))).unwrap();
    scenario.advance_clock_to(600);
    assert_eq!(
        scenario.activate_edits(create_batch(&scenario, "b"), 2),
        Err(CommandError::Conflict)
    );
    assert_eq!(scenario.get_state().timetable.len(), 0);
}

#[test]
fn rejects_edits_planned_before_pause_but_not_before_launch() {
    let mut scenario = ReplicaFixture::new([("job", create_scheduled_spec())]);
    let batch = create_batch(&scenario, "a");
    scenario.advance_clock_to(60);
    scenario.activate_edits(batch, 1).unwrap();

    let batch = create_batch(&scenario, "b");
    scenario.submit_request(ChangeRequest::Pause(JobSelection::All(None))).unwrap();
    assert_eq!(scenario.activate_edits(batch, 1), Err(CommandError::Conflict));
}

#[test]
fn rejects_edits_above_pool_limit() {
    let create_edit = |index| {
        let name = format!("pool{index}").parse().unwrap();
        DefinitionEdit::PutPool(name, PoolSpec::new(Team::default(), 1), DefinitionSource::Applied)
    };
    let mut scenario = ReplicaFixture::new([]);
    let error = scenario.apply_edits((0..=MAX_POOLS).map(create_edit).collect()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot apply edits: the cluster limit is 2000000 jobs and 10000 pools"
    );
    assert_eq!(scenario.get_state().engine.list_pools().count(), 0);
}

#[test]
fn counts_staged_edits_in_log_size_that_triggers_snapshot() {
    let takes_snapshot = |edit_count| {
        let mut scenario = ReplicaFixture::new([]);
        let edits = vec![create_put_edit("a", JobSpec::default()); edit_count];
        let batch = scenario.create_edit_batch(edits);
        scenario.submit_request(ChangeRequest::StageEdits(batch)).unwrap();
        let at = scenario.get_state().engine.get_entry_time();
        let entry_bytes = 8 * 1024 * 1024 + 64 * 10;
        let result =
            scenario.replica.apply_proposal(Proposal { at, commands: vec![] }, entry_bytes);
        result.checkpoint.is_some_and(|checkpoint| checkpoint.includes_snapshot)
    };
    assert_eq!([10, 11].map(takes_snapshot), [true, false]);
}
