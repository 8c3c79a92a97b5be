//! Forecasts launches and pool load, and computes offsets that reduce the peaks.
//!
//! Scheduled times come from the same [`SchedulePlan`](crate::SchedulePlan)s that launch jobs. All times here are in seconds.

mod balance;
mod dependencies;
mod job_set;
mod launches;
mod load;
mod report;
mod run_profile;
mod scenarios;
mod week;
mod week_load;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{JobName, Placement, PoolName, PoolSpec, TeamScope, Timestamp};

pub use balance::{MoveReason, OffsetMove};
use job_set::ForecastJobSet;
pub use report::{
    ForecastReport, LateRun, LoadPeak, LoadSeries, PlacementScenario, PoolLoad, ScenarioName,
};
pub use run_profile::{DurationEstimate, DurationEstimates};
pub use week::{BalancedForecast, ForecastWeek, LaunchForecast, PeakMinute};
pub use week_load::{LoadForecast, PoolDemand};

use crate::{SchedulePlanner, ScheduledJob, Timetable, TimetableEdit};

/// Iterates in insertion order, so that a forecast is deterministic.
type IndexMap<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;

const MINUTE: i64 = 60;
const DAY: i64 = 24 * 60 * MINUTE;

pub const MAX_FORECAST_DAYS: u32 = 92;
const MAX_LISTED_LAUNCHES: usize = 5_000_000;
/// Balancing more jobs than this takes seconds, so a report then includes the balanced scenario only with `force_balance`.
const MAX_AUTO_BALANCE_JOBS: usize = 5_000;

#[derive(Debug, thiserror::Error)]
pub enum ForecastLimitError {
    #[error("the forecast's `days` is {0}, but must be from 1 to {MAX_FORECAST_DAYS}")]
    InvalidDayCount(u32),
    #[error(
        "the forecast with `days` = {days} exceeds the limit of {MAX_LISTED_LAUNCHES} listed launches: reduce `days`"
    )]
    TooManyLaunches { days: u32 },
    #[error(
        "the forecast has at least {time_count} distinct scheduled times, which exceeds the limit of {}: reduce `days`",
        job_set::MAX_SCHEDULED_TIMES
    )]
    TooManyScheduledTimes { time_count: usize },
}

/// The inputs of a forecast.
#[derive(Clone, Copy)]
pub struct ForecastContext<'a> {
    pub timetable: &'a Timetable,
    pub pools: &'a BTreeMap<PoolName, PoolSpec>,
    pub estimates: &'a DurationEstimates,
    /// Other teams' jobs count toward the load, but are neither listed nor moved.
    pub scope: &'a TeamScope,
    pub from: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Planned")]
pub struct PlannedLaunch {
    pub planned_at: Timestamp,
    pub scheduled_at: Timestamp,
    pub job: JobName,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Launching")]
pub struct JobLaunchCount {
    pub job: JobName,
    pub launches: usize,
    pub placement: Placement,
}

impl ForecastContext<'_> {
    fn compute_time_range(&self, days: u32) -> Result<Range<i64>, ForecastLimitError> {
        let start = self.from.as_seconds().div_euclid(MINUTE) * MINUTE;
        (1..=MAX_FORECAST_DAYS)
            .contains(&days)
            .then_some(start..start + i64::from(days) * DAY)
            .ok_or(ForecastLimitError::InvalidDayCount(days))
    }

    /// Builds the report for `days`. `force_balance` includes the balanced scenario even above `MAX_AUTO_BALANCE_JOBS` jobs.
    pub fn build_report(
        &self,
        days: u32,
        force_balance: bool,
    ) -> Result<ForecastReport, ForecastLimitError> {
        let job_set = ForecastJobSet::new(self, self.compute_time_range(days)?)?;
        let is_balanced = force_balance || job_set.jobs.len() <= MAX_AUTO_BALANCE_JOBS;
        Ok(job_set
            .build_report(is_balanced.then(|| self.plan_balance_moves()).transpose()?.as_deref()))
    }

    /// Returns the launch count of each minute, starting with the minute that contains `from`.
    pub fn count_launches_by_minute(&self, days: u32) -> Result<Vec<i64>, ForecastLimitError> {
        self.count_team_launches_by_minute(days, &TeamScope::All)
    }

    /// Like [`Self::count_launches_by_minute`], for only the jobs of `teams`.
    pub fn count_team_launches_by_minute(
        &self,
        days: u32,
        teams: &TeamScope,
    ) -> Result<Vec<i64>, ForecastLimitError> {
        let job_set = ForecastJobSet::from_teams(self, self.compute_time_range(days)?, teams)?;
        Ok(job_set.count_launches_by_minute(
            &job_set.collect_offsets(|forecast_job| forecast_job.current_offset),
        ))
    }

    /// Returns the jobs that launch in the minute that starts at `from`.
    pub fn list_launches_in_minute(&self) -> Vec<JobLaunchCount> {
        let (mut planner, end) =
            (SchedulePlanner::default(), self.from + Duration::from_secs(MINUTE as u64));
        let launch_counts = self.iter_active_jobs().filter_map(|job| {
            let plan = job.build_plan(&mut planner);
            let occurrences = job
                .iter_occurrences(&plan, &mut planner)
                .skip_launches_before(self.from)
                .take_while(|occurrence| occurrence.planned_at < end);
            let mut occurrences = occurrences
                .filter(|occurrence| !occurrence.is_excepted && occurrence.planned_at >= self.from);
            Some(JobLaunchCount {
                placement: occurrences.next()?.placement,
                launches: 1 + occurrences.count(),
                job: job.name.clone(),
            })
        });
        launch_counts.collect()
    }

    fn iter_team_jobs(&self) -> impl Iterator<Item = &ScheduledJob> {
        self.timetable.iter_jobs().filter(|job| self.scope.contains_job(&job.name))
    }

    fn iter_active_jobs(&self) -> impl Iterator<Item = &ScheduledJob> {
        self.iter_team_jobs().filter(|job| !job.is_paused())
    }

    /// Returns the load with `moves` applied, or with the current offsets if `moves` is empty.
    pub fn build_scenario(
        &self,
        days: u32,
        moves: &[OffsetMove],
    ) -> Result<PlacementScenario, ForecastLimitError> {
        let job_set = ForecastJobSet::new(self, self.compute_time_range(days)?)?;
        Ok(job_set.build_scenario(
            if moves.is_empty() { ScenarioName::Current } else { ScenarioName::Balanced },
            &job_set.compute_offsets_after_moves(moves),
        ))
    }

    /// Returns the moves that `rebalance` would apply. The search treats one week as a repeating period.
    pub fn plan_balance_moves(&self) -> Result<Vec<OffsetMove>, ForecastLimitError> {
        Ok(balance::plan_offset_moves(&self.build_week_job_set()?))
    }

    /// Returns the moves that revert the latest rebalance that moved any of the team's jobs.
    pub fn plan_undo_moves(&self) -> Vec<OffsetMove> {
        let iter_rebalance_records =
            || self.iter_team_jobs().filter_map(|job| Some((job, job.last_rebalance.as_deref()?)));
        let latest_rebalance_at =
            iter_rebalance_records().map(|(_, record)| record.rebalanced_at).max();
        let mut planner = SchedulePlanner::default();
        let moves = iter_rebalance_records().filter(|(_, record)| {
            Some(record.rebalanced_at) == latest_rebalance_at
                && record.previous_offset != record.offset
        });
        moves
            .map(|(job, record)| {
                OffsetMove::from_job(job, record.previous_offset, MoveReason::Undo, &mut planner)
            })
            .collect()
    }

    /// Returns the moves that restore the hashed offset of each of the team's jobs.
    pub fn plan_reset_moves(&self) -> Vec<OffsetMove> {
        let mut planner = SchedulePlanner::default();
        let balanced_jobs = self.iter_team_jobs().filter(|job| job.get_balanced_offset().is_some());
        balanced_jobs
            .map(|job| OffsetMove::from_job(job, None, MoveReason::Reset, &mut planner))
            .collect()
    }
}

impl OffsetMove {
    pub fn to_edit(&self) -> TimetableEdit {
        TimetableEdit::SetOffset {
            name: self.job.clone(),
            offset: self.is_balanced.then_some(self.to_seconds),
            is_final: self.reason == MoveReason::Undo,
        }
    }
}
