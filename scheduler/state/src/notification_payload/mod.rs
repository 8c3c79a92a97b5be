//! Renders a notification in each format. Text from users and tasks is never interpreted as markup.

mod msteams;
mod pagerduty;
#[cfg(test)]
mod tests;
mod text;

use serde_json::{Value, json};
use stagger_model::text::format_count;
use stagger_model::{
    AlertKind, AlertSubject, JobName, LaunchName, NotificationFormat, Remedy, Timestamp,
};

use crate::{AlertGroup, Notification};

/// Slack truncates a longer `text`. Its limit counts characters, of which there are at most as many as bytes.
const MAX_SLACK_TEXT_BYTES: usize = 40_000;
/// Bounds an e-mail's body and the field `text` of the format `json`. Gmail clips a message above about 100 KB.
const MAX_TEXT_BYTES: usize = 100_000;

/// The content of a notification, independent of its format.
#[derive(Clone, Debug)]
pub struct NotificationContent {
    /// Equal in every retry.
    pub id: String,
    pub at: Timestamp,
    total_count: u64,
    /// Never empty.
    entries: Vec<AlertEntry>,
}

/// One alert, which represents `count` alerts.
#[derive(Clone, Debug)]
struct AlertEntry {
    /// `None` in a test notification.
    kind: Option<AlertKind>,
    job: JobName,
    launch: Option<LaunchName>,
    at: Timestamp,
    message: String,
    count: u64,
    summary: String,
    /// The page of the web UI that shows the alert's subject.
    url: String,
    incident_key: Option<String>,
    task: Option<String>,
    item: Option<String>,
    root_cause: Option<String>,
    other_jobs: Vec<JobName>,
    has_unlisted_jobs: bool,
    owner: Option<String>,
    runbook_url: Option<String>,
    command: Option<String>,
    log_tail: Option<String>,
}

impl AlertEntry {
    fn from_group(group: &AlertGroup, public_url: &str) -> Self {
        let (alert, details) = (&group.alert, &group.alert.details);
        let (launch, job) = (&alert.launch, &alert.launch.job);
        let remedy = alert.get_remedy();
        // These remedies are for a launch that has no run.
        let has_no_run = matches!(remedy, Some(Remedy::BackfillTimes { .. } | Remedy::ShowStatus));
        // Names consist of characters that a URL need not escape.
        let path = match (alert.kind, &group.subject, &details.task) {
            (AlertKind::BreakerOpen, AlertSubject::Pool(pool), _) => format!("pools/{pool}"),
            (kind, ..) if has_no_run || kind == AlertKind::Backlog => format!("jobs/{job}"),
            (.., Some(task)) => format!("runs/{launch}?task={task}"),
            _ => format!("runs/{launch}"),
        };
        Self {
            kind: Some(alert.kind),
            job: job.clone(),
            launch: Some(launch.clone()),
            at: alert.at,
            message: alert.message.to_string(),
            count: group.count,
            summary: group.format_summary(),
            url: format!("{public_url}/{path}"),
            incident_key: group.format_incident_key(),
            task: details.task.as_ref().map(ToString::to_string),
            item: details.item.clone(),
            root_cause: details.root_cause.as_ref().map(ToString::to_string),
            other_jobs: group.other_jobs.iter().cloned().collect(),
            has_unlisted_jobs: group.has_unlisted_jobs,
            owner: details.owner.clone(),
            runbook_url: details.runbook_url.clone(),
            command: remedy.and_then(|remedy| remedy.format_command()),
            log_tail: details.log_tail.clone(),
        }
    }

    fn get_kind_name(&self) -> &'static str {
        self.kind.map_or("test", AlertKind::as_str)
    }

    fn build_json(&self) -> Value {
        json!({
            "kind": self.get_kind_name(), "job": self.job, "launch": self.launch, "at": self.at, "message": self.message,
            "count": self.count, "task": self.task, "item": self.item, "root_cause": self.root_cause,
            "other_jobs": self.other_jobs, "has_unlisted_jobs": self.has_unlisted_jobs, "owner": self.owner,
            "runbook_url": self.runbook_url, "url": self.url, "command": self.command, "log_tail": self.log_tail,
        })
    }
}

impl NotificationContent {
    /// `public_url` is the address of the web UI, without a trailing slash.
    pub fn from_notification(id: u64, notification: &Notification, public_url: &str) -> Self {
        let Notification { at, digest, .. } = notification;
        let entries = digest.groups.iter().map(|group| AlertEntry::from_group(group, public_url));
        Self {
            id: format!("{}-{id}", at.as_micros()),
            at: *at,
            total_count: digest.total_count,
            entries: entries.collect(),
        }
    }

    /// Creates a notification that reports no alert. In PagerDuty, it opens an incident of its own.
    pub fn create_test(job: &JobName, at: Timestamp, public_url: &str) -> Self {
        let (id, message) =
            (format!("{}-test", at.as_micros()), String::from("this is a test notification"));
        let entry = AlertEntry {
            kind: None,
            job: job.clone(),
            launch: None,
            at,
            summary: format!("test: {job}: {message}"),
            message,
            count: 1,
            url: format!("{public_url}/jobs/{job}"),
            incident_key: Some(format!("stagger/{id}")),
            task: None,
            item: None,
            root_cause: None,
            other_jobs: Vec::new(),
            has_unlisted_jobs: false,
            owner: None,
            runbook_url: None,
            command: None,
            log_tail: None,
        };
        Self { id, at, total_count: 1, entries: vec![entry] }
    }

    /// Returns the request body of a format that has one request for each notification.
    pub fn build_webhook_body(&self, format: NotificationFormat) -> Value {
        match format {
            NotificationFormat::Msteams => msteams::build_message(self),
            NotificationFormat::Slack => {
                let text = text::render_text(self, MAX_SLACK_TEXT_BYTES, escape_slack_text);
                json!({ "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false })
            }
            _ => {
                let alerts = Vec::from_iter(self.entries.iter().map(AlertEntry::build_json));
                json!({ "id": self.id, "at": self.at, "text": self.render_plain_text(), "total": self.total_count, "alerts": alerts })
            }
        }
    }

    pub fn render_plain_text(&self) -> String {
        text::render_text(self, MAX_TEXT_BYTES, str::to_owned)
    }

    /// The subject consists of names only, so that no message or log can reach an e-mail header.
    pub fn format_email_subject(&self) -> String {
        let Some(entry) = self.entries.first() else { return self.format_title() };
        let name = entry.launch.as_ref().map_or_else(|| entry.job.to_string(), ToString::to_string);
        let subject = format!("[Stagger] {}: {name}", entry.get_kind_name());
        match self.total_count.saturating_sub(1) {
            0 => subject,
            count => format!("{subject} and {}", format_count(count as usize, "more alert")),
        }
    }

    fn format_title(&self) -> String {
        format!("Stagger has {}", format_count(self.total_count as usize, "alert"))
    }

    /// Renders as many entries as fit in `max_bytes`, and a note if that omits anything. An entry is rendered in full
    /// while a quarter of the space remains, which is left for the summaries of the others.
    fn fit_entries<T>(
        &self,
        max_bytes: usize,
        render_entry: impl Fn(&AlertEntry, DetailLevel) -> (T, usize),
    ) -> (Vec<T>, Option<String>) {
        /// The space for the title, the note and the enclosing syntax.
        const RESERVED_BYTES: usize = 1_000;
        let (mut parts, mut used_bytes) = (Vec::new(), RESERVED_BYTES);
        let (mut summarized_count, mut unlisted_count) = (0, self.total_count);
        for entry in &self.entries {
            let limits =
                [(DetailLevel::Full, max_bytes / 4 * 3), (DetailLevel::Summary, max_bytes)];
            let rendering = limits.into_iter().find_map(|(level, limit)| {
                let (part, byte_count) = render_entry(entry, level);
                (used_bytes + byte_count <= limit).then_some((level, part, byte_count))
            });
            let Some((level, part, byte_count)) = rendering else { break };
            parts.push(part);
            used_bytes += byte_count;
            summarized_count += usize::from(level == DetailLevel::Summary);
            unlisted_count = unlisted_count.saturating_sub(entry.count);
        }
        let omissions = [
            (summarized_count > 0)
                .then(|| format!("the details of {}", format_count(summarized_count, "alert"))),
            (unlisted_count > 0).then(|| format_count(unlisted_count as usize, "more alert")),
        ];
        let omissions = Vec::from_iter(omissions.into_iter().flatten()).join(", and ");
        let note = (!omissions.is_empty()).then(|| {
            format!("Omitted at the size limit: {omissions}. The table `alerts` has every alert.")
        });
        (parts, note)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DetailLevel {
    Full,
    Summary,
}

/// Slack parses mentions and links between `<` and `>`, even if `mrkdwn` is false.
fn escape_slack_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
