//! Server-to-server messages, sent over HTTP to the same address as the API.

mod client;
mod raft_messages;
mod routes;
mod snapshot_transfer;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use stagger_model::blob::BlobKey;
use stagger_model::{HistoryFile, Problem, format};
use stagger_state::{PeerStatus, UserChange};

pub(crate) use client::{PeerClient, format_root_cause};
pub(crate) use raft_messages::{
    AppendRequest, AppendResponse, TransferRequest, TransferResponse, VoteRequest, VoteResponse,
};

use crate::MembershipChange;
use crate::membership::IdentityClaim;
use crate::raft::{LogPosition, NodeId, VoteRecord};

const PEER_PATH: &str = "/peer";
/// The body of a request to this path is a length-prefixed [`SnapshotRequest`], followed by the snapshot file.
const SNAPSHOT_PATH: &str = "/peer/snapshot";

#[derive(Debug, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(crate) struct PeerEnvelope {
    /// A server rejects a message addressed to an earlier node ID with the same server ID.
    #[n(0)]
    target_node: Option<NodeId>,
    #[n(1)]
    message: PeerMessage,
}

#[derive(Debug, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(crate) enum PeerMessage {
    #[n(0)]
    Append(#[n(0)] AppendRequest),
    #[n(1)]
    Vote(#[n(0)] VoteRequest),
    #[n(2)]
    PreVote(#[n(0)] VoteRequest),
    #[n(3)]
    Transfer(#[n(0)] TransferRequest),
    #[n(4)]
    HistoryFile(#[n(0)] HistoryFile),
    #[n(5)]
    Manifest,
    #[n(6)]
    Hello,
    #[n(7)]
    ToLeader(#[n(0)] LeaderRequest),
    /// The response is `true` if the receiver is another process with the claimed node ID.
    #[n(8)]
    ClaimIdentity(#[n(0)] IdentityClaim),
    #[n(9)]
    ReadBlob(#[n(0)] BlobKey),
    /// The receiver writes `contents` once it has applied `log_index`, at which the blob is reserved.
    #[n(10)]
    WriteBlob {
        #[n(0)]
        log_index: u64,
        #[n(1)]
        key: BlobKey,
        #[cbor(n(2), with = "format::foreign")]
        contents: Bytes,
    },
    /// The receiver fetches the blobs that it lacks, once it has applied `log_index`.
    #[n(11)]
    SynchronizeBlobs {
        #[n(0)]
        log_index: u64,
    },
}

#[derive(Debug, Encode, Decode)]
pub(crate) struct SnapshotRequest {
    #[n(0)]
    target_node: NodeId,
    #[n(1)]
    vote: VoteRecord,
    /// The receiver fetches its missing history files from this address.
    #[n(2)]
    source_address: String,
}

#[derive(Debug, Encode, Decode)]
pub(crate) struct PeerResponse<T> {
    #[n(0)]
    status: PeerStatus,
    #[n(1)]
    body: T,
    #[n(2)]
    problems: Vec<Problem>,
}

/// A request that any server forwards to the leader.
#[derive(Clone, Debug, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(crate) enum LeaderRequest {
    /// The leader applies the changes in order.
    #[n(0)]
    Changes(#[n(0)] Vec<UserChange>),
    /// Requests the index that a server must have applied to serve linearizable reads.
    #[n(1)]
    ReadIndex,
    #[n(2)]
    Overview,
    #[n(3)]
    Membership(#[n(0)] MembershipChange),
}

#[derive(Debug, Encode, Decode)]
pub(crate) struct HistoryFileResponse {
    #[cbor(n(0), with = "format::foreign")]
    pub contents: Bytes,
}

/// `None` if the server has no valid copy of the blob.
#[derive(Debug, Encode, Decode)]
pub(crate) struct BlobContents(#[cbor(n(0), with = "format::foreign")] pub Option<Bytes>);

#[derive(Debug, Encode, Decode)]
pub(crate) struct HandshakeResponse {
    #[n(0)]
    pub node: NodeId,
    /// True if the server has been a cluster member.
    #[n(1)]
    pub has_log: bool,
    #[n(2)]
    pub seed: Option<SeedSummary>,
    #[n(3)]
    pub leader_address: Option<String>,
    /// The newest format version that the server supports.
    #[n(4)]
    pub version: u8,
    /// Identifies the process, because a copy of a data directory has the same `node`.
    #[n(5)]
    pub instance_id: u64,
    #[n(6)]
    pub last_position: Option<LogPosition>,
    #[n(7)]
    pub vote: VoteRecord,
}

/// Describes a snapshot from which a server can bootstrap a cluster. The greatest seed is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) enum SeedSummary {
    /// A backup that `stagger restore` wrote.
    #[n(0)]
    Restored,
    /// The server's format 1 data, whose log ended at this position.
    #[n(1)]
    Migrated(#[n(0)] Option<LogPosition>),
}
