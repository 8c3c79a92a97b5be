//! Tests that idle connections, unread responses and one team's queries leave a server available to others.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use stagger_harness::{TestEnvironment, block_on, wait_until};

use crate::{create_environment, create_http_client, start_standalone_server};

fn create_team_token(environment: &TestEnvironment, team: &str) -> String {
    let arguments = format!("token create {team} --role read --team {team}");
    environment.build_command(&arguments).assert_success()
}

#[test]
fn serves_clients_while_idle_connections_exceed_open_file_limit() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", "jobs: { a: { run: 'true' } }");
    let addresses = [environment.get_server_address(1), environment.get_address(5432)];
    let arguments =
        format!("up jobs --data up --listen {} --sql-listen {}", addresses[0], addresses[1]);
    let command = environment.build_wrapped_command(&["prlimit", "--nofile=256"], &arguments);
    let _server = environment.start_up_daemon(command);
    let connect = |index: usize| TcpStream::connect(addresses[index % 2]).unwrap();
    let _idle_connections = Vec::from_iter((0..300).map(connect));

    environment.build_command("trigger a --wait").assert_success();
    let (mut sql_connection, mut message_type) = (connect(1), [0]);
    sql_connection.write_all(b"\0\0\0\x10\0\x03\0\0user\0a\0\0").unwrap();
    sql_connection.read_exact(&mut message_type).unwrap();
    assert_eq!(&message_type, b"R", "expected an authentication request");
    wait_until("the problem's metric", || {
        let series = r#"stagger_problem{kind="connection_limit_reached"}"#;
        environment.read_metric(1, series) == Some(1)
    });
}

#[test]
fn runs_query_while_other_team_uses_every_shared_permit() {
    let (environment, _server) = start_standalone_server("jobs:");
    let [busy_token, other_token] =
        ["busy", "other"].map(|team| create_team_token(&environment, team));
    let start_query = |token: &str, query: &str| {
        let request = create_http_client().post(environment.get_url(1) + "/api/v1/sql");
        let request = request.bearer_auth(token).json(&json!({ "query": query }));
        block_on(async { request.send().await }).unwrap().error_for_status().unwrap()
    };
    // An unread result occupies its query process until the query times out.
    let responses =
        [(); 4].map(|()| start_query(&busy_token, "SELECT * FROM range(9000000000000000)"));
    let rows: Value = block_on(start_query(&other_token, "SELECT 1 AS a").json()).unwrap();
    assert_eq!(rows, json!([{ "a": 1 }]));
    drop(responses);
}

#[test]
fn rejects_applies_only_of_team_whose_bodies_fill_its_share() {
    let (environment, _server) = start_standalone_server("jobs:");
    let [busy_token, other_token] =
        ["busy", "other"].map(|team| create_team_token(&environment, team));
    environment.write_file("empty.yaml", "jobs:");
    let build_dry_run =
        |token| environment.build_command("apply empty.yaml --dry-run").with_token(token);
    let mut connection = TcpStream::connect(environment.get_server_address(1)).unwrap();
    let headers = format!(
        "POST /api/v1/apply HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {busy_token}\r\n\
         content-length: {}\r\nexpect: 100-continue\r\n\r\n",
        256 << 20
    );
    connection.write_all(headers.as_bytes()).unwrap();
    let mut status_line = [0; 12];
    connection.read_exact(&mut status_line).unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 100");

    let request = create_http_client().post(environment.get_url(1) + "/api/v1/apply");
    let response = block_on(async { request.bearer_auth(&busy_token).body("{}").send().await });
    assert_eq!(response.unwrap().status(), 503);
    build_dry_run(&other_token).assert_success();
    drop(connection);
    wait_until("the quota to be released", || build_dry_run(&busy_token).try_run_command().is_ok());
}

#[test]
fn completes_apply_whose_client_disconnects_during_staging() {
    let (environment, _server) = start_standalone_server("jobs:");
    let read_log_index = || environment.read_metric(1, "stagger_raft_applied_index").unwrap();
    let first_index = read_log_index();
    // Each job is staged in its own log entry.
    let jobs =
        String::from_iter((0..60).map(|index| format!("j{index}: {{ priority: {index} }}, ")));
    let text = format!(
        "{{ defaults: {{ run: {}, tasks: {{ a: {{}}, b: {{}} }} }}, jobs: {{ {jobs} }} }}",
        "x".repeat(100_000)
    );
    let body = json!({ "files": [{ "path": "jobs.yaml", "text": text }] }).to_string();
    let mut connection = TcpStream::connect(environment.get_server_address(1)).unwrap();
    write!(
        connection,
        "POST /api/v1/apply HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\ncontent-length: {}\r\n\r\n{body}",
        TestEnvironment::TOKEN,
        body.len()
    )
    .unwrap();
    wait_until("staging to start", || read_log_index() >= first_index + 10);
    drop(connection);
    wait_until("the jobs to be activated", || {
        environment.build_command("jobs").read_json_rows().len() == 60
    });
}

#[test]
fn streams_long_lists_completely() {
    let items = Vec::from_iter((0..600).map(|index| index.to_string())).join(", ");
    let jobs = String::from_iter(
        (0..1_000).map(|index| format!("job{index}: {{ schedule: '0 0 * * *' }}, ")),
    );
    let (environment, _server) = start_standalone_server(&format!(
        "jobs: {{ {jobs} wide: {{ run: 'true', for_each: [{items}] }} }}"
    ));
    let launch = environment.build_command("trigger wide --wait").assert_success();
    for (path, expected_count) in [
        ("/jobs".into(), 1_001),
        ("/forecast/launches?days=3".into(), 3_000),
        (format!("/runs/{launch}/attempts"), 600),
    ] {
        let request = create_http_client().get(format!("{}/api/v1{path}", environment.get_url(1)));
        let request = request.bearer_auth(TestEnvironment::TOKEN);
        let response = block_on(async { request.send().await }).unwrap();
        assert_eq!(response.content_length(), None, "{path} is not streamed");
        let rows: Vec<Value> = block_on(response.json()).unwrap();
        let distinct_count = HashSet::<_>::from_iter(&rows).len();
        assert_eq!((rows.len(), distinct_count), (expected_count, expected_count), "{path}");
    }
}
