//! Searches for a schedule's matching times. A wall time is the number of seconds since 1970 in a zone's local time.

use jiff::civil::{Date, date};
use jiff::tz::{Offset, TimeZone};
use stagger_model::Timestamp;

use super::CronSchedule;

const DAY: i64 = 86_400;

/// The rarest date, 29 February on a given weekday, occurs at least once every 40 years.
const SEARCH_YEARS: i64 = 50;

/// The calendar repeats every 28 years, so these months cover every combination of month length and first weekday.
fn iter_calendar_cycle() -> impl Iterator<Item = Date> {
    (2000..2028).flat_map(|year| (1..=12).map(move |month| date(year, month, 1)))
}

impl CronSchedule {
    /// Returns the first matching time strictly after `after`.
    pub fn find_next_time(&self, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
        let to_timestamp = |seconds| Timestamp::from_seconds(seconds).to_jiff();
        let get_offset_at = |seconds| i64::from(zone.to_offset(to_timestamp(seconds)).seconds());
        let mut from = after.as_seconds() + 1;
        let horizon = (from + SEARCH_YEARS * 366 * DAY).min(Timestamp::MAX.as_seconds());

        // Each iteration searches one time range with a constant UTC offset.
        while from < horizon {
            let offset = get_offset_at(from);
            let mut wall_time = from + offset;
            if !self.follows_wall_clock
                && let Some(transition) = zone.preceding(to_timestamp(from + 1)).next()
            {
                // Resume from the wall time just before the transition. After a gap, this includes the
                // skipped wall times. After a fold, it excludes the wall times that have already fired.
                let transition_at = transition.timestamp().as_second();
                let wall_time_before_transition = transition_at + get_offset_at(transition_at - 1);
                wall_time = if from == transition_at {
                    wall_time_before_transition
                } else {
                    wall_time.max(wall_time_before_transition)
                };
            }
            let candidate = (self.find_next_wall_time(wall_time)? - offset).max(from);
            match zone.following(to_timestamp(from)).next() {
                Some(transition) if transition.timestamp().as_second() <= candidate => {
                    from = transition.timestamp().as_second();
                }
                _ => return (candidate < horizon).then(|| Timestamp::from_seconds(candidate)),
            }
        }
        None
    }

    /// Returns the last matching time in the minute of `time`, and the number of matches from `time` to the end of that minute.
    /// `time` must match the schedule. Returns `None` if a UTC offset transition could have shifted `time`.
    pub fn count_remaining_occurrences_in_minute(
        &self,
        time: Timestamp,
    ) -> Option<(Timestamp, u32)> {
        let remaining_seconds = self.seconds.0 >> time.as_seconds().rem_euclid(60);
        let last = Timestamp::from_seconds(
            time.as_seconds() + i64::from(remaining_seconds.checked_ilog2()?),
        );
        self.follows_wall_clock.then_some((last, remaining_seconds.count_ones()))
    }

    /// Returns the first matching wall time at or after `from`.
    fn find_next_wall_time(&self, from: i64) -> Option<i64> {
        let today = Offset::UTC.to_datetime(jiff::Timestamp::from_second(from).ok()?).date();
        let next_time_today = self.find_next_time_of_day(from.rem_euclid(DAY));
        let earliest_time_of_day = self.find_next_time_of_day(0)?;

        let mut month = today.first_of_month();
        let mut month_start = (from.div_euclid(DAY) - i64::from(today.day() - 1)) * DAY;
        let mut first_day = i64::from(today.day()) + i64::from(next_time_today.is_none());
        for _ in 0..SEARCH_YEARS * 12 {
            if self.months.has_value(month.month().into())
                && let Some(day) = self.days.match_days(month).find_value_at_or_after(first_day)
            {
                let midnight = month_start + (day - 1) * DAY;
                return Some(
                    midnight
                        + next_time_today
                            .filter(|_| midnight <= from)
                            .unwrap_or(earliest_time_of_day),
                );
            }
            month_start += i64::from(month.days_in_month()) * DAY;
            month = month.last_of_month().tomorrow().ok()?;
            first_day = 1;
        }
        None
    }

    fn find_next_time_of_day(&self, from: i64) -> Option<i64> {
        let (hour, minute, second) = (from / 3600, from / 60 % 60, from % 60);
        let find_time_in_minute =
            |minute: i64, from: i64| Some(minute * 60 + self.seconds.find_value_at_or_after(from)?);
        let find_time_in_hour =
            |from: i64| find_time_in_minute(self.minutes.find_value_at_or_after(from)?, 0);
        if self.hours.has_value(hour) {
            let this_minute =
                find_time_in_minute(minute, second).filter(|_| self.minutes.has_value(minute));
            if let Some(second_of_hour) = this_minute.or_else(|| find_time_in_hour(minute + 1)) {
                return Some(hour * 3600 + second_of_hour);
            }
        }
        Some(self.hours.find_value_at_or_after(hour + 1)? * 3600 + find_time_in_hour(0)?)
    }

    /// Iterates over the months of the calendar cycle, each with a bitmask of matching days, which is 0 for a non-matching month.
    fn iter_matching_days(&self) -> impl Iterator<Item = (Date, u64)> {
        iter_calendar_cycle().map(|month| {
            (
                month,
                if self.months.has_value(month.month().into()) {
                    self.days.match_days(month).0
                } else {
                    0
                },
            )
        })
    }

    pub(super) fn has_matching_day(&self) -> bool {
        self.iter_matching_days().any(|(_, days)| days != 0)
    }

    fn has_consecutive_days(&self) -> bool {
        let mut day_before = 0;
        self.iter_matching_days().any(|(month, days)| {
            let with_day_before = days | day_before;
            day_before = days >> month.days_in_month();
            with_day_before & with_day_before >> 1 != 0
        })
    }

    /// Returns the minimum number of seconds between two matching times, ignoring UTC offset transitions, capped at one day.
    pub fn compute_min_interval_seconds(&self) -> i64 {
        // The gap across midnight can be the shortest only if the schedule matches both late and early hours.
        let includes_midnight_gap = self.hours.compute_span() < 12 || self.has_consecutive_days();
        let mut gap = if includes_midnight_gap { DAY } else { 2 * DAY };
        for (values, unit) in [(self.hours, 3600), (self.minutes, 60), (self.seconds, 1)] {
            let steps = values.iter().zip(values.iter().skip(1)).map(|(a, b)| (b - a) * unit);
            gap = steps.fold(gap - values.compute_span() * unit, i64::min);
        }
        gap.min(DAY)
    }
}
