//! Lists runs. A long list is streamed in batches, so that its length does not determine the server's memory use.

use axum::extract::State;
use stagger_api::{ListRunsParams, PageParams, RunColumn, RunResponse};
use stagger_history::{HistoryReader, RunOrder, RunQuery};
use stagger_model::RunRow;
use stagger_model::lookup::LookupError;
use stagger_operations::remove_replaced_tries;

use super::listing::resolve_list_scope;
use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::QueryParams;
use crate::history_page::{build_page_query, encode_page};
use crate::lookup::LookupCostClass;
use crate::paging::DEFAULT_PAGE_ROWS;
use crate::response::EncodedJson;
use crate::state::AppState;

/// About 4 MiB of rows.
const MAX_BATCH_ROWS: usize = 10_000;

type RunReader = fn(&HistoryReader, &RunQuery) -> Result<Vec<RunRow>, LookupError>;

pub(super) async fn list_runs(
    caller: ReadCaller,
    State(app): State<AppState>,
    QueryParams(params): QueryParams<ListRunsParams>,
) -> Result<EncodedJson<Vec<RunResponse>>, ApiError> {
    let ListRunsParams { job, state, date, from_date, to_date, before, before_launch, .. } = params;
    let ListRunsParams { team, all_tries, limit, offset, sort, descending, .. } = params;
    job.iter().try_for_each(|job| caller.authorize_job(job))?;
    let (scope, tenant) = (resolve_list_scope(&caller, team)?, caller.get_tenant());
    let limit = limit.map_or(DEFAULT_PAGE_ROWS, |limit| limit as usize);
    let query = RunQuery { job, state, date, from_date, to_date, before, before_launch, limit };
    let includes_replaced = state.is_none() || all_tries == Some(true);

    if offset.is_some() || sort.is_some() || descending.is_some() {
        let page = build_page_query(&PageParams { offset, limit: None, sort, descending }, limit)?;
        let order = match sort {
            None | Some(RunColumn::QueuedAt) => RunOrder::QueuedAt,
            Some(RunColumn::ScheduledAt) => RunOrder::ScheduledAt,
        };
        // The first count for a filter may read every batch, unless the index of jobs applies.
        let class = if query.job.is_some() { LookupCostClass::Page } else { LookupCostClass::Scan };
        let lookup = app.snapshots.run_lookup(class, tenant, scope, move |_, history| {
            let runs = history.read_run_page(&query, includes_replaced, order, page)?;
            encode_page(history, runs, RunResponse::from)
        });
        return lookup.await;
    }

    let read_runs: RunReader = if includes_replaced {
        |history, query| history.list_runs(query)
    } else {
        list_latest_tries
    };
    let lookup = app.snapshots.stream_lookup(
        LookupCostClass::from_row_limit(limit),
        tenant,
        scope,
        move |_, history, writer| {
            let mut next_query = Some(query.clone());
            while let Some(query) = next_query {
                let batch_query = RunQuery { limit: query.limit.min(MAX_BATCH_ROWS), ..query };
                let runs = read_runs(history, &batch_query)?;
                let has_more = runs.len() == MAX_BATCH_ROWS && query.limit > MAX_BATCH_ROWS;
                next_query = runs.last().filter(|_| has_more).map(|last_run| RunQuery {
                    before: Some(last_run.queued_at),
                    before_launch: Some(last_run.launch.clone()),
                    limit: query.limit - MAX_BATCH_ROWS,
                    ..batch_query
                });
                writer.write_batch(runs)?;
            }
            Ok(())
        },
    );
    lookup.await
}

/// Lists the runs that match `query` and have not been replaced. It reads larger pages until it has `query.limit` runs.
fn list_latest_tries(
    history: &HistoryReader,
    query: &RunQuery,
) -> Result<Vec<RunRow>, LookupError> {
    let (mut runs, mut page_query) = (Vec::new(), query.clone());
    while runs.len() < query.limit {
        let mut page = history.list_runs(&page_query)?;
        let last_run = page.last().filter(|_| page.len() == page_query.limit);
        let cursor = last_run.map(|run| (run.queued_at, run.launch.clone()));
        remove_replaced_tries(history, &mut page)?;
        runs.extend(page);
        let Some((queued_at, launch)) = cursor else { break };
        (page_query.before, page_query.before_launch) = (Some(queued_at), Some(launch));
        page_query.limit = MAX_BATCH_ROWS.min(page_query.limit * 2);
    }
    runs.truncate(query.limit);
    Ok(runs)
}
