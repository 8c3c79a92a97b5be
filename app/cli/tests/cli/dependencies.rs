//! Tests that SQL, the CLI and the API report the same dependencies, blockers and audit rows, within a token's teams.

use serde_json::{Value, json};
use stagger_harness::{TestEnvironment, block_on};

use crate::{create_http_client, start_standalone_server};

const JOBS_YAML: &str = "
pools: { db: 1 }
jobs:
  raw.source: { schedule: '@yearly', run: 'true' }
  raw.load: { schedule: '@yearly', run: 'false', after: raw.source }
  sales.total:
    schedule: '@yearly'
    tasks:
      first: { run: 'true', after: [previous, { job: raw.load/main, latest: true }] }
      second: { run: 'true', pool: db }
  sales.report: { schedule: '@yearly', run: 'true', after: sales.total }
  finance.close: { schedule: '@yearly', run: 'true', after: sales.total }
";

/// Returns the status, the total count and the body.
fn fetch_json(
    environment: &TestEnvironment,
    token: &str,
    path: &str,
) -> (u16, Option<usize>, Value) {
    let request = create_http_client().get(format!("{}/api/v1{path}", environment.get_url(1)));
    block_on(async {
        let response = request.bearer_auth(token).send().await.unwrap();
        let header = response.headers().get("x-total-count");
        let total_count = header.map(|header| header.to_str().unwrap().parse().unwrap());
        (response.status().as_u16(), total_count, response.json().await.unwrap())
    })
}

fn create_sales_token(environment: &TestEnvironment) -> String {
    environment.build_command("token create analyst --role operate --team sales").assert_success()
}

fn query_json(environment: &TestEnvironment, token: &str, query: &str) -> Vec<Value> {
    environment.build_command("sql").with_arg(query).with_token(token).read_json_rows()
}

#[test]
fn lists_dependencies_and_blockers_within_teams_of_token() {
    let (environment, _server) = start_standalone_server(JOBS_YAML);
    let (root_token, sales_token) = (TestEnvironment::TOKEN, &*create_sales_token(&environment));
    for (token, expected_count) in [(root_token, 4), (sales_token, 2)] {
        let rows = environment.build_command("dependencies").with_token(token).read_json_rows();
        assert_eq!(rows.len(), expected_count);
        assert_eq!(
            rows,
            query_json(&environment, token, "SELECT * FROM job_dependencies ORDER BY job")
        );
    }
    assert_eq!(
        environment.query_rows("SELECT task, upstream_job, upstream_team, upstream_task, latest FROM job_dependencies WHERE job = 'sales.total'"),
        ["first,raw.load,raw,main,true"]
    );
    for (arguments, expected_count) in [
        ("sales.report", 3),
        ("sales.report --depth 2", 2),
        ("--team raw", 2),
        ("sales.report --depth 1 --team raw", 0),
    ] {
        let rows = environment.build_command(&format!("dependencies {arguments}")).read_json_rows();
        assert_eq!(rows.len(), expected_count, "{arguments}");
    }
    environment
        .build_command("dependencies --team finanse")
        .assert_error("team finanse has no jobs");
    let path = "/dependencies?search=TOTAL&sort=upstream_job&descending=true&offset=1&limit=1";
    let (_, total_count, rows) = fetch_json(&environment, root_token, path);
    assert_eq!((total_count, &rows[0]["job"]), (Some(3), &json!("finance.close")));

    let (.., graph) = fetch_json(&environment, sales_token, "/dependencies/graph?job=sales.total");
    let status = json!({ "last_state": null, "has_open_run": false, "paused": false });
    let expected_jobs = json!([
        { "job": "raw.load", "upstream_jobs": [], "omitted_edge_count": 0, "status": null },
        { "job": "sales.report", "upstream_jobs": ["sales.total"], "omitted_edge_count": 0, "status": status },
        { "job": "sales.total", "upstream_jobs": ["raw.load"], "omitted_edge_count": 0, "status": status },
    ]);
    assert_eq!(
        graph,
        json!({ "jobs": expected_jobs, "job_count": 3, "edge_count": 2, "other_dependent_teams": ["finance"] })
    );

    environment.build_command("pause --pool db").assert_success();
    let range = "--from 2020-01-01T00:00 --to 2020-01-01T00:00";
    let start_backfill = |job: &str, expected_state| {
        environment.build_command(&format!("backfill {job} {range}")).assert_success();
        let query = format!("SELECT launch FROM runs WHERE job = '{job}'");
        let launch = environment.query_rows(&query).remove(0);
        environment.wait_for_run_state(&launch, expected_state);
        launch
    };
    let command = format!("backfill sales.total {range} --dry-run");
    let warning =
        String::from_utf8(environment.build_command(&command).capture_output().stderr).unwrap();
    let remedy = "`stagger backfill raw.load --from 2019-01-01 --to 2019-01-01 --missing`";
    assert!(
        warning.contains("1 run will wait for raw.load") && warning.contains(remedy),
        "{warning}"
    );
    let launch = start_backfill("sales.total", "queued");
    let list_blockers = |token| {
        let (.., explanation) = fetch_json(&environment, token, &format!("/runs/{launch}/why"));
        let (.., job_explanation) = fetch_json(&environment, token, "/jobs/sales.total/why");
        assert_eq!(explanation, job_explanation);
        assert_eq!(explanation["blocker_count"], 2);
        let pool = &explanation["blockers"][1];
        assert_eq!([&pool["kind"], &pool["pool"], &pool["task"]], ["pool", "db", "second"]);
        explanation
    };
    let blocker = &list_blockers(root_token)["blockers"][0];
    assert_eq!(blocker["job"], "raw.load");
    assert!(blocker["reason"].to_string().contains("has the data date 2019-01-01"), "{blocker}");
    start_backfill("raw.source", "succeeded");
    let upstream_launch = start_backfill("raw.load", "failed");
    assert_eq!(list_blockers(root_token)["blockers"][0]["launch"], upstream_launch);
    let explanation = list_blockers(sales_token);
    assert_eq!(explanation["blockers"][0]["launch"], upstream_launch);
    let cause = &explanation["causes"][0];
    assert_eq!([&cause["launch"], &cause["state"]], [upstream_launch.as_str(), "failed"]);
    for hidden_text in ["exit code", "stagger rerun"] {
        assert!(!explanation.to_string().contains(hidden_text), "{explanation}");
    }

    let get_impact = |target: &str| environment.build_command("impact").with_arg(target);
    let rows = get_impact(&upstream_launch).read_json_rows();
    let jobs = Vec::from_iter(rows.iter().map(|row| row["job"].as_str().unwrap()));
    assert_eq!(jobs, ["sales.total", "finance.close", "sales.report"]);
    assert_eq!([&rows[0]["launch"], &rows[1]["launch"]], [&json!(launch), &Value::Null]);
    let output = get_impact("sales.total").with_token(sales_token).capture_output();
    assert_eq!(
        String::from_utf8(output.stderr).unwrap(),
        "1 downstream job and 0 blocked runs, 0 of them with a deadline\n\
         also in team finance: 1 downstream job and 0 blocked runs\n"
    );
    assert!(!String::from_utf8(output.stdout).unwrap().contains("finance"));
    for (filter, expected_count, expected_job) in [
        ("sort=job&descending=true&offset=1&limit=1", 4, "sales.report"),
        ("search=CLOSE", 1, "finance.close"),
    ] {
        let path = format!("/jobs/raw.source/impact?{filter}");
        let (_, total_count, impact) = fetch_json(&environment, root_token, &path);
        let page = (total_count, &impact["rows"][0]["job"], &impact["rows"][1]);
        assert_eq!(page, (Some(expected_count), &json!(expected_job), &Value::Null), "{filter}");
    }

    let pool_remedies = [root_token, sales_token]
        .map(|token| list_blockers(token)["remedy"].as_str().unwrap().to_owned());
    assert_eq!(
        pool_remedies,
        [
            "resume the pool with `stagger resume --pool db`",
            "contact team raw, which owns the pool"
        ]
    );

    let explain_run = |launch: &str| environment.build_command("why").with_arg(launch);
    let output = explain_run(&launch).assert_success();
    assert!(
        output.contains("\n  first: waiting for upstream raw.load/main, which failed"),
        "{output}"
    );
    let expected = format!(
        "\n  second: pool db is paused by root\ncaused by:\
         \n  {upstream_launch}: the run has ended as failed (exit code 1)\
         \n    rerun the failed upstream run with `stagger rerun {upstream_launch}`"
    );
    assert!(output.ends_with(&expected), "{output}");
    let expected = format!(
        "{upstream_launch}: the run has ended as failed (exit code 1); \
         fix the cause, then rerun with `stagger rerun {upstream_launch}`.\
         \nunsuccessful tasks:\n  main: failed (exit code 1)"
    );
    assert_eq!(explain_run(&upstream_launch).assert_success(), expected);
    explain_run("raw.load@2019-01-01T00:00:00Z").assert_error("not found");

    environment.build_command("resume --pool db").assert_success();
    let (.., items) = fetch_json(&environment, sales_token, "/attention?kind=blocked");
    assert_eq!(
        [&items[0]["launch"], &items[0]["upstream_launch"]],
        [&launch, &upstream_launch].map(String::as_str)
    );
    assert_eq!(items[0]["reason"], format!("waiting for {upstream_launch}, which failed"));

    for (path, expected_status) in [
        (&*format!("/runs/{upstream_launch}/why"), 403),
        (&*format!("/runs/{upstream_launch}/impact"), 403),
        ("/jobs/raw.load/impact", 403),
        ("/jobs/sales.absent/impact", 404),
        ("/runs/sales.total@2019-01-01T00:00:00Z/impact", 404),
        ("/dependencies?job=raw.load", 403),
        ("/dependencies/graph?team=raw", 403),
        ("/dependencies/graph?job=sales.absent", 404),
        ("/dependencies?depth=1", 400),
        ("/dependencies?job=sales.total&depth=0", 400),
    ] {
        assert_eq!(fetch_json(&environment, sales_token, path).0, expected_status, "{path}");
    }
}

#[test]
fn lists_same_audit_rows_as_sql_before_and_after_flush() {
    let (environment, _server) = start_standalone_server(JOBS_YAML);
    let (root_token, sales_token) = (TestEnvironment::TOKEN, &*create_sales_token(&environment));
    for command in ["pause sales.report", "trigger sales.report", "resume sales.report"] {
        environment.build_command(command).with_token(sales_token).assert_success();
    }
    let paused_at = &query_json(
        &environment,
        root_token,
        "SELECT at FROM audit WHERE action = 'pause'",
    )[0]["at"];
    let paused_at = paused_at.as_str().unwrap();
    let later_filter = format!("team=sales&from={paused_at}&sort=at");
    let earlier_filter = format!("to={paused_at}&sort=target");
    let cases = [
        (root_token, "actor=analyst", "actor = 'analyst' ORDER BY at DESC"),
        (
            root_token,
            "target=sales.report&sort=action",
            "target LIKE 'sales.report%' ORDER BY action",
        ),
        (
            root_token,
            "action=apply&team=raw&sort=target&descending=true",
            "action = 'apply' AND team = 'raw' ORDER BY target DESC",
        ),
        (root_token, "search=Analyst+TOKEN", "action = 'token create'"),
        (root_token, &later_filter, "actor = 'analyst' ORDER BY at"),
        (sales_token, &earlier_filter, "actor <> 'analyst' ORDER BY target"),
        (sales_token, "sort=target", "true ORDER BY target, at"),
    ];
    let assert_rows_match_sql = || {
        for (token, filter, condition) in cases {
            let rows =
                query_json(&environment, token, &format!("SELECT * FROM audit WHERE {condition}"));
            assert!(!rows.is_empty(), "{condition}");
            for (page, expected_rows) in
                [("", &rows[..]), ("&offset=1&limit=1", rows.get(1..2).unwrap_or_default())]
            {
                let response = fetch_json(&environment, token, &format!("/audit?{filter}{page}"));
                assert_eq!(
                    response,
                    (200, Some(rows.len()), json!(expected_rows)),
                    "{filter}{page}"
                );
            }
        }
    };
    assert_rows_match_sql();
    // A backup flushes the rows to history files.
    environment.build_command("backup backup").assert_success();
    assert_rows_match_sql();

    assert_eq!(fetch_json(&environment, root_token, "/audit?target=sales.rep").1, Some(0));
    for (filter, expected_status) in [
        ("team=raw", 403),
        ("limit=1001", 400),
        ("from=2021-01-01T00:00:00Z&to=2020-01-01T00:00:00Z", 400),
    ] {
        assert_eq!(
            fetch_json(&environment, sales_token, &format!("/audit?{filter}")).0,
            expected_status,
            "{filter}"
        );
    }
}
