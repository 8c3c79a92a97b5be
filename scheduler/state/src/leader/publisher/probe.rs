//! A server's response to a probe for the stream's owner.

use std::fmt;

use stagger_model::ClusterIdentity;

use crate::ReplicatedState;

/// Replaces `follower_id` in the response of an active leader.
const LEADER_FIELD: &str = "leader";

#[derive(Clone, Debug, PartialEq)]
pub struct ProbeResponse {
    pub cluster: ClusterIdentity,
    /// See [`crate::Outbox::is_provisional`].
    pub is_provisional: bool,
    /// The server's Raft node ID, or `None` if it is a leader with a recent quorum, whose state cannot be stale.
    pub follower_id: Option<String>,
}

impl ProbeResponse {
    /// Returns `None` unless `state` owns the stream.
    pub fn from_state(state: &ReplicatedState, follower_id: Option<String>) -> Option<Self> {
        let cluster = state.get_cluster_identity().filter(|_| state.is_stream_owner())?;
        Some(Self { cluster, is_provisional: state.outbox.is_provisional(), follower_id })
    }

    /// Ignores further fields, which a later release may append.
    pub fn from_text(text: &str) -> Option<Self> {
        let mut fields = text.split(' ');
        Some(Self {
            cluster: fields.next()?.parse().ok()?,
            is_provisional: fields.next()?.parse().ok()?,
            follower_id: Some(fields.next()?).filter(|&id| id != LEADER_FIELD).map(Into::into),
        })
    }

    /// Returns whether the responder competes for the stream with `local`, whose other servers have the node IDs `peer_ids`.
    pub fn is_competing_with(&self, local: ClusterIdentity, peer_ids: &[String]) -> bool {
        if self.cluster.id != local.id {
            true
        } else if self.cluster.epoch < local.epoch {
            // A peer reports the earlier epoch until it applies the takeover. The original of a restored copy has other node
            // IDs, and the original of a cloned cluster has a leader.
            self.follower_id.as_ref().is_none_or(|id| !peer_ids.contains(id))
        } else {
            self.cluster.epoch > local.epoch && !self.is_provisional
        }
    }
}

impl fmt::Display for ProbeResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let follower_id = self.follower_id.as_deref().unwrap_or(LEADER_FIELD);
        write!(f, "{} {} {follower_id}", self.cluster, self.is_provisional)
    }
}
