use minicbor::{Decode, Encode};

use super::Reason;
use crate::text::format_count;

/// Fits a typical name or value, and keeps the reason small, because each skipped task of an open run stores one.
const MAX_TEXT_BYTES: usize = 100;

/// The reason that a task is skipped, or succeeds without an attempt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum BranchReason {
    #[error("the task has no command, and only joins other tasks")]
    #[n(0)]
    Join,
    #[error("every task in `needs` was skipped")]
    #[n(1)]
    AllNeedsSkipped,
    #[error("a task in `needs` did not fail")]
    #[n(2)]
    NeedNotFailed,
    #[error("a task in `needs` was not skipped")]
    #[n(3)]
    NeedNotSkipped,
    #[error(
        "`if` requires {name} to be {}, but it {}",
        expected.format_values("or"),
        actual.as_ref().map_or_else(|| "has no value".into(), |actual| format!("is {}", actual.format_values("and")))
    )]
    #[n(4)]
    ValueMismatch {
        /// `TASK.KEY` or `params.NAME`.
        #[n(0)]
        name: Box<str>,
        #[n(1)]
        expected: ValueSummary,
        #[n(2)]
        actual: Option<ValueSummary>,
    },
    #[error("exit code {0} is in `skip_exit_codes`")]
    #[n(5)]
    SkipExitCode(#[n(0)] i32),
    #[error("every item was skipped")]
    #[n(6)]
    AllItemsSkipped,
}

impl BranchReason {
    pub(crate) fn from_mismatch(
        source: &str,
        key: &str,
        expected: ValueSummary,
        actual: Option<ValueSummary>,
    ) -> Self {
        let name = format!("{source}.{}", abbreviate_text(key)).into();
        Self::ValueMismatch { name, expected, actual }
    }
}

impl From<BranchReason> for Reason {
    fn from(reason: BranchReason) -> Self {
        Self::Branch(reason.into())
    }
}

/// The first value of a list, and the number of other values.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ValueSummary {
    #[n(0)]
    first_value: Box<str>,
    #[n(1)]
    pub(crate) other_count: u32,
}

impl ValueSummary {
    pub(crate) fn new(first_value: &str, other_count: u32) -> Self {
        Self { first_value: abbreviate_text(first_value), other_count }
    }

    fn format_values(&self, conjunction: &str) -> String {
        let first_value = match &*self.first_value {
            "" => "empty".into(),
            value => format!("`{value}`"),
        };
        match self.other_count as usize {
            0 => first_value,
            count => format!("{first_value} {conjunction} {}", format_count(count, "other value")),
        }
    }
}

fn abbreviate_text(text: &str) -> Box<str> {
    match text.len() {
        ..=MAX_TEXT_BYTES => text.into(),
        _ => format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]).into(),
    }
}
