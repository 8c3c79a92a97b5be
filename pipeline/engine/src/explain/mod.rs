//! Builds the wait reason and the remedy for an open run.

mod blockers;
mod explanation;
mod pool;
mod root_cause;
mod run;
mod upstream;
mod worker;

pub(crate) use run::RunExplainer;
pub(crate) use upstream::explain_unmet_dependency;

pub use blockers::{BlockerTarget, RunBlocker};
pub use explanation::{AwaitedTimes, RunExplanation};
