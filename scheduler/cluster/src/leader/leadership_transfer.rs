//! Transfers leadership on request, on shutdown, and when the leader has clock skew or no NATS connection.
//! Reports the faults of the voters' clocks.

use std::sync::Arc;
use std::time::Duration;

use stagger_model::ProblemKind;
use stagger_state::VoterStatuses;
use tokio::time::{Instant, sleep};

use super::LeaderHandle;
use crate::raft::NodeId;
use crate::{ClusterError, ClusterNode, ServerId};

/// The delay before an unhealthy leader transfers leadership, so that a NATS restart or a clock step can affect all servers.
const UNHEALTHY_GRACE_PERIOD: Duration = Duration::from_millis(600);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

const TRANSFER_TIMEOUT: Duration = Duration::from_secs(2);

impl ClusterNode {
    pub(super) fn get_voter_statuses(&self) -> VoterStatuses<NodeId> {
        self.record_last_entry_time();
        let peers = self.peers.list_recent_peers(self.raft.voter_ids());
        let unresponsive_voters =
            self.raft.voter_ids().filter(|voter| peers.iter().all(|(peer, _)| peer != voter));
        VoterStatuses {
            unresponsive_peer_clocks: unresponsive_voters
                .filter_map(|voter| self.peers.estimate_clock(voter))
                .collect(),
            peers,
            local_clock: self.clock.read_clock(),
            voter_count: self.raft.voter_ids().count(),
        }
    }

    fn report_clock_faults(&self, leader_handle: &LeaderHandle) {
        let last_entry_at = self.read_state(|state| state.last_entry_at);
        let faults =
            self.get_voter_statuses().list_clock_faults(*self.raft.node_id(), last_entry_at);
        let descriptions = faults
            .iter()
            .map(|(node, fault)| format!("the clock of server {} {fault}", node.get_server_id()));
        leader_handle.problems.report_problems(ProblemKind::ClockSkew, descriptions);
    }
}

pub(super) async fn monitor_leader_health(node: ClusterNode, leader_handle: Arc<LeaderHandle>) {
    let mut last_healthy_at = Instant::now();
    loop {
        sleep(CHECK_INTERVAL).await;
        node.report_clock_faults(&leader_handle);
        let is_bus_connected = node.bus.get_connection_id().is_some();
        if let Some(reason) = node.get_voter_statuses().find_transfer_reason(is_bus_connected) {
            if last_healthy_at.elapsed() <= UNHEALTHY_GRACE_PERIOD {
                continue;
            }
            tracing::warn!("transferring leadership because {reason}");
            transfer_leadership(&node, None).await.ok();
        }
        last_healthy_at = Instant::now();
    }
}

/// Transfers leadership to `requested_id`, or to the best candidate if it is `None`. Returns when another server is leader.
pub(crate) async fn transfer_leadership(
    node: &ClusterNode,
    requested_id: Option<ServerId>,
) -> Result<(), ClusterError> {
    let candidates =
        node.get_voter_statuses().list_transfer_targets(|id| node.get_replication_lag(id));
    let Some(successor) = candidates
        .into_iter()
        .find(|id| requested_id.is_none_or(|requested_id| id.get_server_id() == requested_id))
    else {
        let message_prefix =
            requested_id.map_or("no other server is".into(), |id| format!("server {id} is not"));
        return Err(ClusterError::Membership(format!(
            "cannot transfer leadership: {message_prefix} a reachable voter with a synchronized clock; see `stagger status`"
        )));
    };
    node.raft.trigger().transfer_leader(successor).await.map_err(|_| ClusterError::NoLeader)?;
    let wait = node.raft.wait(Some(TRANSFER_TIMEOUT));
    let transfer_result = wait
        .metrics(
            |metrics| metrics.current_leader.is_some_and(|leader| leader != metrics.id),
            "leadership transfer",
        )
        .await;
    let successor_id = successor.get_server_id();
    match transfer_result.ok().and_then(|metrics| metrics.current_leader) {
        Some(leader) if requested_id.is_none_or(|id| id == leader.get_server_id()) => Ok(()),
        Some(leader) => Err(ClusterError::Unavailable(format!(
            "server {} was elected during the leadership transfer to server {successor_id}",
            leader.get_server_id()
        ))),
        None => Err(ClusterError::Unavailable(format!(
            "leadership transfer to server {successor_id} timed out after {TRANSFER_TIMEOUT:?}"
        ))),
    }
}
