//! Describes the conditions that limit a pool, in sentences that both the CLI and the web UI show.

use std::collections::BTreeMap;

use stagger_api::{PoolCondition, PoolResponse};
use stagger_engine::{AffectedTeams, BreakerDetails, Engine, PoolExplainer};
use stagger_model::text::format_count;
use stagger_model::{
    BlockReason, PoolAttemptState, PoolConditionKind, PoolLimit, PoolName, Reason,
};

/// A breaker lists only the jobs that opened it. The wait reason of a queued run also counts the jobs that have failed since.
pub(super) fn describe_conditions(
    engine: &Engine,
    explainer: &PoolExplainer<'_>,
    pool: &PoolResponse,
    conditions: Vec<stagger_engine::PoolCondition>,
) -> Vec<PoolCondition> {
    let mut conditions =
        Vec::from_iter(conditions.into_iter().map(|each| describe_condition(pool, each)));
    let is_open_breaker = |condition: &PoolCondition| {
        condition.kind == PoolConditionKind::Held && condition.recovery_at.is_some()
    };
    if !conditions.iter().any(is_open_breaker) {
        return conditions;
    }
    let mut launches_by_team = BTreeMap::new();
    for attempt in explainer.list_attempts().filter(|each| each.state == PoolAttemptState::Queued) {
        launches_by_team.entry(attempt.team).or_insert(attempt.launch);
    }
    for condition in conditions.iter_mut().filter(|condition| is_open_breaker(condition)) {
        let failed_job_count = (launches_by_team.iter())
            .filter(|&(&team, _)| condition.team.as_ref().is_none_or(|blocked| blocked == team))
            .find_map(|(_, launch)| {
                get_failed_job_count(&engine.get_run_row(launch)?.reason?, &pool.pool)
            });
        let listed_count = condition.failed_jobs.len() + condition.other_failed_jobs;
        condition.additional_failed_jobs =
            failed_job_count.unwrap_or(0).saturating_sub(listed_count);
        // The breaker for all teams comes first, and every wait reason then has its count.
        if condition.team.is_none() {
            break;
        }
    }
    conditions
}

/// Returns `None` unless `reason` is an open breaker of `pool`.
fn get_failed_job_count(reason: &Reason, pool: &PoolName) -> Option<usize> {
    match reason {
        Reason::InTask(_, reason) | Reason::InTaskItem { reason, .. } => {
            get_failed_job_count(reason, pool)
        }
        Reason::Blocked(reason) => match &**reason {
            BlockReason::Pool(
                name,
                PoolLimit::BreakerTripped { failing_job_count }
                | PoolLimit::TeamBreakerTripped { failing_job_count, .. },
            ) if name == pool => Some(*failing_job_count),
            _ => None,
        },
        _ => None,
    }
}

fn describe_condition(
    pool: &PoolResponse,
    condition: stagger_engine::PoolCondition,
) -> PoolCondition {
    let stagger_engine::PoolCondition { kind, teams, since, actor, next_start_at, breaker } =
        condition;
    let (subject, team) = match teams {
        AffectedTeams::All => ("all teams".into(), None),
        AffectedTeams::Team(team) => (format!("team {team}"), Some(team)),
        AffectedTeams::Other => ("another team".into(), None),
    };
    let (description, next_step) = match kind {
        PoolConditionKind::Paused => (
            actor.map_or("The pool is paused".into(), |actor| format!("{actor} paused the pool"))
                + &pool.pause_note.as_ref().map_or(".".into(), |note| format!(" ({note}).")),
            format!("Running attempts finish. No attempt starts until team {} resumes the pool.", pool.team),
        ),
        PoolConditionKind::Held => (
            format!("The breaker is open for {subject}, because several jobs failed."),
            describe_probes(breaker.as_ref()),
        ),
        PoolConditionKind::Ramping => {
            let limit = breaker.as_ref().and_then(|breaker| breaker.slot_limit);
            let limit =
                limit.map_or_default(|limit| format!(", and allows {limit} of {} slots", pool.slots));
            (
                format!("A probe succeeded, so the breaker is ramping up for {subject}{limit}."),
                "The limit grows with time, and with each successful attempt.".into(),
            )
        }
        PoolConditionKind::Full => (
            format!("The pool is full, with {} of {} slots in use.", pool.in_use, pool.slots),
            "A queued attempt starts when running attempts release enough slots.".into(),
        ),
        PoolConditionKind::PerTeam => (
            format!(
                "The `per_team` limit of {} blocks {subject}.",
                format_count(pool.per_team.unwrap_or_default() as usize, "slot")
            ),
            "The team's queued attempts start when its running attempts end.".into(),
        ),
        PoolConditionKind::Rate => (
            format!("The pool is at its rate limit of {}.", pool.rate.as_deref().unwrap_or_default()),
            "Queued attempts start at that rate.".into(),
        ),
        PoolConditionKind::RetryBudget => (
            format!("The retry budget of {subject} is exhausted."),
            "Retries wait without failing. The budget refills over time, with first attempts and with successful retries.".into(),
        ),
        PoolConditionKind::Worker => (
            "The pool has free slots, and queued attempts wait for a worker.".into(),
            "They start when a worker with matching labels has a free slot.".into(),
        ),
    };
    PoolCondition {
        kind,
        team,
        description,
        next_step,
        since,
        next_start_at,
        recovery_at: breaker.as_ref().map(|breaker| breaker.recovery_at),
        other_failed_jobs: breaker.as_ref().map_or(0, |breaker| breaker.other_failed_job_count),
        additional_failed_jobs: 0,
        failed_jobs: breaker.map_or_default(|breaker| breaker.failed_jobs),
    }
}

fn describe_probes(breaker: Option<&BreakerDetails>) -> String {
    let mut text = String::from(
        "One queued attempt at a time starts as a probe. When a probe succeeds, the pool ramps up.",
    );
    if let Some(breaker) = breaker {
        if breaker.failed_probe_count > 0 {
            let probes = format_count(breaker.failed_probe_count as usize, "probe");
            text += &format!(" {probes} failed so far.");
        }
        if breaker.has_running_probe {
            text += " A probe is running.";
        }
    }
    text
}
