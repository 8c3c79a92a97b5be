//! Integration tests of the `stagger` binary, with real processes, NATS servers and clocks.

mod access;
mod admission;
mod alerts;
mod archive;
mod backfills;
mod blobs;
mod branching;
mod browser;
mod certificates;
mod clocks;
mod commands_and_logs;
mod credentials;
mod dependencies;
mod deploy;
mod disks;
mod docs;
mod failover;
mod failures;
mod forecast;
mod formats;
mod history;
mod history_fixture;
mod identity_provider;
mod incomplete_history;
mod kubernetes;
mod lifecycle;
mod limits;
mod list_pages;
mod listings;
mod lookups;
mod lost_outcomes;
mod marks;
mod membership;
mod messages;
mod metadata;
mod monitoring;
mod mutes;
mod nats;
mod notifications;
mod offline;
mod operations;
mod outputs;
mod overview;
mod pages;
mod pipelines;
mod postgres;
mod process_trees;
mod proxies;
mod query_integrity;
mod recipes;
mod released_cluster;
mod released_formats;
mod reruns;
mod restore;
mod retention;
mod same_worker;
mod scenarios;
mod sso;
mod stream_ownership;
mod tasks;
mod teams;
mod timeline;
mod tls;
mod up;
mod views;
mod workers;

use std::path::{Path, PathBuf};

use stagger_benchmarks::SetComparison;
use stagger_harness::{
    ClusterConfig, DaemonProcess, StoredLaunch, TestCluster, TestEnvironment, wait_for_value,
    wait_until,
};

const BINARY: &str = env!("CARGO_BIN_EXE_stagger");

/// A job file that defines `ops.tick`, which publishes a launch every second and has no task.
const TICK_JOB_YAML: &str = "jobs: { ops.tick: { schedule: '* * * * * *' } }";

/// A task script that appends its launch name to `marks` and blocks until the file `go` exists.
const BLOCKING_SCRIPT: &str = "echo $STAGGER_LAUNCH >> marks; until [ -e go ]; do sleep 0.05; done";

fn create_environment() -> TestEnvironment {
    TestEnvironment::new(BINARY, 1)
}

fn start_standalone_server(yaml: &str) -> (TestEnvironment, DaemonProcess) {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", yaml);
    let server = environment.start_up_daemon(environment.build_up_command());
    (environment, server)
}

fn start_cluster(config: ClusterConfig) -> TestCluster {
    TestCluster::start_cluster(BINARY, config)
}

fn create_http_client() -> reqwest::Client {
    stagger_harness::create_http_client_builder().build().unwrap()
}

fn get_project_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Runs `test_file`, relative to `testing/python`, against server 1 of `environment`.
fn run_python(
    environment: &TestEnvironment,
    test_file: &str,
    variables: impl IntoIterator<Item = (&'static str, String)>,
) {
    let mut python = environment.build_python_command();
    python.arg(get_project_root().join("testing/python").join(test_file)).envs(variables);
    let output = python.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Triggers `job`, whose task runs [`BLOCKING_SCRIPT`], and waits until its launch name is in `marker_file`. Returns that name.
fn start_blocking_task(environment: &TestEnvironment, job: &str, marker_file: &str) -> String {
    let launch = environment.build_command("trigger").with_arg(job).assert_success();
    wait_until("the task to start", || environment.read_lines(marker_file).contains(&launch));
    launch
}

/// Waits until a task writes its process ID to `pid_file`, and returns the ID.
fn wait_for_pid(environment: &TestEnvironment, pid_file: &str) -> String {
    wait_for_value("the task to write its process ID", || environment.read_lines(pid_file).pop())
}

fn is_alive(pid: &str) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("(zombie)"))
}

/// Waits until at least two more launches, typically of [`TICK_JOB_YAML`], are published to the stream.
fn wait_for_ticks(environment: &TestEnvironment) {
    let count_published_launches = || environment.count_rows("launches WHERE sequence IS NOT NULL");
    let initial_count = count_published_launches();
    wait_until("two more published launches", || count_published_launches() >= initial_count + 2);
}

/// Asserts that `launches` contains exactly one launch for each second between its first and last scheduled times.
#[track_caller]
fn assert_one_launch_per_second(launches: &[StoredLaunch]) {
    let seconds: Vec<_> =
        launches.iter().map(|stored_launch| stored_launch.name.scheduled_at.as_seconds()).collect();
    let comparison = SetComparison::new(seconds.clone(), seconds[0]..=seconds[seconds.len() - 1]);
    assert!(comparison.passes_verification(), "{comparison}");
}

/// Asserts that the launch and skip rows of `job` in the `launches` table cover each second exactly once.
#[track_caller]
fn assert_history_covers_schedule(environment: &TestEnvironment, job: &str) {
    let query = format!(
        "SELECT count(*) = count(DISTINCT launch) AND sum(times) = \
         1 + to_unixtime(max(last_scheduled_at)) - to_unixtime(min(scheduled_at)) \
         FROM launches WHERE job = '{job}'"
    );
    assert_eq!(
        environment.query_rows(&query),
        ["true"],
        "{:#?}",
        environment.query_rows("SELECT * FROM launches")
    );
}
