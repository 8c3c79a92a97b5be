//! Makes a server's files match the catalog, and reports the blobs that it cannot fetch.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use stagger_model::blob::{BlobError, BlobKey};
use stagger_model::text::format_count;
use stagger_model::{Problem, ProblemKind};
use tokio::time::sleep;

use super::BlobStoreError;
use crate::ClusterNode;

/// Bounds the time for which a running server lacks a blob, or retains an evicted one.
const REPAIR_INTERVAL: Duration = Duration::from_secs(10);
/// A pass that has no leader is repeated sooner, so that a restarted server does not wait for a whole interval.
const NO_LEADER_DELAY: Duration = Duration::from_millis(500);
/// A lost blob rarely reappears, and each search costs a call to the archive.
const LOST_RETRY_INTERVAL: Duration = Duration::from_mins(10);
/// A lost blob may have no remedy, so it is a problem only for this long. `stagger_missing_blobs` continues to count it.
const LOST_REPORT_DURATION: Duration = Duration::from_hours(24);
/// Every read verifies its blob. This interval is for the blobs that only a rerun would read.
const VERIFICATION_INTERVAL: Duration = Duration::from_hours(7 * 24);

#[derive(Clone)]
pub(super) struct MissingBlob {
    detected_at: Instant,
    searched_at: Instant,
    /// `None` if the blob is lost.
    pub transient_error: Option<String>,
}

pub(crate) async fn run_repair_loop(node: ClusterNode) {
    loop {
        let result = node.repair_blobs().await;
        let problems = match &result {
            Ok(_) => node.describe_missing_blobs(),
            Err(error) => {
                let id = node.get_server_id();
                vec![format!("server {id} cannot maintain its directory `blobs`: {error}").into()]
            }
        };
        if !node.problems.list_kinds().contains(&ProblemKind::BlobMissing) {
            problems.iter().for_each(|problem| tracing::error!("{}", problem.description));
        }
        node.problems.replace_problems(ProblemKind::BlobMissing, problems);
        sleep(if matches!(result, Ok(false)) { NO_LEADER_DELAY } else { REPAIR_INTERVAL }).await;
    }
}

/// Reads every file, which deletes it if it is corrupt. The next repair pass then fetches it.
pub(crate) async fn run_verification_loop(node: ClusterNode) {
    loop {
        for key in node.blobs.directory.list_files().await.unwrap_or_default().keys {
            if let Err(error) = node.blobs.directory.read_blob(&key).await {
                tracing::error!("{error}");
            }
        }
        sleep(VERIFICATION_INTERVAL).await;
    }
}

impl ClusterNode {
    /// Returns false if the pass was skipped because this replica may be behind.
    async fn repair_blobs(&self) -> io::Result<bool> {
        if !self.is_connected_to_cluster() {
            return Ok(false);
        }
        let listing = self.blobs.directory.list_files().await?;
        // A server that is replaying its log has files that only later entries reference.
        if self.wait_for_read_index().await.is_err() {
            return Ok(false);
        }
        let (local_keys, node) = (listing.keys.clone(), self.clone());
        let is_referenced =
            move |key: &BlobKey| node.read_state(|state| state.blobs.is_referenced(key));
        let deletion_result =
            self.blobs.directory.delete_unreferenced_files(listing, is_referenced).await;
        let missing_blobs = self.fetch_missing_blobs(&local_keys).await;
        *self.blobs.missing_blobs.lock() = missing_blobs;
        deletion_result.map(|()| true)
    }

    /// Fetches the stored blobs that are not among `local_keys`, and returns those that are still missing.
    pub(super) async fn fetch_missing_blobs(
        &self,
        local_keys: &BTreeSet<BlobKey>,
    ) -> BTreeMap<BlobKey, MissingBlob> {
        let catalog = self.read_state(|state| state.blobs.clone());
        let mut missing_blobs = BTreeMap::new();
        for key in catalog.iter_stored_keys() {
            tokio::task::consume_budget().await;
            if !local_keys.contains(&key)
                && let Some(missing_blob) = self.fetch_missing_blob(&key).await
            {
                missing_blobs.insert(key, missing_blob);
            }
        }
        missing_blobs
    }

    /// Returns `None` if `key` is no longer missing.
    async fn fetch_missing_blob(&self, key: &BlobKey) -> Option<MissingBlob> {
        let previous = self.blobs.missing_blobs.lock().get(key).cloned();
        if previous.as_ref().is_some_and(|blob| {
            blob.transient_error.is_none() && blob.searched_at.elapsed() < LOST_RETRY_INTERVAL
        }) {
            return previous;
        }
        let transient_error = match self.read_blob(key).await.err()? {
            BlobStoreError::Permanent(BlobError::Lost) => None,
            BlobStoreError::Permanent(_) => return None,
            BlobStoreError::Unavailable(error) => Some(error),
        };
        let searched_at = Instant::now();
        let detected_at = previous.map_or(searched_at, |blob| blob.detected_at);
        Some(MissingBlob { detected_at, searched_at, transient_error })
    }

    /// Returns one problem for each team, which names one of its blobs.
    fn describe_missing_blobs(&self) -> Vec<Problem> {
        let missing_blobs = self.blobs.missing_blobs.lock();
        let reported_blobs = Vec::from_iter(missing_blobs.iter().filter(|(_, blob)| {
            blob.transient_error.is_some() || blob.detected_at.elapsed() < LOST_REPORT_DURATION
        }));
        let describe_team = |blobs: &[(&BlobKey, &MissingBlob)]| {
            let (key, blob) = blobs[0];
            let description = format!(
                "server {} lacks {} of team {}, such as {}: {}",
                self.get_server_id(),
                format_count(blobs.len(), "blob"),
                key.team,
                key.get_relative_path(),
                blob.transient_error.as_deref().unwrap_or(
                    "no server and no archive has a valid copy; copy the file from a backup into a server's data directory, \
                     or rerun the task that wrote it"
                ),
            );
            Problem { description, team: Some(key.team.clone()) }
        };
        reported_blobs.chunk_by(|(a, _), (b, _)| a.team == b.team).map(describe_team).collect()
    }
}
