//! Tests the environment, termination and logs of a task's process.

use nix::unistd::Uid;
use stagger_harness::{TestEnvironment, wait_until};

use crate::{
    BLOCKING_SCRIPT, is_alive, start_blocking_task, start_standalone_server, wait_for_pid,
};

fn run_job_and_read_log(environment: &TestEnvironment, job: &str) -> String {
    let launch = environment.build_command("trigger --wait").with_arg(job).assert_success();
    environment.build_command("logs").with_arg(launch).assert_success()
}

#[test]
fn sets_task_environment_variables_without_token() {
    let (environment, _server) = start_standalone_server(
        "jobs: { ops.a: { schedule: '@yearly', timezone: Asia/Tokyo, run: env, env: { A: $(x) y } } }",
    );
    let output = run_job_and_read_log(&environment, "ops.a");
    let get_variable = |name: &str| {
        output.lines().find_map(|line| line.strip_prefix(&format!("{name}="))).unwrap()
    };
    let names = ["A", "STAGGER_JOB", "STAGGER_TASK", "STAGGER_ITEM", "STAGGER_ATTEMPT"];
    assert_eq!(names.map(get_variable), ["$(x) y", "ops.a", "main", "", "1"]);
    assert_eq!(
        get_variable("STAGGER_LAUNCH"),
        format!("ops.a@{}.t1", get_variable("STAGGER_SCHEDULED_AT"))
    );
    assert_eq!(get_variable("STAGGER_INTERVAL_END"), get_variable("STAGGER_SCHEDULED_AT"));
    assert!(get_variable("STAGGER_INTERVAL_START").ends_with("-12-31T15:00:00Z"), "{output}");
    assert!(get_variable("STAGGER_DATE").ends_with("-01-01"), "{output}");
    assert!(!output.contains(TestEnvironment::TOKEN));
}

#[test]
fn applies_dir_shell_stdin_and_argument_list() {
    let (environment, _server) = start_standalone_server(
        r#"
jobs:
  dir: { run: basename $PWD, dir: inner }
  shell: { run: "echo ${BASH_VERSION:+bash}", shell: /bin/bash }
  stdin: { run: tr a-z A-Z, stdin: hello }
  list: { run: [echo, $(A), $HOME], env: { A: "; id" } }
  both: { run: echo one; echo two >&2; echo three }
"#,
    );
    environment.write_file("jobs/inner/.keep", "");
    let outputs = ["dir", "shell", "stdin", "list", "both"]
        .map(|job| run_job_and_read_log(&environment, job));
    assert_eq!(outputs, ["inner", "bash", "HELLO", "; id $HOME", "one\ntwo\nthree"]);
}

#[test]
fn switches_user_only_when_worker_is_root() {
    let (environment, _server) =
        start_standalone_server("jobs: { a: { run: id -un, user: nobody, dir: / } }");
    if Uid::effective().is_root() {
        assert_eq!(run_job_and_read_log(&environment, "a"), "nobody");
    } else {
        environment
            .build_command("trigger a --wait")
            .assert_error("the worker is not running as root");
    }
}

#[test]
fn records_failure_reason_and_output_tail() {
    let (environment, _server) = start_standalone_server(
        r#"
jobs:
  fails: { run: echo no such table; exit 3 }
  missing: { run: [no-such-program] }
  slow: { run: sleep 600, timeout: 100ms }
  variable: { run: 'true', params: { a: '' }, env: { A: $(STAGGER_PARAM_A)$(STAGGER_PARAM_A)$(STAGGER_PARAM_A)$(STAGGER_PARAM_A)$(STAGGER_PARAM_A) } }
"#,
    );
    environment.build_command("trigger fails --wait").assert_error("failed (exit code 3)");
    environment
        .build_command("trigger missing --wait")
        .assert_error("could not start: no-such-program");
    environment.build_command("trigger slow --wait").assert_error("timeout after 100ms");
    let rows = environment
        .query_rows("SELECT exit_code, btrim(output_tail, chr(10)) FROM attempts ORDER BY job");
    assert_eq!(rows, ["3,no such table", ",", "143,"]);
    environment
        .build_command("trigger variable --wait --param")
        .with_arg(format!("a={}", "x".repeat(30_000)))
        .assert_error("variable A is 150003 bytes, which exceeds the Linux limit of 131072 bytes");
}

#[test]
fn cancel_sends_sigterm_then_sigkill_after_ten_seconds() {
    let (environment, _server) = start_standalone_server(
        "jobs: { a: { run: 'trap \"echo term >> marks\" TERM; echo $$ > pid; while :; do sleep 0.1; done' } }",
    );
    let launch = environment.build_command("trigger a").assert_success();
    let pid = wait_for_pid(&environment, "jobs/pid");
    let cancelled_at = std::time::Instant::now();
    environment.build_command("cancel").with_arg(&launch).assert_success();
    environment.wait_for_run_state(&launch, "cancelled");
    assert!(cancelled_at.elapsed().as_secs() >= 10 && !is_alive(&pid));
    assert_eq!(environment.read_lines("jobs/marks"), ["term"]);
}

#[test]
fn queues_run_until_worker_labels_match() {
    let (environment, _server) =
        start_standalone_server("jobs: { a: { run: 'true', worker: { zone: eu } } }");
    environment.build_command("trigger a").assert_success();
    assert_eq!(
        environment.build_command("runs").read_json_rows()[0]["reason"],
        "waiting for a worker with zone=eu"
    );
}

#[test]
fn applies_each_overlap_policy() {
    let format_job =
        |overlap| format!("  {overlap}: {{ overlap: {overlap}, run: '{BLOCKING_SCRIPT}' }}\n");
    let (environment, _server) = start_standalone_server(&format!(
        "jobs:\n{}",
        ["allow", "queue", "replace", "skip"].map(format_job).concat()
    ));
    for job in ["allow", "queue", "replace", "skip", "allow", "replace"] {
        start_blocking_task(&environment, job, "jobs/marks");
    }
    environment.build_command("trigger queue").assert_success();
    environment.build_command("trigger skip").assert_error("still running");
    assert_eq!(
        environment.query_rows("SELECT job || ' ' || state FROM runs ORDER BY job, queued_at"),
        [
            "allow running",
            "allow running",
            "queue running",
            "queue queued",
            "replace cancelled",
            "replace running",
            "skip running"
        ]
    );
    environment.write_file("jobs/go", "");
    wait_until("6 runs to succeed", || {
        environment.count_rows("runs WHERE state = 'succeeded'") == 6
    });
}

#[test]
fn follows_log_until_task_exits() {
    let (environment, _server) = start_standalone_server(&format!(
        "jobs: {{ a: {{ run: 'echo first; {BLOCKING_SCRIPT}; echo last' }} }}"
    ));
    let launch = start_blocking_task(&environment, "a", "jobs/marks");
    let mut follower =
        environment.build_command("logs -f").with_arg(launch).spawn_daemon("follower");
    follower.wait_for_output("first");
    environment.write_file("jobs/go", "");
    assert!(follower.wait_for_exit().success());
    assert_eq!(follower.read_output(), "first\nlast\n");
}

#[test]
fn reaps_task_killed_by_realtime_signal() {
    let (environment, _server) =
        start_standalone_server("jobs: { odd: { run: 'kill -40 $$' }, plain: { run: 'true' } }");
    environment.build_command("trigger odd --wait").assert_error("killed by signal 40");
    environment.build_command("trigger plain --wait").assert_success();
}

#[test]
fn resolves_command_in_task_path_and_resets_signal_handling() {
    let jobs = "jobs:
  signals: { run: [grep, -E, '^Sig(Blk|Ign)', /proc/self/status] }
  elsewhere: { run: ['true'], env: { PATH: /nonexistent } }";
    let (environment, _server) = start_standalone_server(jobs);

    let log = run_job_and_read_log(&environment, "signals");
    let has_signal = |field: &str, signal: stagger_harness::Signal| {
        let mask = log.lines().find_map(|line| line.strip_prefix(field)).expect(&log);
        u64::from_str_radix(mask.trim(), 16).unwrap() >> (signal as i32 - 1) & 1 == 1
    };
    assert!(!has_signal("SigBlk:", stagger_harness::Signal::SIGCHLD), "{log}");
    assert!(!has_signal("SigIgn:", stagger_harness::Signal::SIGPIPE), "{log}");
    environment
        .build_command("trigger elsewhere --wait")
        .assert_error("true: No such file or directory");
}
