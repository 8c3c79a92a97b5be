//! Summarizes the history of a pool. Totals cover all teams, as the pool's row does. Only the caller's jobs are named.

use std::cmp::Ordering;

use axum::Json;
use axum::extract::State;
use stagger_api::{
    PageParams, PoolJobColumn, PoolJobUsage, PoolMinute, PoolUsage, PoolUsageParams,
    PoolUsageTotal, TimeRangeParams,
};
use stagger_history::JobPoolUsage;
use stagger_model::{PoolName, SearchTerms, TeamScope};
use stagger_system::get_current_time;

use super::activity::resolve_time_range;
use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::PathParam;
use crate::history_page::build_expiry_header;
use crate::lookup::LookupCostClass;
use crate::paging::{PagedQueryParams, bound_page, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

/// A pool that does not exist has empty usage, because a removed pool still has history.
pub(super) async fn get_pool_usage(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(pool): PathParam<PoolName>,
    PagedQueryParams(params, page): PagedQueryParams<PoolUsageParams, PoolJobColumn>,
) -> Result<EncodedJson<PoolUsage>, ApiError> {
    let PoolUsageParams { from, to, search } = params;
    let times = resolve_time_range(&TimeRangeParams { from, to }, get_current_time())?;
    let terms = SearchTerms::parse_terms(&search.unwrap_or_default())?;
    let descending = page.descending.or(Some(page.sort.is_none()));
    let page = bound_page(PageParams { descending, ..page })?;
    let (class, tenant, scope) = (LookupCostClass::Scan, caller.get_tenant(), caller.get_scope());
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |_, history| {
        let usage = history.compute_pool_usage(&pool, times.clone(), get_current_time())?;
        let (mut jobs, other_jobs): (Vec<_>, Vec<_>) =
            usage.jobs.into_iter().partition(|usage| scope.contains_job(&usage.job));
        jobs.retain(|usage| terms.matches_name(usage.job.as_str()));
        let total_count = jobs.len();
        let jobs = select_page(jobs, &page, |a, b| compare_jobs(page.sort, a, b));
        let jobs = jobs.into_iter().map(|usage| PoolJobUsage {
            job: usage.job,
            slot_minutes: usage.slot_minutes,
            queued_minutes: usage.queued_minutes,
        });
        let minutes = usage.minutes.into_iter().map(|usage| PoolMinute {
            minute: usage.minute,
            peak: usage.peak_slots,
            queued: usage.mean_queued,
        });
        let other_teams = (!other_jobs.is_empty()).then(|| PoolUsageTotal {
            slot_minutes: other_jobs.iter().map(|usage| usage.slot_minutes).sum(),
            queued_minutes: other_jobs.iter().map(|usage| usage.queued_minutes).sum(),
        });
        let usage = PoolUsage { minutes: minutes.collect(), jobs: jobs.collect(), other_teams };
        let response = (build_expiry_header(history), Json(usage));
        Ok(EncodedJson::new(response).with_total_count(total_count))
    });
    lookup.await
}

fn compare_jobs(column: Option<PoolJobColumn>, a: &JobPoolUsage, b: &JobPoolUsage) -> Ordering {
    match column.unwrap_or(PoolJobColumn::SlotMinutes) {
        PoolJobColumn::Job => a.job.cmp(&b.job),
        // Ties are in ascending order of name when the largest value is first.
        PoolJobColumn::SlotMinutes => {
            a.slot_minutes.total_cmp(&b.slot_minutes).then_with(|| b.job.cmp(&a.job))
        }
        PoolJobColumn::QueuedMinutes => {
            a.queued_minutes.total_cmp(&b.queued_minutes).then_with(|| b.job.cmp(&a.job))
        }
    }
}
