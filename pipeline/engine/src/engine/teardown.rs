//! Starts the teardowns of a run, also after the run is cancelled.

use stagger_model::{LaunchName, LifecycleReason, TaskState};

use super::Engine;
use crate::runs::{OpenRun, TaskPhase};

impl Engine {
    /// Returns whether the run `launch` is cancelled or has timed out, and stays open for a teardown.
    pub fn is_run_tearing_down(&self, launch: &LaunchName) -> bool {
        self.runs.find_run_by_launch(launch).is_some_and(OpenRun::is_tearing_down)
    }

    /// Starts the deferred tasks of `run` that no ancestor blocks. A restored run starts nothing until its verdict.
    pub(super) fn start_deferred_tasks(&mut self, run: &mut OpenRun) {
        if run.teardown.is_none() || run.is_restored {
            return;
        }
        self.end_stopped_tasks(run);
        while let released_tasks = run.list_released_tasks()
            && !released_tasks.is_empty()
        {
            let mut unblocked_tasks = Vec::new();
            for (task, outcome) in released_tasks {
                if let Some(outcome) = outcome {
                    unblocked_tasks.extend(self.end_task(run, task, outcome));
                } else {
                    // In this phase the task has passed its `needs`, and is not deferred again.
                    run.get_progress_mut(task).phase =
                        TaskPhase::AwaitingUpstream(self.now.monotonic);
                    unblocked_tasks.push(task);
                }
            }
            self.start_tasks(run, unblocked_tasks);
        }
    }

    /// Ends the cancelled tasks of `run` once none of them has a live attempt. A task with an `unknown` attempt stays
    /// unfinished, but cannot run again, so it blocks no teardown.
    fn end_stopped_tasks(&mut self, run: &mut OpenRun) {
        let is_stopped = run.teardown.as_ref().is_some_and(|state| state.is_run_stopped);
        let Some(reason) = run.cancel_reason.clone().filter(|_| !is_stopped) else { return };
        if self.attempts.list_attempts_by_run(run.id).any(|attempt| {
            !attempt.is_unknown() && run.get_cancel_reason(attempt.key.task).is_some()
        }) {
            return;
        }
        let has_queued_teardown = run.list_teardowns().any(|task| {
            run.is_task_pending(task) && run.get_progress(task).phase != TaskPhase::AwaitingNeeds
        });
        // The teardown of a run that never started could destroy the resource of the job's active run.
        let has_resources = run.started_at.is_some() || has_queued_teardown;
        if let Some(state) = &mut run.teardown {
            state.is_run_stopped = true;
            state.cancel_reason = state.cancel_reason.take().or_else(|| {
                (!has_resources).then(|| LifecycleReason::NothingToTearDown(reason.into()).into())
            });
        }
        (run.awaited_upstreams, run.awaits_previous) = (Vec::new(), false);
        for task in 0..run.tasks.len() as u32 {
            if let Some(reason) = run.get_cancel_reason(task).cloned()
                && !matches!(run.get_progress(task).phase, TaskPhase::Finished(_))
                && self.attempts.list_attempts_by_task(run.id, task).next().is_none()
            {
                self.end_task(run, task, (TaskState::Cancelled, Some(reason)));
            }
        }
    }
}
