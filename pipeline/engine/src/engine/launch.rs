//! Opens runs for launches and reruns, as each job's `overlap` and `max_backlog` allow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stagger_model::work::RunId;
use stagger_model::{
    AlertKind, JobName, JobSpec, LaunchName, OverlapPolicy, Pipeline, Reason, RunWindow, TaskName,
    Timestamp,
};

use super::Engine;
use crate::error::EngineError;
use crate::pools::PriorityClass;
use crate::runs::{OpenRun, RerunSpec, RunAmendment, RunLaunchSpec, RunMemoryUsage, TaskStage};

impl Engine {
    /// Returns whether `overlap: skip` currently prevents a launch of `job`. `due_at` is the planned time of a scheduled launch.
    pub fn should_skip_for_overlap(
        &self,
        job: &JobName,
        spec: &JobSpec,
        due_at: Option<Timestamp>,
    ) -> bool {
        self.runs.should_skip_for_overlap(job, spec, due_at)
    }

    /// Returns whether opening another run of `job` would evict the oldest run from its backlog.
    pub fn is_backlog_full(&self, job: &JobName, spec: &JobSpec) -> bool {
        self.runs.is_backlog_full(job, spec)
    }

    /// Returns the usage against which the caller must check a run before it opens the run.
    pub fn get_memory_usage(&self) -> &RunMemoryUsage {
        self.runs.get_memory_usage()
    }

    /// Opens a run for `new_run`. Does nothing if `spec` has no pipeline.
    pub fn open_run(&mut self, new_run: RunLaunchSpec, spec: &JobSpec) {
        let Some(pipeline) = &spec.pipeline else { return };
        if new_run.priority_class != PriorityClass::Backfill {
            self.evict_runs_for_launch(&new_run, spec);
        }
        let mut run = OpenRun::new(self.allocate_run_id(), new_run, spec, pipeline, self.now);
        self.runs.reserve_memory(&mut run);
        self.record_run_open(&run);
        self.open_placement(&run);
        self.start_graph(&mut run);
        self.update_run_state(run);
        self.run_deferred_actions();
    }

    fn evict_runs_for_launch(
        &mut self,
        RunLaunchSpec { launch, due_at, .. }: &RunLaunchSpec,
        spec: &JobSpec,
    ) {
        let job = &launch.job;
        // The first launch of a catch-up has replaced every conflicting run, so the others need not search the queue.
        let follows_late_launch = || {
            self.runs.get_run(self.last_run_id).is_some_and(|run| {
                run.launch.job == *job && run.queued_at == self.now.wall && run.is_late_too(*due_at)
            })
        };
        if spec.overlap == OverlapPolicy::Replace && !follows_late_launch() {
            self.stop_replaced_runs(launch, *due_at, spec.get_max_active_runs().unwrap_or(1));
        }
        while self.is_backlog_full(job, spec)
            && let Some(oldest) = self.runs.find_oldest_backlog_run(job)
        {
            let (id, reason) = (oldest.id, Reason::Dropped { max_backlog: spec.max_backlog });
            self.push_alert(self.build_run_alert(oldest, AlertKind::Backlog, reason.clone()));
            self.stop_run(id, &reason);
            self.run_deferred_actions();
        }
    }

    pub(super) fn allocate_run_id(&mut self) -> RunId {
        self.last_run_id = RunId(self.last_run_id.0 + 1);
        self.last_run_id
    }

    /// Returns an error if any of `tasks` in the open run `launch` is `Active` or `Finished`, and so would not wait for a rerun.
    pub fn validate_tasks_awaiting_upstream(
        &self,
        launch: &LaunchName,
        tasks: &[TaskName],
    ) -> Result<(), EngineError> {
        let run = self.find_open_run(launch)?;
        let has_started = |task: &TaskName| {
            let task_index = run.pipeline.find_task_index(task.as_str());
            task_index.is_some_and(|index| run.tasks[index].get_stage() != TaskStage::Waiting)
        };
        if tasks.iter().any(has_started) {
            Err(EngineError::DownstreamStarted(launch.clone()))
        } else {
            Ok(())
        }
    }

    /// Makes `after` ignore the earlier successes of `times`, which are pending in a backfill of `job`.
    pub fn withhold_successes(&mut self, job: &JobName, times: &[(Timestamp, RunWindow)]) {
        times.iter().for_each(|time| self.upstream_outcomes.set_withheld(job, time, true));
    }

    /// Reverts [`Self::withhold_successes`] for a `time` whose run is about to open, and so to withdraw the success itself.
    pub fn stop_withholding_success(&mut self, job: &JobName, time: &(Timestamp, RunWindow)) {
        self.upstream_outcomes.set_withheld(job, time, false);
    }

    /// Reverts [`Self::withhold_successes`] for `times` that will not be launched, and wakes the runs that wait for them.
    pub fn restore_successes<'a>(
        &mut self,
        job: &JobName,
        times: impl Iterator<Item = &'a (Timestamp, RunWindow)>,
    ) {
        times.for_each(|time| self.stop_withholding_success(job, time));
        self.wake_downstream_runs(job, Timestamp::MIN, Timestamp::MAX);
        self.run_deferred_actions();
    }

    /// Opens all `reruns` and applies all `amendments` before starting any run, so that each waits for its upstream reruns.
    /// Each amendment has its job's current pipeline, and belongs to one of `reruns` or satisfies [`Self::is_amendment_current`].
    pub fn apply_reruns(
        &mut self,
        reruns: Vec<(RerunSpec, &JobSpec)>,
        amendments: Vec<(RunAmendment, Option<&Arc<Pipeline>>)>,
        actor: &str,
    ) -> Result<(), EngineError> {
        let mut seen_launches = BTreeSet::new();
        let mut launches = reruns.iter().map(|(rerun, _)| &rerun.new_run.launch);
        if let Some(launch) = launches.find(|&launch| {
            self.runs.find_run_by_launch(launch).is_some() || !seen_launches.insert(launch)
        }) {
            return Err(EngineError::StillOpen(launch.clone()));
        }
        let amendments = amendments.into_iter().map(|entry| (entry.0.launch.clone(), entry));
        let mut amendments = BTreeMap::from_iter(amendments);
        let mut runs = Vec::new();
        for (RerunSpec { new_run, try_number, tasks }, spec) in reruns {
            let Some(pipeline) =
                spec.pipeline.as_ref().filter(|pipeline| pipeline.tasks.len() == tasks.len())
            else {
                continue;
            };
            let mut run = OpenRun::new(self.allocate_run_id(), new_run, spec, pipeline, self.now);
            run.try_number = try_number;
            self.record_run_open(&run);
            for (task_index, retained) in (0..).zip(tasks) {
                if let Some(outcome) =
                    run.get_progress_mut(task_index).restore_retained_state(retained)
                {
                    self.end_task(&mut run, task_index, outcome);
                }
            }
            self.runs.reserve_memory(&mut run);
            self.open_placement(&run);
            if let Some((amendment, current)) = amendments.remove(&run.launch) {
                self.amend_run(&mut run, amendment, current, actor);
            }
            runs.push(run);
        }
        for (launch, (amendment, current)) in amendments {
            let id = self.runs.find_run_by_launch(&launch).map(|run| run.id);
            if let Some(mut run) = id.and_then(|id| self.runs.remove_run(id)) {
                self.amend_run(&mut run, amendment, current, actor);
                runs.push(run);
            }
        }
        self.start_reruns(runs);
        self.revision += 1;
        self.run_deferred_actions();
        Ok(())
    }
}
