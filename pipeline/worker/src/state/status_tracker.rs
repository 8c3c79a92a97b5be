//! Tracks the executor statuses and cleanup candidates that heartbeats repeat until the leader responds to them.

use std::collections::{BTreeMap, BTreeSet};

use stagger_model::executor::ExecutorStatus;
use stagger_model::format;
use stagger_model::work::{AttemptId, CleanupCandidate};

/// The statuses may take a tenth of a message, and so may the cleanup candidates, each of which takes less than 48 bytes.
const BATCHES_PER_MESSAGE: usize = 10;
const MAX_CANDIDATE_BYTES: usize = 48;

#[derive(Debug, Default)]
pub(super) struct StatusTracker {
    /// Whether a status has changed since the last heartbeat.
    pub has_pending_updates: bool,
    uncommitted_statuses: BTreeMap<AttemptId, ExecutorStatus>,
    cleanup_candidates: BTreeSet<CleanupCandidate>,
}

impl StatusTracker {
    pub fn record_status(&mut self, id: AttemptId, status: ExecutorStatus) {
        self.uncommitted_statuses.insert(id, status);
        self.has_pending_updates = true;
    }

    pub fn remove_status(&mut self, id: AttemptId) {
        self.uncommitted_statuses.remove(&id);
    }

    pub fn build_status_batch(
        &mut self,
        max_message_bytes: usize,
    ) -> Vec<(AttemptId, ExecutorStatus)> {
        self.has_pending_updates = false;
        let mut total_bytes = 0;
        let batch = self.uncommitted_statuses.iter().take_while(|status| {
            total_bytes += format::get_encoded_size(status);
            total_bytes <= max_message_bytes / BATCHES_PER_MESSAGE
        });
        batch.map(|(&id, status)| (id, status.clone())).collect()
    }

    /// Handles a status from the Raft log. A committed claim takes precedence over a different local claim.
    pub fn handle_committed_status(&mut self, id: AttemptId, committed_status: &ExecutorStatus) {
        let is_superseded = |local_status: &ExecutorStatus| {
            committed_status.claim.is_some() && local_status.claim != committed_status.claim
        };
        if self.uncommitted_statuses.get(&id).is_some_and(|local_status| {
            local_status == committed_status || is_superseded(local_status)
        }) {
            self.uncommitted_statuses.remove(&id);
            self.has_pending_updates |= !self.uncommitted_statuses.is_empty();
        }
    }

    pub fn add_cleanup_candidate(&mut self, candidate: CleanupCandidate) {
        self.cleanup_candidates.insert(candidate);
    }

    pub fn build_cleanup_batch(&self, max_message_bytes: usize) -> Vec<CleanupCandidate> {
        let max_count = max_message_bytes / BATCHES_PER_MESSAGE / MAX_CANDIDATE_BYTES;
        self.cleanup_candidates.iter().take(max_count).copied().collect()
    }

    /// Returns true if `candidate` was removed and other candidates remain.
    pub fn remove_cleanup_candidate(&mut self, candidate: CleanupCandidate) -> bool {
        self.cleanup_candidates.remove(&candidate) && !self.cleanup_candidates.is_empty()
    }
}
