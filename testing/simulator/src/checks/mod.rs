//! One checker for each guarantee, and one for liveness. The checkers compare the Raft log with the ground truth.

pub mod access;
pub mod at_most_once;
mod branches;
mod dependencies;
pub mod durability;
pub mod ground_truth;
pub mod limits;
pub mod liveness;
pub mod outcomes;
pub mod repetition;
mod same_worker;
mod schedule_coverage;
pub mod teardown;

use stagger_model::Timestamp;
use stagger_model::work::{AttemptAssignment, AttemptStep};

pub use ground_truth::ExternalEffects;

use crate::simulation::Simulation;

pub fn check_attempt_start(
    simulation: &mut Simulation,
    worker: usize,
    assignment: &AttemptAssignment,
    epoch: u32,
) {
    simulation.assert_worker_supports_assignment(worker, assignment);
    access::assert_worker_is_authorized(&simulation.workers[worker].id, assignment);
    if assignment.id.step == AttemptStep::Run {
        at_most_once::assert_attempt_started_once(&mut simulation.ground_truth, assignment, epoch);
        outcomes::assert_retry_is_allowed(&simulation.ground_truth, assignment);
        dependencies::assert_dependencies_are_completed(simulation, assignment);
    }
    limits::assert_start_is_within_limits(simulation, worker, assignment);
    limits::assert_start_is_within_max_active_runs(simulation, assignment);
    same_worker::assert_try_has_one_worker(simulation, worker, assignment, epoch);
    teardown::check_process_start(simulation, assignment, epoch);
    simulation.coverage.record_event(match assignment.id {
        id if id.step != AttemptStep::Run => "check_done started",
        id if id.key.number > 1 => "later attempt started",
        _ => "first attempt started",
    });
}

/// Runs the final checks. Every scheduled time up to `checked_until` must have been launched or skipped.
pub fn check_final_state(simulation: &mut Simulation, checked_until: Timestamp) {
    if let Some(description) = liveness::find_unfinished_work(simulation) {
        panic!("liveness: the drain timeout expired: {description}");
    }
    schedule_coverage::assert_scheduled_times_are_launched_or_skipped(
        &simulation.log.history,
        checked_until,
    );
    repetition::assert_succeeded_work_is_not_repeated(simulation);
    durability::assert_history_is_complete(simulation);
    outcomes::assert_history_matches_ground_truth(simulation);
    branches::assert_conditions_determine_states(simulation);
    limits::assert_failed_retries_within_budget(simulation);
}
