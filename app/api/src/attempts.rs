//! The query strings and bodies of `/runs/{launch}/attempts` and `/runs/{launch}/log`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{
    AttemptRow, AttemptState, JobName, LaunchName, PoolName, Role, TaskName, Team, WaitReason,
};

use crate::RowTimestamp;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AttemptParams {
    pub task: Option<TaskName>,
    pub item: Option<String>,
    /// Return only the attempts of this try.
    #[serde(rename = "try")]
    pub try_number: Option<u32>,
    /// Return only attempts that failed, were lost or were cancelled.
    #[serde(default)]
    pub troubled: bool,
    #[serde(default)]
    pub offset: u32,
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogParams {
    pub task: Option<TaskName>,
    #[serde(default)]
    pub item_index: u32,
    pub attempt: u32,
    #[serde(default)]
    pub offset: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutputParams {
    pub task: TaskName,
    #[serde(default)]
    pub item_index: u32,
    pub attempt: u32,
}

/// A row of the table `attempts`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "attempts")]
pub struct AttemptResponse {
    pub launch: LaunchName,
    pub job: JobName,
    pub team: Team,
    #[serde(rename = "try")]
    pub try_number: u32,
    pub task: TaskName,
    pub item: Option<String>,
    pub item_index: Option<u32>,
    pub attempt: u32,
    pub generation: u32,
    pub marked_by: Option<std::sync::Arc<str>>,
    pub is_retry: bool,
    pub pool: Option<PoolName>,
    pub slots: u32,
    pub pool_slots: Option<u32>,
    pub worker: Option<Arc<str>>,
    pub state: AttemptState,
    pub work_done: bool,
    pub scheduled_at: RowTimestamp,
    pub deferred_at: Option<RowTimestamp>,
    pub ready_at: Option<RowTimestamp>,
    pub started_at: Option<RowTimestamp>,
    pub finished_at: Option<RowTimestamp>,
    pub wait_reason: WaitReason,
    pub exit_code: Option<i32>,
    pub cpu_seconds: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    pub reason: Option<String>,
    pub output: Option<String>,
    pub output_tail: Option<String>,
    pub log_bytes: Option<u64>,
    pub log_role: Option<Role>,
    pub item_name: Option<String>,
}

impl From<AttemptRow> for AttemptResponse {
    fn from(row: AttemptRow) -> Self {
        Self {
            job: row.launch.job.clone(),
            team: Team::from_job(&row.launch.job),
            item_name: row.get_item_name(),
            item_index: row.item.as_ref().map(|(index, _)| *index),
            scheduled_at: RowTimestamp(row.launch.scheduled_at),
            cpu_seconds: row.get_cpu_seconds(),
            peak_memory_bytes: row.usage.map(|usage| usage.peak_memory_bytes),
            launch: row.launch,
            try_number: row.try_number,
            task: row.task,
            item: row.item.map(|(_, value)| value),
            attempt: row.attempt,
            generation: row.generation,
            marked_by: row.marked_by,
            is_retry: row.is_retry,
            pool: row.pool,
            slots: row.slots,
            pool_slots: row.pool_slots,
            worker: row.worker,
            state: row.state,
            work_done: row.is_work_done,
            deferred_at: row.deferred_at.map(RowTimestamp),
            ready_at: row.ready_at.map(RowTimestamp),
            started_at: row.started_at.map(RowTimestamp),
            finished_at: row.finished_at.map(RowTimestamp),
            wait_reason: row.wait_reason,
            exit_code: row.exit_code,
            reason: row.reason,
            output: row.output.map(|output| output.as_str().into()),
            output_tail: row.output_tail,
            log_bytes: row.log_bytes,
            log_role: row.log_role,
        }
    }
}
