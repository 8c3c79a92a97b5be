//! Events of PagerDuty's Events API v2.

use serde_json::{Map, Value, json};
use stagger_model::AlertKind;

use super::{AlertEntry, NotificationContent};

impl NotificationContent {
    /// Returns one event for each alert that opens or resolves an incident.
    pub fn build_pagerduty_events(&self, routing_key: &str) -> Vec<Value> {
        self.entries.iter().filter_map(|entry| build_event(entry, routing_key)).collect()
    }
}

fn build_event(entry: &AlertEntry, routing_key: &str) -> Option<Value> {
    let dedup_key = entry.incident_key.as_ref()?;
    let severity = match entry.kind {
        Some(AlertKind::Recovered) => {
            return Some(
                json!({ "routing_key": routing_key, "event_action": "resolve", "dedup_key": dedup_key }),
            );
        }
        Some(AlertKind::Backlog) => "warning",
        Some(_) => "error",
        None => "info",
    };
    let fields = entry.list_fields().into_iter();
    let log = Some(entry.list_log_lines().join("\n")).filter(|log| !log.is_empty());
    let fields = fields.chain(log.map(|log| ("Log", log)));
    let details = Map::from_iter(fields.map(|(label, value)| (label.to_owned(), value.into())));
    let links = entry.list_links().into_iter();
    let links = Vec::from_iter(links.map(|(text, href)| json!({ "href": href, "text": text })));
    let mut payload = json!({
        "summary": entry.format_summary_line(), "severity": severity, "source": entry.job, "timestamp": entry.at,
        "group": entry.job.get_team(), "class": entry.get_kind_name(), "custom_details": details,
    });
    if let Some(task) = &entry.task {
        payload["component"] = task.as_str().into();
    }
    Some(json!({
        "routing_key": routing_key, "event_action": "trigger", "dedup_key": dedup_key, "payload": payload,
        "client": "Stagger", "client_url": entry.url, "links": links,
    }))
}
