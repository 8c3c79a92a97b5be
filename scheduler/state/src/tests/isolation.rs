//! Tests that one team's large change is spread over entries, in each of which another team can launch and lease.

use std::sync::Arc;

use stagger_engine::{
    OperatorVerdict, PriorityClass, RerunSpec, ResolveScope, RetainedTaskState, RunLaunchSpec,
};
use stagger_model::{
    HistoryEvent, JobSpec, LaunchName, OverlapPolicy, Pipeline, ProcessSpec, RunDependency,
    RunState, RunWindow, TaskCommand, TaskSpec, Team, UpstreamDependency,
};
use stagger_timetable::TimetableEdit;

use super::scenario::*;
use crate::pending_edits::MAX_EDITS_PER_ENTRY;
use crate::{
    ChangeOutcome, ChangeRequest, DefinitionEdit, EditActivation, JobSelection, RerunBatch,
};

const LARGE_JOB_COUNT: usize = 2 * MAX_EDITS_PER_ENTRY + 1;
/// An entry processes two such runs.
const WIDE_TASK_COUNT: usize = 2_500;
const WIDE_RUN_COUNT: usize = 7;

/// Commits `edits` in batches of `MAX_EDITS_PER_ENTRY`, and applies no entry after the activation.
fn commit_large_apply(scenario: &mut ReplicaFixture, edits: Vec<DefinitionEdit>) {
    let revision_keys = scenario.get_state().collect_revision_keys(&edits);
    let batches = edits.chunks(MAX_EDITS_PER_ENTRY);
    let mut batches = Vec::from_iter(batches.map(|edits| scenario.create_edit_batch(edits.into())));
    let last_batch = batches.pop().unwrap();
    for batch in batches {
        scenario.submit_request(ChangeRequest::StageEdits(batch)).unwrap();
    }
    let activation = EditActivation {
        last_batch,
        total_edits: edits.len(),
        note: None,
        revision_keys,
        max_definition_totals: None,
    };
    scenario.submit_request(ChangeRequest::ActivateEdits(activation)).unwrap();
}

fn list_large_job_names() -> impl Iterator<Item = String> {
    (0..LARGE_JOB_COUNT).map(|number| format!("a.job{number:05}"))
}

fn create_large_edits() -> Vec<DefinitionEdit> {
    list_large_job_names().map(|job| create_put_edit(&job, JobSpec::default())).collect()
}

fn finish_pending_edits(scenario: &mut ReplicaFixture) {
    for _ in 0..LARGE_JOB_COUNT / MAX_EDITS_PER_ENTRY {
        assert!(scenario.get_state().get_pending_edits_time().is_some());
        scenario.run_leader_iteration(Vec::new());
    }
    assert_eq!(scenario.get_state().get_pending_edits_time(), None);
}

fn list_launched_jobs(scenario: &ReplicaFixture) -> Vec<&str> {
    scenario.get_state().outbox.list_launches().map(|launch| launch.name.job.as_str()).collect()
}

fn create_wide_spec() -> JobSpec {
    let task = create_task_spec().pipeline.unwrap().tasks[0].clone();
    let create_task =
        |number| TaskSpec { name: format!("t{number}").parse().unwrap(), ..task.clone() };
    let pipeline = Pipeline::new((0..WIDE_TASK_COUNT).map(create_task).collect());
    JobSpec {
        pipeline: Some(Arc::new(pipeline)),
        overlap: OverlapPolicy::Allow,
        ..JobSpec::default()
    }
}

/// Commits a rerun of `WIDE_RUN_COUNT` runs of `a.wide`.
fn start_wide_rerun() -> ReplicaFixture {
    let mut scenario =
        ReplicaFixture::new([("a.wide", create_wide_spec()), ("b.job", create_task_spec())]);
    let create_rerun = |number| {
        let launch = LaunchName::from_schedule(parse_job_name("a.wide"), create_timestamp(number));
        RerunSpec {
            new_run: RunLaunchSpec::new(launch, PriorityClass::Current, RunWindow::default()),
            try_number: 2,
            tasks: vec![RetainedTaskState::default(); WIDE_TASK_COUNT],
        }
    };
    let reruns = (-(WIDE_RUN_COUNT as i64)..0).map(create_rerun).collect();
    let batch = RerunBatch { reruns, awaiting_tasks: Vec::new(), amendments: Vec::new() };
    scenario.submit_request(ChangeRequest::Rerun(batch)).unwrap();
    scenario
}

fn count_open_attempts(scenario: &ReplicaFixture) -> usize {
    scenario.get_state().engine.list_attempt_rows(None).count()
}

#[test]
fn launches_only_other_team_while_large_apply_is_pending() {
    let mut scenario =
        ReplicaFixture::new(["a.tick", "b.tick"].map(|job| (job, create_scheduled_spec())));
    scenario.advance_clock_to(59);
    commit_large_apply(&mut scenario, create_large_edits());
    assert_eq!(scenario.get_state().timetable.len(), 2 + MAX_EDITS_PER_ENTRY);
    let partial_batch =
        scenario.create_edit_batch(vec![create_put_edit("a.x", JobSpec::default())]);

    scenario.restart_from_snapshot();
    scenario.inputs.now = create_timestamp(60);
    finish_pending_edits(&mut scenario);
    assert_eq!(list_launched_jobs(&scenario), ["b.tick"]);
    assert_eq!(scenario.get_state().timetable.len(), 2 + LARGE_JOB_COUNT);
    scenario.run_leader_iteration(Vec::new());
    assert_eq!(list_launched_jobs(&scenario), ["b.tick", "a.tick"]);
    assert_eq!(scenario.activate_edits(partial_batch, 1), Err(crate::CommandError::Conflict));
}

#[test]
fn delays_downstream_job_until_large_apply_is_applied() {
    let mut task = create_task_spec().pipeline.unwrap().tasks[0].clone();
    let upstream = UpstreamDependency::from_job(parse_job_name("a.tick"));
    task.after = [RunDependency::Job(upstream)].into();
    let pipeline = Some(Arc::new(Pipeline::new(vec![task])));
    let mut scenario = ReplicaFixture::new([
        ("a.tick", create_scheduled_spec()),
        ("b.downstream", JobSpec { pipeline, ..create_scheduled_spec() }),
        ("b.tick", create_scheduled_spec()),
    ]);
    scenario.advance_clock_to(59);
    commit_large_apply(&mut scenario, create_large_edits());
    scenario.inputs.now = create_timestamp(60);
    finish_pending_edits(&mut scenario);
    assert_eq!(list_launched_jobs(&scenario), ["b.tick"]);
    scenario.run_leader_iteration(Vec::new());
    assert_eq!(list_launched_jobs(&scenario), ["b.tick", "a.tick", "b.downstream"]);
}

#[test]
fn starts_deferred_rerun_that_is_resolved_after_restore() {
    let mut scenario = start_wide_rerun();
    scenario.replica.state.restore_from_backup(create_timestamp(1));
    scenario.restart_from_snapshot();
    let attempt_count = count_open_attempts(&scenario);
    let launch = LaunchName::from_schedule(parse_job_name("a.wide"), create_timestamp(-1));
    let request = ChangeRequest::Resolve(launch, ResolveScope::default(), OperatorVerdict::Rerun);
    scenario.submit_request(request).unwrap();
    assert_eq!(count_open_attempts(&scenario), attempt_count + WIDE_TASK_COUNT);
}

#[test]
fn charges_each_large_definition_once_while_its_runs_are_open() {
    const SCRIPT_BYTES: u64 = 100_000;
    let create_spec = |character: &str| {
        let command = TaskCommand::Script(character.repeat(SCRIPT_BYTES as usize).into());
        let task = TaskSpec::new("main".parse().unwrap(), ProcessSpec::new(command));
        JobSpec { pipeline: Some(Arc::new(Pipeline::new(vec![task]))), ..JobSpec::default() }
    };
    let get_team_bytes = |scenario: &ReplicaFixture| {
        let team = Team::from_job(&parse_job_name("a.job"));
        scenario.get_state().engine.get_memory_usage().get_team_bytes(&team)
    };
    let mut scenario = ReplicaFixture::new([]);
    let definition_counts = ["x", "x", "y", "x", "z"].map(|character| {
        scenario.apply_edits(vec![create_put_edit("a.job", create_spec(character))]).unwrap();
        scenario.submit_request(create_trigger("a.job")).unwrap();
        get_team_bytes(&scenario) / SCRIPT_BYTES
    });
    assert_eq!(definition_counts, [1, 1, 2, 2, 3]);
    let team_bytes = get_team_bytes(&scenario);
    scenario.restart_from_snapshot();
    assert_eq!(get_team_bytes(&scenario), team_bytes);
    let removal = DefinitionEdit::Job(TimetableEdit::Remove(parse_job_name("a.job")));
    scenario.apply_edits(vec![removal]).unwrap();
    assert_eq!(get_team_bytes(&scenario), 0);
}

#[test]
fn finishes_pending_edits_before_change_or_restore() {
    let count_paused_jobs = |scenario: &ReplicaFixture| {
        scenario.get_state().timetable.iter_jobs().filter(|job| job.is_paused()).count()
    };
    let mut scenario = ReplicaFixture::new([]);
    commit_large_apply(&mut scenario, create_large_edits());
    let mut restored_state = scenario.get_state().clone();
    restored_state.restore_from_backup(create_timestamp(1));
    assert_eq!(restored_state.count_restored_jobs().into_values().sum::<usize>(), LARGE_JOB_COUNT);

    let outcome = scenario.submit_request(ChangeRequest::Pause(JobSelection::All(None)));
    assert_eq!(outcome, Ok(ChangeOutcome::Changed(LARGE_JOB_COUNT)));
    assert_eq!(count_paused_jobs(&scenario), MAX_EDITS_PER_ENTRY);
    finish_pending_edits(&mut scenario);
    assert_eq!(count_paused_jobs(&scenario), LARGE_JOB_COUNT);

    let outcome = scenario.submit_request(ChangeRequest::Resume(JobSelection::All(None)));
    assert_eq!(outcome, Ok(ChangeOutcome::Changed(LARGE_JOB_COUNT)));
    finish_pending_edits(&mut scenario);
    assert_eq!(count_paused_jobs(&scenario), 0);
}

#[test]
fn cancels_waiting_run_when_its_removal_commits() {
    let mut scenario = ReplicaFixture::new([("a.last", create_task_spec())]);
    scenario.submit_request(create_trigger("a.last")).unwrap();
    let mut edits = create_large_edits();
    edits.push(DefinitionEdit::Job(TimetableEdit::Remove(parse_job_name("a.last"))));
    commit_large_apply(&mut scenario, edits);
    assert!(scenario.get_state().timetable.get_job(&parse_job_name("a.last")).is_some());
    assert_eq!(scenario.get_state().engine.list_open_runs().count(), 0);
}

#[test]
fn opens_all_runs_of_large_rerun_and_starts_them_over_several_entries() {
    let mut scenario = start_wide_rerun();
    assert_eq!(scenario.get_state().engine.count_runs(RunState::Queued), WIDE_RUN_COUNT);
    scenario.restart_from_snapshot();
    let started_counts = [(); 5].map(|()| {
        let started_count = count_open_attempts(&scenario) / WIDE_TASK_COUNT;
        scenario.run_leader_iteration(Vec::new());
        started_count
    });
    assert_eq!(started_counts, [2, 4, 6, 7, 7]);
}

#[test]
fn leases_only_other_team_while_large_cancel_is_deferred() {
    let mut scenario = start_wide_rerun();
    scenario.advance_clock_to(3);
    scenario.submit_request(create_trigger("b.job")).unwrap();
    let removal = DefinitionEdit::Job(TimetableEdit::Remove(parse_job_name("a.wide")));
    scenario.apply_edits(vec![removal]).unwrap();
    assert_eq!(count_open_attempts(&scenario), 5 * WIDE_TASK_COUNT + 1);

    scenario.restart_from_snapshot();
    let heartbeat = scenario.create_heartbeat();
    let heartbeat = stagger_model::work::Heartbeat { slots: 8, free_slots: 8, ..heartbeat };
    let assignments = scenario.request_lease_reply(heartbeat).assignments;
    assert_eq!(
        Vec::from_iter(assignments.iter().map(|assignment| assignment.launch.job.as_str())),
        ["b.job"]
    );
    assert_eq!(count_open_attempts(&scenario), 3 * WIDE_TASK_COUNT + 1);

    scenario.advance_clock_to(5);
    let is_cancelled_run = |event: &&HistoryEvent| matches!(event, HistoryEvent::Run(run) if run.state == RunState::Cancelled);
    assert_eq!(scenario.events.iter().filter(is_cancelled_run).count(), WIDE_RUN_COUNT);
    assert_eq!(count_open_attempts(&scenario), 1);
}

#[test]
fn launches_other_team_in_first_entry_of_catch_up() {
    let mut timing = create_scheduled_spec().timing;
    timing.schedules = ["* * * * * *".into()].into();
    let late_spec = JobSpec { timing, max_backlog: 10_000, ..JobSpec::default() };
    let mut scenario = ReplicaFixture::new([("a.late", late_spec.clone()), ("a.later", late_spec)]);
    scenario.inputs.blocker = Some(crate::LaunchBlockReason::Standby);
    scenario.inputs.now = create_timestamp(60_000 - 1);
    scenario.apply_edits(vec![create_put_edit("b.tick", create_scheduled_spec())]).unwrap();
    (scenario.inputs.blocker, scenario.inputs.now) = (None, create_timestamp(60_000));

    scenario.run_leader_iteration(Vec::new());
    assert_eq!(list_launched_jobs(&scenario).last(), Some(&"b.tick"));
    // The catch-up waits for the publisher, and does not fill the outbox.
    (0..10).for_each(|_| drop(scenario.run_leader_iteration(Vec::new())));
    assert_eq!(scenario.get_state().outbox.len(), 2_048 + 1 + 2 * 4_096);
}

#[test]
fn limits_catch_up_entry_by_task_count() {
    let timing = create_scheduled_spec().timing;
    let mut scenario = ReplicaFixture::new([("a.wide", JobSpec { timing, ..create_wide_spec() })]);
    scenario.inputs.now = create_timestamp(5 * 60);
    let launch_counts = [(); 3].map(|()| {
        scenario.run_leader_iteration(Vec::new());
        scenario.get_state().outbox.len()
    });
    assert_eq!(launch_counts, [2, 4, 5]);
    assert_eq!(scenario.list_launch_times(), [60, 120, 180, 240, 300]);
}
