//! Checks the guarantee "Caps hold": the limits of workers, runs, jobs, pools and retry budgets.

use std::collections::BTreeSet;
use std::time::Duration;

use stagger_model::work::{AttemptAssignment, AttemptStep};
use stagger_model::{AttemptState, OverlapPolicy, PoolSpec, TaskSpec, Team};
use stagger_state::ReplicatedState;

use super::ground_truth::get_assignment_item_key;
use crate::history::RecordedHistory;
use crate::jobs::{POOL_SLOTS, POOL_STARTS_PER_SECOND, find_pipeline, parse_overlap_policy};
use crate::simulation::Simulation;
use crate::worker::{SimulatedProcess, WORKER_SLOTS};

/// The documented minimum size of a retry budget.
const RETRY_BUDGET_FLOOR: u64 = 10;
const REFILL_SECONDS: u64 = 10;

pub fn get_assigned_task(assignment: &AttemptAssignment) -> &'static TaskSpec {
    &find_pipeline(&assignment.launch.job).unwrap().tasks[assignment.id.key.task as usize]
}

/// The only exemption from the caps: a partitioned worker may finish an attempt that is not restartable.
pub fn is_attempt_exempt(
    simulation: &Simulation,
    assignment: &AttemptAssignment,
    epoch: u32,
) -> bool {
    !assignment.process.is_restartable()
        && (epoch < simulation.ground_truth.epoch
            || simulation.log.history.lost_launches.contains(&assignment.launch))
}

/// Iterates over the running processes that are not [exempt](is_attempt_exempt).
pub fn iter_running_processes(simulation: &Simulation) -> impl Iterator<Item = &SimulatedProcess> {
    let processes = simulation.workers.iter().flat_map(|worker| &worker.processes);
    processes.filter(|process| !is_attempt_exempt(simulation, &process.assignment, process.epoch))
}

fn get_pool_slots(task: &TaskSpec) -> u32 {
    if task.pool.is_some() { task.slots } else { 0 }
}

pub fn assert_start_is_within_limits(
    simulation: &Simulation,
    worker: usize,
    new_assignment: &AttemptAssignment,
) {
    let (launch, task) = (&new_assignment.launch, get_assigned_task(new_assignment));
    let used_worker_slots: u32 = simulation.workers[worker]
        .processes
        .iter()
        .map(|process| process.task.get_worker_slots())
        .sum();
    assert!(
        used_worker_slots + task.get_worker_slots() <= WORKER_SLOTS,
        "caps hold: worker {worker} exceeds its limit of {WORKER_SLOTS} slots: {used_worker_slots} are in use, and {launch} requires {}",
        task.get_worker_slots()
    );

    let used_pool_slots: u32 =
        iter_running_processes(simulation).map(|process| get_pool_slots(process.task)).sum();
    assert!(
        used_pool_slots + get_pool_slots(task) <= POOL_SLOTS,
        "caps hold: {launch} exceeds the pool's {POOL_SLOTS} slots: {used_pool_slots} are in use, and the task requires {}",
        get_pool_slots(task)
    );
    let running_count = iter_running_processes(simulation)
        .filter(|process| process.assignment.launch == *launch)
        .count() as u32;
    let pipeline = find_pipeline(&launch.job).unwrap();
    let max_parallel = pipeline.max_parallel;
    assert!(
        max_parallel.is_none_or(|limit| running_count < limit),
        "caps hold: {launch} exceeds max_parallel {max_parallel:?}: {running_count} attempts are already running"
    );

    let is_exclusive = parse_overlap_policy(&launch.job) != OverlapPolicy::Allow
        && pipeline.get_max_active_runs().is_none()
        && new_assignment.id.step == AttemptStep::Run;
    let allows_speculative_attempt = task.process.idempotent && task.for_each.is_some();
    let is_conflicting = |other: &&AttemptAssignment| match other.launch == *launch {
        true => {
            get_assignment_item_key(other) == get_assignment_item_key(new_assignment)
                && !allows_speculative_attempt
        }
        false => other.launch.job == launch.job && is_exclusive,
    };
    if let Some(conflicting_assignment) = iter_running_processes(simulation)
        .map(|process| &process.assignment)
        .filter(|other| other.id.step == AttemptStep::Run)
        .find(is_conflicting)
    {
        panic!(
            "caps hold: {launch} started while conflicting launch {} is running",
            conflicting_assignment.launch
        );
    }
}

pub fn assert_start_is_within_max_active_runs(
    simulation: &mut Simulation,
    AttemptAssignment { launch, .. }: &AttemptAssignment,
) {
    let Some(limit) = find_pipeline(&launch.job).unwrap().get_max_active_runs() else { return };
    let launches = iter_running_processes(simulation).map(|process| &process.assignment.launch);
    let launches =
        BTreeSet::from_iter(launches.filter(|other| other.job == launch.job).chain([launch]));
    assert!(
        launches.len() <= limit as usize,
        "caps hold: {launch} exceeds max_active_runs {limit}: {launches:?} have running processes"
    );
    if launches.len() == limit as usize {
        simulation.coverage.record_event("max_active_runs reached");
    }
}

pub fn assert_pool_rate_limit(
    history: &mut RecordedHistory,
    previous_state: &ReplicatedState,
    current_state: &ReplicatedState,
) {
    let now = current_state.engine.get_entry_time().monotonic;
    for worker in current_state.engine.list_lease_holders() {
        for attempt in current_state
            .engine
            .list_leased_attempts(worker)
            .filter(|attempt| attempt.lease_duration.is_some())
        {
            let is_new =
                previous_state.engine.list_leased_attempts(worker).all(|previous_attempt| {
                    (previous_attempt.id, previous_attempt.request_id)
                        != (attempt.id, attempt.request_id)
                });
            history.pool_start_times.extend(
                (is_new && get_assigned_task(&attempt.build_assignment()).pool.is_some())
                    .then_some(now),
            );
        }
    }
    history.pool_start_times.retain(|&start_time| now < start_time + Duration::from_secs(1));
    assert!(
        history.pool_start_times.len() <= POOL_STARTS_PER_SECOND as usize + 1,
        "caps hold: the pool exceeds {POOL_STARTS_PER_SECOND} starts per second: got {}",
        history.pool_start_times.len()
    );
}

pub fn assert_failed_retries_within_budget(simulation: &Simulation) {
    let teams =
        BTreeSet::from_iter(simulation.workload.list_job_names().iter().map(Team::from_job));
    teams.iter().for_each(|team| assert_team_retries_within_budget(simulation, team));
}

fn assert_team_retries_within_budget(Simulation { log, .. }: &Simulation, team: &Team) {
    let iter_pooled_attempts = || {
        let attempts = log.history.attempts.iter();
        attempts
            .filter(|attempt| attempt.pool.is_some() && attempt.launch.job.is_in_team(Some(team)))
    };
    let first_attempt_count = iter_pooled_attempts()
        .filter(|attempt| attempt.attempt == 1 || (attempt.try_number > 1 && !attempt.is_retry))
        .count() as u64;
    let failed_retries = iter_pooled_attempts()
        .filter(|attempt| attempt.is_retry && attempt.state == AttemptState::Failed);
    let elapsed_seconds = log.history.last_failed_retry_at.as_secs();
    let max_failed_retries = first_attempt_count * u64::from(PoolSpec::DEFAULT_RETRY_BUDGET) / 100
        + RETRY_BUDGET_FLOOR
        + elapsed_seconds / REFILL_SECONDS;
    let failed_retry_count = failed_retries.count() as u64;
    assert!(
        failed_retry_count <= max_failed_retries,
        "caps hold: {failed_retry_count} retries of team {team} failed, which exceeds the retry budget of {max_failed_retries} after {first_attempt_count} first attempts"
    );
}
