//! The on-disk Raft log, implemented with the `raft-log` crate.

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::RwLock;
use raft_log::RaftLog;
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::codeq::{Decode, Encode, OffsetSize};
use stagger_model::format::{self, Decodable, Encodable};
use tokio::sync::oneshot;

use super::log_recovery::{LogRecovery, SyncMarker, discard_torn_write};
use super::{LogPosition, PayloadRecord, RaftTypes, VoteRecord};

/// The log is purged one chunk at a time, and the open chunk is cached in memory.
const CHUNK_BYTES: usize = 8 * 1024 * 1024;
const CHUNK_RECORDS: usize = 32 * 1024;
const READ_BUFFER_BYTES: usize = 256 * 1024;

/// Limits one message to a lagging follower, so that replication does not starve heartbeats.
const MAX_REPLICATION_BYTES: u64 = 1024 * 1024;

/// Encodes a value in Stagger's versioned format, prefixed by its length and the bitwise complement of the length.
///
/// Without the complement, a corrupt length would be treated as a torn final write, which truncates the rest of the log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LogRecord<T>(T);

impl<T: Encodable> Encode for LogRecord<T> {
    fn encode<W: Write>(&self, mut writer: W) -> io::Result<usize> {
        let bytes = format::encode_value(&self.0);
        let length = bytes.len() as u32;
        let header_bytes = length.encode(&mut writer)? + (!length).encode(&mut writer)?;
        writer.write_all(&bytes).map(|()| header_bytes + bytes.len())
    }
}

impl<T: Decodable> Decode for LogRecord<T> {
    fn decode<R: Read>(mut reader: R) -> io::Result<Self> {
        let length = u32::decode(&mut reader)?;
        if u32::decode(&mut reader)? != !length {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                format!(
                    "Raft log is corrupt (invalid record length {length}, which does not match its complement in the record header)"
                ),
            ));
        }
        let mut bytes = Vec::new();
        if reader.take(length.into()).read_to_end(&mut bytes)? < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Self(format::decode_value(&bytes)?))
    }
}

pub(super) struct FlushCallback(Box<dyn FnOnce(io::Result<()>) + Send>);

impl raft_log::Callback for FlushCallback {
    fn send(self, result: io::Result<()>) {
        (self.0)(result);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct LogStorageTypes;

impl raft_log::Types for LogStorageTypes {
    type LogId = LogRecord<LogPosition>;
    type LogPayload = LogRecord<PayloadRecord>;
    type Vote = LogRecord<VoteRecord>;
    type Callback = FlushCallback;
    type UserData = LogRecord<()>;

    fn log_index(log_id: &Self::LogId) -> u64 {
        log_id.0.index
    }

    fn payload_size(payload: &Self::LogPayload) -> u64 {
        match &payload.0 {
            PayloadRecord::Proposal(bytes) => bytes.len() as u64,
            _ => 0,
        }
    }
}

#[derive(Clone)]
pub(crate) struct LogStore(Arc<RwLock<RaftLog<LogStorageTypes>>>, Arc<SyncMarker>);

impl LogStore {
    /// Opens the log in `directory`. An incomplete final record is discarded. Any other corruption or truncation is an error.
    pub fn open_directory(directory: &Path) -> io::Result<(Self, LogRecovery)> {
        std::fs::create_dir_all(directory)?;
        let marker = SyncMarker::open_file(&Self::get_marker_path(directory))?;
        let recovery = discard_torn_write(directory, marker.read_offset()?)?;
        let mut config =
            raft_log::Config::new(directory.to_str().ok_or(io::ErrorKind::InvalidFilename)?);
        config.wal.flush_batch_wait = Some(Duration::ZERO);
        config.wal.chunk_max_size = Some(CHUNK_BYTES);
        config.wal.chunk_max_records = Some(CHUNK_RECORDS);
        config.wal.read_buffer_size = Some(READ_BUFFER_BYTES);
        config.log_cache_capacity = Some(CHUNK_BYTES);
        config.log_cache_max_items = Some(CHUNK_RECORDS);
        let log = Arc::new(RwLock::new(RaftLog::open(Arc::new(config))?));
        Ok((Self(log, Arc::new(marker)), recovery))
    }

    /// The marker is outside `directory`, so that it outlives the deletion of the log.
    pub fn get_marker_path(directory: &Path) -> PathBuf {
        directory.with_extension("synced")
    }

    pub fn has_purged_entries(&self) -> bool {
        self.0.read().log_state().purged().is_some()
    }

    /// Returns a callback that records the sync of `last_record` in the marker, and then calls `acknowledge`.
    fn create_callback(
        &self,
        last_record: raft_log::Segment,
        acknowledge: impl FnOnce(io::Result<()>) + Send + 'static,
    ) -> Option<FlushCallback> {
        let (marker, offset) = (self.1.clone(), last_record.offset().0);
        Some(FlushCallback(Box::new(move |sync_result| {
            acknowledge(sync_result.and_then(|()| marker.write_offset(offset)))
        })))
    }

    fn read_entries(
        &self,
        start: u64,
        end: u64,
        max_bytes: u64,
    ) -> io::Result<Vec<EntryOf<RaftTypes>>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for record in self.0.read().read(start, end.max(start)) {
            let (log_id, payload) = record?;
            bytes += <LogStorageTypes as raft_log::Types>::payload_size(&payload);
            entries.push(openraft::Entry { log_id: log_id.0.into(), payload: payload.0.into() });
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }
}

impl RaftLogReader<RaftTypes> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<RaftTypes>>> {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index + 1,
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read_entries(start, end, u64::MAX)
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<RaftTypes>>> {
        self.read_entries(start, end, MAX_REPLICATION_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<RaftTypes>>> {
        Ok(self.0.read().log_state().vote().map(|vote| vote.0.into()))
    }
}

impl RaftLogStorage<RaftTypes> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<RaftTypes>> {
        let log = self.0.read();
        let last_purged_log_id = log.log_state().purged().map(|id| id.0.into());
        Ok(LogState {
            last_purged_log_id,
            last_log_id: log.log_state().last().map(|id| id.0.into()),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<RaftTypes>) -> io::Result<()> {
        let (sender, receiver) = oneshot::channel();
        {
            let mut log = self.0.write();
            let last_record = log.save_vote(LogRecord((*vote).into()))?;
            log.flush(true, self.create_callback(last_record, |result| drop(sender.send(result))))?;
        }
        receiver.await.map_err(io::Error::other)?
    }

    async fn append<I: IntoIterator<Item = EntryOf<RaftTypes>> + Send>(
        &mut self,
        entries: I,
        callback: IOFlushed<RaftTypes>,
    ) -> io::Result<()> {
        let mut log = self.0.write();
        let last_record = log.append(
            entries
                .into_iter()
                .map(|entry| (LogRecord(entry.log_id.into()), LogRecord(entry.payload.into()))),
        )?;
        log.flush(true, self.create_callback(last_record, |result| callback.io_completed(result)))
    }

    async fn truncate_after(
        &mut self,
        last_retained_id: Option<LogIdOf<RaftTypes>>,
    ) -> io::Result<()> {
        let mut log = self.0.write();
        if log.log_state().last().map(|id| id.0.index) > last_retained_id.map(|id| id.index) {
            log.truncate(last_retained_id.map_or(0, |id| id.index + 1))?;
        }
        Ok(())
    }

    async fn purge(&mut self, last_purged_id: LogIdOf<RaftTypes>) -> io::Result<()> {
        let mut log = self.0.write();
        log.purge(LogRecord(last_purged_id.into()))?;
        log.flush(true, None)
    }
}
