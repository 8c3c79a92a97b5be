//! Distinguishes a torn final write, which is discarded, from the loss of acknowledged records.
//!
//! The log's files cannot show that their end is missing. A separate file therefore records how much of the log has been synced.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use raft_log::RaftLogRecord;
use raft_log::codeq::Decode;

use super::log::LogStorageTypes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LogRecovery {
    /// The log has every record that is known to have been synced.
    Complete,
    /// A power failure has this result on a disk that acknowledges a sync early. It is reported instead of rejected,
    /// because the alternative for a single server is a restore, which loses more.
    LastSyncedRecordLost,
}

/// The file that stores the start offset of the last synced record, followed by the bitwise complement of that offset.
///
/// It is written after the log's sync, and is not synced itself. After a power failure it is therefore only a lower bound.
pub(super) struct SyncMarker(File);

impl SyncMarker {
    pub fn open_file(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).create(true).truncate(false).open(path).map(Self)
    }

    /// Returns 0 if the file is new, or if its contents did not reach the disk.
    pub fn read_offset(&self) -> io::Result<u64> {
        let mut words = [[0; 8]; 2];
        self.0.read_at(words.as_flattened_mut(), 0)?;
        let [offset, complement] = words.map(u64::from_be_bytes);
        Ok(if offset == !complement { offset } else { 0 })
    }

    pub fn write_offset(&self, offset: u64) -> io::Result<()> {
        self.0.write_all_at([offset, !offset].map(u64::to_be_bytes).as_flattened(), 0)
    }
}

/// Removes an incomplete last record from the log in `directory`. Returns an error, and modifies no file, if the last
/// chunk is corrupt or its complete records end before `synced_offset`. `RaftLog::open` verifies the other chunks.
pub(super) fn discard_torn_write(directory: &Path, synced_offset: u64) -> io::Result<LogRecovery> {
    let (mut torn_chunks, mut end_offset) = (Vec::new(), 0);
    // A chunk's file is created before the previous chunk is synced, so a torn write can span files.
    for (chunk_offset, path) in list_chunks(directory)?.into_iter().rev() {
        let bytes = fs::read(&path)?;
        let complete_bytes = count_complete_bytes(&bytes)?;
        if complete_bytes < bytes.len() {
            torn_chunks.push((path, complete_bytes as u64));
        }
        if complete_bytes > 0 {
            end_offset = chunk_offset + complete_bytes as u64;
            break;
        }
    }
    if end_offset < synced_offset {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!(
                "the Raft log is truncated or missing: it ends at byte {end_offset}, but at least {synced_offset} bytes were synced"
            ),
        ));
    }
    for (path, length) in torn_chunks {
        tracing::warn!("discarding the incomplete record at byte {length} of {}", path.display());
        let file = File::options().write(true).open(path)?;
        file.set_len(length).and_then(|()| file.sync_all())?;
    }
    // Offset 0 has the record that the log is created with, so it means that no sync is recorded.
    let is_record_lost = synced_offset > 0 && end_offset == synced_offset;
    Ok(if is_record_lost { LogRecovery::LastSyncedRecordLost } else { LogRecovery::Complete })
}

/// Lists each chunk's offset in the log and its path, in log order.
fn list_chunks(directory: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut chunks = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let file_name = entry.file_name();
        if let Ok(offset) =
            raft_log::chunked_wal::Config::parse_chunk_file_name(&file_name.to_string_lossy())
        {
            chunks.push((offset, entry.path()));
        }
    }
    chunks.sort();
    Ok(chunks)
}

/// Returns the size of the complete records in `chunk`. The rest must be a prefix of one record, followed only by zeros.
fn count_complete_bytes(chunk: &[u8]) -> io::Result<usize> {
    let skip_record = |bytes: &mut &[u8]| RaftLogRecord::<LogStorageTypes>::decode(bytes).map(drop);
    let (mut tail, mut reader) = (chunk, chunk);
    while skip_record(&mut reader).is_ok() {
        tail = reader;
    }
    let unpadded_length = tail.iter().rposition(|&byte| byte != 0).map_or(0, |index| index + 1);
    match skip_record(&mut &tail[..unpadded_length]) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(chunk.len() - tail.len()),
    }
}

#[cfg(test)]
mod tests {
    use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
    use tempfile::TempDir;

    use super::*;
    use crate::raft::{LogPosition, LogStore, PayloadRecord};

    struct LogFixture {
        directory: TempDir,
        chunk_path: PathBuf,
        bytes: Vec<u8>,
        last_record_offset: usize,
    }

    impl LogFixture {
        /// Creates a log with the entries 0, 1 and 2.
        async fn create_log() -> Self {
            let directory = TempDir::new().unwrap();
            let (mut log, recovery) =
                LogStore::open_directory(&directory.path().join("log")).unwrap();
            assert_eq!(recovery, LogRecovery::Complete);
            let (_, chunk_path) = list_chunks(&directory.path().join("log")).unwrap().remove(0);
            let mut last_record_offset = 0;
            for index in 0..3 {
                last_record_offset = fs::read(&chunk_path).unwrap().len();
                let entry = openraft::Entry {
                    log_id: LogPosition { term: 1, leader: 1.into(), index }.into(),
                    payload: PayloadRecord::Proposal("payload".into()).into(),
                };
                log.blocking_append([entry]).await.unwrap();
            }
            Self {
                directory,
                bytes: fs::read(&chunk_path).unwrap(),
                chunk_path,
                last_record_offset,
            }
        }

        /// Opens the log with the contents `bytes`, and returns the index of its last entry and the result of its recovery.
        async fn read_last_index(&self, bytes: &[u8]) -> io::Result<(u64, LogRecovery)> {
            fs::write(&self.chunk_path, bytes).unwrap();
            let open_result = LogStore::open_directory(&self.directory.path().join("log"));
            if open_result.is_err() {
                assert_eq!(fs::read(&self.chunk_path).unwrap(), bytes);
            }
            let (mut log, recovery) = open_result?;
            Ok((log.get_log_state().await?.last_log_id.unwrap().index, recovery))
        }
    }

    #[tokio::test]
    async fn discards_only_last_record_if_log_is_truncated_or_zero_padded() {
        let log = LogFixture::create_log().await;
        assert_eq!(log.read_last_index(&log.bytes).await.unwrap(), (2, LogRecovery::Complete));
        for length in 0..log.bytes.len() {
            for padded_length in [length, log.bytes.len(), 4_096] {
                let mut bytes = log.bytes[..length].to_vec();
                bytes.resize(padded_length, 0);
                let result = log.read_last_index(&bytes).await;
                if length >= log.last_record_offset {
                    let expected = (1, LogRecovery::LastSyncedRecordLost);
                    assert_eq!(result.unwrap(), expected, "length {length}");
                } else {
                    assert!(result.unwrap_err().to_string().contains("truncated or missing"));
                }
            }
        }
    }

    #[tokio::test]
    async fn reports_no_loss_for_torn_write_that_was_not_synced() {
        let log = LogFixture::create_log().await;
        let record = &log.bytes[log.last_record_offset..];
        for length in 0..record.len() {
            for padding in [&[][..], &[0; 4_096]] {
                let bytes = [&log.bytes, &record[..length], padding].concat();
                assert_eq!(log.read_last_index(&bytes).await.unwrap(), (2, LogRecovery::Complete));
            }
        }
    }

    #[tokio::test]
    async fn rejects_corruption_of_any_byte() {
        let log = LogFixture::create_log().await;
        for offset in 0..log.bytes.len() {
            let mut bytes = log.bytes.clone();
            bytes[offset] = bytes[offset].checked_add(1).unwrap_or(1);
            assert!(log.read_last_index(&bytes).await.is_err(), "offset {offset}");
        }
    }

    #[tokio::test]
    async fn discards_torn_write_before_empty_chunk() {
        let log = LogFixture::create_log().await;
        let next_chunk_id = raft_log::ChunkId(log.bytes.len() as u64);
        let next_name = raft_log::chunked_wal::Config::chunk_file_name(next_chunk_id);
        fs::write(log.chunk_path.with_file_name(next_name), []).unwrap();
        let bytes = [&log.bytes[..log.bytes.len() - 20], &[0; 20]].concat();
        assert_eq!(log.read_last_index(&bytes).await.unwrap().0, 1);
    }
}
