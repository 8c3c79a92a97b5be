//! Tests deadline alerts, webhook delivery, and NATS messages that launch jobs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::Value;
use stagger_harness::{
    ClusterConfig, LaunchSubscriber, TestEnvironment, block_on, wait_for_value, wait_until,
};

use crate::{start_cluster, start_standalone_server};

pub(crate) const WEBHOOK_PORT: u16 = 8080;

/// Accepts one HTTP request on `listener`, responds with `status`, and returns the JSON request body.
pub(crate) fn receive_webhook_request(listener: &TcpListener, status: u16) -> Value {
    receive_webhook_request_with_headers(listener, status, "")
}

/// `headers` are additional response headers, each terminated by CRLF.
fn receive_webhook_request_with_headers(
    listener: &TcpListener,
    status: u16,
    headers: &str,
) -> Value {
    let (mut stream, _) = wait_for_value("a webhook request", || listener.accept().ok());
    let mut reader = BufReader::new(stream.try_clone().unwrap());
    let header_lines: Vec<_> =
        reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let content_length = header_lines
        .iter()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
        .unwrap();
    let body = serde_json::from_reader(reader.take(content_length)).unwrap();
    write!(stream, "HTTP/1.1 {status} \r\n{headers}connection: close\r\ncontent-length: 0\r\n\r\n")
        .unwrap();
    body
}

pub(crate) fn bind_webhook_listener(environment: &TestEnvironment) -> (TcpListener, String) {
    // A child process of a concurrent test retains a copy of a dropped listener until it calls `exec`.
    let listener = wait_for_value("the webhook's port to be free", || {
        TcpListener::bind(environment.get_address(WEBHOOK_PORT)).ok()
    });
    listener.set_nonblocking(true).unwrap();
    (listener, format!("http://{}/secret-path", environment.get_address(WEBHOOK_PORT)))
}

#[test]
fn retries_notification_after_failover_until_delivered() {
    // Without the flag, each leader would link to itself.
    let server_flags = "--public-url https://stagger.example.com".into();
    let mut cluster = start_cluster(ClusterConfig { server_flags, ..ClusterConfig::default() });
    let (listener, url) = bind_webhook_listener(&cluster);
    cluster.apply_yaml(&format!("jobs: {{ a: {{ run: exit 3, notify: '{url}' }} }}"));
    let launch = cluster.build_command("trigger a").assert_success();
    let rejected_body = receive_webhook_request(&listener, 503);
    assert_eq!(
        [&rejected_body["alerts"][0]["kind"], &rejected_body["alerts"][0]["launch"]],
        ["failure", &launch]
    );
    let host = cluster.get_address(WEBHOOK_PORT).ip();
    wait_until("`status` to report the webhook delivery failure", || {
        cluster
            .build_command("status")
            .assert_success()
            .contains(&format!("webhook delivery to {host} failed"))
    });
    assert!(!cluster.build_command("status").assert_success().contains("secret-path"));

    let leader = cluster.find_leader();
    cluster.servers.remove(&leader);
    // Rebind the listener to discard any pending connection from the killed leader.
    drop(listener);
    let (listener, _) = self::bind_webhook_listener(&cluster);
    assert_eq!(receive_webhook_request(&listener, 200), rejected_body);
    wait_until("the undelivered notification count to reach 0", || {
        cluster.read_metric(cluster.find_leader(), "stagger_undelivered_notices") == Some(0)
    });
}

#[test]
fn honours_retry_after_and_hides_webhook_problem_from_other_teams() {
    let (environment, _server) = start_standalone_server("jobs:");
    let (listener, url) = bind_webhook_listener(&environment);
    environment.apply_yaml(&format!(
        "defaults: {{ run: exit 3, notify: '{url}' }}\njobs: {{ a.job: , b.job: }}"
    ));
    let create_status_reader = |team: &str| {
        let arguments = format!("token create {team} --role read --team {team}");
        let token = environment.build_command(&arguments).assert_success();
        let mut command = environment.build_command("status").with_token(&token);
        move || command.try_run_command().unwrap()
    };
    let (mut read_status_of_a, mut read_status_of_b) =
        (create_status_reader("a"), create_status_reader("b"));
    environment.build_command("trigger a.job").assert_success();
    receive_webhook_request_with_headers(&listener, 429, "retry-after: 3600\r\n");
    wait_until("team a's `status` to report the failure", || {
        read_status_of_a().contains("HTTP 429")
    });
    assert!(!read_status_of_b().contains("webhook"));

    // Without `Retry-After`, team a's retry would precede team b's retry.
    environment.build_command("trigger b.job").assert_success();
    for status in [503, 200] {
        assert_eq!(receive_webhook_request(&listener, status)["alerts"][0]["job"], "b.job");
    }
    wait_until("team b's problem to clear", || !read_status_of_b().contains("webhook"));
    wait_until("the metric to report team a's problem", || {
        environment.read_metric(1, r#"stagger_problem{kind="webhook_failing"}"#) == Some(1)
    });
}

#[test]
fn batches_alerts_and_escapes_slack_markup() {
    let (environment, _server) = start_standalone_server("jobs:");
    let (listener, url) = bind_webhook_listener(&environment);
    let job = format!(
        "schedule: '@daily', overlap: allow, for_each: ['<!channel>'], run: 'false', notify: {{ url: '{url}', format: slack }}"
    );
    environment.apply_yaml(&format!("jobs: {{ a: {{ {job} }} }}"));
    // Requests are received during the backfill, because a request that times out is repeated, and would be counted twice.
    let command = environment.build_command("backfill a --from 2026-01-01 --to 2026-04-10 --wait");
    let backfill_thread = std::thread::spawn(|| command.assert_error("100 failed"));
    let (mut alert_count, mut message_count) = (0, 0);
    while alert_count < 100 {
        let text = receive_webhook_request(&listener, 200)["text"].as_str().unwrap().to_owned();
        assert!(text.contains("&lt;!channel&gt;"), "{text}");
        alert_count += text.split(' ').nth(2).unwrap().parse::<u32>().unwrap();
        message_count += 1;
    }
    backfill_thread.join().unwrap();
    assert!(alert_count == 100 && message_count <= 4, "{alert_count} in {message_count}");
}

#[test]
fn raises_one_deadline_alert_for_unstarted_or_unlaunched_run() {
    let mut cluster =
        start_cluster(ClusterConfig { servers: 1, workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml("defaults: { deadline: 1s, run: x }\njobs: { queued: , paused: { schedule: '* * * * * *' } }");
    cluster.build_command("pause paused").assert_success();
    cluster.build_command("trigger queued").assert_success();
    let has_deadline_alert = |environment: &TestEnvironment, message_substring| {
        environment.count_rows(&format!(
            "alerts WHERE kind = 'deadline' AND message LIKE '%{message_substring}%'"
        )) > 0
    };
    wait_until("deadline alerts for the queued run and the skipped launch", || {
        has_deadline_alert(&cluster, "waiting for a worker")
            && has_deadline_alert(&cluster, "skipped")
    });

    cluster.nats.kill_all_nodes();
    wait_until("a deadline alert for blocked launching", || {
        has_deadline_alert(&cluster, "launching is blocked")
    });
    cluster.nats.start_stopped_nodes();
    let initial_count = cluster.count_rows("alerts");
    wait_until("two more alerts", || cluster.count_rows("alerts") > initial_count + 1);
    assert_eq!(
        cluster.count_rows("(SELECT launch FROM alerts GROUP BY launch HAVING count(*) > 1)"),
        0
    );
}

#[test]
fn raises_no_alert_for_success_before_deadline() {
    let (environment, _server) = start_standalone_server(
        "jobs: { good: { deadline: 5s, run: 'true' }, bad: { deadline: 5s, run: 'false' } }",
    );
    environment.build_command("trigger good --wait").assert_success();
    environment.build_command("trigger bad").assert_success();
    wait_until("a deadline alert", || environment.count_rows("alerts WHERE kind = 'deadline'") > 0);
    assert_eq!(
        environment.query_rows("SELECT job, kind FROM alerts ORDER BY at"),
        ["bad,failure", "bad,deadline"]
    );
}

#[test]
fn launches_once_per_message_and_requires_authorized_signature() {
    let cluster = start_cluster(ClusterConfig::default());
    cluster.apply_yaml(
        r#"
defaults: { params: { file: none }, run: 'echo "$STAGGER_JOB $STAGGER_PARAM_FILE $STAGGER_MESSAGE" >> marks' }
jobs: { ops.signed: { on_message: files.* }, ops.open: { on_message: { subject: pings, signed: false } } }"#,
    );
    let build_send_command = |arguments: &str| {
        cluster.build_command(&format!("send --nats {} {arguments}", cluster.nats.format_url()))
    };
    let launch = build_send_command(r#"files.eu {"file":"a.csv"} --id 1"#).assert_success();
    assert_eq!(build_send_command(r#"files.eu {"file":"a.csv"} --id 1"#).assert_success(), launch);
    cluster.wait_for_run_state(&launch, "succeeded");

    for arguments in ["reader --role read", "stranger --role operate --team hr"] {
        build_send_command("files.eu")
            .with_token(
                &cluster.build_command(&format!("token create {arguments}")).assert_success(),
            )
            .assert_error("not authorized to trigger");
    }
    let client = LaunchSubscriber::new(&cluster.nats).connect_client();
    let send_request = |subject| {
        String::from_utf8(block_on(client.request(subject, "{}".into())).unwrap().payload.into())
            .unwrap()
    };
    assert!(send_request("files.eu").contains("has no Stagger-Signature"));
    assert!(send_request("pings").contains("ops.open@"));
    wait_until("both tasks to run", || cluster.read_lines("marks").len() == 2);
    assert_eq!(
        cluster.read_lines("marks"),
        [r#"ops.signed a.csv {"file":"a.csv"}"#, "ops.open none {}"]
    );

    build_send_command("files.eu []").assert_error("the message body is a JSON array");
    build_send_command("other").assert_error("no server subscribes to subject other: check");
    cluster.build_command("pause ops.signed").assert_success();
    build_send_command("files.us").assert_error("skipped (paused)");
}
