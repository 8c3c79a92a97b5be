//! Open runs, attempts and pools, and the commands that workers cause.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use minicbor::encode::Write;
use minicbor::{Encode, Encoder};
use serde::Deserialize;
use stagger_model::format::EncodeResult;

use super::definitions::{
    LaunchName, Pipeline, PoolSpec, RunWindow, ServiceAccount, StringMap, TaskItems,
};
use super::{AddedInteger, Compacted, Keyword, Reason, Timestamp, define_enums, define_structs};

type TimeRanges = Vec<(Timestamp, Timestamp)>;

define_structs! {
    Engine {
        now: LogEntryTime, cluster_epoch: Option<i64>, runs: Vec<Compacted<OpenRun>>, attempts: Vec<Compacted<OpenAttempt>>,
        pools: PoolStore, timers: Vec<(Duration, EngineTimer)>, upstream_outcomes: UpstreamOutcomes,
        worker_capacities: Vec<WorkerCapacity>, last_run_id: u64, last_queue_sequence: u64, revision: u64,
    }
    LogEntryTime { wall: Timestamp, monotonic: Duration }
    UpstreamOutcomes {
        succeeded: Vec<((String, Option<String>), TimeRanges)>, failed: Vec<(String, TimeRanges)>,
        unfinished: Vec<(String, TimeRanges)>, unfinished_triggers: Vec<LaunchName>,
    }

    OpenRun {
        id: u64, launch: LaunchName, try_number: u32, priority_class: Keyword, window: RunWindow, arguments: RunArguments,
        pipeline: Pipeline, tasks: Vec<TaskProgress>, remaining_task_count: u32, awaited_upstreams: Vec<(String, Timestamp)>,
        awaits_previous: bool, is_exclusive: bool, admission: Keyword, queued_at: Timestamp, started_at: Option<Timestamp>,
        cancel_reason: Option<Reason>, is_restored: bool,
    }
    RunArguments { params: StringMap, message: Option<String> }
    TaskProgress {
        phase: TaskPhase, pending_need_count: u32, has_failed_need: bool, has_skipped_need: bool, items: Option<TaskItems>,
        inputs: Vec<(String, String)>, next_item: u32, previously_succeeded_items: Vec<Range<u32>>, previous_attempt_number: u32,
        first_try: u32, succeeded_count: u32, failed_count: u32, outputs: BTreeMap<u32, String>, output_bytes: u64,
        success_statistics: (Duration, u32), has_straggler_timer: bool, ready_at: Option<Timestamp>,
        started_at: Option<Timestamp>, finished_at: Option<Timestamp>, reason: Option<Reason>,
    }
    RerunSpec { new_run: RunLaunchSpec, try_number: u32, tasks: Vec<RetainedTaskState> }
    RunLaunchSpec { launch: LaunchName, priority_class: Keyword, window: RunWindow, arguments: RunArguments, is_parallel: bool }
    RetainedTaskState {
        outcome: Option<(Keyword, String)>, succeeded_items: Vec<Range<u32>>, outputs: BTreeMap<u32, String>,
        last_attempt_number: u32, first_try: u32,
    }

    OpenAttempt {
        key: AttemptKey, queue_key: QueueKey, slots: u32, step: AttemptStep, phase: AttemptPhase, phase_entered_at: Duration,
        longest_wait: (Duration, Keyword), deferred_at: Option<Timestamp>, ready_at: Option<Timestamp>,
        started_at: Option<Timestamp>, worker: Option<String>, late_outcome: LateOutcome, executor_status: Option<ExecutorStatus>,
        permit: Option<Keyword>, enqueues_next_item: bool, is_retry: bool, is_superseded: bool, item_history: ItemRetryState,
    }
    AttemptKey { run: u64, task: u32, item: u32, number: u32 }
    AttemptId { key: AttemptKey, step: AttemptStep }
    ItemRetryState {
        last_attempt_number: u32, failure_count: u32, loss_count: u8, has_had_speculative_attempt: bool,
        polling_since: Option<Duration>,
    }
    QueueKey { job: String, priority: (Keyword, i32), pool: Option<String>, requirements: WorkerRequirements }
    WorkerRequirements { labels: StringMap, team: String, worker_slots: u32, executor: ExecutorRequirement, version: AddedInteger<2> }
    AttemptLease { worker: WorkerId, request_id: u64, duration: Duration, is_probe: bool }
    ExecutorStatus { claim: Option<ResourceClaim>, pending_reason: Option<String> }
    ResourceClaim { resource_id: String, location_id: String }
    AttemptReport {
        id: AttemptId, started_at: Timestamp, finished_at: Timestamp, exit: ExitStatus, resource_id: Option<String>,
        cause: Option<String>, stop_reason: Option<Keyword>, usage: Option<ResourceUsage>,
        output: Option<Result<String, String>>, output_tail: Option<String>,
    }
    ResourceUsage { cpu: Duration, peak_memory_bytes: u64 }

    PoolStore { pools: Vec<(String, ResourcePool)>, budgets: Vec<(BudgetScope, RetryBudget)> }
    ResourcePool {
        spec: PoolSpec, is_watched: bool, is_retired: bool, is_paused: bool, breaker: CircuitBreaker, next_start_at: Duration,
        last_blocked: Option<(Duration, Keyword)>,
    }
    CircuitBreaker { recent_outcomes: Vec<(String, bool, Duration)>, state: BreakerState }
    RetryBudget { accrued_hundredths: u32, reserve_full_at: Duration, last_served_job: Option<String> }

    WorkerId { name: String, boot: u64, token: u64 }
    WorkerCapacity { slots: u32, free_slots: u32, labels: StringMap, capabilities: WorkerCapabilities, team: Option<String> }
    WorkerCapabilities { processes: bool, accounts: Vec<(ServiceAccount, String)>, version: AddedInteger<2> }
    LeaseRequest { worker: WorkerId, request_id: u64, capacity: WorkerCapacity, lease_duration: Duration }
}

define_enums! {
    EngineCommand {
        Lease { request: LeaseRequest },
        Report { worker: WorkerId, report: Box<AttemptReport> },
        UpdateExecutorStatus { worker: WorkerId, id: AttemptId, status: ExecutorStatus },
        Release { worker: WorkerId, attempt: AttemptKey, request_id: u64 },
        Expire { worker: WorkerId },
        UpdateWorkerCapacities { capacities: Vec<WorkerCapacity> },
    }
    EngineTimer { Delay { key: AttemptKey }, BudgetRefill { scope: BudgetScope }, StragglerCheck { run: u64, task: u32 } }
    TaskPhase { AwaitingNeeds, AwaitingUpstream { since: Duration }, Active, Finished { state: Keyword } }
    AttemptStep { Run, CheckDone { round: u8 } }
    ExecutorRequirement { Process, Kubernetes { account: ServiceAccount } }
    WorkerOutcome { Reported { report: Box<AttemptReport> }, NeverStarted }
    ExitStatus { Code { code: i32 }, Signal { signal: i32 }, StartFailed { cause: String }, Lost { cause: String } }
    BudgetScope { Pool { pool: String }, Job { job: String } }
    BreakerState {
        Healthy,
        Tripped { since: Duration, failed_at: Duration, failed_probe_count: u32, next_probe_at: Duration },
        RampingUp { since: Duration, success_count: u32 },
    }
}

/// The variant `Backoff` of the wait reasons.
const BACKOFF_WAIT: Keyword = Keyword(3);

#[derive(Deserialize)]
pub(crate) enum AttemptPhase {
    Delayed { until: Duration, wait: Keyword },
    Deferred,
    Gated(Keyword),
    Ready(u64),
    Leased { lease: AttemptLease, is_orphaned: bool },
    Unknown(Reason),
}

impl<C> Encode<C> for AttemptPhase {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W> {
        match self {
            Self::Delayed { until, wait: BACKOFF_WAIT } => (1, [until]).encode(encoder, context),
            Self::Delayed { until, .. } => (2, [until]).encode(encoder, context),
            Self::Deferred => (3, ()).encode(encoder, context),
            Self::Gated(wait) => (4, [wait]).encode(encoder, context),
            Self::Ready(sequence) => (5, [sequence]).encode(encoder, context),
            Self::Leased { lease, is_orphaned: false } => (6, [lease]).encode(encoder, context),
            Self::Leased { lease, is_orphaned: true } => (7, [lease]).encode(encoder, context),
            Self::Unknown(reason) => (8, [reason]).encode(encoder, context),
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct LateOutcome {
    /// The flag is `is_orphaned`, which is always false.
    expired_lease: Option<(AttemptLease, bool)>,
    outcome: Option<WorkerOutcome>,
}

impl<C> Encode<C> for LateOutcome {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W> {
        match (&self.expired_lease, &self.outcome) {
            (None, None) => (0, ()).encode(encoder, context),
            (Some((lease, _)), None) => (1, [lease]).encode(encoder, context),
            (_, Some(outcome)) => (2, [outcome]).encode(encoder, context),
        }
    }
}
