//! Bootstraps a new cluster with the configured peers, or joins an empty server to an existing cluster.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use futures::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, Membership, Vote};
use stagger_bus::LogDeduplicator;
use stagger_model::format;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::seed::{select_bootstrap_node, validate_migration_quorum};
use super::{HELLO_TIMEOUT, MembershipChange};
use crate::node::LeaderResponse;
use crate::peer::{HandshakeResponse, LeaderRequest, PeerMessage};
use crate::raft::{LogPosition, NodeId, SnapshotHeader};
use crate::{ClusterError, ClusterNode};

const RETRY_DELAY: Duration = Duration::from_millis(100);
const MEMBERSHIP_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const JOIN_TIMEOUT: Duration = Duration::from_secs(600);

impl ClusterNode {
    pub(crate) async fn build_hello_response(&self) -> io::Result<HandshakeResponse> {
        let seed = self.data_directory.read_seed_summary()?;
        // A crash while a seed is installed can leave a vote without a snapshot. The installation is then repeated.
        let has_log = self.raft.is_initialized().await.map_err(io::Error::other)?
            && (seed.is_none() || self.data_directory.get_snapshot_path().try_exists()?);
        let leader_address = self.get_leader().map(|(_, address)| address);
        let last_position = self.raft.data_metrics().borrow_watched().last_log.map(Into::into);
        let vote = self.raft.server_metrics().borrow_watched().vote.into();
        Ok(HandshakeResponse {
            node: *self.raft.node_id(),
            has_log,
            seed,
            leader_address,
            version: format::VERSION,
            instance_id: self.instance_id,
            last_position,
            vote,
        })
    }

    /// Returns the reason that this server's converted format 1 data has not yet formed a cluster.
    pub fn get_migration_blocker(&self) -> Option<String> {
        self.migration_blocker.lock().clone()
    }

    fn is_registered_voter(&self) -> bool {
        let (local_node_id, server_metrics) = (self.raft.node_id(), self.raft.server_metrics());
        let stored_membership = server_metrics.borrow_watched().membership_config.clone();
        let has_current_address = stored_membership
            .membership()
            .get_node(local_node_id)
            .is_some_and(|node| node.addr == self.peers.get_local_address());
        stored_membership.voter_ids().any(|voter| voter == *local_node_id)
            && (has_current_address || !self.has_peers())
    }
}

/// Runs until shutdown. Bootstraps or joins a cluster whenever this server is not a voter at its current address.
pub(crate) async fn run_membership_loop(node: ClusterNode) {
    // The Raft metrics do not reflect the log until the Raft core has run once.
    node.raft.is_initialized().await.ok();
    let mut reason_log = LogDeduplicator::default();
    loop {
        // The leader sends its heartbeats to the original, so a copy has no leader contact.
        if node.has_peers()
            && !node.is_connected_to_cluster()
            && let Err(reason) = node.validate_local_identity().await
        {
            return node.report_fatal_error(reason);
        }
        if node.is_registered_voter() {
            node.data_directory.delete_replaced_seeds();
            *node.migration_blocker.lock() = None;
            sleep(MEMBERSHIP_CHECK_INTERVAL).await;
            continue;
        }
        let hello_results = collect_hellos(&node).await;
        let has_cluster = hello_results.iter().flatten().any(|(hello, _)| hello.has_log);
        let result = if has_cluster {
            join_cluster(&node, hello_results).await
        } else {
            bootstrap_if_selected(&node, hello_results).await
        };
        let is_migrating = !has_cluster && node.data_directory.get_migrated_seed_path().exists();
        let migration_blocker = result.as_ref().err().filter(|_| is_migrating).map(|reason| {
            format!("the migration from format 1 completes when every server runs this release with its data: {reason}")
        });
        if let Err(pending_reason) = result
            && reason_log.record_message(&pending_reason)
        {
            match &migration_blocker {
                Some(message) => tracing::warn!("{message}"),
                None => tracing::info!("not yet a cluster member: {pending_reason}"),
            }
        }
        *node.migration_blocker.lock() = migration_blocker;
        sleep(RETRY_DELAY).await;
    }
}

/// A configured server's response with its address, or the reason that it has not responded.
type HelloResult = Result<(HandshakeResponse, String), String>;

async fn collect_hellos(node: &ClusterNode) -> Vec<HelloResult> {
    let request_hello = async |(&id, address): (&u16, &String)| {
        let hello = if id == node.get_server_id() {
            node.build_hello_response().await.map_err(|error| error.to_string())?
        } else {
            let response = node
                .peers
                .send_message_to_address::<HandshakeResponse>(
                    address,
                    PeerMessage::Hello,
                    HELLO_TIMEOUT,
                )
                .await;
            response.map_err(|error| format!("waiting for server {id} at {error}"))?
        };
        match hello.node.get_server_id() {
            actual_id if actual_id == id => Ok((hello, address.clone())),
            actual_id => Err(format!(
                "--peers lists server {id} at {address}, but the server at that address has ID {actual_id}: correct --peers or --id"
            )),
        }
    };
    let mut hello_results = Vec::new();
    for peer in node.peers.get_configured_addresses() {
        hello_results.push(request_hello(peer));
    }
    join_all(hello_results).await
}

async fn bootstrap_if_selected(
    node: &ClusterNode,
    hello_results: Vec<HelloResult>,
) -> Result<(), String> {
    // Bootstrap only if all peers respond, because an unreachable peer might have existing cluster data.
    let (servers, addresses): (Vec<_>, Vec<_>) =
        hello_results.into_iter().collect::<Result<_, _>>()?;
    if let Some(header) =
        node.data_directory.read_migrated_header().map_err(|error| error.to_string())?
    {
        validate_migration_quorum(&header.membership, &servers)?;
    }
    if select_bootstrap_node(&servers) != Some(*node.raft.node_id()) {
        return Ok(());
    }
    let members =
        servers.iter().map(|server| server.node).zip(addresses.into_iter().map(BasicNode::new));
    bootstrap_cluster(node, members.collect()).await.map_err(|error| error.to_string())
}

async fn join_cluster(node: &ClusterNode, hello_results: Vec<HelloResult>) -> Result<(), String> {
    let leader = hello_results.into_iter().flatten().find_map(|(hello, _)| hello.leader_address);
    let leader = leader.ok_or(
        "the servers in --peers have no leader: check that a majority of the servers are running",
    )?;
    let change = MembershipChange::Rejoin {
        id: node.get_server_id(),
        address: node.peers.get_local_address().into(),
    };
    let request = PeerMessage::ToLeader(LeaderRequest::Membership(change));
    let response: Result<Result<LeaderResponse, ClusterError>, _> =
        node.peers.send_message_to_address(&leader, request, JOIN_TIMEOUT).await;
    response.map_err(|error| error.to_string())?.map(drop).map_err(|error| error.to_string())
}

async fn bootstrap_cluster(
    node: &ClusterNode,
    members: BTreeMap<NodeId, BasicNode>,
) -> io::Result<()> {
    let Some(mut seed) = block_in_place(|| node.data_directory.read_seed())? else {
        return node.raft.initialize(members).await.map_err(io::Error::other);
    };
    // The seed is installed as a snapshot from a placeholder leader of term 1. Only this server has the snapshot, so
    // only this server can win the election. It then replicates the snapshot to the other servers.
    let placeholder_id = NodeId::default();
    let position = Some(LogPosition { term: 1, leader: placeholder_id, index: 1 });
    (seed.header.last_position, seed.header.membership_position) = (position, position);
    seed.header.membership = Membership::from(members).into();
    let file = node.data_directory.create_temporary_file()?;
    block_in_place(|| seed.write_snapshot_to_file(&file))?;
    drop(seed);
    let (_, snapshot) = SnapshotHeader::open_raft_snapshot(file)?;
    let install_future =
        node.raft.install_full_snapshot(Vote::new_committed(1, placeholder_id), snapshot);
    install_future.await.map(drop).map_err(io::Error::other)
}
