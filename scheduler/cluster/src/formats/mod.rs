//! The root types of a server's files and messages, for the golden samples and the fuzz targets.

#[cfg(test)]
mod tests;

use std::fmt::Debug;

use stagger_bus::RpcRequest;
use stagger_model::blob::{BlobRequest, BlobResponse};
use stagger_model::format::{self, Decodable, DecodeError, Encodable};
use stagger_model::inputs::{InputsPage, InputsRequest};
use stagger_model::work::{
    Heartbeat, HeartbeatResponse, LogArchiveRequest, LogChunk, LogName, LogRequest,
};
use stagger_model::{HistoryManifest, Reason};
use stagger_state::{Proposal, ReplicatedState};

use crate::ClusterError;
use crate::data_dir::ServerIdentity;
use crate::node::LeaderResponse;
use crate::peer::{
    AppendResponse, BlobContents, HandshakeResponse, HistoryFileResponse, PeerEnvelope,
    PeerResponse, SnapshotRequest, TransferResponse, VoteResponse,
};
use crate::raft::{LogPosition, PayloadRecord, SnapshotHeader, StateMachineSnapshot, VoteRecord};

/// A decoded value and its encoding.
type TranscodeResult = Result<(Box<dyn Debug>, Vec<u8>), DecodeError>;
pub type RootType = (&'static str, fn(&[u8]) -> TranscodeResult);

macro_rules! list_root_types {
    ($($type:ty,)+) => { &[$((stringify!($type), transcode_value::<$type>)),+] };
}

/// The sample of a variant or a field has the first of these types that contains it, so small types come first.
pub const ROOT_TYPES: &[RootType] = list_root_types![
    // `Reason` is only a part of other values. As a root, it has smaller samples.
    Reason,
    ServerIdentity,
    LogPosition,
    VoteRecord,
    PayloadRecord,
    SnapshotHeader,
    Heartbeat,
    HeartbeatResponse,
    RpcRequest<LogRequest>,
    LogChunk,
    RpcRequest<LogArchiveRequest>,
    Vec<LogName>,
    RpcRequest<BlobRequest>,
    BlobResponse,
    RpcRequest<InputsRequest>,
    InputsPage,
    Proposal,
    PeerEnvelope,
    SnapshotRequest,
    PeerResponse<bool>,
    PeerResponse<AppendResponse>,
    PeerResponse<BlobContents>,
    PeerResponse<Result<(), String>>,
    PeerResponse<HandshakeResponse>,
    PeerResponse<HistoryFileResponse>,
    PeerResponse<HistoryManifest>,
    PeerResponse<Result<LeaderResponse, ClusterError>>,
    PeerResponse<TransferResponse>,
    PeerResponse<VoteRecord>,
    PeerResponse<VoteResponse>,
    ReplicatedState,
];

fn transcode_value<T: Decodable + Encodable + Debug + 'static>(bytes: &[u8]) -> TranscodeResult {
    let value: T = format::decode_value(bytes)?;
    let encoding = format::encode_value(&value);
    Ok((Box::new(value), encoding))
}

/// Decodes a snapshot file of any released format, and returns the encodings of its header and its state.
pub fn transcode_snapshot(bytes: &[u8]) -> std::io::Result<(Vec<u8>, Vec<u8>)> {
    let StateMachineSnapshot { header, state } = StateMachineSnapshot::from_archived_bytes(bytes)?;
    header.build_metadata();
    Ok((format::encode_value(&header), format::encode_value(&state)))
}
