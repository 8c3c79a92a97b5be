//! Calendar arithmetic on timestamps, which are microseconds since 1970-01-01 00:00.

use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp};

use super::interval::{
    Interval, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND,
    format_clock_time,
};

type Result<T> = std::result::Result<T, String>;

const OUT_OF_RANGE: &str = "timestamp out of range: years must be from 1 to 9999";

fn describe_range_error(micros: i64) -> String {
    format!("{OUT_OF_RANGE}, but the value is {micros} microseconds from 1970-01-01")
}

pub(super) fn to_datetime(micros: i64) -> Result<DateTime> {
    let datetime =
        Timestamp::from_microsecond(micros).ok().map(|time| Offset::UTC.to_datetime(time));
    datetime.filter(|datetime| datetime.year() >= 1).ok_or_else(|| describe_range_error(micros))
}

fn to_micros(datetime: DateTime) -> i64 {
    datetime.duration_since(jiff::civil::date(1970, 1, 1).into()).as_micros() as i64
}

/// Parses ISO 8601 `text` with an optional offset or zone name, which defaults to UTC. Returns the local time and the
/// corresponding instant.
pub(super) fn parse_timestamp(text: &str) -> Result<(i64, i64)> {
    let create_error = || {
        format!(
            "invalid input syntax for type timestamp: {text:?}: expected the format 2027-01-31 09:00:00+01"
        )
    };
    let (local_text, zone_name) = match text.trim().rsplit_once(' ') {
        Some((start, name)) if name.starts_with(char::is_alphabetic) => (start.into(), Some(name)),
        Some((start, offset)) if offset.starts_with(['+', '-']) => {
            (format!("{start}{offset}"), None)
        }
        _ => (text.trim().to_owned(), None),
    };
    // The parser would read second 60 as 59, and ignore a zone in brackets.
    let components =
        Pieces::parse(&local_text).ok().filter(|_| !text.contains(":60") && !text.contains('['));
    let components = components.ok_or_else(create_error)?;
    let time = components.time().unwrap_or_default();
    let rounding_micros = (f64::from(time.nanosecond()) / 1e3).round_ties_even() as i64;
    let time = time.with().nanosecond(0).build().map_err(|_| create_error())?;
    let local = to_micros(components.date().to_datetime(time)) + rounding_micros;
    let instant = match (components.to_numeric_offset(), zone_name) {
        (Some(_), Some(_)) => return Err(create_error()),
        (Some(offset), None) => local - i64::from(offset.seconds()) * MICROS_PER_SECOND,
        (None, Some(name)) => convert_local_to_instant(local, &find_time_zone(name)?)?,
        (None, None) => local,
    };
    Ok((local, instant))
}

pub(super) fn format_date(micros: i64) -> Result<String> {
    Ok(to_datetime(micros)?.date().to_string())
}

pub(super) fn format_timestamp(micros: i64) -> Result<String> {
    let time = format_clock_time(micros.rem_euclid(MICROS_PER_DAY).unsigned_abs());
    Ok(format!("{} {time}", format_date(micros)?))
}

pub(super) fn find_time_zone(name: &str) -> Result<TimeZone> {
    // PostgreSQL interprets these abbreviations as fixed offsets, whereas the tz database applies daylight saving time.
    let is_ambiguous =
        ["CET", "EET", "MET", "WET"].iter().any(|word| word.eq_ignore_ascii_case(name));
    let zone = TimeZone::get(name).ok().filter(|_| !is_ambiguous);
    zone.ok_or_else(|| {
        format!(
            "time zone {name:?} is not supported: write the zone's name, such as 'Europe/Berlin'"
        )
    })
}

pub(super) fn convert_instant_to_local(instant: i64, zone: &TimeZone) -> Result<i64> {
    let time = Timestamp::from_microsecond(instant).map_err(|_| describe_range_error(instant))?;
    Ok(to_micros(zone.to_datetime(time)))
}

/// Converts `local` to an instant. A time in a DST gap or fold resolves to the later of its two possible instants.
pub(super) fn convert_local_to_instant(local: i64, zone: &TimeZone) -> Result<i64> {
    let instant = zone.to_ambiguous_timestamp(to_datetime(local)?).later();
    Ok(instant.map_err(|_| describe_range_error(local))?.as_microsecond())
}

/// Adds `interval` to `micros`. The months are added first, and the day is clamped to the length of the resulting month.
pub(super) fn add_interval(micros: i64, interval: Interval) -> Result<i64> {
    let describe_overflow =
        || format!("{OUT_OF_RANGE}, but adding the interval '{interval}' exceeds that range");
    let start = match interval.months {
        0 => micros,
        months => {
            let span = Span::new().try_months(months).map_err(|_| describe_overflow())?;
            to_micros(to_datetime(micros)?.checked_add(span).map_err(|_| describe_overflow())?)
        }
    };
    let end = i128::from(start) + Interval { months: 0, ..interval }.get_total_micros();
    i64::try_from(end).map_err(|_| describe_overflow())
}

/// Subtracts `start` from `end` field by field, and borrows days from the month of the earlier time.
pub(super) fn compute_age(end: i64, start: i64) -> Result<Interval> {
    if end < start {
        return compute_age(start, end).map(Interval::negate_fields);
    }
    let (later, earlier) = (to_datetime(end)?, to_datetime(start)?);
    let count_months = |time: DateTime| i64::from(time.year()) * 12 + i64::from(time.month());
    let time_difference = end.rem_euclid(MICROS_PER_DAY) - start.rem_euclid(MICROS_PER_DAY);
    let mut age = Interval {
        months: count_months(later) - count_months(earlier),
        days: i64::from(later.day() - earlier.day()) + time_difference.div_euclid(MICROS_PER_DAY),
        micros: time_difference.rem_euclid(MICROS_PER_DAY),
    };
    while age.days < 0 {
        age.days += i64::from(earlier.days_in_month());
        age.months -= 1;
    }
    Ok(age)
}

/// Returns a field's name in lower case and in the singular.
pub(super) fn normalize_field(field: &str) -> String {
    field.to_lowercase().trim_matches('\'').trim_suffix('s').into()
}

pub(super) fn extract_field(micros: i64, field: &str) -> Result<f64> {
    if field == "epoch" {
        return Ok(micros as f64 / 1e6);
    } else if ["hour", "minute", "second", "millisecond", "microsecond"].contains(&field) {
        let time = Interval::from_micros(micros.rem_euclid(MICROS_PER_DAY));
        return Ok(time.extract_field(field).unwrap_or_default());
    }
    let date = to_datetime(micros)?.date();
    Ok(f64::from(match field {
        "day" => date.day().into(),
        "dow" => date.weekday().to_sunday_zero_offset().into(),
        "isodow" => date.weekday().to_monday_one_offset().into(),
        "doy" => date.day_of_year(),
        "week" => date.iso_week_date().week().into(),
        "month" => date.month().into(),
        "quarter" => i16::from(date.month() + 2) / 3,
        "year" => date.year(),
        "isoyear" => date.iso_week_date().year(),
        "decade" => date.year() / 10,
        "century" => (date.year() + 99) / 100,
        _ => {
            return Err(format!(
                "the field {field:?} of a timestamp is not supported: expected epoch, microsecond, millisecond, second, minute, hour, day, dow, isodow, doy, week, month, quarter, year, isoyear, decade or century"
            ));
        }
    }))
}

/// Returns the length of `field` in microseconds, or `None` if the unit depends on the calendar.
pub(super) fn get_unit_micros(field: &str) -> Option<i64> {
    Some(match field {
        "microsecond" => 1,
        "millisecond" => 1_000,
        "second" => MICROS_PER_SECOND,
        "minute" => MICROS_PER_MINUTE,
        "hour" => MICROS_PER_HOUR,
        "day" => MICROS_PER_DAY,
        _ => return None,
    })
}

pub(super) fn truncate_timestamp(micros: i64, field: &str) -> Result<i64> {
    if let Some(unit) = get_unit_micros(field) {
        return Ok(micros - micros.rem_euclid(unit));
    }
    let date = to_datetime(micros)?.date();
    let (year, month) = match field {
        "week" => {
            let days_since_monday = i64::from(date.weekday().to_monday_zero_offset());
            return Ok(to_micros(date.into()) - days_since_monday * MICROS_PER_DAY);
        }
        "month" => (date.year(), date.month()),
        "quarter" => (date.year(), (date.month() - 1) / 3 * 3 + 1),
        "year" => (date.year(), 1),
        "decade" => (date.year() / 10 * 10, 1),
        _ => {
            return Err(format!(
                "the unit {field:?} is not supported for a timestamp: expected microsecond, millisecond, second, minute, hour, day, week, month, quarter, year or decade"
            ));
        }
    };
    Ok(to_micros(Date::new(year, month, 1).map_err(|_| describe_range_error(micros))?.into()))
}
