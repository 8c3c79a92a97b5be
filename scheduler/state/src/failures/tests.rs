use std::time::Duration;

use stagger_model::{
    AlertKind, CatchupPolicy, DataInterval, Destination, HistoryEvent, JobSpec, LaunchName,
    NotifyRule, OpenRowSource, OverlapPolicy, RunWindow,
};
use stagger_timetable::TimetableEdit;

use super::FailureSelection;
use super::store::{MAX_RANGES_PER_JOB, MAX_RANGES_PER_TEAM};
use crate::tests::scenario::*;
use crate::{
    BackfillSpec, ChangeOutcome, ChangeRequest, DefinitionEdit, JobSelection, ReprocessSpec,
    TaskSelection,
};

fn create_minutely_spec() -> JobSpec {
    JobSpec { pipeline: create_task_spec().pipeline, ..create_scheduled_spec() }
}

fn create_launch(minute: i64) -> LaunchName {
    LaunchName::from_schedule(parse_job_name("job"), create_timestamp(60 * minute))
}

/// Formats each row as `OUTCOME FIRST..LAST xCOUNT`, with times in minutes.
fn list_failures(scenario: &ReplicaFixture) -> Vec<String> {
    let rows = scenario.get_state().iter_failures(None).map(|row| {
        let [first, last] = [row.launch.scheduled_at, row.last_scheduled_at]
            .map(|time| time.get_duration_since(create_timestamp(0)).as_secs_f64() / 60.0);
        format!("{} {first}..{last} x{}", row.outcome, row.time_count.unwrap_or(0))
    });
    rows.collect()
}

/// Runs the launch of each minute from 1 with the next of `exit_codes`.
fn run_minutes(scenario: &mut ReplicaFixture, exit_codes: impl IntoIterator<Item = i32>) {
    for (minute, exit_code) in (1..).zip(exit_codes) {
        scenario.advance_clock_to(60 * minute);
        scenario.run_attempt(exit_code);
    }
}

fn create_backfill(minute: i64) -> BackfillSpec {
    let interval =
        DataInterval { start: create_timestamp(60 * (minute - 1)), utc_offset_seconds: 0 };
    let times = [(create_timestamp(60 * minute), RunWindow { interval, upstream: Vec::new() })];
    let (job, params) = (parse_job_name("job"), Default::default());
    BackfillSpec { job, times: times.into(), parallelism: None, params }
}

fn acknowledge_launch(scenario: &mut ReplicaFixture, launch: LaunchName) -> ChangeResult {
    let selection = scenario.get_state().select_failures(launch, None);
    scenario.submit_request(ChangeRequest::Acknowledge(selection, None))
}

#[test]
fn lists_failed_times_until_backfilled_or_acknowledged() {
    let mut scenario = ReplicaFixture::new([("job", create_minutely_spec())]);
    run_minutes(&mut scenario, [1, 1, 1, 1, 1, 0]);
    assert_eq!(list_failures(&scenario), ["failed 1..5 x5"]);

    scenario.submit_request(ChangeRequest::Backfill(create_backfill(2))).unwrap();
    scenario.run_attempt(0);
    for expected_count in [1, 0] {
        let outcome = acknowledge_launch(&mut scenario, create_launch(4));
        assert_eq!(outcome, Ok(ChangeOutcome::Changed(expected_count)));
    }
    // This backfill selects no task, and so succeeds without producing the data.
    let selection = Some(TaskSelection { tasks: Vec::new(), initial_states: Vec::new() });
    let (backfill, awaiting_tasks) = (create_backfill(3), Vec::new());
    let spec = ReprocessSpec { backfill, selection, downstream: None, awaiting_tasks };
    scenario.submit_request(ChangeRequest::Reprocess(spec.into())).unwrap();
    scenario.restart_from_snapshot();
    assert_eq!(list_failures(&scenario), ["failed 1..1 x1", "failed 3..3 x1", "failed 5..5 x1"]);

    let removal = DefinitionEdit::Job(TimetableEdit::Remove(parse_job_name("job")));
    scenario.apply_edits(vec![removal]).unwrap();
    assert_eq!(scenario.get_state().failures, Default::default());
}

#[test]
fn lists_overlap_skips_and_cancelled_run_but_no_pause() {
    let spec = JobSpec { overlap: OverlapPolicy::Skip, ..create_minutely_spec() };
    let mut scenario = ReplicaFixture::new([("job", spec)]);
    scenario.advance_clock_to(180);
    scenario.submit_request(ChangeRequest::Cancel(create_launch(1))).unwrap();
    scenario.submit_request(ChangeRequest::Pause(JobSelection::All(None))).unwrap();
    scenario.advance_clock_to(300);
    scenario.submit_request(ChangeRequest::Resume(JobSelection::All(None))).unwrap();
    scenario.advance_clock_to(360);
    assert_eq!(list_failures(&scenario), ["cancelled 1..1 x1", "missed 2..3 x2"]);
}

#[test]
fn resolves_late_time_of_job_without_tasks_by_backfill() {
    let (catchup, grace) = (CatchupPolicy::None, Duration::from_secs(5));
    let spec = JobSpec { catchup, grace, ..create_scheduled_spec() };
    let mut scenario = ReplicaFixture::new([("job", spec)]);
    scenario.block_launches_until(200);
    scenario.advance_clock_to(240);
    assert_eq!(list_failures(&scenario), ["missed 1..3 x3"]);
    scenario.submit_request(ChangeRequest::Backfill(create_backfill(1))).unwrap();
    assert_eq!(list_failures(&scenario), ["missed 2..3 x2"]);
}

#[test]
fn recovers_incident_when_last_failure_is_acknowledged() {
    let rule = NotifyRule {
        destination: Destination {
            address: "http://127.0.0.1/".into(),
            format: stagger_model::NotificationFormat::Json,
        },
        on: [AlertKind::Failure, AlertKind::Recovered].into(),
    };
    let spec = JobSpec { notify: [rule].into(), ..create_minutely_spec() };
    let mut scenario = ReplicaFixture::new([("job", spec)]);
    run_minutes(&mut scenario, [1, 1, 0]);
    for (minute, expected) in [(2, &[][..]), (1, &["acknowledged by test"][..])] {
        acknowledge_launch(&mut scenario, create_launch(minute)).unwrap();
        let recoveries = scenario.events.iter().filter_map(|event| match event {
            HistoryEvent::Alert(alert) if alert.kind == AlertKind::Recovered => {
                Some(alert.message.to_string())
            }
            _ => None,
        });
        assert_eq!(Vec::from_iter(recoveries), expected);
    }
}

#[test]
fn merges_oldest_failures_at_limits_of_job_and_team() {
    let mut scenario = ReplicaFixture::new([("job", create_task_spec())]);
    let fail_triggered_run = |scenario: &mut ReplicaFixture| {
        scenario.submit_request(create_trigger("job")).unwrap();
        scenario.run_attempt(1);
        list_failures(scenario)
    };
    let rows = (0..=MAX_RANGES_PER_JOB).fold(Vec::new(), |_, _| fail_triggered_run(&mut scenario));
    assert_eq!(rows.len(), MAX_RANGES_PER_JOB);
    assert_eq!(rows[..2], ["merged 0..0 x2", "failed 0..0 x1"]);

    scenario.replica.state.failures.set_team_count(MAX_RANGES_PER_TEAM);
    assert_eq!(fail_triggered_run(&mut scenario), ["merged 0..0 x102"]);
    let request = ChangeRequest::Acknowledge(FailureSelection::Job(parse_job_name("job")), None);
    assert_eq!(scenario.submit_request(request), Ok(ChangeOutcome::Changed(1)));
    assert_eq!(list_failures(&scenario), [""; 0]);
}
