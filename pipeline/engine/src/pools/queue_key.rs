//! Partitions the ready attempts of a pool into subqueues.

use std::cmp::Reverse;
use std::sync::Arc;

use minicbor::{Decode, Encode};
use stagger_model::{JobName, PoolName, format};

use super::retry_budget::BudgetScope;
use crate::worker_matching::WorkerRequirements;

/// The scheduling class of a run. An earlier variant is scheduled first, regardless of the job's `priority`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum PriorityClass {
    #[n(0)]
    Current,
    #[n(1)]
    Catchup,
    #[n(2)]
    Backfill,
}

/// A sort key. The smallest value is scheduled first.
pub(crate) type QueuePriority = (PriorityClass, Reverse<i32>);

/// The properties shared by the attempts of one subqueue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct QueueKey {
    #[n(0)]
    pub job: JobName,
    #[cbor(n(1), with = "format::foreign")]
    pub priority: QueuePriority,
    #[n(2)]
    pub pool: Option<PoolName>,
    #[cbor(n(3), with = "format::foreign")]
    pub requirements: Arc<WorkerRequirements>,
}

impl QueueKey {
    pub fn get_budget_scope(&self) -> BudgetScope {
        match &self.pool {
            Some(pool) => BudgetScope::PoolTeam(pool.clone(), self.requirements.team.clone()),
            None => BudgetScope::Job(self.job.clone()),
        }
    }
}
