//! Orders each team's ready attempts in one pool: by priority, and then by fair share between jobs.
//!
//! Only the first attempt of each subqueue has a `QueueEntry`, so a change in a job's slot usage updates one entry per
//! subqueue of that job, regardless of the queue length.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use stagger_model::work::AttemptKey;
use stagger_model::{JobName, Team};

use super::queue_heads::{QueueEntry, QueueHeads};
use super::queue_key::QueueKey;
use crate::indexing::{MAX_ATTEMPT_KEY, MIN_ATTEMPT_KEY, adjust_count, set_membership};
use crate::worker_matching::WorkerRequirements;

/// `None` is never stored as the queue key. It is the lower bound of range queries.
type ReadyAttemptKey = (JobName, Option<Arc<QueueKey>>, AttemptKey);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PoolQueue {
    pub slots_in_use: u32,
    slots_by_job: OrdMap<JobName, u32>,
    slots_by_team: OrdMap<Team, u32>,
    /// The queue sequence number and the slot count of each ready attempt.
    ready: OrdMap<ReadyAttemptKey, (u64, u32)>,
    entries: OrdMap<Arc<WorkerRequirements>, OrdSet<QueueEntry>>,
}

impl PoolQueue {
    /// Inserts the ready attempt `key` if `is_present` is true, and removes it otherwise.
    pub fn update_ready_attempt(
        &mut self,
        queue_key: &Arc<QueueKey>,
        key: AttemptKey,
        (queue_sequence, slots): (u64, u32),
        is_present: bool,
        heads: &mut QueueHeads,
    ) {
        let job = &queue_key.job;
        self.update_job_entries(job, false, heads);
        let ready_key = (job.clone(), Some(queue_key.clone()), key);
        if is_present {
            self.ready.insert(ready_key, (queue_sequence, slots));
        } else {
            self.ready.remove(&ready_key);
        }
        self.update_job_entries(job, true, heads);
    }

    /// Adds the `slots` of a leased attempt to the usage counts if `is_present` is true, and subtracts them otherwise.
    pub fn update_slots_in_use(
        &mut self,
        queue_key: &QueueKey,
        slots: u32,
        is_present: bool,
        heads: &mut QueueHeads,
    ) {
        let job = &queue_key.job;
        self.update_job_entries(job, false, heads);
        adjust_count(&mut self.slots_by_job, job, slots, is_present);
        adjust_count(&mut self.slots_by_team, &queue_key.requirements.team, slots, is_present);
        self.slots_in_use = if is_present {
            self.slots_in_use.saturating_add(slots)
        } else {
            self.slots_in_use.saturating_sub(slots)
        };
        self.update_job_entries(job, true, heads);
    }

    fn update_job_entries(&mut self, job: &JobName, is_present: bool, heads: &mut QueueHeads) {
        let job_slots_in_use = self.slots_by_job.get(job).copied().unwrap_or(0);
        let mut previous_queue_key = None;
        while let Some((queue_key, key, queue_sequence, slots)) =
            self.find_first_attempt_in_next_subqueue(job, previous_queue_key)
        {
            let entry = QueueEntry {
                priority: queue_key.priority,
                job_slots_in_use,
                queue_sequence,
                key,
                slots,
                worker_slots: queue_key.requirements.worker_slots,
            };
            let entries = self.entries.entry(queue_key.requirements.clone()).or_default();
            let previous_head = entries.get_min().copied();
            set_membership(entries, entry, is_present);
            if entries.get_min() != previous_head.as_ref() {
                heads.replace_head(&queue_key, previous_head, entries.get_min().copied());
            }
            if entries.is_empty() {
                self.entries.remove(&queue_key.requirements);
            }
            previous_queue_key = Some(queue_key);
        }
    }

    /// Returns the first attempt in the subqueue of `job` that follows `queue_key`.
    fn find_first_attempt_in_next_subqueue(
        &self,
        job: &JobName,
        queue_key: Option<Arc<QueueKey>>,
    ) -> Option<(Arc<QueueKey>, AttemptKey, u64, u32)> {
        let ((entry_job, queue_key, key), &(queue_sequence, slots)) = self
            .ready
            .range((Excluded((job.clone(), queue_key, MAX_ATTEMPT_KEY)), Unbounded))
            .next()?;
        Some((queue_key.clone().filter(|_| entry_job == job)?, *key, queue_sequence, slots))
    }

    pub fn find_first_attempt_in_subqueue(&self, queue_key: &Arc<QueueKey>) -> Option<AttemptKey> {
        self.list_subqueue_attempts(queue_key).next()
    }

    pub fn list_subqueue_attempts(
        &self,
        queue_key: &Arc<QueueKey>,
    ) -> impl Iterator<Item = AttemptKey> {
        let start = (queue_key.job.clone(), Some(queue_key.clone()), MIN_ATTEMPT_KEY);
        self.ready.range(start..).map_while(move |((_, entry_queue_key, key), _)| {
            (entry_queue_key.as_ref() == Some(queue_key)).then_some(*key)
        })
    }

    pub fn count_ready_attempts(&self) -> usize {
        self.ready.len()
    }

    pub fn has_ready_attempts(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.ready.is_empty() && self.slots_by_job.is_empty()
    }

    /// Lists the entries for each set of worker requirements. No set is empty.
    pub fn list_entry_groups(
        &self,
    ) -> impl Iterator<Item = (&WorkerRequirements, &OrdSet<QueueEntry>)> {
        self.entries.iter().map(|(requirements, entries)| (&**requirements, entries))
    }

    pub fn get_team_slots(&self, team: &Team) -> u32 {
        self.slots_by_team.get(team).copied().unwrap_or(0)
    }

    /// Returns whether `slots` more slots of `team` fit `team_limit`. A team with no slots in use may exceed it with one task.
    pub fn has_team_capacity(&self, team: &Team, slots: u32, team_limit: Option<u32>) -> bool {
        team_limit.is_none_or(|team_limit| match self.get_team_slots(team) {
            0 => true,
            slots_in_use => slots_in_use.saturating_add(slots) <= team_limit,
        })
    }

    pub fn find_team_with_most_slots(&self) -> Option<(&Team, u32)> {
        self.slots_by_team
            .iter()
            .map(|(team, &slots)| (team, slots))
            .max_by_key(|&(_, slots)| slots)
    }

    pub fn list_ready_attempts(&self) -> impl Iterator<Item = (&QueueKey, AttemptKey)> {
        self.ready.keys().filter_map(|(_, queue_key, key)| Some((queue_key.as_deref()?, *key)))
    }

    /// Lists the queue key of each ready attempt.
    pub fn list_ready_queue_keys(&self) -> impl Iterator<Item = &QueueKey> {
        self.ready.keys().filter_map(|(_, queue_key, _)| queue_key.as_deref())
    }
}
