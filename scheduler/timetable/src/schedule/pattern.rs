//! Parses a complete cron expression: expands macros, checks the field count, and resolves a bare `?`.

use std::str::FromStr;

use super::field::{CronField, FieldTerm, HashedTerm};
use super::{BitSet, CronParseError, CronSchedule, reject_schedule};

/// This limit allows an expression that lists every value of every field.
const MAX_EXPRESSION_BYTES: usize = 1024;

const MACROS: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];

/// A parsed expression whose hashed terms have not yet been resolved with a job's name.
#[derive(Clone, Debug, Default)]
pub struct CronPattern {
    fixed_schedule: CronSchedule,
    hashed_terms: Vec<HashedTerm>,
}

impl CronPattern {
    pub fn is_hashed(&self) -> bool {
        !self.hashed_terms.is_empty()
    }

    pub(crate) fn resolve_schedule(&self, job: &str) -> Result<CronSchedule, CronParseError> {
        let mut schedule = self.fixed_schedule.clone();
        for term in &self.hashed_terms {
            schedule.get_field_mut(term.field).0 |= term.resolve_values(job).0;
        }
        if !schedule.has_matching_day() {
            return reject_schedule(
                "the expression never fires, because its day fields match no date in its months",
                "choose a day that exists, or write `L` for the last day of the month",
            );
        }
        Ok(schedule)
    }

    fn add_field(&mut self, field: CronField, text: &str) -> Result<(), CronParseError> {
        for (position, item) in text.split(',').enumerate() {
            if self.add_calendar_term(field, &item.to_ascii_uppercase())? {
                continue;
            }
            match field.parse_term(item, position as u8)? {
                FieldTerm::Fixed(bits) => self.fixed_schedule.get_field_mut(field).0 |= bits.0,
                FieldTerm::Hashed(term) => self.hashed_terms.push(term),
            }
        }
        Ok(())
    }

    /// Parses the forms `L`, `LW`, `15W`, `5L` and `1#2`. Returns whether `item` has one of these forms.
    fn add_calendar_term(&mut self, field: CronField, item: &str) -> Result<bool, CronParseError> {
        let days = &mut self.fixed_schedule.days;
        match (field, item) {
            (CronField::Day, "L") => days.last_day = true,
            (CronField::Day, "LW") => days.last_workday = true,
            (CronField::Day, _) if let Some(day) = item.strip_suffix('W') => {
                days.nearest_workday.0 |= 1 << field.parse_value(day)?;
            }
            (CronField::Weekday, "L") => {
                return reject_schedule(
                    "`L` in the day of week field requires a weekday prefix",
                    "write `friL` for a month's last Friday",
                );
            }
            (CronField::Weekday, _) if let Some((day, nth)) = item.split_once('#') => {
                let Ok(nth @ 1..=5) = nth.parse::<u8>() else {
                    return reject_schedule(
                        format!("the day of week `{item}` has an invalid week number"),
                        "use #1 to #5",
                    );
                };
                days.nth_weekdays.0 |= 1 << ((nth - 1) * 7 + field.parse_value(day)? % 7);
            }
            (CronField::Weekday, _) if let Some(day) = item.strip_suffix('L') => {
                days.last_weekdays.0 |= 1 << (field.parse_value(day)? % 7);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl CronSchedule {
    fn get_field_mut(&mut self, field: CronField) -> &mut BitSet {
        match field {
            CronField::Second => &mut self.seconds,
            CronField::Minute => &mut self.minutes,
            CronField::Hour => &mut self.hours,
            CronField::Day => &mut self.days.days_of_month,
            CronField::Month => &mut self.months,
            CronField::Weekday => &mut self.days.days_of_week,
        }
    }
}

impl FromStr for CronPattern {
    type Err = CronParseError;

    fn from_str(expression: &str) -> Result<Self, CronParseError> {
        if expression.len() > MAX_EXPRESSION_BYTES {
            let remedy = format!("use at most {MAX_EXPRESSION_BYTES} bytes");
            return reject_schedule(
                format!("the expression is too long ({} bytes)", expression.len()),
                remedy,
            );
        }
        let fields: Vec<&str> = expand_macro(expression.trim())?.split_whitespace().collect();
        let (second, [minute, hour, day, month, weekday]) = match fields[..] {
            [a, b, c, d, e] => (None, [a, b, c, d, e]),
            [second, a, b, c, d, e] => (Some(second), [a, b, c, d, e]),
            _ => {
                return reject_schedule(
                    format!(
                        "the expression has {}",
                        stagger_model::text::format_count(fields.len(), "field")
                    ),
                    "write five (minute, hour, day of month, month, day of week), or six with seconds first",
                );
            }
        };

        let mut pattern = Self::default();
        pattern.add_field(CronField::Minute, minute)?;
        match second {
            Some(second) => pattern.add_field(CronField::Second, second)?,
            None if pattern.is_hashed() => {
                pattern.hashed_terms.push(HashedTerm::create_seconds_term())
            }
            None => pattern.fixed_schedule.seconds = BitSet(1),
        }
        pattern.add_field(CronField::Hour, hour)?;

        let hints =
            DialectHints { has_seconds: second.is_some(), has_hashed_time: pattern.is_hashed() };
        let (day, weekday) = hints.resolve_question_marks(day, month, weekday)?;
        pattern.add_field(CronField::Day, day)?;
        pattern.add_field(CronField::Month, month)?;
        pattern.add_field(CronField::Weekday, weekday)?;

        pattern.fixed_schedule.days.matches_either_field =
            !day.starts_with('*') && !weekday.starts_with('*');
        pattern.fixed_schedule.follows_wall_clock =
            minute.starts_with('*') || hour.starts_with('*');
        Ok(pattern)
    }
}

fn expand_macro(expression: &str) -> Result<&str, CronParseError> {
    if !expression.starts_with('@') {
        return Ok(expression);
    }
    match MACROS.iter().find(|(name, _)| name.eq_ignore_ascii_case(expression)) {
        Some((_, fields)) => Ok(fields),
        None if expression.eq_ignore_ascii_case("@reboot") => reject_schedule(
            "the macro `@reboot` is not supported",
            "start the command from the host's service manager",
        ),
        None => reject_schedule(
            format!("`{expression}` is an unknown macro"),
            format!("write five fields, or one of {}", MACROS.map(|(name, _)| name).join(", ")),
        ),
    }
}

/// Properties of the time fields that indicate which cron dialect an expression uses.
struct DialectHints {
    has_seconds: bool,
    has_hashed_time: bool,
}

impl DialectHints {
    /// In Quartz and Kubernetes a bare `?` matches every day, whereas in Stagger it selects one hashed day.
    /// Returns `day` and `weekday` with each bare `?` resolved, or an error if the meaning is ambiguous.
    fn resolve_question_marks<'a>(
        &self,
        day: &'a str,
        month: &str,
        weekday: &'a str,
    ) -> Result<(&'a str, &'a str), CronParseError> {
        let reject_ambiguous = |field: CronField, wildcard_meaning: &str, hashed_meaning: &str| {
            reject_schedule(
                format!("a bare `?` in the {} field is ambiguous", field.get_name()),
                format!(
                    "write `*` for {wildcard_meaning}, as in Quartz and Kubernetes, or `H` for {hashed_meaning}"
                ),
            )
        };
        let has_numeric_weekday =
            || weekday.split([',', '-']).any(|item| item.starts_with(|c: char| c.is_ascii_digit()));
        if month == "?" && !self.has_hashed_time {
            return reject_ambiguous(CronField::Month, "every month", "one month a year");
        }
        match (day, weekday) {
            ("?", "?") => reject_ambiguous(CronField::Weekday, "daily", "one day a week"),
            ("?", "*") | ("*", "?") if self.has_hashed_time => Ok((day, weekday)),
            ("?", "*") => reject_ambiguous(CronField::Day, "daily", "one day a month"),
            ("*", "?") => reject_ambiguous(CronField::Weekday, "daily", "one day a week"),
            ("?", _) if self.has_seconds && has_numeric_weekday() => reject_schedule(
                format!(
                    "the day of week `{weekday}` is ambiguous: Quartz counts Sunday as 1, and cron as 0"
                ),
                "use a name, such as MON",
            ),
            ("?", _) => Ok(("*", weekday)),
            (_, "?") => Ok((day, "*")),
            _ => Ok((day, weekday)),
        }
    }
}
