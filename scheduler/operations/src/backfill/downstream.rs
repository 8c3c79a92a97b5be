//! Finds the past scheduled times of every job that depends on the times of a backfill, whether or not they have run.

use std::collections::{BTreeMap, BTreeSet};

use stagger_engine::EngineError;
use stagger_model::lookup::HistoryLookup;
use stagger_model::{
    JobName, LaunchName, RunDependency, ScheduledTimeRange, TaskName, Team, TeamScope, Timestamp,
};
use stagger_state::ReplicatedState;
use stagger_timetable::{SchedulePlanner, ScheduledInterval, ScheduledJob};

use super::former_times::build_backfill_intervals;
use super::job_history::JobHistoryReader;
use super::task_selection::TaskSelector;
use super::{build_backfill_schedule_plan, compute_window, find_job, list_pending_intervals};
use crate::error::{OperationError, RerunExclusion, Result};
use crate::limits::{MAX_BACKFILL_TIMES, MAX_DOWNSTREAM_JOBS};
use crate::rerun::index_dependent_jobs;

/// The intervals of one job, by scheduled time.
type IntervalMap = BTreeMap<Timestamp, ScheduledInterval>;

#[derive(Default)]
pub struct DownstreamTimes {
    /// The backfilled job, and then its downstream jobs in dependency order, each with its sorted intervals.
    pub jobs: Vec<(JobName, Vec<ScheduledInterval>)>,
    /// The open runs that will wait for the new results, each with the tasks that must not have started.
    pub awaiting_tasks: Vec<(LaunchName, Vec<TaskName>)>,
    /// The teams whose dependent jobs were not searched, because they are outside the team scope.
    pub other_teams: BTreeSet<Team>,
    /// The jobs whose definitions or runs were read.
    pub read_jobs: BTreeSet<JobName>,
}

pub struct DownstreamSearch<'a> {
    pub state: &'a ReplicatedState,
    pub history: &'a dyn HistoryLookup,
    pub scope: &'a TeamScope,
    pub job: &'a JobName,
    pub selector: Option<&'a TaskSelector<'a>>,
}

impl DownstreamSearch<'_> {
    pub fn find_times(&self, intervals: Vec<ScheduledInterval>) -> Result<DownstreamTimes> {
        let dependents = index_dependent_jobs(&self.state.timetable);
        let requested_times = BTreeSet::from_iter(intervals.iter().map(|interval| interval.end));
        let intervals = intervals.into_iter().map(|interval| (interval.end, interval));
        let mut jobs = BTreeMap::from([(self.job, IntervalMap::from_iter(intervals))]);
        let (mut unvisited_jobs, mut result) =
            (BTreeSet::from([self.job]), DownstreamTimes::default());
        while let Some(upstream) = unvisited_jobs.pop_first() {
            for &(job, _) in dependents.get(upstream).into_iter().flatten() {
                if !self.scope.contains_job(job) {
                    result.other_teams.insert(Team::from_job(job));
                    continue;
                }
                result.read_jobs.insert(job.clone());
                let definition = find_job(self.state, job)?;
                for interval in
                    self.list_dependent_intervals(definition, upstream, &jobs[upstream])?
                {
                    if jobs.entry(job).or_default().insert(interval.end, interval).is_none() {
                        unvisited_jobs.insert(job);
                    }
                }
                if jobs.len() > MAX_DOWNSTREAM_JOBS + 1
                    || jobs.get(job).is_some_and(|times| times.len() > MAX_BACKFILL_TIMES)
                {
                    return Err(OperationError::TooManyDownstreamTimes);
                }
            }
        }

        let affected_jobs = BTreeSet::from_iter(jobs.keys().copied());
        let mut next_job = Some(self.job);
        while let Some((job, mut intervals)) = next_job.and_then(|job| jobs.remove_entry(job)) {
            let is_requested = |time: &Timestamp| job == self.job && requested_times.contains(time);
            for time in self.state.list_active_scheduled_times(job) {
                if intervals.remove(&time).is_some() {
                    let launch = LaunchName::from_schedule(job.clone(), time);
                    let tasks = self.list_awaiting_tasks(&launch, &affected_jobs)?;
                    if tasks.is_empty() || is_requested(&time) {
                        return Err(RerunExclusion::ActiveTime(launch).into());
                    }
                    result.awaiting_tasks.extend(tasks);
                }
            }
            result.jobs.push((job.clone(), intervals.into_values().collect()));
            // Jobs can form a cycle through different tasks.
            let is_next = |&job: &&JobName| {
                let pipeline =
                    self.state.timetable.get_job(job).and_then(|job| job.spec.pipeline.as_ref());
                let mut upstreams =
                    pipeline.into_iter().flat_map(|pipeline| pipeline.iter_upstreams());
                upstreams.all(|upstream| upstream.job == *job || !jobs.contains_key(&upstream.job))
            };
            next_job = jobs.keys().copied().find(is_next).or(jobs.keys().copied().next());
        }
        Ok(result)
    }

    /// Returns whether the backfill of `job` executes `task`, or any task if it is `None`.
    fn is_task_executed(&self, job: &JobName, task: Option<&TaskName>) -> bool {
        let selection = self.selector.filter(|_| job == self.job).zip(task);
        selection.is_none_or(|(selector, task)| selector.is_task_selected(task))
    }

    /// Lists the past intervals of `job` that wait for any of `upstream_intervals`, which must not be empty.
    fn list_dependent_intervals(
        &self,
        job: &ScheduledJob,
        upstream: &JobName,
        upstream_intervals: &IntervalMap,
    ) -> Result<Vec<ScheduledInterval>> {
        let bounds = upstream_intervals.values().next().zip(upstream_intervals.values().last());
        // A job without a schedule has no past time to run.
        let pipeline = job.spec.pipeline.as_ref().filter(|_| !job.spec.timing.schedules.is_empty());
        let Some(((first, last), pipeline)) = bounds.zip(pipeline) else { return Ok(Vec::new()) };
        let schedule = build_backfill_schedule_plan(job)?;
        let history = JobHistoryReader { history: self.history, job: &job.name, has_tasks: true };
        let is_ordered = pipeline.depends_on_previous_run()
            || pipeline.tasks.iter().any(|task| {
                task.depends_on_previous_task() && self.is_task_executed(upstream, Some(&task.name))
            });
        let mut intervals = match job.name == *upstream && is_ordered {
            true => history.read_intervals(&schedule, first.end, job.get_cursor())?,
            false => Vec::new(),
        };
        if pipeline.iter_upstreams().all(|dependency| dependency.job != *upstream) {
            return Ok(intervals);
        }

        let mut planner = SchedulePlanner::default();
        let mut list_spans = |interval: &ScheduledInterval| {
            let mut spans = compute_window(self.state, &mut planner, job, interval).upstream;
            spans.retain(|(dependency, _)| {
                dependency.job == *upstream
                    && self.is_task_executed(upstream, dependency.task.as_ref())
            });
            Vec::from_iter(spans.into_iter().map(|(_, span)| span))
        };
        let find_next_time = |time| Some(schedule.find_next_occurrence(time)?.scheduled_at);
        let times =
            std::iter::successors(find_next_time(first.start), |&time| find_next_time(time))
                .take_while(|&time| {
                    // A run can also wait for a later upstream time, so only a span that has passed `last` ends the search.
                    let spans = list_spans(&schedule.build_scheduled_interval(None, time));
                    let first_time = spans.iter().map(|span| span.first).min();
                    time <= job.get_cursor()
                        && first_time
                            .map_or(time <= last.end, |first| first <= last.end || time < first)
                });
        let times = Vec::from_iter(times.take(MAX_BACKFILL_TIMES + 1));
        (times.len() <= MAX_BACKFILL_TIMES).ok_or(OperationError::TooManyDownstreamTimes)?;
        let has_upstream_time = |span: &ScheduledTimeRange| {
            let next_interval = upstream_intervals.range(span.first..).next();
            next_interval.is_some_and(|(_, interval)| interval.start < span.last)
        };
        let pending_intervals = list_pending_intervals(self.state, &job.name);
        let candidates = build_backfill_intervals(&history, &schedule, pending_intervals, &times)?;
        intervals.extend(
            (candidates.into_iter())
                .filter(|interval| list_spans(interval).iter().any(has_upstream_time)),
        );
        Ok(intervals)
    }

    /// Lists each open run at the time of `launch` with its tasks that wait for `jobs`. Fails if such a task has started.
    fn list_awaiting_tasks(
        &self,
        launch: &LaunchName,
        jobs: &BTreeSet<&JobName>,
    ) -> Result<Vec<(LaunchName, Vec<TaskName>)>> {
        let engine = &self.state.engine;
        let open_launches = engine.list_open_launches(&launch.job).filter(|open_launch| {
            open_launch.is_scheduled_or_backfill()
                && open_launch.scheduled_at == launch.scheduled_at
        });
        let is_affected = |dependency: &RunDependency| {
            dependency.as_upstream().is_none_or(|upstream| {
                jobs.contains(&upstream.job)
                    && self.is_task_executed(&upstream.job, upstream.task.as_ref())
            })
        };
        let list_tasks = |open_launch: &LaunchName| {
            let tasks = engine.get_run_pipeline(open_launch).into_iter().flat_map(|run| &run.tasks);
            let tasks = tasks.filter(|task| task.after.iter().any(is_affected));
            let tasks = Vec::from_iter(tasks.map(|task| task.name.clone()));
            engine.validate_tasks_awaiting_upstream(open_launch, &tasks)?;
            Ok((open_launch.clone(), tasks))
        };
        let runs: Result<_, EngineError> = open_launches.map(list_tasks).collect();
        runs.map_err(OperationError::DownstreamStarted)
    }
}
