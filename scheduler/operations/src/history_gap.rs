//! Finds expired and lost history. A planner must not interpret missing rows as proof that a launch never ran.
//! A corrupt or missing file needs no check here, because the lookup that reads the file returns an error.

use std::ops::Range;
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use stagger_model::{FlushPoint, HistoryFile, HistoryManifest, Timestamp};

/// The tables that store run results.
pub const RUN_TABLES: &[&str] = &["runs", "tasks", "attempts"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum IncompleteHistoryError {
    #[error("history up to {} has expired", .0.truncate_to_second())]
    Expired(Timestamp),
    #[error(
        "the history file {} is lost, with rows up to {} (to recover the rows, restore the file from a backup and restart the server)",
        .0.get_relative_path(), .0.last.to_timestamp().truncate_to_second()
    )]
    Lost(Box<HistoryFile>),
}

/// Returns a lower bound on the start of `date` in any time zone, and thus on the times of the runs with that `STAGGER_DATE`.
pub fn get_earliest_date_start(date: Option<Date>) -> Timestamp {
    // Every time zone is less than a day ahead of UTC.
    let start =
        date.and_then(|date| TimeZone::UTC.to_timestamp(date.yesterday().ok()?.into()).ok());
    start.map_or(Timestamp::MIN, |start| Timestamp::from_seconds(start.as_second()))
}

/// Returns a gap in `tables` that may contain rows recorded at or after `since`, preferring a lost file.
pub fn find_history_gap(
    manifest: &HistoryManifest,
    tables: &[&str],
    since: Timestamp,
) -> Option<IncompleteHistoryError> {
    // The timestamps of a history file are rounded down to the millisecond.
    let includes_since = |end: Timestamp| since <= end + Duration::from_millis(1);
    let lost_file = manifest.lost_files.iter().find(|file| {
        tables.contains(&file.table.as_str()) && includes_since(file.last.to_timestamp())
    });
    let expired_through =
        manifest.expired_through.map(|last| last.to_timestamp()).filter(|&end| includes_since(end));
    lost_file
        .map(|file| IncompleteHistoryError::Lost(file.clone().into()))
        .or(expired_through.map(IncompleteHistoryError::Expired))
}

/// Lists the time ranges in which rows of `table` may have been recorded, and have since expired or been lost.
pub fn list_history_gap_ranges(manifest: &HistoryManifest, table: &str) -> Vec<Range<Timestamp>> {
    let lost_files = manifest.lost_files.iter().filter(|file| file.table == table);
    let lost_ranges = lost_files.map(|lost_file| {
        // A file's first flush contains the rows since the preceding flush, which all tables share.
        let flush_points = manifest.files.iter().flat_map(|file| [file.first, file.last]);
        let preceding_flush = flush_points.filter(|&point| point < lost_file.first).max();
        preceding_flush.map_or(Timestamp::MIN, FlushPoint::to_timestamp)
            ..lost_file.last.to_timestamp()
    });
    let expired_range = manifest.expired_through.map(|last| Timestamp::MIN..last.to_timestamp());
    lost_ranges.chain(expired_range).collect()
}
