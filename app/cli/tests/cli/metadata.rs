//! Tests metadata, typed parameters and pause notes in the CLI and in SQL.

use crate::start_standalone_server;

const JOB_YAML: &str = "
pools: { db: { slots: 1, team: sales } }
jobs:
  ops.report: { run: 'true', pool: db, tags: daily }
  sales.load:
    description: Loads the orders.
    owner: analyst
    tags: [daily, tier-1]
    runbook_url: https://wiki.example.com/sales
    params: { limit: { type: integer } }
    tasks:
      copy: { run: 'test $STAGGER_PARAM_LIMIT != 7', owner: operator, tags: db, group: staging, priority: 3 }
";

#[test]
fn filters_and_shows_metadata_and_pause_notes() {
    let (environment, _server) = start_standalone_server(JOB_YAML);
    let build_command = |arguments: &str| environment.build_command(arguments);
    let token = build_command("token create ops-reader --role read --team ops").assert_success();
    for (flags, expected) in [
        ("--tag daily", &["ops.report", "sales.load"][..]),
        ("--tag Daily --tag db --owner OPERATOR --search orders", &["sales.load"]),
        ("--owner anal", &[]),
    ] {
        let jobs = build_command(&format!("jobs {flags}")).read_json_rows();
        assert_eq!(Vec::from_iter(jobs.iter().map(|job| job["job"].as_str().unwrap())), expected);
    }
    assert!(build_command("jobs --search orders").with_token(&token).read_json_rows().is_empty());

    build_command("trigger sales.load --param limit=x").assert_error("expected a 64-bit integer");
    let launch = build_command("trigger sales.load --param limit=007").assert_success();
    environment.wait_for_run_state(&launch, "failed");
    let output = build_command("show").with_arg(&launch).assert_success();
    for expected in ["\nLoads the orders.\nowner: analyst\n", "\ncopy:\n  owner: operator\n"] {
        assert!(output.contains(expected), "{output}");
    }

    build_command("pause --team sales --note outage").assert_success();
    build_command("pause --pool db --note upgrade").assert_success();
    let blocked_launch = build_command("trigger ops.report").assert_success();
    for (command, expected) in [
        (build_command("why sales.load"), "the job is paused by root (outage)"),
        (build_command("jobs"), "outage      analyst  daily,tier-1"),
        (build_command("pools db"), "root paused the pool (upgrade)."),
        (build_command("why ops.report"), "pool db is paused by root (upgrade)"),
        (
            build_command("why").with_arg(blocked_launch).with_token(&token),
            "db is paused (upgrade)",
        ),
    ] {
        let output = command.assert_success();
        assert!(output.contains(expected), "{output}");
    }
    let query = "
        SELECT concat_ws(' ', owner, paused_by, pause_note) AS text FROM jobs WHERE 'tier-1' = ANY(string_to_array(tags, ','))
        UNION ALL SELECT concat_ws(' ', task, task_group, owner, priority) FROM job_tasks WHERE job = 'sales.load'
        UNION ALL SELECT pause_note FROM pools WHERE paused_at IS NOT NULL
        UNION ALL SELECT detail FROM audit WHERE action = 'pause'
        ORDER BY text";
    assert_eq!(
        environment.query_rows(query),
        [
            "analyst root outage",
            "copy staging operator 3",
            "paused: outage",
            "paused: upgrade",
            "upgrade"
        ]
    );
    let rows = build_command("sql").with_arg("SELECT job FROM job_tasks").with_token(&token);
    assert_eq!(rows.read_json_rows(), [serde_json::json!({ "job": "ops.report" })]);
}
