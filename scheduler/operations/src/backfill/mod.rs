//! Plans a backfill: selects the scheduled times of a range that must run.

mod downstream;
mod former_times;
mod job_history;
mod missing_upstreams;
mod pending_windows;
mod range;
mod task_selection;

use stagger_model::lookup::HistoryLookup;
use stagger_model::{JobName, LaunchName, RunState, RunWindow, Team, TeamScope, Timestamp, format};
use stagger_state::{BackfillSpec, ChangeRequest, ReplicatedState, ReprocessSpec};
use stagger_timetable::{
    SchedulePlan, SchedulePlanner, ScheduledInterval, ScheduledJob, UpstreamScope,
};
use xxhash_rust::xxh3::Xxh3Default;

use crate::error::{OperationError, Result};
use crate::limits::{MAX_CHANGE_BYTES, MAX_PARALLEL_RUNS};
use crate::params::validate_params;
use crate::plan::{OperationPlan, PlanEffect};
use crate::requests::BackfillRequest;
use crate::responses::{BackfillResponse, DownstreamBackfill};
use downstream::{DownstreamSearch, DownstreamTimes};
use former_times::build_backfill_intervals;
use job_history::JobHistoryReader;
use missing_upstreams::list_missing_upstreams;
pub use missing_upstreams::{describe_missing_run, find_missing_launch};
use pending_windows::list_upstream_jobs;
pub use pending_windows::plan_backfill_window_edits;
use range::list_scheduled_times;
use task_selection::TaskSelector;

/// Plans a backfill of `job`. The response's `backfill` is `None`, because the backfill number is assigned at commit.
/// Only the downstream jobs of the teams in `scope` are backfilled.
pub fn plan_backfill(
    state: &ReplicatedState,
    history: &dyn HistoryLookup,
    job: &JobName,
    request: &BackfillRequest,
    scope: &TeamScope,
) -> Result<OperationPlan<BackfillResponse>> {
    validate_params(&request.params)?;
    if let Some(parallel) = request.parallel
        && !(1..=MAX_PARALLEL_RUNS).contains(&parallel)
    {
        return Err(OperationError::InvalidParallelism { parallel });
    }
    let definition = find_job(state, job)?;
    let schedule = build_backfill_schedule_plan(definition)?;
    crate::params::validate_param_values(definition, &request.params)?;
    let range_times = list_scheduled_times(&schedule, request, definition.get_cursor())?;
    let pipeline = definition.spec.pipeline.as_deref();
    let selector = TaskSelector::new(history, (job, pipeline), &request.tasks, request.downstream)?;
    let reader = JobHistoryReader { history, job, has_tasks: pipeline.is_some() };
    let pending_intervals = list_pending_intervals(state, job);
    let mut intervals =
        build_backfill_intervals(&reader, &schedule, pending_intervals, &range_times)?;
    let select_times = |intervals: &[ScheduledInterval], request: &BackfillRequest| {
        select_backfill_scheduled_times(
            state,
            &reader,
            definition,
            selector.as_ref(),
            intervals,
            request,
        )
    };
    let mut response = select_times(&intervals, request)?;
    intervals.retain(|interval| response.times.binary_search(&interval.end).is_ok());

    let mut downstream = DownstreamTimes::default();
    if request.downstream && !intervals.is_empty() {
        let search = DownstreamSearch { state, history, scope, job, selector: selector.as_ref() };
        downstream = search.find_times(intervals)?;
        // `after: previous` adds later times of the job itself.
        (_, intervals) = downstream.jobs.remove(0);
        if intervals.len() > response.times.len() {
            let BackfillResponse { times, repeated, .. } =
                select_times(&intervals, &BackfillRequest { missing: false, ..request.clone() })?;
            (response.times, response.repeated) = (times, repeated);
        }
    }
    let mut downstream_backfills = Vec::new();
    for (job, intervals) in &downstream.jobs {
        if let Some((backfill, summary)) = plan_downstream_backfill(state, history, job, intervals)?
        {
            downstream_backfills.push(backfill);
            response.downstream.push(summary);
        }
    }
    let mut selection = None;
    if let Some(selector) = &selector {
        if !request.allow_incomplete_history {
            reader.reject_scheduled_times_in_history_gap(&response.times)?;
        }
        let (task_selection, tasks) = selector.build_selection(&response.times)?;
        (selection, response.tasks) = (Some(task_selection), tasks);
    }
    response.other_teams = downstream.other_teams;
    response.time_dates = intervals.iter().map(|interval| interval.date).collect();
    response.digest = compute_digest(&response);
    if request.expected_digest.as_ref().is_some_and(|digest| *digest != response.digest) {
        return Err(OperationError::OutdatedBackfillPreview);
    }
    let Some((first, last)) = intervals.first().zip(intervals.last()) else {
        return Ok(OperationPlan { effect: PlanEffect::None, response });
    };
    response.dates = Some([first.date, last.date]);

    let backfill = BackfillSpec {
        parallelism: request.parallel,
        params: request.params.clone(),
        ..build_backfill_spec(state, definition, &intervals)
    };
    let backfills = Vec::from_iter(std::iter::once(&backfill).chain(&downstream_backfills));
    response.missing_upstreams = list_missing_upstreams(state, &backfills);
    let definitions =
        backfills.iter().filter_map(|backfill| state.timetable.get_job(&backfill.job));
    let read_jobs = definitions.flat_map(|job| list_upstream_jobs(&job.spec).chain([&job.name]));
    let job_revisions = state.get_job_revisions(read_jobs.chain(&downstream.read_jobs));
    let (entry_bytes, change) = if request.downstream || selection.is_some() {
        let spec = ReprocessSpec {
            backfill,
            selection,
            downstream: request.downstream.then_some(downstream_backfills),
            awaiting_tasks: downstream.awaiting_tasks,
        };
        (format::get_encoded_size(&spec), ChangeRequest::Reprocess(spec.into()))
    } else {
        (format::get_encoded_size(&backfill), ChangeRequest::Backfill(backfill))
    };
    if entry_bytes > MAX_CHANGE_BYTES {
        return Err(OperationError::BackfillTooLarge { job: job.clone(), entry_bytes });
    }
    let effect = PlanEffect::Request(change.into(), job_revisions);
    Ok(OperationPlan::new(effect, response, request.dry_run))
}

/// Returns `None` if `intervals` is empty. The runs have all tasks, and the job's default parameters and parallelism.
fn plan_downstream_backfill(
    state: &ReplicatedState,
    history: &dyn HistoryLookup,
    job: &JobName,
    intervals: &[ScheduledInterval],
) -> Result<Option<(BackfillSpec, DownstreamBackfill)>> {
    let Some((first, last)) = intervals.first().zip(intervals.last()) else { return Ok(None) };
    let (definition, request) = (find_job(state, job)?, BackfillRequest::default());
    let reader = JobHistoryReader { history, job, has_tasks: true };
    let BackfillResponse { times, repeated, .. } =
        select_backfill_scheduled_times(state, &reader, definition, None, intervals, &request)?;
    let summary = DownstreamBackfill {
        job: job.clone(),
        team: Team::from_job(job),
        backfill: None,
        times,
        dates: [first.date, last.date],
        repeated,
        is_paused: definition.is_paused(),
    };
    Ok(Some((build_backfill_spec(state, definition, intervals), summary)))
}

fn build_backfill_spec(
    state: &ReplicatedState,
    job: &ScheduledJob,
    intervals: &[ScheduledInterval],
) -> BackfillSpec {
    let mut planner = SchedulePlanner::default();
    let times = (intervals.iter())
        .map(|interval| (interval.end, compute_window(state, &mut planner, job, interval)));
    let params = Default::default();
    BackfillSpec { job: job.name.clone(), times: times.collect(), parallelism: None, params }
}

fn compute_window(
    state: &ReplicatedState,
    planner: &mut SchedulePlanner,
    job: &ScheduledJob,
    interval: &ScheduledInterval,
) -> RunWindow {
    let (end, interval, scope) =
        (interval.end, interval.to_data_interval(), UpstreamScope::AllHistory);
    match job.spec.pipeline.as_deref() {
        Some(pipeline) => {
            state.timetable.compute_run_window(planner, &job.name, pipeline, interval, end, scope)
        }
        None => RunWindow { interval, upstream: Vec::new() },
    }
}

/// Hashes what a preview shows: the times, their dates, the number of times that repeat work, the tasks and the downstream times.
fn compute_digest(response: &BackfillResponse) -> String {
    let mut hasher = Xxh3Default::new();
    for (time, date) in response.times.iter().zip(&response.time_dates) {
        hasher.update(format!("{} {date}\n", time.as_micros()).as_bytes());
    }
    hasher.update(response.repeated.to_string().as_bytes());
    response.tasks.iter().for_each(|task| hasher.update(format!(" {task}").as_bytes()));
    for DownstreamBackfill { job, times, repeated, .. } in &response.downstream {
        hasher.update(format!("\n{job} {repeated}").as_bytes());
        times.iter().for_each(|time| hasher.update(&time.as_micros().to_le_bytes()));
    }
    format!("{:032x}", hasher.digest128())
}

pub fn plan_cancel_backfills(state: &ReplicatedState, job: &JobName) -> Result<ChangeRequest> {
    find_job(state, job)?;
    Ok(ChangeRequest::CancelBackfills(job.clone()))
}

fn find_job<'a>(state: &'a ReplicatedState, job: &JobName) -> Result<&'a ScheduledJob> {
    state.timetable.get_job(job).ok_or_else(|| OperationError::JobNotFound(job.clone()))
}

fn build_backfill_schedule_plan(job: &ScheduledJob) -> Result<SchedulePlan> {
    if job.spec.timing.schedules.is_empty() {
        return Err(OperationError::NoSchedule(job.name.clone()));
    }
    SchedulePlanner::default()
        .build_plan(&job.name, &job.spec.timing)
        .map_err(|cause| OperationError::InvalidTiming { job: job.name.clone(), cause })
}

/// Selects the times of `intervals` to run, and reports those that repeat or overlap other runs.
fn select_backfill_scheduled_times(
    state: &ReplicatedState,
    history: &JobHistoryReader,
    job: &ScheduledJob,
    selector: Option<&TaskSelector>,
    intervals: &[ScheduledInterval],
    request: &BackfillRequest,
) -> Result<BackfillResponse> {
    let range_times = Vec::from_iter(intervals.iter().map(|interval| interval.end));
    let successful_times = match selector {
        Some(selector) => selector.read_succeeded_times(&range_times)?,
        None => history.read_succeeded_scheduled_times(intervals)?,
    };
    let active_times = state.list_active_scheduled_times(&job.name);
    let (covered_times, missing_times): (Vec<Timestamp>, Vec<Timestamp>) = range_times
        .iter()
        .partition(|time| successful_times.contains(time) || active_times.contains(time));
    let repeated_count = if request.missing { 0 } else { covered_times.len() };

    let tasks = job.spec.pipeline.as_ref().map_or(&[][..], |pipeline| &pipeline.tasks);
    let has_check_done = tasks.iter().any(|task| task.process.check_done.is_some());
    let is_idempotent =
        !tasks.is_empty() && tasks.iter().all(|task| task.process.idempotent || task.is_join());
    if has_check_done && repeated_count > 0 {
        return Err(OperationError::RepeatsCheckedWork { job: job.name.clone(), repeated_count });
    }
    if (request.missing || has_check_done) && !request.allow_incomplete_history {
        history.reject_scheduled_times_in_history_gap(&missing_times)?;
        if has_check_done || !is_idempotent {
            history.reject_scheduled_times_after_backup(&missing_times)?;
        }
    }

    let mut excluded_times = covered_times;
    excluded_times.retain(|time| request.missing && active_times.contains(time));
    Ok(BackfillResponse {
        backfill: None,
        times: if request.missing { missing_times } else { range_times },
        time_dates: Vec::new(),
        digest: String::new(),
        dates: None,
        repeated: repeated_count,
        unknown_launches: list_unknown_launches(state, &job.name, &excluded_times),
        active_times: excluded_times,
        missing_upstreams: Vec::new(),
        tasks: Vec::new(),
        downstream: Vec::new(),
        other_teams: Default::default(),
    })
}

fn list_unknown_launches(
    state: &ReplicatedState,
    job: &JobName,
    sorted_times: &[Timestamp],
) -> Vec<LaunchName> {
    let launches = state.engine.list_open_launches(job).filter(|launch| {
        launch.is_scheduled_or_backfill()
            && sorted_times.binary_search(&launch.scheduled_at).is_ok()
            && state.engine.get_run_state(launch) == Some(RunState::Unknown)
    });
    launches.cloned().collect()
}

fn list_pending_intervals(
    state: &ReplicatedState,
    job: &JobName,
) -> impl Iterator<Item = ScheduledInterval> {
    let backfills =
        state.list_pending_backfills().filter(move |(_, backfill)| backfill.job == *job);
    backfills.flat_map(|(_, backfill)| &backfill.pending_times).map(
        |(end, RunWindow { interval, .. })| ScheduledInterval {
            start: interval.start,
            end: *end,
            date: interval.get_start_date(),
        },
    )
}
