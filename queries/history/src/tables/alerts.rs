use stagger_model::{Alert, HistoryEvent};

use super::{
    JOB_DESCRIPTION, LAUNCH_DESCRIPTION, SCHEDULED_AT_DESCRIPTION, TEAM_DESCRIPTION, borrow_text,
    format_text,
};
use crate::column::ColumnAccessor::{self, Boolean, Keyword, Name, Text, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static ALERTS: TableSource<Alert> = TableSource {
    list_open_rows: |_, _| Box::new(std::iter::empty()),
    get_finalized_row: |event| if let HistoryEvent::Alert(row) = event { Some(row) } else { None },
    table: TableDefinition { name: "alerts", description: "One row for each alert, whether or not its job has `notify`.", columns: &[
        ColumnDefinition("at", Time(|row| Some(row.at)), "when the alert was raised"),
        ColumnDefinition("kind", Keyword(|row| Some(row.kind.as_str())), "`failure`, `unknown`, `deadline` or `backlog`; if a `notify` names it, also `breaker_open`, `retry`, `success` or `recovered`"),
        ColumnDefinition("launch", ColumnAccessor::Launch(|row| row.launch.suffix), LAUNCH_DESCRIPTION),
        ColumnDefinition("job", Name(|row| Some(row.launch.job.as_str())), JOB_DESCRIPTION),
        ColumnDefinition("team", Name(|row| Some(row.launch.job.get_team())), TEAM_DESCRIPTION),
        ColumnDefinition("scheduled_at", Time(|row| Some(row.launch.scheduled_at)), SCHEDULED_AT_DESCRIPTION),
        ColumnDefinition("message", Text(|row| Some(row.message.to_string().into())), "the alert's text"),
        ColumnDefinition("task", Name(|row| Some(row.details.task.as_ref()?.as_str())), "the task that raised the alert; null if it concerns the whole run"),
        ColumnDefinition("item", Text(|row| borrow_text(row.details.item.as_ref()?)), "the item that raised the alert"),
        ColumnDefinition("pool", Name(|row| Some(row.details.pool.as_ref()?.as_str())), "the pool of `task`"),
        ColumnDefinition("subject", Text(|row| format_text(row.get_subject())), "what the alert is grouped under: the job or the pool of its root cause, or else its own job"),
        ColumnDefinition("root_cause", Text(|row| format_text(row.details.root_cause.as_ref()?)), "the upstream run or the pool that caused the alert"),
        ColumnDefinition("owner", Text(|row| borrow_text(row.details.owner.as_ref()?)), "the `owner` of the task or the job"),
        ColumnDefinition("command", Text(|row| Some(row.get_remedy()?.format_command()?.into())), "the command that fixes or explains the alert"),
        ColumnDefinition("muted", Boolean(|row| row.details.is_muted), "whether a mute withheld the alert's notifications"),
    ]},
};
