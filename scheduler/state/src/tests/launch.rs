use std::assert_matches;
use std::time::Duration;

use stagger_engine::RunArguments;
use stagger_model::{CatchupPolicy, JobSpec, LaunchCause, OverlapPolicy, SkipReason};

use super::scenario::*;
use crate::{
    ChangeOutcome, ChangeRequest, CommandError, JobSelection, LaunchBlockReason, TriggerRequest,
};

#[test]
fn launches_each_occurrence_once_across_restart_and_clock_step() {
    let mut scenario = ReplicaFixture::new([("job", create_scheduled_spec())]);
    scenario.advance_clock_to(120);
    assert_eq!(scenario.list_launch_times(), [60, 120]);
    scenario.inputs.now = create_timestamp(30);
    scenario.restart_from_snapshot();
    scenario.advance_clock_to(180);
    assert_eq!(scenario.list_launch_times(), [60, 120, 180]);
}

#[test]
fn catches_up_blocked_launches_in_order() {
    let mut scenario = ReplicaFixture::new([("job", create_scheduled_spec())]);
    scenario.block_launches_until(190);
    assert!(scenario.get_state().outbox.is_empty());
    scenario.advance_clock_to(200);
    assert_eq!(scenario.list_launch_times(), [60, 120, 180]);
    let causes: Vec<_> =
        scenario.get_state().outbox.list_launches().map(|launch| launch.cause).collect();
    assert_eq!(causes, [LaunchCause::Catchup, LaunchCause::Catchup, LaunchCause::Schedule]);
}

#[test]
fn records_late_launches_as_skipped_without_catchup() {
    let spec = JobSpec { catchup: CatchupPolicy::None, ..create_scheduled_spec() };
    let mut scenario = ReplicaFixture::new([("job", spec)]);
    scenario.block_launches_until(190);
    scenario.advance_clock_to(200);
    assert_eq!(scenario.list_skips(), [(SkipReason::Late, 2)]);
    assert_eq!(scenario.list_launch_times(), [180]);
}

#[test]
fn rejects_manual_trigger_and_skips_other_launches_during_overlap() {
    let timing = create_scheduled_spec().timing;
    let mut scenario = ReplicaFixture::new([(
        "job",
        JobSpec { timing, overlap: OverlapPolicy::Skip, ..create_task_spec() },
    )]);
    scenario.advance_clock_to(120);
    assert_eq!(
        scenario.submit_request(create_trigger("job")),
        Err(CommandError::StillRunning(parse_job_name("job")))
    );
    let arguments = RunArguments { message: Some("body".into()), ..RunArguments::default() };
    assert_eq!(
        scenario.submit_request(ChangeRequest::Trigger(TriggerRequest::new(
            parse_job_name("job"),
            arguments
        ))),
        Ok(ChangeOutcome::Skipped(SkipReason::Overlap))
    );
    assert_eq!(scenario.list_launch_times(), [60]);
    assert_eq!(scenario.list_skips(), [(SkipReason::Overlap, 1); 2]);
}

#[test]
fn blocks_launches_after_clock_jump_until_confirmed() {
    let mut scenario = ReplicaFixture::new([("job", JobSpec::default())]);
    scenario.inputs.now = create_timestamp(0) + Duration::from_hours(31 * 24);
    let blocker = LaunchBlockReason::ClockJumped { from: create_timestamp(0) };
    assert_eq!(
        scenario.submit_request(create_trigger("job")),
        Err(CommandError::LaunchBlocked(blocker))
    );
    scenario.submit_request(ChangeRequest::ConfirmClock).unwrap();
    assert_matches!(scenario.submit_request(create_trigger("job")), Ok(ChangeOutcome::Launched(_)));
}

#[test]
fn skips_launches_while_paused() {
    let mut scenario = ReplicaFixture::new([("job", create_scheduled_spec())]);
    let pause = ChangeRequest::Pause(JobSelection::All(None));
    assert_eq!(scenario.submit_request(pause.clone()), Ok(ChangeOutcome::Changed(1)));
    assert_eq!(scenario.submit_request(pause), Ok(ChangeOutcome::Changed(0)));
    scenario.advance_clock_to(130);
    scenario.submit_request(ChangeRequest::Resume(JobSelection::All(None))).unwrap();
    scenario.advance_clock_to(180);
    assert_eq!(scenario.list_launch_times(), [180]);
    let skips =
        scenario.list_skips().into_iter().filter(|&(reason, _)| reason == SkipReason::Paused);
    assert_eq!(skips.map(|(_, skipped_count)| skipped_count).sum::<u64>(), 2);
}

#[test]
fn pauses_only_selected_team_and_nothing_for_unknown_job() {
    let mut scenario =
        ReplicaFixture::new([("a.job", JobSpec::default()), ("b.job", JobSpec::default())]);
    let selection = JobSelection::Jobs(["b.job", "missing"].map(parse_job_name).into());
    assert_eq!(
        scenario.submit_request(ChangeRequest::Pause(selection)),
        Err(CommandError::NoSuchJob(parse_job_name("missing")))
    );
    scenario.submit_request(ChangeRequest::Pause(JobSelection::All("a".parse().ok()))).unwrap();
    let is_paused =
        |job| scenario.get_state().timetable.get_job(&parse_job_name(job)).unwrap().is_paused();
    assert_eq!(["a.job", "b.job"].map(is_paused), [true, false]);
}
