//! Tests `stagger up`, the single-machine mode.

use std::process::Command;

use stagger_benchmarks::SetComparison;
use stagger_harness::{find_tool, wait_until};

use crate::{
    TICK_JOB_YAML, assert_history_covers_schedule, create_environment, get_project_root,
    start_standalone_server, wait_for_ticks,
};

#[test]
fn prints_example_launches_and_shares_generated_token_with_clients() {
    let environment = create_environment();
    let command =
        environment.build_command(&format!("up --listen {}", environment.get_server_address(1)));
    let server = environment
        .start_up_daemon(command.with_arg(get_project_root().join("examples")).with_token(""));
    server.wait_for_output("succeeded  demo.hello@");
    let launch =
        environment.build_command("trigger demo.export-eu --wait").with_token("").assert_success();
    assert!(
        environment
            .build_command("logs")
            .with_arg(launch)
            .with_token("")
            .assert_success()
            .starts_with("exporting eu from 20")
    );
    server.stop_gracefully();
}

#[test]
fn catches_up_after_crash_without_loss_or_duplicates() {
    let (environment, mut server) = start_standalone_server(
        "jobs: { a: { schedule: '* * * * * *', grace: 1s, run: 'echo $STAGGER_LAUNCH >> marks' } }",
    );
    environment.apply_yaml("jobs: { applied: { schedule: '@yearly' } }");
    for from_snapshot in [false, true] {
        wait_for_ticks(&environment);
        if from_snapshot {
            environment.build_command("backup backup").assert_success();
        }
        let succeeded_attempts_query = "SELECT * FROM attempts WHERE state = 'succeeded'";
        let rows_before_restart = environment.query_rows(succeeded_attempts_query);
        drop(server);
        std::thread::sleep(std::time::Duration::from_secs(3));
        server = environment.start_up_daemon(environment.build_up_command());
        let rows_after_restart = environment.query_rows(succeeded_attempts_query);
        assert!(
            rows_before_restart.iter().all(|row| rows_after_restart.contains(row)),
            "{rows_before_restart:#?} {rows_after_restart:#?}"
        );
    }
    wait_for_ticks(&environment);
    environment.build_command("pause a").assert_success();
    wait_until("all queued and running runs to finish", || {
        environment.count_rows("runs WHERE state IN ('queued', 'running')") == 0
    });

    assert_eq!(environment.query_rows("SELECT job FROM jobs ORDER BY job"), ["a", "applied"]);
    assert_history_covers_schedule(&environment, "a");
    assert!(environment.count_rows("launches WHERE cause = 'catchup'") >= 2);
    // Killing the server during a task leaves the run `unknown`, and its launch may or may not be in `marks`.
    let comparison = SetComparison::new(
        environment.read_lines("jobs/marks"),
        environment.query_rows("SELECT launch FROM runs WHERE state != 'unknown'"),
    );
    assert!(comparison.passes_verification(), "{comparison}");
}

#[test]
fn reloads_job_files_and_retains_last_valid_jobs_on_error() {
    let (environment, server) = start_standalone_server("jobs: { a: { schedule: '@daily' } }");
    let query_jobs = || environment.query_rows("SELECT job, schedule FROM jobs ORDER BY job");
    environment.write_file("jobs/jobs.yaml", "jobs: { a: { schedule: '@fortnightly' }, b: }");
    server.wait_for_output("the previous job definitions remain active");
    assert_eq!(query_jobs(), ["a,@daily"]);

    environment.write_file("jobs/jobs.yaml", "jobs: { b: { schedule: '@hourly' } }");
    wait_until("the modified job file to be applied", || query_jobs() == ["b,@hourly"]);
}

#[test]
fn apply_prints_diff_and_is_atomic() {
    let (environment, _server) = start_standalone_server("jobs:");
    environment.write_file("new.yaml", "jobs: { a.x: { schedule: '@daily', run: old }, a.y: }");
    assert!(
        environment
            .build_command("apply new.yaml --dry-run")
            .assert_success()
            .starts_with("+ a.x  @daily  next at 20")
    );
    assert_eq!(environment.count_rows("jobs"), 0);
    environment.build_command("apply new.yaml --paused").assert_success();
    assert_eq!(environment.count_rows("jobs WHERE paused"), 2);
    assert_eq!(environment.build_command("apply new.yaml").assert_success(), "");

    environment.write_file(
        "new.yaml",
        "jobs: { a.x: { schedule: '@daily', run: new }, a.z: { run: x, pool: p } }",
    );
    environment.build_command("apply new.yaml").assert_error("nothing was changed");
    assert_eq!(
        environment.query_rows("SELECT job, run FROM jobs ORDER BY job"),
        ["a.x,old", "a.y,"]
    );
    assert!(
        environment
            .apply_yaml("jobs: { a.x: { schedule: '@daily', run: new } }")
            .contains("run: old -> new")
    );
}

#[test]
fn records_launches_of_paused_job_as_skips_without_catchup() {
    let (environment, _server) = start_standalone_server(TICK_JOB_YAML);
    wait_for_ticks(&environment);
    environment.build_command("pause ops.tick").assert_success();
    wait_until("two skips with reason `paused`", || {
        environment.count_rows("launches WHERE reason = 'paused'") >= 2
    });
    environment.build_command("resume ops.tick").assert_success();
    wait_for_ticks(&environment);
    assert_history_covers_schedule(&environment, "ops.tick");
    assert_eq!(environment.count_rows("launches WHERE cause = 'catchup'"), 0);
}

#[test]
fn applies_paused_key_only_when_its_value_changes() {
    let (environment, _server) = start_standalone_server("jobs:");
    let is_paused_after = |keys| {
        environment.apply_yaml(&format!("jobs: {{ a: {{ {keys} }} }}"));
        environment.count_rows("jobs WHERE paused") == 1
    };
    assert_eq!(["paused: true", "", "paused: true"].map(is_paused_after), [true, false, true]);
    environment.build_command("resume a").assert_success();
    assert!(!is_paused_after("paused: true, schedule: '@daily'"));
}

#[test]
fn exports_valid_prometheus_metrics() {
    let (environment, _server) = start_standalone_server("jobs: { ops.a: { run: 'true' } }");
    environment.build_command("trigger ops.a --wait").assert_success();
    assert_eq!(environment.read_metric(1, "stagger_leader"), Some(1));
    assert_eq!(
        environment.read_metric(1, r#"stagger_runs_finished_total{state="succeeded",team="ops"}"#),
        Some(1)
    );

    environment.write_file("metrics", environment.fetch_page(1, "/metrics").unwrap().1);
    let metrics_file = std::fs::File::open(environment.get_path("metrics")).unwrap();
    let output = Command::new(find_tool("promtool"))
        .args(["check", "metrics"])
        .stdin(metrics_file)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}
