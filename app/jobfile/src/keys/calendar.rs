//! The keys of a calendar item that refers to an iCalendar file.

use crate::calendars::{EventField, EventFilter, EventPattern};
use crate::declaration::DefaultValue::*;
use crate::declaration::ValueType::*;
use crate::declaration::{FieldDescriptor, ValueType, read_fields};
use crate::diagnostics::Diagnostic;
use crate::source::is_ics;
use crate::yaml::MapEntry;

/// Bounds the loading time, because each pattern is compared with every event.
const MAX_PATTERNS: usize = 100;

const PATTERNS: ValueType = OneOrMany(&Scalar("pattern"));
const EVENT_SELECTOR: ValueType = AnyOf(&[PATTERNS, Object(&PATTERN_FIELDS)]);

pub(crate) const CALENDAR_FILE_FIELDS: [FieldDescriptor; 3] = [
    FieldDescriptor {
        name: "file",
        value_type: Scalar("path"),
        default: Required,
        example: "holidays.ics",
        meaning: "An [`.ics` file](schedules.md#icalendar-files), relative to the job file.",
    },
    FieldDescriptor {
        name: "include",
        value_type: EVENT_SELECTOR,
        default: Described("every event"),
        example: "{ category: Federal }",
        meaning: "Uses only the events that match one of these patterns.",
    },
    FieldDescriptor {
        name: "exclude",
        value_type: EVENT_SELECTOR,
        default: Unset,
        example: r#"{ description: "Observance*" }"#,
        meaning: "Ignores the events that match one of these patterns.",
    },
];

const PATTERN_FIELDS: [FieldDescriptor; 3] = [
    FieldDescriptor {
        name: "summary",
        value_type: PATTERNS,
        default: Unset,
        example: r#""Christmas*""#,
        meaning: "Matches the event's title.",
    },
    FieldDescriptor {
        name: "category",
        value_type: PATTERNS,
        default: Unset,
        example: "Federal",
        meaning: "Matches any of the event's categories.",
    },
    FieldDescriptor {
        name: "description",
        value_type: PATTERNS,
        default: Unset,
        example: "Public holiday",
        meaning: "Matches the event's description.",
    },
];

/// Returns the file name and the filter of a calendar item that is not a date.
pub(crate) fn read_calendar_file(item: &MapEntry) -> Result<(String, EventFilter), Diagnostic> {
    let [file, include, exclude] = read_fields(item, &CALENDAR_FILE_FIELDS)?;
    let Some(file) = file else {
        return item.reject_value(
            "the item is missing the required key `file`: add the name of an .ics file",
        );
    };
    if !is_ics(file.read_text()?) {
        return file.reject_scalar(match file.key == item.key {
            true => "expected a date, such as 2027-05-31, or the name of an .ics file",
            false => "expected the name of an .ics file",
        });
    }
    let [include, exclude] = [include, exclude].map(|entry| entry.map(read_patterns).transpose());
    let filter = EventFilter {
        include: include?.unwrap_or_default(),
        exclude: exclude?.unwrap_or_default(),
    };
    Ok((file.read_text()?.into(), filter))
}

fn read_patterns(selector: &MapEntry) -> Result<Vec<EventPattern>, Diagnostic> {
    let [summary, category, description] = read_fields(selector, &PATTERN_FIELDS)?;
    let mut patterns = Vec::new();
    for (field, entry) in [
        (EventField::Summary, summary),
        (EventField::Category, category),
        (EventField::Description, description),
    ] {
        let Some(entry) = entry else { continue };
        let texts: Vec<_> = entry.read_items(MAX_PATTERNS, MapEntry::read_non_blank_text)?;
        patterns.extend(texts.iter().map(|text| EventPattern { field, text: text.trim().into() }));
    }
    match patterns.is_empty() {
        true => selector.reject_value("it has no pattern; add one, or remove the key"),
        false => Ok(patterns),
    }
}
