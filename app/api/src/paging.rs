//! The query parameters that select one page of a list.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The response header with the number of rows that match a list's filters, on all pages.
pub const TOTAL_COUNT_HEADER: &str = "x-total-count";

/// `Column` is an enum of the columns by which the list can be sorted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PageParams<Column> {
    /// The number of rows to skip.
    pub offset: Option<usize>,
    /// The maximum number of rows to return. The X-Total-Count header contains the number of rows on all pages.
    pub limit: Option<usize>,
    /// The column to sort by.
    pub sort: Option<Column>,
    /// Reverses the order of `sort`.
    pub descending: Option<bool>,
}

impl<Column> PageParams<Column> {
    pub const PARAMETER_NAMES: [&str; 4] = ["offset", "limit", "sort", "descending"];

    pub fn from_limit(limit: Option<usize>) -> Self {
        Self { offset: None, limit, sort: None, descending: None }
    }
}

/// The query string with which a client requests a page of a list.
#[derive(Clone, Debug, Serialize)]
pub struct PagedQuery<Filter, Column> {
    #[serde(flatten)]
    pub filter: Filter,
    #[serde(flatten)]
    pub page: PageParams<Column>,
}
