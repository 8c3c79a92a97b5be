//! Tests locked data directories, full disks, torn writes, corrupt files and an old disk.

use std::fs;
use std::path::PathBuf;

use stagger_benchmarks::format_job_file;
use stagger_harness::{ClusterConfig, NetworkEndpoint, Signal, TestEnvironment, wait_until};

use crate::stream_ownership::has_problem;
use crate::{
    TICK_JOB_YAML, assert_history_covers_schedule, create_environment, create_http_client,
    start_cluster, start_standalone_server, wait_for_ticks,
};

fn find_last_file(environment: &TestEnvironment, directory: &str, extension: &str) -> PathBuf {
    let paths =
        fs::read_dir(environment.get_path(directory)).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| {
            path.extension().is_some_and(|actual_extension| actual_extension == extension)
        })
        .max()
        .unwrap()
}

fn modify_file(path: PathBuf, modify: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(&path).unwrap();
    modify(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn flip_middle_bit(bytes: &mut [u8]) {
    bytes[bytes.len() / 2] ^= 1;
}

#[test]
fn rejects_data_directory_locked_by_another_process() {
    let cluster = start_cluster(ClusterConfig { servers: 1, ..ClusterConfig::default() });
    let arguments = format!(
        "server --data server1 --listen {} --nats {}",
        cluster.get_server_address(2),
        cluster.nats.format_url()
    );
    cluster.build_command(&arguments).assert_error("another process is using server1");
    cluster.build_worker_command(1).assert_error("worker1 is locked by another worker");
}

#[test]
fn recovers_from_torn_last_write() {
    let (environment, mut server) = start_standalone_server(TICK_JOB_YAML);
    let torn_writes: [fn(&mut Vec<u8>); 3] = [
        |log| log.truncate(log.len() - 3),
        |log| log.extend([0; 4096]),
        |log| drop(log.splice(log.len() - 12.., [0; 4096])),
    ];
    for apply_torn_write in torn_writes {
        wait_for_ticks(&environment);
        drop(server);
        modify_file(find_last_file(&environment, "up/log", "wal"), apply_torn_write);
        server = environment.start_up_daemon(environment.build_up_command());
    }
    wait_for_ticks(&environment);
    assert_history_covers_schedule(&environment, "ops.tick");
}

#[test]
fn reports_loss_of_last_acknowledged_record() {
    let (environment, server) = start_standalone_server("jobs:");
    server.stop_gracefully();
    let server = environment.start_up_daemon(environment.build_up_command());
    assert!(!has_problem(&environment, "log_entries_lost"));
    server.stop_gracefully();
    // The log ends where its last synced record starts, and so has only complete records.
    let marker = fs::read(environment.get_path("up/log.synced")).unwrap();
    let record_offset = u64::from_be_bytes(*marker.first_chunk().unwrap());
    modify_file(find_last_file(&environment, "up/log", "wal"), |log| {
        log.truncate(record_offset as usize)
    });
    let _server = environment.start_up_daemon(environment.build_up_command());
    let status = environment.build_command("status").assert_success();
    assert!(status.contains("has lost its last record"), "{status}");
    assert!(has_problem(&environment, "log_entries_lost"));
}

#[test]
fn old_disk_votes_only_while_server_with_later_entries_is_unreachable() {
    let config = ClusterConfig { workers: 0, is_proxied: true, ..ClusterConfig::default() };
    let mut cluster = start_cluster(config);
    let members = cluster.build_command("cluster").read_json_rows();
    // Server 3 lags, and server 2 acknowledges a job that its old disk lacks.
    cluster.servers.remove(&3);
    cluster.copy_server_data(2, "old");
    cluster.apply_yaml("jobs: { a: }");
    assert_eq!(cluster.count_rows("jobs"), 1);
    cluster.delete_server_data(2);
    fs::rename(cluster.get_path("old"), cluster.get_path("server2")).unwrap();

    // Server 1 cannot send a request, but server 2 reaches it at an address without a proxy.
    for id in [2, 3] {
        cluster.network.block_link(NetworkEndpoint::Server(id), NetworkEndpoint::Server(1));
        cluster.network.block_link(NetworkEndpoint::Server(1), NetworkEndpoint::Server(id));
    }
    let [address_2, address_3] = [1, 2].map(|index| members[index]["address"].as_str().unwrap());
    let command = format!(
        "server --id 2 --data server2 --listen {} --peers 1={},2={address_2},3={address_3} --nats {}",
        cluster.get_server_address(2),
        cluster.get_server_address(1),
        cluster.nats.format_url()
    );
    let reverted_server = cluster.build_command(&command).spawn_daemon("server2");
    reverted_server.wait_for_output("not voting for server 2, because its log lacks entry");
    let count_timeouts =
        || reverted_server.read_output().matches("server 1 is unreachable").count();
    let previous_timeout_count = count_timeouts();
    cluster.start_server(3);
    // If server 3 lacks an entry of server 2, it rejects itself and requests no vote.
    wait_until("server 3 to be rejected, or server 2's poll of server 1 to time out", || {
        [&reverted_server, &cluster.servers[&3]]
            .iter()
            .any(|server| server.read_output().contains("not voting for server 3"))
            || count_timeouts() > previous_timeout_count
    });

    // Without server 1, the old disk is undetectable. Server 1 must then not continue with a different state.
    let server_1 = cluster.servers.remove(&1).unwrap();
    server_1.send_signal(Signal::SIGSTOP);
    wait_until("servers 2 and 3 to elect a leader", || cluster.is_ready(2) && cluster.is_ready(3));
    server_1.send_signal(Signal::SIGCONT);
    cluster.network.unblock_all_links();
    let output = server_1.wait_for_failure();
    assert!(output.contains("lacks the committed entry"), "{output}");
}

#[test]
fn fails_startup_on_truncated_log_or_missing_file() {
    let (environment, server) = start_standalone_server("jobs: { a: }");
    // Append more entries than the log retains before a snapshot, so that the log cannot replace the snapshot.
    while environment.read_metric(1, "stagger_raft_applied_index") < Some(300) {
        for _ in 0..50 {
            environment.call_api(1, "POST /cluster/confirm-clock", &serde_json::Value::Null, None);
        }
    }
    server.stop_gracefully();
    let assert_startup_error = |expected_message| {
        let output = environment.build_up_command().spawn_daemon("up").wait_for_failure();
        assert!(
            output.contains(expected_message) && output.contains("restore a backup"),
            "{output}"
        );
    };
    let (log_path, saved_path) =
        (find_last_file(&environment, "up/log", "wal"), environment.get_path("saved"));
    for (path, expected_message) in [
        (log_path.clone(), "the Raft log is truncated or missing"),
        (environment.get_path("up/log"), "up/log: it is missing"),
        (environment.get_path("up/server.id"), "up/server.id: it is missing"),
        (environment.get_path("up/snapshot"), "up/snapshot: it is missing"),
    ] {
        fs::rename(&path, &saved_path).unwrap();
        assert_startup_error(expected_message);
        fs::rename(&saved_path, &path).unwrap();
    }
    // The failed startups have modified nothing.
    drop(environment.start_up_daemon(environment.build_up_command()));

    modify_file(log_path, |log| log.truncate(log.len() / 2));
    assert_startup_error("the Raft log is truncated or missing");
}

#[test]
fn fails_startup_on_corruption_before_log_tail() {
    let (environment, server) = start_standalone_server(TICK_JOB_YAML);
    wait_for_ticks(&environment);
    drop(server);
    let log_path = find_last_file(&environment, "up/log", "wal");
    let original_bytes = fs::read(&log_path).unwrap();
    // Corrupt each of 100 consecutive bytes, to cover record length fields as well as payloads.
    for offset in original_bytes.len() / 2..original_bytes.len() / 2 + 100 {
        let mut corrupted_bytes = original_bytes.clone();
        corrupted_bytes[offset] ^= 0x40;
        fs::write(&log_path, &corrupted_bytes).unwrap();
        let mut server = environment.build_up_command().spawn_daemon("up");
        wait_until("the server to exit", || {
            assert!(
                !environment.is_ready(1),
                "the server started although log byte {offset} of {} is corrupt",
                original_bytes.len()
            );
            server.has_exited()
        });
        assert!(server.wait_for_failure().contains("cannot access up/log"));
        assert_eq!(fs::read(&log_path).unwrap(), corrupted_bytes);
    }
}

#[test]
fn fails_startup_on_corrupt_snapshot_or_history_file() {
    let (environment, server) = start_standalone_server(TICK_JOB_YAML);
    wait_for_ticks(&environment);
    server.stop_gracefully();
    for (file, expected_message) in [
        (environment.get_path("up/snapshot"), "up/snapshot: snapshot is corrupt"),
        (find_last_file(&environment, "up/history/launches", "arrow"), ".arrow is corrupt"),
    ] {
        modify_file(file.clone(), |bytes| flip_middle_bit(bytes));
        let output = environment.build_up_command().spawn_daemon("up").wait_for_failure();
        assert!(output.contains(expected_message), "{output}");
        modify_file(file, |bytes| flip_middle_bit(bytes));
    }
}

#[test]
fn fetches_missing_history_file_from_peer() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(TICK_JOB_YAML);
    wait_for_ticks(&cluster);
    cluster.build_command("backup backup").assert_success();
    cluster.servers.remove(&1);
    fs::remove_dir_all(cluster.get_path("server1/history")).unwrap();
    cluster.start_stopped_processes();
    cluster.servers[&1].wait_for_output("fetched the missing history file launches/");
    assert_history_covers_schedule(&cluster, "ops.tick");
}

#[test]
fn exits_on_full_disk_without_data_loss() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", TICK_JOB_YAML);
    // A file size limit (`ulimit -f`) makes writes fail like a full disk, and does not require root.
    let ulimit_wrapper = ["bash", "-c", r#"trap "" XFSZ; ulimit -f 64; exec "$0" "$@""#];
    let arguments = format!("up jobs --data up --listen {}", environment.get_server_address(1));
    let server =
        environment.start_up_daemon(environment.build_wrapped_command(&ulimit_wrapper, &arguments));
    wait_for_ticks(&environment);
    environment.write_file("large.yaml", format_job_file("large.job", 5_000, "schedule: '@daily'"));
    assert!(environment.build_command("apply large.yaml").try_run_command().is_err());
    let output = server.wait_for_failure();
    assert!(
        output.contains("the server is stopping") && output.contains("File too large"),
        "{output}"
    );

    let _server = environment.start_up_daemon(environment.build_up_command());
    wait_for_ticks(&environment);
    assert_eq!(environment.count_rows("jobs"), 1);
    assert_history_covers_schedule(&environment, "ops.tick");
}

#[test]
fn rejects_unsupported_format_version_in_files_and_messages() {
    let (environment, server) = start_standalone_server(TICK_JOB_YAML);

    let request = create_http_client()
        .post(environment.get_url(1) + "/peer")
        .bearer_auth(TestEnvironment::TOKEN)
        .body(vec![99, 0]);
    let response_body =
        stagger_harness::block_on(async { request.send().await?.text().await }).unwrap();
    assert!(response_body.contains("unsupported format version 99"), "{response_body}");

    drop(server);
    modify_file(environment.get_path("up/server.id"), |bytes| bytes[0] = 99);
    environment.build_up_command().assert_error("unsupported format version 99");
}
