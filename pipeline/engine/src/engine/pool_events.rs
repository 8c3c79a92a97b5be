//! Emits the rows of the table `pool_events`.
//!
//! A breaker also changes with time alone, so its transitions are found by comparing its phase with the last recorded one.

use std::collections::BTreeMap;

use imbl::OrdMap;
use minicbor::{Decode, Encode};
use stagger_model::text::format_count;
use stagger_model::{
    HistoryEvent, JobName, PoolEventKind, PoolEventRow, PoolName, PoolSpec, Team, format,
    format_duration,
};

use super::{Engine, EngineTimer};
use crate::pools::{CircuitBreaker, OUTCOME_TTL};

/// For each pool with a breaker that is not closed, the last recorded phase of each such breaker.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct RecordedBreakers {
    #[cbor(n(0), with = "format::foreign")]
    by_pool: OrdMap<PoolName, BreakerPhases>,
}

/// The shared breaker has no team.
type BreakerPhases = BTreeMap<Option<Team>, BreakerPhase>;

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
enum BreakerPhase {
    #[n(0)]
    Open,
    #[n(1)]
    Ramping,
}

/// What may have changed the breakers of a pool.
#[derive(Clone, Copy)]
pub(super) enum BreakerTrigger {
    Outcome,
    Timer,
    Operator,
    Edit,
}

impl Engine {
    pub(super) fn push_pool_event(
        &mut self,
        pool: &PoolName,
        kind: PoolEventKind,
        reason: Option<String>,
    ) {
        let row = PoolEventRow { at: self.now.wall, pool: pool.clone(), kind, team: None, reason };
        self.events.push(HistoryEvent::Pool(row.into()));
    }

    /// Records the limits that `spec` changes. It must be called before `spec` replaces the spec of `pool`.
    pub(super) fn record_pool_edit(&mut self, pool: &PoolName, spec: &PoolSpec) {
        let old_limits = self.get_pool_spec(pool).map(format_limits);
        let describe_limit = |(index, (key, value)): (usize, (&str, Option<String>))| {
            let Some(old_limits) = &old_limits else { return Some(format!("{key} {}", value?)) };
            let [old, new] =
                [&old_limits[index].1, &value].map(|value| value.as_deref().unwrap_or("none"));
            (old_limits[index].1 != value).then(|| format!("{key} from {old} to {new}"))
        };
        let limits = format_limits(spec).into_iter().enumerate();
        let changes = Vec::from_iter(limits.filter_map(describe_limit));
        let kind = if old_limits.is_some() { PoolEventKind::Changed } else { PoolEventKind::Added };
        if !changes.is_empty() {
            self.push_pool_event(pool, kind, Some(changes.join("; ")));
        }
    }

    /// Records each breaker of the pool `name` whose phase has changed, and sets a timer for its recovery.
    pub(super) fn record_breaker_transitions(&mut self, name: &PoolName, trigger: BreakerTrigger) {
        let (at, now) = (self.now.wall, self.now.monotonic);
        let mut old_phases = self.recorded_breakers.by_pool.remove(name).unwrap_or_default();
        let Some(pool) = self.pools.get_pool(name) else { return };
        let mut push_event = |kind, team, reason| {
            let row = PoolEventRow { at, pool: name.clone(), kind, team, reason: Some(reason) };
            self.events.push(HistoryEvent::Pool(row.into()));
        };
        let mut phases = BreakerPhases::new();
        for (team, breaker) in pool.list_limiting_breakers(now) {
            let team = team.cloned();
            let phase =
                if breaker.is_tripped(now) { BreakerPhase::Open } else { BreakerPhase::Ramping };
            match phase {
                _ if old_phases.remove(&team) == Some(phase) => {}
                BreakerPhase::Open => {
                    let reason = describe_failures(breaker, team.is_some());
                    push_event(PoolEventKind::BreakerOpened, team.clone(), reason)
                }
                BreakerPhase::Ramping => {
                    push_event(PoolEventKind::BreakerRamping, team.clone(), PROBE_SUCCEEDED.into())
                }
            }
            phases.insert(team, phase);
            let recovery_time = breaker.predict_recovery_time(pool.spec.slots);
            if recovery_time > now {
                self.timers.insert((recovery_time, EngineTimer::BreakerRecovery(name.clone())));
            }
        }
        for (team, old_phase) in old_phases {
            let reason = match (trigger, old_phase) {
                (BreakerTrigger::Operator, _) => "an operator closed it".into(),
                (BreakerTrigger::Edit, _) => "the pool's limits changed".into(),
                (BreakerTrigger::Outcome, _) if pool.breaker.is_tripped(now) => {
                    "the breaker for all teams replaced it".into()
                }
                (_, BreakerPhase::Ramping) => "the ramp reached the pool's slots".into(),
                (BreakerTrigger::Outcome, BreakerPhase::Open) => PROBE_SUCCEEDED.into(),
                (BreakerTrigger::Timer, BreakerPhase::Open) => {
                    format!("no probe failed for {}", format_duration(OUTCOME_TTL))
                }
            };
            push_event(PoolEventKind::BreakerClosed, team, reason);
        }
        if !phases.is_empty() {
            self.recorded_breakers.by_pool.insert(name.clone(), phases);
        }
    }
}

const PROBE_SUCCEEDED: &str = "a probe succeeded";

/// Every team can read the events of the shared breaker, so they name no job.
fn describe_failures(breaker: &CircuitBreaker, is_team_breaker: bool) -> String {
    let jobs = breaker.get_tripping_jobs();
    let summary = format!("{} failed", format_count(jobs.len(), "job"));
    match is_team_breaker {
        true => {
            format!("{summary}: {}", Vec::from_iter(jobs.iter().map(JobName::as_str)).join(", "))
        }
        false => summary,
    }
}

fn format_limits(spec: &PoolSpec) -> [(&'static str, Option<String>); 7] {
    [
        ("team", Some(spec.team.to_string())),
        ("slots", Some(spec.slots.to_string())),
        ("per_team", spec.per_team.map(|slots| slots.to_string())),
        ("team_weights", spec.format_team_weights()),
        ("rate", spec.rate.map(|rate| rate.to_string())),
        ("retry_budget", spec.retry_budget.map(|percentage| format!("{percentage}%"))),
        ("breaker", Some(spec.breaker.to_string())),
    ]
}
