//! The data that one query or lookup reads: history files, unflushed events and open rows.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use imbl::Vector;
use stagger_model::blob::BlobKey;
use stagger_model::{HistoryEvent, HistoryFile, HistoryManifest, LostLaunchRange, OpenRowSource};

use crate::files::HistoryDirectory;
use crate::scan::LostHistoryFile;

/// Downloads files into a query snapshot's directory immediately before they are read.
pub type FetchCallback = Box<dyn Fn(&[HistoryFile]) -> io::Result<()> + Send + Sync>;

/// Replaces a missing or corrupt file with a valid copy. Returns whether a valid copy was found.
pub type RepairCallback = Box<dyn Fn(HistoryFile) -> BoxFuture<'static, bool> + Send + Sync>;

/// Reads a blob. It may block, because lookups run on blocking threads.
pub type BlobCallback = Box<dyn Fn(BlobKey) -> Result<bytes::Bytes, String> + Send + Sync>;

/// Receives the first lost file that may have had rows for a lookup.
pub type OmittedFileRecord = Arc<OnceLock<HistoryFile>>;

/// An immutable snapshot of all data that one query can read, taken at one log index.
pub struct QuerySnapshot {
    pub(crate) open_rows: Arc<dyn OpenRowSource>,
    pub(crate) directory: HistoryDirectory,
    pub(crate) manifest: Arc<HistoryManifest>,
    pub(crate) unflushed_events: Vec<Vector<HistoryEvent>>,
    pub(crate) fetch: Option<FetchCallback>,
    pub(crate) repair: Option<RepairCallback>,
    pub(crate) read_blob: Option<BlobCallback>,
    pub(crate) omitted_file: Option<OmittedFileRecord>,
}

impl QuerySnapshot {
    /// Creates a snapshot of history files that are not managed by a server.
    pub fn from_files(
        directory: PathBuf,
        manifest: HistoryManifest,
        open_rows: Arc<dyn OpenRowSource>,
        fetch: Option<FetchCallback>,
    ) -> Self {
        Self {
            open_rows,
            // Downloaded files are in a temporary directory.
            directory: if fetch.is_some() {
                HistoryDirectory::new(directory)
            } else {
                HistoryDirectory::new_read_only(directory)
            },
            manifest: manifest.into(),
            unflushed_events: Vec::new(),
            fetch,
            repair: None,
            read_blob: None,
            omitted_file: None,
        }
    }

    pub fn with_omitted_file_record(self, omitted_file: Option<OmittedFileRecord>) -> Self {
        Self { omitted_file, ..self }
    }

    pub fn with_blob_reader(self, read_blob: BlobCallback) -> Self {
        Self { read_blob: Some(read_blob), ..self }
    }

    pub fn get_directory(&self) -> &HistoryDirectory {
        &self.directory
    }

    /// Lists the files of `table`, oldest first, after downloading those that are not local.
    pub fn fetch_table_files(&self, table: &str) -> io::Result<Vec<HistoryFile>> {
        let files: Vec<_> =
            self.manifest.files.iter().filter(|file| file.table == table).cloned().collect();
        self.fetch.as_ref().map(|fetch| fetch(&files)).transpose()?;
        Ok(files)
    }

    pub fn list_lost_files(&self, table: &str) -> Vec<LostHistoryFile> {
        LostHistoryFile::list_table_files(&self.manifest, table)
    }

    pub fn list_lost_launches(&self) -> Vec<LostLaunchRange> {
        self.open_rows.list_lost_launches().into()
    }

    pub(crate) fn list_unflushed_events(&self) -> impl Iterator<Item = &HistoryEvent> {
        self.unflushed_events.iter().flatten()
    }
}
