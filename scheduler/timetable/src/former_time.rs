//! Matches a scheduled time with the time that the same occurrence had before the schedule was moved.

use std::time::Duration;

use jiff::civil::Date;
use stagger_model::{DataInterval, Timestamp};

use crate::{SchedulePlan, SchedulePlanner, ScheduledJob};

const DAY: Duration = Duration::from_hours(24);
/// The length of a day on which the clock skips an hour.
const SHORTEST_DAY: Duration = Duration::from_hours(23);

/// A scheduled time, `end`, with the start and the date of its data interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScheduledInterval {
    pub start: Timestamp,
    pub end: Timestamp,
    pub date: Date,
}

impl ScheduledInterval {
    pub fn to_data_interval(self) -> DataInterval {
        DataInterval::from_date(self.start, self.date)
    }

    pub fn get_length(&self) -> Duration {
        self.end.get_duration_since(self.start)
    }

    /// Returns whether the interval is a day or longer, so that its date identifies it.
    pub fn has_own_date(&self) -> bool {
        self.get_length() >= SHORTEST_DAY
    }

    /// Returns whether `former` is this occurrence under a schedule with a similar period, but another time or time zone.
    /// Intervals of a day or more match by date, and shorter ones by overlap.
    pub fn is_same_occurrence(&self, former: &Self) -> bool {
        let (length, former_length) = (self.get_length(), former.get_length());
        if length >= former_length * 2 || former_length >= length * 2 {
            false
        } else if self.has_own_date() {
            self.date == former.date && self.end < former.end + DAY && former.end < self.end + DAY
        } else {
            let midpoint = self.start + length / 2;
            former.start < midpoint && midpoint <= former.end
        }
    }
}

impl SchedulePlan {
    /// Returns the interval from `start` to `end`. `start` defaults to the previous scheduled time.
    pub fn build_scheduled_interval(
        &self,
        start: Option<Timestamp>,
        end: Timestamp,
    ) -> ScheduledInterval {
        let interval = self.compute_interval(start, end);
        ScheduledInterval { start: interval.start, end, date: interval.get_start_date() }
    }
}

impl ScheduledJob {
    /// Returns the interval of the launch at `end`, which follows the job's scheduled time `previous_time`.
    pub(crate) fn compute_launch_interval(
        &self,
        planner: &mut SchedulePlanner,
        plan: &SchedulePlan,
        previous_time: Option<Timestamp>,
        end: Timestamp,
    ) -> DataInterval {
        let Some(start) = previous_time else {
            let interval = plan.build_scheduled_interval(None, end);
            return DataInterval::from_date(
                self.find_former_time(planner, plan, interval.start),
                interval.date,
            );
        };
        // The date of `start` is in the time zone that scheduled it.
        match self.retired_timings.iter().find(|retired| start <= retired.until) {
            Some(retired) => planner
                .build_validated_plan(&self.name, &retired.timing)
                .compute_interval(Some(start), end),
            None => plan.compute_interval(Some(start), end),
        }
    }

    /// Maps a `time` of the current `plan` to the earlier time at which a replaced schedule had that occurrence, or else to itself.
    /// The earlier time is in the interval of the occurrence's run, whichever of the schedules it ran under.
    ///
    /// A replaced schedule is retained until the first launch of the current one. The interval of that launch starts at the
    /// last time of the replaced schedule, so it covers any `time` that was never scheduled.
    pub(crate) fn find_former_time(
        &self,
        planner: &mut SchedulePlanner,
        plan: &SchedulePlan,
        time: Timestamp,
    ) -> Timestamp {
        let interval = std::cell::LazyCell::new(|| plan.build_scheduled_interval(None, time));
        let replaced_schedules = self.retired_timings.iter();
        let replaced_schedules = replaced_schedules.filter(|retired| {
            time <= retired.until && !retired.timing.has_same_cron_times(&self.spec.timing)
        });
        let former_times = replaced_schedules.filter_map(|retired| {
            let former_plan = planner.build_validated_plan(&self.name, &retired.timing);
            let next_time = former_plan.find_next_occurrence(time).map(|next| next.scheduled_at);
            former_plan.find_latest_scheduled_time(time).into_iter().chain(next_time).find(
                |&former_time| {
                    former_time <= retired.until
                        && interval.is_same_occurrence(
                            &former_plan.build_scheduled_interval(None, former_time),
                        )
                },
            )
        });
        former_times.fold(time, Ord::min)
    }
}
