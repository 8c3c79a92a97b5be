//! Tests snapshots in the current format: their size, their transfer, their version and their digest.

use std::fs;

use serde_json::json;
use stagger_harness::{ClusterConfig, TestEnvironment, wait_for_value, wait_until};
use stagger_model::format::VERSION;

use crate::{TICK_JOB_YAML, start_cluster, start_standalone_server};

/// Calls `modify` with the contents of the snapshot at `path`, and then corrects the checksum.
fn modify_snapshot(environment: &TestEnvironment, path: &str, modify: impl FnOnce(&mut [u8])) {
    let mut bytes = fs::read(environment.get_path(path)).unwrap();
    let (contents, checksum) = bytes.split_last_chunk_mut().unwrap();
    modify(contents);
    *checksum = crc32fast::hash(contents).to_le_bytes();
    environment.write_file(path, bytes);
}

#[test]
fn stores_definition_of_queued_runs_once_and_streams_it_to_empty_server() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    let format_task = |index| format!("t{index}: ': {}', ", format!("{index:02}").repeat(50_000));
    let tasks: String = (0..20).map(format_task).collect();
    let items = (0..10_000).map(|item| format!("item{item}")).collect::<Vec<_>>().join(",");
    cluster.apply_yaml(&format!(
        "jobs: {{ large: {{ tasks: {{ {tasks} each: {{ run: 'true', for_each: [{items}] }} }} }} }}"
    ));
    for _ in 0..100 {
        assert_eq!(cluster.call_api(1, "POST /jobs/large/trigger", &json!({}), None).0, 200);
    }
    // The log before a snapshot is retained for 256 entries.
    for _ in 0..200 {
        assert_eq!(cluster.call_api(1, "POST /cluster/confirm-clock", &json!({}), None).0, 204);
    }
    cluster.collect_state_digests();
    let follower = cluster.find_follower();
    let snapshot_path = cluster.get_path(&format!("server{follower}/snapshot"));
    let snapshot_bytes = fs::metadata(&snapshot_path).unwrap().len();
    assert!((2_000_000..2_500_000).contains(&snapshot_bytes), "{snapshot_bytes}");

    cluster.delete_server_data(follower);
    cluster.start_server(follower);
    cluster.wait_until_healthy();
    assert_eq!(fs::metadata(&snapshot_path).unwrap().len(), snapshot_bytes);
    let digests = cluster.collect_state_digests();
    assert_eq!(digests, [digests[0].as_str(); 3]);
    assert_eq!(cluster.call_api(follower, "GET /status", &json!({}), None).1["queued"], 100);
}

#[test]
fn reports_diverged_server_until_it_is_replaced() {
    let mut cluster = start_cluster(ClusterConfig::default());
    cluster.apply_yaml("jobs: { a: { run: echo original } }");
    let digests = cluster.collect_state_digests();
    // A slow server is briefly reported as unreachable, and a new leader initially has no worker.
    let status = wait_for_value("`status` to report a worker and no problem", || {
        Some(cluster.build_command("status").assert_success())
            .filter(|status| status.contains("1 worker") && !status.contains("problem"))
    });
    assert_eq!(
        status.matches(&format!(", format {VERSION}, digest {} at entry", digests[0])).count(),
        3,
        "{status}"
    );
    assert!(
        status
            .contains(&format!("the cluster uses format {VERSION}; 1 worker on format {VERSION}")),
        "{status}"
    );

    let follower = cluster.find_follower();
    cluster.servers.remove(&follower);
    modify_snapshot(&cluster, &format!("server{follower}/snapshot"), |bytes| {
        let offset = bytes.windows(8).position(|window| window == b"original").unwrap();
        bytes[offset] = b'O';
    });
    cluster.start_server(follower);
    cluster.wait_until_healthy();
    cluster.collect_state_digests();
    let read_mismatch_count = |cluster: &stagger_harness::TestCluster| {
        cluster.read_metric(cluster.find_leader(), "stagger_state_digest_mismatches")
    };
    wait_until("the leader to report the mismatch", || read_mismatch_count(&cluster) >= Some(1));
    wait_until("`status` to report the mismatch", || {
        cluster.build_command("status").assert_success().contains("the state digest of the leader")
    });

    cluster.delete_server_data(follower);
    cluster.start_server(follower);
    cluster.wait_until_healthy();
    cluster.collect_state_digests();
    wait_until("the mismatch to clear", || read_mismatch_count(&cluster) == Some(0));
}

#[test]
fn rejects_newer_snapshot_and_names_both_versions() {
    let (environment, server) = start_standalone_server(TICK_JOB_YAML);
    environment.build_command("backup backup").assert_success();
    server.stop_gracefully();
    let archived_snapshot = fs::read_dir(environment.get_path("backup/snapshots"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    for path in ["up/snapshot", archived_snapshot.to_str().unwrap()] {
        modify_snapshot(&environment, path, |bytes| bytes[0] = 99);
    }
    for command in [
        environment.build_up_command(),
        environment.build_command("restore backup --data restored"),
        environment.build_command("sql --archive backup").with_arg("SELECT 1"),
    ] {
        command.assert_error(&format!(
            "format version 99: this release of Stagger uses version {VERSION}"
        ));
    }
}
