//! The files that a snapshot references, and that a restore therefore needs.

use std::io;

use futures::{FutureExt, StreamExt, TryFutureExt};
use object_store::path::Path;
use stagger_model::HistoryFile;
use stagger_model::blob::BlobKey;

use super::blobs::build_blob_path;
use super::calls::streaming::{ChunkStream, stream_file};
use super::snapshots::build_history_path;
use super::{ArchiveError, ArchiveStore};
use crate::ClusterNode;
use crate::raft::SnapshotHeader;

#[derive(Clone, Debug, PartialEq)]
pub enum ReferencedFile {
    History(HistoryFile),
    Blob(BlobKey),
}

impl ReferencedFile {
    pub(super) fn list_from_header(header: &SnapshotHeader) -> Vec<Self> {
        let history_files = header.history.files.iter().cloned().map(Self::History);
        history_files.chain(header.blobs.iter().cloned().map(Self::Blob)).collect()
    }

    pub(super) fn build_path(&self) -> Path {
        match self {
            Self::History(file) => build_history_path(file),
            Self::Blob(key) => build_blob_path(key),
        }
    }

    pub(super) fn get_byte_count(&self) -> u64 {
        match self {
            Self::History(file) => file.bytes,
            Self::Blob(key) => key.id.get_byte_count(),
        }
    }

    pub(super) fn read_from_node(self, node: &ClusterNode) -> ChunkStream<'static> {
        let node = node.clone();
        match self {
            Self::History(file) => {
                let open_file = tokio::task::spawn_blocking(move || node.history.open_file(&file));
                async { open_file.await? }.map_ok(stream_file).try_flatten_stream().boxed()
            }
            // The server reports the cause as a problem of its own.
            Self::Blob(key) => async move {
                node.read_blob(&key).await.map_err(|_| io::ErrorKind::NotFound.into())
            }
            .into_stream()
            .boxed(),
        }
    }
}

impl ArchiveStore {
    pub(super) async fn has_valid_copy(&self, file: &ReferencedFile) -> Result<bool, ArchiveError> {
        Ok(match file {
            ReferencedFile::History(file) => {
                self.compute_checksum(&build_history_path(file)).await? == Some(file.crc32)
            }
            ReferencedFile::Blob(key) => self.find_blob(key).await?.is_some(),
        })
    }

    pub(super) async fn replace_file(
        &self,
        file: &ReferencedFile,
        chunks: ChunkStream<'_>,
    ) -> Result<(), ArchiveError> {
        match file {
            ReferencedFile::History(file) => self.put_history_file(file, chunks).await,
            ReferencedFile::Blob(key) => self
                .put_blob(key, chunks)
                .await?
                .ok_or_else(|| self.create_error("no server has a valid copy")),
        }
    }
}
