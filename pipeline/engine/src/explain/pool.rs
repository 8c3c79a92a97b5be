//! Explains which pool limit blocks a ready attempt.

use stagger_model::{BlockReason, PoolLimit, Remedy, WaitReason};

use super::explanation::{RunExplanation, create_wait_explanation};
use crate::attempts::{AttemptSelector, OpenAttempt};
use crate::pools::PoolAttemptSelector;

pub(super) fn explain_pool_wait(
    selector: AttemptSelector<'_>,
    attempt: &OpenAttempt,
) -> Option<RunExplanation> {
    let name = attempt.queue_key.pool.as_ref()?;
    let pool_selector @ PoolAttemptSelector { pool, queue, now, .. } =
        selector.get_pool_selector(&attempt.queue_key.pool)?;
    let team = &attempt.queue_key.requirements.team;
    let tripped_breaker = pool.find_tripped_breaker(team, now);
    let team_wait = pool.get_team_wait_reason(queue, team, attempt.slots, now);
    let is_team_at_limit = team_wait == Some(WaitReason::Pool);
    let wait = team_wait
        .filter(|&wait| wait == WaitReason::Breaker && !pool.is_paused)
        .or_else(|| {
            pool.get_wait_reason(queue, pool_selector.get_reserved_slots().max(attempt.slots), now)
        })
        .or(tripped_breaker.map(|_| WaitReason::Breaker))
        .or(team_wait)?;
    let (limit, remedy) = match wait {
        WaitReason::PoolPaused => (PoolLimit::Paused, Remedy::ResumePool { pool: name.clone() }),
        WaitReason::Breaker if let Some(breaker) = tripped_breaker => {
            let failing_job_count = breaker.count_failing_jobs();
            let limit = match pool.is_held(now) {
                true => PoolLimit::BreakerTripped { failing_job_count },
                false => PoolLimit::TeamBreakerTripped { team: team.clone(), failing_job_count },
            };
            (limit, Remedy::CloseBreaker { pool: name.clone() })
        }
        WaitReason::Breaker => {
            (PoolLimit::Ramping, "each successful attempt raises the slot limit".into())
        }
        WaitReason::Rate => (
            PoolLimit::Rate(pool.spec.rate?),
            "the task starts in queue order, or sooner with a higher `rate`".into(),
        ),
        _ if is_team_at_limit => (
            PoolLimit::PerTeam { slots: pool.spec.get_max_task_slots() },
            format!("the task starts when other tasks of team {team} end").into(),
        ),
        _ => {
            let busiest_other_team = queue
                .find_team_with_most_slots()
                .filter(|&(busiest_team, _)| busiest_team != team)
                .map(|(team, slots)| (team.clone(), slots));
            let team_slots = queue.get_team_slots(team);
            let remedy = if team_slots < queue.slots_in_use {
                format!(
                    "released slots are shared between teams by the pool's `team_weights`: team {team} has weight {}, and uses {team_slots} of the slots",
                    pool.spec.get_team_weight(team)
                )
            } else {
                "the task starts when slots are released, or sooner with a higher `priority`".into()
            };
            (
                PoolLimit::Full {
                    slots_in_use: queue.slots_in_use,
                    slots: pool.spec.slots,
                    busiest_other_team,
                },
                remedy.into(),
            )
        }
    };
    Some(create_wait_explanation(wait, BlockReason::Pool(name.clone(), limit), remedy))
}
