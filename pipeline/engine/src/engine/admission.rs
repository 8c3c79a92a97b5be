//! Admits runs according to each job's `overlap` and `max_active_runs`, and closes finished runs.

use stagger_model::{HistoryEvent, JobName, Reason, TaskState, Team};

use super::{DeferredAction, Engine};
use crate::runs::{OpenRun, RunAdmissionState, TaskPhase};

/// Limits the `unknown` runs of one job that wait for a verdict. Above the limit, the oldest run is closed as `unknown`.
const MAX_UNKNOWN_RUNS_PER_JOB: usize = 1_000;

impl Engine {
    /// Recomputes the admission state of the removed `run` and reinserts it, or closes it if it has finished.
    pub(super) fn update_run_state(&mut self, mut run: OpenRun) {
        self.start_deferred_tasks(&mut run);
        let Some(admission) = run.compute_admission(&self.attempts) else {
            return self.close_run(run);
        };
        let previous_admission = std::mem::replace(&mut run.admission, admission);
        if run.admission != previous_admission {
            self.deferred_actions.push(DeferredAction::AdmitNextRun(run.launch.job.clone()));
        }
        let job_with_new_unknown_run = (run.admission == RunAdmissionState::Unknown
            && previous_admission != run.admission)
            .then(|| run.launch.job.clone());
        self.store_run(run);
        job_with_new_unknown_run.into_iter().for_each(|job| self.evict_excess_unknown_run(&job));
    }

    fn store_run(&mut self, run: OpenRun) {
        if run.admission == RunAdmissionState::Active {
            for key in self
                .attempts
                .list_gated_keys(run.id, run.get_remaining_parallelism(&self.attempts) as usize)
            {
                self.attempts
                    .remove_attempt(key)
                    .into_iter()
                    .for_each(|attempt| self.enqueue_attempt(&run, attempt));
            }
        }
        self.runs.insert_run(run);
    }

    pub(super) fn admit_next_run(&mut self, job: &JobName) {
        while let Some(id) = self.runs.find_admissible_run(job)
            && let Some(run) = self.runs.remove_run(id)
        {
            self.store_run(OpenRun { admission: RunAdmissionState::Active, ..run });
        }
    }

    fn evict_excess_unknown_run(&mut self, job: &JobName) {
        let list_unknown_runs =
            || self.runs.list_runs_by_admission(job, RunAdmissionState::Unknown);
        let oldest_run_id = list_unknown_runs()
            .next()
            .filter(|_| list_unknown_runs().nth(MAX_UNKNOWN_RUNS_PER_JOB).is_some())
            .map(|run| run.id);
        if let Some(run) = oldest_run_id.and_then(|id| self.runs.remove_run(id)) {
            self.abandon_run(
                run,
                TaskState::Unknown,
                &Reason::TooManyUnknownRuns { job: job.clone(), limit: MAX_UNKNOWN_RUNS_PER_JOB },
            );
        }
    }

    /// Closes `run`, which has no live attempts, and ends all its unfinished tasks with `state` and `reason`.
    pub(super) fn abandon_run(&mut self, mut run: OpenRun, state: TaskState, reason: &Reason) {
        for key in self.attempts.list_matching_keys(run.id, |_| true) {
            self.attempts
                .remove_attempt(key)
                .into_iter()
                .for_each(|attempt| self.end_unreported_attempt(&run, attempt, reason));
        }
        self.end_remaining_tasks(&mut run, state, reason);
        self.close_run(run);
    }

    fn end_remaining_tasks(&mut self, run: &mut OpenRun, state: TaskState, reason: &Reason) {
        for task_index in 0..run.tasks.len() as u32 {
            if !matches!(run.get_progress(task_index).phase, TaskPhase::Finished(_)) {
                self.end_task(run, task_index, (state, Some(reason.clone())));
            }
        }
    }

    fn close_run(&mut self, mut run: OpenRun) {
        if let Some(reason) = run.cancel_reason.clone() {
            self.end_remaining_tasks(&mut run, TaskState::Cancelled, &reason);
        }
        let (state, reason) = run.compute_final_outcome();

        self.raise_close_alert(&run, state, &reason);
        let tasks: Vec<_> =
            self.build_task_rows(&run).map(|row| HistoryEvent::Task(row.into())).collect();
        self.events.extend(tasks);
        self.events
            .push(HistoryEvent::Run(run.build_row(state, Some(self.now.wall), reason).into()));
        self.close_placement(&run, state);
        self.record_run_close(&run, state);
        let team = Team::from_job(&run.launch.job);
        self.runs.release_memory(&team, &run);
        self.remove_item_loads(&team, run.id);
        if self.runs.get_memory_usage().get_team_bytes(&team) == 0 {
            self.team_lease_sequences.remove(&team);
        }
        self.deferred_actions.push(DeferredAction::AdmitNextRun(run.launch.job));
    }
}
