//! The rules that decide whether a task runs, and whether its failure counts. The engine, reruns and forecasts share them.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::executor::ExecutorSpec;
use crate::{BranchReason, Pipeline, Reason, RunCondition, TaskSpec, TaskState, ValueSummary};

/// The task keys `if`, `skip_exit_codes`, `allow_failure` and `max_failed_items`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct BranchingSpec {
    /// The task is skipped unless all of them hold.
    #[n(0)]
    pub conditions: Vec<ValueCondition>,
    #[n(1)]
    pub skip_exit_codes: Vec<i32>,
    #[n(2)]
    pub allow_failure: bool,
    #[n(3)]
    pub max_failed_items: FailedItemLimit,
}

static DEFAULT_BRANCHING: BranchingSpec = BranchingSpec {
    conditions: Vec::new(),
    skip_exit_codes: Vec::new(),
    allow_failure: false,
    max_failed_items: FailedItemLimit::Count(0),
};

impl TaskSpec {
    pub fn get_branching(&self) -> &BranchingSpec {
        self.branching.as_deref().unwrap_or(&DEFAULT_BRANCHING)
    }

    /// Calls `update`, and stores the result only if it differs from the default, so that equivalent tasks are equal.
    pub fn update_branching(&mut self, update: impl FnOnce(&mut BranchingSpec)) {
        let mut branching = self.branching.take().unwrap_or_default();
        update(&mut branching);
        self.branching = Some(branching).filter(|branching| **branching != DEFAULT_BRANCHING);
    }

    /// Returns whether the task has no command, and so succeeds without an attempt.
    pub fn is_join(&self) -> bool {
        self.process.run.is_empty() && self.process.executor == ExecutorSpec::Process
    }

    /// Returns `state` as the task's dependents, its run and other jobs treat it.
    pub fn get_effective_state(&self, state: TaskState) -> TaskState {
        match state {
            TaskState::Failed if self.get_branching().allow_failure => TaskState::Succeeded,
            _ => state,
        }
    }

    /// Returns the final state and reason of the task if its `when` does not hold for `need_states`, the effective final
    /// states of its `needs`. `docs/pipelines.md` has the table, which a test compares with the engine.
    pub fn evaluate_when(
        &self,
        need_states: impl IntoIterator<Item = TaskState>,
    ) -> Option<(TaskState, Reason)> {
        use RunCondition::*;
        use TaskState::{Skipped, Succeeded, UpstreamFailed};

        let (mut has_success, mut has_skip, mut has_failure) = (false, false, false);
        for state in need_states {
            match state {
                Succeeded => has_success = true,
                Skipped => has_skip = true,
                _ => has_failure = true,
            }
        }
        Some(match self.when {
            AnySuccess if has_success => return None,
            Success | NoneFailed | NoneFailedMinOneSuccess | AnySuccess if has_failure => {
                (UpstreamFailed, Reason::NeedFailed)
            }
            Success | NoneSkipped if has_skip => (Skipped, Reason::NeedSkipped),
            NoneFailedMinOneSuccess | AnySuccess if has_skip && !has_success => {
                (Skipped, BranchReason::AllNeedsSkipped.into())
            }
            Failure | AllFailed if !has_failure => (Skipped, Reason::NoNeedFailed),
            AllFailed if has_success || has_skip => (Skipped, BranchReason::NeedNotFailed.into()),
            AllSkipped if has_success || has_failure || !has_skip => {
                (Skipped, BranchReason::NeedNotSkipped.into())
            }
            _ => return None,
        })
    }

    /// Iterates over the task index and the key of each output that `if` reads.
    pub fn iter_condition_outputs(&self) -> impl Iterator<Item = (u32, &str)> {
        let conditions = self.get_branching().conditions.iter();
        conditions.filter_map(|condition| Some((condition.task?, &*condition.key)))
    }
}

/// One entry of `if`: an output or a parameter, and the values that it may have.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct ValueCondition {
    /// The index of the ancestor whose output has `key`, or `None` if `key` is the name of a parameter.
    #[n(0)]
    pub task: Option<u32>,
    #[n(1)]
    pub key: Box<str>,
    /// Normalized and sorted.
    #[n(2)]
    values: Box<[Box<str>]>,
}

impl ValueCondition {
    /// The name that precedes a parameter in `if`, as a task's name precedes an output key.
    pub const PARAMS_PREFIX: &str = "params";

    pub fn new(
        task: Option<u32>,
        key: &str,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let mut values: Vec<Box<str>> =
            values.into_iter().map(|value| normalize_value(value.as_ref()).into()).collect();
        values.sort_unstable();
        values.dedup();
        Self { task, key: key.into(), values: values.into() }
    }

    pub fn get_values(&self) -> &[Box<str>] {
        &self.values
    }

    /// Returns the reason to skip the task, unless one of `actual_values` is accepted. The condition belongs to `pipeline`.
    pub fn find_mismatch(
        &self,
        pipeline: &Pipeline,
        actual_values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Option<Reason> {
        let mut actual: Option<ValueSummary> = None;
        for actual_value in actual_values {
            let actual_value = normalize_value(actual_value.as_ref());
            if self.values.binary_search_by(|value| (**value).cmp(actual_value)).is_ok() {
                return None;
            }
            match &mut actual {
                Some(summary) => summary.other_count += 1,
                None => actual = Some(ValueSummary::new(actual_value, 0)),
            }
        }
        let source = self
            .task
            .map_or(Self::PARAMS_PREFIX, |index| pipeline.tasks[index as usize].name.as_str());
        let (first_value, other_values) = self.values.split_first()?;
        let expected = ValueSummary::new(first_value, other_values.len() as u32);
        Some(BranchReason::from_mismatch(source, &self.key, expected, actual).into())
    }
}

/// Removes surrounding whitespace, and converts a boolean to lower case, because Python prints `True`.
fn normalize_value(value: &str) -> &str {
    let value = value.trim();
    ["true", "false"].into_iter().find(|name| name.eq_ignore_ascii_case(value)).unwrap_or(value)
}

/// The number of a task's items that may fail without failing the task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub enum FailedItemLimit {
    #[n(0)]
    Count(#[n(0)] u32),
    /// Hundredths of a percent of all items.
    #[n(1)]
    BasisPoints(#[n(0)] u32),
}

impl Default for FailedItemLimit {
    fn default() -> Self {
        DEFAULT_BRANCHING.max_failed_items
    }
}

impl FailedItemLimit {
    const MAX_BASIS_POINTS: u32 = 10_000;

    /// Returns how many of `item_count` items may fail. A percentage is rounded down.
    pub fn compute_count(self, item_count: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::BasisPoints(points) => {
                (u64::from(item_count) * u64::from(points) / u64::from(Self::MAX_BASIS_POINTS))
                    as u32
            }
        }
    }
}

impl FromStr for FailedItemLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse_percentage = |percentage: &str| {
            let (integer, fraction) = percentage.split_once('.').unwrap_or((percentage, ""));
            let points = format!("{integer}{fraction:0<2}").parse().ok()?;
            (!integer.is_empty() && fraction.len() <= 2 && points <= Self::MAX_BASIS_POINTS)
                .then_some(if points == 0 { Self::default() } else { Self::BasisPoints(points) })
        };
        match text.strip_suffix('%') {
            Some(percentage) => parse_percentage(percentage.trim_end()),
            None => text.parse().ok().map(Self::Count),
        }
        .ok_or("expected a count, such as 3, or a percentage of at most 100% with up to two decimals, such as 0.5%")
    }
}

impl fmt::Display for FailedItemLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Count(count) => write!(f, "{count}"),
            Self::BasisPoints(points) => write!(f, "{}%", f64::from(points) / 100.0),
        }
    }
}
