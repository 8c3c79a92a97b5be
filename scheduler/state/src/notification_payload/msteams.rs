//! An Adaptive Card for a Workflows webhook of Microsoft Teams.
//!
//! All text is in `TextRun` elements, because `TextBlock` and `FactSet` interpret Markdown and have no escape syntax.

use serde_json::{Value, json};
use stagger_model::AlertKind;

use super::{AlertEntry, DetailLevel, NotificationContent};

/// Teams rejects a message above 28 KB.
pub(super) const MAX_MESSAGE_BYTES: usize = 28_000;

pub(super) fn build_message(content: &NotificationContent) -> Value {
    let (containers, note) = content.fit_entries(MAX_MESSAGE_BYTES, |entry, level| {
        let container = build_container(entry, level);
        let byte_count = container.to_string().len() + ",".len();
        (container, byte_count)
    });
    let title = json!({ "type": "TextRun", "text": content.format_title(), "size": "large" });
    let mut body = vec![build_line([title])];
    body.extend(containers);
    body.extend(note.map(|note| build_line([json!({ "type": "TextRun", "text": note })])));
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json", "type": "AdaptiveCard", "version": "1.4",
        "msteams": { "width": "Full" }, "body": body,
    });
    let attachment = json!({ "contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card });
    json!({ "type": "message", "attachments": [attachment] })
}

fn build_line<const N: usize>(text_runs: [Value; N]) -> Value {
    json!({ "type": "RichTextBlock", "spacing": "none", "inlines": Vec::from(text_runs) })
}

fn build_container(entry: &AlertEntry, level: DetailLevel) -> Value {
    let color = match entry.kind {
        Some(AlertKind::Recovered | AlertKind::Success) => "good",
        Some(AlertKind::Retry) | None => "default",
        Some(_) => "attention",
    };
    let summary = json!({ "type": "TextRun", "text": entry.format_summary_line(), "weight": "bolder", "color": color });
    let mut items = vec![build_line([summary])];
    if level == DetailLevel::Full {
        items.extend(entry.list_fields().into_iter().map(|(label, value)| {
            let label =
                json!({ "type": "TextRun", "text": format!("{label}: "), "isSubtle": true });
            build_line([label, json!({ "type": "TextRun", "text": value })])
        }));
        // A `TextRun` must not be empty.
        let log_lines = entry.list_log_lines().into_iter().filter(|line| !line.is_empty());
        items.extend(log_lines.map(|line| {
            build_line([json!({ "type": "TextRun", "text": line, "fontType": "monospace" })])
        }));
        let build_action =
            |(title, url)| json!({ "type": "Action.OpenUrl", "title": title, "url": url });
        let actions = Vec::from_iter(entry.list_links().into_iter().map(build_action));
        items.push(json!({ "type": "ActionSet", "actions": actions }));
    }
    json!({ "type": "Container", "separator": true, "items": items })
}
