//! Finds the jobs downstream of a job or a run, their runs that it blocks, and the deadlines of those runs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_engine::{BlockerTarget, Engine};
use stagger_model::{
    JobName, LaunchName, Pipeline, RunState, ScheduledTimeRange, TaskName, Team, TeamScope,
    Timestamp,
};
use stagger_state::ReplicatedState;
use stagger_timetable::{DependencyGraph, JobEdgeIndex};

use super::waits::{RunWait, list_waits, mark_reachable_tasks};

#[derive(Clone, Copy)]
pub enum ImpactSource<'a> {
    /// Blocks the runs that await any run of the job.
    Job(&'a JobName),
    Run {
        launch: &'a LaunchName,
        state: RunState,
        interval_start: Timestamp,
    },
}

/// The counts omit the teams in `other_teams`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Impact {
    /// One row for each blocked run, and one for each downstream job that has no blocked run.
    pub rows: Vec<ImpactRow>,
    /// The number of rows that match the filters, on all pages.
    pub row_count: usize,
    pub downstream_job_count: usize,
    pub blocked_run_count: usize,
    /// The number of blocked runs that have a deadline, whether or not it has passed.
    pub deadline_count: usize,
    /// The downstream teams that the caller cannot read.
    pub other_teams: Vec<TeamImpact>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImpactRow {
    pub job: JobName,
    pub owner: Option<String>,
    /// The length of the shortest path of `after` from the source's job.
    pub depth: u32,
    /// The job that the blocked run awaits, or else the preceding job on the shortest path.
    pub upstream_job: JobName,
    /// The run that is blocked now.
    pub launch: Option<LaunchName>,
    /// The first deadline that the run misses if it stays blocked: the job's, or that of a blocked task.
    pub deadline_at: Option<Timestamp>,
    /// Set if `deadline_at` is a task's deadline.
    pub deadline_task: Option<TaskName>,
    pub deadline_missed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TeamImpact {
    pub team: Team,
    pub downstream_job_count: usize,
    pub blocked_run_count: usize,
}

/// An open run's wait for a run of the job under which it is indexed.
struct IndexedWait<'a> {
    launch: &'a LaunchName,
    pipeline: &'a Pipeline,
    wait: RunWait,
}

struct BlockedRun<'a> {
    upstream_job: &'a JobName,
    pipeline: &'a Pipeline,
    is_task_blocked: Vec<bool>,
}

impl IndexedWait<'_> {
    /// Returns whether this wait lasts at least until `awaited_launch`, which has not succeeded, does.
    fn awaits_launch(&self, engine: &Engine, awaited_launch: &LaunchName) -> bool {
        let times = match &self.wait.target {
            BlockerTarget::Upstream(times) => times,
            BlockerTarget::Run(launch) => return launch == awaited_launch,
            BlockerTarget::Pool(_) | BlockerTarget::Worker(_) => return false,
        };
        // `times` identifies only the first unmet time, but `previous` awaits every earlier run.
        let last = match times.job == self.launch.job && self.pipeline.depends_on_previous_run() {
            true => self.launch.scheduled_at - Duration::from_secs(1),
            false => times.last,
        };
        let time = awaited_launch.scheduled_at;
        let is_time_unmet = |dependency| {
            let span = ScheduledTimeRange { first: time, last: time };
            engine.find_unmet_upstream_time(dependency, span).is_some()
        };
        times.open_run.as_ref() == Some(awaited_launch)
            || (awaited_launch.is_scheduled_or_backfill()
                && (times.first..=last).contains(&time)
                && self.wait.dependencies.iter().any(is_time_unmet))
    }

    fn awaits_source(&self, engine: &Engine, source: ImpactSource) -> bool {
        let ImpactSource::Run { launch, state, interval_start } = source else { return true };
        // After an edit of the schedule, the run that covers an awaited time may be scheduled later.
        let covers_first_time = matches!(&self.wait.target, BlockerTarget::Upstream(times)
            if interval_start < times.first && times.first <= launch.scheduled_at);
        state != RunState::Succeeded
            && (self.awaits_launch(engine, launch)
                || (covers_first_time && launch.is_scheduled_or_backfill()))
    }
}

/// Lists all rows in `scope`, nearest job first. `edges` must be the index of the timetable of `state`.
///
/// It visits only the downstream jobs and their open runs.
pub fn compute_impact(
    state: &ReplicatedState,
    edges: &JobEdgeIndex,
    source: ImpactSource,
    scope: &TeamScope,
) -> Impact {
    let source_job = match source {
        ImpactSource::Job(job) => job,
        ImpactSource::Run { launch, .. } => &launch.job,
    };
    let scope_of_all_teams = TeamScope::All;
    let jobs = list_reachable_jobs(&DependencyGraph::new(edges, &scope_of_all_teams), source_job);
    let blocked_runs = find_blocked_runs(&state.engine, &jobs, source);
    let (mut impact, mut other_teams) =
        (Impact::default(), BTreeMap::<Team, (usize, usize)>::new());
    for &ReachableJob { job, depth, upstream_job } in &jobs {
        let launches = state.engine.list_open_launches(job);
        let runs = Vec::from_iter(launches.filter_map(|launch| blocked_runs.get_key_value(launch)));
        if !scope.contains_job(job) {
            let (job_count, run_count) = other_teams.entry(Team::from_job(job)).or_default();
            *job_count += 1;
            *run_count += runs.len();
            continue;
        }
        impact.downstream_job_count += usize::from(depth > 0);
        impact.blocked_run_count += runs.len();
        let spec = state.timetable.get_job(job).map(|job| &job.spec);
        let job_row = ImpactRow {
            job: job.clone(),
            owner: spec.and_then(|spec| spec.find_owner(None)).map(Into::into),
            depth,
            upstream_job: upstream_job.clone(),
            launch: None,
            deadline_at: None,
            deadline_task: None,
            deadline_missed: false,
        };
        for &(&launch, run) in &runs {
            let (deadline_at, deadline_task) = find_first_deadline(state, launch, run).unzip();
            impact.deadline_count += usize::from(deadline_at.is_some());
            impact.rows.push(ImpactRow {
                upstream_job: run.upstream_job.clone(),
                launch: Some(launch.clone()),
                deadline_at,
                deadline_task: deadline_task.flatten().cloned(),
                deadline_missed: deadline_at.is_some_and(|at| has_passed(state, at)),
                ..job_row.clone()
            });
        }
        impact.rows.extend((runs.is_empty() && depth > 0).then_some(job_row));
    }
    let other_teams = other_teams.into_iter().map(|(team, (job_count, blocked_run_count))| {
        TeamImpact { team, downstream_job_count: job_count, blocked_run_count }
    });
    Impact { row_count: impact.rows.len(), other_teams: other_teams.collect(), ..impact }
}

#[derive(Clone, Copy)]
struct ReachableJob<'a> {
    job: &'a JobName,
    depth: u32,
    upstream_job: &'a JobName,
}

/// Lists `source_job`, and then the jobs downstream of it in breadth-first order.
fn list_reachable_jobs<'a>(
    graph: &DependencyGraph<'a>,
    source_job: &'a JobName,
) -> Vec<ReachableJob<'a>> {
    let mut jobs = vec![ReachableJob { job: source_job, depth: 0, upstream_job: source_job }];
    let (mut visited_jobs, mut index) = (BTreeSet::from([source_job]), 0);
    while let Some(&ReachableJob { job, depth, .. }) = jobs.get(index) {
        for edge in graph.iter_job_edges(job).filter(|edge| edge.upstream == job) {
            if visited_jobs.insert(edge.downstream) {
                jobs.push(ReachableJob {
                    job: edge.downstream,
                    depth: depth + 1,
                    upstream_job: job,
                });
            }
        }
        index += 1;
    }
    jobs
}

/// Finds the open runs of `jobs` that await `source`, directly or through other runs. The first of `jobs` is that of `source`.
fn find_blocked_runs<'a>(
    engine: &'a Engine,
    jobs: &[ReachableJob<'a>],
    source: ImpactSource,
) -> BTreeMap<&'a LaunchName, BlockedRun<'a>> {
    let mut waits_by_job = index_waits(engine, jobs);
    let mut take_waits = |job: &'a JobName, is_selected: &dyn Fn(&IndexedWait) -> bool| {
        let waits = waits_by_job.get_mut(job);
        waits.map_or_default(|waits| {
            Vec::from_iter(waits.extract_if(.., |wait| is_selected(wait)).map(|wait| (job, wait)))
        })
    };
    let direct_waits = take_waits(jobs[0].job, &|wait| wait.awaits_source(engine, source));
    let (mut queue, mut blocked_runs) = (VecDeque::from(direct_waits), BTreeMap::new());
    while let Some((upstream_job, IndexedWait { launch, pipeline, wait })) = queue.pop_front() {
        let is_task_blocked = mark_reachable_tasks(pipeline, &wait.tasks, |task| &task.dependents);
        queue.extend(take_waits(&launch.job, &|other| {
            other.awaits_launch(engine, launch)
                && (other.wait.find_awaited_tasks(pipeline))
                    .is_none_or(|tasks| tasks.iter().any(|&task| is_task_blocked[task as usize]))
        }));
        blocked_runs
            .entry(launch)
            .and_modify(|run: &mut BlockedRun| {
                let flags = run.is_task_blocked.iter_mut().zip(&is_task_blocked);
                flags.for_each(|(is_blocked, is_also_blocked)| *is_blocked |= is_also_blocked);
            })
            .or_insert(BlockedRun { upstream_job, pipeline, is_task_blocked });
    }
    blocked_runs
}

/// Indexes the waits of the open runs of `jobs` by the awaited job.
fn index_waits<'a>(
    engine: &'a Engine,
    jobs: &[ReachableJob<'a>],
) -> BTreeMap<JobName, Vec<IndexedWait<'a>>> {
    let mut waits_by_job = BTreeMap::<_, Vec<_>>::new();
    for launch in jobs.iter().flat_map(|each| engine.list_open_launches(each.job)) {
        let Some(pipeline) = engine.get_run_pipeline(launch) else { continue };
        for wait in list_waits(engine, launch, &[]) {
            let awaited_job = match &wait.target {
                BlockerTarget::Upstream(times) => times.job.clone(),
                BlockerTarget::Run(launch) => launch.job.clone(),
                BlockerTarget::Pool(_) | BlockerTarget::Worker(_) => continue,
            };
            waits_by_job.entry(awaited_job).or_default().push(IndexedWait {
                launch,
                pipeline,
                wait,
            });
        }
    }
    waits_by_job
}

/// Returns the earliest deadline of the job and of the blocked tasks, with its task. A backfill has no deadlines.
fn find_first_deadline<'a>(
    state: &ReplicatedState,
    launch: &LaunchName,
    run: &BlockedRun<'a>,
) -> Option<(Timestamp, Option<&'a TaskName>)> {
    if launch.get_backfill_number().is_some() {
        return None;
    }
    // A pending deadline is the one at launch time. One that has passed is no longer tracked.
    let job_deadline = state.get_pending_deadline(launch).or_else(|| {
        let deadline = state.timetable.get_job(&launch.job)?.spec.deadline?;
        Some(launch.scheduled_at + deadline).filter(|&at| has_passed(state, at))
    });
    let tasks = run.pipeline.tasks.iter().zip(&run.is_task_blocked);
    let task_deadlines = tasks.filter(|&(_, &is_blocked)| is_blocked).filter_map(|(task, _)| {
        Some((launch.scheduled_at + task.get_deadline()?, Some(&task.name)))
    });
    job_deadline.map(|at| (at, None)).into_iter().chain(task_deadlines).min()
}

fn has_passed(state: &ReplicatedState, deadline_at: Timestamp) -> bool {
    deadline_at <= state.engine.get_entry_time().wall
}
