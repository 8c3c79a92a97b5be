//! Determines whether a worker could lease an attempt, without modifying the state.

use std::collections::BTreeSet;
use std::time::Duration;

use stagger_model::work::AttemptKey;

use super::Engine;
use crate::attempts::{AttemptSelector, SelectedAttempt};
use crate::worker_matching::{WorkerCapacity, WorkerRequirements};

/// Checks many workers for leasable attempts, caching the ready worker requirements after the first miss.
pub struct LeasableAttemptChecker<'a> {
    engine: &'a Engine,
    now: Duration,
    /// The requirements of the ready attempts in unblocked pools. They are computed after the first unsuccessful search.
    ready_requirements: Option<BTreeSet<&'a WorkerRequirements>>,
}

impl LeasableAttemptChecker<'_> {
    pub fn has_leasable_attempt(&mut self, capacity: &WorkerCapacity) -> bool {
        let Self { engine, now, ready_requirements } = self;
        if engine.attempts.find_adoptable_orphan(capacity).is_some() {
            return true;
        } else if ready_requirements.as_ref().is_some_and(|ready_requirements| {
            !ready_requirements
                .iter()
                .any(|requirements| capacity.satisfies_requirements(requirements))
        }) {
            return false;
        }
        let has_work = engine.select_ready_attempt(capacity, *now).is_some();
        if !has_work && ready_requirements.is_none() {
            *ready_requirements =
                Some(engine.get_selector(*now).list_ready_requirements().collect());
        }
        has_work
    }
}

impl Engine {
    /// Creates a checker for `monotonic_time`, the current time, which may be later than the time of the last entry.
    pub fn get_work_availability(&self, monotonic_time: Duration) -> LeasableAttemptChecker<'_> {
        LeasableAttemptChecker { engine: self, now: monotonic_time, ready_requirements: None }
    }

    /// Returns the earliest monotonic time after `now` at which a rate limit or probe interval lets a queued attempt start.
    pub fn find_next_unblock_time(&self, now: Duration) -> Option<Duration> {
        self.get_selector(now).find_next_unblock_time()
    }

    pub(super) fn select_ready_attempt(
        &self,
        capacity: &WorkerCapacity,
        now: Duration,
    ) -> Option<SelectedAttempt> {
        let get_retries =
            |key: AttemptKey| Some(self.runs.get_run(key.run)?.get_task(key.task).retries);
        let select_attempt = |capacity: &WorkerCapacity| {
            let selector = self.get_selector(now);
            selector.select_next_attempt(capacity, &self.team_lease_sequences, get_retries)
        };
        let is_leasable = |attempt: &SelectedAttempt| !self.is_cancel_deferred(attempt.key.run);
        let attempt = select_attempt(capacity)?;
        if is_leasable(&attempt) {
            return Some(attempt);
        }
        // The attempt blocks its team until a later entry closes it, so select among the other teams.
        let teams = self.attempts.get_queue_heads().list_teams().map(|(team, _)| team);
        let mut teams = Vec::from_iter(teams.filter(|_| capacity.team.is_none()));
        teams.sort_by_cached_key(|team| self.attempts.count_team_worker_slots(team, capacity));
        teams.into_iter().find_map(|team| {
            select_attempt(&WorkerCapacity { team: Some(team.clone()), ..capacity.clone() })
                .filter(is_leasable)
        })
    }

    fn get_selector(&self, now: Duration) -> AttemptSelector<'_> {
        AttemptSelector {
            attempts: &self.attempts,
            pools: &self.pools,
            workers: &self.worker_capacities,
            now,
            is_format_1_replay: self.is_format_1_replay,
        }
    }
}
