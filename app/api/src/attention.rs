//! The query string and the bodies of `/attention`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{LaunchName, PoolName, Team, Timestamp, keywords};
use stagger_operations::AttentionKind;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AttentionFilter {
    pub kind: Option<AttentionKind>,
    /// Whitespace-separated terms, all of which must occur in `name`, or all in `pool`. Case-insensitive.
    #[serde(default)]
    pub search: String,
}

keywords! {
    pub enum AttentionColumn {
        /// The most severe kind first, and the newest first within a kind. This is the default.
        Kind,
        Name,
        Since,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AttentionItem")]
pub struct AttentionItemResponse {
    pub kind: AttentionKind,
    /// The name of the worker for `dead_worker`, of the pool for `open_breaker`, and otherwise of the job.
    pub name: String,
    /// The team of the job, or the one team for which the breaker is open.
    pub team: Option<Team>,
    /// The run that is blocked or has failed.
    pub launch: Option<LaunchName>,
    /// The pool that is paused, or whose breaker is open.
    pub pool: Option<PoolName>,
    /// For `blocked`, the failed or cancelled run that `launch` waits for, unless its history has expired.
    pub upstream_launch: Option<LaunchName>,
    pub upstream_team: Option<Team>,
    pub reason: Option<String>,
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AttentionTotal {
    pub kind: AttentionKind,
    pub count: usize,
}
