//! Tests cluster membership changes: adding, removing and replacing servers.

use serde_json::json;
use stagger_benchmarks::format_job_file;
use stagger_harness::{ClusterConfig, LaunchSubscriber, TestCluster, wait_until};

use crate::{
    TICK_JOB_YAML, assert_history_covers_schedule, assert_one_launch_per_second, start_cluster,
    wait_for_ticks,
};

fn list_voter_ids(cluster: &TestCluster) -> Vec<u64> {
    let servers = cluster.build_command("cluster").read_json_rows();
    servers
        .iter()
        .filter(|row| row["role"] != "learner")
        .map(|row| row["id"].as_u64().unwrap())
        .collect()
}

#[test]
fn adds_and_removes_servers_without_losing_launches() {
    let mut cluster =
        start_cluster(ClusterConfig { servers: 1, workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(TICK_JOB_YAML);
    for id in [2, 3] {
        cluster.start_server(id);
        cluster.servers[&id].wait_for_output("stagger cluster add");
        cluster
            .build_command(&format!("cluster add {id}={}", cluster.get_server_address(id)))
            .assert_success();
    }
    assert_eq!(list_voter_ids(&cluster), [1, 2, 3]);

    // Server 1 is the leader, so removing it requires a leadership transfer.
    cluster.build_command("cluster remove 1").assert_success();
    cluster.servers.remove(&1);
    let build_server_2_command =
        |arguments| cluster.build_command(arguments).with_env("STAGGER_URL", cluster.get_url(2));
    build_server_2_command("cluster remove 3").assert_success();
    build_server_2_command("cluster remove 2").assert_error("the last server");
    assert_eq!(build_server_2_command("cluster").read_json_rows().len(), 1);

    let mut subscriber = LaunchSubscriber::new(&cluster.nats);
    let initial_count = subscriber.read_launches().len();
    wait_until("two more published launches", || {
        subscriber.read_launches().len() > initial_count + 1
    });
    assert_one_launch_per_second(subscriber.read_launches());
}

#[test]
fn replaces_failed_server_at_new_address() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(TICK_JOB_YAML);
    cluster.delete_server_data(3);
    let [first_address, second_address, new_address] =
        [1, 2, 9].map(|id| cluster.get_server_address(id));
    let nats_url = cluster.nats.format_url();
    let arguments = format!(
        "server --id 3 --data new --listen {new_address} --peers 1={first_address},2={second_address},3={new_address} --nats {nats_url}"
    );
    let _replacement_server = cluster.build_command(&arguments).spawn_daemon("new");
    wait_until("the replacement server to listen", || cluster.fetch_page(9, "/healthz").is_some());
    cluster.build_command(&format!("cluster replace 3={new_address}")).assert_success();
    assert_eq!(
        cluster.build_command("cluster").read_json_rows()[2]["address"],
        new_address.to_string()
    );

    // Without server 1, a quorum requires the vote of the replacement server.
    cluster.servers.remove(&1);
    wait_for_ticks(&cluster);
    assert_one_launch_per_second(LaunchSubscriber::new(&cluster.nats).read_launches());
}

#[test]
fn rejects_clone_and_outdated_copy_but_accepts_moved_server() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(TICK_JOB_YAML);
    let id = cluster.find_follower();
    let read_address = |cluster: &TestCluster| {
        cluster.build_command("cluster").read_json_rows()[usize::from(id) - 1]["address"].clone()
    };
    cluster.copy_server_data(id, "copy");
    let output =
        cluster.build_relocated_server_command(id, "copy").spawn_daemon("copy").wait_for_failure();
    assert!(output.contains(&format!("server {id} is already running")), "{output}");
    wait_until("the status to report the clone", || {
        cluster.build_command("status").assert_success().contains(&format!("a second server {id}"))
    });

    let term = cluster.read_term();
    wait_for_ticks(&cluster);
    cluster.servers.remove(&id);
    let outdated_copy = cluster.build_relocated_server_command(id, "copy").spawn_daemon("copy");
    // A new leader does not know which entries the original acknowledged.
    wait_until("the copy to be rejected, or an election", || {
        outdated_copy.read_output().contains("is an outdated copy") || cluster.read_term() != term
    });
    drop(outdated_copy);
    let has_original_address = read_address(&cluster) == cluster.get_server_address(id).to_string();
    assert!(has_original_address || cluster.read_term() != term);

    let _moved_server =
        cluster.build_relocated_server_command(id, &format!("server{id}")).spawn_daemon("moved");
    wait_until("the new address to be registered", || {
        read_address(&cluster) == cluster.get_server_address(9).to_string()
    });
    // A quorum now requires the moved server.
    let other_follower = cluster.find_follower();
    cluster.servers.remove(&other_follower);
    wait_for_ticks(&cluster);
    assert_one_launch_per_second(LaunchSubscriber::new(&cluster.nats).read_launches());
}

#[test]
fn replicates_snapshot_and_history_to_wiped_server() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(
        &(format_job_file("tick.job", 1, "schedule: '* * * * * *'") + "---\njobs: { a: }"),
    );
    // Append more entries than the log retains before a snapshot, so that the wiped server must install the snapshot.
    while cluster.read_metric(cluster.find_leader(), "stagger_raft_applied_index") < Some(300) {
        for _ in 0..20 {
            assert_eq!(cluster.call_api(1, "POST /jobs/a/trigger", &json!({}), None).0, 200);
        }
    }
    cluster.build_command("backup backup").assert_success();
    cluster.delete_server_data(1);
    cluster.start_stopped_processes();
    cluster.wait_until_healthy();

    assert!(cluster.get_path("server1/snapshot").exists());
    let query = "SELECT * FROM launches WHERE job = 'a' ORDER BY launch";
    let query_history = |id| {
        cluster
            .build_command("sql")
            .with_arg(query)
            .with_env("STAGGER_URL", cluster.get_url(id))
            .read_json_rows()
    };
    assert!(query_history(1).len() > 50);
    assert_eq!(query_history(1), query_history(2));
    assert_history_covers_schedule(&cluster, "tick.job0");
}

#[test]
fn empty_servers_do_not_bootstrap_while_peer_is_unreachable() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    cluster.servers.remove(&3);
    for id in [1, 2] {
        cluster.delete_server_data(id);
    }
    for id in [1, 2] {
        cluster.start_server(id);
    }
    cluster.servers[&1].wait_for_output("waiting for server 3");
    cluster.build_command("status").assert_error("no leader");
}

#[test]
fn reports_server_with_other_token_or_data_directory() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    cluster.servers.remove(&3);
    let address = cluster.get_server_address(3);
    let wait_for_cause = |cause: &str| {
        let expected = format!("server 3 at {address} {cause}");
        wait_until(&expected, || {
            let output = cluster.build_command("status").try_run_command();
            output.is_ok_and(|output| output.contains(&expected))
        });
    };
    let command = cluster.build_server_command(3);
    let server =
        command.with_env("STAGGER_TOKEN", "another-0123456789abcdef").spawn_daemon("server3");
    wait_for_cause("has another token");
    drop(server);

    let nats_url = cluster.nats.format_url();
    let command = format!("server --id 3 --data other --listen {address} --nats {nats_url}");
    let _server = cluster.build_command(&command).spawn_daemon("other");
    wait_for_cause("has another data directory");
}
