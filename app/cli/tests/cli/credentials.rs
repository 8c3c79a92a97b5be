//! Tests the lifecycle of credentials: grants, expiry, rotation, sign-in links and sign-out.

use reqwest::Method;
use serde_json::{Value, json};
use stagger_bus::TokenSecret;
use stagger_harness::{ClusterConfig, TestCluster, TestEnvironment, wait_for_value, wait_until};

use crate::pages::{fetch_session_cookie, send_request};
use crate::{
    BLOCKING_SCRIPT, create_environment, is_alive, start_blocking_task, start_cluster,
    start_standalone_server, wait_for_pid,
};

const NEW_TOKEN: &str = "new-0123456789abcdef";

fn create_token(environment: &TestEnvironment, arguments: &str) -> String {
    environment.build_command(&format!("token create {arguments}")).assert_success()
}

fn list_token_states(environment: &TestEnvironment, admin_token: &str) -> Value {
    let tokens = environment.build_command("token list").with_token(admin_token).read_json_rows();
    Value::from_iter(tokens.iter().map(|row| (row["name"].as_str().unwrap(), row["state"].clone())))
}

fn fetch_status(url: &str, token: &str) -> u16 {
    send_request(Method::GET, url, &[("authorization", &format!("Bearer {token}"))]).0
}

fn restart_server(cluster: &mut TestCluster, id: u16, previous_token: &str) {
    cluster.servers.remove(&id).unwrap().stop_gracefully();
    let command = cluster.build_server_command(id).with_token(NEW_TOKEN);
    let command = command.with_env("STAGGER_PREVIOUS_TOKEN", previous_token);
    cluster.servers.insert(id, command.spawn_daemon(&format!("server{id}")));
    wait_until("the restarted server to join the others", || cluster.is_ready(id));
}

#[test]
fn rotates_root_token_without_outage() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(&format!(
        "jobs: {{ ops.long: {{ run: '{BLOCKING_SCRIPT}' }}, ops.hook: {{ on_message: ops.hook }}, hr.new: {{ run: 'true' }} }}"
    ));
    let worker_token = create_token(&cluster, "workers --role worker --team ops");
    let old_ci_token = create_token(&cluster, "ci --role deploy --team ops --expires-in 90d");
    let _old_worker = cluster.build_worker_command(1).with_token(&worker_token).spawn_daemon("w1");
    let launch = start_blocking_task(&cluster, "ops.long", "marks");
    let build_command = |cluster: &TestCluster, text: &str, token: &str| {
        cluster.build_command(text).with_token(token)
    };

    for id in 1..=3 {
        restart_server(&mut cluster, id, TestEnvironment::TOKEN);
        assert_eq!(fetch_status(&(cluster.get_url(id) + "/api/v1/jobs"), &old_ci_token), 200);
    }
    cluster.write_file("go", "");
    cluster.wait_for_run_state(&launch, "succeeded");
    build_command(&cluster, &format!("logs {launch}"), &old_ci_token).assert_success();
    let send_command = format!("send ops.hook --nats {}", cluster.nats.format_url());
    build_command(&cluster, &send_command, &old_ci_token).assert_success();
    let _new_worker = cluster.build_worker_command(2).with_token(NEW_TOKEN).spawn_daemon("w2");
    build_command(&cluster, "trigger hr.new --wait", NEW_TOKEN).assert_success();

    build_command(&cluster, "token create ci --role admin", NEW_TOKEN).assert_error("deploy:ops");
    let read_ci_expiry = || {
        let tokens = build_command(&cluster, "token list", NEW_TOKEN).read_json_rows();
        tokens[0]["expires_at"].as_str().map(String::from)
    };
    let expires_at = read_ci_expiry().unwrap();
    let new_ci_token =
        build_command(&cluster, "token create ci --grant deploy:ops", NEW_TOKEN).assert_success();
    assert_eq!(read_ci_expiry(), Some(expires_at));
    let states = list_token_states(&cluster, NEW_TOKEN);
    assert_eq!(states, json!({ "ci": "valid", "workers": "rotating" }));
    wait_until("the status to report the remaining token", || {
        let status = cluster.call_api(1, "GET /status", &Value::Null, None).1;
        status["problems"].to_string().contains("the same name and grants (1 in")
    });
    let old_link = build_command(&cluster, "link", &old_ci_token).assert_success();

    restart_server(&mut cluster, 1, "");
    let url = cluster.get_url(1) + "/api/v1/jobs";
    let tokens = [NEW_TOKEN, &new_ci_token, TestEnvironment::TOKEN, &old_ci_token];
    assert_eq!(tokens.map(|token| fetch_status(&url, token)), [200, 200, 401, 401]);
    assert_eq!(send_request(Method::GET, &old_link, &[]).0, 401);
    assert_eq!(list_token_states(&cluster, NEW_TOKEN)["workers"], "invalid");
    build_command(&cluster, "token create workers --role worker", NEW_TOKEN).assert_success();
    assert_eq!(list_token_states(&cluster, NEW_TOKEN)["workers"], "valid");
    assert_eq!(cluster.read_lines("marks"), [launch]);
}

#[test]
fn applies_each_grant_only_to_its_team() {
    let (environment, _server) = start_standalone_server("jobs:");
    let job = "{ schedule: '0 0 * * *', run: 'true' }";
    environment.apply_yaml(&format!("jobs: {{ hr.a: {job}, ops.a: {job}, sales.a: {job} }}"));
    for team in ["hr", "ops", "sales"] {
        environment.build_command(&format!("trigger {team}.a --wait")).assert_success();
    }
    environment.build_command("backup backup").assert_success();
    environment.write_file("sales.yaml", "jobs: { sales.b: }");
    environment.write_file("hr.yaml", "jobs: { hr.b: }");

    let token = create_token(&environment, "ci --grant read:* --grant deploy:sales");
    let build_command = |text: &str| environment.build_command(text).with_token(&token);
    for text in
        ["apply sales.yaml", "apply hr.yaml --team hr --dry-run", "show hr.a", "pause --all"]
    {
        build_command(text).assert_success();
    }
    for text in
        ["trigger hr.a", "pause --team hr", "apply hr.yaml --team hr", "rerun hr.a --since 1h"]
    {
        build_command(text).assert_error("has only deploy:sales read:*");
    }
    build_command("apply hr.yaml").assert_error("not a job of team sales");
    assert_eq!(environment.query_rows("SELECT DISTINCT team FROM jobs WHERE paused"), ["sales"]);

    let token = create_token(&environment, "two --grant operate:hr --grant operate:ops");
    let build_command = |text: &str| environment.build_command(text).with_token(&token);
    let list_jobs = |rows: Vec<Value>| {
        let jobs = rows.iter().map(|row| row["job"].as_str().unwrap().to_owned());
        Vec::from_iter(std::collections::BTreeSet::from_iter(jobs))
    };
    for command in [
        build_command("jobs"),
        build_command("runs"),
        build_command("sql").with_arg("SELECT job FROM jobs"),
        build_command("sql").with_arg("SELECT job FROM attempts"),
    ] {
        assert_eq!(list_jobs(command.read_json_rows()), ["hr.a", "ops.a"]);
    }
    let rerun = build_command("rerun --state succeeded --all --dry-run").assert_success();
    assert_eq!(["hr.a", "ops.a", "sales.a"].map(|job| rerun.contains(job)), [true, true, false]);
    build_command("pause --all").assert_error("must name a team");
    build_command("pause --team ops").assert_success();
    build_command("show sales.a").assert_error("permission denied");

    let mut command =
        environment.build_command("token create c --grant read:hr --grant read:saels");
    let messages = String::from_utf8(command.capture_output().stderr).unwrap();
    assert!(messages.contains("warning: the grant read:saels names a team"), "{messages}");
    assert!(!messages.contains("read:hr"), "{messages}");
}

#[test]
fn rejects_expired_token() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", "jobs:");
    let clock = stagger_harness::FakeClock::new(&environment, "up", 0);
    let _server = environment.start_up_daemon(environment.build_up_command().with_clock(&clock));
    environment
        .build_command("token create a --role read --expires-in 3654d")
        .assert_error("3653d");
    create_token(&environment, "a --role read --expires-in 3653d");
    let token = create_token(&environment, "b --role read --expires-in 10m");
    let build_link_command = || environment.build_command("link").with_token(&token);
    let link = build_link_command().assert_success();

    clock.set_offset(601);
    build_link_command().assert_error("the token expired at");
    assert_eq!(send_request(Method::GET, &link, &[]).0, 401);
    let states = list_token_states(&environment, TestEnvironment::TOKEN);
    assert_eq!(states, json!({ "a": "valid", "b": "expired" }));
}

#[test]
fn signs_out_on_every_server_with_or_without_quorum() {
    let mut cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    let token = create_token(&cluster, "person --role read");
    let [first, second, root] = [&token, &token, TestEnvironment::TOKEN].map(|token| {
        let link = cluster.build_command("link").with_token(token).assert_success();
        (fetch_session_cookie(&link), link.strip_prefix(&cluster.get_url(1)).unwrap().to_owned())
    });
    // Every request has the `Host` of server 1, as it would behind a load balancer.
    let (host, origin) = (cluster.get_server_address(1).to_string(), cluster.get_url(1));
    let send_with_cookie = |method, url: String, cookie: &str| {
        send_request(method, &url, &[("host", &host), ("origin", &origin), ("cookie", cookie)])
    };
    let sign_out = |(cookie, _): &(String, String)| {
        let (status, headers) =
            send_with_cookie(Method::POST, format!("{origin}/sign-out"), cookie);
        assert!(status == 303 && headers.contains("Max-Age=0"), "{status} {headers}");
    };
    let urls = [1, 2, 3].map(|id| cluster.get_url(id));
    let fetch_statuses = |url: &String, (cookie, link_path): &(String, String)| {
        ["/api/v1/session", link_path]
            .map(|path| send_with_cookie(Method::GET, format!("{url}{path}"), cookie).0)
    };

    sign_out(&first);
    for url in &urls {
        assert_eq!(fetch_statuses(url, &first), [401, 401]);
        assert_eq!(fetch_statuses(url, &second), [200, 303]);
    }

    cluster.servers.retain(|&id, _| id == 1);
    wait_until("server 1 to lose its quorum", || !cluster.is_ready(1));
    assert_eq!(fetch_statuses(&urls[0], &root), [200, 303]);
    for session in [&second, &root] {
        sign_out(session);
        assert_eq!(fetch_statuses(&urls[0], session), [401, 401]);
    }
    cluster.servers.clear();
    cluster.start_server(1);
    wait_until("server 1 to listen", || cluster.fetch_page(1, "/healthz").is_some());
    for session in [&second, &root] {
        assert_eq!(fetch_statuses(&urls[0], session), [401, 401]);
    }
    cluster.start_server(2);
    wait_until("server 2 to be ready", || cluster.is_ready(2));
    wait_until("server 2 to reject both sessions", || {
        [&second, &root].map(|session| fetch_statuses(&urls[1], session)) == [[401; 2]; 2]
    });
    wait_until("server 1 to delete the committed sign-outs", || {
        cluster.get_path("server1/sign-outs").read_dir().unwrap().count() == 0
    });
}

#[test]
fn prints_admin_link_only_to_terminal_and_stops_when_terminal_closes() {
    let (environment, server) = start_standalone_server("jobs:");
    server.wait_for_output("`stagger link` prints a sign-in link");
    assert!(!server.read_output().contains("pass="));
    server.stop_gracefully();

    let script = "import pty, sys; pty.spawn(['sh', '-c', 'echo $$ > pid; exec \"$@\"', 'sh', *sys.argv[1:]])";
    let arguments = format!("up jobs --data up --listen {}", environment.get_server_address(1));
    let command = environment.build_wrapped_command(&["python3", "-c", script], &arguments);
    let terminal = environment.start_up_daemon(command);
    let link = wait_for_value("the link", || {
        Some(terminal.read_output().split_once("Open ")?.1.split_once(' ')?.0.to_owned())
    });
    fetch_session_cookie(&link);
    let pid = wait_for_pid(&environment, "pid");
    drop(terminal);
    wait_until("the server to stop", || !is_alive(&pid));
}

#[test]
fn requires_token_for_metrics_unless_listening_on_loopback() {
    let root_token = TokenSecret::generate_random_secret();
    let environment = create_environment().with_token(root_token.expose_secret());
    environment.write_file("jobs/jobs.yaml", "jobs:");
    let server = environment
        .build_command("up jobs --data up --listen 0.0.0.0:0 --allow-plain-http")
        .spawn_daemon("up");
    let url = wait_for_value("the port", || {
        let output = server.read_output();
        let port = output.split_once("listening on http://0.0.0.0:")?.1.split_once(',')?.0;
        Some(format!("http://127.0.0.1:{port}"))
    });
    let [reader, team_reader] = ["a --role read", "b --role read --team ops"]
        .map(|arguments| create_token(&environment, &format!("{arguments} --url {url}")));
    let tokens = ["", NEW_TOKEN, &team_reader, &reader, root_token.expose_secret()];
    let metrics_url = format!("{url}/metrics");
    assert_eq!(tokens.map(|token| fetch_status(&metrics_url, token)), [401, 401, 403, 200, 200]);
    assert_eq!(fetch_status(&format!("{url}/healthz"), ""), 200);
    server.stop_gracefully();

    let command = environment.build_up_command().with_env("STAGGER_METRICS_TOKEN", NEW_TOKEN);
    let _server = environment.start_up_daemon(command);
    let statuses = [("/metrics", ""), ("/metrics", NEW_TOKEN), ("/api/v1/jobs", NEW_TOKEN)]
        .map(|(path, token)| fetch_status(&(environment.get_url(1) + path), token));
    assert_eq!(statuses, [401, 200, 401]);
}

#[test]
fn requires_operate_role_for_log_of_pod_with_secrets() {
    let (environment, _server) = start_standalone_server("jobs:");
    let apply_jobs = |secrets: &str| {
        environment.apply_yaml(&format!(
            "jobs: {{ ops.plain: {{ run: env, kubernetes: {{ image: a }} }}, ops.secret: {{ run: env, kubernetes: {{ image: a, {secrets} }} }} }}"
        ))
    };
    apply_jobs("secrets: { PASSWORD: db/password }");
    let launches = ["plain", "secret"]
        .map(|job| environment.build_command(&format!("trigger ops.{job}")).assert_success());
    // The role depends on the definition that the attempt used.
    apply_jobs("");
    let tokens = ["a --grant read:* --grant operate:hr", "b --grant operate:ops"]
        .map(|arguments| create_token(&environment, arguments));
    let statuses = launches.map(|launch| {
        let url = format!("{}/api/v1/runs/{launch}/log?attempt=1", environment.get_url(1));
        tokens.each_ref().map(|token| fetch_status(&url, token))
    });
    assert_eq!(statuses, [[200, 200], [403, 200]]);
}
