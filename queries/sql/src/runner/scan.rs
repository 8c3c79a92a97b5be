//! The scan protocol between a runner and the server, which responds with a table's file list and its unflushed rows.

use std::io;

use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stagger_history::scan::{HistoryDirectory, LostHistoryFile, ScanRequest, TableContents};
use stagger_history::{QuerySnapshot, TABLES};
use stagger_model::{HistoryFile, LostLaunchRange};

/// The serializable form of [`TableContents`].
#[derive(Serialize, Deserialize)]
pub(crate) struct ScanResponse {
    directory: HistoryDirectory,
    files: Vec<HistoryFile>,
    lost_files: Vec<LostHistoryFile>,
    /// The rows that are not in any file, in the Arrow IPC stream format.
    unflushed_rows: Bytes,
    lost_launches: Vec<LostLaunchRange>,
}

impl ScanResponse {
    pub fn from_snapshot(snapshot: &QuerySnapshot, request: &ScanRequest) -> io::Result<Self> {
        let table = TABLES[request.table_index];
        let layout = table.build_layout();
        let encode_rows = || {
            let mut writer =
                StreamWriter::try_new(Vec::new(), &layout.project_schema(&request.columns))?;
            table
                .scan_unflushed_rows(snapshot, request)
                .try_for_each(|batch| writer.write(&batch))?;
            writer.into_inner()
        };
        Ok(Self {
            directory: snapshot.get_directory().clone(),
            files: snapshot.fetch_table_files(layout.name)?,
            lost_files: snapshot.list_lost_files(layout.name),
            unflushed_rows: encode_rows().map_err(io::Error::other)?.into(),
            lost_launches: snapshot.list_lost_launches(),
        })
    }

    pub(super) fn decode_contents(self) -> Result<TableContents, ArrowError> {
        let Self { directory, files, lost_files, unflushed_rows, lost_launches } = self;
        let unflushed_batches =
            StreamReader::try_new(&*unflushed_rows, None)?.collect::<Result<_, _>>()?;
        Ok(TableContents { directory, files, lost_files, unflushed_batches, lost_launches })
    }
}
