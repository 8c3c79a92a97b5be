//! Performs the actions of the [`Publisher`] on NATS and on the Raft log.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use openraft::ReadPolicy;
use stagger_bus::{BusError, LogDeduplicator};
use stagger_state::{
    OutboxCommand, Publisher, PublisherAction, PublisherContext, PublisherInput, ReplicatedState,
    StateCommand, StreamStatus,
};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::LeaderHandle;
use crate::ClusterNode;

const MAX_CONCURRENT_LOOKUPS: usize = 256;

pub(super) async fn run_publish_loop(node: ClusterNode, leader_handle: Arc<LeaderHandle>) {
    // The leader launches and leases nothing until the publisher has verified the stream.
    crate::archive::verify_initial_log(&node, &leader_handle).await;
    let mut driver = PublisherDriver {
        applied_index: node.watch_applied_index(),
        node,
        leader_handle,
        pending_commit: None,
        error_log: LogDeduplicator::default(),
    };
    let (mut publisher, started_at) = (Publisher::default(), Instant::now());
    let mut input = PublisherInput::Done;
    loop {
        // Call `mark_unchanged` before reading the outbox, so that `WaitForEntry` misses no entry.
        driver.applied_index.mark_unchanged();
        let action = publisher.handle_input(
            input,
            &PublisherContext {
                uptime: started_at.elapsed(),
                connection_id: driver.node.bus.get_connection_id(),
                read_outbox: &|| driver.node.replica.acquire_read_lock().state.outbox.clone(),
                read_identity: &|| driver.node.read_state(ReplicatedState::get_cluster_identity),
            },
        );
        driver.report_status(publisher.get_stream_status());
        input = driver
            .execute_publisher_action(action)
            .await
            .unwrap_or_else(|error| PublisherInput::Failed(error.to_string()));
    }
}

struct PublisherDriver {
    node: ClusterNode,
    leader_handle: Arc<LeaderHandle>,
    applied_index: watch::Receiver<u64>,
    /// Resolves when the last submitted command is applied. Commands are applied in order.
    pending_commit: Option<oneshot::Receiver<()>>,
    error_log: LogDeduplicator,
}

impl PublisherDriver {
    async fn execute_publisher_action(
        &mut self,
        action: PublisherAction,
    ) -> Result<PublisherInput, BusError> {
        let (bus, raft) = (&self.node.bus, &self.node.raft);
        match action {
            PublisherAction::ConfirmLeadership => {
                let is_leader = raft.get_read_log_id(ReadPolicy::ReadIndex).await.is_ok();
                return Ok(PublisherInput::LeadershipChecked { is_leader });
            }
            PublisherAction::InspectStream(cluster) => {
                return bus.inspect_stream(cluster).await.map(PublisherInput::StreamInspected);
            }
            PublisherAction::Probe { cluster, timeout } => {
                let result = self.node.find_competing_cluster(cluster, timeout).await;
                return result.map(PublisherInput::Probed);
            }
            PublisherAction::ReadMessages(sequences) => {
                let lookups = futures::stream::iter(sequences)
                    .map(|sequence| bus.read_stream_message(sequence));
                let messages = lookups.buffered(MAX_CONCURRENT_LOOKUPS).try_collect().await?;
                return Ok(PublisherInput::MessagesRead(messages));
            }
            PublisherAction::Publish { writer, first_sequence, launches } => {
                let (stored_count, error) =
                    bus.store_launches(writer, first_sequence, &launches).await;
                let error = error.map(|error| error.to_string());
                return Ok(PublisherInput::Published { stored_count, error });
            }
            PublisherAction::Submit(command) => self.submit_command(command).await,
            PublisherAction::SubmitMessageLoss(command) => {
                if let OutboxCommand::Bind { stream, last_sequence } = &command {
                    tracing::warn!(
                        "the stream lost its latest messages: the launches after sequence {last_sequence} of stream `{stream}` will not be republished"
                    );
                }
                self.submit_command(command).await;
            }
            PublisherAction::WaitForCommit => {
                if let Some(applied_receiver) = self.pending_commit.take() {
                    applied_receiver.await.ok();
                }
            }
            PublisherAction::WaitForEntry { timeout } => {
                tokio::time::timeout(timeout, self.applied_index.changed()).await.ok();
            }
            PublisherAction::Sleep(duration) => tokio::time::sleep(duration).await,
        }
        Ok(PublisherInput::Done)
    }

    async fn submit_command(&mut self, command: OutboxCommand) {
        self.pending_commit =
            Some(self.leader_handle.submit_command(StateCommand::UpdateOutbox(command)).await);
    }

    fn report_status(&mut self, status: &StreamStatus) {
        if *self.leader_handle.stream_status.lock() == *status {
            return;
        }
        if let StreamStatus::Unverified(error) | StreamStatus::Failing(error) = status
            && self.error_log.record_message(error)
        {
            tracing::warn!("launching is blocked: {error}");
        }
        *self.leader_handle.stream_status.lock() = status.clone();
        self.leader_handle.wake_loop();
    }
}
