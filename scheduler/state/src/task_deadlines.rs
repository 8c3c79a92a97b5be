//! Tracks the tasks that have a `deadline` of their own, whether or not their scheduled time launched.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};
use stagger_engine::Engine;
use stagger_model::{
    Alert, AlertKind, AlertReason, HistoryEvent, JobSpec, LaunchName, NotifyRule, Pipeline, Reason,
    RunRow, RunState, TaskName, TaskRow, TaskSpec, TaskState, Timestamp, format,
};

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(super) struct TaskDeadlineTracker {
    #[cbor(n(0), with = "format::foreign")]
    by_launch: OrdMap<LaunchName, TrackedTasks>,
    /// The next deadline of each launch.
    #[cbor(n(1), with = "format::foreign")]
    by_time: OrdSet<(Timestamp, LaunchName)>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
struct TrackedTasks {
    /// The definition at launch time.
    #[cbor(n(0), with = "format::shared")]
    pipeline: Arc<Pipeline>,
    /// The index of each task whose deadline has not passed, unless a finished run has completed the task.
    #[n(1)]
    pending_tasks: BTreeMap<TaskName, u32>,
    /// The key in `by_time`.
    #[n(2)]
    timer_at: Timestamp,
    /// Set if the launch was skipped or has failed.
    #[n(3)]
    failure_reason: Option<Reason>,
    #[cbor(n(4), with = "format::shared")]
    notify_rules: Option<Arc<[NotifyRule]>>,
}

impl TaskDeadlineTracker {
    pub fn track_launch(
        &mut self,
        launch: &LaunchName,
        spec: &JobSpec,
        failure_reason: &Option<Reason>,
    ) {
        let Some(pipeline) = &spec.pipeline else { return };
        let tasks =
            pipeline.tasks.iter().zip(0..).filter(|(task, _)| task.get_deadline().is_some());
        let pending_tasks =
            BTreeMap::from_iter(tasks.map(|(task, index)| (task.name.clone(), index)));
        if !pending_tasks.is_empty() {
            let tracked = TrackedTasks {
                pipeline: pipeline.clone(),
                pending_tasks,
                timer_at: launch.scheduled_at,
                failure_reason: failure_reason.clone(),
                notify_rules: spec.copy_notify_rules(),
            };
            self.store_launch(launch.clone(), tracked);
        }
    }

    /// Sets the timer for the earliest pending deadline. Drops `tracked` if it has none.
    fn store_launch(&mut self, launch: LaunchName, tracked: TrackedTasks) {
        let tasks =
            tracked.pending_tasks.values().map(|&index| &tracked.pipeline.tasks[index as usize]);
        if let Some(deadline) = tasks.filter_map(TaskSpec::get_deadline).min() {
            let timer_at = launch.scheduled_at + deadline;
            self.by_time.insert((timer_at, launch.clone()));
            self.by_launch.insert(launch, TrackedTasks { timer_at, ..tracked });
        }
    }

    /// Records a task of a run that has closed.
    pub fn record_task_end(&mut self, TaskRow { launch, task, state, .. }: &TaskRow) {
        if !self.by_launch.is_empty()
            && is_complete(*state)
            && let Some(tracked) = self.by_launch.get_mut(&launch.strip_backfill_suffix())
        {
            tracked.pending_tasks.remove(task);
        }
    }

    /// `launch` is the name under which `run` is tracked.
    pub fn record_run_end(&mut self, launch: &LaunchName, RunRow { state, reason, .. }: &RunRow) {
        if *state == RunState::Succeeded || *reason == Some(Reason::JobRemoved) {
            if let Some(tracked) = self.by_launch.remove(launch) {
                self.by_time.remove(&(tracked.timer_at, launch.clone()));
            }
        } else if let Some(tracked) = self.by_launch.get_mut(launch) {
            tracked.failure_reason =
                Some(Reason::RunEnded(*state, reason.clone().unwrap_or_default().into()));
        }
    }

    pub fn get_next_deadline(&self) -> Option<Timestamp> {
        self.by_time.get_min().map(|&(at, _)| at)
    }

    pub fn expire_deadlines(&mut self, engine: &Engine, events: &mut Vec<HistoryEvent>) {
        let now = engine.get_entry_time().wall;
        while self.get_next_deadline().is_some_and(|at| at <= now)
            && let Some((_, launch)) = self.by_time.remove_min()
        {
            let Some(mut tracked) = self.by_launch.remove(&launch) else { continue };
            let mut pending_tasks = std::mem::take(&mut tracked.pending_tasks);
            pending_tasks.retain(|_, &mut index| {
                let task = &tracked.pipeline.tasks[index as usize];
                let is_due = task
                    .get_deadline()
                    .is_none_or(|deadline| launch.scheduled_at + deadline <= now);
                events.extend(is_due.then(|| tracked.build_alert(engine, &launch, task)).flatten());
                !is_due
            });
            self.store_launch(launch, TrackedTasks { pending_tasks, ..tracked });
        }
    }
}

impl TrackedTasks {
    /// Returns `None` if `task` has succeeded or was skipped in the open run.
    fn build_alert(
        &self,
        engine: &Engine,
        launch: &LaunchName,
        task: &TaskSpec,
    ) -> Option<HistoryEvent> {
        let (cause, root_cause) = match engine.find_task_outcome(launch, &task.name) {
            Some((state, _)) if is_complete(state) => return None,
            Some((state, reason)) => (reason.unwrap_or(Reason::TaskEnded(state)), None),
            None => (
                describe_launch(engine, launch, self.failure_reason.clone()),
                engine.find_root_cause(launch),
            ),
        };
        let (deadline, cause) = (task.get_deadline()?, cause.into());
        let message = AlertReason::TaskDeadlineMissed { task: task.name.clone(), deadline, cause };
        let mut alert = Alert::new(
            engine.get_entry_time().wall,
            AlertKind::Deadline,
            launch.clone(),
            message.into(),
        );
        (alert.notify_rules, alert.details.root_cause) = (self.notify_rules.clone(), root_cause);
        alert.set_task(task, false);
        Some(HistoryEvent::Alert(alert))
    }
}

/// Returns why `launch` has not succeeded. `failure_reason` is set if it was skipped, or its run has closed.
pub(super) fn describe_launch(
    engine: &Engine,
    launch: &LaunchName,
    failure_reason: Option<Reason>,
) -> Reason {
    match engine.get_run_row(launch) {
        Some(run) => run.reason.unwrap_or(Reason::RunOpen(run.state)),
        None => failure_reason.unwrap_or(Reason::LaunchLate),
    }
}

fn is_complete(state: TaskState) -> bool {
    matches!(state, TaskState::Succeeded | TaskState::Skipped)
}
