//! Accumulates the runs that a rerun reopens, and excludes the runs whose succeeded tasks could be executed again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stagger_engine::{
    EngineError, MarkTarget, PriorityClass, RerunSpec, RunAmendment, RunArguments, RunLaunchSpec,
    TaskStage,
};
use stagger_model::lookup::{HistoryLookup, RunRecord};
use stagger_model::{
    JobName, LaunchName, Pipeline, RunParameters, RunState, RunWindow, ScheduledTimeRange,
    TaskName, TeamScope, Timestamp,
};
use stagger_state::{ReplicatedState, RerunBatch};
use stagger_timetable::{SchedulePlanner, UpstreamScope};

use super::downstream::add_downstream_targets;
use super::preview::{PreviewedRun, RerunPreview, compute_digest};
use super::retained_state::build_retained_tasks;
use super::target::RerunTarget;
use super::task_history::{TaskHistoryMap, read_run_tasks};
use super::window::compute_run_window;
use crate::error::{OperationError, RerunExclusion, Result};
use crate::history_gap::{IncompleteHistoryError, RUN_TABLES, find_history_gap};
use crate::latest_runs::LatestRun;
use crate::limits::MAX_RERUN_TASKS;
use crate::requests::RerunRequest;

pub struct RerunPlanner<'a> {
    state: &'a ReplicatedState,
    history: &'a dyn HistoryLookup,
    request: &'a RerunRequest,
    targets: BTreeMap<LaunchName, RerunTarget>,
    /// The task history of each launch in `targets`.
    run_tasks: BTreeMap<LaunchName, TaskHistoryMap>,
    /// The open downstream runs, each with the tasks that must not have started.
    awaiting_tasks: Vec<(LaunchName, Vec<TaskName>)>,
    exclusions: BTreeSet<RerunExclusion>,
    /// The jobs whose runs were read from history.
    read_jobs: BTreeSet<JobName>,
}

impl<'a> RerunPlanner<'a> {
    pub fn new(
        state: &'a ReplicatedState,
        history: &'a dyn HistoryLookup,
        request: &'a RerunRequest,
    ) -> Self {
        let (targets, run_tasks, awaiting_tasks, exclusions, read_jobs) = Default::default();
        Self { state, history, request, targets, run_tasks, awaiting_tasks, exclusions, read_jobs }
    }

    /// Adds each of `runs` to `targets` or `exclusions`. Fails if all of `runs` are excluded.
    /// `select_tasks` determines what happens to the tasks of a run.
    pub fn add_runs(
        &mut self,
        runs: Vec<LatestRun>,
        select_tasks: impl Fn(&mut RerunTarget, &TaskHistoryMap) -> Result<(), RerunExclusion>,
    ) -> Result<()> {
        self.validate_task_count(runs.iter().map(|run| &run.record.launch))?;
        self.run_tasks = read_run_tasks(self.history, runs.iter().map(|run| &run.record.launch))?;
        let mut unmatched_launches = self.request.launches.clone().unwrap_or_default();
        for run in runs {
            let launch = run.record.launch.clone();
            unmatched_launches.remove(&launch);
            self.read_jobs.insert(launch.job.clone());
            let target = match find_run_history_gap(self.history, &run) {
                None => self.create_target(run).and_then(|mut target| {
                    let tasks = &self.run_tasks[&launch];
                    select_tasks(&mut target, tasks)?;
                    target.validate_run_directory(&self.state.engine, tasks).map(|()| target)
                }),
                Some(gap @ IncompleteHistoryError::Expired(_)) => {
                    Err(RerunExclusion::ExpiredHistory { launch: launch.clone(), gap })
                }
                Some(gap) => return Err(OperationError::RunInHistoryGap { launch, gap }),
            };
            match target {
                Ok(target) => drop(self.targets.insert(launch, target)),
                Err(exclusion) => self.exclusions.extend([exclusion]),
            }
        }
        self.exclusions.extend(unmatched_launches.into_iter().map(RerunExclusion::UnmatchedLaunch));
        self.exclude_active_scheduled_times();
        self.reject_empty_selection()
    }

    fn validate_task_count<'b>(
        &self,
        launches: impl Iterator<Item = &'b LaunchName>,
    ) -> Result<()> {
        let pipelines = launches
            .filter_map(|launch| self.state.timetable.get_job(&launch.job)?.spec.pipeline.as_ref());
        let task_count = pipelines.map(|pipeline| pipeline.tasks.len()).sum();
        (task_count <= MAX_RERUN_TASKS).ok_or(OperationError::TooManyTasks { task_count })
    }

    fn create_target(&self, run: LatestRun) -> Result<RerunTarget, RerunExclusion> {
        let RunRecord { launch, state, finished_at, .. } = run.record.clone();
        let open_pipeline =
            self.state.engine.get_run_pipeline(&launch).filter(|_| finished_at.is_none());
        let pipeline = self.find_current_pipeline(&launch.job).or(open_pipeline);
        let pipeline = pipeline.ok_or_else(|| RerunExclusion::RemovedJob(launch.job.clone()))?;
        let target = RerunTarget::new(&self.state.engine, run, pipeline);
        match &target.open_run {
            Some(view) if view.is_amendable => Ok(target),
            None if finished_at.is_some() => Ok(target),
            Some(_) if state != RunState::Unknown => Err(RerunExclusion::StoppingRun(launch)),
            _ => Err(RerunExclusion::OpenRun { launch, state }),
        }
    }

    fn find_current_pipeline(&self, job: &JobName) -> Option<&'a Arc<Pipeline>> {
        self.state.timetable.get_job(job)?.spec.pipeline.as_ref()
    }

    /// `launch` must be one of the targets.
    pub fn get_target(&self, launch: &LaunchName) -> (&RerunTarget, &TaskHistoryMap) {
        (&self.targets[launch], &self.run_tasks[launch])
    }

    pub fn add_downstream_runs(&mut self, scope: &TeamScope) -> Result<()> {
        let selected_launches: BTreeSet<_> = self.targets.keys().cloned().collect();
        let jobs = add_downstream_targets(self.state, self.history, scope, &mut self.targets)?;
        self.read_jobs.extend(jobs.read_jobs);
        self.exclusions.extend(jobs.other_teams.into_iter().map(RerunExclusion::OtherTeam));
        self.extract_waiting_targets(&selected_launches)?;
        self.exclude_active_scheduled_times();

        self.validate_task_count(self.targets.keys())?;
        let added_launches =
            self.targets.keys().filter(|launch| !selected_launches.contains(launch));
        self.run_tasks.extend(read_run_tasks(self.history, added_launches)?);
        for (launch, target) in &mut self.targets {
            // Fail instead of excluding a downstream run, whose results would become stale.
            if let Some(gap) = find_run_history_gap(self.history, &target.run) {
                return Err(OperationError::RunInHistoryGap { launch: launch.clone(), gap });
            }
            if !selected_launches.contains(launch) && target.open_run.is_none() {
                target.update_params(&RunParameters::new())?;
                target.select_unfinished_tasks(&self.run_tasks[launch]);
                target.select_descendant_tasks();
            }
        }
        Ok(())
    }

    /// Moves the open downstream runs whose dependent tasks are all waiting from `targets` to `awaiting_tasks`. Fails if such a
    /// task is in progress, because it would keep the old result.
    fn extract_waiting_targets(&mut self, selected_launches: &BTreeSet<LaunchName>) -> Result<()> {
        let is_open_downstream_run = |launch: &LaunchName, target: &RerunTarget| {
            target.run.record.finished_at.is_none() && !selected_launches.contains(launch)
        };
        // A run that has no view opened after the state was read. The commit checks its tasks.
        let waiting_targets = self.targets.extract_if(.., |launch, target| {
            is_open_downstream_run(launch, target)
                && (target.open_run.is_none() || !target.has_started_task())
        });
        self.awaiting_tasks
            .extend(waiting_targets.map(|(launch, target)| (launch, target.list_rerun_tasks())));
        let started_target = self.targets.iter().find(|(launch, target)| {
            let is_active = |index| target.get_stage(index) == TaskStage::Active;
            is_open_downstream_run(launch, target)
                && (target.open_run.as_ref().is_some_and(|view| !view.is_amendable)
                    || target.list_rerun_indexes().any(is_active))
        });
        started_target.map_or(Ok(()), |(launch, _)| {
            Err(OperationError::DownstreamStarted(EngineError::DownstreamStarted(launch.clone())))
        })
    }

    /// Excludes each run whose scheduled time is pending in a backfill, or open under another launch.
    fn exclude_active_scheduled_times(&mut self) {
        let mut active_times = BTreeMap::new();
        let is_active = |launch: &LaunchName, target: &mut RerunTarget| {
            let times = active_times
                .entry(launch.job.clone())
                .or_insert_with(|| self.state.list_active_scheduled_times(&launch.job));
            target.open_run.is_none()
                && launch.is_scheduled_or_backfill()
                && times.contains(&launch.scheduled_at)
        };
        let active_targets = self.targets.extract_if(.., is_active);
        self.exclusions
            .extend(active_targets.map(|(launch, _)| RerunExclusion::ActiveTime(launch)));
    }

    pub fn get_job_revisions(&self) -> Vec<(JobName, u64)> {
        self.state.get_job_revisions(&self.read_jobs)
    }

    /// Completes the selection of each target, and excludes the open runs in which it has a task that is in progress.
    fn finalize_targets(&mut self) -> Result<()> {
        for (launch, mut target) in std::mem::take(&mut self.targets) {
            let tasks = &self.run_tasks[&launch];
            if target.mark.is_none() {
                target.select_implied_tasks(tasks);
            }
            if target.open_run.is_some() {
                match target.validate_open_tasks(tasks) {
                    Ok(()) => {}
                    // The runs downstream of an excluded run would be repeated in vain.
                    Err(exclusion) if self.request.downstream => return Err(exclusion.into()),
                    Err(exclusion) => {
                        self.exclusions.insert(exclusion);
                        continue;
                    }
                }
                let current = self.find_current_pipeline(&launch.job);
                self.exclusions.extend(target.adopt_definition(current.map(AsRef::as_ref)));
            }
            self.targets.insert(launch, target);
        }
        self.reject_empty_selection()
    }

    fn reject_empty_selection(&mut self) -> Result<()> {
        match self.targets.is_empty() {
            true => Err(OperationError::AllRunsExcluded(std::mem::take(&mut self.exclusions))),
            false => Ok(()),
        }
    }

    pub fn build_batch(&mut self) -> Result<(RerunBatch, RerunPreview)> {
        self.finalize_targets()?;
        let mut targets: Vec<_> = self.targets.values().collect();
        targets.sort_by_key(|target| target.run.record.launch.scheduled_at);
        let (mut planner, mut runs) = (SchedulePlanner::default(), Vec::new());
        let (mut reruns, mut amendments) = (Vec::new(), Vec::new());
        for target in &targets {
            let record = &target.run.record;
            let tasks = &self.run_tasks[&record.launch];
            let try_number = record.try_number + u32::from(target.open_run.is_none());
            let initial_states = build_retained_tasks(target, tasks, try_number, self.history)?;
            runs.push(PreviewedRun::new(target, &initial_states));
            let mark = target.mark.as_ref().map(|mark| Box::new(mark.spec.clone()));
            if target.open_run.is_some() {
                amendments
                    .push(RunAmendment { mark, ..target.build_amendment(tasks, initial_states) });
                continue;
            }
            let new_run = self.build_launch_spec(target, &mut planner)?;
            let mut rerun = RerunSpec { new_run, try_number, tasks: initial_states };
            if let Some(mark) = mark {
                // A task that is about to be marked must not end the new try with its old result.
                if let MarkTarget::Tasks(indexes) = &mark.target {
                    for &index in indexes {
                        rerun.tasks[index as usize].outcome = None;
                    }
                }
                amendments.push(RunAmendment {
                    mark: Some(mark),
                    ..RunAmendment::new(record.launch.clone())
                });
            }
            reruns.push(rerun);
        }
        let undeclared_params = targets.iter().flat_map(|target| {
            let RunRecord { launch, params, .. } = &target.run.record;
            let names = params.keys().filter(|name| !target.pipeline.params.contains_key(*name));
            names.map(|name| RerunExclusion::UndeclaredParam {
                launch: launch.clone(),
                name: name.clone(),
            })
        });
        let preview = RerunPreview {
            digest: compute_digest(&targets),
            runs,
            exclusions: self.exclusions.iter().cloned().chain(undeclared_params).collect(),
        };
        let awaiting_tasks = std::mem::take(&mut self.awaiting_tasks);
        Ok((RerunBatch { reruns, awaiting_tasks, amendments }, preview))
    }

    fn build_launch_spec(
        &self,
        target: &RerunTarget,
        planner: &mut SchedulePlanner,
    ) -> Result<RunLaunchSpec> {
        let (record, pipeline) = (&target.run.record, &target.pipeline);
        let (priority_class, scope) = match record.launch.get_backfill_number() {
            Some(_) => (PriorityClass::Backfill, UpstreamScope::AllHistory),
            None if self.targets.len() > 1 => (PriorityClass::Catchup, UpstreamScope::SinceApplied),
            None => (PriorityClass::Current, UpstreamScope::SinceApplied),
        };
        let mut compute_window =
            |scope| compute_run_window(&self.state.timetable, planner, record, pipeline, scope);
        let mut window = compute_window(scope)?;
        if self.request.downstream && scope == UpstreamScope::SinceApplied {
            self.add_reopened_times(&mut window, compute_window(UpstreamScope::AllHistory)?);
        }
        let mut params = target.params.clone();
        params.retain(|name, value| {
            pipeline.params.get(name).is_some_and(|default| default != value)
        });
        Ok(RunLaunchSpec {
            arguments: RunArguments { params, message: record.message.clone() },
            ..RunLaunchSpec::new(record.launch.clone(), priority_class, window)
        })
    }

    /// Extends `window` back to each target in `full_window` that is scheduled before its job was applied.
    fn add_reopened_times(&self, window: &mut RunWindow, full_window: RunWindow) {
        for (upstream, ScheduledTimeRange { first, last }) in full_window.upstream {
            let first_launch = LaunchName::from_schedule(upstream.job.clone(), first);
            let launches = self.targets.range(first_launch..).map(|(launch, _)| launch);
            let launch = launches
                .take_while(|launch| launch.job == upstream.job && launch.scheduled_at <= last)
                .find(|launch| launch.is_scheduled_or_backfill());
            let Some(first) = launch.map(|launch| launch.scheduled_at) else { continue };
            match window.upstream.binary_search_by(|(other, _)| other.cmp(&upstream)) {
                Ok(index) => {
                    window.upstream[index].1.first = window.upstream[index].1.first.min(first)
                }
                Err(index) => {
                    window.upstream.insert(index, (upstream, ScheduledTimeRange { first, last }))
                }
            }
        }
    }
}

/// Returns a gap that may contain tries, tasks or attempts of `run`. Without those rows, a rerun could repeat a succeeded task.
fn find_run_history_gap(
    history: &dyn HistoryLookup,
    run: &LatestRun,
) -> Option<IncompleteHistoryError> {
    let since = run.first_queued_at.unwrap_or(Timestamp::MIN);
    find_history_gap(history.get_manifest(), RUN_TABLES, since)
}
