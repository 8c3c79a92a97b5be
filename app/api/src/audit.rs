//! The query string and the response of `/audit`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{AuditRow, Team, Timestamp, keywords};

use crate::RowTimestamp;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditParams {
    pub actor: Option<String>,
    pub action: Option<String>,
    /// A job name also selects the job's launches.
    pub target: Option<String>,
    pub team: Option<Team>,
    /// Whitespace-separated terms, each of which must occur in `actor`, `action`, `target` or `detail`. Case-insensitive.
    #[serde(default)]
    pub search: String,
    /// The inclusive start of the time range.
    pub from: Option<Timestamp>,
    /// The exclusive end of the time range.
    pub to: Option<Timestamp>,
}

keywords! {
    pub enum AuditSortColumn {
        At,
        Actor,
        Action,
        Target,
        Team,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "audit")]
pub struct AuditResponse {
    pub at: RowTimestamp,
    pub actor: String,
    pub action: String,
    pub target: String,
    pub detail: Option<String>,
    pub team: Option<Team>,
}

impl From<AuditRow> for AuditResponse {
    fn from(AuditRow { at, actor, action, target, detail, team }: AuditRow) -> Self {
        Self { at: RowTimestamp(at), actor: actor.to_string(), action, target, detail, team }
    }
}
