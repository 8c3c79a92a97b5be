//! The query strings and bodies of `/runs/{launch}/timeline`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{AttemptState, TaskName, WaitReason};

use crate::{AttemptResponse, RowTimestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TryParams {
    /// The try's number. Defaults to the latest try.
    #[serde(rename = "try")]
    pub try_number: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimelineParams {
    /// The try's number. Defaults to the latest try.
    #[serde(rename = "try")]
    pub try_number: Option<u32>,
    pub task: Option<TaskName>,
    /// Return only attempts whose task, item, `TASK [ITEM]` or `TASK[ITEM]` contains this text, ignoring case and surrounding spaces.
    pub search: Option<String>,
    /// Return only attempts in this state. An attempt with `work_done` counts as `succeeded`.
    pub state: Option<AttemptState>,
    /// Return only attempts whose `is_replaced` has this value.
    pub replaced: Option<bool>,
    /// The task of `selection`. The parameters `selected_*` do not affect `attempts`, and the filters do not affect `selection`.
    pub selected_task: Option<TaskName>,
    /// The zero-based index of the item of `selection`.
    pub selected_item_index: Option<u32>,
    /// The attempt number of `selection`. It also selects an attempt of an earlier try.
    pub selected_attempt: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum TimelineColumn {
    /// Failed, unknown and running attempts first, unless they were replaced. Then by descending try, and by start time.
    #[default]
    Urgency,
    /// By task, item index and attempt number.
    Task,
    StartedAt,
    Duration,
}

/// One page of the attempts of a try, including the results that it retained from earlier tries.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    pub attempts: Vec<TimelineAttempt>,
    /// The number of attempts that match `task` and `search` and were not replaced, by state.
    #[schemars(with = "BTreeMap<String, usize>")]
    pub state_counts: BTreeMap<AttemptState, usize>,
    /// The number of attempts that match `task` and `search` and were replaced.
    pub replaced_count: usize,
    /// Why attempts may be missing, if part of the run's history has expired or is lost.
    pub history_gap: Option<String>,
    pub selection: AttemptSelection,
}

/// The fields other than `is_replaced` are columns of the table `attempts`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TimelineAttempt {
    #[serde(rename = "try")]
    pub try_number: u32,
    pub task: TaskName,
    pub item: Option<String>,
    pub item_index: Option<u32>,
    pub attempt: u32,
    pub state: AttemptState,
    pub work_done: bool,
    /// Whether another attempt, such as a retry, determines the outcome of the task or item.
    pub is_replaced: bool,
    pub ready_at: Option<RowTimestamp>,
    pub started_at: Option<RowTimestamp>,
    pub finished_at: Option<RowTimestamp>,
    pub wait_reason: WaitReason,
    pub reason: Option<String>,
}

/// The attempt that the run's page shows.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AttemptSelection {
    /// The selected task, which may have no attempt.
    pub task: Option<TaskName>,
    /// Among the matching attempts that were not replaced, the first that failed, else the first that is unknown, else the first
    /// that is running, else the last to finish.
    pub attempt: Option<AttemptResponse>,
    /// Whether `attempt` no longer determines the outcome of its task or item.
    pub is_replaced: bool,
    /// The highest attempt number of the same task and item, up to the requested try.
    pub last_attempt: Option<u32>,
    /// The attempt that a request without `selected_*` parameters selects, if it differs from `attempt`.
    pub suggestion: Option<TimelineAttempt>,
}
