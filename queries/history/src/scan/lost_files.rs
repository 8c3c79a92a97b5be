//! Bounds the times of the rows in a lost file, so that a scan fails only if it may need one of those rows.

use std::error::Error;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stagger_model::{FlushPoint, HistoryFile, HistoryManifest, Timestamp};

use super::ScanFilter;
use crate::column::TableLayout;
use crate::files::BatchStatistics;

/// A flush point is rounded down to a multiple of this duration.
const FLUSH_POINT_PRECISION: Duration = Duration::from_millis(1);
/// The leader accepts the times of a worker whose clock is ahead by this duration.
const MAX_WORKER_CLOCK_SKEW: Duration = Duration::from_secs(60);
/// Bounds the delay of a worker's report, and of the publication of a launch. It equals the longest `--lease`.
const MAX_REPORT_DELAY: Duration = Duration::from_hours(24);

/// A file of which no copy exists. It is also the error of a scan that reads the file.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error(
    "the result would be incomplete, because the history file {} is lost: {}, or restore the file from a backup and restart the server",
    file.get_relative_path(), self.describe_complete_ranges()
)]
pub struct LostHistoryFile {
    pub(crate) file: HistoryFile,
    /// The file's rows were recorded after this flush point.
    previous_flush_point: Option<FlushPoint>,
}

impl LostHistoryFile {
    pub(crate) fn list_table_files(manifest: &HistoryManifest, table: &str) -> Vec<Self> {
        let create_lost_file = |file: &HistoryFile| {
            // All tables are flushed together, so the file of any table is evidence of a flush point.
            let other_files = manifest.files.iter().chain(&manifest.lost_files);
            let flush_points = other_files.flat_map(|other| [other.first, other.last]);
            let previous_flush_point = flush_points
                .chain(manifest.expired_through)
                .filter(|&flush_point| flush_point < file.first)
                .max();
            Self { file: file.clone(), previous_flush_point }
        };
        manifest
            .lost_files
            .iter()
            .filter(|file| file.table == table)
            .map(create_lost_file)
            .collect()
    }

    /// Returns the lost file that caused `error`, if any.
    pub fn from_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        let mut causes = std::iter::successors(Some(error), |&error| error.source());
        causes.find_map(|cause| cause.downcast_ref())
    }

    /// Ignores `includes_null_times`, which exists for open rows.
    pub(super) fn may_match_filter(&self, layout: &TableLayout, filter: &ScanFilter) -> bool {
        let mut time_ranges = filter.time_ranges.iter();
        time_ranges.all(|(column, range)| {
            self.estimate_statistics(layout, *column).may_overlap_range(range)
        })
    }

    /// Returns statistics that cover every value that the time `column` may have.
    pub(super) fn estimate_statistics(
        &self,
        layout: &TableLayout,
        column: usize,
    ) -> BatchStatistics {
        let (min, max) = self.get_time_bounds(layout.schema.field(column).name());
        BatchStatistics::TimeRange {
            min: min.map_or(i64::MIN, Timestamp::as_micros),
            max: max.as_micros(),
            has_null: true,
        }
    }

    /// Most columns have no lower bound, because a backfill, a rerun or a long run records old times.
    fn get_time_bounds(&self, column: &str) -> (Option<Timestamp>, Timestamp) {
        let max_recording_delay = match (self.file.table.as_str(), column) {
            ("runs" | "backfills", "finished_at") | (_, "at" | "published_at") => {
                Some(Duration::ZERO)
            }
            ("attempts", "finished_at") | ("launches", "launched_at") => Some(MAX_REPORT_DELAY),
            _ => None,
        };
        let min = self.previous_flush_point.zip(max_recording_delay);
        let clock_skew =
            if self.file.table == "attempts" { MAX_WORKER_CLOCK_SKEW } else { Duration::ZERO };
        (
            min.map(|(flush_point, delay)| flush_point.to_timestamp() - delay),
            self.file.last.to_timestamp() + FLUSH_POINT_PRECISION + clock_skew,
        )
    }

    fn describe_complete_ranges(&self) -> String {
        let column = match self.file.table.as_str() {
            "launches" => "published_at",
            "alerts" | "audit" => "at",
            _ => "finished_at",
        };
        let (min, max) = self.get_time_bounds(column);
        // The scan filter treats `<` and `>` as inclusive, so the suggested times are outside the bounds.
        let earlier_range =
            min.map_or_default(|min| format!(" or `{column} < '{}'`", min - FLUSH_POINT_PRECISION));
        format!(
            "select rows of {} with `{column} > '{}'`{earlier_range}",
            self.file.table,
            max + FLUSH_POINT_PRECISION
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::{TABLES, get_table_index};

    const DAY_MILLIS: u64 = 86_400_000;

    fn create_file(table: &str, first_day: u64, last_day: u64) -> HistoryFile {
        let [first, last] = [first_day, last_day].map(|day| FlushPoint(day * DAY_MILLIS));
        HistoryFile { table: table.into(), first, last, crc32: 0, bytes: 1 }
    }

    /// The lost file was flushed on days 20 to 22, and the previous flush was on day 10.
    fn create_lost_file(table: &str) -> LostHistoryFile {
        let manifest = HistoryManifest {
            files: vec![create_file("audit", 1, 10), create_file("audit", 30, 30)],
            expired_through: None,
            lost_files: vec![create_file(table, 20, 22), create_file("alerts", 40, 40)],
        };
        let [lost_file] = LostHistoryFile::list_table_files(&manifest, table).try_into().unwrap();
        lost_file
    }

    #[test]
    fn matches_only_time_ranges_that_its_rows_may_have() {
        for (table, column, expected) in [
            ("runs", "finished_at", [false, false, true, true, false]),
            ("launches", "published_at", [false, false, true, true, false]),
            ("launches", "launched_at", [false, true, true, true, false]),
            ("attempts", "finished_at", [false, true, true, true, false]),
            ("runs", "scheduled_at", [true, true, true, true, false]),
            ("tasks", "finished_at", [true, true, true, true, false]),
        ] {
            let layout = TABLES[get_table_index(table)].build_layout();
            let matches = [8, 9, 10, 22, 23].map(|day| {
                let time = FlushPoint(day * DAY_MILLIS).to_timestamp().as_micros();
                let time_ranges = vec![(layout.get_column_index(column), time..=time)];
                let filter = ScanFilter { time_ranges, ..ScanFilter::default() };
                create_lost_file(table).may_match_filter(&layout, &filter)
            });
            assert_eq!(matches, expected, "{table}.{column}");
        }
    }
}
