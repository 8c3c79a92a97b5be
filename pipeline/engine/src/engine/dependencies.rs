//! Records the outcomes that `after` waits for, wakes the waiting runs, and keeps edits from stranding them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use stagger_model::work::RunId;
use stagger_model::{
    JobName, LaunchName, Pipeline, RunDependency, RunState, RunWindow, ScheduledTimeRange,
    TaskName, TaskState, Timestamp, UpstreamDependency,
};

use super::{DeferredAction, Engine};
use crate::runs::{OpenRun, TaskPhase, UnmetDependency};

/// For each job whose schedule an edit shortens, the range of the times that can still launch.
pub type UpstreamLimits<'a> = BTreeMap<&'a JobName, RangeInclusive<Timestamp>>;

impl Engine {
    pub(super) fn record_run_open(&mut self, run: &OpenRun) {
        let job = &run.launch.job;
        self.upstream_outcomes.record_run_open(run);
        // After an edit has removed `previous_task`, its records are retained for as long as an open run has it.
        if self.upstream_outcomes.unfinished_tasks.has_job(job)
            && !(std::iter::once(run).chain(self.runs.list_runs_since(job, Timestamp::MIN)))
                .any(|run| run.pipeline.depends_on_previous_task())
        {
            self.upstream_outcomes.unfinished_tasks.remove_job(job);
        }
        if !self.upstream_outcomes.has_unfinished_launches(job) {
            return;
        }
        // After an edit has removed `after: previous`, the runs that opened with it keep waiting.
        let has_waiting_run = || {
            self.runs
                .list_runs_since(job, Timestamp::MIN)
                .any(|run| run.pipeline.depends_on_previous_run())
        };
        if !run.pipeline.depends_on_previous_run()
            && (self.is_format_1_replay || !has_waiting_run())
        {
            self.upstream_outcomes.clear_unfinished_launches(job);
        }
        self.deferred_actions.push(DeferredAction::WakeSuccessors(job.clone()));
    }

    pub(super) fn record_task_end(&mut self, run: &OpenRun, task: u32, state: TaskState) {
        if matches!(state, TaskState::Succeeded | TaskState::Skipped) {
            self.release_next_task(run, &run.get_task(task).name);
        }
        // The success of a run's only task is recorded as the success of the run.
        if state == TaskState::Skipped || (state == TaskState::Succeeded && run.tasks.len() > 1) {
            self.record_completion(
                run,
                Some(run.get_task(task).name.clone()),
                state == TaskState::Skipped,
            );
        }
    }

    pub(super) fn record_run_close(&mut self, run: &OpenRun, state: RunState) {
        self.upstream_outcomes.record_run_close(run, state);
        let has_partial_results =
            state != RunState::Succeeded && (run.started_at.is_some() || run.try_number > 1);
        if !(self.is_format_1_replay && has_partial_results) {
            self.upstream_outcomes.remove_unfinished_trigger(&run.launch);
        }
        if state == RunState::Succeeded {
            self.record_completion(run, None, false);
        }
        if state == RunState::Succeeded || !run.launch.is_scheduled_or_backfill() {
            for task in self.upstream_outcomes.unfinished_tasks.list_tasks(&run.launch.job) {
                self.release_next_task(run, &task);
            }
        }
        if run.is_every_task_skipped() {
            self.record_completion(run, None, true);
        }
        self.deferred_actions.push(DeferredAction::WakeSuccessors(run.launch.job.clone()));
    }

    /// Records that `task` of `run`, or the whole run if `task` is `None`, has succeeded or was skipped, and wakes the runs that wait for it.
    fn record_completion(&mut self, run: &OpenRun, task: Option<TaskName>, is_skipped: bool) {
        if !(is_skipped && self.is_format_1_replay)
            && let Some((start, end)) =
                self.upstream_outcomes.record_completion(run, task, is_skipped)
        {
            self.deferred_actions.push(DeferredAction::WakeDownstream(
                run.launch.job.clone(),
                start,
                end,
            ));
        }
    }

    /// Records that `task` of `run` no longer blocks `after: previous_task`, and wakes the runs that wait for it.
    fn release_next_task(&mut self, run: &OpenRun, task: &TaskName) {
        for (start, end) in self.upstream_outcomes.unfinished_tasks.remove_task(run, task) {
            let action = DeferredAction::WakeDownstream(run.launch.job.clone(), start, end);
            self.deferred_actions.push(action);
        }
    }

    /// Makes the runs of `pipeline`, to which an edit has added `previous` or `previous_task`, wait for the open runs of `job`.
    pub fn register_open_runs(&mut self, job: &JobName, pipeline: &Pipeline) {
        let has_previous = pipeline.depends_on_previous_run();
        let ordered_tasks = pipeline.tasks.iter().filter(|task| task.depends_on_previous_task());
        let task_names = BTreeSet::from_iter(ordered_tasks.map(|task| &task.name));
        for run in self.runs.list_runs_since(job, Timestamp::MIN) {
            if has_previous {
                self.upstream_outcomes.mark_run_unfinished(run);
            }
            for (index, task) in (0..).zip(&run.pipeline.tasks) {
                let state = run.get_effective_state(index);
                if task_names.contains(&task.name)
                    && !matches!(state, Some(TaskState::Succeeded | TaskState::Skipped))
                {
                    self.upstream_outcomes.unfinished_tasks.insert_task(run, &task.name);
                }
            }
        }
    }

    /// Lists each open run that would wait indefinitely for a time outside `limits`, with the upstream job.
    pub fn list_stranded_runs<'a>(
        &'a self,
        limits: &'a UpstreamLimits,
    ) -> impl Iterator<Item = (&'a LaunchName, &'a JobName)> {
        let runs = self.runs.list_runs().take_while(|_| !limits.is_empty());
        runs.filter(|run| run.cancel_reason.is_none()).filter_map(|run| {
            let upstream = list_pending_upstreams(run).find(|upstream| {
                let Some(limit) = limits.get(&upstream.job) else { return false };
                let mut spans = run.window.upstream.iter().filter(|(other, _)| other == *upstream);
                match self.upstream_outcomes.find_unmet_upstream(run, upstream) {
                    Some(UnmetDependency::Job(_, time)) => {
                        !limit.contains(&time) || spans.any(|(_, span)| !limit.contains(&span.last))
                    }
                    // Removing the job would clear the skip.
                    _ => {
                        limit.is_empty()
                            && self.upstream_outcomes.is_upstream_skipped(run, upstream)
                    }
                }
            })?;
            Some((&run.launch, &upstream.job))
        })
    }

    /// Returns a time in the interval of the first run of `span` that does not satisfy `upstream`.
    pub fn find_unmet_upstream_time(
        &self,
        upstream: &UpstreamDependency,
        span: ScheduledTimeRange,
    ) -> Option<Timestamp> {
        self.upstream_outcomes.find_first_gap(upstream, span)
    }

    /// Removes the satisfied dependencies on jobs whose outcomes are about to be cleared from all open runs.
    pub fn remove_satisfied_dependencies(&mut self, is_removed: impl Fn(&JobName) -> bool) {
        let runs = self.runs.list_runs();
        let runs = runs.filter(|run| {
            run.window.upstream.iter().any(|(upstream, _)| is_removed(&upstream.job))
        });
        for id in runs.map(|run| run.id).collect::<Vec<_>>() {
            let Some(mut run) = self.runs.remove_run(id) else { continue };
            let mut spans = run.window.upstream.clone();
            spans.retain(|(upstream, _)| {
                !is_removed(&upstream.job)
                    || self.upstream_outcomes.find_unmet_upstream(&run, upstream).is_some()
            });
            run.window.upstream = spans;
            self.runs.insert_run(run);
        }
    }

    /// Makes later runs with `previous` or `previous_task` wait for the `times` that are pending in a backfill.
    pub fn register_backfill_launches<'a>(
        &mut self,
        job: &JobName,
        pipeline: &Pipeline,
        times: impl IntoIterator<Item = &'a (Timestamp, RunWindow)>,
    ) {
        self.upstream_outcomes.register_backfill_launches(job, pipeline, times);
    }

    /// Reverts [`Self::register_backfill_launches`] for `times` that will not be launched.
    pub fn unregister_backfill_launches(
        &mut self,
        job: &JobName,
        times: impl Iterator<Item = (Timestamp, RunWindow)>,
    ) {
        if self.upstream_outcomes.unfinished_tasks.has_job(job) {
            let action =
                DeferredAction::WakeDownstream(job.clone(), Timestamp::MIN, Timestamp::MAX);
            self.deferred_actions.push(action);
        }
        for (time, window) in times {
            let is_open = self
                .runs
                .list_runs_since(job, time)
                .next()
                .is_some_and(|run| run.launch.scheduled_at == time);
            self.upstream_outcomes.unregister_backfill_launch(job, time, &window, is_open);
        }
        self.deferred_actions.push(DeferredAction::WakeSuccessors(job.clone()));
        self.run_deferred_actions();
    }

    pub(super) fn wake_downstream_runs(&mut self, job: &JobName, start: Timestamp, end: Timestamp) {
        self.runs
            .list_runs_awaiting_upstream(job, start, end)
            .into_iter()
            .for_each(|id| self.wake_run(id));
    }

    pub(super) fn wake_successors(&mut self, job: &JobName) {
        // A trigger covers no scheduled time, so it blocks later runs only while it is open.
        while let Some(trigger) = self.upstream_outcomes.find_unfinished_trigger(job).cloned()
            && self.runs.find_run_by_launch(&trigger).is_none()
            && !self.is_format_1_replay
        {
            self.upstream_outcomes.remove_unfinished_trigger(&trigger);
        }
        while let Some(successor) = self
            .runs
            .find_first_successor(job)
            .filter(|run| self.upstream_outcomes.find_unfinished_predecessor(run).is_none())
        {
            self.wake_run(successor.id);
        }
    }

    fn wake_run(&mut self, id: RunId) {
        if let Some(mut run) = self.runs.remove_run(id) {
            if !run.is_restored {
                self.recheck_dependencies(&mut run);
            }
            self.update_run_state(run);
        }
    }
}

/// Lists the upstream dependencies of the tasks of `run` that have not passed their `after`.
fn list_pending_upstreams(run: &OpenRun) -> impl Iterator<Item = &UpstreamDependency> {
    let tasks = run.list_tasks(|progress| {
        matches!(progress.phase, TaskPhase::AwaitingNeeds | TaskPhase::AwaitingUpstream(_))
    });
    tasks.flat_map(|task| &run.get_task(task).after).filter_map(RunDependency::as_upstream)
}
