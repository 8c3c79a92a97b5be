//! Forwards leader-only requests to the leader, so that any server can handle any request.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use minicbor::{Decode, Encode};
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use stagger_state::{ChangeOutcome, CommandError, ReplicatedState, UserChange};
use tokio::time::{Instant, sleep, timeout};

use crate::peer::{LeaderRequest, PeerMessage};
use crate::raft::NodeId;
use crate::{ClusterError, ClusterNode, ClusterOverview, MembershipChange, membership};

/// The time for which a request is retried while there is no leader. It spans several elections.
const NO_LEADER_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(20);
const CONNECTION_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The timeout of a forwarded request. It allows for activating a million jobs, or replicating the state to a new server.
const LEADER_REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Encode, Decode)]
pub(crate) enum LeaderResponse {
    #[n(0)]
    Changed(#[n(0)] Vec<Result<ChangeOutcome, CommandError>>),
    #[n(1)]
    ReadIndex(#[n(0)] u64),
    #[n(2)]
    Overview(#[n(0)] ClusterOverview),
    #[n(3)]
    Reconfigured,
}

impl ClusterNode {
    /// Applies `change` exactly once, across any number of failovers.
    pub async fn submit_change(&self, change: UserChange) -> Result<ChangeOutcome, ClusterError> {
        let can_span_entries = change.must_end_entry();
        let outcome =
            self.submit_changes(vec![change]).await?.pop().ok_or(ClusterError::NoLeader)??;
        if can_span_entries {
            // The change is committed, so it succeeds even if this wait fails.
            self.wait_for_read_index().await.ok();
        }
        Ok(outcome)
    }

    /// Applies each of `changes` exactly once, in order, and returns their outcomes.
    pub(crate) async fn submit_changes(
        &self,
        changes: Vec<UserChange>,
    ) -> Result<Vec<Result<ChangeOutcome, CommandError>>, ClusterError> {
        match self.send_request_to_leader(LeaderRequest::Changes(changes)).await? {
            LeaderResponse::Changed(outcomes) => Ok(outcomes),
            _ => Err(ClusterError::NoLeader),
        }
    }

    /// Waits until the local replica contains every change that was acknowledged before this call.
    pub async fn wait_for_read_index(&self) -> Result<(), ClusterError> {
        let LeaderResponse::ReadIndex(index) =
            self.send_request_to_leader(LeaderRequest::ReadIndex).await?
        else {
            return Err(ClusterError::NoLeader);
        };
        match timeout(
            NO_LEADER_TIMEOUT * 2,
            self.watch_applied_index().wait_for(|&applied_index| applied_index >= index),
        )
        .await
        {
            Ok(Ok(_)) => {}
            _ => {
                return Err(ClusterError::Unavailable(format!(
                    "server {} is still catching up with the leader (log index {index} is not applied): send the request to another server",
                    self.get_server_id()
                )));
            }
        }
        self.wait_for_pending_edits().await
    }

    /// Waits until the local replica has applied all edits of the change that it is applying, if any.
    async fn wait_for_pending_edits(&self) -> Result<(), ClusterError> {
        let mut applied_index = self.watch_applied_index();
        let get_pending_time = || self.read_state(ReplicatedState::get_pending_edits_time);
        let pending_time = get_pending_time();
        while pending_time.is_some() && get_pending_time() == pending_time {
            // The leader proposes entries continuously while edits are pending.
            let Ok(Ok(())) = timeout(NO_LEADER_TIMEOUT * 2, applied_index.changed()).await else {
                return Err(ClusterError::NoLeader);
            };
        }
        Ok(())
    }

    pub async fn get_overview(&self) -> Result<ClusterOverview, ClusterError> {
        match self.send_request_to_leader(LeaderRequest::Overview).await? {
            LeaderResponse::Overview(overview) => Ok(overview),
            _ => Err(ClusterError::NoLeader),
        }
    }

    pub async fn change_membership(&self, change: MembershipChange) -> Result<(), ClusterError> {
        self.send_request_to_leader(LeaderRequest::Membership(change)).await.map(drop)
    }

    /// Runs the read-only `request`, and cancels it once this server has been disconnected from the cluster for `grace_period`.
    /// A disconnection starts only after the time of a normal election, so a failover cancels no request.
    pub async fn run_while_connected<T>(
        &self,
        grace_period: Duration,
        request: impl Future<Output = Result<T, ClusterError>>,
    ) -> Result<T, ClusterError> {
        let wait_for_outage = async {
            loop {
                if !self.is_connected_to_cluster() {
                    sleep(grace_period).await;
                    if !self.is_connected_to_cluster() {
                        return;
                    }
                }
                sleep(CONNECTION_CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            result = request => result,
            () = wait_for_outage => Err(self.explain_unavailability(ClusterError::NoLeader)),
        }
    }

    pub(crate) fn get_leader(&self) -> Option<(NodeId, String)> {
        let server_metrics = self.raft.server_metrics();
        let server_metrics = server_metrics.borrow_watched();
        let leader = server_metrics.current_leader?;
        Some((
            leader,
            server_metrics.membership_config.membership().get_node(&leader)?.addr.clone(),
        ))
    }

    async fn send_request_to_leader(
        &self,
        request: LeaderRequest,
    ) -> Result<LeaderResponse, ClusterError> {
        let started_at = Instant::now();
        (|| self.try_send_request_to_leader(&request))
            .retry(ConstantBuilder::new().with_delay(RETRY_DELAY).without_max_times())
            .when(|error| {
                matches!(error, ClusterError::NoLeader) && started_at.elapsed() <= NO_LEADER_TIMEOUT
            })
            .await
            .map_err(|error| self.explain_unavailability(error))
    }

    fn explain_unavailability(&self, error: ClusterError) -> ClusterError {
        self.get_migration_blocker().map_or(error, ClusterError::Unavailable)
    }

    async fn try_send_request_to_leader(
        &self,
        request: &LeaderRequest,
    ) -> Result<LeaderResponse, ClusterError> {
        let (leader, address) = self.get_leader().ok_or(ClusterError::NoLeader)?;
        let request_future = async {
            if leader == *self.raft.node_id() {
                return self.handle_leader_request(request.clone()).await;
            }
            let message = PeerMessage::ToLeader(request.clone());
            let response_future =
                self.peers.send_message_to_node(leader, &address, message, LEADER_REQUEST_TIMEOUT);
            response_future.await.unwrap_or_else(|error| {
                if error.is_version_unsupported() {
                    self.read_state(|state| state.cluster_version).validate_value(request)?;
                }
                Err(ClusterError::NoLeader)
            })
        };
        tokio::select! {
            biased;
            response = request_future => response,
            () = self.wait_for_leader_loss(leader) => Err(ClusterError::NoLeader),
        }
    }

    /// Returns when `leader` is replaced or cluster contact is lost. A suspended or partitioned leader never responds,
    /// so the pending request must be cancelled.
    async fn wait_for_leader_loss(&self, leader: NodeId) {
        loop {
            sleep(CONNECTION_CHECK_INTERVAL).await;
            if self.get_leader().is_none_or(|(current_leader, _)| current_leader != leader)
                || !self.is_connected_to_cluster()
            {
                return;
            }
        }
    }

    pub(crate) async fn handle_leader_request(
        &self,
        request: LeaderRequest,
    ) -> Result<LeaderResponse, ClusterError> {
        let leader_handle = self
            .leader_handle
            .borrow()
            .clone()
            .filter(|_| self.has_recent_quorum())
            .ok_or(ClusterError::NoLeader)?;
        match request {
            LeaderRequest::Changes(changes) => Ok(LeaderResponse::Changed(
                leader_handle.submit_changes(changes).await.ok_or(ClusterError::NoLeader)?,
            )),
            LeaderRequest::ReadIndex => {
                let read_result = self.raft.get_read_log_id(ReadPolicy::ReadIndex).await;
                Ok(LeaderResponse::ReadIndex(
                    read_result.map_err(|_| ClusterError::NoLeader)?.0.index(),
                ))
            }
            LeaderRequest::Overview => {
                let (workers, dead_workers) =
                    leader_handle.list_workers().await.ok_or(ClusterError::NoLeader)?;
                let problems = [
                    leader_handle.problems.list_problems(),
                    self.list_local_problems(),
                    self.peers.list_peer_problems(),
                ];
                Ok(LeaderResponse::Overview(ClusterOverview {
                    leader: self.get_server_id(),
                    servers: self.list_servers(),
                    workers,
                    launch_blocker: leader_handle.launch_blocker.lock().clone(),
                    problems: problems.concat(),
                    dead_workers,
                }))
            }
            LeaderRequest::Membership(change) => {
                // The change runs in a separate task, so that cancelling the request does not leave the change incomplete.
                let join_result =
                    tokio::spawn(membership::apply_membership_change(self.clone(), change)).await;
                join_result
                    .unwrap_or(Err(ClusterError::NoLeader))
                    .map(|()| LeaderResponse::Reconfigured)
            }
        }
    }
}
