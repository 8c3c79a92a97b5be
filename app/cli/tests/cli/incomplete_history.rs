//! Tests that a backfill, a rerun or a query fails if it depends on expired, lost or corrupt history.

use std::fs;
use std::path::PathBuf;

use stagger_harness::{DaemonProcess, FakeClock, TestEnvironment, get_current_time, wait_until};

use crate::{create_environment, start_standalone_server};

const JOBS_YAML: &str = "
defaults: { schedule: '@daily', end: 2026-12-31 }
jobs:
  pay: { run: echo $STAGGER_DATE >> payments, check_done: grep -q $STAGGER_DATE payments }
  load: { for_each: [a, b], run: 'test $STAGGER_ITEM = a -o -e enabled && echo $STAGGER_ITEM >> loaded' }
";
const BACKFILL_COMMAND: &str = "backfill pay --from 2026-03-01 --to 2026-03-01 --wait";

/// Backfills `pay` once, runs `load` with one of two items failing, and flushes both runs. Returns the failed launch name.
fn record_history(environment: &TestEnvironment) -> String {
    environment.build_command(BACKFILL_COMMAND).assert_success();
    environment.build_command("trigger load --wait").assert_error("1 of 2 items failed");
    environment.build_command("backup backup").assert_success();
    environment.write_file("jobs/enabled", "");
    environment.query_rows("SELECT launch FROM runs WHERE job = 'load'").remove(0)
}

fn find_history_file(environment: &TestEnvironment, table: &str) -> PathBuf {
    fs::read_dir(environment.get_path("up/history").join(table))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
}

fn restart_server(environment: &TestEnvironment, server: DaemonProcess) -> DaemonProcess {
    server.stop_gracefully();
    environment.start_up_daemon(environment.build_up_command())
}

#[track_caller]
fn assert_no_duplicate_execution(environment: &TestEnvironment) {
    assert_eq!(environment.read_lines("jobs/payments"), ["2026-03-01"]);
    assert_eq!(environment.read_lines("jobs/loaded"), ["a"]);
}

fn assert_queries_fail_only_for_lost_rows(environment: &TestEnvironment, table: &str) {
    let message = format!("the result would be incomplete, because the history file {table}/");
    let assert_incomplete = |query: &str| {
        environment.build_command("sql").with_arg(query).assert_error(&message);
    };
    assert_incomplete(&format!("SELECT count(*) FROM {table}"));
    assert_incomplete(&format!("SELECT job FROM {table} ORDER BY finished_at DESC LIMIT 1"));
    assert_incomplete(&format!("SELECT job FROM {table} WHERE scheduled_at < '2026-04-01'"));
    assert_eq!(environment.count_rows("launches"), 2);
    let later_times = "now() + interval '1 hour'";
    assert_eq!(environment.count_rows(&format!("{table} WHERE finished_at > {later_times}")), 0);
    if table == "attempts" {
        for view in ["pool_load", "retry_storms"] {
            assert_incomplete(&format!("SELECT * FROM {view}"));
            assert_eq!(environment.count_rows(&format!("{view} WHERE minute > {later_times}")), 0);
        }
    }
}

/// Returns the standard error of `command`.
fn read_warnings(environment: &TestEnvironment, command: &str) -> String {
    String::from_utf8(environment.build_command(command).capture_output().stderr).unwrap()
}

fn assert_lookups_warn_only_for_lost_rows(
    environment: &TestEnvironment,
    table: &str,
    launch: &str,
) {
    // If the run's own row is lost, `show` fails, and its error names the file.
    let warning = format!("the history file {table}/");
    let count_warnings = |command| read_warnings(environment, command).matches(&warning).count();
    let show_command = format!("show {launch}");
    assert_eq!(count_warnings(&show_command), 1, "{table}");
    assert_eq!(count_warnings("runs"), usize::from(table == "runs"), "{table}");
    assert_eq!(count_warnings("pools"), 0, "{table}");
}

#[test]
fn reports_lost_file_and_blocks_operations_until_restored() {
    for table in ["runs", "tasks", "attempts"] {
        let (environment, server) = start_standalone_server(JOBS_YAML);
        let launch = record_history(&environment);
        let path = find_history_file(&environment, table);
        let (contents, name) = (fs::read(&path).unwrap(), path.file_name().unwrap().display());
        let assert_rejected = |file_state: &str| {
            let message = format!("the history file {table}/{name} is {file_state}");
            wait_until(&message, || {
                environment.build_command("status").assert_success().contains(&message)
            });
            environment.build_command("rerun").with_arg(&launch).assert_error(&message);
            if table == "runs" {
                environment.build_command(BACKFILL_COMMAND).assert_error(&message);
                environment
                    .build_command(BACKFILL_COMMAND)
                    .with_arg("--missing")
                    .assert_error(&message);
            }
        };
        fs::remove_file(&path).unwrap();
        assert_rejected("missing");
        let server = restart_server(&environment, server);
        assert_rejected("lost");
        let server = restart_server(&environment, server);
        assert_rejected("lost");
        assert_queries_fail_only_for_lost_rows(&environment, table);
        assert_lookups_warn_only_for_lost_rows(&environment, table, &launch);
        environment.build_command("rerun --state failed --since 1h").assert_error("is lost");
        let backup = environment.build_command("backup second-backup").capture_output();
        assert!(String::from_utf8_lossy(&backup.stderr).contains(&format!("{name} is lost")));
        assert_no_duplicate_execution(&environment);

        fs::write(&path, contents).unwrap();
        let _server = restart_server(&environment, server);
        wait_until("the file to be recovered", || {
            !environment.build_command("status").assert_success().contains("history file")
        });
        assert!(environment.count_rows(table) >= 2);
        assert!(!read_warnings(&environment, "runs").contains("is lost"));
        environment.build_command("rerun --wait").with_arg(&launch).assert_success();
        environment.build_command(BACKFILL_COMMAND).assert_error("must not repeat work");
        assert_eq!(environment.read_lines("jobs/loaded"), ["a", "b"]);
    }
}

#[test]
fn blocks_operations_on_file_corrupted_at_runtime() {
    let (environment, _server) = start_standalone_server(JOBS_YAML);
    let launch = record_history(&environment);
    let path = find_history_file(&environment, "runs");
    let contents = fs::read(&path).unwrap();
    for offset in (0..contents.len()).step_by(contents.len() / 8) {
        let mut corrupted = contents.clone();
        corrupted[offset] ^= 1;
        fs::write(&path, corrupted).unwrap();
        environment.build_command("rerun").with_arg(&launch).assert_error("is corrupt");
        // If the run's row is still readable, the backfill is rejected with a different error, so accept any error.
        assert!(
            environment.build_command(BACKFILL_COMMAND).try_run_command().is_err(),
            "offset {offset}"
        );
    }
    assert_no_duplicate_execution(&environment);
}

#[test]
fn rejects_non_repeatable_backfill_of_expired_history_without_override() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", JOBS_YAML);
    let clock = FakeClock::new(&environment, "up", 0);
    let _server = environment.start_up_daemon(
        environment.build_up_command().with_arg("--history-age=1h").with_clock(&clock),
    );
    let launch = record_history(&environment);
    clock.set_offset(3 * 3_600);
    environment.build_command("cluster confirm-clock").assert_success();
    environment.build_command("backup backup").assert_success();
    assert_eq!(environment.count_rows("runs"), 0);

    environment.build_command(BACKFILL_COMMAND).assert_error("has expired");
    environment.build_command(BACKFILL_COMMAND).with_arg("--missing").assert_error("has expired");
    environment.build_command("rerun").with_arg(launch).assert_error("has expired");
    assert_no_duplicate_execution(&environment);
    environment
        .build_command("backfill load --from 2026-03-01 --to 2026-03-01 --wait")
        .assert_success();
    environment
        .build_command(BACKFILL_COMMAND)
        .with_arg("--allow-incomplete-history")
        .assert_success();
    assert_eq!(environment.read_lines("jobs/payments").len(), 2);
}

#[test]
fn rejects_backfill_of_launch_scheduled_after_restored_backup() {
    let (environment, server) = start_standalone_server(
        "jobs: { pay: { schedule: '* * * * * *', run: 'echo $STAGGER_SCHEDULED_AT >> payments', check_done: 'true' } }",
    );
    environment.build_command("backup backup").assert_success();
    let backed_up_at = get_current_time();
    let find_later_payment = || {
        environment
            .read_lines("jobs/payments")
            .into_iter()
            .find(|time| time.parse().is_ok_and(|time| backed_up_at < time))
    };
    let time = stagger_harness::wait_for_value(
        "a run of `pay` scheduled after the backup",
        find_later_payment,
    );
    server.stop_gracefully();
    fs::remove_dir_all(environment.get_path("up")).unwrap();
    environment.build_command("restore backup --data up").assert_success();
    let _server = environment.start_up_daemon(environment.build_up_command());
    environment.build_command("resume --restored").assert_success();
    wait_until("skip rows for the times after the backup", || {
        environment.count_rows(&format!(
            "launches WHERE scheduled_at > '{time}' OR last_scheduled_at >= '{time}'"
        )) > 0
    });
    environment
        .build_command(&format!("backfill pay --missing --from {time} --to {time}"))
        .assert_error("later than the restored backup");
}
