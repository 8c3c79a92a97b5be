//! Computes the dates that the events of an iCalendar file cover.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use jiff::ToSpan;
use jiff::civil::Date;

use super::event::CalendarEvent;
use super::recurrence::RuleExpander;

/// Allows decades of weekends. The limit bounds memory, because each job stores a copy of its excluded dates.
pub(super) const MAX_DAYS: usize = 10_000;

/// Returns the dates of `selected_events`, except for the occurrences that any of `events` overrides.
pub(super) fn collect_event_dates(
    events: &[CalendarEvent],
    selected_events: &[&CalendarEvent],
    expander: &mut RuleExpander,
) -> Result<BTreeSet<Date>, String> {
    let active_events = selected_events.iter().copied().filter(|event| !event.is_cancelled());
    let overridden_dates = collect_overridden_dates(events, active_events.clone())?;
    let mut days = BTreeSet::new();
    for event in active_events {
        let mut add_event_dates = || {
            let (start, day_count) = event.read_extent()?;
            let mut start_dates = list_start_dates(event, start, expander)?;
            if let Some(dates) = event.get_uid().and_then(|uid| overridden_dates.get(uid))
                && !event.is_override()
            {
                start_dates.retain(|date| !dates.contains(date));
            }
            expander.consume_budget(start_dates.len().saturating_mul(day_count).min(MAX_DAYS))?;
            for day in iter_covered_dates(&start_dates, day_count) {
                if days.insert(day) && days.len() > MAX_DAYS {
                    return Err(format!(
                        "brings the calendar over the limit of {MAX_DAYS} dates: end its RRULE with UNTIL, or `exclude` events"
                    ));
                }
            }
            Ok(())
        };
        add_event_dates().map_err(|reason| event.describe_error(reason))?;
    }
    if days.is_empty() {
        return Err("the calendar file has 0 event dates: expected at least 1 all-day VEVENT that is neither cancelled nor excluded".into());
    }
    Ok(days)
}

/// Yields each date once, even if the occurrences overlap.
fn iter_covered_dates(
    start_dates: &BTreeSet<Date>,
    day_count: usize,
) -> impl Iterator<Item = Date> {
    let next_starts = start_dates.iter().skip(1).map(Some).chain([None]);
    start_dates.iter().zip(next_starts).flat_map(move |(start, next_start)| {
        start.series(1.day()).take(day_count).take_while(move |day| Some(day) != next_start)
    })
}

/// Maps the UID of each recurring event in `active_events` to the start dates that overrides in `events` replace.
fn collect_overridden_dates<'e>(
    events: &'e [CalendarEvent],
    active_events: impl Iterator<Item = &'e CalendarEvent>,
) -> Result<HashMap<&'e str, HashSet<Date>>, String> {
    let originals: HashMap<_, _> = active_events
        .filter(|event| !event.is_override())
        .filter_map(|event| Some((event.get_uid()?, event)))
        .collect();
    let mut overridden_dates = HashMap::<_, HashSet<_>>::default();
    for event in events.iter().filter(|event| event.is_override()) {
        let Some((&uid, original)) = event.get_uid().and_then(|uid| originals.get_key_value(uid))
        else {
            continue;
        };
        for property in event.iter_properties("RECURRENCE-ID") {
            let date = match property.params().contains_key("RANGE") {
                true => Err("has a RECURRENCE-ID with RANGE, which is not supported: split the recurring event in two".into()),
                false => original.parse_occurrence_date("RECURRENCE-ID", property.value()),
            };
            overridden_dates
                .entry(uid)
                .or_default()
                .insert(date.map_err(|reason| event.describe_error(reason))?);
        }
    }
    Ok(overridden_dates)
}

/// Returns the start date of each occurrence of `event`, which first occurs on `start`.
fn list_start_dates(
    event: &CalendarEvent,
    start: Date,
    expander: &mut RuleExpander,
) -> Result<BTreeSet<Date>, String> {
    if event.iter_values("EXRULE").next().is_some() {
        return Err("has an EXRULE, which is obsolete: list the dates in EXDATE".into());
    }
    let mut dates = BTreeSet::from([start]);
    // An override describes one occurrence, even if its exporter copied the recurrence properties into it.
    if event.is_override() {
        return Ok(dates);
    }
    for rule in event.iter_values("RRULE") {
        dates.extend(expander.expand_rule(rule, start, event)?);
    }
    dates.extend(event.read_dates("RDATE")?);
    for date in event.read_dates("EXDATE")? {
        dates.remove(&date);
    }
    Ok(dates)
}
