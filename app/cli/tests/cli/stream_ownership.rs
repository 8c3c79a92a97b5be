//! Tests clusters that share a NATS account, restored copies, and old copies of a data directory.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use stagger_harness::{
    ClusterConfig, DaemonProcess, LaunchSubscriber, TestCluster, TestEnvironment, wait_until,
};

use crate::alerts::{bind_webhook_listener, receive_webhook_request};
use crate::{
    BLOCKING_SCRIPT, TICK_JOB_YAML, assert_history_covers_schedule, create_environment,
    start_blocking_task, start_cluster, start_standalone_server, wait_for_ticks,
};

const JOBS_YAML: &str = "jobs:
  ops.tick: { schedule: '* * * * * *', overlap: allow, run: 'echo $STAGGER_LAUNCH >> ticks' }
  ops.hook: { on_message: files.new, overlap: allow, run: 'echo $STAGGER_LAUNCH >> ticks' }";

pub(crate) fn has_problem(environment: &TestEnvironment, kind: &str) -> bool {
    let series = format!("stagger_problem{{kind=\"{kind}\"}}");
    stagger_harness::wait_for_value(&series, || environment.read_metric(1, &series)) == 1
}

/// Waits until the metric of server 1 reports `kind`, and `status` contains `description`.
#[track_caller]
pub(crate) fn wait_for_problem(environment: &TestEnvironment, kind: &str, description: &str) {
    wait_until(&format!("the problem {kind}: {description}"), || {
        let status = environment.build_command("status").try_run_command();
        status.is_ok_and(|status| status.contains(description)) && has_problem(environment, kind)
    });
}

fn start_ticking_cluster() -> TestCluster {
    let cluster = start_cluster(ClusterConfig { servers: 1, ..ClusterConfig::default() });
    cluster.apply_yaml(JOBS_YAML);
    wait_for_commands(&cluster);
    cluster
}

fn wait_for_commands(cluster: &TestCluster) {
    let initial_count = cluster.read_lines("ticks").len();
    wait_until("another command", || cluster.read_lines("ticks").len() > initial_count);
}

/// Starts a single server in `environment`, with the NATS account and the token of `cluster`.
fn start_other_server(environment: &TestEnvironment, cluster: &TestCluster) -> DaemonProcess {
    let (address, nats) = (environment.get_server_address(1), cluster.nats.format_url());
    let command = format!("server --data data --listen {address} --nats {nats}");
    environment.start_up_daemon(environment.build_command(&command))
}

/// Copies the data directory `name` of a stopped server to `old`.
pub(crate) fn copy_data_directory(environment: &TestEnvironment, name: &str) {
    let mut command = Command::new("cp");
    command.args(["-a", name, "old"]).current_dir(environment.get_path(""));
    assert!(command.status().unwrap().success());
}

/// Replaces the data directory `name` with the result of [`copy_data_directory`].
pub(crate) fn revert_data_directory(environment: &TestEnvironment, name: &str) {
    fs::remove_dir_all(environment.get_path(name)).unwrap();
    fs::rename(environment.get_path("old"), environment.get_path(name)).unwrap();
}

#[track_caller]
fn assert_no_duplicates(cluster: &TestCluster) {
    let mut subscriber = LaunchSubscriber::new(&cluster.nats);
    let launches = subscriber.read_launches().iter().map(|launch| launch.name.to_string());
    for names in [launches.collect(), cluster.read_lines("ticks")] {
        assert_eq!(BTreeSet::from_iter(&names).len(), names.len(), "{names:#?}");
    }
}

#[test]
fn second_cluster_and_restored_copy_stand_down_until_original_is_gone() {
    let mut cluster = start_ticking_cluster();
    let (second, copy) = (create_environment(), create_environment());
    cluster.build_command("backup").with_arg(copy.get_path("backup")).assert_success();
    copy.build_command("restore backup --data data").assert_success();
    let _servers = [&second, &copy].map(|environment| start_other_server(environment, &cluster));
    second.apply_yaml(JOBS_YAML);
    copy.build_command("resume --restored").assert_success();
    for environment in [&second, &copy] {
        wait_for_problem(environment, "stream_conflict", "another cluster owns the launch stream");
    }
    // A takeover does not succeed while the owner is running.
    copy.build_command("cluster take-over").assert_success();
    wait_until("the copy to stand down again", || {
        copy.build_command("status").assert_success().contains("has stood down")
    });

    for _ in 0..10 {
        let command = format!("send files.new --nats {}", cluster.nats.format_url());
        cluster.build_command(&command).assert_success();
    }
    assert_eq!(cluster.count_rows("launches WHERE cause = 'message'"), 10);
    wait_for_commands(&cluster);
    assert_eq!(second.count_rows("launches"), 0);
    for environment in [&second, &copy] {
        assert_eq!(environment.count_rows("launches WHERE cause = 'message'"), 0);
        assert_eq!(environment.read_metric(1, "stagger_workers"), Some(0));
    }
    cluster.build_command("cluster take-over").assert_error("has not stood down");
    wait_for_problem(&copy, "paused_after_restore", "`stagger cluster take-over` must precede");

    // A copy that starts during a restart of the original, and is not resumed, yields although it has a launch.
    let drill = create_environment();
    drill.build_command("restore --data data").with_arg(copy.get_path("backup")).assert_success();
    cluster.servers.remove(&1);
    let _drill_server = start_other_server(&drill, &cluster);
    drill.apply_yaml("jobs: { drill.job: }");
    drill.build_command("trigger drill.job").assert_success();
    wait_for_problem(&drill, "paused_after_restore", "no launch is published");
    cluster.start_server(1);
    wait_for_problem(&drill, "stream_conflict", "another cluster owns the launch stream");
    wait_for_commands(&cluster);
    assert!(!has_problem(&cluster, "stream_conflict"));

    cluster.servers.remove(&1);
    copy.build_command("cluster take-over").assert_success();
    wait_for_problem(&copy, "paused_after_restore", "jobs are paused after a restore");
    copy.build_command("resume --restored").assert_success();
    wait_for_ticks(&copy);
    wait_for_commands(&cluster);
    assert!(!has_problem(&copy, "stream_conflict"));

    cluster.start_server(1);
    wait_for_problem(&cluster, "stream_conflict", ", restored at ");
    wait_for_commands(&cluster);
    assert_no_duplicates(&cluster);
}

#[test]
fn repeats_no_launch_or_command_from_old_data_directory() {
    let mut cluster = start_ticking_cluster();
    // The copy has a run whose attempt is ready, and starts after the copy is made.
    cluster.workers.remove(&1).unwrap().stop_gracefully();
    let launch = cluster.build_command("trigger ops.hook").assert_success();
    cluster.servers.remove(&1);
    copy_data_directory(&cluster, "server1");
    cluster.start_stopped_processes();
    wait_until("the command to run", || cluster.read_lines("ticks").contains(&launch));
    wait_for_ticks(&cluster);

    cluster.servers.remove(&1);
    revert_data_directory(&cluster, "server1");
    cluster.start_server(1);
    // The stream and the worker are both ahead, and either may be detected first.
    wait_for_problem(&cluster, "stream_conflict", "its data directory is an old copy");
    cluster.build_command("trigger ops.hook").assert_error("stagger cluster take-over");
    cluster.build_command("cluster take-over").assert_success();
    cluster.wait_for_run_state(&launch, "unknown");
    cluster.build_command("resume --restored").assert_success();
    wait_for_ticks(&cluster);
    wait_for_commands(&cluster);
    assert_no_duplicates(&cluster);
    assert!(cluster.count_rows("launches WHERE reason = 'restored'") > 0);
    assert_history_covers_schedule(&cluster, "ops.tick");
}

#[test]
fn repeats_no_command_from_old_data_directory_without_later_launch() {
    let config = ClusterConfig { servers: 1, workers: 0, ..ClusterConfig::default() };
    let mut cluster = start_cluster(config);
    cluster.apply_yaml("jobs: { a: { run: 'echo $STAGGER_LAUNCH >> ticks' } }");
    let launch = cluster.build_command("trigger a").assert_success();
    wait_until("the launch to be stored", || {
        cluster.count_rows("launches WHERE sequence IS NOT NULL") == 1
    });
    cluster.servers.remove(&1);
    copy_data_directory(&cluster, "server1");
    cluster.start_server(1);
    cluster.start_worker(1);
    wait_until("the command to run", || cluster.read_lines("ticks") == [launch.clone()]);

    cluster.servers.remove(&1);
    revert_data_directory(&cluster, "server1");
    cluster.start_server(1);
    wait_for_problem(&cluster, "stream_conflict", "a worker is ahead of its log");
    assert_eq!(cluster.read_lines("ticks"), [launch]);
}

#[test]
fn replaces_deleted_standalone_server_on_its_stream_only_by_takeover() {
    let cluster = TestCluster::start_nats(create_environment(), ClusterConfig::default());
    cluster.write_file("jobs/jobs.yaml", TICK_JOB_YAML);
    let start_server = || {
        let command = cluster.build_up_command().with_arg("--nats");
        cluster.start_up_daemon(command.with_arg(cluster.nats.format_url()))
    };
    let server = start_server();
    let count_stored_launches = || cluster.count_rows("launches WHERE sequence IS NOT NULL");
    wait_until("a launch", || count_stored_launches() > 0);
    drop(server);
    fs::remove_dir_all(cluster.get_path("up")).unwrap();

    let server = start_server();
    server
        .wait_for_output("if you deleted its data directory, then run `stagger cluster take-over`");
    assert_eq!(count_stored_launches(), 0);
    cluster.build_command("cluster take-over").assert_success();
    cluster.build_command("resume --restored").assert_success();
    wait_until("a launch", || count_stored_launches() > 0);
    assert_no_duplicates(&cluster);
}

#[test]
fn sends_no_notification_before_resume_or_with_no_notifications() {
    let (environment, server) = start_standalone_server("jobs:");
    let (listener, url) = bind_webhook_listener(&environment);
    environment
        .apply_yaml(&format!("jobs: {{ a: {{ run: '{BLOCKING_SCRIPT}', notify: '{url}' }} }}"));
    let launch = start_blocking_task(&environment, "a", "jobs/marks");
    environment.build_command("backup backup").assert_success();
    environment.write_file("jobs/go", "");
    server.stop_gracefully();
    let restore_server = |flags: &[&str]| {
        fs::remove_dir_all(environment.get_path("up")).unwrap();
        environment.build_command("restore backup --data up").assert_success();
        let command = environment.build_up_command();
        environment
            .start_up_daemon(flags.iter().fold(command, |command, flag| command.with_arg(flag)))
    };
    let wait_for_queue_length = |length| {
        wait_until("the notification queue's length", || {
            environment.read_metric(1, "stagger_undelivered_notices") == Some(length)
        })
    };

    let server = restore_server(&["--no-notifications"]);
    environment.build_command("resume --restored").assert_success();
    server.wait_for_output("discarding notifications");
    wait_for_queue_length(0);
    server.stop_gracefully();

    let _server = restore_server(&[]);
    wait_for_queue_length(1);
    wait_for_problem(
        &environment,
        "paused_after_restore",
        "jobs are paused after a restore, and no notification is sent",
    );
    environment.wait_for_run_state(&launch, "unknown");
    environment.build_command("resume --restored --team other").assert_success();
    wait_for_problem(&environment, "paused_after_restore", "resume --restored --team default");
    let token = environment.build_command("token create team --role operate --team default");
    let token = token.assert_success();
    let build_resume_command =
        |flags| environment.build_command(&format!("resume {flags}")).with_token(&token);
    build_resume_command("--restored --team other").assert_error("other");
    for flags in ["--restored --all", "--restored a", "--all --team default"] {
        build_resume_command(flags).assert_error("cannot be used with");
    }
    assert!(listener.accept().is_err());
    build_resume_command("--restored").assert_success();
    assert_eq!(receive_webhook_request(&listener, 200)["alerts"][0]["launch"], launch);
    wait_until("the problem to end", || !has_problem(&environment, "paused_after_restore"));
}
