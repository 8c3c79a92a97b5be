use std::time::Duration;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use stagger_model::Timestamp;
use stagger_model::text::quote_value;

/// Whether a date without a time resolves to the first or the last second of that day.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DayBoundary {
    Start,
    End,
}

/// Parses `text` as a timestamp with a UTC offset, or as a local date or date-time in `zone`.
pub fn parse_time(text: &str, zone: &TimeZone, boundary: DayBoundary) -> Result<Timestamp, String> {
    let convert_to_timestamp = |wall_time: DateTime| {
        zone.to_timestamp(wall_time).map(|time| Timestamp::from_micros(time.as_microsecond()))
    };
    let parse_local_time = |_| match Date::strptime("%F", text) {
        Ok(day) if boundary == DayBoundary::End => {
            Ok(convert_to_timestamp(day.tomorrow()?.into())? - Duration::from_secs(1))
        }
        _ => convert_to_timestamp(text.parse()?),
    };
    text.parse().or_else(parse_local_time).map_err(|_| {
        format!(
            "{} is not a time: use the format 2027-01-31, 2027-01-31T09:00 or 2027-01-31T09:00:00Z",
            quote_value(text)
        )
    })
}
