//! Tests that the CLI, SQL and metrics report how teams share pools and memory.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::Value;
use stagger_harness::{TestEnvironment, block_on};

use crate::{create_environment, create_http_client, start_standalone_server};

/// Returns the status and the body of `GET path`.
pub fn fetch_with_token(environment: &TestEnvironment, token: &str, path: &str) -> (u16, Value) {
    let request = create_http_client().get(format!("{}/api/v1{path}", environment.get_url(1)));
    block_on(async {
        let response = request.bearer_auth(token).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    })
}

#[test]
fn shows_team_weights_in_diff_and_pool_listings() {
    let (environment, _server) = start_standalone_server("jobs:");
    environment.apply_yaml("pools: { db: 8 }");
    let diff = environment.apply_yaml("pools: { db: { slots: 8, team_weights: { b: 2, a: 3 } } }");
    assert!(diff.contains("team_weights.a"), "{diff}");
    assert_eq!(environment.count_rows("pools WHERE team_weights = 'a=3, b=2'"), 1);
    let pools = environment.build_command("pools").assert_success();
    assert!(pools.contains("a=3, b=2"), "{pools}");
}

#[test]
fn explains_and_ends_breaker_hold_without_naming_jobs_of_other_teams() {
    let (environment, _server) = start_standalone_server(
        "pools: { db: { slots: 4, team: ops } }
jobs:
  secret.x: { run: 'false', pool: db }
  secret.y: { run: 'false', pool: db }
  a.z: { run: 'false', pool: db }
  a.probe: { run: 'false', pool: db }
  a.queued: { run: 'true', pool: db, worker: zone=absent }
  secret.queued: { run: 'true', pool: db, worker: zone=absent }",
    );
    let run_command = |arguments: &str| environment.build_command(arguments).assert_success();
    for job in ["secret.x", "secret.y", "a.z", "a.probe"] {
        environment.wait_for_run_state(&run_command(&format!("trigger {job}")), "failed");
    }
    run_command("trigger a.queued");
    run_command("trigger secret.queued");
    assert!(run_command("pools db").contains("failed jobs: secret.x, secret.y, a.z, and 1 more"));

    let token = run_command("token create operator --role operate --team a");
    let build_team_command = |arguments| environment.build_command(arguments).with_token(&token);
    let explanation = build_team_command("pools db").assert_success();
    assert!(explanation.starts_with("db is held: 0 of 4 slots in use, 2 queued"), "{explanation}");
    assert!(explanation.contains("failed jobs: a.z, 2 jobs of other teams"), "{explanation}");
    let [_, teams, attempts, usage] = ["", "/teams", "/attempts", "/usage"].map(|path| {
        let (status, body) = fetch_with_token(&environment, &token, &format!("/pools/db{path}"));
        assert!(status == 200 && !body.to_string().contains("secret"), "{path}: {body}");
        body
    });
    assert_eq!((&teams[1]["team"], teams[1]["waiting"].as_u64()), (&Value::Null, Some(1)));
    assert_eq!(attempts.as_array().unwrap().len(), 1);
    assert!(usage["other_teams"].is_object(), "{usage}");
    build_team_command("pools absent").assert_error("pool absent not found");
    build_team_command("resume --pool db --breaker-only").assert_error("limited to team a");

    let preview = run_command("resume --pool db --dry-run");
    assert_eq!(preview, "up to 2 of 2 queued attempts can start at once");
    assert_eq!(environment.query_rows("SELECT state FROM pools"), ["held"]);
    run_command("pause --pool db");
    run_command("resume --pool db --breaker-only");
    let explanation = run_command("pools db");
    assert!(
        explanation.contains("root paused") && !explanation.contains("breaker"),
        "{explanation}"
    );
    assert_eq!(
        environment.count_rows("audit WHERE action = 'close breaker' AND target = 'pool db'"),
        1
    );
}

#[test]
fn resumes_pool_without_reading_it() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    // The listener closes after one request, so a second request fails the command.
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let request_lines = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let body = r#"{"changed":1}"#;
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        request_lines
    });
    let environment = create_environment();
    environment.build_command("resume --pool db").with_env("STAGGER_URL", url).assert_success();
    assert_eq!(server.join().unwrap()[0], "POST /api/v1/pools/db/resume HTTP/1.1");
}

#[test]
fn reports_run_memory_limit_only_to_affected_team() {
    // Each task has a copy of the parameter, so each run counts as about 32 MiB.
    let tasks = String::from_iter((1..512).map(|index| format!(", t{index}: {{ needs: first }}")));
    let (environment, _server) = start_standalone_server(&format!(
        "jobs: {{ a.wide: {{ run: 'true', worker: zone=absent, params: {{ p: {} }}, tasks: {{ first: {{}}{tasks} }} }} }}",
        "x".repeat(63_000)
    ));
    let read_problem_gauge =
        || environment.read_metric(1, "stagger_problem{kind=\"open_run_limit_reached\"}");
    assert_eq!(read_problem_gauge(), Some(0));
    for _ in 0..12 {
        environment.build_command("trigger a.wide").assert_success();
    }
    environment
        .build_command("trigger a.wide")
        .assert_error("the open runs of team a would exceed its share");
    assert_eq!(read_problem_gauge(), Some(1));

    let is_problem_visible = |team| {
        let arguments = format!("token create {team} --role read --team {team}");
        let token = environment.build_command(&arguments).assert_success();
        let output = environment.build_command("status").with_token(&token).capture_output();
        String::from_utf8(output.stdout).unwrap().contains("the open runs of team a")
    };
    assert_eq!(["a", "b"].map(is_problem_visible), [true, false]);
}
