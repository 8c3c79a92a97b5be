//! Tests that a large output survives the loss of servers, and stays within its team.

use std::fs;
use std::time::Duration;

use serde_json::Value;
use stagger_bus::{MessageBus, NatsOptions, TokenSecret};
use stagger_harness::{ClusterConfig, TestCluster, block_on, wait_until};
use stagger_model::blob::{BlobError, BlobId, BlobKey};
use stagger_worker::BlobClient;

use crate::start_cluster;

const JOB_YAML: &str = r#"
jobs:
  sales.report:
    tasks:
      write: cat output > "$STAGGER_OUTPUT"
      wait: until [ -e go ]; do sleep 0.05; done
      read: { needs: [write, wait], run: 'cp "$STAGGER_INPUTS_FILE" inputs.json' }
"#;

/// Fetches `key` as a worker whose token is limited to `team`, and returns the id of the contents.
fn fetch_as_team(cluster: &TestCluster, team: &str, key: &BlobKey) -> Result<BlobId, BlobError> {
    let command =
        cluster.build_command(&format!("token create {team} --role worker --team {team}"));
    let token: TokenSecret = command.assert_success().parse().unwrap();
    let options = NatsOptions { urls: cluster.nats.format_url(), ..NatsOptions::default() };
    block_on(async {
        let bus = MessageBus::connect_nats(&options).await.unwrap();
        let client = BlobClient::new(bus, token.derive_cipher(), &cluster.get_path(team));
        let fetch = tokio::time::timeout(Duration::from_secs(90), client.fetch_blob(key));
        fetch.await.unwrap().map(|contents| BlobId::from_contents(&contents))
    })
}

#[test]
fn reads_large_output_after_leader_is_wiped_and_other_copies_are_corrupted() {
    let mut cluster = start_cluster(ClusterConfig::default());
    let data = String::from_iter((0..200_000).map(|number| format!("{number:08} ")));
    let output = format!("data={data}.\n");
    let key =
        BlobKey { team: "sales".parse().unwrap(), id: BlobId::from_contents(output.as_bytes()) };
    let root = cluster.get_path("");
    let get_blob_path = |directory: &str| root.join(directory).join(key.get_relative_path());
    let has_blob = |directory: &str| {
        fs::read(get_blob_path(directory)).is_ok_and(|bytes| bytes == output.as_bytes())
    };
    let servers = ["server1", "server2", "server3"];
    cluster.write_file("output", &output);
    cluster.apply_yaml(JOB_YAML);
    let launch = cluster.build_command("trigger sales.report").assert_success();
    wait_until("the output", || cluster.count_rows("attempts WHERE state = 'succeeded'") == 1);
    assert!(servers.into_iter().filter(|server| has_blob(server)).count() >= 2);

    let old_leader = cluster.find_leader();
    let wiped_server = servers[usize::from(old_leader) - 1];
    cluster.delete_server_data(old_leader);
    cluster.start_server(old_leader);
    cluster.wait_until_healthy();
    assert!(has_blob(wiped_server));

    // Unless the wiped server is the leader, the task can read the blob only if the leader repairs its copy.
    assert!(!root.join("worker1/blob-cache").exists());
    for server in servers.into_iter().filter(|&server| server != wiped_server) {
        fs::write(get_blob_path(server), output.replace('1', "2")).unwrap();
    }
    cluster.write_file("go", "");
    cluster.wait_for_run_state(&launch, "succeeded");
    let inputs: Value =
        serde_json::from_slice(&fs::read(root.join("inputs.json")).unwrap()).unwrap();
    assert!(inputs["write"]["data"] == format!("{data}."));

    assert_eq!(fetch_as_team(&cluster, "sales", &key), Ok(key.id));
    assert_eq!(fetch_as_team(&cluster, "finance", &key), Err(BlobError::Expired));
    let leader = cluster.find_leader();
    assert!(
        cluster.read_metric(leader, r#"stagger_blob_bytes{team="sales"}"#)
            > Some(output.len() as u64)
    );

    cluster.build_command("backup backup").assert_success();
    cluster.build_command("restore backup --data restored").assert_success();
    assert!(has_blob("backup") && has_blob("restored"));

    // A server checks its files when it starts. Any server may repair a file between two of the deletions.
    let follower = cluster.find_follower();
    let delete_copies = || servers.map(|server| fs::remove_file(get_blob_path(server)).ok());
    cluster.servers.remove(&follower);
    delete_copies();
    cluster.start_server(follower);
    wait_until("`stagger status` to report the lost blob", || {
        delete_copies();
        let status = cluster.build_command("status").capture_output().stdout;
        let problem = format!(
            "server {follower} lacks 1 blob of team sales, such as {}: no server",
            key.get_relative_path()
        );
        String::from_utf8_lossy(&status).contains(&problem)
    });
    assert_eq!(cluster.read_metric(follower, "stagger_missing_blobs"), Some(1));
}
