use stagger_model::{
    BackfillRow, BackfillState, HistoryEvent, ItemSource, JobSpec, OpenRowSource, Pipeline,
    RunWindow, TaskItems, TaskSpec,
};
use stagger_timetable::TimetableEdit;

use super::scenario::*;
use crate::{BackfillSpec, ChangeRequest, CommandError, DefinitionEdit, JobSelection};

const TIMES: [i64; 3] = [-180, -120, -60];

fn start_backfill(parallelism: Option<u32>) -> ReplicaFixture {
    let mut scenario = ReplicaFixture::new([("job", create_task_spec())]);
    let times = TIMES.map(|seconds| (create_timestamp(seconds), RunWindow::default())).into();
    let backfill =
        BackfillSpec { job: parse_job_name("job"), times, parallelism, params: Default::default() };
    scenario.submit_request(ChangeRequest::Backfill(backfill)).unwrap();
    scenario
}

#[test]
fn launches_occurrences_in_order_within_parallelism() {
    let mut scenario = start_backfill(Some(2));
    assert_eq!(scenario.list_launch_times(), TIMES[..2]);
    assert_eq!(
        scenario.get_state().list_active_scheduled_times(&parse_job_name("job")),
        TIMES.map(create_timestamp).into()
    );

    [0, 1, 0].into_iter().for_each(|exit_code| scenario.run_attempt(exit_code));
    assert_eq!(scenario.list_launch_times(), TIMES);
    let backfill = &scenario.get_state().backfills[&1];
    assert_eq!(
        (backfill.is_finished(), backfill.succeeded_count, backfill.failed_count),
        (true, 2, 1)
    );
}

#[test]
fn cancels_open_runs_and_pending_launches() {
    let mut scenario = start_backfill(None);
    scenario.submit_request(ChangeRequest::CancelBackfills(parse_job_name("job"))).unwrap();
    assert_eq!(scenario.list_launch_times(), TIMES[..1]);
    let backfill = &scenario.get_state().backfills[&1];
    assert_eq!((backfill.is_finished(), backfill.cancelled_count), (true, 3));
}

fn build_backfill_request(job: &str, time_count: i64, parallelism: u32) -> ChangeRequest {
    let times = (-time_count..0).map(|index| (create_timestamp(60 * index), RunWindow::default()));
    let (job, times, parallelism) = (parse_job_name(job), times.collect(), Some(parallelism));
    ChangeRequest::Backfill(BackfillSpec { job, times, parallelism, params: Default::default() })
}

/// Lists the rows of the table `backfills`, in order of number.
fn list_rows(scenario: &ReplicaFixture) -> Vec<BackfillRow> {
    let finalized_rows = scenario.events.iter().filter_map(|event| match event {
        HistoryEvent::Backfill(row) => Some(BackfillRow::clone(row)),
        _ => None,
    });
    let mut rows = Vec::from_iter(finalized_rows.chain(scenario.get_state().iter_backfills()));
    rows.sort_by_key(|row| row.number);
    rows
}

fn list_states(scenario: &ReplicaFixture) -> Vec<BackfillState> {
    list_rows(scenario).iter().map(|row| row.state).collect()
}

#[test]
fn cancels_one_backfill_with_or_without_its_open_runs() {
    use BackfillState::{Cancelled, Cancelling, Paused, Running};
    let mut scenario = ReplicaFixture::new([("job", create_task_spec())]);
    for _ in 0..3 {
        scenario.submit_request(build_backfill_request("job", 3, 1)).unwrap();
    }
    let build_cancel =
        |number, keeps_open_runs| ChangeRequest::CancelBackfill { number, keeps_open_runs };
    scenario.submit_request(build_cancel(1, true)).unwrap();
    scenario.submit_request(build_cancel(2, false)).unwrap();
    assert_eq!(list_states(&scenario), [Cancelling, Cancelled, Running]);
    assert_eq!(
        scenario.submit_request(build_cancel(2, false)),
        Err(CommandError::BackfillFinished(2))
    );

    scenario.restart_from_snapshot();
    scenario.advance_clock_to(5);
    scenario.run_attempt(0);
    scenario.submit_request(ChangeRequest::Pause(JobSelection::All(None))).unwrap();
    assert_eq!(list_states(&scenario), [Cancelled, Cancelled, Paused]);
    let row = list_rows(&scenario).remove(0);
    assert_eq!((row.succeeded_count, row.cancelled_count), (1, 2));
    assert_eq!([row.started_by, row.cancelled_by], [Some("test".into()), Some("test".into())]);
    assert_eq!(
        [row.first_scheduled_at, row.last_scheduled_at, row.started_at, row.finished_at],
        [-180, -60, 0, 5].map(|seconds| Some(create_timestamp(seconds)))
    );
}

#[test]
fn reports_stopped_backfill_as_cancelled_although_its_last_run_fails() {
    let mut scenario = ReplicaFixture::new([("job", create_task_spec())]);
    for _ in 0..2 {
        scenario.submit_request(build_backfill_request("job", 1, 1)).unwrap();
    }
    let request = ChangeRequest::CancelBackfill { number: 1, keeps_open_runs: true };
    scenario.submit_request(request).unwrap();
    scenario.run_attempt(1);
    scenario.run_attempt(1);
    assert_eq!(list_states(&scenario), [BackfillState::Cancelled, BackfillState::Failed]);
}

#[test]
fn has_one_consistent_row_for_each_backfill_after_every_sequence() {
    // Each sequence of four of the six steps.
    for sequence in 0..6_u32.pow(4) {
        let mut scenario =
            ReplicaFixture::new([("job", create_task_spec()), ("plain", JobSpec::default())]);
        for step in (0..4).map(|index| sequence / 6_u32.pow(index) % 6) {
            let request = match step {
                0 => build_backfill_request("job", 2, 1),
                1 => build_backfill_request("plain", 2, 2),
                2 => ChangeRequest::CancelBackfill { number: 1, keeps_open_runs: true },
                3 => ChangeRequest::CancelBackfills(parse_job_name("job")),
                _ => {
                    if scenario.get_state().engine.list_open_runs().next().is_some() {
                        scenario.run_attempt(step as i32 - 4);
                    }
                    ChangeRequest::Checkpoint
                }
            };
            scenario.submit_request(request).ok();
            let (rows, backfills) = (list_rows(&scenario), &scenario.get_state().backfills);
            assert!(rows.iter().map(|row| &row.number).eq(backfills.keys()), "{rows:?}");
            for row in rows {
                let unfinished_count = row.pending_count + row.open_count;
                let finished_count = row.succeeded_count + row.failed_count + row.cancelled_count;
                assert_eq!(unfinished_count + finished_count, row.total_count, "{row:?}");
                assert_eq!(row.finished_at.is_some(), unfinished_count == 0, "{row:?}");
                assert_eq!(
                    row.state == BackfillState::Succeeded,
                    row.succeeded_count == 2,
                    "{row:?}"
                );
                assert_eq!(scenario.get_state().get_backfill_row(row.number), Some(row));
            }
        }
    }
}

#[test]
fn discards_pending_launches_after_job_is_removed_and_recreated() {
    let mut scenario = start_backfill(None);
    scenario
        .apply_edits(vec![DefinitionEdit::Job(TimetableEdit::Remove(parse_job_name("job")))])
        .unwrap();
    scenario.apply_edits(vec![create_put_edit("job", create_task_spec())]).unwrap();
    assert_eq!(scenario.list_launch_times(), TIMES[..1]);
    assert!(
        !scenario
            .get_state()
            .list_active_scheduled_times(&parse_job_name("job"))
            .contains(&create_timestamp(TIMES[1]))
    );
}

/// Returns a job whose runs have 2,500 tasks without items, and therefore close in the entry that opens them.
fn create_wide_spec() -> JobSpec {
    let template = create_task_spec().pipeline.unwrap().tasks[0].clone();
    let tasks = (0..2_500).map(|index| TaskSpec {
        name: format!("task{index}").parse().unwrap(),
        for_each: Some(ItemSource::Fixed(TaskItems::Count(0))),
        ..template.clone()
    });
    JobSpec { pipeline: Some(Pipeline::new(tasks.collect()).into()), ..JobSpec::default() }
}

#[test]
fn bounds_tasks_per_entry_and_alternates_teams() {
    let mut scenario =
        ReplicaFixture::new([("a.wide", create_wide_spec()), ("b.plain", JobSpec::default())]);
    let mut start_backfill = |job| {
        let times = (-100..0).map(|index| (create_timestamp(60 * index), RunWindow::default()));
        let (job, times) = (parse_job_name(job), times.collect());
        let backfill = BackfillSpec { job, times, parallelism: None, params: Default::default() };
        scenario.submit_request(ChangeRequest::Backfill(backfill)).unwrap();
        Vec::from_iter(
            scenario.get_state().backfills.values().map(|backfill| backfill.succeeded_count),
        )
    };
    assert_eq!(start_backfill("a.wide"), [2]);
    // The next entry closes two more wide runs. The other team's launches have no tasks, and do not wait for them.
    assert_eq!(start_backfill("b.plain"), [4, 100]);
}
