//! Copies a new blob to a majority of servers, and all blobs to the voters of a new membership.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use openraft::async_runtime::WatchReceiver;
use stagger_model::blob::{BlobId, BlobKey};
use tokio::time::{sleep, timeout};

use super::verify_contents;
use crate::peer::{BlobContents, PeerMessage};
use crate::raft::NodeId;
use crate::{ClusterError, ClusterNode};

/// The time for which a follower waits to apply the entry that a message depends on. It normally takes one Raft heartbeat.
const APPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// 1 Mbit/s, as for the archive.
const MIN_BYTES_PER_SECOND: u64 = 125_000;
/// After a majority has a blob, the other servers get this much time. A slower one fetches the blob in its next repair pass.
const MINORITY_TIMEOUT: Duration = Duration::from_millis(200);
/// Allows for the cluster's limit at 250 Mbit/s. A repeated membership change continues where this one stopped.
const SYNCHRONIZATION_TIMEOUT: Duration = Duration::from_secs(550);
/// A rejoining server repeats its request at once, and each repetition transfers the missing blobs again.
const REJECTION_DELAY: Duration = Duration::from_secs(2);

pub(super) fn get_transfer_timeout(id: BlobId) -> Duration {
    2 * APPLY_TIMEOUT + Duration::from_secs(id.get_byte_count() / MIN_BYTES_PER_SECOND)
}

impl ClusterNode {
    /// Returns when the verified `contents` are durable on a majority of each voter set. This replica has applied the reservation.
    pub(super) async fn replicate_blob(
        &self,
        key: &BlobKey,
        contents: &Bytes,
    ) -> Result<(), String> {
        let log_index = *self.applied_index.borrow();
        let stored_membership =
            self.raft.server_metrics().borrow_watched().membership_config.clone();
        let membership = stored_membership.membership();
        let mut writes = FuturesUnordered::new();
        for (&node, address) in membership.nodes() {
            writes.push(async move {
                (node, self.write_replica(node, &address.addr, log_index, key, contents).await)
            });
        }
        let (mut written_nodes, mut errors) = (BTreeSet::new(), Vec::new());
        while let Some((node, result)) = writes.next().await {
            match result {
                Ok(()) => drop(written_nodes.insert(node)),
                Err(error) => errors.push(format!("server {}: {error}", node.get_server_id())),
            }
            if has_majority(membership.get_joint_config(), &written_nodes) {
                timeout(MINORITY_TIMEOUT, writes.count()).await.ok();
                return Ok(());
            }
        }
        errors.sort();
        Err(errors.join("; "))
    }

    async fn write_replica(
        &self,
        node: NodeId,
        address: &str,
        log_index: u64,
        key: &BlobKey,
        contents: &Bytes,
    ) -> Result<(), String> {
        if node == *self.raft.node_id() {
            let result = self.blobs.directory.write_blob(key, contents.clone()).await;
            return result.map_err(|error| error.to_string());
        }
        let message =
            PeerMessage::WriteBlob { log_index, key: key.clone(), contents: contents.clone() };
        let response =
            self.peers.send_message_to_node(node, address, message, get_transfer_timeout(key.id));
        response.await.map_err(|error| error.to_string())?
    }

    /// Handles [`PeerMessage::WriteBlob`].
    pub(crate) async fn receive_blob(
        &self,
        log_index: u64,
        key: BlobKey,
        contents: Bytes,
    ) -> Result<(), String> {
        verify_contents(key.id, &contents)
            .await
            .ok_or("the received blob is corrupt: check the network")?;
        // Before it has applied the reservation, this server would delete the file as unreferenced.
        self.wait_for_applied_index(log_index).await?;
        self.blobs.directory.write_blob(&key, contents).await.map_err(|error| error.to_string())
    }

    /// Handles [`PeerMessage::ReadBlob`].
    pub(crate) async fn read_local_blob(&self, key: &BlobKey) -> std::io::Result<BlobContents> {
        self.blobs.directory.read_blob(key).await.map(BlobContents)
    }

    /// Handles [`PeerMessage::SynchronizeBlobs`].
    pub(crate) async fn synchronize_blobs(&self, log_index: u64) -> Result<(), String> {
        self.wait_for_applied_index(log_index).await?;
        let listing = self.blobs.directory.list_files().await.map_err(|error| error.to_string())?;
        let missing_blobs = self.fetch_missing_blobs(&listing.keys).await;
        // A lost blob must not prevent the replacement of the server that lost it.
        missing_blobs.into_values().find_map(|blob| blob.transient_error).map_or(Ok(()), Err)
    }

    async fn wait_for_applied_index(&self, log_index: u64) -> Result<(), String> {
        let mut applied_index = self.watch_applied_index();
        let result =
            timeout(APPLY_TIMEOUT, applied_index.wait_for(|&index| index >= log_index)).await;
        matches!(result, Ok(Ok(_))).ok_or_else(|| "it is behind the leader's Raft log".into())
    }
}

fn has_majority(voter_sets: &[BTreeSet<NodeId>], nodes: &BTreeSet<NodeId>) -> bool {
    voter_sets.iter().all(|voters| voters.intersection(nodes).count() > voters.len() / 2)
}

/// Makes the reachable servers among the future `voters` fetch every blob, while the servers that leave still have theirs.
///
/// The future is boxed because it is recursive: the leader calls it for a request, and a repair sends a request to the leader.
pub(crate) fn synchronize_voters<'a>(
    node: &'a ClusterNode,
    voters: &'a BTreeSet<NodeId>,
) -> BoxFuture<'a, Result<(), ClusterError>> {
    Box::pin(synchronize_each_voter(node, voters))
}

async fn synchronize_each_voter(
    node: &ClusterNode,
    voters: &BTreeSet<NodeId>,
) -> Result<(), ClusterError> {
    if node.read_state(|state| state.blobs.iter_stored_keys().next().is_none()) {
        return Ok(());
    }
    let log_index = *node.applied_index.borrow();
    let stored_membership = node.raft.server_metrics().borrow_watched().membership_config.clone();
    let is_reachable = |member: NodeId| {
        member == *node.raft.node_id()
            || !node.peers.list_recent_peers([member].into_iter()).is_empty()
    };
    let members = Vec::from_iter(stored_membership.membership().nodes());
    for &(&member, address) in &members {
        let result = if !voters.contains(&member) || !is_reachable(member) {
            continue;
        } else if member == *node.raft.node_id() {
            node.synchronize_blobs(log_index).await
        } else {
            let message = PeerMessage::SynchronizeBlobs { log_index };
            let response = node.peers.send_message_to_node(
                member,
                &address.addr,
                message,
                SYNCHRONIZATION_TIMEOUT,
            );
            response.await.unwrap_or_else(|error| Err(error.to_string()))
        };
        if let Err(error) = result {
            let message = format!(
                "server {} cannot fetch the cluster's blobs: {error}",
                member.get_server_id()
            );
            // The only copy may be on another server that has failed, and which must remain replaceable.
            let is_failed_peer = |other: NodeId| {
                other.get_server_id() != member.get_server_id() && !is_reachable(other)
            };
            if !members.iter().any(|(other, _)| is_failed_peer(**other)) {
                sleep(REJECTION_DELAY).await;
                return Err(ClusterError::Membership(format!(
                    "{message}; correct that, and retry"
                )));
            }
            tracing::warn!("{message}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requires_majority_of_both_voter_sets_and_ignores_learners() {
        let create_set = |ids: &[u64]| BTreeSet::from_iter(ids.iter().map(|&id| NodeId::from(id)));
        let voter_sets = [create_set(&[1, 2, 3]), create_set(&[1, 2, 3, 4])];
        for (nodes, expected) in [(&[1, 2, 9][..], false), (&[1, 4], false), (&[1, 2, 4], true)] {
            assert_eq!(has_majority(&voter_sets, &create_set(nodes)), expected, "{nodes:?}");
        }
    }
}
