//! Handlers that list what is downstream of a job or a run.

use std::cmp::Ordering;

use axum::Json;
use axum::extract::State;
use stagger_api::{Impact, ImpactColumn, ImpactParams, ImpactRow, PageParams};
use stagger_model::{JobName, LaunchName, RunRow, SearchTerms, TeamScope};
use stagger_operations::{ImpactSource, compute_impact};

use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::PathParam;
use crate::lookup::LookupCostClass;
use crate::paging::{DEFAULT_PAGE_ROWS, PagedQueryParams, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

pub(super) async fn get_job_impact(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(job): PathParam<JobName>,
    query: PagedQueryParams<ImpactParams, ImpactColumn>,
) -> Result<EncodedJson<Impact>, ApiError> {
    read_impact_page(&caller, app, job, None, query).await
}

pub(super) async fn get_run_impact(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(launch): PathParam<LaunchName>,
    query: PagedQueryParams<ImpactParams, ImpactColumn>,
) -> Result<EncodedJson<Impact>, ApiError> {
    read_impact_page(&caller, app, launch.job.clone(), Some(launch), query).await
}

/// `launch` is a run of `job`, or `None` for the impact of the whole job.
async fn read_impact_page(
    caller: &ReadCaller,
    app: AppState,
    job: JobName,
    launch: Option<LaunchName>,
    PagedQueryParams(params, page): PagedQueryParams<ImpactParams, ImpactColumn>,
) -> Result<EncodedJson<Impact>, ApiError> {
    caller.authorize_job(&job)?;
    let (search_terms, scope) = (SearchTerms::parse_terms(&params.search)?, caller.get_scope());
    let page = PageParams { limit: page.limit.or(Some(DEFAULT_PAGE_ROWS)), ..page };
    let class = LookupCostClass::from_scan_length(
        caller.node.read_state(|state| state.timetable.count_dependent_jobs()),
    );
    let (snapshots, tenant) = (app.snapshots.clone(), caller.get_tenant());
    let lookup = snapshots.run_lookup(class, tenant, TeamScope::All, move |state, history| {
        let source = match &launch {
            Some(launch) => {
                let RunRow { state, interval_start, .. } = (history.find_run(launch)?)
                    .ok_or_else(|| super::runs::create_not_found_error(history, launch))?;
                ImpactSource::Run { launch, state, interval_start }
            }
            None => ImpactSource::Job(&super::listing::find_job(state, &job)?.name),
        };
        let edges = app.job_edge_cache.get_index(&state.timetable);
        let mut impact = compute_impact(state, &edges, source, &scope);
        impact.rows.retain(|row| {
            let texts = [row.job.as_str()].into_iter().chain(row.owner.as_deref());
            (row.launch.is_some() || !params.blocked) && search_terms.matches_texts(texts)
        });
        let (row_count, column) =
            (impact.rows.len(), page.sort.unwrap_or(ImpactColumn::DeadlineAt));
        let rows = select_page(impact.rows, &page, |left, right| compare_rows(column, left, right));
        Ok(EncodedJson::new(Json(Impact { rows, row_count, ..impact })).with_total_count(row_count))
    });
    lookup.await
}

fn compare_rows(column: ImpactColumn, left: &ImpactRow, right: &ImpactRow) -> Ordering {
    let get_urgency = |row: &ImpactRow| {
        (row.launch.is_none(), row.deadline_at.is_none(), row.deadline_at, row.depth)
    };
    let ordering = match column {
        ImpactColumn::DeadlineAt => get_urgency(left).cmp(&get_urgency(right)),
        ImpactColumn::Depth => left.depth.cmp(&right.depth),
        ImpactColumn::Job => Ordering::Equal,
    };
    ordering.then_with(|| (&left.job, &left.launch).cmp(&(&right.job, &right.launch)))
}
