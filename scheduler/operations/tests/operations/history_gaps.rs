//! Tests that no operation interprets expired, lost or damaged history as evidence that nothing ran.

use std::iter::once;
use std::ops::RangeInclusive;

use expect_test::expect;
use stagger_model::lookup::{
    AttemptRecord, HistoryLookup, LaunchFilter, LookupError, RecordIterator, RunFilter, RunRecord,
    TaskDurations, TaskFilter, TaskRecord,
};
use stagger_model::{
    FlushPoint, HistoryFile, HistoryManifest, JobName, LaunchName, SkipReason, TeamScope, Timestamp,
};
use stagger_operations::{
    BackfillRequest, RebalanceRequest, RerunRequest, list_history_gap_ranges, plan_backfill,
    plan_rebalance, plan_rerun,
};

use crate::backfill::CHECKED_JOB;
use crate::cluster::{
    ClusterFixture, HOURLY_JOB, assert_error, build_hourly_backfill_request,
    build_launch_rerun_request, build_missing_backfill_request, build_state_rerun_request,
    format_scheduled_times, parse_hour,
};

/// `a@01` and `a@03` fail. The clock skips 02:00, so a gap can end there.
fn create_cluster() -> ClusterFixture {
    let mut cluster = ClusterFixture::new("jobs: { a: { schedule: '0 1,3 * * *', run: work } }");
    cluster.simulate_hour("01", &["@"]);
    cluster.simulate_hour("03", &["@"]);
    cluster
}

fn parse_flush_point(hour: &str) -> FlushPoint {
    FlushPoint(parse_hour(hour).as_seconds().unsigned_abs() * 1_000)
}

/// Describes a file of `table` with the rows up to 02:00.
fn create_history_file(table: &str) -> HistoryFile {
    let (first, last) = (parse_flush_point("00"), parse_flush_point("02"));
    HistoryFile { table: table.into(), first, last, crc32: 0, bytes: 0 }
}

#[test]
fn extends_gap_of_lost_file_back_to_preceding_flush() {
    let create_file = |table, hour| {
        let flush_point = parse_flush_point(hour);
        HistoryFile { first: flush_point, last: flush_point, ..create_history_file(table) }
    };
    let manifest = HistoryManifest {
        files: vec![create_file("launches", "02"), create_file("runs", "03")],
        lost_files: vec![create_file("launches", "05"), create_file("runs", "07")],
        expired_through: Some(parse_flush_point("01")),
    };
    assert_eq!(
        list_history_gap_ranges(&manifest, "launches"),
        [parse_hour("03")..parse_hour("05"), Timestamp::MIN..parse_hour("01")]
    );
}

#[test]
fn selects_retained_runs_and_reports_expired_runs() {
    let mut cluster = create_cluster();
    cluster.history.expire_rows(parse_flush_point("02"));
    assert_error(
        cluster.plan_rerun(&build_launch_rerun_request("a@01")),
        expect![
            "NotFound: no run matches the filters, which apply only to the latest try of each run, but history up to 02 has expired: list runs with `stagger runs`, or use `stagger backfill`"
        ],
    );
    assert_eq!(cluster.start_rerun(&build_state_rerun_request("failed")), "a@03(main)");
}

#[test]
fn excludes_run_whose_first_try_has_expired() {
    let mut cluster = create_cluster();
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    cluster.run_tasks(&["@"]);
    cluster.history.expire_rows(parse_flush_point("02"));
    expect!["a@03(main), cannot determine which tasks of a@01 succeeded, because history up to 02 has expired: to run all tasks again, use `stagger backfill` or `stagger trigger`"].assert_eq(&cluster.start_rerun(&build_state_rerun_request("failed")));
}

#[test]
fn rejects_selection_that_overlaps_lost_file() {
    let mut cluster = create_cluster();
    cluster.history.manifest.lost_files.push(create_history_file("runs"));
    assert_error(
        cluster.plan_rerun(&build_state_rerun_request("failed")),
        expect![
            "Conflict: cannot determine which runs match, because the history file runs/01798761600000-01798768800000-00000000.arrow is lost, with rows up to 02 (to recover the rows, restore the file from a backup and restart the server): specify a later launch, or narrow --since or --date"
        ],
    );
    let request =
        RerunRequest { since: Some(parse_hour("03")), ..build_state_rerun_request("failed") };
    assert_eq!(cluster.start_rerun(&request), "a@03(main)");
}

#[test]
fn rejects_run_whose_attempts_are_lost() {
    let mut cluster = create_cluster();
    cluster.history.manifest.lost_files.push(create_history_file("attempts"));
    assert_error(
        cluster.plan_rerun(&build_launch_rerun_request("a@01")),
        expect![
            "Conflict: cannot determine which tasks of a@01 succeeded, because the history file attempts/01798761600000-01798768800000-00000000.arrow is lost, with rows up to 02 (to recover the rows, restore the file from a backup and restart the server): to run all tasks again, use `stagger backfill` or `stagger trigger`"
        ],
    );
    assert_eq!(cluster.start_rerun(&build_launch_rerun_request("a@03")), "a@03(main)");
}

#[test]
fn rejects_downstream_run_whose_first_try_has_expired() {
    let mut cluster = ClusterFixture::new(
        "jobs:
          a: { schedule: '0 1 * * *', run: work }
          b: { schedule: '0 1 * * *', run: work, after: a }",
    );
    cluster.simulate_hour("01", &[]);
    cluster.advance_clock("03");
    cluster.start_backfill("a", &build_hourly_backfill_request("01", "01"));
    cluster.start_rerun(&RerunRequest { all: true, ..build_launch_rerun_request("b@01") });
    cluster.run_tasks(&[]);
    cluster.history.expire_rows(parse_flush_point("02"));
    let request =
        RerunRequest { all: true, downstream: true, ..build_launch_rerun_request("a@01.b1") };
    assert_error(
        cluster.plan_rerun(&request),
        expect![
            "Conflict: cannot determine which tasks of b@01 succeeded, because history up to 02 has expired: to run all tasks again, use `stagger backfill` or `stagger trigger`"
        ],
    );
}

#[test]
fn backfills_missing_occurrences_in_history_gap_only_if_allowed() {
    let (mut cluster, request) = (create_cluster(), build_missing_backfill_request("01", "03"));
    cluster.history.expire_rows(parse_flush_point("02"));
    assert_error(
        cluster.plan_backfill("a", &request),
        expect![
            "Conflict: cannot determine whether a@01 has succeeded, because history up to 02 has expired: narrow --from and --to, or pass --allow-incomplete-history to launch runs whose previous outcome is unknown"
        ],
    );
    let list_times = |request| {
        format_scheduled_times(&cluster.plan_backfill("a", &request).unwrap().response.times)
    };
    assert_eq!(list_times(BackfillRequest { allow_incomplete_history: true, ..request }), "01 03");
    assert_eq!(list_times(build_missing_backfill_request("03", "03")), "03");
    assert_eq!(list_times(build_hourly_backfill_request("01", "03")), "01 03");
}

#[test]
fn rejects_occurrence_after_backup_unless_job_is_idempotent() {
    let plan_after_restore = |job_file| {
        let mut cluster = ClusterFixture::new(job_file);
        cluster.restore_from_backup("02");
        cluster.advance_clock("03");
        cluster.plan_backfill("a", &build_missing_backfill_request("00", "02"))
    };
    assert_error(
        plan_after_restore(CHECKED_JOB),
        expect![
            "Conflict: cannot determine whether a@01 has succeeded, because the scheduled time is later than the restored backup: narrow --from and --to, or pass --allow-incomplete-history to launch runs whose previous outcome is unknown"
        ],
    );
    for job_file in [HOURLY_JOB, "jobs: { a: { schedule: '0 * * * *' } }"] {
        assert!(plan_after_restore(job_file).is_err(), "{job_file}");
    }
    let idempotent_job = "jobs: { a: { schedule: '0 * * * *', run: work, idempotent: true } }";
    assert_eq!(
        format_scheduled_times(&plan_after_restore(idempotent_job).unwrap().response.times),
        "00 01 02"
    );
}

/// Fails every lookup.
struct FailingHistoryLookup(HistoryManifest);

fn create_lookup_error<T>(table: &str) -> Result<T, LookupError> {
    Err(LookupError::DamagedFile { file: create_history_file(table), damage: "corrupt".into() })
}

impl HistoryLookup for FailingHistoryLookup {
    fn get_manifest(&self) -> &HistoryManifest {
        &self.0
    }

    fn scan_runs<'a>(&'a self, _: RunFilter<'a>) -> RecordIterator<'a, RunRecord> {
        Box::new(once(create_lookup_error("runs")))
    }

    fn scan_tasks<'a>(&'a self, _: TaskFilter<'a>) -> RecordIterator<'a, TaskRecord> {
        Box::new(once(create_lookup_error("tasks")))
    }

    fn scan_attempts<'a>(&'a self, _: LaunchFilter<'a>) -> RecordIterator<'a, AttemptRecord> {
        Box::new(once(create_lookup_error("attempts")))
    }

    fn scan_launches<'a>(&'a self, _: LaunchFilter<'a>) -> RecordIterator<'a, LaunchName> {
        Box::new(once(create_lookup_error("launches")))
    }

    fn scan_skips<'a>(
        &'a self,
        _: &'a JobName,
        _: SkipReason,
    ) -> RecordIterator<'a, RangeInclusive<Timestamp>> {
        Box::new(once(create_lookup_error("launches")))
    }

    fn sum_task_durations(&self, _: Timestamp) -> Result<TaskDurations, LookupError> {
        create_lookup_error("attempts")
    }
}

#[test]
fn reports_corrupt_history_file() {
    let (cluster, history) = (create_cluster(), FailingHistoryLookup(HistoryManifest::default()));
    let (state, job) = (cluster.get_state(), "a".parse().unwrap());
    assert_error(
        plan_rerun(state, &history, &build_state_rerun_request("failed"), &TeamScope::All),
        expect![
            "Internal: the history file runs/01798761600000-01798768800000-00000000.arrow is corrupt"
        ],
    );
    assert_error(
        plan_backfill(
            state,
            &history,
            &job,
            &build_missing_backfill_request("01", "03"),
            &stagger_model::TeamScope::All,
        ),
        expect![
            "Internal: the history file runs/01798761600000-01798768800000-00000000.arrow is corrupt"
        ],
    );
    let request = RebalanceRequest::default();
    assert_error(
        plan_rebalance(state, &history, &request, None, cluster.now),
        expect![
            "Internal: the history file attempts/01798761600000-01798768800000-00000000.arrow is corrupt"
        ],
    );
}
