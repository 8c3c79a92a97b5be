//! The client of the team `noisy`, which sends its requests to the leader with the team's own token.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stagger_harness::{TestCluster, block_on, create_http_client_builder, wait_for_value};

/// The duration of a load that has no natural end.
pub(super) const LOAD_DURATION: Duration = Duration::from_secs(8);

/// The JSON body of a successful response, or the body of an error response.
pub(super) type ApiResult = Result<Value, String>;

pub(super) struct NoisyTeam<'a> {
    pub cluster: &'a TestCluster,
    pub token: &'a str,
    pub leader_address: SocketAddr,
    client: reqwest::Client,
    divisor: usize,
}

impl<'a> NoisyTeam<'a> {
    pub fn create_token(cluster: &TestCluster) -> String {
        cluster.build_command("token create noisy --role deploy --team noisy").assert_success()
    }

    pub fn new(cluster: &'a TestCluster, token: &'a str, divisor: usize) -> Self {
        let leader_address = cluster.get_server_address(cluster.find_leader());
        let client = create_http_client_builder().build().unwrap();
        Self { cluster, token, leader_address, client, divisor }
    }

    pub fn scale_count(&self, count: usize) -> usize {
        count.div_ceil(self.divisor)
    }

    /// Calls `route`, such as `POST /pause`, and returns the response with its body unread.
    pub fn send_request(&self, route: &str, body: &Value) -> reqwest::Response {
        let (method, path) = route.split_once(' ').unwrap();
        let url = format!("http://{}/api/v1{path}", self.leader_address);
        let request = self.client.request(method.parse().unwrap(), url).bearer_auth(self.token);
        let request = if body.is_null() { request } else { request.json(body) };
        block_on(async { request.send().await }).unwrap()
    }

    pub fn call_api(&self, route: &str, body: &Value) -> ApiResult {
        let response = self.send_request(route, body);
        let is_success = response.status().is_success();
        let text = block_on(response.text()).map_err(|error| error.to_string())?;
        if is_success { Ok(serde_json::from_str(&text).unwrap_or_default()) } else { Err(text) }
    }

    /// `flag` is a boolean field of the request, such as `dry_run`.
    pub fn send_job_file(&self, yaml: &str, flag: Option<&str>) -> ApiResult {
        let mut body = json!({ "files": [{ "path": "jobs.yaml", "text": yaml }], "team": "noisy" });
        flag.into_iter().for_each(|flag| body[flag] = true.into());
        self.call_api("POST /apply", &body)
    }

    #[track_caller]
    pub fn apply_yaml(&self, yaml: &str) -> Value {
        self.send_job_file(yaml, None).unwrap()
    }

    pub fn trigger_job(&self, job: &str) -> ApiResult {
        self.call_api(&format!("POST /jobs/{job}/trigger"), &json!({}))
    }

    /// Returns the result of `SELECT count(*) FROM` followed by `from_clause`, over the team's own rows.
    #[track_caller]
    pub fn count_rows(&self, from_clause: &str) -> usize {
        let body = json!({ "query": format!("SELECT count(*) AS row_count FROM {from_clause}") });
        self.call_api("POST /sql", &body).unwrap()[0]["row_count"].as_u64().unwrap() as usize
    }

    /// Waits until [`Self::count_rows`] returns at least `min_count`, and returns its result.
    #[track_caller]
    pub fn wait_for_rows(&self, from_clause: &str, min_count: usize) -> usize {
        wait_for_value(&format!("{min_count} rows in {from_clause}"), || {
            // Frequent queries would add to the load.
            std::thread::sleep(Duration::from_millis(500));
            Some(self.count_rows(from_clause)).filter(|&row_count| row_count >= min_count)
        })
    }
}

#[track_caller]
pub(super) fn assert_rejected(result: ApiResult, expected: &str) {
    let has_message = result.as_ref().is_err_and(|message| message.contains(expected));
    assert!(has_message, "expected an error with `{expected}`, got {:.500}", format!("{result:?}"));
}

/// Calls `operation` with a client index and an iteration number, from `client_count` threads for `duration`.
/// Returns the number of calls.
pub(super) fn repeat_concurrently(
    client_count: usize,
    duration: Duration,
    operation: impl Fn(usize, usize) + Sync,
) -> usize {
    let (deadline, operation) = (Instant::now() + duration, &operation);
    let run_client = move |client_index| {
        let iterations = (0..).take_while(|_| Instant::now() < deadline);
        iterations.inspect(|&iteration| operation(client_index, iteration)).count()
    };
    std::thread::scope(|scope| {
        let threads = (0..client_count).map(|index| scope.spawn(move || run_client(index)));
        Vec::from_iter(threads).into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

/// Returns a YAML flow map of `task_count` independent tasks that run `command`.
pub(super) fn format_tasks(task_count: usize, command: &str) -> String {
    let tasks = (0..task_count).map(|number| format!("t{number}: {command}"));
    format!("{{ {} }}", Vec::from_iter(tasks).join(", "))
}
