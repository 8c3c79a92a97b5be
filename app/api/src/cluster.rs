//! The bodies of `/status` and `/cluster`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{Timestamp, keywords};

pub type ServerId = u16;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct StatusParams {
    /// Omits the `problems` that `/attention` lists, such as open breakers, dead workers and blocked runs.
    #[serde(default)]
    pub omit_attention: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Status")]
pub struct ClusterStatus {
    pub version: String,
    /// The newest format version that the cluster may write. It rises once every server supports a newer one.
    pub cluster_version: u8,
    pub server: ServerId,
    /// If null, `servers` is the responding server's own view, and the workers are unknown, so their counts are 0.
    pub leader: Option<ServerId>,
    pub servers: Vec<ServerStatus>,
    pub workers: usize,
    /// The number of connected workers, by the newest format version that they support.
    pub workers_by_format_version: BTreeMap<u8, usize>,
    pub slots: u32,
    pub jobs: usize,
    /// The number of jobs whose latest run failed.
    pub failing: usize,
    pub queued: usize,
    pub running: usize,
    pub unknown: usize,
    pub history: HistoryStatus,
    /// Descriptions of conditions that require operator action.
    pub problems: Vec<String>,
}

/// Statistics of the history files on the responding server.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "History")]
pub struct HistoryStatus {
    pub bytes: u64,
    pub files: usize,
    pub since: Option<Timestamp>,
    /// Rows up to this time may have been deleted by the retention policy.
    pub expired_through: Option<Timestamp>,
    pub max_bytes: u64,
    pub max_age_seconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Server")]
pub struct ServerStatus {
    pub id: ServerId,
    pub address: String,
    #[schemars(with = "String")]
    pub role: ServerRole,
    pub reachable: bool,
    pub entries_behind: Option<u64>,
    /// The newest format version that the server supports, or null if it has not responded to the leader.
    pub format_version: Option<u8>,
    /// The index of the last log entry in the server's snapshot.
    pub snapshot_index: Option<u64>,
    /// The hash of the state in that snapshot. Servers with equal `snapshot_index` must have equal hashes.
    pub state_digest: Option<String>,
}

keywords! {
    pub enum ServerRole {
        Leader,
        Follower,
        /// Replicates the log, but does not vote.
        Learner,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "AddBody")]
pub struct AddServerBody {
    pub id: ServerId,
    pub address: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ReplaceBody")]
pub struct ReplaceServerBody {
    pub address: String,
}
