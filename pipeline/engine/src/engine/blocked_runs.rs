//! Lists the open runs that cannot progress without an operator's action.

use std::collections::BTreeMap;
use std::sync::Arc;

use stagger_model::work::{AttemptKey, RunId};
use stagger_model::{
    AwaitedRunStatus, BlockReason, JobName, LaunchName, PoolName, RunState, TeamScope, Timestamp,
};

use super::Engine;
use crate::BlockerTarget;
use crate::attempts::OpenAttempt;
use crate::runs::{OpenRun, TaskPhase};
use crate::worker_matching::WorkerRequirements;

pub struct BlockedRun<'a> {
    pub launch: &'a LaunchName,
    pub cause: BlockedRunCause<'a>,
    /// The start of the wait, or the time at which the outcome was lost. It is `None` for a run from a restored backup.
    pub since: Option<Timestamp>,
}

#[derive(Clone)]
pub enum BlockedRunCause<'a> {
    UnknownOutcome,
    PausedPool(&'a PoolName),
    /// No connected worker satisfies the requirements that the reason names.
    MissingWorker(Arc<BlockReason>),
    /// A task's `after` waits for a run that failed or was cancelled. [`Engine::list_run_blockers`] describes that run.
    FailedUpstream,
    /// A task's `after` waits for this past launch, which was never made.
    MissingUpstream(LaunchName),
}

impl Engine {
    /// Lists each blocked run of `scope` once. A run that has several blocked attempts is listed with its oldest.
    /// `find_missing_launch` returns the launch that covers a time of a job, if neither its schedule nor a backfill will make it.
    pub fn list_blocked_runs<'a>(
        &'a self,
        scope: &'a TeamScope,
        find_missing_launch: impl FnMut(&JobName, Timestamp) -> Option<LaunchName>,
    ) -> Vec<BlockedRun<'a>> {
        let mut attempts: Vec<_> = (self.list_blocked_attempts(scope))
            .filter_map(|(key, cause)| Some((self.attempts.get_attempt(key)?, cause)))
            .collect();
        attempts.sort_by_key(|(attempt, _)| (attempt.key.run, attempt.phase_entered_at));
        attempts.dedup_by_key(|(attempt, _)| attempt.key.run);
        let mut upstream_causes = self.collect_upstream_causes(find_missing_launch);
        for (attempt, _) in &attempts {
            upstream_causes.remove(&attempt.key.run);
        }
        let waiting_runs = (upstream_causes.into_iter())
            .filter_map(|(id, cause)| Some((self.runs.get_run(id)?, cause)))
            .filter(|(run, _)| run.get_state() != RunState::Unknown && run.cancel_reason.is_none())
            .filter(|(run, _)| scope.contains_job(&run.launch.job))
            .map(|(run, cause)| BlockedRun {
                launch: &run.launch,
                cause,
                since: self.find_upstream_wait_start(run),
            });
        let queued_runs = attempts.into_iter().filter_map(|(attempt, cause)| {
            let launch = &self.runs.get_run(attempt.key.run)?.launch;
            Some(BlockedRun { launch, cause, since: Some(self.get_phase_start_time(attempt)) })
        });

        let unknown_runs = (self.runs.list_unknown_runs())
            .filter(|run| scope.contains_job(&run.launch.job))
            .map(|run| {
                let attempts = self.attempts.list_attempts_by_run(run.id);
                let since = attempts.map(|attempt| self.get_phase_start_time(attempt)).min();
                let since = since.filter(|_| !run.is_restored);
                BlockedRun { launch: &run.launch, cause: BlockedRunCause::UnknownOutcome, since }
            });
        queued_runs.chain(unknown_runs).chain(waiting_runs).collect()
    }

    /// Counts the attempts and the runs that [`Self::list_blocked_runs`] visits, up to `limit`.
    pub fn count_blocked_work(&self, scope: &TeamScope, limit: usize) -> usize {
        let attempt_count = self.list_blocked_attempts(scope).take(limit).count();
        let run_count = self.count_runs(RunState::Unknown) + self.runs.count_dependency_waits();
        limit.min(attempt_count + run_count)
    }

    /// Checks only the first unmet dependency of each task, which is the one that the run store indexes.
    fn collect_upstream_causes(
        &self,
        mut find_missing_launch: impl FnMut(&JobName, Timestamp) -> Option<LaunchName>,
    ) -> BTreeMap<RunId, BlockedRunCause<'_>> {
        let predecessor_waits = self.runs.list_successors().filter_map(|run| {
            let time = self.upstream_outcomes.find_unfinished_predecessor(run)?;
            Some((&run.launch.job, time, run.id))
        });
        let waits = self.runs.list_upstream_waits().chain(predecessor_waits);
        let mut causes = BTreeMap::new();
        // A backfill's run can fail while another run for the same time is open.
        for (job, time, id) in waits.filter(|&(job, time, _)| !self.has_covering_run(job, time)) {
            if self.upstream_outcomes.has_failed_launch(job, time) {
                causes.insert(id, BlockedRunCause::FailedUpstream);
            } else if !causes.contains_key(&id)
                && let Some(launch) = find_missing_launch(job, time)
                && self.awaits_unlaunched_time(id, job, time)
            {
                causes.insert(id, BlockedRunCause::MissingUpstream(launch));
            }
        }
        causes
    }

    /// Returns whether an open scheduled or backfill run of `job` covers `time`.
    fn has_covering_run(&self, job: &JobName, time: Timestamp) -> bool {
        let mut runs = self.runs.list_runs_since(job, time);
        runs.find(|run| run.launch.is_scheduled_or_backfill())
            .is_some_and(|run| run.window.interval.start < time || run.launch.scheduled_at == time)
    }

    /// Excludes `previous` and `previous_task`, when `time` is that of an open trigger.
    fn awaits_unlaunched_time(&self, id: RunId, job: &JobName, time: Timestamp) -> bool {
        use AwaitedRunStatus::{IntervalNotLaunched, NotLaunched};
        let Some(run) = self.runs.get_run(id) else { return false };
        self.list_run_blockers(&run.launch, &[]).iter().any(|blocker| {
            matches!(&blocker.target, BlockerTarget::Upstream(times)
                if (&times.job, times.first) == (job, time)
                    && matches!(times.status, NotLaunched | IntervalNotLaunched))
        })
    }

    fn find_upstream_wait_start(&self, run: &OpenRun) -> Option<Timestamp> {
        let start_times = run.tasks.iter().filter_map(|progress| match progress.phase {
            TaskPhase::AwaitingUpstream(since) => Some(since),
            _ => None,
        });
        Some(self.now.wall - self.now.monotonic.saturating_sub(start_times.min()?))
    }

    /// Visits only the blocked subqueues, so that a long queue that progresses costs nothing.
    fn list_blocked_attempts<'a>(
        &'a self,
        scope: &'a TeamScope,
    ) -> impl Iterator<Item = (AttemptKey, BlockedRunCause<'a>)> {
        let subqueue_heads = self.attempts.list_queues().flat_map(move |(pool, queue)| {
            (queue.list_entry_groups())
                .filter(|(requirements, _)| scope.contains_team(&requirements.team))
                .filter_map(move |(requirements, entries)| {
                    let cause = self.find_blocking_cause(pool.as_ref(), requirements)?;
                    Some(entries.iter().map(move |entry| (queue, entry.key, cause.clone())))
                })
                .flatten()
        });
        subqueue_heads
            .filter_map(|(queue, head, cause)| {
                let keys =
                    queue.list_subqueue_attempts(&self.attempts.get_attempt(head)?.queue_key);
                Some(keys.map(move |key| (key, cause.clone())))
            })
            .flatten()
    }

    fn find_blocking_cause<'a>(
        &self,
        pool: Option<&'a PoolName>,
        requirements: &WorkerRequirements,
    ) -> Option<BlockedRunCause<'a>> {
        if let Some(pool) = pool.filter(|pool| self.is_pool_paused(pool)) {
            return Some(BlockedRunCause::PausedPool(pool));
        }
        (!requirements.has_matching_worker(&self.worker_capacities))
            .then(|| BlockedRunCause::MissingWorker(Arc::new(requirements.to_block_reason())))
    }

    fn get_phase_start_time(&self, attempt: &OpenAttempt) -> Timestamp {
        self.now.wall - self.now.monotonic.saturating_sub(attempt.phase_entered_at)
    }
}
