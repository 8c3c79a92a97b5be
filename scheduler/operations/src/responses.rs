//! The response of each operation, which is also its HTTP response body.

use std::collections::BTreeSet;

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_jobfile::FieldChange;
use stagger_model::{JobName, LaunchName, PoolName, TaskName, Team, Timestamp, keywords};
use stagger_timetable::forecast::{OffsetMove, PlacementScenario};

/// The changes that an apply makes. `added`, `changed`, `removed` and `unchanged` are job counts.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Difference")]
pub struct ApplyDiff {
    pub added: usize,
    pub changed: usize,
    pub removed: usize,
    pub unchanged: usize,
    pub jobs: Vec<JobChange>,
    pub pools: Vec<PoolChange>,
    /// Warnings about definitions that are valid but may be unintended.
    pub warnings: Vec<String>,
    /// The change in peak launches per minute. Set only for a dry run.
    pub peak: Option<PeakChange>,
    /// The longest delay that `spread` causes among the added and changed jobs, listed or not. Set only for a dry run.
    pub longest_delay: Option<LaunchDelay>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LaunchDelay {
    pub job: JobName,
    pub offset_seconds: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobChange {
    pub job: JobName,
    pub change: ChangeKind,
    pub schedule: Option<String>,
    /// The time of the first launch under the new definition.
    pub next_at: Option<Timestamp>,
    /// The delay between each scheduled time and its launch. Null if the job is removed or has no schedule.
    pub offset_seconds: Option<u64>,
    pub fields: Vec<FieldChange>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolChange {
    pub pool: PoolName,
    pub change: ChangeKind,
    pub team: Team,
    pub slots: u32,
    pub fields: Vec<FieldChange>,
}

keywords! {
    pub enum ChangeKind as "Kind" {
        Added,
        Changed,
        Removed,
    }
}

/// The peak launches per minute over the next 7 days, before and after the edits.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PeakChange {
    pub before: i64,
    pub after: i64,
    pub after_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Started")]
pub struct BackfillResponse {
    /// The backfill number. Null for a dry run, or if `times` is empty.
    pub backfill: Option<u64>,
    pub times: Vec<Timestamp>,
    /// The `STAGGER_DATE` of each element of `times`.
    #[schemars(with = "Vec<String>")]
    pub time_dates: Vec<Date>,
    /// The value for a request's `expected_digest`.
    pub digest: String,
    /// The first and last `STAGGER_DATE` of `times`.
    #[schemars(with = "Option<[String; 2]>")]
    pub dates: Option<[Date; 2]>,
    /// The number of `times` that have already succeeded or are in progress.
    pub repeated: usize,
    /// With `missing`, the scheduled times that were excluded because they are pending in another backfill or have an open run.
    pub active_times: Vec<Timestamp>,
    /// The open runs of `active_times` whose outcome is unknown.
    pub unknown_launches: Vec<LaunchName>,
    /// The upstream jobs that runs of `times` would wait for until those jobs are backfilled or rerun.
    pub missing_upstreams: Vec<MissingUpstream>,
    /// With `tasks`, the tasks that run at any of `times`, in dependency order.
    #[serde(default)]
    pub tasks: Vec<TaskName>,
    /// With `downstream`, the backfills of the dependent jobs, in dependency order.
    #[serde(default)]
    pub downstream: Vec<DownstreamBackfill>,
    /// With `downstream`, the teams that have dependent jobs, and for which the token lacks the role `operate`.
    #[serde(default)]
    pub other_teams: BTreeSet<Team>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DownstreamBackfill {
    pub job: JobName,
    pub team: Team,
    /// The backfill number. Null for a dry run.
    pub backfill: Option<u64>,
    pub times: Vec<Timestamp>,
    /// The first and last `STAGGER_DATE` of `times`.
    #[schemars(with = "[String; 2]")]
    pub dates: [Date; 2],
    /// The number of `times` that have already succeeded.
    pub repeated: usize,
    /// Whether the job is paused, so that its backfill waits until it is resumed.
    pub is_paused: bool,
}

/// A job with past scheduled times that have not succeeded and are not in progress, and that a backfill's `after` requires.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MissingUpstream {
    pub job: JobName,
    pub team: Team,
    /// The number of the backfill's runs that would wait.
    pub waiting_runs: usize,
    /// The job's first missing `STAGGER_DATE`.
    #[schemars(with = "String")]
    pub first_date: Date,
    /// The job's last `STAGGER_DATE` that those runs require.
    #[schemars(with = "String")]
    pub last_date: Date,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Rebalanced")]
pub struct RebalanceResponse {
    pub moves: Vec<OffsetMove>,
    pub before: PlacementScenario,
    pub after: PlacementScenario,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Reopened")]
pub struct RerunResponse {
    pub runs: Vec<ReopenedRun>,
    pub left_out: BTreeSet<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReopenedRun {
    pub launch: LaunchName,
    pub tasks: Vec<TaskName>,
    /// Whether the run is still open, so that `tasks` run again within its current try.
    #[serde(default)]
    pub is_open: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct UnresolvedOutcomes {
    /// True if the run was open in a restored backup. Such a run is resolved with one verdict, without `task` or `item`.
    pub is_whole_run: bool,
    pub outcomes: Vec<UnresolvedOutcome>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct UnresolvedOutcome {
    pub task: TaskName,
    pub item: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Triggered")]
pub struct TriggerResponse {
    pub launch: LaunchName,
    /// False if the job has no tasks, in which case the launch is only published to NATS.
    pub has_run: bool,
}
