//! Builds one page of a job's grid of tasks by runs. Run records are read for the whole range, and tasks only for the page.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use axum::Json;
use axum::extract::State;
use stagger_api::{Grid, GridCell, GridParams, GridRun, GridTask};
use stagger_history::HistoryReader;
use stagger_model::lookup::{HistoryLookup, LookupError, RunRecord, ScheduledTimesByJob};
use stagger_model::{
    JobName, RunRow, SearchTerms, TaskName, TaskRow, TaskSpec, Team, TeamScope, Timestamp,
};
use stagger_operations::{
    collect_task_results, find_history_gap, get_earliest_date_start, select_latest_runs,
};
use stagger_state::ReplicatedState;
use stagger_system::get_current_time;

use super::listing::find_job;
use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::{PathParam, QueryParams};
use crate::lookup::LookupCostClass;
use crate::state::AppState;

/// A page of the default size has 2,000 cells, which a browser draws without a noticeable delay.
const DEFAULT_RUN_LIMIT: usize = 40;
const DEFAULT_TASK_LIMIT: usize = 50;
/// The limit for both runs and tasks. It bounds a response to 40,000 cells, or about 2 MB.
const MAX_LIMIT: usize = 200;

pub(super) async fn get_grid(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(job): PathParam<JobName>,
    QueryParams(params): QueryParams<GridParams>,
) -> Result<Json<Grid>, ApiError> {
    caller.authorize_job(&job)?;
    for (name, limit) in [("limit", params.limit), ("task_limit", params.task_limit)] {
        if let Some(limit) = limit.filter(|limit| !(1..=MAX_LIMIT).contains(limit)) {
            return Err(ApiError::from_invalid_input(format!(
                "`{name}` must be between 1 and {MAX_LIMIT}, but is {limit}"
            )));
        }
    }
    let class = if has_date_range(&params) { LookupCostClass::Scan } else { LookupCostClass::Page };
    let lookup = app.snapshots.run_lookup(
        class,
        caller.get_tenant(),
        TeamScope::All,
        move |state, history| build_grid(state, history, &job, &params, get_current_time()),
    );
    lookup.await.map(Json)
}

fn has_date_range(params: &GridParams) -> bool {
    params.all_dates || params.from.or(params.to).is_some()
}

fn build_grid(
    state: &ReplicatedState,
    history: &HistoryReader,
    job: &JobName,
    params: &GridParams,
    now: Timestamp,
) -> Result<Grid, ApiError> {
    let scheduled_job = find_job(state, job)?;
    let pipeline = scheduled_job.spec.pipeline.as_deref();
    let run_limit = params.limit.unwrap_or(DEFAULT_RUN_LIMIT);
    let (records, omits_earlier_runs) = if has_date_range(params) {
        (history.list_tries_by_date(job, params.from, params.to)?, false)
    } else {
        history.list_recent_tries(job, run_limit)?
    };
    // No row of the range was recorded before this time.
    let range_start = if has_date_range(params) {
        get_earliest_date_start(params.from)
    } else {
        // A job that was removed and applied again has runs from before its latest apply.
        let queue_times = records.iter().map(|run| run.queued_at);
        let job_start = queue_times.fold(scheduled_job.get_applied_time(), Ord::min);
        let first_recent_run = records.last().filter(|_| omits_earlier_runs);
        first_recent_run.map_or(job_start, |run| job_start.max(run.launch.scheduled_at))
    };
    let matching_runs = select_latest_runs(records, params.state)?;
    let dates = matching_runs.iter().map(|run| run.record.date);

    let page = matching_runs.iter().rev().skip(params.offset).take(run_limit).rev();
    let page = Vec::from_iter(page.map(|run| &run.record));
    let times = ScheduledTimesByJob::from([(
        job.clone(),
        page.iter().map(|run| run.launch.scheduled_at).collect(),
    )]);
    let runs = read_run_rows(history, &times, &page)?;
    let defined_tasks = pipeline.map_or(&[][..], |pipeline| &pipeline.tasks);
    let (task_count, tasks) = read_task_page(history, &times, &runs, defined_tasks, params, now)?;
    let gap = find_history_gap(history.get_manifest(), &["runs", "tasks"], range_start);
    Ok(Grid {
        team: Team::from_job(job),
        omits_earlier_runs,
        run_count: matching_runs.len(),
        dates: dates.clone().min().zip(dates.max()).map(Into::into),
        task_count,
        history_gap: gap.map(|gap| gap.to_string()),
        runs: runs.into_iter().map(|run| build_run(run, now)).collect(),
        tasks,
    })
}

/// Returns the full row of each of `records`, in order of launch name.
fn read_run_rows(
    history: &HistoryReader,
    times: &ScheduledTimesByJob,
    records: &[&RunRecord],
) -> Result<Vec<RunRow>, LookupError> {
    let tries = HashMap::<_, _>::from_iter(records.iter().map(|run| (&run.launch, run.try_number)));
    let mut rows = history.list_tries_at_times(times)?;
    rows.retain(|row| tries.get(&row.launch) == Some(&row.try_number));
    rows.sort_by(|a, b| a.launch.cmp(&b.launch));
    Ok(rows)
}

/// Returns the number of tasks that match `params.search`, and the requested page of them.
fn read_task_page(
    history: &HistoryReader,
    times: &ScheduledTimesByJob,
    runs: &[RunRow],
    defined_tasks: &[TaskSpec],
    params: &GridParams,
    now: Timestamp,
) -> Result<(usize, Vec<GridTask>), ApiError> {
    let search = SearchTerms::parse_terms(&params.search)?;
    let matches_search = |name: &str| search.matches_name(name);
    let task_limit = params.task_limit.unwrap_or(DEFAULT_TASK_LIMIT);
    let mut names: Vec<&TaskName> = defined_tasks.iter().map(|task| &task.name).collect();
    let mut is_on_page =
        HashMap::<_, _>::from_iter(names.iter().copied().map(|name| (name.as_str(), false)));
    names.retain(|name| matches_search(name.as_str()));
    is_on_page.extend(
        names
            .iter()
            .copied()
            .skip(params.task_offset)
            .take(task_limit)
            .map(|name| (name.as_str(), true)),
    );

    // Only history names the removed tasks, so their rows are read for every page.
    let is_selected =
        |name: &str| is_on_page.get(name).copied().unwrap_or_else(|| matches_search(name));
    let latest_tries = runs.iter().map(|run| (&run.launch, run.try_number)).collect();
    let results =
        collect_task_results(history.list_tasks_at_times(times, is_selected)?, &latest_tries);
    let is_removed = |name: &TaskName| !is_on_page.contains_key(name.as_str());
    // The position in the newest run replaces the earlier ones.
    let removed_rows = results.values().filter(|row| is_removed(&row.task));
    let positions = BTreeMap::from_iter(removed_rows.map(|row| (&row.task, row.position)));
    let removed_tasks =
        BTreeSet::from_iter(positions.into_iter().map(|(name, position)| (position, name)));
    names.extend(removed_tasks.into_iter().map(|(_, name)| name));

    let tasks = names.iter().skip(params.task_offset).take(task_limit).map(|&name| {
        let rows = runs.iter().map(|run| results.get(&(name.clone(), run.launch.clone())));
        let cells = rows.map(|row| row.map(|row| build_cell(row, now))).collect();
        GridTask { task: name.clone(), is_removed: is_removed(name), cells }
    });
    Ok((names.len(), tasks.collect()))
}

fn build_run(row: RunRow, now: Timestamp) -> GridRun {
    GridRun {
        scheduled_at: row.launch.scheduled_at,
        launch: row.launch,
        try_number: row.try_number,
        state: row.state,
        date: row.date,
        seconds: compute_seconds(row.started_at, row.finished_at.unwrap_or(now)),
        reason: row.reason.map(|reason| reason.to_string()),
    }
}

fn build_cell(row: &TaskRow, now: Timestamp) -> GridCell {
    GridCell {
        state: row.state,
        try_number: row.try_number,
        seconds: compute_seconds(row.started_at, row.finished_at.unwrap_or(now)),
        items: row.items,
        items_succeeded: row.items_succeeded,
        reason: row.reason.clone(),
    }
}

/// Truncates the duration to milliseconds, which shortens its JSON.
fn compute_seconds(start: Option<Timestamp>, end: Timestamp) -> Option<f64> {
    start.map(|start| end.get_duration_since(start).as_millis() as f64 / 1e3)
}
