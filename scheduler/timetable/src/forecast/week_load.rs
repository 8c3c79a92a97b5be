//! Forecasts the pool load and the missed deadlines of the coming week. One forecast serves every week that starts in the same
//! quarter of an hour, because it stores its first and last quarter by minute.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{PoolName, TeamScope};

use super::job_set::ForecastJobSet;
use super::week::{BUCKET_SECONDS, BalancedForecast, ForecastWeek, WEEK};
use super::{ForecastContext, ForecastLimitError, LateRun, LoadSeries, MINUTE, OffsetMove};

/// The demand for one pool in the coming week.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PoolDemand {
    pub pool: PoolName,
    pub slots: u32,
    /// The highest number of slots requested concurrently, ignoring `slots`.
    pub peak: u32,
    /// The number of minutes in which attempts queue.
    pub queued_minutes: u32,
    pub longest_wait_seconds: u32,
}

#[derive(Clone, Copy, Default)]
struct IntervalLoad {
    peak_slots: u32,
    queued_minutes: u32,
    longest_wait_seconds: u32,
}

struct PoolForecast {
    slots: u32,
    mean_slots: f64,
    /// The load of each interval of `LoadForecast::interval_starts`.
    intervals: Vec<IntervalLoad>,
}

pub struct LoadForecast {
    interval_starts: Vec<i64>,
    pools: BTreeMap<PoolName, PoolForecast>,
    /// Each job's largest overrun in the first quarter of an hour, in the last, and between them. Sorted by job and then by time.
    late_runs: Vec<LateRun>,
}

fn to_saturated_u32(value: i64) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

impl ForecastContext<'_> {
    /// Forecasts the load after the moves of [`Self::plan_balance_moves`].
    pub fn forecast_balanced_load(
        &self,
    ) -> Result<BalancedForecast<LoadForecast>, ForecastLimitError> {
        let moves = self.plan_balance_moves()?;
        Ok(BalancedForecast { move_count: moves.len(), forecast: self.forecast_load(&moves)? })
    }

    /// Forecasts the load with `moves` applied to the current offsets.
    pub fn forecast_load(&self, moves: &[OffsetMove]) -> Result<LoadForecast, ForecastLimitError> {
        let start = ForecastWeek::from_time(self.from).get_bucket_start().as_seconds();
        let end = start + WEEK + BUCKET_SECONDS;
        let sections = [
            (start..start + BUCKET_SECONDS, MINUTE),
            (start + BUCKET_SECONDS..start + WEEK, BUCKET_SECONDS),
            (start + WEEK..end, MINUTE),
        ];
        let interval_starts: Vec<_> = (sections.iter().cloned())
            .flat_map(|(seconds, step)| seconds.step_by(step as usize))
            .collect();
        let get_interval_index =
            |second: i64| interval_starts.partition_point(|&start| start <= second) - 1;

        let job_set = ForecastJobSet::new(self, start..end)?;
        let offsets = job_set.compute_offsets_after_moves(moves);
        let start_offsets = job_set.dependencies.compute_start_offsets(&offsets);
        let (mut pools, mut waits_by_pool) = (BTreeMap::new(), HashMap::new());
        for (pool, tasks) in job_set.group_tasks_by_pool(&start_offsets) {
            let Some((name, spec)) = pool.and_then(|pool| self.pools.get_key_value(pool)) else {
                continue;
            };
            let (timeline, waits) = job_set.compute_pool_demand(Some(spec), &tasks);
            let mut intervals = vec![IntervalLoad::default(); interval_starts.len()];
            for (seconds, level) in timeline.iter_segments(end) {
                let indexes =
                    get_interval_index(seconds.start)..=get_interval_index(seconds.end - 1);
                for interval in &mut intervals[indexes] {
                    interval.peak_slots = interval.peak_slots.max(to_saturated_u32(level));
                }
            }
            let minute_waits = (start..).step_by(MINUTE as usize).zip(&waits);
            for (second, &wait) in minute_waits.filter(|(_, wait)| **wait > 0) {
                let interval = &mut intervals[get_interval_index(second)];
                interval.queued_minutes += 1;
                interval.longest_wait_seconds =
                    interval.longest_wait_seconds.max(to_saturated_u32(wait));
            }
            if waits.iter().any(|&wait| wait > 0) {
                waits_by_pool.insert(name, waits);
            }
            let mean_slots = timeline.mean.max(0.0);
            pools.insert(name.clone(), PoolForecast { slots: spec.slots, mean_slots, intervals });
        }

        let mut late_runs = Vec::new();
        for (job, &start_offset) in job_set.jobs.iter().zip(&start_offsets) {
            late_runs.extend(sections.iter().filter_map(|(seconds, _)| {
                job_set.predict_deadline_miss(job, start_offset, seconds.clone(), &waits_by_pool)
            }));
        }
        Ok(LoadForecast { interval_starts, pools, late_runs })
    }
}

/// The `week` of each method must start in the quarter of an hour for which the forecast was computed.
impl LoadForecast {
    fn iter_intervals(
        &self,
        pool: &PoolForecast,
        week: ForecastWeek,
    ) -> impl Iterator<Item = (i64, IntervalLoad)> {
        let intervals = self.interval_starts.iter().copied().zip(pool.intervals.iter().copied());
        intervals.filter(move |&(start, _)| week.contains_second(start))
    }

    /// Returns the slots requested of `pool`, which are zero if no scheduled job uses it.
    pub fn build_pool_series(&self, pool: &PoolName, week: ForecastWeek) -> LoadSeries {
        let pool = self.pools.get(pool);
        let intervals = pool.into_iter().flat_map(|pool| self.iter_intervals(pool, week));
        let values = intervals.map(|(start, load)| (start, load.peak_slots.into()));
        week.build_series(values, pool.map_or(0.0, |pool| pool.mean_slots))
    }

    /// Lists the pools that scheduled jobs use, in order of name.
    pub fn list_pool_demands(&self, week: ForecastWeek) -> Vec<PoolDemand> {
        let build_demand = |(name, pool): (&PoolName, &PoolForecast)| {
            let iter_loads = || self.iter_intervals(pool, week).map(|(_, load)| load);
            PoolDemand {
                pool: name.clone(),
                slots: pool.slots,
                peak: iter_loads().map(|load| load.peak_slots).fold(0, u32::max),
                queued_minutes: iter_loads().map(|load| load.queued_minutes).sum(),
                longest_wait_seconds: (iter_loads().map(|load| load.longest_wait_seconds))
                    .fold(0, u32::max),
            }
        };
        self.pools.iter().map(build_demand).collect()
    }

    /// Lists the run with the largest deadline overrun of each job of `scope`, in order of job name.
    pub fn list_late_runs(&self, week: ForecastWeek, scope: &TeamScope) -> Vec<&LateRun> {
        let runs_by_job = self.late_runs.chunk_by(|left, right| left.job == right.job);
        runs_by_job
            .filter(|runs| scope.contains_job(&runs[0].job))
            .filter_map(|runs| {
                (runs.iter().filter(|run| week.contains_second(run.scheduled_at.as_seconds())))
                    .min_by_key(|run| Reverse(run.late_by_seconds))
            })
            .collect()
    }
}
