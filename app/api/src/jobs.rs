//! The query strings and bodies of `/jobs`, `/teams`, `/pause` and `/resume`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{
    CatchupPolicy, JobName, LaunchName, Metadata, OverlapPolicy, ParamSpec, PauseRecord, Placement,
    PoolName, RunParameters, RunState, TaskName, Team, Timestamp, WaitReason, keywords,
};
use stagger_timetable::forecast::PlannedLaunch;

keywords! {
    pub enum JobState {
        /// The job's latest run failed.
        Failing,
        /// The job missed its deadline and has not succeeded since.
        Late,
        Paused,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ListParams")]
pub struct ListJobsParams {
    pub team: Option<Team>,
    /// Whitespace-separated terms, all of which must occur in the job's name, `description`, `owner`, `tags` or `runbook_url`.
    /// Case-insensitive.
    #[serde(default)]
    pub search: String,
    /// The `owner` of the job or of one of its tasks. Case-insensitive.
    pub owner: Option<String>,
    /// Comma-separated tags, each of which the job or one of its tasks must have. Case-insensitive.
    pub tags: Option<String>,
    pub state: Option<JobState>,
    /// Pagination cursor: the name of the last job of the previous page. It requires the default order.
    pub after: Option<JobName>,
}

keywords! {
    /// A job that has no value in the column is last, in both directions.
    pub enum JobColumn {
        Job,
        LastFinishedAt,
        NextAt,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct GetJobParams {
    /// If false, `graph` is empty. Defaults to true.
    pub graph: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchParams {
    /// Whitespace-separated terms, all of which must occur in the name. Case-insensitive.
    #[serde(default)]
    pub search: String,
}

keywords! {
    pub enum NameColumn {
        Name,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TeamSummary {
    pub team: Team,
    /// The number of jobs.
    pub jobs: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobHistoryParams {
    /// Ignore rows scheduled at or before this time.
    pub since: Option<Timestamp>,
}

keywords! {
    pub enum LaunchColumn {
        PlannedAt,
    }
}

keywords! {
    pub enum SkipColumn {
        ScheduledAt,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Job")]
pub struct JobSummary {
    pub job: JobName,
    pub team: Team,
    pub schedule: Option<String>,
    pub in_words: Option<String>,
    pub timezone: String,
    pub spread: Option<String>,
    pub offset_seconds: u64,
    pub placement: Placement,
    pub catchup: CatchupPolicy,
    pub overlap: OverlapPolicy,
    pub max_active_runs: Option<u32>,
    pub run_timeout_seconds: Option<f64>,
    /// The number of tasks.
    pub tasks: usize,
    pub deadline_seconds: Option<f64>,
    pub paused: bool,
    /// Null if the job is not paused, or if an apply or a restore paused it.
    pub pause: Option<Arc<PauseRecord>>,
    pub next_scheduled_at: Option<Timestamp>,
    pub next_at: Option<Timestamp>,
    /// The finished launch with the latest scheduled time.
    pub last_launch: Option<LaunchName>,
    pub last_state: Option<RunState>,
    pub last_finished_at: Option<Timestamp>,
    pub last_reason: Option<String>,
    /// A backfill or a rerun counts only if it is for the job's latest time.
    pub last_success_at: Option<Timestamp>,
    pub overdue_since: Option<Timestamp>,
    /// The `source` with which the job was applied.
    pub source: Option<String>,
    #[serde(flatten)]
    pub metadata: Metadata,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Definition")]
pub struct JobDefinition {
    #[serde(flatten)]
    pub job: JobSummary,
    pub on_message: Option<String>,
    /// The job's parameters and their default values.
    pub params: RunParameters,
    /// The parameters that declare more than a default.
    #[serde(default)]
    pub param_specs: Vec<ParamSpec>,
    pub graph: Vec<TaskDefinition>,
    pub upcoming: Vec<PlannedLaunch>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskDefinition {
    pub task: TaskName,
    pub run: String,
    pub needs: Vec<TaskName>,
    pub after: Vec<String>,
    pub pool: Option<PoolName>,
    pub group: Option<String>,
    /// Null if the job's `priority` applies.
    pub priority: Option<i32>,
    /// The task's own values, without those of its job.
    #[serde(flatten)]
    pub metadata: Metadata,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Why")]
pub struct JobExplanationResponse {
    pub job: JobName,
    pub launch: Option<LaunchName>,
    pub wait_reason: Option<WaitReason>,
    pub reason: String,
    /// The `text` of each element of `remedies`, joined by semicolons.
    pub remedy: Option<String>,
    #[serde(default)]
    pub remedies: Vec<crate::RemedyResponse>,
    /// The first 20 causes outside the run that block its tasks.
    #[serde(default)]
    pub blockers: Vec<crate::Blocker>,
    /// The number of such causes, including those that `blockers` omits.
    #[serde(default)]
    pub blocker_count: usize,
    /// The chain from the run that this run awaits to the root cause, which is last. Of a chain of more than 20, the first 19 and the last.
    #[serde(default)]
    pub causes: Vec<crate::CauseResponse>,
    /// The length of the whole chain.
    #[serde(default)]
    pub cause_count: usize,
    /// The first 20 tasks of the latest try that have ended without succeeding, failures first.
    #[serde(default)]
    pub unsuccessful_tasks: Vec<crate::TaskOutcome>,
    #[serde(default)]
    pub unsuccessful_task_count: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SelectionBody {
    pub jobs: Vec<JobName>,
    pub team: Option<Team>,
    pub all: bool,
    pub restored: bool,
    /// The reason for a pause. A resume accepts none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Changed")]
pub struct ChangeCountResponse {
    pub changed: usize,
}
