//! Explains which upstream run a task's `after` waits for.

use stagger_model::{
    AwaitedRun, AwaitedRunStatus, BlockReason, Remedy, RunDependency, Timestamp,
    UpstreamDependency, WaitReason,
};

use super::explanation::{AwaitedTimes, RunExplanation, create_wait_explanation};
use crate::runs::{OpenRun, RunStore, UnmetDependency, UpstreamOutcomes};

pub(super) fn explain_upstream_wait(
    runs: &RunStore,
    outcomes: &UpstreamOutcomes,
    run: &OpenRun,
    task: u32,
    now: Timestamp,
) -> Option<RunExplanation> {
    let dependency = outcomes.find_unmet_dependency(run, run.get_task(task))?;
    Some(explain_unmet_dependency(runs, outcomes, run, dependency, now))
}

pub(crate) fn explain_unmet_dependency(
    runs: &RunStore,
    outcomes: &UpstreamOutcomes,
    run: &OpenRun,
    dependency: UnmetDependency,
    now: Timestamp,
) -> RunExplanation {
    let (awaited_run, job, time, is_expected) = match dependency {
        UnmetDependency::Previous(time) => {
            (AwaitedRun::Previous, run.launch.job.clone(), time, true)
        }
        UnmetDependency::PreviousTask(time) => {
            (AwaitedRun::PreviousTask, run.launch.job.clone(), time, true)
        }
        UnmetDependency::Job(upstream, time)
            if upstream.job == run.launch.job && upstream.task.is_none() =>
        {
            (AwaitedRun::OwnSchedule(time), upstream.job, time, false)
        }
        UnmetDependency::Job(upstream, time) => {
            let dependency = RunDependency::Job(UpstreamDependency {
                latest: false,
                timeout: None,
                ..upstream.clone()
            });
            (AwaitedRun::Upstream(dependency), upstream.job, time, false)
        }
    };
    let covers_time = |upstream_run: &&OpenRun| {
        upstream_run.id != run.id
            && (upstream_run.window.interval.start < time
                || upstream_run.launch.scheduled_at == time)
    };
    let open_run = runs
        .list_runs_since(&job, time)
        .find(|upstream_run| is_expected || upstream_run.launch.is_scheduled_or_backfill());
    let open_run = open_run.filter(covers_time);
    let status = match open_run {
        Some(upstream_run) => AwaitedRunStatus::Open(upstream_run.get_state()),
        None if outcomes.has_failed_launch(&job, time) => AwaitedRunStatus::Failed,
        None if is_expected => AwaitedRunStatus::PendingInBackfill,
        None if time > now => AwaitedRunStatus::NotDue(time),
        None if job == run.launch.job => AwaitedRunStatus::NotLaunched,
        None => AwaitedRunStatus::IntervalNotLaunched,
    };
    let remedy = match open_run {
        Some(upstream_run) => Remedy::ShowRun { launch: upstream_run.launch.clone() },
        None if status == AwaitedRunStatus::Failed => {
            "a successful rerun of the awaited run unblocks this run".into()
        }
        None => Remedy::ShowJobRuns { job: job.clone() },
    };
    let spans = run.window.upstream.iter().filter(|(upstream, _)| upstream.job == job);
    let last = spans.map(|(_, span)| span.last).fold(time, Ord::max);
    let reason = BlockReason::Upstream(awaited_run, status.clone());
    let open_run = open_run.map(|upstream_run| upstream_run.launch.clone());
    RunExplanation {
        upstream: Some(AwaitedTimes { job, first: time, last, status, open_run }),
        ..create_wait_explanation(WaitReason::Upstream, reason, remedy)
    }
}
