//! Reads the rows of a selection in two phases. Phase 1 reads the filter and sort columns (`key_columns`). Phase 2 reads
//! the result columns (`row_columns`), only from the batches that contain a result row.

mod page;
mod sorted;

use std::collections::BinaryHeap;
use std::marker::PhantomData;
use std::ops::Range;

use arrow::array::RecordBatch;

pub(super) use self::page::compute_hash;
pub use self::page::{CountedPage, PageQuery};
use self::sorted::RowOrder;
use super::selection::RowSelection;
use crate::decode::{DecodeRow, StoredRow};
use crate::scan::{DictionaryCache, Result, ScanSource, TableScanRequest, TableScanner};
use crate::tables::{TABLES, get_table_index};

/// Limits the reader threads, because lookups share the server's CPU cores with the scheduler.
const MAX_THREADS: usize = 4;
/// Below this batch count, starting a thread and loading its dictionaries takes longer than reading the batches.
const MIN_BATCHES_PER_THREAD: usize = 4;
/// Bounds the number of batches in memory, and the number that are read unnecessarily when a scan stops early.
const MAX_BATCHES_PER_ROUND: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RowPosition {
    batch_index: usize,
    row_index: usize,
}

/// The filter and sort columns of one batch, and the indices of its matching rows.
struct MatchingRows {
    batch_index: usize,
    batch: RecordBatch,
    row_indices: Vec<usize>,
}

impl MatchingRows {
    fn iter_rows(&self) -> impl DoubleEndedIterator<Item = (StoredRow<'_>, RowPosition)> {
        self.row_indices.iter().map(|&row_index| {
            let position = RowPosition { batch_index: self.batch_index, row_index };
            (StoredRow { batch: &self.batch, index: row_index }, position)
        })
    }
}

/// Reads batches on up to `MAX_THREADS` threads, each of which retains its `DictionaryCache` between calls.
struct ParallelBatchReader(Vec<DictionaryCache>);

impl ParallelBatchReader {
    fn new() -> Self {
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        Self((0..core_count.min(MAX_THREADS)).map(|_| DictionaryCache::default()).collect())
    }

    /// Returns the results of `read` in the order of `items`.
    fn map_items<I: Sync, T: Send>(
        &mut self,
        items: &[I],
        read: impl Fn(&I, &mut DictionaryCache) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let read_chunk = |(chunk, cache): (&[I], &mut DictionaryCache)| -> Result<Vec<T>> {
            chunk.iter().map(|item| read(item, cache)).collect()
        };
        let chunk_length = items.len().div_ceil(self.0.len()).max(MIN_BATCHES_PER_THREAD);
        let mut chunks = items.chunks(chunk_length).zip(&mut self.0);
        let Some(first_chunk) = chunks.next() else { return Ok(Vec::new()) };
        std::thread::scope(|scope| {
            let threads: Vec<_> = chunks.map(|chunk| scope.spawn(|| read_chunk(chunk))).collect();
            let mut results = read_chunk(first_chunk)?;
            for thread in threads {
                results.extend(thread.join().expect("a batch reader thread panicked")?);
            }
            Ok(results)
        })
    }
}

/// The batches that may contain rows of a selection, and the columns that each phase reads from them.
struct SelectedBatches<'a> {
    scanner: TableScanner,
    selection: RowSelection<'a>,
    /// The filter and sort columns, which `find_matches` reads.
    key_columns: Vec<usize>,
    /// The result columns, which `decode_rows` reads.
    row_columns: Vec<usize>,
}

impl SelectedBatches<'_> {
    fn find_matches(
        &self,
        batch_index: usize,
        cache: &mut DictionaryCache,
    ) -> Result<MatchingRows> {
        let batch = self.scanner.read_stored_batch(
            &self.scanner.batches[batch_index],
            &self.key_columns,
            cache,
        )?;
        Ok(MatchingRows {
            batch_index,
            row_indices: self.selection.list_matching_rows(&batch),
            batch,
        })
    }

    fn read_matches<R: DecodeRow>(
        &self,
        batch_index: usize,
        cache: &mut DictionaryCache,
    ) -> Result<Vec<R>> {
        let row_indices = self.find_matches(batch_index, cache)?.row_indices;
        self.decode_rows(batch_index, row_indices.into_iter(), cache)
    }

    fn decode_rows<R: DecodeRow>(
        &self,
        batch_index: usize,
        row_indices: impl ExactSizeIterator<Item = usize>,
        cache: &mut DictionaryCache,
    ) -> Result<Vec<R>> {
        if row_indices.len() == 0 {
            return Ok(Vec::new());
        }
        let batch = self.scanner.read_stored_batch(
            &self.scanner.batches[batch_index],
            &self.row_columns,
            cache,
        )?;
        R::decode_rows(&batch, row_indices)
    }
}

/// A scan of the table of `R`.
pub(super) struct RowScan<'a, R> {
    batches: SelectedBatches<'a>,
    threads: ParallelBatchReader,
    row_type: PhantomData<R>,
}

impl<'a, R: DecodeRow> RowScan<'a, R> {
    /// Yields the matching rows in storage order. It reads batches as the iterator advances.
    pub fn stream_rows(
        source: &dyn ScanSource,
        selection: RowSelection<'a>,
    ) -> Result<impl Iterator<Item = Result<R>> + use<'a, R>> {
        let statistics_column = selection.scheduled_times.is_some().then_some("scheduled_at");
        let mut scan = Self::open_scan(source, selection, &[], statistics_column)?;
        if let Some(times) = &scan.batches.selection.scheduled_times {
            scan.batches.scanner.batches.retain(|batch| {
                let (first, last) = batch.statistics.get_time_range().into_inner();
                times.range(first..).next().is_some_and(|&time| time <= last)
            });
        }
        let Self { batches, mut threads, .. } = scan;
        let rounds = split_into_scan_ranges(batches.scanner.batches.len()).map(move |round| {
            threads.map_items(&Vec::from_iter(round), |&batch_index, cache| {
                batches.read_matches::<R>(batch_index, cache)
            })
        });
        Ok(rounds.flat_map(|round| {
            let (rows, error) =
                round.map_or_else(|error| (Vec::new(), Some(error)), |rows| (rows, None));
            rows.into_iter().flatten().map(Ok).chain(error.map(Err))
        }))
    }

    /// Returns the matching rows whose ranks are in `page`, in ascending order of `get_key`, which may read only `sort_columns`.
    pub fn read_page<K: Ord>(
        source: &dyn ScanSource,
        selection: RowSelection<'a>,
        sort_columns: &[&'static str],
        get_key: impl Fn(StoredRow) -> K,
        page: Range<usize>,
    ) -> Result<Vec<R>> {
        let mut batches =
            Self::read_page_in_batches(source, selection, sort_columns, get_key, page, usize::MAX)?;
        batches.next().unwrap_or(Ok(Vec::new()))
    }

    /// Like [`Self::read_page`], but decodes `batch_rows` rows at a time.
    pub fn read_page_in_batches<K: Ord>(
        source: &dyn ScanSource,
        selection: RowSelection<'a>,
        sort_columns: &[&'static str],
        get_key: impl Fn(StoredRow) -> K,
        page: Range<usize>,
        batch_rows: usize,
    ) -> Result<RowBatches<'a, R>> {
        let mut scan = Self::open_scan(source, selection, sort_columns, None)?;
        let mut smallest_keys = BinaryHeap::new();
        for round in split_into_scan_ranges(scan.batches.scanner.batches.len()) {
            for (row, position) in
                scan.find_matches(round)?.iter().flat_map(MatchingRows::iter_rows)
            {
                smallest_keys.push((get_key(row), position));
                if smallest_keys.len() > page.end {
                    smallest_keys.pop();
                }
            }
        }
        let keys = smallest_keys.into_sorted_vec().into_iter().skip(page.start);
        let mut positions = Vec::from_iter(keys.map(|(_, position)| position));
        positions.shrink_to_fit();
        Ok(RowBatches { scan, positions: positions.into_iter(), batch_rows })
    }

    /// Returns the first `limit` matching rows in descending order of `time_column`, and then of the text of `launch`.
    /// It reads batches in descending order of maximum time, and stops at the first batch that cannot contain a result row.
    pub fn read_latest_rows(
        source: &dyn ScanSource,
        selection: RowSelection<'a>,
        time_column: &'static str,
        limit: usize,
    ) -> Result<Vec<R>> {
        let tie_columns = R::TIE_COLUMNS;
        let order = RowOrder { time_column, tie_columns, has_tries: false, is_descending: true };
        let mut scan =
            Self::open_scan(source, selection, &order.list_columns(), Some(time_column))?;
        let positions = scan.find_first_positions(order, limit)?;
        scan.read_rows_at_positions(positions.into_iter())
    }

    fn open_scan(
        source: &dyn ScanSource,
        selection: RowSelection<'a>,
        sort_columns: &[&'static str],
        statistics_column: Option<&str>,
    ) -> Result<Self> {
        let table_index = get_table_index(R::TABLE);
        let layout = TABLES[table_index].build_layout();
        let to_indices =
            |names: &[&str]| Vec::from_iter(names.iter().map(|name| layout.get_column_index(name)));
        let key_columns = to_indices(&[selection.list_columns(), sort_columns].concat());
        let row_columns = R::COLUMNS.map_or_else(|| layout.list_column_indices(), to_indices);
        let request = TableScanRequest {
            table_index,
            columns: [&*key_columns, &row_columns].concat(),
            filter: selection.build_scan_filter(&layout),
            statistics_column: statistics_column.map(|name| layout.get_column_index(name)),
            limit: None,
        };
        let scanner = TableScanner::open_scan(source, request)?;
        let batches = SelectedBatches { scanner, selection, key_columns, row_columns };
        Ok(Self { batches, threads: ParallelBatchReader::new(), row_type: PhantomData })
    }

    fn find_matches(&mut self, batch_indices: Range<usize>) -> Result<Vec<MatchingRows>> {
        let batches = &self.batches;
        self.threads.map_items(&Vec::from_iter(batch_indices), |&batch_index, cache| {
            batches.find_matches(batch_index, cache)
        })
    }

    /// Decodes the rows at `positions`, and returns them in that order. Each batch is read once.
    fn read_rows_at_positions(
        &mut self,
        positions: impl Iterator<Item = RowPosition>,
    ) -> Result<Vec<R>> {
        let mut ranked_positions: Vec<(RowPosition, usize)> = positions.zip(0..).collect();
        ranked_positions.sort_unstable();
        let groups: Vec<_> =
            ranked_positions.chunk_by(|a, b| a.0.batch_index == b.0.batch_index).collect();
        let batches = &self.batches;
        let rows = self.threads.map_items(&groups, |group, cache| {
            let row_indices = group.iter().map(|(position, _)| position.row_index);
            batches.decode_rows::<R>(group[0].0.batch_index, row_indices, cache)
        })?;
        let ranks = ranked_positions.iter().map(|&(_, rank)| rank);
        let mut ranked_rows: Vec<_> = ranks.zip(rows.into_iter().flatten()).collect();
        ranked_rows.sort_unstable_by_key(|&(rank, _)| rank);
        Ok(ranked_rows.into_iter().map(|(_, row)| row).collect())
    }
}

/// Decodes the rows at `positions` in batches of `batch_rows`.
pub(super) struct RowBatches<'a, R> {
    scan: RowScan<'a, R>,
    positions: std::vec::IntoIter<RowPosition>,
    batch_rows: usize,
}

impl<'a, R: DecodeRow> Iterator for RowBatches<'a, R> {
    type Item = Result<Vec<R>>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.positions.len() > 0).then(|| {
            self.scan.read_rows_at_positions(self.positions.by_ref().take(self.batch_rows))
        })
    }
}

/// Splits `0..batch_count` into ranges that grow up to `MAX_BATCHES_PER_ROUND`, because the first batch is often sufficient.
fn split_into_scan_ranges(batch_count: usize) -> impl Iterator<Item = Range<usize>> {
    let get_round = move |start: usize| {
        let length = start.clamp(1, MAX_BATCHES_PER_ROUND);
        (start < batch_count).then(|| start..batch_count.min(start + length))
    };
    std::iter::successors(get_round(0), move |round| get_round(round.end))
}
