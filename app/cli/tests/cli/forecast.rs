//! Tests `stagger forecast` and `stagger rebalance`.

use std::collections::BTreeSet;

use serde_json::Value;
use stagger_benchmarks::{balance, format_job_file};
use stagger_harness::{FakeClock, TestEnvironment, get_current_time, wait_until};
use stagger_model::Timestamp;

use crate::history_fixture::HistoryFixture;
use crate::{BINARY, create_environment, start_standalone_server};

const NIGHTLY_JOBS_YAML: &str = "
pools: { db: { slots: 2 } }
defaults: { schedule: '@daily', run: 'true', pool: db, expected: 1h }
jobs: { a: , b: , c: , d: , e: , f: { deadline: 2h } }";

fn get_forecast_scenario(environment: &TestEnvironment, arguments: &str, placement: &str) -> Value {
    environment
        .build_command(arguments)
        .read_json_rows()
        .into_iter()
        .find(|scenario| scenario["placement"] == placement)
        .unwrap()
}

#[test]
fn summarizes_peaks_queueing_deadlines_and_spread_benefit() {
    let environment = create_environment();
    environment.write_file("night.yaml", NIGHTLY_JOBS_YAML);
    let summary = environment
        .build_command("forecast night.yaml --from 2027-03-01 --days 2 --svg night.svg")
        .assert_success();
    expect_test::expect![[r#"
        6 jobs from 2027-03-01T00:00:00Z to 2027-03-03T00:00:00Z

        Launches per minute
          as written  peak 6  mean 0.0  █                       █
          hashed      peak 6  mean 0.0  █                       █
          balanced    peak 6  mean 0.0  █                       █
          all spread  peak 1  mean 0.0     ▂   ▂    ▂      ▂       ▂   ▂    ▂      ▂

        Slot demand for pool db, with a limit of 2
          as written  peak 6  mean 0.2  █                       █
          hashed      peak 6  mean 0.2  █                       █
          balanced    peak 6  mean 0.2  █                       █
          all spread  peak 2  mean 0.2     ▂▂  ▃▃   ▃▃     ▂▂      ▂▂  ▃▃   ▃▃     ▂▂

        Peaks (hashed)
          2027-03-01T00:00:00Z  6 launching         a, b, c, d, e and 1 more; 6 with no spread
          2027-03-01T00:00:00Z  6 slots of pool db  a, b, c, d, e and 1 more; 6 with no spread

        Saturated pools (hashed)
          db  full for 360 minutes, with waits of up to 2h

        Deadlines at risk in 1 job (hashed)
          f@2027-03-01T00:00:00Z  1h late, if it is last in the queue for db

        `spread: auto` on the 6 jobs with no spread would reduce the peak from 6 to 1 launches per minute.
        It can delay a daily job by up to 24 hours, so set a window such as `spread: 15m` if the time matters."#]].assert_eq(&summary);
    let svg = std::fs::read_to_string(environment.get_path("night.svg")).unwrap();
    assert!(
        svg.starts_with("<svg")
            && svg.contains("Slot demand in pool db")
            && svg.contains("as written: peak 6")
    );
    environment.build_command("forecast night.yaml --days 0").assert_error("--days");
    environment.build_command("forecast night.yaml --from soon").assert_error("is not a time");
    environment.write_file("empty.yaml", "jobs:");
    assert_eq!(get_forecast_scenario(&environment, "forecast empty.yaml", "hashed")["peak"], 0);
}

#[test]
fn balancing_outperforms_hashing_on_corpus() {
    let Some(corpus) = std::env::var_os("STAGGER_CORPUS") else { return };
    let fleet = std::fs::read_to_string(std::path::Path::new(&corpus).join("fleet.tsv")).unwrap();
    let report = balance::measure_balance(BINARY.as_ref(), &fleet, 1, None);
    assert!(
        report.balanced.peak_minute <= 9
            && report.balanced.get_excess_slots() <= report.hashed.get_excess_slots() / 4.0,
        "{report}"
    );
}

#[test]
fn prefers_historical_duration_to_expected_key() {
    let mut history = HistoryFixture::from_days_ago(3);
    history.add_attempt("a", "db", 0..6 * 3_600, |_| {});
    let (environment, _server) = history.start_server("pools: { db: { slots: 2 } }\njobs: { a: { schedule: '@daily', run: 'true', pool: db, expected: 1h } }");
    let get_daily_slot_hours = |arguments| {
        get_forecast_scenario(&environment, arguments, "hashed")["pools"][0]["slots"]["mean"]
            .as_f64()
            .unwrap()
            * 24.0
    };
    assert_eq!(
        ["forecast", "forecast jobs"].map(|arguments| get_daily_slot_hours(arguments).round()),
        [6.0, 1.0]
    );
}

#[test]
fn reports_peak_change_in_dry_run() {
    let (environment, _server) =
        start_standalone_server(&format_job_file("a.job", 30, "schedule: '0 0 1-31 * *'"));
    environment.write_file("more.yaml", format_job_file("b.job", 20, "schedule: '@daily'"));
    assert!(
        environment
            .build_command("apply more.yaml --dry-run")
            .assert_success()
            .contains("30 -> 50 launches")
    );
    assert_eq!(environment.count_rows("jobs"), 30);
}

#[test]
fn rebalance_is_idempotent_scoped_durable_and_reversible() {
    let jobs = ["a.job", "b.job"]
        .map(|prefix| format_job_file(prefix, 150, "schedule: '@hourly', spread: auto"))
        .concat();
    let (environment, server) = start_standalone_server(&jobs);
    let query_offsets =
        || environment.query_rows("SELECT job, offset_seconds, placement FROM jobs ORDER BY 1");
    let (hashed_offsets, planned_moves) =
        (query_offsets(), environment.build_command("rebalance --dry-run").read_json_rows());
    assert_eq!(query_offsets(), hashed_offsets);
    assert!((1..100).contains(&planned_moves.len()), "{}", planned_moves.len());

    assert_eq!(environment.build_command("rebalance").read_json_rows(), planned_moves);
    let balanced_offsets = query_offsets();
    assert_eq!(environment.count_rows("jobs WHERE placement = 'balanced'"), planned_moves.len());
    assert_eq!(environment.count_rows("audit WHERE action = 'rebalance'"), planned_moves.len());
    assert!(get_forecast_scenario(&environment, "forecast", "current")["peak"].as_i64() <= Some(6));
    assert!(environment.build_command("rebalance").read_json_rows().is_empty());
    server.stop_gracefully();
    let _server = environment.start_up_daemon(environment.build_up_command());
    assert_eq!(query_offsets(), balanced_offsets);

    for _ in 0..2 {
        environment.build_command("rebalance --undo").assert_success();
        assert_eq!(query_offsets(), hashed_offsets);
    }
    let [read_token, deploy_token] = ["read", "deploy"].map(|role| {
        environment
            .build_command(&format!("token create {role} --role {role} --team a"))
            .assert_success()
    });
    environment
        .build_command("rebalance")
        .with_token(&read_token)
        .assert_error("requires role deploy");
    for arguments in ["forecast --format json", "forecast --launches --days 1"] {
        let output = environment.build_command(arguments).with_token(&read_token).assert_success();
        assert!(output.contains("a.job") && !output.contains("b.job"));
    }
    environment.build_command("rebalance").with_token(&deploy_token).assert_success();
    assert_eq!(
        environment.query_rows("SELECT DISTINCT team FROM jobs WHERE placement = 'balanced'"),
        ["a"]
    );
    environment.build_command("rebalance --reset").assert_success();
    assert_eq!(query_offsets(), hashed_offsets);
}

#[test]
fn forecast_matches_actual_launches_after_rebalance() {
    let environment = create_environment();
    environment.write_file(
        "jobs/jobs.yaml",
        format_job_file("job", 200, "schedule: '@hourly', spread: auto"),
    );
    // Start 10 minutes before the hour, then advance to 30 minutes past it, when about half of the jobs are not yet due.
    let offset_seconds = 3_000 - get_current_time().as_seconds() % 3_600;
    let clock = FakeClock::new(&environment, "up", offset_seconds);
    let _server =
        environment.start_up_daemon(environment.build_up_command().with_suspending_clock(&clock));
    clock.set_offset(offset_seconds + 2_400);
    wait_until("more than 50 launches", || environment.count_rows("launches") > 50);
    assert!(!environment.build_command("rebalance").read_json_rows().is_empty());
    let forecast =
        environment.build_command("forecast --launches --days 1 --format csv").assert_success();

    clock.set_offset(offset_seconds + 600 + 3 * 3_600);
    let end = Timestamp::from_seconds(
        (get_current_time().as_seconds() + offset_seconds + 900) / 3_600 * 3_600 + 3 * 3_600
            - 3_600 / 2,
    );
    let (first_planned_at, end_text) =
        (forecast.lines().nth(1).unwrap().rsplit(',').next().unwrap(), end.to_string());
    let expected: BTreeSet<_> = forecast
        .lines()
        .skip(1)
        .filter(|row| row.rsplit(',').next() < Some(&end_text))
        .map(String::from)
        .collect();
    let query = format!(
        "SELECT job, scheduled_at, planned_at FROM launches WHERE planned_at >= '{first_planned_at}' AND planned_at < '{end}'"
    );
    wait_until("all launches planned before the end time", || {
        environment.count_rows(&format!("jobs WHERE next_at < '{end}'")) == 0
    });
    assert_eq!(BTreeSet::from_iter(environment.query_rows(&query)), expected);
    let launch_count_query = format!(
        "SELECT count(*), count(DISTINCT launch) FROM launches WHERE scheduled_at < TIMESTAMP '{end}' - INTERVAL '1 hour'"
    );
    assert_eq!(environment.query_rows(&launch_count_query), ["400,400"]);
    assert!(environment.count_rows("launches WHERE placement = 'balanced'") > 0);
}
