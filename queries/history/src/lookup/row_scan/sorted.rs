//! Finds the first rows in the order of a time column, and reads only the batches that can contain them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter;

use stagger_model::Timestamp;

use super::{MatchingRows, RowPosition, RowScan, split_into_scan_ranges};
use crate::decode::{DecodeRow, LaunchNameFormatter};
use crate::scan::{BatchRef, Result};

/// Orders rows by `time_column`, which is never null, then by the text of `launch`, and then by `try` if `has_tries` is true.
#[derive(Clone, Copy)]
pub(super) struct RowOrder {
    pub time_column: &'static str,
    /// See [`DecodeRow::TIE_COLUMNS`].
    pub tie_columns: Option<&'static [&'static str]>,
    pub has_tries: bool,
    pub is_descending: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum DirectedKey<K> {
    Ascending(K),
    Descending(Reverse<K>),
}

impl RowOrder {
    pub fn list_columns(self) -> Vec<&'static str> {
        let tie_columns = self.tie_columns.unwrap_or(&["launch"]).iter().copied();
        let columns = iter::once(self.time_column).chain(tie_columns);
        columns.chain(self.has_tries.then_some("try")).collect()
    }

    fn apply_direction<K>(self, key: K) -> DirectedKey<K> {
        if self.is_descending {
            DirectedKey::Descending(Reverse(key))
        } else {
            DirectedKey::Ascending(key)
        }
    }

    /// Returns a time that no row of `batch` precedes in this order.
    fn get_first_time(self, batch: &BatchRef) -> i64 {
        let (min, max) = batch.statistics.get_time_range().into_inner();
        if self.is_descending { max } else { min }
    }
}

impl<R: DecodeRow> RowScan<'_, R> {
    /// Returns the positions of the first `limit` matching rows. The scan must have statistics for `order.time_column`.
    pub(super) fn find_first_positions(
        &mut self,
        order: RowOrder,
        limit: usize,
    ) -> Result<Vec<RowPosition>> {
        let batches = &mut self.batches.scanner.batches;
        batches.sort_by_key(|batch| order.apply_direction(order.get_first_time(batch)));
        let first_times = Vec::from_iter(batches.iter().map(|batch| order.get_first_time(batch)));

        let mut first_rows = FirstRowHeap { order, limit, keys: BinaryHeap::new() };
        for round in split_into_scan_ranges(first_times.len()) {
            let candidate_count = first_times[round.clone()]
                .partition_point(|&time| first_rows.may_accept_time(time));
            if candidate_count == 0 {
                break;
            }
            for matches in self.find_matches(round.start..round.start + candidate_count)? {
                first_rows.add_rows(&matches)?;
            }
        }
        Ok(first_rows.keys.into_sorted_vec().into_iter().map(|(_, position)| position).collect())
    }
}

/// A time in microseconds, a launch name and a try number.
type SortKey<Name> = (i64, Name, Option<u32>);

/// The first `limit` rows among those that were added.
struct FirstRowHeap {
    order: RowOrder,
    limit: usize,
    keys: BinaryHeap<(DirectedKey<SortKey<String>>, RowPosition)>,
}

impl FirstRowHeap {
    /// Returns the key that a row must precede, or `None` while there are fewer than `limit` rows.
    fn get_threshold(&self) -> Option<SortKey<&str>> {
        let (DirectedKey::Ascending(key) | DirectedKey::Descending(Reverse(key)), _) =
            self.keys.peek().filter(|_| self.keys.len() >= self.limit)?;
        Some((key.0, &key.1, key.2))
    }

    /// Returns whether a row at `time` can be a result. `time` may equal the threshold time, because the launch name breaks ties.
    fn may_accept_time(&self, time: i64) -> bool {
        let is_in_range = |(last_time, ..): SortKey<&str>| {
            self.order.apply_direction(time) <= self.order.apply_direction(last_time)
        };
        self.limit > 0 && self.get_threshold().is_none_or(is_in_range)
    }

    fn add_rows(&mut self, matches: &MatchingRows) -> Result<()> {
        let (order, mut formatter) = (self.order, LaunchNameFormatter::default());
        let mut rows = matches.iter_rows();
        // Later rows tend to have later times, so this order rejects most rows before their names are formatted.
        for (row, position) in
            iter::from_fn(|| if order.is_descending { rows.next_back() } else { rows.next() })
        {
            let time = row.get_value::<Timestamp>(order.time_column)?.as_micros();
            if !self.may_accept_time(time) {
                continue;
            }
            let tie_text = order.tie_columns.map(|columns| {
                let texts = columns.iter().map(|column| row.find_text(column).unwrap_or_default());
                Vec::from_iter(texts).join("\0")
            });
            let launch = match &tie_text {
                Some(text) => text.as_str(),
                None => row.format_launch(&mut formatter),
            };
            let try_number = if order.has_tries { row.find_value("try") } else { None };
            let key = order.apply_direction((time, launch, try_number));
            if self.get_threshold().is_none_or(|last_key| key < order.apply_direction(last_key)) {
                self.keys
                    .push((order.apply_direction((time, launch.into(), try_number)), position));
                if self.keys.len() > self.limit {
                    self.keys.pop();
                }
            }
        }
        Ok(())
    }
}
