//! Tests task graphs, outputs, parameters, secrets and sensors, with real processes.

use stagger_harness::{ClusterConfig, wait_until};

use crate::{
    BLOCKING_SCRIPT, create_environment, get_project_root, start_blocking_task, start_cluster,
    start_standalone_server,
};

#[test]
fn runs_examples_unmodified() {
    let environment = create_environment();
    let command =
        environment.build_command(&format!("up --listen {}", environment.get_server_address(1)));
    let _server = environment.start_up_daemon(
        command
            .with_arg(get_project_root().join("examples"))
            .with_env("TMPDIR", environment.get_path("")),
    );
    let launch =
        environment.build_command("trigger sales.daily --param orders=50 --wait").assert_success();
    let report =
        environment.build_command("logs").with_arg(&launch).with_arg("report").assert_success();
    assert!(report.contains("150 orders from 3 regions"), "{report}");
    let show_output = environment.build_command("show").with_arg(&launch).assert_success();
    assert!(show_output.contains("└─extract [3/3]") && show_output.contains('█'), "{show_output}");

    for job in ["branch", "cluster", "map_reduce", "report", "staging", "dimensions"] {
        environment.build_command(&format!("trigger patterns.{job} --wait")).assert_success();
    }
    environment
        .build_command("trigger patterns.cluster --param fail=true --wait")
        .assert_error("aggregate");
    environment
        .build_command("rerun patterns.cluster --state failed --param fail=false --wait")
        .assert_success();
}

#[test]
fn passes_outputs_and_parameters_to_tasks_without_shell_expansion() {
    let (environment, _server) = start_standalone_server(
        r#"
jobs:
  a:
    params: { who: nobody, where: here }
    tasks:
      list: printf 'file=x\nfile=$(y)\nrows=7\n' > $STAGGER_OUTPUT
      load: { for_each: list.file, run: 'echo "$STAGGER_ITEM $STAGGER_OUTPUT_LIST_ROWS $STAGGER_PARAM_WHO $STAGGER_PARAM_WHERE"' }
  garbled: { run: echo oops > $STAGGER_OUTPUT }
  linked: { run: ln -sf /etc/passwd $STAGGER_OUTPUT }
"#,
    );
    let launch = environment
        .build_command("trigger a --wait --param")
        .with_arg("who=`id`; x")
        .assert_success();
    assert_eq!(
        environment.build_command(&format!("logs {launch} load --item $(y)")).assert_success(),
        "$(y) 7 `id`; x here"
    );
    assert_eq!(
        environment.build_command("logs").with_arg(launch).assert_success().lines().count(),
        2
    );
    environment.build_command("trigger a --param whom=x").assert_error("no parameter `whom`");
    environment.build_command("trigger garbled --wait").assert_error("line 1 is not key=value");
    environment.build_command("trigger linked --wait").assert_error("STAGGER_OUTPUT is invalid");
}

#[test]
fn resolves_and_redacts_secrets_on_worker() {
    let environment = create_environment();
    environment.write_file("jobs/key", "from-a-file\n");
    environment.write_file(
        "jobs/jobs.yaml",
        r#"
defaults: { secrets: { KEY: { file: key }, PASSWORD: { env: DB_PASSWORD } } }
jobs:
  shows: { run: 'echo "$KEY" | rev; echo "key=$KEY"' }
  hands_on: { run: 'echo "key=$KEY" > $STAGGER_OUTPUT' }
  endless: { run: 'true', secrets: { KEY: { file: /dev/zero } } }
  fails: { run: 'echo "$PASSWORD"; false' }
  lacks: { run: 'true', secrets: [ABSENT] }
  inherits: { run: env; false }
"#,
    );
    let _server = environment.start_up_daemon(
        environment
            .build_up_command()
            .with_env("DB_PASSWORD", "from-a-variable")
            .with_env("OTHER_TOKEN", "from-a-neighbour"),
    );
    let launch = environment.build_command("trigger shows --wait").assert_success();
    assert_eq!(
        environment.build_command("logs").with_arg(launch).assert_success(),
        "elif-a-morf\nkey=***"
    );
    environment.build_command("trigger hands_on --wait").assert_error("the file contains a secret");
    environment.build_command("trigger endless --wait").assert_error("not a regular file");
    environment.build_command("trigger fails --wait").assert_error("exit code 1");
    environment
        .build_command("trigger lacks --wait")
        .assert_error("variable ABSENT is not set on the worker");
    environment.build_command("trigger inherits --wait").assert_error("exit code 1");
    assert!(
        environment.build_command("logs inherits").assert_success().contains("OTHER_TOKEN=***")
    );
    let history = environment.query_rows("SELECT * FROM attempts").concat();
    assert!(history.contains("***") && !history.contains("from-a-"), "{history}");
}

#[test]
fn sensor_releases_pool_slot_between_polls() {
    let (environment, _server) = start_standalone_server(
        "pools: { db: 1 }\ndefaults: { pool: db }\njobs: { sensor: { run: test -e file || exit 75, poll: 100ms }, other: { run: touch file } }",
    );
    let launch = environment.build_command("trigger sensor").assert_success();
    wait_until("two not_ready sensor attempts", || {
        environment.count_rows("attempts WHERE state = 'not_ready'") >= 2
    });
    environment.build_command("trigger other --wait").assert_success();
    environment.wait_for_run_state(&launch, "succeeded");
}

#[test]
fn why_command_reports_wait_reason() {
    let (environment, _server) = start_standalone_server(&format!(
        "pools: {{ db: 1 }}\njobs: {{ a: {{ pool: db, run: '{BLOCKING_SCRIPT}' }}, b: {{ pool: db, run: x }}, c: {{ schedule: '@yearly' }}, d: {{ run: x, worker: {{ gpu: yes }} }} }}"
    ));
    let explain_job = |job| environment.build_command("why").with_arg(job).assert_success();
    start_blocking_task(&environment, "a", "jobs/marks");
    ["b", "d"]
        .into_iter()
        .for_each(|job| drop(environment.build_command("trigger").with_arg(job).assert_success()));
    assert!(explain_job("a").ends_with("the run is in progress."));
    assert!(explain_job("b").contains("pool db is full, with 1 of 1 slots in use"));
    assert!(explain_job("c").starts_with("c: the job is not due until 20"));
    assert!(explain_job("d").ends_with(
        "with gpu=yes, and no matching worker is connected; start a worker with `stagger worker --label gpu=yes`."
    ));
    assert_eq!(environment.query_rows("SELECT in_use, waiting FROM pools"), ["1,1"]);
    assert_eq!(environment.build_command("workers").read_json_rows()[0]["waiting"], 1);

    environment.build_command("pause --pool db").assert_success();
    assert!(explain_job("b").contains("`stagger resume --pool db`"));
    assert_eq!(environment.build_command("pools").read_json_rows()[0]["state"], "paused");
}

#[test]
fn preserves_task_order_and_pool_limit_across_failover() {
    let mut cluster = start_cluster(ClusterConfig { workers: 2, ..ClusterConfig::default() });
    let exclusive_script =
        "mkdir lock && echo $STAGGER_TASK$STAGGER_ITEM >> marks && sleep 0.1 && rmdir lock";
    cluster.apply_yaml(&format!("pools: {{ db: 1 }}\njobs: {{ a: {{ pool: db, run: {exclusive_script}, tasks: {{ x: {{ for_each: 20 }}, y: {{ needs: x }} }} }} }}"));
    let launch = cluster.build_command("trigger a").assert_success();
    wait_until("more than 3 items to run", || cluster.read_lines("marks").len() > 3);
    let leader = cluster.find_leader();
    cluster.servers.remove(&leader);
    cluster.wait_for_run_state(&launch, "succeeded");
    assert_eq!(
        cluster.read_lines("marks"),
        Vec::from_iter((0..20).map(|item| format!("x{item}")).chain(["y".into()]))
    );
}

#[test]
fn shares_pool_across_teams_and_restricts_changes_to_owner() {
    let (environment, _server) = start_standalone_server("jobs:");
    let build_apply_command = |team: &str, text: &str| {
        environment.write_file("team.yaml", text);
        environment.build_command(&format!("apply team.yaml --prune --team {team}"))
    };
    let pool_consumer_yaml = "jobs: { bi.report: { pool: db, slots: 2, run: 'true' } }";
    build_apply_command("bi", pool_consumer_yaml)
        .assert_error("team.yaml:1:28: pool `db` does not exist");
    build_apply_command("data", "pools: { db: 4 }").assert_success();
    build_apply_command("bi", pool_consumer_yaml).assert_success();
    build_apply_command("bi", &format!("pools: {{ db: 400 }}\n{pool_consumer_yaml}"))
        .assert_error("is owned by team data");
    build_apply_command("data", "pools: { db: 1 }").assert_error("the task requires 2 slots");
    build_apply_command("data", "jobs:").assert_error("team bi must update its jobs");

    let token =
        environment.build_command("token create bi --role operate --team bi").assert_success();
    environment.build_command("trigger bi.report --wait").with_token(&token).assert_success();
    environment
        .build_command("pause --pool db")
        .with_token(&token)
        .assert_error("limited to team bi");
    assert_eq!(
        environment.build_command("pools").with_token(&token).read_json_rows()[0]["team"],
        "data"
    );
}
