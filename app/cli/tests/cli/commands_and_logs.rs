//! Tests how a task's command, variables and outputs are interpreted, and what `logs` and `show` report about its attempts.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use nix::unistd::Uid;
use stagger_harness::{ClusterConfig, TestEnvironment, wait_until};

use crate::{create_environment, start_cluster};

const COMMAND_JOBS: &str = r#"
jobs:
  lines:
    run: |
      ls /nonexistent
      echo continued
  flags: { shell: bash -o pipefail, run: false | true }
  python: { shell: python3 -u, run: "a = 6\nprint(a * 7)" }
  shebang:
    stdin: input
    run: |
      #!/usr/bin/env bash
      [[ -f $0 ]] && cat && echo "path=$0" > $STAGGER_OUTPUT
  variables:
    params: { text: $(PATH) ~ }
    env: { PATH: "$(ROOT):$(PATH)", ROOT: $(STAGGER_JOB), TEXT: $(STAGGER_PARAM_TEXT) $$(ROOT) }
    dir: $(ROOT)
    run: echo "$(basename $PWD) ${PATH%%:*} $TEXT"
  misspelt: { run: [echo, $(STAGGER_DAET)] }
  items:
    tasks:
      list: printf 'FILE=a\nfile=\n' > $STAGGER_OUTPUT
      load: { for_each: list.file, run: 'echo "item $STAGGER_ITEM$STAGGER_OUTPUT_LIST_FILE"' }
  short_secret: { secrets: [DB_PORT], run: echo rows=154321 > $STAGGER_OUTPUT }
  url: { run: echo $DATABASE_URL }
  inherited_password: { run: echo value=$PGPASSWORD > $STAGGER_OUTPUT }
  latin1: { run: printf 'a=1\nf=caf\351\n' > $STAGGER_OUTPUT }
  crlf_list: { run: [./crlf.sh] }
  crlf_text: { run: ./crlf.sh --flag }
  other_user:
    user: nobody
    dir: /
    stdin: input
    run: |
      #!/bin/sh
      cat /dev/stdin > /dev/stderr
"#;

const LOG_JOBS: &str = r#"
jobs:
  silent: { run: 'true' }
  rerun:
    tasks:
      list: sed 's/^/name=/' names > $STAGGER_OUTPUT
      each:
        for_each: list.name
        run: echo $STAGGER_ITEM$STAGGER_ATTEMPT; [ $STAGGER_ITEM$STAGGER_ATTEMPT != b1 ]
"#;

/// Returns the standard output and the standard error of a command that must fail.
#[track_caller]
fn capture_failure(environment: &TestEnvironment, arguments: &str) -> [String; 2] {
    let output = environment.build_command(arguments).capture_output();
    assert!(!output.status.success(), "`stagger {arguments}` succeeded");
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn interprets_scripts_variables_and_outputs() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", COMMAND_JOBS);
    environment.write_file("jobs/variables/.keep", "");
    environment.write_file("jobs/crlf.sh", "#!/bin/sh\r\necho hello\r\n");
    fs::set_permissions(environment.get_path("jobs/crlf.sh"), Permissions::from_mode(0o755))
        .unwrap();
    let _server = environment.start_up_daemon(
        environment
            .build_up_command()
            .with_env("PATH", "/usr/bin:/bin")
            .with_env("DB_PORT", "5432")
            .with_env("PGPASSWORD", "correct-horse")
            .with_env("DATABASE_URL", "postgres://app:app@db/app"),
    );
    let trigger_job = |job| environment.build_command("trigger --wait").with_arg(job);
    let read_log = |job| environment.build_command("logs").with_arg(job).assert_success();

    let root_jobs = Uid::effective().is_root().then_some(("other_user", "input"));
    for (job, expected_log) in [
        ("python", "42"),
        ("shebang", "input"),
        ("variables", "variables variables $(PATH) ~ $(ROOT)"),
        ("items", "item a"),
        ("short_secret", ""),
        ("url", "postgres://app:***@db/app"),
    ]
    .into_iter()
    .chain(root_jobs)
    {
        trigger_job(job).assert_success();
        assert_eq!(read_log(job), expected_log, "{job}");
    }
    let script_path =
        environment.query_rows("SELECT output ->> 'path' FROM attempts WHERE job = 'shebang'");
    assert!(script_path[0].ends_with("/script"), "{script_path:?}");
    wait_until("the script file to be deleted", || !fs::exists(&script_path[0]).unwrap());

    for (job, expected_error) in [
        ("lines", "exit code 2"),
        ("flags", "exit code 1"),
        ("inherited_password", "with key `value`, has the value of PGPASSWORD"),
        ("misspelt", "`$(STAGGER_DAET)` refers to a variable that is not set"),
        ("latin1", "line 2 is not valid UTF-8 at byte 0xe9, after `f=caf`"),
        ("crlf_list", "the `#!` line of ./crlf.sh ends with a carriage return"),
        ("crlf_text", "exit code 127"),
    ] {
        trigger_job(job).assert_error(expected_error);
    }
    assert_eq!(environment.count_rows("attempts WHERE output LIKE '%correct-horse%'"), 0);
    assert!(read_log("crlf_text").contains("ends with a carriage return"));
}

#[test]
fn reports_logs_after_rerun_worker_drain_and_expiry() {
    let mut cluster =
        start_cluster(ClusterConfig { servers: 1, slots: 1, ..ClusterConfig::default() });
    cluster.apply_yaml(LOG_JOBS);
    cluster.build_command("trigger silent --wait").assert_success();
    cluster.write_file("names", "a\nb\nc\n");
    cluster.build_command("trigger rerun --wait").assert_error("1 of 3 items failed");
    let launch = &cluster.query_rows("SELECT launch FROM runs WHERE job = 'rerun'")[0];
    assert!(cluster.build_command("show rerun").assert_success().contains("each[b], attempt 1"));

    // The logs of `a` and `c` are on worker 1, and those of the rerun are on worker 2.
    cluster.workers.remove(&1).unwrap().stop_gracefully();
    cluster.start_worker(2);
    cluster.write_file("names", "z\na\nb\nc\n");
    cluster.build_command("rerun --task list").with_arg(launch).assert_success();
    wait_until("try 2 to finish", || {
        cluster.count_rows("runs WHERE try = 2 AND state = 'failed'") == 1
    });
    cluster.build_command("rerun --wait").with_arg(launch).assert_success();
    assert!(!cluster.build_command("show rerun").assert_success().contains("exit code"));
    assert_eq!(cluster.build_command("logs rerun each[b]").assert_success(), "b2");
    cluster.build_command("logs rerun each[b] --item a").assert_error("omit --item");
    let [logs, errors] = capture_failure(&cluster, "logs rerun each");
    assert_eq!(logs, "z1\nb2\n");
    assert!(errors.contains("each[a], attempt 1: cannot read the log"), "{errors}");
    assert!(errors.contains(": the worker does not respond, and the log is not"), "{errors}");
    assert!(!errors.contains("subject"), "{errors}");
    assert!(errors.contains("cannot read 2 of 4 logs"), "{errors}");
    assert_eq!(cluster.build_command("logs silent").assert_success(), "");

    cluster.start_worker(1);
    cluster.wait_until_healthy();
    assert_eq!(cluster.build_command("logs rerun").assert_success(), "a1\nc1\nz1\nb2");

    cluster.workers.remove(&2).unwrap().stop_gracefully();
    let expired_time = SystemTime::now() - Duration::from_hours(15 * 24);
    for directory in ["worker2/logs/finished", "worker2/logs/kept"] {
        for entry in fs::read_dir(cluster.get_path(directory)).unwrap() {
            File::open(entry.unwrap().path()).unwrap().set_modified(expired_time).unwrap();
        }
    }
    cluster.start_worker(2);
    cluster.wait_until_healthy();
    wait_until("the log to expire", || {
        let result = cluster.build_command("logs rerun each[z]").try_run_command();
        result.is_err_and(|error| error.contains("has expired"))
    });
}
