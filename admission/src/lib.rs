//! Limits on a server's connections, permits and memory, shared fairly between teams.

mod connections;
mod quota;
mod semaphore;

use std::sync::Arc;

use stagger_model::{Grant, Team};

pub use connections::{ConnectionLimiter, ConnectionSlot, EvictionGuard};
pub use quota::{FairQuota, QuotaPermit};
pub use semaphore::{FairPermit, FairSemaphore};

/// The unit of fairness. All tokens of a team share one tenant, so more tokens give a team no larger share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tenant {
    Team(Team),
    /// The name of a token that has no grant for a specific team.
    Token(Arc<str>),
}

impl Tenant {
    /// A token of several teams is charged to the team for which it has the highest role.
    pub fn from_grant(grant: &Grant) -> Self {
        let team = grant.iter_team_roles().find_map(|team_role| team_role.team);
        team.map_or_else(|| Self::Token(grant.name.clone()), Self::Team)
    }

    /// Returns the tenant of `team`, or that of the root token for `None`.
    pub fn from_team(team: Option<Team>) -> Self {
        Self::from_grant(&Grant { team, ..Grant::create_root_grant() })
    }
}

#[cfg(test)]
fn create_tenant(team: &str) -> Tenant {
    Tenant::Team(team.parse().unwrap())
}
