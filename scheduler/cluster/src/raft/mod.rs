//! Stagger's bindings to openraft.

mod log;
mod log_recovery;
mod network;
mod records;
mod reversion;
mod snapshot;
mod state_machine;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use openraft::type_config::alias::CommittedLeaderIdOf;
use openraft::{BasicNode, SnapshotPolicy};

pub(crate) use log::LogStore;
pub(crate) use log_recovery::LogRecovery;
pub(crate) use network::NetworkFactory;
pub(crate) use records::{LogPosition, MembershipRecord, PayloadRecord, VoteRecord};
pub(crate) use reversion::{ReversionGuard, VoterLogState};
pub(crate) use snapshot::{SnapshotChecksum, SnapshotHeader, StateMachineSnapshot};
pub(crate) use state_machine::{LatestDigest, StateMachine};

/// The ID that an operator assigns to a server.
pub type ServerId = u16;

/// A server ID combined with a random value that identifies the server's data directory.
///
/// An erased server that voted with its old node ID could help elect a leader that lacks committed entries. With a new
/// node ID, the server cannot vote until it has caught up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct NodeId(#[n(0)] u64);

impl From<u64> for NodeId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

impl NodeId {
    pub fn generate_node_id(server_id: ServerId) -> Self {
        Self(u64::from(server_id) << 48 | stagger_bus::generate_random_u64() >> 16)
    }

    pub fn get_server_id(self) -> ServerId {
        (self.0 >> 48) as ServerId
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:012x}", self.get_server_id(), self.0 & (u64::MAX >> 16))
    }
}

/// An encoded [`stagger_state::Proposal`], which the log and the network treat as opaque bytes.
#[derive(Clone, PartialEq)]
pub(crate) struct EncodedProposal(pub Bytes);

impl fmt::Display for EncodedProposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

/// Prints only the size, so that commands and their environment variables do not appear in openraft's logs.
impl fmt::Debug for EncodedProposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

openraft::declare_raft_types!(
    pub(crate) RaftTypes: D = EncodedProposal, R = stagger_state::ApplyResult, NodeId = NodeId, Node = BasicNode,
);

pub(crate) type Raft = openraft::Raft<RaftTypes, StateMachine>;
pub(crate) type LeaderId = CommittedLeaderIdOf<RaftTypes>;

pub(crate) fn build_config(has_peers: bool) -> Arc<openraft::Config> {
    let config = openraft::Config {
        cluster_name: "stagger".into(),
        // A follower waits for the leader lease (`election_timeout_max`) and then for its own election timeout, so it
        // starts an election after 0.4 to 0.5 s without a heartbeat.
        heartbeat_interval: 50,
        election_timeout_min: 150,
        election_timeout_max: 250,
        enable_pre_vote: Some(true),
        // A restored leader starts an election at once, without a pre-vote. So would a copy of the leader's data directory.
        enable_leader_restore: Some(!has_peers),
        // A leader without a quorum periodically suspends heartbeats, so that its followers can elect another leader.
        quorum_loss_probe_interval: Some(1_000),
        install_snapshot_timeout: 600_000,
        // The state machine triggers snapshots, so that they coincide with history flush points.
        snapshot_policy: SnapshotPolicy::Never,
        // Lets a slightly lagging follower catch up from the log instead of from a snapshot.
        max_in_snapshot_log_to_keep: 256,
        // A follower whose disk was reverted catches up, as it would under the next leader. Otherwise the leader would
        // never resend the entries that the follower has lost. This option does not affect votes: see `ReversionGuard`.
        allow_log_reversion: Some(true),
        backoff: Some("50ms".into()),
        ..openraft::Config::default()
    };
    Arc::new(config.validate().expect("the constant Raft configuration is valid"))
}
