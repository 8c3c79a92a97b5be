//! Computes the slots in use and the queue length of each pool, by minute and job.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use stagger_model::AttemptState;

use super::{AggregateContext, MINUTE_MICROS, to_epoch_minute, to_micros_range};
use crate::scan::{BatchColumns, Result, get_or_insert_default, get_value};

/// The load of one job on one pool in one epoch minute.
pub struct PoolLoadRow {
    pub minute: i64,
    pub pool: Arc<str>,
    pub job: Arc<str>,
    pub job_load: AverageLoad,
    pub pool_load: AverageLoad,
    pub peak_slots: i64,
    pub slot_limit: Option<i64>,
}

#[derive(Clone, Copy, Default)]
pub struct AverageLoad {
    pub in_use: f64,
    pub queued: f64,
}

/// An attempt that is queued from `ready_at` to `start`, and uses `slots` from `start` to `end`.
#[derive(Clone)]
struct AttemptInterval {
    job: Arc<str>,
    ready_at: i64,
    start: i64,
    end: i64,
    slots: u32,
    slot_limit: Option<u32>,
}

#[derive(Default)]
struct AttemptIntervals {
    by_pool: HashMap<String, Vec<AttemptInterval>>,
    jobs: HashSet<Arc<str>>,
}

/// The attempts that used or waited for each pool. Rows are computed on demand, because they can outnumber the attempts.
#[derive(Clone)]
pub struct PoolLoad {
    pools: Vec<(Arc<str>, Arc<Vec<AttemptInterval>>)>,
    minutes: RangeInclusive<i64>,
}

impl PoolLoad {
    /// Yields the rows in order of pool, minute and job.
    pub fn into_rows(self) -> impl Iterator<Item = PoolLoadRow> {
        let Self { pools, minutes } = self;
        pools
            .into_iter()
            .flat_map(move |(pool, intervals)| sweep_intervals(pool, intervals, minutes.clone()))
    }
}

pub fn compute_pool_load(context: &AggregateContext) -> Result<PoolLoad> {
    let (from, to) = to_micros_range(&context.minutes).into_inner();
    let columns =
        ["ready_at", "started_at", "finished_at", "state", "pool", "job", "slots", "pool_slots"];
    let time_ranges = [("ready_at", i64::MIN..=to), ("finished_at", from..=i64::MAX)];
    let thread_intervals = context
        .scan_table("attempts", &columns, &time_ranges)?
        .fold_batches(|intervals, attempts| collect_intervals(intervals, attempts, context))?;

    let mut pools = BTreeMap::<Arc<str>, Vec<AttemptInterval>>::new();
    for (pool, intervals) in thread_intervals.into_iter().flat_map(|intervals| intervals.by_pool) {
        pools.entry(pool.into()).or_default().extend(intervals);
    }
    pools
        .values_mut()
        .for_each(|intervals| intervals.sort_unstable_by_key(|interval| interval.ready_at));
    let pools = pools.into_iter().map(|(pool, intervals)| (pool, intervals.into())).collect();
    Ok(PoolLoad { pools, minutes: context.minutes.clone() })
}

fn collect_intervals(
    intervals: &mut AttemptIntervals,
    attempts: BatchColumns,
    context: &AggregateContext,
) {
    let [ready_times, start_times, finish_times] =
        ["ready_at", "started_at", "finished_at"].map(|name| attempts.get_time_column(name));
    let [states, pools, jobs] = ["state", "pool", "job"].map(|name| attempts.get_text_column(name));
    let [slots, limits] = ["slots", "pool_slots"].map(|name| attempts.get_integer_column(name));
    let requested_range = to_micros_range(&context.minutes);
    for row in attempts.get_row_indices() {
        let is_open = [AttemptState::Queued, AttemptState::Running]
            .map(AttemptState::as_str)
            .contains(&states.value(row));
        let Some((pool, end)) = get_value(pools, row)
            .zip(get_value(finish_times, row).or(is_open.then_some(context.now)))
        else {
            continue;
        };
        let start = get_value(start_times, row).unwrap_or(end).min(end);
        // `started_at` can precede `ready_at`, because the worker's clock may lag the leader's clock.
        let ready_at = get_value(ready_times, row).unwrap_or(start).min(start);
        if ready_at <= *requested_range.end() && end >= *requested_range.start() {
            let job = intervals.jobs.get(jobs.value(row)).cloned().unwrap_or_else(|| {
                let job: Arc<str> = jobs.value(row).into();
                intervals.jobs.insert(job.clone());
                job
            });
            let (slots, slot_limit) = (
                slots.value(row) as u32,
                get_value(limits, row).map(|slot_limit| slot_limit as u32),
            );
            get_or_insert_default(&mut intervals.by_pool, pool).push(AttemptInterval {
                job,
                ready_at,
                start,
                end,
                slots,
                slot_limit,
            });
        }
    }
}

/// Yields the rows of `pool` for each minute in `minutes`. `intervals` must be sorted by `ready_at`.
fn sweep_intervals(
    pool: Arc<str>,
    intervals: Arc<Vec<AttemptInterval>>,
    minutes: RangeInclusive<i64>,
) -> impl Iterator<Item = PoolLoadRow> {
    let (mut minute, mut next_index, mut active_intervals) =
        (minutes.start() - 1, 0, Vec::<AttemptInterval>::new());
    let rows_by_minute = std::iter::from_fn(move || {
        minute += 1;
        active_intervals.retain(|interval| interval.end > minute * MINUTE_MICROS);
        if active_intervals.is_empty() {
            minute = minute.max(to_epoch_minute(intervals.get(next_index)?.ready_at));
        }
        let ready_count = intervals[next_index..]
            .partition_point(|interval| to_epoch_minute(interval.ready_at) <= minute);
        active_intervals.extend_from_slice(&intervals[next_index..next_index + ready_count]);
        next_index += ready_count;
        minutes.contains(&minute).then(|| compute_minute_rows(&pool, minute, &active_intervals))
    });
    rows_by_minute.flatten()
}

fn compute_minute_rows(
    pool: &Arc<str>,
    minute: i64,
    active_intervals: &[AttemptInterval],
) -> Vec<PoolLoadRow> {
    let (from, to) = (minute * MINUTE_MICROS, (minute + 1) * MINUTE_MICROS);
    let compute_minute_fraction = |times: Range<i64>| {
        (times.end.min(to) - times.start.max(from)).max(0) as f64 / MINUTE_MICROS as f64
    };
    let (mut jobs, mut pool_load, mut slot_deltas) =
        (BTreeMap::<_, AverageLoad>::new(), AverageLoad::default(), Vec::new());
    for interval in active_intervals {
        let running_fraction = compute_minute_fraction(interval.start..interval.end);
        for average in [jobs.entry(&interval.job).or_default(), &mut pool_load] {
            average.in_use += running_fraction * f64::from(interval.slots);
            average.queued += compute_minute_fraction(interval.ready_at..interval.start);
        }
        if running_fraction > 0.0 {
            slot_deltas.extend([
                (interval.start.max(from), i64::from(interval.slots)),
                (interval.end, -i64::from(interval.slots)),
            ]);
        }
    }
    slot_deltas.sort_unstable();
    let (_, peak_slots) =
        slot_deltas.iter().fold((0, 0), |(slots_in_use, peak_slots), (_, delta)| {
            (slots_in_use + delta, peak_slots.max(slots_in_use + delta))
        });
    let slot_limit = active_intervals
        .iter()
        .min_by_key(|interval| interval.end)
        .and_then(|interval| interval.slot_limit)
        .map(Into::into);
    let build_row = |(job, job_load): (&Arc<str>, AverageLoad)| PoolLoadRow {
        minute,
        pool: pool.clone(),
        job: job.clone(),
        job_load,
        pool_load,
        peak_slots,
        slot_limit,
    };
    jobs.into_iter().map(build_row).collect()
}
