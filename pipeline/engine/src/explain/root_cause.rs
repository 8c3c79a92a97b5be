//! Follows `after` from a waiting run to the run or the pool that ultimately blocks it.

use stagger_model::{AwaitedRunStatus, RootCause, ScheduledTimeRange, Team};

use super::explanation::AwaitedTimes;
use super::run::RunExplainer;
use super::upstream::explain_unmet_dependency;
use crate::runs::{FailureAlertState, OpenRun, TaskPhase};

/// Bounds the work for one alert, so that a long chain of late jobs does not take quadratic time. It also ends a cycle.
const MAX_CHAIN_LENGTH: usize = 64;
/// A run has one queued attempt for each ready task, and few runs have more pools than this.
const MAX_INSPECTED_ATTEMPTS: usize = 64;

impl RunExplainer<'_> {
    /// Lists the upstream times that block `task`, or any task of `run` if it is `None`, and then those that block them in turn.
    /// The last element has failed, is not open, or waits for no other run.
    pub fn list_upstream_chain(&self, run: &OpenRun, task: Option<u32>) -> Vec<AwaitedTimes> {
        let find_next_times = |times: &AwaitedTimes| {
            let upstream_run = self.runs.find_run_by_launch(times.open_run.as_ref()?)?;
            let is_waiting =
                upstream_run.awaits_previous || !upstream_run.awaited_upstreams.is_empty();
            (is_waiting && times.status != AwaitedRunStatus::Failed)
                .then(|| self.find_awaited_times(upstream_run, None))?
        };
        let chain = std::iter::successors(self.find_awaited_times(run, task), find_next_times);
        chain.take(MAX_CHAIN_LENGTH).collect()
    }

    /// Returns the root cause of the wait of `task`, or of `run` if it is `None`. Returns `None` if the cause is in `run`.
    pub fn find_root_cause(&self, run: &OpenRun, task: Option<u32>) -> Option<RootCause> {
        let Some(root) = self.list_upstream_chain(run, task).pop() else {
            return self.find_blocking_pool(run, task);
        };
        let AwaitedTimes { job, first, last, status, open_run: launch } = root;
        let root_run = launch.as_ref().and_then(|launch| self.runs.find_run_by_launch(launch));
        let blocking_pool = (root_run.filter(|_| status != AwaitedRunStatus::Failed))
            .and_then(|root_run| self.find_blocking_pool(root_run, None));
        let times = ScheduledTimeRange { first, last };
        blocking_pool.or(Some(RootCause::Upstream { job, times, status, launch }))
    }

    /// Returns the first unmet dependency that has failed, or else the first one. An open run that is bound to fail has failed.
    fn find_awaited_times(&self, run: &OpenRun, task: Option<u32>) -> Option<AwaitedTimes> {
        let tasks = task.map_or(0..run.tasks.len() as u32, |task| task..task + 1);
        let dependencies = tasks
            .filter(|&task| matches!(run.get_progress(task).phase, TaskPhase::AwaitingUpstream(_)))
            .flat_map(|task| {
                self.upstream_outcomes.list_unmet_dependencies(run, run.get_task(task))
            });
        let awaited_times = dependencies.filter_map(|dependency| {
            let (outcomes, now) = (self.upstream_outcomes, self.now.wall);
            let mut times =
                explain_unmet_dependency(self.runs, outcomes, run, dependency, now).upstream?;
            let open_run =
                times.open_run.as_ref().and_then(|name| self.runs.find_run_by_launch(name));
            if open_run.is_some_and(|run| run.failure_alert == FailureAlertState::Raised) {
                times.status = AwaitedRunStatus::Failed;
            }
            Some(times)
        });
        awaited_times.min_by_key(|times| times.status != AwaitedRunStatus::Failed)
    }

    /// Returns the pause or the open breaker of a pool in which `run` has an attempt that no worker has leased.
    fn find_blocking_pool(&self, run: &OpenRun, task: Option<u32>) -> Option<RootCause> {
        let team = Team::from_job(&run.launch.job);
        let attempts = self.attempts.list_attempts_by_run(run.id).take(MAX_INSPECTED_ATTEMPTS);
        let mut pool_names = attempts
            .filter(|attempt| task.is_none_or(|task| attempt.key.task == task))
            .filter(|attempt| attempt.get_lease().is_none() && !attempt.is_unknown())
            .filter_map(|attempt| attempt.queue_key.pool.as_ref());
        pool_names.find_map(|name| {
            let pool = self.pools.get_pool(name)?;
            if pool.is_paused {
                return Some(RootCause::PausedPool(name.clone()));
            }
            let breaker = pool.find_tripped_breaker(&team, self.now.monotonic);
            breaker.map(|_| RootCause::OpenBreaker(name.clone()))
        })
    }
}
