//! Indexes the first entries of all queues by team.

use std::sync::Arc;

use imbl::OrdMap;
use stagger_model::work::AttemptKey;
use stagger_model::{PoolName, Team};

use super::queue_key::{PriorityClass, QueueKey, QueuePriority};
use crate::worker_matching::WorkerRequirements;

/// The first attempt of one subqueue. Within a team, the smallest entry is scheduled first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueEntry {
    pub priority: QueuePriority,
    /// The number of the pool's slots that the attempt's job currently uses.
    pub job_slots_in_use: u32,
    pub queue_sequence: u64,
    pub key: AttemptKey,
    pub slots: u32,
    pub worker_slots: u32,
}

impl QueueEntry {
    pub fn get_priority_class(&self) -> PriorityClass {
        self.priority.0
    }
}

type TeamHeads = OrdMap<QueueEntry, (Option<PoolName>, Arc<WorkerRequirements>)>;

/// The first entry for each pool and each set of worker requirements.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct QueueHeads(OrdMap<Team, TeamHeads>);

impl QueueHeads {
    /// Replaces the head for the pool and the requirements of `queue_key`.
    pub fn replace_head(
        &mut self,
        queue_key: &QueueKey,
        old_head: Option<QueueEntry>,
        new_head: Option<QueueEntry>,
    ) {
        let QueueKey { pool, requirements, .. } = queue_key;
        let heads = self.0.entry(requirements.team.clone()).or_default();
        old_head.and_then(|head| heads.remove(&head));
        heads.extend(new_head.map(|head| (head, (pool.clone(), requirements.clone()))));
        if heads.is_empty() {
            self.0.remove(&requirements.team);
        }
    }

    /// Lists the teams that have a ready attempt.
    pub fn list_teams(&self) -> impl Iterator<Item = (&Team, &TeamHeads)> {
        self.0.iter()
    }
}
