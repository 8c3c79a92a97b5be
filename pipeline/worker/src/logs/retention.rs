//! Deletes finished logs by age and by total size.

use std::fs::{self, DirEntry};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::sys::statvfs::statvfs;
use stagger_model::work::LOG_RETENTION_PERIOD;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::LogStore;
use super::writer::HEAD_BYTES;

/// The default size limit, unless it exceeds half of the file system. It equals the default limit for history.
const DEFAULT_MAX_BYTES: u64 = 10 << 30;

/// Sizes are rounded up to whole blocks, so that the limit also bounds the number of files.
const BLOCK_BYTES: u64 = 4 * 1024;

/// A newer log is never deleted, so that it can be archived and read first.
const MIN_LOG_AGE: Duration = Duration::from_secs(60);

const CLEANUP_INTERVAL: Duration = Duration::from_hours(1);

/// A cleanup frees this fraction of the limit, and the next one starts when that much has been written.
const CLEANUPS_PER_LIMIT: u64 = 10;

pub(crate) struct LogRetention {
    /// The size of the logs that were finished since the last requested cleanup.
    added_bytes: u64,
    max_bytes: u64,
    cleanup_request: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl LogRetention {
    pub fn spawn_cleanup_loop(logs: LogStore, max_bytes: Option<u64>) -> Self {
        let max_bytes =
            max_bytes.unwrap_or_else(|| get_default_max_bytes(&logs.retained_directory));
        let cleanup_request = Arc::new(Notify::new());
        let target_bytes = max_bytes - max_bytes / CLEANUPS_PER_LIMIT;
        let task = tokio::spawn(logs.run_cleanup_loop(target_bytes, cleanup_request.clone()));
        Self { added_bytes: 0, max_bytes, cleanup_request, _task: AbortOnDropHandle::new(task) }
    }

    pub fn record_finished_log(&mut self, byte_count: u64) {
        self.added_bytes += byte_count.min(HEAD_BYTES as u64).next_multiple_of(BLOCK_BYTES);
        if self.added_bytes > self.max_bytes / CLEANUPS_PER_LIMIT {
            self.added_bytes = 0;
            self.cleanup_request.notify_one();
        }
    }
}

fn get_default_max_bytes(directory: &Path) -> u64 {
    let file_system_bytes = statvfs(directory)
        .map_or(0, |statistics| statistics.blocks().saturating_mul(statistics.fragment_size()));
    match file_system_bytes {
        0 => DEFAULT_MAX_BYTES,
        _ => DEFAULT_MAX_BYTES.min(file_system_bytes / 2),
    }
}

/// Lists each log in `directory` with its modification time and its size on disk.
fn list_logs(directory: &Path) -> impl Iterator<Item = (DirEntry, SystemTime, u64)> {
    fs::read_dir(directory).into_iter().flatten().flatten().filter_map(|entry| {
        let metadata = entry.metadata().ok()?;
        Some((entry, metadata.modified().ok()?, metadata.len().next_multiple_of(BLOCK_BYTES)))
    })
}

impl LogStore {
    async fn run_cleanup_loop(self, target_bytes: u64, cleanup_request: Arc<Notify>) {
        loop {
            let logs = self.clone();
            let cleanup = move || logs.delete_old_logs(target_bytes, SystemTime::now());
            let interval = match tokio::task::spawn_blocking(cleanup).await {
                Ok(total_bytes) if total_bytes > target_bytes => MIN_LOG_AGE,
                _ => CLEANUP_INTERVAL,
            };
            timeout(interval, cleanup_request.notified()).await.ok();
        }
    }

    /// Deletes the expired logs, and then the oldest logs above `target_bytes`, archived ones first. Returns the remaining size.
    fn delete_old_logs(&self, target_bytes: u64, now: SystemTime) -> u64 {
        let directories = [&self.retained_directory, &self.finished_directory];
        // Only times and sizes are collected, because there can be millions of logs.
        let logs_by_directory = directories.map(|directory| {
            Vec::from_iter(list_logs(directory).map(|(_, time, size)| (time, size)))
        });
        let mut total_bytes: u64 = logs_by_directory.iter().flatten().map(|&(_, size)| size).sum();
        for (directory, mut logs) in directories.into_iter().zip(logs_by_directory) {
            logs.sort_unstable();
            let mut newest_deleted_time = None;
            for (time, size) in logs {
                let age = now.duration_since(time).unwrap_or_default();
                if age > LOG_RETENTION_PERIOD || (age > MIN_LOG_AGE && total_bytes > target_bytes) {
                    total_bytes -= size;
                    newest_deleted_time = Some(time);
                }
            }
            let Some(newest_deleted_time) = newest_deleted_time else { continue };
            let deleted_count = list_logs(directory)
                .filter(|(entry, time, _)| {
                    *time <= newest_deleted_time && fs::remove_file(entry.path()).is_ok()
                })
                .count();
            if *directory == self.finished_directory {
                tracing::warn!(
                    "deleted {deleted_count} logs that were never archived, because they exceed the age or size limit"
                );
            }
        }
        total_bytes
    }

    /// Lets a worker start on a disk that its logs have filled. `--log-size` may exceed the default limit, so only the oldest
    /// of the logs above that limit are deleted.
    pub fn free_disk_space(&self) {
        let total_bytes = self.delete_old_logs(u64::MAX, SystemTime::now());
        let max_bytes = get_default_max_bytes(&self.retained_directory);
        self.delete_old_logs(max_bytes.max(total_bytes.saturating_sub(1)), SystemTime::now());
    }

    /// Marks the finished logs as archived. In a copied data directory, they belong to the original, and may be partial.
    pub fn skip_archiving_of_finished_logs(&self) {
        for (entry, ..) in list_logs(&self.finished_directory) {
            fs::rename(entry.path(), self.retained_directory.join(entry.file_name())).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deletes_expired_logs_then_oldest_archived_logs_then_unarchived_logs() {
        let (data_directory, now) = (tempfile::tempdir().unwrap(), SystemTime::now());
        let logs = LogStore::from_data_directory(data_directory.path());
        logs.recover_logs().unwrap();
        let hour = Duration::from_hours(1);
        let files = [
            (logs.retained_directory.join("expired"), LOG_RETENTION_PERIOD + hour),
            (logs.retained_directory.join("older"), LOG_RETENTION_PERIOD - hour),
            (logs.retained_directory.join("newer"), hour),
            (logs.finished_directory.join("unarchived"), 2 * hour),
            (logs.retained_directory.join("recent"), MIN_LOG_AGE / 2),
        ];
        for (path, age) in &files {
            fs::write(path, "output").unwrap();
            fs::File::open(path).unwrap().set_modified(now - *age).unwrap();
        }
        for (target_bytes, deleted_count) in [
            (u64::MAX, 1),
            (4 * BLOCK_BYTES, 1),
            (4 * BLOCK_BYTES - 1, 2),
            (2 * BLOCK_BYTES, 3),
            (0, 4),
        ] {
            let total_bytes = logs.delete_old_logs(target_bytes, now);
            assert_eq!(total_bytes, (files.len() - deleted_count) as u64 * BLOCK_BYTES);
            for (index, (path, _)) in files.iter().enumerate() {
                assert_eq!(path.exists(), index >= deleted_count, "{path:?} at {target_bytes}");
            }
        }
    }
}
