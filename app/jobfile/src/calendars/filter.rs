//! Selects the events of an iCalendar file by their text properties.

use icalendar::{Component, Event, EventLike};
use stagger_model::text::quote_value;

use super::event::CalendarEvent;
use super::revisions::index_series;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum EventField {
    Summary,
    Category,
    Description,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct EventPattern {
    pub field: EventField,
    /// Matches a whole value, ignoring case. `*` matches any text.
    pub text: String,
}

/// Selects the events that match any of `include` and none of `exclude`. An empty `include` matches every event.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct EventFilter {
    pub include: Vec<EventPattern>,
    pub exclude: Vec<EventPattern>,
}

impl EventField {
    fn get_property_name(self) -> &'static str {
        match self {
            Self::Summary => "SUMMARY",
            Self::Category => "CATEGORIES",
            Self::Description => "DESCRIPTION",
        }
    }

    fn list_values(self, event: &CalendarEvent) -> Vec<String> {
        let values = event.iter_values(self.get_property_name());
        if self != Self::Category {
            return values.map(Into::into).collect();
        }
        // `icalendar` splits and unescapes a list of categories only in its own event type.
        let mut categorized_event = Event::new();
        for list in values {
            categorized_event.add_multi_property(self.get_property_name(), list);
        }
        categorized_event.get_categories().unwrap_or_default()
    }
}

impl EventPattern {
    fn matches_event(&self, event: &CalendarEvent) -> bool {
        let pattern = self.text.to_lowercase();
        self.field
            .list_values(event)
            .iter()
            .any(|value| matches_wildcards(&pattern, &value.trim().to_lowercase()))
    }
}

fn matches_wildcards(pattern: &str, text: &str) -> bool {
    let mut literals = pattern.split('*');
    let (prefix, Some(suffix)) = (literals.next().unwrap_or_default(), literals.next_back()) else {
        return pattern == text;
    };
    let middle = text.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
    middle
        .and_then(|middle| {
            literals.try_fold(middle, |rest, literal| Some(rest.split_once(literal)?.1))
        })
        .is_some()
}

impl EventFilter {
    /// An override that has no value for a field is matched by the value of its series.
    pub(super) fn select_events<'e>(&self, events: &'e [CalendarEvent]) -> Vec<&'e CalendarEvent> {
        let series_by_uid = index_series(events);
        let is_selected = |event: &&CalendarEvent| {
            let uid = event.get_uid().filter(|_| event.is_override());
            let series = uid.and_then(|uid| series_by_uid.get(uid).copied());
            let matches_pattern = |pattern: &EventPattern| {
                let lacks_value =
                    event.iter_values(pattern.field.get_property_name()).next().is_none();
                pattern.matches_event(series.filter(|_| lacks_value).unwrap_or(event))
            };
            (self.include.is_empty() || self.include.iter().any(matches_pattern))
                && !self.exclude.iter().any(matches_pattern)
        };
        events.iter().filter(is_selected).collect()
    }

    /// Fails if a pattern matches none of `events`, because a misspelled pattern would otherwise select the wrong dates.
    pub(super) fn validate_patterns(&self, events: &[CalendarEvent]) -> Result<(), String> {
        let mut patterns = self.include.iter().chain(&self.exclude);
        match patterns.find(|pattern| !events.iter().any(|event| pattern.matches_event(event))) {
            None => Ok(()),
            Some(EventPattern { field, text }) => Err(format!(
                "the pattern {} matches the {} of no event: correct or remove the pattern, or add `*` to match part of a value",
                quote_value(text),
                field.get_property_name()
            )),
        }
    }
}
