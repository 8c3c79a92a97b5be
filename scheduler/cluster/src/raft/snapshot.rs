//! The snapshot file: the cluster version, a length-prefixed header, the state, the state's digest, and a CRC-32 of all these bytes.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};

use minicbor::{Decode, Encode};
use openraft::StoredMembership;
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use stagger_migration::{ConvertedSnapshot, is_format_1};
use stagger_model::blob::BlobKey;
use stagger_model::format::{self, DecodeError};
use stagger_model::{FlushPoint, HistoryManifest, Timestamp};
use stagger_state::{ReplicatedState, StateDigest};
use stagger_system::SYNC_CHUNK_BYTES;
use xxhash_rust::xxh3::Xxh3;

use super::{LogPosition, MembershipRecord, RaftTypes};

#[derive(Clone, Debug, Default, Encode, Decode)]
pub(crate) struct SnapshotHeader {
    #[n(0)]
    pub last_position: Option<LogPosition>,
    /// The position of the entry that set `membership`.
    #[n(1)]
    pub membership_position: Option<LogPosition>,
    #[n(2)]
    pub membership: MembershipRecord,
    #[n(3)]
    pub cluster_created_at: Option<Timestamp>,
    #[n(4)]
    pub flush_point: FlushPoint,
    /// The manifest of all history up to `flush_point`.
    #[n(5)]
    pub history: HistoryManifest,
    /// The stored blobs of the state, so that a backup need not decode the state.
    #[cbor(n(6), default)]
    pub blobs: Vec<BlobKey>,
}

impl SnapshotHeader {
    /// Reads only the header, and does not verify the checksum.
    pub fn from_reader(mut reader: impl Read) -> io::Result<Self> {
        let mut version = [0];
        reader.read_exact(&mut version)?;
        format::validate_version(version[0]).map_err(DecodeError::from)?;
        Ok(format::decode_value(&format::read_frame(reader)?)?)
    }

    /// Decodes the header of a snapshot of any released format.
    pub fn from_archived_bytes(bytes: &[u8]) -> io::Result<Self> {
        if is_format_1(bytes) {
            return Ok(StateMachineSnapshot::from_archived_bytes(bytes)?.header);
        }
        SnapshotChecksum::verify_bytes(bytes).and_then(|()| Self::from_reader(bytes))
    }

    pub fn build_metadata(&self) -> SnapshotMetaOf<RaftTypes> {
        let membership_log_id = self.membership_position.map(Into::into);
        SnapshotMetaOf::<RaftTypes> {
            last_log_id: self.last_position.map(Into::into),
            last_membership: StoredMembership::new(
                membership_log_id,
                self.membership.clone().into(),
            ),
        }
    }

    /// Reads the header of `file`, and returns it with the rewound file as openraft's snapshot type.
    pub fn open_raft_snapshot(mut file: File) -> io::Result<(Self, SnapshotOf<RaftTypes, File>)> {
        file.rewind()?;
        let header = Self::from_reader(&file)?;
        file.rewind()?;
        let meta = header.build_metadata();
        Ok((header, openraft::Snapshot { meta, snapshot: file }))
    }

    fn create_digest(&self, hash: u64) -> StateDigest {
        StateDigest { log_index: self.last_position.map_or(0, |position| position.index), hash }
    }
}

pub(crate) struct StateMachineSnapshot {
    pub header: SnapshotHeader,
    pub state: ReplicatedState,
}

impl StateMachineSnapshot {
    pub fn from_bytes(bytes: &[u8]) -> io::Result<(Self, StateDigest)> {
        SnapshotChecksum::verify_bytes(bytes)?;
        let mut remaining_bytes = &bytes[..bytes.len() - size_of::<u32>()];
        let header = SnapshotHeader::from_reader(&mut remaining_bytes)?;
        let (state, hash) =
            remaining_bytes.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let digest = header.create_digest(u64::from_le_bytes(*hash));
        Ok((Self { header, state: format::decode_value(state)? }, digest))
    }

    /// Decodes a snapshot of any released format.
    pub fn from_archived_bytes(bytes: &[u8]) -> io::Result<Self> {
        if is_format_1(bytes) {
            ConvertedSnapshot::from_bytes(bytes).map(Self::from)
        } else {
            Self::from_bytes(bytes).map(|(snapshot, _)| snapshot)
        }
    }

    /// Writes and syncs the snapshot in chunks, so that neither allocation nor disk I/O blocks the Raft log for long.
    pub fn write_snapshot_to_file(&self, mut file: &File) -> io::Result<StateDigest> {
        let version = self.state.cluster_version.0;
        let mut prefix = vec![version];
        format::write_frame(&mut prefix, &format::encode_value(&self.header))?;
        file.write_all(&prefix)?;

        let mut writer =
            StateWriter { file, checksum: crc32fast::Hasher::new(), digest: Xxh3::new() };
        writer.checksum.update(&prefix);
        let mut buffer = BufWriter::with_capacity(SYNC_CHUNK_BYTES, writer);
        format::encode_value_to_writer(&mut buffer, version, &self.state)?;
        let StateWriter { mut checksum, digest, .. } =
            buffer.into_inner().map_err(io::IntoInnerError::into_error)?;

        let hash_bytes = digest.digest().to_le_bytes();
        checksum.update(&hash_bytes);
        file.write_all(&[&hash_bytes[..], &checksum.finalize().to_le_bytes()].concat())?;
        Ok(self.header.create_digest(digest.digest()))
    }
}

impl From<ConvertedSnapshot> for StateMachineSnapshot {
    fn from(snapshot: ConvertedSnapshot) -> Self {
        let ConvertedSnapshot { last_log_id, membership, flush_point, history, state } = snapshot;
        let last_position = last_log_id.map(|id| LogPosition {
            term: id.term,
            leader: id.leader_node_id.into(),
            index: id.index,
        });
        let voter_sets = membership.voter_sets.into_iter();
        let membership = MembershipRecord {
            voter_sets: voter_sets
                .map(|voters| voters.into_iter().map(Into::into).collect())
                .collect(),
            addresses: membership
                .addresses
                .into_iter()
                .map(|(id, address)| (id.into(), address))
                .collect(),
        };
        let header = SnapshotHeader {
            last_position,
            membership_position: last_position,
            membership,
            cluster_created_at: state.first_entry_at,
            flush_point,
            history,
            blobs: Vec::new(),
        };
        Self { header, state }
    }
}

struct StateWriter<'a> {
    file: &'a File,
    checksum: crc32fast::Hasher,
    digest: Xxh3,
}

impl Write for StateWriter<'_> {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        self.checksum.update(chunk);
        self.digest.update(chunk);
        self.file.write_all(chunk).and_then(|()| self.file.sync_data()).map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Verifies a snapshot that arrives in chunks.
#[derive(Default)]
pub(crate) struct SnapshotChecksum {
    hasher: crc32fast::Hasher,
    byte_count: u64,
}

impl SnapshotChecksum {
    /// The CRC-32 of any bytes that are followed by their own little-endian CRC-32.
    pub const CRC_RESIDUE: u32 = 0x2144_DF1C;

    fn verify_bytes(bytes: &[u8]) -> io::Result<()> {
        let mut checksum = Self::default();
        checksum.add_chunk(bytes);
        checksum.verify_snapshot()
    }

    pub fn add_chunk(&mut self, chunk: &[u8]) {
        self.hasher.update(chunk);
        self.byte_count += chunk.len() as u64;
    }

    pub fn verify_snapshot(self) -> io::Result<()> {
        let Self { hasher, byte_count } = self;
        (hasher.finalize() == Self::CRC_RESIDUE && byte_count >= size_of::<u32>() as u64)
            .ok_or_else(|| {
                let message = format!(
                    "snapshot is corrupt (CRC-32 checksum mismatch over {byte_count} bytes)"
                );
                io::Error::new(io::ErrorKind::InvalidData, message)
            })
    }
}
