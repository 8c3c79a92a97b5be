//! Describes a cron schedule in English.

use super::days::DayMatcher;
use super::{BitSet, CronSchedule};

const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
/// A schedule with more times of day than this is described field by field instead of as a list of times.
const MAX_LISTED_TIMES: usize = 4;

fn format_list(mut items: Vec<String>) -> String {
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

fn format_ordinal(number: i64) -> String {
    let suffix = match (number % 10, number / 10) {
        (1, 0 | 2..) => "st",
        (2, 0 | 2..) => "nd",
        (3, 0 | 2..) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}

impl BitSet {
    fn count_values(self) -> usize {
        self.0.count_ones() as usize
    }

    fn get_first_value(self) -> i64 {
        self.0.trailing_zeros().into()
    }

    /// Returns the step between the values if it is constant modulo `cycle`.
    fn find_uniform_step(self, cycle: i64) -> Option<i64> {
        let step = cycle / self.count_values().max(1) as i64;
        (cycle % step == 0
            && self.iter().eq((self.get_first_value() % step..cycle).step_by(step as usize)))
        .then_some(step)
    }

    /// Formats each value with `format_value`. Three or more consecutive values are formatted as a range.
    fn format_ranges(self, format_value: impl Fn(i64) -> String) -> Vec<String> {
        let values: Vec<_> = self.iter().collect();
        let format_range = |consecutive_values: &[i64]| match consecutive_values {
            [first, _, .., last] => {
                vec![format!("{} to {}", format_value(*first), format_value(*last))]
            }
            short_range => short_range.iter().copied().map(&format_value).collect(),
        };
        values.chunk_by(|a, b| a + 1 == *b).flat_map(format_range).collect()
    }

    fn format_numbers(self) -> String {
        format_list(self.format_ranges(|value| value.to_string()))
    }
}

fn format_frequency(step: i64, unit: &str) -> String {
    if step == 1 { format!("every {unit}") } else { format!("every {step} {unit}s") }
}

impl CronSchedule {
    pub fn format_description(&self) -> String {
        let (time, lists_times_of_day) = self.describe_time();
        let months = (self.months.count_values() < 12).then(|| {
            format!(
                " in {}",
                format_list(self.months.format_ranges(|month| MONTHS[month as usize - 1].into()))
            )
        });
        match self.days.format_description() {
            None if lists_times_of_day => format!("every day {time}{}", months.unwrap_or_default()),
            None => time + &months.unwrap_or_default(),
            Some(days) => format!("{time} on {days}{}", months.unwrap_or_default()),
        }
    }

    /// Returns the description of the time fields, and whether it is an explicit list of times of day.
    fn describe_time(&self) -> (String, bool) {
        let Self { seconds, minutes, hours, .. } = *self;
        let format_time = |hour: i64, minute: i64| match seconds.get_first_value() {
            0 => format!("{hour:02}:{minute:02}"),
            second => format!("{hour:02}:{minute:02}:{second:02}"),
        };
        if seconds.count_values() == 1
            && hours.count_values() * minutes.count_values() <= MAX_LISTED_TIMES
        {
            let times = hours
                .iter()
                .flat_map(|hour| minutes.iter().map(move |minute| format_time(hour, minute)));
            return (format!("at {}", format_list(times.collect())), true);
        }
        if seconds.count_values() == 1 && minutes.count_values() == 1 {
            let format_hour = |hour| format_time(hour, minutes.get_first_value());
            return match hours.find_uniform_step(24) {
                Some(1) => (format!("every hour at {}", &format_hour(0)[2..]), false),
                Some(step) => (
                    format!(
                        "{} from {}",
                        format_frequency(step, "hour"),
                        format_hour(hours.get_first_value())
                    ),
                    false,
                ),
                None if hours.format_ranges(format_hour).len() < hours.count_values() => {
                    (format!("hourly, {}", format_list(hours.format_ranges(format_hour))), false)
                }
                None => (format!("at {}", format_list(hours.format_ranges(format_hour))), true),
            };
        }

        let minutes_text = match minutes.find_uniform_step(60) {
            Some(step @ ..60)
                if minutes.get_first_value() == 0 && seconds.get_first_value() == 0 =>
            {
                format_frequency(step, "minute")
            }
            Some(1) => "every minute".into(),
            Some(step @ ..60) => {
                format!(
                    "{} from {}",
                    format_frequency(step, "minute"),
                    &format_time(0, minutes.get_first_value())[2..]
                )
            }
            _ => format!("at minute {}", minutes.format_numbers()),
        };
        let seconds_text = match seconds.find_uniform_step(60) {
            Some(step @ ..60) if seconds.get_first_value() == 0 => format_frequency(step, "second"),
            _ => format!("at second {}", seconds.format_numbers()),
        };
        let sub_hour_text = match (seconds.count_values(), minutes.count_values()) {
            (1, ..60) => minutes_text,
            (1, _) if seconds.get_first_value() == 0 => minutes_text,
            (_, 60) if seconds_text.starts_with("every") => seconds_text,
            (_, 60) => format!("every minute {seconds_text}"),
            _ => format!("{seconds_text} of minute {}", minutes.format_numbers()),
        };
        let hours_text = match hours.count_values() {
            24 => String::new(),
            count if hours.compute_span() + 1 == count as i64 => format!(
                " between {:02}:00 and {:02}:59",
                hours.get_first_value(),
                hours.get_first_value() + hours.compute_span()
            ),
            _ => format!(" in hours {}", hours.format_numbers()),
        };
        (sub_hour_text + &hours_text, false)
    }
}

impl DayMatcher {
    /// Describes the matching days in English. Returns `None` if every day matches.
    fn format_description(&self) -> Option<String> {
        let format_weekday = |day: i64| WEEKDAYS[day as usize % 7].to_owned();
        let mut dates =
            self.days_of_month.format_ranges(|day| format!("the {}", format_ordinal(day)));
        dates.extend(
            self.nearest_workday
                .iter()
                .map(|day| format!("the weekday nearest the {}", format_ordinal(day))),
        );
        dates.extend(self.last_day.then(|| "the last day of the month".into()));
        dates.extend(self.last_workday.then(|| "the last weekday of the month".into()));
        let mut weekdays = self.days_of_week.format_ranges(format_weekday);
        weekdays.extend(
            self.nth_weekdays
                .iter()
                .map(|bit| format!("the {} {}", format_ordinal(bit / 7 + 1), format_weekday(bit))),
        );
        weekdays.extend(
            self.last_weekdays.iter().map(|day| format!("the last {}", format_weekday(day))),
        );

        match (self.days_of_month.count_values() == 31, self.days_of_week.count_values() >= 7) {
            (true, true) => None,
            (true, _) | (_, true) if self.matches_either_field => None,
            (true, false) => Some(format_list(weekdays)),
            (false, true) => Some(format_list(dates)),
            _ if self.matches_either_field => {
                Some(format!("{}, and on {}", format_list(dates), format_list(weekdays)))
            }
            _ => Some(format!(
                "{}, if that is {}",
                format_list(dates),
                format_list(weekdays).replace(" and ", " or ")
            )),
        }
    }
}
