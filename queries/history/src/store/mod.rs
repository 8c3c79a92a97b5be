//! Buffers recent events in memory, and writes them to immutable Arrow files at each flush point.

mod compaction;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use imbl::Vector;
use parking_lot::{Condvar, Mutex};
use stagger_model::{
    FlushPoint, HistoryEvent, HistoryFile, HistoryManifest, HistoryStore, OpenRowSource,
    RetentionPolicy,
};
use writer::{FlushRequest, UnreferencedFileTimes};

use crate::files::HistoryDirectory;
use crate::snapshot::{QuerySnapshot, RepairCallback};
use crate::tables::TABLES;

pub struct ArrowHistory {
    store: Arc<SharedHistory>,
    flush_sender: Sender<FlushRequest>,
}

struct SharedHistory {
    directory: HistoryDirectory,
    retention: RetentionPolicy,
    state: Mutex<HistoryState>,
    flush_completed: Condvar,
    /// Locked while files are written, hidden or deleted. Applying a log entry never waits for this lock.
    retired_files: Mutex<UnreferencedFileTimes>,
}

/// Each event is in exactly one of the latest manifest, `pending_flushes` and `recent_events`.
#[derive(Default)]
struct HistoryState {
    /// One manifest for each flush point that a snapshot or a query may still need.
    manifests: BTreeMap<FlushPoint, Arc<HistoryManifest>>,
    pending_flushes: Vector<(FlushPoint, Vector<HistoryEvent>)>,
    recent_events: Vector<HistoryEvent>,
    /// The flush point of the snapshot that is saved on disk.
    snapshot_flush_point: FlushPoint,
    write_error: Option<String>,
}

impl ArrowHistory {
    /// Creates an empty history. The Raft snapshot determines which files in `directory` are valid, and log replay restores
    /// the later events.
    pub fn new(directory: PathBuf, retention: RetentionPolicy) -> Self {
        let store = Arc::new(SharedHistory {
            directory: HistoryDirectory::new(directory),
            retention,
            state: Mutex::default(),
            flush_completed: Condvar::new(),
            retired_files: Mutex::default(),
        });
        let (flush_sender, requests) = mpsc::channel();
        let writer_store = store.clone();
        std::thread::spawn(move || {
            stagger_system::lower_thread_priority();
            requests.into_iter().for_each(|request| writer_store.handle_flush_request(&request));
        });
        Self { store, flush_sender }
    }

    /// The caller must prevent log entries from being applied during the call, and `open_rows` must be the current state.
    pub fn create_snapshot(
        &self,
        open_rows: Arc<dyn OpenRowSource>,
        repair: RepairCallback,
    ) -> QuerySnapshot {
        let state = self.store.state.lock();
        let pending_flushes = state.pending_flushes.iter().map(|(_, events)| events);
        QuerySnapshot {
            open_rows,
            directory: self.store.directory.clone(),
            manifest: state.get_manifest_at(FlushPoint(u64::MAX)),
            unflushed_events: pending_flushes.chain([&state.recent_events]).cloned().collect(),
            fetch: None,
            repair: Some(repair),
            read_blob: None,
            omitted_file: None,
        }
    }
}

impl HistoryState {
    fn check_write_error(&self) -> io::Result<()> {
        self.write_error.clone().map_or(Ok(()), |write_error| Err(io::Error::other(write_error)))
    }

    fn get_manifest_at(&self, flush_point: FlushPoint) -> Arc<HistoryManifest> {
        self.manifests
            .range(..=flush_point)
            .next_back()
            .map(|(_, manifest)| manifest.clone())
            .unwrap_or_default()
    }
}

impl HistoryStore for ArrowHistory {
    fn record_events(&self, events: &[HistoryEvent]) -> io::Result<()> {
        let mut state = self.store.state.lock();
        state.recent_events.extend(events.iter().cloned());
        state.check_write_error()
    }

    fn start_flush(&self, flush_point: FlushPoint, jobs: Option<Arc<dyn OpenRowSource>>) {
        let mut state = self.store.state.lock();
        let events = std::mem::take(&mut state.recent_events);
        state.pending_flushes.push_back((flush_point, events.clone()));
        if self.flush_sender.send(FlushRequest { flush_point, events, jobs }).is_err() {
            state.write_error = Some(format!(
                "cannot flush history to {}: the history writer thread has stopped",
                self.store.directory.get_path().display()
            ));
        }
    }

    fn get_manifest(&self) -> Arc<HistoryManifest> {
        self.store.state.lock().get_manifest_at(FlushPoint(u64::MAX))
    }

    fn wait_for_manifest(&self, flush_point: FlushPoint) -> io::Result<Arc<HistoryManifest>> {
        let mut state = self.store.state.lock();
        while state.check_write_error().is_ok()
            && state
                .pending_flushes
                .front()
                .is_some_and(|&(pending_point, _)| pending_point <= flush_point)
        {
            self.store.flush_completed.wait(&mut state);
        }
        state.check_write_error().map(|()| state.get_manifest_at(flush_point))
    }

    fn mark_snapshot_saved(&self, flush_point: FlushPoint) {
        let mut state = self.store.state.lock();
        state.snapshot_flush_point = state.snapshot_flush_point.max(flush_point);
    }

    fn reset_to_manifest(
        &self,
        flush_point: FlushPoint,
        manifest: HistoryManifest,
    ) -> io::Result<()> {
        let (directory, mut retired_files) =
            (&self.store.directory, self.store.retired_files.lock());
        for table in TABLES.map(|table| table.get_name()) {
            directory.delete_partial_files(table)?;
            let is_unreferenced = |file: &HistoryFile| {
                !manifest.files.iter().any(|referenced_file| {
                    referenced_file.get_relative_path() == file.get_relative_path()
                })
            };
            directory
                .list_files(table)?
                .into_iter()
                .filter(is_unreferenced)
                .try_for_each(|file| retired_files.mark_file_obsolete(directory, file))?;
        }
        manifest.files.iter().try_for_each(|file| directory.unhide_file(file))?;
        let manifests = [(flush_point, manifest.into())].into();
        *self.store.state.lock() = HistoryState {
            manifests,
            snapshot_flush_point: flush_point,
            ..HistoryState::default()
        };
        self.store.flush_completed.notify_all();
        Ok(())
    }

    fn replace_lost_file(&self, lost_file: &HistoryFile, replacement: Option<HistoryFile>) {
        self.store.replace_lost_file(lost_file, replacement);
    }

    fn open_file(&self, file: &HistoryFile) -> io::Result<File> {
        self.store.directory.open_file(file)
    }

    fn store_file(&self, file: &HistoryFile, bytes: &[u8]) -> io::Result<()> {
        let actual_crc32 = crc32fast::hash(bytes);
        if actual_crc32 != file.crc32 {
            let message = format!(
                "the copy of {} is corrupt: CRC-32 is {actual_crc32:08x}, expected {:08x}",
                file.get_relative_path(),
                file.crc32
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        self.store.directory.write_file(file, bytes)
    }
}
