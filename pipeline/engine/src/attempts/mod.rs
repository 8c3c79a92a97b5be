//! The open attempts and their state machine. This module references a run only by its `RunId`.

mod attempt;
mod lease;
mod report;
mod selection;
mod state_machine;
mod store;

pub(crate) use attempt::OpenAttempt;
pub(crate) use lease::{AttemptLease, LateOutcome, WorkerOutcome};
pub(crate) use report::{NOT_READY_STATUS, describe_exit, skips_on_sensor_timeout};
pub(crate) use selection::{AttemptSelector, SelectedAttempt};
pub(crate) use state_machine::{AttemptEvent, AttemptPhase};
pub(crate) use store::AttemptStore;
