//! The changes of a pool that history records.

use crate::{PoolName, Team, Timestamp, keywords};

keywords! {
    pub enum PoolEventKind {
        Added,
        Changed,
        Removed,
        Paused,
        Resumed,
        BreakerOpened,
        BreakerRamping,
        BreakerClosed,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolEventRow {
    pub at: Timestamp,
    pub pool: PoolName,
    pub kind: PoolEventKind,
    /// The team whose own breaker changed. An event without a team is visible to every team.
    pub team: Option<Team>,
    pub reason: Option<String>,
}

impl PoolEventRow {
    /// The value of the column `team` for an event of the whole pool.
    pub const ALL_TEAMS: &str = "*";

    pub fn get_team_label(&self) -> &str {
        self.team.as_ref().map_or(Self::ALL_TEAMS, Team::as_str)
    }
}
