//! Tests that a query returns either the complete, correct result or an error.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use stagger_harness::{ClusterConfig, TestEnvironment, wait_for_value, wait_until};

use crate::{start_cluster, start_standalone_server};

const JOBS_YAML: &str =
    "jobs: { a: { for_each: 50, run: 'echo amount=$((STAGGER_ITEM * 7919)) > $STAGGER_OUTPUT' } }";
const ATTEMPTS_QUERY: &str = "SELECT * FROM attempts ORDER BY item_index";

/// Writes the attempts of one run to a history file, and returns its path and its contents.
fn write_history_file(
    environment: &TestEnvironment,
    data_directory: &str,
) -> (std::path::PathBuf, Vec<u8>) {
    environment.build_command("trigger a --wait").assert_success();
    environment.build_command("backup backup").assert_success();
    let directory = environment.get_path(data_directory).join("history/attempts");
    let path = wait_for_value("a history file", || {
        let mut paths = fs::read_dir(&directory).ok()?.map(|entry| entry.unwrap().path());
        paths.find(|path| path.extension().is_some_and(|extension| extension == "arrow"))
    });
    let contents = fs::read(&path).unwrap();
    (path, contents)
}

#[test]
fn bit_flip_in_history_file_never_yields_incorrect_result() {
    let (environment, _server) = start_standalone_server(JOBS_YAML);
    let (path, contents) = write_history_file(&environment, "up");
    let run_query =
        || environment.call_api(1, "POST /sql", &json!({ "query": ATTEMPTS_QUERY }), None);
    let (expected, mut error_count) = (run_query(), 0);
    assert_eq!(expected.1.as_array().unwrap().len(), 50);
    for offset in (0..contents.len()).step_by(contents.len() / 100) {
        let mut corrupted = contents.clone();
        corrupted[offset] ^= 1 << (offset % 8);
        fs::write(&path, corrupted).unwrap();
        let actual = run_query();
        if actual != expected {
            assert!(actual.1["error"].as_str().unwrap().contains("is corrupt"), "offset {offset}");
            error_count += 1;
        }
    }
    assert!(error_count > 50, "expected more than 50 corruption errors, got {error_count}");
}

#[test]
fn repairs_corrupt_or_deleted_history_file_from_peer() {
    let cluster = start_cluster(ClusterConfig::default());
    cluster.apply_yaml(JOBS_YAML);
    let (path, contents) = write_history_file(&cluster, "server1");
    let peer_path = path.to_str().unwrap().replace("server1", "server2");
    wait_until("server 2 to write the history file", || fs::exists(&peer_path).unwrap());
    let run_query = || cluster.call_api(1, "POST /sql", &json!({ "query": ATTEMPTS_QUERY }), None);
    let expected = run_query();
    fs::write(&path, vec![0; contents.len()]).unwrap();
    assert_eq!(run_query(), expected);
    fs::remove_file(&path).unwrap();
    assert_eq!(run_query(), expected);
    assert_eq!(fs::read(&path).unwrap(), contents);
}

#[test]
fn returns_error_status_for_mid_query_failure_over_http_1_0() {
    let (environment, _server) = start_standalone_server("jobs:");
    let send_query = |query: &str| {
        let body = json!({ "query": query, "format": "csv" }).to_string();
        let mut socket = TcpStream::connect(environment.get_server_address(1)).unwrap();
        let headers = format!(
            "Authorization: Bearer {}\r\nContent-Length: {}",
            TestEnvironment::TOKEN,
            body.len()
        );
        write!(socket, "POST /api/v1/sql HTTP/1.0\r\n{headers}\r\n\r\n{body}").unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        response
    };
    let error_response = send_query("SELECT value, 1 / (value - 400000) FROM range(400001)");
    assert!(
        error_response.starts_with("HTTP/1.0 400") && error_response.contains("zero"),
        "{error_response:.300}"
    );
    let complete_response = send_query("SELECT value FROM range(400001)");
    assert!(
        complete_response.starts_with("HTTP/1.0 200") && complete_response.ends_with("\n400000\n")
    );
}
