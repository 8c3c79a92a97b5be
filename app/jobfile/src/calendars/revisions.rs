//! Reconciles the events of an iCalendar file that have the same UID.

use foldhash::HashMap;
use stagger_model::text::quote_value;

use super::event::CalendarEvent;

/// Removes each event that has a revision with a higher SEQUENCE. Events with an equal SEQUENCE all remain, because some
/// exporters give one UID to unrelated events.
pub(super) fn remove_superseded_events(events: &mut Vec<CalendarEvent>) -> Result<(), String> {
    let mut revisions = HashMap::<_, Vec<_>>::default();
    for (index, event) in events.iter().enumerate() {
        if let Some(uid) = event.get_uid() {
            let recurrence_id = event.iter_values("RECURRENCE-ID").next();
            revisions.entry((uid, recurrence_id)).or_default().push(index);
        }
    }
    let mut groups = Vec::from_iter(revisions.into_values().filter(|indexes| indexes.len() > 1));
    // The order determines which of several errors is reported.
    groups.sort();
    let mut is_current = vec![true; events.len()];
    for indexes in groups {
        let sequences: Vec<_> =
            indexes.iter().map(|&index| read_sequence(&events[index])).collect::<Result<_, _>>()?;
        let latest_sequence = sequences.iter().max();
        for (index, sequence) in indexes.into_iter().zip(&sequences) {
            is_current[index] = Some(sequence) == latest_sequence;
        }
    }
    let mut is_current = is_current.into_iter();
    events.retain(|_| is_current.next() == Some(true));
    Ok(())
}

fn read_sequence(event: &CalendarEvent) -> Result<u64, String> {
    let text = event.iter_values("SEQUENCE").next().unwrap_or("0");
    text.parse().map_err(|_| {
        event.describe_error(format!(
            "has the invalid SEQUENCE {}: expected a non-negative integer",
            quote_value(text)
        ))
    })
}

/// Maps each UID to the recurring event that its overrides modify.
pub(super) fn index_series(events: &[CalendarEvent]) -> HashMap<&str, &CalendarEvent> {
    let series = events.iter().filter(|event| !event.is_override());
    series.filter_map(|event| Some((event.get_uid()?, event))).collect()
}
