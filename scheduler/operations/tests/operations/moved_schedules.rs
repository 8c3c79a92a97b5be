//! Tests that each date occurs once when a clock change or an edit moves a scheduled time.

use stagger_operations::BackfillRequest;

use crate::backfill::build_range_backfill_request;
use crate::cluster::{
    ClusterFixture, build_missing_backfill_request, build_state_rerun_request,
    format_scheduled_times,
};

fn format_job(keys: &str) -> String {
    format!("jobs: {{ a: {{ {keys} }} }}")
}

fn list_missing_times(cluster: &ClusterFixture, from: &str, to: &str) -> String {
    let request = BackfillRequest { missing: true, ..build_range_backfill_request(from, to) };
    format_scheduled_times(&cluster.plan_backfill("a", &request).unwrap().response.times)
}

#[test]
fn gives_each_date_one_run_across_clock_changes() {
    for zone in [
        "America/Nuuk",
        "America/Havana",
        "America/Santiago",
        "Europe/Berlin",
        "Australia/Lord_Howe",
    ] {
        for time in ["30 23", "0 23", "0 0", "30 0", "30 2"] {
            let keys = format!("schedule: '{time} * * *', timezone: {zone}, run: work");
            let mut cluster = ClusterFixture::new(&format_job(&keys));
            cluster.start_backfill("a", &build_range_backfill_request("2025-12-31", "2026-12-01"));
            let (_, backfill) = cluster.get_state().list_pending_backfills().next().unwrap();
            let dates =
                backfill.pending_times.iter().map(|(_, window)| window.interval.get_start_date());
            let expected =
                jiff::civil::date(2026, 1, 1).series(jiff::Span::new().days(1)).take(335);
            assert!(dates.eq(expected), "{keys}");
        }
    }
}

#[test]
fn selects_and_excepts_time_in_clock_gap_by_its_own_date() {
    let keys = "schedule: '30 23 * * *', timezone: America/Nuuk, run: work";
    let cluster = ClusterFixture::new(&format_job(keys));
    assert_eq!(list_missing_times(&cluster, "2026-03-28", "2026-03-28"), "2026-03-30T00:30:00Z");
    assert_eq!(list_missing_times(&cluster, "2026-03-29", "2026-03-29"), "2026-03-31T00:30:00Z");

    let cluster = ClusterFixture::new(&format_job(&format!("{keys}, except: [2026-03-28]")));
    assert_eq!(list_missing_times(&cluster, "2026-03-27", "2026-03-27"), "2026-03-30T00:30:00Z");
}

#[test]
fn finds_only_failed_date_missing_after_schedule_moves() {
    for moved_keys in [
        "'0 10 * * *'",
        "'0 1 * * *'",
        "'30 23 * * *'",
        "'0 9 * * *', timezone: America/Los_Angeles",
    ] {
        let mut cluster = ClusterFixture::new(&format_job("schedule: '0 9 * * *', run: work"));
        cluster.start_backfill("a", &build_range_backfill_request("2026-12-01", "2026-12-03"));
        cluster.run_tasks(&["12-03"]);
        cluster.apply_file(&format_job(&format!("schedule: {moved_keys}, run: work")));
        assert_eq!(
            list_missing_times(&cluster, "2026-12-01", "2026-12-03"),
            "2026-12-03T09",
            "{moved_keys}"
        );
    }
}

#[test]
fn finds_no_launch_missing_after_schedule_without_tasks_moves() {
    let mut cluster = ClusterFixture::new(&format_job("schedule: '0 9 1 * *'"));
    cluster.start_backfill("a", &build_range_backfill_request("2026-09-01", "2026-10-01"));
    cluster.apply_file(&format_job("schedule: '0 10 1 * *'"));
    assert_eq!(list_missing_times(&cluster, "2026-09-01", "2026-11-01"), "2026-12-01T10");
}

#[test]
fn matches_hourly_runs_after_minute_moves() {
    let mut cluster = ClusterFixture::new(&format_job("schedule: '0 * * * *', run: work"));
    for hour in ["01", "02", "03", "04"] {
        cluster.simulate_hour(hour, &["@02"]);
    }
    cluster.apply_file(&format_job("schedule: '15 * * * *', run: work"));
    let response = cluster.start_backfill("a", &build_missing_backfill_request("01", "04"));
    assert_eq!(format_scheduled_times(&response.times), "02");
}

#[test]
fn finds_dates_missing_after_period_changes() {
    let mut cluster = ClusterFixture::new(&format_job("schedule: '0 9 * * *', run: work"));
    cluster.start_backfill("a", &build_range_backfill_request("2026-11-01", "2026-11-01"));
    cluster.run_tasks(&[]);
    cluster.apply_file(&format_job("schedule: '0 10 1 * *', run: work"));
    assert_eq!(list_missing_times(&cluster, "2026-11-01", "2026-11-01"), "2026-12-01T10");
}

#[test]
fn waits_for_no_time_that_was_never_scheduled() {
    let format_jobs = |minute| {
        format!(
            "jobs:
  a: {{ schedule: '{minute} 0 * * *', start: 2026-12-29, after: previous, run: work }}
  b: {{ schedule: '25 0 * * *', end: 2027-01-01, after: a, run: work }}"
        )
    };
    let mut cluster = ClusterFixture::new(&format_jobs(10));
    cluster.start_backfill("a", &build_range_backfill_request("2026-12-28", "2026-12-31"));
    assert_eq!(cluster.run_tasks(&[]).split(' ').count(), 4);
    cluster.apply_file(&format_jobs(20));

    cluster.start_backfill("b", &build_range_backfill_request("2026-12-31", "2026-12-31"));
    assert_eq!(cluster.run_tasks(&[]), "b@00:25:00Z.b2/main");
    cluster.advance_clock_to("2027-01-03T00:20:00Z".parse().unwrap());
    assert_eq!(cluster.run_tasks(&[]), "a@2027-01-02T00:20:00Z/main a@2027-01-03T00:20:00Z/main");
}

#[test]
fn warns_if_edit_repeats_or_omits_launch_of_current_day() {
    let list_warnings = |old_minute, new_minute| {
        let format_schedule =
            |minute| format_job(&format!("schedule: '{minute} 0 * * *', run: work"));
        let mut cluster = ClusterFixture::new(&format_schedule(old_minute));
        cluster.apply_file(&format_schedule(new_minute)).warnings.join("\n")
    };
    assert!(list_warnings(10, 50).starts_with(
        "a launches again at 2027-01-01T00:50:00Z, although its old time for 2026-12-31"
    ));
    assert!(list_warnings(50, 10).starts_with(
        "a no longer launches at 2027-01-01T00:50:00Z, and its new time for 2026-12-31"
    ));
    assert_eq!([list_warnings(10, 20), list_warnings(40, 50)], ["", ""]);
}

fn list_open_dates(cluster: &ClusterFixture) -> String {
    let runs = cluster.get_state().engine.list_run_rows(None);
    Vec::from_iter(runs.map(|run| run.date.to_string())).join(" ")
}

#[test]
fn keeps_dates_of_backfills_reruns_and_launches_after_time_zone_changes() {
    for (hour, zone) in [(1, "America/Los_Angeles"), (23, "Asia/Tokyo"), (0, "America/New_York")] {
        let keys = format!("schedule: '0 {hour} * * *', overlap: allow, run: work");
        let mut cluster = ClusterFixture::new(&format_job(&keys));
        for (from, to) in [("2026-12-01", "2026-12-02"), ("2026-12-04", "2026-12-05")] {
            cluster.start_backfill("a", &build_range_backfill_request(from, to));
        }
        cluster.advance_clock_to(format!("2027-01-02T{hour:02}:00:00Z").parse().unwrap());
        cluster.run_tasks(&["12-06"]);
        cluster.advance_clock_to("2027-01-02T23:30:00Z".parse().unwrap());
        cluster.apply_file(&format_job(&format!("{keys}, timezone: {zone}")));

        cluster.start_rerun(&build_state_rerun_request("failed"));
        let request = build_range_backfill_request("2026-12-01", "2026-12-05");
        cluster.start_backfill("a", &BackfillRequest { missing: true, ..request });
        cluster.advance_clock_to("2027-01-03T23:30:00Z".parse().unwrap());
        assert_eq!(list_open_dates(&cluster), "2026-12-05 2026-12-03 2027-01-02", "{zone}");
    }
}

#[test]
fn completes_ordered_backfill_whenever_schedule_moves() {
    let format_ordered_job = |hour| {
        format_job(&format!(
            "schedule: '0 {hour} * * *', start: 2026-12-21, after: previous, run: work"
        ))
    };
    for new_hour in [3, 20] {
        for old_ranges in
            [&[][..], &[("2026-12-20", "2026-12-22")], &[("2026-12-20", "2026-12-30")]]
        {
            let mut cluster = ClusterFixture::new(&format_ordered_job(14));
            for (from, to) in old_ranges {
                cluster.start_backfill("a", &build_range_backfill_request(from, to));
            }
            cluster.run_tasks(&[]);
            cluster.apply_file(&format_ordered_job(new_hour));
            let request = build_range_backfill_request("2026-12-20", "2026-12-30");
            cluster.start_backfill("a", &BackfillRequest { missing: true, ..request });
            cluster.advance_clock("21");
            cluster.run_tasks(&[]);
            assert_eq!(list_open_dates(&cluster), "", "{new_hour} {old_ranges:?}");
        }
    }
}

#[test]
fn finds_no_time_missing_within_interval_of_less_frequent_run() {
    let mut cluster = ClusterFixture::new(&format_job("schedule: '0 6 * * *', run: work"));
    cluster.start_backfill("a", &build_range_backfill_request("2026-12-01", "2026-12-02"));
    cluster.run_tasks(&["12-03"]);
    cluster.apply_file(&format_job("schedule: '0 6,18 * * *', run: work"));
    assert_eq!(
        list_missing_times(&cluster, "2026-12-01", "2026-12-02"),
        "2026-12-02T18 2026-12-03T06"
    );
}
