//! Subscribes to the subjects of `on_message` while this server is connected to a leader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use stagger_model::ProblemKind;
use stagger_state::MessageRoutes;
use tokio::task::{spawn_blocking, unconstrained, yield_now};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::MessageInbox;
use crate::ClusterNode;

const DEBOUNCE_DELAY: Duration = Duration::from_millis(20);
/// The interval at which contact with the leader is checked, if any job has `on_message`.
const CONTACT_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A newly elected leader has no quorum until its first heartbeat is acknowledged. Its subscriptions must outlast that time.
const UNSUBSCRIBE_DELAY: Duration = Duration::from_millis(150);
/// The messages that a subscription reads before it yields. Tokio's default of 128 is less than the NATS client delivers in one
/// poll, so the client's buffer, which has no size limit in bytes, would grow during a flood.
const MAX_MESSAGES_PER_POLL: usize = 4_096;

pub(super) async fn run_subscription_loop(node: &ClusterNode, inbox: &Arc<MessageInbox>) {
    let routes = Arc::new(RwLock::new(MessageRoutes::default()));
    let subscribe_to_pattern = |pattern: &str| {
        let (node, routes, inbox) = (node.clone(), routes.clone(), inbox.clone());
        let stop_token = CancellationToken::new();
        tokio::spawn(receive_messages(node, pattern.into(), routes, inbox, stop_token.clone()));
        stop_token.drop_guard()
    };
    let mut applied_index = node.watch_applied_index();
    let mut triggers = Default::default();
    let mut subscriptions = BTreeMap::<String, DropGuard>::new();
    let (mut last_contact_at, mut problems) = (None, Vec::new());
    loop {
        let current_triggers = node.read_state(|state| state.message_listeners.clone());
        let has_new_routes = !current_triggers.ptr_eq(&triggers) && current_triggers != triggers;
        triggers = current_triggers;
        if has_new_routes {
            let triggers = triggers.clone();
            let build_routes = move || {
                let routes = MessageRoutes::new(&triggers);
                (routes.list_problems(), routes)
            };
            let Ok((new_problems, new_routes)) = spawn_blocking(build_routes).await else { return };
            (problems, *routes.write()) = (new_problems, new_routes);
        }
        // Every server finds the same problems, so only the leader reports them.
        if let Some(leader_handle) = &*node.leader_handle.borrow()
            && leader_handle
                .problems
                .replace_problems(ProblemKind::SubjectRejected, problems.clone())
        {
            problems.iter().for_each(|problem| tracing::warn!("{}", problem.description));
        }
        if node.is_connected_to_cluster() {
            last_contact_at = Some(Instant::now());
        }
        if last_contact_at.is_none_or(|at| at.elapsed() > UNSUBSCRIBE_DELAY) {
            subscriptions.clear();
        } else if has_new_routes || subscriptions.is_empty() {
            let mut previous_subscriptions = std::mem::take(&mut subscriptions);
            for pattern in routes.read().list_subscription_patterns() {
                let subscription = previous_subscriptions.remove(pattern);
                let subscription = subscription.unwrap_or_else(|| subscribe_to_pattern(pattern));
                subscriptions.insert(pattern.into(), subscription);
            }
        }
        tokio::time::sleep(DEBOUNCE_DELAY).await;
        tokio::select! {
            result = applied_index.changed() => {
                if result.is_err() {
                    return;
                }
            }
            () = tokio::time::sleep(CONTACT_CHECK_INTERVAL), if !triggers.is_empty() => {}
        }
    }
}

/// Sends the messages of `pattern` to `inbox`. After `stop_token` is cancelled, it still sends those that NATS has delivered.
async fn receive_messages(
    node: ClusterNode,
    pattern: String,
    routes: Arc<RwLock<MessageRoutes>>,
    inbox: Arc<MessageInbox>,
    stop_token: CancellationToken,
) {
    let mut subscription = match inbox.trigger_bus.subscribe_to_triggers(&pattern).await {
        Ok(subscription) => subscription,
        Err(error) => return tracing::warn!("cannot receive trigger messages: {error}"),
    };
    let mut is_draining = false;
    loop {
        for _ in 0..MAX_MESSAGES_PER_POLL {
            tokio::select! {
                biased;
                () = stop_token.cancelled(), if !is_draining => {
                    subscription.start_drain().await;
                    is_draining = true;
                }
                message = unconstrained(subscription.receive_message()) => {
                    let Some(message) = message else { return };
                    let listeners = routes.read().find_listeners(&message.subject);
                    match listeners {
                        Ok(listeners) => inbox.add_message(&node, message, listeners).await,
                        Err(error) => inbox.reject_message(&node, &message, error).await,
                    }
                }
            }
        }
        yield_now().await;
    }
}
