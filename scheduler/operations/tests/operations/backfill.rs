use std::assert_matches;

use expect_test::expect;
use stagger_model::RunParameters;
use stagger_operations::{
    BackfillRequest, MissingUpstream, PlanEffect, TriggerRequest, describe_missing_run,
    plan_cancel_backfills,
};
use stagger_state::{ChangeRequest, CommandError};

use crate::cluster::{
    ClusterFixture, HOURLY_JOB, assert_error, build_hourly_backfill_request,
    build_missing_backfill_request, format_scheduled_times, parse_hour, parse_launch,
};

pub const CHECKED_JOB: &str =
    "jobs: { a: { schedule: '0 * * * *', run: work, check_done: check } }";

/// `a@01` and `a@03` succeed, and `a@02` fails.
fn create_cluster(job_file: &str) -> ClusterFixture {
    let mut cluster = ClusterFixture::new(job_file);
    for hour in ["01", "02", "03"] {
        cluster.simulate_hour(hour, &["@02"]);
    }
    cluster
}

pub fn build_range_backfill_request(from: &str, to: &str) -> BackfillRequest {
    BackfillRequest { from: from.into(), to: to.into(), ..BackfillRequest::default() }
}

#[test]
fn runs_all_past_occurrences_and_counts_repeated_launches() {
    let mut cluster = create_cluster(HOURLY_JOB);
    let response = cluster.start_backfill("a", &build_hourly_backfill_request("01", "09"));
    assert_eq!(
        (format_scheduled_times(&response.times), response.repeated),
        ("01 02 03".into(), 2)
    );
    assert_eq!(cluster.run_tasks(&[]), "a@01.b1/main a@02.b1/main a@03.b1/main");
}

#[test]
fn selects_dates_by_interval_start() {
    let cluster = ClusterFixture::new("jobs: { a: { schedule: '0 0 * * *', run: work } }");
    let response = cluster
        .plan_backfill("a", &build_range_backfill_request("2026-12-01", "2026-12-02"))
        .unwrap()
        .response;
    assert_eq!(format_scheduled_times(&response.times), "2026-12-02T00 2026-12-03T00");
    assert_eq!(response.dates.unwrap().map(|date| date.to_string()), ["2026-12-01", "2026-12-02"]);
}

#[test]
fn reports_same_dates_in_preview_and_row_with_and_without_tasks() {
    for task in [", run: work", ""] {
        let mut cluster = ClusterFixture::new(&format!(
            "jobs: {{ a: {{ schedule: '0 0 * * *', timezone: Asia/Tokyo{task} }} }}"
        ));
        let request = build_range_backfill_request("2026-12-01", "2026-12-03");
        let dates = cluster.start_backfill("a", &request).time_dates;
        assert_eq!(format!("{dates:?}"), "[2026-12-01, 2026-12-02, 2026-12-03]");
        let row = cluster.get_state().get_backfill_row(1).unwrap();
        assert_eq!((row.first_date, row.last_date), (Some(dates[0]), Some(dates[2])));
    }
}

#[test]
fn rejects_digest_of_outdated_preview() {
    for missing in [true, false] {
        let mut cluster = create_cluster(HOURLY_JOB);
        let request = BackfillRequest { missing, ..build_hourly_backfill_request("01", "03") };
        let expected_digest = Some(cluster.plan_backfill("a", &request).unwrap().response.digest);
        let request = BackfillRequest { expected_digest, ..request };
        assert_matches!(
            cluster.plan_backfill("a", &request).unwrap().effect,
            PlanEffect::Request(..)
        );

        cluster.start_backfill("a", &build_hourly_backfill_request("02", "02"));
        assert_matches!(
            cluster.plan_backfill("a", &request).err(),
            Some(stagger_operations::OperationError::OutdatedBackfillPreview)
        );
    }
}

#[test]
fn selects_missing_occurrences_by_latest_try() {
    let mut cluster = create_cluster(HOURLY_JOB);
    cluster.start_backfill("a", &build_hourly_backfill_request("03", "03"));
    cluster.run_tasks(&["@03"]);
    let request = build_missing_backfill_request("00", "03");
    assert_eq!(format_scheduled_times(&cluster.start_backfill("a", &request).times), "00 02 03");
    cluster.run_tasks(&[]);
    assert_matches!(cluster.plan_backfill("a", &request).unwrap().effect, PlanEffect::None);
}

#[test]
fn starts_interval_of_missing_occurrence_at_previous_occurrence() {
    let plan =
        create_cluster(HOURLY_JOB).plan_backfill("a", &build_missing_backfill_request("00", "03"));
    let PlanEffect::Request(request, _) = plan.unwrap().effect else { panic!() };
    let ChangeRequest::Backfill(backfill) = *request else { panic!() };
    let (time, window) = &backfill.times[1];
    assert_eq!((window.interval.start, *time), (parse_hour("01"), parse_hour("02")));
}

#[test]
fn ignores_triggered_run_at_scheduled_time() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    cluster.now = parse_hour("01") - std::time::Duration::from_secs(1);
    assert_eq!(cluster.trigger_job("a", &TriggerRequest::default()), parse_launch("a@01.t1"));
    cluster.simulate_hour("01", &["@01/"]);
    let response = cluster.start_backfill("a", &build_missing_backfill_request("01", "01"));
    assert_eq!(format_scheduled_times(&response.times), "01");
}

#[test]
fn counts_launches_of_job_without_tasks_as_successes() {
    let mut cluster = create_cluster("jobs: { a: { schedule: '0 * * * *' } }");
    let response = cluster.start_backfill("a", &build_missing_backfill_request("00", "03"));
    assert_eq!(format_scheduled_times(&response.times), "00");
}

#[test]
fn reports_active_occurrences_and_unknown_launches() {
    let mut cluster = create_cluster(HOURLY_JOB);
    cluster.advance_clock("04");
    cluster.simulate_lost_attempts();
    cluster.start_backfill("a", &build_hourly_backfill_request("01", "02"));
    let response = cluster.start_backfill("a", &build_missing_backfill_request("00", "04"));
    assert_eq!(format_scheduled_times(&response.times), "00");
    assert_eq!(format_scheduled_times(&response.active_times), "01 02 04");
    assert_eq!(response.unknown_launches, [parse_launch("a@04")]);
}

#[test]
fn does_not_repeat_work_with_check_done() {
    let mut cluster = create_cluster(CHECKED_JOB);
    assert_error(
        cluster.plan_backfill("a", &build_hourly_backfill_request("01", "03")),
        expect![
            "Conflict: cannot backfill a: 2 of the scheduled times have succeeded or are in progress, and a job with `check_done` must not repeat work; pass --missing, or use `stagger rerun --all`"
        ],
    );
    assert_eq!(
        format_scheduled_times(
            &cluster.start_backfill("a", &build_hourly_backfill_request("02", "02")).times
        ),
        "02"
    );
}

#[test]
fn has_no_effect_in_dry_run() {
    let request = BackfillRequest { dry_run: true, ..build_hourly_backfill_request("01", "02") };
    let plan = create_cluster(HOURLY_JOB).plan_backfill("a", &request).unwrap();
    assert_matches!(plan.effect, PlanEffect::None);
    assert_eq!(format_scheduled_times(&plan.response.times), "01 02");
}

#[test]
fn conflicts_with_concurrent_backfill() {
    let (mut cluster, request) =
        (create_cluster(HOURLY_JOB), build_missing_backfill_request("01", "03"));
    let plan = cluster.plan_backfill("a", &request).unwrap();
    cluster.start_backfill("a", &request);
    assert_eq!(cluster.commit_effect(plan.effect), Err(CommandError::Conflict));
}

#[test]
fn rejects_invalid_ranges() {
    let cluster = ClusterFixture::new(HOURLY_JOB);
    let plan_range = |from, to| cluster.plan_backfill("a", &build_range_backfill_request(from, to));
    assert_error(
        plan_range("yesterday", "2026-12-01"),
        expect![
            "InvalidInput: `yesterday` is not a time: use the format 2027-01-31, 2027-01-31T09:00 or 2027-01-31T09"
        ],
    );
    assert_error(
        plan_range("2026-12-03", "2026-12-01"),
        expect![
            "InvalidInput: invalid range: `to` (2026-12-01) is before `from` (2026-12-03): swap `from` and `to`"
        ],
    );
    assert_error(
        plan_range("2027-02-01", "2027-02-02"),
        expect![
            "InvalidInput: no past scheduled time has a data date (the start date of its interval) from 2027-02-01 to 2027-02-02: to select by scheduled time, add a time of day, as in 2027-01-31T00:00"
        ],
    );
    assert_error(
        plan_range("2026-12-01T00:10", "2026-12-01T00:20"),
        expect![
            "InvalidInput: the range from 2026-12-01T00:10 to 2026-12-01T00:20 contains no past scheduled time: widen --from and --to"
        ],
    );
    assert_error(
        plan_range("2025-01-01", "2026-12-01"),
        expect![
            "InvalidInput: the range from 2025-01-01 to 2026-12-01 exceeds the limit of 10000 scheduled times: narrow --from and --to"
        ],
    );
}

#[test]
fn rejects_invalid_jobs_and_options() {
    let (cluster, request) = (
        ClusterFixture::new("jobs: { a: { run: work } }"),
        build_hourly_backfill_request("00", "00"),
    );
    assert_error(
        cluster.plan_backfill("a", &request),
        expect!["InvalidInput: cannot backfill a: the job has no schedule; use `stagger trigger`"],
    );
    assert_error(
        cluster.plan_backfill("b", &request),
        expect!["NotFound: job b not found: list jobs with `stagger jobs`"],
    );
    let parallel = Some(0);
    assert_error(
        cluster.plan_backfill("a", &BackfillRequest { parallel, ..request.clone() }),
        expect!["InvalidInput: `parallel` must be between 1 and 1000: got 0"],
    );
    let params = RunParameters::from_iter([("key".into(), "\0".into())]);
    assert_error(
        cluster.plan_backfill("a", &BackfillRequest { params, ..request }),
        expect![
            "InvalidInput: the value of `key` in `params` contains a NUL character: remove the character"
        ],
    );
}

#[test]
fn rejects_windows_larger_than_one_entry() {
    let upstream_jobs = Vec::from_iter((0..10).map(|index| format!("{}{index}", "u".repeat(90))));
    let definitions: String = upstream_jobs
        .iter()
        .map(|job| format!("{job}: {{ schedule: '0 * * * *', run: work }}, "))
        .collect();
    let cluster = ClusterFixture::new(&format!(
        "jobs: {{ {definitions} a: {{ schedule: '0 * * * *', run: work, after: [{}] }} }}",
        upstream_jobs.join(", ")
    ));
    assert_error(
        cluster.plan_backfill("a", &build_range_backfill_request("2026-01-01", "2026-12-31")),
        expect![
            "InvalidInput: the backfill of job a is 10363088 bytes including its upstream dependencies, which exceeds the log entry limit of 8388608 bytes: narrow --from and --to"
        ],
    );
}

#[test]
fn cancels_backfills_of_existing_job() {
    let mut cluster = create_cluster(HOURLY_JOB);
    cluster.start_backfill("a", &build_hourly_backfill_request("01", "03"));
    assert_error(
        plan_cancel_backfills(cluster.get_state(), &"b".parse().unwrap()),
        expect!["NotFound: job b not found: list jobs with `stagger jobs`"],
    );
    let request = plan_cancel_backfills(cluster.get_state(), &"a".parse().unwrap()).unwrap();
    cluster.commit_request(request).unwrap();
    assert_eq!(cluster.get_state().backfills[&1].cancelled_count, 3);
}

#[test]
fn reports_upstream_times_that_nothing_will_launch() {
    let mut cluster = ClusterFixture::new(
        "
defaults: { run: work, schedule: '@daily' }
jobs:
  raw.load:
  sales.total: { after: raw.load }
  sales.chain: { after: previous, start: 2026-12-02 }",
    );
    let build_request = |from: u8, to: u8| {
        let [from, to] = [from, to].map(|day| format!("2026-12-{day:02}"));
        BackfillRequest { from, to, parallel: Some(1), ..BackfillRequest::default() }
    };
    let format_upstreams = |cluster: &ClusterFixture, job, from, to| -> String {
        let response = cluster.plan_backfill(job, &build_request(from, to)).unwrap().response;
        let format_upstream = |upstream: &MissingUpstream| {
            let MissingUpstream { job, waiting_runs, first_date, last_date, .. } = upstream;
            format!("{waiting_runs} for {job}, {first_date} to {last_date}")
        };
        response.missing_upstreams.iter().map(format_upstream).collect()
    };
    assert_eq!(
        format_upstreams(&cluster, "sales.total", 1, 5),
        "5 for raw.load, 2026-12-01 to 2026-12-05"
    );

    // The upstream times are first open or pending, and then succeeded.
    cluster.start_backfill("raw.load", &build_request(1, 3));
    for _ in 0..2 {
        assert_eq!(format_upstreams(&cluster, "sales.total", 1, 3), "");
        assert_eq!(
            format_upstreams(&cluster, "sales.total", 1, 5),
            "2 for raw.load, 2026-12-04 to 2026-12-05"
        );
        cluster.run_tasks(&[]);
    }

    assert_eq!(format_upstreams(&cluster, "sales.chain", 1, 5), "");
    assert_eq!(
        format_upstreams(&cluster, "sales.chain", 3, 5),
        "3 for sales.chain, 2026-12-01 to 2026-12-04"
    );
    cluster.start_backfill("sales.total", &build_request(4, 4));
    let state = cluster.get_state();
    let (_, explanation) = state.engine.explain_job(&"sales.total".parse().unwrap(), &[]).unwrap();
    expect![" (the first missing run has the data date 2026-12-04, and is scheduled at 2026-12-05T00:00:00Z)"]
        .assert_eq(&describe_missing_run(state, &explanation.upstream.unwrap()));
}
