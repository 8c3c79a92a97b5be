//! Describes one pool: the attempts that use it, and the conditions that limit it.

mod conditions;
mod load;

pub use conditions::{AffectedTeams, BreakerDetails, PoolCondition, PoolExplanation};
pub use load::{PoolAttempt, PoolExplainer, TeamPoolLoad, TeamPoolShare};
