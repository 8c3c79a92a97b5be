//! The active jobs of a forecast, each with its scheduled times, spread window and run profile.

use std::ops::Range;

use foldhash::HashMap;
use stagger_model::{Placement, TeamScope, Timestamp};

use super::dependencies::DependencyGraph;
use super::run_profile::RunProfile;
use super::{DAY, ForecastContext, ForecastLimitError, OffsetMove};
use crate::{SchedulePlanner, ScheduledJob};

/// Limits the stored scheduled times to 400 MB.
pub(super) const MAX_SCHEDULED_TIMES: usize = 50_000_000;
/// Runs scheduled more than this many days before the forecast starts are excluded from the load.
const MAX_LOOKBACK_DAYS: i64 = 35;

pub(super) struct ForecastJobSet<'a> {
    pub forecast: ForecastContext<'a>,
    pub time_range: Range<i64>,
    /// The active jobs, sorted by name.
    pub jobs: Vec<ForecastJob<'a>>,
    /// Sorted lists of scheduled times. Jobs with the same schedule share one list.
    pub schedule_times: Vec<Vec<i64>>,
    pub dependencies: DependencyGraph,
}

pub(super) struct ForecastJob<'a> {
    pub job: &'a ScheduledJob,
    pub is_in_team: bool,
    pub schedule_index: usize,
    /// The exclusive upper bound of the job's offset.
    pub window_seconds: i64,
    pub hashed_offset: i64,
    pub current_offset: i64,
    /// The offset that `spread: auto` would assign. Set only for the team's jobs with fixed placement.
    pub auto_spread_offset: Option<i64>,
    pub profile: RunProfile<'a>,
}

impl<'a> ForecastJobSet<'a> {
    pub fn new(
        forecast: &ForecastContext<'a>,
        time_range: Range<i64>,
    ) -> Result<Self, ForecastLimitError> {
        Self::from_teams(forecast, time_range, &TeamScope::All)
    }

    /// Omits the jobs of teams other than `teams`, so that they add no load.
    pub fn from_teams(
        forecast: &ForecastContext<'a>,
        time_range: Range<i64>,
        teams: &TeamScope,
    ) -> Result<Self, ForecastLimitError> {
        let (mut planner, mut schedule_cache) = (SchedulePlanner::default(), HashMap::default());
        let (mut jobs, mut schedule_times, mut time_count) = (Vec::new(), Vec::new(), 0);
        let is_active = |job: &&ScheduledJob| {
            teams.contains_job(&job.name)
                && !job.is_paused()
                && !job.spec.timing.schedules.is_empty()
        };
        for job in forecast.timetable.iter_jobs().filter(is_active) {
            let (timing, plan) =
                (&job.spec.timing, planner.build_validated_plan(&job.name, &job.spec.timing));
            let pipeline = job.spec.pipeline.as_deref();
            let profile = pipeline
                .map(|pipeline| {
                    RunProfile::from_pipeline(
                        &job.name,
                        pipeline,
                        forecast.pools,
                        forecast.estimates,
                    )
                })
                .unwrap_or_default();
            let lookback_days =
                ((i64::from(plan.get_window_seconds()) + profile.duration - 1) / DAY + 1)
                    .min(MAX_LOOKBACK_DAYS);

            let key =
                (plan.get_schedules().to_vec(), &timing.timezone, &timing.calendar, lookback_days);
            let (schedule_index, gap) = schedule_cache.entry(key).or_insert_with(|| {
                let find_next_time = |&after: &i64| {
                    Some(
                        plan.find_next_occurrence(Timestamp::from_seconds(after))?
                            .scheduled_at
                            .as_seconds(),
                    )
                };
                let times = std::iter::successors(
                    find_next_time(&(time_range.start - lookback_days * DAY - 1)),
                    find_next_time,
                );
                let times: Vec<_> = times.take_while(|&time| time < time_range.end).collect();
                time_count += times.len();
                schedule_times.push(times);
                (schedule_times.len() - 1, None)
            });
            if time_count > MAX_SCHEDULED_TIMES {
                return Err(ForecastLimitError::TooManyScheduledTimes { time_count });
            }
            let (is_in_team, hashed_offset) =
                (forecast.scope.contains_job(&job.name), plan.get_offset().as_secs() as i64);
            let gap = (is_in_team && plan.get_placement() == Placement::Fixed)
                .then(|| *gap.get_or_insert_with(|| plan.compute_auto_window()));
            jobs.push(ForecastJob {
                job,
                is_in_team,
                schedule_index: *schedule_index,
                window_seconds: plan.get_window_seconds().into(),
                hashed_offset,
                current_offset: job.get_balanced_offset().map_or(hashed_offset, Into::into),
                auto_spread_offset: gap
                    .map(|gap| crate::hash::compute_offset(&job.name, gap).into()),
                profile,
            });
        }
        let dependencies = DependencyGraph::from_jobs(&jobs, &schedule_times);
        Ok(Self { forecast: *forecast, time_range, jobs, schedule_times, dependencies })
    }

    pub fn collect_offsets(&self, get_offset: impl Fn(&ForecastJob) -> i64) -> Vec<i64> {
        self.jobs.iter().map(get_offset).collect()
    }

    pub fn compute_offsets_after_moves(&self, moves: &[OffsetMove]) -> Vec<i64> {
        let new_offsets: HashMap<_, _> =
            moves.iter().map(|offset_move| (&offset_move.job, offset_move.to_seconds)).collect();
        self.collect_offsets(|forecast_job| {
            new_offsets
                .get(&forecast_job.job.name)
                .map_or(forecast_job.current_offset, |&to| to.into())
        })
    }

    /// Returns the scheduled times of `forecast_job` within `range`.
    pub fn get_scheduled_times_in_range(
        &self,
        forecast_job: &ForecastJob,
        range: Range<i64>,
    ) -> &[i64] {
        let times = &self.schedule_times[forecast_job.schedule_index];
        let [from, to] =
            [range.start, range.end].map(|bound| times.partition_point(|&time| time < bound));
        &times[from..to.max(from)]
    }
}
