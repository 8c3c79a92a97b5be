//! Expands iCalendar recurrence rules with `rrule`, within a bound on the total work.

use chrono::{DateTime, Datelike, TimeZone};
use jiff::civil::Date;
use rrule::{Frequency, NWeekday, RRule, RRuleSet, Tz, Unvalidated};
use stagger_model::text::quote_value;

use super::event::CalendarEvent;

/// The last date of any rule. It is a constant because loading job files does not read the clock.
const LAST_DATE: Date = Date::constant(2099, 12, 31);

/// Bounds the time to load all calendar files. It allows 600 yearly rules that last from 1970 to `LAST_DATE`.
const MAX_SEARCHED_DAYS: usize = 30_000_000;

/// The factor by which a searched day of a daily rule counts, because `rrule` rebuilds its state for each period.
const DAILY_RULE_COST: usize = 10;

#[derive(Default)]
pub(super) struct RuleExpander {
    searched_days: usize,
}

impl RuleExpander {
    pub fn consume_budget(&mut self, day_count: usize) -> Result<(), String> {
        self.searched_days = self.searched_days.saturating_add(day_count);
        (self.searched_days <= MAX_SEARCHED_DAYS).ok_or_else(|| {
            format!("brings the calendars over the limit of {MAX_SEARCHED_DAYS} searched days: end each RRULE with UNTIL, or `exclude` events")
        })
    }

    /// Returns the start dates after `start` that the RRULE `text` of `event` generates.
    pub fn expand_rule(
        &mut self,
        text: &str,
        start: Date,
        event: &CalendarEvent,
    ) -> Result<Vec<Date>, String> {
        // A search is charged after it ends, so none may start once an earlier calendar has exhausted the budget.
        self.consume_budget(0)?;
        let text = text.to_ascii_uppercase();
        // UNTIL and COUNT are applied here. `rrule` interprets UNTIL in the host's time zone, and omits DTSTART from the
        // count if it does not match the rule.
        let (mut until, mut count, mut pattern_parts) = (LAST_DATE, usize::MAX, Vec::new());
        let describe_error =
            |reason: String| format!("has the invalid RRULE {}: {reason}", quote_value(&text));
        for part in text.split(';').map(str::trim) {
            match part.split_once('=') {
                Some(("UNTIL", value)) => {
                    until = until.min(event.parse_local_date("UNTIL", value)?)
                }
                Some(("COUNT", value)) => {
                    count =
                        value.parse().ok().filter(|&count| count > 0).ok_or_else(|| {
                            describe_error("COUNT must be a positive integer".into())
                        })?
                }
                // RFC 5545 requires readers to ignore these parts in the rule of an all-day event.
                Some(("BYHOUR" | "BYMINUTE" | "BYSECOND", _)) => {}
                _ => pattern_parts.push(part),
            }
        }
        let rule_set = build_rule_set(&pattern_parts, start).map_err(describe_error)?;

        let mut occurrences = rule_set.into_iter().filter_map(to_date).filter(|&date| date > start);
        let (mut dates, mut searched_until) = (Vec::new(), start);
        while dates.len() + 1 < count && searched_until < until {
            // `rrule` searches up to the year 10,000 before it reports the end of a rule.
            searched_until = occurrences.next().unwrap_or(Date::MAX);
            dates.extend((searched_until <= until).then_some(searched_until));
        }
        let is_daily = pattern_parts.contains(&"FREQ=DAILY");
        let cost_per_day = if is_daily { DAILY_RULE_COST } else { 1 };
        self.consume_budget((searched_until - start).get_days() as usize * cost_per_day)?;
        Ok(dates)
    }
}

/// Also rejects the rules that `rrule` accepts but expands incorrectly.
fn build_rule_set(parts: &[&str], start: Date) -> Result<RRuleSet, String> {
    let text = parts.join(";");
    if let Some(character) =
        text.chars().find(|&c| !c.is_ascii_alphanumeric() && !"=;,+-".contains(c))
    {
        return Err(format!("remove the character {character:?}"));
    }
    let mut weekdays = parts
        .iter()
        .filter_map(|part| part.strip_prefix("BYDAY="))
        .flat_map(|list| list.split(','));
    let has_invalid_ordinal = |weekday: &&str| {
        weekday.len() > 2
            && !weekday[..weekday.len() - 2].parse::<i8>().is_ok_and(|ordinal| ordinal != 0)
    };
    if let Some(weekday) = weekdays.find(has_invalid_ordinal) {
        return Err(format!(
            "BYDAY has the value {}, expected a weekday such as MO, 2MO or -1MO",
            quote_value(weekday)
        ));
    }

    let rule: RRule<Unvalidated> = text.parse().map_err(|error| format!("{error}"))?;
    let weekdays = rule.get_by_weekday();
    let ordinal_count =
        weekdays.iter().filter(|weekday| matches!(weekday, NWeekday::Nth(..))).count();
    if rule.get_freq() > Frequency::Daily {
        Err("FREQ must be DAILY, WEEKLY, MONTHLY or YEARLY".into())
    } else if rule.get_interval() == 0 {
        Err("INTERVAL must be a positive integer".into())
    } else if ordinal_count > 0 && rule.get_freq() > Frequency::Monthly {
        Err("a numbered weekday in BYDAY requires FREQ=MONTHLY or FREQ=YEARLY".into())
    } else if ordinal_count > 0 && ordinal_count < weekdays.len() {
        Err("BYDAY has both numbered and unnumbered weekdays, which is not supported: use two events".into())
    } else {
        let midnight = Tz::UTC.with_ymd_and_hms(
            start.year().into(),
            start.month() as u32,
            start.day() as u32,
            0,
            0,
            0,
        );
        let start = midnight.single().expect("every date has one midnight in UTC");
        rule.build(start).map(RRuleSet::limit).map_err(|error| error.to_string())
    }
}

/// Returns `None` after the year 9999.
fn to_date(time: DateTime<Tz>) -> Option<Date> {
    Date::new(time.year().try_into().ok()?, time.month() as i8, time.day() as i8).ok()
}
