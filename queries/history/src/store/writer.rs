//! The writer thread, which flushes events to files, merges files, and deletes unreferenced files.
//!
//! A file is committed only when a snapshot references it. After a crash at any step, all files of the last snapshot still
//! exist, and log replay recreates the later files.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::error::ArrowError;
use imbl::Vector;
use stagger_model::{FlushPoint, HistoryEvent, HistoryFile, HistoryManifest, OpenRowSource};

use super::{SharedHistory, compaction};
use crate::column::TableLayout;
use crate::files::{self, HistoryDirectory};
use crate::tables::{JOBS, TABLES};

/// The delay before a retired file is deleted, so that a backup or a lagging peer can finish copying it.
const DELETION_GRACE_PERIOD: Duration =
    if cfg!(test) { Duration::ZERO } else { Duration::from_secs(600) };

pub(super) struct FlushRequest {
    pub flush_point: FlushPoint,
    pub events: Vector<HistoryEvent>,
    pub jobs: Option<Arc<dyn OpenRowSource>>,
}

/// Maps each hidden file to the time at which it was hidden or last referenced.
#[derive(Default)]
pub(super) struct UnreferencedFileTimes(BTreeMap<HistoryFile, Instant>);

impl UnreferencedFileTimes {
    pub fn mark_file_obsolete(
        &mut self,
        directory: &HistoryDirectory,
        file: HistoryFile,
    ) -> io::Result<()> {
        directory.hide_file(&file)?;
        self.0.insert(file, Instant::now());
        Ok(())
    }
}

impl SharedHistory {
    pub(super) fn handle_flush_request(&self, request: &FlushRequest) {
        let mut retired_files = self.retired_files.lock();
        // A reset discards pending flushes, because the snapshot's manifest supersedes them.
        if self
            .state
            .lock()
            .pending_flushes
            .front()
            .is_some_and(|&(flush_point, _)| flush_point == request.flush_point)
            && let Err(error) = self.flush_events(request, &mut retired_files)
        {
            let message =
                format!("cannot write history in {}: {error}", self.directory.get_path().display());
            self.state.lock().write_error = Some(message);
        }
        self.flush_completed.notify_all();
    }

    fn flush_events(
        &self,
        request: &FlushRequest,
        retired_files: &mut UnreferencedFileTimes,
    ) -> Result<(), ArrowError> {
        if let Some(open_rows) = &request.jobs {
            let layout = JOBS.table.build_layout();
            let batches =
                JOBS.table.build_batches(open_rows.iter_jobs(None), layout.list_column_indices());
            self.directory
                .write_jobs_file(&files::encode_batches_without_index(&layout, batches)?)?;
        }
        let mut manifest =
            HistoryManifest::clone(&self.state.lock().get_manifest_at(request.flush_point));
        let mut candidate_files = manifest.files.clone();
        for table in TABLES {
            let (layout, batches) = (
                table.build_layout(),
                table.build_finalized_batches(&request.events).collect::<Vec<_>>(),
            );
            if !batches.is_empty() {
                let file = self.write_file(
                    &layout,
                    request.flush_point,
                    request.flush_point,
                    &files::encode_batches(&layout, &batches)?,
                )?;
                candidate_files.push(file.clone());
                manifest.insert_file(file);
            }
            if let Some(merged_file) = self.merge_table_files(
                &manifest,
                layout.into(),
                request.flush_point,
                retired_files,
            )? {
                candidate_files.push(merged_file.clone());
                manifest.insert_file(merged_file);
            }
        }
        compaction::expire_files(&mut manifest, self.retention, request.flush_point);
        candidate_files.retain(|file| manifest.files.binary_search(file).is_err());
        candidate_files
            .into_iter()
            .try_for_each(|file| retired_files.mark_file_obsolete(&self.directory, file))?;

        let mut state = self.state.lock();
        state.pending_flushes.pop_front();
        state.manifests.insert(request.flush_point, manifest.into());
        drop(state);
        Ok(self.delete_unreferenced_files(retired_files)?)
    }

    fn write_file(
        &self,
        layout: &TableLayout,
        first: FlushPoint,
        last: FlushPoint,
        bytes: &[u8],
    ) -> io::Result<HistoryFile> {
        let (table, crc32) = (layout.name.into(), crc32fast::hash(bytes));
        let file = HistoryFile { table, first, last, crc32, bytes: bytes.len() as u64 };
        self.directory.write_file(&file, bytes).map(|()| file)
    }

    fn merge_table_files(
        &self,
        manifest: &HistoryManifest,
        layout: Arc<TableLayout>,
        now: FlushPoint,
        retired_files: &mut UnreferencedFileTimes,
    ) -> Result<Option<HistoryFile>, ArrowError> {
        let Some(input_files @ [first, .., last]) =
            compaction::select_files_to_merge(manifest, layout.name, now)
        else {
            return Ok(None);
        };
        // Postpone the merge if an input file is missing, because a peer may still supply that file.
        let is_missing = |input_file| {
            self.directory
                .open_file(input_file)
                .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        };
        if input_files.iter().any(is_missing) {
            return Ok(None);
        }
        let merged_bytes = files::merge_files(&self.directory, input_files, &layout)?;
        // Hide the inputs before writing the output, so that the visible files never contain a duplicate row.
        input_files.iter().try_for_each(|input_file| {
            retired_files.mark_file_obsolete(&self.directory, input_file.clone())
        })?;
        Ok(Some(self.write_file(&layout, first.first, last.last, &merged_bytes)?))
    }

    fn delete_unreferenced_files(
        &self,
        retired_files: &mut UnreferencedFileTimes,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        let snapshot_flush_point = state
            .manifests
            .range(..=state.snapshot_flush_point)
            .next_back()
            .map(|(&flush_point, _)| flush_point);
        state.manifests.retain(|&flush_point, manifest| {
            Some(flush_point) >= snapshot_flush_point || Arc::strong_count(manifest) > 1
        });
        let retained_manifests: Vec<_> = state.manifests.values().cloned().collect();
        drop(state);

        let can_delete = |file: &HistoryFile, last_referenced_at: &mut Instant| {
            if retained_manifests.iter().any(|manifest| manifest.files.binary_search(file).is_ok())
            {
                *last_referenced_at = Instant::now();
                return false;
            }
            last_referenced_at.elapsed() >= DELETION_GRACE_PERIOD
        };
        retired_files
            .0
            .extract_if(.., can_delete)
            .try_for_each(|(file, _)| self.directory.delete_hidden_file(&file))
    }

    pub(super) fn replace_lost_file(
        &self,
        lost_file: &HistoryFile,
        replacement: Option<HistoryFile>,
    ) {
        let mut retired_files = self.retired_files.lock();
        let mut state = self.state.lock();
        let Some(mut latest_entry) = state.manifests.last_entry() else { return };
        let old_manifest = latest_entry.get().clone();
        let manifest = Arc::make_mut(latest_entry.get_mut());
        manifest.files.retain(|file| file != lost_file);
        manifest.lost_files.push(lost_file.clone());
        replacement.into_iter().for_each(|replacement| manifest.insert_file(replacement));
        let new_manifest = latest_entry.get().clone();
        drop(state);
        for file in old_manifest.files.iter().filter(|file| !new_manifest.files.contains(file)) {
            // If hiding fails, the file is hidden at the next startup.
            retired_files.mark_file_obsolete(&self.directory, file.clone()).ok();
        }
    }
}
