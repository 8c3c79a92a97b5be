//! Prepares a data directory from which a cluster restarts after losing its data.

use std::path::Path;

use stagger_model::blob::BlobKey;
use stagger_model::{HistoryManifest, HistoryStore, RunState, Timestamp};
use stagger_system::create_file_atomically;

use crate::blobs::BlobDirectory;
use crate::data_dir::ServerDataDirectory;
use crate::raft::StateMachineSnapshot;
use crate::{ArchiveError, ArchiveStore, NodeStartupError};

pub struct RestoreSummary {
    /// The time of the backup's last entry. Later changes are not in the backup.
    pub last_entry_at: Timestamp,
    pub job_count: usize,
    pub unknown_run_count: usize,
    /// The history files that are missing or corrupt in the backup.
    pub lost_files: Vec<stagger_model::HistoryFile>,
    /// The blobs that are missing or corrupt in the backup.
    pub lost_blobs: Vec<BlobKey>,
}

/// Restores `archive` into `path`. `snapshot` is a file name in the archive's `snapshots` directory; `None` selects the newest.
pub async fn restore_data_directory(
    archive: &ArchiveStore,
    snapshot: Option<&str>,
    path: &Path,
    history: &dyn HistoryStore,
) -> Result<RestoreSummary, NodeStartupError> {
    let data_directory = ServerDataDirectory::acquire_lock(path)?;
    if data_directory.get_log_path().exists()
        || data_directory.get_snapshot_path().exists()
        || data_directory.get_migrated_seed_path().exists()
    {
        return Err(NodeStartupError::NotEmpty(path.into()));
    }
    let StateMachineSnapshot { mut header, mut state } = load_snapshot(archive, snapshot).await?;
    for file in std::mem::take(&mut header.history.files) {
        let Some(bytes) = archive.find_history_file(&file).await? else {
            header.history.lost_files.push(file);
            continue;
        };
        history.store_file(&file, &bytes).map_err(NodeStartupError::map_storage_error(path))?;
        header.history.files.push(file);
    }
    let (blob_directory, mut lost_blobs) =
        (BlobDirectory::new(data_directory.get_path()), Vec::new());
    for key in state.blobs.iter_stored_keys() {
        match archive.find_blob(&key).await? {
            Some(contents) => blob_directory
                .write_blob(&key, contents)
                .await
                .map_err(NodeStartupError::map_storage_error(path))?,
            None => lost_blobs.push(key),
        }
    }

    let (last_entry_at, now) =
        (state.last_entry_at.unwrap_or_default(), stagger_system::get_current_time());
    history
        .reset_to_manifest(header.flush_point, header.history.clone())
        .map_err(NodeStartupError::map_storage_error(path))?;
    history
        .record_events(&state.restore_from_backup(now))
        .map_err(NodeStartupError::map_storage_error(path))?;
    header.flush_point = state.create_flush_point(now);
    history.start_flush(header.flush_point, None);
    header.history = HistoryManifest::clone(
        &*history
            .wait_for_manifest(header.flush_point)
            .map_err(NodeStartupError::map_storage_error(path))?,
    );

    let summary = RestoreSummary {
        last_entry_at,
        job_count: state.timetable.len(),
        unknown_run_count: state.engine.count_runs(RunState::Unknown),
        lost_files: header.history.lost_files.clone(),
        lost_blobs,
    };
    let snapshot = StateMachineSnapshot { header, state };
    create_file_atomically(&data_directory.get_restored_seed_path(), |file| {
        snapshot.write_snapshot_to_file(file)
    })
    .map_err(NodeStartupError::map_storage_error(path))?;
    Ok(summary)
}

/// If the selected snapshot cannot be decoded, the error names the latest earlier one that can.
async fn load_snapshot(
    archive: &ArchiveStore,
    name: Option<&str>,
) -> Result<StateMachineSnapshot, ArchiveError> {
    let snapshots = archive.list_snapshots().await?;
    let names = Vec::from_iter(snapshots.iter().map(|snapshot| snapshot.get_file_name()));
    let name = name.or(names.last().map(String::as_str));
    let error = match StateMachineSnapshot::from_archived_bytes(&archive.read_snapshot(name).await?)
    {
        Ok(snapshot) => return Ok(snapshot),
        Err(error) => error,
    };
    let mut remedy = String::from("no earlier snapshot is valid");
    let earlier_snapshots = snapshots.iter().zip(&names).rev();
    for (snapshot, earlier_name) in
        earlier_snapshots.filter(|(_, other)| Some(other.as_str()) < name)
    {
        let bytes = archive.read_snapshot(Some(earlier_name)).await;
        if bytes.is_ok_and(|bytes| StateMachineSnapshot::from_archived_bytes(&bytes).is_ok()) {
            let taken_at = snapshot.flush_point.to_timestamp().truncate_to_second();
            remedy = format!(
                "the previous valid snapshot was taken at {taken_at}: select it with `--snapshot {earlier_name}`"
            );
            break;
        }
    }
    let name = name.unwrap_or_default();
    Err(archive.create_error(format!("cannot decode snapshot {name}: {error}; {remedy}")))
}
