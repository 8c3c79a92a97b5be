//! Lists everything that blocks the tasks of a run, whereas an explanation names only the most relevant cause.

use std::collections::BTreeMap;

use stagger_model::{BlockReason, LaunchName, PoolName, Reason, TaskName, WorkerLabels};

use super::explanation::{AwaitedTimes, RunExplanation};
use super::run::RunExplainer;
use super::upstream::explain_unmet_dependency;
use super::worker::describe_worker_availability;
use crate::attempts::{AttemptPhase, OpenAttempt};
use crate::runs::{OpenRun, TaskPhase};
use crate::worker_matching::WorkerCapacity;

/// A cause outside a run that prevents some of its tasks from starting.
#[derive(Debug)]
pub struct RunBlocker {
    pub target: BlockerTarget,
    pub reason: String,
    /// The blocked tasks, in pipeline order. It is not empty.
    pub tasks: Vec<TaskName>,
}

#[derive(Debug)]
pub enum BlockerTarget {
    /// The scheduled times that `after` waits for.
    Upstream(AwaitedTimes),
    /// Another run of the same job, under `overlap` or `max_active_runs`.
    Run(LaunchName),
    Pool(PoolName),
    Worker(WorkerLabels),
}

/// Returns `None` for a wait that has no cause outside the run, such as `max_parallel`.
fn find_target(reason: &Reason) -> Option<BlockerTarget> {
    match reason {
        Reason::CheckQueued(reason) => find_target(reason),
        Reason::Blocked(reason) => match &**reason {
            BlockReason::Overlap(Some(launch))
            | BlockReason::MaxActiveRuns { oldest_run: launch, .. } => {
                Some(BlockerTarget::Run(launch.clone()))
            }
            BlockReason::Pool(pool, _) | BlockReason::RetryBudget(Some(pool)) => {
                Some(BlockerTarget::Pool(pool.clone()))
            }
            BlockReason::Worker { labels, .. } => Some(BlockerTarget::Worker(labels.clone())),
            BlockReason::RunWorker(_) => Some(BlockerTarget::Worker(Default::default())),
            _ => None,
        },
        _ => None,
    }
}

impl RunExplainer<'_> {
    /// Lists the distinct blockers of `run`, in the order of the first task that each blocks.
    pub fn list_blockers(&self, run: &OpenRun, workers: &[WorkerCapacity]) -> Vec<RunBlocker> {
        let (mut blockers, mut indices) = (Vec::new(), BTreeMap::new());
        for task_index in (0..run.tasks.len() as u32).filter(|_| !run.is_restored) {
            let task = &run.get_task(task_index).name;
            for (target, reason) in self.list_task_blockers(run, task_index, workers) {
                // A reason names its target, except for the scheduled time of an upstream job.
                let time = match &target {
                    BlockerTarget::Upstream(times) => Some(times.first),
                    _ => None,
                };
                let index = *indices.entry((reason.clone(), time)).or_insert_with(|| {
                    blockers.push(RunBlocker { target, reason, tasks: Vec::new() });
                    blockers.len() - 1
                });
                if blockers[index].tasks.last() != Some(task) {
                    blockers[index].tasks.push(task.clone());
                }
            }
        }
        blockers
    }

    fn list_task_blockers(
        &self,
        run: &OpenRun,
        task: u32,
        workers: &[WorkerCapacity],
    ) -> Vec<(BlockerTarget, String)> {
        match run.get_progress(task).phase {
            TaskPhase::AwaitingUpstream(_) => {
                let outcomes = self.upstream_outcomes;
                let explain_dependency = |dependency| {
                    let RunExplanation { reason, upstream, .. } = explain_unmet_dependency(
                        self.runs,
                        outcomes,
                        run,
                        dependency,
                        self.now.wall,
                    );
                    Some((BlockerTarget::Upstream(upstream?), reason.to_string()))
                };
                let dependencies = outcomes.list_unmet_dependencies(run, run.get_task(task));
                dependencies.filter_map(explain_dependency).collect()
            }
            TaskPhase::Active => {
                // The items of a task have the same pool and requirements, so one queued item represents them all.
                let mut attempts = self.attempts.list_attempts_by_task(run.id, task);
                let attempt = attempts.find(|attempt| {
                    matches!(
                        attempt.get_phase(),
                        AttemptPhase::Ready(_) | AttemptPhase::Gated(_) | AttemptPhase::Deferred
                    )
                });
                Vec::from_iter(
                    attempt.and_then(|attempt| self.find_attempt_blocker(run, attempt, workers)),
                )
            }
            TaskPhase::AwaitingNeeds | TaskPhase::LoadingInputs(_) | TaskPhase::Finished(_) => {
                Vec::new()
            }
        }
    }

    fn find_attempt_blocker(
        &self,
        run: &OpenRun,
        attempt: &OpenAttempt,
        workers: &[WorkerCapacity],
    ) -> Option<(BlockerTarget, String)> {
        let reason = self.explain_attempt(run, attempt)?.reason;
        let target = find_target(&reason)?;
        let text = match target {
            BlockerTarget::Worker(_) => {
                format!("{reason}, and {}", describe_worker_availability(attempt, workers))
            }
            _ => reason.to_string(),
        };
        Some((target, text))
    }
}
