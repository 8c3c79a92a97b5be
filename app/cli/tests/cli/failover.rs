//! Tests leader failover in a three-server cluster.

use stagger_harness::{ClusterConfig, LaunchSubscriber, Signal, wait_until};

use crate::{
    BLOCKING_SCRIPT, TICK_JOB_YAML, assert_history_covers_schedule, assert_one_launch_per_second,
    start_blocking_task, start_cluster, wait_for_ticks,
};

#[test]
fn reads_acknowledged_writes_from_any_server() {
    let cluster = start_cluster(ClusterConfig::default());
    cluster.apply_yaml("jobs: { a: { run: echo $STAGGER_LAUNCH } }");
    for id in 1..=3 {
        let build_command_for_server = |id, arguments| {
            cluster.build_command(arguments).with_env("STAGGER_URL", cluster.get_url(id))
        };
        let launch = build_command_for_server(id, "trigger a --wait").assert_success();
        assert_eq!(
            build_command_for_server(id % 3 + 1, "logs").with_arg(&launch).assert_success(),
            launch
        );
        assert_eq!(
            build_command_for_server(id % 3 + 1, "runs").read_json_rows().len(),
            usize::from(id)
        );
    }
}

#[test]
fn continues_launching_after_leader_sigkill_sigstop_or_sigterm() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(TICK_JOB_YAML);
    for signal in [Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGTERM] {
        let leader = cluster.find_leader();
        let previous_leader = cluster.servers.remove(&leader).unwrap();
        previous_leader.send_signal(signal);
        wait_for_ticks(&cluster);
        drop(previous_leader);
        cluster.start_stopped_processes();
        cluster.wait_until_healthy();
    }
    assert_one_launch_per_second(LaunchSubscriber::new(&cluster.nats).read_launches());
    assert_history_covers_schedule(&cluster, "ops.tick");
}

#[test]
fn runs_task_once_across_leader_and_nats_failure() {
    let mut cluster = start_cluster(ClusterConfig::default());
    cluster.apply_yaml(&format!(
        "jobs: {{ a: {{ schedule: '* * * * * *', overlap: skip, run: '{BLOCKING_SCRIPT}' }} }}"
    ));
    wait_until("the task to start", || !cluster.read_lines("marks").is_empty());
    let leader = cluster.find_leader();
    cluster.servers.remove(&leader);
    cluster.nats.kill_all_nodes();
    cluster.nats.start_stopped_nodes();
    let count_skips = || cluster.count_rows("launches WHERE reason = 'overlap'");
    let initial_count = count_skips();
    wait_until("two more overlap skips", || count_skips() >= initial_count + 2);

    cluster.build_command("pause a").assert_success();
    cluster.write_file("go", "");
    let [launch] = &cluster.read_lines("marks")[..] else {
        panic!("expected exactly one started task in `marks`")
    };
    cluster.wait_for_run_state(launch, "succeeded");
}

#[test]
fn duplicates_no_launch_after_regaining_leadership() {
    let cluster = start_cluster(ClusterConfig::default());
    cluster.apply_yaml(&format!(
        "{TICK_JOB_YAML}\n---\njobs: {{ a: {{ run: '{BLOCKING_SCRIPT}' }} }}"
    ));
    let launch = start_blocking_task(&cluster, "a", "marks");
    for id in [1, 2, 1] {
        cluster.build_command(&format!("cluster lead {id}")).assert_success();
        assert_eq!(cluster.find_leader(), id);
        wait_for_ticks(&cluster);
    }
    cluster.write_file("go", "");
    cluster.wait_for_run_state(&launch, "succeeded");
    let mut launches = LaunchSubscriber::new(&cluster.nats).read_launches().to_vec();
    launches.retain(|stored_launch| stored_launch.name.suffix.is_none());
    assert_one_launch_per_second(&launches);
}

#[test]
fn stops_launching_and_reports_no_leader_without_quorum() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(TICK_JOB_YAML);
    wait_for_ticks(&cluster);
    let leader = cluster.find_leader();
    cluster.servers.retain(|&id, _| id == leader);
    wait_until("the leader to become unready without a quorum", || !cluster.is_ready(leader));
    cluster.build_command("status").assert_error("no leader");
    let status =
        String::from_utf8(cluster.build_command("status").capture_output().stdout).unwrap();
    assert_eq!(status.matches(", unreachable").count(), 2, "{status}");
    assert!(status.contains("unknown without a leader"), "{status}");
    cluster.start_stopped_processes();
    cluster.wait_until_healthy();
    wait_for_ticks(&cluster);
    assert_one_launch_per_second(LaunchSubscriber::new(&cluster.nats).read_launches());
}
