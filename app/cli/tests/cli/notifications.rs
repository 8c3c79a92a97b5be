//! Tests the delivery of one failure by e-mail, to PagerDuty and to Microsoft Teams. Every receiver is on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use stagger_harness::{
    DaemonProcess, TestEnvironment, block_on, find_tool, wait_for_value, wait_until,
};

use crate::tls::write_certificates;
use crate::{create_environment, create_http_client};

const SMTP_PORT: u16 = 1025;
const MAILPIT_API_PORT: u16 = 8025;
const ROUTING_KEY: &str = "dummy0routing0key";

/// Records each request, and permanently rejects those to `/archived-token`.
struct WebhookMock {
    url: String,
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl WebhookMock {
    fn start_listener(environment: &TestEnvironment) -> Self {
        let listener = TcpListener::bind(environment.get_address(0)).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<_>>::default();
        let recorded_requests = requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                Self::handle_request(stream, &recorded_requests).ok();
            }
        });
        Self { url, requests }
    }

    fn handle_request(stream: TcpStream, requests: &Mutex<Vec<(String, Value)>>) -> io::Result<()> {
        let (mut reader, mut head) = (BufReader::new(&stream), String::new());
        while reader.read_line(&mut head)? > "\r\n".len() {}
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let body = serde_json::from_reader(reader.take(length.unwrap_or(0)))?;
        let path = head.split(' ').nth(1).unwrap_or_default();
        requests.lock().unwrap().push((path.into(), body));
        let status = if path == "/archived-token" { 410 } else { 202 };
        write!(&stream, "HTTP/1.1 {status} \r\nconnection: close\r\n\r\nno channel at {path}")
    }

    /// Returns the bodies that `path` has received, without repetitions, once there are `count` of them.
    fn wait_for_bodies(&self, path: &str, count: usize) -> Vec<Value> {
        wait_for_value(&format!("{count} requests to {path}"), || {
            let requests = self.requests.lock().unwrap();
            let matching_requests = requests.iter().filter(|request| request.0 == path);
            let mut bodies = Vec::from_iter(matching_requests.map(|request| request.1.clone()));
            bodies.dedup();
            (bodies.len() >= count).then_some(bodies)
        })
    }
}

/// Mailpit accepts mail only for example.com, after STARTTLS and authentication.
fn start_mailpit(environment: &TestEnvironment) -> DaemonProcess {
    write_certificates(environment);
    environment.write_file("smtp-users", "operator:dummy-password\n");
    environment.write_file("smtp-password", "dummy-password\n");
    let [smtp, api] = [SMTP_PORT, MAILPIT_API_PORT].map(|port| environment.get_address(port));
    let flags = format!(
        "--disable-version-check --smtp-disable-rdns --database mailpit.db --smtp {smtp} --listen {api} --smtp-tls-cert cert.pem \
         --smtp-tls-key key.pem --smtp-require-starttls --smtp-auth-file smtp-users --smtp-allowed-recipients @example.com$"
    );
    let mut command = Command::new(find_tool("mailpit"));
    command.args(flags.split_whitespace()).current_dir(environment.get_path("")).env_clear();
    DaemonProcess::spawn_command(&mut command, environment.get_path("mailpit.log"))
}

fn fetch_latest_email(environment: &TestEnvironment) -> Option<Value> {
    let url = format!("http://{}/api/v1/message/latest", environment.get_address(MAILPIT_API_PORT));
    block_on(async { create_http_client().get(url).send().await?.error_for_status()?.json().await })
        .ok()
}

#[test]
#[ignore = "requires mailpit"]
fn delivers_to_mailpit_pagerduty_and_msteams_and_follows_corrections() {
    let environment = create_environment();
    let (_mailpit, mock) = (start_mailpit(&environment), WebhookMock::start_listener(&environment));
    environment.write_file("jobs/jobs.yaml", "jobs:");
    environment.write_file("secrets/other/PAGER", "key0of0other0team");
    let flags = format!(
        "--public-url https://stagger.example.com --secrets-dir secrets --pagerduty-url {}/enqueue --smtp-url smtp://{} \
         --smtp-ca ca.pem --smtp-from stagger@example.com --smtp-user operator --smtp-password-file smtp-password",
        mock.url,
        environment.get_address(SMTP_PORT)
    );
    let command = flags
        .split_whitespace()
        .fold(environment.build_up_command(), |command, flag| command.with_arg(flag));
    let server = environment.start_up_daemon(command);
    let marker_path = environment.get_path("repaired").display().to_string();
    let apply_job = |teams_path: &str| {
        let yaml = format!(
            "jobs:
  sales.load:
    run: test -e {marker_path} || {{ echo 'disk full ✗'; exit 3; }}
    owner: analyst
    runbook_url: https://wiki.example.com/sales
    notify:
      - mailto:oncall@example.com
      - mailto:oncall@rejected.example
      - {{ url: '{}/{teams_path}', format: msteams }}
      - {{ url: {{ secret: PAGER }}, format: pagerduty, on: [failure, recovered] }}",
            mock.url
        );
        environment.write_file("sales.yaml", yaml);
        let output = environment.build_command("apply sales.yaml").capture_output();
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.success() && warnings.contains("cannot notify secret PAGER"),
            "{warnings}"
        );
    };
    apply_job("archived-token");
    let launch = environment.build_command("trigger sales.load").assert_success();

    let expected_details = [
        "exit code 3".into(),
        "disk full ✗".into(),
        "analyst".into(),
        "https://wiki.example.com/sales".into(),
        format!("https://stagger.example.com/runs/{launch}"),
        format!("stagger rerun {launch}"),
    ];
    let assert_details = |body: &Value| {
        let text = body.to_string();
        assert!(expected_details.iter().all(|detail| text.contains(detail.as_str())), "{text}");
    };
    let email = wait_for_value("an e-mail", || fetch_latest_email(&environment));
    assert_eq!(email["Subject"], format!("[Stagger] failure: {launch}"));
    assert_details(&email["Text"]);

    environment.write_file("repaired", "");
    environment.build_command(&format!("rerun {launch}")).assert_success();
    let expected_problems = [
        "failed: HTTP 410 no channel at ***; retaining 1 notification of team sales",
        "e-mail delivery to oncall@rejected.example failed: SMTP 550",
        "delivery to secret PAGER failed: cannot read secrets/sales/PAGER",
    ];
    wait_until("`status` to report each failing destination", || {
        let status = environment.build_command("status").assert_success();
        expected_problems.iter().all(|problem| status.contains(problem))
    });

    apply_job("corrected-token");
    environment.write_file("key", format!("{ROUTING_KEY}\n"));
    std::fs::create_dir(environment.get_path("secrets/sales")).unwrap();
    std::fs::rename(environment.get_path("key"), environment.get_path("secrets/sales/PAGER"))
        .unwrap();
    assert_details(&mock.wait_for_bodies("/corrected-token", 1)[0]["attachments"][0]["content"]);
    let events = mock.wait_for_bodies("/enqueue", 2);
    assert_details(&events[0]);
    for (event, action) in events.iter().zip(["trigger", "resolve"]) {
        assert_eq!([&event["event_action"], &event["routing_key"]], [action, ROUTING_KEY]);
        assert_eq!(event["dedup_key"], events[0]["dedup_key"]);
    }

    let token = environment
        .build_command("token create other --role operate --team other")
        .assert_success();
    let build_test_command = || environment.build_command("test-notification sales.load");
    build_test_command().with_token(&token).assert_error("team");
    build_test_command().assert_error("1 of 4 deliveries failed");
    assert_eq!(mock.wait_for_bodies("/enqueue", 3)[2]["payload"]["class"], "test");
    assert_eq!(fetch_latest_email(&environment).unwrap()["Subject"], "[Stagger] test: sales.load");

    let output = server.read_output();
    assert!(!output.contains(ROUTING_KEY) && !output.contains("archived-token"), "{output}");
}
