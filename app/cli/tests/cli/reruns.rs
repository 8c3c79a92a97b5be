//! Tests reruns, backfills, and dependencies between jobs (`after`).

use stagger_harness::{TestEnvironment, wait_until};

use crate::start_standalone_server;

/// A task script that appends its task name and item to `marks`, and fails if a file with that name exists.
const TASK_SCRIPT: &str =
    "echo $STAGGER_TASK$STAGGER_ITEM >> marks; test ! -e $STAGGER_TASK$STAGGER_ITEM";

/// Returns the lines of `jobs/marks`, sorted and joined by spaces, and truncates the file.
fn drain_markers(environment: &TestEnvironment) -> String {
    let mut markers = environment.read_lines("jobs/marks");
    environment.write_file("jobs/marks", "");
    markers.sort();
    markers.join(" ")
}

fn remove_failure_file(environment: &TestEnvironment, file: &str) {
    std::fs::remove_file(environment.get_path("jobs").join(file)).unwrap();
}

#[test]
fn reruns_only_failed_tasks_with_current_definition_and_previous_outputs() {
    let format_job_yaml = |last_command: &str| {
        let list_task =
            "list: 'echo list >> marks; printf \"n=1\\nn=2\\nn=3\\nrows=9\" > $STAGGER_OUTPUT'";
        format!(
            "jobs: {{ a: {{ params: {{ p: }}, tasks: {{ {list_task}, load: {{ for_each: list.n, run: '{TASK_SCRIPT}' }}, last: {{ needs: [load, list], run: '{last_command}' }} }} }} }}"
        )
    };
    let (environment, _server) = start_standalone_server("jobs:");
    environment.apply_yaml(&format_job_yaml("false"));
    environment.write_file("jobs/load2", "");
    let launch = environment.build_command("trigger a --param p=given").assert_success();
    environment.wait_for_run_state(&launch, "failed");
    assert_eq!(drain_markers(&environment), "list load1 load2 load3");

    environment
        .build_command(&format!("rerun {launch} --task last"))
        .assert_error("task last depends on load");
    assert!(
        environment
            .build_command("why a")
            .assert_success()
            .contains(&format!("{launch}, failed (load: 1 of 3 items"))
    );

    remove_failure_file(&environment, "load2");
    environment.apply_yaml(&format_job_yaml(
        "echo last-$STAGGER_OUTPUT_LIST_ROWS-$STAGGER_PARAM_P >> marks",
    ));
    let build_rerun_command =
        |flags: &str| environment.build_command(&format!("rerun {launch} --wait {flags}"));
    assert_eq!(build_rerun_command("").assert_success(), launch);
    assert_eq!(drain_markers(&environment), "last-9-given load2");
    assert_eq!(
        environment
            .query_rows("SELECT try, attempt, state FROM attempts WHERE item = '2' ORDER BY 1"),
        ["1,1,failed", "2,2,succeeded"]
    );

    build_rerun_command("").assert_error("no failed task");
    for (flags, expected) in [
        ("--task load", "load1 load2 load3"),
        ("--task load --downstream", "last-9-given load1 load2 load3"),
        ("--all", "last-9-given list load1 load2 load3"),
    ] {
        build_rerun_command(flags).assert_success();
        assert_eq!(drain_markers(&environment), expected);
    }
    assert_eq!(
        environment.count_rows("(SELECT DISTINCT task, item, attempt FROM attempts)"),
        environment.count_rows("attempts")
    );
}

#[test]
fn bulk_rerun_selects_failed_runs_by_pool() {
    let (environment, _server) = start_standalone_server(
        "pools: { db: 2 }\ndefaults: { run: test -e ok }\njobs: { a: { pool: db }, b: { pool: db }, c: }",
    );
    for job in ["a", "b", "c"] {
        environment.build_command("trigger --wait").with_arg(job).assert_error("failed");
    }
    environment.write_file("jobs/ok", "");
    let arguments = "rerun --state failed --pool db --since 2h --wait";
    assert_eq!(environment.build_command(arguments).assert_success().lines().count(), 2);
    environment.build_command(arguments).assert_error("no run matches");
    assert_eq!(
        environment.query_rows("SELECT job FROM runs WHERE state = 'succeeded' ORDER BY job"),
        ["a", "b"]
    );
}

const DEPENDENT_JOBS_YAML: &str = r#"
defaults: { end: 2026-12-31 }
jobs:
  raw: { schedule: "0 0,12 * * *", run: 'echo raw$STAGGER_SCHEDULED_AT >> marks; test ! -e $STAGGER_SCHEDULED_AT' }
  sum: { schedule: "@daily", after: [raw, previous], run: echo sum$STAGGER_DATE >> marks }
"#;

#[test]
fn blocks_downstream_backfill_until_failed_upstream_is_rerun() {
    let (environment, _server) = start_standalone_server(DEPENDENT_JOBS_YAML);
    environment.write_file("jobs/2026-03-02T12:00:00Z", "");
    assert_eq!(
        environment
            .build_command("backfill sum --from 2026-03-01 --to 2026-03-03")
            .assert_success()
            .lines()
            .count(),
        3
    );
    environment
        .build_command("backfill raw --from 2026-03-01T12:00 --to 2026-03-04T00:00:00Z --wait")
        .assert_error("1 failed");
    wait_until("the second run of `sum` to be blocked by the failed upstream run", || {
        environment.build_command("why sum").assert_success().contains("upstream raw, which failed or was cancelled; rerun the failed upstream run with `stagger rerun raw@2026-03-02T12:00:00Z.b2`")
    });
    assert!(drain_markers(&environment).ends_with("Z sum2026-03-01"));

    remove_failure_file(&environment, "2026-03-02T12:00:00Z");
    environment.build_command("rerun raw --date 2026-03-02").assert_success();
    wait_until("all 3 runs of `sum` to succeed", || {
        environment.count_rows("runs WHERE job = 'sum' AND state = 'succeeded'") == 3
    });
    assert_eq!(drain_markers(&environment), "raw2026-03-02T12:00:00Z sum2026-03-02 sum2026-03-03");

    environment
        .build_command("rerun raw --date 2026-03-02 --all --downstream --wait")
        .assert_success();
    assert_eq!(
        environment.read_lines("jobs/marks"),
        ["raw2026-03-02T12:00:00Z", "raw2026-03-03T00:00:00Z", "sum2026-03-02", "sum2026-03-03"]
    );
}

#[test]
fn unblocks_downstream_run_when_upstream_is_marked_succeeded() {
    let (environment, _server) = start_standalone_server(DEPENDENT_JOBS_YAML);
    environment.write_file("jobs/2026-03-02T00:00:00Z", "");
    let downstream_launch = environment
        .build_command("backfill sum --from 2026-03-01 --to 2026-03-01")
        .assert_success();
    environment
        .build_command("backfill raw --from 2026-03-01T12:00 --to 2026-03-02T00:00 --wait")
        .assert_error("1 failed");
    environment.build_command("rerun raw --state failed --mark-succeeded").assert_success();
    environment.wait_for_run_state(&downstream_launch, "succeeded");
}

#[test]
fn enforces_dependency_from_first_run_of_jobs_applied_together() {
    let (environment, _server) = start_standalone_server(
        "defaults: { run: 'true' }\njobs: { raw: { schedule: '* * * * * *' }, sum: { schedule: '*/3 * * * * *', after: raw } }",
    );
    wait_until("two runs of `sum` to succeed", || {
        environment.count_rows("runs WHERE job = 'sum' AND state = 'succeeded'") >= 2
    });
    let order_violations = "runs s, runs r WHERE s.job = 'sum' AND r.job = 'raw' AND r.scheduled_at <= s.scheduled_at AND r.finished_at > s.started_at";
    assert_eq!(environment.count_rows(order_violations), 0);
}

#[test]
fn backfill_supports_parallel_missing_and_cancel_flags() {
    let (environment, _server) = start_standalone_server(
        "jobs: { a: { schedule: '@daily', end: 2026-12-31, run: 'echo $STAGGER_DATE >> marks; until [ -e go ]; do sleep 0.05; done' } }",
    );
    environment
        .build_command("backfill a --from 2026-01-02 --to 2026-01-31 --parallel 3")
        .assert_success();
    wait_until("three runs to start", || environment.read_lines("jobs/marks").len() == 3);
    assert_eq!(environment.count_rows("runs"), 3);
    assert_eq!(
        environment
            .build_command("backfill a --from 2026-01-02 --to 2026-01-31 --missing")
            .assert_success(),
        ""
    );
    environment.build_command("backfill a --cancel").assert_success();
    wait_until("all three runs to be cancelled", || {
        environment.count_rows("runs WHERE state = 'cancelled'") == 3
    });

    environment.write_file("jobs/go", "");
    drain_markers(&environment);
    environment
        .build_command("backfill a --from 2026-01-02 --to 2026-01-02 --wait")
        .assert_success();
    environment
        .build_command("backfill a --from 2026-01-01 --to 2026-01-03 --missing --wait")
        .assert_success();
    assert_eq!(environment.read_lines("jobs/marks"), ["2026-01-02", "2026-01-01", "2026-01-03"]);
    environment
        .build_command("backfill a --from 2026-02-02 --to 2026-02-01")
        .assert_error("is before");
    environment
        .build_command("backfill a --from 2999-01-01 --to 2999-01-02")
        .assert_error("no past scheduled time");
}

#[test]
fn orders_scheduled_run_after_backfill_of_earlier_launches() {
    let (environment, _server) = start_standalone_server("jobs:");
    environment.write_file("a.yaml", "jobs: { a: { schedule: '* * * * * *', after: previous, run: echo $STAGGER_SCHEDULED_AT >> marks; until test -e go; do sleep 0.05; done } }");
    environment.build_command("apply --paused a.yaml").assert_success();
    environment
        .build_command("backfill a --from 2026-01-01T00:00:00Z --to 2026-01-01T00:00:05Z")
        .assert_success();
    environment.build_command("resume a").assert_success();
    wait_until("a scheduled run to be queued", || environment.count_rows("runs") > 1);
    environment.write_file("jobs/go", "");
    wait_until("the scheduled run to start", || environment.read_lines("jobs/marks").len() > 6);
    assert!(
        environment.read_lines("jobs/marks").is_sorted(),
        "{:?}",
        environment.read_lines("jobs/marks")
    );
}

#[test]
fn rejects_rerun_while_downstream_run_is_active() {
    let (environment, _server) = start_standalone_server(&DEPENDENT_JOBS_YAML.replace(
        "sum$STAGGER_DATE >> marks",
        "sum$STAGGER_DATE >> marks; while test -e $STAGGER_DATE; do sleep 0.05; done",
    ));
    environment.write_file("jobs/2026-03-03", "");
    environment
        .build_command("backfill raw --from 2026-03-01 --to 2026-03-03 --wait")
        .assert_success();
    environment.build_command("backfill sum --from 2026-03-01 --to 2026-03-03").assert_success();
    wait_until("the run of `sum` for 2026-03-03 to start", || {
        environment.read_lines("jobs/marks").contains(&"sum2026-03-03".into())
    });
    let build_rerun_command =
        || environment.build_command("rerun raw --date 2026-03-01 --all --downstream --wait");
    build_rerun_command().assert_error("downstream run sum@2026-03-04T00:00:00Z.b2 has started");

    remove_failure_file(&environment, "2026-03-03");
    environment.wait_for_run_state("sum@2026-03-04T00:00:00Z.b2", "succeeded");
    drain_markers(&environment);
    build_rerun_command().assert_success();
    assert!(drain_markers(&environment).ends_with("sum2026-03-01 sum2026-03-02 sum2026-03-03"));
}

#[test]
fn resumes_cumulative_job_after_removal_and_reapply() {
    let job = "jobs: { a.sum: { schedule: '@daily', start: 2026-01-02, end: 2026-12-31, after: previous, run: 'true' } }";
    let (environment, _server) = start_standalone_server("jobs:");
    environment.apply_yaml(job);
    environment
        .build_command("backfill a.sum --from 2026-01-01 --to 2026-01-03 --wait")
        .assert_success();
    environment.build_command("apply jobs --team a --prune").assert_success();
    environment.apply_yaml(job);
    environment.build_command("backfill a.sum --from 2026-01-05 --to 2026-01-05").assert_success();
    assert!(
        environment
            .build_command("why a.sum")
            .assert_success()
            .contains("the job's first scheduled time at or after 2026-01-04T00:00:01Z")
    );
    environment
        .build_command("backfill a.sum --from 2026-01-01 --to 2026-01-05 --missing --wait")
        .assert_success();
    wait_until("all 5 runs to succeed", || {
        environment.count_rows("runs WHERE state = 'succeeded'") == 5
    });
}
