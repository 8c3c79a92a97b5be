//! Handlers that forecast launches and pool load, and rebalance jobs.

use std::convert::identity;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use stagger_admission::Tenant;
use stagger_api::{
    ForecastParams, ForecastReport, LaunchRateForecast, LaunchRateParams, PlannedLaunch,
    RebalanceRequest, RebalanceResponse,
};
use stagger_model::{TeamScope, Timestamp};
use stagger_operations::{DEFAULT_FORECAST_DAYS, ForecastInput, plan_rebalance};
use stagger_state::ReplicatedState;
use stagger_system::get_current_time;
use stagger_timetable::forecast::{ForecastContext, ForecastLimitError};

use crate::auth::{DeployCaller, ReadCaller};
use crate::error::ApiError;
use crate::extract::{JsonBody, QueryParams};
use crate::lookup::{LookupCostClass, run_forecast};
use crate::operation_identity::OperationIdentity;
use crate::response::EncodedJson;
use crate::state::AppState;

/// Covers the 24 hours that the Overview page charts, at any minute of the current hour.
const CHART_DAYS: u32 = 2;
/// A cached report is recomputed at this interval, because new history can change the duration estimates.
const REPORT_REFRESH_SECONDS: i64 = 300;

/// Estimates durations from the history of all teams, because their tasks share pools.
pub(super) async fn load_forecast_input(
    app: &AppState,
    caller: &ReadCaller,
    from: Option<Timestamp>,
) -> Result<ForecastInput, ApiError> {
    let (tenant, scope) = (caller.get_tenant(), caller.get_scope());
    let lookup = app.snapshots.run_lookup(
        LookupCostClass::Plan,
        tenant,
        TeamScope::All,
        move |state, history| {
            let now = get_current_time();
            let input =
                ForecastInput::from_state(state.clone(), scope.clone(), from.unwrap_or(now));
            Ok(input.with_history(history, now)?)
        },
    );
    lookup.await
}

pub(super) async fn compute_forecast<T: Send + 'static>(
    tenant: &Tenant,
    input: ForecastInput,
    compute: impl FnOnce(ForecastContext) -> Result<T, ForecastLimitError> + Send + 'static,
) -> Result<T, ApiError> {
    run_forecast(tenant, move || compute(input.as_forecast()))
        .await?
        .map_err(ApiError::from_invalid_input)
}

fn truncate_current_time(unit_seconds: i64) -> Timestamp {
    Timestamp::from_seconds(get_current_time().as_seconds() / unit_seconds * unit_seconds)
}

pub(super) async fn get_report(
    caller: ReadCaller,
    State(app): State<AppState>,
    QueryParams(ForecastParams { from, days, balanced }): QueryParams<ForecastParams>,
) -> Result<Json<Arc<ForecastReport>>, ApiError> {
    let (tenant, days) = (caller.get_tenant(), days.unwrap_or(DEFAULT_FORECAST_DAYS));
    let revision = app.node.read_state(ReplicatedState::get_revision);
    let start = from.unwrap_or_else(|| truncate_current_time(60));
    let estimated_at = truncate_current_time(REPORT_REFRESH_SECONDS);
    let cache_key = ((revision, caller.get_scope(), start), estimated_at, days, balanced);
    let computation = async {
        let input = load_forecast_input(&app, &caller, from).await?;
        compute_forecast(&tenant, input, move |forecast| forecast.build_report(days, balanced))
            .await
    };
    app.forecast_caches.report.get_or_compute(&tenant, cache_key, computation).await.map(Json)
}

pub(super) async fn get_launches_per_minute(
    caller: ReadCaller,
    State(app): State<AppState>,
    QueryParams(params): QueryParams<LaunchRateParams>,
) -> Result<Json<LaunchRateForecast>, ApiError> {
    let (tenant, from) = (caller.get_tenant(), truncate_current_time(3600));
    let teams = if params.own_teams { caller.get_scope() } else { TeamScope::All };
    let cache_key = (app.node.read_state(ReplicatedState::get_revision), teams.clone(), from);
    let computation = async {
        let input = ForecastInput::from_state(app.node.read_state(Clone::clone), None, from);
        let counts = compute_forecast(&tenant, input, move |forecast| {
            forecast.count_team_launches_by_minute(CHART_DAYS, &teams)
        });
        counts.await
    };
    let launches = app
        .forecast_caches
        .launches_per_minute
        .get_or_compute(&tenant, cache_key, computation)
        .await?;
    Ok(Json(LaunchRateForecast { from, launches }))
}

pub(super) async fn list_launches(
    caller: ReadCaller,
    State(app): State<AppState>,
    QueryParams(ForecastParams { from, days, balanced }): QueryParams<ForecastParams>,
) -> Result<EncodedJson<Vec<PlannedLaunch>>, ApiError> {
    let input = load_forecast_input(&app, &caller, from).await?;
    let (class, tenant) = (LookupCostClass::Forecast, caller.get_tenant());
    let lookup = app.snapshots.stream_lookup(class, tenant, TeamScope::All, move |_, _, writer| {
        let (forecast, days) = (input.as_forecast(), days.unwrap_or(DEFAULT_FORECAST_DAYS));
        let moves = if balanced { forecast.plan_balance_moves() } else { Ok(Vec::new()) };
        let moves = moves.map_err(ApiError::from_invalid_input)?;
        let windows = forecast.iter_launch_windows(days, &moves, get_current_time());
        let mut windows = windows.map_err(ApiError::from_invalid_input)?;
        windows.try_for_each(|launches| writer.write_rows(launches, identity))
    });
    lookup.await
}

pub(super) async fn rebalance_jobs(
    caller: DeployCaller,
    State(app): State<AppState>,
    JsonBody(request): JsonBody<RebalanceRequest>,
) -> Result<Json<RebalanceResponse>, ApiError> {
    let team = caller.resolve_team_scope(request.team.clone())?;
    let identity = OperationIdentity::Rebalance(team.as_ref(), request.get_mode());
    let operation = caller.create_operation(identity).set_dry_run(request.dry_run);
    let create_plan = || {
        let (request, team) = (request.clone(), team.clone());
        app.snapshots.run_lookup(
            LookupCostClass::Forecast,
            caller.get_tenant(),
            TeamScope::All,
            move |state, history| {
                Ok(plan_rebalance(state, history, &request, team.as_ref(), get_current_time())?)
            },
        )
    };
    operation.execute_plan(create_plan).await.map(|(_, response)| Json(response))
}
