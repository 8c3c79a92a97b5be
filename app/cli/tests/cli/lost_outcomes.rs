//! Tests attempt outcomes when a worker is killed, suspended, drained or partitioned from NATS.

use stagger_harness::{ClusterConfig, NetworkEndpoint, Signal, TestCluster, wait_until};

use crate::{BLOCKING_SCRIPT, is_alive, start_blocking_task, start_cluster, wait_for_pid};

fn start_cluster_with_short_lease(job_definition: &str) -> TestCluster {
    let server_flags = "--lease 3s".into();
    let cluster = start_cluster(ClusterConfig {
        servers: 1,
        is_proxied: true,
        server_flags,
        ..ClusterConfig::default()
    });
    cluster.apply_yaml(&format!("jobs: {{ a: {{ {job_definition} }} }}"));
    cluster
}

#[test]
fn kills_tasks_on_worker_crash_and_reruns_only_after_resolve() {
    let mut cluster = start_cluster_with_short_lease(&format!(
        "run: 'sleep 600 & echo $! > pid; {BLOCKING_SCRIPT}', background_timeout: 0s"
    ));
    let lost_launch = start_blocking_task(&cluster, "a", "marks");
    let grandchild_pid = wait_for_pid(&cluster, "pid");
    cluster.workers.clear();
    wait_until("the grandchild process to exit", || !is_alive(&grandchild_pid));
    cluster.wait_for_run_state(&lost_launch, "unknown");
    assert!(cluster.build_command("status").assert_success().contains("stagger resolve"));

    cluster.write_file("go", "");
    cluster.start_stopped_processes();
    let next_launch = cluster.build_command("trigger a --wait").assert_success();
    assert_eq!(cluster.read_lines("marks"), [&*lost_launch, &next_launch]);

    cluster.build_command("resolve --rerun").with_arg(&lost_launch).assert_success();
    cluster.wait_for_run_state(&lost_launch, "succeeded");
    assert_eq!(cluster.read_lines("marks"), [&*lost_launch, &next_launch, &lost_launch]);
    cluster.build_command("resolve --rerun").with_arg(&lost_launch).assert_error("has no open run");
}

#[test]
fn check_done_determines_whether_lost_attempt_is_retried() {
    let mut cluster = start_cluster_with_short_lease(&format!(
        "overlap: allow, run: '{BLOCKING_SCRIPT}', check_done: 'grep -qFx $STAGGER_LAUNCH paid'"
    ));
    let [completed_launch, incomplete_launch] =
        [(); 2].map(|()| start_blocking_task(&cluster, "a", "marks"));
    cluster.write_file("paid", &completed_launch);
    cluster.workers.clear();
    cluster.start_stopped_processes();
    wait_until("the second attempt to start", || cluster.read_lines("marks").len() == 3);
    cluster.write_file("go", "");
    wait_until("both runs to succeed", || {
        cluster.count_rows("runs WHERE state = 'succeeded'") == 2
    });
    assert_eq!(
        cluster.read_lines("marks"),
        [&*completed_launch, &incomplete_launch, &incomplete_launch]
    );
    assert!(
        cluster
            .build_command("show")
            .with_arg(completed_launch)
            .assert_success()
            .contains("check_done found the work done")
    );
}

#[test]
fn kills_idempotent_task_of_suspended_worker_before_retry() {
    let mut cluster = start_cluster_with_short_lease(&format!(
        "idempotent: true, run: 'echo $$ >> pid; {BLOCKING_SCRIPT}'"
    ));
    let launch = start_blocking_task(&cluster, "a", "marks");
    let first_attempt_pid = wait_for_pid(&cluster, "pid");
    cluster.workers[&1].send_signal(Signal::SIGSTOP);
    cluster.start_worker(2);
    wait_until("the second attempt to start", || cluster.read_lines("marks").len() == 2);
    assert!(!is_alive(&first_attempt_pid));
    cluster.write_file("go", "");
    cluster.wait_for_run_state(&launch, "succeeded");
    assert_eq!(
        cluster.query_rows("SELECT state FROM attempts ORDER BY attempt"),
        ["unknown", "succeeded"]
    );
}

#[test]
fn accepts_late_result_of_non_idempotent_task_from_partitioned_worker() {
    let cluster = start_cluster_with_short_lease(&format!("run: '{BLOCKING_SCRIPT}'"));
    let launch = start_blocking_task(&cluster, "a", "marks");
    cluster.network.block_both_directions(NetworkEndpoint::Worker(1), NetworkEndpoint::Nats);
    cluster.wait_for_run_state(&launch, "unknown");
    cluster.write_file("go", "");
    cluster.network.unblock_all_links();
    cluster.wait_for_run_state(&launch, "succeeded");
    assert_eq!(cluster.read_lines("marks"), [launch]);
}

#[test]
fn resolve_selects_outcome_and_preserves_items_of_dependent_task() {
    let mut cluster = start_cluster_with_short_lease(&format!(
        "tasks: {{ list: 'echo file=x > $STAGGER_OUTPUT; {BLOCKING_SCRIPT}', \
         load: {{ for_each: list.file, run: echo $STAGGER_ITEM >> loaded }}, \
         pay: {{ for_each: [eu, us], run: '{BLOCKING_SCRIPT}' }} }}"
    ));
    let launch = start_blocking_task(&cluster, "a", "marks");
    wait_until("three attempts to start", || cluster.read_lines("marks").len() == 3);
    cluster.workers.clear();
    cluster.wait_for_run_state(&launch, "unknown");
    let explanation = cluster.build_command("why a").assert_success();
    assert!(explanation.contains("3 outcomes of the run are unknown"), "{explanation}");
    assert!(explanation.contains(&format!("stagger resolve {launch} list`")), "{explanation}");

    let create_resolve_command =
        |options| cluster.build_command(&format!("resolve {launch} {options}"));
    create_resolve_command("--succeeded")
        .assert_error("load reads that output in its `for_each` or `if`");
    create_resolve_command("list --succeeded")
        .assert_error("load reads that output in its `for_each` or `if`");
    create_resolve_command("pay[eu] --succeeded").assert_error("--item eu");
    create_resolve_command("pay --item eu --succeeded").assert_success();
    create_resolve_command("pay --item eu --failed")
        .assert_error("no unknown outcome for pay[eu]. Unknown outcomes: list, pay[us]");
    create_resolve_command("pay --succeeded").assert_success();
    create_resolve_command("list --rerun").assert_success();
    cluster.write_file("go", "");
    cluster.start_stopped_processes();
    cluster.wait_for_run_state(&launch, "succeeded");
    assert_eq!(cluster.read_lines("loaded"), ["x"]);
    assert_eq!(
        cluster.query_rows("SELECT detail FROM audit WHERE action = 'resolve' ORDER BY at"),
        ["pay[eu] succeeded", "pay succeeded", "list rerun"]
    );
}

#[test]
fn backfill_wait_fails_on_unknown_outcome() {
    let backfill = "backfill a --from 2026-03-01 --to 2026-03-01 --missing";
    let mut cluster = start_cluster_with_short_lease(&format!(
        "schedule: '@daily', end: 2026-12-31, run: '{BLOCKING_SCRIPT}'"
    ));
    let launch = cluster.build_command(backfill).assert_success();
    wait_until("the attempt to start", || cluster.read_lines("marks").len() == 1);
    cluster.workers.clear();
    cluster
        .build_command(backfill)
        .with_arg("--wait")
        .assert_error(&format!("outcome of {launch} is unknown"));
}

#[test]
fn drains_worker_on_sigterm() {
    let mut cluster =
        start_cluster_with_short_lease(&format!("overlap: allow, run: '{BLOCKING_SCRIPT}'"));
    let running_launch = start_blocking_task(&cluster, "a", "marks");
    let mut worker = cluster.workers.remove(&1).unwrap();
    worker.send_signal(Signal::SIGTERM);
    worker.wait_for_output("waiting for 1 task");
    let queued_launch = cluster.build_command("trigger a").assert_success();
    cluster.write_file("go", "");
    assert!(worker.wait_for_exit().success());
    cluster.wait_for_run_state(&running_launch, "succeeded");
    cluster.wait_for_run_state(&queued_launch, "queued");
    assert_eq!(cluster.read_lines("marks"), [running_launch]);
}
