//! Checks that `when`, `if` and `skip_exit_codes` determine which tasks run. It does not use the engine's rules.

use stagger_model::{RunCondition, TaskRow, TaskSpec, TaskState};

use super::ground_truth::list_item_keys;
use crate::jobs::{get_plan_mode, get_task};
use crate::simulation::Simulation;
use crate::worker::SKIP_EXIT;

/// Omits the launches in which a rerun, a mark or a restore may have changed a task after its dependents had ended.
pub fn assert_conditions_determine_states(
    Simulation { ground_truth, log, coverage, .. }: &mut Simulation,
) {
    let tries = log.history.tasks.chunk_by(|left, right| left.position + 1 == right.position);
    for rows in tries {
        let launch = &rows[0].launch;
        if ground_truth.get_rerun_count(launch) > 0 || log.history.lost_launches.contains(launch) {
            continue;
        }
        for row in rows.iter().filter(|row| row.state != TaskState::Cancelled) {
            let task = get_task(&launch.job, &row.task);
            let accepts_mode = task.get_branching().conditions.iter().all(|condition| {
                condition.get_values().iter().any(|value| **value == *get_plan_mode(launch))
            });
            let must_run = is_when_satisfied(task, rows) && accepts_mode;
            let items = list_item_keys(launch, task).filter_map(|key| ground_truth.items.get(&key));
            let exits =
                Vec::from_iter(items.flat_map(|item| item.attempts.values()).map(|(_, exit)| exit));
            let is_consistent = match row.state {
                TaskState::Skipped if exits.contains(&&Some(SKIP_EXIT)) => must_run,
                TaskState::Skipped | TaskState::UpstreamFailed => !must_run && exits.is_empty(),
                _ => must_run,
            };
            assert!(is_consistent, "order: {row:?} contradicts its conditions in {rows:?}");
            if must_run {
                coverage.record_event(format!("when {} satisfied", task.when));
            }
            if !task.get_branching().conditions.is_empty() {
                coverage.record_event(if must_run { "if satisfied" } else { "if not satisfied" });
            }
        }
    }
}

/// `rows` has the final state of each task of the try, in pipeline order.
fn is_when_satisfied(task: &TaskSpec, rows: &[TaskRow]) -> bool {
    let (mut has_success, mut has_skip, mut has_failure) = (false, false, false);
    for need in task.needs.iter().map(|&index| &rows[index as usize]) {
        match need.state {
            TaskState::Succeeded => has_success = true,
            TaskState::Failed if need.allow_failure => has_success = true,
            TaskState::Skipped => has_skip = true,
            _ => has_failure = true,
        }
    }
    match task.when {
        RunCondition::Success => !has_skip && !has_failure,
        RunCondition::NoneFailed => !has_failure,
        RunCondition::NoneFailedMinOneSuccess => has_success && !has_failure,
        RunCondition::AnySuccess => has_success,
        RunCondition::NoneSkipped => !has_skip,
        RunCondition::AllSkipped => !has_success && !has_failure,
        RunCondition::Failure => has_failure,
        RunCondition::AllFailed => !has_success && !has_skip,
        RunCondition::Always | RunCondition::Teardown => true,
    }
}
