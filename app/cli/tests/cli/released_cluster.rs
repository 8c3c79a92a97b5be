//! Tests the migration of a cluster that version 0.1.0 ran.
//!
//! `format-1-cluster.tar.gz` holds the data directories of three servers and a worker, which were killed under load. Server 1
//! was killed three seconds before the others, so its log is shorter. `starts` has a line for each command of `sales.each` that
//! started, and `expected.json` has the results that 0.1.0 returned.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;
use serde_json::Value;
use stagger_benchmarks::SetComparison;
use stagger_harness::{ClusterConfig, TestCluster, TestEnvironment, get_current_time, wait_until};
use stagger_model::Timestamp;

use crate::alerts::{WEBHOOK_PORT, bind_webhook_listener, receive_webhook_request};
use crate::released_formats::unpack_fixture;
use crate::{BINARY, assert_history_covers_schedule, wait_for_ticks};

#[derive(Deserialize)]
struct ReleasedClusterManifest {
    killed_at: Timestamp,
    /// Result rows, by query.
    results: BTreeMap<String, Vec<Value>>,
}

/// Returns the cluster before any server has started. Its clocks continue shortly after the kill.
fn unpack_cluster() -> (TestCluster, ReleasedClusterManifest) {
    // The stored webhook URL has a fixed address, which does not belong to the test.
    let environment = TestEnvironment::new(BINARY, 3).with_http_proxy(WEBHOOK_PORT);
    let expected: ReleasedClusterManifest = unpack_fixture(&environment, "format-1-cluster.tar.gz");
    let clock_offset = Some(expected.killed_at.as_seconds() + 5 - get_current_time().as_seconds());
    let config = ClusterConfig { clock_offset, ..ClusterConfig::default() };
    (TestCluster::start_nats(environment, config), expected)
}

#[track_caller]
fn assert_expected_results(cluster: &TestCluster, expected: &ReleasedClusterManifest) {
    for (query, expected_rows) in &expected.results {
        assert_eq!(
            cluster.build_command("sql").with_arg(query).read_json_rows(),
            *expected_rows,
            "{query}"
        );
    }
}

#[test]
fn migrates_killed_cluster_from_longest_log() {
    let (mut cluster, expected) = unpack_cluster();
    for id in [1, 2] {
        cluster.start_server(id);
        cluster.servers[&id].wait_for_output(
            "when every server runs this release with its data: waiting for server",
        );
    }
    cluster.servers.remove(&2);
    cluster.start_stopped_processes();
    cluster.wait_until_healthy();
    assert_expected_results(&cluster, &expected);
    let digests = cluster.collect_state_digests();
    assert_eq!(digests, [digests[0].as_str(); 3]);
    let notification = receive_webhook_request(&bind_webhook_listener(&cluster).0, 200);
    assert!(notification["text"].as_str().unwrap().contains("ops.late"), "{notification}");

    wait_for_ticks(&cluster);
    cluster.build_command("pause sales.each").assert_success();
    wait_until("the runs of sales.each to finish or become unknown", || {
        cluster.count_rows("runs WHERE job = 'sales.each' AND state IN ('queued', 'running')") == 0
    });
    let starts = SetComparison::new(cluster.read_lines("starts"), []);
    assert!(starts.passes_verification(), "{starts}");
    // Version 0.1.0 had already lost one attempt with a second worker. Two more were running at `killed_at`.
    let count_unknown_attempts = |operator| {
        cluster.count_rows(&format!(
            "attempts WHERE job = 'sales.each' AND state = 'unknown' AND scheduled_at {operator} '{}'",
            expected.killed_at
        ))
    };
    assert_eq!(["<", "=", ">"].map(count_unknown_attempts), [1, 2, 0]);
    ["ops.tick", "sales.each"].iter().for_each(|job| assert_history_covers_schedule(&cluster, job));

    cluster.build_command("resume --pool paused").assert_success();
    wait_until("the backfills to finish", || {
        cluster
            .count_rows("runs WHERE job IN ('sales.daily', 'sales.report') AND state = 'succeeded'")
            == 5
    });
    // The migrated definitions equal those of the job file, so no job or pool precedes the peak in the report.
    let report = cluster.build_command("apply jobs.yaml --dry-run").assert_success();
    assert!(report.starts_with("peak minute"), "{report}");
    wait_until("the seeds to be deleted", || {
        (1..=3).all(|id| !cluster.get_path(&format!("server{id}/migrated")).exists())
    });
}

#[test]
fn waits_for_every_server_and_for_data_of_majority() {
    let (mut cluster, expected) = unpack_cluster();
    let address = cluster.get_server_address(1);
    let lone_server = cluster
        .build_command(&format!("up jobs.yaml --data server1 --listen {address}"))
        .spawn_daemon("up");
    lone_server.wait_for_output("server 2 is a member of the cluster, but is not in --peers");
    drop(lone_server);

    for id in [2, 3] {
        fs::rename(
            cluster.get_path(&format!("server{id}")),
            cluster.get_path(&format!("original{id}")),
        )
        .unwrap();
    }
    (1..=3).for_each(|id| cluster.start_server(id));
    cluster.servers[&1].wait_for_output("only 1 of the 3 servers have their data");
    let (_, status) = cluster.call_api(1, "GET /status", &Value::Null, None);
    assert!(status["problems"][0].to_string().contains("only 1 of the 3 servers"), "{status}");

    cluster.delete_server_data(3);
    fs::rename(cluster.get_path("original3"), cluster.get_path("server3")).unwrap();
    cluster.start_stopped_processes();
    cluster.wait_until_healthy();
    assert_expected_results(&cluster, &expected);
}
