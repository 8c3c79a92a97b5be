//! A simulated server: a replica that also runs leader rounds while it considers itself the leader.

use std::time::Duration;

use stagger_engine::{EngineCommand, WorkerPresence};
use stagger_model::work::Heartbeat;
use stagger_state::{
    ApplyResult, LeaderInputs, LeaderProposer, Proposal, QUORUM_TIMEOUT, Replica, StateCommand,
    UserChange,
};

use crate::checks;
use crate::clocks::SimulatedClock;
use crate::nats::NatsLink;
use crate::publisher::PublisherDriver;
use crate::raft::StateSnapshot;
use crate::rng::LossyChannel;
use crate::simulation::{LEASE_DURATION, Simulation};
use crate::upgrades::SupportedVersion;

/// A leader with clock skew transfers leadership after about 600 ms.
const LEADERSHIP_TRANSFER_ODDS: u32 = 60;
/// Replaces the 10 minutes for which a `same_worker` run waits for its worker with less than a second.
const WORKER_LOSS_ODDS: u32 = 30;

#[derive(Default)]
pub struct SimulatedServer {
    pub replica: Replica,
    pub applied_count: usize,
    snapshot: StateSnapshot,
    pub leader_session: Option<LeaderSession>,
    /// The server's uncommitted proposal, which may still be committed after the server has crashed.
    pub pending_proposal: Option<Proposal>,
    /// The time until which the server is down or suspended.
    pub suspended_until: Duration,
    pub partitioned_until: Duration,
    pub link: NatsLink,
    pub clock: SimulatedClock,
    pub version: SupportedVersion,
}

pub struct LeaderSession {
    term: u64,
    leader: LeaderProposer,
    pub quorum_at: Duration,
    pub heartbeats: LossyChannel<Heartbeat>,
    pub changes: Vec<UserChange>,
    pub publisher: PublisherDriver,
    next_round_at: Duration,
}

impl SimulatedServer {
    pub fn is_reachable(&self, now: Duration) -> bool {
        now >= self.suspended_until.max(self.partitioned_until)
    }

    /// Discards all volatile state, and restarts from the last snapshot.
    pub fn simulate_crash(&mut self) {
        self.restart_from_snapshot(self.snapshot.clone());
    }

    pub fn restart_from_snapshot(&mut self, snapshot: StateSnapshot) {
        (self.replica, self.applied_count) = (Replica::new(snapshot.load_state()), snapshot.1);
        (self.leader_session, self.snapshot) = (None, snapshot);
    }
}

impl Simulation {
    pub fn start_leader_session(&mut self, index: usize) {
        self.apply_committed_entries(index);
        let (wall_time, server) =
            (self.get_voter_statuses(index).get_trusted_time(), &mut self.servers[index]);
        checks::durability::assert_replicas_match(&server.replica, &self.log.reference);
        server.pending_proposal = None;
        server.leader_session = Some(LeaderSession {
            term: self.log.term,
            leader: LeaderProposer::new(
                self.log.term,
                LEASE_DURATION,
                &server.replica.state,
                wall_time,
                self.now,
            ),
            quorum_at: self.now,
            heartbeats: LossyChannel::default(),
            changes: Vec::new(),
            publisher: PublisherDriver::default(),
            next_round_at: self.now,
        });
        self.announce_leader();
    }

    /// Applies the committed entries that server `index` has not yet applied. Returns the result of the last entry.
    fn apply_committed_entries(&mut self, index: usize) -> ApplyResult {
        let server = &mut self.servers[index];
        let mut applied = ApplyResult::default();
        for entry in &self.log.entries[server.applied_count..] {
            applied = server.replica.apply_proposal(entry.clone(), 0);
            server.applied_count += 1;
            if self.rng.sample_bool_with_odds(100) {
                server.snapshot =
                    StateSnapshot::from_state(&server.replica.state, server.applied_count);
            }
        }
        server.clock.record_entry_time(server.replica.state.last_entry_at, self.now);
        applied
    }

    pub fn step_server(&mut self, index: usize) {
        let (has_quorum, server) = (self.has_quorum(index), &mut self.servers[index]);
        if self.now < server.suspended_until {
            return;
        }
        let Some(leader_session) = &server.leader_session else { return };
        let is_deposed = leader_session.term != self.log.term;
        if is_deposed && has_quorum && self.rng.sample_bool_with_odds(5) {
            server.leader_session = None;
            return;
        }
        if has_quorum
            && !is_deposed
            && self.rng.sample_bool_with_odds(2)
            && let Some(proposal) = server.pending_proposal.take()
        {
            self.commit_proposal(proposal.clone());
            let applied = self.apply_committed_entries(index);
            self.acknowledge_changes(&proposal, &applied);
            self.send_worker_responses(index, &applied);
        } else if server.pending_proposal.is_none() {
            self.start_round(index);
        }
        self.step_publisher(index);
        if self.log.leader == Some(index)
            && self.rng.sample_bool_with_odds(LEADERSHIP_TRANSFER_ODDS)
            && self.get_voter_statuses(index).find_transfer_reason(true).is_some()
        {
            self.elect_leader();
        }
    }

    /// Chooses a disconnected worker of a `same_worker` run, whose timeout server `index` treats as expired.
    fn choose_lost_worker(&mut self, index: usize) -> Option<EngineCommand> {
        let engine = &self.servers[index].replica.state.engine;
        let has_lease = |name: &str| {
            let workers = engine.list_lease_holders().filter(|worker| *worker.name == *name);
            let mut attempts = workers.flat_map(|worker| engine.list_leased_attempts(worker));
            attempts.any(|attempt| attempt.lease_duration.is_some())
        };
        let (name, _) = engine.list_run_workers().into_iter().find(|(name, presences)| {
            !presences.contains(&true)
                && !has_lease(name)
                && self.rng.sample_bool_with_odds(WORKER_LOSS_ODDS)
        })?;
        self.ground_truth.lost_workers.insert(name.clone());
        Some(EngineCommand::UpdateRunWorker(name.clone(), WorkerPresence::Lost(LEASE_DURATION)))
    }

    fn start_round(&mut self, index: usize) {
        let worker_loss = self.choose_lost_worker(index);
        let (now, voters) = (self.now, self.get_voter_statuses(index));
        let common_version = voters.find_common_version(self.servers[index].version.0);
        let SimulatedServer {
            replica,
            leader_session: Some(leader_session),
            link,
            pending_proposal,
            ..
        } = &mut self.servers[index]
        else {
            return;
        };
        let (heartbeats, outbox_commands) = (
            leader_session.heartbeats.receive_messages(now),
            leader_session.publisher.take_commands(),
        );
        if heartbeats.is_empty()
            && outbox_commands.is_empty()
            && worker_loss.is_none()
            && leader_session.changes.is_empty()
            && now < leader_session.next_round_at
        {
            return;
        }
        for heartbeat in heartbeats {
            if let Some(grant) = replica.state.get_worker_grant(heartbeat.worker.token) {
                leader_session.leader.dispatcher.handle_heartbeat(heartbeat, grant.team, now);
            }
        }
        let connection = self.nats.get_connection_id(link, now);
        let clock_blocker = voters.find_clock_blocker();
        if let Some(blocker) = &clock_blocker {
            self.coverage.record_event(format!("blocked by {blocker:?}"));
        }
        let conditions = LeaderInputs {
            now: voters.local_clock.wall,
            log_time: voters.local_clock.log_time,
            uptime: now,
            is_bus_connected: connection.is_some(),
            is_stream_verified: leader_session.publisher.get_stream_status().is_verified(),
            blocker: clock_blocker.or_else(|| {
                leader_session.publisher.get_stream_status().get_launch_blocker(connection)
            }),
            common_version,
        };
        let last_index = leader_session.changes.iter().position(|change| change.must_end_entry());
        let changes = leader_session
            .changes
            .drain(..last_index.map_or(leader_session.changes.len(), |index| index + 1))
            .filter(|change| conditions.validate_change(&replica.state, change).is_ok());
        let requested_commands = outbox_commands
            .into_iter()
            .map(StateCommand::UpdateOutbox)
            .chain(worker_loss.map(StateCommand::Engine))
            .chain(changes.map(StateCommand::Change))
            .collect();

        *pending_proposal =
            leader_session.leader.propose_entry(replica, &conditions, requested_commands);
        if pending_proposal.is_none() {
            leader_session.next_round_at =
                now + leader_session.leader.get_sleep_duration(replica, &conditions);
            self.send_worker_responses(index, &ApplyResult::default());
        }
        if let Some(proposal) = &self.servers[index].pending_proposal {
            self.assert_raised_version_is_supported(proposal);
        }
    }

    fn send_worker_responses(&mut self, index: usize, applied: &ApplyResult) {
        let SimulatedServer { replica, leader_session: Some(leader_session), link, .. } =
            &mut self.servers[index]
        else {
            return;
        };
        leader_session.publisher.finish_round();
        if self.now >= leader_session.quorum_at + QUORUM_TIMEOUT {
            return;
        }
        let state = &replica.state;
        for (worker_id, response) in leader_session.leader.dispatcher.list_responses(
            state,
            &applied.workers_to_notify,
            self.now,
            |_| "".into(),
        ) {
            let worker = self.workers.iter_mut().find(|worker| worker.id == worker_id);
            if let Some(worker) =
                worker.filter(|worker| self.nats.can_deliver(link, &worker.link, self.now))
                && state.is_stream_owner()
                && state.get_worker_grant(worker_id.token).is_some()
            {
                worker.responses.send_message(
                    (self.ground_truth.epoch, response),
                    self.now,
                    &mut self.rng,
                );
            }
        }
    }
}
