//! Tests which runs a rerun selects and excludes.

use std::assert_matches;
use std::time::Duration;

use expect_test::expect;
use stagger_model::{HistoryEvent, LaunchName, RunRow, RunState};
use stagger_operations::{OperationError, RerunRequest};
use stagger_state::ChangeRequest;

use crate::cluster::{
    ClusterFixture, HOURLY_JOB, assert_error, build_hourly_backfill_request,
    build_launch_rerun_request, build_missing_backfill_request, build_state_rerun_request,
    format_rerun, parse_hour, parse_launch,
};

const TWO_TEAMS: &str = "
pools: { db: { slots: 10 } }
jobs:
  a.x: { schedule: '0 * * * *', tasks: { pooled: { run: work, pool: db }, plain: { run: work } } }
  b.x: { schedule: '0 * * * *', run: work }";

fn format_selected_runs(cluster: &ClusterFixture, request: RerunRequest) -> String {
    format_rerun(&cluster.plan_rerun(&request).unwrap().response)
}

/// Records one try for each of `run_count` scheduled times of job `a`, which precede the start of the clock.
fn record_runs(cluster: &mut ClusterFixture, run_count: u64, try_number: u32, state: RunState) {
    let create_event = |index| {
        let time = parse_hour("00") - Duration::from_hours(index);
        HistoryEvent::Run(Box::new(RunRow {
            launch: LaunchName::from_schedule("a".parse().unwrap(), time),
            try_number,
            state,
            interval_start: time - Duration::from_hours(1),
            date: "2026-01-01".parse().unwrap(),
            params: Default::default(),
            message: None,
            queued_at: time,
            started_at: Some(time),
            finished_at: Some(time),
            reason: None,
        }))
    };
    cluster.history.record_events(cluster.now, &Vec::from_iter((0..run_count).map(create_event)));
}

#[test]
fn filters_by_job_date_time_and_pool() {
    let mut cluster = ClusterFixture::new(TWO_TEAMS);
    cluster.simulate_hour("01", &["pooled", "b.x"]);
    cluster.simulate_hour("02", &["plain"]);
    let failed = build_state_rerun_request("failed");
    assert_eq!(
        format_selected_runs(&cluster, failed.clone()),
        "a.x@01(pooled), b.x@01(main), a.x@02(plain)"
    );
    let request =
        RerunRequest { job: "b.x".parse().ok(), date: "2027-01-01".parse().ok(), ..failed.clone() };
    assert_eq!(format_selected_runs(&cluster, request), "b.x@01(main)");
    let request = RerunRequest { since: Some(parse_hour("02")), ..failed.clone() };
    assert_eq!(format_selected_runs(&cluster, request), "a.x@02(plain)");
    let request = RerunRequest { pool: "db".parse().ok(), ..failed.clone() };
    assert_eq!(format_selected_runs(&cluster, request), "a.x@01(pooled)");
    let request = RerunRequest { date: "2027-01-02".parse().ok(), ..failed };
    assert_error(
        cluster.plan_rerun(&request),
        expect![
            "NotFound: no run matches the filters, which apply only to the latest try of each run: list runs with `stagger runs`, or use `stagger backfill` for a scheduled time that has no run"
        ],
    );
}

#[test]
fn selects_only_runs_of_team() {
    let mut cluster = ClusterFixture::new(TWO_TEAMS);
    cluster.simulate_hour("01", &["@"]);
    let plan = cluster.plan_team_rerun(&build_state_rerun_request("failed"), "b").unwrap();
    assert_eq!(format_rerun(&plan.response), "b.x@01(main)");
    assert_error(
        cluster.plan_team_rerun(&build_launch_rerun_request("a.x@01"), "b"),
        expect![
            "NotFound: no run matches the filters, which apply only to the latest try of each run: list runs with `stagger runs`, or use `stagger backfill` for a scheduled time that has no run"
        ],
    );
}

#[test]
fn selects_only_latest_try_of_each_occurrence() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    for hour in ["01", "02", "03", "04"] {
        cluster.simulate_hour(hour, &["@"]);
    }
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    cluster.start_backfill("a", &build_hourly_backfill_request("02", "03"));
    cluster.run_tasks(&["@03"]);
    assert_eq!(
        format_selected_runs(&cluster, build_state_rerun_request("failed")),
        "a@03.b1(main), a@04(main)"
    );
}

#[test]
fn selects_highest_try_after_clock_rollback() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    cluster.simulate_hour("01", &["@"]);
    cluster.now = cluster.now - Duration::from_mins(10);
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(cluster.run_tasks(&[]), "a@01/main'");
    assert_matches!(
        cluster.plan_rerun(&build_state_rerun_request("failed")),
        Err(OperationError::NoMatchingRun)
    );
    assert_eq!(cluster.start_backfill("a", &build_missing_backfill_request("01", "01")).times, []);
}

#[test]
fn repeats_superseded_launch_only_if_requested() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    cluster.simulate_hour("01", &["@"]);
    cluster.start_backfill("a", &build_hourly_backfill_request("01", "01"));
    assert_error(
        cluster.plan_rerun(&build_launch_rerun_request("a@01")),
        expect![
            "Conflict: the scheduled time of a@01 is pending in a backfill or has an open run: wait for the backfill or run to finish, or use `stagger cancel`"
        ],
    );
    cluster.run_tasks(&[]);
    assert_error(
        cluster.plan_rerun(&build_launch_rerun_request("a@01")),
        expect![
            "Conflict: the scheduled time of a@01 has since succeeded as a@01.b1: pass --all or --task to rerun a@01"
        ],
    );
    assert_eq!(
        cluster.start_rerun(&RerunRequest { all: true, ..build_launch_rerun_request("a@01") }),
        "a@01(main)"
    );
}

#[test]
fn excludes_open_runs() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    cluster.advance_clock("01");
    assert_error(
        cluster.plan_rerun(&build_launch_rerun_request("a@01")),
        expect![
            "Conflict: no task of a@01 has failed, and the run is still open: wait for the run to finish, or select a finished task"
        ],
    );
    cluster.simulate_lost_attempts();
    assert_error(
        cluster.plan_rerun(&build_launch_rerun_request("a@01")),
        expect!["Conflict: cannot rerun a@01 in state unknown: use `stagger resolve`"],
    );
}

#[test]
fn reports_excluded_runs_and_reopens_others() {
    let mut cluster = ClusterFixture::new(TWO_TEAMS);
    cluster.simulate_hour("01", &["@"]);
    cluster.apply_file("jobs: { a.x: { schedule: '0 * * * *' } }");
    expect!["b.x@01(main), job a.x has been removed, or no longer has tasks: define the job with tasks, and run `stagger apply`"]
        .assert_eq(&cluster.start_rerun(&build_state_rerun_request("failed")));
}

#[test]
fn limits_selected_runs_but_not_superseded_candidates() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    record_runs(&mut cluster, 50_001, 1, RunState::Failed);
    assert_error(
        cluster.plan_rerun(&build_state_rerun_request("failed")).map(drop),
        expect![
            "InvalidInput: the rerun selects at least 50000 runs, which exceeds the limit of 10000 runs: narrow --since or --date"
        ],
    );
    record_runs(&mut cluster, 50_000, 2, RunState::Succeeded);
    assert_eq!(
        cluster.plan_rerun(&build_state_rerun_request("failed")).unwrap().response.runs.len(),
        1
    );
}

#[test]
fn rejects_invalid_options() {
    let cluster = ClusterFixture::new(HOURLY_JOB);
    let request = RerunRequest { job: "a".parse().ok(), ..RerunRequest::default() };
    assert_error(
        cluster.plan_rerun(&request),
        expect![
            "InvalidInput: no runs selected: specify `launch`, `state`, or `job` or `team` with `date`, `from`, `to`, `since` or `launches`"
        ],
    );
    let request =
        RerunRequest { all: true, mark_succeeded: true, ..build_launch_rerun_request("a@01") };
    assert_error(
        cluster.plan_rerun(&request),
        expect![
            "InvalidInput: `mark_succeeded` cannot be combined with `all`: specify only one of the two options"
        ],
    );
}

#[test]
fn selects_failure_whose_rerun_was_cancelled() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    cluster.simulate_hour("01", &["a"]);
    cluster.start_rerun(&build_state_rerun_request("failed"));
    cluster.commit_request(ChangeRequest::Cancel(parse_launch("a@01"))).unwrap();
    assert_eq!(cluster.start_rerun(&build_state_rerun_request("failed")), "a@01(main)");
}
