//! Handlers that list, explain, pause and resume pools.

use std::cmp::Ordering;

use axum::Json;
use axum::extract::State;
use stagger_api::{
    ChangeCountResponse, ListPoolsParams, PausePoolBody, PoolAttempt, PoolAttemptColumn,
    PoolAttemptParams, PoolColumn, PoolDetails, PoolResponse, PoolTeam, PoolTeamColumn,
    PoolTeamParams,
};
use stagger_cluster::ClusterError;
use stagger_engine::{Engine, PoolExplainer, TeamPoolShare};
use stagger_model::{PoolName, PoolRow, RunState, SearchTerms, TeamScope};
use stagger_operations::plan_pause;
use stagger_state::{ChangeRequest, CommandError, PauseTarget, ReplicatedState};

use super::jobs::build_change_count_response;
use super::pool_conditions::describe_conditions;
use crate::auth::{OperateCaller, ReadCaller};
use crate::error::ApiError;
use crate::extract::{JsonBody, PathParam};
use crate::lookup::LookupCostClass;
use crate::paging::{PagedQueryParams, bound_page, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

/// The number of attempts on all pages, in which each of `following_items` counts as one.
const ATTEMPT_COUNT_HEADER: &str = "x-attempt-count";

/// Lists the pools of all teams, because any team can use any pool.
pub(super) async fn list_pools(
    caller: ReadCaller,
    State(app): State<AppState>,
    PagedQueryParams(params, page): PagedQueryParams<ListPoolsParams, PoolColumn>,
) -> Result<EncodedJson<Vec<PoolResponse>>, ApiError> {
    let terms = SearchTerms::parse_terms(&params.search.unwrap_or_default())?;
    let open_run_count = caller.node.read_state(|state| {
        state.engine.count_runs(RunState::Queued) + state.engine.count_runs(RunState::Running)
    });
    let (class, tenant) = (LookupCostClass::from_scan_length(open_run_count), caller.get_tenant());
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |_, history| {
        let mut pools = history.list_pools();
        pools.retain(|row| {
            params.state.is_none_or(|state| row.state == state)
                && terms.matches_name(&format!("{} {}", row.pool, row.spec.team))
        });
        let total_count = pools.len();
        let pools = select_page(pools, &page, |a, b| compare_pools(page.sort, a, b));
        Ok(EncodedJson::from_rows(pools).with_total_count(total_count))
    });
    lookup.await
}

fn compare_pools(column: Option<PoolColumn>, a: &PoolRow, b: &PoolRow) -> Ordering {
    let ordering = match column {
        None | Some(PoolColumn::Pool) => Ordering::Equal,
        Some(PoolColumn::Team) => a.spec.team.cmp(&b.spec.team),
        Some(PoolColumn::State) => a.state.as_str().cmp(b.state.as_str()),
        Some(PoolColumn::InUse) => a.slots_in_use.cmp(&b.slots_in_use),
        Some(PoolColumn::Waiting) => a.waiting_count.cmp(&b.waiting_count),
        Some(PoolColumn::RetriesDeferred) => a.deferred_count.cmp(&b.deferred_count),
    };
    ordering.then_with(|| a.pool.cmp(&b.pool))
}

fn create_not_found_error(pool: &PoolName) -> ApiError {
    ClusterError::from(CommandError::NoSuchPool(pool.clone())).into()
}

/// Calls `read` with the caller's scope on a blocking thread, because it may visit every attempt of `pool`.
async fn read_pool<T: Send + 'static>(
    caller: &ReadCaller,
    app: &AppState,
    pool: PoolName,
    read: impl Fn(&Engine, PoolExplainer<'_>, &TeamScope) -> T + Send + Sync + 'static,
) -> Result<T, ApiError> {
    let class = LookupCostClass::from_scan_length(caller.node.read_state(|state| {
        state.engine.get_pool_explainer(&pool).map_or(0, |pool| pool.estimate_scan_length())
    }));
    let (tenant, scope) = (caller.get_tenant(), caller.get_scope());
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |state, _| {
        let explainer = state.engine.get_pool_explainer(&pool);
        Ok(read(&state.engine, explainer.ok_or_else(|| create_not_found_error(&pool))?, &scope))
    });
    lookup.await
}

pub(super) async fn get_pool(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(name): PathParam<PoolName>,
) -> Result<Json<PoolDetails>, ApiError> {
    let lookup = read_pool(&caller, &app, name, |engine, explainer, scope| {
        let explanation = explainer.explain_state(scope);
        let (breaker, pool) = (explanation.row.spec.breaker, PoolResponse::from(explanation.row));
        Json(PoolDetails {
            conditions: describe_conditions(engine, &explainer, &pool, explanation.conditions),
            pool,
            breaker,
            is_removed: explanation.is_removed,
            startable: explanation.startable_count,
            retries_in_backoff: explainer.count_retries_in_backoff(),
        })
    });
    lookup.await
}

pub(super) async fn list_pool_teams(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(pool): PathParam<PoolName>,
    PagedQueryParams(_, page): PagedQueryParams<PoolTeamParams, PoolTeamColumn>,
) -> Result<EncodedJson<Vec<PoolTeam>>, ApiError> {
    let page = bound_page(page)?;
    let lookup = read_pool(&caller, &app, pool, move |_, explainer, scope| {
        let shares = explainer.list_team_shares(scope);
        let total_count = shares.len();
        let shares = select_page(shares, &page, |a, b| compare_teams(page.sort, a, b));
        let teams = shares.into_iter().map(|share| PoolTeam {
            team: share.team,
            in_use: share.load.slots_in_use,
            waiting: share.load.queued_count,
            weight: share.weight,
            share: share.share_percentage,
            retries_left: share.remaining_retries,
            retries_deferred: share.load.deferred_count,
        });
        EncodedJson::<Vec<PoolTeam>>::from_rows(teams).with_total_count(total_count)
    });
    lookup.await
}

fn compare_teams(column: Option<PoolTeamColumn>, a: &TeamPoolShare, b: &TeamPoolShare) -> Ordering {
    let ordering = match column {
        None | Some(PoolTeamColumn::Team) => Ordering::Equal,
        Some(PoolTeamColumn::InUse) => a.load.slots_in_use.cmp(&b.load.slots_in_use),
        Some(PoolTeamColumn::Waiting) => a.load.queued_count.cmp(&b.load.queued_count),
        Some(PoolTeamColumn::RetriesDeferred) => a.load.deferred_count.cmp(&b.load.deferred_count),
    };
    ordering.then_with(|| (a.team.is_none(), &a.team).cmp(&(b.team.is_none(), &b.team)))
}

pub(super) async fn list_pool_attempts(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(pool): PathParam<PoolName>,
    PagedQueryParams(params, page): PagedQueryParams<PoolAttemptParams, PoolAttemptColumn>,
) -> Result<EncodedJson<Vec<PoolAttempt>>, ApiError> {
    let page = bound_page(page)?;
    let terms = SearchTerms::parse_terms(&params.search.unwrap_or_default())?;
    let lookup = read_pool(&caller, &app, pool, move |engine, explainer, scope| {
        let attempts = Vec::from_iter(explainer.list_attempts().filter(|attempt| {
            scope.contains_team(attempt.team)
                && params.state.is_none_or(|state| attempt.state == state)
                && terms.matches_name(attempt.launch.job.as_str())
        }));
        let total_count = attempts.len();
        let item_count: usize =
            attempts.iter().map(|attempt| attempt.following_item_count as usize).sum();
        let attempts = select_page(attempts, &page, |a, b| compare_attempts(page.sort, a, b));
        let rows = attempts.into_iter().filter_map(|attempt| build_attempt(engine, attempt));
        let page = EncodedJson::<Vec<PoolAttempt>>::from_rows(rows).with_total_count(total_count);
        EncodedJson::new(([(ATTEMPT_COUNT_HEADER, total_count + item_count)], page))
    });
    lookup.await
}

fn compare_attempts(
    column: Option<PoolAttemptColumn>,
    a: &stagger_engine::PoolAttempt,
    b: &stagger_engine::PoolAttempt,
) -> Ordering {
    let ordering = match column {
        None | Some(PoolAttemptColumn::State) => (a.state, a.since).cmp(&(b.state, b.since)),
        Some(PoolAttemptColumn::Launch) => a.launch.cmp(b.launch),
        Some(PoolAttemptColumn::Slots) => a.slots.cmp(&b.slots),
        Some(PoolAttemptColumn::Since) => a.since.cmp(&b.since),
    };
    ordering.then(a.key.cmp(&b.key))
}

fn build_attempt(engine: &Engine, attempt: stagger_engine::PoolAttempt) -> Option<PoolAttempt> {
    let row = engine.get_attempt_row(attempt.key)?;
    Some(PoolAttempt {
        launch: row.launch,
        task: row.task,
        item: row.item.map(|(_, item)| stagger_model::format_item_name(&item).into()),
        attempt: row.attempt,
        state: attempt.state,
        since: attempt.since,
        slots: attempt.slots,
        is_probe: attempt.is_probe,
        following_items: attempt.following_item_count,
        worker: row.worker,
        reason: row.reason,
    })
}

pub(super) async fn pause_pool(
    caller: OperateCaller,
    PathParam(pool): PathParam<PoolName>,
    JsonBody(body): JsonBody<PausePoolBody>,
) -> Result<Json<ChangeCountResponse>, ApiError> {
    let request = plan_pause(PauseTarget::Pool(pool.clone()), body.note.as_deref())?;
    commit_owner_request(&caller, &pool, request).await
}

pub(super) async fn resume_pool(
    caller: OperateCaller,
    PathParam(pool): PathParam<PoolName>,
) -> Result<Json<ChangeCountResponse>, ApiError> {
    commit_owner_request(&caller, &pool, ChangeRequest::PausePool(pool.clone(), false)).await
}

pub(super) async fn close_breaker(
    caller: OperateCaller,
    PathParam(pool): PathParam<PoolName>,
) -> Result<Json<ChangeCountResponse>, ApiError> {
    commit_owner_request(&caller, &pool, ChangeRequest::CloseBreaker(pool.clone())).await
}

/// Commits `request` if the caller may operate the team that owns `pool`.
async fn commit_owner_request(
    caller: &OperateCaller,
    pool: &PoolName,
    request: ChangeRequest,
) -> Result<Json<ChangeCountResponse>, ApiError> {
    let get_owner = |state: &ReplicatedState| Some(state.engine.get_pool_spec(pool)?.team.clone());
    if let Some(team) = caller.node.read_state(get_owner) {
        caller.resolve_team_scope(Some(team))?;
    }
    build_change_count_response(caller.commit_request(request).await?)
}
