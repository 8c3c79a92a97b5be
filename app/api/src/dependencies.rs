//! The query strings and responses of `/dependencies`.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{JobDependencyRow, JobName, RunState, TaskName, Team, keywords};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DependencyParams {
    /// Selects the dependencies upstream and downstream of this job.
    pub job: Option<JobName>,
    /// The maximum distance from `job`, where 1 selects its direct dependencies and dependents. It is unlimited by default.
    pub depth: Option<NonZeroUsize>,
    /// Selects the dependencies in which either job belongs to this team.
    pub team: Option<Team>,
    /// Whitespace-separated terms, all of which must occur in the name of one of the two jobs. Case-insensitive.
    #[serde(default)]
    pub search: String,
}

keywords! {
    pub enum DependencySortColumn {
        Job,
        UpstreamJob,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "job_dependencies")]
pub struct DependencyResponse {
    pub job: JobName,
    pub team: Team,
    pub task: TaskName,
    pub upstream_job: JobName,
    pub upstream_team: Team,
    pub upstream_task: Option<TaskName>,
    pub latest: bool,
    pub timeout_seconds: Option<f64>,
}

impl From<JobDependencyRow> for DependencyResponse {
    fn from(JobDependencyRow { job, task, upstream }: JobDependencyRow) -> Self {
        Self {
            team: Team::from_job(&job),
            job,
            task,
            upstream_team: Team::from_job(&upstream.job),
            upstream_job: upstream.job,
            upstream_task: upstream.task,
            latest: upstream.latest,
            timeout_seconds: upstream.timeout.map(|timeout| timeout.as_secs_f64()),
        }
    }
}

/// A part of the selected graph that is small enough to draw: the jobs nearest to `job`, or else the first connected components.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobGraph {
    pub jobs: Vec<JobGraphNode>,
    /// The number of selected jobs, including those that `jobs` omits.
    pub job_count: usize,
    /// The number of selected pairs of a job and an upstream job, including those that `jobs` omits.
    pub edge_count: usize,
    /// The teams that the caller cannot read, and whose jobs depend on a selected job.
    pub other_dependent_teams: Vec<Team>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobGraphNode {
    pub job: JobName,
    pub upstream_jobs: Vec<JobName>,
    /// The number of the job's direct upstream and downstream edges that the graph omits.
    pub omitted_edge_count: usize,
    /// Null if the caller cannot read the job's team.
    pub status: Option<JobGraphStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobGraphStatus {
    /// The state of the finished run with the latest scheduled time.
    pub last_state: Option<RunState>,
    pub has_open_run: bool,
    pub paused: bool,
}
