//! The query strings and bodies of `/pools`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{
    JobName, LaunchName, PoolAttemptState, PoolConditionKind, PoolName, PoolRow, PoolState,
    TaskName, Team, Timestamp, keywords,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListPoolsParams {
    pub state: Option<PoolState>,
    /// Terms that must all occur in the name of the pool or of its team.
    pub search: Option<String>,
}

keywords! {
    pub enum PoolColumn {
        Pool,
        Team,
        State,
        InUse,
        Waiting,
        RetriesDeferred,
    }
}

/// A row of the table `pools`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "pools")]
pub struct PoolResponse {
    pub pool: PoolName,
    pub team: Team,
    pub state: PoolState,
    pub slots: u32,
    pub per_team: Option<u32>,
    pub team_weights: Option<String>,
    pub in_use: u32,
    pub waiting: u64,
    pub rate: Option<String>,
    pub retry_budget: Option<u32>,
    pub retries_left: Option<u32>,
    pub retries_deferred: u64,
    pub source: Option<String>,
    pub paused_at: Option<crate::RowTimestamp>,
    pub pause_note: Option<Box<str>>,
}

impl From<PoolRow> for PoolResponse {
    fn from(row: PoolRow) -> Self {
        Self {
            team_weights: row.spec.format_team_weights(),
            pool: row.pool,
            team: row.spec.team,
            state: row.state,
            slots: row.spec.slots,
            per_team: row.spec.per_team,
            in_use: row.slots_in_use,
            waiting: row.waiting_count,
            rate: row.spec.rate.map(|rate| rate.to_string()),
            retry_budget: row.spec.retry_budget,
            retries_left: row.remaining_retries,
            retries_deferred: row.deferred_count,
            source: row.spec.source.as_deref().cloned(),
            paused_at: row.pause.as_ref().map(|pause| crate::RowTimestamp(pause.at)),
            pause_note: row.pause.and_then(|pause| pause.note),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PausePoolBody {
    /// The reason for the pause, which every team can read.
    pub note: Option<String>,
}

/// A pool's row, and the explanation of its state.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolDetails {
    #[serde(flatten)]
    pub pool: PoolResponse,
    /// Whether the pool has a breaker.
    pub breaker: bool,
    /// Whether the pool was removed, and only limits the runs that were open at its removal.
    pub is_removed: bool,
    /// An upper bound on the `waiting` attempts that fit in the free slots without a pause or a breaker.
    pub startable: u64,
    /// The retries that are not `waiting` yet. Each joins the queue when its delay ends.
    pub retries_in_backoff: u32,
    pub conditions: Vec<PoolCondition>,
}

/// A reason that a pool starts no attempts, or fewer attempts than are queued.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolCondition {
    pub kind: PoolConditionKind,
    /// Null if the condition affects all teams, or only teams that the token cannot read.
    pub team: Option<Team>,
    pub description: String,
    /// What happens next.
    pub next_step: String,
    /// The start of a pause, a hold or a ramp. For another kind, the start of the longest wait of an affected attempt.
    pub since: Option<Timestamp>,
    /// The time at which the next probe or deferred retry may start. Null if a probe is running, or may start now.
    pub next_start_at: Option<Timestamp>,
    /// The time at which the breaker allows all slots, if no further attempt ends.
    pub recovery_at: Option<Timestamp>,
    /// The jobs whose failures opened the breaker, and that the token can read.
    pub failed_jobs: Vec<JobName>,
    /// The number of other teams' jobs whose failures opened the breaker.
    pub other_failed_jobs: usize,
    /// The number by which the failed jobs in the wait reason of a queued run exceed those that opened the breaker.
    pub additional_failed_jobs: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PoolTeamParams {}

keywords! {
    pub enum PoolTeamColumn {
        Team,
        InUse,
        Waiting,
        RetriesDeferred,
    }
}

/// The current use of a pool by a team that has attempts in it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolTeam {
    /// Null for the total of the teams that the token cannot read.
    pub team: Option<Team>,
    pub in_use: u32,
    pub waiting: u64,
    pub weight: Option<u32>,
    /// The team's percentage of the weights of all teams that have attempts. Null unless the token can read all of those teams.
    pub share: Option<u32>,
    pub retries_left: Option<u32>,
    pub retries_deferred: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PoolAttemptParams {
    pub state: Option<PoolAttemptState>,
    /// Terms that must all occur in the job's name.
    pub search: Option<String>,
}

keywords! {
    pub enum PoolAttemptColumn {
        State,
        Launch,
        Slots,
        Since,
    }
}

/// An attempt that occupies slots of a pool, is in its queue, or waits for its retry budget.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolAttempt {
    pub launch: LaunchName,
    pub task: TaskName,
    pub item: Option<String>,
    pub attempt: u32,
    pub state: PoolAttemptState,
    /// The time at which the attempt entered `state`.
    pub since: Option<Timestamp>,
    pub slots: u32,
    pub is_probe: bool,
    /// The number of the task's items that wait behind this attempt, and have no attempt yet.
    pub following_items: u32,
    pub worker: Option<Arc<str>>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PoolUsageParams {
    /// The inclusive start. Defaults to one hour before `to`.
    pub from: Option<Timestamp>,
    /// The exclusive end, at most 48 hours after `from`. Defaults to the end of the current minute.
    pub to: Option<Timestamp>,
    /// Terms that must all occur in the name of each of `jobs`.
    pub search: Option<String>,
}

keywords! {
    pub enum PoolJobColumn {
        Job,
        SlotMinutes,
        QueuedMinutes,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolUsage {
    /// The totals of all teams. A minute without use is omitted.
    pub minutes: Vec<PoolMinute>,
    /// One page of the jobs that the token can read, by default in descending order of `slot_minutes`.
    pub jobs: Vec<PoolJobUsage>,
    /// The total of the jobs that the token cannot read. Null if none of them used the pool.
    pub other_teams: Option<PoolUsageTotal>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolMinute {
    pub minute: Timestamp,
    /// The maximum number of slots in use.
    pub peak: u64,
    /// The mean number of queued attempts.
    pub queued: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolJobUsage {
    pub job: JobName,
    pub slot_minutes: f64,
    pub queued_minutes: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolUsageTotal {
    pub slot_minutes: f64,
    pub queued_minutes: f64,
}
