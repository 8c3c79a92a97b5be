//! Verifies the checksums of archived snapshots, so that corruption is found before a restore needs them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use object_store::ObjectMeta;
use object_store::path::Path;
use stagger_model::FlushPoint;

use super::snapshots::{build_snapshot_path, parse_flush_point};
use super::{ArchiveError, ArchiveStore};
use crate::raft::SnapshotChecksum;

/// The interval at which an unmodified snapshot is read again, to detect corruption that leaves its metadata unchanged.
const VERIFICATION_INTERVAL: Duration = Duration::from_hours(7 * 24);
/// Bounds the time by which verification delays the next copy. The first snapshot that is due is read whatever its size.
const MAX_VERIFIED_BYTES: u64 = 128 * 1024 * 1024;

#[derive(Default)]
pub(super) struct SnapshotVerifier {
    /// The metadata that each snapshot had when it was read, and the time of that read.
    checked_objects: BTreeMap<Path, (ObjectMeta, Instant)>,
}

impl SnapshotVerifier {
    /// Reads the snapshots that are new, modified or due, newest first. Returns the corrupt ones, each with a description.
    pub async fn find_corrupt_snapshots(
        &mut self,
        archive: &ArchiveStore,
    ) -> Result<Vec<(FlushPoint, String)>, ArchiveError> {
        let objects = archive.list_objects("snapshots").await?;
        self.checked_objects.retain(|path, (object, checked_at)| {
            objects.get(path) == Some(&*object) && checked_at.elapsed() < VERIFICATION_INTERVAL
        });
        let (mut corrupt_snapshots, mut read_bytes) = (Vec::new(), 0);
        for (path, object) in objects.into_iter().rev() {
            let flush_point =
                parse_flush_point(&path).filter(|&point| build_snapshot_path(point) == path);
            let Some(flush_point) = flush_point else { continue };
            if read_bytes >= MAX_VERIFIED_BYTES || self.checked_objects.contains_key(&path) {
                continue;
            }
            read_bytes += object.size;
            // `stagger backup` may have deleted the snapshot since the listing.
            let Some(crc32) = archive.compute_checksum(&path).await? else { continue };
            if crc32 != SnapshotChecksum::CRC_RESIDUE {
                let description = format!(
                    "{path} is corrupt in the archive at {}, and cannot be restored: check the storage",
                    archive.location
                );
                corrupt_snapshots.push((flush_point, description));
            }
            self.checked_objects.insert(path, (object, Instant::now()));
        }
        Ok(corrupt_snapshots)
    }
}

impl ArchiveStore {
    /// Describes each corrupt snapshot among the newest [`MAX_VERIFIED_BYTES`].
    pub async fn verify_snapshots(&self) -> Result<Vec<String>, ArchiveError> {
        let snapshots = SnapshotVerifier::default().find_corrupt_snapshots(self).await?;
        Ok(Vec::from_iter(snapshots.into_iter().map(|(_, description)| description)))
    }
}
