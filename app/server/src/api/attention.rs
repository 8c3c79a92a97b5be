//! Lists the jobs, runs, pools and workers that require an operator's action.

use std::cmp::Ordering;

use axum::Json;
use axum::extract::State;
use stagger_api::{AttentionColumn, AttentionFilter, AttentionItemResponse, AttentionTotal};
use stagger_model::lookup::HistoryLookup;
use stagger_model::{SearchTerms, Team, TeamScope, Timestamp};
use stagger_operations::{
    AttentionItem, AttentionKind, AttentionReason, list_attention_items,
    list_pools_with_open_breaker,
};
use stagger_state::ReplicatedState;
use stagger_system::get_current_time;

use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::lookup::LookupCostClass;
use crate::paging::{PagedQueryParams, bound_page, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

/// Calls `summarize` with the caller's items, on a blocking thread.
async fn summarize_items<T: Send + 'static>(
    caller: &ReadCaller,
    app: &AppState,
    summarize: impl Fn(&ReplicatedState, &dyn HistoryLookup, Vec<AttentionItem>) -> Result<T, ApiError>
    + Send
    + Sync
    + 'static,
) -> Result<T, ApiError> {
    let dead_workers = caller.node.get_overview().await?.dead_workers;
    let (scope, now) = (caller.get_scope(), get_current_time());
    let engine = caller.node.read_state(|state| state.engine.clone());
    let pool_scan_length: usize = (list_pools_with_open_breaker(&engine).into_iter())
        .filter_map(|pool| Some(engine.get_pool_explainer(pool)?.estimate_scan_length()))
        .sum();
    let scan_length =
        pool_scan_length + engine.count_blocked_work(&scope, LookupCostClass::MIN_SCAN_LENGTH);
    drop(engine);
    let lookup = app.snapshots.run_lookup(
        LookupCostClass::from_scan_length(scan_length),
        caller.get_tenant(),
        TeamScope::All,
        move |state, history| {
            summarize(state, history, list_attention_items(state, &dead_workers, &scope, now))
        },
    );
    lookup.await
}

fn build_row(item: &AttentionItem, reason: AttentionReason) -> AttentionItemResponse {
    AttentionItemResponse {
        kind: item.get_kind(),
        name: item.name.into(),
        team: item.get_team(),
        launch: item.get_launch().cloned(),
        pool: item.get_pool().cloned(),
        upstream_team: reason.upstream_launch.as_ref().map(|launch| Team::from_job(&launch.job)),
        upstream_launch: reason.upstream_launch,
        reason: reason.text,
        since: item.since.map(Timestamp::truncate_to_second),
    }
}

pub(super) async fn list_items(
    caller: ReadCaller,
    State(app): State<AppState>,
    PagedQueryParams(filter, page): PagedQueryParams<AttentionFilter, AttentionColumn>,
) -> Result<EncodedJson<Vec<AttentionItemResponse>>, ApiError> {
    let (search, page) = (SearchTerms::parse_terms(&filter.search)?, bound_page(page)?);
    let build_response = move |state: &ReplicatedState,
                               history: &dyn HistoryLookup,
                               mut items: Vec<AttentionItem>| {
        items.retain(|item| {
            filter.kind.is_none_or(|kind| kind == item.get_kind())
                && (search.matches_name(item.name)
                    || item.get_pool().is_some_and(|pool| search.matches_name(pool.as_str())))
        });
        let total_count = items.len();
        let items = select_page(items, &page, |left, right| {
            let column_order = match page.sort {
                None | Some(AttentionColumn::Kind) => Ordering::Equal,
                Some(AttentionColumn::Name) => left.name.cmp(right.name),
                Some(AttentionColumn::Since) => left.since.cmp(&right.since),
            };
            column_order.then_with(|| left.compare_by_severity(right))
        });
        let mut rows = Vec::new();
        for item in &items {
            rows.push(build_row(item, item.build_reason(state, history)?));
        }
        Ok(EncodedJson::from_rows(rows).with_total_count(total_count))
    };
    summarize_items(&caller, &app, build_response).await
}

pub(super) async fn count_items_by_kind(
    caller: ReadCaller,
    State(app): State<AppState>,
) -> Result<Json<Vec<AttentionTotal>>, ApiError> {
    let totals = summarize_items(&caller, &app, |_, _, items| {
        let count_items = |&kind: &AttentionKind| AttentionTotal {
            kind,
            count: items.iter().filter(|item| item.get_kind() == kind).count(),
        };
        Ok(AttentionKind::ALL.iter().map(count_items).collect())
    });
    totals.await.map(Json)
}
