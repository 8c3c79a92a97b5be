//! Explains why a job or a run is not running, and suggests a remedy.

use axum::Json;
use axum::extract::State;
use stagger_api::{Blocker, BlockerKind, CauseResponse, JobExplanationResponse, TaskOutcome};
use stagger_engine::{AwaitedTimes, BlockerTarget, RunBlocker, RunExplanation, WorkerCapacity};
use stagger_model::lookup::{HistoryLookup, LookupError};
use stagger_model::text::format_count;
use stagger_model::{
    JobName, JobRow, LaunchName, Remedy, Role, RunRow, RunState, TaskRow, TaskState, Team,
    TeamScope,
};
use stagger_operations::{
    Cause, CauseTracer, describe_missing_run, describe_pool_pause, describe_run_state,
    find_awaited_run, find_upstream_remedy, list_unsuccessful_tasks,
};
use stagger_state::{MessageRoutes, ReplicatedState, WorkerSummary};
use stagger_timetable::SchedulePlanner;
use tokio::task::spawn_blocking;

use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::PathParam;
use crate::lookup::LookupCostClass;
use crate::state::AppState;

/// Each blocker can require a history lookup, and a longer list would hide the rest of the run's page.
const MAX_LISTED_BLOCKERS: usize = 20;
/// Fits one screen. A job with `after: previous` can have a chain of thousands of runs.
const MAX_LISTED_CAUSES: usize = 20;
/// Fits one screen. `/runs/{launch}/tasks` lists all tasks.
const MAX_LISTED_TASKS: usize = 20;

pub(super) async fn explain_job(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(job): PathParam<JobName>,
) -> Result<Json<JobExplanationResponse>, ApiError> {
    caller.authorize_job(&job)?;
    let mut response = explain_job_state(&caller, &app, job.clone()).await?;
    let triggers = caller.node.read_state(|state| state.message_listeners.clone());
    if triggers.contains_key(&job)
        && let Some(restriction) =
            spawn_blocking(move || MessageRoutes::new(&triggers).find_restriction(&job)).await?
    {
        response.reason += &format!(", but in `on_message`, {}", restriction.describe_cause());
        let remedy = Remedy::from(restriction.get_remedy());
        response.remedy = Some(match response.remedy {
            Some(text) => format!("{text}; {remedy}"),
            None => remedy.to_string(),
        });
        response.remedies.push(remedy.into());
    }
    Ok(Json(response))
}

pub(super) async fn explain_run(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(launch): PathParam<LaunchName>,
) -> Result<Json<JobExplanationResponse>, ApiError> {
    caller.authorize_job(&launch.job)?;
    let state = caller.node.read_state(Clone::clone);
    // Only the leader knows the connected workers, which a finished run does not need.
    let workers = match state.engine.get_run_state(&launch) {
        Some(_) => caller.node.get_overview().await?.workers,
        None => Vec::new(),
    };
    if let Some(explanation) = state.engine.explain_run(&launch, &list_capacities(&workers)) {
        return explain_open_run(&caller, &app, &state, &workers, launch, explanation)
            .await
            .map(Json);
    }
    let lookup = app.snapshots.run_lookup(
        LookupCostClass::Page,
        caller.get_tenant(),
        TeamScope::All,
        move |_, history| {
            let run = (history.find_run(&launch)?)
                .ok_or_else(|| super::runs::create_not_found_error(history, &launch))?;
            let task_rows = history.list_try_tasks(&launch, Some(run.try_number))?;
            Ok(explain_finished_run(run, &task_rows))
        },
    );
    lookup.await.map(Json)
}

fn explain_finished_run(run: RunRow, task_rows: &[TaskRow]) -> JobExplanationResponse {
    let (reason, RunRow { launch, state, .. }) = (describe_run_state(&run), run);
    let remedy = (state == RunState::Failed)
        .then(|| Remedy::RerunFailed { launch: launch.clone(), task: None });
    let (unsuccessful_tasks, unsuccessful_task_count) = list_task_outcomes(task_rows);
    JobExplanationResponse {
        unsuccessful_tasks,
        unsuccessful_task_count,
        ..create_response(launch.job.clone(), Some(launch), reason, Vec::from_iter(remedy))
    }
}

fn create_response(
    job: JobName,
    launch: Option<LaunchName>,
    reason: String,
    remedies: Vec<Remedy>,
) -> JobExplanationResponse {
    JobExplanationResponse {
        job,
        launch,
        wait_reason: None,
        reason,
        remedy: remedies.iter().map(Remedy::to_string).reduce(|left, right| left + "; " + &right),
        remedies: remedies.into_iter().map(Into::into).collect(),
        blockers: Vec::new(),
        blocker_count: 0,
        causes: Vec::new(),
        cause_count: 0,
        unsuccessful_tasks: Vec::new(),
        unsuccessful_task_count: 0,
    }
}

/// Returns the first unsuccessful tasks, and the number of all.
fn list_task_outcomes(task_rows: &[TaskRow]) -> (Vec<TaskOutcome>, usize) {
    let mut tasks = list_unsuccessful_tasks(task_rows);
    let task_count = tasks.len();
    tasks.truncate(MAX_LISTED_TASKS);
    (tasks, task_count)
}

/// Returns the nearest causes and the root cause, and the number of all.
fn truncate_causes(mut causes: Vec<Cause>) -> (Vec<CauseResponse>, usize) {
    let cause_count = causes.len();
    if cause_count > MAX_LISTED_CAUSES {
        causes.drain(MAX_LISTED_CAUSES - 1..cause_count - 1);
    }
    (causes.into_iter().map(Into::into).collect(), cause_count)
}

fn list_capacities(workers: &[WorkerSummary]) -> Vec<WorkerCapacity> {
    workers.iter().map(|worker| worker.capacity.clone()).collect()
}

async fn explain_job_state(
    caller: &ReadCaller,
    app: &AppState,
    job: JobName,
) -> Result<JobExplanationResponse, ApiError> {
    let (overview, state) =
        (caller.node.get_overview().await?, caller.node.read_state(Clone::clone));
    let Some((launch, explanation)) =
        state.engine.explain_job(&job, &list_capacities(&overview.workers))
    else {
        let row =
            super::listing::find_job(&state, &job)?.build_row(&mut SchedulePlanner::default());
        let (mut reason, remedy) = overview.launch_blocker.map_or_else(
            || explain_idle_job(&row),
            |blocker| (blocker.to_string(), Remedy::ShowStatus),
        );
        let mut remedies = vec![remedy];
        let backfills = state.list_pending_backfills();
        for (number, backfill) in backfills
            .filter(|(_, backfill)| backfill.job == job && state.is_backfill_paused(backfill))
        {
            let remaining_times = format_count(backfill.pending_times.len(), "remaining time");
            reason += &format!(", and backfill {number} is paused with {remaining_times}");
        }
        if let Some(last_run) = state
            .job_health
            .get(&job)
            .filter(|health| health.is_failing())
            .and_then(|health| health.last_run.as_ref())
        {
            reason += &format!(
                ", and its last run, {}, failed ({})",
                last_run.launch,
                last_run.reason.clone().unwrap_or_default()
            );
            // A trigger would not repair the failed time.
            remedies.retain(|remedy| !matches!(remedy, Remedy::TriggerJob { .. }));
            remedies.push(Remedy::RerunFailed { launch: last_run.launch.clone(), task: None });
        }
        return Ok(create_response(job, None, reason, remedies));
    };
    explain_open_run(caller, app, &state, &overview.workers, launch, explanation).await
}

/// Adds what the engine does not know to its `explanation`: history, heartbeats, the job's definition and the caller's teams.
async fn explain_open_run(
    caller: &ReadCaller,
    app: &AppState,
    state: &ReplicatedState,
    workers: &[WorkerSummary],
    launch: LaunchName,
    explanation: RunExplanation<String>,
) -> Result<JobExplanationResponse, ApiError> {
    let RunExplanation { wait, mut reason, remedy, upstream } = explanation;
    reason.extend(upstream.as_ref().map(|times| describe_missing_run(state, times)));
    if let Some(Remedy::ResumePool { pool }) = &remedy {
        reason += &describe_pool_pause(state, pool, &caller.get_scope());
    }
    let (job, scope, capacities) =
        (launch.job.clone(), caller.get_scope(), list_capacities(workers));
    let operate_scope = caller.grant.get_scope(Role::Operate);
    let remedy = remedy.map(|remedy| restrict_pool_remedy(remedy, state, &operate_scope));
    let blocked_launch = launch.clone();
    let lookup = app.snapshots.run_lookup(
        LookupCostClass::Page,
        caller.get_tenant(),
        TeamScope::All,
        move |state, history| {
            let upstream_remedy = match &upstream {
                Some(AwaitedTimes { job, .. }) if !scope.contains_job(job) => Some(
                    format!("contact team {}, which owns the upstream job", job.get_team()).into(),
                ),
                Some(times) => find_upstream_remedy(state, history, times)?,
                None => None,
            };
            let blockers = state.engine.list_run_blockers(&blocked_launch, &capacities);
            let blocker_count = blockers.len();
            let blockers = blockers.into_iter().take(MAX_LISTED_BLOCKERS);
            let blockers =
                blockers.map(|blocker| describe_blocker(blocker, state, history, &scope));
            let blockers = (blockers.collect::<Result<Vec<_>, _>>()?, blocker_count);
            let find_run = &|launch: &LaunchName| history.find_run(launch);
            let tracer =
                CauseTracer { state, history, find_run, workers: &capacities, scope: &scope };
            let mut causes = tracer.list_causes(&blocked_launch)?;
            for remedy in causes.iter_mut().flat_map(|cause| &mut cause.remedies) {
                *remedy = restrict_pool_remedy(remedy.clone(), state, &operate_scope);
            }
            let causes = truncate_causes(causes);
            let tasks = list_task_outcomes(&history.list_try_tasks(&blocked_launch, None)?);
            Ok((upstream_remedy, blockers, causes, tasks))
        },
    );
    let (upstream_remedy, (blockers, blocker_count), (causes, cause_count), tasks) = lookup.await?;
    let (unsuccessful_tasks, unsuccessful_task_count) = tasks;
    let mut remedy = upstream_remedy.or(remedy);
    let has_lease = |worker: &&WorkerSummary| {
        let mut attempts = state.engine.list_leased_attempts(&worker.id);
        attempts.any(|attempt| *attempt.get_launch() == launch && attempt.lease_duration.is_some())
    };
    if let Some(heartbeat_warning) =
        workers.iter().filter(has_lease).find_map(super::workers::describe_missed_heartbeats)
    {
        reason += &format!(", and {heartbeat_warning}");
        remedy =
            Some("the attempt is lost when its lease expires, unless the worker reconnects".into());
    }
    match state.engine.list_open_launches(&job).count() - 1 {
        0 => {}
        other_run_count => {
            reason += &format!(" (the job has {} open)", format_count(other_run_count, "other run"))
        }
    }
    match state.timetable.get_job(&job) {
        Some(job) if job.is_paused() => {
            let origin = job.get_pause_record().map_or_default(|pause| pause.format_suffix(true));
            reason += &format!(", and the job is paused{origin}");
        }
        Some(_) => {}
        None => {
            reason += ", and the job has been removed";
            remedy = Some(Remedy::CancelRun { job: job.clone() });
        }
    }
    let mut remedies = Vec::from_iter(remedy);
    if state.engine.is_run_tearing_down(&launch) {
        remedies.push(Remedy::ForceCancel { launch: launch.clone() });
    }
    let has_failed = |task: &TaskOutcome| task.state == TaskState::Failed && !task.allow_failure;
    if unsuccessful_tasks.iter().any(has_failed) && !state.engine.is_run_cancelled(&launch) {
        remedies.push(Remedy::RerunFailed { launch: launch.clone(), task: None });
    }
    Ok(JobExplanationResponse {
        wait_reason: wait,
        blockers,
        blocker_count,
        causes,
        cause_count,
        unsuccessful_tasks,
        unsuccessful_task_count,
        ..create_response(job, Some(launch), reason, remedies)
    })
}

fn describe_blocker(
    RunBlocker { target, mut reason, tasks }: RunBlocker,
    state: &ReplicatedState,
    history: &dyn HistoryLookup,
    scope: &TeamScope,
) -> Result<Blocker, LookupError> {
    let kind = match target {
        BlockerTarget::Upstream(times) => {
            reason += &describe_missing_run(state, &times);
            match find_awaited_run(history, &times)? {
                Some(launch) => BlockerKind::Run { team: Team::from_job(&launch.job), launch },
                None => BlockerKind::Job { team: Team::from_job(&times.job), job: times.job },
            }
        }
        BlockerTarget::Run(launch) => {
            BlockerKind::Run { team: Team::from_job(&launch.job), launch }
        }
        BlockerTarget::Pool(pool) => {
            reason += &describe_pool_pause(state, &pool, scope);
            BlockerKind::Pool { pool }
        }
        BlockerTarget::Worker(labels) => BlockerKind::Worker { labels },
    };
    Ok(Blocker { kind, reason, task: tasks[0].clone(), task_count: tasks.len() })
}

/// Replaces the remedy of resuming a pool whose team is outside `operate_scope`.
fn restrict_pool_remedy(
    remedy: Remedy,
    state: &ReplicatedState,
    operate_scope: &TeamScope,
) -> Remedy {
    if let Remedy::ResumePool { pool } = &remedy
        && let Some(spec) = state.engine.get_pool_spec(pool)
        && !operate_scope.contains_team(&spec.team)
    {
        return format!("contact team {}, which owns the pool", spec.team).into();
    }
    remedy
}

/// Returns the reason why a job has no open run, and the remedy.
fn explain_idle_job(
    JobRow { job, spec, paused, pause, next_scheduled_at, next_at, .. }: &JobRow,
) -> (String, Remedy) {
    let trigger_remedy = Remedy::TriggerJob { job: job.clone() };
    match (next_at.zip(*next_scheduled_at), &spec.on_message) {
        _ if *paused => {
            let origin = pause.as_ref().map_or_default(|pause| pause.format_suffix(true));
            (format!("the job is paused{origin}"), Remedy::ResumeJob { job: job.clone() })
        }
        (Some((planned_at, scheduled_at)), _) if planned_at > scheduled_at => (
            format!(
                "the job is not due until {planned_at} (scheduled time {scheduled_at} plus the `spread` offset)"
            ),
            trigger_remedy,
        ),
        (Some((planned_at, _)), _) => {
            (format!("the job is not due until {planned_at}"), trigger_remedy)
        }
        (None, Some(on_message)) => (
            format!(
                "the job is waiting for a message on subject {}, on the NATS server set by --nats",
                on_message.subject
            ),
            trigger_remedy,
        ),
        (None, None) if spec.timing.schedules.is_empty() => {
            ("the job has no schedule".into(), trigger_remedy)
        }
        (None, None) => ("the schedule's `end` has passed".into(), trigger_remedy),
    }
}
