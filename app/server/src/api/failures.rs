//! Handlers that list and acknowledge unresolved failures.

use std::cmp::Ordering;

use axum::Json;
use axum::extract::State;
use stagger_api::{
    AcknowledgeBody, ChangeCountResponse, FailureColumn, FailureResponse, ListFailuresParams,
};
use stagger_model::{FailureRow, JobName, TeamScope};
use stagger_state::{ChangeRequest, CommandError, FailureRange, FailureSelection};
use stagger_timetable::SchedulePlanner;

use super::jobs::build_change_count_response;
use super::listing::resolve_list_scope;
use crate::auth::{OperateCaller, ReadCaller};
use crate::error::ApiError;
use crate::extract::JsonBody;
use crate::lookup::LookupCostClass;
use crate::paging::{PagedQueryParams, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

pub(super) async fn acknowledge_failures(
    caller: OperateCaller,
    JsonBody(AcknowledgeBody { launch, through, job, note }): JsonBody<AcknowledgeBody>,
) -> Result<Json<ChangeCountResponse>, ApiError> {
    let selection = match (launch, through, job) {
        (None, None, Some(job)) => {
            caller.authorize_job(&job).map(|()| FailureSelection::Job(job))?
        }
        (Some(launch), Some(last), None)
            if last < launch.scheduled_at || !launch.is_scheduled_or_backfill() =>
        {
            return Err(ApiError::from_invalid_input(format!(
                "cannot acknowledge {launch} through {last}: a range must start at a scheduled time, and must not end before it"
            )));
        }
        (Some(launch), last, None) => {
            caller.authorize_job(&launch.job)?;
            caller.node.read_state(|state| state.select_failures(launch, last))
        }
        _ => {
            return Err(ApiError::from_invalid_input(
                "set either `job`, or `launch` and optionally `through`",
            ));
        }
    };
    let note = note.filter(|note| !note.trim().is_empty());
    if let Some(note) = note.as_ref().filter(|note| note.len() > FailureRow::MAX_NOTE_BYTES) {
        return Err(ApiError::from_invalid_input(format!(
            "`note` must have at most {} bytes, but has {}",
            FailureRow::MAX_NOTE_BYTES,
            note.len()
        )));
    }
    let request = ChangeRequest::Acknowledge(selection, note);
    build_change_count_response(caller.commit_request(request).await?)
}

pub(super) async fn list_failures(
    caller: ReadCaller,
    State(app): State<AppState>,
    PagedQueryParams(params, page): PagedQueryParams<ListFailuresParams, FailureColumn>,
) -> Result<EncodedJson<Vec<FailureResponse>>, ApiError> {
    let ListFailuresParams { job, team } = params;
    job.iter().try_for_each(|job| caller.authorize_job(job))?;
    let scope = resolve_list_scope(&caller, team)?;
    let (class, tenant) = (LookupCostClass::Page, caller.get_tenant());
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |state, _| {
        // An empty list for a misspelled name would read as "no failures".
        if let Some(job) = job.as_ref().filter(|job| state.timetable.get_job(job).is_none()) {
            let error = CommandError::NoSuchJob(job.clone());
            return Err(stagger_cluster::ClusterError::Rejected(error).into());
        }
        let ranges = state.failures.iter_ranges(job.as_ref());
        let ranges = Vec::from_iter(ranges.filter(|(job, _)| scope.contains_job(job)));
        let (total_count, mut planner) = (ranges.len(), SchedulePlanner::default());
        let ranges = select_page(ranges, &page, |&a, &b| compare_failures(page.sort, a, b));
        let rows = ranges.into_iter().map(|(job, range)| {
            FailureResponse::from(state.build_failure_row(&mut planner, job, range))
        });
        Ok(EncodedJson::<Vec<FailureResponse>>::from_rows(rows).with_total_count(total_count))
    });
    lookup.await
}

/// Without a `column`, the latest failure is first.
fn compare_failures(
    column: Option<FailureColumn>,
    (job_a, a): (&JobName, &FailureRange),
    (job_b, b): (&JobName, &FailureRange),
) -> Ordering {
    let ordering = match column {
        None => b.failed_at.cmp(&a.failed_at),
        Some(FailureColumn::FailedAt) => a.failed_at.cmp(&b.failed_at),
        Some(FailureColumn::Job) => Ordering::Equal,
        Some(FailureColumn::Outcome) => a.outcome.cmp(&b.outcome),
        Some(FailureColumn::ScheduledAt) => a.first.cmp(&b.first),
    };
    ordering.then_with(|| (job_a, a.first, a.suffix).cmp(&(job_b, b.first, b.suffix)))
}
