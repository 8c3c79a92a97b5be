//! Explains the state of one pool, without disclosing the teams and jobs outside the reader's scope.

use std::collections::BTreeMap;
use std::sync::Arc;

use stagger_model::{JobName, PoolConditionKind, PoolRow, PoolState, Team, TeamScope, Timestamp};

use super::load::{PoolExplainer, TeamPoolLoad};
use crate::pools::{CircuitBreaker, PoolAttemptSelector};

type TeamLoads<'a> = BTreeMap<&'a Team, TeamPoolLoad>;

#[derive(Debug)]
pub struct PoolExplanation {
    pub row: PoolRow,
    /// Sorted by kind, and then by teams.
    pub conditions: Vec<PoolCondition>,
    /// An upper bound on the queued attempts that fit in the free slots without a pause or a breaker.
    pub startable_count: u64,
    /// Whether the pool was removed, and only limits the runs that were open at its removal.
    pub is_removed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AffectedTeams {
    All,
    Team(Team),
    /// One or more teams outside the reader's scope. Such a condition has no details.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolCondition {
    pub kind: PoolConditionKind,
    pub teams: AffectedTeams,
    /// The start of a pause, a hold or a ramp. For another kind, the start of the longest wait of an affected attempt.
    pub since: Option<Timestamp>,
    /// The token that paused the pool, if the reader's scope has the pool's team.
    pub actor: Option<Arc<str>>,
    /// The time at which the next probe or deferred retry may start. `None` if a probe is running, or may start now.
    pub next_start_at: Option<Timestamp>,
    pub breaker: Option<BreakerDetails>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BreakerDetails {
    /// The jobs in the reader's scope whose failures tripped the breaker.
    pub failed_jobs: Vec<JobName>,
    pub other_failed_job_count: usize,
    pub failed_probe_count: u32,
    pub has_running_probe: bool,
    /// The current slot limit of a ramp.
    pub slot_limit: Option<u32>,
    /// The time at which the breaker allows all slots, if no further attempt ends.
    pub recovery_at: Timestamp,
}

impl PoolCondition {
    fn new(kind: PoolConditionKind, team: Option<&Team>, since: Option<Timestamp>) -> Self {
        let teams = team.cloned().map_or(AffectedTeams::All, AffectedTeams::Team);
        Self { kind, teams, since, actor: None, next_start_at: None, breaker: None }
    }
}

fn sum_loads<'a>(loads: impl IntoIterator<Item = &'a TeamPoolLoad>) -> TeamPoolLoad {
    loads.into_iter().fold(TeamPoolLoad::default(), TeamPoolLoad::add_load)
}

impl PoolExplainer<'_> {
    pub fn explain_state(&self, scope: &TeamScope) -> PoolExplanation {
        let (pool, loads) = (self.pool, self.sum_team_loads());
        let total = sum_loads(loads.values());
        let mut conditions = Vec::from_iter(pool.is_paused.then(|| self.explain_pause(scope)));
        for (team, breaker) in pool.list_limiting_breakers(self.state.now.monotonic) {
            let load = team.map_or(Some(&total), |team| loads.get(team));
            let has_probe = load.is_some_and(|load| load.has_probe);
            conditions.push(self.explain_breaker(team, breaker, has_probe, scope));
        }
        if self.is_full(&total) {
            conditions.push(PoolCondition::new(PoolConditionKind::Full, None, total.queued_since));
        }
        conditions.extend(self.explain_unblocked_queue(&loads));
        for (team, load) in &loads {
            conditions.extend(self.explain_team_limit(team, load));
            conditions.extend(self.explain_retry_budget(team, load));
        }
        conditions = Vec::from_iter(
            conditions.into_iter().filter_map(|condition| self.redact_condition(condition, scope)),
        );
        conditions.sort_by(|a, b| (a.kind, &a.teams).cmp(&(b.kind, &b.teams)));
        conditions.dedup();
        let startable_count = self.count_startable_attempts(&loads, &total);
        let row = self.build_row(total.queued_count);
        PoolExplanation { row, conditions, startable_count, is_removed: pool.is_retired }
    }

    fn explain_pause(&self, scope: &TeamScope) -> PoolCondition {
        let origin = self.pool.pause_origin.as_ref();
        let visible_origin = origin.filter(|_| scope.contains_team(&self.pool.spec.team));
        PoolCondition {
            actor: visible_origin.map(|origin| origin.actor.clone()),
            ..PoolCondition::new(PoolConditionKind::Paused, None, origin.map(|origin| origin.at))
        }
    }

    fn explain_breaker(
        &self,
        team: Option<&Team>,
        breaker: &CircuitBreaker,
        has_probe: bool,
        scope: &TeamScope,
    ) -> PoolCondition {
        let now = self.state.now;
        let is_tripped = breaker.is_tripped(now.monotonic);
        let kind = if is_tripped { PoolConditionKind::Held } else { PoolConditionKind::Ramping };
        let (failed_jobs, other_jobs): (Vec<_>, Vec<_>) =
            breaker.get_tripping_jobs().iter().cloned().partition(|job| scope.contains_job(job));
        let next_probe_time = breaker.get_next_probe_time(now.monotonic);
        let since = breaker.get_transition_time().map(|at| now.to_wall_time(at));
        PoolCondition {
            next_start_at: next_probe_time
                .filter(|&at| at > now.monotonic && !has_probe)
                .map(|at| now.to_wall_time(at)),
            breaker: Some(BreakerDetails {
                failed_jobs,
                other_failed_job_count: other_jobs.len(),
                failed_probe_count: breaker.count_failed_probes(),
                has_running_probe: is_tripped && has_probe,
                slot_limit: (!is_tripped).then(|| breaker.get_slot_limit(now.monotonic)),
                recovery_at: now.to_wall_time(breaker.predict_recovery_time(self.pool.spec.slots)),
            }),
            ..PoolCondition::new(kind, team, since)
        }
    }

    /// Returns whether the free slots are too few for the head of the queue, or for any attempt.
    fn is_full(&self, total: &TeamPoolLoad) -> bool {
        let required_slots = self.get_selector().map_or(1, PoolAttemptSelector::get_reserved_slots);
        total.slots_in_use > 0
            && total.slots_in_use.saturating_add(required_slots) > self.pool.spec.slots
    }

    fn get_selector(&self) -> Option<PoolAttemptSelector<'_>> {
        Some(PoolAttemptSelector {
            pool: self.pool,
            queue: self.state.attempts.get_queue(&Some(self.name.clone()))?,
            workers: self.state.workers,
            now: self.state.now.monotonic,
            is_format_1_replay: false,
        })
    }

    /// Explains the wait of the queued attempts that no pause, breaker or slot limit blocks.
    fn explain_unblocked_queue(&self, loads: &TeamLoads) -> Option<PoolCondition> {
        let selector @ PoolAttemptSelector { pool, queue, now, .. } = self.get_selector()?;
        let is_unblocked = |team: &Team, load: &TeamPoolLoad| {
            let slots = load.min_queued_slots.unwrap_or(1);
            pool.find_tripped_breaker(team, now).is_none()
                && pool.get_team_wait_reason(queue, team, slots, now).is_none()
        };
        let unblocked_loads = loads.iter().filter(|(team, load)| is_unblocked(team, load));
        let unblocked = sum_loads(unblocked_loads.map(|(_, load)| load));
        let kind = match pool.is_at_rate_limit(now) {
            true => PoolConditionKind::Rate,
            false => PoolConditionKind::Worker,
        };
        let has_free_slots = pool.has_free_slots(queue, selector.get_reserved_slots(), now);
        (unblocked.queued_count > 0 && has_free_slots && !pool.is_paused)
            .then(|| PoolCondition::new(kind, None, unblocked.queued_since))
    }

    fn explain_team_limit(&self, team: &Team, load: &TeamPoolLoad) -> Option<PoolCondition> {
        let limit = self.pool.spec.per_team.filter(|&limit| limit < self.pool.spec.slots)?;
        (load.slots_in_use > 0 && load.slots_in_use.saturating_add(load.min_queued_slots?) > limit)
            .then(|| PoolCondition::new(PoolConditionKind::PerTeam, Some(team), load.queued_since))
    }

    fn explain_retry_budget(&self, team: &Team, load: &TeamPoolLoad) -> Option<PoolCondition> {
        (load.deferred_count > 0).then(|| PoolCondition {
            next_start_at: (self.state.pools.get_next_permit_time(self.name, team))
                .map(|at| self.state.now.to_wall_time(at)),
            ..PoolCondition::new(PoolConditionKind::RetryBudget, Some(team), load.deferred_since)
        })
    }

    /// A condition of another team loses its details. It is omitted unless the pool's row implies it, or the reader owns the pool.
    fn redact_condition(
        &self,
        condition: PoolCondition,
        scope: &TeamScope,
    ) -> Option<PoolCondition> {
        if !matches!(&condition.teams, AffectedTeams::Team(team) if !scope.contains_team(team)) {
            return Some(condition);
        }
        let is_implied = matches!(
            (condition.kind, self.pool.get_state(self.state.now.monotonic)),
            (PoolConditionKind::RetryBudget, _)
                | (PoolConditionKind::Held, PoolState::Held)
                | (PoolConditionKind::Ramping, PoolState::Ramping)
        );
        (is_implied || scope.contains_team(&self.pool.spec.team)).then(|| PoolCondition {
            teams: AffectedTeams::Other,
            ..PoolCondition::new(condition.kind, None, None)
        })
    }

    fn count_startable_attempts(&self, loads: &TeamLoads, total: &TeamPoolLoad) -> u64 {
        // An idle pool or team admits one attempt of any size.
        let count_fitting = |load: &TeamPoolLoad, limit: u32| {
            let free_slots = limit.saturating_sub(load.slots_in_use);
            let count = free_slots.checked_div(load.min_queued_slots.unwrap_or(0)).unwrap_or(0);
            u64::from(count).max((load.slots_in_use == 0).into()).min(load.queued_count)
        };
        let spec = &self.pool.spec;
        let team_counts = loads.values().map(|load| count_fitting(load, spec.get_max_task_slots()));
        team_counts.sum::<u64>().min(count_fitting(total, spec.slots))
    }
}
