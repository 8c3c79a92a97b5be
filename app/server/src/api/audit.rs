//! Lists the audit log.

use std::ops::Bound;

use axum::extract::State;
use stagger_api::{AuditParams, AuditResponse, AuditSortColumn};
use stagger_history::{AuditQuery, PageQuery};
use stagger_model::SearchTerms;

use super::listing::resolve_list_scope;
use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::history_page::{build_page_query, encode_page};
use crate::lookup::LookupCostClass;
use crate::paging::{DEFAULT_PAGE_ROWS, PagedQueryParams};
use crate::response::EncodedJson;
use crate::state::AppState;

pub(super) async fn list_audit_rows(
    caller: ReadCaller,
    State(app): State<AppState>,
    PagedQueryParams(params, page): PagedQueryParams<AuditParams, AuditSortColumn>,
) -> Result<EncodedJson<Vec<AuditResponse>>, ApiError> {
    let AuditParams { actor, action, target, team, search, from, to } = params;
    let scope = resolve_list_scope(&caller, team)?;
    if let Some((from, to)) = from.zip(to).filter(|(from, to)| from > to) {
        return Err(ApiError::from_invalid_input(format!(
            "`from` ({from}) must not be after `to` ({to})"
        )));
    }
    let search = SearchTerms::parse_terms(&search)?;
    let text_column = page.sort.filter(|&column| column != AuditSortColumn::At);
    let page = build_page_query(&page, DEFAULT_PAGE_ROWS)?;
    if let Some(column) = text_column.filter(|_| page.offset > PageQuery::MAX_SKIPPED_ROWS) {
        return Err(ApiError::from_invalid_input(format!(
            "the page is more than {} rows from the start of a list that is sorted by {column}: reverse the order, or narrow the filters",
            PageQuery::MAX_SKIPPED_ROWS
        )));
    }
    let class = match text_column.is_some() || !search.is_empty() {
        true => LookupCostClass::Scan,
        false => LookupCostClass::Page,
    };
    let times = (
        from.map_or(Bound::Unbounded, Bound::Included),
        to.map_or(Bound::Unbounded, Bound::Excluded),
    );
    let query = AuditQuery { actor, action, target, search, times };
    let lookup = app.snapshots.run_lookup(class, caller.get_tenant(), scope, move |_, history| {
        let rows = match text_column {
            Some(column) => history.list_audit_rows_by_text(&query, column.as_str(), page)?,
            None => history.list_audit_rows_by_time(&query, page)?,
        };
        encode_page(history, rows, AuditResponse::from)
    });
    lookup.await
}
