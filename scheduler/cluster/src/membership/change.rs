//! The leader adds, replaces and removes servers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use minicbor::{Decode, Encode};
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers};
use tokio::time::{Instant, sleep};

use super::{HELLO_TIMEOUT, MAX_SERVERS};
use crate::leader::transfer_leadership;
use crate::peer::{HandshakeResponse, PeerMessage};
use crate::raft::NodeId;
use crate::{ClusterError, ClusterNode, ServerId};

const CATCH_UP_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const UNRESPONSIVE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PROMOTION_LAG_ENTRIES: u64 = 8;

#[derive(Clone, Debug, Encode, Decode)]
pub enum MembershipChange {
    #[n(0)]
    Add {
        #[n(0)]
        id: ServerId,
        #[n(1)]
        address: String,
    },
    /// Replaces the server that has this `id` with an empty server.
    #[n(1)]
    Replace {
        #[n(0)]
        id: ServerId,
        #[n(1)]
        address: String,
    },
    /// Sent by a server itself, after its data directory was erased or its address changed.
    #[n(2)]
    Rejoin {
        #[n(0)]
        id: ServerId,
        #[n(1)]
        address: String,
    },
    #[n(3)]
    Remove {
        #[n(0)]
        id: ServerId,
    },
    #[n(4)]
    TransferLeadership {
        #[n(0)]
        id: ServerId,
    },
}

fn reject_change<T>(reason: String) -> Result<T, ClusterError> {
    Err(ClusterError::Membership(reason))
}

pub(crate) async fn apply_membership_change(
    node: ClusterNode,
    change: MembershipChange,
) -> Result<(), ClusterError> {
    let _membership_guard = node.membership_lock.lock().await;
    let find_voter = |id| node.raft.voter_ids().find(|voter| voter.get_server_id() == id);
    match change {
        MembershipChange::Add { id, address } => {
            let joining_server = identify_server(&node, id, &address).await?;
            match find_voter(id) {
                Some(existing_voter) if existing_voter == joining_server.node => Ok(()),
                Some(_) => reject_change(format!(
                    "server {id} is already a cluster member: use `stagger cluster replace`"
                )),
                None if node.raft.voter_ids().count() >= MAX_SERVERS => reject_change(format!(
                    "cannot add server {id}: the cluster already has the maximum of {MAX_SERVERS} servers: remove a server first"
                )),
                None => add_voter(&node, joining_server, address).await,
            }
        }
        MembershipChange::Replace { id, address } | MembershipChange::Rejoin { id, address }
            if find_voter(id).is_none() =>
        {
            reject_change(format!(
                "server {id} is not in the cluster: use `stagger cluster add {id}={address}`"
            ))
        }
        MembershipChange::Replace { id, address } => {
            add_voter(&node, identify_server(&node, id, &address).await?, address).await
        }
        MembershipChange::Rejoin { id, address } => {
            let joining_server = identify_server(&node, id, &address).await?;
            let duplicate_server =
                find_voter(id).filter(|&existing_voter| existing_voter != joining_server.node);
            if id == node.get_server_id() && duplicate_server.is_some()
                || !node.peers.list_recent_peers(duplicate_server.into_iter()).is_empty()
            {
                return reject_change(format!(
                    "another server {id} is running: stop that server, or use `stagger cluster replace`"
                ));
            }
            add_voter(&node, joining_server, address).await
        }
        MembershipChange::Remove { id } => {
            let remaining_voters: BTreeSet<_> =
                node.raft.voter_ids().filter(|voter| voter.get_server_id() != id).collect();
            if remaining_voters.is_empty() {
                return reject_change(format!(
                    "cannot remove server {id}: it is the last server in the cluster; add another server first, with `stagger cluster add`"
                ));
            }
            replace_voters(&node, id, remaining_voters).await
        }
        MembershipChange::TransferLeadership { id } if id == node.get_server_id() => Ok(()),
        MembershipChange::TransferLeadership { id } => transfer_leadership(&node, Some(id)).await,
    }
}

/// Completes an interrupted voter change. A change requires two entries. If the leader fails between them, the
/// cluster stays in joint consensus, which needs majorities of both voter sets, until the second entry is written.
pub(crate) async fn finish_interrupted_change(node: ClusterNode) {
    let _membership_guard = node.membership_lock.lock().await;
    let stored_membership = node.raft.server_metrics().borrow_watched().membership_config.clone();
    if let [_, voters] = &stored_membership.membership().get_joint_config()[..]
        && let Err(error) =
            commit_membership(&node, ChangeMembers::ReplaceAllVoters(voters.clone())).await
    {
        tracing::warn!("cannot complete the previous leader's membership change: {error}");
    }
}

pub(super) async fn identify_server(
    node: &ClusterNode,
    id: ServerId,
    address: &str,
) -> Result<HandshakeResponse, ClusterError> {
    match node
        .peers
        .send_message_to_address::<HandshakeResponse>(address, PeerMessage::Hello, HELLO_TIMEOUT)
        .await
    {
        Ok(hello) if hello.node.get_server_id() == id => Ok(hello),
        Ok(hello) => reject_change(format!(
            "the server at {address} is server {}, not {id}: correct the server ID or the address",
            hello.node.get_server_id()
        )),
        Err(error) => reject_change(format!("start server {id} first: no response from {error}")),
    }
}

/// Replicates the log to `joining_server` as a learner, then promotes it to voter, replacing any voter with its server ID.
async fn add_voter(
    node: &ClusterNode,
    joining_server: HandshakeResponse,
    address: String,
) -> Result<(), ClusterError> {
    let (new_node_id, id) = (joining_server.node, joining_server.node.get_server_id());
    let is_member =
        node.raft.voter_ids().chain(node.raft.learner_ids()).any(|member| member == new_node_id);
    if joining_server.has_log && !is_member {
        return reject_change(format!(
            "server {id} has data from an earlier membership or another cluster: empty its --data directory"
        ));
    }
    let cluster_version = node.read_state(|state| state.cluster_version.0);
    if joining_server.version < cluster_version {
        return reject_change(format!(
            "server {id} supports format version {}, but the cluster version is {cluster_version}: upgrade server {id}",
            joining_server.version
        ));
    }
    if is_member {
        node.validate_address_change(new_node_id, &address).await?;
    }
    commit_membership(
        node,
        ChangeMembers::SetNodes(BTreeMap::from([(new_node_id, BasicNode::new(address))])),
    )
    .await?;
    if node.raft.voter_ids().any(|voter| voter == new_node_id) {
        return Ok(());
    }

    let mut last_response_at = Instant::now();
    while node.get_replication_lag(new_node_id).is_none_or(|lag| lag > MAX_PROMOTION_LAG_ENTRIES) {
        sleep(CATCH_UP_CHECK_INTERVAL).await;
        if !node.peers.list_recent_peers([new_node_id].into_iter()).is_empty() {
            last_response_at = Instant::now();
        } else if last_response_at.elapsed() > UNRESPONSIVE_TIMEOUT {
            return reject_change(format!(
                "server {id} stopped responding before it had caught up with the Raft log (no response for {UNRESPONSIVE_TIMEOUT:?}): check that server {id} is running, and retry"
            ));
        }
    }
    replace_voters(
        node,
        id,
        node.raft
            .voter_ids()
            .filter(|voter| voter.get_server_id() != id)
            .chain([new_node_id])
            .collect(),
    )
    .await?;
    tracing::info!("server {id} has caught up and is now a voter");
    Ok(())
}

/// Sets the voter set to `voters`, and removes all other nodes of server `id`.
async fn replace_voters(
    node: &ClusterNode,
    id: ServerId,
    voters: BTreeSet<NodeId>,
) -> Result<(), ClusterError> {
    let local_node_id = *node.raft.node_id();
    if !voters.contains(&local_node_id) {
        // The request is retried on the next leader, which completes the change.
        return transfer_leadership(node, None).await.and(Err(ClusterError::NoLeader));
    }
    let reachable_count = node
        .peers
        .list_recent_peers(voters.iter().copied().filter(|&voter| voter != local_node_id))
        .len()
        + 1;
    if reachable_count <= voters.len() / 2 {
        return reject_change(format!(
            "too few of the remaining servers are reachable ({reachable_count} of {}): the cluster would lose its quorum without server {id}; start the unreachable servers first",
            voters.len()
        ));
    }
    let iter_members = || node.raft.voter_ids().chain(node.raft.learner_ids());
    if iter_members().all(|member| member.get_server_id() != id) {
        return reject_change(format!(
            "server {id} is not in the cluster: list servers with `stagger status`"
        ));
    }
    crate::blobs::synchronize_voters(node, &voters).await?;
    commit_membership(node, ChangeMembers::ReplaceAllVoters(voters)).await?;
    let stale_learners: BTreeSet<_> =
        node.raft.learner_ids().filter(|learner| learner.get_server_id() == id).collect();
    if stale_learners.is_empty() {
        Ok(())
    } else {
        commit_membership(node, ChangeMembers::RemoveNodes(stale_learners)).await
    }
}

async fn commit_membership(
    node: &ClusterNode,
    change: ChangeMembers<NodeId, BasicNode>,
) -> Result<(), ClusterError> {
    match node.raft.change_membership(change, false).await {
        Ok(_) => Ok(()),
        Err(error) if error.forward_to_leader().is_some() => Err(ClusterError::NoLeader),
        Err(error) => Err(ClusterError::Unavailable(error.to_string())),
    }
}
