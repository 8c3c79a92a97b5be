//! Explains the state of a run from its most relevant attempt or task.

use stagger_model::work::AttemptStep;
use stagger_model::{BlockReason, JobName, LaunchName, Reason, TaskState, WaitReason};

use super::explanation::{
    RunExplanation, create_status_explanation, create_wait_explanation, explain_unknown_outcome,
};
use super::pool::explain_pool_wait;
use super::upstream::explain_upstream_wait;
use super::worker::{
    describe_worker_availability, explain_unadoptable_orphan, explain_worker_wait,
};
use crate::attempts::{AttemptPhase, AttemptSelector, AttemptStore, OpenAttempt};
use crate::entry_time::LogEntryTime;
use crate::pools::PoolStore;
use crate::runs::{OpenRun, RunAdmissionState, RunStore, TaskPhase, UpstreamOutcomes};
use crate::worker_matching::WorkerCapacity;

/// Limits the attempts of one run that are scanned to find a running attempt.
const MAX_SCANNED_ATTEMPTS: usize = 64;

/// A read-only view of the engine's stores at the time `now`. `workers` are the connected workers.
#[derive(Clone, Copy)]
pub(crate) struct RunExplainer<'a> {
    pub now: LogEntryTime,
    pub runs: &'a RunStore,
    pub attempts: &'a AttemptStore,
    pub pools: &'a PoolStore,
    pub upstream_outcomes: &'a UpstreamOutcomes,
    pub workers: &'a [WorkerCapacity],
}

impl RunExplainer<'_> {
    /// Explains the most relevant open run of `job`: the active run if it exists, and otherwise the next run in admission order.
    pub fn explain_job(
        &self,
        job: &JobName,
        workers: &[WorkerCapacity],
    ) -> Option<(LaunchName, RunExplanation<String>)> {
        let admission_states = [
            RunAdmissionState::Active,
            RunAdmissionState::Blocked,
            RunAdmissionState::AwaitingUpstream,
            RunAdmissionState::Unknown,
        ];
        let run = admission_states
            .into_iter()
            .find_map(|admission| self.runs.list_runs_by_admission(job, admission).next())?;
        Some((run.launch.clone(), self.explain_open_run(run, workers)))
    }

    /// Explains `run`, even if it is running normally.
    pub fn explain_open_run(
        &self,
        run: &OpenRun,
        workers: &[WorkerCapacity],
    ) -> RunExplanation<String> {
        let mut explanation = match self.explain_run(run) {
            Some(RunExplanation { wait, reason, remedy, upstream }) => {
                RunExplanation { wait, reason: reason.to_string(), remedy, upstream }
            }
            None => self.explain_run_in_progress(run),
        };
        if explanation.wait == Some(WaitReason::Worker)
            && let Some(attempt) = self.find_representative_attempt(run)
        {
            explanation.reason +=
                &format!(", and {}", describe_worker_availability(attempt, workers));
        }
        if run.admission != RunAdmissionState::Unknown
            && let Some(unknown_attempt) =
                self.attempts.list_attempts_by_run(run.id).find(|attempt| attempt.is_unknown())
        {
            explanation.reason += &format!(
                ", and the outcome of {} is unknown",
                run.get_task(unknown_attempt.key.task).name
            );
        }
        let unknown_count = self.attempts.list_unresolved_items(run.id, self.workers).count();
        if unknown_count > 1 && !run.is_restored {
            explanation.reason += &format!(" ({unknown_count} outcomes of the run are unknown)");
        }
        explanation
    }

    /// Names the pool that limits `run`, if any. The run has leased attempts, so it has no wait reason.
    fn explain_run_in_progress(&self, run: &OpenRun) -> RunExplanation<String> {
        let attempts = self.attempts.list_attempts_by_run(run.id);
        let pool_wait = attempts.filter(|attempt| attempt.is_ready()).find_map(|attempt| {
            Some((attempt.key, explain_pool_wait(self.create_selector(), attempt)?))
        });
        let (suffix, remedy) = pool_wait.map_or_default(|(key, explanation)| {
            let reason = run.qualify_reason(key.task, run.get_item_name(key), explanation.reason);
            (format!(", and part of it is queued ({reason})"), explanation.remedy)
        });
        let reason = format!("the run is in progress{suffix}");
        RunExplanation { wait: None, reason, remedy, upstream: None }
    }

    fn create_selector(&self) -> AttemptSelector<'_> {
        AttemptSelector {
            attempts: self.attempts,
            pools: self.pools,
            workers: self.workers,
            now: self.now.monotonic,
            is_format_1_replay: false,
        }
    }

    fn find_representative_attempt(&self, run: &OpenRun) -> Option<&OpenAttempt> {
        let is_live = self.attempts.has_live_attempts(run.id);
        let attempts = self
            .attempts
            .list_attempts_by_run(run.id)
            .filter(|attempt| attempt.is_unknown() != is_live);
        attempts
            .take(MAX_SCANNED_ATTEMPTS)
            .min_by_key(|attempt| (attempt.get_lease().is_none(), !attempt.is_ready()))
    }

    /// Returns `None` if `run` is running normally.
    pub fn explain_run(&self, run: &OpenRun) -> Option<RunExplanation> {
        match self.explain_representative_task(run) {
            Some(explanation) => Some(RunExplanation {
                reason: run.add_teardown_context(Some(explanation.reason))?,
                ..explanation
            }),
            None => run.add_teardown_context(None).map(create_status_explanation),
        }
    }

    fn explain_representative_task(&self, run: &OpenRun) -> Option<RunExplanation> {
        let (task, item, explanation) = match self.find_representative_attempt(run) {
            _ if run.is_restored => {
                return Some(explain_unknown_outcome(run, None, Reason::Restored));
            }
            Some(attempt)
                if attempt.get_lease().is_none()
                    && self.attempts.count_leased_attempts(run.id) > 0 =>
            {
                return None;
            }
            Some(attempt) => (
                attempt.key.task,
                run.get_item_name(attempt.key),
                self.explain_attempt(run, attempt)?,
            ),
            None if let Some(task) = run.find_loading_task() => {
                (task, None, create_status_explanation(run.explain_item_load(task)?))
            }
            None => {
                let task =
                    run.tasks.iter().position(|progress| {
                        matches!(progress.phase, TaskPhase::AwaitingUpstream(_))
                    })? as u32;
                (
                    task,
                    None,
                    explain_upstream_wait(
                        self.runs,
                        self.upstream_outcomes,
                        run,
                        task,
                        self.now.wall,
                    )?,
                )
            }
        };
        Some(RunExplanation {
            reason: run.qualify_reason(task, item, explanation.reason),
            ..explanation
        })
    }

    /// Returns the state of `task` and the reason for it.
    pub fn get_task_state(&self, run: &OpenRun, task: u32) -> (TaskState, Option<Reason>) {
        let progress = run.get_progress(task);
        let (state, explanation) = match progress.phase {
            TaskPhase::Finished(state) => return (state, progress.reason.clone()),
            TaskPhase::LoadingInputs(_) => return (TaskState::Queued, run.explain_item_load(task)),
            TaskPhase::AwaitingNeeds => (TaskState::Waiting, None),
            TaskPhase::AwaitingUpstream(_) => (
                TaskState::Waiting,
                explain_upstream_wait(self.runs, self.upstream_outcomes, run, task, self.now.wall),
            ),
            TaskPhase::Active => {
                let attempts = self.attempts.list_attempts_by_task(run.id, task);
                let representative_attempt = attempts
                    .min_by_key(|attempt| (attempt.get_lease().is_none(), attempt.is_unknown()));
                let state = match representative_attempt {
                    Some(attempt) if attempt.get_lease().is_some() => TaskState::Running,
                    Some(attempt) if attempt.is_unknown() => TaskState::Unknown,
                    Some(_) => TaskState::Queued,
                    None => TaskState::Cancelled,
                };
                (
                    state,
                    representative_attempt.and_then(|attempt| self.explain_attempt(run, attempt)),
                )
            }
        };
        (state, explanation.map(|explanation| explanation.reason))
    }

    pub fn explain_attempt(&self, run: &OpenRun, attempt: &OpenAttempt) -> Option<RunExplanation> {
        let task = run.get_task(attempt.key.task);
        Some(match attempt.get_phase() {
            AttemptPhase::Created | AttemptPhase::Finished => return None,
            AttemptPhase::Unknown(reason) => {
                explain_unknown_outcome(run, Some(attempt.key), reason.clone())
            }
            AttemptPhase::Orphaned(_) if attempt.is_unadoptable_orphan(self.workers) => {
                explain_unadoptable_orphan(run, attempt)
            }
            AttemptPhase::Leased(_) | AttemptPhase::Orphaned(_) => {
                let pending_reason = attempt
                    .executor_status
                    .as_ref()
                    .and_then(|status| status.pending_reason.as_deref());
                create_status_explanation(match pending_reason {
                    Some(pending_reason) => Reason::Text(pending_reason.into()),
                    None if attempt.step != AttemptStep::Run => Reason::CheckRunning,
                    None if let Some(mark) = run.find_pending_mark(attempt.key) => {
                        Reason::Stopping(Box::new(mark.clone().into()))
                    }
                    None => {
                        Reason::Stopping(run.get_cancel_reason(attempt.key.task)?.clone().into())
                    }
                })
            }
            &AttemptPhase::AwaitingPoll(until) => create_wait_explanation(
                WaitReason::Poll,
                BlockReason::Poll { interval: task.poll.unwrap_or_default() },
                format!("the next poll is at {}", self.now.to_wall_time(until)),
            ),
            &AttemptPhase::Backoff(until) => {
                let reason = BlockReason::Backoff {
                    retry_number: attempt.item_history.failure_count.min(task.retries),
                    retry_count: task.retries,
                };
                create_wait_explanation(
                    WaitReason::Backoff,
                    reason,
                    format!("the next retry is at {}", self.now.to_wall_time(until)),
                )
            }
            AttemptPhase::Deferred => create_wait_explanation(
                WaitReason::RetryBudget,
                BlockReason::RetryBudget(task.pool.clone()),
                "the budget refills over time, with first attempts and with successful retries",
            ),
            AttemptPhase::Gated(_) if run.admission == RunAdmissionState::Active => {
                let max_parallel = run.pipeline.max_parallel.unwrap_or_default();
                create_wait_explanation(
                    WaitReason::MaxParallel,
                    BlockReason::MaxParallel(max_parallel),
                    "the task starts when another task of the run ends",
                )
            }
            AttemptPhase::Gated(_) => {
                let blocking_run =
                    self.runs.find_blocking_run(run).map(|other_run| other_run.launch.clone());
                let (reason, remedy) = match (run.pipeline.get_max_active_runs(), blocking_run) {
                    (Some(limit), Some(oldest_run)) => (
                        BlockReason::MaxActiveRuns { limit, oldest_run },
                        "queued runs start in order as active runs end",
                    ),
                    (_, blocking_run) => (
                        BlockReason::Overlap(blocking_run),
                        "`overlap: allow` would allow concurrent runs",
                    ),
                };
                create_wait_explanation(WaitReason::Overlap, reason, remedy)
            }
            AttemptPhase::Ready(_) => {
                let explanation = explain_pool_wait(self.create_selector(), attempt)
                    .unwrap_or_else(|| explain_worker_wait(attempt));
                if attempt.step == AttemptStep::Run {
                    explanation
                } else {
                    RunExplanation {
                        reason: Reason::CheckQueued(explanation.reason.into()),
                        ..explanation
                    }
                }
            }
        })
    }
}
