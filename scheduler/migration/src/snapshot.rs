//! Converts a snapshot file, which is a header, the state, and a CRC-32 of the preceding bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::Deserialize;
use stagger_model::{FlushPoint, HistoryManifest};
use stagger_state::ReplicatedState;

use crate::format_1::{self, convert_value, decode_value};

/// The order of the fields is Raft's order of log entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct LogId {
    pub term: u64,
    pub leader_node_id: u64,
    pub index: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Membership {
    /// The node IDs of the voters. There are two sets during a membership change.
    pub voter_sets: Vec<BTreeSet<u64>>,
    pub addresses: BTreeMap<u64, String>,
}

#[derive(Deserialize)]
struct SnapshotFile {
    last_log_id: Option<LogId>,
    _membership_log_id: Option<LogId>,
    membership: Membership,
    _cluster_created_at: Option<format_1::Timestamp>,
    flush_point: u64,
    history: format_1::HistoryManifest,
    state: format_1::ReplicatedState,
}

/// The contents of a format 1 snapshot, in the current types.
#[derive(Default)]
pub struct ConvertedSnapshot {
    pub last_log_id: Option<LogId>,
    pub membership: Membership,
    pub flush_point: FlushPoint,
    pub history: HistoryManifest,
    pub state: ReplicatedState,
}

impl ConvertedSnapshot {
    pub fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        let body = bytes
            .split_last_chunk()
            .filter(|(body, checksum)| crc32fast::hash(body) == u32::from_le_bytes(**checksum));
        let (body, _) = body.ok_or_else(|| {
            let message = format!(
                "snapshot is corrupt (CRC-32 checksum mismatch over {} bytes)",
                bytes.len()
            );
            io::Error::new(io::ErrorKind::InvalidData, message)
        })?;
        let SnapshotFile { last_log_id, membership, flush_point, history, state, .. } =
            decode_value(body)?;
        Ok(Self {
            last_log_id,
            membership,
            flush_point: FlushPoint(flush_point),
            history: convert_value(history)?,
            state: convert_value(state)?,
        })
    }
}
