//! Handlers that list a job's launches and skips.

use axum::extract::State;
use stagger_api::{JobHistoryParams, LaunchColumn, RecentLaunch, RecentSkip, SkipColumn};
use stagger_model::{JobName, TeamScope};

use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::PathParam;
use crate::history_page::{build_page_query, encode_page};
use crate::lookup::LookupCostClass;
use crate::paging::PagedQueryParams;
use crate::response::EncodedJson;
use crate::state::AppState;

const DEFAULT_ROW_LIMIT: usize = 10;

pub(super) async fn list_launches(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(job): PathParam<JobName>,
    PagedQueryParams(params, page): PagedQueryParams<JobHistoryParams, LaunchColumn>,
) -> Result<EncodedJson<Vec<RecentLaunch>>, ApiError> {
    caller.authorize_job(&job)?;
    let page = build_page_query(&page, DEFAULT_ROW_LIMIT)?;
    let (class, tenant) = (LookupCostClass::Page, caller.get_tenant());
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |_, history| {
        let launches = history.read_launch_page(&job, params.since, page)?;
        encode_page(history, launches, |launch| RecentLaunch {
            scheduled_at: launch.name.scheduled_at,
            launched_at: launch.launched_at,
            cause: launch.cause,
        })
    });
    lookup.await
}

pub(super) async fn list_skips(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(job): PathParam<JobName>,
    PagedQueryParams(params, page): PagedQueryParams<JobHistoryParams, SkipColumn>,
) -> Result<EncodedJson<Vec<RecentSkip>>, ApiError> {
    caller.authorize_job(&job)?;
    let page = build_page_query(&page, DEFAULT_ROW_LIMIT)?;
    let (class, tenant) = (LookupCostClass::Page, caller.get_tenant());
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |_, history| {
        let skips = history.read_skip_page(&job, params.since, page)?;
        encode_page(history, skips, |skip| RecentSkip {
            scheduled_at: skip.first,
            last_scheduled_at: skip.last,
            reason: skip.reason,
            times: skip.skipped_count,
        })
    });
    lookup.await
}
