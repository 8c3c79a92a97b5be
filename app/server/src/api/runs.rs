//! Handlers that read, cancel and rerun runs.

use std::time::Duration;

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self, Operation};
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::{IntoResponse, NoContent, Response};
use stagger_admission::FairSemaphore;
use stagger_api::{
    AttemptParams, AttemptResponse, CancelParams, LogParams, RerunRequest, RerunResponse,
    RunResponse, TaskResponse, TryParams, WaitParams,
};
use stagger_cluster::ClusterNode;
use stagger_history::{AttemptQuery, HistoryReader};
use stagger_model::lookup::HistoryLookup;
use stagger_model::work::LogName;
use stagger_model::{AttemptRow, LaunchName, MAIN_TASK, Role, RunState, Team, TeamScope};
use stagger_operations::{RUN_TABLES, find_history_gap, plan_rerun};
use stagger_state::{ChangeRequest, ReplicatedState};

use super::metadata::CurrentDefinition;
use crate::auth::{OperateCaller, ReadCaller};
use crate::error::ApiError;
use crate::extract::{JsonBody, PathParam, QueryParams};
use crate::lookup::LookupCostClass;
use crate::operation_identity::OperationIdentity;
use crate::response::{EncodedJson, TextResponse};
use crate::state::AppState;

const MAX_WAIT_SECONDS: u64 = 60;

/// Each read buffers up to a whole log, of 32 MiB at most.
static LOG_PERMITS: FairSemaphore = FairSemaphore::new(6, 2);

/// Authorizes `caller` for the job of `launch`, and calls `lookup`, which may read only rows of `launch`.
pub(super) async fn run_launch_lookup<T: Send + 'static>(
    caller: &ReadCaller,
    app: &AppState,
    launch: LaunchName,
    lookup: impl Fn(&HistoryReader, &LaunchName) -> Result<T, ApiError> + Send + Sync + 'static,
) -> Result<T, ApiError> {
    caller.authorize_job(&launch.job)?;
    let (class, tenant) = (LookupCostClass::Page, caller.get_tenant());
    app.snapshots
        .run_lookup(class, tenant, TeamScope::All, move |_, history| lookup(history, &launch))
        .await
}

pub(super) async fn get_run(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(launch): PathParam<LaunchName>,
    QueryParams(params): QueryParams<WaitParams>,
) -> Result<Json<RunResponse>, ApiError> {
    caller.authorize_job(&launch.job)?;
    let timeout = Duration::from_secs(params.wait.min(MAX_WAIT_SECONDS));
    tokio::time::timeout(timeout, wait_until_run_inactive(&app.node, &launch)).await.ok();
    let definition = CurrentDefinition::from_job(&caller.node, &launch.job);
    let lookup = run_launch_lookup(&caller, &app, launch, |history, launch| {
        history.find_run(launch)?.ok_or_else(|| create_not_found_error(history, launch))
    });
    Ok(Json(definition.describe_run(lookup.await?)))
}

/// Waits until the run has finished, or needs an operator's verdict.
async fn wait_until_run_inactive(node: &ClusterNode, launch: &LaunchName) {
    let is_active = |state: &ReplicatedState| {
        state.engine.get_run_state(launch).is_some_and(|state| state != RunState::Unknown)
    };
    let mut applied_receiver = node.watch_applied_index();
    while node.read_state(is_active) && applied_receiver.changed().await.is_ok() {}
}

pub(super) async fn list_tries(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(launch): PathParam<LaunchName>,
) -> Result<EncodedJson<Vec<RunResponse>>, ApiError> {
    let definition = CurrentDefinition::from_job(&caller.node, &launch.job);
    let lookup = run_launch_lookup(&caller, &app, launch, move |history, launch| {
        let tries = history.list_tries(launch)?;
        if tries.is_empty() {
            return Err(create_not_found_error(history, launch));
        }
        Ok(EncodedJson::from_rows(tries.into_iter().map(|row| definition.describe_run(row))))
    });
    lookup.await
}

pub(super) async fn list_tasks(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(launch): PathParam<LaunchName>,
    QueryParams(TryParams { try_number }): QueryParams<TryParams>,
) -> Result<EncodedJson<Vec<TaskResponse>>, ApiError> {
    let definition = CurrentDefinition::from_job(&caller.node, &launch.job);
    let lookup = run_launch_lookup(&caller, &app, launch, move |history, launch| {
        let tasks = history.list_try_tasks(launch, try_number)?;
        if tasks.is_empty() {
            return Err(create_try_not_found_error(history, launch, try_number));
        }
        Ok(EncodedJson::from_rows(definition.describe_tasks(tasks)))
    });
    lookup.await
}

pub(super) async fn list_attempts(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(launch): PathParam<LaunchName>,
    QueryParams(params): QueryParams<AttemptParams>,
) -> Result<EncodedJson<Vec<AttemptResponse>>, ApiError> {
    caller.authorize_job(&launch.job)?;
    let query = AttemptQuery {
        task: params.task,
        item: params.item,
        try_number: params.try_number,
        only_unsuccessful: params.troubled,
        offset: params.offset as usize,
        limit: params.limit.map(|limit| limit as usize),
    };
    let row_limit = query.offset.saturating_add(query.limit.unwrap_or(usize::MAX));
    let (class, tenant) = (LookupCostClass::from_row_limit(row_limit), caller.get_tenant());
    let lookup =
        app.snapshots.stream_lookup(class, tenant, TeamScope::All, move |_, history, writer| {
            let mut batches = history.iter_attempt_batches(&launch, &query)?;
            batches.try_for_each(|batch| writer.write_batch(batch?))
        });
    lookup.await
}

pub(super) async fn read_log(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(launch): PathParam<LaunchName>,
    QueryParams(params): QueryParams<LogParams>,
) -> Result<TextResponse, ApiError> {
    fetch_log(&caller, app, build_log_name(launch, &params)?, params.offset).await
}

/// A log that a browser saves as a file.
pub(super) struct LogAttachment {
    file_name: String,
    content: TextResponse,
}

impl IntoResponse for LogAttachment {
    fn into_response(self) -> Response {
        let disposition = format!("attachment; filename=\"{}\"", self.file_name);
        ([(CONTENT_DISPOSITION, disposition)], self.content).into_response()
    }
}

impl OperationOutput for LogAttachment {
    type Inner = String;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        TextResponse::inferred_responses(context, operation)
    }
}

pub(super) async fn download_log(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(launch): PathParam<LaunchName>,
    QueryParams(params): QueryParams<LogParams>,
) -> Result<LogAttachment, ApiError> {
    let log_name = build_log_name(launch, &params)?;
    // Windows allows no colon in a file name.
    let file_name = log_name.to_string().replace(':', "-");
    let content = fetch_log(&caller, app, log_name, params.offset).await?;
    Ok(LogAttachment { file_name, content })
}

fn build_log_name(launch: LaunchName, params: &LogParams) -> Result<LogName, ApiError> {
    let task = params.task.clone().map_or_else(|| MAIN_TASK.parse(), Ok);
    let task = task.map_err(ApiError::from_internal_error)?;
    Ok(LogName { launch, task, item: params.item_index, attempt: params.attempt })
}

/// Authorizes `caller`, and returns all bytes that the log currently has after `offset`.
async fn fetch_log(
    caller: &ReadCaller,
    app: AppState,
    log_name: LogName,
    offset: u64,
) -> Result<TextResponse, ApiError> {
    let lookup = run_launch_lookup(caller, &app, log_name.launch.clone(), {
        let log_name = log_name.clone();
        move |history, launch| {
            history.find_attempt(&log_name)?.ok_or_else(|| create_not_found_error(history, launch))
        }
    });
    let attempt = lookup.await?;
    let role = attempt.log_role.unwrap_or_else(|| {
        app.node.read_state(|state| find_current_log_role(state, &attempt)).unwrap_or(Role::Operate)
    });
    caller.require_team_role(role, &Team::from_job(&attempt.launch.job)).map_err(|error| {
        ApiError::from_forbidden(format!(
            "the log may contain unmasked Kubernetes Secrets: {error}"
        ))
    })?;
    let permit = LOG_PERMITS.acquire_permit(&caller.get_tenant()).await;
    // A task owns the permit, because a read from an archive directory continues if the client disconnects.
    let read_log = async move { (app.node.read_log(&attempt, &log_name, offset).await, permit).0 };
    Ok(TextResponse(tokio::spawn(read_log).await??))
}

/// Version 0.1.0 recorded no `log_role`, so the role for one of its attempts is that of the task's current definition.
fn find_current_log_role(state: &ReplicatedState, attempt: &AttemptRow) -> Option<Role> {
    let pipeline = state.timetable.get_job(&attempt.launch.job)?.spec.pipeline.as_ref()?;
    Some(pipeline.tasks.iter().find(|task| task.name == attempt.task)?.process.get_log_role())
}

pub(super) fn create_not_found_error(history: &HistoryReader, launch: &LaunchName) -> ApiError {
    let gap = find_history_gap(history.get_manifest(), RUN_TABLES, launch.scheduled_at);
    let gap = gap.map_or_default(|gap| format!(", and {gap}"));
    ApiError::new(
        StatusCode::NOT_FOUND,
        format!(
            "run or attempt not found for {launch}{gap}: list runs with `stagger runs {}`",
            launch.job
        ),
    )
}

pub(super) fn create_try_not_found_error(
    history: &HistoryReader,
    launch: &LaunchName,
    try_number: Option<u32>,
) -> ApiError {
    match (try_number, history.find_run(launch)) {
        (Some(try_number), Ok(Some(latest))) if !(1..=latest.try_number).contains(&try_number) => {
            let message = format!(
                "{launch} has no try {try_number}: its latest try is {}",
                latest.try_number
            );
            ApiError::new(StatusCode::NOT_FOUND, message)
        }
        _ => create_not_found_error(history, launch),
    }
}

pub(super) async fn cancel_run(
    caller: OperateCaller,
    PathParam(launch): PathParam<LaunchName>,
    QueryParams(CancelParams { force }): QueryParams<CancelParams>,
) -> Result<NoContent, ApiError> {
    caller.authorize_job(&launch.job)?;
    let create_request = if force { ChangeRequest::ForceCancel } else { ChangeRequest::Cancel };
    caller.commit_request(create_request(launch)).await?;
    Ok(NoContent)
}

pub(super) async fn start_rerun(
    caller: OperateCaller,
    State(app): State<AppState>,
    JsonBody(request): JsonBody<RerunRequest>,
) -> Result<Json<RerunResponse>, ApiError> {
    let mut jobs = request.launch.iter().map(|launch| &launch.job).chain(&request.job);
    jobs.try_for_each(|job| caller.authorize_job(job))?;
    let operation =
        caller.create_operation(OperationIdentity::Rerun(&request)).set_dry_run(request.dry_run);
    let create_plan = || {
        let (request, scope) = (request.clone(), caller.get_scope());
        app.snapshots.run_lookup(
            LookupCostClass::Plan,
            caller.get_tenant(),
            TeamScope::All,
            move |state, history| Ok(plan_rerun(state, history, &request, &scope)?),
        )
    };
    operation.execute_plan(create_plan).await.map(|(_, response)| Json(response))
}
