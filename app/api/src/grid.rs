//! The query string and the body of `/jobs/{job}/grid`.

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{LaunchName, RunState, TaskName, TaskState, Team, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GridParams {
    /// The first `STAGGER_DATE`. Without a date range, only the job's latest `limit` scheduled times are read.
    #[schemars(with = "Option<String>")]
    pub from: Option<Date>,
    /// The last `STAGGER_DATE`.
    #[schemars(with = "Option<String>")]
    pub to: Option<Date>,
    /// Selects the unbounded date range.
    pub all_dates: bool,
    /// Return only runs in this state. A run whose tries after a failure were all cancelled also matches `failed`.
    pub state: Option<RunState>,
    /// Whitespace-separated terms, all of which must occur in the task name. Case-insensitive.
    pub search: String,
    /// The number of runs to skip, starting at the newest.
    pub offset: usize,
    /// The maximum number of runs to return. Defaults to 40.
    pub limit: Option<usize>,
    /// The number of tasks to skip.
    pub task_offset: usize,
    /// The maximum number of tasks to return. Defaults to 50.
    pub task_limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Grid {
    pub team: Team,
    /// True if the request has no date range, and the job has runs before its latest `limit` scheduled times.
    pub omits_earlier_runs: bool,
    /// The number of matching runs, on all pages.
    pub run_count: usize,
    /// The first and last `STAGGER_DATE` of those runs.
    #[schemars(with = "Option<[String; 2]>")]
    pub dates: Option<[Date; 2]>,
    /// The number of matching tasks, on all pages.
    pub task_count: usize,
    /// Why runs or tasks may be missing: history of the range has expired or is lost.
    pub history_gap: Option<String>,
    /// The latest try of each scheduled time and of each trigger, oldest first.
    pub runs: Vec<GridRun>,
    /// The job's tasks in dependency order, followed by the removed tasks that `runs` have.
    pub tasks: Vec<GridTask>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GridRun {
    pub launch: LaunchName,
    #[serde(rename = "try")]
    pub try_number: u32,
    pub state: RunState,
    #[schemars(with = "String")]
    pub date: Date,
    pub scheduled_at: Timestamp,
    /// The duration, up to now if the run is open. Null if it has not started.
    pub seconds: Option<f64>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GridTask {
    pub task: TaskName,
    /// True if the job no longer defines the task.
    pub is_removed: bool,
    /// One element for each of `runs`, which is null if that run does not have the task.
    pub cells: Vec<Option<GridCell>>,
}

/// The result of a task in one run. Fields without a value are omitted.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GridCell {
    pub state: TaskState,
    /// The try that produced the result. It precedes the run's latest try if that retained the result.
    #[serde(rename = "try")]
    pub try_number: u32,
    /// The duration, up to now if the task has not finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items_succeeded: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}
