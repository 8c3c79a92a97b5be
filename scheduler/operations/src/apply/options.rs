use std::sync::Arc;

use stagger_model::Team;
use stagger_timetable::DefinitionSource;

#[derive(Clone, Debug)]
pub struct ApplyOptions {
    pub origin: DefinitionSource,
    pub dry_run: bool,
    /// If true, new jobs are created in the paused state.
    pub paused: bool,
    /// If set, changes to the pools of other teams are rejected.
    pub team: Option<Team>,
    /// If set, every definition in the files gets this source. If not, an existing definition keeps its source.
    pub source: Option<Arc<String>>,
    /// Removes the definitions of `team` and `source` that are absent from the files. Without either, it removes those that
    /// `stagger up` loaded.
    pub prune: bool,
    /// Text to record in the `audit` table.
    pub note: Option<String>,
}
