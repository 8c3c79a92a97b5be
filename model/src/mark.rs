//! A result that an operator has assigned to a task or an item, instead of the result of an execution.

use std::fmt;

use minicbor::{Decode, Encode};

use crate::{AttemptState, Reason, TaskState, keywords};

keywords! {
    /// The states in which a task or an item can end by a mark.
    #[derive(Encode, Decode)]
    pub enum MarkState {
        #[n(0)]
        Succeeded,
        #[n(1)]
        Skipped,
        #[n(2)]
        Failed,
    }
}

impl From<MarkState> for TaskState {
    fn from(state: MarkState) -> Self {
        match state {
            MarkState::Succeeded => Self::Succeeded,
            MarkState::Skipped => Self::Skipped,
            MarkState::Failed => Self::Failed,
        }
    }
}

impl From<MarkState> for AttemptState {
    fn from(state: MarkState) -> Self {
        match state {
            MarkState::Succeeded => Self::Succeeded,
            MarkState::Skipped => Self::Skipped,
            MarkState::Failed => Self::Failed,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Mark {
    #[n(0)]
    pub state: MarkState,
    #[n(1)]
    pub actor: String,
    #[n(2)]
    pub note: Option<Box<str>>,
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "marked as {} by {}", self.state, self.actor)?;
        self.note.iter().try_for_each(|note| write!(f, ": {note}"))
    }
}

impl From<Mark> for Reason {
    fn from(mark: Mark) -> Self {
        Self::Marked(mark.into())
    }
}
