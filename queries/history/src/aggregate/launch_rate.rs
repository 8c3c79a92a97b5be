//! Counts launches by minute.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use stagger_model::{LaunchCause, Placement};

use super::{AggregateContext, to_epoch_minute, to_micros_range};
use crate::scan::{BatchColumns, Result, TableScanner};

/// Launch counts, indexed by the category that determined the launch time.
pub type LaunchCounts = [i64; 5];
pub const FIXED: usize = 0;
pub const HASHED: usize = 1;
pub const BALANCED: usize = 2;
pub const CATCHUP: usize = 3;
pub const TRIGGERED: usize = 4;

/// Returns a function that maps a row index of `launches` to its category index in [`LaunchCounts`].
pub fn create_row_classifier(launches: BatchColumns<'_>) -> impl Fn(usize) -> usize {
    let (causes, placements) =
        (launches.get_text_column("cause"), launches.get_text_column("placement"));
    move |row| match (causes.value(row), placements.value(row)) {
        (cause, _) if cause == LaunchCause::Catchup.as_str() => CATCHUP,
        (cause, _) if cause != LaunchCause::Schedule.as_str() => TRIGGERED,
        (_, placement) if placement == Placement::Fixed.as_str() => FIXED,
        (_, placement) if placement == Placement::Hashed.as_str() => HASHED,
        _ => BALANCED,
    }
}

/// Calls `visit` for each contiguous range of rows launched in the same minute. One range usually covers most of a batch.
pub fn visit_minute_ranges(
    launches: BatchColumns,
    mut visit: impl FnMut(i64, std::ops::Range<usize>),
) {
    let times = launches.get_time_column("launched_at");
    let mut visit_non_null_range = |(mut start, end): (usize, usize)| {
        while start < end {
            let minute = to_epoch_minute(times.value(start));
            let minute_range = to_micros_range(&(minute..=minute));
            let row_count = times.values()[start..end]
                .iter()
                .take_while(|time| minute_range.contains(time))
                .count();
            visit(minute, start..start + row_count);
            start += row_count;
        }
    };
    match arrow::array::Array::nulls(times) {
        Some(nulls) => nulls.valid_slices().for_each(visit_non_null_range),
        None => visit_non_null_range((0, times.len())),
    }
}

/// Returns each minute of `minutes` that history covers, with the counts that `accumulate` computes for that minute.
pub fn aggregate_by_minute<const N: usize>(
    mut scanner: TableScanner,
    minutes: RangeInclusive<i64>,
    accumulate: impl Fn(&mut HashMap<i64, [i64; N]>, BatchColumns) + Sync,
) -> Result<Vec<(i64, [i64; N])>> {
    let (first, last) = scanner.get_time_range().into_inner();
    let minutes =
        to_epoch_minute(first).max(*minutes.start())..=to_epoch_minute(last).min(*minutes.end());
    if minutes.is_empty() {
        return Ok(Vec::new());
    }
    scanner.batches.retain(|batch| batch.statistics.may_overlap_range(&to_micros_range(&minutes)));
    let thread_counts = scanner.fold_batches(accumulate)?;
    let sum_category = |minute, category: usize| {
        thread_counts.iter().filter_map(|counts| Some(counts.get(&minute)?[category])).sum()
    };
    Ok(minutes
        .map(|minute| (minute, std::array::from_fn(|category| sum_category(minute, category))))
        .collect())
}

/// Returns each epoch minute that history covers, with its launch counts.
pub fn compute_launch_rate(context: &AggregateContext) -> Result<Vec<(i64, LaunchCounts)>> {
    let scanner = context.scan_table("launches", &["launched_at", "cause", "placement"], &[])?;
    aggregate_by_minute(scanner, context.minutes.clone(), |counts_by_minute, launches| {
        let classify_row = create_row_classifier(launches);
        visit_minute_ranges(launches, |minute, rows| {
            let counts = counts_by_minute.entry(minute).or_default();
            rows.for_each(|row| counts[classify_row(row)] += 1);
        });
    })
}
