//! Selects the files to merge and to expire. The result depends only on a manifest and a flush point, so it is identical on
//! replicas that write the same columns, and during log replay. Different columns change file sizes, and thus the selection.

use stagger_model::{FlushPoint, HistoryFile, HistoryManifest, RetentionPolicy};

const HOUR_MILLIS: u64 = 3_600_000;
/// When a window of one hour, one day or 16 days has ended, its files are merged into one file.
const MERGE_WINDOWS_MILLIS: [u64; 3] = [HOUR_MILLIS, 24 * HOUR_MILLIS, 16 * 24 * HOUR_MILLIS];
/// Limits the input size of a merge, which is buffered in memory and delays the next flush.
const MAX_MERGE_BYTES: u64 = 48 * 1024 * 1024;
/// Limits the file count of the current hour under heavy load, when the flush interval is much shorter than one minute.
const MAX_FILES_PER_HOUR: usize = 128;

/// Selects at most one merge for `table`, to bound the duration of one flush. Later flushes perform the remaining merges.
pub(super) fn select_files_to_merge<'a>(
    manifest: &'a HistoryManifest,
    table: &str,
    now: FlushPoint,
) -> Option<&'a [HistoryFile]> {
    let files =
        manifest.files.chunk_by(|a, b| a.table == b.table).find(|files| files[0].table == table)?;
    let has_lost_file_between = |a: &HistoryFile, b: &HistoryFile| {
        manifest.lost_files.iter().any(|lost_file| {
            lost_file.table == table && a.last < lost_file.first && lost_file.last < b.first
        })
    };
    MERGE_WINDOWS_MILLIS.iter().find_map(|&window| {
        files
            .chunk_by(|a, b| {
                a.first.0 / window == b.last.0 / window && !has_lost_file_between(a, b)
            })
            .find_map(|files| {
                let has_window_ended = files[0].last.0 / window < now.0 / window;
                let has_too_many_files = window == HOUR_MILLIS && files.len() > MAX_FILES_PER_HOUR;
                (has_window_ended || has_too_many_files)
                    .then(|| find_mergeable_files(files))
                    .flatten()
            })
    })
}

/// Returns the first adjacent files that total at most `MAX_MERGE_BYTES`. Files above `MAX_MERGE_BYTES / 2` are never merged.
fn find_mergeable_files(files: &[HistoryFile]) -> Option<&[HistoryFile]> {
    let small_files = files
        .split(|file| file.bytes > MAX_MERGE_BYTES / 2)
        .find(|small_files| small_files.len() > 1)?;
    let mut total_bytes = 0;
    let is_within_limit = |file: &&HistoryFile| {
        total_bytes += file.bytes;
        total_bytes <= MAX_MERGE_BYTES
    };
    Some(&small_files[..small_files.iter().take_while(is_within_limit).count()])
}

/// Removes files from `manifest`, oldest first, until the remaining files are within the age and size limits of `retention`.
pub(super) fn expire_files(
    manifest: &mut HistoryManifest,
    retention: RetentionPolicy,
    now: FlushPoint,
) {
    let mut total_bytes = manifest.get_total_bytes();
    let mut oldest_first: Vec<_> =
        manifest.files.iter().map(|file| (file.last, file.bytes)).collect();
    oldest_first.sort_unstable();
    for (last_flush_point, size_bytes) in oldest_first {
        if total_bytes <= retention.max_bytes
            && now.to_timestamp().get_duration_since(last_flush_point.to_timestamp())
                <= retention.max_age
        {
            break;
        }
        total_bytes -= size_bytes;
        manifest.expired_through = manifest.expired_through.max(Some(last_flush_point));
    }
    for files in [&mut manifest.files, &mut manifest.lost_files] {
        files.retain(|file| Some(file.last) > manifest.expired_through);
    }
}
