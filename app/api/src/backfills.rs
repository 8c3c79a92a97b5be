//! The query strings and bodies of `/backfills`.

use std::sync::Arc;

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{BackfillRow, BackfillState, JobName, LaunchName, RunState, Team, keywords};

use crate::RowTimestamp;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListBackfillsParams {
    pub job: Option<JobName>,
    pub team: Option<Team>,
    pub state: Option<BackfillState>,
    /// Terms that must all occur in the job's name.
    pub search: Option<String>,
}

keywords! {
    pub enum BackfillColumn {
        Backfill,
        Job,
        State,
        FirstDate,
        StartedBy,
    }
}

/// A row of the table `backfills`, with `is_over` and `is_paused`. The counts are of first tries.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Progress")]
pub struct BackfillStatus {
    /// The number in the suffix of the backfill's launches.
    pub backfill: u64,
    pub job: JobName,
    pub team: Team,
    pub state: BackfillState,
    #[schemars(with = "Option<String>")]
    pub first_date: Option<Date>,
    #[schemars(with = "Option<String>")]
    pub last_date: Option<Date>,
    pub first_scheduled_at: Option<RowTimestamp>,
    pub last_scheduled_at: Option<RowTimestamp>,
    /// The parameters that the request set, as JSON.
    pub params: Option<String>,
    /// The tasks that the request named, joined by `, `.
    pub tasks: Option<String>,
    /// The backfill whose `downstream` started this one.
    pub upstream_backfill: Option<u64>,
    pub parallel: u32,
    pub started_by: Option<Arc<str>>,
    pub cancelled_by: Option<Arc<str>>,
    pub started_at: Option<RowTimestamp>,
    pub finished_at: Option<RowTimestamp>,
    pub total: u32,
    /// The times that have not launched.
    pub pending: u32,
    pub open: u32,
    /// The open runs that wait for a verdict.
    pub unknown: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub cancelled: u32,
    pub is_over: bool,
    /// Whether a pause of the job holds the remaining times.
    pub is_paused: bool,
}

impl From<BackfillRow> for BackfillStatus {
    fn from(row: BackfillRow) -> Self {
        Self {
            backfill: row.number,
            team: Team::from_job(&row.job),
            job: row.job,
            state: row.state,
            first_date: row.first_date,
            last_date: row.last_date,
            first_scheduled_at: row.first_scheduled_at.map(RowTimestamp),
            last_scheduled_at: row.last_scheduled_at.map(RowTimestamp),
            params: row.params,
            tasks: row.tasks,
            upstream_backfill: row.upstream_backfill,
            parallel: row.parallelism,
            started_by: row.started_by,
            cancelled_by: row.cancelled_by,
            started_at: row.started_at.map(RowTimestamp),
            finished_at: row.finished_at.map(RowTimestamp),
            total: row.total_count,
            pending: row.pending_count,
            open: row.open_count,
            unknown: row.unknown_count,
            succeeded: row.succeeded_count,
            failed: row.failed_count,
            cancelled: row.cancelled_count,
            is_over: row.pending_count == 0 && row.open_count == 0,
            is_paused: row.state == BackfillState::Paused,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CancelBackfillBody {
    /// Cancel only the times that have not launched, and let the open runs finish.
    pub keep_open_runs: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BackfillRunParams {
    /// Return only runs whose latest try has this state.
    pub state: Option<RunState>,
}

keywords! {
    pub enum BackfillRunColumn {
        ScheduledAt,
        State,
        StartedAt,
        Duration,
    }
}

/// The latest try of a backfill's run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BackfillRun {
    pub launch: LaunchName,
    /// The run's `STAGGER_DATE`.
    #[schemars(with = "String")]
    pub date: Date,
    pub scheduled_at: RowTimestamp,
    #[serde(rename = "try")]
    pub try_number: u32,
    pub state: RunState,
    pub started_at: Option<RowTimestamp>,
    pub finished_at: Option<RowTimestamp>,
    pub reason: Option<String>,
}
