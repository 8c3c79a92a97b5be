//! Finds the chain of runs from a waiting run to the root cause of its wait.

use std::collections::BTreeSet;

use stagger_engine::{AwaitedTimes, BlockerTarget, WorkerCapacity};
use stagger_model::lookup::{HistoryLookup, LookupError};
use stagger_model::{
    AwaitedRunStatus, JobName, LaunchName, Pipeline, PoolName, Reason, Remedy, RunRow, RunState,
    SkipReason, TaskState, TeamScope, Timestamp,
};
use stagger_state::ReplicatedState;

use super::waits::{RunWait, list_waits, mark_reachable_tasks};
use crate::upstream_remedy::{find_awaited_run, find_upstream_remedy};

/// The reasons for which a scheduled time that a run awaits may have been skipped, most frequent first.
const SKIP_REASONS: [SkipReason; 5] = [
    SkipReason::Paused,
    SkipReason::Overlap,
    SkipReason::Late,
    SkipReason::Backlog,
    SkipReason::Restored,
];

/// One element of the chain: an awaited run, or an awaited time that has no run.
#[derive(Clone, Debug)]
pub struct Cause {
    pub job: JobName,
    pub launch: Option<LaunchName>,
    pub state: Option<RunState>,
    pub reason: String,
    pub owner: Option<String>,
    /// Empty except for the root cause.
    pub remedies: Vec<Remedy>,
}

/// Selects the root cause if a run waits for several others. The first variant has precedence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    RequiresAction,
    MayRequireAction,
    InProgress,
    /// The run only waits for other runs, so it is the root cause only in a cycle.
    Waiting,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct AwaitedRun {
    launch: LaunchName,
    /// `None` if the whole run is awaited.
    tasks: Option<Vec<u32>>,
}

impl AwaitedRun {
    /// Returns, for each task of the run's `pipeline`, whether it is awaited or is an ancestor of an awaited task.
    fn mark_required_tasks(&self, pipeline: &Pipeline) -> Vec<bool> {
        match &self.tasks {
            Some(tasks) => mark_reachable_tasks(pipeline, tasks, |task| &task.needs),
            None => vec![true; pipeline.tasks.len()],
        }
    }
}

enum SearchTarget {
    OpenRun(AwaitedRun),
    /// Scheduled times whose run has finished or has not launched.
    Times(AwaitedTimes),
}

struct SearchNode {
    target: SearchTarget,
    parent_index: usize,
    /// The reason for which the parent waits for `target`.
    parent_reason: String,
}

pub struct CauseTracer<'a> {
    pub state: &'a ReplicatedState,
    pub history: &'a dyn HistoryLookup,
    /// Returns the latest try of a launch, whose reason the records of `history` lack.
    pub find_run: &'a dyn Fn(&LaunchName) -> Result<Option<RunRow>, LookupError>,
    /// The connected workers.
    pub workers: &'a [WorkerCapacity],
    /// Of a job outside this scope, a cause has only the name and the state.
    pub scope: &'a TeamScope,
}

impl CauseTracer<'_> {
    /// Lists the causes from the run that `launch` awaits to the root cause. It is empty unless `launch` awaits another run.
    pub fn list_causes(&self, launch: &LaunchName) -> Result<Vec<Cause>, LookupError> {
        let (nodes, Some(root_index)) = self.search_root_cause(launch) else {
            return Ok(Vec::new());
        };
        let mut child = &nodes[root_index];
        let mut causes = vec![match &child.target {
            SearchTarget::OpenRun(run) => self.diagnose_run(run, &self.list_required_waits(run)).1,
            SearchTarget::Times(times) => self.diagnose_times(times)?,
        }];
        while child.parent_index > 0 {
            let parent = &nodes[child.parent_index];
            if let SearchTarget::OpenRun(run) = &parent.target {
                causes.push(self.create_run_cause(&run.launch, child.parent_reason.clone(), None));
            }
            child = parent;
        }
        Ok(causes.into_iter().rev().map(|cause| self.redact_cause(cause)).collect())
    }

    /// Searches breadth-first, without reading history. Returns the nodes, and the index of the nearest of the most severe.
    fn search_root_cause(&self, launch: &LaunchName) -> (Vec<SearchNode>, Option<usize>) {
        let first_run = AwaitedRun { launch: launch.clone(), tasks: None };
        let mut visited_runs = BTreeSet::from([first_run.clone()]);
        let target = SearchTarget::OpenRun(first_run);
        let mut nodes = vec![SearchNode { target, parent_index: 0, parent_reason: String::new() }];
        let (mut root, mut index) = (None::<(Severity, usize)>, 0);
        while index < nodes.len() && !matches!(root, Some((Severity::RequiresAction, _))) {
            let (severity, waits) = match &nodes[index].target {
                SearchTarget::OpenRun(run) => {
                    let waits = self.list_required_waits(run);
                    ((index > 0).then(|| self.diagnose_run(run, &waits).0), waits)
                }
                SearchTarget::Times(times) => (Some(self.get_times_severity(times)), Vec::new()),
            };
            root = root.into_iter().chain(severity.map(|severity| (severity, index))).min();
            for wait in waits {
                let target = match (self.find_awaited_open_run(&wait), wait.target) {
                    (Some(run), _) => {
                        visited_runs.insert(run.clone()).then_some(SearchTarget::OpenRun(run))
                    }
                    (None, BlockerTarget::Upstream(times)) => Some(SearchTarget::Times(times)),
                    (None, _) => None,
                };
                let (parent_index, parent_reason) = (index, wait.reason);
                nodes.extend(target.map(|target| SearchNode {
                    target,
                    parent_index,
                    parent_reason,
                }));
            }
            index += 1;
        }
        (nodes, root.map(|(_, index)| index))
    }

    /// Lists the waits of `run` that delay its awaited tasks.
    fn list_required_waits(&self, run: &AwaitedRun) -> Vec<RunWait> {
        let engine = &self.state.engine;
        let Some(pipeline) = engine.get_run_pipeline(&run.launch) else { return Vec::new() };
        let is_required = run.mark_required_tasks(pipeline);
        let mut waits = list_waits(engine, &run.launch, self.workers);
        waits.retain(|wait| wait.tasks.iter().any(|&task| is_required[task as usize]));
        waits
    }

    fn find_awaited_open_run(&self, wait: &RunWait) -> Option<AwaitedRun> {
        let launch = match &wait.target {
            BlockerTarget::Upstream(times) => times.open_run.clone()?,
            BlockerTarget::Run(launch) => launch.clone(),
            BlockerTarget::Pool(_) | BlockerTarget::Worker(_) => return None,
        };
        let tasks = wait.find_awaited_tasks(self.state.engine.get_run_pipeline(&launch)?);
        Some(AwaitedRun { launch, tasks })
    }

    /// Describes the open `run` as a root cause. `waits` are those that delay its awaited tasks.
    fn diagnose_run(&self, run: &AwaitedRun, waits: &[RunWait]) -> (Severity, Cause) {
        let (engine, launch) = (&self.state.engine, &run.launch);
        if let Some(reason) = self.describe_task_failure(run) {
            let remedy = Remedy::RerunUpstream { launch: launch.clone() };
            return (Severity::RequiresAction, self.create_run_cause(launch, reason, Some(remedy)));
        }
        let pause = waits.iter().find_map(|wait| match &wait.target {
            BlockerTarget::Pool(pool) if engine.is_pool_paused(pool) => {
                let reason =
                    wait.reason.clone() + &describe_pool_pause(self.state, pool, self.scope);
                Some((reason, Some(Remedy::ResumePool { pool: pool.clone() })))
            }
            _ => None,
        });
        let (reason, remedy) = pause.unwrap_or_else(|| {
            let explanation = engine.explain_run(launch, self.workers);
            explanation.map_or_default(|explanation| (explanation.reason, explanation.remedy))
        });
        let awaits_run = |wait: &RunWait| {
            matches!(wait.target, BlockerTarget::Upstream(_) | BlockerTarget::Run(_))
        };
        let severity = match remedy {
            Some(
                Remedy::ResumePool { .. }
                | Remedy::CloseBreaker { .. }
                | Remedy::ResolveRun { .. }
                | Remedy::StartWorkerOrResolve { .. },
            ) => Severity::RequiresAction,
            Some(Remedy::StartWorker { .. }) => Severity::MayRequireAction,
            _ if waits.iter().any(awaits_run) => Severity::Waiting,
            _ => Severity::InProgress,
        };
        (severity, self.create_run_cause(launch, reason, remedy))
    }

    /// Describes the failed task because of which the open `run`, or one of its awaited tasks, cannot succeed.
    fn describe_task_failure(&self, run: &AwaitedRun) -> Option<String> {
        let (engine, launch) = (&self.state.engine, &run.launch);
        let pipeline =
            engine.get_run_pipeline(launch).filter(|_| !engine.is_run_cancelled(launch))?;
        let find_failure = |index: usize| {
            let task = &pipeline.tasks[index];
            let (state, reason) = engine.find_task_outcome(launch, &task.name)?;
            let state = task.get_effective_state(state);
            matches!(state, TaskState::Failed | TaskState::UpstreamFailed)
                .then(|| (&task.name, reason.unwrap_or(Reason::TaskEnded(state))))
        };
        // The `when` of an awaited task may tolerate the failure of an ancestor.
        if let Some(tasks) = &run.tasks {
            tasks.iter().find_map(|&index| find_failure(index as usize))?;
        }
        let is_required = run.mark_required_tasks(pipeline);
        let (task, reason) =
            (0..is_required.len()).filter(|&index| is_required[index]).find_map(find_failure)?;
        Some(format!("the run is still open, but its task {task} has failed ({reason})"))
    }

    fn get_times_severity(&self, times: &AwaitedTimes) -> Severity {
        match self.state.timetable.get_job(&times.job) {
            Some(job) if !job.is_paused() && times.status != AwaitedRunStatus::Failed => {
                match times.first <= job.get_cursor() {
                    // The time was skipped, unless it is pending in a backfill.
                    true => Severity::MayRequireAction,
                    false => Severity::InProgress,
                }
            }
            _ => Severity::RequiresAction,
        }
    }

    /// Describes `times`, which have no open run, as a root cause.
    fn diagnose_times(&self, times: &AwaitedTimes) -> Result<Cause, LookupError> {
        let job = &times.job;
        let launch = find_awaited_run(self.history, times)?;
        let run = launch.as_ref().map(self.find_run).transpose()?.flatten();
        let remedy = find_upstream_remedy(self.state, self.history, times)?;
        let mut reason = match (&run, &remedy) {
            (Some(run), _) => describe_run_state(run),
            (None, &Some(Remedy::BackfillTimes { from: time, .. })) => {
                match self.find_skip_reason(job, time)? {
                    Some(reason) => format!("the launch at {time} was skipped ({reason})"),
                    None => format!("the job has no run for {time}"),
                }
            }
            (None, Some(Remedy::WaitForLaunch { time, .. })) => {
                format!("the run for {time} has not launched yet")
            }
            (None, _) => format!("the awaited run {}", times.status),
        };
        let mut remedies = Vec::from_iter(remedy);
        match self.state.timetable.get_job(job) {
            Some(definition) if definition.is_paused() => {
                let record = definition.get_pause_record();
                let origin = record.map_or_default(|record| record.format_suffix(true));
                reason += &format!(", and the job is paused{origin}");
                // A rerun needs no resume, and the remedy for a paused backfill already is one.
                if run.is_none() && !matches!(remedies[..], [Remedy::ResumeBackfill { .. }]) {
                    remedies.retain(|remedy| !matches!(remedy, Remedy::WaitForLaunch { .. }));
                    remedies.insert(0, Remedy::ResumeJob { job: job.clone() });
                }
            }
            Some(_) => {}
            None => reason += ", and the job has been removed",
        }
        let (state, owner) = (run.map(|run| run.state), self.find_owner(job));
        Ok(Cause { job: job.clone(), launch, state, reason, owner, remedies })
    }

    fn find_skip_reason(
        &self,
        job: &JobName,
        time: Timestamp,
    ) -> Result<Option<SkipReason>, LookupError> {
        for reason in SKIP_REASONS {
            for range in self.history.scan_skips(job, reason) {
                if range?.contains(&time) {
                    return Ok(Some(reason));
                }
            }
        }
        Ok(None)
    }

    fn create_run_cause(
        &self,
        launch: &LaunchName,
        reason: String,
        remedy: Option<Remedy>,
    ) -> Cause {
        Cause {
            job: launch.job.clone(),
            launch: Some(launch.clone()),
            state: self.state.engine.get_run_state(launch),
            reason,
            owner: self.find_owner(&launch.job),
            remedies: Vec::from_iter(remedy),
        }
    }

    fn find_owner(&self, job: &JobName) -> Option<String> {
        self.state.timetable.get_job(job)?.spec.find_owner(None).map(Into::into)
    }

    /// Retains only the name and the state of a `cause` outside the scope.
    fn redact_cause(&self, cause: Cause) -> Cause {
        if self.scope.contains_job(&cause.job) {
            return cause;
        }
        let is_paused = self.state.timetable.get_job(&cause.job).is_some_and(|job| job.is_paused());
        let reason = match cause.state {
            Some(state @ (RunState::Failed | RunState::Cancelled)) => {
                format!("the run has ended as {state}")
            }
            Some(state) => format!("the run is {state}"),
            None if is_paused => "the job is paused".into(),
            None => "the job has no successful run for the awaited time".into(),
        };
        let advice = format!("contact team {}, which owns the job", cause.job.get_team());
        let remedies = Vec::from_iter((!cause.remedies.is_empty()).then(|| advice.into()));
        Cause { reason, owner: None, remedies, ..cause }
    }
}

/// Describes the state and the reason of `run`, which a rerun may have reopened.
pub fn describe_run_state(RunRow { state, finished_at, reason, .. }: &RunRow) -> String {
    let verb = if finished_at.is_some() { "has ended as" } else { "is" };
    let cause = reason.as_ref().map_or_default(|reason| format!(" ({reason})"));
    format!("the run {verb} {state}{cause}")
}

/// Returns the text that follows "is paused", if `pool` is paused. Only the team that owns the pool may read the actor.
pub fn describe_pool_pause(state: &ReplicatedState, pool: &PoolName, scope: &TeamScope) -> String {
    let is_owner =
        state.engine.get_pool_spec(pool).is_some_and(|spec| scope.contains_team(&spec.team));
    state.engine.get_pool_pause(pool).map_or_default(|pause| pause.format_suffix(is_owner))
}
