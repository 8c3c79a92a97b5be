//! Delivers notifications at least once. A retried notification keeps its ID.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stagger_model::{Destination, ProblemKind, Team};
use stagger_state::{DeliveryScheduler, NotificationContent};
use stagger_system::get_current_time;
use tokio::task::JoinSet;

use super::LeaderHandle;
use crate::{ClusterNode, NotificationSender};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The interval at which the secrets of failing destinations are read, to detect a correction.
const SECRET_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn run_notification_loop(
    node: ClusterNode,
    leader_handle: Arc<LeaderHandle>,
    sender: Arc<NotificationSender>,
) {
    let (mut scheduler, mut requests) = (DeliveryScheduler::default(), JoinSet::new());
    let (started_at, mut secret_poll) = (Instant::now(), JoinSet::new());
    loop {
        let (uptime, now) = (started_at.elapsed(), get_current_time());
        let drop_problems = {
            let state = node.read_state(Clone::clone);
            scheduler.unresumed_teams = state.get_unresumed_teams().clone();
            scheduler.add_notifications(&state.notifications.undelivered, uptime, now);
            scheduler.redirect_deliveries(state.timetable.get_revision(), |notification| {
                state.find_current_destination(notification)
            });
            state.dropped_notifications.list_problems(now)
        };
        for request in scheduler.start_requests(uptime) {
            let sender = sender.clone();
            requests.spawn(async move {
                let (id, notification) = (request.id, &request.notification);
                let content =
                    NotificationContent::from_notification(id, notification, &sender.public_url);
                let result =
                    sender.send_content(&request.team, &request.destination, &content).await;
                (request, result)
            });
        }
        if secret_poll.is_empty() {
            secret_poll.spawn(poll_secrets(sender.clone(), scheduler.list_failing_secrets()));
        }
        for command in scheduler.take_commands() {
            drop(leader_handle.submit_command(command).await);
        }
        let problems = &leader_handle.problems;
        problems.replace_problems(ProblemKind::WebhookFailing, scheduler.list_problems());
        problems.replace_problems(ProblemKind::NotificationsDropped, drop_problems);
        tokio::select! {
            Some(first_result) = requests.join_next() => {
                let other_results = std::iter::from_fn(|| requests.try_join_next());
                for join_result in [first_result].into_iter().chain(other_results) {
                    let Ok((request, result)) = join_result else { return };
                    if let Some(warning) = scheduler.finish_request(&request, result, started_at.elapsed()) {
                        tracing::warn!("{warning}");
                    }
                }
            }
            Some(Ok(hashes)) = secret_poll.join_next() => {
                for (team, destination, hash) in hashes {
                    scheduler.record_secret_hash(&team, &destination, hash);
                }
            }
            () = tokio::time::sleep(CHECK_INTERVAL) => {}
        }
    }
}

/// Waits for [`SECRET_POLL_INTERVAL`], and returns the hash of each secret that is readable.
async fn poll_secrets(
    sender: Arc<NotificationSender>,
    destinations: Vec<(Team, Destination)>,
) -> Vec<(Team, Destination, u64)> {
    tokio::time::sleep(SECRET_POLL_INTERVAL).await;
    let mut hashes = Vec::new();
    for (team, destination) in destinations {
        if let Some(hash) = sender.read_secret_hash(&team, &destination).await {
            hashes.push((team, destination, hash));
        }
    }
    hashes
}
