//! The requests and the response of `/failures` and `/acknowledge`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{FailureOutcome, FailureRow, JobName, LaunchName, Team, Timestamp, keywords};

use crate::RowTimestamp;

/// Set either `launch` or `job`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AcknowledgeBody {
    pub launch: Option<LaunchName>,
    /// Also selects the scheduled times after `launch`, up to and including this one.
    pub through: Option<Timestamp>,
    /// Selects all failures of this job.
    pub job: Option<JobName>,
    /// At most 1,000 bytes.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListFailuresParams {
    pub job: Option<JobName>,
    pub team: Option<Team>,
}

keywords! {
    pub enum FailureColumn {
        FailedAt,
        Job,
        Outcome,
        ScheduledAt,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "failures")]
pub struct FailureResponse {
    pub launch: LaunchName,
    pub job: JobName,
    pub team: Team,
    pub outcome: FailureOutcome,
    pub scheduled_at: RowTimestamp,
    pub last_scheduled_at: RowTimestamp,
    pub times: Option<u64>,
    pub failed_at: RowTimestamp,
    pub reason: Option<String>,
    pub command: Option<String>,
    /// Whether the row is one run, which is named `launch`.
    pub is_single_run: bool,
}

impl From<FailureRow> for FailureResponse {
    fn from(row: FailureRow) -> Self {
        Self {
            job: row.launch.job.clone(),
            team: Team::from_job(&row.launch.job),
            outcome: row.outcome,
            scheduled_at: RowTimestamp(row.launch.scheduled_at),
            last_scheduled_at: RowTimestamp(row.last_scheduled_at),
            times: row.time_count,
            failed_at: RowTimestamp(row.failed_at),
            reason: row.reason.as_ref().map(ToString::to_string),
            command: row.format_command(),
            is_single_run: row.is_single_run,
            launch: row.launch,
        }
    }
}
