//! Restricts a cluster's effects to the time in which it owns the launch stream.

use std::sync::Arc;
use std::time::Duration;

use stagger_bus::{BusError, TokenSecret};
use stagger_model::work::{SignedWorkPosition, WorkPosition};
use stagger_model::{ClusterIdentity, Timestamp, TokenId};
use stagger_state::{ProbeResponse, ReplicatedState, StateCommand};

use crate::ClusterNode;
use crate::leader::LeaderHandle;

/// Limits the rate at which a condition is evaluated during a burst of entries.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(20);

impl ClusterNode {
    /// Starts a task whenever `condition` becomes true, and drops it when `condition` becomes false. Returns when a task does.
    pub(crate) async fn run_task_while<F: Future<Output = ()>>(
        self,
        condition: fn(&ReplicatedState) -> bool,
        create_task: impl Fn(ClusterNode) -> F,
    ) {
        loop {
            self.wait_for_state(condition).await;
            tokio::select! {
                () = create_task(self.clone()) => return,
                () = self.wait_for_state(|state| !condition(state)) => {}
            }
        }
    }

    pub(crate) async fn wait_for_state(&self, condition: impl Fn(&ReplicatedState) -> bool) {
        let mut applied_index = self.watch_applied_index();
        applied_index.mark_unchanged();
        while !self.read_state(&condition) {
            tokio::time::sleep(DEBOUNCE_DELAY).await;
            if applied_index.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}

impl ClusterNode {
    /// Returns the first cluster that responds to a probe within `timeout`, and competes with `local`.
    pub(crate) async fn find_competing_cluster(
        &self,
        local: ClusterIdentity,
        timeout: Duration,
    ) -> Result<Option<ClusterIdentity>, BusError> {
        let node_ids = self.raft.voter_ids().chain(self.raft.learner_ids());
        let peer_ids = node_ids.filter(|id| id != self.raft.node_id()).map(|id| id.to_string());
        let peer_ids = Vec::from_iter(peer_ids);
        let parse_response = |text: &str| {
            let response = ProbeResponse::from_text(text)?;
            response.is_competing_with(local, &peer_ids).then_some(response.cluster)
        };
        self.bus.find_probe_response(timeout, parse_response).await
    }
}

pub(crate) fn sign_work_position(secret: &TokenSecret, position: WorkPosition) -> Arc<str> {
    secret.create_ticket(&format_ticket_purpose(position), TokenId::ROOT, Timestamp::MAX).into()
}

pub(crate) fn verify_work_position(secret: &TokenSecret, signed: &SignedWorkPosition) -> bool {
    let purpose = format_ticket_purpose(signed.position);
    secret.iter_generations().any(|secret| {
        secret.verify_ticket(&purpose, &signed.signature, Timestamp::default()).is_some()
    })
}

fn format_ticket_purpose(WorkPosition { cluster_epoch, entry_count }: WorkPosition) -> String {
    format!("work position {} {entry_count}", cluster_epoch.0)
}

/// Runs on every server, so that a probe finds the cluster during an election too.
pub(crate) async fn run_probe_response_loop(node: ClusterNode) {
    let build_response = || {
        let follower_id = (!node.has_recent_quorum()).then(|| node.raft.node_id().to_string());
        Some(node.read_state(|state| ProbeResponse::from_state(state, follower_id))?.to_string())
    };
    if let Err(error) = node.bus.respond_to_probes(build_response).await {
        tracing::error!("{error}");
    }
}

/// Replaces delivery under `--no-notifications`, so that the queue neither grows nor is sent after the flag is removed.
pub(crate) async fn discard_notifications(node: ClusterNode, leader_handle: Arc<LeaderHandle>) {
    loop {
        node.wait_for_state(|state| !state.notifications.undelivered.is_empty()).await;
        let notifications = node.read_state(|state| state.notifications.undelivered.clone());
        tracing::info!(
            count = notifications.len(),
            "discarding notifications, because --no-notifications is set"
        );
        let mut pending_commits = Vec::new();
        for &id in notifications.keys() {
            let command = StateCommand::AcknowledgeNotification(id);
            pending_commits.push(leader_handle.submit_command(command).await);
        }
        futures::future::join_all(pending_commits).await;
    }
}

#[cfg(test)]
mod tests {
    use stagger_model::executor::ClusterEpoch;

    use super::*;

    #[test]
    fn accepts_only_work_position_that_servers_signed() {
        let secret = TokenSecret::generate_random_secret();
        let position = WorkPosition { cluster_epoch: ClusterEpoch(1), entry_count: 2 };
        let signed =
            SignedWorkPosition { position, signature: sign_work_position(&secret, position) };
        assert!(verify_work_position(&secret, &signed));
        let rotated = TokenSecret::generate_random_secret().with_previous(Some(secret.clone()));
        assert!(verify_work_position(&rotated, &signed));

        let signature = sign_work_position(&secret.derive_token(TokenId(7)), position);
        assert!(!verify_work_position(&secret, &SignedWorkPosition { position, signature }));
        let position = WorkPosition { entry_count: 3, ..position };
        assert!(!verify_work_position(&secret, &SignedWorkPosition { position, ..signed }));
    }
}
