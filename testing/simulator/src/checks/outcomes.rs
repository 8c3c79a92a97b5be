//! Checks that a lost outcome is recorded as `unknown`.

use stagger_model::work::{AttemptAssignment, ExitStatus};
use stagger_model::{AttemptState, RunState, TaskState};

use super::ExternalEffects;
use super::ground_truth::{get_assignment_item_key, get_row_item_key};
use super::limits::get_assigned_task;
use crate::jobs::{find_pipeline, get_task};
use crate::simulation::Simulation;
use crate::worker::{FAILURE_EXIT, SKIP_EXIT};

pub fn assert_retry_is_allowed(ground_truth: &ExternalEffects, assignment: &AttemptAssignment) {
    let (item, launch) =
        (&ground_truth.items[&get_assignment_item_key(assignment)], &assignment.launch);
    let failure_count =
        item.attempts.values().filter(|(_, exit)| *exit == Some(FAILURE_EXIT)).count() as u32;
    // In a pool, a failed breaker probe may be retried beyond `retries`.
    let task = get_assigned_task(assignment);
    let try_count = 1 + ground_truth.get_rerun_count(launch);
    let max_attempt_number = try_count
        + item.not_done_check_count
        + if task.pool.is_some() {
            failure_count
        } else {
            failure_count.min(try_count * task.retries)
        };
    assert!(
        assignment.process.idempotent || assignment.id.key.number <= max_attempt_number,
        "lost is unknown: non-idempotent launch {launch} exceeds its {max_attempt_number} allowed attempts: got attempt {}",
        assignment.id.key.number
    );
}

pub fn record_item_completion(ground_truth: &mut ExternalEffects, assignment: &AttemptAssignment) {
    let was_done = std::mem::replace(&mut ground_truth.get_item_mut(assignment).is_done, true);
    let may_repeat =
        assignment.process.idempotent || ground_truth.rerun_counts.contains_key(&assignment.launch);
    assert!(
        !was_done || may_repeat,
        "lost is unknown: non-idempotent launch {} performed its side effect twice",
        assignment.launch
    );
}

pub fn assert_history_matches_ground_truth(Simulation { ground_truth, log, .. }: &Simulation) {
    let mut rows = std::collections::BTreeSet::new();
    for row in &log.history.attempts {
        let item = ground_truth.items.get(&get_row_item_key(row));
        let actual_attempt = item.and_then(|item| item.attempts.get(&row.attempt));
        let exit = actual_attempt.and_then(|(_, exit)| exit.as_ref());
        let is_consistent = match row.state {
            state if row.marked_by.is_some() => item.is_some_and(|item| {
                item.marks.iter().any(|&mark| AttemptState::from(mark) == state)
            }),
            AttemptState::Skipped => exit == Some(&SKIP_EXIT),
            AttemptState::Succeeded => exit == Some(&ExitStatus::Code(0)),
            AttemptState::Failed => exit == Some(&FAILURE_EXIT),
            AttemptState::Cancelled if row.started_at.is_some() => exit.is_some(),
            AttemptState::Cancelled => {
                actual_attempt.is_none_or(|&(epoch, _)| epoch < ground_truth.epoch)
            }
            _ => true,
        };
        let claims_execution = row.is_work_done && row.marked_by.is_none();
        assert!(
            is_consistent && (!claims_execution || item.is_some_and(|item| item.is_done)),
            "lost is unknown: history row {row:?} contradicts the actual attempt {actual_attempt:?}"
        );
        assert!(
            rows.insert((get_row_item_key(row), row.attempt)),
            "nothing is lost: duplicate attempt row {row:?}"
        );
    }
    for task in log.history.tasks.iter().filter(|task| task.state == TaskState::Succeeded) {
        assert!(
            ground_truth.is_task_satisfied(&task.launch, get_task(&task.launch.job, &task.task)),
            "lost is unknown: {task:?} succeeded with an incomplete item"
        );
    }
    for run in log.history.runs.iter().filter(|run| run.state == RunState::Succeeded) {
        let mut tasks = log
            .history
            .tasks
            .iter()
            .filter(|task| task.launch == run.launch && task.try_number == run.try_number);
        let definitions = &find_pipeline(&run.launch.job).unwrap().tasks;
        let can_skip = ground_truth.overridden_launches.contains(&run.launch)
            || definitions.iter().any(|task| task.branching.is_some());
        assert!(
            tasks.all(|task| match task.state {
                TaskState::Skipped => can_skip,
                TaskState::Failed =>
                    definitions[task.position as usize].get_branching().allow_failure,
                state => state == TaskState::Succeeded,
            }),
            "lost is unknown: run {} succeeded with an unsuccessful task",
            run.launch
        );
    }
}
