//! An open attempt, and the bookkeeping that accompanies each change of its phase.

use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::executor::{ExecutorStatus, ResourceClaim};
use stagger_model::work::{AttemptId, AttemptKey, AttemptStep, WorkerId};
use stagger_model::{AttemptState, Timestamp, WaitReason, format};

use super::lease::{AttemptLease, LateOutcome};
use super::state_machine::{AttemptEvent, AttemptPhase, get_next_phase};
use crate::entry_time::LogEntryTime;
use crate::pools::{QueueKey, RetryPermit};
use crate::worker_matching::WorkerCapacity;

/// One execution of one item. It exists from its creation until its outcome is recorded.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct OpenAttempt {
    #[n(0)]
    pub key: AttemptKey,
    #[cbor(n(1), with = "format::foreign")]
    pub queue_key: Arc<QueueKey>,
    #[n(2)]
    pub slots: u32,
    #[n(3)]
    pub step: AttemptStep,
    /// Only [`Self::apply_event`] assigns this field.
    #[n(4)]
    phase: AttemptPhase,
    /// The monotonic time at which the current wait or execution began. See [`AttemptEvent::resets_phase_timer`].
    #[n(5)]
    pub phase_entered_at: Duration,
    #[n(6)]
    pub longest_wait: (Duration, WaitReason),
    #[n(7)]
    pub deferred_at: Option<Timestamp>,
    #[n(8)]
    pub ready_at: Option<Timestamp>,
    #[n(9)]
    pub started_at: Option<Timestamp>,
    #[cbor(n(10), with = "format::foreign")]
    pub worker: Option<Arc<str>>,
    #[n(11)]
    pub late_outcome: LateOutcome,
    /// The status that the executor last reported for the current step.
    #[n(12)]
    pub executor_status: Option<Box<ExecutorStatus>>,
    /// The permit acquired from the retry budget. It is refunded unless the attempt fails.
    #[n(13)]
    pub permit: Option<RetryPermit>,
    /// Whether starting this attempt creates the first attempt of the task's next item.
    #[n(14)]
    pub enqueues_next_item: bool,
    #[n(15)]
    pub is_retry: bool,
    /// Whether another attempt of the item has succeeded, so that this attempt is being cancelled. The flag persists across phases.
    #[n(16)]
    pub is_superseded: bool,
    #[n(17)]
    pub item_history: ItemRetryState,
}

/// The per-item state that is copied from each attempt to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct ItemRetryState {
    #[n(0)]
    pub last_attempt_number: u32,
    #[n(1)]
    pub failure_count: u32,
    /// The number of times that an outcome of the item was lost.
    #[n(2)]
    pub loss_count: u8,
    #[n(3)]
    pub has_had_speculative_attempt: bool,
    /// The monotonic time at which the sensor's first attempt started.
    #[n(4)]
    pub polling_since: Option<Duration>,
    /// The generation of the task in which the item started.
    #[cbor(n(5), default)]
    pub generation: u32,
}

impl OpenAttempt {
    pub fn new(key: AttemptKey, queue_key: Arc<QueueKey>, slots: u32, now: LogEntryTime) -> Self {
        Self {
            key,
            queue_key,
            slots,
            step: AttemptStep::Run,
            phase: AttemptPhase::Created,
            phase_entered_at: now.monotonic,
            longest_wait: (Duration::ZERO, WaitReason::Worker),
            deferred_at: None,
            ready_at: None,
            started_at: None,
            worker: None,
            late_outcome: LateOutcome::NotExpected,
            executor_status: None,
            permit: None,
            enqueues_next_item: false,
            is_retry: false,
            is_superseded: false,
            item_history: ItemRetryState {
                last_attempt_number: key.number,
                ..ItemRetryState::default()
            },
        }
    }

    /// Creates the next attempt of the same item.
    pub fn create_next_attempt(&self, now: LogEntryTime) -> Self {
        let number = self.item_history.last_attempt_number.saturating_add(1);
        let next_attempt =
            Self::new(AttemptKey { number, ..self.key }, self.queue_key.clone(), self.slots, now);
        Self {
            item_history: ItemRetryState { last_attempt_number: number, ..self.item_history },
            enqueues_next_item: self.enqueues_next_item,
            ..next_attempt
        }
    }

    pub fn get_phase(&self) -> &AttemptPhase {
        &self.phase
    }

    /// Moves the attempt to the phase that follows `event`. The attempt must not be in the store, whose indexes depend on its phase.
    ///
    /// An illegal transition panics in a debug build. A release build ignores the event, because every replica would replay a panic.
    pub fn apply_event(&mut self, event: AttemptEvent, now: LogEntryTime) {
        let resets_phase_timer = event.resets_phase_timer();
        match get_next_phase(&self.phase, event) {
            Ok(next_phase) => {
                if resets_phase_timer {
                    self.reset_phase_timer(now);
                }
                if matches!(next_phase, AttemptPhase::Deferred) {
                    self.deferred_at.get_or_insert(now.wall);
                }
                self.phase = next_phase;
            }
            Err(error) => debug_assert!(false, "attempt {:?}: {error}", self.key),
        }
    }

    fn reset_phase_timer(&mut self, now: LogEntryTime) {
        match self.phase {
            AttemptPhase::Backoff(_) => self.record_wait(WaitReason::Backoff, now),
            AttemptPhase::AwaitingPoll(_) => self.record_wait(WaitReason::Poll, now),
            AttemptPhase::Gated(wait) => self.record_wait(wait, now),
            // Every retry passes through `Deferred`. A retry that gets a permit immediately is not recorded as deferred.
            AttemptPhase::Deferred if now.monotonic == self.phase_entered_at => {
                self.deferred_at = None
            }
            AttemptPhase::Deferred => self.record_wait(WaitReason::RetryBudget, now),
            _ => {}
        }
        self.phase_entered_at = now.monotonic;
    }

    /// Attributes the time spent in the current phase to `wait_reason`, and updates `longest_wait`.
    pub fn record_wait(&mut self, wait_reason: WaitReason, now: LogEntryTime) {
        let wait_duration = now.monotonic.saturating_sub(self.phase_entered_at);
        if wait_duration > self.longest_wait.0 && self.step == AttemptStep::Run {
            self.longest_wait = (wait_duration, wait_reason);
        }
    }

    /// Returns the `state` column of the attempt while it is open.
    pub fn get_state(&self) -> AttemptState {
        match self.get_lease() {
            _ if self.is_unknown() || self.step != AttemptStep::Run => AttemptState::Unknown,
            Some(_) => AttemptState::Running,
            None => AttemptState::Queued,
        }
    }

    /// Returns the lease under which the attempt occupies slots, even if the attempt is orphaned.
    pub fn get_lease(&self) -> Option<&AttemptLease> {
        match &self.phase {
            AttemptPhase::Leased(lease) | AttemptPhase::Orphaned(lease) => Some(lease),
            _ => None,
        }
    }

    pub fn is_adoptable(&self) -> bool {
        self.queue_key.requirements.executor.is_adoptable()
    }

    pub fn get_claim(&self) -> Option<&ResourceClaim> {
        self.executor_status.as_ref()?.claim.as_ref()
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.phase, AttemptPhase::Ready(_))
    }

    pub fn is_orphaned(&self) -> bool {
        matches!(self.phase, AttemptPhase::Orphaned(_))
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.phase, AttemptPhase::Unknown(_))
    }

    /// Returns whether a worker with `capacity` has access to the location of the attempt's claim.
    pub fn can_be_adopted_by(&self, capacity: &WorkerCapacity) -> bool {
        let requirements = &self.queue_key.requirements;
        let location = capacity.capabilities.find_location(&requirements.executor);
        capacity.satisfies_requirements(requirements)
            && location == self.get_claim().map(|claim| &claim.location_id)
    }

    /// Returns whether the attempt is an orphan that none of `workers` can adopt, so that only a verdict can finish it.
    pub fn is_unadoptable_orphan(&self, workers: &[WorkerCapacity]) -> bool {
        self.is_orphaned() && !workers.iter().any(|worker| self.can_be_adopted_by(worker))
    }

    /// Lists the leases for which a report is still accepted: the current lease, and an expired lease whose outcome is awaited.
    pub fn list_reportable_leases(&self) -> impl Iterator<Item = (AttemptId, &AttemptLease)> {
        let create_id = |step| AttemptId { key: self.key, step };
        let current_lease = match &self.phase {
            AttemptPhase::Leased(lease) => Some((create_id(self.step), lease)),
            _ => None,
        };
        let expired_lease =
            self.late_outcome.get_expired_lease().map(|lease| (create_id(AttemptStep::Run), lease));
        current_lease.into_iter().chain(expired_lease)
    }

    /// Returns whether `worker` may send a report or a status for `id`. If the attempt has a claim, `matches_claim` must accept it,
    /// which excludes a message from an earlier lease about another resource.
    pub fn accepts_message(
        &self,
        worker: &WorkerId,
        id: AttemptId,
        matches_claim: impl FnOnce(&ResourceClaim) -> bool,
    ) -> bool {
        self.list_reportable_leases()
            .any(|(leased_id, lease)| leased_id == id && lease.worker == *worker)
            && self.get_claim().is_none_or(matches_claim)
    }
}
