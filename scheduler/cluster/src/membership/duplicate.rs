//! Distinguishes a server that has moved to a new address from a copy of a server's data directory.
//!
//! A copy has the node ID of the original. Each process therefore also has a random instance ID.

use std::time::Duration;

use minicbor::{Decode, Encode};
use openraft::async_runtime::WatchReceiver;
use stagger_model::ProblemKind;

use super::HELLO_TIMEOUT;
use super::change::identify_server;
use crate::peer::PeerMessage;
use crate::raft::NodeId;
use crate::{ClusterError, ClusterNode};

/// The time for which a rejected copy is reported. It spans an alert's delay, and the restart backoff of systemd and Kubernetes.
const DUPLICATE_PROBLEM_TTL: Duration = Duration::from_mins(15);

/// The claim of a process at `address` to be `node`.
#[derive(Debug, Encode, Decode)]
pub(crate) struct IdentityClaim {
    #[n(0)]
    node: NodeId,
    #[n(1)]
    instance_id: u64,
    #[n(2)]
    address: String,
}

impl ClusterNode {
    /// Returns whether `claim` is from another process with this server's node ID, and reports that process.
    pub(crate) fn detect_duplicate(&self, claim: &IdentityClaim) -> bool {
        let is_duplicate =
            claim.node == *self.raft.node_id() && claim.instance_id != self.instance_id;
        if is_duplicate {
            let description = format!(
                "a second server {} was started at {} with a copy of the data directory, and was rejected: stop it, or empty its data directory and give it another --id",
                self.get_server_id(),
                claim.address
            );
            if self.problems.report_transient_problem(
                ProblemKind::DuplicateServer,
                description.clone(),
                DUPLICATE_PROBLEM_TTL,
            ) {
                tracing::warn!("{description}");
            }
        }
        is_duplicate
    }

    /// Returns an error if another process with the node ID of `claim` responds at the address that the membership has for it.
    async fn validate_claim(&self, claim: IdentityClaim) -> Result<(), String> {
        let (node, id) = (claim.node, claim.node.get_server_id());
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let Some(member) = membership.membership().get_node(&node) else { return Ok(()) };
        let (address, message) = (&member.addr, PeerMessage::ClaimIdentity(claim));
        match self.peers.send_message_to_address(address, message, HELLO_TIMEOUT).await {
            Ok(true) => Err(format!(
                "server {id} is already running at {address}, and this data directory is a copy of that server's: to move server {id}, stop it before copying its data directory; to add a server, use an empty data directory and another --id"
            )),
            Ok(false) | Err(_) => Ok(()),
        }
    }

    /// Returns an error if this process runs on a copy of the data directory of a running server.
    pub(super) async fn validate_local_identity(&self) -> Result<(), String> {
        self.validate_claim(IdentityClaim {
            node: *self.raft.node_id(),
            instance_id: self.instance_id,
            address: self.peers.get_local_address().into(),
        })
        .await
    }

    /// Verifies on the leader that the process at `address` is the only instance of `voter`, and has every entry that `voter` acknowledged.
    pub(super) async fn validate_address_change(
        &self,
        voter: NodeId,
        address: &str,
    ) -> Result<(), ClusterError> {
        // This is read before the handshake, because the leader may already replicate to `address` through `--peers`.
        let acknowledged_index = self.get_acknowledged_index(voter);
        let id = voter.get_server_id();
        let hello = identify_server(self, id, address).await?;
        let claim =
            IdentityClaim { node: voter, instance_id: hello.instance_id, address: address.into() };
        self.validate_claim(claim).await.map_err(ClusterError::Membership)?;
        let last_index = hello.last_position.map(|position| position.index);
        if last_index < acknowledged_index {
            return Err(ClusterError::Membership(format!(
                "the data directory at {address} is an outdated copy: its log ends at index {}, but server {id} has acknowledged index {}; empty the data directory, and start the server again",
                last_index.unwrap_or_default(),
                acknowledged_index.unwrap_or_default()
            )));
        }
        Ok(())
    }

    fn get_acknowledged_index(&self, voter: NodeId) -> Option<u64> {
        let metrics = self.raft.data_metrics();
        let metrics = metrics.borrow_watched();
        Some((*metrics.replication.as_ref()?.get(&voter)?)?.index)
    }
}
