//! The response of `/rebalance/preview`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::keywords;
use stagger_timetable::forecast::OffsetMove;

keywords! {
    pub enum OffsetMoveColumn {
        Job,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RebalancePreview {
    /// The number of jobs that would move.
    pub move_count: usize,
    /// The number of those jobs that match `search`, on all pages.
    pub match_count: usize,
    /// One page of the matching moves, sorted by job.
    pub moves: Vec<OffsetMove>,
    /// The launch count of the busiest minute of the next 7 days, without the moves.
    pub peak_before: i64,
    pub peak_after: i64,
}
