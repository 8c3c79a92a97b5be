//! Selects the snapshots that an archive retains, and deletes the others with the files that only they reference.

use std::collections::BTreeSet;
use std::time::Duration;

use object_store::path::Path;
use stagger_model::blob::BlobId;
use stagger_model::{FlushPoint, HistoryFile};

use super::blobs::build_blob_path;
use super::snapshots::{
    build_history_path, build_manifest_path, build_snapshot_path, parse_flush_point,
};
use super::{ArchiveError, ArchiveStore, ReferencedFile};
use crate::raft::SnapshotHeader;

/// Twelve snapshots cover the last hour at the usual interval of five minutes.
const LATEST_SNAPSHOT_COUNT: usize = 12;
/// Covers a mistake at any time of the previous day.
const HOURLY_RETENTION: Duration = Duration::from_hours(48);
/// Covers a mistake that is noticed only when a monthly job does not run.
const DAILY_RETENTION: Duration = Duration::from_hours(35 * 24);

const MILLIS_PER_HOUR: u64 = 3_600_000;
const MILLIS_PER_DAY: u64 = 24 * MILLIS_PER_HOUR;

/// Selects from `snapshots`, which are sorted: the latest, the first and the last of each recent hour, and the last of each recent day.
///
/// The age of a period's last snapshot is measured from the next snapshot, because it was the current state until then.
fn select_retained_snapshots(snapshots: &[FlushPoint], now: FlushPoint) -> BTreeSet<FlushPoint> {
    let get_age = |snapshot: FlushPoint| Duration::from_millis(now.0.saturating_sub(snapshot.0));
    let mut retained =
        BTreeSet::from_iter(snapshots.iter().rev().take(LATEST_SNAPSHOT_COUNT).copied());
    retained.extend(snapshots.first().filter(|&&first| get_age(first) <= HOURLY_RETENTION));
    for &[previous, next] in snapshots.array_windows() {
        let starts_period = |period_millis| previous.0 / period_millis != next.0 / period_millis;
        if starts_period(MILLIS_PER_HOUR) && get_age(next) <= HOURLY_RETENTION {
            retained.extend([previous, next]);
        } else if starts_period(MILLIS_PER_DAY) && get_age(next) <= DAILY_RETENTION {
            retained.insert(previous);
        }
    }
    retained
}

impl ArchiveStore {
    /// Deletes old snapshots, and the merged files and blobs that no retained snapshot references. Files with expired rows are retained.
    /// `newest` is the header of the snapshot that was stored last.
    pub(super) async fn delete_obsolete_files(
        &self,
        newest: &SnapshotHeader,
    ) -> Result<(), ArchiveError> {
        let delete_files = async {
            // The blobs are listed before the manifests, so that those of a concurrent copy are found to be referenced.
            let mut paths = BTreeSet::from_iter(self.list_objects("blobs").await?.into_keys());
            paths.retain(|path| path.filename().is_some_and(|name| name.parse::<BlobId>().is_ok()));
            for key in &newest.blobs {
                paths.remove(&build_blob_path(key));
            }
            let manifests = self.delete_obsolete_snapshots(newest.flush_point).await?;
            paths.extend(self.list_merged_paths(&newest.history.files).await?);
            self.delete_unreferenced_paths(&manifests, paths).await
        };
        delete_files.await.map_err(|error| {
            self.create_error(format!(
                "snapshots are copied, but obsolete files cannot be deleted: {}",
                error.cause
            ))
        })
    }

    /// Returns the flush points of the retained snapshots, and of the manifests whose snapshots may still be uploading.
    async fn delete_obsolete_snapshots(
        &self,
        now: FlushPoint,
    ) -> Result<BTreeSet<FlushPoint>, ArchiveError> {
        let snapshots = self.list_snapshots().await?;
        let snapshots = Vec::from_iter(snapshots.iter().map(|snapshot| snapshot.flush_point));
        let mut retained = select_retained_snapshots(&snapshots, now);
        for &snapshot in &snapshots {
            if !retained.contains(&snapshot) {
                self.delete_object(&build_snapshot_path(snapshot)).await?;
            }
        }
        let oldest_latest_snapshot = snapshots.iter().rev().take(LATEST_SNAPSHOT_COUNT).min();
        for manifest in self.list_objects("manifests").await?.into_keys() {
            match parse_flush_point(&manifest) {
                Some(flush_point) if Some(&flush_point) >= oldest_latest_snapshot => {
                    retained.insert(flush_point);
                }
                Some(flush_point) if !retained.contains(&flush_point) => {
                    self.delete_object(&manifest).await?
                }
                _ => {}
            }
        }
        Ok(retained)
    }

    async fn list_merged_paths(
        &self,
        newest_files: &[HistoryFile],
    ) -> Result<Vec<Path>, ArchiveError> {
        let archived_files = self.list_history_files().await?;
        let is_merged = |file: &&HistoryFile| {
            (newest_files.iter().chain(&archived_files))
                .any(|other| other.covers_file(file) && !file.covers_file(other))
        };
        Ok(archived_files.iter().filter(is_merged).map(build_history_path).collect())
    }

    async fn delete_unreferenced_paths(
        &self,
        manifests: &BTreeSet<FlushPoint>,
        mut obsolete_paths: BTreeSet<Path>,
    ) -> Result<(), ArchiveError> {
        for &flush_point in manifests.iter().rev() {
            if obsolete_paths.is_empty() {
                break;
            }
            for path in self.list_referenced_paths(flush_point).await? {
                obsolete_paths.remove(&path);
            }
        }
        for path in obsolete_paths {
            self.delete_object(&path).await?;
        }
        Ok(())
    }

    /// Reads the manifest of the snapshot at `flush_point`, or the snapshot itself if the manifest is missing.
    async fn list_referenced_paths(
        &self,
        flush_point: FlushPoint,
    ) -> Result<Vec<Path>, ArchiveError> {
        if let Some(manifest) = self.get_object(&build_manifest_path(flush_point)).await? {
            return Ok(String::from_utf8_lossy(&manifest).lines().map(Path::from).collect());
        }
        let snapshot = self.get_object(&build_snapshot_path(flush_point)).await?;
        let header = snapshot.and_then(|bytes| SnapshotHeader::from_archived_bytes(&bytes).ok());
        let files = header.as_ref().map_or_default(ReferencedFile::list_from_header);
        Ok(files.iter().map(ReferencedFile::build_path).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLIS_PER_MINUTE: u64 = 60_000;

    /// Stores a snapshot at each of `minutes`, prunes after each, and returns the minutes of the retained snapshots.
    fn simulate_snapshots(minutes: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let mut snapshots = Vec::new();
        for minute in minutes {
            let now = FlushPoint(minute * MILLIS_PER_MINUTE);
            snapshots.push(now);
            snapshots = Vec::from_iter(select_retained_snapshots(&snapshots, now));
        }
        Vec::from_iter(snapshots.iter().map(|snapshot| snapshot.0 / MILLIS_PER_MINUTE))
    }

    #[test]
    fn retains_latest_hourly_and_daily_snapshots() {
        const DAY: u64 = 24 * 60;
        let now = 40 * DAY;
        let mut expected = BTreeSet::from_iter((0..12).map(|index| now - index * 5));
        expected.extend((0..=48).flat_map(|hours| [now - hours * 60, now - hours * 60 - 5]));
        expected.extend((0..=35).map(|days| now - days * DAY - 5));
        assert_eq!(simulate_snapshots((0..=now).step_by(5)), Vec::from_iter(expected));
    }

    #[test]
    fn retains_state_from_before_long_idle_period() {
        let change_minute = 100 * 24 * 60;
        let minutes =
            [0, 10].into_iter().chain((change_minute..change_minute + 24 * 60).step_by(5));
        assert_eq!(simulate_snapshots(minutes)[..2], [10, change_minute]);
    }

    #[test]
    fn retains_first_snapshot_of_hour_during_burst() {
        assert_eq!(simulate_snapshots(0..30), Vec::from_iter([0].into_iter().chain(18..30)));
    }
}
