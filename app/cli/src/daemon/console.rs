//! Prints launches and run outcomes to the standard output of `stagger up`.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};

use stagger_model::text::{escape_text_for_terminal, format_count};
use stagger_model::{AlertKind, HistoryEvent, LaunchRow, format_duration};

/// Events of one log entry beyond this limit are counted instead of printed.
const MAX_LINES_PER_ENTRY: usize = 200;

/// If standard output blocks, the output of further log entries is dropped, so that launches are not delayed.
const MAX_BUFFERED_ENTRIES: usize = 1_024;

pub struct EventPrinter(SyncSender<String>);

impl EventPrinter {
    pub fn spawn_thread() -> Self {
        let (sender, receiver) = mpsc::sync_channel::<String>(MAX_BUFFERED_ENTRIES);
        std::thread::spawn(move || {
            receiver.into_iter().try_for_each(|text| io::stdout().write_all(text.as_bytes()))
        });
        Self(sender)
    }

    pub fn print_events(&self, events: &[HistoryEvent]) {
        let now = stagger_system::get_current_time().truncate_to_second();
        let format_line = |(label, details): (&str, String)| {
            format!("{now}  {label:<9}  {}\n", escape_text_for_terminal(&details))
        };
        let mut lines = events.iter().filter_map(describe_event);
        let mut text: String = lines.by_ref().take(MAX_LINES_PER_ENTRY).map(format_line).collect();
        if let omitted_count @ 1.. = lines.count() {
            text += &format_line(("and", format_count(omitted_count, "more event")));
        }
        self.0.try_send(text).ok();
    }
}

fn describe_event(event: &HistoryEvent) -> Option<(&str, String)> {
    Some(match event {
        HistoryEvent::Launch(LaunchRow::Launched(launch, _)) => {
            ("launched", launch.name.to_string())
        }
        HistoryEvent::Launch(LaunchRow::Skipped(skip)) => (
            "skipped",
            format!(
                "{}@{} ({}: {})",
                skip.job,
                skip.first,
                format_count(skip.skipped_count as usize, "time"),
                skip.reason
            ),
        ),
        HistoryEvent::Run(run) => {
            let duration_suffix = run.finished_at.zip(run.started_at).map(|(end, start)| {
                format!(" in {}", format_duration(end.get_duration_since(start)))
            });
            let reason_suffix = run.reason.as_ref().map(|reason| format!(" ({reason})"));
            (
                run.state.as_str(),
                format!(
                    "{}{}{}",
                    run.launch,
                    duration_suffix.unwrap_or_default(),
                    reason_suffix.unwrap_or_default()
                ),
            )
        }
        HistoryEvent::Lost(launch) => ("lost", format!("{launch} (worker unreachable)")),
        HistoryEvent::Alert(alert) if alert.kind == AlertKind::Deadline => {
            ("late", format!("{} ({})", alert.launch, alert.message))
        }
        HistoryEvent::Alert(_)
        | HistoryEvent::Task(_)
        | HistoryEvent::Attempt(_)
        | HistoryEvent::Backfill(_)
        | HistoryEvent::Pool(_)
        | HistoryEvent::Audit(_) => return None,
    })
}
