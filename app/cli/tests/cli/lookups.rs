//! Tests the API routes that read history through typed lookups.

use std::time::Duration;

use serde_json::{Value, json};
use stagger_harness::{DaemonProcess, TestEnvironment, block_on};

use crate::{create_http_client, start_standalone_server};

const MAX_CONCURRENT_QUERIES: usize = 4;

const JOBS_YAML: &str = r#"
pools: { db: { slots: 2, rate: 100/s } }
jobs:
  sales.load:
    schedule: "@yearly"
    params: { region: eu }
    tasks:
      extract: { run: 'echo rows=1 > $STAGGER_OUTPUT', for_each: [a, b], pool: db, expected: 90s }
      load: { run: 'echo connecting; test -e fixed', needs: extract }
"#;

/// Starts a server whose history has one failed run, and returns the run's launch name.
fn start_with_failed_run() -> (TestEnvironment, DaemonProcess, String) {
    let (environment, server) = start_standalone_server(JOBS_YAML);
    let launch = environment.build_command("trigger sales.load --param region=us").assert_success();
    environment.wait_for_run_state(&launch, "failed");
    (environment, server, launch)
}

#[track_caller]
fn fetch_json(environment: &TestEnvironment, path: &str) -> Value {
    let (status, body) = environment.call_api(1, &format!("GET {path}"), &Value::Null, None);
    assert_eq!(status, 200, "{path}: {body}");
    body
}

#[test]
fn serves_commands_and_pages_while_every_query_process_is_busy() {
    let (environment, _server, launch) = start_with_failed_run();
    let build_query_request = |query: &str| {
        let request = create_http_client().post(environment.get_url(1) + "/api/v1/sql");
        request.bearer_auth(TestEnvironment::TOKEN).json(&json!({ "query": query }))
    };
    // An unread result occupies its query process until the query times out.
    let start_unbounded_query = |_| {
        let request = build_query_request("SELECT * FROM range(9000000000000000)");
        block_on(async { request.send().await }).unwrap().error_for_status().unwrap()
    };
    let _responses: Vec<_> = (0..MAX_CONCURRENT_QUERIES).map(start_unbounded_query).collect();

    for (command, expected_output) in [
        ("runs", launch.as_str()),
        ("show sales.load", "extract"),
        ("logs sales.load load", "connecting"),
        ("pools", "db"),
        ("why sales.load", "sales.load"),
        ("rerun --state failed --dry-run", launch.as_str()),
        ("backfill sales.load --from 2020-01-01 --to 2021-12-31 --missing --dry-run", "2021"),
    ] {
        let output = environment.build_command(command).assert_success();
        assert!(output.contains(expected_output), "{command}: {output}");
    }
    for path in [
        "/status",
        "/launches/minutes",
        "/forecast/minutes",
        "/pools/db/usage",
        "/jobs/sales.load/launches",
        "/jobs/sales.load/skips",
    ] {
        fetch_json(&environment, path);
    }

    let request = build_query_request("SELECT 1").timeout(Duration::from_secs(1));
    let result = block_on(async { request.send().await });
    assert!(result.is_err_and(|error| error.is_timeout()), "a query process was free");
}

#[test]
fn returns_same_rows_as_sql_before_and_after_flush() {
    let (environment, _server, launch) = start_with_failed_run();
    let assert_rows_match_sql = || {
        for (path, query) in [
            ("/runs".into(), "runs"),
            ("/pools".into(), "pools"),
            (format!("/runs/{launch}/tasks"), "tasks ORDER BY position"),
            (format!("/runs/{launch}/attempts"), "attempts ORDER BY started_at, task, item_index"),
        ] {
            let command =
                environment.build_command("sql").with_arg(format!("SELECT * FROM {query}"));
            let expected_rows = command.read_json_rows();
            assert!(!expected_rows.is_empty(), "{query}");
            assert_eq!(fetch_json(&environment, &path), Value::Array(expected_rows), "{path}");
        }
    };
    assert_rows_match_sql();
    // A backup flushes the rows to history files.
    environment.build_command("backup backup").assert_success();
    assert_rows_match_sql();
}
