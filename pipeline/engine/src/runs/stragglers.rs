//! Determines when an item is slow enough for a speculative attempt.

use std::time::Duration;

use super::run::OpenRun;

/// An item is a straggler once its duration reaches this multiple of the mean duration of the task's successful attempts.
const STRAGGLER_FACTOR: u32 = 3;
/// Below this duration, variation is noise and a speculative attempt would save no time.
const MIN_STRAGGLER_THRESHOLD: Duration = Duration::from_secs(2);

impl OpenRun {
    /// Returns the duration after which an item is a straggler, or `None` until all items have started and half have succeeded.
    pub fn get_straggler_threshold(&self, task: u32) -> Option<Duration> {
        let (progress, definition) = (self.get_progress(task), self.get_task(task));
        let (total_duration, success_count) = progress.success_statistics;
        let is_at_tail = progress.next_item >= progress.count_items()
            && progress.succeeded_count
                >= progress.count_items().saturating_sub(progress.skipped_count).div_ceil(2);
        let is_eligible = definition.process.idempotent
            && definition.poll.is_none()
            && self.get_cancel_reason(task).is_none();
        (is_eligible && is_at_tail && success_count > 0).then(|| {
            (total_duration / success_count)
                .saturating_mul(STRAGGLER_FACTOR)
                .max(MIN_STRAGGLER_THRESHOLD)
        })
    }
}
