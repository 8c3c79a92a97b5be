use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HistoryEvent, OpenRowSource, Timestamp};

/// A position in the Raft log at which every replica closes its history files, in milliseconds since the Unix epoch.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Encode,
    Decode,
)]
#[schemars(rename = "Cut")]
#[cbor(transparent)]
pub struct FlushPoint(#[n(0)] pub u64);

impl FlushPoint {
    pub fn to_timestamp(self) -> Timestamp {
        Timestamp::from_micros(0) + Duration::from_millis(self.0)
    }
}

/// A file with one table's rows from flush point `first` to flush point `last`.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Encode, Decode,
)]
pub struct HistoryFile {
    #[n(0)]
    pub table: String,
    #[n(1)]
    pub first: FlushPoint,
    #[n(2)]
    pub last: FlushPoint,
    #[n(3)]
    pub crc32: u32,
    #[n(4)]
    pub bytes: u64,
}

impl HistoryFile {
    /// Returns the file name. It includes `crc32`, so files with different contents have different names.
    pub fn get_file_name(&self) -> String {
        format!("{:014}-{:014}-{:08x}.arrow", self.first.0, self.last.0, self.crc32)
    }

    /// Returns the path relative to the history directory.
    pub fn get_relative_path(&self) -> String {
        format!("{}/{}", self.table, self.get_file_name())
    }

    pub fn from_path(path: &str, bytes: u64) -> Option<Self> {
        let (table, name) = path.strip_suffix(".arrow")?.split_once('/')?;
        let [first, last, crc32] = name.split('-').collect::<Vec<_>>().try_into().ok()?;
        Some(Self {
            table: table.into(),
            first: FlushPoint(first.parse().ok()?),
            last: FlushPoint(last.parse().ok()?),
            crc32: u32::from_str_radix(crc32, 16).ok()?,
            bytes,
        })
    }

    pub fn overlaps_file(&self, other: &Self) -> bool {
        self.table == other.table && self.first <= other.last && other.first <= self.last
    }

    /// Returns whether this file contains every row of `other`.
    pub fn covers_file(&self, other: &Self) -> bool {
        self.table == other.table && self.first <= other.first && other.last <= self.last
    }
}

/// Lists the history files up to a flush point. Each row is in exactly one file.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct HistoryManifest {
    /// The history files, sorted by `table` and then by `first`.
    #[n(0)]
    pub files: Vec<HistoryFile>,
    /// Rows up to this flush point may have been deleted. All later rows are retained.
    #[n(1)]
    pub expired_through: Option<FlushPoint>,
    /// A merge never spans a lost file, so every file contains all rows of the flush point range in its name.
    #[n(2)]
    pub lost_files: Vec<HistoryFile>,
}

impl HistoryManifest {
    pub fn get_total_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// Inserts `file` and removes the files that it covers.
    pub fn insert_file(&mut self, file: HistoryFile) {
        self.files.retain(|existing_file| !file.covers_file(existing_file));
        self.lost_files.retain(|lost_file| !file.covers_file(lost_file));
        self.files.insert(self.files.partition_point(|existing_file| *existing_file < file), file);
    }
}

/// The oldest files are deleted when either `max_age` or `max_bytes` is exceeded.
#[derive(Clone, Copy, Debug)]
pub struct RetentionPolicy {
    pub max_age: Duration,
    pub max_bytes: u64,
}

impl RetentionPolicy {
    pub const UNLIMITED: Self = Self { max_age: Duration::MAX, max_bytes: u64::MAX };
}

/// Stores the events that a replica derives from the Raft log.
pub trait HistoryStore: Send + Sync {
    /// Returns an error after any history file write has failed, which stops the server.
    fn record_events(&self, events: &[HistoryEvent]) -> io::Result<()>;

    /// Starts writing the events recorded since the previous flush point, and also `jobs` if it is `Some`.
    fn start_flush(&self, flush_point: FlushPoint, jobs: Option<Arc<dyn OpenRowSource>>);

    /// Returns the manifest at the latest flush point that is on disk.
    fn get_manifest(&self) -> Arc<HistoryManifest>;

    /// Blocks until all rows up to `flush_point` are on disk.
    fn wait_for_manifest(&self, flush_point: FlushPoint) -> io::Result<Arc<HistoryManifest>>;

    /// Records that the snapshot at `flush_point` is on disk, so a restart does not need files that only older snapshots list.
    fn mark_snapshot_saved(&self, flush_point: FlushPoint);

    /// Discards the current contents and uses the files in a snapshot's `manifest` as the complete history.
    fn reset_to_manifest(
        &self,
        flush_point: FlushPoint,
        manifest: HistoryManifest,
    ) -> io::Result<()>;

    /// Removes `lost_file` from the manifest's files, and adds `covering_file` if it is `Some`.
    fn replace_lost_file(&self, lost_file: &HistoryFile, covering_file: Option<HistoryFile>);

    fn open_file(&self, file: &HistoryFile) -> io::Result<File>;

    /// Stores a fetched copy of `file` before a manifest references it.
    fn store_file(&self, file: &HistoryFile, bytes: &[u8]) -> io::Result<()>;
}
