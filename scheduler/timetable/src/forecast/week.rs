//! Forecasts the launches of the coming week. One forecast serves every week that starts on the same UTC day.

use std::cmp::Reverse;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::Timestamp;

use super::balance::plan_offset_moves;
use super::job_set::ForecastJobSet;
use super::load::LoadDeltas;
use super::{DAY, ForecastContext, ForecastLimitError, LoadSeries, MINUTE, ScenarioName};

pub(super) const WEEK: i64 = 7 * DAY;
/// Every UTC offset in use is a multiple of this, so that a bucket is within one local hour in any time zone.
pub(super) const BUCKET_SECONDS: i64 = 15 * MINUTE;
const MINUTES_PER_DAY: usize = (DAY / MINUTE) as usize;

/// The seven days from the start of a minute.
#[derive(Clone, Copy, Debug)]
pub struct ForecastWeek {
    start: i64,
}

impl ForecastWeek {
    /// Returns the week that starts with the minute that contains `time`.
    pub fn from_time(time: Timestamp) -> Self {
        Self { start: time.as_seconds().div_euclid(MINUTE) * MINUTE }
    }

    pub fn get_times(self) -> Range<Timestamp> {
        Timestamp::from_seconds(self.start)..Timestamp::from_seconds(self.start + WEEK)
    }

    /// Weeks with the same result can share a [`LaunchForecast`].
    pub fn get_day_start(self) -> Timestamp {
        Timestamp::from_seconds(self.start.div_euclid(DAY) * DAY)
    }

    /// Weeks with the same result can share a [`super::LoadForecast`].
    pub fn get_bucket_start(self) -> Timestamp {
        Timestamp::from_seconds(self.start.div_euclid(BUCKET_SECONDS) * BUCKET_SECONDS)
    }

    pub(super) fn contains_second(self, second: i64) -> bool {
        (self.start..self.start + WEEK).contains(&second)
    }

    /// Builds a series from `(second, value)` pairs of this week, in time order. Each point is a quarter of a UTC hour.
    pub(super) fn build_series(
        self,
        values: impl Iterator<Item = (i64, i64)>,
        mean: f64,
    ) -> LoadSeries {
        let first_second = self.get_bucket_start().as_seconds();
        let get_bucket_index = |second: i64| ((second - first_second) / BUCKET_SECONDS) as usize;
        let points = vec![0; get_bucket_index(self.start + WEEK - 1) + 1];
        let mut series = LoadSeries { peak: 0, peak_at: self.get_times().start, mean, points };
        for (second, value) in values {
            let point = &mut series.points[get_bucket_index(second)];
            *point = value.max(*point);
            if value > series.peak {
                (series.peak, series.peak_at) = (value, Timestamp::from_seconds(second));
            }
        }
        series
    }
}

/// The busiest minute of the week among those with one time of day in UTC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PeakMinute {
    pub at: Timestamp,
    /// The number of launches of all teams.
    pub launches: i64,
    /// The number of launches of the token's jobs that have neither `spread` nor `?`.
    pub unspread: i64,
    /// The number of days that have as many launches at this time of day. `at` is on the first of them.
    pub days: usize,
}

/// The launch count of each minute of eight UTC days.
pub struct LaunchForecast {
    /// The number of active jobs in the scope that have a schedule.
    pub job_count: usize,
    /// The number of those jobs with neither `spread` nor `?`.
    pub unspread_job_count: usize,
    start: i64,
    scenarios: Vec<(ScenarioName, Vec<i64>)>,
    unspread_launches: Vec<i64>,
}

/// A forecast of the coming week after a rebalance.
pub struct BalancedForecast<T> {
    pub move_count: usize,
    pub forecast: T,
}

impl<'a> ForecastContext<'a> {
    /// The time range is eight UTC days, which contain every week that starts on the day of `from`.
    pub(super) fn build_week_job_set(&self) -> Result<ForecastJobSet<'a>, ForecastLimitError> {
        let start = ForecastWeek::from_time(self.from).get_day_start().as_seconds();
        ForecastJobSet::new(self, start..start + DAY + WEEK)
    }

    /// Forecasts the current and written scenarios, and the all-spread scenario if a job of the scope has no spread.
    pub fn forecast_launches(&self) -> Result<LaunchForecast, ForecastLimitError> {
        let job_set = self.build_week_job_set()?;
        let mut scenario_offsets = vec![
            (ScenarioName::Current, job_set.collect_offsets(|job| job.current_offset)),
            (ScenarioName::Written, job_set.collect_offsets(|_| 0)),
        ];
        if job_set.jobs.iter().any(|job| job.auto_spread_offset.is_some()) {
            let offsets =
                job_set.collect_offsets(|job| job.auto_spread_offset.unwrap_or(job.current_offset));
            scenario_offsets.push((ScenarioName::AllSpread, offsets));
        }
        Ok(LaunchForecast::from_offsets(&job_set, scenario_offsets))
    }

    /// Forecasts the scenario after the moves of [`Self::plan_balance_moves`].
    pub fn forecast_balanced_launches(
        &self,
    ) -> Result<BalancedForecast<LaunchForecast>, ForecastLimitError> {
        let job_set = self.build_week_job_set()?;
        let moves = plan_offset_moves(&job_set);
        let offsets = job_set.compute_offsets_after_moves(&moves);
        let forecast =
            LaunchForecast::from_offsets(&job_set, vec![(ScenarioName::Balanced, offsets)]);
        Ok(BalancedForecast { move_count: moves.len(), forecast })
    }
}

fn compute_mean(counts: &[i64]) -> f64 {
    counts.iter().sum::<i64>() as f64 / counts.len() as f64
}

/// The `week` of each method must start on the UTC day for which the forecast was computed.
impl LaunchForecast {
    fn from_offsets(
        job_set: &ForecastJobSet,
        scenario_offsets: Vec<(ScenarioName, Vec<i64>)>,
    ) -> Self {
        let (mut unspread_deltas, mut unspread_job_count) = (LoadDeltas::default(), 0);
        for job in job_set.jobs.iter().filter(|job| job.auto_spread_offset.is_some()) {
            unspread_deltas.add_delta(job.schedule_index, job.current_offset, 1);
            unspread_job_count += 1;
        }
        Self {
            job_count: job_set.jobs.iter().filter(|job| job.is_in_team).count(),
            unspread_job_count,
            start: job_set.time_range.start,
            scenarios: (scenario_offsets.into_iter())
                .map(|(name, offsets)| (name, job_set.count_launches_by_minute(&offsets)))
                .collect(),
            unspread_launches: unspread_deltas.sum_load_by_minute(job_set),
        }
    }

    fn select_week<'a>(&self, counts: &'a [i64], week: ForecastWeek) -> &'a [i64] {
        &counts[((week.start - self.start) / MINUTE) as usize..][..(WEEK / MINUTE) as usize]
    }

    /// Lists the launches per minute of each scenario.
    pub fn list_series(&self, week: ForecastWeek) -> Vec<(ScenarioName, LoadSeries)> {
        let build_series = |(name, counts): &(ScenarioName, Vec<i64>)| {
            let counts = self.select_week(counts, week);
            let values = (week.start..).step_by(MINUTE as usize).zip(counts.iter().copied());
            (*name, week.build_series(values, compute_mean(counts)))
        };
        self.scenarios.iter().map(build_series).collect()
    }

    /// Lists the minutes of the first scenario that exceed its mean. Minutes with the same time of day count as one peak.
    pub fn list_peak_minutes(&self, week: ForecastWeek) -> Vec<PeakMinute> {
        let counts = self.select_week(&self.scenarios[0].1, week);
        let (unspread_counts, mean) =
            (self.select_week(&self.unspread_launches, week), compute_mean(counts));
        let find_peak = |first_index: usize| {
            let indexes = (first_index..counts.len()).step_by(MINUTES_PER_DAY);
            let index = indexes.clone().min_by_key(|&index| Reverse(counts[index]))?;
            let launches = counts[index];
            (launches as f64 > mean).then(|| PeakMinute {
                at: Timestamp::from_seconds(week.start + index as i64 * MINUTE),
                launches,
                unspread: unspread_counts[index],
                days: indexes.filter(|&index| counts[index] == launches).count(),
            })
        };
        (0..MINUTES_PER_DAY).filter_map(find_peak).collect()
    }
}
