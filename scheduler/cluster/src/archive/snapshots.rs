//! Snapshots in an archive, and the files that they reference.

use std::collections::BTreeSet;
use std::io;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use stagger_migration::is_format_1;
use stagger_model::text::format_count;
use stagger_model::{FlushPoint, HistoryFile, HistoryManifest};
use stagger_state::ReplicatedState;

use super::blobs::BlobCopySummary;
use super::calls::streaming::{ChunkStream, stream_file};
use super::owner::ArchiveOwner;
use super::verification::FileVerifier;
use super::{ArchiveError, ArchiveStore, ReferencedFile};
use crate::ClusterNode;
use crate::raft::{SnapshotChecksum, SnapshotHeader, StateMachineSnapshot};

pub struct BackupSummary {
    pub copied_file_count: usize,
    pub copied_blob_count: usize,
    /// Describes lost files, corrupt files and a failure to delete old snapshots, none of which prevents a restore.
    pub warnings: Vec<String>,
}

pub struct ArchivedSnapshot {
    pub flush_point: FlushPoint,
    pub bytes: u64,
}

impl ArchivedSnapshot {
    pub fn get_file_name(&self) -> String {
        build_snapshot_path(self.flush_point).filename().unwrap_or_default().into()
    }
}

impl ArchiveStore {
    /// Stores `snapshot`, verifies every file that it references, and deletes obsolete files.
    pub async fn store_backup<'a>(
        &self,
        snapshot: ChunkStream<'_>,
        fetch_file: impl Fn(ReferencedFile) -> ChunkStream<'a>,
    ) -> Result<BackupSummary, ArchiveError> {
        let (header, copied_file_count, blobs) = self.store_snapshot(snapshot, &fetch_file).await?;
        let mut verifier = FileVerifier::default();
        let mut warnings = verifier.repair_files(self, &header, u64::MAX, &fetch_file).await?;
        let archived_files = self.list_history_files().await?;
        let lost_files = header.history.lost_files.iter();
        warnings.extend(lost_files.filter(|file| !archived_files.contains(file)).map(|file| {
            format!(
                "the history file {} is lost, and is not included in the backup",
                file.get_relative_path()
            )
        }));
        warnings.extend(blobs.omitted_keys.first().map(|key| {
            format!(
                "the backup omits {} that no server could provide, such as {}: see `stagger status`",
                format_count(blobs.omitted_keys.len(), "blob"),
                key.get_relative_path()
            )
        }));
        warnings
            .extend(self.delete_obsolete_files(&header).await.err().map(|error| error.to_string()));
        Ok(BackupSummary { copied_file_count, copied_blob_count: blobs.copied_count, warnings })
    }

    /// Stores `snapshot`, and commits it after copying the referenced files that are missing from the archive.
    /// Returns its header, the number of copied history files, and the result for the blobs.
    async fn store_snapshot<'a>(
        &self,
        snapshot: ChunkStream<'_>,
        fetch_file: impl Fn(ReferencedFile) -> ChunkStream<'a>,
    ) -> Result<(SnapshotHeader, usize, BlobCopySummary), ArchiveError> {
        let create_read_error =
            |error| self.create_error(format!("cannot read the server's snapshot: {error}"));
        let (header, chunks) = read_snapshot_header(snapshot).await.map_err(create_read_error)?;
        // The snapshot is received first, because a server closes a connection whose response is not being read.
        let mut upload = self.start_upload(build_snapshot_path(header.flush_point));
        let result = async {
            let mut checksum = SnapshotChecksum::default();
            upload.write_chunks(chunks, |chunk| checksum.add_chunk(chunk)).await?;
            checksum.verify_snapshot().map_err(create_read_error)?;
            let copied_file_count = self.store_referenced_files(&header, &fetch_file).await?;
            // The blobs follow the manifest, so that a concurrent backup does not delete them as unreferenced.
            Ok((copied_file_count, self.store_blobs(&header.blobs, &fetch_file).await?))
        }
        .await;
        let (copied_file_count, blobs) = upload.finish_upload(result).await?;
        Ok((header, copied_file_count, blobs))
    }

    /// Stores the manifest of `header` and its missing history files, and returns the number of those files.
    async fn store_referenced_files<'a>(
        &self,
        header: &SnapshotHeader,
        fetch_file: impl Fn(ReferencedFile) -> ChunkStream<'a>,
    ) -> Result<usize, ArchiveError> {
        self.claim_ownership(ArchiveOwner::new(header.cluster_created_at)).await?;
        let archived_files = self.list_history_files().await?;
        let mut missing_files: Vec<_> =
            header.history.files.iter().filter(|file| !archived_files.contains(file)).collect();
        // Copy the newest files first, because the next merge deletes them.
        missing_files.sort_by_key(|file| std::cmp::Reverse(file.last));
        for &file in &missing_files {
            self.put_history_file(file, fetch_file(ReferencedFile::History(file.clone()))).await?;
        }
        let files = ReferencedFile::list_from_header(header);
        let paths: String = files.iter().map(|file| format!("{}\n", file.build_path())).collect();
        self.put_object(&build_manifest_path(header.flush_point), paths.into()).await?;
        Ok(missing_files.len())
    }

    /// Stores `chunks`, if they have the checksum of `file`.
    pub(super) async fn put_history_file(
        &self,
        file: &HistoryFile,
        chunks: ChunkStream<'_>,
    ) -> Result<(), ArchiveError> {
        let mut upload = self.start_upload(build_history_path(file));
        let mut hasher = crc32fast::Hasher::new();
        let result = upload.write_chunks(chunks, |chunk| hasher.update(chunk)).await;
        let crc32 = hasher.finalize();
        let result = result.and((crc32 == file.crc32).ok_or_else(|| {
            self.create_error(format!(
                "history file {} on the server is corrupt: expected CRC-32 {:08x}, got {crc32:08x}; delete the file, so that the server fetches a valid copy",
                file.get_relative_path(),
                file.crc32,
            ))
        }));
        upload.finish_upload(result).await
    }

    /// Lists the snapshots, oldest first.
    pub async fn list_snapshots(&self) -> Result<Vec<ArchivedSnapshot>, ArchiveError> {
        let objects = self.list_objects("snapshots").await?;
        Ok(Vec::from_iter(objects.iter().filter_map(|(path, object)| {
            Some(ArchivedSnapshot { flush_point: parse_flush_point(path)?, bytes: object.size })
                .filter(|snapshot| build_snapshot_path(snapshot.flush_point) == *path)
        })))
    }

    /// Returns the newest snapshot's state and its manifest, extended with the archived files that expired on the servers.
    pub async fn load_contents(&self) -> Result<(ReplicatedState, HistoryManifest), ArchiveError> {
        let StateMachineSnapshot { header, state } = StateMachineSnapshot::from_archived_bytes(
            &self.read_snapshot(None).await?,
        )
        .map_err(|error| {
            self.create_error(format!("cannot decode the newest file in snapshots/: {error}"))
        })?;
        let mut full_manifest = header.history.clone();
        let mut expired_files: Vec<_> = self.list_history_files().await?.into_iter().collect();
        let HistoryManifest { expired_through, lost_files, .. } = header.history;
        expired_files
            .retain(|file| Some(file.last) <= expired_through || lost_files.contains(file));
        expired_files
            .sort_by_key(|file| std::cmp::Reverse(file.last.0.saturating_sub(file.first.0)));
        for file in expired_files {
            if !full_manifest.files.iter().any(|other| other.overlaps_file(&file)) {
                full_manifest.insert_file(file);
            }
        }
        Ok((state, full_manifest))
    }

    pub(super) async fn list_history_files(&self) -> Result<BTreeSet<HistoryFile>, ArchiveError> {
        let objects = self.list_objects("history").await?;
        Ok(BTreeSet::from_iter(objects.iter().filter_map(|(path, object)| {
            HistoryFile::from_path(path.as_ref().strip_prefix("history/")?, object.size)
        })))
    }

    /// Copies the latest snapshot of `node`, and returns its header.
    pub(crate) async fn copy_snapshot_from_node(
        &self,
        node: &ClusterNode,
    ) -> Result<SnapshotHeader, ArchiveError> {
        self.claim_ownership(node.get_archive_owner()).await?;
        let fetch_file = |file: ReferencedFile| file.read_from_node(node);
        let file = tokio::fs::File::open(node.data_directory.get_snapshot_path()).await;
        let snapshot =
            stream_file(file.map_err(|error| self.create_error(error))?.into_std().await);
        self.store_snapshot(snapshot, fetch_file).await.map(|(header, ..)| header)
    }

    /// Reads the snapshot with file name `name`, or the newest snapshot if `name` is `None`.
    pub(crate) async fn read_snapshot(&self, name: Option<&str>) -> Result<Bytes, ArchiveError> {
        let matches_name =
            |snapshot: &ArchivedSnapshot| name.is_none_or(|name| snapshot.get_file_name() == name);
        let snapshot = self.list_snapshots().await?.into_iter().rfind(matches_name);
        let snapshot = snapshot.ok_or_else(|| {
            self.create_error(format!(
                "snapshot not found at snapshots/{}",
                name.unwrap_or("*.snapshot")
            ))
        })?;
        self.get_required_object(&build_snapshot_path(snapshot.flush_point)).await
    }

    /// Returns `None` if the archive's copy of `file` is missing or corrupt.
    pub(crate) async fn find_history_file(
        &self,
        file: &HistoryFile,
    ) -> Result<Option<Bytes>, ArchiveError> {
        let bytes = self.get_object(&build_history_path(file)).await?;
        Ok(bytes.filter(|bytes| crc32fast::hash(bytes) == file.crc32))
    }

    pub async fn read_history_file(&self, file: &HistoryFile) -> Result<Bytes, ArchiveError> {
        self.get_required_object(&build_history_path(file)).await
    }
}

/// Returns the header of `snapshot`, and all of its chunks.
async fn read_snapshot_header(
    snapshot: ChunkStream<'_>,
) -> io::Result<(SnapshotHeader, ChunkStream<'_>)> {
    let (mut chunks, mut prefix) = (snapshot.fuse(), Vec::new());
    let header = loop {
        // A snapshot of format 1 has no separate header, so it is decoded whole.
        let Some(chunk) = chunks.try_next().await? else {
            break SnapshotHeader::from_archived_bytes(&prefix)?;
        };
        prefix.extend_from_slice(&chunk);
        if !is_format_1(&prefix) {
            match SnapshotHeader::from_reader(&prefix[..]) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                result => break result?,
            }
        }
    };
    Ok((header, stream::iter([Ok(prefix.into())]).chain(chunks).boxed()))
}

pub(super) fn build_snapshot_path(flush_point: FlushPoint) -> Path {
    format!("snapshots/{:014}.snapshot", flush_point.0).into()
}

/// A manifest lists the paths of the history files and blobs that the snapshot at `flush_point` references.
pub(super) fn build_manifest_path(flush_point: FlushPoint) -> Path {
    format!("manifests/{:014}.txt", flush_point.0).into()
}

/// Parses the file name of a snapshot or a manifest.
pub(super) fn parse_flush_point(path: &Path) -> Option<FlushPoint> {
    path.filename()?.split_once('.')?.0.parse().ok().map(FlushPoint)
}

pub(super) fn build_history_path(file: &HistoryFile) -> Path {
    format!("history/{}", file.get_relative_path()).into()
}
