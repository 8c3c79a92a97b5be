//! Enforces a pool's limits: slots, start rate, circuit breakers and manual pause.

use std::ops::Range;
use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::{PauseRecord, PoolSpec, PoolState, Team, WaitReason};

use super::blocked_periods::BlockedPeriods;
use super::breaker::CircuitBreaker;
use super::queue::PoolQueue;
use super::team_breakers::{LeaseOutcome, TeamBreaker, TeamBreakers};
use super::team_shares::{TeamVirtualTimes, compute_weighted_slots};

/// Starts that become due within one leader loop iteration may be granted together, so that a high `rate` is attainable.
const RATE_TOLERANCE: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct ResourcePool {
    #[n(0)]
    pub spec: PoolSpec,
    /// Whether the pool is defined in the files that `stagger up` watches.
    #[n(1)]
    pub is_watched: bool,
    /// Whether the pool was removed. It still limits the runs that were open at its removal.
    #[n(2)]
    pub is_retired: bool,
    #[n(3)]
    pub is_paused: bool,
    /// The breaker that blocks every team.
    #[n(4)]
    pub breaker: CircuitBreaker,
    #[n(5)]
    next_start_at: Duration,
    /// The time and the reason at which a lack of slots last blocked the queue.
    #[n(6)]
    last_blocked: Option<(Duration, WaitReason)>,
    #[cbor(n(7), default)]
    blocked_periods: BlockedPeriods,
    #[cbor(n(8), default)]
    team_breakers: TeamBreakers,
    #[cbor(n(9), default)]
    team_virtual_times: TeamVirtualTimes,
    /// The start of the latest pause, unless version 0.1.0 began it.
    #[n(10)]
    pub pause_origin: Option<PauseRecord>,
}

impl ResourcePool {
    pub fn new(spec: PoolSpec, is_watched: bool) -> Self {
        Self {
            spec,
            is_watched,
            is_retired: false,
            is_paused: false,
            breaker: CircuitBreaker::default(),
            next_start_at: Duration::ZERO,
            last_blocked: None,
            blocked_periods: BlockedPeriods::default(),
            team_breakers: TeamBreakers::default(),
            team_virtual_times: TeamVirtualTimes::default(),
            pause_origin: None,
        }
    }

    /// Replaces the spec, and resets the state of each limit that `spec` disables or changes.
    pub fn update_spec(&mut self, spec: PoolSpec, is_watched: bool) {
        if !spec.breaker {
            (self.breaker, self.team_breakers) = Default::default();
        }
        if spec.rate != self.spec.rate {
            self.next_start_at = Duration::ZERO;
        }
        (self.spec, self.is_watched, self.is_retired) = (spec, is_watched, false);
    }

    /// Returns `None` if the pool is not paused, or if version 0.1.0 paused it.
    pub fn get_pause_record(&self) -> Option<&PauseRecord> {
        self.pause_origin.as_ref().filter(|_| self.is_paused)
    }

    /// Returns whether the pool was not already paused, or `origin` has a note, which replaces the earlier record.
    pub fn start_pause(&mut self, origin: PauseRecord, now: Duration) -> bool {
        let has_changed = !std::mem::replace(&mut self.is_paused, true) || origin.note.is_some();
        if has_changed {
            self.pause_origin = Some(origin);
        }
        self.update_blocked_periods(None, now);
        has_changed
    }

    /// Ends the pause and resets the breakers. Returns whether either limited the pool.
    pub fn end_pause_and_reset_breakers(&mut self, now: Duration) -> bool {
        let has_changed = std::mem::take(&mut self.is_paused) || self.has_limiting_breaker(now);
        if has_changed {
            self.reset_breakers(now);
        }
        has_changed
    }

    pub fn reset_breakers(&mut self, now: Duration) {
        self.breaker = CircuitBreaker::default();
        for record in self.team_breakers.list_records_mut() {
            record.breaker = CircuitBreaker::default();
        }
        self.update_blocked_periods(None, now);
    }

    /// Lists the breakers that are tripped or ramping up, each with its team. The shared breaker has no team.
    pub fn list_limiting_breakers(
        &self,
        now: Duration,
    ) -> impl Iterator<Item = (Option<&Team>, &CircuitBreaker)> {
        let team_breakers = self.team_breakers.list_active_breakers(now);
        std::iter::once((None, &self.breaker))
            .chain(team_breakers.map(|(team, breaker)| (Some(team), breaker)))
            .filter(move |(_, breaker)| self.is_limited_by_breaker(breaker, now))
    }

    pub fn has_limiting_breaker(&self, now: Duration) -> bool {
        self.list_limiting_breakers(now).next().is_some()
    }

    /// Returns whether `rate` allows no start at `now`.
    pub fn is_at_rate_limit(&self, now: Duration) -> bool {
        now < self.next_start_at
    }

    /// Updates the periods of the pool, and those of `team`, or of every team if `team` is `None`.
    fn update_blocked_periods(&mut self, team: Option<&Team>, now: Duration) {
        let (is_paused, slots) = (self.is_paused, self.spec.slots);
        let update_periods = |periods: &mut BlockedPeriods, breaker: &CircuitBreaker| {
            if is_paused {
                periods.record_period(WaitReason::PoolPaused, now, Duration::MAX);
            } else {
                periods.record_period(
                    WaitReason::Breaker,
                    now,
                    breaker.predict_recovery_time(slots),
                );
            }
        };
        update_periods(&mut self.blocked_periods, &self.breaker);
        let update_record =
            |record: &mut TeamBreaker| update_periods(&mut record.blocked_periods, &record.breaker);
        match team {
            Some(team) => {
                self.team_breakers.get_record_mut(team).into_iter().for_each(update_record)
            }
            None => self.team_breakers.list_records_mut().for_each(update_record),
        }
    }

    fn is_limited_by_breaker(&self, breaker: &CircuitBreaker, now: Duration) -> bool {
        breaker.is_tripped(now) || breaker.get_slot_limit(now) < self.spec.slots
    }

    fn get_team_breaker(&self, team: &Team) -> Option<&CircuitBreaker> {
        self.team_breakers.get_record(team).map(|record| &record.breaker)
    }

    /// Returns the tripped breaker that makes the next attempt of `team` a probe.
    pub fn find_tripped_breaker(&self, team: &Team, now: Duration) -> Option<&CircuitBreaker> {
        let mut breakers = [&self.breaker].into_iter().chain(self.get_team_breaker(team));
        breakers.find(|breaker| breaker.is_tripped(now))
    }

    /// Returns whether a tripped breaker blocks every team that has recently used the pool.
    pub fn is_held(&self, now: Duration) -> bool {
        self.breaker.is_tripped(now)
            || self
                .team_breakers
                .matches_all_active_breakers(now, |breaker| breaker.is_tripped(now))
    }

    pub fn list_tripped_teams(&self, now: Duration) -> impl Iterator<Item = &Team> {
        let breakers = self.team_breakers.list_active_breakers(now);
        breakers.filter(move |(_, breaker)| breaker.is_tripped(now)).map(|(team, _)| team)
    }

    /// Returns the slot limit of `team` while its breaker ramps up.
    fn get_team_ramp_limit(&self, team: &Team, now: Duration) -> Option<u32> {
        Some(self.get_team_breaker(team)?.get_slot_limit(now))
            .filter(|&limit| limit < self.spec.slots)
    }

    /// Returns the reason that a limit on `team` alone blocks an attempt that requires `slots`.
    pub fn get_team_wait_reason(
        &self,
        queue: &PoolQueue,
        team: &Team,
        slots: u32,
        now: Duration,
    ) -> Option<WaitReason> {
        let next_probe_at =
            self.get_team_breaker(team).and_then(|breaker| breaker.get_next_probe_time(now));
        if next_probe_at.is_some_and(|at| now < at)
            || !queue.has_team_capacity(team, slots, self.get_team_ramp_limit(team, now))
        {
            Some(WaitReason::Breaker)
        } else {
            (!queue.has_team_capacity(team, slots, self.spec.per_team)).then_some(WaitReason::Pool)
        }
    }

    /// Returns the sort key of `team`: its slots in use per unit of weight, and then the virtual time of its next start.
    pub fn get_team_rank(&self, queue: &PoolQueue, team: &Team, now: Duration) -> (u64, u64) {
        // If `rate` is the limit in force, the teams compete for starts, however long their attempts run.
        let is_rate_limited = self.spec.rate.is_some()
            && queue.slots_in_use.saturating_add(1) < self.get_slot_limit(now);
        let slots_in_use = if is_rate_limited { 0 } else { queue.get_team_slots(team) };
        (
            compute_weighted_slots(slots_in_use, self.spec.get_team_weight(team)),
            self.team_virtual_times.get_virtual_time(team),
        )
    }

    fn get_slot_limit(&self, now: Duration) -> u32 {
        self.spec.slots.min(self.breaker.get_slot_limit(now))
    }

    /// Returns whether the breaker limits the pool to fewer slots than its spec allows.
    fn is_ramping_up(&self, now: Duration) -> bool {
        self.get_slot_limit(now) < self.spec.slots
    }

    /// Returns the wait reason of an attempt for which too few slots are free.
    fn get_slot_wait_reason(&self, now: Duration) -> WaitReason {
        if self.is_ramping_up(now) { WaitReason::Breaker } else { WaitReason::Pool }
    }

    /// Returns whether `slots` more slots fit. An idle pool admits any attempt, even if `spec.slots` was reduced below `slots`.
    pub fn has_free_slots(&self, queue: &PoolQueue, slots: u32, now: Duration) -> bool {
        queue.slots_in_use == 0
            || queue.slots_in_use.saturating_add(slots) <= self.get_slot_limit(now)
    }

    /// Returns the reason that an attempt requiring `slots` cannot start at `now`, or `None` if it can start.
    pub fn get_wait_reason(
        &self,
        queue: &PoolQueue,
        slots: u32,
        now: Duration,
    ) -> Option<WaitReason> {
        if self.is_paused {
            Some(WaitReason::PoolPaused)
        } else if self.breaker.get_next_probe_time(now).is_some_and(|at| now < at) {
            Some(WaitReason::Breaker)
        } else if !self.has_free_slots(queue, slots, now) {
            Some(self.get_slot_wait_reason(now))
        } else {
            self.is_at_rate_limit(now).then_some(WaitReason::Rate)
        }
    }

    /// Returns the reason that accounts for the most time of `wait`, which an attempt of `team` spent in the pool's queue.
    pub fn find_longest_wait_reason(&self, team: &Team, wait: Range<Duration>) -> WaitReason {
        let [paused, mut tripped] = [WaitReason::PoolPaused, WaitReason::Breaker]
            .map(|reason| (self.blocked_periods.sum_blocked_time(reason, &wait), reason));
        if let Some(record) = self.team_breakers.get_record(team) {
            tripped.0 += record.blocked_periods.sum_blocked_time(WaitReason::Breaker, &wait);
        }
        let remaining_time = wait.end.saturating_sub(wait.start + paused.0 + tripped.0);
        let limits = [self.last_blocked, Some((self.next_start_at, WaitReason::Rate))];
        let latest_limit = limits.into_iter().flatten().filter(|&(at, _)| at > wait.start).max();
        let remaining_reason = latest_limit.map_or(WaitReason::Worker, |(_, reason)| reason);
        paused.max(tripped).max((remaining_time, remaining_reason)).1
    }

    pub fn is_blocked(&self, queue: &PoolQueue, now: Duration) -> bool {
        self.get_wait_reason(queue, 1, now).is_some()
    }

    /// Lists the monotonic times at which the rate limit or a probe interval stops blocking the queue or one team.
    pub fn list_unblock_times(&self, now: Duration) -> impl Iterator<Item = Duration> {
        let pool_time =
            self.next_start_at.max(self.breaker.get_next_probe_time(now).unwrap_or_default());
        let breakers = self.team_breakers.list_active_breakers(now);
        let team_times = breakers.filter_map(move |(_, breaker)| breaker.get_next_probe_time(now));
        team_times.map(move |at| at.max(pool_time)).chain([pool_time])
    }

    /// Records that an attempt of `team` starts in `slots` at `now`, and returns whether that attempt is a breaker probe.
    pub fn record_start(&mut self, team: &Team, slots: u32, now: Duration) -> bool {
        let weighted_slots = compute_weighted_slots(slots, self.spec.get_team_weight(team));
        self.team_virtual_times.record_start(team, weighted_slots);
        if let Some(rate) = self.spec.rate {
            let is_within_tolerance = now <= self.next_start_at + RATE_TOLERANCE;
            self.next_start_at = if is_within_tolerance { self.next_start_at } else { now }
                + rate.get_start_interval();
        }
        // An edit of the pool can invalidate the predicted end of the current period.
        self.update_blocked_periods(Some(team), now);
        let team_record = self.team_breakers.get_record_mut(team);
        let is_team_probe = team_record.is_some_and(|record| record.breaker.record_start(now));
        self.breaker.record_start(now) || is_team_probe
    }

    /// Records whether the head of `queue` was waiting for the `slots` that `team` has just released.
    pub fn record_slot_release(
        &mut self,
        queue: &PoolQueue,
        team: &Team,
        slots: u32,
        now: Duration,
    ) {
        let heads = queue.list_entry_groups().filter_map(|(_, entries)| entries.get_min());
        let Some(head) = heads.min() else { return };
        let combined_slots = slots.saturating_add(head.slots);
        if queue.slots_in_use.saturating_add(combined_slots) > self.get_slot_limit(now)
            || !queue.has_team_capacity(team, combined_slots, self.spec.per_team)
        {
            self.last_blocked = Some((now, WaitReason::Pool));
        }
    }

    /// Passes `outcome` to the breakers, if the pool has them. Format 1 had only the shared breaker.
    pub fn record_outcome(
        &mut self,
        outcome: LeaseOutcome<'_>,
        is_format_1_replay: bool,
        now: Duration,
    ) {
        if !self.spec.breaker {
            return;
        }
        let affects_all_teams = if is_format_1_replay {
            self.breaker.record_outcome(outcome.job, outcome.succeeded, outcome.was_probe, 1, now);
            true
        } else {
            self.team_breakers.record_outcome(&mut self.breaker, outcome, now)
        };
        self.update_blocked_periods((!affects_all_teams).then_some(outcome.team), now);
    }

    pub fn get_state(&self, now: Duration) -> PoolState {
        let is_limited = |breaker: &CircuitBreaker| self.is_limited_by_breaker(breaker, now);
        match () {
            () if self.is_paused => PoolState::Paused,
            () if self.is_held(now) => PoolState::Held,
            () if self.is_ramping_up(now)
                || self.team_breakers.matches_all_active_breakers(now, is_limited) =>
            {
                PoolState::Ramping
            }
            () => PoolState::Open,
        }
    }
}
