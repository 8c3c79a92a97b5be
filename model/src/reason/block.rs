use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::executor::ExecutorRequirement;
use crate::{
    LaunchName, PoolName, RateLimit, RunDependency, RunState, Team, Timestamp, WorkerLabels,
    format_duration,
};

/// The condition that prevents a task or an attempt from starting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum BlockReason {
    #[error("the sensor is not ready, and is polled every {}", format_duration(*interval))]
    #[n(0)]
    Poll {
        #[n(0)]
        interval: Duration,
    },
    #[error("in backoff before retry {retry_number} of {retry_count}")]
    #[n(1)]
    Backoff {
        #[n(0)]
        retry_number: u32,
        #[n(1)]
        retry_count: u32,
    },
    /// The retry budget of this pool, or of the job if `None`.
    #[error("the retry budget of {} is exhausted", .0.as_ref().map_or("the job".into(), |pool| format!("pool {pool}")))]
    #[n(2)]
    RetryBudget(#[n(0)] Option<PoolName>),
    #[error("the run is at max_parallel ({0})")]
    #[n(3)]
    MaxParallel(#[n(0)] u32),
    #[error("waiting for {} to end", .0.as_ref().map_or("another run".into(), LaunchName::to_string))]
    #[n(4)]
    Overlap(#[n(0)] Option<LaunchName>),
    #[error("waiting for {0}, which {1}")]
    #[n(5)]
    Upstream(#[n(0)] AwaitedRun, #[n(1)] AwaitedRunStatus),
    #[error("pool {0} {1}")]
    #[n(6)]
    Pool(#[n(0)] PoolName, #[n(1)] PoolLimit),
    #[error("waiting for a worker{}", format_requirements(labels, *slots, executor))]
    #[n(7)]
    Worker {
        #[n(0)]
        labels: WorkerLabels,
        #[n(1)]
        slots: u32,
        #[n(2)]
        executor: ExecutorRequirement,
    },
    #[error("waiting for worker {0}, which has the run's directory")]
    #[n(20)]
    RunWorker(#[n(0)] String),
    #[error("the job is at max_active_runs ({limit}), and its oldest active run is {oldest_run}")]
    #[n(8)]
    MaxActiveRuns {
        #[n(0)]
        limit: u32,
        #[n(1)]
        oldest_run: LaunchName,
    },
}

/// The run that a task's `after` waits for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum AwaitedRun {
    #[error("the previous run")]
    #[n(0)]
    Previous,
    #[error("the job's first scheduled time at or after {0}")]
    #[n(1)]
    OwnSchedule(#[n(0)] Timestamp),
    #[error("upstream {0}")]
    #[n(2)]
    Upstream(#[n(0)] RunDependency),
    #[error("this task in the previous run")]
    #[n(3)]
    PreviousTask,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum AwaitedRunStatus {
    #[error("is {0}")]
    #[n(0)]
    Open(#[n(0)] RunState),
    #[error("failed or was cancelled")]
    #[n(1)]
    Failed,
    #[error("is pending in a backfill")]
    #[n(2)]
    PendingInBackfill,
    #[error("has not launched")]
    #[n(3)]
    NotLaunched,
    #[error("has not launched for every scheduled time in the interval")]
    #[n(4)]
    IntervalNotLaunched,
    #[error("is not due until {0}")]
    #[n(5)]
    NotDue(#[n(0)] Timestamp),
}

/// The limit of a pool that blocks a ready attempt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum PoolLimit {
    #[error("is paused")]
    #[n(0)]
    Paused,
    #[error(
        "is blocked by its circuit breaker: the latest attempts of {failing_job_count} jobs failed"
    )]
    #[n(1)]
    BreakerTripped {
        #[n(0)]
        failing_job_count: usize,
    },
    #[error("is ramping up after its circuit breaker tripped")]
    #[n(2)]
    Ramping,
    #[error("is at its rate limit of {0}")]
    #[n(3)]
    Rate(#[n(0)] RateLimit),
    #[error("is at its per_team limit of {slots} slots")]
    #[n(4)]
    PerTeam {
        #[n(0)]
        slots: u32,
    },
    #[error("is full, with {slots_in_use} of {slots} slots in use{}", busiest_other_team.as_ref().map_or_default(|(team, slots)| format!(", {slots} of them by team {team}")))]
    #[n(5)]
    Full {
        #[n(0)]
        slots_in_use: u32,
        #[n(1)]
        slots: u32,
        #[n(2)]
        busiest_other_team: Option<(Team, u32)>,
    },
    #[error(
        "is blocked for team {team} by its circuit breaker: the latest attempts of {failing_job_count} jobs of the team failed"
    )]
    #[n(6)]
    TeamBreakerTripped {
        #[n(0)]
        team: Team,
        #[n(1)]
        failing_job_count: usize,
    },
}

/// Returns an empty string if a worker satisfies the requirements by default.
fn format_requirements(
    labels: &WorkerLabels,
    slots: u32,
    executor: &ExecutorRequirement,
) -> String {
    let mut texts: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    texts.extend((slots > 1).then(|| format!("{slots} slots")));
    texts.extend(match executor {
        ExecutorRequirement::Process => None,
        ExecutorRequirement::Kubernetes(account) => {
            Some(format!("the Kubernetes account {account}"))
        }
    });
    if texts.is_empty() { String::new() } else { format!(" with {}", texts.join(", ")) }
}
