//! Lists the jobs, runs, pools and workers that require an operator's action.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;

use stagger_engine::{
    AffectedTeams, AwaitedTimes, BlockedRun, BlockedRunCause, BlockerTarget, Engine,
};
use stagger_model::lookup::{HistoryLookup, LaunchFilter, LookupError};
use stagger_model::{
    AwaitedRunStatus, JobName, LaunchName, PoolConditionKind, PoolName, RunState, Team, TeamScope,
    Timestamp, keywords,
};
use stagger_state::{JobHealth, ReplicatedState, WorkerSummary};
use stagger_timetable::SchedulePlanner;

use crate::backfill::find_missing_launch;
use crate::latest_runs::collect_latest_runs;
use crate::upstream_remedy::find_awaited_run;

keywords! {
    /// In descending order of severity: a shared resource, then a run that cannot progress, and then a job's outcome.
    pub enum AttentionKind {
        /// A worker has stopped sending heartbeats without draining.
        DeadWorker,
        /// The breaker of a pool is open, for all teams or for one.
        OpenBreaker,
        /// The outcome of a run is unknown.
        Unknown,
        /// No connected worker can run a queued attempt of a run.
        MissingWorker,
        /// An attempt of a run is queued in a paused pool.
        PausedPool,
        /// A run waits for an upstream or previous run that failed, was cancelled, or is past and was never launched.
        Blocked,
        /// A job missed its deadline, and has not succeeded since.
        Late,
        /// The latest run of a job failed.
        Failing,
    }
}

enum AttentionCause<'a> {
    DeadWorker,
    /// The team is `None` if the breaker blocks every team.
    OpenBreaker(&'a PoolName, Option<Team>),
    BlockedRun(&'a LaunchName, BlockedRunCause<'a>),
    Late(&'a JobName),
    Failing(&'a JobName, &'a JobHealth),
}

/// The explanation of an item.
pub struct AttentionReason {
    pub text: Option<String>,
    /// The failed or cancelled run that the item's run waits for, unless its history has expired.
    pub upstream_launch: Option<LaunchName>,
}

/// Borrows from the state and formats its reason on demand, because a list may have an item for every job.
pub struct AttentionItem<'a> {
    /// The name of the job, pool or worker.
    pub name: &'a str,
    pub since: Option<Timestamp>,
    cause: AttentionCause<'a>,
}

/// Lists the items that concern `scope`, in no particular order. Every team can use every pool and every unrestricted worker.
pub fn list_attention_items<'a>(
    state: &'a ReplicatedState,
    dead_workers: &'a [WorkerSummary],
    scope: &'a TeamScope,
    now: Timestamp,
) -> Vec<AttentionItem<'a>> {
    let is_visible = |team: Option<&Team>| team.is_none_or(|team| scope.contains_team(team));
    let workers = (dead_workers.iter())
        .filter(|worker| is_visible(worker.capacity.team.as_ref()))
        .map(|worker| AttentionItem {
            name: &worker.id.name,
            since: Some(now - worker.heartbeat_age),
            cause: AttentionCause::DeadWorker,
        });
    let breakers = (list_pools_with_open_breaker(&state.engine).into_iter())
        .flat_map(|pool| list_breaker_items(&state.engine, pool, scope));
    let mut planner = SchedulePlanner::default();
    let find_launch =
        |job: &JobName, time| find_missing_launch(state, &mut planner, job, time, now);
    let runs = state.engine.list_blocked_runs(scope, find_launch).into_iter().map(
        |BlockedRun { launch, cause, since }| AttentionItem {
            name: launch.job.as_str(),
            since,
            cause: AttentionCause::BlockedRun(launch, cause),
        },
    );
    let mut items: Vec<_> = workers.chain(breakers).chain(runs).collect();

    let unhealthy_jobs = state.job_health.iter().filter(|(job, health)| {
        (health.is_failing() || health.overdue.is_some()) && scope.contains_job(job)
    });
    for (job, health) in unhealthy_jobs {
        let create_item =
            |since, cause| AttentionItem { name: job.as_str(), since: Some(since), cause };
        let failed_run = health.last_run.as_ref().filter(|_| health.is_failing());
        items.extend(health.overdue.map(|late| create_item(late.since, AttentionCause::Late(job))));
        items.extend(
            failed_run.map(|run| create_item(run.at, AttentionCause::Failing(job, health))),
        );
    }
    items
}

/// Lists the pools whose attempts [`list_attention_items`] visits.
pub fn list_pools_with_open_breaker(engine: &Engine) -> BTreeSet<&PoolName> {
    engine.list_tripped_pools().chain(engine.list_tripped_teams().map(|(pool, _)| pool)).collect()
}

/// A pool is also `held` if the breaker of its only recent team is open, so its state does not identify the blocked teams.
fn list_breaker_items<'a>(
    engine: &Engine,
    pool: &'a PoolName,
    scope: &TeamScope,
) -> Vec<AttentionItem<'a>> {
    let conditions = engine
        .get_pool_explainer(pool)
        .map_or_default(|explainer| explainer.explain_state(scope).conditions);
    let mut items = Vec::new();
    for condition in conditions.into_iter().filter(|each| each.kind == PoolConditionKind::Held) {
        let create_item = |team| AttentionItem {
            name: pool.as_str(),
            since: condition.since,
            cause: AttentionCause::OpenBreaker(pool, team),
        };
        match &condition.teams {
            AffectedTeams::All => return vec![create_item(None)],
            AffectedTeams::Team(team) => items.push(create_item(Some(team.clone()))),
            AffectedTeams::Other => {}
        }
    }
    items
}

/// Returns the failed times that `launch` waits for, and a reason that names only their job.
fn find_failed_upstream(engine: &Engine, launch: &LaunchName) -> Option<(AwaitedTimes, String)> {
    engine.list_run_blockers(launch, &[]).into_iter().find_map(|blocker| match blocker.target {
        BlockerTarget::Upstream(times) if times.status == AwaitedRunStatus::Failed => {
            Some((times, blocker.reason))
        }
        _ => None,
    })
}

fn is_run_cancelled(history: &dyn HistoryLookup, launch: &LaunchName) -> Result<bool, LookupError> {
    let time = launch.scheduled_at;
    let filter = LaunchFilter::Job { job: &launch.job, first: time, last: time };
    let runs = collect_latest_runs(history.scan_runs(filter.into()))?;
    Ok(runs
        .iter()
        .any(|run| run.record.launch == *launch && run.record.state == RunState::Cancelled))
}

impl<'a> AttentionItem<'a> {
    pub fn get_kind(&self) -> AttentionKind {
        match &self.cause {
            AttentionCause::DeadWorker => AttentionKind::DeadWorker,
            AttentionCause::OpenBreaker(..) => AttentionKind::OpenBreaker,
            AttentionCause::BlockedRun(_, cause) => match cause {
                BlockedRunCause::UnknownOutcome => AttentionKind::Unknown,
                BlockedRunCause::MissingWorker(_) => AttentionKind::MissingWorker,
                BlockedRunCause::PausedPool(_) => AttentionKind::PausedPool,
                BlockedRunCause::FailedUpstream | BlockedRunCause::MissingUpstream(_) => {
                    AttentionKind::Blocked
                }
            },
            AttentionCause::Late(_) => AttentionKind::Late,
            AttentionCause::Failing(..) => AttentionKind::Failing,
        }
    }

    pub fn get_launch(&self) -> Option<&'a LaunchName> {
        match self.cause {
            AttentionCause::BlockedRun(launch, _) => Some(launch),
            AttentionCause::Failing(_, health) => Some(&health.last_run.as_ref()?.launch),
            _ => None,
        }
    }

    pub fn get_pool(&self) -> Option<&'a PoolName> {
        match self.cause {
            AttentionCause::OpenBreaker(pool, _)
            | AttentionCause::BlockedRun(_, BlockedRunCause::PausedPool(pool)) => Some(pool),
            _ => None,
        }
    }

    pub fn get_team(&self) -> Option<Team> {
        match &self.cause {
            AttentionCause::DeadWorker => None,
            AttentionCause::OpenBreaker(_, team) => team.clone(),
            AttentionCause::BlockedRun(launch, _) => Some(Team::from_job(&launch.job)),
            AttentionCause::Late(job) | AttentionCause::Failing(job, _) => {
                Some(Team::from_job(job))
            }
        }
    }

    /// `state` must be the state from which the item was listed. An upstream run may belong to a team that the reader cannot
    /// read, so the reason has only its name and its state.
    pub fn build_reason(
        &self,
        state: &ReplicatedState,
        history: &dyn HistoryLookup,
    ) -> Result<AttentionReason, LookupError> {
        if let AttentionCause::BlockedRun(launch, BlockedRunCause::FailedUpstream) = self.cause
            && let Some((times, _)) = find_failed_upstream(&state.engine, launch)
            && let Some(upstream_launch) = find_awaited_run(history, &times)?
        {
            let is_cancelled = is_run_cancelled(history, &upstream_launch)?;
            let outcome = if is_cancelled { "was cancelled" } else { "failed" };
            let text = Some(format!("waiting for {upstream_launch}, which {outcome}"));
            return Ok(AttentionReason { text, upstream_launch: Some(upstream_launch) });
        }
        Ok(AttentionReason { text: self.format_reason(state), upstream_launch: None })
    }

    fn format_reason(&self, state: &ReplicatedState) -> Option<String> {
        Some(match &self.cause {
            AttentionCause::DeadWorker => "stopped sending heartbeats without draining".into(),
            AttentionCause::OpenBreaker(_, None) => {
                "several jobs are failing in the pool, so it starts only probes".into()
            }
            AttentionCause::OpenBreaker(_, Some(team)) => format!(
                "several jobs of team {team} are failing in the pool, so it starts only probes for that team"
            ),
            AttentionCause::BlockedRun(launch, cause) => match cause {
                BlockedRunCause::UnknownOutcome => {
                    state.engine.get_run_row(launch)?.reason?.to_string()
                }
                BlockedRunCause::PausedPool(pool) => format!("pool {pool} is paused"),
                BlockedRunCause::FailedUpstream => find_failed_upstream(&state.engine, launch)?.1,
                BlockedRunCause::MissingUpstream(upstream_launch) => {
                    format!("waiting for {upstream_launch}, which is past and has not launched")
                }
                BlockedRunCause::MissingWorker(reason) => {
                    match state.engine.get_worker_capacities() {
                        [] => format!("{reason}, and no worker is connected"),
                        _ => format!("{reason}, and no matching worker is connected"),
                    }
                }
            },
            AttentionCause::Late(_) => "missed its deadline, and has not succeeded since".into(),
            AttentionCause::Failing(_, health) => {
                health.last_run.as_ref()?.reason.as_ref()?.to_string()
            }
        })
    }

    /// Orders all distinct items: the most severe kind first, and the newest first within a kind.
    pub fn compare_by_severity(&self, other: &Self) -> Ordering {
        let get_key =
            |item: &Self| (item.get_kind(), Reverse(item.since), item.name, item.get_launch());
        get_key(self).cmp(&get_key(other)).then_with(|| self.get_team().cmp(&other.get_team()))
    }
}
