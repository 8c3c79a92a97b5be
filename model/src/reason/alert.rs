use std::time::Duration;

use minicbor::{Decode, Encode};

use super::Reason;
use crate::{PoolName, TaskName, format, format_duration};

/// The message of an alert that is not the reason of a run or a task.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum AlertReason {
    #[error("task {task} has not succeeded within its deadline of {}: {cause}", format_duration(*deadline))]
    #[n(0)]
    TaskDeadlineMissed {
        #[n(0)]
        task: TaskName,
        #[n(1)]
        deadline: Duration,
        #[cbor(n(2), decode_with = "format::nested::decode")]
        cause: Box<Reason>,
    },
    #[error("the circuit breaker of pool {0} has opened")]
    #[n(1)]
    BreakerOpened(#[n(0)] PoolName),
    #[error("the run succeeded")]
    #[n(2)]
    RunSucceeded,
    #[error("every failed or late run has succeeded")]
    #[n(3)]
    Recovered,
    #[error("acknowledged by {actor}")]
    #[n(20)]
    Acknowledged {
        #[n(0)]
        actor: String,
    },
}

impl From<AlertReason> for Reason {
    fn from(reason: AlertReason) -> Self {
        Self::Alert(reason.into())
    }
}
