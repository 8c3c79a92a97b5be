//! The body of `/runs/{launch}/tasks`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{JobName, LaunchName, PoolName, TaskName, TaskRow, TaskState, Team};

use crate::RowTimestamp;

/// A row of the table `tasks`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "tasks")]
pub struct TaskResponse {
    pub launch: LaunchName,
    pub job: JobName,
    pub team: Team,
    #[serde(rename = "try")]
    pub try_number: u32,
    pub task: TaskName,
    pub position: u32,
    pub needs: Option<String>,
    pub state: TaskState,
    pub pool: Option<PoolName>,
    pub items: Option<u32>,
    pub items_succeeded: Option<u32>,
    pub items_failed: Option<u32>,
    pub items_skipped: Option<u32>,
    pub allow_failure: bool,
    pub first_try: u32,
    pub first_generation: u32,
    pub marked_by: Option<std::sync::Arc<str>>,
    pub expected_seconds: Option<f64>,
    pub scheduled_at: RowTimestamp,
    pub ready_at: Option<RowTimestamp>,
    pub started_at: Option<RowTimestamp>,
    pub finished_at: Option<RowTimestamp>,
    pub reason: Option<String>,
    /// The task's `group` in the job's current definition. It is not a column of the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The task's own metadata in the job's current definition. It is not a column of the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<stagger_model::Metadata>,
}

impl From<TaskRow> for TaskResponse {
    fn from(row: TaskRow) -> Self {
        Self {
            job: row.launch.job.clone(),
            team: Team::from_job(&row.launch.job),
            needs: row.format_dependencies(),
            expected_seconds: row.get_expected_seconds(),
            scheduled_at: RowTimestamp(row.launch.scheduled_at),
            launch: row.launch,
            try_number: row.try_number,
            task: row.task,
            position: row.position,
            state: row.state,
            pool: row.pool,
            items: row.items,
            items_succeeded: row.items_succeeded,
            items_failed: row.items_failed,
            items_skipped: row.items_skipped,
            allow_failure: row.allow_failure,
            first_try: row.first_try,
            first_generation: row.first_generation,
            marked_by: row.marked_by,
            ready_at: row.ready_at.map(RowTimestamp),
            started_at: row.started_at.map(RowTimestamp),
            finished_at: row.finished_at.map(RowTimestamp),
            reason: row.reason,
            group: None,
            metadata: None,
        }
    }
}
