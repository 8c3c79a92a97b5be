//! The query string and the response of `/rerun/preview`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_operations::PreviewedRun;

use crate::RemedyResponse;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RerunPreviewParams {
    /// The number of runs to omit from the start of `runs`.
    pub offset: usize,
    /// The maximum length of `runs`.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RerunPreviewResponse {
    /// Pass this as the `expected_digest` of `/rerun`, to rerun exactly the runs and tasks of all pages of this preview.
    pub digest: String,
    /// The number of runs, on all pages.
    pub run_count: usize,
    /// The number of tasks that run again, on all pages.
    pub task_count: usize,
    /// In order of scheduled time.
    pub runs: Vec<PreviewedRun>,
    /// What the rerun leaves out, with one element for each remedy.
    pub exclusions: Vec<ExclusionGroup>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExclusionGroup {
    /// The cause of every exclusion that has `remedy`.
    pub causes: Vec<String>,
    pub remedy: Option<RemedyResponse>,
}
