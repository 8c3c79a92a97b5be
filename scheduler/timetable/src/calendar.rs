//! Excludes the days in a job's `except`, or shifts their scheduled times to a workday.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Weekday};
use stagger_model::{ScheduleCalendar, ShiftDirection, Timestamp};

use crate::SchedulePlan;

const SECOND: Duration = Duration::from_secs(1);

pub(crate) struct CalendarExceptions<'a> {
    pub calendar: &'a ScheduleCalendar,
    pub plan: &'a SchedulePlan,
}

impl CalendarExceptions<'_> {
    pub fn is_excluded_time(&self, time: Timestamp) -> bool {
        self.is_excluded_date(self.convert_to_wall_time(time).date())
    }

    /// Returns the first scheduled time after `after`.
    pub fn find_next_time(&self, after: Timestamp) -> Option<Timestamp> {
        let find_next_cron_time = |after| self.plan.find_next_cron_time(after);
        let mut unshifted_time = find_next_cron_time(after);
        while let Some(time) = unshifted_time.filter(|&time| self.is_excluded_time(time)) {
            unshifted_time = find_next_cron_time(
                (self.convert_to_timestamp(
                    self.convert_to_wall_time(time).date().tomorrow().ok()?.into(),
                )? - SECOND)
                    .max(time),
            );
        }
        let Some(shift) = self.calendar.shift else { return unshifted_time };

        let (excepted_days, after_wall_time) =
            (&self.calendar.except, self.convert_to_wall_time(after));
        let first_day_index = excepted_days
            .partition_point(|&day| self.find_shifted_date(day, shift) < after_wall_time.date());
        let mut earliest_time = unshifted_time;
        for &day in &excepted_days[first_day_index..] {
            let target_date = self.find_shifted_date(day, shift);
            if earliest_time.is_some_and(|earliest_time| {
                self.convert_to_wall_time(earliest_time).date() < target_date
            }) {
                break;
            }
            let find_shifted_time = || {
                let start = if target_date == after_wall_time.date() {
                    self.convert_to_timestamp(day.to_datetime(after_wall_time.time()))?
                } else {
                    self.convert_to_timestamp(day.into())? - SECOND
                };
                let times = std::iter::successors(find_next_cron_time(start), |&time| {
                    find_next_cron_time(time)
                })
                .map(|time| self.convert_to_wall_time(time));
                let mut shifted_times =
                    times.take_while(|wall_time| wall_time.date() == day).filter_map(|wall_time| {
                        self.convert_to_timestamp(target_date.to_datetime(wall_time.time()))
                    });
                shifted_times.find(|&time| time > after)
            };
            earliest_time = earliest_time.into_iter().chain(find_shifted_time()).min();
        }
        earliest_time
    }

    fn is_excluded_date(&self, day: Date) -> bool {
        self.calendar.except.binary_search(&day).is_ok()
    }

    fn find_shifted_date(&self, day: Date, shift: ShiftDirection) -> Date {
        let step_day = |day: &Date| {
            if shift == ShiftDirection::Earlier {
                day.yesterday().ok()
            } else {
                day.tomorrow().ok()
            }
        };
        let is_workday = |day: &Date| {
            !self.is_excluded_date(*day)
                && !matches!(day.weekday(), Weekday::Saturday | Weekday::Sunday)
        };
        std::iter::successors(Some(day), step_day).find(is_workday).unwrap_or(day)
    }

    fn convert_to_wall_time(&self, time: Timestamp) -> DateTime {
        self.plan.find_nominal_wall_time(time)
    }

    fn convert_to_timestamp(&self, wall_time: DateTime) -> Option<Timestamp> {
        self.plan
            .get_time_zone()
            .to_timestamp(wall_time)
            .ok()
            .map(|time| Timestamp::from_seconds(time.as_second()))
    }
}
