//! One job's unresolved failures, as ranges of scheduled times. Replicas evaluate no schedule, so each change states the
//! scheduled time that precedes it.

use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::{FailureOutcome, LaunchSuffix, Reason, Timestamp};

/// The shortest interval between scheduled times.
pub(super) const TIME_STEP: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct FailureRange {
    /// The scheduled time before `first`.
    #[n(0)]
    pub(super) previous_time: Timestamp,
    /// Only a lower bound, `previous_time + TIME_STEP`, once the preceding times have been resolved.
    #[n(1)]
    pub first: Timestamp,
    #[n(2)]
    pub last: Timestamp,
    /// The suffix of the launch at `first`.
    #[n(3)]
    pub suffix: Option<LaunchSuffix>,
    /// `None` once a part of the range has been resolved.
    #[n(4)]
    pub(super) time_count: Option<u64>,
    #[n(5)]
    pub outcome: FailureOutcome,
    #[n(6)]
    pub(super) reason: Option<Reason>,
    #[n(7)]
    pub failed_at: Timestamp,
}

impl FailureRange {
    fn append_range(&mut self, later: Self) {
        self.last = self.last.max(later.last);
        self.time_count = self.time_count.zip(later.time_count).map(|(left, right)| left + right);
        if later.failed_at >= self.failed_at {
            (self.reason, self.failed_at) = (later.reason, later.failed_at);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct JobFailures {
    /// Sorted and disjoint.
    #[n(0)]
    scheduled: Vec<FailureRange>,
    /// Sorted by `first` and `suffix`. Each is one run, unless it is merged.
    #[n(1)]
    triggered: Vec<FailureRange>,
}

impl JobFailures {
    pub fn iter_ranges(&self) -> impl Iterator<Item = &FailureRange> {
        self.scheduled.iter().chain(&self.triggered)
    }

    pub fn count_ranges(&self) -> usize {
        self.scheduled.len() + self.triggered.len()
    }

    /// Adds the times of `range`, and joins it to each adjacent range that has the same outcome.
    pub fn insert_scheduled_range(&mut self, range: FailureRange) {
        let index = self.scheduled.partition_point(|other| other.last < range.first);
        if let Some(other) = self.scheduled.get_mut(index).filter(|other| other.first <= range.last)
        {
            // A listed time has failed again.
            if other.time_count == Some(1) && other.first == range.first {
                *other = range;
            } else {
                (other.first, other.last) =
                    (other.first.min(range.first), other.last.max(range.last));
                (other.reason, other.failed_at) = (range.reason, range.failed_at);
            }
            return;
        }
        self.scheduled.insert(index, range);
        for index in [index + 1, index] {
            if let Some([left, right]) = self.scheduled.get(index.saturating_sub(1)..=index)
                && left.last == right.previous_time
                && left.outcome == right.outcome
            {
                let right = self.scheduled.remove(index);
                self.scheduled[index - 1].append_range(right);
            }
        }
    }

    /// Removes the times after `previous_time` up to `last`. Returns the number of ranges that had any.
    pub fn remove_scheduled_times(&mut self, previous_time: Timestamp, last: Timestamp) -> usize {
        let start = self.scheduled.partition_point(|range| range.last <= previous_time);
        let count = self.scheduled[start..].partition_point(|range| range.first <= last);
        let overlapping = &self.scheduled[start..start + count];
        let head = overlapping.first().filter(|range| range.first <= previous_time);
        let head = head.map(|range| FailureRange {
            last: previous_time,
            time_count: None,
            ..range.clone()
        });
        let tail = overlapping.last().filter(|range| range.last > last).map(|range| FailureRange {
            previous_time: last,
            first: last + TIME_STEP,
            suffix: None,
            time_count: None,
            ..range.clone()
        });
        self.scheduled.splice(start..start + count, head.into_iter().chain(tail));
        count
    }

    pub fn insert_triggered_run(&mut self, run: FailureRange) {
        let get_key = |range: &FailureRange| (range.first, range.suffix);
        match self.triggered.binary_search_by_key(&get_key(&run), get_key) {
            Ok(index) if self.triggered[index].outcome == FailureOutcome::Merged => {}
            Ok(index) => self.triggered[index] = run,
            Err(index) => self.triggered.insert(index, run),
        }
    }

    /// Removes the entry whose first run has `suffix`, and returns it. A merged entry requires `includes_merged`.
    pub fn remove_triggered_run(
        &mut self,
        suffix: Option<LaunchSuffix>,
        includes_merged: bool,
    ) -> Option<FailureRange> {
        let index = self.triggered.iter().position(|range| {
            range.suffix == suffix && (includes_merged || range.outcome != FailureOutcome::Merged)
        })?;
        Some(self.triggered.remove(index))
    }

    /// Merges the oldest ranges until at most `max_count` scheduled and `max_count` triggered ones remain.
    pub fn merge_oldest_ranges(&mut self, max_count: usize) {
        for ranges in [&mut self.scheduled, &mut self.triggered] {
            while ranges.len() > max_count.max(1) {
                let second = ranges.remove(1);
                ranges[0].append_range(second);
                ranges[0].outcome = FailureOutcome::Merged;
            }
            ranges.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME_COUNT: usize = 24;

    /// Returns the time at `index` of an irregular schedule.
    fn get_time(index: usize) -> Timestamp {
        Timestamp::from_seconds((index * (index + 1) / 2) as i64)
    }

    fn create_range(index: usize, outcome: FailureOutcome) -> FailureRange {
        let (previous_time, time) = (get_time(index - 1), get_time(index));
        FailureRange {
            previous_time,
            first: time,
            last: time,
            suffix: None,
            time_count: Some(1),
            outcome,
            reason: None,
            failed_at: time,
        }
    }

    #[test]
    fn lists_exactly_unresolved_times_and_loses_none_at_limit() {
        let mut rng = fastrand::Rng::with_seed(1);
        for max_count in [TIME_COUNT, 3] {
            let (mut failures, mut expected) = (JobFailures::default(), [false; TIME_COUNT]);
            for _ in 0..3_000 {
                let index = rng.usize(1..TIME_COUNT);
                expected[index] = rng.u8(..3) > 0;
                if expected[index] {
                    let outcome = FailureOutcome::ALL[rng.usize(..2)];
                    failures.insert_scheduled_range(create_range(index, outcome));
                } else {
                    failures.remove_scheduled_times(get_time(index - 1), get_time(index));
                }
                failures.merge_oldest_ranges(max_count);
                assert!(failures.count_ranges() <= max_count);
                assert!(failures.scheduled.is_sorted_by(|left, right| left.last < right.first));
                let mut listed_count = 0;
                for range in failures.iter_ranges() {
                    let contains_index =
                        |&index: &usize| (range.first..=range.last).contains(&get_time(index));
                    let indexes = Vec::from_iter((1..TIME_COUNT).filter(contains_index));
                    let failed_count = indexes.iter().filter(|&&index| expected[index]).count();
                    listed_count += failed_count;
                    if range.outcome != FailureOutcome::Merged {
                        assert!(failed_count > 0 && failed_count == indexes.len(), "{range:?}");
                        assert!(range.time_count.is_none_or(|count| count == failed_count as u64));
                    }
                }
                assert_eq!(listed_count, expected.iter().filter(|&&has_failed| has_failed).count());
            }
        }
    }

    #[test]
    fn stores_month_of_failures_at_every_minute_as_one_range() {
        let mut failures = JobFailures::default();
        for index in 1..=31 * 24 * 60 {
            failures.insert_scheduled_range(create_range(index, FailureOutcome::Failed));
        }
        let counts = Vec::from_iter(failures.iter_ranges().map(|range| range.time_count));
        assert_eq!(counts, [Some(44_640)]);
    }
}
