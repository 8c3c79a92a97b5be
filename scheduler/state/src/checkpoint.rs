//! Chooses the entries at which every replica flushes its history, and those at which it also takes
//! a snapshot. A snapshot always follows a flush, so it contains no history rows.

use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::{FlushPoint, Timestamp};

/// Bounds the number of history rows buffered in memory.
const FLUSH_ROW_COUNT: usize = 100_000;
const FLUSH_INTERVAL: Duration = Duration::from_secs(60);

/// Bounds the data loss if all servers' disks fail, provided that an archive is configured.
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(300);

/// Lets the log grow to about the size of a snapshot, which balances the cost of the log against the cost of snapshots.
/// A staged edit counts as a job, because a snapshot contains it too.
const SNAPSHOT_LOG_BYTES: usize = 8 * 1024 * 1024;
const SNAPSHOT_LOG_BYTES_PER_JOB: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpoint {
    pub flush_point: FlushPoint,
    pub includes_snapshot: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct CheckpointTracker {
    #[n(0)]
    last_flush_point: FlushPoint,
    #[n(1)]
    row_count: usize,
    #[n(2)]
    first_row_at: Option<Timestamp>,
    #[n(3)]
    log_bytes: usize,
    #[n(4)]
    first_change_at: Option<Timestamp>,
    #[n(5)]
    is_snapshot_requested: bool,
}

impl CheckpointTracker {
    pub fn request_snapshot(&mut self) {
        self.is_snapshot_requested = true;
    }

    pub fn get_due_time(&self) -> Option<Timestamp> {
        let flush_due_at = self.first_row_at.map(|at| at + FLUSH_INTERVAL);
        flush_due_at.into_iter().chain(self.first_change_at.map(|at| at + SNAPSHOT_INTERVAL)).min()
    }

    pub fn record_entry(
        &mut self,
        at: Timestamp,
        has_commands: bool,
        entry_bytes: usize,
        row_count: usize,
        job_count: usize,
    ) -> Option<Checkpoint> {
        // Taking the minimum prevents a backward clock step from delaying a checkpoint.
        let update_first_time = |first_time: Option<Timestamp>, has_occurred: bool| {
            first_time.map(|first_time| first_time.min(at)).or(has_occurred.then_some(at))
        };
        self.first_row_at = update_first_time(self.first_row_at, row_count > 0);
        self.first_change_at = update_first_time(self.first_change_at, has_commands);
        self.row_count += row_count;
        self.log_bytes += entry_bytes;

        let is_older_than = |first_time: Option<Timestamp>, max_age| {
            first_time.is_some_and(|first_time| at.get_duration_since(first_time) >= max_age)
        };
        let includes_snapshot = self.is_snapshot_requested
            || is_older_than(self.first_change_at, SNAPSHOT_INTERVAL)
            || self.log_bytes >= SNAPSHOT_LOG_BYTES + SNAPSHOT_LOG_BYTES_PER_JOB * job_count;
        if !includes_snapshot
            && self.row_count < FLUSH_ROW_COUNT
            && !is_older_than(self.first_row_at, FLUSH_INTERVAL)
        {
            return None;
        }
        let flush_point = self.create_flush_point(at);
        if includes_snapshot {
            *self = Self { last_flush_point: flush_point, ..Self::default() };
        }
        Some(Checkpoint { flush_point, includes_snapshot })
    }

    pub fn create_flush_point(&mut self, at: Timestamp) -> FlushPoint {
        self.last_flush_point =
            FlushPoint((self.last_flush_point.0 + 1).max(at.as_micros().unsigned_abs() / 1_000));
        (self.row_count, self.first_row_at) = (0, None);
        self.last_flush_point
    }
}

impl super::ReplicatedState {
    /// Creates a flush point without a log entry, for the history rows that a restore produces.
    pub fn create_flush_point(&mut self, at: Timestamp) -> FlushPoint {
        self.checkpoints.create_flush_point(at)
    }
}
