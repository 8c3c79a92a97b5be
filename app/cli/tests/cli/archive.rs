//! Tests the retention, repair and ownership of an archive, and the upload of task logs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::json;
use stagger_harness::{CliInvocation, DaemonProcess, TestEnvironment, wait_for_value, wait_until};

use crate::stream_ownership::{copy_data_directory, revert_data_directory};
use crate::{create_environment, start_standalone_server};

fn start_archiving_server(environment: &TestEnvironment, archive: &Path) -> DaemonProcess {
    environment.write_file("jobs/jobs.yaml", "jobs:");
    let command = environment.build_up_command().with_arg("--archive-log-age=30d");
    environment.start_up_daemon(command.with_arg("--archive").with_arg(archive))
}

/// Asserts that `command` succeeds, and returns its standard error.
#[track_caller]
fn read_messages(mut command: CliInvocation) -> String {
    let output = command.capture_output();
    let messages = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{messages}");
    messages
}

fn read_status(environment: &TestEnvironment) -> String {
    environment.build_command("status").assert_success()
}

#[track_caller]
fn wait_for_problem(environment: &TestEnvironment, text: &str) {
    wait_until(&format!("`status` to report `{text}`"), || read_status(environment).contains(text));
}

/// Waits until `directory` has a file with `extension`, and returns its path.
fn wait_for_file(directory: &Path, extension: &str) -> PathBuf {
    wait_for_value(&format!("a file in {}", directory.display()), || {
        let mut paths = fs::read_dir(directory).ok()?.map(|entry| entry.unwrap().path());
        paths.find(|path| path.extension().is_some_and(|actual| actual == extension))
    })
}

fn corrupt_file(path: &Path) {
    let mut contents = fs::read(path).unwrap();
    let offset = contents.len() / 2;
    contents[offset] ^= 1;
    fs::write(path, contents).unwrap();
}

#[test]
fn restores_snapshot_from_before_prune_and_copies_although_pruning_fails() {
    let (environment, _server) = start_standalone_server("jobs:");
    let create_backup = || read_messages(environment.build_command("backup backup"));
    let list_snapshots = || environment.build_command("restore backup --list").read_json_rows();
    environment.apply_yaml("jobs: { a.one: , a.two: }");
    create_backup();
    environment.write_file("pruned.yaml", "jobs: { a.one: }");
    environment.build_command("apply pruned.yaml --team a --prune").assert_success();
    create_backup();
    let snapshots = list_snapshots();
    let [first_time, second_time] =
        [0, 1].map(|index| snapshots[index]["taken_at"].as_str().unwrap());
    (0..14).for_each(|_| drop(create_backup()));
    assert!(list_snapshots().len() < 16);

    let build_restore_command = |time| {
        environment.build_command(&format!("restore backup --data restored --before {time}"))
    };
    build_restore_command(first_time).assert_error("has no snapshot before");
    assert!(read_messages(build_restore_command(second_time)).contains("Restored 2 jobs"));

    // A cycle of symbolic links makes the listing of `manifests` fail.
    std::os::unix::fs::symlink(".", environment.get_path("backup/manifests/cycle")).unwrap();
    let snapshot_before = list_snapshots().pop();
    assert!(create_backup().contains("obsolete files cannot be deleted"));
    assert_ne!(list_snapshots().pop(), snapshot_before);
}

#[test]
fn repairs_corrupt_history_file_or_restores_without_it() {
    let environment = create_environment();
    let server = start_archiving_server(&environment, Path::new("archive"));
    environment.apply_yaml("jobs: { a: }");
    environment.build_command("backup backup").assert_success();
    let [archive_file, backup_file] = ["archive", "backup"]
        .map(|name| wait_for_file(&environment.get_path(name).join("history/audit"), "arrow"));
    let expected_contents = fs::read(&backup_file).unwrap();
    corrupt_file(&backup_file);
    corrupt_file(&archive_file);

    let restore_messages =
        read_messages(environment.build_command("restore backup --data restored"));
    let file_name = backup_file.file_name().unwrap().to_str().unwrap();
    assert!(restore_messages.contains(&format!("{file_name} is missing or corrupt")));

    assert!(
        read_messages(environment.build_command("backup backup")).contains("has been replaced")
    );
    wait_for_problem(&environment, "has been replaced");
    assert_eq!(fs::read(&backup_file).unwrap(), expected_contents);
    assert_eq!(fs::read(&archive_file).unwrap(), expected_contents);

    drop(server);
    fs::remove_dir_all(environment.get_path("up")).unwrap();
    fs::rename(environment.get_path("restored"), environment.get_path("up")).unwrap();
    let _server = environment.start_up_daemon(environment.build_up_command());
    assert_eq!(environment.query_rows("SELECT job FROM jobs"), ["a"]);
    wait_for_problem(&environment, file_name);
}

#[test]
fn acknowledges_each_log_separately_and_deletes_expired_logs() {
    let environment = create_environment();
    environment.write_file("archive/logs/a.blocked", "a file instead of the job's directory");
    let server = start_archiving_server(&environment, Path::new("archive"));
    environment.apply_yaml("defaults: { run: echo output }\njobs: { a.blocked: , b.healthy: }");
    environment.build_command("trigger a.blocked --wait").assert_success();
    environment.build_command("trigger b.healthy --wait").assert_success();
    let healthy_log = wait_for_file(&environment.get_path("archive/logs/b.healthy"), "log");
    let acknowledged_log = wait_for_file(&environment.get_path("up/worker/logs/kept"), "log");
    assert_eq!(acknowledged_log.file_name(), healthy_log.file_name());
    wait_for_problem(&environment, "are not archived");

    fs::remove_file(environment.get_path("archive/logs/a.blocked")).unwrap();
    let blocked_log = wait_for_file(&environment.get_path("archive/logs/a.blocked"), "log");
    wait_until("the problem to clear", || !read_status(&environment).contains("are not archived"));

    server.stop_gracefully();
    for (path, age_days) in [(&blocked_log, 29), (&healthy_log, 31)] {
        let modified_at = SystemTime::now() - Duration::from_hours(24 * age_days);
        File::open(path).unwrap().set_modified(modified_at).unwrap();
    }
    let server = start_archiving_server(&environment, Path::new("archive"));
    wait_until("the expired log to be deleted", || !healthy_log.exists());
    server.stop_gracefully();
    assert!(blocked_log.exists());
}

#[test]
fn uploads_no_log_to_archive_of_another_cluster() {
    let (production, staging) = (create_environment(), create_environment());
    let archive = production.get_path("archive");
    let _production_server = start_archiving_server(&production, &archive);
    production.apply_yaml("jobs: { a: }");
    production.call_api(1, "POST /backup/snapshot", &json!({}), None);
    wait_for_file(&archive.join("snapshots"), "snapshot");

    let _staging_server = start_archiving_server(&staging, &archive);
    staging.apply_yaml("jobs: { a: { run: echo staging } }");
    staging.build_command("trigger a --wait").assert_success();
    wait_for_problem(&staging, "are not archived");
    assert!(read_status(&staging).contains("contains data of another cluster"));
    assert!(!archive.join("logs").exists());
}

#[test]
fn writes_to_archive_of_original_cluster_only_after_resume_and_its_timeout() {
    let environment = create_environment();
    let server = start_archiving_server(&environment, Path::new("archive"));
    environment.apply_yaml("jobs: { a: }");
    server.stop_gracefully();
    let list_snapshots = || environment.build_command("restore archive --list").read_json_rows();
    let original_snapshots = list_snapshots();
    fs::remove_dir_all(environment.get_path("up")).unwrap();
    environment.build_command("restore archive --data up").assert_success();

    let server = start_archiving_server(&environment, Path::new("archive"));
    environment.call_api(1, "POST /backup/snapshot", &json!({}), None);
    wait_for_problem(&environment, "nothing is written to it until");
    assert_eq!(list_snapshots(), original_snapshots);
    environment.build_command("resume --restored").assert_success();
    server.stop_gracefully();

    for (age_seconds, is_expired) in [(30, false), (301, true)] {
        let server = start_archiving_server(&environment, Path::new("archive"));
        let record = File::open(environment.get_path("archive/writers/current")).unwrap();
        record.set_modified(SystemTime::now() - Duration::from_secs(age_seconds)).unwrap();
        if !is_expired {
            wait_for_problem(&environment, "the original cluster may be running");
        }
        server.stop_gracefully();
        assert_eq!(list_snapshots() != original_snapshots, is_expired);
    }
    assert!(list_snapshots().len() > original_snapshots.len());
}

#[test]
fn stands_down_if_archive_is_ahead_of_data_directory() {
    let environment = create_environment();
    let start_server = || start_archiving_server(&environment, Path::new("archive"));
    let server = start_server();
    environment.apply_yaml("jobs: { a: { run: echo a } }");
    server.stop_gracefully();
    copy_data_directory(&environment, "up");
    let server = start_server();
    environment.build_command("trigger a --wait").assert_success();
    server.stop_gracefully();
    let list_snapshots = || environment.build_command("restore archive --list").read_json_rows();
    let snapshots = list_snapshots();

    revert_data_directory(&environment, "up");
    let server = start_server();
    wait_for_problem(&environment, "the archive is ahead of its log");
    server.stop_gracefully();
    assert_eq!(list_snapshots(), snapshots);
}

#[test]
fn reports_corrupt_snapshot_and_names_previous_valid_one() {
    let environment = create_environment();
    let build_restore_command = || environment.build_command("restore archive --data restored");
    build_restore_command().assert_error("the directory does not exist");
    let server = start_archiving_server(&environment, Path::new("archive"));
    environment.apply_yaml("jobs: { a: }");
    (0..2).for_each(|_| drop(environment.build_command("backup archive").assert_success()));
    server.stop_gracefully();
    let snapshots = environment.build_command("restore archive --list").read_json_rows();
    let names = Vec::from_iter(snapshots.iter().map(|row| row["snapshot"].as_str().unwrap()));
    let [.., valid_name, older_name, newest_name] = names[..] else { panic!("{names:?}") };
    for name in [older_name, newest_name] {
        corrupt_file(&environment.get_path("archive/snapshots").join(name));
    }
    build_restore_command().assert_error(&format!("`--snapshot {valid_name}`"));
    let messages =
        read_messages(build_restore_command().with_arg("--snapshot").with_arg(valid_name));
    assert!(messages.contains("For a drill"), "{messages}");

    let _server = start_archiving_server(&environment, Path::new("archive"));
    wait_for_problem(&environment, "is corrupt in the archive");
    let messages = read_messages(environment.build_command("backup archive"));
    assert!(messages.contains(&format!("{older_name} is corrupt")), "{messages}");
}

#[test]
fn rejects_aws_profile_only_for_s3() {
    let environment = create_environment();
    let build_list_command = |location| {
        environment
            .build_command("restore --list")
            .with_arg(location)
            .with_env("AWS_PROFILE", "backups")
            .with_env("AWS_ENDPOINT", format!("http://{}", environment.get_address(8333)))
            .with_env("AWS_ACCESS_KEY_ID", "dummy")
            .with_env("AWS_SECRET_ACCESS_KEY", "dummy")
    };
    build_list_command("s3://archive/stagger").assert_error("AWS_PROFILE is set");
    assert!(build_list_command(".").read_json_rows().is_empty());
}
