//! Tests that concurrent, retried and invalid operations cause no duplicate execution.

use serde_json::{Value, json};
use stagger_benchmarks::{SetComparison, format_job_file};
use stagger_harness::{ClusterConfig, TestEnvironment, wait_until};

use crate::{BLOCKING_SCRIPT, start_cluster, start_standalone_server};

const DATE_RANGE_FLAGS: &str = "--from 2026-03-01 --to 2026-03-03";

/// Runs `commands` concurrently, distributing them round-robin over servers 1 to 3.
fn run_commands_concurrently<const N: usize>(environment: &TestEnvironment, commands: [String; N]) {
    std::thread::scope(|scope| {
        for (id, command) in (1..=3).cycle().zip(&commands) {
            scope.spawn(move || {
                environment
                    .build_command(command)
                    .with_env("STAGGER_URL", environment.get_url(id))
                    .capture_output()
            });
        }
    });
}

fn wait_until_idle(environment: &TestEnvironment) {
    wait_until("the runs to finish", || {
        environment.count_rows("runs WHERE finished_at IS NULL") == 0
    });
}

#[test]
fn concurrent_backfills_and_reruns_execute_each_scheduled_time_once() {
    const JOB_COUNT: usize = 4;
    let cluster = start_cluster(ClusterConfig::default());
    let definition = "schedule: '@daily', end: 2026-12-31, check_done: 'false', \
        run: 'test -e $STAGGER_JOB.enabled && echo $STAGGER_JOB $STAGGER_DATE >> payments'";
    cluster.apply_yaml(&format_job_file("hr.pay", JOB_COUNT, definition));
    for index in 0..JOB_COUNT {
        let job = format!("hr.pay{index}");
        let backfill = format!("backfill {job} {DATE_RANGE_FLAGS} --missing");
        let rerun = format!("rerun {job} --state failed");
        if index % 2 == 1 {
            cluster.build_command(&format!("{backfill} --wait")).assert_error("3 failed");
        }
        cluster.write_file(&format!("{job}.enabled"), "");
        run_commands_concurrently(
            &cluster,
            [&backfill, &rerun, &backfill, &rerun, &backfill].map(Clone::clone),
        );
        wait_until_idle(&cluster);
    }
    let payments = cluster.read_lines("payments");
    assert_eq!(payments.len(), JOB_COUNT * 3, "{payments:#?}");
    assert!(SetComparison::new(payments, []).passes_verification());
}

#[test]
fn rejects_rerun_of_launch_covered_by_backfill() {
    let (environment, _server) = start_standalone_server(&format!(
        "jobs: {{ a: {{ schedule: '@daily', end: 2026-12-31, run: 'test -e enabled || exit 1; {BLOCKING_SCRIPT}' }} }}"
    ));
    let failed_launches =
        environment.build_command(&format!("backfill a {DATE_RANGE_FLAGS}")).assert_success();
    wait_until_idle(&environment);
    environment.write_file("jobs/enabled", "");
    environment.build_command(&format!("backfill a {DATE_RANGE_FLAGS} --missing")).assert_success();
    // The first scheduled time is running, and the other two are pending.
    for launch in failed_launches.lines() {
        environment
            .build_command("rerun")
            .with_arg(launch)
            .assert_error("is pending in a backfill or has an open run");
    }
    environment.build_command("rerun a --state failed").assert_error("is pending in a backfill");

    environment.write_file("jobs/go", "");
    wait_until_idle(&environment);
    let first_launch = failed_launches.lines().next().unwrap();
    environment.build_command("rerun").with_arg(first_launch).assert_error("has since succeeded");
    assert_eq!(environment.read_lines("jobs/marks").len(), 3);
    environment.build_command("rerun --all --wait").with_arg(first_launch).assert_success();
    assert_eq!(environment.read_lines("jobs/marks").len(), 4);
}

#[test]
fn backfill_wait_reports_results_of_overlapping_backfill() {
    let (environment, _server) = start_standalone_server(
        "defaults: { schedule: '@daily', end: 2026-12-31 }\njobs: { a: { run: sleep 0.5 }, b: { run: sleep 0.5; false } }",
    );
    environment.build_command(&format!("backfill a {DATE_RANGE_FLAGS}")).assert_success();
    environment
        .build_command(&format!("backfill a {DATE_RANGE_FLAGS} --missing --wait"))
        .assert_success();
    assert_eq!(environment.count_rows("runs WHERE state = 'succeeded'"), 3);
    environment.build_command(&format!("backfill b {DATE_RANGE_FLAGS}")).assert_success();
    environment
        .build_command(&format!("backfill b {DATE_RANGE_FLAGS} --missing --wait"))
        .assert_error("stagger runs b");
}

fn create_apply_body(yaml: &str) -> Value {
    json!({ "files": [{ "path": "jobs.yaml", "text": yaml }], "team": "a", "prune": true })
}

#[test]
fn returns_original_response_for_repeated_idempotency_key() {
    let mut cluster = start_cluster(ClusterConfig::default());
    let jobs = format_job_file("a.spread", 200, "schedule: '@yearly', spread: auto")
        + &format_job_file("a.hourly", 20, "schedule: '@hourly', spread: auto");
    let definitions = create_apply_body(&format!(
        "pools: {{ db: 1 }}\n{jobs}---\njobs:\n  a.fail: {{ run: 'false' }}\n  a.held: {{ run: sleep 600 }}\n  \
         a.pay: {{ schedule: '@daily', end: 2026-12-31, run: 'true', check_done: 'true' }}"
    ));
    let mut sent_requests = Vec::new();
    let mut send_request = |route: &str, body: Value| {
        let key = format!("key-{}", sent_requests.len());
        let response = cluster.call_api(1, route, &body, Some(&key));
        assert!((200..300).contains(&response.0), "{route}: {response:?}");
        sent_requests.push((route.to_owned(), body, key, response.clone()));
        response.1
    };
    send_request("POST /apply", definitions.clone());
    assert_eq!(send_request("POST /apply", definitions)["changed"], 0);
    let failed_launch = send_request("POST /jobs/a.fail/trigger", json!({}))["launch"].clone();
    wait_until_idle(&cluster);
    send_request("POST /rerun", json!({ "launch": failed_launch }));
    let dates = json!({ "from": "2026-03-01", "to": "2026-03-02", "missing": true });
    assert!(send_request("POST /jobs/a.pay/backfills", dates.clone())["backfill"].is_u64());
    assert!(send_request("POST /jobs/a.pay/backfills", dates)["backfill"].is_null());
    wait_until_idle(&cluster);
    send_request("DELETE /jobs/a.pay/backfills", json!({}));
    let running_launch = send_request("POST /jobs/a.held/trigger", json!({}))["launch"].clone();
    send_request(&format!("POST /runs/{}/cancel", running_launch.as_str().unwrap()), json!({}));
    assert_ne!(send_request("POST /rebalance", json!({}))["moves"], json!([]));
    for verb in ["pause", "resume"] {
        send_request(&format!("POST /{verb}"), json!({ "team": "a" }));
        send_request(&format!("POST /pools/db/{verb}"), json!({}));
    }
    send_request("POST /tokens", json!({ "name": "analyst", "role": "read" }));
    send_request("DELETE /tokens/analyst", json!({}));
    send_request("POST /cluster/confirm-clock", json!({}));
    send_request("POST /cluster/servers/2/lead", json!({}));
    send_request("POST /cluster/servers/1/lead", json!({}));
    send_request("DELETE /cluster/servers/3", json!({}));
    wait_until_idle(&cluster);

    // The idempotency records must persist across a snapshot and a restart.
    cluster.call_api(1, "POST /apply", &create_apply_body("jobs: { a.only: }"), None);
    cluster.build_command("backup backup").assert_success();
    cluster.servers.clear();
    [1, 2].into_iter().for_each(|id| cluster.start_server(id));
    cluster.wait_until_healthy();
    let audit_row_count = cluster.count_rows("audit");
    for (route, body, key, first_response) in sent_requests {
        // The term is compared only across a leadership transfer, because the load of other requests can cause an election.
        let read_term = || route.ends_with("/lead").then(|| cluster.read_term());
        let term = read_term();
        assert_eq!(cluster.call_api(2, &route, &body, Some(&key)), first_response, "{route}");
        assert_eq!(read_term(), term, "{route}");
    }
    assert_eq!(cluster.query_rows("SELECT job FROM jobs"), ["a.only"]);
    assert_eq!(cluster.count_rows("audit"), audit_row_count);
}

#[test]
fn returns_same_response_to_concurrent_duplicate_requests() {
    let cluster = start_cluster(ClusterConfig::default());
    cluster.apply_yaml(
        "jobs: { a: { schedule: '@daily', end: 2026-12-31, run: 'true', check_done: 'true' } }",
    );
    let (environment, body) = (&*cluster, &json!({ "from": "2026-03-01", "to": "2026-03-02" }));
    let responses = std::thread::scope(|scope| {
        let send_request =
            |id| move || environment.call_api(id, "POST /jobs/a/backfills", body, Some("key"));
        [1, 2, 3, 1, 2, 3]
            .map(|id| scope.spawn(send_request(id)))
            .map(|thread| thread.join().unwrap())
    });
    assert!(
        responses.iter().all(|response| response.0 == 200 && *response == responses[0]),
        "{responses:#?}"
    );
    assert_eq!(cluster.count_rows("audit WHERE action = 'backfill'"), 1);
}

#[test]
fn api_rejects_same_invalid_arguments_as_cli() {
    let (environment, _server) =
        start_standalone_server("jobs: { a: { tasks: { one: 'false', two: 'false' } } }");
    environment.build_command("trigger a --wait").assert_error("failed");
    let launch = &environment.query_rows("SELECT launch FROM runs")[0];
    let audit_row_count = environment.count_rows("audit");
    for (route, body, expected_message) in [
        (
            "POST /rerun",
            json!({ "launch": launch, "task": "one", "mark_succeeded": true }),
            "`mark_succeeded` cannot be combined with `task`",
        ),
        (
            "POST /rerun",
            json!({ "launch": launch, "all": true, "mark_succeeded": true }),
            "with `all`",
        ),
        (
            "POST /rerun",
            json!({ "launch": launch, "downstream": true, "mark_succeeded": true }),
            "with `downstream`",
        ),
        (
            "POST /rerun",
            json!({ "launch": launch, "all": true, "task": "one" }),
            "`all` cannot be combined with `task`",
        ),
        (
            "POST /rerun",
            json!({ "launch": launch, "job": "a" }),
            "`launch` cannot be combined with `job`",
        ),
        ("POST /pause", json!({ "restored": true }), "only for resume"),
        ("POST /pause", json!({ "all": true, "team": "default" }), "exactly one of"),
        ("POST /resume", json!({ "all": true, "restored": true }), "exactly one of"),
        (
            "POST /cluster/servers",
            json!({ "id": 0, "address": "127.0.0.1:1" }),
            "`id` must be at least 1",
        ),
        (
            "POST /cluster/servers",
            json!({ "id": 2, "address": "127.0.0.1:1/path?" }),
            "invalid `address`",
        ),
        ("PUT /cluster/servers/1", json!({ "address": "127.0.0.1" }), "invalid `address`"),
    ] {
        let (status, response) = environment.call_api(1, route, &body, None);
        let message = response["error"].as_str().unwrap_or_default();
        assert!(status == 400 && message.contains(expected_message), "{body}: {status} {response}");
    }
    let (status, response) = environment.call_api(1, "POST /jobs/a/trigger", &json!({}), Some(""));
    assert_eq!((status, &response["error"]), (400, &json!("the Idempotency-Key header is empty")));
    assert_eq!(environment.count_rows("audit"), audit_row_count);
}
