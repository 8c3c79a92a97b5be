//! Typed reasons and their wording. The replicated state stores only the values, so rewording a message changes no state.

mod alert;
mod block;
mod branch;
mod input;
mod lifecycle;

use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Serialize, Serializer};

use crate::text::format_count;
use crate::{
    JobName, LaunchName, RunDependency, RunState, SkipReason, TaskName, TaskState, format,
    format_duration, keywords,
};

pub use alert::AlertReason;
pub use block::{AwaitedRun, AwaitedRunStatus, BlockReason, PoolLimit};
pub use branch::{BranchReason, ValueSummary};
pub use input::InputReason;
pub use lifecycle::{LifecycleReason, UpstreamRun};

keywords! {
    /// An operator's verdict on an `unknown` attempt.
    #[derive(Encode, Decode)]
    pub enum OperatorVerdict as "Verdict" {
        #[n(0)]
        Succeeded,
        #[n(1)]
        Failed,
        /// The work was not performed, so the task runs again.
        #[n(2)]
        Rerun,
    }
}

/// The reason for an alert, or for the state of a run, a task or an attempt. Every string field is data, never Stagger's wording.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum Reason {
    /// Text that is data: a worker reported it, a log entry contained it, or it was read from history or from format 1.
    #[error("{0}")]
    #[n(0)]
    Text(#[n(0)] String),
    #[error("{0}: {1}")]
    #[n(1)]
    InTask(#[n(0)] TaskName, #[cbor(n(1), decode_with = "format::nested::decode")] Box<Reason>),
    #[error("[{0}]: {1}")]
    #[n(2)]
    InItem(#[n(0)] Box<str>, #[cbor(n(1), decode_with = "format::nested::decode")] Box<Reason>),
    #[error("{}[{}]: {reason}", task_and_item.0, task_and_item.1)]
    #[n(3)]
    InTaskItem {
        #[n(0)]
        task_and_item: Box<(TaskName, Box<str>)>,
        #[cbor(n(1), decode_with = "format::nested::decode")]
        reason: Box<Reason>,
    },
    #[error("{failed_count} of {item_count} items failed, first {first_reason}")]
    #[n(4)]
    ItemsFailed {
        #[n(0)]
        failed_count: u32,
        #[n(1)]
        item_count: u32,
        #[cbor(n(2), decode_with = "format::nested::decode")]
        first_reason: Box<Reason>,
    },
    /// A task ended in this state, and has no reason.
    #[error("{0}")]
    #[n(5)]
    TaskEnded(#[n(0)] TaskState),
    #[error("a task in `needs` failed")]
    #[n(6)]
    NeedFailed,
    #[error("a task in `needs` was skipped")]
    #[n(7)]
    NeedSkipped,
    #[error("no task in `needs` failed")]
    #[n(8)]
    NoNeedFailed,
    #[error("{0}")]
    #[n(9)]
    Input(#[n(0)] Box<InputReason>),
    #[error("{0}")]
    #[n(10)]
    Blocked(#[n(0)] Box<BlockReason>),
    #[error("exit code {0}")]
    #[n(11)]
    ExitCode(#[n(0)] i32),
    #[error("killed by signal {0}")]
    #[n(12)]
    Signal(#[n(0)] i32),
    #[error("could not start: {0}")]
    #[n(13)]
    StartFailed(#[n(0)] String),
    #[error("STAGGER_OUTPUT is invalid: {0}")]
    #[n(14)]
    InvalidOutput(#[n(0)] String),
    #[error("timeout after {}", format_duration(*.0))]
    #[n(15)]
    Timeout(#[n(0)] Duration),
    #[error("timeout: not ready after {}", format_duration(*.0))]
    #[n(16)]
    SensorTimeout(#[n(0)] Duration),
    #[error("stopped by the worker")]
    #[n(17)]
    StoppedByWorker,
    /// An exit, and the `cause` in its report.
    #[error("{0}: {1}")]
    #[n(18)]
    WithCause(#[cbor(n(0), decode_with = "format::nested::decode")] Box<Reason>, #[n(1)] Box<str>),
    #[error("cancelled by {actor}")]
    #[n(19)]
    Cancelled {
        #[n(0)]
        actor: String,
    },
    #[error("replaced by {0}")]
    #[n(20)]
    Replaced(#[n(0)] Box<LaunchName>),
    #[error("the job was removed")]
    #[n(21)]
    JobRemoved,
    #[error("dropped: the queue exceeded max_backlog ({max_backlog})")]
    #[n(22)]
    Dropped {
        #[n(0)]
        max_backlog: u32,
    },
    #[error("another attempt of the item succeeded first")]
    #[n(23)]
    Superseded,
    #[error("stopping: {0}")]
    #[n(24)]
    Stopping(#[cbor(n(0), decode_with = "format::nested::decode")] Box<Reason>),
    #[error("worker {worker} was lost")]
    #[n(25)]
    WorkerLost {
        #[n(0)]
        worker: String,
    },
    #[error("interrupted by the worker")]
    #[n(26)]
    Interrupted,
    #[error("the run was open in the restored backup")]
    #[n(27)]
    Restored,
    #[error("the attempt may still be running, but no connected worker can adopt it")]
    #[n(28)]
    Unadoptable,
    #[error("{reason}, after {earlier_loss_count} earlier lost outcomes")]
    #[n(29)]
    RepeatedLoss {
        #[cbor(n(0), decode_with = "format::nested::decode")]
        reason: Box<Reason>,
        #[n(1)]
        earlier_loss_count: u8,
    },
    #[error("outcome lost; check_done is queued: {0}")]
    #[n(30)]
    CheckQueued(#[cbor(n(0), decode_with = "format::nested::decode")] Box<Reason>),
    #[error("outcome lost; running check_done")]
    #[n(31)]
    CheckRunning,
    #[error("outcome lost; check_done found the work done")]
    #[n(32)]
    CheckFoundDone,
    #[error("outcome lost; check_done found the work not done")]
    #[n(33)]
    CheckFoundNotDone,
    #[error("outcome lost; check_done was inconclusive: {0}")]
    #[n(34)]
    CheckInconclusive(#[cbor(n(0), decode_with = "format::nested::decode")] Box<Reason>),
    #[error("outcome lost; check_done did not complete: {0}")]
    #[n(35)]
    CheckIncomplete(#[cbor(n(0), decode_with = "format::nested::decode")] Box<Reason>),
    #[error("outcome lost; resolved by {actor} with verdict {verdict}")]
    #[n(36)]
    Resolved {
        #[n(0)]
        actor: String,
        #[n(1)]
        verdict: OperatorVerdict,
    },
    #[error("outcome lost; closed unresolved because job {job} has more than {limit} unknown runs")]
    #[n(37)]
    TooManyUnknownRuns {
        #[n(0)]
        job: JobName,
        #[n(1)]
        limit: usize,
    },
    #[error("the job has not succeeded within its deadline of {deadline}: {1}", deadline = format_duration(*.0))]
    #[n(38)]
    DeadlineMissed(
        #[n(0)] Duration,
        #[cbor(n(1), decode_with = "format::nested::decode")] Box<Reason>,
    ),
    #[error("the run is {0}")]
    #[n(39)]
    RunOpen(#[n(0)] RunState),
    #[error("the run ended as {0} ({1})")]
    #[n(40)]
    RunEnded(#[n(0)] RunState, #[cbor(n(1), decode_with = "format::nested::decode")] Box<Reason>),
    #[error("the launch was skipped ({0})")]
    #[n(41)]
    LaunchSkipped(#[n(0)] SkipReason),
    #[error("the launch was late")]
    #[n(42)]
    LaunchLate,
    #[error("launching is blocked")]
    #[n(43)]
    LaunchingBlocked,
    #[error("skipped {} beyond max_backlog", format_count(*skipped_count as usize, "time"))]
    #[n(44)]
    BacklogSkipped {
        #[n(0)]
        skipped_count: u64,
    },
    #[error("upstream {0} was skipped")]
    #[n(45)]
    UpstreamSkipped(#[n(0)] Box<RunDependency>),
    #[error("{0}")]
    #[n(70)]
    Marked(#[n(0)] Box<crate::Mark>),
    #[error("{0}")]
    #[n(60)]
    Lifecycle(#[n(0)] Box<LifecycleReason>),
    #[error("{0}")]
    #[n(46)]
    Branch(#[n(0)] Box<BranchReason>),
    #[error("allowed failure: {0}")]
    #[n(47)]
    FailureAllowed(#[cbor(n(0), decode_with = "format::nested::decode")] Box<Reason>),
    #[error("{0}")]
    #[n(90)]
    Alert(#[n(0)] Box<AlertReason>),
}

// Each task and each attempt of an open run has space for a `Reason`.
const _: () = assert!(size_of::<Option<Reason>>() <= 32);

impl Reason {
    /// Truncates the string fields to a total of `max_bytes`, in the order in which they are displayed. Names have their own
    /// length limits, and are unchanged.
    pub fn truncate_data(&mut self, mut max_bytes: usize) {
        self.map_data(&mut |text| {
            let prefix = &text[..text.floor_char_boundary(max_bytes)];
            max_bytes = max_bytes.saturating_sub(text.len());
            prefix.into()
        });
    }

    /// Replaces each string field with the result of `map_text`.
    fn map_data(&mut self, map_text: &mut impl FnMut(&str) -> Box<str>) {
        use Reason::*;
        match self {
            Text(text)
            | StartFailed(text)
            | InvalidOutput(text)
            | Cancelled { actor: text }
            | WorkerLost { worker: text }
            | Resolved { actor: text, .. } => *text = map_text(text).into(),
            Marked(mark) => {
                mark.actor = map_text(&mark.actor).into();
                mark.note = mark.note.as_deref().map(map_text);
            }
            InItem(item, reason) => {
                *item = map_text(item);
                reason.map_data(map_text);
            }
            InTaskItem { task_and_item, reason } => {
                task_and_item.1 = map_text(&task_and_item.1);
                reason.map_data(map_text);
            }
            WithCause(reason, cause) => {
                reason.map_data(map_text);
                *cause = map_text(cause);
            }
            InTask(_, reason)
            | ItemsFailed { first_reason: reason, .. }
            | Stopping(reason)
            | FailureAllowed(reason)
            | RepeatedLoss { reason, .. }
            | CheckQueued(reason)
            | CheckInconclusive(reason)
            | CheckIncomplete(reason)
            | DeadlineMissed(_, reason)
            | RunEnded(_, reason) => reason.map_data(map_text),
            Lifecycle(reason) => reason
                .list_nested_reasons()
                .into_iter()
                .for_each(|reason| reason.map_data(map_text)),
            Blocked(reason) => {
                if let BlockReason::Worker { labels, .. } = &mut **reason {
                    let map_label = |(key, value): (&String, &String)| {
                        (map_text(key).into(), map_text(value).into())
                    };
                    *labels = labels.iter().map(map_label).collect();
                }
            }
            Input(reason) => match &mut **reason {
                InputReason::NoItems { key: text, .. }
                | InputReason::ConditionValueTooLarge { key: text, .. }
                | InputReason::ItemsUnavailable { cause: text, .. } => *text = map_text(text),
                InputReason::KeyCollision { key, other_key, .. } => {
                    (*other_key, *key) = (map_text(other_key), map_text(key))
                }
                InputReason::OutputsTooLarge { .. }
                | InputReason::InputsTooLarge { .. }
                | InputReason::LoadingItems { .. }
                | InputReason::InputsReplaced
                | InputReason::MemoryLimit => {}
            },
            _ => {}
        }
    }
}

/// The default is displayed as an empty string.
impl Default for Reason {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<BlockReason> for Reason {
    fn from(reason: BlockReason) -> Self {
        Self::Blocked(reason.into())
    }
}

impl From<InputReason> for Reason {
    fn from(reason: InputReason) -> Self {
        Self::Input(reason.into())
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Creates the most deeply nested reason that Stagger writes.
    fn create_deepest_reason(item: &str, cause: &str) -> Reason {
        let exit = Reason::WithCause(Reason::ExitCode(1).into(), cause.into());
        let first_reason = Reason::InItem(item.into(), exit.into()).into();
        let task_reason = Reason::ItemsFailed { failed_count: 1, item_count: 2, first_reason };
        let run_reason = Reason::InTask("load".parse().unwrap(), task_reason.into());
        let run_end = Reason::RunEnded(RunState::Failed, run_reason.into());
        Reason::DeadlineMissed(Duration::from_secs(60), run_end.into())
    }

    #[test]
    fn serializes_as_displayed_text() {
        assert_eq!(
            serde_json::to_value(create_deepest_reason("eu", "OOMKilled")).unwrap(),
            "the job has not succeeded within its deadline of 1m: the run ended as failed \
             (load: 1 of 2 items failed, first [eu]: exit code 1: OOMKilled)"
        );
    }

    #[test]
    fn decodes_up_to_twice_the_deepest_nesting() {
        let round_trip =
            |reason: &Reason| format::decode_value::<Reason>(&format::encode_value(reason));
        let reason = (0..6).fold(create_deepest_reason("eu", "OOMKilled"), |reason, _| {
            Reason::Stopping(reason.into())
        });
        assert_eq!(round_trip(&reason).unwrap(), reason);
        assert!(round_trip(&Reason::Stopping(reason.into())).is_err());
    }

    #[test]
    fn truncates_data_to_total_size_at_character_boundary() {
        for (max_bytes, item, cause) in [(6, "eu", "éé"), (5, "eu", "é"), (1, "e", "")] {
            let mut reason = create_deepest_reason("eu", "éé");
            reason.truncate_data(max_bytes);
            assert_eq!(reason, create_deepest_reason(item, cause));
        }
    }
}
