//! The stored and transmitted forms of openraft's types, so that a new release of openraft cannot change the format.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use minicbor::{Decode, Encode};
use openraft::type_config::alias::{LogIdOf, VoteOf};
use openraft::{BasicNode, EntryPayload};
use stagger_model::format;

use super::{EncodedProposal, LeaderId, NodeId, RaftTypes};

type Membership = openraft::Membership<NodeId, BasicNode>;
type Payload = <RaftTypes as openraft::RaftTypeConfig>::Payload;

/// The order of the fields is Raft's order of log entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct LogPosition {
    #[n(0)]
    pub term: u64,
    #[n(1)]
    pub leader: NodeId,
    #[n(2)]
    pub index: u64,
}

impl LogPosition {
    /// Returns whether no log can contain both entries. Within one log, positions have the order of their indexes.
    pub fn conflicts_with(self, other: Self) -> bool {
        self.cmp(&other) != self.index.cmp(&other.index)
    }
}

impl From<LogIdOf<RaftTypes>> for LogPosition {
    fn from(id: LogIdOf<RaftTypes>) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<LogPosition> for LogIdOf<RaftTypes> {
    fn from(LogPosition { term, leader, index }: LogPosition) -> Self {
        Self::new(LeaderId { term, node_id: leader }, index)
    }
}

/// The order of the fields is Raft's order of votes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct VoteRecord {
    #[n(0)]
    term: u64,
    #[n(1)]
    candidate: NodeId,
    #[n(2)]
    pub is_committed: bool,
}

impl From<VoteOf<RaftTypes>> for VoteRecord {
    fn from(vote: VoteOf<RaftTypes>) -> Self {
        Self {
            term: vote.leader_id.term,
            candidate: vote.leader_id.node_id,
            is_committed: vote.committed,
        }
    }
}

impl From<VoteRecord> for VoteOf<RaftTypes> {
    fn from(VoteRecord { term, candidate, is_committed }: VoteRecord) -> Self {
        Self { leader_id: LeaderId { term, node_id: candidate }, committed: is_committed }
    }
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub(crate) struct MembershipRecord {
    /// There are two sets during a membership change.
    #[n(0)]
    pub voter_sets: Vec<BTreeSet<NodeId>>,
    /// The addresses of the voters and the learners.
    #[n(1)]
    pub addresses: BTreeMap<NodeId, String>,
}

impl From<Membership> for MembershipRecord {
    fn from(membership: Membership) -> Self {
        Self {
            voter_sets: membership.get_joint_config().clone(),
            addresses: membership.nodes().map(|(&id, node)| (id, node.addr.clone())).collect(),
        }
    }
}

impl From<MembershipRecord> for Membership {
    fn from(MembershipRecord { voter_sets, addresses }: MembershipRecord) -> Self {
        let voters = voter_sets.iter().flatten().map(|&id| (id, String::new()));
        let nodes: BTreeMap<_, _> =
            voters.chain(addresses).map(|(id, address)| (id, BasicNode::new(address))).collect();
        Self::new(voter_sets, nodes).expect("every voter is in `nodes`")
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub(crate) enum PayloadRecord {
    #[n(0)]
    Blank,
    #[n(1)]
    Proposal(#[cbor(n(0), with = "format::foreign")] Bytes),
    #[n(2)]
    Membership(#[n(0)] MembershipRecord),
}

impl From<Payload> for PayloadRecord {
    fn from(payload: Payload) -> Self {
        match payload {
            EntryPayload::Blank => Self::Blank,
            EntryPayload::Normal(EncodedProposal(bytes)) => Self::Proposal(bytes),
            EntryPayload::Membership(membership) => Self::Membership(membership.into()),
        }
    }
}

impl From<PayloadRecord> for Payload {
    fn from(record: PayloadRecord) -> Self {
        match record {
            PayloadRecord::Blank => Self::Blank,
            PayloadRecord::Proposal(bytes) => Self::Normal(EncodedProposal(bytes)),
            PayloadRecord::Membership(membership) => Self::Membership(membership.into()),
        }
    }
}
