//! Selects the next attempt to lease to a worker, across all queues: by priority class, then by team, then by `QueueEntry`.

use std::time::Duration;

use imbl::OrdMap;
use stagger_model::work::AttemptKey;
use stagger_model::{PoolName, Team};

use super::attempt::OpenAttempt;
use super::store::AttemptStore;
use crate::pools::{CircuitBreaker, PoolAttemptSelector, PoolStore, QueueEntry};
use crate::worker_matching::{WorkerCapacity, WorkerRequirements};

/// The state that determines which attempt starts next at `now`. `workers` are the connected workers.
#[derive(Clone, Copy)]
pub(crate) struct AttemptSelector<'a> {
    pub attempts: &'a AttemptStore,
    pub pools: &'a PoolStore,
    pub workers: &'a [WorkerCapacity],
    pub now: Duration,
    /// Format 1 did not order teams.
    pub is_format_1_replay: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct SelectedAttempt {
    pub key: AttemptKey,
    pub worker_slots: u32,
    /// Whether several teams have ready attempts that the worker could run.
    pub is_contested: bool,
}

impl<'a> AttemptSelector<'a> {
    /// Returns the selector of the pool `name`, or `None` if no pool limits that queue or the queue is idle.
    pub fn get_pool_selector(self, name: &Option<PoolName>) -> Option<PoolAttemptSelector<'a>> {
        Some(PoolAttemptSelector {
            pool: self.pools.get_pool(name.as_ref()?)?,
            queue: self.attempts.get_queue(name)?,
            workers: self.workers,
            now: self.now,
            is_format_1_replay: self.is_format_1_replay,
        })
    }

    /// Lists the worker requirements of the ready attempts whose pool is not blocked.
    pub fn list_ready_requirements(self) -> impl Iterator<Item = &'a WorkerRequirements> {
        let is_blocked = move |name: &Option<PoolName>| {
            self.get_pool_selector(name)
                .is_some_and(|selector| selector.pool.is_blocked(selector.queue, self.now))
        };
        let heads =
            self.attempts.get_queue_heads().list_teams().flat_map(|(_, heads)| heads.values());
        heads.filter(move |(name, _)| !is_blocked(name)).map(|(_, requirements)| &**requirements)
    }

    /// Selects the first attempt across all queues. If its `worker_slots` exceed `capacity.free_slots`, returns `None` to reserve
    /// the free slots.
    ///
    /// Teams are ordered by the worker slots that they occupy, and then by `lease_sequences`, the sequence number of their last
    /// contested lease. `get_retries` returns the `retries` of an attempt's task.
    pub fn select_next_attempt(
        self,
        capacity: &WorkerCapacity,
        lease_sequences: &OrdMap<Team, u64>,
        get_retries: impl Fn(AttemptKey) -> Option<u32>,
    ) -> Option<SelectedAttempt> {
        if capacity.free_slots == 0 {
            return None;
        }
        let mut teams = Vec::new();
        for (team, heads) in self.attempts.get_queue_heads().list_teams() {
            let mut heads = heads
                .iter()
                .filter(|(_, (_, requirements))| capacity.satisfies_requirements(requirements))
                .peekable();
            if capacity.team.as_ref().is_none_or(|worker_team| worker_team == team)
                && let Some(&(head, _)) = heads.peek()
            {
                teams.push(((head.get_priority_class(), (0, 0)), team, heads));
            }
        }
        let is_contested = teams.len() > 1 && !self.is_format_1_replay;
        if is_contested {
            for ((_, team_rank), team, _) in &mut teams {
                let lease_sequence = lease_sequences.get(*team).copied().unwrap_or(0);
                *team_rank =
                    (self.attempts.count_team_worker_slots(team, capacity), lease_sequence);
            }
            teams.sort_by_key(|&(rank, ..)| rank);
        }

        let get_probe_cost = |breaker: &CircuitBreaker, key| {
            let OpenAttempt { queue_key, item_history, .. } = self.attempts.get_attempt(key)?;
            Some(breaker.get_probe_cost(
                &queue_key.job,
                item_history.failure_count,
                get_retries(key)?,
            ))
        };
        let mut best_candidate = None;
        for ((_, team_rank), team, heads) in teams {
            let get_rank = |entry: QueueEntry| (entry.get_priority_class(), team_rank, entry);
            for (&head, (pool, _)) in heads {
                // No entry of a team sorts before that team's heads.
                if best_candidate.is_some_and(|(best_rank, _)| best_rank <= get_rank(head)) {
                    break;
                }
                let candidate = match self.get_pool_selector(pool) {
                    None => Some((get_rank(head), head)),
                    Some(selector) if selector.is_team_blocked(team, &head) => None,
                    Some(selector) => {
                        selector.select_entry(capacity, get_probe_cost).map(|first| {
                            // If the pool puts another team first, its entry inherits the rank of `head`, which waits for it.
                            let inherits_rank = is_contested && first.team != team;
                            (get_rank(if inherits_rank { head } else { first.entry }), first.entry)
                        })
                    }
                };
                best_candidate = best_candidate.into_iter().chain(candidate).min();
            }
        }
        let (_, QueueEntry { key, worker_slots, .. }) = best_candidate?;
        (worker_slots <= capacity.free_slots).then_some(SelectedAttempt {
            key,
            worker_slots,
            is_contested,
        })
    }

    /// Returns the earliest monotonic time after `now` at which a rate limit or probe interval lets a queued attempt start.
    pub fn find_next_unblock_time(self) -> Option<Duration> {
        let waiting_queues =
            self.attempts.list_queues().filter(|(_, queue)| queue.has_ready_attempts());
        let pools = waiting_queues.filter_map(|(name, _)| self.pools.get_pool(name.as_ref()?));
        pools.flat_map(|pool| pool.list_unblock_times(self.now)).filter(|&at| at > self.now).min()
    }
}
