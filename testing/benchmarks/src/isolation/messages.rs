//! Loads on incoming NATS messages and on outgoing notifications.

use std::net::TcpListener;
use std::thread::sleep;

use stagger_harness::{LaunchSubscriber, block_on, wait_until};

use super::noisy_team::{LOAD_DURATION, NoisyTeam, assert_rejected};
use super::pool::SHORT_COMMAND;

const WEBHOOK_PORT: u16 = 8080;

fn publish_messages(team: &NoisyTeam, subject: &str, message_count: usize, body_bytes: usize) {
    let client = LaunchSubscriber::new(&team.cluster.nats).connect_client();
    block_on(async {
        for _ in 0..message_count {
            client.publish(subject.to_owned(), vec![b'x'; body_bytes].into()).await.unwrap();
        }
        client.flush().await.unwrap();
    });
}

fn format_listener_job(job: &str, subject: &str, is_signed: bool) -> String {
    let trigger = format!("on_message: {{ subject: '{subject}', signed: {is_signed} }}");
    format!("jobs: {{ {job}: {{ {trigger}, run: {SHORT_COMMAND}, pool: shared }} }}")
}

/// Publishes on `subject` until `job` launches, because the servers subscribe shortly after an apply.
fn wait_for_subscription(team: &NoisyTeam, job: &str, subject: &str) {
    wait_until("a message to launch the job", || {
        publish_messages(team, subject, 1, 0);
        team.count_rows(&format!("runs WHERE job = '{job}'")) > 0
    });
}

pub(super) fn publish_message_flood(team: &NoisyTeam) -> String {
    team.apply_yaml(&format_listener_job("noisy.signed", "noisy.signed", true));
    team.apply_yaml(&format_listener_job("noisy.open", "noisy.open", false));
    wait_for_subscription(team, "noisy.open", "noisy.open");
    let [unsigned_count, small_count, large_count] =
        [200_000, 60_000, 20_000].map(|count| team.scale_count(count));
    publish_messages(team, "noisy.signed", unsigned_count, 2);
    publish_messages(team, "noisy.open", small_count, 2);
    publish_messages(team, "noisy.open", large_count, 32 * 1024);
    team.wait_for_rows("launches WHERE job = 'noisy.open'", small_count / 2);
    assert_eq!(team.count_rows("launches WHERE job = 'noisy.signed'"), 0);
    format!(
        "{unsigned_count} messages without the required signature, {small_count} valid ones, and {large_count} of 32 KiB"
    )
}

pub(super) fn use_oversized_subjects(team: &NoisyTeam) -> String {
    let format_subject = |bytes: usize| format!("noisy.{}", "x".repeat(bytes - "noisy.".len()));
    for subject_bytes in [256, 1_406, 100_000] {
        let yaml = format_listener_job("noisy.rejected", &format_subject(subject_bytes), false);
        assert_rejected(team.send_job_file(&yaml, None), "shorten the subject");
    }
    team.apply_yaml(&format_listener_job("noisy.longest", &format_subject(255), false));
    wait_for_subscription(team, "noisy.longest", &format_subject(255));
    team.apply_yaml(&format_listener_job("noisy.wildcard", "noisy.*", false));
    wait_for_subscription(team, "noisy.wildcard", &format_subject(4_000));
    "subjects of 256 bytes and more rejected; messages on subjects of 255 and 4000 bytes".into()
}

pub(super) fn notify_hanging_webhooks(team: &NoisyTeam) -> String {
    const WEBHOOKS_PER_JOB: usize = 10;
    const MAX_TEAM_REQUESTS: usize = 32;
    let address = team.cluster.get_address(WEBHOOK_PORT);
    let listener = TcpListener::bind(address).unwrap();
    listener.set_nonblocking(true).unwrap();
    let job_count = team.scale_count(1_000);
    let format_job = |number| {
        let urls =
            (0..WEBHOOKS_PER_JOB).map(|index| format!("'http://{address}/{number}/{index}'"));
        format!(
            "  noisy.job{number}: {{ run: exit 1, notify: [{}] }}\n",
            Vec::from_iter(urls).join(", ")
        )
    };
    team.apply_yaml(&format!("jobs:\n{}", String::from_iter((0..job_count).map(format_job))));
    for number in 0..job_count {
        team.trigger_job(&format!("noisy.job{number}")).unwrap();
    }
    team.wait_for_rows("alerts", job_count);
    let mut connections = Vec::new();
    wait_until("the leader to connect to the webhooks", || {
        connections.extend(listener.incoming().map_while(Result::ok));
        connections.len() >= MAX_TEAM_REQUESTS
    });
    sleep(LOAD_DURATION / 2);
    format!("alerts for {} webhooks that never respond", job_count * WEBHOOKS_PER_JOB)
}
