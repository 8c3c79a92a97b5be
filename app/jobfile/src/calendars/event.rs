//! One iCalendar event, and the interpretation of its date properties.

use icalendar::Property;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span};
use stagger_model::text::quote_value;
use stagger_timetable::resolve_time_zone;

/// The properties that determine the dates of an event.
pub(super) const DATE_PROPERTIES: [&str; 8] =
    ["DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE", "EXRULE", "RECURRENCE-ID"];

/// A midnight at any UTC offset from -10:59 to +13:00 is on its local date at this offset.
const DATE_PRESERVING_OFFSET: SignedDuration = SignedDuration::from_hours(13);

/// Errors of this type's methods complete the sentence "the event on line N ...".
pub(super) struct CalendarEvent {
    /// The line of `BEGIN:VEVENT`.
    pub line_number: usize,
    properties: Vec<Property>,
    /// The `TZID` parameter of `DTSTART`.
    zone_name: Option<String>,
}

/// A DATE or DATE-TIME value.
struct DateValue {
    datetime: DateTime,
    has_time: bool,
    is_utc: bool,
}

fn parse_date_value(name: &str, text: &str) -> Result<DateValue, String> {
    let text = text.trim().to_ascii_uppercase();
    let digits = text.trim_suffix('Z');
    let has_time = digits.len() != "YYYYMMDD".len();
    let datetime = match has_time {
        true => DateTime::strptime("%Y%m%dT%H%M%S", digits)
            .ok()
            .filter(|_| digits.len() == "YYYYMMDDTHHMMSS".len()),
        false => Date::strptime("%Y%m%d", digits).ok().map(DateTime::from),
    };
    let datetime = datetime.filter(|datetime| datetime.year() > 0).ok_or_else(|| {
        format!(
            "has the invalid {name} {}: expected a date in the format YYYYMMDD",
            quote_value(&text)
        )
    })?;
    Ok(DateValue { datetime, has_time, is_utc: has_time && text.ends_with('Z') })
}

/// Returns `None` if `zone_name` is not an IANA name, or `datetime` is out of range.
fn convert_from_utc(datetime: DateTime, zone_name: &str) -> Option<DateTime> {
    let timestamp = TimeZone::UTC.to_timestamp(datetime).ok()?;
    Some(resolve_time_zone(zone_name).ok()?.to_datetime(timestamp))
}

impl CalendarEvent {
    pub fn new(line_number: usize) -> Self {
        Self { line_number, properties: Vec::new(), zone_name: None }
    }

    pub fn add_property(&mut self, property: Property) {
        if property.key() == "DTSTART" {
            self.zone_name = property.params().get("TZID").map(|zone| zone.value().into());
        }
        self.properties.push(property);
    }

    pub fn iter_properties(&self, name: &str) -> impl Iterator<Item = &Property> {
        self.properties.iter().filter(move |property| property.key() == name)
    }

    /// Yields the non-empty values of the property `name`. Some exporters write an empty value for an unset property.
    pub fn iter_values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.iter_properties(name)
            .map(|property| property.value().trim())
            .filter(|value| !value.is_empty())
    }

    /// Returns the value of a property that may occur only once.
    pub fn get_single_value(&self, name: &str) -> Result<Option<&str>, String> {
        let mut values = self.iter_values(name);
        let first_value = values.next();
        match values.all(|value| Some(value) == first_value) {
            true => Ok(first_value),
            false => Err(format!("has several values of {name}: remove all but one")),
        }
    }

    pub fn get_uid(&self) -> Option<&str> {
        self.iter_values("UID").next()
    }

    /// Returns whether this event replaces one occurrence of the recurring event with the same UID.
    pub fn is_override(&self) -> bool {
        self.iter_values("RECURRENCE-ID").next().is_some()
    }

    pub fn describe_error(&self, reason: String) -> String {
        let summary =
            self.iter_values("SUMMARY").next().map_or_default(|summary| quote_value(summary) + " ");
        format!("the event {summary}on line {} {reason}", self.line_number)
    }

    pub fn is_cancelled(&self) -> bool {
        self.iter_values("STATUS").any(|status| status.eq_ignore_ascii_case("CANCELLED"))
    }

    /// Returns the first date and the number of days. Fails if the event is not an all-day event.
    pub fn read_extent(&self) -> Result<(Date, usize), String> {
        let start = self
            .get_single_value("DTSTART")?
            .ok_or("has no DTSTART: add its date, or remove the event")?;
        let start = parse_date_value("DTSTART", start)?;
        let end = match (self.get_single_value("DTEND")?, self.get_single_value("DURATION")?) {
            (Some(end), _) => parse_date_value("DTEND", end)?.datetime,
            (None, Some(duration)) => duration
                .parse::<Span>()
                .and_then(|span| start.datetime.checked_add(span))
                .map_err(|_| {
                    format!(
                        "has the invalid DURATION {}: expected a number of days, such as P1D",
                        quote_value(duration)
                    )
                })?,
            (None, None) => start.datetime,
        };
        let is_day_boundary =
            end.time() == Time::midnight() || (end.hour(), end.minute()) == (23, 59);
        if start.has_time && !(start.datetime.time() == Time::midnight() && is_day_boundary) {
            return Err(format!(
                "is not an all-day event, because it lasts from {} to {end}: use dates in the format YYYYMMDD, or `exclude` the event",
                start.datetime
            ));
        }
        if end < start.datetime {
            return Err(format!(
                "ends on {}, before its start on {}: correct DTSTART or DTEND",
                end.date(),
                start.datetime.date()
            ));
        }
        // Exporters also write the end of an all-day event as 23:59, or as a local midnight in UTC, so round to whole days.
        let day_count = (end.duration_since(start.datetime).as_hours() + 12) / 24;
        Ok((start.datetime.date(), day_count.max(1) as usize))
    }

    /// Parses every comma-separated value of the property `name`.
    pub fn read_dates(&self, name: &str) -> Result<Vec<Date>, String> {
        let values = self.iter_values(name).flat_map(|list| list.split_terminator(','));
        values.map(|value| self.parse_occurrence_date(name, value)).collect()
    }

    /// Like `parse_local_date`, but rejects a time other than a local midnight, which could mean either of two dates.
    pub fn parse_occurrence_date(&self, name: &str, text: &str) -> Result<Date, String> {
        let DateValue { datetime, is_utc, .. } = parse_date_value(name, text)?;
        let local_time = match self.zone_name.as_deref().filter(|_| is_utc) {
            None => Some(datetime.time()),
            Some(zone_name) => convert_from_utc(datetime, zone_name).map(DateTime::time),
        };
        if local_time.is_some_and(|time| time != Time::midnight()) {
            return Err(format!(
                "has the {name} {}, whose time matches no occurrence of an all-day event: use a date in the format YYYYMMDD",
                quote_value(text)
            ));
        }
        self.parse_local_date(name, text)
    }

    /// Parses `text`, a value of `name`. If `DTSTART` has a time zone, a time in UTC is converted to that zone.
    pub fn parse_local_date(&self, name: &str, text: &str) -> Result<Date, String> {
        let DateValue { datetime, is_utc, .. } = parse_date_value(name, text)?;
        let Some(zone_name) = self.zone_name.as_deref().filter(|_| is_utc) else {
            return Ok(datetime.date());
        };
        if let Some(local_datetime) = convert_from_utc(datetime, zone_name) {
            return Ok(local_datetime.date());
        }
        // Outlook's zones have no IANA name. The value is a local midnight, or the last second before one.
        let is_end_of_day = datetime.second() == 59;
        let correction = SignedDuration::from_secs(if is_end_of_day { 1 - 24 * 3600 } else { 0 });
        Ok(datetime.saturating_add(DATE_PRESERVING_OFFSET + correction).date())
    }
}
