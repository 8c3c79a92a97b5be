//! Loads on the servers' query processes, response memory and connections.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::Value;
use stagger_harness::{block_on, wait_until};

use super::noisy_team::{LOAD_DURATION, NoisyTeam, assert_rejected, repeat_concurrently};
use crate::format_job_file;

/// Below the default of `--query-timeout`, which would determine the duration of the SQL scenario.
pub(super) const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn run_heavy_queries(team: &NoisyTeam) -> String {
    const QUERIES_PER_SERVER: usize = 8;
    let server_count = team.cluster.servers.len();
    let client_count = QUERIES_PER_SERVER * server_count;
    let query_count = repeat_concurrently(client_count, LOAD_DURATION / 2, |client, _| {
        let query = match client / server_count {
            0 => "SELECT array_agg(value) FROM range(9000000000)",
            _ => "SELECT sum(value) FROM range(9000000000000000)",
        };
        let url = team.cluster.get_url((client % server_count) as u16 + 1);
        let command = team.cluster.build_command("sql").with_arg(query).with_token(team.token);
        let error = command.with_env("STAGGER_URL", url).try_run_command().unwrap_err();
        assert!(error.contains("timeout") || error.contains("memory limit"), "{error}");
    });
    format!("{query_count} queries on all servers, stopped at the time or memory limit")
}

/// Applies jobs whose launches of the next 7 days are just within the limit of a listing.
fn apply_forecast_jobs(team: &NoisyTeam) -> usize {
    let job_count = team.scale_count(29_000);
    team.apply_yaml(&format_job_file(
        "noisy.job",
        job_count,
        "schedule: '? * * * *', spread: auto",
    ));
    job_count
}

pub(super) fn request_forecasts(team: &NoisyTeam) -> String {
    let job_count = apply_forecast_jobs(team);
    let call_forecast = |path: &str| team.call_api(&format!("GET /forecast{path}"), &Value::Null);
    assert_rejected(call_forecast("?days=93"), "`days`");
    call_forecast("?days=92").unwrap();
    call_forecast("?days=7&balanced=true").unwrap();
    let mut response = team.send_request("GET /forecast/launches?days=7", &Value::Null);
    assert_eq!(response.status(), 200);
    let mut body_bytes = 0;
    while let Some(chunk) = block_on(response.chunk()).unwrap() {
        body_bytes += chunk.len();
    }
    let launch_count = job_count * 7 * 24;
    assert!(body_bytes > launch_count * "noisy.job".len(), "the list has only {body_bytes} bytes");
    format!("a forecast of 92 days, a balanced one, and a list of {launch_count} launches")
}

/// Opens `connection_count` connections, and sends the next of `requests` on each.
fn open_connections(
    address: SocketAddr,
    connection_count: usize,
    requests: &[String],
) -> Vec<TcpStream> {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).unwrap();
    let send_request = |request: &String| {
        // A faster client overflows the listen queue, and then waits a second for each retransmission.
        sleep(Duration::from_micros(200));
        let mut connection = TcpStream::connect(address).unwrap();
        connection.write_all(request.as_bytes()).unwrap();
        connection
    };
    requests.iter().cycle().take(connection_count).map(send_request).collect()
}

pub(super) fn leave_responses_unread(team: &NoisyTeam) -> String {
    // Exceeds a team's limit of requests in progress.
    const REQUEST_COUNT: usize = 2_500;
    const PATHS: [&str; 3] = ["/jobs", "/jobs?limit=1000", "/forecast/launches?days=7"];
    apply_forecast_jobs(team);
    let headers = format!("host: localhost\r\nauthorization: Bearer {}", team.token);
    let requests = PATHS.map(|path| format!("GET /api/v1{path} HTTP/1.1\r\n{headers}\r\n\r\n"));
    let connections = open_connections(team.leader_address, REQUEST_COUNT, &requests);
    sleep(LOAD_DURATION);
    let read_status_line = |mut connection: &TcpStream| {
        let mut status_line = [0; 12];
        connection.set_nonblocking(true).unwrap();
        connection.read_exact(&mut status_line).ok().map(|()| status_line)
    };
    let status_lines = Vec::from_iter(connections.iter().filter_map(read_status_line));
    let [unread_count, rejected_count] = [b"HTTP/1.1 200", b"HTTP/1.1 503"]
        .map(|expected| status_lines.iter().filter(|&line| line == expected).count());
    assert_eq!(unread_count + rejected_count, status_lines.len());
    assert!(unread_count > 0, "no response has started");
    format!(
        "{REQUEST_COUNT} long lists: {unread_count} unread, {rejected_count} rejected, and the rest waiting"
    )
}

pub(super) fn open_idle_connections(team: &NoisyTeam) -> String {
    // Exceeds a server's limit of HTTP connections.
    const CONNECTIONS_PER_SERVER: usize = 5_500;
    // A connection has a longer idle timeout after its first request.
    let requests = ["GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n".into()];
    let exceed_limit = |&id: &u16| {
        let address = team.cluster.get_server_address(id);
        let connections = open_connections(address, CONNECTIONS_PER_SERVER, &requests);
        wait_until("the server to report its connection limit", || {
            let series = r#"stagger_problem{kind="connection_limit_reached"}"#;
            team.cluster.read_metric(id, series) == Some(1)
        });
        connections
    };
    let _connections = Vec::from_iter(team.cluster.servers.keys().map(exceed_limit));
    sleep(LOAD_DURATION / 2);
    format!("{CONNECTIONS_PER_SERVER} idle connections to each server")
}
