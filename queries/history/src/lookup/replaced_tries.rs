//! Excludes replaced tries from a selection of runs, without a lookup for each run.
//!
//! Only three kinds of try can replace another: a rerun, a backfill's try, and a scheduled launch that was queued after a backfill of
//! its time. Those in files are decoded once, and a batch is counted again only if those in its range of `scheduled_at` change.

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use stagger_model::{JobName, Timestamp, TryRecord};

use super::row_scan::{RowScan, compute_hash};
use super::selection::RowSelection;
use super::try_index::TryIndex;
use crate::decode::{DecodeRow, StoredRow};
use crate::scan::{Result, ScanSource};

/// About 130 MB, which covers 100 backfills of a year of hourly runs, for all teams and for their own team.
const MAX_CACHED_TRIES: usize = 2_000_000;

/// The reruns and backfills in files, by the hash of a scope and a job filter.
static STORED_TRIES: LazyLock<Mutex<HashMap<u128, CachedIndex>>> = LazyLock::new(Mutex::default);

struct CachedIndex {
    /// Identifies the batches from which `index` was decoded.
    batches_hash: u128,
    index: Arc<TryIndex>,
}

/// The tries that can replace another.
pub(super) struct ReplacingTries {
    /// The reruns and backfills in files.
    stored: Arc<TryIndex>,
    /// The reruns and backfills that are open or unflushed.
    unflushed: TryIndex,
    launches_after_backfills: TryIndex,
}

impl ReplacingTries {
    /// Reads the tries of `job`, or of all jobs in the scope of `source`.
    pub fn read_tries(source: &dyn ScanSource, job: Option<&JobName>) -> Result<Self> {
        let selection = select_job(job).with_row_filter(&["launch", "try"], |row| {
            row.find_value("try") > Some(1_u32)
                || row.find_text("launch").is_some_and(|suffix| suffix.starts_with(".b"))
        });
        let mut scan = RowScan::open_sparse_scan(source, selection, "reruns and backfills")?;
        let cache_key = compute_hash((source.get_scope().list_team_filters(), job));
        let mut tries = Self {
            stored: load_stored_tries(&mut scan, cache_key)?,
            unflushed: TryIndex::from_tries(scan.read_batches(|batch| !batch.is_stored())?),
            launches_after_backfills: TryIndex::from_tries(Vec::new()),
        };
        tries.launches_after_backfills =
            TryIndex::from_tries(tries.read_launches_after_backfills(source, job)?);
        Ok(tries)
    }

    /// Reads the first try of each scheduled launch that was queued after a backfill of its time, such as a catch-up.
    fn read_launches_after_backfills(
        &self,
        source: &dyn ScanSource,
        job: Option<&JobName>,
    ) -> Result<Vec<TryRecord>> {
        let first_backfill_at =
            self.get_indexes().iter().filter_map(|index| index.first_backfill_at).min();
        let last_time =
            self.get_indexes().iter().filter_map(|index| index.get_last_scheduled_time()).max();
        let Some((first_backfill_at, last_time)) = first_backfill_at.zip(last_time) else {
            return Ok(Vec::new());
        };
        // The row filter implies both time filters, so they only skip batches, and are not part of the filter's key.
        let selection = select_job(job)
            .with_time_filter("queued_at", first_backfill_at..)
            .with_time_filter("scheduled_at", ..=last_time)
            .with_input_hash(|times| self.hash_tries(times))
            .with_row_filter(&["launch", "try", "queued_at"], |row| {
                row.find_text("launch").is_none()
                    && row.find_value("try") == Some(1_u32)
                    && self.find_tries(row).any(|other| {
                        other.launch.get_backfill_number().is_some()
                            && Some(other.queued_at) < row.find_value("queued_at")
                    })
            });
        RowScan::open_sparse_scan(source, selection, "launches after backfills")?
            .read_batches(|_| true)
    }

    pub fn exclude_replaced_tries<'a>(&'a self, selection: RowSelection<'a>) -> RowSelection<'a> {
        if self.get_indexes().iter().all(|index| index.count_tries() == 0) {
            return selection;
        }
        let columns = TryRecord::COLUMNS.unwrap_or_default();
        selection.with_input_hash(|times| self.hash_tries(times)).with_row_filter(columns, |row| {
            let tries = self.find_tries(row);
            tries.clone().next().is_none()
                || !TryRecord::decode_row(row).is_ok_and(|record| record.is_replaced(tries))
        })
    }

    /// Yields the tries that have the job and the scheduled time of `row`.
    fn find_tries<'a>(&'a self, row: StoredRow<'a>) -> impl Iterator<Item = &'a TryRecord> + Clone {
        let scheduled_at = row.find_value("scheduled_at").unwrap_or(Timestamp::MIN);
        let job = row.find_text("job").unwrap_or_default();
        self.get_indexes().map(|index| index.get_tries(scheduled_at, job)).into_iter().flatten()
    }

    fn get_indexes(&self) -> [&TryIndex; 3] {
        [&self.stored, &self.unflushed, &self.launches_after_backfills]
    }

    /// The hash is a sum, so it does not change when a flush moves tries from one index to another.
    fn hash_tries(&self, times: &RangeInclusive<i64>) -> u64 {
        self.get_indexes().iter().map(|index| index.hash_tries(times)).fold(0, u64::wrapping_add)
    }
}

fn select_job(job: Option<&JobName>) -> RowSelection<'_> {
    RowSelection::default().with_key_filter("job", job.map(JobName::as_str))
}

/// Returns the index of the tries that `scan` selects from files. They are decoded only if those batches have changed.
fn load_stored_tries(scan: &mut RowScan<TryRecord>, cache_key: u128) -> Result<Arc<TryIndex>> {
    let batches_hash = scan.hash_stored_batches();
    if let Some(cached) = STORED_TRIES.lock().get(&cache_key)
        && cached.batches_hash == batches_hash
    {
        return Ok(cached.index.clone());
    }
    let index = Arc::new(TryIndex::from_tries(scan.read_batches(|batch| batch.is_stored())?));
    let mut cache = STORED_TRIES.lock();
    cache.remove(&cache_key);
    if index.count_tries() > 0 {
        let cached_count: usize = cache.values().map(|cached| cached.index.count_tries()).sum();
        if cached_count + index.count_tries() > MAX_CACHED_TRIES {
            cache.clear();
        }
        cache.insert(cache_key, CachedIndex { batches_hash, index: index.clone() });
    }
    Ok(index)
}

#[cfg(test)]
mod tests;
