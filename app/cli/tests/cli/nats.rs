//! Tests NATS connections, outages and data loss, and foreign, intercepted and replayed messages.

use futures::StreamExt;
use serde_json::{Value, json};
use stagger_harness::{
    ClusterConfig, LaunchSubscriber, NatsCluster, TestCluster, block_on, wait_for_value, wait_until,
};

use crate::stream_ownership::{has_problem, wait_for_problem};
use crate::{
    TICK_JOB_YAML, assert_history_covers_schedule, assert_one_launch_per_second,
    create_environment, start_cluster, wait_for_ticks,
};

#[test]
fn connects_to_external_nats_with_password_and_multiple_urls() {
    let environment = create_environment();
    let nats = NatsCluster::start_cluster(
        &environment,
        "nats-server",
        1,
        &["--user", "stagger", "--pass", "p@ss"],
    );
    let (unreachable_address, reachable_address) =
        (environment.get_address(4299), nats.list_addresses()[0]);
    environment.write_file("jobs/jobs.yaml", TICK_JOB_YAML);
    let urls = format!(
        "nats://stagger:p%40ss@{unreachable_address},nats://stagger:p%40ss@{reachable_address}"
    );
    let server =
        environment.start_up_daemon(environment.build_up_command().with_env("STAGGER_NATS", urls));
    wait_for_ticks(&environment);
    assert!(!server.read_output().contains("p%40ss"));

    for (address, cause) in [
        (unreachable_address, "Connection refused"),
        (reachable_address, "authorization violation"),
    ] {
        let command = format!("send files.eu --nats nats://stagger:incorrect@{address}");
        let error = environment.build_command(&command).try_run_command().unwrap_err();
        assert!(error.contains("cannot connect to NATS") && error.contains(cause), "{error}");
        assert!(!error.contains("incorrect"), "{error}");
    }
}

#[test]
fn catches_up_launches_after_nats_outage() {
    let mut cluster =
        start_cluster(ClusterConfig { servers: 1, workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(TICK_JOB_YAML);
    wait_for_ticks(&cluster);
    cluster.nats.kill_all_nodes();
    wait_until("`status` to report the NATS disconnection", || {
        cluster.build_command("status").assert_success().contains("no connection to NATS")
    });
    cluster.nats.start_stopped_nodes();
    wait_for_ticks(&cluster);
    assert_one_launch_per_second(LaunchSubscriber::new(&cluster.nats).read_launches());
}

#[test]
fn preserves_jobs_runs_and_history_after_nats_data_loss() {
    let mut cluster = start_cluster(ClusterConfig { servers: 1, ..ClusterConfig::default() });
    cluster.apply_yaml("jobs: { a: { schedule: '* * * * * *', run: 'true' } }");
    wait_for_ticks(&cluster);
    // Write the rows of the first launches to a history file.
    cluster.build_command("backup backup").assert_success();
    assert_eq!(cluster.count_rows("launches WHERE reason = 'unconfirmed'"), 0);
    cluster.nats.delete_node_data();
    cluster.nats.start_stopped_nodes();
    wait_for_problem(&cluster, "stream_data_lost", "launches after sequence 0");
    wait_for_ticks(&cluster);
    cluster.build_command("pause a").assert_success();
    wait_until("each launch to be either in the stream or unconfirmed", || {
        let mut subscriber = LaunchSubscriber::new(&cluster.nats);
        let stored_names = subscriber.read_launches().iter().map(|launch| launch.name.to_string());
        let list_launches = |condition| {
            cluster.query_rows(&format!(
                "SELECT launch FROM launches WHERE outcome = 'launched' {condition} ORDER BY launch"
            ))
        };
        let mut names = list_launches("AND reason = 'unconfirmed'");
        names.extend(stored_names);
        names == list_launches("")
    });
    wait_until("every launched run to succeed", || {
        cluster.count_rows("runs WHERE state = 'succeeded'")
            == cluster.count_rows("launches WHERE outcome = 'launched'")
    });
    assert_history_covers_schedule(&cluster, "a");
    assert_one_launch_per_second(LaunchSubscriber::new(&cluster.nats).read_launches());
}

/// Sends the JetStream request `operation` for the launch stream, and returns the stream's configuration.
fn request_stream_config(nats: &NatsCluster, operation: &str, body: &Value) -> Value {
    let client = LaunchSubscriber::new(nats).connect_client();
    let subject = format!("$JS.API.STREAM.{operation}.STAGGER_LAUNCHES");
    wait_for_value("a JetStream response", || {
        let response = block_on(client.request(subject.clone(), body.to_string().into())).ok()?;
        serde_json::from_slice::<Value>(&response.payload).unwrap().get("config").cloned()
    })
}

#[test]
fn reports_small_max_payload_and_shortened_retention() {
    let environment = create_environment();
    let start_nats = |max_payload: usize| {
        environment.write_file("nats.conf", format!("max_payload: {max_payload}"));
        NatsCluster::start_cluster(&environment, "nats-server", 1, &["--config", "nats.conf"])
    };
    let nats = start_nats((1 << 20) - 1);
    environment.write_file("jobs/jobs.yaml", "jobs: { a: }");
    let command = environment.build_up_command().with_env("STAGGER_NATS", nats.format_url());
    let _server = environment.start_up_daemon(command);
    wait_for_problem(&environment, "max_payload_too_small", "max_payload of 1048575 bytes");
    drop(nats);
    let nats = start_nats(1 << 20);
    wait_until("the problem to end", || !has_problem(&environment, "max_payload_too_small"));

    let mut config = request_stream_config(&nats, "INFO", &json!({}));
    let mut set_max_bytes = |max_bytes: u64| {
        config["max_bytes"] = max_bytes.into();
        request_stream_config(&nats, "UPDATE", &config);
    };
    set_max_bytes(1_000);
    for _ in 0..5 {
        environment.build_command("trigger a").assert_success();
    }
    wait_for_problem(&environment, "stream_retention_shortened", "is at its size limit");
    set_max_bytes(1 << 20);
    wait_until("the problem to end", || !has_problem(&environment, "stream_retention_shortened"));
}

#[test]
fn adds_third_replica_when_offline_nats_server_returns() {
    let config =
        ClusterConfig { servers: 1, workers: 0, nats_nodes: 3, ..ClusterConfig::default() };
    let mut cluster = TestCluster::start_nats(create_environment(), config);
    // The third node may already have joined, and NATS would then assign a replica to it although it is offline.
    cluster.nats.delete_node_data();
    cluster.nats.start_first_nodes(2);
    cluster.start_stopped_processes();
    cluster.wait_until_healthy();
    cluster.apply_yaml(TICK_JOB_YAML);
    wait_for_problem(&cluster, "stream_under_replicated", "has 2 replicas");
    cluster.nats.start_stopped_nodes();
    wait_until("the problem to end", || !has_problem(&cluster, "stream_under_replicated"));
    assert_eq!(request_stream_config(&cluster.nats, "INFO", &json!({}))["num_replicas"], 3);
    wait_for_ticks(&cluster);
    assert_one_launch_per_second(LaunchSubscriber::new(&cluster.nats).read_launches());
}

#[test]
fn loses_no_launch_when_stream_contains_foreign_messages() {
    let cluster =
        start_cluster(ClusterConfig { servers: 1, workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(TICK_JOB_YAML);
    let mut subscriber = LaunchSubscriber::new(&cluster.nats);
    let client = subscriber.connect_client();
    for _ in 0..2 {
        block_on(client.request("stagger.launch.ops.tick", "forged".into())).unwrap();
        wait_for_ticks(&cluster);
    }
    assert_one_launch_per_second(subscriber.read_launches());
}

#[test]
fn encrypts_commands_and_ignores_replayed_messages() {
    let cluster = start_cluster(ClusterConfig { servers: 1, ..ClusterConfig::default() });
    cluster.apply_yaml("jobs: { a: { run: 'echo confidential | tee -a marks' } }");
    let client = LaunchSubscriber::new(&cluster.nats).connect_client();
    let mut subscription = block_on(async {
        let subscription = client.subscribe(">").await.unwrap();
        client.flush().await.unwrap();
        subscription
    });
    let launch = cluster.build_command("trigger a --wait").assert_success();
    assert_eq!(cluster.build_command("logs").with_arg(launch).assert_success(), "confidential");

    let recorded_messages: Vec<_> = block_on(async {
        client.publish("end", "".into()).await.unwrap();
        subscription
            .by_ref()
            .take_while(|message| std::future::ready(&*message.subject != "end"))
            .collect()
            .await
    });
    assert!(
        recorded_messages.iter().any(|message| message.subject.starts_with("stagger.work.worker."))
    );
    for message in
        recorded_messages.into_iter().filter(|message| message.subject.starts_with("stagger."))
    {
        assert!(!String::from_utf8_lossy(&message.payload).contains("confidential"));
        block_on(client.publish(message.subject, message.payload)).unwrap();
    }
    block_on(client.flush()).unwrap();
    cluster.build_command("trigger a --wait").assert_success();
    assert_eq!(cluster.read_lines("marks").len(), 2);
}
