//! Tests that stopping an attempt stops all of its processes, and that an attempt ends only after its last process exits.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::kill;
use nix::unistd::Pid;
use stagger_harness::{
    ClusterConfig, NetworkEndpoint, Signal, TestCluster, TestEnvironment, wait_for_value,
    wait_until,
};

use crate::{create_environment, is_alive, start_cluster, start_standalone_server};

/// Starts four processes that escape the command's process group, session, environment or process tree, and then waits.
/// Each process appends its ID to `pids`.
const ESCAPING_SCRIPT: &str = r#"
child='echo $$ >> pids; exec sleep 600'
timeout 600 sh -c "$child" &
setsid sh -c "$child" &
(setsid env -i /bin/sh -c "$child" </dev/null >/dev/null 2>&1 &)
bash -c 'set -m; sh -c "$0" & wait' "$child" &
wait
"#;
const ESCAPED_PROCESS_COUNT: usize = 4;

fn wait_for_escaped_processes(environment: &TestEnvironment, pid_file: &str) -> Vec<String> {
    wait_for_value(pid_file, || {
        Some(environment.read_lines(pid_file)).filter(|pids| pids.len() == ESCAPED_PROCESS_COUNT)
    })
}

#[track_caller]
fn assert_processes_exited(pids: &[String]) {
    assert!(
        !pids.iter().any(|pid| is_alive(pid)),
        "at least one of the processes {pids:?} is still running"
    );
}

fn get_parent_pid(pid: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().into()
}

fn send_signal(pid: &str, signal: Signal) {
    kill(Pid::from_raw(pid.parse().unwrap()), signal).unwrap();
}

/// One running attempt of [`ESCAPING_SCRIPT`]. Its `check_done` command appends any still running process to `survivors`.
struct DetachedProcessFixture {
    cluster: TestCluster,
    launch: String,
    pids: Vec<String>,
    runner_pid: String,
    supervisor_pid: String,
}

impl DetachedProcessFixture {
    fn start_attempt(lease: &str, command_prefix: &str) -> Self {
        let server_flags = format!("--lease {lease}");
        let cluster = start_cluster(ClusterConfig {
            servers: 1,
            is_proxied: true,
            server_flags,
            ..ClusterConfig::default()
        });
        cluster.write_file("escape.sh", format!("{command_prefix}{ESCAPING_SCRIPT}"));
        cluster.write_file(
            "check.sh",
            "for pid in $(cat pids); do grep -s '^State:.[^Z]' /proc/$pid/status >> survivors; done; true",
        );
        cluster.apply_yaml(
            "jobs: { a: { run: 'echo $PPID > runner; sh escape.sh', check_done: sh check.sh } }",
        );
        let launch = cluster.build_command("trigger a").assert_success();
        let pids = wait_for_escaped_processes(&cluster, "pids");
        let runner_pid = cluster.read_lines("runner").remove(0);
        Self { supervisor_pid: get_parent_pid(&runner_pid), cluster, launch, pids, runner_pid }
    }

    #[track_caller]
    fn assert_check_done_runs_after_exit(&self) {
        self.cluster.wait_for_run_state(&self.launch, "succeeded");
        assert_eq!(self.cluster.read_lines("survivors"), Vec::<String>::new());
        assert_processes_exited(&self.pids);
    }
}

#[test]
fn stops_every_descendant_on_timeout_or_cancel() {
    let (environment, _server) = start_standalone_server(
        "defaults: { run: sh ../escape.sh }\njobs: { timed: { timeout: 5s, dir: timed }, cancelled: { dir: cancelled } }",
    );
    environment.write_file("jobs/escape.sh", ESCAPING_SCRIPT);
    for (job, state) in [("timed", "failed"), ("cancelled", "cancelled")] {
        environment.write_file(&format!("jobs/{job}/pids"), "");
        let launch = environment.build_command("trigger").with_arg(job).assert_success();
        let pids = wait_for_escaped_processes(&environment, &format!("jobs/{job}/pids"));
        if job == "cancelled" {
            environment.build_command("cancel").with_arg(&launch).assert_success();
        }
        environment.wait_for_run_state(&launch, state);
        assert_processes_exited(&pids);
    }
}

#[test]
fn delays_retry_until_descendant_exits_within_grace_period() {
    let (environment, _server) = start_standalone_server(
        "jobs: { a: { run: 'setsid sh work.sh & wait', timeout: 2s, retries: 1, backoff: 0s } }",
    );
    environment.write_file(
        "jobs/work.sh",
        "trap 'sleep 2 && echo rolled back $STAGGER_ATTEMPT | tee -a marks; exit 1' TERM\n\
         echo started $STAGGER_ATTEMPT >> marks; sleep 600 & wait",
    );
    environment.build_command("trigger a --wait").assert_error("timeout after 2s");
    assert_eq!(
        environment.read_lines("jobs/marks"),
        ["started 1", "rolled back 1", "started 2", "rolled back 2"]
    );
    assert_eq!(environment.build_command("logs a").assert_success(), "rolled back 2");
}

#[test]
fn kills_descendant_ignoring_sigterm_after_ten_seconds() {
    let (environment, _server) =
        start_standalone_server("jobs: { a: { run: 'sh escape.sh & wait' } }");
    environment.write_file(
        "jobs/escape.sh",
        format!("trap '' TERM{}", ESCAPING_SCRIPT.replace("timeout 600", "")),
    );
    let launch = environment.build_command("trigger a").assert_success();
    let pids = wait_for_escaped_processes(&environment, "jobs/pids");
    let cancelled_at = Instant::now();
    environment.build_command("cancel").with_arg(&launch).assert_success();
    environment.wait_for_run_state(&launch, "cancelled");
    assert!(cancelled_at.elapsed() >= Duration::from_secs(10));
    assert_processes_exited(&pids);
}

#[test]
fn waits_for_background_processes_after_command_exit() {
    let (environment, _server) = start_standalone_server(
        r#"
jobs:
  a:
    shell: /bin/bash
    tasks:
      dump: 'seq 100000 > >(sleep 1; gzip > dump.gz; echo compressed; echo rows=100000 > $STAGGER_OUTPUT)'
      verify: { needs: dump, run: 'test $(zcat dump.gz | wc -l) = $STAGGER_OUTPUT_DUMP_ROWS' }
"#,
    );
    environment.build_command("trigger a --wait").assert_success();
    assert_eq!(environment.build_command("logs a dump").assert_success(), "compressed");
    assert_eq!(environment.count_rows("attempts WHERE reason IS NOT NULL"), 0);
}

#[test]
fn reports_background_processes_in_wait_reason() {
    let (environment, _server) = start_standalone_server(
        "jobs: { a: { run: 'echo $PPID > runner; sleep 600 & echo $! > pid; false', background_timeout: none } }",
    );
    let launch = environment.build_command("trigger a").assert_success();
    let pid = wait_for_value("the task to write its process ID", || {
        environment.read_lines("jobs/pid").pop()
    });
    let expected = format!("command failed; waiting for background processes: sleep (pid {pid})");
    wait_until(&expected, || {
        environment.build_command("why a").assert_success().contains(&expected)
    });
    assert!(
        environment.build_command("show").with_arg(&launch).assert_success().contains(&expected)
    );

    // The runner's command line omits "stagger", so that `pkill -f stagger` does not kill the processes that stop the attempt.
    let runner_pid = environment.read_lines("jobs/runner").remove(0);
    let command_line = fs::read_to_string(format!("/proc/{runner_pid}/cmdline")).unwrap();
    assert_eq!(command_line, "task-supervisor\0supervise-tasks\0");
    environment.build_command("cancel").with_arg(&launch).assert_success();
    environment.wait_for_run_state(&launch, "cancelled");
}

#[test]
fn reports_killed_background_processes_and_retains_exit_status() {
    let (environment, _server) = start_standalone_server(
        r#"
defaults:
  run: 'setsid sleep 600 & echo $! > $STAGGER_JOB.pid; printf done; exit $CODE'
jobs:
  succeeds: { background_timeout: 1s, env: { CODE: 0 } }
  fails: { background_timeout: 1s, env: { CODE: 3 } }
  timed: { timeout: 3s, retries: 1, env: { CODE: 0 } }
"#,
    );
    for (job, state, prefix, event) in [
        ("succeeds", "succeeded,0", "", "background_timeout (1s)"),
        ("fails", "failed,3", "exit code 3: ", "background_timeout (1s)"),
        ("timed", "succeeded,0", "", "timeout (3s)"),
    ] {
        environment.build_command("trigger --wait").with_arg(job).capture_output();
        let pids = environment.read_lines(&format!("jobs/{job}.pid"));
        assert_processes_exited(&pids);
        let reason = format!("{event} killed background processes: sleep (pid {})", pids[0]);
        assert_eq!(
            environment.query_rows(&format!(
                "SELECT state, exit_code, reason FROM attempts WHERE job = '{job}'"
            )),
            [format!("{state},{prefix}{reason}")]
        );
        assert_eq!(
            environment.query_rows(&format!("SELECT reason FROM runs WHERE job = '{job}'")),
            [format!("{prefix}{reason}")]
        );
        assert_eq!(
            environment.build_command("logs").with_arg(job).assert_success(),
            format!("done\n[stagger: {reason}]")
        );
    }
}

#[test]
fn preserves_imported_crontab_background_processes_after_worker_crash() {
    let environment = create_environment();
    environment.write_file(
        "work.sh",
        "until [ -e go ]; do sleep 0.05; done; echo output; echo $1 >> finished",
    );
    let commands = [
        "sh work.sh 1 &>/dev/null",
        "sh work.sh 2 & # comment",
        "(sh work.sh 3 &)",
        "sh work.sh 4 & true",
    ];
    let format_line =
        |command| format!("0 1 1 1 * cd {}; {command}\n", environment.get_path("").display());
    environment.write_file("crontab", commands.map(format_line).concat());
    environment.write_file(
        "jobs/jobs.yaml",
        environment.build_command("import crontab crontab").assert_success(),
    );
    let first_server = environment.start_up_daemon(environment.build_up_command());
    for job in environment.query_rows("SELECT job FROM jobs") {
        environment.build_command("trigger --wait").with_arg(job).assert_success();
    }
    drop(first_server);
    let _second_server = environment.start_up_daemon(environment.build_up_command());
    environment.apply_yaml("jobs: { probe: { run: 'true' } }");
    environment.build_command("trigger probe --wait").assert_success();

    environment.write_file("go", "");
    wait_until("the background processes to finish", || {
        environment.read_lines("finished").len() == commands.len()
    });
}

#[test]
fn terminates_processes_of_crashed_worker_before_check_done() {
    let trap = "trap 'sleep 2; echo rolled back > cleanup; exit' TERM; echo $$ > script";
    let mut attempt = DetachedProcessFixture::start_attempt("60s", trap);
    attempt.cluster.write_file(
        "pids",
        attempt.pids.join("\n") + "\n" + &attempt.cluster.read_lines("script")[0],
    );
    attempt.cluster.workers.clear();
    attempt.cluster.start_stopped_processes();
    attempt.assert_check_done_runs_after_exit();
    assert_eq!(attempt.cluster.read_lines("cleanup"), ["rolled back"]);
}

#[test]
fn stops_descendants_on_lease_expiry_before_check_done() {
    let mut attempt = DetachedProcessFixture::start_attempt("3s", "trap '' TERM");
    attempt
        .cluster
        .network
        .block_both_directions(NetworkEndpoint::Worker(1), NetworkEndpoint::Nats);
    attempt.cluster.start_worker(2);
    attempt.assert_check_done_runs_after_exit();
}

#[test]
fn kills_orphans_of_killed_supervisor_on_worker_restart() {
    let mut attempt = DetachedProcessFixture::start_attempt("60s", "");
    attempt.cluster.workers[&1].send_signal(Signal::SIGSTOP);
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        send_signal(&attempt.runner_pid, signal);
        send_signal(&attempt.supervisor_pid, signal);
    }
    attempt.cluster.workers.clear();
    assert!(attempt.pids.iter().all(|pid| is_alive(pid)));
    attempt.cluster.start_stopped_processes();
    attempt.assert_check_done_runs_after_exit();
}

#[test]
fn leaves_no_orphan_after_runner_or_supervisor_is_killed() {
    let attempt = DetachedProcessFixture::start_attempt("60s", "");
    send_signal(&attempt.runner_pid, Signal::SIGKILL);
    attempt.assert_check_done_runs_after_exit();

    let mut attempt = DetachedProcessFixture::start_attempt("60s", "");
    send_signal(&attempt.supervisor_pid, Signal::SIGKILL);
    let output = attempt.cluster.workers.remove(&1).unwrap().wait_for_failure();
    assert!(output.contains("task supervisor failed"), "{output}");
    assert_processes_exited(&attempt.pids);
}

#[test]
fn ignores_processes_recorded_in_copied_data_directory() {
    let mut attempt = DetachedProcessFixture::start_attempt("60s", "");
    let lock_file = fs::read(attempt.cluster.get_path("worker1/keeper.lock")).unwrap();
    attempt.cluster.write_file("worker2/keeper.lock", lock_file);
    attempt.cluster.start_worker(2);
    attempt.cluster.wait_until_healthy();
    assert!(attempt.pids.iter().all(|pid| is_alive(pid)));
}

#[test]
fn times_out_blocked_spawn_without_delaying_other_attempts() {
    let environment = create_environment();
    environment.write_file(
        "jobs/jobs.yaml",
        "jobs:\n  blocked: { run: touch started, dir: hung-mount, overlap: allow }\n  \
         blocked-timed: { run: touch started, dir: hung-mount, timeout: 1s }\n  \
         timed: { run: sleep 600, timeout: 1s }",
    );
    let _server = environment
        .start_up_daemon(environment.build_up_command().preload_library("hung_mount", &[]));
    let blocked_launch = environment.build_command("trigger blocked").assert_success();
    environment.wait_for_run_state(&blocked_launch, "running");
    environment.build_command("trigger timed --wait").assert_error("timeout after 1s");
    environment
        .build_command("trigger blocked-timed --wait")
        .assert_error("the command was aborted during startup");
    environment.build_command("cancel").with_arg(&blocked_launch).assert_success();
    environment.wait_for_run_state(&blocked_launch, "cancelled");
}

/// A cgroup with the `user.delegate` attribute, which systemd sets for a unit with `Delegate=yes`.
struct DelegatedCgroup(PathBuf);

impl DelegatedCgroup {
    fn create_cgroup() -> Self {
        let parent = std::env::var_os("STAGGER_TEST_CGROUP")
            .expect("STAGGER_TEST_CGROUP must be set, as scripts/test does");
        let path = PathBuf::from(parent).join(format!("stagger-test-{}", std::process::id()));
        fs::create_dir(&path).unwrap();
        rustix::fs::setxattr(&path, "user.delegate", b"1", rustix::fs::XattrFlags::empty())
            .unwrap();
        Self(path)
    }
}

impl Drop for DelegatedCgroup {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).ok();
    }
}

#[test]
#[ignore = "requires a writable version 2 cgroup"]
fn stops_every_member_of_delegated_cgroup() {
    let (environment, cgroup) = (create_environment(), DelegatedCgroup::create_cgroup());
    environment.write_file(
        "jobs/jobs.yaml",
        "jobs: { a: { run: 'trap \"\" TERM; sed -n s/^0:://p /proc/self/cgroup > cgroup; sleep 600' }, b: { run: 'true' } }",
    );
    let script = format!(r#"echo $$ > {}/cgroup.procs; exec "$0" "$@""#, cgroup.0.display());
    let arguments = format!("up jobs --data up --listen {}", environment.get_server_address(1));
    let server = environment
        .start_up_daemon(environment.build_wrapped_command(&["sh", "-c", &script], &arguments));
    let launch = environment.build_command("trigger a").assert_success();
    let task_cgroup =
        wait_for_value("the task's cgroup", || environment.read_lines("jobs/cgroup").pop());
    let name = format!("/{}/", cgroup.0.file_name().unwrap().display());
    let (_, relative_path) = task_cgroup.split_once(&name).expect(&task_cgroup);
    assert!(relative_path.contains("/runner-"), "{task_cgroup}");

    // `member` is not a descendant of the runner, so only its cgroup associates it with the attempt.
    let spawn_sleep =
        |group| Command::new("sleep").arg("600").process_group(group).spawn().unwrap();
    let mut member = spawn_sleep(0);
    let mut non_member = spawn_sleep(member.id().cast_signed());
    fs::write(cgroup.0.join(relative_path).join("cgroup.procs"), member.id().to_string()).unwrap();
    environment.build_command("cancel").with_arg(&launch).assert_success();
    environment.wait_for_run_state(&launch, "cancelled");
    assert!(!member.wait().unwrap().success());
    assert_eq!(
        non_member.try_wait().unwrap(),
        None,
        "a process outside the cgroup was killed for sharing a member's process group"
    );
    non_member.kill().unwrap();
    non_member.wait().unwrap();

    environment.build_command("trigger b --wait").assert_success();
    server.stop_gracefully();
    wait_until("the cgroups to be removed", || fs::remove_dir(&cgroup.0).is_ok());
}
