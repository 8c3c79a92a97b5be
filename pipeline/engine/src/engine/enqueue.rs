//! Moves attempts into their pool's queue, through backoff, the retry budget and the run's limits.

use std::time::Duration;

use stagger_model::WaitReason;
use stagger_model::work::AttemptKey;

use super::{DeferredAction, Engine, EngineTimer};
use crate::attempts::{AttemptEvent, AttemptPhase, OpenAttempt};
use crate::pools::{BudgetScope, QueueKey};
use crate::runs::{OpenRun, RunAdmissionState};

impl Engine {
    /// Applies `event` to `attempt`, which is not in the store, and inserts it.
    pub(super) fn store_attempt(&mut self, mut attempt: OpenAttempt, event: AttemptEvent) {
        attempt.apply_event(event, self.now);
        self.attempts.insert_attempt(attempt);
    }

    pub(super) fn allocate_queue_sequence(&mut self) -> u64 {
        self.last_queue_sequence += 1;
        self.last_queue_sequence
    }

    /// Adds `attempt` to its pool's queue, or gates it if `run` is not admitted or is at `max_parallel`.
    pub(super) fn enqueue_attempt(&mut self, run: &OpenRun, mut attempt: OpenAttempt) {
        self.copy_affinity(run, &mut attempt);
        let event = if run.admission != RunAdmissionState::Active {
            AttemptEvent::Gate(WaitReason::Overlap)
        } else if run.get_remaining_parallelism(&self.attempts) == 0 {
            AttemptEvent::Gate(WaitReason::MaxParallel)
        } else {
            attempt.ready_at.get_or_insert(self.now.wall);
            AttemptEvent::Enqueue(self.allocate_queue_sequence())
        };
        self.store_attempt(attempt, event);
    }

    /// Delays the new `attempt` by `duration`. `create_event` receives the monotonic time at which the delay ends.
    pub(super) fn delay_attempt(
        &mut self,
        attempt: OpenAttempt,
        duration: Duration,
        create_event: fn(Duration) -> AttemptEvent,
    ) {
        let until = self.now.monotonic.saturating_add(duration);
        self.timers.insert((until, EngineTimer::Delay(attempt.key)));
        self.store_attempt(attempt, create_event(until));
    }

    pub(super) fn end_delay(&mut self, key: AttemptKey) {
        match self.attempts.get_attempt(key).map(OpenAttempt::get_phase) {
            Some(AttemptPhase::Backoff(_)) => self.update_attempt(key, |engine, _, attempt| {
                let scope = engine.get_budget_scope(&attempt.queue_key);
                engine.deferred_actions.push(DeferredAction::AdmitRetries(scope));
                engine.store_attempt(attempt, AttemptEvent::EndBackoff);
            }),
            Some(AttemptPhase::AwaitingPoll(_)) => self
                .update_attempt(key, |engine, run, attempt| engine.enqueue_attempt(run, attempt)),
            _ => {}
        }
    }

    pub(super) fn get_budget_scope(&self, queue_key: &QueueKey) -> BudgetScope {
        match &queue_key.pool {
            Some(pool) if self.is_format_1_replay => BudgetScope::Pool(pool.clone()),
            _ => queue_key.get_budget_scope(),
        }
    }

    /// Enqueues the deferred retries of `scope` while its budget has permits, and sets a timer for the remaining retries.
    pub(super) fn admit_deferred_retries(&mut self, scope: &BudgetScope) {
        if let BudgetScope::Pool(pool) = scope
            && !self.is_format_1_replay
        {
            let teams = self.attempts.list_deferred_counts(pool);
            let scopes = teams.map(|(team, _)| BudgetScope::PoolTeam(pool.clone(), team.clone()));
            return self.deferred_actions.extend(scopes.map(DeferredAction::AdmitRetries));
        }
        while let Some(retry) =
            self.attempts.find_next_deferred_retry(scope, self.pools.get_last_served_job(scope))
        {
            match self.pools.acquire_permit(scope, &retry.queue_key.job, self.now.monotonic) {
                Ok(permit) => self.update_attempt(retry.key, |engine, run, mut attempt| {
                    attempt.permit = Some(permit);
                    engine.enqueue_attempt(run, attempt);
                }),
                Err(refill_at) => {
                    self.timers.insert((refill_at, EngineTimer::BudgetRefill(scope.clone())));
                    return;
                }
            }
        }
    }

    pub(super) fn release_retry_permit(&mut self, attempt: &mut OpenAttempt) {
        let Some(permit) = attempt.permit.take() else { return };
        let scope = self.get_budget_scope(&attempt.queue_key);
        self.pools.release_permit(&scope, permit);
        self.deferred_actions.push(DeferredAction::AdmitRetries(scope));
    }
}
