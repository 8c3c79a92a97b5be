//! The bodies of `/tokens`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{Grant, JobName, Role, Team, TeamRole, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Token")]
pub struct TokenSummary {
    #[serde(flatten)]
    pub grant: Grant,
    pub created_at: Timestamp,
    pub state: TokenState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum TokenState {
    Valid,
    /// Derived from `STAGGER_PREVIOUS_TOKEN`, and valid until that is removed.
    Rotating,
    Expired,
    /// Derived from a token that the server no longer has.
    Invalid,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "CreateBody")]
pub struct CreateTokenBody {
    /// The token name, which has the same syntax as a job name.
    pub name: JobName,
    /// Required unless `grants` is set.
    pub role: Option<Role>,
    /// The team to which `role` is limited.
    pub team: Option<Team>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<TeamRole>,
    /// If omitted, the token does not expire.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Created")]
pub struct CreateTokenResponse {
    pub token: String,
    /// One for each grant whose team has no job, pool or other token.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}
