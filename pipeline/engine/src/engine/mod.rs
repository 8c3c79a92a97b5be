//! Applies commands that span the run, attempt and pool stores. Each submodule handles one group of commands or their effects.
//!
//! To modify a run or an attempt, the engine removes it from its store and reinserts it, which keeps every index consistent.

mod admission;
mod alerts;
mod amend;
mod availability;
mod blob_owners;
mod blocked_runs;
mod cancel;
mod deferred_runs;
mod dependencies;
mod enqueue;
mod graph;
mod large_inputs;
mod launch;
mod lease;
mod loss;
mod mark;
mod pool_events;
mod pools;
mod report;
mod resolve;
mod rows;
mod same_worker;
mod sensor;
mod speculation;
mod teardown;
mod timeouts;

use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};
use stagger_model::executor::{ClusterEpoch, ExecutorStatus};
use stagger_model::work::{AttemptId, AttemptKey, AttemptReport, RunId, WorkerId};
use stagger_model::{HistoryEvent, JobName, RunState, Team, Timestamp, format};

use crate::attempts::{AttemptStore, OpenAttempt};
use crate::entry_time::LogEntryTime;
use crate::pools::{BudgetScope, PoolStore};
use crate::runs::{OpenRun, RunStore, UpstreamOutcomes};
use crate::worker_matching::WorkerCapacity;

pub use availability::LeasableAttemptChecker;
pub use blocked_runs::{BlockedRun, BlockedRunCause};
pub use dependencies::UpstreamLimits;
pub use large_inputs::{ItemBatch, ItemLoad};
pub use lease::{LeaseRequest, LeasedAttempt};
pub use resolve::{ResolveScope, UnresolvedTasks};
pub use same_worker::WorkerPresence;

/// A command that the leader appends to the log on behalf of workers.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum EngineCommand {
    #[n(0)]
    Lease(#[n(0)] LeaseRequest),
    #[n(1)]
    Report(#[n(0)] WorkerId, #[n(1)] Box<AttemptReport>),
    #[n(2)]
    UpdateExecutorStatus(#[n(0)] WorkerId, #[n(1)] AttemptId, #[n(2)] ExecutorStatus),
    /// The heartbeat of `worker` proves that it does not have the attempt leased under `request_id`: it never started the
    /// attempt, or has released it for adoption.
    #[n(3)]
    Release {
        #[n(0)]
        worker: WorkerId,
        #[n(1)]
        attempt: AttemptKey,
        #[n(2)]
        request_id: u64,
    },
    /// The worker's lease has expired, including the margin in which the worker terminates its processes.
    #[n(4)]
    Expire(#[n(0)] WorkerId),
    /// The distinct capacities of the connected workers. No slots are reserved for an attempt that matches none of them.
    #[n(5)]
    UpdateWorkerCapacities(#[n(0)] Vec<WorkerCapacity>),
    /// The presence of a worker to which `same_worker` runs are assigned.
    #[n(40)]
    UpdateRunWorker(#[cbor(n(0), with = "format::foreign")] Arc<str>, #[n(1)] WorkerPresence),
    #[n(19)]
    LoadItems(#[n(0)] Box<ItemBatch>),
}

/// The state of all open runs and all pools. A clone shares memory with the original.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct Engine {
    #[n(0)]
    now: LogEntryTime,
    #[n(1)]
    cluster_epoch: Option<ClusterEpoch>,
    #[n(2)]
    runs: RunStore,
    #[n(3)]
    attempts: AttemptStore,
    #[n(4)]
    pools: PoolStore,
    /// Timers are never cancelled. An obsolete timer has no effect when it fires.
    #[cbor(n(5), with = "format::foreign")]
    timers: OrdSet<(Duration, EngineTimer)>,
    #[n(6)]
    upstream_outcomes: UpstreamOutcomes,
    #[cbor(n(7), with = "format::foreign")]
    worker_capacities: Arc<[WorkerCapacity]>,
    #[n(8)]
    last_run_id: RunId,
    /// The last sequence number assigned to a ready attempt.
    #[n(9)]
    last_queue_sequence: u64,
    #[n(10)]
    revision: u64,
    /// For each team with open runs, the sequence number of its last lease for which another team competed.
    #[cbor(n(11), default, with = "format::foreign")]
    team_lease_sequences: OrdMap<Team, u64>,
    /// The runs of a large rerun or cancel whose attempts a later entry creates or closes.
    #[cbor(n(12), default, with = "format::foreign")]
    deferred_runs: OrdSet<(Team, RunId)>,
    /// The tasks in the phase `LoadingInputs`, and those that have left it early, until their runs close.
    #[cbor(n(19), default, with = "format::foreign")]
    item_loads: OrdMap<large_inputs::ItemLoadKey, large_inputs::StagedItems>,
    #[cbor(n(40), default)]
    placements: same_worker::RunPlacements,
    #[cbor(n(80), default)]
    recorded_breakers: pool_events::RecordedBreakers,
    #[cbor(skip)]
    deferred_actions: Vec<DeferredAction>,
    #[cbor(skip)]
    events: Vec<HistoryEvent>,
    #[cbor(skip)]
    workers_to_notify: Vec<WorkerId>,
    /// True while the migration applies the log entries of format 1, whose commands must have their original effects.
    #[cbor(skip)]
    pub is_format_1_replay: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
enum EngineTimer {
    #[n(0)]
    Delay(#[n(0)] AttemptKey),
    #[n(1)]
    BudgetRefill(#[n(0)] BudgetScope),
    #[n(2)]
    StragglerCheck(#[n(0)] RunId, #[n(1)] u32),
    /// The attempt number is 0, so that an item has one timer for all its polls.
    #[n(3)]
    SensorTimeout(#[n(0)] AttemptKey),
    /// Only makes the leader propose an entry.
    #[n(4)]
    NextEntry,
    /// A breaker of the pool may have recovered without a further outcome.
    #[n(80)]
    BreakerRecovery(#[n(0)] stagger_model::PoolName),
    #[n(40)]
    RunDirectory(#[n(0)] Box<stagger_model::LaunchName>),
}

/// An effect of one run's change on other runs. It executes after the changed run is reinserted into the store.
#[derive(Clone, Debug, PartialEq)]
enum DeferredAction {
    AdmitNextRun(JobName),
    /// The job has succeeded for the scheduled times in the range `(start, end]`.
    WakeDownstream(JobName, Timestamp, Timestamp),
    WakeSuccessors(JobName),
    AdmitRetries(BudgetScope),
}

impl Engine {
    /// Sets the time to `now` at the start of a log entry, and fires the due timers.
    pub fn advance_time(&mut self, now: LogEntryTime) {
        self.now = LogEntryTime { monotonic: now.monotonic.max(self.now.monotonic), ..now };
        self.cluster_epoch.get_or_insert(ClusterEpoch(now.wall.as_micros()));
        while self.timers.get_min().is_some_and(|&(at, _)| at <= self.now.monotonic) {
            match self.timers.remove_min().expect("timers must be non-empty while a timer is due").1
            {
                EngineTimer::Delay(key) => self.end_delay(key),
                EngineTimer::BudgetRefill(scope) => {
                    self.deferred_actions.push(DeferredAction::AdmitRetries(scope))
                }
                EngineTimer::StragglerCheck(run, task) => self.check_stragglers(run, task),
                EngineTimer::SensorTimeout(key) => self.expire_sensor(key),
                EngineTimer::RunDirectory(launch) => self.expire_placement(&launch),
                EngineTimer::BreakerRecovery(pool) => {
                    self.record_breaker_transitions(&pool, pool_events::BreakerTrigger::Timer)
                }
                EngineTimer::NextEntry => {}
            }
        }
        self.expire_timeouts();
        self.process_deferred_runs();
        self.run_deferred_actions();
    }

    pub fn apply_command(&mut self, command: EngineCommand) {
        match command {
            EngineCommand::Lease(request) => self.lease_attempts(request),
            EngineCommand::Report(worker, report) => self.apply_report(&worker, *report),
            EngineCommand::UpdateExecutorStatus(worker, id, executor_status) => {
                self.record_executor_status(&worker, id, executor_status)
            }
            EngineCommand::Release { worker, attempt, request_id } => {
                self.release_lease(&worker, attempt, request_id)
            }
            EngineCommand::LoadItems(batch) => self.apply_item_batch(*batch),
            EngineCommand::UpdateRunWorker(worker, presence) => {
                self.update_run_worker(&worker, presence)
            }
            EngineCommand::Expire(worker) => self.expire_worker_leases(&worker),
            EngineCommand::UpdateWorkerCapacities(capacities) => {
                self.worker_capacities = capacities.into()
            }
        }
        self.run_deferred_actions();
    }

    fn run_deferred_actions(&mut self) {
        while let Some(action) = self.deferred_actions.pop() {
            match action {
                DeferredAction::AdmitNextRun(job) => self.admit_next_run(&job),
                DeferredAction::WakeDownstream(job, start, end) => {
                    self.wake_downstream_runs(&job, start, end)
                }
                DeferredAction::WakeSuccessors(job) => self.wake_successors(&job),
                DeferredAction::AdmitRetries(scope) => self.admit_deferred_retries(&scope),
            }
        }
    }

    /// Removes the attempt `key` and its run from their stores, calls `update`, and then updates the run's state.
    fn update_attempt(
        &mut self,
        key: AttemptKey,
        update: impl FnOnce(&mut Self, &mut OpenRun, OpenAttempt),
    ) {
        if let Some(attempt) = self.attempts.remove_attempt(key)
            && let Some(mut run) = self.runs.remove_run(key.run)
        {
            update(self, &mut run, attempt);
            self.update_run_state(run);
        }
    }

    pub fn get_worker_capacities(&self) -> &[WorkerCapacity] {
        &self.worker_capacities
    }

    pub fn get_entry_time(&self) -> LogEntryTime {
        self.now
    }

    /// Returns the monotonic time of the next timer, at which the leader must propose an entry, even an empty one.
    pub fn get_next_timer(&self) -> Option<Duration> {
        let next_timeout = self.runs.get_next_timeout().map(|(at, _)| at);
        self.timers.get_min().map(|&(at, _)| at).into_iter().chain(next_timeout).min()
    }

    /// Makes the leader propose another entry at once, in which the caller can continue work that it has split.
    pub fn request_next_entry(&mut self) {
        self.timers.insert((self.now.monotonic, EngineTimer::NextEntry));
    }

    /// Returns a counter that each pool edit and each rerun increments, which invalidates plans made at an earlier revision.
    pub fn get_revision(&self) -> u64 {
        self.revision
    }

    pub fn count_runs(&self, state: RunState) -> usize {
        self.runs.count_runs_by_state(state)
    }

    pub fn take_events(&mut self) -> Vec<HistoryEvent> {
        std::mem::take(&mut self.events)
    }

    /// Returns the workers that have had an attempt leased or cancelled since the last call.
    pub fn take_workers_to_notify(&mut self) -> Vec<WorkerId> {
        std::mem::take(&mut self.workers_to_notify)
    }
}
