//! Aggregates the batches of a scan on all cores.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{AsArray, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray};

use super::{DictionaryCache, Result, TableScanner};

impl TableScanner {
    /// Returns the range from the minimum to the maximum timestamp of the request's `statistics_column`.
    pub fn get_time_range(&self) -> RangeInclusive<i64> {
        let (first, last) = self
            .batches
            .iter()
            .map(|batch| batch.statistics.get_time_range())
            .fold((i64::MAX, i64::MIN), |total, range| {
                (total.0.min(*range.start()), total.1.max(*range.end()))
            });
        first..=last
    }

    /// Folds the batches in parallel with `accumulate`, and returns one accumulator for each thread.
    pub fn fold_batches<S: Default + Send>(
        &self,
        accumulate: impl Fn(&mut S, BatchColumns) + Sync,
    ) -> Result<Vec<S>> {
        fold_batches_in_parallel(&self.batches, |state, batch, dictionary_cache| {
            accumulate(state, BatchColumns(&self.read_batch(batch, dictionary_cache)?));
            Ok(())
        })
    }
}

pub fn fold_batches_in_parallel<T: Sync, S: Default + Send>(
    items: &[T],
    process_item: impl Fn(&mut S, &T, &mut DictionaryCache) -> Result<()> + Sync,
) -> Result<Vec<S>> {
    let next_index = AtomicUsize::new(0);
    let process_items = || {
        let (mut state, mut dictionary_cache) = Default::default();
        while let Some(item) = items.get(next_index.fetch_add(1, Ordering::Relaxed)) {
            process_item(&mut state, item, &mut dictionary_cache)?;
        }
        Ok(state)
    };
    let core_count = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..core_count.min(items.len())).map(|_| scope.spawn(process_items)).collect();
        threads.into_iter().map(|thread| thread.join().expect("a scan thread panicked")).collect()
    })
}

/// Provides access to the columns of a record batch by name.
#[derive(Clone, Copy)]
pub struct BatchColumns<'a>(pub &'a RecordBatch);

impl<'a> BatchColumns<'a> {
    pub fn get_row_indices(self) -> std::ops::Range<usize> {
        0..self.0.num_rows()
    }

    pub fn get_text_column(self, name: &str) -> &'a StringViewArray {
        self.0[name].as_string_view()
    }

    pub fn get_time_column(self, name: &str) -> &'a TimestampMicrosecondArray {
        self.0[name].as_primitive()
    }

    pub fn get_integer_column(self, name: &str) -> &'a Int64Array {
        self.0[name].as_primitive()
    }
}

pub fn get_value<A: arrow::array::ArrayAccessor>(array: A, row: usize) -> Option<A::Item> {
    array.is_valid(row).then(|| array.value(row))
}

/// Unlike `HashMap::entry`, avoids allocating `name` when the key already exists, which is the common case.
pub fn get_or_insert_default<'a, V: Default>(
    map: &'a mut foldhash::HashMap<String, V>,
    name: &str,
) -> &'a mut V {
    if !map.contains_key(name) {
        map.insert(name.into(), V::default());
    }
    map.get_mut(name).expect("the key was inserted above")
}
