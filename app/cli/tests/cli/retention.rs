//! Tests history expiry and archive retention, and that scheduling remains correct after history expires.

use std::fs;

use serde_json::Value;
use stagger_harness::{ClusterConfig, FakeClock, TestCluster, wait_for_value, wait_until};
use stagger_model::{LaunchCause, Placement};

use crate::history_fixture::HistoryFixture;
use crate::{create_environment, start_cluster};

const SECONDS_PER_DAY: i64 = 86_400;

/// Returns a clock offset to the start of the next hour, so that no hourly compaction runs while a test counts files.
fn get_seconds_until_next_hour() -> i64 {
    3_600 - stagger_harness::get_current_time().as_seconds() % 3_600
}

#[test]
fn expires_local_history_and_retains_it_in_archive() {
    let (mut history, environment) = (HistoryFixture::from_days_ago(100), create_environment());
    (0..100).for_each(|day| {
        history.add_launch(
            "a",
            day * SECONDS_PER_DAY as u64,
            LaunchCause::Schedule,
            Placement::Fixed,
        )
    });
    history.write_history(&environment);
    environment.write_file("jobs/jobs.yaml", "jobs:");
    let start_server = |age: &str| {
        environment.start_up_daemon(
            environment
                .build_up_command()
                .with_arg("--archive=archive")
                .with_arg(format!("--history-age={age}")),
        )
    };
    start_server("400d").stop_gracefully();

    let _server = start_server("30d");
    environment.build_command("backup archive").assert_success();
    let retained_count = environment.count_rows("launches");
    assert!((29..=46).contains(&retained_count), "{retained_count}");
    let status = environment.build_command("status").assert_success();
    assert!(
        status.contains("expired up to") && status.contains("retention limit 30d or 10240 MiB"),
        "{status}"
    );

    let archive_query = environment
        .build_command("sql --archive archive --format csv")
        .with_arg("SELECT count(*), count(DISTINCT launch) FROM launches");
    assert_eq!(
        archive_query.with_env("STAGGER_URL", "http://127.0.0.1:1").assert_success().lines().nth(1),
        Some("100,100")
    );
    environment
        .build_command("sql --archive nowhere")
        .with_arg("SELECT 1")
        .assert_error("the archive at nowhere");
    assert!(!environment.get_path("nowhere").exists());
}

#[test]
fn does_not_relaunch_monthly_job_after_history_expires() {
    let environment = create_environment();
    environment.write_file(
        "jobs/jobs.yaml",
        "jobs: { pay: { schedule: '0 0 1 * *', run: 'echo $STAGGER_LAUNCH >> ../marks; false' } }",
    );
    let first_launch_offset =
        "2031-03-01T00:00:00Z".parse::<stagger_model::Timestamp>().unwrap().as_seconds()
            - stagger_harness::get_current_time().as_seconds();
    let clock = FakeClock::new(&environment, "up", first_launch_offset - SECONDS_PER_DAY);
    let start_server = || {
        environment.start_up_daemon(
            environment.build_up_command().with_arg("--history-age=1d").with_clock(&clock),
        )
    };
    let server = start_server();
    clock.set_offset(first_launch_offset + 1);
    environment.build_command("cluster confirm-clock").assert_success();
    environment.wait_for_run_state("pay@2031-03-01T00:00:00Z", "failed");
    wait_until("the launch to be published", || {
        environment.count_rows("launches WHERE sequence > 0") == 1
    });
    server.stop_gracefully();

    clock.set_offset(first_launch_offset + 20 * SECONDS_PER_DAY);
    start_server().stop_gracefully();
    let _server = start_server();
    assert_eq!(environment.count_rows("launches"), 0);
    environment.build_command("rerun pay@2031-03-01T00:00:00Z").assert_error("no run matches");
    environment
        .build_command("backfill pay --from 2031-02-01 --to 2031-03-02 --missing")
        .assert_error("has expired");
    assert_eq!(environment.query_rows("SELECT next_at FROM jobs"), ["2031-04-01T00:00:00Z"]);
    assert_eq!(environment.read_lines("marks"), ["pay@2031-03-01T00:00:00Z"]);
}

#[test]
fn rejects_rerun_when_first_try_has_expired() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", "jobs: { a: { for_each: [paid, stuck], run: 'echo $STAGGER_ITEM >> ../marks; [ $STAGGER_ITEM = paid ]' } }");
    let clock = FakeClock::new(&environment, "up", 0);
    let start_server = || {
        environment.start_up_daemon(
            environment.build_up_command().with_arg("--history-age=20d").with_clock(&clock),
        )
    };
    let server = start_server();
    let launch = environment.build_command("trigger a").assert_success();
    environment.wait_for_run_state(&launch, "failed");
    server.stop_gracefully();

    clock.set_offset(17 * SECONDS_PER_DAY);
    let server = start_server();
    environment.build_command("rerun").with_arg(&launch).assert_success();
    wait_until("the second try to fail", || {
        environment.count_rows("runs WHERE state = 'failed'") == 2
    });
    server.stop_gracefully();

    clock.set_offset(30 * SECONDS_PER_DAY);
    start_server().stop_gracefully();
    let _server = start_server();
    assert_eq!(environment.count_rows("runs"), 1);
    environment.build_command("rerun").with_arg(&launch).assert_error("has expired");
    assert_eq!(environment.read_lines("marks").iter().filter(|item| *item == "paid").count(), 1);

    let fetch_grid_gap = |job: &str, query: &str| {
        let (status, grid) =
            environment.call_api(1, &format!("GET /jobs/{job}/grid?{query}"), &Value::Null, None);
        assert_eq!(status, 200, "{grid}");
        grid["history_gap"].as_str().map(String::from)
    };
    assert!(fetch_grid_gap("a", "all_dates=true").unwrap().contains("has expired"));
    assert!(fetch_grid_gap("a", "").unwrap().contains("has expired"));
    assert_eq!(fetch_grid_gap("a", "from=9000-01-01"), None);

    environment.write_file("new.yaml", "jobs: { new: { run: 'true' } }");
    environment.build_command("apply new.yaml").assert_success();
    assert_eq!(fetch_grid_gap("new", ""), None);
}

#[test]
fn deletes_compacted_files_from_archive_with_referencing_snapshots() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", "jobs: { a: }");
    let clock = FakeClock::new(&environment, "up", get_seconds_until_next_hour());
    let _server = environment.start_up_daemon(environment.build_up_command().with_clock(&clock));
    let count_archived_files =
        || fs::read_dir(environment.get_path("backup/history/launches")).unwrap().count();
    for launch_count in 1..=3 {
        environment.build_command("trigger a").assert_success();
        wait_until("the launch to be published", || {
            environment.count_rows("launches WHERE sequence > 0") == launch_count
        });
        environment.build_command("backup backup").assert_success();
    }
    assert!(count_archived_files() >= 3);
    // The first day's last snapshot is retained until its successor is 35 days old.
    for (days, backup_count) in [(17, 4), (36, 1), (55, 12)] {
        clock.set_offset(days * SECONDS_PER_DAY);
        environment.build_command("cluster confirm-clock").assert_success();
        (0..backup_count)
            .for_each(|_| drop(environment.build_command("backup backup").assert_success()));
    }
    assert!(count_archived_files() <= 2);
    assert_eq!(
        environment
            .build_command("sql --archive backup --format csv")
            .with_arg("SELECT count(*) AS n FROM launches")
            .assert_success(),
        "n\n3"
    );
    let oldest_snapshot = fs::read_dir(environment.get_path("backup/snapshots"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .min();
    environment
        .build_command("restore backup --data restored --snapshot")
        .with_arg(oldest_snapshot.unwrap())
        .assert_success();
}

#[test]
fn recovers_lost_file_from_peers_after_compaction() {
    let mut cluster = start_cluster(ClusterConfig {
        workers: 0,
        clock_offset: Some(get_seconds_until_next_hour()),
        ..ClusterConfig::default()
    });
    cluster.apply_yaml("jobs: { a: }");
    let launch_and_flush = |cluster: &TestCluster, launch_count| {
        cluster.build_command("trigger a").assert_success();
        wait_until("the launch to be published", || {
            cluster.count_rows("launches WHERE sequence > 0") == launch_count
        });
        cluster.build_command("backup backup").assert_success();
    };
    (1..=3).for_each(|launch_count| launch_and_flush(&cluster, launch_count));
    let follower = cluster.find_follower();
    let directory = cluster.get_path(&format!("server{follower}/history/launches"));
    let lost_file = wait_for_value("the follower to write two history files", || {
        fs::read_dir(&directory)
            .ok()?
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "arrow"))
            .nth(1)
    });
    // Delete the file while the follower is running, so that it cannot compact it and detects the loss only on restart.
    fs::remove_file(lost_file).unwrap();
    cluster.set_confirmed_clock_offset(17 * SECONDS_PER_DAY);
    cluster.wait_until_healthy();
    (4..=7).for_each(|_| drop(cluster.build_command("backup backup").assert_success()));

    cluster.servers.remove(&follower);
    cluster.start_server(follower);
    cluster.servers[&follower].wait_for_output("fetched the missing history file launches/");
    let mut query = cluster
        .build_command("sql --format csv")
        .with_arg("SELECT count(*), count(DISTINCT launch) FROM launches")
        .with_env("STAGGER_URL", cluster.get_url(follower));
    wait_until("the follower to return 3 distinct launches", || {
        query.try_run_command().is_ok_and(|rows| rows.ends_with("\n3,3"))
    });
}

#[test]
fn single_server_recovers_lost_file_from_archive_and_preserves_backup_copy() {
    for (flag, retained_count) in [("--archive=copy", 3), ("--lease=60s", 2)] {
        let environment = create_environment();
        environment.write_file("jobs/jobs.yaml", "jobs: { a: }");
        let clock = FakeClock::new(&environment, "up", get_seconds_until_next_hour());
        let start_server = || {
            environment
                .start_up_daemon(environment.build_up_command().with_arg(flag).with_clock(&clock))
        };
        for launch_count in 1..=3 {
            let server = start_server();
            environment.build_command("trigger a").assert_success();
            wait_until("the launch to be published", || {
                environment.count_rows("launches WHERE sequence > 0") == launch_count
            });
            environment.build_command("backup backup").assert_success();
            server.stop_gracefully();
        }
        let files = fs::read_dir(environment.get_path("up/history/launches")).unwrap();
        let mut files: Vec<_> = files
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "arrow"))
            .collect();
        files.sort();
        fs::remove_file(&files[1]).unwrap();

        clock.set_offset(17 * SECONDS_PER_DAY);
        let server = start_server();
        server.wait_for_output(if retained_count == 3 {
            "from the archive"
        } else {
            "its rows are lost"
        });
        (0..16).for_each(|_| drop(environment.build_command("backup backup").assert_success()));
        let row_count = if retained_count == 3 {
            environment.count_rows("launches")
        } else {
            let mut query = environment.build_command("sql").with_arg("SELECT * FROM launches");
            // The error suggests the conditions that select the rows after and before the lost file.
            let error = query.try_run_command().unwrap_err();
            let conditions = Vec::from_iter(error.split('`').skip(1).step_by(2));
            assert!(error.contains("is lost") && conditions.len() == 2, "{error}");
            let count_rows =
                |condition| environment.count_rows(&format!("launches WHERE {condition}"));
            conditions.into_iter().map(count_rows).sum()
        };
        assert_eq!(row_count, retained_count);
        let archive_query = environment
            .build_command("sql --archive backup --format csv")
            .with_arg("SELECT count(*) AS n FROM launches");
        assert_eq!(archive_query.assert_success(), "n\n3");
    }
}
