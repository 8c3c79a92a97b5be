//! Limits the damage of a server that restarts with an earlier state of its disk.
//!
//! Such a server has forgotten entries and votes, and cannot know it. With a lagging server, it could form a majority
//! that discards committed entries. Every server therefore also applies Raft's rules to what it has learned from others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::{VoteRequest, VoteResponse};
use parking_lot::Mutex;
use stagger_model::ProblemKind;
use tokio::sync::SetOnce;

use super::{LogPosition, NodeId, RaftTypes, VoteRecord};
use crate::ProblemRegistry;

/// The time for which lost entries are reported. It spans an alert's delay, and an operator's response.
const LOSS_PROBLEM_TTL: Duration = Duration::from_hours(1);

/// The last vote and the last entry of another voter.
pub(crate) struct VoterLogState {
    pub node: NodeId,
    pub vote: VoteRecord,
    pub last_position: Option<LogPosition>,
}

pub(crate) struct ReversionGuard {
    state: Mutex<GuardState>,
    /// Set when this process has polled the other voters once.
    first_poll: SetOnce<()>,
    problems: Arc<ProblemRegistry>,
}

#[derive(Default)]
struct GuardState {
    /// The vote of the latest leader that this process has heard of.
    leader_vote: VoteRecord,
    /// The latest commit that a leader has announced, whether or not the local log has that entry.
    committed_position: Option<LogPosition>,
    /// The latest entry among the voters that responded to the last poll, and its voter. The entry may be uncommitted,
    /// so it must not block an election once that voter stops responding.
    polled_position: Option<(LogPosition, NodeId)>,
    /// The candidates whose rejection has been logged since the last contact with a leader.
    rejected_candidates: BTreeSet<NodeId>,
    /// The latest entry that each follower has acknowledged to this server, and the vote under which it did.
    acknowledgements: BTreeMap<NodeId, (VoteRecord, LogPosition)>,
}

impl ReversionGuard {
    pub fn new(problems: Arc<ProblemRegistry>) -> Self {
        Self { state: Mutex::default(), first_poll: SetOnce::new(), problems }
    }

    /// Replaces the result of the previous poll with `voters`.
    pub fn record_poll(&self, voters: &[VoterLogState]) {
        let mut state = self.state.lock();
        let leader_votes = voters.iter().map(|voter| voter.vote).filter(|vote| vote.is_committed);
        state.leader_vote = leader_votes.fold(state.leader_vote, Ord::max);
        state.polled_position =
            voters.iter().filter_map(|voter| Some((voter.last_position?, voter.node))).max();
        self.first_poll.set(()).ok();
    }

    /// Records an append request. Returns the vote of a later leader if the sender has been deposed.
    pub async fn validate_leader(
        &self,
        vote: VoteRecord,
        committed_position: Option<LogPosition>,
    ) -> Result<(), VoteRecord> {
        self.first_poll.wait().await;
        let mut state = self.state.lock();
        state.committed_position = state.committed_position.max(committed_position);
        if state.leader_vote > vote {
            return Err(state.leader_vote);
        }
        state.leader_vote = vote;
        state.rejected_candidates.clear();
        Ok(())
    }

    /// Returns a rejection if this server must not vote for the sender of `request`, which may be itself.
    /// The rejection has the latest leader's vote, so that the candidate's next term is later than that leader's.
    pub async fn find_rejection(
        &self,
        request: &VoteRequest<RaftTypes>,
    ) -> Option<VoteResponse<RaftTypes>> {
        self.first_poll.wait().await;
        let (candidate, last_position) =
            (request.vote.leader_id.node_id, request.last_log_id.map(LogPosition::from));
        let mut state = self.state.lock();
        let leader_vote = state.leader_vote;
        let rejection =
            VoteResponse { vote: leader_vote.into(), vote_granted: false, last_log_id: None };
        let reason = match (state.committed_position, state.polled_position) {
            (Some(position), _) if Some(position) > last_position => {
                format!("the committed entry {}", position.index)
            }
            (_, Some((position, voter))) if Some(position) > last_position => {
                format!(
                    "entry {}, which server {} has: if that server is not elected, repair its outbound connections or stop it",
                    position.index,
                    voter.get_server_id()
                )
            }
            _ => return (leader_vote > request.vote.into()).then_some(rejection),
        };
        if state.rejected_candidates.insert(candidate) {
            let id = candidate.get_server_id();
            tracing::info!("not voting for server {id}, because its log lacks {reason}");
        }
        Some(rejection)
    }

    pub fn record_acknowledgement(
        &self,
        follower: NodeId,
        vote: VoteRecord,
        position: LogPosition,
    ) {
        let mut state = self.state.lock();
        let latest = state.acknowledgements.entry(follower).or_insert((vote, position));
        *latest = (vote, position).max(*latest);
    }

    /// Returns whether `follower` has acknowledged the entry at `position` to the leader with `vote`.
    pub fn is_acknowledged(
        &self,
        follower: NodeId,
        vote: VoteRecord,
        position: LogPosition,
    ) -> bool {
        let latest = self.state.lock().acknowledgements.get(&follower).copied();
        latest.is_some_and(|latest| latest.0 == vote && latest.1 >= position)
    }

    /// Reports that `follower` lacks an entry that it has acknowledged.
    pub fn report_reverted_follower(&self, follower: NodeId) {
        let acknowledgement = self.state.lock().acknowledgements.remove(&follower);
        if let Some((_, LogPosition { index, .. })) = acknowledgement {
            self.report_lost_entries(format!(
                "server {} has lost Raft log entries that it had acknowledged, up to index {index}, and receives them again: check whether its disk was reverted",
                follower.get_server_id()
            ));
        }
    }

    pub fn report_lost_entries(&self, description: String) {
        tracing::error!("{description}");
        let kind = ProblemKind::LogEntriesLost;
        self.problems.report_transient_problem(kind, description, LOSS_PROBLEM_TTL);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use openraft::Vote;

    use super::*;

    fn create_vote(term: u64) -> VoteRecord {
        Vote::new_committed(term, NodeId::default()).into()
    }

    fn create_position(term: u64, index: u64) -> LogPosition {
        LogPosition { term, leader: NodeId::default(), index }
    }

    fn create_voter(vote: VoteRecord, last_position: LogPosition) -> VoterLogState {
        VoterLogState { node: 1.into(), vote, last_position: Some(last_position) }
    }

    fn create_request(term: u64, last_position: LogPosition) -> VoteRequest<RaftTypes> {
        VoteRequest::new(Vote::new(term, NodeId::default()), Some(last_position.into()))
    }

    /// Returns whether a candidate whose log ends at `term` and `index` gets the vote, or `None` if that is pending.
    fn poll_vote(guard: &ReversionGuard, term: u64, index: u64) -> Option<bool> {
        let request = create_request(term + 1, create_position(term, index));
        guard.find_rejection(&request).now_or_never().map(|rejection| rejection.is_none())
    }

    #[test]
    fn rejects_candidate_behind_responding_voter() {
        let guard = ReversionGuard::new(Arc::default());
        assert_eq!(poll_vote(&guard, 1, 9), None);
        guard.record_poll(&[create_voter(create_vote(1), create_position(1, 9))]);
        assert_eq!(poll_vote(&guard, 1, 8), Some(false));
        assert_eq!(poll_vote(&guard, 1, 9), Some(true));
        assert_eq!(poll_vote(&guard, 2, 5), Some(true));
        guard.record_poll(&[]);
        assert_eq!(poll_vote(&guard, 1, 8), Some(true));
    }

    #[tokio::test]
    async fn rejects_candidate_without_announced_commit() {
        let guard = ReversionGuard::new(Arc::default());
        guard.record_poll(&[]);
        for index in [9, 7] {
            guard.validate_leader(create_vote(1), Some(create_position(1, index))).await.unwrap();
        }
        guard.record_poll(&[]);
        assert_eq!([8, 9].map(|index| poll_vote(&guard, 1, index)), [Some(false), Some(true)]);
    }

    #[tokio::test]
    async fn rejects_leader_and_candidate_before_term_that_another_voter_reports() {
        let guard = ReversionGuard::new(Arc::default());
        assert_eq!(guard.validate_leader(create_vote(1), None).now_or_never(), None);
        // A candidate's vote deposes no leader.
        let votes = [create_vote(2), Vote::new(3, NodeId::default()).into()];
        guard.record_poll(&votes.map(|vote| create_voter(vote, create_position(1, 1))));
        assert_eq!(guard.validate_leader(create_vote(1), None).await, Err(create_vote(2)));
        assert_eq!(guard.validate_leader(create_vote(2), None).await, Ok(()));
        let rejection = guard.find_rejection(&create_request(2, create_position(1, 1))).await;
        assert_eq!(VoteRecord::from(rejection.unwrap().vote), create_vote(2));
    }

    #[test]
    fn retains_latest_acknowledgement_of_current_leader() {
        let (guard, follower) = (ReversionGuard::new(Arc::default()), NodeId::from(1));
        for index in [9, 7] {
            guard.record_acknowledgement(follower, create_vote(1), create_position(1, index));
        }
        let is_acknowledged = |(term, index)| {
            guard.is_acknowledged(follower, create_vote(term), create_position(1, index))
        };
        assert_eq!([(1, 9), (1, 10), (2, 9)].map(is_acknowledged), [true, false, false]);
    }
}
