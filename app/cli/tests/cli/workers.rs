//! Tests cloned and unhealthy workers, and the limits on their messages, logs and open files.

use std::fs;
use std::time::{Duration, SystemTime};

use reqwest::Method;
use serde_json::Value;
use stagger_harness::{ClusterConfig, FakeClock, TestCluster, TestEnvironment, wait_until};

use crate::pages::send_request;
use crate::{BLOCKING_SCRIPT, start_blocking_task, start_cluster};

/// Starts one server, and no worker.
fn start_server(yaml: &str) -> TestCluster {
    let server_flags = "--archive archive".into();
    let cluster =
        start_cluster(ClusterConfig { servers: 1, workers: 0, server_flags, ..Default::default() });
    cluster.apply_yaml(yaml);
    cluster
}

/// Starts worker 1 with 100 slots, from a shell that first runs `script`.
fn start_limited_worker(cluster: &mut TestCluster, script: &str) {
    let arguments =
        format!("worker --data worker1 --slots 100 --nats {}", cluster.nats.format_url());
    let script = format!(r#"{script}; exec "$0" "$@""#);
    let command = cluster.build_wrapped_command(&["bash", "-c", &script], &arguments);
    cluster.workers.insert(1, command.spawn_daemon("worker1"));
}

#[track_caller]
fn run_job(cluster: &TestCluster, job: &str, expected_state: &str) -> String {
    let launch = cluster.build_command("trigger").with_arg(job).assert_success();
    cluster.wait_for_run_state(&launch, expected_state);
    launch
}

fn read_log(cluster: &TestCluster, launch: &str) -> String {
    cluster.build_command("logs").with_arg(launch).assert_success()
}

#[track_caller]
fn wait_for_problem(cluster: &TestCluster, kind: &str, expected_text: &str) {
    wait_until(&format!("the problem {kind}"), || {
        cluster.build_command("status").assert_success().contains(expected_text)
            && cluster.read_metric(1, &format!("stagger_problem{{kind=\"{kind}\"}}")) == Some(1)
    });
}

#[test]
fn pages_sorts_and_searches_workers_and_lists_dead_ones() {
    let server_flags = "--lease=1s".into();
    let mut cluster =
        start_cluster(ClusterConfig { servers: 1, workers: 3, server_flags, ..Default::default() });
    cluster.workers.remove(&2);
    let list_ids = |cluster: &TestCluster, query: &str| {
        let (_, rows) = cluster.call_api(1, &format!("GET /workers?{query}"), &Value::Null, None);
        let rows = rows.as_array().unwrap().iter();
        String::from_iter(rows.map(|row| row["labels"]["id"].as_str().unwrap()))
    };
    // On a loaded machine, the short lease can also expire for a running worker, until its next heartbeat.
    let wait_for_ids = |cluster: &TestCluster, query: &str, expected: &str| {
        wait_until(&format!("{query} to list {expected}"), || list_ids(cluster, query) == expected);
    };
    wait_for_ids(&cluster, "state=dead", "2");
    wait_for_ids(&cluster, "include_dead=true&limit=1", "2");
    wait_for_ids(&cluster, "include_dead=true&sort=silent_seconds&descending=true&limit=1", "2");
    wait_for_ids(&cluster, "search=ID%3D3", "3");
    assert_eq!(list_ids(&cluster, "search=id%3D2"), "");
    let ids_by_name = list_ids(&cluster, "include_dead=true&sort=worker");
    assert_eq!(list_ids(&cluster, "include_dead=true&sort=worker&offset=1"), ids_by_name[1..]);
    let url = format!("{}/api/v1/workers?include_dead=true&limit=1", cluster.get_url(1));
    let authorization = format!("Bearer {}", TestEnvironment::TOKEN);
    let (_, headers) = send_request(Method::GET, &url, &[("authorization", &authorization)]);
    assert!(headers.contains("x-total-count: 3\n"), "{headers}");
    let rows = cluster.build_command("workers --include-dead").read_json_rows();
    assert_eq!((rows.len(), &rows[0]["state"]), (3, &"dead".into()));

    cluster.start_worker(2);
    wait_for_ids(&cluster, "search=id%3D2", "2");
    wait_for_ids(&cluster, "state=dead", "");
}

#[test]
fn renames_copy_of_running_worker_without_losing_attempts_or_logs() {
    let mut cluster = start_server(&format!(
        "
pools: {{ one: 1 }}
jobs:
  blocking: {{ run: 'echo first; {BLOCKING_SCRIPT}; echo last', pool: one }}
  queued: {{ run: 'true', pool: one }}
  on-copy: {{ run: echo copy, worker: {{ id: '2' }} }}
"
    ));
    cluster.start_worker(1);
    let blocking_launch = start_blocking_task(&cluster, "blocking", "marks");
    let queued_launch = run_job(&cluster, "queued", "queued");
    wait_until("the partial log", || read_log(&cluster, &blocking_launch) == "first");
    let mut copy_command = std::process::Command::new("cp");
    copy_command.args(["-a", "worker1", "worker2"]).current_dir(cluster.get_path(""));
    assert!(copy_command.status().unwrap().success());

    cluster.start_worker(2);
    cluster.workers[&2].wait_for_output("this worker is now");
    wait_for_problem(&cluster, "duplicate_worker", "two workers had the name");
    let copy_launch = run_job(&cluster, "on-copy", "succeeded");
    assert_eq!(read_log(&cluster, &copy_launch), "copy");
    cluster.wait_for_run_state(&queued_launch, "queued");
    cluster.write_file("go", "");
    cluster.wait_for_run_state(&queued_launch, "succeeded");
    assert_eq!(cluster.count_rows("attempts WHERE state = 'succeeded'"), 3);
    assert_eq!(
        cluster.query_rows("SELECT count(DISTINCT worker) FROM attempts WHERE job <> 'queued'"),
        ["2"]
    );

    // The copy stops last, so that its partial copy of the first log would replace the archived log.
    for id in [1, 2] {
        cluster.workers.remove(&id).unwrap().stop_gracefully();
    }
    assert_eq!(read_log(&cluster, &blocking_launch), "first\nlast");
    assert_eq!(read_log(&cluster, &copy_launch), "copy");
}

#[test]
fn fails_only_attempt_with_oversized_assignment_or_report() {
    let mut cluster = start_server(&format!(
        "
jobs:
  items: {{ run: 'true', for_each: [{}, small] }}
  report: {{ run: [$(A)$(A)$(A)$(A)], env: {{ A: {} }} }}
",
        "x".repeat(1_100_000),
        "x".repeat(100_000)
    ));
    cluster.start_worker(1);
    for (job, expected_reason) in [
        ("items", "half of the NATS max_payload"),
        ("report", "bytes omitted]%: File name too long"),
    ] {
        run_job(&cluster, job, "failed");
        let condition = format!("job = '{job}' AND reason LIKE '%{expected_reason}%'");
        assert_eq!(cluster.count_rows(&format!("attempts WHERE {condition}")), 1);
    }
    assert_eq!(cluster.count_rows("attempts WHERE item = 'small' AND state = 'succeeded'"), 1);
}

#[test]
fn leases_nothing_to_unhealthy_worker_and_marks_incomplete_log() {
    let mut cluster = start_server("jobs: { verbose: { run: seq 100000 } }");
    // A file size limit makes writes fail like a full disk, and does not require root.
    start_limited_worker(
        &mut cluster,
        r#"trap "" XFSZ; ulimit -f 64; export TMPDIR=$PWD/temporary"#,
    );
    wait_for_problem(&cluster, "worker_unhealthy", "accepts no attempts: cannot write to");
    let launch = run_job(&cluster, "verbose", "queued");

    fs::create_dir(cluster.get_path("temporary")).unwrap();
    cluster.wait_for_run_state(&launch, "succeeded");
    let condition = "reason LIKE 'the log is incomplete%' AND output_tail LIKE '%100000%'";
    assert_eq!(cluster.count_rows(&format!("attempts WHERE {condition}")), 1);
    let log = read_log(&cluster, &launch);
    assert!(log.starts_with("1\n2\n") && log.ends_with("\n99999\n100000"), "{log}");
    assert!(log.contains("bytes omitted, because the worker cannot write the log"), "{log}");
    wait_until("the problem to be cleared", || {
        !cluster.build_command("status").assert_success().contains("unhealthy")
    });
}

#[test]
fn raises_open_file_limit_for_supervisor_but_not_for_tasks() {
    let mut cluster = start_server(
        "jobs: { wide: { for_each: 48, run: 'ulimit -Sn >> limits; flock -s lock true' } }",
    );
    let lock = fs::File::create(cluster.get_path("lock")).unwrap();
    lock.lock().unwrap();
    start_limited_worker(&mut cluster, "ulimit -Sn 40; ulimit -Hn 112");
    cluster.workers[&1].wait_for_output("the worker uses 48 of its 100 slots");
    let launch = run_job(&cluster, "wide", "running");
    wait_until("every item to start", || cluster.read_lines("limits") == ["40"; 48]);
    lock.unlock().unwrap();
    cluster.wait_for_run_state(&launch, "succeeded");
}

#[test]
fn records_leader_times_after_worker_clock_step_and_deletes_logs_above_size_limit() {
    let mut cluster =
        start_server(&format!("jobs: {{ blocking: {{ run: '{BLOCKING_SCRIPT}' }} }}"));
    let old_log_path = cluster.get_path("worker1/logs/kept/old.log");
    cluster.write_file("worker1/logs/kept/old.log", vec![0; 1 << 20]);
    let old_log = fs::File::open(&old_log_path).unwrap();
    old_log.set_modified(SystemTime::now() - Duration::from_hours(5)).unwrap();
    let clock = FakeClock::new(&cluster, "worker1", -2 * 3600);
    let command = cluster.build_worker_command(1).with_arg("--log-size=1").with_clock(&clock);
    cluster.workers.insert(1, command.spawn_daemon("worker1"));
    wait_until("the old log to be deleted", || !old_log_path.exists());

    let launch = start_blocking_task(&cluster, "blocking", "marks");
    clock.set_offset(400 * 24 * 3600);
    cluster.write_file("go", "");
    cluster.wait_for_run_state(&launch, "succeeded");
    let condition = "started_at >= scheduled_at AND finished_at < scheduled_at + INTERVAL '1 hour'";
    assert_eq!(cluster.count_rows(&format!("attempts WHERE {condition}")), 1);
    wait_for_problem(&cluster, "worker_unhealthy", "synchronize its clock");
}
