//! Decides which attempts may start, and records their outcomes.
//!
//! The engine is replicated: it receives the time as a parameter and emits events. Each module depends only on the modules below it.
//!
//! | module | responsibility |
//! |---|---|
//! | `engine` | [`Engine`], which applies a command across the stores of the modules below |
//! | `pool_status` | the attempts that use a pool, and the conditions that limit it |
//! | `explain` | the wait reason and the remedy for an open run |
//! | `runs` | open runs, their task graphs and their upstream dependencies |
//! | `attempts` | open attempts, their state machine, and the selection of the next attempt to lease |
//! | `pools` | queues, slot and rate limits, circuit breakers and retry budgets |

mod attempts;
mod engine;
mod entry_time;
mod error;
mod explain;
mod indexing;
mod pool_status;
mod pools;
mod runs;
mod worker_matching;

pub use engine::{
    BlockedRun, BlockedRunCause, Engine, EngineCommand, LeasableAttemptChecker, LeaseRequest,
    LeasedAttempt, ResolveScope, UnresolvedTasks, UpstreamLimits,
};
pub use engine::{ItemBatch, ItemLoad, WorkerPresence};
pub use entry_time::LogEntryTime;
pub use error::EngineError;
pub use explain::{AwaitedTimes, BlockerTarget, RunBlocker, RunExplanation};
pub use pool_status::{
    AffectedTeams, BreakerDetails, PoolAttempt, PoolCondition, PoolExplainer, PoolExplanation,
    TeamPoolLoad, TeamPoolShare,
};
pub use pools::PriorityClass;
pub use runs::{
    AmendedPipeline, ItemNumbers, ItemSelection, MarkSpec, MarkTarget, OpenRunView, OpenTaskView,
    RunAmendment, SelectedItem, TaskStage, UnsuccessfulItems,
};
pub use runs::{
    ItemNumbering, MAX_OPEN_RUN_BYTES, RerunSpec, RetainedTaskState, RunArguments, RunLaunchSpec,
    RunMemoryClass, RunMemoryUsage, estimate_run_bytes,
};
pub use stagger_model::OperatorVerdict;
pub use worker_matching::WorkerCapacity;
