//! Reads the Raft log, which the `raft-log` crate wrote.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use raft_log::RaftLog;
use raft_log::codeq::{Decode, Encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::format_1::decode_value;
use crate::{LogId, Membership};

#[derive(Clone, Debug, Deserialize)]
pub(crate) enum EntryPayload {
    Blank,
    Proposal(Vec<u8>),
    Membership(Membership),
}

/// A value with its bytes, which `raft-log` copies when it starts a new file. The bytes follow their length and its complement.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogRecord<T> {
    pub value: T,
    bytes: Vec<u8>,
}

impl<T> Encode for LogRecord<T> {
    fn encode<W: Write>(&self, mut writer: W) -> io::Result<usize> {
        let length = self.bytes.len() as u32;
        let header_bytes = length.encode(&mut writer)? + (!length).encode(&mut writer)?;
        writer.write_all(&self.bytes).map(|()| header_bytes + self.bytes.len())
    }
}

impl<T: DeserializeOwned> Decode for LogRecord<T> {
    fn decode<R: Read>(mut reader: R) -> io::Result<Self> {
        let (length, mut bytes) = (u32::decode(&mut reader)?, Vec::new());
        if u32::decode(&mut reader)? != !length {
            let message = format!("Raft log is corrupt (invalid record length {length})");
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        if reader.take(length.into()).read_to_end(&mut bytes)? < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Self { value: decode_value(&bytes)?, bytes })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogTypes;

impl raft_log::Types for LogTypes {
    type LogId = LogRecord<LogId>;
    type LogPayload = LogRecord<EntryPayload>;
    /// The term, the leader's node ID, and whether the vote is committed.
    type Vote = LogRecord<(u64, u64, bool)>;
    type Callback = SyncSender<io::Result<()>>;
    type UserData = LogRecord<()>;

    fn log_index(log_id: &Self::LogId) -> u64 {
        log_id.value.index
    }

    fn payload_size(payload: &Self::LogPayload) -> u64 {
        payload.bytes.len() as u64
    }
}

/// Opens the log as version 0.1.0 would, which discards a torn final record.
pub(crate) fn open_log(directory: &Path) -> io::Result<RaftLog<LogTypes>> {
    let directory = directory.to_str().ok_or(io::ErrorKind::InvalidFilename)?;
    RaftLog::open(Arc::new(raft_log::Config::new(directory)))
}
