//! Calendars: named sets of dates, listed in a job file or read from iCalendar files.

mod dates;
mod event;
mod filter;
mod ics;
mod recurrence;
mod revisions;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use jiff::civil::Date;

use crate::diagnostics::{Diagnostic, suggestions};
use crate::keys::calendar::read_calendar_file;
use crate::source::{SourceFile, is_ics, resolve_ics_path};
use crate::yaml::MapEntry;
use dates::MAX_DAYS;
pub(crate) use filter::{EventField, EventFilter, EventPattern};
pub(crate) use ics::align_line_folds;
use recurrence::RuleExpander;

/// Bounds the memory of the calendars to about 100 MiB. It allows several for each country.
const MAX_CALENDARS: usize = 1_000;

#[derive(Default)]
pub(crate) struct CalendarRegistry {
    calendars: BTreeMap<String, BTreeSet<Date>>,
    /// Caches the dates for each path and filter, because many job files may define the same calendar.
    file_dates: HashMap<(String, EventFilter), Result<BTreeSet<Date>, String>>,
    expander: RuleExpander,
}

impl CalendarRegistry {
    /// Registers the calendar that `entry` defines. Several files may define the same name if the dates are equal.
    pub fn define_calendar(
        &mut self,
        entry: &MapEntry,
        file: &SourceFile,
        sources: &[SourceFile],
    ) -> Result<(), Diagnostic> {
        if self.calendars.len() >= MAX_CALENDARS && !self.calendars.contains_key(&*entry.key) {
            return Err(entry.position.to_diagnostic(format!(
                "calendar `{}` exceeds the limit of {MAX_CALENDARS} calendars: apply the jobs in batches",
                entry.key
            )));
        }
        let days = collect_calendar_dates(entry, |item| {
            let (name, filter) = read_calendar_file(item)?;
            let path = resolve_ics_path(&file.path, &name);
            let Some(source) = sources.iter().find(|source| source.path == path) else {
                return item.reject_value(format!("{path}: cannot read the calendar file `{name}`, which is not among the loaded files: check its path relative to {}", file.path));
            };
            let days = self.file_dates.entry((path, filter)).or_insert_with_key(|(_, filter)| {
                read_file_dates(source, filter, &mut self.expander)
            });
            days.clone().or_else(|reason| item.reject_value(format!("{}: {reason}", source.path)))
        });
        // Register the name even if the calendar is invalid, so that jobs that reference it get no additional error.
        let existing_days = self
            .calendars
            .entry(entry.key.to_string())
            .or_insert_with(|| days.as_ref().cloned().unwrap_or_default());
        if *existing_days == days? {
            Ok(())
        } else {
            Err(entry.position.to_diagnostic(format!(
                "calendar `{}` is already defined with different dates: rename one definition",
                entry.key
            )))
        }
    }

    pub fn resolve_excluded_dates(&self, except: &MapEntry) -> Result<Box<[Date]>, Diagnostic> {
        let look_up_calendar = |item: &MapEntry| {
            let (name, calendar_names) =
                (item.read_text()?, Vec::from_iter(self.calendars.keys().map(String::as_str)));
            let build_message = || match is_ics(name) {
                true => format!(
                    "`{name}` is a file name: define a calendar for it under `calendars`, and reference that calendar"
                ),
                false => format!(
                    "`{name}` is neither a date, such as 2027-05-31, nor a name defined under `calendars`: {}",
                    suggestions::suggest_remedy(name, &calendar_names)
                ),
            };
            self.calendars
                .get(name)
                .cloned()
                .ok_or_else(|| item.node.position.to_diagnostic(build_message()))
        };
        Ok(collect_calendar_dates(except, look_up_calendar)?.into_iter().collect())
    }

    pub fn into_calendars(self) -> BTreeMap<String, BTreeSet<Date>> {
        self.calendars
    }
}

fn read_file_dates(
    source: &SourceFile,
    filter: &EventFilter,
    expander: &mut RuleExpander,
) -> Result<BTreeSet<Date>, String> {
    let mut events = ics::parse_events(&source.text)?;
    filter.validate_patterns(&events)?;
    revisions::remove_superseded_events(&mut events)?;
    let selected_events = filter.select_events(&events);
    dates::collect_event_dates(&events, &selected_events, expander)
}

/// Collects the dates in the list `entry`. An item that is not a date is expanded by `resolve_name`.
fn collect_calendar_dates(
    entry: &MapEntry,
    mut resolve_name: impl FnMut(&MapEntry) -> Result<BTreeSet<Date>, Diagnostic>,
) -> Result<BTreeSet<Date>, Diagnostic> {
    let mut days = BTreeSet::new();
    for item in entry.read_list(MAX_DAYS)?.iter().map(|node| entry.with_node(node)) {
        match item.read_text().ok().and_then(|text| text.parse::<Date>().ok()) {
            Some(day) => days.extend([day]),
            None => days.extend(resolve_name(&item)?),
        }
        if days.len() > MAX_DAYS {
            return entry.reject_value(format!("the list expands to at least {} dates, which exceeds the limit of {MAX_DAYS} dates: remove dates or calendars", days.len()));
        }
    }
    Ok(days)
}
