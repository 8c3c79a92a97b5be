//! Lists the events of a pool.

use axum::extract::State;
use stagger_api::{PoolEventColumn, PoolEventParams, PoolEventResponse};
use stagger_model::PoolName;

use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::PathParam;
use crate::history_page::{build_page_query, encode_page};
use crate::lookup::LookupCostClass;
use crate::paging::{DEFAULT_PAGE_ROWS, PagedQueryParams};
use crate::response::EncodedJson;
use crate::state::AppState;

/// The pool need not exist, because a removed pool still has history.
pub(super) async fn list_pool_events(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(pool): PathParam<PoolName>,
    PagedQueryParams(_, page): PagedQueryParams<PoolEventParams, PoolEventColumn>,
) -> Result<EncodedJson<Vec<PoolEventResponse>>, ApiError> {
    let page = build_page_query(&page, DEFAULT_PAGE_ROWS)?;
    let (class, tenant, scope) = (LookupCostClass::Page, caller.get_tenant(), caller.get_scope());
    let lookup = app.snapshots.run_lookup(class, tenant, scope, move |_, history| {
        encode_page(history, history.list_pool_events(&pool, page)?, PoolEventResponse::from)
    });
    lookup.await
}
