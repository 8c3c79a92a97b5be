//! Tests unresolved failures and pool events through the CLI, the API, SQL and metrics.

use stagger_harness::wait_until;

use crate::start_standalone_server;

#[test]
fn lists_failures_until_resolved_and_limits_them_and_pool_events_to_team() {
    let (environment, _server) = start_standalone_server("jobs:");
    let apply_jobs = |slots: u32, script: &str| {
        environment.apply_yaml(&format!(
            "pools: {{ db: {{ slots: {slots}, team: b }} }}\ndefaults: {{ run: {script} }}\n\
             jobs: {{ a.job: {{ schedule: '0 0 1 1 *' }}, b.x: {{ pool: db }}, b.y: {{ pool: db }}, b.z: {{ pool: db }} }}"
        ));
    };
    apply_jobs(4, "exit 3");
    let token =
        environment.build_command("token create analyst --role operate --team a").assert_success();
    let build_team_command =
        |arguments: &str| environment.build_command(arguments).with_token(&token);
    build_team_command("backfill a.job --from 2020-01-01 --to 2022-01-01").assert_success();
    for job in ["b.x", "b.y", "b.z"] {
        environment.build_command(&format!("trigger {job} --wait")).assert_error("failed");
    }
    let query = "SELECT job, outcome, times FROM failures WHERE team = 'a'";
    wait_until("the backfill to fail", || environment.query_rows(query) == ["a.job,failed,3"]);
    assert_eq!(environment.read_metric(1, r#"stagger_unresolved_failures{team="b"}"#), Some(3));
    let listing = build_team_command("failures").assert_success();
    assert!(listing.contains("exit code 3") && !listing.contains("b.x"), "{listing}");

    for (arguments, expected_error) in [
        ("failures --team b", "team b"),
        ("failures a.absent", "job a.absent not found"),
        ("acknowledge b.x --all", "team b"),
        ("acknowledge b.x@2021-01-01T00:00:00Z", "team b"),
        ("acknowledge a.job", "a job with --all"),
        ("acknowledge a.job@2019-01-01T00:00:00Z", "has no unresolved failure"),
        ("acknowledge a.job@2021-01-01T00:00:00Z --through 2020-01-01T00:00:00Z", "must not end"),
    ] {
        build_team_command(arguments).assert_error(expected_error);
    }
    build_team_command("acknowledge a.job@2021-01-01T00:00:00Z --note obsolete").assert_success();
    assert_eq!(
        environment.query_rows("SELECT actor, detail FROM audit WHERE action = 'acknowledge'"),
        ["analyst,one launch: obsolete"]
    );
    assert_eq!(environment.query_rows(query), ["a.job,failed,2"]);

    environment.build_command("pause --pool db --note migration").assert_success();
    environment.build_command("resume --pool db").assert_success();
    apply_jobs(8, "exit 0");
    environment.build_command("acknowledge b.x --all").assert_success();
    for command in environment.query_rows("SELECT command FROM failures") {
        environment.build_command(command.trim_start_matches("stagger ")).assert_success();
    }
    wait_until("the reruns and the backfill to resolve all failures", || {
        environment.query_rows("SELECT count(*) FROM failures") == ["0"]
    });

    // A backup flushes history, so that the events are read from a file.
    environment.build_command("backup backup").assert_success();
    let query =
        "SELECT kind, team, reason FROM pool_events WHERE kind <> 'added' ORDER BY at, kind";
    assert_eq!(
        environment.query_rows(query),
        [
            "breaker_opened,b,\"3 jobs failed: b.x, b.y, b.z\"",
            "paused,*,migration",
            "breaker_closed,b,an operator closed it",
            "resumed,*,",
            "changed,*,slots from 4 to 8"
        ]
    );
    let rows = build_team_command("sql").with_arg(query).assert_success();
    assert!(rows.contains("migration") && !rows.contains("breaker_"), "{rows}");
}
