//! The conditions that select the rows of a lookup.

use std::collections::BTreeSet;
use std::ops::{Bound, RangeBounds, RangeInclusive};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use jiff::civil::Date;
use stagger_model::{JobName, LaunchName, Timestamp};

use crate::column::TableLayout;
use crate::decode::StoredRow;
use crate::scan::{ScanFilter, get_value};

/// An upper bound on the UTC offset of any time zone.
const MAX_UTC_OFFSET_SECONDS: i64 = 26 * 3_600;
const DAY_SECONDS: i64 = 24 * 3_600;

type RowPredicate<'a> = Box<dyn Fn(StoredRow) -> bool + Sync + 'a>;
type InputHasher<'a> = Box<dyn Fn(&RangeInclusive<i64>) -> u64 + Sync + 'a>;

/// A conjunction of conditions. `keys` and `time_ranges` skip batches through the file indexes. `predicates` are evaluated per row.
#[derive(Default)]
pub(super) struct RowSelection<'a> {
    keys: Vec<(&'static str, &'a str)>,
    time_ranges: Vec<(&'static str, RangeInclusive<i64>)>,
    predicates: Vec<RowPredicate<'a>>,
    /// If set, a batch is skipped unless its range of `scheduled_at` contains one of these times, in microseconds.
    pub scheduled_times: Option<BTreeSet<i64>>,
    /// See [`Self::with_input_hash`].
    pub hash_input: Option<InputHasher<'a>>,
    /// The columns that `time_ranges` and `predicates` read.
    columns: Vec<&'static str>,
}

impl<'a> RowSelection<'a> {
    pub fn from_job(job: &'a JobName) -> Self {
        Self::default().with_key_filter("job", Some(job.as_str()))
    }

    pub fn from_launch(launch: &'a LaunchName) -> Self {
        let suffix = launch.suffix.map(|suffix| suffix.to_string());
        Self::from_job(&launch.job)
            .with_time_filter("scheduled_at", launch.scheduled_at..=launch.scheduled_at)
            .with_row_filter(&["launch"], move |row| row.find_text("launch") == suffix.as_deref())
    }

    /// Requires the keyword or name `column` to equal `text`. Does nothing if `text` is `None`.
    pub fn with_key_filter(mut self, column: &'static str, text: Option<&'a str>) -> Self {
        self.keys.extend(text.map(|text| (column, text)));
        self
    }

    /// Requires the time `column` to be in `times`, and not null. Does nothing if `times` is unbounded.
    pub fn with_time_filter(
        mut self,
        column: &'static str,
        times: impl RangeBounds<Timestamp>,
    ) -> Self {
        let to_inclusive = |bound: Bound<&Timestamp>, step, default| match bound {
            Bound::Included(time) => time.as_micros(),
            Bound::Excluded(time) => time.as_micros() + step,
            Bound::Unbounded => default,
        };
        let range = to_inclusive(times.start_bound(), 1, i64::MIN)
            ..=to_inclusive(times.end_bound(), -1, i64::MAX);
        if range != (i64::MIN..=i64::MAX) {
            self.time_ranges.push((column, range));
            self.columns.push(column);
        }
        self
    }

    /// Requires each row to satisfy `predicate`, which may read only `columns`.
    pub fn with_row_filter(
        mut self,
        columns: &[&'static str],
        predicate: impl Fn(StoredRow) -> bool + Sync + 'a,
    ) -> Self {
        self.columns.extend(columns);
        self.predicates.push(Box::new(predicate));
        self
    }

    /// Declares that a predicate also reads data that changes. `hash_input` hashes the part of it that applies to a range of
    /// `scheduled_at`, in microseconds. A batch's cached count is valid while the hash for its range is unchanged.
    pub fn with_input_hash(
        self,
        hash_input: impl Fn(&RangeInclusive<i64>) -> u64 + Sync + 'a,
    ) -> Self {
        Self { hash_input: Some(Box::new(hash_input)), ..self }
    }

    /// Requires a run to have `date`. Does nothing if `date` is `None`.
    pub fn with_date_filter(self, date: Option<Date>) -> Self {
        self.with_date_range_filter(date, date)
    }

    /// Requires a run's `date` to be from `from` to `to`, inclusive. A bound that is `None` matches every run.
    pub fn with_date_range_filter(self, from: Option<Date>, to: Option<Date>) -> Self {
        if from.is_none() && to.is_none() {
            return self;
        }
        // The column `date` has no index, but it is the local date of the indexed column `interval_start`.
        let get_time_bound = |date: Option<Date>, offset_seconds| {
            let midnight = date?.duration_since(jiff::civil::date(1970, 1, 1)).as_secs();
            Some(Bound::Included(Timestamp::from_seconds(midnight + offset_seconds)))
        };
        let earliest = get_time_bound(from, -MAX_UTC_OFFSET_SECONDS).unwrap_or(Bound::Unbounded);
        let latest =
            get_time_bound(to, DAY_SECONDS + MAX_UTC_OFFSET_SECONDS).unwrap_or(Bound::Unbounded);
        let [from, to] = [from, to].map(|date| date.map(|date| date.to_string()));
        self.with_time_filter("interval_start", (earliest, latest)).with_row_filter(
            &["date"],
            move |row| {
                let date = row.find_text("date");
                from.as_deref() <= date && (to.is_none() || date <= to.as_deref())
            },
        )
    }

    pub fn list_columns(&self) -> &[&'static str] {
        &self.columns
    }

    pub fn build_scan_filter(&self, layout: &TableLayout) -> ScanFilter {
        let keys =
            self.keys.iter().map(|&(name, text)| (layout.get_column_index(name), text.into()));
        let ranges = self
            .time_ranges
            .iter()
            .map(|(name, range)| (layout.get_column_index(name), range.clone()));
        ScanFilter {
            equalities: keys.collect(),
            time_ranges: ranges.collect(),
            includes_null_times: false,
        }
    }

    /// Returns the indices of the matching rows of `batch`, which the scanner has already filtered by `keys`.
    pub fn list_matching_rows(&self, batch: &RecordBatch) -> Vec<usize> {
        let mut indices: Vec<_> = (0..batch.num_rows()).collect();
        for &(column, ref range) in &self.time_ranges {
            let times = batch[column].as_primitive::<TimestampMicrosecondType>();
            indices
                .retain(|&index| get_value(times, index).is_some_and(|time| range.contains(&time)));
        }
        for predicate in &self.predicates {
            indices.retain(|&index| predicate(StoredRow { batch, index }));
        }
        indices
    }
}
