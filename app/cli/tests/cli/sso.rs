//! Tests single sign-on against a real OpenID Connect provider.

use std::process::Command;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};
use stagger_harness::{
    ClusterConfig, DaemonProcess, FakeClock, TestCluster, TestEnvironment, block_on,
    create_http_client_builder, find_tool, get_current_time, wait_for_value, wait_until,
};

use crate::docs::extract_code_blocks;
use crate::identity_provider::{IdentityProvider, TestBrowser, create_account, replace_file};
use crate::teams::fetch_with_token;
use crate::tls::write_certificates;
use crate::{BINARY, create_environment, run_python};

const JOBS_YAML: &str = "jobs: { sales.load: , ops.gc: }";
const OLD_TOKEN: &str = "old-0123456789abcdef";
const CLIENT_SECRET: &str = "dummy+client/secret";

/// Writes the documented groups file as a Windows editor saves it, and returns a provider that has not started.
fn create_provider(
    environment: &TestEnvironment,
    scheme: &str,
    origins: &[&str],
) -> IdentityProvider {
    let groups_yaml = extract_code_blocks("yml\n").remove(0).replace('\n', "\r\n");
    environment.write_file("groups.yaml", format!("\u{feff}{groups_yaml}"));
    environment.write_file("jobs/jobs.yaml", JOBS_YAML);
    let groups = Vec::from_iter((0..500).map(|index| format!("{index:036}")));
    let many_groups = Vec::from_iter(groups.iter().map(String::as_str).chain(["sales-engineers"]));
    let settings = json!({
        "redirectUris": Vec::from_iter(origins.iter().map(|url| format!("{url}/sign-in/callback"))),
        "clientSecret": CLIENT_SECRET,
        "accounts": {
            "analyst": create_account("analyst", &many_groups),
            "operator": create_account("operator", &["data-platform"]),
            "guest": create_account("guest", &["<visitors>"]),
            "root": { "email": "operator@example.com", "email_verified": false, "groups": "on-call" },
        },
    });
    IdentityProvider::new(scheme, settings)
}

/// Starts two servers, which suffice to end a sign-in on another server than the one that started it.
fn start_sso_cluster(environment: TestEnvironment, server_flags: String) -> TestCluster {
    let config = ClusterConfig { servers: 2, workers: 0, server_flags, ..ClusterConfig::default() };
    let cluster = TestCluster::start_in_environment(environment, config);
    cluster.apply_yaml(JOBS_YAML);
    cluster
}

#[track_caller]
fn sign_in_browser(origin: &str, account: &str) -> TestBrowser {
    let mut browser = TestBrowser::new(origin);
    browser.sign_in_account(account).assert_page(303, "");
    browser
}

/// Returns the body of `GET /session`, or the status of an error.
fn fetch_session(browser: &mut TestBrowser, server_url: &str) -> Result<Value, u16> {
    let response = browser.fetch_page(&format!("{server_url}/api/v1/session"));
    serde_json::from_str(&response.body)
        .ok()
        .filter(|_| response.status == 200)
        .ok_or(response.status)
}

/// Unlike `GET /session`, the request makes the server catch up with the leader, even if it lags.
fn is_session_rejected(browser: &mut TestBrowser, server_url: &str) -> bool {
    wait_for_value("the server to catch up", || {
        let status = browser.fetch_page(&format!("{server_url}/api/v1/jobs")).status;
        (status != 503).then_some(status == 401)
    })
}

/// Sends the requests of `stagger login`, and returns the token.
fn fetch_login_token(url: &str, account: &str) -> String {
    let (challenge, verifier) = openidconnect::PkceCodeChallenge::new_random_sha256();
    let (mut browser, form) =
        (TestBrowser::new(url), format!("port=1&challenge={}", challenge.as_str()));
    let start = browser.send_request(Method::POST, &format!("{url}/sign-in/cli"), &form);
    let callback = format!("{url}{}", browser.log_in_account(start, account));
    let location = browser.fetch_page(&callback).location;
    let body = json!({ "code": location.split_once("code=").unwrap().1, "verifier": verifier });
    let request =
        create_http_client_builder().build().unwrap().post(format!("{url}/sign-in/cli/token"));
    let login: Value = block_on(async { request.json(&body).send().await?.json().await }).unwrap();
    login["token"].as_str().unwrap().into()
}

#[test]
#[ignore = "requires Node.js"]
fn oidc_session_has_grants_of_groups_on_every_server_until_it_is_ended() {
    let environment = TestEnvironment::new(BINARY, 2);
    let [first_url, second_url] = [1, 2].map(|id| environment.get_url(id));
    let mut provider = create_provider(&environment, "http", &[&first_url]);
    provider.spawn_process();
    environment.write_file("secret", format!("{CLIENT_SECRET}\r\n"));
    let flags = provider.format_server_flags() + " --oidc-client-secret-file secret";
    let mut cluster = start_sso_cluster(environment, flags);
    provider.wait_until_listening();
    // The servers retain the previous contents.
    replace_file(&cluster, "groups.yaml", "sales-engineers: read");

    // `TestBrowser` asserts that abandoned flows keep the headers within the limits of nginx.
    let mut analyst = TestBrowser::new(&first_url);
    let longest_path = format!("/sql?query={}", "x".repeat(1_589));
    for destination in ["/"; 10].into_iter().chain([longest_path.as_str(); 4]) {
        analyst.start_sign_in(destination).assert_page(303, "");
    }
    // Three tabs start on server 1, and end on server 2 in the opposite order.
    let destinations = [
        (longest_path.clone(), longest_path.as_str()),
        (format!("{longest_path}x"), "/sql"),
        ("//other.example/jobs".into(), "/"),
    ];
    let callbacks = destinations.map(|(destination, expected)| {
        let start = analyst.start_sign_in(&destination);
        (second_url.clone() + &analyst.log_in_account(start, "analyst"), expected)
    });
    for (callback, expected) in callbacks.iter().rev() {
        assert_eq!(analyst.fetch_page(callback).location, *expected);
    }
    assert_eq!(analyst.cookies.len(), 1);
    let session = fetch_session(&mut analyst, &first_url).unwrap();
    assert_eq!(
        json!(["name", "role", "team", "other_grants"].map(|field| &session[field])),
        json!(["analyst@example.com", "deploy", "sales", ["read:*"]])
    );

    let trigger_job = |browser: &mut TestBrowser, server_url: &str, job: &str| {
        browser.send_request(Method::POST, &format!("{server_url}/api/v1/jobs/{job}/trigger"), "")
    };
    let mut unverified_user = sign_in_browser(&first_url, "root");
    for server_url in [&first_url, &second_url] {
        trigger_job(&mut analyst, server_url, "sales.load").assert_page(200, "launch");
    }
    trigger_job(&mut analyst, &first_url, "ops.gc").assert_page(403, "user analyst@example.com");
    trigger_job(&mut unverified_user, &first_url, "ops.gc").assert_page(200, "launch");
    for (method, path) in [(Method::GET, "/tokens"), (Method::DELETE, "/sessions?user=user:root")] {
        let response = analyst.send_request(method, &format!("{first_url}/api/v1{path}"), "");
        response.assert_page(403, "requires role admin");
    }
    let link_url = format!("{first_url}/api/v1/session/link");
    analyst.send_request(Method::POST, &link_url, "").assert_page(403, "requires a bearer token");
    let mut guest = TestBrowser::new(&first_url);
    guest
        .sign_in_account("guest")
        .assert_page(403, "reports 1 group: <code>&#60;visitors&#62;</code>");
    guest.sign_in_account("").assert_page(403, "denied the sign-in (access_denied)");
    assert!(guest.cookies.is_empty());

    let mut operator = sign_in_browser(&first_url, "operator");
    operator.clone().send_request(Method::POST, &format!("{first_url}/sign-out"), "");
    assert!(is_session_rejected(&mut operator, &first_url));
    wait_until("the sign-out to be committed", || is_session_rejected(&mut operator, &second_url));
    provider.change_setting("accounts", json!({ "root": create_account("verified", &["on-call"]), "operator": create_account("operator", &["data-platform"]) }));
    let mut verified_user = sign_in_browser(&first_url, "root");
    cluster.build_command("logout --user user:root").assert_success();
    cluster.build_command("logout --user user:root").assert_error("has no session");
    assert!(is_session_rejected(&mut unverified_user, &second_url));
    assert!(is_session_rejected(&mut verified_user, &second_url));
    assert_eq!(
        cluster.query_rows(
            "SELECT actor, action, count(*) FROM audit WHERE action <> 'apply' GROUP BY 1, 2 ORDER BY 1, 2"
        ),
        [
            "analyst@example.com,sign in,3",
            "analyst@example.com,trigger,2",
            "operator@example.com,sign in,1",
            "root,sign out,1",
            "user:root,sign in,1",
            "user:root,trigger,1",
            "verified@example.com,sign in,1",
        ]
    );

    let has_problem = || {
        let (_, status) = cluster.call_api(1, "GET /status", &Value::Null, None);
        status.to_string().contains("on server 1, cannot load the groups file groups.yaml")
    };
    let mut operator = sign_in_browser(&first_url, "operator");
    wait_until("the problem of the invalid groups file", has_problem);
    assert_eq!(fetch_session(&mut analyst, &first_url).unwrap()["role"], "deploy");
    replace_file(&cluster, "groups.yaml", "sales-engineers: read:sales");
    wait_until("the session to have the new grant, and the problem to clear", || {
        fetch_session(&mut analyst, &first_url).is_ok_and(|session| session["role"] == "read")
            && !has_problem()
    });
    trigger_job(&mut analyst, &first_url, "sales.load").assert_page(403, "has role read");
    assert!(is_session_rejected(&mut operator, &first_url));

    provider.change_setting(
        "accounts",
        json!({ "analyst": create_account("analyst", &["sales-engineers"]) }),
    );
    let login_token = fetch_login_token(&first_url, "analyst");
    let wait_for_problem = |expected: &str| {
        wait_until(expected, || {
            fetch_with_token(&cluster, TestEnvironment::TOKEN, "/status")
                .1
                .to_string()
                .contains(expected)
        })
    };
    replace_file(&cluster, "groups.yaml", "");
    wait_for_problem("on server 1, the groups file has no grants");
    assert_eq!(cluster.read_metric(1, r#"stagger_problem{kind="sso_misconfigured"}"#), Some(1));
    let (status, body) = fetch_with_token(&cluster, &login_token, "/jobs");
    assert!(status == 401 && body.to_string().contains("the session is suspended"), "{body}");
    analyst.fetch_page(&format!("{first_url}/jobs")).assert_page(401, "Your session is suspended");
    replace_file(&cluster, "groups.yaml", "sales-engineers: [read:sales, read:finanse]");
    wait_for_problem("teams that have no job, pool or token (finanse)");
    let (status, body) = fetch_with_token(&cluster, &login_token, "/status");
    assert!(status == 200 && !body.to_string().contains("finanse"), "{body}");

    let (status, body) = cluster.call_api(1, "DELETE /sessions", &Value::Null, None);
    assert_eq!(status, 400, "{body}");
    assert!(!is_session_rejected(&mut analyst, &first_url));
    cluster.build_command("logout --all-users").assert_success();
    assert!(is_session_rejected(&mut analyst, &first_url));

    // Without a quorum, the server cannot verify that the session has ended, but it still offers the form.
    cluster.servers.remove(&2);
    let cluster_page = format!("{first_url}/cluster");
    let page = wait_for_value("the server to detect the outage", || {
        Some(analyst.fetch_page(&cluster_page))
            .filter(|page| page.body.contains("sign in with the root token"))
    });
    page.assert_page(503, r#"name="destination" value="/cluster""#);
    let form = format!("token={}", TestEnvironment::TOKEN);
    analyst.send_request(Method::POST, &format!("{first_url}/sign-in"), &form);
    analyst.fetch_page(&cluster_page).assert_page(200, "");
}

#[test]
#[ignore = "requires Node.js"]
fn oidc_rejects_invalid_tokens_and_survives_key_rotation_and_outage() {
    let environment = create_environment();
    let url = environment.get_url(1);
    let mut provider = create_provider(&environment, "http", &[&url]);
    provider.change_setting("hasClaimsInIdToken", true.into());
    let clock = FakeClock::new(&environment, "up", 0);
    let (address, flags) = (environment.get_server_address(1), provider.format_server_flags());
    let start_server = |token: &str, previous_token: &str| {
        let arguments =
            format!("up jobs --data up --listen {address} {flags} --oidc-scopes groups,email");
        let command = (environment.build_command(&arguments).with_clock(&clock).with_token(token))
            .with_env("STAGGER_PREVIOUS_TOKEN", previous_token)
            .with_env("STAGGER_OIDC_CLIENT_SECRET", CLIENT_SECRET);
        environment.start_up_daemon(command)
    };
    let server = start_server(OLD_TOKEN, "");
    server.wait_for_output("cannot fetch the metadata of --oidc-issuer");
    provider.spawn_process();
    provider.wait_until_listening();

    let mut old_session = sign_in_browser(&url, "analyst");
    drop(server);
    let assert_problem = |token: &str, expected: &str| {
        wait_until(expected, || {
            let (_, status) = fetch_with_token(&environment, token, "/status");
            status["problems"].to_string().contains(expected)
        })
    };
    let wrong_flags = flags.replace(&provider.issuer, &format!("{}/", provider.issuer));
    let command =
        environment.build_command(&format!("up jobs --data up --listen {address} {wrong_flags}"));
    let server = environment.start_up_daemon(command.with_clock(&clock).with_token(OLD_TOKEN));
    let expected = format!("but the provider's issuer is <code>{}</code>", provider.issuer);
    TestBrowser::new(&url).start_sign_in("/").assert_page(500, &expected);
    assert_problem(OLD_TOKEN, "single sign-on is misconfigured: --oidc-issuer is");
    drop(server);
    let server = start_server(TestEnvironment::TOKEN, OLD_TOKEN);
    assert_eq!(fetch_session(&mut old_session, &url).unwrap()["name"], "analyst@example.com");

    let mut analyst = TestBrowser::new(&url);
    let start = analyst.start_sign_in("/");
    assert!(start.location.contains("&scope=openid+groups+email&"), "{start:?}");
    let callback = url.clone() + &analyst.log_in_account(start, "analyst");
    TestBrowser::new(&url).fetch_page(&callback).assert_page(401, "started in another browser");
    let (cookie_copy, key_request_count) = (analyst.clone(), provider.count_key_requests());
    analyst.fetch_page(&callback).assert_page(303, "");
    assert_eq!(provider.count_key_requests(), key_request_count);
    // One client's fifth failure waits for the permit of its first.
    let started_at = Instant::now();
    for _ in 0..5 {
        cookie_copy.clone().fetch_page(&callback).assert_page(401, "invalid_grant");
    }
    assert!(started_at.elapsed() >= Duration::from_secs(1));
    let login_token = fetch_login_token(&url, "analyst");

    let (started_at, key_request_count) = (Instant::now(), provider.count_key_requests());
    for (fault, expected) in [
        (json!({ "claims": { "exp": get_current_time().as_seconds() - 1 } }), "Expired"),
        (json!({ "replaysToken": true }), "nonce mismatch"),
        (json!({ "claims": { "aud": "other" } }), "Invalid audiences"),
        (json!({ "claims": { "aud": ["stagger", "other"] } }), "not a trusted audience"),
        (json!({ "claims": { "iss": "https://other.example" } }), "Invalid issuer"),
        (json!({ "usesForeignKey": true }), "Crypto error"),
        (json!({ "header": { "kid": "other" } }), "No matching key"),
        (json!({ "header": { "alg": "none" } }), "No signature"),
    ] {
        provider.change_setting("fault", fault);
        let mut browser = TestBrowser::new(&url);
        browser.sign_in_account("operator").assert_page(401, expected);
        assert!(browser.cookies.is_empty());
    }
    let fetch_count = provider.count_key_requests() - key_request_count;
    assert!(fetch_count as u64 <= started_at.elapsed().as_secs() + 1, "{fetch_count}");
    // A token that is signed again without a change is accepted, so each rejection was due to its fault.
    provider.change_setting("fault", json!({}));
    let mut operator = TestBrowser::new(&url);
    let start = operator.start_sign_in("/");
    provider.change_setting("keyId", "second".into());
    let callback = url.clone() + &operator.log_in_account(start, "operator");
    operator.fetch_page(&callback).assert_page(303, "");

    // The provider rereads its clients when its key changes.
    provider.change_setting("clientSecret", "other-dummy-secret".into());
    provider.change_setting("keyId", "third".into());
    TestBrowser::new(&url).sign_in_account("operator").assert_page(500, "the client secret in");
    assert_problem(TestEnvironment::TOKEN, "the identity provider rejected the client");

    let mut interrupted = TestBrowser::new(&url);
    let start = interrupted.start_sign_in("/runs");
    let callback = url.clone() + &interrupted.log_in_account(start, "analyst");
    let mut late_browser = interrupted.clone();
    provider.process = None;
    let failed_start = wait_for_value("the server to detect the outage", || {
        Some(TestBrowser::new(&url).start_sign_in("/runs")).filter(|page| page.status != 303)
    });
    for page in [interrupted.fetch_page(&callback), failed_start] {
        page.assert_page(503, "The identity provider is unavailable");
        page.assert_page(503, r#"name="destination" value="/runs""#);
    }
    let form = format!("token={}&destination=/runs", TestEnvironment::TOKEN);
    let response = interrupted.send_request(Method::POST, &format!("{url}/sign-in"), &form);
    assert_eq!(response.location, "/runs");

    drop(server);
    let _server = start_server(TestEnvironment::TOKEN, "");
    assert_eq!(fetch_session(&mut old_session, &url), Err(401));
    clock.set_offset(11 * 3_600);
    late_browser.fetch_page(&callback).assert_page(401, "This sign-in has expired");
    assert_eq!(fetch_session(&mut analyst, &url).unwrap()["name"], "analyst@example.com");
    let list_jobs = || environment.build_command("jobs").with_token(&login_token);
    list_jobs().assert_success();
    clock.set_offset(12 * 3_600);
    list_jobs().assert_error("the login has expired");
    // The cookie has expired too, so the server rejects it without consulting the leader.
    analyst
        .fetch_page(&format!("{url}/api/v1/session"))
        .assert_page(401, "authentication required");
}

#[test]
fn rejects_unsafe_or_incomplete_sso_flags() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", "jobs:");
    environment.write_file("groups.yaml", "a: read:*\nb: worker:*");
    environment.write_file("empty", "\n");
    let (address, issuer) = (environment.get_server_address(1), environment.get_url(2));
    let flags = format!("--oidc-issuer {issuer} --oidc-client-id stagger --oidc-groups");
    for (flags, expected) in [
        ("--oidc-issuer http://id.invalid".into(), "must use https"),
        (format!("--oidc-issuer {issuer}"), "--oidc-groups"),
        (format!("{flags} groups.yaml"), "line 2"),
        (format!("{flags} absent.yaml"), "cannot load the groups file absent.yaml"),
        (format!("{flags} empty --oidc-client-secret-file empty"), "is empty"),
        (format!("{flags} empty --oidc-ca empty"), "has no PEM certificate"),
        (format!("{flags} empty --oidc-session-lifetime 8d"), "between 1m and 7d"),
    ] {
        let arguments = format!("up jobs --data up --listen {address} {flags}");
        environment.build_command(&arguments).assert_error(expected);
    }
    let _server = environment.start_up_daemon(environment.build_up_command());
    environment.build_command("login").assert_error("has no single sign-on");
}

/// Serves the documented configuration on port 8443, and one with only `proxy_pass` on port 8444.
fn start_nginx(environment: &TestEnvironment) -> DaemonProcess {
    let directory = environment.get_path("").display().to_string();
    let config = extract_code_blocks("nginx\n").remove(0).replace("/etc/stagger/", &directory);
    let config = (1..=2).fold(config.replace("server 10.0.0.3:7400;", ""), |config, id| {
        config
            .replace(&format!("10.0.0.{id}:7400"), &environment.get_server_address(id).to_string())
    });
    let [address, minimal_address] = [8443, 8444].map(|port| environment.get_address(port));
    let temporary_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path {name};"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {} {}
         server {{ listen {minimal_address} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                   location / {{ proxy_pass {}; }} }} }}",
        temporary_paths.concat(),
        config.replace("listen 443", &format!("listen {address}")),
        environment.get_url(1),
    );
    environment.write_file("nginx.conf", config);
    let mut command = Command::new(find_tool("nginx"));
    command.args(["-e", "stderr", "-p", &directory, "-c", "nginx.conf"]);
    let mut nginx = DaemonProcess::spawn_command(&mut command, environment.get_path("nginx.log"));
    wait_until("nginx to listen", || {
        assert!(!nginx.has_exited(), "{}", nginx.read_output());
        std::net::TcpStream::connect(minimal_address).is_ok()
    });
    nginx
}

#[test]
#[ignore = "requires Node.js, nginx, Chromium and the Python packages"]
fn oidc_python_signs_in_with_chromium_over_tls_and_behind_nginx() {
    let environment = TestEnvironment::new(BINARY, 2);
    write_certificates(&environment);
    let [proxy_url, minimal_proxy_url, tls_url] =
        [8443, 8444, 8445].map(|port| format!("https://{}", environment.get_address(port)));
    let mut provider =
        create_provider(&environment, "https", &[&proxy_url, &minimal_proxy_url, &tls_url]);
    provider.change_setting("clientSecret", Value::Null);
    provider.spawn_process();
    let provider_ca = provider.environment.get_path("ca.pem");
    let flags = format!("{} --oidc-ca {}", provider.format_server_flags(), provider_ca.display());
    let (tls_address, sql_address) = (environment.get_address(8445), environment.get_address(5432));
    let tls_server = environment
        .build_command(&format!(
            "up jobs --data up --listen {tls_address} --sql-listen {sql_address} --tls-cert cert.pem --tls-key key.pem {flags} --oidc-name-claim sub"
        ))
        .spawn_daemon("up");
    let cluster = start_sso_cluster(environment, flags);
    provider.wait_until_listening();
    tls_server.wait_for_output("listening on https");
    let _nginx = start_nginx(&cluster);
    let variables = [
        ("STAGGER_TLS_CA", cluster.get_path("ca.pem").display().to_string()),
        ("PROXY_URL", proxy_url),
        ("MINIMAL_PROXY_URL", minimal_proxy_url),
        ("TLS_URL", tls_url),
        ("ISSUER", provider.issuer.clone()),
    ];
    run_python(&cluster, "test_sso.py", variables);
}
