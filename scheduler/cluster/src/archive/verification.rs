//! Verifies the checksums of the archived history files and blobs that a restore needs, and replaces corrupt files with the server's copies.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use object_store::ObjectMeta;
use object_store::path::Path;

use super::calls::streaming::ChunkStream;
use super::{ArchiveError, ArchiveStore, ReferencedFile};
use crate::raft::SnapshotHeader;

/// The interval at which an unmodified file is read again, to detect corruption that leaves its metadata unchanged.
const VERIFICATION_INTERVAL: Duration = Duration::from_hours(7 * 24);

#[derive(Default)]
pub(super) struct FileVerifier {
    /// The metadata that each file had when its checksum matched, and the time of that check.
    verified_objects: BTreeMap<Path, (ObjectMeta, Instant)>,
}

impl FileVerifier {
    /// Checks the files of `header` that are new, modified or due, until it has read `max_bytes`. Returns a description of each
    /// file that was missing or corrupt.
    pub async fn repair_files<'a>(
        &mut self,
        archive: &ArchiveStore,
        header: &SnapshotHeader,
        max_bytes: u64,
        fetch_file: impl Fn(ReferencedFile) -> ChunkStream<'a>,
    ) -> Result<Vec<String>, ArchiveError> {
        let mut objects = archive.list_objects("history").await?;
        objects.append(&mut archive.list_objects("blobs").await?);
        self.verified_objects.retain(|path, (object, verified_at)| {
            objects.get(path) == Some(&*object) && verified_at.elapsed() < VERIFICATION_INTERVAL
        });
        let (mut descriptions, mut read_bytes) = (Vec::new(), 0);
        for file in &ReferencedFile::list_from_header(header) {
            let path = file.build_path();
            // The copy of the snapshot has just omitted such a blob, because no server has it.
            let is_omitted =
                matches!(file, ReferencedFile::Blob(_)) && !objects.contains_key(&path);
            if is_omitted || read_bytes >= max_bytes || self.verified_objects.contains_key(&path) {
                continue;
            }
            read_bytes += file.get_byte_count();
            if let Some(object) = objects.remove(&path)
                && archive.has_valid_copy(file).await?
            {
                self.verified_objects.insert(path, (object, Instant::now()));
                continue;
            }
            let outcome = match archive.replace_file(file, fetch_file(file.clone())).await {
                Ok(()) => "has been replaced with the server's copy: check the storage".into(),
                Err(error) => {
                    format!("cannot be replaced, so a restore omits its contents: {}", error.cause)
                }
            };
            descriptions.push(format!(
                "{path} was missing or corrupt in the archive at {}, and {outcome}",
                archive.location
            ));
        }
        Ok(descriptions)
    }
}
