//! The bodies of `/sql`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::ResultFormat;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueryBody {
    pub query: String,
    #[serde(default)]
    pub parameters: Vec<String>,
    pub format: Option<ResultFormat>,
    /// The maximum number of rows to return.
    pub limit: Option<usize>,
}

/// An element of the first line of a result in the format `cells`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CellsColumn {
    pub name: String,
    pub is_number: bool,
}
