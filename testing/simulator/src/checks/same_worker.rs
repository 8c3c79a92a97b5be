//! Checks that all processes of a `same_worker` try run on one worker, except for teardowns after the loss of that worker.

use stagger_model::work::AttemptAssignment;

use super::limits::get_assigned_task;
use crate::jobs::find_pipeline;
use crate::simulation::Simulation;

/// Compares names, which identify data directories, and therefore survive a restart.
pub fn assert_try_has_one_worker(
    Simulation { workers, ground_truth, coverage, .. }: &mut Simulation,
    worker: usize,
    assignment: &AttemptAssignment,
    epoch: u32,
) {
    if !find_pipeline(&assignment.launch.job).unwrap().same_worker {
        return;
    }
    let (key, name) = ((epoch, assignment.id.key.run), &workers[worker].id.name);
    match ground_truth.run_workers.get(&key) {
        None => drop(ground_truth.run_workers.insert(key, name.clone())),
        Some(first_name) if first_name == name => coverage.record_event("same_worker checked"),
        Some(first_name) => {
            assert!(
                get_assigned_task(assignment).is_teardown()
                    && ground_truth.lost_workers.contains(first_name),
                "same worker: task {} of {} started on worker {name}, expected {first_name}",
                assignment.task,
                assignment.launch
            );
            coverage.record_event("teardown after worker loss");
        }
    }
}
