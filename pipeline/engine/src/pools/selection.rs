//! Selects the entry of one pool's queue that starts next: by priority class, then by team share, then by `QueueEntry`.

use std::collections::BTreeSet;
use std::time::Duration;

use stagger_model::Team;
use stagger_model::work::AttemptKey;

use super::breaker::CircuitBreaker;
use super::pool::ResourcePool;
use super::queue::PoolQueue;
use super::queue_heads::QueueEntry;
use super::queue_key::PriorityClass;
use crate::worker_matching::{WorkerCapacity, WorkerRequirements};

/// The number of entries at the front of a tripped pool's queue that are considered for a probe.
const MAX_PROBE_CANDIDATES: usize = 32;

/// A pool with its queue. No slots are reserved for an entry that matches none of `workers`, the connected workers.
#[derive(Clone, Copy)]
pub(crate) struct PoolAttemptSelector<'a> {
    pub pool: &'a ResourcePool,
    pub queue: &'a PoolQueue,
    pub workers: &'a [WorkerCapacity],
    pub now: Duration,
    /// Format 1 did not order teams.
    pub is_format_1_replay: bool,
}

/// An entry with its position in the pool's order. The smallest candidate starts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PoolCandidate<'a> {
    priority_class: PriorityClass,
    team_rank: (u64, u64),
    pub entry: QueueEntry,
    pub team: &'a Team,
}

impl<'a> PoolAttemptSelector<'a> {
    /// Returns the pool slots that the head of the queue requires. No entry starts before the head, unless no worker matches it.
    pub fn get_reserved_slots(self) -> u32 {
        let get_head_slots = |is_eligible: &dyn Fn(&WorkerRequirements) -> bool| {
            self.list_candidates(1, is_eligible).min().map_or(1, |head| head.entry.slots)
        };
        match get_head_slots(&|_| true) {
            1 => 1,
            _ => get_head_slots(&|requirements| requirements.has_matching_worker(self.workers)),
        }
    }

    /// Returns whether `per_team` or the breaker of `team` blocks `entry`.
    pub fn is_team_blocked(self, team: &Team, entry: &QueueEntry) -> bool {
        self.pool.get_team_wait_reason(self.queue, team, entry.slots, self.now).is_some()
    }

    /// Lists the blocked teams, judged by their first entry that a worker matches. Their later entries must not start before it.
    fn list_blocked_teams(self) -> BTreeSet<&'a Team> {
        let list_heads = || {
            self.queue.list_entry_groups().filter_map(|(requirements, entries)| {
                Some((&requirements.team, entries.get_min()?, requirements))
            })
        };
        if !list_heads().any(|(team, head, _)| self.is_team_blocked(team, head)) {
            return BTreeSet::new();
        }
        let mut heads: Vec<_> = list_heads()
            .filter(|(.., requirements)| requirements.has_matching_worker(self.workers))
            .collect();
        heads.sort_unstable();
        heads.dedup_by_key(|(team, ..)| *team);
        heads.retain(|(team, head, _)| self.is_team_blocked(team, head));
        heads.into_iter().map(|(team, ..)| team).collect()
    }

    /// Lists the first `depth` entries for each set of requirements that `is_eligible` accepts, within the limits of its team.
    fn list_candidates(
        self,
        depth: usize,
        is_eligible: impl Fn(&WorkerRequirements) -> bool,
    ) -> impl Iterator<Item = PoolCandidate<'a>> {
        let blocked_teams = self.list_blocked_teams();
        let entry_groups = self.queue.list_entry_groups().filter(move |(requirements, _)| {
            is_eligible(requirements) && !blocked_teams.contains(&requirements.team)
        });
        entry_groups.flat_map(move |(WorkerRequirements { team, .. }, entries)| {
            let team_rank = match self.is_format_1_replay {
                true => (0, 0),
                false => self.pool.get_team_rank(self.queue, team, self.now),
            };
            let entries = entries
                .iter()
                .take(depth)
                .take_while(move |entry| !self.is_team_blocked(team, entry));
            entries.map(move |&entry| PoolCandidate {
                priority_class: entry.get_priority_class(),
                team_rank,
                entry,
                team,
            })
        })
    }

    /// Selects the entry for a worker with `capacity`. While a breaker is tripped, selects the lowest `get_probe_cost`.
    pub fn select_entry(
        self,
        capacity: &WorkerCapacity,
        get_probe_cost: impl Fn(&CircuitBreaker, AttemptKey) -> Option<(u32, bool)>,
    ) -> Option<PoolCandidate<'a>> {
        let Self { pool, queue, now, .. } = self;
        // `is_blocked` is cheaper than `get_reserved_slots`, and short-circuits most calls.
        if pool.is_blocked(queue, now)
            || pool.get_wait_reason(queue, self.get_reserved_slots(), now).is_some()
        {
            return None;
        }
        let mut candidate = self
            .list_candidates(1, |requirements| capacity.satisfies_requirements(requirements))
            .min()?;
        if let Some(breaker) = pool.find_tripped_breaker(candidate.team, now) {
            let required_team = (!pool.breaker.is_tripped(now)).then_some(candidate.team);
            let probes = self.list_candidates(MAX_PROBE_CANDIDATES, move |requirements| {
                capacity.satisfies_requirements(requirements)
                    && required_team.is_none_or(|team| *team == requirements.team)
            });
            // If all recent failures belong to one team, only a probe of another team can distinguish them from an outage.
            let failing_teams = breaker.list_failing_teams();
            let is_only_failing_team = |team: &Team| {
                !self.is_format_1_replay && failing_teams.iter().copied().eq([team.as_str()])
            };
            let rank_probe = |probe: PoolCandidate<'a>| {
                let cost = get_probe_cost(breaker, probe.entry.key)?;
                Some((is_only_failing_team(probe.team), cost, probe))
            };
            candidate = probes.filter_map(rank_probe).min()?.2;
        }
        pool.has_free_slots(queue, candidate.entry.slots, now).then_some(candidate)
    }
}
