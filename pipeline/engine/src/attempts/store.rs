//! Stores the open attempts and maintains their secondary indexes.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use minicbor::encode::Write;
use minicbor::{Decode, Decoder, Encode, Encoder};
use stagger_model::executor::ResourceId;
use stagger_model::format::foreign::encode_items;
use stagger_model::format::{DecodeResult, EncodeResult};
use stagger_model::work::{AttemptKey, RunId, WorkerId};
use stagger_model::{JobName, PoolName, Team};

use super::attempt::OpenAttempt;
use super::state_machine::AttemptPhase;
use crate::indexing::{
    MAX_ATTEMPT_KEY, MIN_ATTEMPT_KEY, adjust_count, adjust_nested_count, set_membership,
};
use crate::pools::{BudgetScope, PoolQueue, QueueHeads, QueueKey};
use crate::worker_matching::{WorkerCapacity, WorkerRequirements};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AttemptStore {
    by_key: OrdMap<AttemptKey, Arc<OpenAttempt>>,
    by_worker: OrdSet<(WorkerId, AttemptKey)>,
    /// The orphaned attempts, keyed by worker requirements and by the location of their claim.
    orphans: OrdSet<(Arc<WorkerRequirements>, ResourceId, AttemptKey)>,
    /// In `gated` and `deferred`, `None` is never stored. It is the lower bound of range queries.
    gated: OrdSet<(RunId, Option<Arc<QueueKey>>, AttemptKey)>,
    deferred: OrdSet<(BudgetScope, Option<JobName>, AttemptKey)>,
    deferred_counts: OrdMap<PoolName, OrdMap<Team, u32>>,
    backoff_counts: OrdMap<PoolName, u32>,
    /// The number of leased attempts of each run. `live_counts` counts each run's attempts that are not in the `Unknown` phase.
    leased_counts: OrdMap<RunId, u32>,
    live_counts: OrdMap<RunId, u32>,
    /// The queue of each pool. Attempts without a pool share the queue with key `None`.
    queues: OrdMap<Option<PoolName>, PoolQueue>,
    heads: QueueHeads,
    /// The worker slots that each team's leased attempts occupy, by their requirements.
    worker_slots_by_team: OrdMap<Team, OrdMap<Arc<WorkerRequirements>, u32>>,
}

impl AttemptStore {
    pub fn insert_attempt(&mut self, attempt: OpenAttempt) {
        self.update_indexes(&attempt, true);
        self.by_key.insert(attempt.key, Arc::new(attempt));
    }

    pub fn remove_attempt(&mut self, key: AttemptKey) -> Option<OpenAttempt> {
        let attempt = Arc::unwrap_or_clone(self.by_key.remove(&key)?);
        self.update_indexes(&attempt, false);
        Some(attempt)
    }

    fn update_indexes(&mut self, attempt: &OpenAttempt, is_present: bool) {
        let OpenAttempt { key, queue_key, .. } = attempt;
        let (requirements, team) = (&queue_key.requirements, &queue_key.requirements.team);
        match *attempt.get_phase() {
            AttemptPhase::Gated(_) => set_membership(
                &mut self.gated,
                (key.run, Some(queue_key.clone()), *key),
                is_present,
            ),
            AttemptPhase::Deferred => {
                set_membership(
                    &mut self.deferred,
                    (queue_key.get_budget_scope(), Some(queue_key.job.clone()), *key),
                    is_present,
                );
                if let Some(pool) = &queue_key.pool {
                    adjust_nested_count(&mut self.deferred_counts, (pool, team), 1, is_present);
                }
            }
            AttemptPhase::Ready(sequence) => self.update_queue(&queue_key.pool, |queue, heads| {
                queue.update_ready_attempt(
                    queue_key,
                    *key,
                    (sequence, attempt.slots),
                    is_present,
                    heads,
                )
            }),
            AttemptPhase::Leased(_) | AttemptPhase::Orphaned(_) => {
                self.update_queue(&queue_key.pool, |queue, heads| {
                    queue.update_slots_in_use(queue_key, attempt.slots, is_present, heads)
                });
                adjust_count(&mut self.leased_counts, &key.run, 1, is_present);
                adjust_nested_count(
                    &mut self.worker_slots_by_team,
                    (team, requirements),
                    requirements.worker_slots,
                    is_present,
                );
            }
            AttemptPhase::Backoff(_) => {
                if let Some(pool) = &queue_key.pool {
                    adjust_count(&mut self.backoff_counts, pool, 1, is_present);
                }
            }
            AttemptPhase::Created
            | AttemptPhase::AwaitingPoll(_)
            | AttemptPhase::Unknown(_)
            | AttemptPhase::Finished => {}
        }
        if let Some(claim) = attempt.get_claim().filter(|_| attempt.is_orphaned()) {
            set_membership(
                &mut self.orphans,
                (queue_key.requirements.clone(), claim.location_id.clone(), *key),
                is_present,
            );
        }
        if !attempt.is_unknown() {
            adjust_count(&mut self.live_counts, &key.run, 1, is_present);
        }
        for (_, lease) in attempt.list_reportable_leases() {
            set_membership(&mut self.by_worker, (lease.worker.clone(), *key), is_present);
        }
    }

    /// Counts the worker slots that `team` occupies with attempts that a worker with `capacity` could run.
    pub fn count_team_worker_slots(&self, team: &Team, capacity: &WorkerCapacity) -> u64 {
        let slots = self.worker_slots_by_team.get(team).into_iter().flatten();
        slots
            .filter(|(requirements, _)| capacity.satisfies_requirements(requirements))
            .map(|(_, &slots)| u64::from(slots))
            .sum()
    }

    fn update_queue(
        &mut self,
        pool: &Option<PoolName>,
        update: impl FnOnce(&mut PoolQueue, &mut QueueHeads),
    ) {
        let queue = self.queues.entry(pool.clone()).or_default();
        update(queue, &mut self.heads);
        if queue.is_idle() {
            self.queues.remove(pool);
        }
    }

    pub fn get_attempt(&self, key: AttemptKey) -> Option<&OpenAttempt> {
        self.by_key.get(&key).map(AsRef::as_ref)
    }

    fn list_attempts_in_range(
        &self,
        first: AttemptKey,
        last: AttemptKey,
    ) -> impl Iterator<Item = &OpenAttempt> {
        self.by_key.range(first..=last).map(|(_, attempt)| &**attempt)
    }

    pub fn list_attempts_by_run(&self, run: RunId) -> impl Iterator<Item = &OpenAttempt> {
        self.list_attempts_in_range(
            AttemptKey { run, ..MIN_ATTEMPT_KEY },
            AttemptKey { run, ..MAX_ATTEMPT_KEY },
        )
    }

    pub fn list_attempts_by_task(
        &self,
        run: RunId,
        task: u32,
    ) -> impl Iterator<Item = &OpenAttempt> {
        self.list_attempts_in_range(
            AttemptKey { run, task, ..MIN_ATTEMPT_KEY },
            AttemptKey { run, task, ..MAX_ATTEMPT_KEY },
        )
    }

    pub fn list_matching_keys(
        &self,
        run: RunId,
        predicate: impl Fn(&OpenAttempt) -> bool,
    ) -> Vec<AttemptKey> {
        self.list_attempts_by_run(run)
            .filter(|attempt| predicate(attempt))
            .map(|attempt| attempt.key)
            .collect()
    }

    /// Lists the attempts of `run` that a verdict can finish, given the connected `workers`.
    pub fn list_unresolved_keys<'a>(
        &'a self,
        run: RunId,
        workers: &'a [WorkerCapacity],
    ) -> impl Iterator<Item = AttemptKey> {
        let attempts = self
            .list_attempts_by_run(run)
            .filter(move |attempt| attempt.is_unknown() || attempt.is_unadoptable_orphan(workers));
        attempts.map(|attempt| attempt.key)
    }

    /// Lists the first key of [`Self::list_unresolved_keys`] for each item. An item has two keys during speculative execution.
    pub fn list_unresolved_items<'a>(
        &'a self,
        run: RunId,
        workers: &'a [WorkerCapacity],
    ) -> impl Iterator<Item = AttemptKey> {
        let mut previous_item = None;
        self.list_unresolved_keys(run, workers).filter(move |key| {
            let item = (key.task, key.item);
            previous_item.replace(item) != Some(item)
        })
    }

    /// Returns the other open attempt of the item of `key`, which exists only during speculative execution.
    pub fn find_sibling_attempt(&self, key: AttemptKey) -> Option<AttemptKey> {
        let item_attempts = self.list_attempts_in_range(
            AttemptKey { number: 0, ..key },
            AttemptKey { number: u32::MAX, ..key },
        );
        item_attempts.map(|attempt| attempt.key).find(|&other_key| other_key != key)
    }

    pub fn count_leased_attempts(&self, run: RunId) -> u32 {
        self.leased_counts.get(&run).copied().unwrap_or(0)
    }

    pub fn has_live_attempts(&self, run: RunId) -> bool {
        self.live_counts.contains_key(&run)
    }

    /// Lists the first `limit` gated attempts of `run` for each queue key, so that a full pool cannot leave another pool idle.
    pub fn list_gated_keys(&self, run: RunId, limit: usize) -> Vec<AttemptKey> {
        let (mut keys, mut queue_key) = (Vec::new(), None);
        loop {
            let mut entries = self
                .gated
                .range((Excluded((run, queue_key, MAX_ATTEMPT_KEY)), Unbounded))
                .peekable();
            let Some((_, next_queue_key, _)) =
                entries.peek().copied().filter(|(entry_run, ..)| *entry_run == run)
            else {
                return keys;
            };
            keys.extend(
                entries
                    .take_while(|(entry_run, other_key, _)| {
                        *entry_run == run && other_key == next_queue_key
                    })
                    .take(limit)
                    .map(|entry| entry.2),
            );
            queue_key = next_queue_key.clone();
        }
    }

    /// Lists the teams that have deferred retries in `pool`, each with the number of those retries.
    pub fn list_deferred_counts(
        &self,
        pool: &PoolName,
    ) -> impl Iterator<Item = (&Team, u32)> + use<'_> {
        self.deferred_counts.get(pool).into_iter().flatten().map(|(team, &count)| (team, count))
    }

    fn list_deferred_keys(&self, scope: BudgetScope) -> impl Iterator<Item = AttemptKey> {
        let entries = self.deferred.range((scope.clone(), None, MIN_ATTEMPT_KEY)..);
        entries.map_while(move |(entry_scope, _, key)| (*entry_scope == scope).then_some(*key))
    }

    /// Lists the ready, deferred and leased attempts of `pool`. Of the other attempts, it visits only those of runs that have a lease.
    pub fn list_attempts_by_pool(&self, pool: &PoolName) -> impl Iterator<Item = &OpenAttempt> {
        let queue = self.get_queue(&Some(pool.clone()));
        let ready_keys = queue.into_iter().flat_map(PoolQueue::list_ready_attempts);
        let deferred_keys = self.list_deferred_counts(pool).flat_map(move |(team, _)| {
            self.list_deferred_keys(BudgetScope::PoolTeam(pool.clone(), team.clone()))
        });
        let has_leases = queue.is_some_and(|queue| queue.slots_in_use > 0);
        let leased_attempts = (self.leased_counts.keys().take_while(move |_| has_leases))
            .flat_map(|&run| self.list_attempts_by_run(run))
            .filter(move |attempt| {
                attempt.get_lease().is_some() && attempt.queue_key.pool.as_ref() == Some(pool)
            });
        let keys = ready_keys.map(|(_, key)| key).chain(deferred_keys);
        keys.filter_map(|key| self.get_attempt(key)).chain(leased_attempts)
    }

    /// Estimates how many attempts [`Self::list_attempts_by_pool`] visits, without visiting them.
    pub fn estimate_pool_scan_length(&self, pool: &PoolName) -> usize {
        let queue_length = self.get_queue(&Some(pool.clone())).map_or(0, |queue| {
            let run_count = if queue.slots_in_use > 0 { self.leased_counts.len() } else { 0 };
            queue.count_ready_attempts() + run_count
        });
        queue_length + self.count_deferred_attempts(pool)
    }

    pub fn count_backoff_attempts(&self, pool: &PoolName) -> u32 {
        self.backoff_counts.get(pool).copied().unwrap_or(0)
    }

    pub fn count_deferred_attempts(&self, pool: &PoolName) -> usize {
        self.list_deferred_counts(pool).map(|(_, count)| count as usize).sum()
    }

    /// Returns the deferred retry of `scope` that follows `last_served_job` in round-robin order.
    pub fn find_next_deferred_retry(
        &self,
        scope: &BudgetScope,
        last_served_job: Option<&JobName>,
    ) -> Option<&OpenAttempt> {
        if let BudgetScope::Pool(pool) = scope {
            let retries = self.list_deferred_counts(pool).filter_map(|(team, _)| {
                let team_scope = BudgetScope::PoolTeam(pool.clone(), team.clone());
                self.find_next_deferred_retry(&team_scope, last_served_job)
            });
            return retries.min_by_key(|&retry| {
                let job = &retry.queue_key.job;
                (Some(job) <= last_served_job, job)
            });
        }
        let find_first_retry_after = |job: Option<JobName>| {
            let start = Excluded((scope.clone(), job, MAX_ATTEMPT_KEY));
            let (entry_scope, _, key) = self.deferred.range((start, Unbounded)).next()?;
            self.get_attempt(*key).filter(|_| entry_scope == scope)
        };
        find_first_retry_after(last_served_job.cloned()).or_else(|| find_first_retry_after(None))
    }

    pub fn list_queues(&self) -> impl Iterator<Item = (&Option<PoolName>, &PoolQueue)> {
        self.queues.iter()
    }

    pub fn get_queue_heads(&self) -> &QueueHeads {
        &self.heads
    }

    pub fn get_queue(&self, pool: &Option<PoolName>) -> Option<&PoolQueue> {
        self.queues.get(pool)
    }

    /// Lists the attempts for which `worker` has a current or an expired lease.
    pub fn list_attempts_by_worker(
        &self,
        worker: &WorkerId,
    ) -> impl Iterator<Item = &OpenAttempt> + use<'_> {
        let keys = self
            .by_worker
            .range((worker.clone(), MIN_ATTEMPT_KEY)..=(worker.clone(), MAX_ATTEMPT_KEY));
        keys.filter_map(|&(_, key)| self.get_attempt(key))
    }

    /// Lists the first orphaned attempt for each combination of worker requirements and claim location.
    fn list_first_orphans(&self) -> impl Iterator<Item = &OpenAttempt> {
        let first_entries =
            std::iter::successors(self.orphans.get_min(), |(requirements, location, _)| {
                self.orphans
                    .range((requirements.clone(), location.clone(), MAX_ATTEMPT_KEY)..)
                    .next()
            });
        first_entries.filter_map(|&(_, _, key)| self.get_attempt(key))
    }

    /// Returns an orphaned attempt that a worker with `capacity` can adopt, and has enough free slots for.
    pub fn find_adoptable_orphan(&self, capacity: &WorkerCapacity) -> Option<&OpenAttempt> {
        self.list_first_orphans().find(|orphan| {
            orphan.can_be_adopted_by(capacity)
                && orphan.queue_key.requirements.worker_slots <= capacity.free_slots
        })
    }

    pub fn list_workers(&self) -> impl Iterator<Item = &WorkerId> {
        let find_next_worker = |worker: &&WorkerId| {
            Some(&self.by_worker.range(((*worker).clone(), MAX_ATTEMPT_KEY)..).next()?.0)
        };
        std::iter::successors(self.by_worker.get_min().map(|key| &key.0), find_next_worker)
    }
}

impl<C> Encode<C> for AttemptStore {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W> {
        encode_items(self.by_key.values().map(Arc::as_ref), encoder, context)
    }
}

impl<C> Decode<'_, C> for AttemptStore {
    fn decode(decoder: &mut Decoder, context: &mut C) -> DecodeResult<Self> {
        let mut store = Self::default();
        for attempt in decoder.array_iter_with(context)? {
            store.insert_attempt(attempt?);
        }
        Ok(store)
    }
}
