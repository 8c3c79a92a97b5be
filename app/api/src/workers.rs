//! The query string and the body of `/workers`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{WorkerLabels, keywords};

keywords! {
    pub enum WorkerState {
        /// The worker's session has expired without a drain.
        Dead,
        /// The worker has missed several heartbeats.
        Unresponsive,
        Connected,
    }
}

keywords! {
    pub enum WorkerColumn {
        Worker,
        State,
        Running,
        Waiting,
        SilentSeconds,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListWorkersParams {
    /// Whitespace-separated terms, each of which must occur in the name or in a label's `KEY=VALUE`. Case-insensitive.
    pub search: Option<String>,
    pub state: Option<WorkerState>,
    /// Also lists dead workers, which are otherwise listed only if `state` is `dead`.
    pub include_dead: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Worker")]
pub struct WorkerResponse {
    pub worker: String,
    pub state: WorkerState,
    pub labels: WorkerLabels,
    /// The service accounts under which the worker runs Kubernetes Jobs, each as `NAMESPACE/NAME`.
    pub kubernetes: Vec<String>,
    pub slots: u32,
    pub running: usize,
    /// The number of ready attempts that the worker is eligible to lease.
    pub waiting: u64,
    pub silent_seconds: u64,
    /// The newest format version that the worker supports.
    pub format_version: u8,
}
