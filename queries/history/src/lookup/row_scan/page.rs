//! Reads one page of a selection, and counts the rows on all of its pages.
//!
//! The web UI polls its lists. History files never change, so each batch is counted once for each filter.

use std::hash::Hash;
use std::sync::LazyLock;

use foldhash::HashMap;
use parking_lot::Mutex;
use stagger_model::RunRow;
use xxhash_rust::xxh3::Xxh3Default;

use super::sorted::RowOrder;
use super::{RowScan, RowSelection};
use crate::decode::DecodeRow;
use crate::scan::{BatchRef, Result, ScanSource};

/// About 9 MB, which covers a dozen filters that each read every batch of 30 million rows.
const MAX_CACHED_COUNTS: usize = 200_000;

/// The number of matching rows, by the hash of a filter and a stored batch.
static MATCH_COUNTS: LazyLock<Mutex<HashMap<u128, usize>>> = LazyLock::new(Mutex::default);

pub(in crate::lookup) fn compute_hash(value: impl Hash) -> u128 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest128()
}

#[derive(Clone, Copy, Debug)]
pub struct PageQuery {
    pub offset: usize,
    pub limit: usize,
    pub is_descending: bool,
}

impl PageQuery {
    /// The maximum number of rows between a page and the nearer end of its list. Their sort keys take about 15 MB.
    pub const MAX_SKIPPED_ROWS: usize = 100_000;

    /// Selects the same rows from the nearer end of the list, so that the last page costs as little as the first.
    fn index_from_nearer_end(self, total_count: usize) -> Option<Self> {
        let preceding_count = self.offset.min(total_count);
        let limit = self.limit.min(total_count - preceding_count);
        let following_count = total_count - preceding_count - limit;
        let offset = preceding_count.min(following_count);
        let is_descending = self.is_descending != (following_count < preceding_count);
        (offset <= Self::MAX_SKIPPED_ROWS).then_some(Self { offset, limit, is_descending })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CountedPage<R> {
    /// `None` if the page is more than [`PageQuery::MAX_SKIPPED_ROWS`] rows from both ends of the list.
    pub rows: Option<Vec<R>>,
    pub total_count: usize,
}

impl<'a, R: DecodeRow> RowScan<'a, R> {
    /// Sorts by `time_column`, which is never null, and then by launch name and try.
    /// `filter_key` must differ between any two selections that have different conditions.
    pub fn read_counted_page(
        source: &dyn ScanSource,
        selection: RowSelection<'a>,
        filter_key: impl Hash,
        time_column: &'static str,
        page: PageQuery,
    ) -> Result<CountedPage<R>> {
        let (tie_columns, has_tries) = (R::TIE_COLUMNS, R::TABLE == RunRow::TABLE);
        let order =
            RowOrder { time_column, tie_columns, has_tries, is_descending: page.is_descending };
        let mut scan =
            Self::open_scan(source, selection, &order.list_columns(), Some(time_column))?;
        let total_count = scan.retain_matching_batches(filter_key)?;

        let Some(nearer_page) = page.index_from_nearer_end(total_count) else {
            return Ok(CountedPage { rows: None, total_count });
        };
        let PageQuery { offset, limit, is_descending } = nearer_page;
        let positions =
            scan.find_first_positions(RowOrder { is_descending, ..order }, offset + limit)?;
        let mut rows = scan.read_rows_at_positions(positions.into_iter().skip(offset))?;
        if is_descending != page.is_descending {
            rows.reverse();
        }
        Ok(CountedPage { rows: Some(rows), total_count })
    }

    /// Opens a scan of only the batches that have a matching row. `filter_key` is as in [`Self::read_counted_page`].
    pub fn open_sparse_scan(
        source: &dyn ScanSource,
        selection: RowSelection<'a>,
        filter_key: impl Hash,
    ) -> Result<Self> {
        let mut scan = Self::open_scan(source, selection, &[], None)?;
        scan.retain_matching_batches(filter_key)?;
        Ok(scan)
    }

    /// Returns a hash that determines the rows of the scan's stored batches.
    pub fn hash_stored_batches(&self) -> u128 {
        let batches = self.batches.scanner.batches.iter();
        compute_hash(Vec::from_iter(batches.filter_map(BatchRef::get_stored_identity)))
    }

    /// Returns the matching rows of the batches that satisfy `is_selected`.
    pub fn read_batches(&mut self, is_selected: impl Fn(&BatchRef) -> bool) -> Result<Vec<R>> {
        let batches = &self.batches;
        let mut indices = Vec::from_iter(0..batches.scanner.batches.len());
        indices.retain(|&index| is_selected(&batches.scanner.batches[index]));
        let rows =
            self.threads.map_items(&indices, |&index, cache| batches.read_matches(index, cache))?;
        Ok(rows.into_iter().flatten().collect())
    }

    /// Removes the batches that have no matching row, and returns the number of matching rows.
    fn retain_matching_batches(&mut self, filter_key: impl Hash) -> Result<usize> {
        let (scanner, selection) = (&self.batches.scanner, &self.batches.selection);
        let filter_hash = compute_hash(filter_key);
        let input_hashes = match &selection.hash_input {
            Some(hash) => scanner.read_time_ranges("scheduled_at")?.iter().map(hash).collect(),
            None => vec![0; scanner.batches.len()],
        };
        let cache_keys = scanner.batches.iter().zip(input_hashes).map(|(batch, input_hash)| {
            Some(compute_hash((filter_hash, input_hash, batch.get_stored_identity()?)))
        });
        let cache_keys = Vec::from_iter(cache_keys);

        let mut counts: Vec<_> = {
            let cached_counts = MATCH_COUNTS.lock();
            cache_keys.iter().map(|&key| cached_counts.get(&key?).copied()).collect()
        };
        let uncounted_indices = Vec::from_iter((0..counts.len()).filter(|&i| counts[i].is_none()));
        let filter_columns = &self.batches.key_columns[..selection.list_columns().len()];
        let new_counts = self.threads.map_items(&uncounted_indices, |&index, cache| {
            let batch =
                scanner.read_stored_batch(&scanner.batches[index], filter_columns, cache)?;
            Ok(selection.list_matching_rows(&batch).len())
        })?;

        let mut cached_counts = MATCH_COUNTS.lock();
        if cached_counts.len() + new_counts.len() > MAX_CACHED_COUNTS {
            cached_counts.clear();
        }
        for (index, count) in uncounted_indices.into_iter().zip(new_counts) {
            counts[index] = Some(count);
            cached_counts.extend(cache_keys[index].map(|key| (key, count)));
        }
        drop(cached_counts);

        let mut batch_counts = counts.iter();
        self.batches.scanner.batches.retain(|_| batch_counts.next() != Some(&Some(0)));
        Ok(counts.into_iter().flatten().sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_distance_from_nearer_end() {
        let offsets = [100_000, 100_001, 899_989, 899_990, 999_995].map(|offset| {
            let page = PageQuery { offset, limit: 10, is_descending: false };
            page.index_from_nearer_end(1_000_000).map(|page| page.offset)
        });
        assert_eq!(offsets, [Some(100_000), None, None, Some(100_000), Some(0)]);
    }
}
