use std::collections::BTreeMap;

use arrow::array::AsArray;
use foldhash::HashMap;
use stagger_history::aggregate::{
    AggregateContext, get_minute_start, to_epoch_minute, to_micros_range,
};
use stagger_history::column::ColumnAccessor::{Double, Integer, Name, Text, Time};
use stagger_history::column::{ColumnDefinition, TableDefinition};
use stagger_history::scan::{BatchColumns, Result, get_or_insert_default, get_value};

use super::{RowIteratorFactory, ViewDefinition, format_top_counts, to_iterator_factory};

const MIN_RETRIES: i64 = 10;

#[rustfmt::skip]
pub(super) static RETRY_STORMS: ViewDefinition<RetryStormRow> = ViewDefinition {
    compute_rows: compute_retry_storms,
    table: TableDefinition { name: "retry_storms", description: "A view, with one row for each pool and minute in which `retries` and `held_back` add up to at least 10, and to at least half of `first_attempts`.", columns: &[
        ColumnDefinition("minute", Time(|row| Some(get_minute_start(row.minute))), "the start of the minute"),
        ColumnDefinition("pool", Name(|row| Some(row.pool.as_str()).filter(|pool| !pool.is_empty())), "the pool's name; null for tasks without a pool"),
        ColumnDefinition("first_attempts", Integer(|row| Some(row.counts.first_attempts)), "the number of started attempts that were not retries"),
        ColumnDefinition("retries", Integer(|row| Some(row.counts.retries)), "the number of started retries"),
        ColumnDefinition("held_back", Integer(|row| Some(row.counts.deferred_retries)), "the number of retries that became due and were deferred by the retry budget"),
        ColumnDefinition("amplification", Double(|row| (row.counts.first_attempts > 0).then(|| 1.0 + row.counts.retries as f64 / row.counts.first_attempts as f64)),
            "started attempts per first attempt; null if all attempts were retries"),
        ColumnDefinition("jobs", Integer(|row| Some(row.counts.retries_by_job.len() as i64)), "the number of jobs with a started or deferred retry"),
        ColumnDefinition("top_jobs", Text(|row| Some(format_top_counts(row.counts.retries_by_job.iter().map(|(job, &count)| (job.as_str(), count, 0)).collect()).into())),
            "the five jobs with the most retries, and their counts"),
    ]},
};

#[derive(Clone)]
pub(super) struct RetryStormRow {
    minute: i64,
    /// The pool's name, which is empty for tasks without a pool.
    pool: String,
    counts: AttemptCounts,
}

#[derive(Clone, Default)]
struct AttemptCounts {
    first_attempts: i64,
    retries: i64,
    deferred_retries: i64,
    retries_by_job: HashMap<String, i64>,
}

type CountsByPoolAndMinute = HashMap<String, HashMap<i64, AttemptCounts>>;

fn compute_retry_storms(context: &AggregateContext) -> Result<RowIteratorFactory<RetryStormRow>> {
    let finish_range = *to_micros_range(&context.minutes).start()..=i64::MAX;
    let columns = ["started_at", "deferred_at", "is_retry", "pool", "job"];
    let thread_counts = context
        .scan_table("attempts", &columns, &[("finished_at", finish_range)])?
        .fold_batches(count_attempts)?;

    let mut sums = BTreeMap::<_, AttemptCounts>::new();
    for (pool, minutes) in thread_counts.iter().flatten() {
        for (&minute, counts) in
            minutes.iter().filter(|(minute, _)| context.minutes.contains(minute))
        {
            let sum = sums.entry((minute, pool)).or_default();
            sum.first_attempts += counts.first_attempts;
            sum.retries += counts.retries;
            sum.deferred_retries += counts.deferred_retries;
            counts.retries_by_job.iter().for_each(|(job, count)| {
                *get_or_insert_default(&mut sum.retries_by_job, job) += count
            });
        }
    }
    sums.retain(|_, sum| {
        2 * (sum.retries + sum.deferred_retries) >= sum.first_attempts.max(2 * MIN_RETRIES)
    });
    Ok(to_iterator_factory(
        sums.into_iter()
            .map(|((minute, pool), counts)| RetryStormRow { minute, pool: pool.clone(), counts })
            .collect(),
    ))
}

fn count_attempts(sums: &mut CountsByPoolAndMinute, attempts: BatchColumns) {
    let [start_times, deferral_times] =
        ["started_at", "deferred_at"].map(|name| attempts.get_time_column(name));
    let [pools, jobs] = ["pool", "job"].map(|name| attempts.get_text_column(name));
    let is_retry = attempts.0["is_retry"].as_boolean();
    for row in attempts.get_row_indices() {
        let minutes = get_or_insert_default(sums, get_value(pools, row).unwrap_or_default());
        if let Some(started_at) = get_value(start_times, row) {
            let counts = minutes.entry(to_epoch_minute(started_at)).or_default();
            if is_retry.value(row) {
                counts.retries += 1;
                *get_or_insert_default(&mut counts.retries_by_job, jobs.value(row)) += 1;
            } else {
                counts.first_attempts += 1;
            }
        }
        if let Some(deferred_at) = get_value(deferral_times, row) {
            let counts = minutes.entry(to_epoch_minute(deferred_at)).or_default();
            counts.deferred_retries += 1;
            *get_or_insert_default(&mut counts.retries_by_job, jobs.value(row)) += 1;
        }
    }
}
