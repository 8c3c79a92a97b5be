//! Extracts the events from the text of an iCalendar file.
//!
//! `icalendar` parses each content line. Its parser for whole files is not used, because it recurses without a depth limit,
//! rejects concatenated calendars, and reports no line numbers of the folded text.

use std::borrow::Cow;
use std::sync::LazyLock;

use icalendar::Property;
use regex::bytes::Regex;
use stagger_model::text::quote_value;

use super::event::{CalendarEvent, DATE_PROPERTIES};

/// Moves each line fold that splits a UTF-8 sequence to the end of that sequence, so that `bytes` can be decoded.
/// RFC 5545 section 3.1 requires readers to accept such folds.
pub(crate) fn align_line_folds(bytes: &[u8]) -> Cow<'_, [u8]> {
    static SPLIT_SEQUENCE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(\r?\n[ \t])([\x80-\xBF]+)").expect("the pattern is valid")
    });
    SPLIT_SEQUENCE.replace_all(bytes, b"$2$1")
}

pub(super) fn parse_events(text: &str) -> Result<Vec<CalendarEvent>, String> {
    let (mut events, mut open_components) = (Vec::<CalendarEvent>::new(), Vec::<String>::new());
    let mut has_calendar = false;
    for (line_number, line) in unfold_lines(text) {
        let line = line.trim_start_matches('\u{feff}').trim_end();
        let reject_line = |reason: &str| Err(format!("line {line_number} {reason}"));
        if line.contains('\r') {
            return reject_line("contains a CR character: convert the line endings to CRLF or LF");
        }
        let (name, value) = line.split_once(':').unwrap_or_default();
        let component = || value.trim().to_ascii_uppercase();
        if name.eq_ignore_ascii_case("BEGIN") {
            if component() == "VEVENT" {
                if open_components.last().is_some_and(|parent| parent != "VCALENDAR") {
                    return reject_line(
                        "starts an event inside another component: add the missing END line",
                    );
                }
                events.push(CalendarEvent::new(line_number));
            }
            has_calendar |= component() == "VCALENDAR";
            open_components.push(component());
        } else if name.eq_ignore_ascii_case("END") {
            if open_components.pop() != Some(component()) {
                return reject_line(&format!(
                    "ends the component {}, which is not the innermost open component: add the missing BEGIN or END line",
                    quote_value(value)
                ));
            }
        } else if open_components.last().is_some_and(|component| component == "VEVENT")
            && let Some(event) = events.last_mut()
        {
            // Some exporters do not escape the line breaks in a description, so only a malformed date property is an error.
            match line.parse::<Property>() {
                Ok(property) if !property.value().is_empty() || line.ends_with(':') => {
                    event.add_property(property)
                }
                _ if starts_with_date_property(line) => {
                    return reject_line("is not a valid property: expected NAME:VALUE");
                }
                _ => {}
            }
        }
    }
    match open_components.last() {
        Some(component) => Err(format!(
            "the calendar file is truncated, because component {} has no END line: export the calendar again",
            quote_value(component)
        )),
        None if !has_calendar && events.is_empty() => Err(
            "the file is not an iCalendar file, because it has no BEGIN:VCALENDAR line: export the calendar in the iCalendar format".into(),
        ),
        None => Ok(events),
    }
}

/// Joins each line with its continuation lines, and yields it with its 1-based line number. Blank lines are skipped.
fn unfold_lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    let mut lines =
        (1..).zip(text.lines()).filter(|(_, line)| !line.trim_end().is_empty()).peekable();
    std::iter::from_fn(move || {
        let (line_number, first_line) = lines.next()?;
        let mut line = first_line.trim_end_matches('\r').to_owned();
        while let Some((_, continuation)) = lines.next_if(|(_, line)| line.starts_with([' ', '\t']))
        {
            line += continuation[1..].trim_end_matches('\r');
        }
        Some((line_number, line))
    })
}

fn starts_with_date_property(line: &str) -> bool {
    let name = line.split([' ', '\t', ';', '=']).next().unwrap_or_default();
    DATE_PROPERTIES.iter().any(|property| property.eq_ignore_ascii_case(name))
}
