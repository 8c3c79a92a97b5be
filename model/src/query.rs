use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{TeamScope, keywords};

keywords! {
    pub enum ResultFormat {
        /// One array of objects.
        Json,
        Csv,
        /// The Arrow IPC stream format.
        Arrow,
        Parquet,
        /// One JSON array per line: first the columns, then each row's values as strings or null.
        Cells,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SqlQuery {
    pub sql: String,
    /// The values of `$1`, `$2` and so on.
    pub parameters: Vec<String>,
    /// Every table is filtered to the rows of these teams.
    pub scope: TeamScope,
    pub format: ResultFormat,
    /// The maximum number of rows in the result.
    pub max_rows: Option<usize>,
}

/// Describes a table or a view.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct TableDescription {
    pub name: &'static str,
    #[serde(rename = "about")]
    pub description: &'static str,
    pub columns: Vec<ColumnDescription>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ColumnDescription {
    pub name: &'static str,
    /// `text`, `timestamp`, `bigint`, `double` or `boolean`.
    #[serde(rename = "type")]
    pub kind: &'static str,
    #[serde(rename = "about")]
    pub description: &'static str,
}
