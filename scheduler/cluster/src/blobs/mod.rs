//! Stores the blobs that [`stagger_state::BlobCatalog`] lists on every server, and serves them to workers.
//!
//! A file is written only after its upload is committed, and is deleted only if a current catalog has no reference to it.

mod directory;
mod repair;
mod replication;
mod service;
mod upload_sessions;

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use stagger_model::blob::{BlobError, BlobId, BlobKey};

pub(crate) use directory::BlobDirectory;
pub(crate) use repair::{run_repair_loop, run_verification_loop};
pub(crate) use replication::synchronize_voters;
pub(crate) use service::run_blob_service;

use crate::peer::{BlobContents, PeerMessage};
use crate::{ClusterError, ClusterNode};
use repair::MissingBlob;
use replication::get_transfer_timeout;

#[derive(Debug, thiserror::Error)]
pub enum BlobStoreError {
    #[error(transparent)]
    Permanent(#[from] BlobError),
    /// A retry may succeed.
    #[error("{0}")]
    Unavailable(String),
}

impl From<ClusterError> for BlobStoreError {
    fn from(error: ClusterError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<std::io::Error> for BlobStoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

pub(crate) struct BlobStore {
    pub directory: BlobDirectory,
    /// Serializes repairs, which bounds their memory, and makes concurrent readers of a missing blob fetch it once.
    repair_lock: tokio::sync::Mutex<()>,
    /// The stored blobs that the last repair pass could not fetch.
    missing_blobs: Mutex<BTreeMap<BlobKey, MissingBlob>>,
}

impl BlobStore {
    pub fn new(directory: BlobDirectory) -> Self {
        Self { directory, repair_lock: Default::default(), missing_blobs: Mutex::default() }
    }
}

impl ClusterNode {
    /// Returns the verified contents of `key`, and replaces a missing or corrupt file with a copy from a peer or the archive.
    /// The caller has checked that its client may read the blobs of `key.team`.
    pub async fn read_blob(&self, key: &BlobKey) -> Result<Bytes, BlobStoreError> {
        self.require_stored_blob(key).await?;
        if let Ok(Some(contents)) = self.blobs.directory.read_blob(key).await {
            return Ok(contents);
        }
        let _repair_guard = self.blobs.repair_lock.lock().await;
        let local_error = match self.blobs.directory.read_blob(key).await {
            Ok(Some(contents)) => return Ok(contents),
            result => result.err(),
        };
        let Some(contents) = self.fetch_blob_copy(key).await? else {
            // The other servers may have evicted the blob in an entry that this server has not applied.
            self.wait_for_read_index().await?;
            self.require_stored_blob(key).await?;
            return Err(local_error.map_or(BlobError::Lost.into(), Into::into));
        };
        self.blobs.directory.write_blob(key, contents.clone()).await?;
        Ok(contents)
    }

    /// Returns the number of stored blobs that this server lacks and could not fetch.
    pub fn count_missing_blobs(&self) -> usize {
        self.blobs.missing_blobs.lock().len()
    }

    /// Fails only on a linearizable read, because this replica may be behind.
    async fn require_stored_blob(&self, key: &BlobKey) -> Result<(), BlobStoreError> {
        let is_stored = || self.read_state(|state| state.blobs.is_stored(key));
        if !is_stored() {
            self.wait_for_read_index().await?;
        }
        is_stored().ok_or(BlobError::Expired.into())
    }

    /// Returns `None` if every peer and the archive have responded that they have no valid copy.
    async fn fetch_blob_copy(&self, key: &BlobKey) -> Result<Option<Bytes>, BlobStoreError> {
        let leader_id = self.get_leader().map(|(leader, _)| leader.get_server_id());
        let mut peers = self.list_servers();
        peers.retain(|peer| peer.id != self.get_server_id());
        // An unresponsive peer costs a whole timeout. A follower knows only of the leader that it responds.
        peers.sort_by_key(|peer| !peer.reachable && Some(peer.id) != leader_id);
        let mut last_error = None;
        for peer in peers {
            let (message, timeout) =
                (PeerMessage::ReadBlob(key.clone()), get_transfer_timeout(key.id));
            match self.peers.send_message_to_address(&peer.address, message, timeout).await {
                Ok(BlobContents(Some(contents))) if verify_contents(key.id, &contents).await => {
                    return Ok(Some(contents));
                }
                Ok(BlobContents(_)) => {}
                Err(error) => {
                    last_error =
                        Some(format!("server {} may have a copy, but failed at {error}", peer.id));
                }
            }
        }
        if let Some(archive) = &self.archive {
            match archive.find_blob(key).await {
                Ok(None) => {}
                Ok(contents) => return Ok(contents),
                Err(error) => last_error = Some(error.to_string()),
            }
        }
        last_error.map_or(Ok(None), |error| Err(BlobStoreError::Unavailable(error)))
    }
}

/// Hashes `contents` at low priority, and returns whether they match `id`.
pub(crate) async fn verify_contents(id: BlobId, contents: &Bytes) -> bool {
    let contents = contents.clone();
    crate::run_background_task(move || id.matches_contents(&contents)).await.unwrap_or(false)
}
