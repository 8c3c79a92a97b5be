//! The reasons that the engine rejects an operator's command.

use minicbor::{Decode, Encode};
use stagger_model::{Diagnosis, LaunchName, Remedy, RunState};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
#[error("{}", self.diagnose_error())]
pub enum EngineError {
    #[n(0)]
    NotOpen(#[n(0)] LaunchName),
    #[n(1)]
    StillOpen(#[n(0)] LaunchName),
    #[n(2)]
    DownstreamStarted(#[n(0)] LaunchName),
    #[n(3)]
    OutcomeUnknown(#[n(0)] LaunchName),
    #[n(4)]
    NoUnknownAttempt(#[n(0)] LaunchName, #[n(1)] RunState),
    #[n(5)]
    RestoredRunScope(#[n(0)] LaunchName),
}

impl EngineError {
    pub fn diagnose_error(&self) -> Diagnosis {
        let (cause, remedy) = match self {
            Self::NotOpen(launch) => (
                format!("{launch} has no open run: the run has finished or was never launched"),
                Remedy::ListRuns,
            ),
            Self::StillOpen(launch) => (
                format!("cannot rerun {launch}: the run is still open"),
                Remedy::WaitCancelOrResolve,
            ),
            Self::DownstreamStarted(launch) => (
                format!(
                    "cannot rerun: downstream run {launch} has started and would keep stale input"
                ),
                Remedy::WaitForDownstream { launch: launch.clone() },
            ),
            Self::OutcomeUnknown(launch) => (
                format!("cannot cancel {launch}: its state is unknown and no attempt is running"),
                Remedy::UseResolve,
            ),
            Self::NoUnknownAttempt(launch, state) => (
                format!("cannot resolve {launch} (state {state}): no unknown attempt matches"),
                Remedy::ShowRun { launch: launch.clone() },
            ),
            Self::RestoredRunScope(launch) => (
                format!(
                    "cannot resolve a single task of {launch}: any of its tasks may have run after the restored backup"
                ),
                Remedy::ResolveWholeRun,
            ),
        };
        Diagnosis::new(cause, remedy)
    }
}
