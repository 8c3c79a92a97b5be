//! A compact set of scheduled times.

use minicbor::{Decode, Encode};
use stagger_model::Timestamp;

/// Limits the number of ranges; the oldest range is evicted. Each gap is a failed or skipped time that was never rerun.
const MAX_RANGES: usize = 1_000;

/// A sorted set of half-open time ranges `(start, end]`. The intervals of consecutive runs are merged, so an uninterrupted
/// series of successful runs is one range.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct TimeRangeSet(#[n(0)] Vec<(Timestamp, Timestamp)>);

impl TimeRangeSet {
    pub fn insert_range(&mut self, start: Timestamp, end: Timestamp) {
        let adjacent_indexes = self.0.partition_point(|range| range.1 < start)
            ..self.0.partition_point(|range| range.0 <= end);
        let merged_range = self.0[adjacent_indexes.clone()]
            .iter()
            .fold((start, end), |merged, range| (merged.0.min(range.0), merged.1.max(range.1)));
        self.0.splice(adjacent_indexes, [merged_range]);
        self.0.drain(..self.0.len().saturating_sub(MAX_RANGES));
    }

    pub fn remove_range(&mut self, start: Timestamp, end: Timestamp) {
        let overlapping_indexes = self.0.partition_point(|range| range.1 <= start)
            ..self.0.partition_point(|range| range.0 < end);
        if let Some((first, last)) = self
            .0
            .get(overlapping_indexes.clone())
            .and_then(|ranges| ranges.first().zip(ranges.last()))
        {
            let remainders = [(first.0, start), (end, last.1)];
            self.0.splice(
                overlapping_indexes,
                remainders.into_iter().filter(|(start, end)| start < end),
            );
        }
    }

    pub fn get_start_time(&self) -> Option<Timestamp> {
        self.0.first().map(|&(start, _)| start)
    }

    /// Returns the last time in the set that is not after `until`.
    pub fn find_last_time(&self, until: Timestamp) -> Option<Timestamp> {
        let &(_, end) = self.0[..self.0.partition_point(|range| range.0 < until)].last()?;
        Some(end.min(until))
    }

    /// Returns whether the set contains any time from `first` to `last`, inclusive.
    pub fn has_time_between(&self, first: Timestamp, last: Timestamp) -> bool {
        let range = self.0.get(self.0.partition_point(|range| range.1 < first));
        range.is_some_and(|&(start, _)| start < last)
    }

    /// Returns the first whole second of the set that is at or after `time`.
    pub fn find_first_time(&self, time: Timestamp) -> Option<Timestamp> {
        let &(start, _) = self.0.get(self.0.partition_point(|range| range.1 < time))?;
        Some(time.max(start + std::time::Duration::from_secs(1)))
    }

    /// Returns the end of the range that contains `time`.
    pub fn find_range_end(&self, time: Timestamp) -> Option<Timestamp> {
        let &(start, end) = self.0.get(self.0.partition_point(|range| range.1 < time))?;
        (start < time).then_some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evicts_oldest_range_only_above_limit() {
        let mut ranges = TimeRangeSet::default();
        for index in 0..=MAX_RANGES as i64 {
            let [start, end] = [2 * index, 2 * index + 1].map(Timestamp::from_seconds);
            ranges.insert_range(start, end);
            let expected_start = if index < MAX_RANGES as i64 { 0 } else { 2 };
            assert_eq!(ranges.get_start_time(), Some(Timestamp::from_seconds(expected_start)));
        }
    }

    #[test]
    fn matches_boolean_array_model() {
        let (mut rng, to_timestamp) =
            (fastrand::Rng::with_seed(1), |second| Timestamp::from_seconds(second as i64));
        let (mut ranges, mut expected) = (TimeRangeSet::default(), [false; 42]);
        for _ in 0..5_000 {
            let (start, is_insert) = (rng.usize(..35), rng.bool());
            let end = start + rng.usize(1..6);
            expected[start + 1..=end].fill(is_insert);
            if is_insert {
                ranges.insert_range(to_timestamp(start), to_timestamp(end))
            } else {
                ranges.remove_range(to_timestamp(start), to_timestamp(end))
            }
            for second in 0..expected.len() {
                let expected_end =
                    (second..).take_while(|&later_second| expected[later_second]).last();
                assert_eq!(
                    ranges.find_range_end(to_timestamp(second)),
                    expected_end.map(to_timestamp)
                );
                assert_eq!(
                    ranges.find_last_time(to_timestamp(second)),
                    (0..=second)
                        .rfind(|&earlier_second| expected[earlier_second])
                        .map(to_timestamp)
                );
                assert_eq!(
                    ranges.has_time_between(to_timestamp(second / 2), to_timestamp(second)),
                    expected[second / 2..=second].contains(&true)
                );
            }
        }
    }
}
