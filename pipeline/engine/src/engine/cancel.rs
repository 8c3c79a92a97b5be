//! Cancels runs.

use std::collections::BTreeSet;

use stagger_model::work::{AttemptStep, RunId};
use stagger_model::{JobName, LaunchName, Reason, RunState, Timestamp};

use super::Engine;
use crate::attempts::OpenAttempt;
use crate::error::EngineError;
use crate::pools::BudgetScope;
use crate::runs::OpenRun;

impl Engine {
    pub(super) fn find_open_run(&self, launch: &LaunchName) -> Result<&OpenRun, EngineError> {
        self.runs.find_run_by_launch(launch).ok_or_else(|| EngineError::NotOpen(launch.clone()))
    }

    fn find_cancellable_run(&self, launch: &LaunchName) -> Result<RunId, EngineError> {
        match self.find_open_run(launch)? {
            run if run.get_state() == RunState::Unknown => {
                Err(EngineError::OutcomeUnknown(launch.clone()))
            }
            run => Ok(run.id),
        }
    }

    /// Cancels the tasks of the run `launch`, except for its teardowns.
    pub fn cancel_run(&mut self, launch: &LaunchName, actor: &str) -> Result<(), EngineError> {
        let id = self.find_cancellable_run(launch)?;
        self.stop_or_defer_run(id, &Reason::Cancelled { actor: actor.into() });
        self.run_deferred_actions();
        Ok(())
    }

    /// Cancels the tasks of the run `launch`, including its teardowns.
    pub fn force_cancel_run(
        &mut self,
        launch: &LaunchName,
        actor: &str,
    ) -> Result<(), EngineError> {
        let id = self.find_cancellable_run(launch)?;
        let reason = Reason::Cancelled { actor: actor.into() };
        if let Some(mut run) = self.runs.remove_run(id) {
            if let Some(state) = &mut run.teardown {
                state.cancel_reason.get_or_insert_with(|| reason.clone());
            }
            self.runs.insert_run(run);
        }
        self.stop_run(id, &reason);
        self.run_deferred_actions();
        Ok(())
    }

    /// Cancels the runs that `launch` replaces under `overlap: replace`: all but the newest `max_active_runs - 1`.
    pub(super) fn stop_replaced_runs(
        &mut self,
        launch: &LaunchName,
        due_at: Option<Timestamp>,
        max_active_runs: u32,
    ) {
        let is_replaceable = |run: &OpenRun| {
            run.conflicts_with_launch(due_at)
                && run.get_state() != RunState::Unknown
                && run.cancel_reason.is_none()
        };
        let runs = self.runs.list_runs_since(&launch.job, Timestamp::MIN);
        let run_ids = Vec::from_iter(runs.filter(|run| is_replaceable(run)).map(|run| run.id));
        let retained_count = max_active_runs.saturating_sub(1) as usize;
        let retained_ids = BTreeSet::from_iter(run_ids.into_iter().rev().take(retained_count));
        self.stop_matching_runs(
            &launch.job,
            |run| is_replaceable(run) && !retained_ids.contains(&run.id),
            &Reason::Replaced(launch.clone().into()),
        );
    }

    pub fn cancel_backfills(&mut self, job: &JobName, actor: &str) {
        let is_stoppable = |run: &OpenRun| {
            run.launch.get_backfill_number().is_some() && run.get_state() != RunState::Unknown
        };
        self.stop_matching_runs(job, is_stoppable, &Reason::Cancelled { actor: actor.into() });
    }

    /// Cancels the open first tries of the backfill `number`. A later try belongs to a rerun.
    pub fn cancel_backfill_runs(&mut self, job: &JobName, number: u64, actor: &str) {
        let is_stoppable = |run: &OpenRun| {
            run.launch.get_backfill_number() == Some(number)
                && run.try_number == 1
                && run.get_state() != RunState::Unknown
        };
        self.stop_matching_runs(job, is_stoppable, &Reason::Cancelled { actor: actor.into() });
    }

    /// Cancels the waiting runs of the removed `job`, and clears its outcomes and retry budget. Running runs may finish.
    pub fn remove_job(&mut self, job: &JobName) {
        self.stop_matching_runs(job, OpenRun::is_waiting, &Reason::JobRemoved);
        let has_unfinished_tasks = self.upstream_outcomes.unfinished_tasks.has_job(job);
        self.upstream_outcomes.clear_job(job);
        if has_unfinished_tasks {
            self.wake_downstream_runs(job, Timestamp::MIN, Timestamp::MAX);
            self.run_deferred_actions();
        }
        self.pools.remove_budget(&BudgetScope::Job(job.clone()));
    }

    /// Cancels the waiting runs of every job for which `is_removed` is true, before [`Self::remove_job`] is called for it.
    pub fn cancel_runs_of_removed_jobs(&mut self, is_removed: impl Fn(&JobName) -> bool) {
        let runs =
            self.runs.list_runs().filter(|run| run.is_waiting() && is_removed(&run.launch.job));
        for id in runs.map(|run| run.id).collect::<Vec<_>>() {
            self.stop_or_defer_run(id, &Reason::JobRemoved);
        }
        self.run_deferred_actions();
    }

    fn stop_matching_runs(
        &mut self,
        job: &JobName,
        predicate: impl Fn(&OpenRun) -> bool,
        reason: &Reason,
    ) {
        let runs = self.runs.list_runs_since(job, Timestamp::MIN).filter(|run| predicate(run));
        for id in runs.map(|run| run.id).collect::<Vec<_>>() {
            self.stop_or_defer_run(id, reason);
        }
        self.run_deferred_actions();
    }

    /// Cancels the waiting attempts of run `id` immediately. Leased attempts end when reported; unknown attempts are unchanged.
    /// So are the attempts of teardowns, unless the cancel is forced.
    pub(super) fn stop_run(&mut self, id: RunId, reason: &Reason) {
        let Some(mut run) = self.runs.remove_run(id) else { return };
        run.cancel_reason.get_or_insert_with(|| reason.clone());
        let leases = self.attempts.list_attempts_by_run(id).filter_map(OpenAttempt::get_lease);
        self.workers_to_notify.extend(leases.map(|lease| lease.worker.clone()));
        for key in self.attempts.list_matching_keys(id, |attempt| {
            attempt.get_lease().is_none()
                && !attempt.is_unknown()
                && run.get_cancel_reason(attempt.key.task).is_some()
        }) {
            self.attempts
                .remove_attempt(key)
                .into_iter()
                .for_each(|attempt| self.cancel_attempt(&run, attempt, reason));
        }
        self.update_run_state(run);
    }

    /// Cancels `attempt`. A non-idempotent attempt that is waiting for `check_done` becomes `unknown` instead.
    pub(super) fn cancel_attempt(&mut self, run: &OpenRun, attempt: OpenAttempt, reason: &Reason) {
        if attempt.step == AttemptStep::Run || run.get_task(attempt.key.task).process.idempotent {
            self.end_unreported_attempt(run, attempt, reason);
        } else {
            self.mark_attempt_unknown(run, attempt, Reason::CheckIncomplete(reason.clone().into()));
        }
    }
}
