//! Blobs in an archive, which retains each while a retained snapshot references it.

use std::io::ErrorKind;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use stagger_model::blob::BlobKey;

use super::calls::streaming::ChunkStream;
use super::{ArchiveError, ArchiveStore, ReferencedFile};
use crate::blobs::verify_contents;

#[derive(Default)]
pub(super) struct BlobCopySummary {
    pub copied_count: usize,
    /// The blobs that the server could not provide. A lost blob must not prevent a backup of everything else.
    pub omitted_keys: Vec<BlobKey>,
}

impl ArchiveStore {
    /// Stores the blobs among `keys` that the archive lacks.
    pub(super) async fn store_blobs<'a>(
        &self,
        keys: &[BlobKey],
        fetch_file: impl Fn(ReferencedFile) -> ChunkStream<'a>,
    ) -> Result<BlobCopySummary, ArchiveError> {
        let (objects, mut summary) =
            (self.list_objects("blobs").await?, BlobCopySummary::default());
        for key in keys {
            if objects.contains_key(&build_blob_path(key)) {
                continue;
            }
            match self.put_blob(key, fetch_file(ReferencedFile::Blob(key.clone()))).await? {
                true => summary.copied_count += 1,
                false => summary.omitted_keys.push(key.clone()),
            }
        }
        Ok(summary)
    }

    /// Stores `chunks` if they match `key`. Returns false if they fail with [`ErrorKind::NotFound`].
    pub(super) async fn put_blob(
        &self,
        key: &BlobKey,
        chunks: ChunkStream<'_>,
    ) -> Result<bool, ArchiveError> {
        let contents: Bytes = match chunks.try_collect::<Vec<_>>().await {
            Ok(chunks) => chunks.concat().into(),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            Err(error) => return Err(self.create_error(error)),
        };
        if !verify_contents(key.id, &contents).await {
            return Err(self.create_error("a blob from the server is corrupt: check the network"));
        }
        self.put_object(&build_blob_path(key), contents).await.map(|()| true)
    }

    /// Returns `None` if the archive's copy of `key` is missing or corrupt.
    pub(crate) async fn find_blob(&self, key: &BlobKey) -> Result<Option<Bytes>, ArchiveError> {
        let Some(contents) = self.get_object(&build_blob_path(key)).await? else { return Ok(None) };
        Ok(verify_contents(key.id, &contents).await.then_some(contents))
    }
}

pub(super) fn build_blob_path(key: &BlobKey) -> Path {
    key.get_relative_path().into()
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use stagger_model::blob::BlobId;
    use stagger_model::{FlushPoint, Team, Timestamp};

    use super::*;
    use crate::raft::SnapshotHeader;
    use crate::raft::StateMachineSnapshot;

    fn create_key(contents: &str) -> BlobKey {
        BlobKey { team: Team::default(), id: BlobId::from_contents(contents.as_bytes()) }
    }

    /// Backs up a snapshot of `day` that references `blobs`. The server has every blob except `lost`.
    async fn store_backup(
        archive: &ArchiveStore,
        day: u64,
        blobs: &[&str],
    ) -> (usize, Vec<String>) {
        let header = SnapshotHeader {
            cluster_created_at: Some(Timestamp::from_seconds(1)),
            flush_point: FlushPoint(day * 86_400_000),
            blobs: blobs.iter().map(|contents| create_key(contents)).collect(),
            ..SnapshotHeader::default()
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        let snapshot = StateMachineSnapshot { header, state: Default::default() };
        snapshot.write_snapshot_to_file(file.as_file()).unwrap();
        let fetch_file = |file| {
            let is_match = |contents: &&str| file == ReferencedFile::Blob(create_key(contents));
            let contents = ["old", "current"].into_iter().find(is_match);
            stream::iter([contents.map(Bytes::from).ok_or(ErrorKind::NotFound.into())]).boxed()
        };
        let chunks = stream::iter([std::fs::read(file.path()).map(Bytes::from)]).boxed();
        let summary = archive.store_backup(chunks, fetch_file).await.unwrap();
        (summary.copied_blob_count, summary.warnings)
    }

    #[tokio::test]
    async fn omits_lost_blob_replaces_corrupt_blob_and_deletes_blob_with_its_last_snapshot() {
        let archive = ArchiveStore::open_location("memory:///").unwrap();
        let (copied_count, warnings) = store_backup(&archive, 1, &["old", "lost", "current"]).await;
        assert_eq!((copied_count, warnings.len()), (2, 1));
        assert!(warnings[0].contains(&create_key("lost").get_relative_path()), "{warnings:?}");

        let (old_key, current_key) = (create_key("old"), create_key("current"));
        archive.put_object(&build_blob_path(&current_key), "corrupt".into()).await.unwrap();
        assert_eq!(archive.find_blob(&current_key).await.unwrap(), None);
        let (_, warnings) = store_backup(&archive, 2, &["current"]).await;
        assert!(warnings[0].contains("has been replaced"), "{warnings:?}");
        assert_eq!(archive.find_blob(&old_key).await.unwrap().unwrap(), "old");

        for day in 50..61 {
            assert_eq!(store_backup(&archive, day, &["current"]).await, (0, Vec::new()));
        }
        assert_eq!(archive.find_blob(&old_key).await.unwrap(), None);
        assert_eq!(archive.find_blob(&current_key).await.unwrap().unwrap(), "current");
    }
}
