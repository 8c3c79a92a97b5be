use std::collections::BTreeMap;

use foldhash::HashMap;
use stagger_history::aggregate::{AggregateContext, MINUTE_MICROS};
use stagger_history::column::ColumnAccessor::{Integer, Name, Time};
use stagger_history::column::{ColumnDefinition, TableDefinition};
use stagger_history::scan::{BatchColumns, Result, get_or_insert_default, get_value};
use stagger_model::Timestamp;

use super::{RowIteratorFactory, ViewDefinition, to_iterator_factory};

const SECOND_MICROS: i64 = MINUTE_MICROS / 60;
/// The analysis window, which is long enough for a weekly job to have `MIN_COLLISIONS` collisions.
const LOOKBACK_MICROS: i64 = 35 * 24 * 60 * MINUTE_MICROS;
/// The number of job pairs is quadratic in this limit.
const MAX_JOBS_PER_POOL: usize = 100;
const MIN_COLLISIONS: i64 = 3;
/// A job that has missed more than this many periods is considered inactive. A long weekend spans fewer periods.
const MAX_MISSED_PERIODS: i64 = 5;
const MAX_FORECAST_PERIODS: i64 = 100_000;

#[rustfmt::skip]
pub(super) static MOIRE: ViewDefinition<JobPairRow> = ViewDefinition {
    compute_rows: compute_job_pairs,
    table: TableDefinition { name: "moire", description: "A view, with one row for each pair of jobs with different periods whose scheduled runs have requested the same pool concurrently at least 3 times, \
        and together use more slots than the pool's average usage. It covers the last 35 days of history, and the 100 jobs with the highest usage of each pool.", columns: &[
        ColumnDefinition("pool", Name(|row| Some(&row.pool)), "the pool's name"),
        ColumnDefinition("job_a", Name(|row| Some(&row.jobs[0])), "the job with the shorter period"),
        ColumnDefinition("job_b", Name(|row| Some(&row.jobs[1])), "the job with the longer period"),
        ColumnDefinition("period_a_seconds", Integer(|row| Some(row.periods[0] / SECOND_MICROS)), "the median interval between the scheduled times of `job_a`"),
        ColumnDefinition("period_b_seconds", Integer(|row| Some(row.periods[1] / SECOND_MICROS)), "the median interval between the scheduled times of `job_b`"),
        ColumnDefinition("beat_seconds", Integer(|row| Some(row.beat_period / SECOND_MICROS)), "the least common multiple of the two periods, after which their relative phase repeats"),
        ColumnDefinition("slots", Integer(|row| Some(row.slots)), "the number of slots that the two jobs use together"),
        ColumnDefinition("collisions", Integer(|row| Some(row.collision_count)), "the number of times that their runs overlapped"),
        ColumnDefinition("last_collision_at", Time(|row| Some(Timestamp::from_micros(row.last_collision_at))), "when the latest overlap began"),
        ColumnDefinition("next_collision_at", Time(|row| row.next_collision_at.map(Timestamp::from_micros)),
            "when the next overlap begins if both jobs keep their period, offset and duration; null if they will not overlap, or either job is inactive"),
    ]},
};

#[derive(Clone)]
pub(super) struct JobPairRow {
    pool: String,
    jobs: [String; 2],
    periods: [i64; 2],
    beat_period: i64,
    slots: i64,
    collision_count: i64,
    last_collision_at: i64,
    next_collision_at: Option<i64>,
}

/// One run's usage of one pool, including the time that the run was queued.
#[derive(Clone, Copy)]
struct RunPoolUsage {
    scheduled_at: i64,
    ready_at: i64,
    start: i64,
    end: i64,
    slot_micros: i64,
}

/// A job's runs in one pool, with their median period, duration and slot count.
struct PeriodicJob<'a> {
    job: &'a str,
    usages: Vec<RunPoolUsage>,
    period: i64,
    /// The scheduled time of the latest run, plus the median delay until a recent run became ready.
    anchor: i64,
    duration: i64,
    slots: i64,
}

type PoolJobMap<V> = HashMap<String, HashMap<String, V>>;

fn compute_job_pairs(context: &AggregateContext) -> Result<RowIteratorFactory<JobPairRow>> {
    let columns = [
        "finished_at",
        "started_at",
        "ready_at",
        "scheduled_at",
        "launch",
        "pool",
        "job",
        "slots",
        "try",
    ];
    let mut attempts = context.scan_table("attempts", &columns, &[])?;
    let (earliest, latest) = attempts.get_time_range().into_inner();
    let window_start = latest.saturating_sub(LOOKBACK_MICROS).max(earliest);
    attempts.batches.retain(|batch| batch.statistics.may_overlap_range(&(window_start..=latest)));

    let mut slot_micros_by_pool = BTreeMap::<String, HashMap<String, i64>>::new();
    let sum_slot_micros = |sums: &mut PoolJobMap<i64>, attempts: BatchColumns| {
        visit_pool_usages(attempts, window_start, |pool, job, usage| {
            *get_or_insert_default(get_or_insert_default(sums, pool), job) += usage.slot_micros
        });
    };
    for (pool, jobs) in attempts.fold_batches(sum_slot_micros)?.into_iter().flatten() {
        let sums = slot_micros_by_pool.entry(pool).or_default();
        jobs.into_iter()
            .for_each(|(job, slot_micros)| *sums.entry(job).or_default() += slot_micros);
    }
    let mut mean_loads = HashMap::default();
    for (pool, jobs) in &mut slot_micros_by_pool {
        mean_loads
            .insert(pool.clone(), jobs.values().sum::<i64>() / (latest - window_start).max(1));
        let mut ranked_jobs: Vec<_> = jobs.drain().collect();
        ranked_jobs.sort_unstable_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
        jobs.extend(ranked_jobs.into_iter().take(MAX_JOBS_PER_POOL));
    }
    let thread_usages =
        attempts.fold_batches(|usages: &mut PoolJobMap<Vec<RunPoolUsage>>, attempts| {
            visit_pool_usages(attempts, window_start, |pool, job, usage| {
                if slot_micros_by_pool[pool].contains_key(job) {
                    get_or_insert_default(get_or_insert_default(usages, pool), job).push(usage);
                }
            });
        })?;

    let mut pairs = Vec::new();
    for (pool, jobs) in &slot_micros_by_pool {
        let collect_usages = |job: &str| {
            thread_usages
                .iter()
                .filter_map(|usages| usages.get(pool)?.get(job))
                .flatten()
                .copied()
                .collect()
        };
        let mut periodic_jobs: Vec<_> = jobs
            .keys()
            .filter_map(|job| PeriodicJob::from_usages(job, collect_usages(job)))
            .collect();
        periodic_jobs.sort_unstable_by_key(|periodic_job| (periodic_job.period, periodic_job.job));
        for (index, a) in periodic_jobs.iter().enumerate() {
            let candidates = periodic_jobs[index..]
                .iter()
                .filter(|b| b.period != a.period && a.slots + b.slots > mean_loads[pool]);
            pairs.extend(
                candidates.filter_map(|b| analyze_job_pair(pool, a, b, latest, context.now)),
            );
        }
    }
    Ok(to_iterator_factory(pairs))
}

fn visit_pool_usages(
    attempts: BatchColumns,
    window_start: i64,
    mut visit: impl FnMut(&str, &str, RunPoolUsage),
) {
    let [scheduled_times, ready_times, start_times, finish_times] =
        ["scheduled_at", "ready_at", "started_at", "finished_at"]
            .map(|name| attempts.get_time_column(name));
    let [launches, pools, jobs] =
        ["launch", "pool", "job"].map(|name| attempts.get_text_column(name));
    let [slots, tries] = ["slots", "try"].map(|name| attempts.get_integer_column(name));
    for row in attempts.get_row_indices() {
        // Triggers, backfills and reruns are not periodic.
        let is_scheduled = launches.value(row).ends_with('Z') && tries.value(row) == 1;
        if let (Some(pool), Some(start), Some(end)) =
            (get_value(pools, row), get_value(start_times, row), get_value(finish_times, row))
            && is_scheduled
            && end >= window_start
        {
            let (scheduled_at, ready_at) = (
                scheduled_times.value(row),
                get_value(ready_times, row).unwrap_or(start).min(start),
            );
            visit(
                pool,
                jobs.value(row),
                RunPoolUsage {
                    scheduled_at,
                    ready_at,
                    start,
                    end,
                    slot_micros: slots.value(row) * (end - start),
                },
            );
        }
    }
}

fn compute_median(values: impl Iterator<Item = i64>) -> Option<i64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}

impl<'a> PeriodicJob<'a> {
    fn from_usages(job: &'a str, mut usages: Vec<RunPoolUsage>) -> Option<Self> {
        usages.sort_unstable_by_key(|usage| usage.scheduled_at);
        usages.dedup_by(|next_usage, run| {
            let is_same_run = next_usage.scheduled_at == run.scheduled_at;
            if is_same_run {
                (run.ready_at, run.start, run.end) = (
                    run.ready_at.min(next_usage.ready_at),
                    run.start.min(next_usage.start),
                    run.end.max(next_usage.end),
                );
                run.slot_micros += next_usage.slot_micros;
            }
            is_same_run
        });
        let list_recent_usages = || usages.iter().rev().take(5);
        let compute_slots = |usage: &RunPoolUsage| {
            (usage.slot_micros as f64 / (usage.end - usage.start).max(1) as f64).round() as i64
        };
        Some(Self {
            job,
            period: compute_median(
                usages.windows(2).map(|runs| runs[1].scheduled_at - runs[0].scheduled_at),
            )?,
            anchor: usages.last()?.scheduled_at
                + compute_median(
                    list_recent_usages().map(|usage| usage.ready_at - usage.scheduled_at),
                )?,
            duration: compute_median(usages.iter().map(|usage| usage.end - usage.start))?,
            slots: compute_median(usages.iter().map(compute_slots))?.max(1),
            usages,
        })
    }

    /// Returns the predicted ready time of the first run that ends after `time`.
    fn predict_ready_time(&self, time: i64) -> i64 {
        self.anchor
            + ((time - self.duration - self.anchor).div_euclid(self.period) + 1) * self.period
    }
}

fn analyze_job_pair(
    pool: &str,
    a: &PeriodicJob,
    b: &PeriodicJob,
    latest: i64,
    now: i64,
) -> Option<JobPairRow> {
    let (mut collision_count, mut last_collision_at, mut remaining_usages) =
        (0, 0, a.usages.as_slice());
    for run in &b.usages {
        remaining_usages = &remaining_usages
            [remaining_usages.iter().take_while(|other| other.end <= run.ready_at).count()..];
        if let Some(other) = remaining_usages.first().filter(|other| other.ready_at < run.end) {
            (collision_count, last_collision_at) =
                (collision_count + 1, run.ready_at.max(other.ready_at));
        }
    }
    let (mut divisor, mut remainder) = (b.period, a.period);
    while remainder != 0 {
        (divisor, remainder) = (remainder, divisor % remainder);
    }
    let period_count = a.period / divisor;
    let are_both_active = [a, b]
        .iter()
        .all(|job| latest - job.anchor <= MAX_MISSED_PERIODS * job.period + job.duration);
    let predict_collision = |period_index| {
        let ready_at = b.predict_ready_time(now) + period_index * b.period;
        Some(a.predict_ready_time(ready_at).max(ready_at))
            .filter(|&start| start < ready_at + b.duration && start >= now)
    };
    (collision_count >= MIN_COLLISIONS).then(|| JobPairRow {
        pool: pool.into(),
        jobs: [a.job.into(), b.job.into()],
        periods: [a.period, b.period],
        beat_period: period_count.saturating_mul(b.period),
        slots: a.slots + b.slots,
        collision_count,
        last_collision_at,
        next_collision_at: (0..=period_count.min(MAX_FORECAST_PERIODS))
            .find_map(predict_collision)
            .filter(|_| are_both_active),
    })
}
