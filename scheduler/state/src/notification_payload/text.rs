//! The lines that every format displays, and their layout as plain text.

use stagger_model::text::escape_text_for_terminal;

use super::{AlertEntry, DetailLevel, NotificationContent};

/// PagerDuty's limit for a summary. It also keeps one long error from displacing the other alerts of a notification.
const MAX_LINE_BYTES: usize = 1_024;
/// Enough to recognize the extent of an outage. The format `json` lists all of them.
const MAX_LISTED_JOBS: usize = 20;
const TRUNCATION_MARKER: &str = "... (truncated)";

/// Returns `text` as one line without control characters, so that it cannot imitate another line of the notification.
fn format_line(text: &str) -> String {
    let line = escape_text_for_terminal(text);
    if line.len() <= MAX_LINE_BYTES {
        return line.into_owned();
    }
    let end = line.floor_char_boundary(MAX_LINE_BYTES - TRUNCATION_MARKER.len());
    format!("{}{TRUNCATION_MARKER}", &line[..end])
}

/// Removes the control sequences (ECMA-48, section 5.4) with which programs colour their output.
fn remove_control_sequences(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first_part = parts.next().into_iter();
    let is_final_byte = |character| ('@'..='~').contains(&character);
    let other_parts =
        parts.map(|part| part.split_once(is_final_byte).map_or(part, |(_, rest)| rest));
    first_part.chain(other_parts).collect()
}

impl AlertEntry {
    pub(super) fn format_summary_line(&self) -> String {
        format_line(&self.summary)
    }

    /// Returns the label and the value of each detail that is set, except links and the log.
    pub(super) fn list_fields(&self) -> Vec<(&'static str, String)> {
        let fields = [
            ("Task", &self.task),
            ("Item", &self.item),
            ("Root cause", &self.root_cause),
            ("Other jobs", &self.format_other_jobs()),
            ("Owner", &self.owner),
            ("Command", &self.command),
        ];
        let format_field =
            |(label, value): (_, &Option<String>)| Some((label, format_line(value.as_ref()?)));
        fields.into_iter().filter_map(format_field).collect()
    }

    pub(super) fn list_links(&self) -> Vec<(&'static str, &str)> {
        let runbook = self.runbook_url.as_deref().map(|url| ("Runbook", url));
        [("Details", self.url.as_str())].into_iter().chain(runbook).collect()
    }

    pub(super) fn list_log_lines(&self) -> Vec<String> {
        let lines = self.log_tail.iter().flat_map(|tail| tail.lines());
        lines
            .map(|line| format_line(&remove_control_sequences(line).replace('\t', "    ")))
            .collect()
    }

    fn format_other_jobs(&self) -> Option<String> {
        let names = self.other_jobs.iter().take(MAX_LISTED_JOBS).map(|job| job.as_str());
        let names = Vec::from_iter(names).join(", ");
        let bound = if self.has_unlisted_jobs { "over " } else { "" };
        match self.other_jobs.len().saturating_sub(MAX_LISTED_JOBS) {
            0 => Some(names).filter(|names| !names.is_empty()),
            count => Some(format!("{names}, and {bound}{count} more in the table `alerts`")),
        }
    }

    fn render_lines(&self, level: DetailLevel) -> String {
        let mut text = format!("\n{}", self.format_summary_line());
        if level == DetailLevel::Full {
            let links = self.list_links().into_iter().map(|(label, url)| (label, url.to_owned()));
            for (label, value) in self.list_fields().into_iter().chain(links) {
                text += &format!("\n  {label}: {value}");
            }
            self.list_log_lines().iter().for_each(|line| text += &format!("\n  | {line}"));
        }
        text
    }
}

/// `max_bytes` applies to the result of `escape_text`.
pub(super) fn render_text(
    content: &NotificationContent,
    max_bytes: usize,
    escape_text: fn(&str) -> String,
) -> String {
    let (parts, note) = content.fit_entries(max_bytes, |entry, level| {
        let text = escape_text(&entry.render_lines(level));
        let byte_count = text.len();
        (text, byte_count)
    });
    let note = note.map_or_default(|note| format!("\n{note}"));
    format!("{}{}{note}", content.format_title(), parts.concat())
}
