//! Expands a backfill's `from` and `to` into scheduled times.

use std::time::Duration;

use jiff::civil::Date;
use stagger_model::Timestamp;
use stagger_timetable::{DayBoundary, SchedulePlan, parse_time};

use crate::error::{OperationError, Result};
use crate::limits::MAX_BACKFILL_TIMES;
use crate::requests::BackfillRequest;

/// Lists the scheduled times in the range, up to the job's `cursor`. The result is sorted and is not empty.
///
/// A date without a time of day selects the runs with that `STAGGER_DATE`, each of which is scheduled at the end of its interval.
pub fn list_scheduled_times(
    schedule: &SchedulePlan,
    request: &BackfillRequest,
    cursor: Timestamp,
) -> Result<Vec<Timestamp>> {
    let (from, to) = (request.from.clone(), request.to.clone());
    let parse_bound = |text: &str, boundary| {
        parse_time(text, schedule.get_time_zone(), boundary).map_err(OperationError::InvalidTime)
    };
    let (start, end) =
        (parse_bound(&from, DayBoundary::Start)?, parse_bound(&to, DayBoundary::End)?);
    if end < start {
        return Err(OperationError::ReversedRange { from, to });
    }
    let [from_date, to_date] = [&from, &to].map(|text| Date::strptime("%F", text).ok());
    let find_next_time = |time| schedule.find_next_occurrence(time).map(|next| next.scheduled_at);
    let first_time = find_next_time(start - Duration::from_micros(1));
    let mut previous_time = None;
    let times: Vec<_> = std::iter::successors(first_time, |&time| find_next_time(time))
        .take_while(|&time| time <= cursor)
        .map(|time| schedule.build_scheduled_interval(previous_time.replace(time), time))
        .skip_while(|interval| from_date.is_some_and(|date| interval.date < date))
        .take_while(|interval| to_date.map_or(interval.end <= end, |date| interval.date <= date))
        .map(|interval| interval.end)
        .take(MAX_BACKFILL_TIMES + 1)
        .collect();
    match times.len() {
        0 if from_date.or(to_date).is_some() => Err(OperationError::EmptyDateRange { from, to }),
        0 => Err(OperationError::EmptyTimeRange { from, to }),
        1..=MAX_BACKFILL_TIMES => Ok(times),
        _ => Err(OperationError::TooManyTimes { from, to }),
    }
}
