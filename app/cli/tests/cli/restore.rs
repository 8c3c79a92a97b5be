//! Tests restoring a cluster from a backup or an archive after the loss of every data directory.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use stagger_benchmarks::SetComparison;
use stagger_harness::{
    CliInvocation, ClusterConfig, DaemonProcess, LaunchSubscriber, TestCluster, TestEnvironment,
    block_on, find_tool, wait_until,
};

use crate::{
    BLOCKING_SCRIPT, TICK_JOB_YAML, assert_history_covers_schedule, create_environment,
    create_http_client, start_blocking_task, start_cluster, wait_for_ticks,
};

#[test]
fn duplicates_no_launch_after_restore_from_backup() {
    let mut cluster = start_cluster(ClusterConfig::default());
    cluster.apply_yaml(&format!(
        "jobs: {{ ops.tick: {{ schedule: '* * * * * *', run: 'echo $STAGGER_LAUNCH >> ticks' }}, held: {{ run: '{BLOCKING_SCRIPT}' }}, idle: }}"
    ));
    cluster.build_command("pause idle").assert_success();
    let token = cluster.build_command("token create reader --role read").assert_success();
    let open_launch = start_blocking_task(&cluster, "held", "marks");
    wait_for_ticks(&cluster);
    cluster.build_command("backup backup").assert_success();
    wait_for_ticks(&cluster);

    (1..=3).for_each(|id| cluster.delete_server_data(id));
    cluster.build_command("restore backup --data server2").assert_success();
    cluster.start_stopped_processes();
    cluster.wait_until_healthy();
    assert_eq!(cluster.build_command("jobs").with_token(&token).read_json_rows().len(), 3);
    assert_eq!(cluster.count_rows("jobs WHERE paused"), 3);
    cluster.wait_for_run_state(&open_launch, "unknown");

    cluster.build_command("resume --restored").assert_success();
    wait_for_ticks(&cluster);
    assert_eq!(cluster.query_rows("SELECT job FROM jobs WHERE paused"), ["idle"]);
    assert!(cluster.count_rows("launches WHERE reason = 'restored'") > 0);
    assert_history_covers_schedule(&cluster, "ops.tick");
    assert_no_duplicate_launches(&cluster);
    cluster.build_command("restore backup --data server2").assert_error("another process is using");
}

fn assert_no_duplicate_launches(cluster: &TestCluster) {
    let published_launches = LaunchSubscriber::new(&cluster.nats)
        .read_launches()
        .iter()
        .map(|stored_launch| stored_launch.name.to_string())
        .collect();
    for launch_names in
        [published_launches, cluster.read_lines("ticks"), cluster.read_lines("marks")]
    {
        let comparison = SetComparison::new(launch_names, []);
        assert!(comparison.passes_verification(), "{comparison}");
    }
}

/// Runs a task, deletes the data directory, and asserts that the job, its history and its log are restored from the archive.
fn assert_recovery_from_archive(
    environment: &TestEnvironment,
    archive_location: &str,
    with_credentials: impl Fn(CliInvocation) -> CliInvocation,
) {
    environment.write_file("jobs/jobs.yaml", "jobs:");
    let start_server = || {
        environment.start_up_daemon(with_credentials(
            environment.build_up_command().with_arg("--archive").with_arg(archive_location),
        ))
    };
    let server = start_server();
    environment.apply_yaml("jobs: { a: { run: echo archived } }");
    // `backup` waits for an object store that is slow to accept its first upload. A server that is shutting down does not wait.
    with_credentials(
        environment.build_command("backup").with_arg(format!("{archive_location}-backup")),
    )
    .assert_success();
    let launch = environment.build_command("trigger a --wait").assert_success();
    server.stop_gracefully();

    fs::remove_dir_all(environment.get_path("up")).unwrap();
    let offline_query = environment
        .build_command("sql --format csv --archive")
        .with_arg(archive_location)
        .with_arg("SELECT launch, run FROM runs JOIN jobs USING (job)");
    assert_eq!(
        with_credentials(offline_query).assert_success(),
        format!("launch,run\n{launch},echo archived")
    );
    with_credentials(environment.build_command("restore --data up").with_arg(archive_location))
        .assert_success();
    let _server = start_server();
    assert_eq!(
        environment.query_rows("SELECT job, state, paused FROM runs JOIN jobs USING (job)"),
        ["a,succeeded,true"]
    );
    assert_eq!(environment.build_command("logs").with_arg(launch).assert_success(), "archived");
}

#[test]
fn restores_from_archive_in_directory() {
    assert_recovery_from_archive(&create_environment(), "archive", |command| command);
}

#[test]
#[ignore = "requires SeaweedFS"]
fn restores_from_archive_on_s3() {
    let environment = create_environment();
    let s3_address = environment.get_address(8333);
    let host = s3_address.ip();
    fs::create_dir(environment.get_path("weed")).unwrap();
    let flags = format!(
        "server -dir=weed -ip={host} -ip.bind={host} -s3 -s3.localSocket=s3.sock -filer.localSocket=filer.sock -master.telemetry=false -master.volumeSizeLimitMB=16 -volume.max=100"
    );
    let credentials = [("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")];
    let mut weed = Command::new(find_tool("weed"));
    weed.args(flags.split(' ')).current_dir(environment.get_path("")).env_clear().envs(credentials);
    let _weed = DaemonProcess::spawn_command(&mut weed, environment.get_path("weed.log"));
    wait_until("the S3 endpoint to accept connections", || TcpStream::connect(s3_address).is_ok());
    // SeaweedFS stores a bucket as a directory, so uploading a file through the filer creates the bucket.
    let upload_request =
        create_http_client().put(format!("http://{host}:8888/buckets/archive/ready")).body("ready");
    wait_until("the bucket to be created", || {
        block_on(async { upload_request.try_clone().unwrap().send().await?.error_for_status() })
            .is_ok()
    });

    assert_recovery_from_archive(&environment, "s3://archive/stagger", |command| {
        let command = command
            .with_env("AWS_ENDPOINT", format!("http://{s3_address}"))
            .with_env("AWS_ALLOW_HTTP", "true");
        credentials.iter().fold(command, |command, (name, value)| command.with_env(name, value))
    });
}

#[test]
fn rejects_overwriting_archive_of_another_cluster() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", TICK_JOB_YAML);
    let start_server = || {
        environment.start_up_daemon(environment.build_up_command().with_arg("--archive=archive"))
    };
    start_server().stop_gracefully();
    fs::remove_dir_all(environment.get_path("up")).unwrap();
    let _server = start_server();
    environment.build_command("backup archive").assert_error("contains data of another cluster");
    wait_until("`status` to report the archive's cluster mismatch", || {
        environment
            .build_command("status")
            .assert_success()
            .contains("contains data of another cluster")
    });
}
