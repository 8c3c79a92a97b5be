//! The requests and the response of `/mute`, `/unmute` and `/mutes`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{JobName, Mute, PoolName, Team, keywords};

use crate::RowTimestamp;

/// Set one of `job`, `team` and `pool`, or `pool` and `team`. `pool` alone applies to the token's team, or to every team.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UnmuteBody {
    pub job: Option<JobName>,
    pub team: Option<Team>,
    pub pool: Option<PoolName>,
}

/// Set one of `job`, `team` and `pool`, or `pool` and `team`. `pool` alone applies to the token's team, or to every team.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MuteBody {
    pub job: Option<JobName>,
    pub team: Option<Team>,
    pub pool: Option<PoolName>,
    /// At most 30 days.
    pub duration_seconds: u64,
    /// At most 1,000 bytes.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListMutesParams {
    /// Selects the mutes of this job, of its team, and of its tasks' pools.
    pub job: Option<JobName>,
    /// Selects the mutes that apply to this team.
    pub team: Option<Team>,
    pub pool: Option<PoolName>,
}

keywords! {
    pub enum MuteColumn {
        ExpiresAt,
        Target,
        MutedBy,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "mutes")]
pub struct MuteResponse {
    pub job: Option<JobName>,
    pub pool: Option<PoolName>,
    pub team: Option<Team>,
    pub muted_by: String,
    pub muted_at: RowTimestamp,
    pub expires_at: RowTimestamp,
    pub note: Option<String>,
}

impl From<&Mute> for MuteResponse {
    fn from(Mute { target, muted_at, expires_at, muted_by, note }: &Mute) -> Self {
        Self {
            job: target.get_job().cloned(),
            pool: target.get_pool().cloned(),
            team: target.get_team(),
            muted_by: muted_by.to_string(),
            muted_at: RowTimestamp(*muted_at),
            expires_at: RowTimestamp(*expires_at),
            note: note.clone(),
        }
    }
}
