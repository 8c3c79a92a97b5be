//! The causes in the responses of `/why`, and the query string of `/impact`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{JobName, LaunchName, RunState, Team, keywords};
use stagger_operations::Cause;

use crate::RemedyResponse;

/// An awaited run, or an awaited time that has no run. Of a team that the caller cannot read, it has only the name and the state.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Cause")]
pub struct CauseResponse {
    pub job: JobName,
    pub team: Team,
    pub launch: Option<LaunchName>,
    pub state: Option<RunState>,
    pub reason: String,
    pub owner: Option<String>,
    /// Empty except for the root cause.
    pub remedies: Vec<RemedyResponse>,
}

impl From<Cause> for CauseResponse {
    fn from(Cause { job, launch, state, reason, owner, remedies }: Cause) -> Self {
        let remedies = remedies.into_iter().map(Into::into).collect();
        Self { team: Team::from_job(&job), job, launch, state, reason, owner, remedies }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ImpactParams {
    /// Selects only the blocked runs.
    pub blocked: bool,
    /// Whitespace-separated terms, each of which must occur in `job` or `owner`. Case-insensitive.
    pub search: String,
}

keywords! {
    pub enum ImpactColumn {
        /// Blocked runs with a deadline, other blocked runs, and then the other jobs.
        DeadlineAt,
        Job,
        Depth,
    }
}
