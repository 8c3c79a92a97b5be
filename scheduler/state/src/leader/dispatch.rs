//! The leader's side of the worker protocol: derives commands from heartbeats, and replies from the replicated state.
//!
//! The [`Dispatcher`] state is not replicated. A new leader starts with no sessions, and with every lease renewed.

mod dead_workers;
mod problems;
mod run_workers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_engine::{self as engine, Engine, LeaseRequest, WorkerCapacity};
use stagger_model::work::{
    Heartbeat, HeartbeatResponse, SignedWorkPosition, WorkPosition, WorkerId, WorkerNameStatus,
};
use stagger_model::{Team, TokenId, format};

use self::dead_workers::DeadWorkerRecords;
use self::problems::DuplicateWorkerRecords;
use self::run_workers::RunWorkerMonitor;
use super::witnesses::WitnessTracker;
use super::worker_session::{
    HeartbeatState, WorkerRegistration, WorkerSession, get_max_lease_duration,
};
use super::{LeaderInputs, MAX_ENTRY_BYTES};
use crate::{ReplicatedState, StateCommand};

/// The grace period before a lease is expired. It covers a former leader's last renewal and the time to kill the processes.
pub const LEASE_MARGIN: Duration = Duration::from_secs(2);

/// Each requested heartbeat starts another round, so a burst quickly reaches all workers, while one task wakes only two.
const MAX_HEARTBEAT_REQUESTS_PER_ROUND: usize = 2;
const SPECULATIVE_LEASES_PER_ROUND: usize = 2;

/// After a stall of this length, the leader restarts the lease timers, since it may have missed heartbeats.
const STALL_THRESHOLD: Duration = Duration::from_secs(1);

const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The interval between worker capacity updates. It is long enough for every worker to connect to a new leader.
const CAPACITY_UPDATE_INTERVAL: Duration = Duration::from_secs(1);

/// A running worker sends a heartbeat at least every second, so one that has sent none for this long does not hold its name.
const NAME_TIMEOUT: Duration = Duration::from_secs(3);
/// A heartbeat that arrives within this time of a later worker's registration may have been sent before a restart.
const MAX_HEARTBEAT_DELAY: Duration = Duration::from_secs(1);

/// Bounds `removed_workers` to about 1 MiB. Reaching it costs only one more round trip for each worker that is registering.
const MAX_REMOVED_WORKERS: usize = 8_192;

#[derive(Clone, Debug, Encode, Decode)]
pub struct WorkerSummary {
    #[n(0)]
    pub id: WorkerId,
    #[n(1)]
    pub capacity: WorkerCapacity,
    #[n(2)]
    pub running_count: usize,
    #[n(3)]
    pub heartbeat_age: Duration,
}

impl WorkerSummary {
    fn from_session(session: &WorkerSession, now: Duration) -> Self {
        Self {
            id: session.heartbeat.worker.clone(),
            capacity: session.capacity.clone(),
            running_count: session.heartbeat.leased_attempts.len(),
            heartbeat_age: now.saturating_sub(session.last_heartbeat_at),
        }
    }
}

pub struct Dispatcher {
    /// The id that a worker's first heartbeat must carry. It changes whenever `removed_workers` is cleared.
    leader_session_id: u64,
    lease_duration: Duration,
    registration_count: u64,
    duplicate_workers: DuplicateWorkerRecords,
    dead_workers: DeadWorkerRecords,
    run_workers: RunWorkerMonitor,
    pub(super) witnesses: WitnessTracker,
    sessions: BTreeMap<WorkerId, WorkerSession>,
    /// The last heartbeat sequence of each removed worker, so that a replayed heartbeat cannot recreate its session.
    removed_workers: BTreeMap<WorkerId, u64>,
    /// The workers whose heartbeats carried the session id of another leader.
    unregistered_workers: BTreeSet<WorkerId>,
    /// The leader's uptime when the dispatcher was created, and the replicated monotonic time at that uptime.
    clock_origin: (Duration, Duration),
    lease_timers_reset_at: Duration,
    last_round_at: Duration,
    /// [`LeaderInputs::is_stream_verified`] in the last round.
    is_stream_verified: bool,
    last_expiry_check_at: Duration,
    next_capacity_update_at: Duration,
}

impl Dispatcher {
    pub(super) fn new(
        leader_session_id: u64,
        lease_duration: Duration,
        now: Duration,
        monotonic_time: Duration,
        state: &ReplicatedState,
    ) -> Self {
        Self {
            witnesses: WitnessTracker::new(state, now),
            clock_origin: (now, monotonic_time),
            leader_session_id,
            lease_duration,
            registration_count: 0,
            duplicate_workers: DuplicateWorkerRecords::default(),
            dead_workers: DeadWorkerRecords::default(),
            run_workers: RunWorkerMonitor::default(),
            sessions: BTreeMap::new(),
            removed_workers: BTreeMap::new(),
            unregistered_workers: BTreeSet::new(),
            lease_timers_reset_at: now,
            last_round_at: now,
            is_stream_verified: false,
            last_expiry_check_at: now,
            next_capacity_update_at: now + CAPACITY_UPDATE_INTERVAL,
        }
    }

    pub(super) fn get_monotonic_time(&self, uptime: Duration) -> Duration {
        self.clock_origin.1 + uptime.saturating_sub(self.clock_origin.0)
    }

    /// Records `heartbeat` in the worker's session. `team` is the team that the worker's token is restricted to.
    pub fn handle_heartbeat(
        &mut self,
        mut heartbeat: Heartbeat,
        team: Option<Team>,
        now: Duration,
    ) {
        if let Some(SignedWorkPosition { position, .. }) = heartbeat.work_position {
            let is_for_other_leader = heartbeat.leader_session_id != self.leader_session_id;
            self.witnesses.record_position(position, is_for_other_leader);
        }
        let worker = heartbeat.worker.clone();
        let existing_session = self.sessions.get(&worker);
        if heartbeat.leader_session_id != self.leader_session_id
            && existing_session.is_none_or(|session| {
                heartbeat.leader_session_id != session.heartbeat.leader_session_id
            })
        {
            self.unregistered_workers.insert(worker);
            return;
        }
        let last_sequence = existing_session
            .map(|existing_session| existing_session.heartbeat.sequence)
            .or(self.removed_workers.get(&worker).copied());
        if last_sequence.is_some_and(|previous_sequence| previous_sequence >= heartbeat.sequence) {
            return;
        }
        let (registration, last_granted_at, clock_skew_detected_at) = match existing_session {
            Some(session) => {
                (session.registration, session.last_granted_at, session.clock_skew_detected_at)
            }
            None => (self.register_worker(&heartbeat, now), Duration::ZERO, None),
        };
        let name_status = self.get_name_status(&worker, registration, now);
        if name_status == WorkerNameStatus::Duplicate {
            self.duplicate_workers.record_name(&worker.name, team.clone(), now);
        }
        if name_status != WorkerNameStatus::Unique {
            heartbeat.free_slots = 0;
        }
        let Heartbeat { slots, free_slots, .. } = heartbeat;
        let session = WorkerSession {
            capacity: WorkerCapacity {
                slots,
                free_slots,
                labels: heartbeat.labels.clone(),
                capabilities: heartbeat.capabilities.clone(),
                name: Some(worker.name.clone()),
                team,
            },
            heartbeat,
            last_heartbeat_at: now,
            heartbeat_state: HeartbeatState::Received,
            is_heartbeat_requested: false,
            is_request_granted: false,
            last_granted_at,
            registration,
            name_status,
            clock_skew_detected_at,
        };
        self.sessions.insert(worker, session);
    }

    fn register_worker(&mut self, heartbeat: &Heartbeat, now: Duration) -> WorkerRegistration {
        if let Some(boot) = heartbeat.previous_boot {
            self.remove_worker(&WorkerId { boot, ..heartbeat.worker.clone() });
        }
        self.dead_workers.remove_name(&heartbeat.worker.name);
        self.registration_count += 1;
        WorkerRegistration { index: self.registration_count, uptime: now }
    }

    /// A name belongs to the running worker that registered first.
    fn get_name_status(
        &self,
        worker: &WorkerId,
        registration: WorkerRegistration,
        now: Duration,
    ) -> WorkerNameStatus {
        let last_heartbeat_at = self
            .iter_sessions_with_name(&worker.name)
            .filter(|session| session.registration.index < registration.index)
            .map(|session| session.last_heartbeat_at)
            .max();
        match last_heartbeat_at.filter(|&time| now <= time + NAME_TIMEOUT) {
            None => WorkerNameStatus::Unique,
            Some(time) if time > registration.uptime + MAX_HEARTBEAT_DELAY => {
                WorkerNameStatus::Duplicate
            }
            Some(_) => WorkerNameStatus::Unconfirmed,
        }
    }

    fn iter_sessions_with_name(&self, name: &Arc<str>) -> impl Iterator<Item = &WorkerSession> {
        let first_id = WorkerId { name: name.clone(), boot: 0, token: TokenId(0) };
        let sessions = self.sessions.range(first_id..).map(|(_, session)| session);
        sessions.take_while(move |session| session.heartbeat.worker.name == *name)
    }

    fn remove_worker(&mut self, worker: &WorkerId) {
        let Some(session) = self.sessions.remove(worker) else { return };
        if self.removed_workers.len() >= MAX_REMOVED_WORKERS {
            // The heartbeats of the removed workers carry earlier ids, so a replay still creates no session.
            self.removed_workers.clear();
            self.leader_session_id = self.leader_session_id.wrapping_add(1);
        }
        self.removed_workers.insert(worker.clone(), session.heartbeat.sequence);
    }

    /// Returns whether this round must commit an entry, even an empty one, before the leader replies to workers.
    pub fn must_confirm_leadership(&self, engine: &Engine) -> bool {
        self.sessions.values().any(|session| {
            session.heartbeat_state == HeartbeatState::Proposed
                && session.has_unknown_attempts(engine)
        })
    }

    /// Lists the commands for reports, for attempts that provably never started, and for expired leases.
    pub fn list_outcome_commands(
        &mut self,
        engine: &Engine,
        inputs: &LeaderInputs,
    ) -> Vec<StateCommand> {
        let now = inputs.uptime;
        if !inputs.is_bus_connected || now > self.last_round_at + STALL_THRESHOLD {
            self.lease_timers_reset_at = now;
        }
        self.last_round_at = now;
        self.is_stream_verified = inputs.is_stream_verified;

        let (mut commands, mut entry_bytes) = (Vec::new(), 0);
        for (worker, session) in self
            .sessions
            .iter_mut()
            .filter(|(_, session)| session.heartbeat_state == HeartbeatState::Received)
        {
            if entry_bytes >= MAX_ENTRY_BYTES {
                break;
            }
            let worker_commands = session.derive_commands(engine, inputs);
            entry_bytes += format::get_encoded_size(&worker_commands);
            commands.extend(worker_commands);
            session.heartbeat_state = HeartbeatState::Proposed;
            session.is_request_granted = engine
                .list_leased_attempts(worker)
                .any(|attempt| attempt.request_id == session.heartbeat.request);
        }
        if now >= self.last_expiry_check_at + EXPIRY_CHECK_INTERVAL {
            self.last_expiry_check_at = now;
            commands.extend(self.expire_leases(engine, now));
        }
        if now >= self.next_capacity_update_at {
            self.next_capacity_update_at = now + CAPACITY_UPDATE_INTERVAL;
            let mut monitor = std::mem::take(&mut self.run_workers);
            let is_connected =
                |name: &Arc<str>| self.iter_sessions_with_name(name).next().is_some();
            commands.extend(monitor.list_commands(
                engine,
                is_connected,
                self.lease_timers_reset_at,
                now,
            ));
            self.run_workers = monitor;
            let capacities = self.sessions.values().map(|session| WorkerCapacity {
                free_slots: 0,
                name: None,
                ..session.capacity.clone()
            });
            let distinct_capacities = Vec::from_iter(capacities.collect::<BTreeSet<_>>());
            commands.extend(
                (distinct_capacities != engine.get_worker_capacities())
                    .then_some(engine::EngineCommand::UpdateWorkerCapacities(distinct_capacities)),
            );
        }
        commands.into_iter().map(StateCommand::Engine).collect()
    }

    fn expire_leases(&mut self, engine: &Engine, now: Duration) -> Vec<engine::EngineCommand> {
        let is_timed_out = |worker: &WorkerId, lease_duration: Duration| {
            let last_heartbeat_at = self
                .sessions
                .get(worker)
                .map_or(Duration::ZERO, |session| session.last_heartbeat_at);
            now > last_heartbeat_at.max(self.lease_timers_reset_at) + lease_duration + LEASE_MARGIN
        };
        let has_expired_lease = |worker: &&WorkerId| {
            is_timed_out(worker, Duration::ZERO)
                && get_max_lease_duration(engine, worker)
                    .is_some_and(|lease_duration| is_timed_out(worker, lease_duration))
        };
        let expire_commands = engine
            .list_lease_holders()
            .filter(has_expired_lease)
            .cloned()
            .map(engine::EngineCommand::Expire)
            .collect();
        let expired_workers = self.sessions.keys().filter(|worker| {
            is_timed_out(worker, self.lease_duration)
                && get_max_lease_duration(engine, worker).is_none()
        });
        for worker in Vec::from_iter(expired_workers.cloned()) {
            let summary = WorkerSummary::from_session(&self.sessions[&worker], now);
            self.remove_worker(&worker);
            // After a reboot, the worker has a new session while its previous one expires.
            if self.iter_sessions_with_name(&worker.name).next().is_none() {
                self.dead_workers.record_worker(summary, now);
            }
        }
        expire_commands
    }

    /// Lists lease commands for the workers that match a ready attempt. If `may_create_work` is true, the entry may make more
    /// attempts ready, so the list also includes workers with a heartbeat in the entry, and `SPECULATIVE_LEASES_PER_ROUND` more.
    pub fn list_lease_commands(
        &mut self,
        engine: &Engine,
        now: Duration,
        may_create_work: bool,
    ) -> Vec<StateCommand> {
        let mut requesting_sessions: Vec<_> = self
            .sessions
            .values()
            .filter(|session| session.is_requesting_work() && session.has_recent_heartbeat(now))
            .collect();
        requesting_sessions.sort_by_key(|session| session.last_granted_at);
        let (mut availability, mut indexes) =
            (engine.get_work_availability(self.get_monotonic_time(now)), 0..);
        requesting_sessions.retain(|session| {
            let is_speculative = indexes.next() < Some(SPECULATIVE_LEASES_PER_ROUND)
                || session.heartbeat_state == HeartbeatState::Proposed;
            (may_create_work && is_speculative)
                || availability.has_leasable_attempt(&session.capacity)
        });
        let create_request =
            |WorkerSession { heartbeat, capacity, .. }: &WorkerSession| LeaseRequest {
                worker: heartbeat.worker.clone(),
                request_id: heartbeat.request,
                capacity: capacity.clone(),
                lease_duration: self.lease_duration,
            };
        requesting_sessions
            .into_iter()
            .map(|session| {
                StateCommand::Engine(engine::EngineCommand::Lease(create_request(session)))
            })
            .collect()
    }

    /// Lists the heartbeat responses. Call it after the entry is applied, and only with a recent quorum: a reply renews leases.
    pub fn list_responses(
        &mut self,
        state: &ReplicatedState,
        workers_to_notify: &[WorkerId],
        now: Duration,
        sign_position: impl Fn(WorkPosition) -> Arc<str>,
    ) -> Vec<(WorkerId, HeartbeatResponse)> {
        let engine = &state.engine;
        let work_position = std::cell::LazyCell::new(|| {
            let position = state.get_work_position()?;
            Some(SignedWorkPosition { position, signature: sign_position(position) })
        });
        let heartbeat_request = HeartbeatResponse::RequestHeartbeat {
            leader_session_id: self.leader_session_id,
            cluster_epoch: engine.get_cluster_epoch(),
        };
        let unregistered_workers = std::mem::take(&mut self.unregistered_workers).into_iter();
        let mut responses: Vec<_> =
            unregistered_workers.map(|worker| (worker, heartbeat_request.clone())).collect();

        let (mut leaving_workers, workers_to_notify) =
            (Vec::new(), BTreeSet::from_iter(workers_to_notify));
        for (worker, session) in &mut self.sessions {
            if session.heartbeat_state == HeartbeatState::Proposed
                || (session.heartbeat_state == HeartbeatState::Replied
                    && workers_to_notify.contains(worker))
            {
                let mut reply =
                    session.build_reply(state, self.lease_duration, work_position.clone());
                // The log may be an old copy. Without the report, the current log would start the attempt again.
                if !self.is_stream_verified {
                    (reply.acknowledged, reply.work_position) = (Vec::new(), None);
                    // An attempt that an old copy lacks would count as finished, and the worker would delete its resources.
                    reply.cleanup_candidates.clear();
                    reply.released_run_directories.clear();
                }
                responses.push((worker.clone(), HeartbeatResponse::Reply(reply)));
                if session.is_request_granted {
                    session.last_granted_at = now;
                }
                leaving_workers.extend(session.heartbeat.is_leaving.then(|| worker.clone()));
            }
        }
        leaving_workers.iter().for_each(|worker| self.remove_worker(worker));

        let mut availability = engine.get_work_availability(self.get_monotonic_time(now));
        let is_idle = |session: &WorkerSession| {
            session.is_requesting_work()
                && !session.has_recent_heartbeat(now)
                && !session.is_heartbeat_requested
        };
        let mut idle_sessions: Vec<_> =
            self.sessions.iter_mut().filter(|(_, session)| is_idle(session)).collect();
        idle_sessions.sort_by_key(|(_, session)| session.last_granted_at);
        let eligible_sessions = idle_sessions
            .into_iter()
            .filter(|(_, session)| availability.has_leasable_attempt(&session.capacity));
        for (worker, session) in eligible_sessions.take(MAX_HEARTBEAT_REQUESTS_PER_ROUND) {
            session.is_heartbeat_requested = true;
            responses.push((worker.clone(), heartbeat_request.clone()));
        }
        responses
    }

    pub fn count_workers(&self) -> usize {
        self.sessions.len()
    }

    pub fn list_workers(&self, now: Duration) -> Vec<WorkerSummary> {
        self.sessions.values().map(|session| WorkerSummary::from_session(session, now)).collect()
    }

    pub fn list_dead_workers(&self, now: Duration) -> Vec<WorkerSummary> {
        self.dead_workers.list_workers(now)
    }
}
