//! Launches the jobs that have `on_message`.
//!
//! Every server receives a message that has an identity, and only the leader submits it, so one server determines the order.
//! A follower retains the message, and submits it if it is elected soon afterwards. The identity then prevents a second launch.
//!
//! A message without an identity cannot be deduplicated, so NATS delivers it to one server, which forwards it to the leader.

mod drops;
mod error_log;
mod launch;
mod queue;
mod subscriptions;

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stagger_bus::{MessageBus, TriggerMessage};
use stagger_model::{ProblemKind, Team};
use stagger_state::{MessageListener, ReplicatedState};
use tokio::sync::Notify;

use self::drops::DropCounter;
use self::error_log::ErrorLog;
use self::launch::MAX_CHANGES_PER_REQUEST;
use self::queue::MessageQueue;
use crate::ClusterNode;

const DROP_REPORT_INTERVAL: Duration = Duration::from_secs(1);
const QUEUE_FULL_ERROR: &str = "the server's message queue is full: send the message again later";
/// The time for which a follower retains a message. It spans the detection of a failed leader and several elections.
const RETENTION_DURATION: Duration = Duration::from_secs(5);
/// Bounds the memory of the retained messages. It holds about 1,000 of the largest valid messages.
const MAX_RETAINED_BYTES: usize = 32 * 1024 * 1024;
/// An estimate of the memory that a message uses in addition to its contents.
const MESSAGE_OVERHEAD_BYTES: usize = 512;

/// A message, and the jobs that listened on its subject when it arrived. There is at least one.
struct ReceivedMessage {
    message: TriggerMessage,
    listeners: Vec<MessageListener>,
    received_at: Instant,
}

impl ReceivedMessage {
    fn estimate_bytes(&self) -> usize {
        MESSAGE_OVERHEAD_BYTES + self.message.count_bytes() + size_of_val(&*self.listeners)
    }

    /// Returns the team whose share of the queue the message uses. It is the same for all messages on a subject, which preserves their order.
    fn get_team(&self) -> Team {
        Team::from_job(&self.listeners[0].job)
    }
}

/// Passes messages from the subscriptions to the launch loop. Adding a message never waits for the launch loop.
struct MessageInbox {
    trigger_bus: MessageBus,
    queue: Mutex<MessageQueue>,
    message_added: Notify,
    drop_counter: Mutex<DropCounter>,
    error_log: ErrorLog,
}

impl MessageInbox {
    async fn add_message(
        &self,
        node: &ClusterNode,
        message: TriggerMessage,
        listeners: Vec<MessageListener>,
    ) {
        // A message has no listener if it arrived while the last job on its subject was being removed.
        if listeners.is_empty() {
            return;
        }
        let received_at = Instant::now();
        let dropped_messages =
            self.queue.lock().push_message(ReceivedMessage { message, listeners, received_at });
        self.message_added.notify_one();
        for dropped in dropped_messages {
            if is_responsible_for(node, &dropped.message) {
                self.drop_counter.lock().record_drop(dropped.get_team(), received_at);
                self.reject_message(node, &dropped.message, QUEUE_FULL_ERROR).await;
            }
        }
    }

    async fn reject_message(
        &self,
        node: &ClusterNode,
        message: &TriggerMessage,
        error: impl Display,
    ) {
        if is_responsible_for(node, message) {
            launch::send_reply(node, message, &[], &[error.to_string()], &self.error_log).await;
        }
    }
}

/// Returns whether this server submits `message` and replies to it.
fn is_responsible_for(node: &ClusterNode, message: &TriggerMessage) -> bool {
    message.get_identity().is_none() || node.leader_handle.borrow().is_some()
}

/// The messages that only a leader may submit, oldest first.
#[derive(Default)]
struct RetainedMessages {
    messages: VecDeque<ReceivedMessage>,
    total_bytes: usize,
}

impl RetainedMessages {
    fn add_message(&mut self, message: ReceivedMessage) {
        self.total_bytes += message.estimate_bytes();
        self.messages.push_back(message);
    }

    fn evict_old_messages(&mut self, now: Instant) {
        while let Some(evicted) = self.messages.pop_front_if(|oldest| {
            self.total_bytes > MAX_RETAINED_BYTES || now - oldest.received_at > RETENTION_DURATION
        }) {
            self.total_bytes -= evicted.estimate_bytes();
        }
    }
}

pub(crate) async fn run_message_loops(node: ClusterNode) {
    let trigger_bus = match node.bus.connect_trigger_bus().await {
        Ok(trigger_bus) => trigger_bus,
        Err(error) => return node.report_fatal_error(error.to_string()),
    };
    let (queue, message_added, drop_counter, error_log) = Default::default();
    let inbox =
        Arc::new(MessageInbox { trigger_bus, queue, message_added, drop_counter, error_log });
    let subscribe = |node| {
        let inbox = inbox.clone();
        async move { subscriptions::run_subscription_loop(&node, &inbox).await }
    };
    tokio::select! {
        () = node.clone().run_task_while(ReplicatedState::is_stream_owner, subscribe) => {}
        () = run_launch_loop(&node, &inbox) => {}
        () = run_drop_report_loop(&node, &inbox) => {}
    }
}

async fn run_drop_report_loop(node: &ClusterNode, inbox: &MessageInbox) {
    loop {
        tokio::time::sleep(DROP_REPORT_INTERVAL).await;
        if inbox.trigger_bus.take_buffer_overflow() {
            inbox.drop_counter.lock().record_buffer_overflow(Instant::now());
        }
        let problems =
            inbox.drop_counter.lock().list_problems(node.get_server_id(), Instant::now());
        node.problems.replace_problems(ProblemKind::MessagesDropped, problems);
    }
}

async fn run_launch_loop(node: &ClusterNode, inbox: &MessageInbox) {
    let (mut leader_handle, mut retained) =
        (node.leader_handle.subscribe(), RetainedMessages::default());
    loop {
        if inbox.queue.lock().is_empty() {
            tokio::select! {
                () = inbox.message_added.notified() => {}
                _ = leader_handle.changed() => {}
            }
        }
        let mut batch = inbox.queue.lock().pop_batch(MAX_CHANGES_PER_REQUEST);
        retained.evict_old_messages(Instant::now());
        if leader_handle.borrow().is_some() {
            batch.splice(..0, std::mem::take(&mut retained).messages);
        } else {
            let has_identity =
                |received: &mut ReceivedMessage| received.message.get_identity().is_some();
            batch.extract_if(.., has_identity).for_each(|message| retained.add_message(message));
        }
        for messages in batch.chunks(MAX_CHANGES_PER_REQUEST) {
            launch::launch_messages(node, messages, &inbox.error_log).await;
        }
        tokio::task::consume_budget().await;
    }
}

#[cfg(test)]
mod tests {
    use stagger_bus::TokenSecret;

    use super::*;

    #[test]
    fn evicts_oldest_messages_by_size_and_by_age() {
        let (mut retained, start) = (RetainedMessages::default(), Instant::now());
        let token = TokenSecret::generate_random_secret();
        for seconds in 0..3 {
            let (subject, id) = ("a".into(), seconds.to_string());
            let mut message = TriggerMessage::create_signed_message(
                subject,
                id,
                "".into(),
                &token,
                Default::default(),
            );
            message.body = vec![0; MAX_RETAINED_BYTES / 3].into();
            let received_at = start + Duration::from_secs(seconds);
            retained.add_message(ReceivedMessage { message, listeners: Vec::new(), received_at });
        }
        let mut list_ids_at = |now| {
            retained.evict_old_messages(now);
            Vec::from_iter(
                retained.messages.iter().filter_map(|received| received.message.id.clone()),
            )
        };
        assert_eq!(list_ids_at(start + Duration::from_secs(2)), ["1", "2"]);
        assert_eq!(list_ids_at(start + Duration::from_secs(2) + RETENTION_DURATION), ["2"]);
    }
}
