//! Decides when a teardown starts, and which tasks a cancel stops.
//!
//! `pending_need_count` cannot order a teardown. A rerun retains finished tasks between those that it repeats, and a stopped
//! task with an `unknown` attempt stays unfinished. Teardowns, and the tasks that may use the resource of an unfinished
//! or failed setup, are therefore deferred until [`OpenRun::list_released_tasks`] has checked all of their ancestors.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use stagger_model::{LifecycleReason, Pipeline, Reason, RunCondition, TaskState};

use super::graph::TaskOutcome;
use super::run::OpenRun;
use super::task_progress::TaskPhase;

/// The state of a run whose pipeline has a teardown.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct TeardownState {
    /// The tasks that a teardown names in `setup`.
    #[n(0)]
    setup_tasks: BTreeSet<u32>,
    /// Whether a task whose `needs` have finished may be waiting for an indirect ancestor.
    #[n(1)]
    has_deferred_tasks: bool,
    /// Whether the run is cancelled, and the attempts that the cancel stops have ended or are `unknown`.
    #[n(2)]
    pub is_run_stopped: bool,
    /// The reason for which the teardowns are cancelled too.
    #[n(3)]
    pub cancel_reason: Option<Reason>,
}

impl TeardownState {
    pub fn from_pipeline(pipeline: &Pipeline) -> Option<Box<Self>> {
        pipeline.tasks.iter().any(|task| task.is_teardown()).then(|| {
            let setup_tasks = pipeline.tasks.iter().filter_map(|task| task.setup).collect();
            Box::new(Self { setup_tasks, ..Self::default() })
        })
    }
}

/// Summarizes all ancestors of one task.
#[derive(Clone, Copy, Default)]
struct AncestorSummary {
    has_pending_task: bool,
    has_pending_setup: bool,
    /// A failed setup that is an ancestor through tasks with `when: success`, which a rerun may have retained.
    failed_setup: Option<u32>,
}

impl OpenRun {
    /// Returns the reason for which `task` is cancelled. Cancelling the run does not cancel its teardowns.
    pub fn get_cancel_reason(&self, task: u32) -> Option<&Reason> {
        match &self.teardown {
            Some(state) if self.get_task(task).is_teardown() => state.cancel_reason.as_ref(),
            _ => self.cancel_reason.as_ref(),
        }
    }

    /// Returns whether `task` is neither finished nor cancelled.
    pub fn is_task_pending(&self, task: u32) -> bool {
        !matches!(self.get_progress(task).phase, TaskPhase::Finished(_))
            && self.get_cancel_reason(task).is_none()
    }

    pub fn list_teardowns(&self) -> impl Iterator<Item = u32> {
        let task_count = if self.teardown.is_some() { self.tasks.len() as u32 } else { 0 };
        (0..task_count).filter(|&task| self.get_task(task).is_teardown())
    }

    /// Returns whether the run is cancelled, and stays open for a teardown.
    pub fn is_tearing_down(&self) -> bool {
        self.cancel_reason.is_some() && self.list_teardowns().any(|task| self.is_task_pending(task))
    }

    /// Returns whether `task`, whose `needs` have finished, must wait for [`Self::list_released_tasks`].
    pub fn defer_task(&mut self, task: u32) -> bool {
        let Some(state) = &self.teardown else { return false };
        // A repeated setup can fail while a descendant is still waiting for another task.
        let may_lack_resource = || {
            state.setup_tasks.iter().any(|&setup| self.has_fatal_failure(setup))
                && self.evaluate_conditions(task).is_none()
        };
        let is_deferred = self.get_progress(task).phase == TaskPhase::AwaitingNeeds
            && (self.get_task(task).is_teardown()
                || state.setup_tasks.iter().any(|&setup| self.is_task_pending(setup))
                || may_lack_resource());
        self.teardown.iter_mut().for_each(|state| state.has_deferred_tasks |= is_deferred);
        is_deferred
    }

    /// Lists the deferred tasks that no ancestor blocks, each with its outcome if it must end without starting.
    pub fn list_released_tasks(&mut self) -> Vec<(u32, Option<TaskOutcome>)> {
        let is_ready = |state: &&TeardownState| match self.cancel_reason {
            Some(_) => state.is_run_stopped,
            None => state.has_deferred_tasks,
        };
        let Some(state) = self.teardown.as_deref().filter(is_ready) else { return Vec::new() };
        let (mut released_tasks, mut has_deferred_tasks) = (Vec::new(), false);
        for (index, ancestors) in (0..).zip(self.summarize_ancestors(state)) {
            let (task, progress) = (self.get_task(index), self.get_progress(index));
            if progress.phase != TaskPhase::AwaitingNeeds || !self.is_task_pending(index) {
                continue;
            }
            let is_blocked = match task.is_teardown() {
                true => ancestors.has_pending_task,
                false => ancestors.has_pending_setup || progress.pending_need_count > 0,
            };
            if is_blocked {
                has_deferred_tasks |= progress.pending_need_count == 0;
                continue;
            }
            let outcome = ancestors.failed_setup.map(|setup| {
                let reason = LifecycleReason::SetupFailed(self.get_task(setup).name.clone());
                (TaskState::UpstreamFailed, Some(reason.into()))
            });
            released_tasks.push((index, outcome));
        }
        self.teardown.iter_mut().for_each(|state| state.has_deferred_tasks = has_deferred_tasks);
        released_tasks
    }

    fn summarize_ancestors(&self, state: &TeardownState) -> Vec<AncestorSummary> {
        let mut summaries: Vec<AncestorSummary> = Vec::with_capacity(self.tasks.len());
        for task in &self.pipeline.tasks {
            let mut summary = AncestorSummary::default();
            for &need in &task.needs {
                let inherited = summaries[need as usize];
                let (is_setup, is_pending) =
                    (state.setup_tasks.contains(&need), self.is_task_pending(need));
                summary.has_pending_task |= inherited.has_pending_task || is_pending;
                summary.has_pending_setup |= inherited.has_pending_setup || is_setup && is_pending;
                if task.when == RunCondition::Success {
                    let failed_setup = (is_setup && self.has_fatal_failure(need)).then_some(need);
                    summary.failed_setup =
                        summary.failed_setup.or(inherited.failed_setup).or(failed_setup);
                }
            }
            summaries.push(summary);
        }
        summaries
    }

    /// Returns the reason for a run that [`Self::is_tearing_down`], and `reason` unchanged for any other run.
    pub fn add_teardown_context(&self, reason: Option<Reason>) -> Option<Reason> {
        let is_stopped = self.teardown.as_ref().is_some_and(|state| state.is_run_stopped);
        match (self.cancel_reason.clone().filter(|_| is_stopped && self.is_tearing_down()), reason)
        {
            (None, reason) => reason,
            (Some(cause), None) => Some(LifecycleReason::TearingDown(cause.into()).into()),
            (Some(cause), Some(wait)) => {
                Some(LifecycleReason::TeardownWaiting(cause.into(), wait.into()).into())
            }
        }
    }
}
