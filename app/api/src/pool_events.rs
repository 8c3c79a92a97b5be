//! The parameters and the response of `/pools/POOL/events`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{PoolEventKind, PoolEventRow, PoolName, keywords};

use crate::RowTimestamp;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PoolEventParams {}

keywords! {
    pub enum PoolEventColumn {
        At,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "pool_events")]
pub struct PoolEventResponse {
    pub at: RowTimestamp,
    pub pool: PoolName,
    pub kind: PoolEventKind,
    pub team: String,
    pub reason: Option<String>,
}

impl From<PoolEventRow> for PoolEventResponse {
    fn from(row: PoolEventRow) -> Self {
        let team = row.get_team_label().into();
        Self { at: RowTimestamp(row.at), pool: row.pool, kind: row.kind, team, reason: row.reason }
    }
}
