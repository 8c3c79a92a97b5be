//! Tests the order and the replies of messages in a cluster that loses servers.

use std::ops::Range;
use std::time::Duration;

use serde_json::Value;
use stagger_harness::{
    ClusterConfig, LaunchSubscriber, TestCluster, block_on, wait_for_value, wait_until,
};

use crate::start_cluster;

/// A server that has just lost its leader does not reply, so a request is repeated after this time.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(500);

/// Waits until job `all` has launched `expected_count` numbered messages, and asserts their order.
#[track_caller]
fn assert_launch_order(cluster: &TestCluster, expected_count: usize) {
    let from_clause = "runs WHERE job = 'all' AND message <> 'request'";
    wait_until("every message to launch", || cluster.count_rows(from_clause) >= expected_count);
    assert_eq!(
        cluster.query_rows(&format!(
            "SELECT message FROM {from_clause} ORDER BY split_part(launch, '.m', 2)::int"
        )),
        Vec::from_iter((0..expected_count).map(|number| number.to_string()))
    );
}

#[test]
fn launches_messages_in_order_across_failover_and_unsubscribes_without_leader() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(
        "defaults: { run: 'true', max_backlog: 1000 }
jobs:
  all: { on_message: { subject: files.*, signed: false } }
  eu: { on_message: { subject: files.eu, signed: false } }",
    );
    let client = LaunchSubscriber::new(&cluster.nats).connect_client();
    let send_request = || {
        let request = client.request("files.eu", "request".into());
        block_on(async { tokio::time::timeout(REQUEST_TIMEOUT, request).await.ok() })
    };
    let assert_reply_names_both_jobs = || {
        let reply = wait_for_value("a reply", || send_request()?.ok());
        let reply: Value = serde_json::from_slice(&reply.payload).unwrap();
        let launches = reply["launches"].as_array().unwrap().iter();
        let jobs = launches.map(|launch| launch.as_str().unwrap().split('@').next().unwrap());
        assert_eq!(Vec::from_iter(jobs), ["all", "eu"]);
    };
    let publish_messages = |numbers: Range<usize>| {
        for number in numbers {
            let (subject, id) = (["files.eu", "files.us"][number % 2], number.to_string());
            let headers = [("Nats-Msg-Id".parse().unwrap(), id.parse().unwrap())];
            let headers = headers.into_iter().collect();
            block_on(client.publish_with_headers(subject, headers, id.into())).unwrap();
        }
    };

    assert_reply_names_both_jobs();
    // This waits until every server has applied the jobs.
    cluster.collect_state_digests();
    publish_messages(0..300);
    assert_launch_order(&cluster, 300);

    let leader = cluster.find_leader();
    cluster.servers.remove(&leader);
    publish_messages(300..400);
    assert_launch_order(&cluster, 400);

    let leader = cluster.find_leader();
    cluster.servers.remove(&leader);
    wait_until(
        "the last server to unsubscribe",
        || matches!(send_request(), Some(Err(error)) if error.to_string().contains("no responders")),
    );
    cluster.start_server(leader);
    assert_reply_names_both_jobs();
}

#[test]
fn drops_and_reports_flood_of_one_team_and_launches_message_of_another() {
    let cluster =
        start_cluster(ClusterConfig { servers: 1, workers: 0, ..ClusterConfig::default() });
    // With many listeners, rejecting an unsigned message takes much longer than receiving it.
    let flooded_jobs = (0..300).map(|index| format!("a.job{index}: {{ on_message: flood }}, "));
    cluster.apply_yaml(&format!(
        "jobs: {{ {} b.job: {{ on_message: other }}, d.job: {{ on_message: e.in }} }}",
        String::from_iter(flooded_jobs)
    ));
    cluster.apply_yaml("jobs: { e.job: { on_message: e.* } }");
    let send_message = |subject: &str| {
        let arguments = format!("send --nats {} {subject} --id 1", cluster.nats.format_url());
        wait_for_value("a launch", || cluster.build_command(&arguments).try_run_command().ok())
    };
    let read_status = || cluster.build_command("status").assert_success();
    wait_until("`status` to report the overlap", || read_status().contains("starting with d.job"));
    let explanation = cluster.build_command("why d.job").assert_success();
    assert!(explanation.contains("the subject overlaps another team's"), "{explanation}");
    let launches = send_message("e.in");
    assert!(launches.starts_with("e.job@") && !launches.contains("d.job"), "{launches}");

    let client = LaunchSubscriber::new(&cluster.nats).connect_client();
    wait_until("`status` to report dropped messages", || {
        (0..500)
            .for_each(|_| block_on(client.publish("flood", vec![b'x'; 32_000].into())).unwrap());
        read_status().contains("of team a, because its message queue was full")
    });
    assert!(send_message("other").starts_with("b.job@"));
    let logged_error_count = cluster.servers[&1].read_output().matches("subject flood").count();
    assert!((1..=100).contains(&logged_error_count), "{logged_error_count}");
}
