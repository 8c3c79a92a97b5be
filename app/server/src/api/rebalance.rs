//! Previews a rebalance, one page of moves at a time.

use axum::Json;
use axum::extract::State;
use stagger_api::{OffsetMoveColumn, RebalancePreview, RebalanceRequest, SearchParams};
use stagger_model::{SearchTerms, TeamScope};
use stagger_operations::plan_rebalance;
use stagger_state::ReplicatedState;
use stagger_system::get_current_time;
use tokio::task::spawn_blocking;

use crate::auth::DeployCaller;
use crate::error::ApiError;
use crate::extract::JsonBody;
use crate::lookup::LookupCostClass;
use crate::paging::{PagedQueryParams, bound_page, select_page};
use crate::state::AppState;

/// A plan can take seconds, so its pages share it. It expires, because it also depends on the time and on the duration estimates.
const PLAN_REFRESH_SECONDS: i64 = 300;

pub(super) async fn preview_rebalance(
    caller: DeployCaller,
    State(app): State<AppState>,
    PagedQueryParams(filter, page): PagedQueryParams<SearchParams, OffsetMoveColumn>,
    JsonBody(request): JsonBody<RebalanceRequest>,
) -> Result<Json<RebalancePreview>, ApiError> {
    let (search, page) = (SearchTerms::parse_terms(&filter.search)?, bound_page(page)?);
    let (team, tenant) = (caller.resolve_team_scope(request.team.clone())?, caller.get_tenant());
    let (revision, now) = (app.node.read_state(ReplicatedState::get_revision), get_current_time());
    let cache_key =
        (revision, team.clone(), request.get_mode(), now.as_seconds() / PLAN_REFRESH_SECONDS);
    let computation = app.snapshots.run_lookup(
        LookupCostClass::Forecast,
        tenant.clone(),
        TeamScope::All,
        move |state, history| {
            Ok(plan_rebalance(state, history, &request, team.as_ref(), now)?.response)
        },
    );
    let cache = &app.forecast_caches.rebalance_plans;
    let plan = cache.get_or_compute(&tenant, cache_key, computation).await?;

    let _permit = LookupCostClass::Page.acquire_permit(&tenant).await;
    let build_preview = move || {
        let mut matches = Vec::from_iter(&plan.moves);
        matches.retain(|job_move| search.matches_name(job_move.job.as_str()));
        let match_count = matches.len();
        let moves = select_page(matches, &page, |left, right| left.job.cmp(&right.job));
        RebalancePreview {
            move_count: plan.moves.len(),
            match_count,
            moves: moves.into_iter().cloned().collect(),
            peak_before: plan.before.launches.peak,
            peak_after: plan.after.launches.peak,
        }
    };
    Ok(Json(spawn_blocking(build_preview).await?))
}
