//! Determines whether failures in a pool block one team or every team.
//!
//! Each outcome is recorded by the breaker of its team, which blocks only that team, and by the shared breaker, which blocks
//! every team but trips only on the failures of several teams. If another team succeeds while a team's breaker is tripped, the
//! resource is available, so the shared breaker ignores that team's failures.

use std::collections::BTreeMap;
use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::{JobName, Team};

use super::blocked_periods::BlockedPeriods;
use super::breaker::{CircuitBreaker, OUTCOME_TTL};

/// The failures of one team may be caused by its own code.
const MIN_FAILING_TEAMS: usize = 2;
/// A team's record outlives its outcomes, so that the wait of a queued attempt can still be attributed to the breaker.
const TEAM_RECORD_TTL: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct TeamBreaker {
    #[n(0)]
    pub breaker: CircuitBreaker,
    #[n(1)]
    pub(super) blocked_periods: BlockedPeriods,
    #[n(2)]
    last_outcome_at: Duration,
    /// The monotonic time until which the shared breaker ignores the team's failures.
    #[n(3)]
    isolated_until: Duration,
}

/// The breaker of each team that has recently used a pool.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct TeamBreakers(#[n(0)] BTreeMap<Team, TeamBreaker>);

/// The end of a lease. `succeeded` is `None` if the outcome is inconclusive.
#[derive(Clone, Copy)]
pub(crate) struct LeaseOutcome<'a> {
    pub job: &'a JobName,
    pub team: &'a Team,
    pub succeeded: Option<bool>,
    pub was_probe: bool,
}

impl TeamBreakers {
    pub fn get_record(&self, team: &Team) -> Option<&TeamBreaker> {
        self.0.get(team)
    }

    pub fn get_record_mut(&mut self, team: &Team) -> Option<&mut TeamBreaker> {
        self.0.get_mut(team)
    }

    pub fn list_records_mut(&mut self) -> impl Iterator<Item = &mut TeamBreaker> {
        self.0.values_mut()
    }

    /// Lists the breakers of the teams that have an unexpired outcome.
    pub fn list_active_breakers(
        &self,
        now: Duration,
    ) -> impl Iterator<Item = (&Team, &CircuitBreaker)> {
        let records =
            self.0.iter().filter(move |(_, record)| now < record.last_outcome_at + OUTCOME_TTL);
        records.map(|(team, record)| (team, &record.breaker))
    }

    /// Returns whether there is an active breaker, and `predicate` accepts each.
    pub fn matches_all_active_breakers(
        &self,
        now: Duration,
        predicate: impl Fn(&CircuitBreaker) -> bool,
    ) -> bool {
        let mut breakers = self.list_active_breakers(now).peekable();
        breakers.peek().is_some() && breakers.all(|(_, breaker)| predicate(breaker))
    }

    /// Records `outcome`, and returns whether it has tripped `shared_breaker`.
    pub fn record_outcome(
        &mut self,
        shared_breaker: &mut CircuitBreaker,
        LeaseOutcome { job, team, succeeded, was_probe }: LeaseOutcome<'_>,
        now: Duration,
    ) -> bool {
        let was_shared_breaker_tripped = shared_breaker.is_tripped(now);
        if succeeded == Some(true) {
            self.isolate_tripped_teams(shared_breaker, team, now);
        }
        if !self.0.contains_key(team) {
            self.0.retain(|_, record| now < record.last_outcome_at + TEAM_RECORD_TTL);
        }
        let record = self.0.entry(team.clone()).or_default();
        record.last_outcome_at = now;
        let is_isolated = now < record.isolated_until;
        // During an outage only the shared breaker counts failures, so that one successful probe releases every team.
        if is_isolated || !was_shared_breaker_tripped {
            let was_tripped = record.breaker.is_tripped(now);
            record.breaker.record_outcome(job, succeeded, was_probe, 1, now);
            if was_tripped && !record.breaker.is_tripped(now) {
                shared_breaker.remove_team_failures(team);
            }
        }
        let shared_outcome = succeeded.filter(|&succeeded| succeeded || !is_isolated);
        shared_breaker.record_outcome(job, shared_outcome, was_probe, MIN_FAILING_TEAMS, now);

        let has_tripped = !was_shared_breaker_tripped && shared_breaker.is_tripped(now);
        if has_tripped {
            let records = self.0.values_mut().filter(|record| record.isolated_until <= now);
            records.for_each(|record| record.breaker = CircuitBreaker::default());
        }
        has_tripped
    }

    /// Isolates every team other than `team`, which has succeeded, whose breaker is tripped.
    fn isolate_tripped_teams(
        &mut self,
        shared_breaker: &mut CircuitBreaker,
        team: &Team,
        now: Duration,
    ) {
        for (other_team, record) in &mut self.0 {
            if record.breaker.is_tripped(now) && other_team != team {
                record.isolated_until = now + OUTCOME_TTL;
                shared_breaker.remove_team_failures(other_team);
            }
        }
    }
}
