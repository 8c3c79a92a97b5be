//! Previews a trigger or a resume. Each applies the real command to a copy of the state, and describes the result.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_engine::{BlockerTarget, LogEntryTime, WorkerCapacity};
use stagger_model::{
    BlockReason, JobName, LaunchName, PoolName, PoolState, TaskSpec, Team, Timestamp,
};
use stagger_state::{
    ChangeOutcome, ChangeRequest, CommandError, JobSelection, Proposal, ReplicatedState,
    StateCommand, TriggerRequest, UserChange,
};
use stagger_timetable::SchedulePlanner;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TriggerPreview {
    /// The run's `STAGGER_DATE`, or null if the job has no tasks.
    #[schemars(with = "Option<String>")]
    pub date: Option<jiff::civil::Date>,
    pub task_count: usize,
    /// The pools of the job's tasks, in their present state.
    pub pools: Vec<PreviewedPool>,
    /// The reasons for which tasks would not start at once.
    pub delays: Vec<String>,
    /// The number of open runs that would be cancelled, under `overlap: replace`.
    pub cancelled_runs: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PreviewedPool {
    pub pool: PoolName,
    pub state: PoolState,
    pub slots: u32,
    pub in_use: u32,
    pub waiting: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResumePreview {
    /// When the job would next launch, or null if no launch is scheduled.
    pub next_at: Option<Timestamp>,
    /// The number of scheduled times that the job's paused backfills would continue with.
    pub backfill_times: usize,
}

fn apply_to_copy(
    state: &ReplicatedState,
    request: ChangeRequest,
    now: Timestamp,
) -> Result<(ReplicatedState, ChangeOutcome), CommandError> {
    let LogEntryTime { wall, monotonic } = state.engine.get_entry_time();
    let at =
        LogEntryTime { wall: wall.max(now), monotonic: monotonic + now.get_duration_since(wall) };
    let change = UserChange { idempotency_key: u128::MAX, actor: "preview".into(), request };
    let mut copy = state.clone();
    let mut result =
        copy.apply_proposal(Proposal { at, commands: vec![StateCommand::Change(change)] }, 0);
    Ok((copy, result.outcomes.pop().expect("each change has an outcome")?))
}

/// Counts the other open runs of the job of `launch` that are not stopping.
fn count_uncancelled_runs(state: &ReplicatedState, launch: &LaunchName) -> usize {
    let other_launches =
        state.engine.list_open_launches(&launch.job).filter(|&open| open != launch);
    other_launches.filter(|open| !state.engine.is_run_cancelled(open)).count()
}

fn list_delays(
    state: &ReplicatedState,
    launch: &LaunchName,
    tasks: &[TaskSpec],
    workers: &[WorkerCapacity],
) -> Vec<String> {
    // Nothing has been leased in the copy, so every ready task waits for a worker, and another blocker hides a missing worker.
    let mut blockers = state.engine.list_run_blockers(launch, workers);
    blockers.retain(|blocker| !matches!(blocker.target, BlockerTarget::Worker(_)));
    let mut delays = Vec::from_iter(blockers.into_iter().map(|blocker| blocker.reason));
    let team = Team::from_job(&launch.job);
    for task in tasks {
        if workers.iter().any(|worker| worker.can_run_task(task, &team)) {
            continue;
        }
        let reason = BlockReason::Worker {
            labels: task.process.worker.clone(),
            slots: task.get_worker_slots(),
            executor: task.process.executor.to_requirement(),
        };
        let delay = format!("{reason}, and no matching worker is connected");
        if !delays.contains(&delay) {
            delays.push(delay);
        }
    }
    delays
}

/// Returns the error of the trigger if it would be rejected, as under `overlap: skip`.
pub fn preview_trigger(
    state: &ReplicatedState,
    mut trigger: TriggerRequest,
    workers: &[WorkerCapacity],
    now: Timestamp,
) -> Result<TriggerPreview, CommandError> {
    trigger.set_window(&state.timetable, &mut SchedulePlanner::default(), now.truncate_to_second());
    let (copy, outcome) = apply_to_copy(state, ChangeRequest::Trigger(trigger), now)?;
    let ChangeOutcome::Launched(launch) = outcome else {
        unreachable!(
            "a trigger without a message launches or fails, but its outcome is {outcome:?}"
        )
    };
    let pipeline = copy.timetable.get_job(&launch.job).and_then(|job| job.spec.pipeline.as_deref());
    let tasks = pipeline.map_or(&[][..], |pipeline| &pipeline.tasks);
    let pool_names = BTreeSet::from_iter(tasks.iter().filter_map(|task| task.pool.as_ref()));
    let pools = state.engine.list_pool_rows().filter(|row| pool_names.contains(&row.pool));
    let pools = pools.map(|row| PreviewedPool {
        pool: row.pool,
        state: row.state,
        slots: row.spec.slots,
        in_use: row.slots_in_use,
        waiting: row.waiting_count,
    });
    Ok(TriggerPreview {
        date: copy.engine.get_run_row(&launch).map(|run| run.date),
        task_count: tasks.len(),
        pools: pools.collect(),
        delays: list_delays(&copy, &launch, tasks, workers),
        cancelled_runs: (count_uncancelled_runs(state, &launch))
            .saturating_sub(count_uncancelled_runs(&copy, &launch)),
    })
}

pub fn preview_resume(
    state: &ReplicatedState,
    job: &JobName,
    now: Timestamp,
) -> Result<ResumePreview, CommandError> {
    let request = ChangeRequest::Resume(JobSelection::Jobs(vec![job.clone()]));
    let (copy, _) = apply_to_copy(state, request, now)?;
    let next_launch = copy.timetable.get_job(job).and_then(|job| job.list_next_launches(1).pop());
    let paused_backfills = state
        .list_pending_backfills()
        .filter(|(_, backfill)| backfill.job == *job && state.is_backfill_paused(backfill));
    Ok(ResumePreview {
        next_at: next_launch.map(|launch| launch.planned_at),
        backfill_times: paused_backfills.map(|(_, backfill)| backfill.pending_times.len()).sum(),
    })
}
