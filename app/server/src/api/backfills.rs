//! Handlers that start, inspect and cancel backfills.

use std::cmp::Ordering;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::NoContent;
use stagger_admission::Tenant;
use stagger_api::{
    BackfillColumn, BackfillRequest, BackfillResponse, BackfillRun, BackfillRunColumn,
    BackfillRunParams, BackfillStatus, CancelBackfillBody, ListBackfillsParams, RowTimestamp,
};
use stagger_history::{BackfillQuery, BackfillRunRow, CountedPage};
use stagger_model::lookup::HistoryLookup;
use stagger_model::{
    BackfillRow, JobName, LaunchCause, LaunchName, LaunchSuffix, SearchTerms, TeamScope, Timestamp,
};
use stagger_operations::{find_history_gap, plan_backfill, plan_cancel_backfills};
use stagger_state::{ChangeOutcome, ChangeRequest};

use super::listing::resolve_list_scope;
use crate::auth::{OperateCaller, ReadCaller};
use crate::error::ApiError;
use crate::extract::{JsonBody, PathParam};
use crate::history_page::{build_page_query, encode_page};
use crate::lookup::LookupCostClass;
use crate::operation_identity::OperationIdentity;
use crate::paging::{DEFAULT_PAGE_ROWS, PagedQueryParams, bound_page, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

pub(super) async fn start_backfill(
    caller: OperateCaller,
    State(app): State<AppState>,
    PathParam(job): PathParam<JobName>,
    JsonBody(body): JsonBody<BackfillRequest>,
) -> Result<Json<BackfillResponse>, ApiError> {
    caller.authorize_job(&job)?;
    let operation =
        caller.create_operation(OperationIdentity::Backfill(&job, &body)).set_dry_run(body.dry_run);
    let create_plan = || {
        let (job, body, scope) = (job.clone(), body.clone(), caller.get_scope());
        app.snapshots.run_lookup(
            LookupCostClass::Plan,
            caller.get_tenant(),
            TeamScope::All,
            move |state, history| Ok(plan_backfill(state, history, &job, &body, &scope)?),
        )
    };
    let (outcome, mut response) = operation.execute_plan(create_plan).await?;
    if let ChangeOutcome::Backfill(number) = outcome {
        response.backfill = Some(number);
        for (downstream, number) in response.downstream.iter_mut().zip(number + 1..) {
            downstream.backfill = Some(number);
        }
    }
    Ok(Json(response))
}

/// Looks up a backfill of any team, so the caller must authorize its job.
async fn find_backfill(
    app: &AppState,
    tenant: Tenant,
    number: u64,
) -> Result<BackfillRow, ApiError> {
    if let Some(row) = app.node.read_state(|state| state.get_backfill_row(number)) {
        return Ok(row);
    }
    let class = LookupCostClass::Page;
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |_, history| {
        history.find_backfill(number)?.ok_or_else(|| {
            let gap = find_history_gap(history.get_manifest(), &["backfills"], Timestamp::MIN);
            let gap = gap.map_or_default(|gap| format!(", and {gap}"));
            ApiError::new(StatusCode::NOT_FOUND, format!("backfill {number} not found{gap}"))
        })
    });
    lookup.await
}

pub(super) async fn get_backfill_status(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(number): PathParam<u64>,
) -> Result<Json<BackfillStatus>, ApiError> {
    let backfill = find_backfill(&app, caller.get_tenant(), number).await?;
    caller.authorize_job(&backfill.job)?;
    Ok(Json(backfill.into()))
}

pub(super) async fn list_backfills(
    caller: ReadCaller,
    State(app): State<AppState>,
    PagedQueryParams(params, page): PagedQueryParams<ListBackfillsParams, BackfillColumn>,
) -> Result<EncodedJson<Vec<BackfillStatus>>, ApiError> {
    let ListBackfillsParams { job, team, state, search } = params;
    job.iter().try_for_each(|job| caller.authorize_job(job))?;
    let scope = resolve_list_scope(&caller, team)?;
    let terms = SearchTerms::parse_terms(&search.unwrap_or_default())?;
    let sort = page.sort.filter(|&sort| sort != BackfillColumn::Backfill);
    let page = build_page_query(&page, DEFAULT_PAGE_ROWS)?;
    let query = BackfillQuery { job, state, sort_column: sort.map(BackfillColumn::as_str), page };
    let (class, tenant) = (LookupCostClass::Page, caller.get_tenant());
    let lookup = app.snapshots.run_lookup(class, tenant, scope, move |_, history| {
        let rows = history.list_backfills(&query, |job| terms.matches_name(job))?;
        encode_page(history, rows, BackfillStatus::from)
    });
    lookup.await
}

pub(super) async fn list_unfinished_backfills(
    caller: ReadCaller,
    PathParam(job): PathParam<JobName>,
) -> Result<Json<Vec<BackfillStatus>>, ApiError> {
    caller.authorize_job(&job)?;
    Ok(Json(caller.node.read_state(|state| {
        let backfills = state
            .backfills
            .iter()
            .filter(|(_, backfill)| backfill.job == job && !backfill.is_finished());
        backfills.filter_map(|(&number, _)| Some(state.get_backfill_row(number)?.into())).collect()
    })))
}

pub(super) async fn list_backfill_runs(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(number): PathParam<u64>,
    PagedQueryParams(params, page): PagedQueryParams<BackfillRunParams, BackfillRunColumn>,
) -> Result<EncodedJson<Vec<BackfillRun>>, ApiError> {
    let page = bound_page(page)?;
    let backfill = find_backfill(&app, caller.get_tenant(), number).await?;
    caller.authorize_job(&backfill.job)?;
    let (class, tenant) = (LookupCostClass::Page, caller.get_tenant());
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |_, history| {
        let mut runs = history.list_backfill_runs(&backfill)?;
        runs.retain(|run| params.state.is_none_or(|state| run.state == state));
        let total_count = runs.len();
        let rows = Some(select_page(runs, &page, |a, b| compare_runs(page.sort, a, b)));
        encode_page(history, CountedPage { rows, total_count }, |run| build_run(&backfill, run))
    });
    lookup.await
}

fn compare_runs(
    column: Option<BackfillRunColumn>,
    a: &BackfillRunRow,
    b: &BackfillRunRow,
) -> Ordering {
    let get_duration =
        |run: &BackfillRunRow| Some(run.finished_at?.get_duration_since(run.started_at?));
    let ordering = match column {
        None | Some(BackfillRunColumn::ScheduledAt) => Ordering::Equal,
        Some(BackfillRunColumn::State) => a.state.as_str().cmp(b.state.as_str()),
        Some(BackfillRunColumn::StartedAt) => a.started_at.cmp(&b.started_at),
        Some(BackfillRunColumn::Duration) => get_duration(a).cmp(&get_duration(b)),
    };
    ordering.then(a.scheduled_at.cmp(&b.scheduled_at))
}

fn build_run(backfill: &BackfillRow, run: BackfillRunRow) -> BackfillRun {
    let suffix = Some(LaunchSuffix { number: backfill.number, cause: LaunchCause::Backfill });
    BackfillRun {
        launch: LaunchName { job: backfill.job.clone(), scheduled_at: run.scheduled_at, suffix },
        date: run.date,
        scheduled_at: RowTimestamp(run.scheduled_at),
        try_number: run.try_number,
        state: run.state,
        started_at: run.started_at.map(RowTimestamp),
        finished_at: run.finished_at.map(RowTimestamp),
        reason: run.reason,
    }
}

pub(super) async fn cancel_backfill(
    caller: OperateCaller,
    State(app): State<AppState>,
    PathParam(number): PathParam<u64>,
    JsonBody(body): JsonBody<CancelBackfillBody>,
) -> Result<Json<BackfillStatus>, ApiError> {
    caller.authorize_job(&find_backfill(&app, caller.get_tenant(), number).await?.job)?;
    let request = ChangeRequest::CancelBackfill { number, keeps_open_runs: body.keep_open_runs };
    caller.commit_request(request).await?;
    caller.node.wait_for_read_index().await?;
    Ok(Json(find_backfill(&app, caller.get_tenant(), number).await?.into()))
}

pub(super) async fn cancel_backfills(
    caller: OperateCaller,
    PathParam(job): PathParam<JobName>,
) -> Result<NoContent, ApiError> {
    caller.authorize_job(&job)?;
    let operation = caller
        .create_operation(OperationIdentity::Change(&ChangeRequest::CancelBackfills(job.clone())));
    if operation.find_recorded_outcome().is_none() {
        let request = caller.node.read_state(|state| plan_cancel_backfills(state, &job))?;
        operation.commit_request(request).await?;
    }
    Ok(NoContent)
}
