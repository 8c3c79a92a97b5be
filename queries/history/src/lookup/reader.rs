//! Runs lookups on a snapshot, and retries them after repairing damaged files.

use std::sync::{Arc, OnceLock};

use arrow::error::ArrowError;
use stagger_model::TeamScope;
use stagger_model::lookup::LookupError;

use crate::files::FileIntegrityError;
use crate::repair::{FileRepairer, UNREPAIRABLE_MESSAGE};
use crate::scan::{self, LostHistoryFile, ScanRequest, ScanSource, TableContents};
use crate::snapshot::QuerySnapshot;
use crate::tables::TABLES;

/// Looks up the rows of one snapshot. Its methods block on file reads.
pub struct HistoryReader<'a> {
    pub(super) snapshot: &'a QuerySnapshot,
    scope: TeamScope,
    /// The first damaged file that a lookup encountered. It is recorded here because the caller's error type is opaque.
    damaged_file: OnceLock<FileIntegrityError>,
}

impl<'a> HistoryReader<'a> {
    /// If `team` is `Some`, every table except `pools` is restricted to that team's rows.
    pub fn new(snapshot: &'a QuerySnapshot, scope: impl Into<TeamScope>) -> Self {
        Self { snapshot, scope: scope.into(), damaged_file: OnceLock::new() }
    }

    pub(super) fn record_error(&self, error: ArrowError) -> LookupError {
        let Some(damaged_file) = FileIntegrityError::from_error(&error) else {
            return LookupError::Unavailable(error.to_string());
        };
        let damage = damaged_file.describe_integrity_error().into();
        self.damaged_file.get_or_init(|| damaged_file.clone());
        LookupError::DamagedFile { file: damaged_file.file, damage }
    }

    /// Calls `read`, and converts an `ArrowError` to a `LookupError`.
    pub(super) fn read_rows<T>(
        &self,
        read: impl FnOnce() -> scan::Result<T>,
    ) -> Result<T, LookupError> {
        read().map_err(|error| self.record_error(error))
    }
}

impl ScanSource for HistoryReader<'_> {
    fn get_scope(&self) -> TeamScope {
        self.scope.clone()
    }

    fn fetch_table(&self, request: ScanRequest) -> scan::Result<TableContents> {
        let table = TABLES[request.table_index];
        Ok(TableContents {
            directory: self.snapshot.directory.clone(),
            files: self.snapshot.fetch_table_files(table.get_name())?,
            lost_files: self.snapshot.list_lost_files(table.get_name()),
            unflushed_batches: table.scan_unflushed_rows(self.snapshot, &request).collect(),
            lost_launches: self.snapshot.list_lost_launches(),
        })
    }

    /// A planner checks the manifest for the history that it needs. Other lookups return the rows that remain.
    fn try_omit_lost_file(&self, lost_file: &LostHistoryFile) -> bool {
        if let Some(record) = &self.snapshot.omitted_file {
            record.get_or_init(|| lost_file.file.clone());
        }
        true
    }
}

impl QuerySnapshot {
    /// Calls `lookup` on a blocking thread. If it fails on a damaged file, repairs the file and calls `lookup` again.
    pub async fn run_lookup<T, E>(
        self,
        scope: impl Into<TeamScope>,
        mut lookup: impl Fn(&HistoryReader) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<LookupError> + Send + 'static,
    {
        let (snapshot, scope) = (Arc::new(self), scope.into());
        let mut repairer = FileRepairer::from_snapshot(&snapshot);
        loop {
            let (snapshot, scope) = (snapshot.clone(), scope.clone());
            let task = tokio::task::spawn_blocking(move || {
                let reader = HistoryReader::new(&snapshot, scope);
                (lookup(&reader), reader.damaged_file.into_inner(), lookup)
            });
            let (result, damaged_file);
            (result, damaged_file, lookup) =
                task.await.map_err(|error| LookupError::Unavailable(error.to_string()))?;
            let (Err(_), Some(damaged_file), Some(repairer)) =
                (&result, damaged_file, &mut repairer)
            else {
                return result;
            };
            if !repairer.repair_file(&damaged_file.file).await {
                let damage = format!(
                    "{}, and {UNREPAIRABLE_MESSAGE}",
                    damaged_file.describe_integrity_error()
                );
                return Err(LookupError::DamagedFile { file: damaged_file.file, damage }.into());
            }
        }
    }
}
