//! Leases attempts to workers, and requeues or orphans the attempts that a worker releases.
//!
//! An adoptable attempt continues after its worker is lost. Its executor starts it only after its claim is committed to the log,
//! so an attempt without a claim has not started. An attempt with a claim occupies its slots until a worker reports on that claim.

use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::executor::{ClusterEpoch, ExecutorStatus};
use stagger_model::work::{AttemptAssignment, AttemptId, AttemptKey, AttemptStep, WorkerId};
use stagger_model::{LaunchName, WaitReason, format};

use super::sensor::limit_poll_timeout;
use super::{DeferredAction, Engine};
use crate::attempts::{AttemptEvent, AttemptLease, OpenAttempt, SelectedAttempt, WorkerOutcome};
use crate::pools::LeaseOutcome;
use crate::runs::OpenRun;
use crate::worker_matching::WorkerCapacity;

/// Limits a reply so that, with one more assignment of the maximum size, it fits the default NATS payload limit of 1 MB.
const MAX_REPLY_BYTES: usize = 384 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct LeaseRequest {
    #[n(0)]
    pub worker: WorkerId,
    #[n(1)]
    pub request_id: u64,
    #[n(2)]
    pub capacity: WorkerCapacity,
    #[n(3)]
    pub lease_duration: Duration,
}

/// An attempt that a worker may report on.
pub struct LeasedAttempt<'a> {
    pub id: AttemptId,
    pub request_id: u64,
    /// The lease duration, or `None` if the lease has expired.
    pub lease_duration: Option<Duration>,
    engine: &'a Engine,
    attempt: &'a OpenAttempt,
}

impl LeasedAttempt<'_> {
    fn get_run(&self) -> &OpenRun {
        self.engine
            .runs
            .get_run(self.id.key.run)
            .expect("the run of an open attempt must be in the run store")
    }

    pub fn get_launch(&self) -> &LaunchName {
        &self.get_run().launch
    }

    /// Returns the leader's time at which the attempt's `run` was leased.
    pub fn get_start_time(&self) -> Option<stagger_model::Timestamp> {
        self.attempt.started_at
    }

    pub fn is_cancelled(&self) -> bool {
        self.attempt.is_superseded
            || self.attempt.late_outcome.is_received()
            || self.get_run().get_cancel_reason(self.id.key.task).is_some()
    }

    pub fn get_executor_status(&self) -> Option<&ExecutorStatus> {
        self.attempt.executor_status.as_deref()
    }

    pub fn build_assignment(&self) -> AttemptAssignment {
        self.engine.build_assignment(self.get_run(), self.attempt, self.id.step)
    }
}

impl Engine {
    fn build_assignment(
        &self,
        run: &OpenRun,
        attempt: &OpenAttempt,
        step: AttemptStep,
    ) -> AttemptAssignment {
        let (key, task) = (attempt.key, run.get_task(attempt.key.task));
        AttemptAssignment {
            id: AttemptId { key, step },
            launch: run.launch.clone(),
            interval: run.window.interval,
            task: task.name.clone(),
            item: run.get_item_name(key),
            item_index: run.get_item_index(key),
            run_directory: self.get_run_directory(run, task),
            process: limit_poll_timeout(attempt, task),
            inputs: run.get_progress(key.task).inputs.clone(),
            inputs_file: run.get_progress(key.task).inputs_file.clone(),
            worker_slots: task.get_worker_slots(),
            cluster_epoch: self.cluster_epoch.unwrap_or(ClusterEpoch(0)),
            is_needed: !task.dependents.is_empty(),
            executor_status: attempt.executor_status.as_deref().cloned().unwrap_or_default(),
        }
    }

    /// Lists the workers for which [`Self::list_leased_attempts`] is not empty.
    pub fn list_lease_holders(&self) -> impl Iterator<Item = &WorkerId> {
        self.attempts.list_workers()
    }

    pub fn list_leased_attempts<'a>(
        &'a self,
        worker: &'a WorkerId,
    ) -> impl Iterator<Item = LeasedAttempt<'a>> {
        self.attempts.list_attempts_by_worker(worker).flat_map(move |attempt| {
            attempt.list_reportable_leases().filter(move |(_, lease)| lease.worker == *worker).map(
                move |(id, lease)| {
                    let is_current = attempt.get_lease().is_some() && attempt.step == id.step;
                    LeasedAttempt {
                        id,
                        request_id: lease.request_id,
                        lease_duration: is_current.then_some(lease.duration),
                        engine: self,
                        attempt,
                    }
                },
            )
        })
    }

    /// Returns whether the result of attempt `key` is committed to the log, so that its executor may delete its resources.
    pub fn is_attempt_finished(&self, cluster_epoch: ClusterEpoch, key: AttemptKey) -> bool {
        self.cluster_epoch == Some(cluster_epoch) && self.attempts.get_attempt(key).is_none()
    }

    pub(super) fn lease_attempts(
        &mut self,
        LeaseRequest { worker, request_id, mut capacity, lease_duration: duration }: LeaseRequest,
    ) {
        let lease = AttemptLease { worker: worker.clone(), request_id, duration, is_probe: false };
        capacity.name = Some(worker.name.clone());
        let mut reply_bytes = 0;
        while reply_bytes < MAX_REPLY_BYTES
            && let Some(SelectedAttempt { key, worker_slots, is_contested }) =
                self.select_next_attempt(&capacity)
        {
            self.update_attempt(key, |engine, run, attempt| {
                if !attempt.is_orphaned() && run.get_remaining_parallelism(&engine.attempts) == 0 {
                    return engine.enqueue_attempt(run, attempt);
                }
                reply_bytes +=
                    format::get_encoded_size(&engine.build_assignment(run, &attempt, attempt.step));
                capacity.free_slots -= worker_slots;
                if is_contested {
                    let team = attempt.queue_key.requirements.team.clone();
                    let sequence = engine.allocate_queue_sequence();
                    engine.team_lease_sequences.insert(team, sequence);
                }
                if attempt.is_orphaned() {
                    engine.adopt_attempt(attempt, lease.clone());
                } else {
                    engine.grant_lease(run, attempt, lease.clone());
                    engine.record_placement_lease(run, &worker.name);
                }
            });
        }
        if reply_bytes > 0 {
            self.workers_to_notify.push(worker);
        }
    }

    /// Returns the attempt to lease next to a worker with `capacity`. Orphans precede ready attempts.
    fn select_next_attempt(&self, capacity: &WorkerCapacity) -> Option<SelectedAttempt> {
        if let Some(orphan) = self.attempts.find_adoptable_orphan(capacity) {
            let worker_slots = orphan.queue_key.requirements.worker_slots;
            return Some(SelectedAttempt { key: orphan.key, worker_slots, is_contested: false });
        }
        self.select_ready_attempt(capacity, self.now.monotonic)
    }

    fn grant_lease(
        &mut self,
        run: &mut OpenRun,
        mut attempt: OpenAttempt,
        mut lease: AttemptLease,
    ) {
        let (now, key, queue_key) = (self.now, attempt.key, attempt.queue_key.clone());
        let team = &queue_key.requirements.team;
        let pool = queue_key.pool.as_ref().and_then(|pool| self.pools.get_pool_mut(pool));
        attempt.record_wait(
            pool.as_ref().map_or(WaitReason::Worker, |pool| {
                pool.find_longest_wait_reason(team, attempt.phase_entered_at..now.monotonic)
            }),
            now,
        );
        lease.is_probe =
            pool.is_some_and(|pool| pool.record_start(team, attempt.slots, now.monotonic));
        if attempt.step == AttemptStep::Run {
            run.started_at.get_or_insert(now.wall);
            run.get_progress_mut(key.task).started_at.get_or_insert(now.wall);
            (attempt.started_at, attempt.worker) =
                (Some(now.wall), Some(lease.worker.name.clone()));
        }
        let is_first_attempt = std::mem::take(&mut attempt.enqueues_next_item);
        self.store_attempt(attempt, AttemptEvent::Lease(lease));

        // Round-robin between jobs: assign a new sequence number to the next attempt in this subqueue.
        let next_key = self
            .attempts
            .get_queue(&queue_key.pool)
            .and_then(|queue| queue.find_first_attempt_in_subqueue(&queue_key));
        if let Some(next_attempt) = next_key.and_then(|key| self.attempts.remove_attempt(key)) {
            let sequence = self.allocate_queue_sequence();
            self.store_attempt(next_attempt, AttemptEvent::Rotate(sequence));
        }
        if is_first_attempt {
            let scope = self.get_budget_scope(&queue_key);
            let credited_scope =
                self.pools.credit_first_attempt(scope, run.get_task(key.task).retries);
            self.deferred_actions.extend(credited_scope.map(DeferredAction::AdmitRetries));
            if let Some(next_attempt) = run.create_first_attempt(key.task, queue_key, now) {
                self.enqueue_attempt(run, next_attempt);
            }
        }
        self.schedule_straggler_check(run, key.task);
    }

    fn adopt_attempt(&mut self, mut attempt: OpenAttempt, lease: AttemptLease) {
        if attempt.step == AttemptStep::Run {
            attempt.worker = Some(lease.worker.name.clone());
        }
        self.store_attempt(attempt, AttemptEvent::Adopt(lease));
    }

    pub(super) fn record_executor_status(
        &mut self,
        worker: &WorkerId,
        id: AttemptId,
        status: ExecutorStatus,
    ) {
        let accepts_status = |attempt: &OpenAttempt| {
            attempt.accepts_message(worker, id, |claim| status.claim.as_ref() == Some(claim))
        };
        if self.attempts.get_attempt(id.key).is_some_and(accepts_status)
            && let Some(mut attempt) = self.attempts.remove_attempt(id.key)
        {
            attempt.executor_status = Some(status.into());
            self.attempts.insert_attempt(attempt);
        }
    }

    pub(super) fn release_lease(&mut self, worker: &WorkerId, key: AttemptKey, request_id: u64) {
        let mut leases = self
            .attempts
            .get_attempt(key)
            .into_iter()
            .flat_map(OpenAttempt::list_reportable_leases);
        let released_lease =
            leases.find(|(_, lease)| lease.worker == *worker && lease.request_id == request_id);
        let Some(step) = released_lease.map(|(id, _)| id.step) else { return };
        drop(leases);
        self.update_attempt(key, |engine, run, attempt| match step {
            _ if attempt.is_adoptable() => engine.orphan_attempt(run, attempt),
            _ if attempt.late_outcome.is_received() => engine.apply_worker_outcome(run, attempt),
            AttemptStep::Run => {
                engine.handle_worker_outcome(run, attempt, WorkerOutcome::NeverStarted)
            }
            AttemptStep::CheckDone { .. } => engine.requeue_attempt(run, attempt),
        });
    }

    /// Handles an `attempt` whose worker was lost or released it: orphans it if it has a claim, and requeues it otherwise.
    pub(super) fn orphan_attempt(&mut self, run: &mut OpenRun, mut attempt: OpenAttempt) {
        if attempt.get_claim().is_some() {
            return self.store_attempt(attempt, AttemptEvent::Orphan);
        }
        if attempt.step == AttemptStep::Run {
            (attempt.started_at, attempt.worker) = (None, None);
        }
        attempt.executor_status = None;
        self.requeue_attempt(run, attempt);
    }

    pub(super) fn requeue_attempt(&mut self, run: &mut OpenRun, attempt: OpenAttempt) {
        self.record_lease_end(&attempt, None);
        match run.get_cancel_reason(attempt.key.task).cloned() {
            _ if attempt.is_superseded => self.end_superseded_attempt(run, attempt, None),
            Some(reason) => self.cancel_attempt(run, attempt, &reason),
            None => self.enqueue_attempt(run, attempt),
        }
    }

    /// Updates the pool's wait reason and breaker when the lease of `attempt` ends. `attempt` must be removed from the store.
    pub(super) fn record_lease_end(&mut self, attempt: &OpenAttempt, succeeded: Option<bool>) {
        let (now, queue_key) = (self.now.monotonic, &attempt.queue_key);
        let pool = queue_key.pool.as_ref().and_then(|name| self.pools.get_pool_mut(name));
        let Some((lease, pool)) = attempt.get_lease().zip(pool) else { return };
        let (job, team) = (&queue_key.job, &queue_key.requirements.team);
        if let Some(queue) = self.attempts.get_queue(&queue_key.pool) {
            pool.record_slot_release(queue, team, attempt.slots, now);
        }
        let outcome = LeaseOutcome { job, team, succeeded, was_probe: lease.is_probe };
        pool.record_outcome(outcome, self.is_format_1_replay, now);
        if let Some(name) = &queue_key.pool {
            self.record_breaker_transitions(name, super::pool_events::BreakerTrigger::Outcome);
        }
    }
}
