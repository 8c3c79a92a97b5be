//! Lists the attempts that use or wait for one pool, and sums them by team.

use std::collections::BTreeMap;

use stagger_model::work::AttemptKey;
use stagger_model::{LaunchName, PoolAttemptState, PoolName, PoolRow, Team, TeamScope, Timestamp};

use crate::attempts::{AttemptPhase, OpenAttempt};
use crate::explain::RunExplainer;
use crate::pools::ResourcePool;
use crate::runs::OpenRun;

pub struct PoolExplainer<'a> {
    pub(super) state: RunExplainer<'a>,
    pub(super) name: &'a PoolName,
    pub(super) pool: &'a ResourcePool,
}

/// An attempt that occupies slots of a pool, is in its queue, or waits for its retry budget.
#[derive(Clone, Copy, Debug)]
pub struct PoolAttempt<'a> {
    pub key: AttemptKey,
    pub launch: &'a LaunchName,
    pub team: &'a Team,
    pub state: PoolAttemptState,
    /// The time at which the attempt entered `state`.
    pub since: Option<Timestamp>,
    pub slots: u32,
    pub is_probe: bool,
    /// The items that wait behind this attempt, and have no attempt yet.
    pub following_item_count: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TeamPoolLoad {
    pub slots_in_use: u32,
    /// Includes the items that have no attempt yet.
    pub queued_count: u64,
    pub deferred_count: u64,
    pub(super) min_queued_slots: Option<u32>,
    pub(super) queued_since: Option<Timestamp>,
    pub(super) deferred_since: Option<Timestamp>,
    pub(super) has_probe: bool,
}

/// One team's use of a pool or, if `team` is `None`, the total use of the teams outside the reader's scope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TeamPoolShare {
    pub team: Option<Team>,
    pub load: TeamPoolLoad,
    pub weight: Option<u32>,
    /// The percentage of the weights of all teams with attempts. `None` if it would disclose teams outside the reader's scope.
    pub share_percentage: Option<u32>,
    pub remaining_retries: Option<u32>,
}

fn select_min<T: Ord>(first: Option<T>, second: Option<T>) -> Option<T> {
    first.into_iter().chain(second).min()
}

impl TeamPoolLoad {
    fn from_attempt(attempt: PoolAttempt) -> Self {
        let PoolAttempt { state, since, slots, is_probe, following_item_count, .. } = attempt;
        match state {
            PoolAttemptState::Running => {
                Self { slots_in_use: slots, has_probe: is_probe, ..Self::default() }
            }
            PoolAttemptState::Queued => Self {
                queued_count: 1 + u64::from(following_item_count),
                min_queued_slots: Some(slots),
                queued_since: since,
                ..Self::default()
            },
            PoolAttemptState::Deferred => {
                Self { deferred_count: 1, deferred_since: since, ..Self::default() }
            }
        }
    }

    pub(super) fn add_load(self, other: &Self) -> Self {
        Self {
            slots_in_use: self.slots_in_use.saturating_add(other.slots_in_use),
            queued_count: self.queued_count + other.queued_count,
            deferred_count: self.deferred_count + other.deferred_count,
            min_queued_slots: select_min(self.min_queued_slots, other.min_queued_slots),
            queued_since: select_min(self.queued_since, other.queued_since),
            deferred_since: select_min(self.deferred_since, other.deferred_since),
            has_probe: self.has_probe || other.has_probe,
        }
    }
}

impl<'a> PoolExplainer<'a> {
    pub(crate) fn new(state: RunExplainer<'a>, name: &'a PoolName) -> Option<Self> {
        let pool = state.pools.get_pool(name)?;
        let is_in_use = state.attempts.get_queue(&Some(name.clone())).is_some();
        (is_in_use || !pool.is_retired).then_some(Self { state, name, pool })
    }

    pub(crate) fn build_row(&self, waiting_count: u64) -> PoolRow {
        let (attempts, now) = (self.state.attempts, self.state.now.monotonic);
        let queue = attempts.get_queue(&Some(self.name.clone()));
        PoolRow {
            pool: self.name.clone(),
            spec: self.pool.spec.clone(),
            state: self.pool.get_state(now),
            slots_in_use: queue.map_or(0, |queue| queue.slots_in_use),
            waiting_count,
            pause: self.pool.get_pause_record().cloned(),
            deferred_count: attempts.count_deferred_attempts(self.name) as u64,
            remaining_retries: self.state.pools.count_remaining_retries(self.name, now),
        }
    }

    /// Counts the retries of all teams that join the queue when their delay ends.
    pub fn count_retries_in_backoff(&self) -> u32 {
        self.state.attempts.count_backoff_attempts(self.name)
    }

    /// Estimates how many attempts each of the other methods visits.
    pub fn estimate_scan_length(&self) -> usize {
        self.state.attempts.estimate_pool_scan_length(self.name)
    }

    /// Lists the attempts of all teams, in no particular order.
    pub fn list_attempts(&self) -> impl Iterator<Item = PoolAttempt<'a>> {
        let runs = self.state.runs;
        let attempts = self.state.attempts.list_attempts_by_pool(self.name);
        attempts.filter_map(|attempt| build_pool_attempt(runs.get_run(attempt.key.run)?, attempt))
    }

    pub(super) fn sum_team_loads(&self) -> BTreeMap<&'a Team, TeamPoolLoad> {
        let mut loads = BTreeMap::<_, TeamPoolLoad>::new();
        for attempt in self.list_attempts() {
            let load = loads.entry(attempt.team).or_default();
            *load = load.add_load(&TeamPoolLoad::from_attempt(attempt));
        }
        loads
    }

    /// Lists the teams in `scope` that have attempts, and then one total of the other teams that have attempts.
    pub fn list_team_shares(&self, scope: &TeamScope) -> Vec<TeamPoolShare> {
        let (loads, other_loads): (Vec<_>, Vec<_>) =
            self.sum_team_loads().into_iter().partition(|(team, _)| scope.contains_team(team));
        let get_weight = |team| self.pool.spec.get_team_weight(team);
        let total_weight: u64 = loads.iter().map(|&(team, _)| u64::from(get_weight(team))).sum();
        let now = self.state.now.monotonic;
        let shares = loads.iter().map(|&(team, load)| TeamPoolShare {
            team: Some(team.clone()),
            load,
            weight: Some(get_weight(team)),
            share_percentage: other_loads.is_empty().then(|| {
                ((100 * u64::from(get_weight(team)) + total_weight / 2) / total_weight) as u32
            }),
            remaining_retries: self.state.pools.count_team_retries(self.name, team, now),
        });
        let other_load =
            other_loads.iter().map(|&(_, load)| load).reduce(|total, load| total.add_load(&load));
        let other_share = other_load.map(|load| TeamPoolShare {
            team: None,
            load,
            weight: None,
            share_percentage: None,
            remaining_retries: None,
        });
        shares.chain(other_share).collect()
    }
}

fn build_pool_attempt<'a>(run: &'a OpenRun, attempt: &'a OpenAttempt) -> Option<PoolAttempt<'a>> {
    let (state, since) = match attempt.get_phase() {
        AttemptPhase::Leased(_) | AttemptPhase::Orphaned(_) => {
            (PoolAttemptState::Running, attempt.started_at)
        }
        AttemptPhase::Ready(_) => (PoolAttemptState::Queued, attempt.ready_at),
        AttemptPhase::Deferred => (PoolAttemptState::Deferred, attempt.deferred_at),
        _ => return None,
    };
    let following_item_count = match attempt.enqueues_next_item && attempt.is_ready() {
        true => run.get_progress(attempt.key.task).count_unattempted_items(),
        false => 0,
    };
    Some(PoolAttempt {
        key: attempt.key,
        launch: &run.launch,
        team: &attempt.queue_key.requirements.team,
        state,
        since,
        slots: attempt.slots,
        is_probe: attempt.get_lease().is_some_and(|lease| lease.is_probe),
        following_item_count,
    })
}
