//! The request of each operation, which is also its HTTP request body.

use std::collections::BTreeSet;

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_engine::OperatorVerdict;
use stagger_jobfile::SourceFile;
use stagger_model::{
    JobName, LaunchName, PoolName, RunParameters, RunState, TaskName, Team, Timestamp, keywords,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ApplyBody")]
pub struct ApplyRequest {
    pub files: Vec<SourceFile>,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub paused: bool,
    pub team: Option<Team>,
    #[serde(default)]
    pub prune: bool,
    /// The origin of the files, such as a repository. `prune` removes only the jobs and pools that have the same source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Text to record in the `audit` table, such as a commit hash.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "BackfillBody")]
pub struct BackfillRequest {
    pub from: String,
    pub to: String,
    #[serde(default)]
    pub missing: bool,
    /// Run scheduled times even if the history that could record their success has expired or is lost.
    #[serde(default)]
    pub allow_incomplete_history: bool,
    pub parallel: Option<u32>,
    /// Run only these tasks, and the tasks that they need and that have not succeeded.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub tasks: BTreeSet<TaskName>,
    /// Also run the descendants of `tasks`, and backfill the times of other jobs that wait for these runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub downstream: bool,
    /// The `digest` of a dry run. The request is rejected unless it selects exactly the times of that dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_digest: Option<String>,
    #[serde(default)]
    pub params: RunParameters,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RebalanceBody")]
pub struct RebalanceRequest {
    #[serde(rename = "aim")]
    pub mode: Option<RebalanceMode>,
    pub team: Option<Team>,
    #[serde(default)]
    pub dry_run: bool,
}

impl RebalanceRequest {
    pub fn get_mode(&self) -> RebalanceMode {
        self.mode.unwrap_or(RebalanceMode::Balance)
    }
}

keywords! {
    pub enum RebalanceMode as "Aim" {
        Balance,
        /// Reverts the latest rebalance.
        Undo,
        /// Restores the hashed offsets.
        Reset,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Wanted")]
pub struct RerunRequest {
    pub launch: Option<LaunchName>,
    pub job: Option<JobName>,
    /// Select only runs of this team.
    pub team: Option<Team>,
    /// Select only runs with this `STAGGER_DATE`.
    #[schemars(with = "Option<String>")]
    pub date: Option<Date>,
    /// Select only runs with this `STAGGER_DATE` or a later one.
    #[schemars(with = "Option<String>")]
    pub from: Option<Date>,
    /// Select only runs with this `STAGGER_DATE` or an earlier one.
    #[schemars(with = "Option<String>")]
    pub to: Option<Date>,
    /// Select only these runs. Unlike `launch`, this excludes a run that a backfill has replaced.
    pub launches: Option<BTreeSet<LaunchName>>,
    pub state: Option<RunState>,
    pub pool: Option<PoolName>,
    /// Select only runs that finished at or after this time.
    pub since: Option<Timestamp>,
    pub all: bool,
    pub task: Option<TaskName>,
    /// Like `task`, for several tasks.
    pub tasks: Option<BTreeSet<TaskName>>,
    /// With one task, rerun only this item of it.
    pub item: Option<String>,
    /// Replaces parameters of the selected runs. Downstream runs keep theirs.
    pub params: RunParameters,
    /// With `task` or `tasks`, rerun no task that succeeded or was skipped. Rerun only the items of a task that did not succeed,
    /// unless a task that it needs runs again.
    pub skip_succeeded: bool,
    /// With `task` or `tasks`, also rerun the tasks of the same run that need them. `downstream` implies this.
    pub descendants: bool,
    pub downstream: bool,
    /// Record a successful try without running any task.
    pub mark_succeeded: bool,
    pub dry_run: bool,
    /// The `digest` of a preview. The request is rejected unless it reruns exactly the tries and tasks of that preview.
    pub expected_digest: Option<String>,
}

impl RerunRequest {
    /// Returns `false` if the request would select all runs of a job, a team or the cluster.
    pub fn has_run_selector(&self) -> bool {
        let has_time = self.date.or(self.from).or(self.to).is_some()
            || self.since.is_some()
            || self.launches.is_some();
        let has_owner = self.job.is_some() || self.team.is_some();
        self.launch.is_some() || self.state.is_some() || (has_owner && has_time)
    }

    /// Returns `task` or `tasks`, or `None` if the request applies to whole runs.
    pub(crate) fn get_named_tasks(&self) -> Option<BTreeSet<&TaskName>> {
        let tasks = self.tasks.as_ref().map(BTreeSet::from_iter);
        tasks.or_else(|| Some([self.task.as_ref()?].into()))
    }

    pub(crate) fn includes_date(&self, date: Date) -> bool {
        self.from.is_none_or(|from| from <= date) && self.to.is_none_or(|to| date <= to)
    }

    pub(crate) fn includes_launch(&self, launch: &LaunchName) -> bool {
        launch.job.is_in_team(self.team.as_ref())
            && self.launches.as_ref().is_none_or(|launches| launches.contains(launch))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ResolveBody")]
pub struct ResolveRequest {
    pub verdict: OperatorVerdict,
    pub task: Option<TaskName>,
    pub item: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "TriggerBody")]
pub struct TriggerRequest {
    #[serde(default)]
    pub params: RunParameters,
}
