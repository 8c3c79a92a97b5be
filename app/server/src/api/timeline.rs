//! Lists the attempts of one try of a run, and selects the attempt that the run's page shows.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use stagger_api::{
    AttemptSelection, RowTimestamp, Timeline, TimelineAttempt, TimelineColumn, TimelineParams,
};
use stagger_history::{AttemptDetails, AttemptRole, AttemptSummary, HistoryReader, TryAttempts};
use stagger_model::lookup::HistoryLookup;
use stagger_model::work::LogName;
use stagger_model::{AttemptState, LaunchName, TeamScope, Timestamp};
use stagger_operations::find_history_gap;

use super::runs::{create_try_not_found_error, run_launch_lookup};
use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::PathParam;
use crate::lookup::LookupCostClass;
use crate::paging::{PagedQueryParams, bound_page, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

/// A request reads every attempt of the run. This covers several tries of 10,000 items, which must not wait for a scan.
const MAX_PAGE_CLASS_ATTEMPTS: u64 = 50_000;

pub(super) async fn get_timeline(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(launch): PathParam<LaunchName>,
    PagedQueryParams(params, page): PagedQueryParams<TimelineParams, TimelineColumn>,
) -> Result<EncodedJson<Timeline>, ApiError> {
    caller.authorize_job(&launch.job)?;
    let page = bound_page(page)?;
    let class = select_cost_class(&app, &caller, &launch).await?;
    let now = stagger_system::get_current_time();
    let lookup =
        app.snapshots.run_lookup(class, caller.get_tenant(), TeamScope::All, move |_, history| {
            let read_attempts =
                |search| read_try_attempts(history, &launch, params.try_number, search);
            let try_attempts = read_attempts(None)?;
            // An `AttemptSummary` has no item text, so a search requires another scan.
            let matches =
                params.search.as_deref().map(|search| read_attempts(Some(search))).transpose()?;
            let mut attempts =
                Vec::from_iter(matches.as_ref().unwrap_or(&try_attempts).iter_attempts());
            attempts.retain(|row| params.task.as_ref().is_none_or(|task| row.task == *task));
            let (state_counts, replaced_count) = count_attempts(&attempts);
            attempts.retain(|row| {
                params.state.is_none_or(|state| row.get_outcome() == state)
                    && params.replaced.is_none_or(|replaced| is_replaced(row) == replaced)
            });
            let (total_count, column) = (attempts.len(), page.sort.unwrap_or_default());
            let attempts = select_page(attempts, &page, |left, right| {
                compare_attempts(column, now, left, right)
            });
            let attempts = history.read_attempt_details(&launch, &attempts)?;
            let timeline = Timeline {
                attempts: attempts.into_iter().map(convert_attempt).collect(),
                state_counts,
                replaced_count,
                history_gap: describe_history_gap(history, &launch)?,
                selection: build_selection(history, &launch, &try_attempts, &params)?,
            };
            Ok(EncodedJson::new(Json(timeline)).with_total_count(total_count))
        });
    lookup.await
}

/// Returns the class of a lookup that reads every attempt of `launch`.
async fn select_cost_class(
    app: &AppState,
    caller: &ReadCaller,
    launch: &LaunchName,
) -> Result<LookupCostClass, ApiError> {
    let lookup = run_launch_lookup(caller, app, launch.clone(), |history, launch| {
        Ok(history.estimate_attempt_count(launch)?)
    });
    let is_large = lookup.await? > MAX_PAGE_CLASS_ATTEMPTS;
    Ok(if is_large { LookupCostClass::Scan } else { LookupCostClass::Page })
}

fn build_selection(
    history: &HistoryReader,
    launch: &LaunchName,
    try_attempts: &TryAttempts,
    params: &TimelineParams,
) -> Result<AttemptSelection, ApiError> {
    let relevant_task = try_attempts.find_relevant_task();
    let task = params.selected_task.as_ref().or(relevant_task);
    let is_candidate = |row: &AttemptSummary| {
        Some(&row.task) == task
            && params.selected_item_index.is_none_or(|index| row.item_index.unwrap_or(0) == index)
            && params.selected_attempt.is_none_or(|attempt| row.attempt == attempt)
    };
    let selected = try_attempts.find_relevant_attempt(is_candidate).or_else(|| {
        params
            .selected_attempt
            .and_then(|_| try_attempts.attempts.iter().find(|row| is_candidate(row)))
    });
    let last_attempt = selected.and_then(|selected| {
        let attempts = try_attempts.attempts.iter();
        attempts
            .filter(|row| row.item_index == selected.item_index && row.task == selected.task)
            .map(|row| row.attempt)
            .max()
    });
    let attempt = selected.map(|row| {
        let (task, item) = (row.task.clone(), row.item_index.unwrap_or(0));
        history.find_attempt(&LogName { launch: launch.clone(), task, item, attempt: row.attempt })
    });
    let suggestion = try_attempts
        .find_relevant_attempt(|row| Some(&row.task) == relevant_task)
        .filter(|&row| Some(row) != selected)
        .map(|row| history.read_attempt_details(launch, &[row]));
    Ok(AttemptSelection {
        task: task.cloned(),
        attempt: attempt.transpose()?.flatten().map(Into::into),
        is_replaced: selected.is_some_and(is_replaced),
        last_attempt,
        suggestion: suggestion.transpose()?.and_then(|mut rows| rows.pop()).map(convert_attempt),
    })
}

fn read_try_attempts(
    history: &HistoryReader,
    launch: &LaunchName,
    try_number: Option<u32>,
    search: Option<&str>,
) -> Result<TryAttempts, ApiError> {
    let attempts = history.read_try_attempts(launch, try_number, search)?;
    attempts.ok_or_else(|| create_try_not_found_error(history, launch, try_number))
}

fn is_replaced(attempt: &AttemptSummary) -> bool {
    attempt.role != AttemptRole::Current
}

/// Returns the counts by state of the attempts that were not replaced, and the count of the others.
fn count_attempts(attempts: &[&AttemptSummary]) -> (BTreeMap<AttemptState, usize>, usize) {
    let mut state_counts = BTreeMap::new();
    for attempt in attempts.iter().filter(|attempt| !is_replaced(attempt)) {
        *state_counts.entry(attempt.get_outcome()).or_default() += 1;
    }
    let replaced_count = attempts.len() - state_counts.values().sum::<usize>();
    (state_counts, replaced_count)
}

fn compare_attempts(
    column: TimelineColumn,
    now: Timestamp,
    left: &AttemptSummary,
    right: &AttemptSummary,
) -> Ordering {
    let get_start = |row: &AttemptSummary| row.started_at.unwrap_or(Timestamp::MAX);
    let get_duration = |row: &AttemptSummary| {
        let end = row.finished_at.or((row.state == AttemptState::Running).then_some(now))?;
        Some(end.get_duration_since(row.started_at?))
    };
    let order = match column {
        TimelineColumn::Urgency => {
            let get_rank =
                |row: &AttemptSummary| (row.get_urgency(), Reverse(row.try_number), get_start(row));
            get_rank(left).cmp(&get_rank(right))
        }
        TimelineColumn::Task => Ordering::Equal,
        TimelineColumn::StartedAt => get_start(left).cmp(&get_start(right)),
        TimelineColumn::Duration => get_duration(left).cmp(&get_duration(right)),
    };
    order.then_with(|| left.get_key().cmp(&right.get_key()))
}

/// Describes expired or lost history that may have contained attempts of `launch`.
fn describe_history_gap(
    history: &HistoryReader,
    launch: &LaunchName,
) -> Result<Option<String>, ApiError> {
    let first_try = history.list_tries(launch)?.into_iter().find(|run| run.try_number == 1);
    let since = first_try.map_or(Timestamp::MIN, |run| run.queued_at);
    Ok(find_history_gap(history.get_manifest(), &["attempts"], since).map(|gap| gap.to_string()))
}

fn convert_attempt(details: AttemptDetails) -> TimelineAttempt {
    let AttemptDetails { summary, item, ready_at, wait_reason, reason } = details;
    TimelineAttempt {
        is_replaced: is_replaced(&summary),
        try_number: summary.try_number,
        task: summary.task,
        item: item.map(|item| stagger_model::format_item_name(&item).into()),
        item_index: summary.item_index,
        attempt: summary.attempt,
        state: summary.state,
        work_done: summary.is_work_done,
        ready_at: ready_at.map(RowTimestamp),
        started_at: summary.started_at.map(RowTimestamp),
        finished_at: summary.finished_at.map(RowTimestamp),
        wait_reason,
        reason,
    }
}
