//! The query strings and bodies of `/runs` and `/runs/{launch}`.

use std::sync::Arc;

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{JobName, LaunchName, RunRow, RunState, Team, Timestamp, keywords};

use crate::RowTimestamp;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ListParams")]
pub struct ListRunsParams {
    pub job: Option<JobName>,
    pub team: Option<Team>,
    /// Return only runs in this state. A try that a later try or a backfill has replaced is omitted, unless `all_tries` is true.
    pub state: Option<RunState>,
    pub all_tries: Option<bool>,
    /// Return only runs with this `STAGGER_DATE`.
    #[schemars(with = "Option<String>")]
    pub date: Option<Date>,
    /// Return only runs whose `STAGGER_DATE` is this date or a later one.
    #[schemars(with = "Option<String>")]
    pub from_date: Option<Date>,
    /// Return only runs whose `STAGGER_DATE` is this date or an earlier one.
    #[schemars(with = "Option<String>")]
    pub to_date: Option<Date>,
    /// Pagination cursor: the `queued_at` of the last run of the previous page.
    pub before: Option<Timestamp>,
    /// The `launch` of the last run of the previous page, which distinguishes runs with the same `queued_at`.
    pub before_launch: Option<LaunchName>,
    /// The maximum number of runs to return. Defaults to 100.
    pub limit: Option<u32>,
    /// The number of runs to skip. With `offset`, `sort` or `descending`, `limit` is at most 1,000, and the X-Total-Count header
    /// contains the number of runs on all pages.
    pub offset: Option<usize>,
    /// The column to sort by, in ascending order. By default, the latest `queued_at` is first.
    pub sort: Option<RunColumn>,
    /// Reverses the order of `sort`.
    pub descending: Option<bool>,
}

keywords! {
    pub enum RunColumn {
        QueuedAt,
        ScheduledAt,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitParams {
    /// The maximum number of seconds to wait for the run to finish.
    #[serde(default)]
    pub wait: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelParams {
    /// Whether the run's teardown tasks are cancelled too.
    #[serde(default)]
    pub force: bool,
}

/// A row of the table `runs`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "runs")]
pub struct RunResponse {
    pub launch: LaunchName,
    pub job: JobName,
    pub team: Team,
    #[serde(rename = "try")]
    pub try_number: u32,
    pub state: RunState,
    pub scheduled_at: RowTimestamp,
    pub interval_start: RowTimestamp,
    #[schemars(with = "String")]
    pub date: Date,
    pub params: Option<String>,
    pub message: Option<Arc<str>>,
    pub queued_at: RowTimestamp,
    pub started_at: Option<RowTimestamp>,
    pub finished_at: Option<RowTimestamp>,
    pub reason: Option<String>,
    /// The job's current metadata, in the responses for one launch. It is not a column of the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Arc<stagger_model::Metadata>>,
}

impl From<RunRow> for RunResponse {
    fn from(row: RunRow) -> Self {
        Self {
            job: row.launch.job.clone(),
            team: Team::from_job(&row.launch.job),
            scheduled_at: RowTimestamp(row.launch.scheduled_at),
            params: row.format_params(),
            launch: row.launch,
            try_number: row.try_number,
            state: row.state,
            interval_start: RowTimestamp(row.interval_start),
            date: row.date,
            message: row.message,
            queued_at: RowTimestamp(row.queued_at),
            started_at: row.started_at.map(RowTimestamp),
            finished_at: row.finished_at.map(RowTimestamp),
            reason: row.reason.map(|reason| reason.to_string()),
            metadata: None,
        }
    }
}
