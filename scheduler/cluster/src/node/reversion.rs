//! Applies the [`crate::raft::ReversionGuard`] to incoming Raft requests, and polls the other voters for it.

use std::time::Duration;

use futures::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::RaftError;
use openraft::raft::{AppendEntriesRequest, VoteRequest, VoteResponse};

use crate::ClusterNode;
use crate::membership::HELLO_TIMEOUT;
use crate::peer::{AppendResponse, HandshakeResponse, PeerMessage};
use crate::raft::{LogPosition, RaftTypes, VoteRecord, VoterLogState};

/// Shorter than an election timeout, so that each election sees a recent poll.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

impl ClusterNode {
    /// Polls the other voters from startup until this server has applied an entry of a current leader. By then, that
    /// leader has announced a commit that covers every earlier one.
    pub(super) async fn poll_voters_until_current(self) {
        // The Raft metrics do not reflect the log until the Raft core has run once.
        self.raft.is_initialized().await.ok();
        while !self.has_applied_entry_of_current_leader() {
            self.reversion_guard.record_poll(&self.poll_voters().await);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.reversion_guard.record_poll(&[]);
    }

    fn has_applied_entry_of_current_leader(&self) -> bool {
        self.is_connected_to_cluster() && {
            let metrics = self.raft.metrics();
            let metrics = metrics.borrow_watched();
            metrics.last_applied.is_some_and(|id| id.leader_id == metrics.vote.leader_id)
        }
    }

    async fn poll_voters(&self) -> Vec<VoterLogState> {
        let stored = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let membership = stored.membership();
        let poll_voter = async |node| {
            let address = &membership.get_node(&node)?.addr;
            let response =
                self.peers.send_message_to_node(node, address, PeerMessage::Hello, HELLO_TIMEOUT);
            let HandshakeResponse { vote, last_position, .. } = response.await.ok()?;
            Some(VoterLogState { node, vote, last_position })
        };
        let mut polls = Vec::new();
        for voter in membership.voter_ids() {
            if voter != *self.raft.node_id() {
                polls.push(poll_voter(voter));
            }
        }
        join_all(polls).await.into_iter().flatten().collect()
    }

    pub(crate) async fn handle_vote_request(
        &self,
        request: VoteRequest<RaftTypes>,
        is_pre_vote: bool,
    ) -> Result<VoteResponse<RaftTypes>, RaftError<RaftTypes>> {
        if let Some(rejection) = self.reversion_guard.find_rejection(&request).await {
            Ok(rejection)
        } else if is_pre_vote {
            self.raft.pre_vote(request).await
        } else {
            self.raft.vote(request).await
        }
    }

    pub(crate) async fn handle_append_request(
        &self,
        request: AppendEntriesRequest<RaftTypes>,
    ) -> Result<AppendResponse, String> {
        // These are read first, so that the guard has the vote of the leader that committed `last_applied`.
        let (local_vote, last_applied) = {
            let metrics = self.raft.metrics();
            let metrics = metrics.borrow_watched();
            (VoteRecord::from(metrics.vote), metrics.last_applied.map(LogPosition::from))
        };
        let (vote, committed_position) =
            (request.vote.into(), request.leader_commit.map(Into::into));
        if let Err(later_vote) =
            self.reversion_guard.validate_leader(vote, committed_position).await
        {
            return Ok(AppendResponse::HigherVote(later_vote));
        }
        // openraft assumes that an entry at a committed index matches, so this replica would diverge silently.
        let mut log_ids =
            request.prev_log_id.into_iter().chain(request.entries.iter().map(|entry| entry.log_id));
        if let Some(last_applied) = last_applied.filter(|_| vote >= local_vote)
            && log_ids.any(|id| last_applied.conflicts_with(id.into()))
        {
            let message = format!(
                "the log of the leader, server {}, lacks the committed entry {}, because a server with an old disk voted while server {id} was unreachable: empty the data directory of server {id}, start it again, and repeat the changes that the table `audit` lacks",
                request.vote.leader_id.node_id.get_server_id(),
                last_applied.index,
                id = self.get_server_id()
            );
            self.report_fatal_error(message.clone());
            return Err(message);
        }
        self.raft.append_entries(request).await.map(Into::into).map_err(|error| error.to_string())
    }
}
