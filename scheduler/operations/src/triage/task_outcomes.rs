//! Lists the tasks of a run that have ended without succeeding.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{Reason, TaskName, TaskRow, TaskState};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskOutcome {
    pub task: TaskName,
    pub state: TaskState,
    /// Whether the run treats a failure of the task as a success.
    pub allow_failure: bool,
    pub reason: Option<String>,
    /// The ancestor whose own failure or skip left this task unexecuted.
    pub caused_by: Option<TaskName>,
}

/// The states to list, with causes before their consequences.
const LISTED_STATES: [TaskState; 5] = [
    TaskState::Failed,
    TaskState::Unknown,
    TaskState::Cancelled,
    TaskState::UpstreamFailed,
    TaskState::Skipped,
];

/// `rows` are the tasks of one try, in dependency order.
pub fn list_unsuccessful_tasks(rows: &[TaskRow]) -> Vec<TaskOutcome> {
    let propagated_skip_reason = Reason::NeedSkipped.to_string();
    // For each task whose failure or skip propagates: whether it is a skip, and the task at which it originates.
    let mut origins = BTreeMap::<&TaskName, (bool, &TaskName)>::new();
    let mut outcomes = Vec::new();
    for row in rows.iter().filter(|row| LISTED_STATES.contains(&row.state)) {
        let is_skipped = row.state == TaskState::Skipped;
        let is_propagated = row.state == TaskState::UpstreamFailed
            || row.reason.as_ref() == Some(&propagated_skip_reason);
        let mut need_origins = row.needs.iter().filter_map(|need| origins.get(need).copied());
        let origin = need_origins
            .find(|&(is_need_skipped, _)| is_propagated && is_need_skipped == is_skipped)
            .map(|(_, origin)| origin);
        if !(row.allow_failure && row.state == TaskState::Failed) {
            origins.insert(&row.task, (is_skipped, origin.unwrap_or(&row.task)));
        }
        outcomes.push(TaskOutcome {
            task: row.task.clone(),
            state: row.state,
            allow_failure: row.allow_failure,
            reason: row.reason.clone(),
            caused_by: origin.cloned(),
        });
    }
    outcomes.sort_by_key(|outcome| {
        (LISTED_STATES.iter().position(|&state| state == outcome.state), outcome.allow_failure)
    });
    outcomes
}
