//! Derives a server's role and health from the Raft metrics.

use std::sync::atomic::Ordering;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, ServerState};
use stagger_model::format;
use stagger_state::QUORUM_TIMEOUT;

use crate::raft::{LeaderId, NodeId};
use crate::{ClusterNode, NodeHealth, ServerSummary};

/// The maximum number of committed but unapplied entries on a ready follower. It allows for the entries normally in flight.
const MAX_READY_LAG_ENTRIES: u64 = 16;

impl ClusterNode {
    pub(crate) fn get_local_leader_id(&self) -> Option<LeaderId> {
        let server_metrics = self.raft.server_metrics();
        let server_metrics = server_metrics.borrow_watched();
        (server_metrics.state == ServerState::Leader).then_some(server_metrics.vote.leader_id)
    }

    pub(crate) fn has_peers(&self) -> bool {
        self.raft.voter_ids().any(|voter| voter != *self.raft.node_id())
    }

    /// Lists this server's own problems, and the voters that reject its messages.
    pub fn list_local_problems(&self) -> Vec<stagger_model::Problem> {
        let voters = Vec::from_iter(self.raft.voter_ids());
        [self.problems.list_problems(), self.peers.list_rejections(&voters)].concat()
    }

    pub(crate) fn has_recent_quorum(&self) -> bool {
        let get_quorum_ack_time = || self.raft.data_metrics().borrow_watched().last_quorum_acked;
        self.get_local_leader_id().is_some()
            && (!self.has_peers()
                || get_quorum_ack_time().is_some_and(|at| at.elapsed() < QUORUM_TIMEOUT))
    }

    /// Returns whether this server is a leader with a recent quorum, or a follower with recent leader contact.
    pub fn is_connected_to_cluster(&self) -> bool {
        let last_contact_at = self.raft.metrics().borrow_watched().last_leader_contact;
        self.has_recent_quorum()
            || (self.get_local_leader_id().is_none()
                && last_contact_at.is_some_and(|at| at.elapsed() < QUORUM_TIMEOUT))
    }

    /// Returns the replication lag of `node` in entries. Returns `None` on a follower, or until `node` has replicated an entry.
    pub(crate) fn get_replication_lag(&self, node: NodeId) -> Option<u64> {
        let metrics = self.raft.data_metrics();
        let metrics = metrics.borrow_watched();
        let matched_log_id = (*metrics.replication.as_ref()?.get(&node)?)?;
        Some(metrics.last_log?.index.saturating_sub(matched_log_id.index))
    }

    /// Lists the members as this server knows them. Only a leader knows the replication lag of the others.
    pub fn list_servers(&self) -> Vec<ServerSummary> {
        let stored_membership =
            self.raft.server_metrics().borrow_watched().membership_config.clone();
        let build_summary = |(&node, address): (&NodeId, &openraft::BasicNode)| {
            let is_self = node == *self.raft.node_id();
            let (version, digest) = match self.peers.get_last_status(node) {
                _ if is_self => (Some(format::VERSION), self.peers.get_local_digest()),
                status => {
                    (status.map(|status| status.version), status.and_then(|status| status.digest))
                }
            };
            ServerSummary {
                version,
                digest,
                has_digest_mismatch: self.peers.has_digest_mismatch(node),
                id: node.get_server_id(),
                address: if is_self {
                    self.peers.get_local_address().into()
                } else {
                    address.addr.clone()
                },
                voter: self.raft.voter_ids().any(|voter| voter == node),
                reachable: is_self || !self.peers.list_recent_peers([node].into_iter()).is_empty(),
                entries_behind: if is_self { Some(0) } else { self.get_replication_lag(node) },
            }
        };
        stored_membership.membership().nodes().map(build_summary).collect()
    }

    pub fn get_health(&self) -> NodeHealth {
        let (term, committed_index) = {
            let metrics = self.raft.metrics();
            let metrics = metrics.borrow_watched();
            (metrics.current_term, metrics.cluster_committed.map(|id| id.index))
        };
        let applied_index = *self.applied_index.borrow();
        let leader_handle =
            self.leader_handle.borrow().clone().filter(|_| self.has_recent_quorum());
        let is_current = match self.get_local_leader_id() {
            Some(_) => leader_handle.is_some(),
            None => committed_index.is_some_and(|committed_index| {
                committed_index <= applied_index + MAX_READY_LAG_ENTRIES
            }),
        };
        // Every replica has the same problems, so only the leader reports them.
        let team_problems = leader_handle
            .as_ref()
            .map_or_default(|_| self.read_state(|state| state.list_team_problems()));
        NodeHealth {
            is_leader: leader_handle.is_some(),
            is_ready: is_current
                && self.is_connected_to_cluster()
                && self.is_launching_enabled.load(Ordering::Relaxed),
            term,
            applied_index,
            snapshot_index: self.get_snapshot_index().unwrap_or(0),
            next_due_at: self.replica.acquire_read_lock().due_index.get_next_due_time(),
            has_bus: self.bus.get_connection_id().is_some(),
            launch_blocker: leader_handle
                .as_ref()
                .and_then(|leader_handle| leader_handle.launch_blocker.lock().clone()),
            worker_count: leader_handle
                .as_ref()
                .map_or(0, |leader_handle| leader_handle.worker_count.load(Ordering::Relaxed)),
            problem_kinds: [
                self.problems.list_kinds(),
                team_problems.into_iter().map(|(kind, _)| kind).collect(),
                leader_handle.map_or_default(|leader_handle| leader_handle.problems.list_kinds()),
            ]
            .concat(),
        }
    }
}
