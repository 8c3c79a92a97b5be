//! The lease of an attempt, and the outcome that can still arrive after it expires.

use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::work::{AttemptReport, WorkerId};

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct AttemptLease {
    #[n(0)]
    pub worker: WorkerId,
    #[n(1)]
    pub request_id: u64,
    #[n(2)]
    pub duration: Duration,
    /// Whether the attempt is a probe, which tests whether a pool with a tripped breaker has recovered.
    #[n(3)]
    pub is_probe: bool,
}

/// The outcome of an attempt, as reported by the worker that leased it.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) enum WorkerOutcome {
    #[n(0)]
    Reported(#[n(0)] Box<AttemptReport>),
    #[n(1)]
    NeverStarted,
}

/// The outcome of the `Run` step after its lease has expired. It overrides the result of `check_done`.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) enum LateOutcome {
    #[default]
    #[n(0)]
    NotExpected,
    /// The worker of this expired lease may still reconnect and report the outcome.
    #[n(1)]
    Awaited(#[n(0)] AttemptLease),
    /// The outcome has arrived, and is applied when the cancelled `check_done` command releases the slots.
    #[n(2)]
    Received(#[n(0)] WorkerOutcome),
}

impl LateOutcome {
    pub fn get_expired_lease(&self) -> Option<&AttemptLease> {
        if let Self::Awaited(lease) = self { Some(lease) } else { None }
    }

    pub fn is_received(&self) -> bool {
        matches!(self, Self::Received(_))
    }

    /// Stops waiting for the worker of the expired lease, and returns whether an outcome was awaited.
    pub fn discard_expired_lease(&mut self) -> bool {
        let was_awaited = matches!(self, Self::Awaited(_));
        if was_awaited {
            *self = Self::NotExpected;
        }
        was_awaited
    }
}
