//! Models the guarantees of Raft: a single log, to which only the latest leader can append, and only with a quorum.
//!
//! A deposed leader detects the new term only after it reconnects to the other servers. Its in-flight
//! entry may or may not be committed.

use std::time::Duration;

use stagger_model::{HistoryEvent, Timestamp, format};
use stagger_state::{Proposal, Replica, ReplicatedState};

use crate::checks;
use crate::history::RecordedHistory;
use crate::simulation::Simulation;

#[derive(Default)]
pub struct RaftModel {
    pub entries: Vec<Proposal>,
    pub term: u64,
    pub leader: Option<usize>,
    election_at: Option<Duration>,
    /// The reference replica, which applies every entry and never restarts.
    pub reference: Replica,
    pub history: RecordedHistory,
    /// The maximum wall-clock time of any committed entry, including entries discarded by a restore.
    pub max_entry_time: Timestamp,
}

/// An encoded state, and the number of log entries applied to it.
#[derive(Clone, Default)]
pub struct StateSnapshot(Option<Vec<u8>>, pub usize);

impl StateSnapshot {
    pub fn from_state(state: &ReplicatedState, applied_count: usize) -> Self {
        Self(Some(format::encode_value(state)), applied_count)
    }

    pub fn load_state(&self) -> ReplicatedState {
        self.0.as_ref().map(|bytes| format::decode_value(bytes).unwrap()).unwrap_or_default()
    }
}

impl Simulation {
    pub fn has_quorum(&self, server: usize) -> bool {
        let reachable_count =
            self.servers.iter().filter(|server| server.is_reachable(self.now)).count();
        self.servers[server].is_reachable(self.now) && reachable_count > self.servers.len() / 2
    }

    pub fn step_raft(&mut self) {
        let is_leading = |&leader: &usize| {
            self.has_quorum(leader) && self.servers[leader].leader_session.is_some()
        };
        if let Some(leader_session) = self
            .log
            .leader
            .filter(is_leading)
            .and_then(|leader| self.servers[leader].leader_session.as_mut())
        {
            leader_session.quorum_at = self.now;
            self.log.election_at = None;
        } else if *self
            .log
            .election_at
            .get_or_insert(self.now + self.rng.sample_milliseconds(0..800))
            <= self.now
        {
            self.elect_leader();
        }
    }

    pub fn elect_leader(&mut self) {
        let winner = self.rng.generator.usize(..self.servers.len());
        if !self.has_quorum(winner) {
            return;
        }
        let in_flight_proposal = self
            .log
            .leader
            .and_then(|previous_leader| self.servers[previous_leader].pending_proposal.clone());
        if let Some(proposal) = in_flight_proposal.filter(|_| self.rng.sample_bool_with_odds(2)) {
            self.commit_proposal(proposal);
        }
        self.log.term += 1;
        self.log.leader = Some(winner);
        self.print_trace(format_args!("server {winner} is elected"));
        self.coverage.record_event("election");
        self.start_leader_session(winner);
    }

    pub fn commit_proposal(&mut self, proposal: Proposal) {
        self.print_trace(format_args!("commit {proposal:?}"));
        self.assert_entry_is_not_early(&proposal);
        self.assert_worker_conflict_is_real(&proposal);
        for server in self.servers.iter_mut().filter(|server| server.is_reachable(self.now)) {
            server.clock.record_entry_time(Some(proposal.at.wall), self.now);
        }
        let log = &mut self.log;
        let previous_state = log.reference.state.clone();
        let applied = log
            .reference
            .apply_proposal(format::decode_value(&format::encode_value(&proposal)).unwrap(), 0);
        checks::access::assert_no_lease_after_revocation(&previous_state, &log.reference.state);
        checks::limits::assert_pool_rate_limit(
            &mut log.history,
            &previous_state,
            &log.reference.state,
        );
        checks::repetition::assert_no_concurrent_runs(&previous_state, &applied.events);
        self.ground_truth.record_reruns(&applied.events);
        log.history.record_entry(&proposal, &applied, &mut self.coverage);
        log.max_entry_time = log.max_entry_time.max(proposal.at.wall);
        for event in &applied.events {
            self.print_trace(format_args!("record {event:?}"));
            if let HistoryEvent::Run(run) = event {
                checks::teardown::assert_teardowns_have_run(self, run);
            }
        }
        self.check_committed_version(&proposal);
        self.log.entries.push(proposal);
    }
}
