//! Limits how many attempts start, and orders the waiting attempts. This module references an attempt only by its keys and slots.

mod blocked_periods;
mod breaker;
mod pool;
mod queue;
mod queue_heads;
mod queue_key;
mod retry_budget;
mod selection;
mod store;
mod team_breakers;
mod team_shares;

pub(crate) use breaker::{CircuitBreaker, OUTCOME_TTL};
pub(crate) use pool::ResourcePool;
pub(crate) use queue::PoolQueue;
pub(crate) use queue_heads::{QueueEntry, QueueHeads};
pub(crate) use queue_key::QueueKey;
pub(crate) use retry_budget::{BudgetScope, RetryPermit};
pub(crate) use selection::PoolAttemptSelector;
pub(crate) use store::PoolStore;
pub(crate) use team_breakers::LeaseOutcome;

pub use queue_key::PriorityClass;
