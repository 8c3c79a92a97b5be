use std::time::Duration;

use minicbor::{Decode, Encode};

use super::{AwaitedRunStatus, Reason};
use crate::text::format_count;
use crate::{JobName, LaunchName, TaskName, Timestamp, format, format_duration};

/// The reasons that concern timeouts of whole runs and of `after`, and teardowns.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum LifecycleReason {
    #[error("worker {worker}, which has the run's directory, was disconnected for {}", format_duration(*duration))]
    #[n(20)]
    RunWorkerLost {
        #[n(0)]
        worker: String,
        #[n(1)]
        duration: Duration,
    },
    #[error("run_timeout ({}) expired", format_duration(*.0))]
    #[n(0)]
    RunTimeout(#[n(0)] Duration),
    /// The timeout, and what the run was doing when it expired.
    #[error("run_timeout ({timeout}) expired: {1}", timeout = format_duration(*.0))]
    #[n(1)]
    RunTimeoutDuring(
        #[n(0)] Duration,
        #[cbor(n(1), decode_with = "format::nested::decode")] Box<Reason>,
    ),
    #[error("{}", format_running_tasks(first_task, *other_count))]
    #[n(2)]
    TasksRunning {
        #[n(0)]
        first_task: TaskName,
        #[n(1)]
        other_count: u32,
    },
    #[error(
        "timeout after {} waiting for {}{run}, which {status}",
        format_duration(*timeout),
        task.as_ref().map_or_default(|task| format!("task {task} of "))
    )]
    #[n(3)]
    UpstreamTimeout {
        #[n(0)]
        timeout: Duration,
        #[n(1)]
        run: UpstreamRun,
        #[n(2)]
        task: Option<TaskName>,
        #[n(3)]
        status: AwaitedRunStatus,
    },
    /// The reason for which the run is stopping.
    #[error("{0}, and the run ends after its teardown")]
    #[n(4)]
    TearingDown(#[cbor(n(0), decode_with = "format::nested::decode")] Box<Reason>),
    /// The reason for which the run is stopping, and the reason for which its teardown waits.
    #[error("{0}, and the run ends after its teardown: {1}")]
    #[n(5)]
    TeardownWaiting(
        #[cbor(n(0), decode_with = "format::nested::decode")] Box<Reason>,
        #[cbor(n(1), decode_with = "format::nested::decode")] Box<Reason>,
    ),
    /// The reason for which the run was stopped.
    #[error("{0} before any task started, so there is nothing to tear down")]
    #[n(6)]
    NothingToTearDown(#[cbor(n(0), decode_with = "format::nested::decode")] Box<Reason>),
    #[error("the setup {0} failed")]
    #[n(7)]
    SetupFailed(#[n(0)] TaskName),
}

/// The run of an upstream job that a task waited for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum UpstreamRun {
    #[error("{0}")]
    #[n(0)]
    Launch(#[n(0)] LaunchName),
    /// The engine knows no schedule, so it has only a lower bound on the scheduled time of a run in the middle of an interval.
    #[error("the first run of {0} at or after {1}")]
    #[n(1)]
    FirstSince(#[n(0)] JobName, #[n(1)] Timestamp),
}

fn format_running_tasks(first_task: &TaskName, other_count: u32) -> String {
    match other_count as usize {
        0 => format!("{first_task} was running"),
        count => format!("{first_task} and {} were running", format_count(count, "other task")),
    }
}

impl LifecycleReason {
    pub(super) fn list_nested_reasons(&mut self) -> Vec<&mut Reason> {
        match self {
            Self::RunTimeoutDuring(_, reason)
            | Self::TearingDown(reason)
            | Self::NothingToTearDown(reason) => vec![reason],
            Self::TeardownWaiting(stop_reason, wait_reason) => vec![stop_reason, wait_reason],
            _ => Vec::new(),
        }
    }
}

impl From<LifecycleReason> for Reason {
    fn from(reason: LifecycleReason) -> Self {
        Self::Lifecycle(reason.into())
    }
}
