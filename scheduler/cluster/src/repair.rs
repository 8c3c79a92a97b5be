//! Verifies a server's history files, and fetches missing or corrupt files from the archive or from peers.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use bytes::Bytes;
use stagger_model::{HistoryFile, HistoryManifest};
use tokio::task::spawn_blocking;

use crate::ClusterNode;
use crate::peer::{HistoryFileResponse, PeerMessage};

const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_secs(5);

impl ClusterNode {
    pub async fn read_history_file(&self, file: &HistoryFile) -> io::Result<Vec<u8>> {
        let (history, file, mut bytes) = (self.history.clone(), file.clone(), Vec::new());
        spawn_blocking(move || history.open_file(&file)?.read_to_end(&mut bytes).map(|_| bytes))
            .await?
    }

    /// Replaces a missing or corrupt file with a copy from the archive or a peer. Returns whether
    /// the file is now valid.
    pub async fn repair_history_file(self, file: HistoryFile) -> bool {
        let mut corrupt_files = self.corrupt_history_files.lock().await;
        let status = verify_checksum(&self, &file).await;
        // Storing a file that has since been merged would duplicate its rows in the directory.
        let is_valid = matches!(status, Ok(Some(true)))
            || (self.get_manifest().files.contains(&file) && fetch_valid_copy(&self, &file).await);
        if !is_valid && matches!(status, Ok(Some(false))) {
            corrupt_files.insert(file);
        }
        is_valid
    }

    /// Lists the files that failed a checksum in a query and are still corrupt. Returns an empty list during a repair.
    pub async fn list_corrupt_history_files(&self) -> Vec<HistoryFile> {
        let Ok(mut corrupt_files) = self.corrupt_history_files.try_lock() else {
            return Vec::new();
        };
        for file in corrupt_files.clone() {
            if !self.get_manifest().files.contains(&file)
                || !matches!(verify_checksum(self, &file).await, Ok(Some(false)))
            {
                corrupt_files.remove(&file);
            }
        }
        corrupt_files.iter().cloned().collect()
    }

    /// Lists the files of the manifest that are not on disk.
    pub async fn list_missing_history_files(&self) -> io::Result<Vec<HistoryFile>> {
        let (history, manifest) = (self.history.clone(), self.get_manifest());
        let is_missing = move |file: &&HistoryFile| {
            history.open_file(file).is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        Ok(spawn_blocking(move || manifest.files.iter().filter(is_missing).cloned().collect())
            .await?)
    }
}

/// Returns whether the checksum of `file` matches, or `None` if the file is missing.
async fn verify_checksum(node: &ClusterNode, file: &HistoryFile) -> io::Result<Option<bool>> {
    match node.read_history_file(file).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read_result => {
            let bytes = read_result?;
            Ok(Some(spawn_blocking(move || crc32fast::hash(&bytes)).await? == file.crc32))
        }
    }
}

async fn store_file(node: &ClusterNode, file: HistoryFile, bytes: Bytes) -> io::Result<()> {
    let history = node.history.clone();
    spawn_blocking(move || history.store_file(&file, &bytes)).await?
}

async fn fetch_valid_copy(node: &ClusterNode, file: &HistoryFile) -> bool {
    let mut is_fetched = matches!(fetch_file_from_archive(node, file).await, Ok(true));
    for peer in node.list_servers().into_iter().filter(|server| server.id != node.get_server_id()) {
        is_fetched = is_fetched
            || fetch_history_files(node, std::slice::from_ref(file), &peer.address).await.is_ok();
    }
    if is_fetched {
        tracing::warn!(
            "replaced the corrupt history file {} with a valid copy",
            file.get_relative_path()
        );
    }
    is_fetched
}

pub(crate) async fn fetch_history_files(
    node: &ClusterNode,
    files: &[HistoryFile],
    peer_address: &str,
) -> io::Result<()> {
    let mut files = files.to_vec();
    // Fetch the newest files first, because the next merge deletes them.
    files.sort_by_key(|file| std::cmp::Reverse(file.last));
    for file in files {
        if verify_checksum(node, &file).await? != Some(true) {
            let response_future = node.peers.send_message_to_address(
                peer_address,
                PeerMessage::HistoryFile(file.clone()),
                FETCH_TIMEOUT,
            );
            let HistoryFileResponse { contents } =
                response_future.await.map_err(io::Error::other)?;
            store_file(node, file, contents).await?;
        }
    }
    Ok(())
}

/// Verifies and repairs all history files. Runs once in the background after server startup.
pub(crate) async fn verify_history(node: ClusterNode) {
    for file in &node.get_manifest().lost_files {
        if let Ok(true) = recover_lost_file(&node, file).await {
            tracing::info!("recovered the lost history file {}", file.get_relative_path());
            replace_file_in_manifest(&node, file, Some(file.clone())).await;
        }
    }
    for file in &node.get_manifest().files {
        match verify_checksum(&node, file).await {
            Ok(Some(true)) => {}
            Ok(None) => replace_missing_file(&node, file).await,
            Ok(Some(false)) if fetch_valid_copy(&node, file).await => {}
            Ok(Some(false)) => {
                return node.report_fatal_error(format!(
                    "history/{} is corrupt. Delete the file and restart: the server then fetches it from the archive \
                     or a peer, or continues without its rows if neither has a copy",
                    file.get_relative_path()
                ));
            }
            Err(error) => {
                return node.report_fatal_error(format!(
                    "cannot read history/{}: {error}",
                    file.get_relative_path()
                ));
            }
        }
    }
}

/// Returns whether `lost_file` has been copied back into the data directory, or is in the archive.
async fn recover_lost_file(node: &ClusterNode, lost_file: &HistoryFile) -> io::Result<bool> {
    match node.read_history_file(lost_file).await {
        Ok(bytes) => store_file(node, lost_file.clone(), bytes.into()).await.map(|()| true),
        Err(_) => fetch_file_from_archive(node, lost_file).await,
    }
}

async fn replace_missing_file(node: &ClusterNode, lost_file: &HistoryFile) {
    while node.get_manifest().files.contains(lost_file) {
        let peers: Vec<_> = node
            .list_servers()
            .into_iter()
            .filter(|server| server.id != node.get_server_id())
            .collect();
        let mut is_unrecoverable = node.is_connected_to_cluster();
        match fetch_file_from_archive(node, lost_file).await {
            Ok(true) => {
                return tracing::info!(
                    "fetched the missing history file {} from the archive",
                    lost_file.get_relative_path()
                );
            }
            Ok(false) => {}
            Err(error) => {
                is_unrecoverable = false;
                tracing::warn!(
                    "cannot fetch the missing history file {}: {error}",
                    lost_file.get_relative_path()
                );
            }
        }
        for peer in peers {
            match fetch_superseding_file(node, lost_file, &peer.address).await {
                Ok(None) => {}
                Ok(covering_file) => {
                    tracing::info!(
                        "fetched the missing history file {}",
                        lost_file.get_relative_path()
                    );
                    return replace_file_in_manifest(node, lost_file, covering_file).await;
                }
                Err(error) => {
                    is_unrecoverable = false;
                    tracing::warn!(
                        "cannot fetch the missing history file {}: {error}",
                        lost_file.get_relative_path()
                    );
                }
            }
        }
        if is_unrecoverable {
            tracing::error!(
                "the history file {} is missing, and its rows are lost: restore the file from a backup, and restart the server",
                lost_file.get_relative_path()
            );
            return replace_file_in_manifest(node, lost_file, None).await;
        }
        tokio::time::sleep(if node.is_connected_to_cluster() {
            RETRY_DELAY
        } else {
            RETRY_DELAY / 50
        })
        .await;
    }
}

/// Returns false if no archive is configured or the archive has no valid copy of `lost_file`.
async fn fetch_file_from_archive(node: &ClusterNode, lost_file: &HistoryFile) -> io::Result<bool> {
    let Some(archive) = &node.archive else { return Ok(false) };
    let Some(bytes) = archive.find_history_file(lost_file).await.map_err(io::Error::other)? else {
        return Ok(false);
    };
    store_file(node, lost_file.clone(), bytes).await.map(|()| true)
}

/// Fetches the peer's file that contains the rows of `lost_file`. The peer may have merged them into a larger file.
async fn fetch_superseding_file(
    node: &ClusterNode,
    lost_file: &HistoryFile,
    peer_address: &str,
) -> io::Result<Option<HistoryFile>> {
    let peer_manifest: HistoryManifest = node
        .peers
        .send_message_to_address(peer_address, PeerMessage::Manifest, FETCH_TIMEOUT)
        .await
        .map_err(io::Error::other)?;
    let has_flushed_through = |manifest: &HistoryManifest, file: &HistoryFile| {
        Some(file.last)
            <= manifest
                .files
                .iter()
                .map(|listed_file| listed_file.last)
                .max()
                .max(manifest.expired_through)
    };
    let local_manifest = node.get_manifest();
    // Servers with different limits or an earlier file loss may have merged different files.
    let is_compatible = |covering_file: &&HistoryFile| {
        local_manifest
            .files
            .iter()
            .all(|file| covering_file.covers_file(file) || !covering_file.overlaps_file(file))
    };
    match peer_manifest.files.iter().find(|file| file.covers_file(lost_file)).filter(is_compatible)
    {
        None if has_flushed_through(&peer_manifest, lost_file) => Ok(None),
        // The local history must include the file's last flush point, or applying the log would duplicate some of its rows.
        Some(covering_file) if has_flushed_through(&local_manifest, covering_file) => {
            fetch_history_files(node, std::slice::from_ref(covering_file), peer_address).await?;
            Ok(Some(covering_file.clone()))
        }
        _ => Err(io::Error::other(format!(
            "the local server or peer {peer_address} has not yet flushed the history that covers {}",
            lost_file.get_relative_path()
        ))),
    }
}

async fn replace_file_in_manifest(
    node: &ClusterNode,
    lost_file: &HistoryFile,
    covering_file: Option<HistoryFile>,
) {
    let (history, lost_file) = (node.history.clone(), lost_file.clone());
    spawn_blocking(move || history.replace_lost_file(&lost_file, covering_file)).await.ok();
}
