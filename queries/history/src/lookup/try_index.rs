//! Indexes tries by scheduled time and job.

use std::hash::Hash;
use std::iter;
use std::ops::RangeInclusive;

use foldhash::HashSet;
use stagger_model::{Timestamp, TryRecord};
use xxhash_rust::xxh3::Xxh3Default;

pub(super) struct TryIndex {
    /// In order of `get_key`.
    tries: Vec<TryRecord>,
    /// Element `i` is the wrapping sum of the hashes of the first `i` tries.
    hash_sums: Vec<u64>,
    /// The earliest `queued_at` of a backfill's try.
    pub first_backfill_at: Option<Timestamp>,
}

fn get_key(record: &TryRecord) -> (Timestamp, &str) {
    (record.launch.scheduled_at, record.launch.job.as_str())
}

impl TryIndex {
    pub fn from_tries(mut tries: Vec<TryRecord>) -> Self {
        // The index may be cached, so all tries of a job share the memory of its name.
        let mut jobs = HashSet::default();
        for job in tries.iter_mut().map(|record| &mut record.launch.job) {
            match jobs.get(job) {
                Some(shared_job) => job.clone_from(shared_job),
                None => _ = jobs.insert(job.clone()),
            }
        }
        tries.sort_unstable_by(|left, right| get_key(left).cmp(&get_key(right)));
        tries.shrink_to_fit();

        let mut hasher = Xxh3Default::new();
        let hash_sums = tries.iter().scan(0_u64, |sum, record| {
            hasher.reset();
            record.hash(&mut hasher);
            *sum = sum.wrapping_add(hasher.digest());
            Some(*sum)
        });
        let hash_sums = iter::once(0).chain(hash_sums).collect();
        let backfills = tries.iter().filter(|record| record.launch.get_backfill_number().is_some());
        let first_backfill_at = backfills.map(|record| record.queued_at).min();
        Self { tries, hash_sums, first_backfill_at }
    }

    pub fn count_tries(&self) -> usize {
        self.tries.len()
    }

    pub fn get_last_scheduled_time(&self) -> Option<Timestamp> {
        self.tries.last().map(|record| record.launch.scheduled_at)
    }

    pub fn get_tries(&self, scheduled_at: Timestamp, job: &str) -> &[TryRecord] {
        let key = (scheduled_at, job);
        let tries = &self.tries[self.tries.partition_point(|record| get_key(record) < key)..];
        &tries[..tries.iter().take_while(|record| get_key(record) == key).count()]
    }

    /// Returns the wrapping sum of the hashes of the tries whose scheduled time, in microseconds, is in `times`.
    pub fn hash_tries(&self, times: &RangeInclusive<i64>) -> u64 {
        let get_time = |record: &TryRecord| record.launch.scheduled_at.as_micros();
        let start = self.tries.partition_point(|record| get_time(record) < *times.start());
        let end = self.tries.partition_point(|record| get_time(record) <= *times.end());
        self.hash_sums[end].wrapping_sub(self.hash_sums[start])
    }
}
