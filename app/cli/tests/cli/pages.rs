//! Tests the web UI's sessions, and its protection against cross-site requests.

use reqwest::Method;
use stagger_benchmarks::format_job_file;
use stagger_harness::{TestEnvironment, block_on};

use crate::{create_environment, start_standalone_server};

/// Sends a request without following redirects. Returns the status code and the response headers, one per line.
pub fn send_request(method: Method, url: &str, headers: &[(&str, &str)]) -> (u16, String) {
    let client = stagger_harness::create_http_client_builder()
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap();
    let request = headers
        .iter()
        .fold(client.request(method, url), |request, (name, value)| request.header(*name, *value));
    let response = block_on(request.send()).unwrap();
    let lines = response
        .headers()
        .iter()
        .map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()));
    (response.status().as_u16(), lines.collect())
}

pub fn fetch_session_cookie(link: &str) -> String {
    let (status, headers) = send_request(Method::GET, link, &[]);
    assert!(status == 303 && headers.contains("; HttpOnly; SameSite=Lax"), "{headers}");
    headers.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap().into()
}

#[test]
fn rejects_cross_site_forged_and_revoked_sessions() {
    let (environment, server) = start_standalone_server("jobs: { a: }");
    let token = environment.build_command("token create person --role operate").assert_success();
    let link = environment.build_command("link").with_token(&token).assert_success();
    let (cookie, server_url) = (fetch_session_cookie(&link), environment.get_url(1));
    assert!(
        ![&link, &cookie].iter().any(|text| text.contains(&token))
            && !server.read_output().contains(TestEnvironment::TOKEN)
    );

    let fetch_status = |method, path: &str, extra_headers: &[(&str, &str)]| {
        send_request(
            method,
            &format!("{server_url}{path}"),
            &[&[("cookie", cookie.as_str())], extra_headers].concat(),
        )
        .0
    };
    let send_trigger =
        |headers: &[(&str, &str)]| fetch_status(Method::POST, "/api/v1/jobs/a/trigger", headers);
    assert_eq!(
        [
            send_trigger(&[]),
            send_trigger(&[("origin", "http://other.example")]),
            send_trigger(&[("origin", "null")])
        ],
        [403; 3]
    );
    assert_eq!(
        (environment.count_rows("launches"), send_trigger(&[("origin", &server_url)])),
        (0, 200)
    );
    assert_eq!(
        environment.query_rows("SELECT actor FROM audit WHERE action = 'trigger'"),
        ["person"]
    );
    assert_eq!(fetch_status(Method::GET, "/api/v1/jobs", &[("host", "rebound.example:7401")]), 403);
    let cross_site_headers = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
    assert_eq!(
        ["/jobs", "/api/v1/jobs"].map(|path| fetch_status(Method::GET, path, &cross_site_headers)),
        [200, 403]
    );
    assert_eq!(fetch_status(Method::POST, "/api/v1/session/link", &[("origin", &server_url)]), 403);
    assert!(
        send_request(Method::GET, &server_url, &[("cookie", &cookie)])
            .1
            .contains("content-security-policy: default-src 'none'")
    );

    let (name, cookie_value) = cookie.split_once('=').unwrap();
    let forged_root_cookie = format!("{name}={:016}{}", 0, &cookie_value[16..]);
    let link_as_cookie = format!("{name}={}", link.rsplit('=').next().unwrap());
    for forged_cookie in [forged_root_cookie, link_as_cookie] {
        assert_eq!(send_request(Method::GET, &server_url, &[("cookie", &forged_cookie)]).0, 401);
    }
    assert_eq!(send_request(Method::GET, &format!("{server_url}/assets/main.js"), &[]).0, 401);
    environment.build_command("token revoke person").assert_success();
    assert_eq!(
        [fetch_status(Method::GET, "/", &[]), send_request(Method::GET, &link, &[]).0],
        [401, 401]
    );
}

#[test]
fn expires_login_link_and_session() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", "jobs:");
    let clock = stagger_harness::FakeClock::new(&environment, "up", 0);
    let _server = environment.start_up_daemon(environment.build_up_command().with_clock(&clock));
    let link = environment.build_command("link").assert_success();
    let cookie = fetch_session_cookie(&link);
    let fetch_statuses = || {
        [
            send_request(Method::GET, &link, &[]).0,
            send_request(Method::GET, &environment.get_url(1), &[("cookie", &cookie)]).0,
        ]
    };
    clock.set_offset(3_700);
    assert_eq!(fetch_statuses(), [401, 200]);
    clock.set_offset(8 * 86_400);
    assert_eq!(fetch_statuses(), [401, 401]);
}

#[test]
fn paginates_runs_with_equal_queue_time_completely() {
    let (environment, _server) =
        start_standalone_server(&format_job_file("job", 7, "schedule: '* * * * * *', run: 'true'"));
    stagger_harness::wait_until("at least 14 runs", || environment.count_rows("runs") >= 14);
    environment.build_command("pause --all").assert_success();
    let (mut paged_launches, mut cursor) = (Vec::new(), Vec::new());
    loop {
        let request = crate::create_http_client()
            .get(format!("{}/api/v1/runs?limit=3", environment.get_url(1)))
            .query(&cursor)
            .bearer_auth(TestEnvironment::TOKEN);
        let page: Vec<serde_json::Value> =
            block_on(async { request.send().await?.json().await }).unwrap();
        let Some(last_run) = page.last() else { break };
        cursor = vec![
            ("before", last_run["queued_at"].clone()),
            ("before_launch", last_run["launch"].clone()),
        ];
        paged_launches.extend(page.iter().map(|run| run["launch"].as_str().unwrap().to_owned()));
    }
    assert_eq!(
        paged_launches,
        environment.query_rows("SELECT launch FROM runs ORDER BY queued_at DESC, launch DESC")
    );
}
