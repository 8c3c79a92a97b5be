//! The phases of an attempt, and the transition function between them.
//!
//! `docs/attempt-states.md` has the diagram, which a test compares with [`get_next_phase`].

use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::{Reason, WaitReason};

use super::lease::AttemptLease;

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames, Encode, Decode)]
pub(crate) enum AttemptPhase {
    /// The initial phase, which the attempt leaves before it is stored.
    #[n(0)]
    Created,
    /// The attempt is a retry that waits until this monotonic time.
    #[n(1)]
    Backoff(#[n(0)] Duration),
    /// The attempt is a sensor's next poll, which waits until this monotonic time.
    #[n(2)]
    AwaitingPoll(#[n(0)] Duration),
    /// The attempt is a retry that waits for a permit from its retry budget.
    #[n(3)]
    Deferred,
    /// The attempt waits until its run is admitted and is below `max_parallel`.
    #[n(4)]
    Gated(#[n(0)] WaitReason),
    /// The attempt is in its pool's queue, with this sequence number for round-robin order between jobs.
    #[n(5)]
    Ready(#[n(0)] u64),
    /// A worker executes the attempt's current step.
    #[n(6)]
    Leased(#[n(0)] AttemptLease),
    /// The attempt has outlived this lease. Its slots stay in use until a worker adopts it.
    #[n(7)]
    Orphaned(#[n(0)] AttemptLease),
    /// The attempt waits for a late report or an operator's verdict, for this reason. It occupies no slots.
    #[n(8)]
    Unknown(#[n(0)] Reason),
    /// The terminal phase, in which the attempt is no longer stored.
    #[n(9)]
    Finished,
}

#[derive(Clone, Debug, strum::IntoStaticStr, strum::VariantNames)]
pub(crate) enum AttemptEvent {
    /// The previous attempt failed, and the retry is due at this monotonic time.
    ScheduleRetry(Duration),
    /// The sensor was not ready, and the next poll is due at this monotonic time.
    SchedulePoll(Duration),
    EndBackoff,
    /// The attempt is due, but its run may not start it, for this reason.
    Gate(WaitReason),
    /// The attempt is due and its run may start it. It gets this queue sequence number.
    Enqueue(u64),
    /// The preceding attempt of the subqueue was leased, so this attempt gets a new queue sequence number.
    Rotate(u64),
    Lease(AttemptLease),
    /// The lease of an adoptable attempt with a claim has expired or was released.
    Orphan,
    Adopt(AttemptLease),
    /// The outcome was lost for this reason, and the engine cannot recover it.
    LoseOutcome(Reason),
    /// The cluster was restored from a backup in which the attempt was open.
    Restore,
    /// The worker's report is recorded as the outcome.
    Report,
    /// The attempt ends without a report from its worker.
    Close,
}

impl AttemptEvent {
    /// Returns whether the event ends the current wait or execution, so that the next phase is timed from zero.
    pub(super) fn resets_phase_timer(&self) -> bool {
        match self {
            Self::ScheduleRetry(_)
            | Self::SchedulePoll(_)
            | Self::EndBackoff
            | Self::Gate(_)
            | Self::Enqueue(_)
            | Self::Lease(_)
            | Self::LoseOutcome(_) => true,
            Self::Rotate(_)
            | Self::Orphan
            | Self::Adopt(_)
            | Self::Restore
            | Self::Report
            | Self::Close => false,
        }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("event {event} is illegal in phase {phase}")]
pub(super) struct IllegalTransitionError {
    phase: &'static str,
    event: &'static str,
}

/// Returns the phase that follows `phase` on `event`.
pub(super) fn get_next_phase(
    phase: &AttemptPhase,
    event: AttemptEvent,
) -> Result<AttemptPhase, IllegalTransitionError> {
    use AttemptEvent as Event;
    use AttemptPhase::*;

    // `Backoff` is absent, because a retry must acquire a permit in `Deferred` first.
    let can_enqueue = matches!(
        phase,
        Created | AwaitingPoll(_) | Deferred | Gated(_) | Ready(_) | Leased(_) | Unknown(_)
    );
    // Besides `Leased`, these are the phases in which an attempt can have an expired lease.
    let may_have_run = matches!(phase, Gated(_) | Ready(_) | Leased(_) | Unknown(_));
    let is_stored = !matches!(phase, Created | Finished);

    Ok(match (phase, event) {
        (Created, Event::ScheduleRetry(until)) => Backoff(until),
        (Created, Event::SchedulePoll(until)) => AwaitingPoll(until),
        (Backoff(_), Event::EndBackoff) => Deferred,
        (_, Event::Gate(wait)) if can_enqueue => Gated(wait),
        (_, Event::Enqueue(sequence)) if can_enqueue => Ready(sequence),
        (Ready(_), Event::Rotate(sequence)) => Ready(sequence),
        (Ready(_), Event::Lease(lease)) => Leased(lease),
        (Leased(lease), Event::Orphan) => Orphaned(lease.clone()),
        (Orphaned(previous_lease), Event::Adopt(lease)) => {
            Leased(AttemptLease { is_probe: previous_lease.is_probe, ..lease })
        }
        (_, Event::LoseOutcome(reason)) if may_have_run => Unknown(reason),
        (_, Event::Report) if may_have_run => Finished,
        (_, Event::Restore) if is_stored => Unknown(Reason::Restored),
        (_, Event::Close) if is_stored => Finished,
        (_, event) => {
            return Err(IllegalTransitionError { phase: phase.into(), event: event.into() });
        }
    })
}

#[cfg(test)]
mod tests;
