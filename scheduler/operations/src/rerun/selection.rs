//! Finds the runs whose latest try matches a rerun request.

use std::collections::{BTreeMap, BTreeSet};

use stagger_model::lookup::{
    HistoryLookup, LaunchFilter, LookupError, RunFilter, RunRecord, ScheduledTimesByJob, TaskFilter,
};
use stagger_model::{LaunchName, RunState, TaskState, Team, TeamScope, Timestamp};

use crate::error::{OperationError, Result};
use crate::history_gap::{IncompleteHistoryError, find_history_gap, get_earliest_date_start};
use crate::latest_runs::{LatestRun, collect_latest_runs, select_latest_runs};
use crate::limits::MAX_RERUN_RUNS;
use crate::requests::RerunRequest;

/// Bounds memory use. It exceeds [`MAX_RERUN_RUNS`], so a selection usually needs only one batch.
const CANDIDATES_PER_BATCH: usize = 50_000;

/// Returns at least one run, and fails if a gap in history could hide a matching run.
pub fn select_runs(
    history: &dyn HistoryLookup,
    request: &RerunRequest,
    scope: &TeamScope,
) -> Result<Vec<LatestRun>> {
    let mut runs = Vec::new();
    for team in scope.list_team_filters() {
        runs.extend(read_matching_runs(history, request, team)?);
        if runs.len() > MAX_RERUN_RUNS {
            return Err(OperationError::TooManyRuns { run_count: runs.len() });
        }
    }
    if let Some(launch) = &request.launch
        && !runs.is_empty()
    {
        reject_superseded_launch(history, launch, request)?;
        return Ok(runs);
    }
    let tables = if request.pool.is_some() { &["runs", "tasks"][..] } else { &["runs"] };
    let earliest_record_time =
        get_earliest_scheduled_time(request).max(request.since.unwrap_or(Timestamp::MIN));
    match find_history_gap(history.get_manifest(), tables, earliest_record_time) {
        Some(gap @ IncompleteHistoryError::Lost(_)) => {
            Err(OperationError::SelectionInHistoryGap(gap))
        }
        Some(gap) if runs.is_empty() => Err(OperationError::NoMatchingRetainedRun(gap)),
        None if runs.is_empty() => Err(OperationError::NoMatchingRun),
        None | Some(IncompleteHistoryError::Expired(_)) => Ok(runs),
    }
}

/// Scans for tries that match `request`, and then reads all tries of their scheduled times, because a later try may supersede
/// a matching try. Runs with other scheduled times are not loaded.
fn read_matching_runs(
    history: &dyn HistoryLookup,
    request: &RerunRequest,
    team: Option<&Team>,
) -> Result<Vec<LatestRun>> {
    let launches = match (&request.launch, &request.job) {
        (Some(launch), _) => build_scheduled_time_filter(launch),
        (_, Some(job)) => LaunchFilter::Job {
            job,
            first: get_earliest_scheduled_time(request),
            last: Timestamp::MAX,
        },
        (None, None) => LaunchFilter::Team(team.or(request.team.as_ref())),
    };
    if launches.get_single_job().is_some_and(|job| !job.is_in_team(team)) {
        return Ok(Vec::new());
    }
    let RerunRequest { date, state, since, .. } = *request;
    let is_candidate = |record: &RunRecord| {
        request.includes_date(record.date) && request.includes_launch(&record.launch)
    };
    let records = history.scan_runs(RunFilter { launches, date, state, finished_since: since });
    let mut candidates =
        records.filter(|record| record.as_ref().ok().is_none_or(is_candidate)).fuse();
    let mut runs = BTreeMap::new();
    loop {
        let mut times = ScheduledTimesByJob::new();
        for candidate in candidates.by_ref().take(CANDIDATES_PER_BATCH) {
            let LaunchName { job, scheduled_at, .. } = candidate?.launch;
            times.entry(job).or_default().insert(scheduled_at);
        }
        if times.is_empty() {
            return Ok(runs.into_values().collect());
        }
        let batch = read_runs_at_scheduled_times(history, request, &times)?;
        runs.extend(batch.into_iter().map(|run| (run.record.launch.clone(), run)));
        if runs.len() > MAX_RERUN_RUNS {
            return Err(OperationError::TooManyRuns { run_count: runs.len() });
        }
    }
}

fn read_runs_at_scheduled_times(
    history: &dyn HistoryLookup,
    request: &RerunRequest,
    times: &ScheduledTimesByJob,
) -> Result<Vec<LatestRun>> {
    let launches = LaunchFilter::Times(times);
    // A request that names a launch selects it even if a backfill has superseded it.
    let is_other_launch = |record: &Result<RunRecord, LookupError>| matches!((record, &request.launch), (Ok(record), Some(launch)) if record.launch != *launch);
    let records = history.scan_runs(RunFilter { date: request.date, ..launches.into() });
    let mut records: Vec<_> =
        records.filter(|record| !is_other_launch(record)).collect::<Result<_, _>>()?;
    records.retain(|record| request.includes_date(record.date));
    let mut runs = select_latest_runs(records, request.state)?;
    runs.retain(|LatestRun { record, .. }| {
        request.includes_launch(&record.launch)
            && request.since.is_none_or(|since| record.finished_at >= Some(since))
    });
    if request.pool.is_some() && !runs.is_empty() {
        // With `state` set to `failed`, a run matches `pool` only if one of its tasks failed in that pool.
        let state = (request.state == Some(RunState::Failed)).then_some(TaskState::Failed);
        let tasks = history.scan_tasks(TaskFilter { launches, pool: request.pool.as_ref(), state });
        let pool_launches: BTreeSet<_> =
            tasks.map(|task| task.map(|task| task.launch)).collect::<Result<_, _>>()?;
        runs.retain(|run| pool_launches.contains(&run.record.launch));
    }
    Ok(runs)
}

/// Returns a lower bound on the scheduled time of a run that matches `request`.
fn get_earliest_scheduled_time(request: &RerunRequest) -> Timestamp {
    let launches = request.launch.iter().chain(request.launches.iter().flatten());
    let first_launch_time = launches.map(|launch| launch.scheduled_at).min();
    get_earliest_date_start(request.date.max(request.from))
        .max(first_launch_time.unwrap_or(Timestamp::MIN))
}

/// Fails if `request` resumes `launch` and another launch for the same scheduled time has succeeded, to prevent duplicate execution.
fn reject_superseded_launch(
    history: &dyn HistoryLookup,
    launch: &LaunchName,
    request: &RerunRequest,
) -> Result<()> {
    let repeats_succeeded_tasks =
        request.all || (request.get_named_tasks().is_some() && !request.skip_succeeded);
    let resumes_launch = !repeats_succeeded_tasks && !request.mark_succeeded;
    if !resumes_launch || !launch.is_scheduled_or_backfill() {
        return Ok(());
    }
    let runs = collect_latest_runs(history.scan_runs(build_scheduled_time_filter(launch).into()))?;
    let successor = runs.into_iter().map(|run| run.record).find(|run| {
        run.state == RunState::Succeeded
            && run.launch.is_scheduled_or_backfill()
            && run.launch != *launch
    });
    match successor {
        Some(RunRecord { launch: successor, .. }) => {
            Err(OperationError::SupersededLaunch { launch: launch.clone(), successor })
        }
        None => Ok(()),
    }
}

fn build_scheduled_time_filter(launch: &LaunchName) -> LaunchFilter<'_> {
    LaunchFilter::Job { job: &launch.job, first: launch.scheduled_at, last: launch.scheduled_at }
}
