//! Finds the runs of other jobs, and the later runs of the same job, that depend on the runs being rerun.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use stagger_model::lookup::{HistoryLookup, LaunchFilter};
use stagger_model::{
    JobName, LaunchName, Pipeline, RunDependency, RunWindow, TaskName, Team, TeamScope, Timestamp,
    UpstreamDependency,
};
use stagger_state::ReplicatedState;
use stagger_timetable::{SchedulePlanner, Timetable, UpstreamScope};

use super::target::{RerunScope, RerunTarget};
use super::window::compute_run_window;
use crate::error::{OperationError, Result};
use crate::latest_runs::{LatestRun, collect_latest_runs};
use crate::limits::MAX_RERUN_RUNS;

#[derive(Default)]
pub struct DownstreamJobs {
    /// The jobs whose runs were read from history.
    pub read_jobs: BTreeSet<JobName>,
    /// The teams whose dependent jobs were not searched, because they are outside the team scope.
    pub other_teams: BTreeSet<Team>,
}

/// Adds to `targets` every run that transitively depends on an existing target, including open runs.
pub fn add_downstream_targets(
    state: &ReplicatedState,
    history: &dyn HistoryLookup,
    scope: &TeamScope,
    targets: &mut BTreeMap<LaunchName, RerunTarget>,
) -> Result<DownstreamJobs> {
    let dependents = index_dependent_jobs(&state.timetable);
    let interval_starts = targets.values().map(|target| target.run.record.interval_start);
    let mut first = interval_starts.min().unwrap_or(Timestamp::MAX);
    let mut runs_by_job = BTreeMap::new();
    let mut other_teams = BTreeSet::new();
    let mut search = DownstreamSearch {
        state,
        planner: SchedulePlanner::default(),
        unvisited_launches: targets.keys().cloned().collect(),
        targets,
    };
    while let Some(launch) = search.unvisited_launches.pop() {
        for &(job, pipeline) in dependents.get(&launch.job).into_iter().flatten() {
            if !scope.contains_job(job) {
                other_teams.insert(Team::from_job(job));
                continue;
            }
            // A run also depends on a later upstream time whose interval covers it, so the search can move back in time.
            first = first.min(search.targets[&launch].run.record.interval_start);
            if runs_by_job.get(job).is_none_or(|&(read_since, _)| first < read_since) {
                let filter = LaunchFilter::Job { job, first, last: Timestamp::MAX };
                let runs = collect_latest_runs(history.scan_runs(filter.into()))?;
                runs_by_job.insert(job.clone(), (first, runs));
            }
            search.visit_job_runs(&launch, pipeline, &runs_by_job[job].1)?;
        }
        if search.targets.len() > MAX_RERUN_RUNS {
            return Err(OperationError::TooManyRuns { run_count: search.targets.len() });
        }
    }
    Ok(DownstreamJobs { read_jobs: runs_by_job.into_keys().collect(), other_teams })
}

type DependentJob<'a> = (&'a JobName, &'a Arc<Pipeline>);

/// Maps each job to the jobs that name it in `after`. A job with `previous` or `previous_task` depends on itself.
pub fn index_dependent_jobs(timetable: &Timetable) -> HashMap<&JobName, Vec<DependentJob<'_>>> {
    let mut dependents = HashMap::<_, Vec<DependentJob>>::new();
    for job in timetable.iter_dependent_jobs() {
        let Some(pipeline) = &job.spec.pipeline else { continue };
        let upstream_jobs = pipeline.iter_upstreams().map(|upstream| &upstream.job);
        let is_ordered = pipeline.depends_on_previous_run() || pipeline.depends_on_previous_task();
        for upstream in upstream_jobs.chain(is_ordered.then_some(&job.name)) {
            let jobs = dependents.entry(upstream).or_default();
            if jobs.last().is_none_or(|&(last_job, _)| *last_job != job.name) {
                jobs.push((&job.name, pipeline));
            }
        }
    }
    dependents
}

struct DownstreamSearch<'a> {
    state: &'a ReplicatedState,
    planner: SchedulePlanner,
    targets: &'a mut BTreeMap<LaunchName, RerunTarget>,
    /// The targets whose rerun tasks have changed since their dependents were last visited.
    unvisited_launches: Vec<LaunchName>,
}

impl DownstreamSearch<'_> {
    /// Selects the tasks that depend on the target `launch`. `runs` belong to one job, and are sorted by scheduled time.
    fn visit_job_runs(
        &mut self,
        launch: &LaunchName,
        pipeline: &Arc<Pipeline>,
        runs: &[LatestRun],
    ) -> Result<()> {
        let rerun_tasks = self.targets[launch].list_rerun_tasks();
        let interval_start = self.targets[launch].run.record.interval_start;
        let start = runs.partition_point(|run| {
            let LaunchName { job, scheduled_at, .. } = &run.record.launch;
            *scheduled_at < if *job == launch.job { launch.scheduled_at } else { interval_start }
        });
        for run in runs[start..].iter().filter(|run| run.record.launch != *launch) {
            let scope = UpstreamScope::AllHistory;
            let window = compute_run_window(
                &self.state.timetable,
                &mut self.planner,
                &run.record,
                pipeline,
                scope,
            )?;
            let is_same_job = run.record.launch.job == launch.job;
            if !is_same_job && starts_after_launch(&window, run, launch) {
                break;
            }
            self.select_dependent_tasks(run, pipeline, |task, dependency| match dependency {
                RunDependency::Previous => is_same_job && run.record.launch > *launch,
                RunDependency::PreviousTask => {
                    is_same_job && run.record.launch > *launch && rerun_tasks.contains(task)
                }
                RunDependency::Job(upstream) => {
                    waits_for_tasks(upstream, &window, launch, &rerun_tasks)
                }
            });
            // Within one job, follow only the next run. Visiting that run adds its successor.
            if is_same_job {
                break;
            }
        }
        Ok(())
    }

    fn select_dependent_tasks(
        &mut self,
        run: &LatestRun,
        pipeline: &Arc<Pipeline>,
        is_rerun: impl Fn(&TaskName, &RunDependency) -> bool,
    ) {
        let (engine, launch) = (&self.state.engine, &run.record.launch);
        let open_pipeline =
            engine.get_run_pipeline(launch).filter(|_| run.record.finished_at.is_none());
        let target_pipeline = self.targets.get(launch).map(|target| &target.pipeline);
        let pipeline = &target_pipeline.or(open_pipeline).unwrap_or(pipeline).clone();
        let task_indexes: Vec<_> = (0..pipeline.tasks.len())
            .filter(|&index| {
                let task = &pipeline.tasks[index];
                task.after.iter().any(|dependency| is_rerun(&task.name, dependency))
            })
            .collect();
        if task_indexes.is_empty() {
            return;
        }
        let target = self
            .targets
            .entry(run.record.launch.clone())
            .or_insert_with(|| RerunTarget::new(engine, run.clone(), pipeline));
        let previous_scopes = target.scopes.clone();
        for index in task_indexes {
            target.scopes[index] = RerunScope::AllItems;
        }
        target.select_descendant_tasks();
        if target.scopes != previous_scopes {
            self.unvisited_launches.push(run.record.launch.clone());
        }
    }
}

/// Returns whether `run` depends only on times of `launch.job` after `launch.scheduled_at`, and the first of them is not after
/// `run`. If so, no later run depends on `launch`.
fn starts_after_launch(window: &RunWindow, run: &LatestRun, launch: &LaunchName) -> bool {
    let ranges = window.upstream.iter().filter(|(upstream, _)| upstream.job == launch.job);
    let first_time = ranges.map(|(_, range)| range.first).min();
    first_time
        .is_some_and(|time| launch.scheduled_at < time && time <= run.record.launch.scheduled_at)
}

/// Returns whether `upstream`, in a run with `window`, waits for any of `rerun_tasks` of `launch`.
fn waits_for_tasks(
    upstream: &UpstreamDependency,
    window: &RunWindow,
    launch: &LaunchName,
    rerun_tasks: &[TaskName],
) -> bool {
    upstream.job == launch.job
        && launch.is_scheduled_or_backfill()
        && upstream.task.as_ref().is_none_or(|task| rerun_tasks.contains(task))
        && window.upstream.iter().any(|(other, range)| {
            other == upstream && (range.first..=range.last).contains(&launch.scheduled_at)
        })
}
