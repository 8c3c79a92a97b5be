use stagger_model::FailureRow;

use super::{JOB_DESCRIPTION, TEAM_DESCRIPTION, format_text};
use crate::column::ColumnAccessor::{self, Integer, Keyword, Name, Text, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static FAILURES: TableSource<FailureRow> = TableSource {
    list_open_rows: |state, job| state.iter_failures(job),
    get_finalized_row: |_| None,
    table: TableDefinition { name: "failures", description: "One row for each range of failed or missed times, or failed triggered run, that has neither succeeded since nor been acknowledged.", columns: &[
        ColumnDefinition("launch", ColumnAccessor::Launch(|row| row.launch.suffix), "the name of the first launch"),
        ColumnDefinition("job", Name(|row| Some(row.launch.job.as_str())), JOB_DESCRIPTION),
        ColumnDefinition("team", Name(|row| Some(row.launch.job.get_team())), TEAM_DESCRIPTION),
        ColumnDefinition("outcome", Keyword(|row| Some(row.outcome.as_str())), "`failed`, `cancelled`, `missed`, or `merged` if launches within the range may have succeeded"),
        ColumnDefinition("scheduled_at", Time(|row| Some(row.launch.scheduled_at)), "the first scheduled time"),
        ColumnDefinition("last_scheduled_at", Time(|row| Some(row.last_scheduled_at)), "the last scheduled time"),
        ColumnDefinition("times", Integer(|row| row.time_count?.try_into().ok()), "the number of failed or missed launches; null if a long or merged range is partly resolved"),
        ColumnDefinition("failed_at", Time(|row| Some(row.failed_at)), "when the latest of them failed or was skipped"),
        ColumnDefinition("reason", Text(|row| format_text(row.reason.as_ref()?)), "the reason for the latest failure"),
        ColumnDefinition("command", Text(|row| Some(row.format_command()?.into())), "the command that repeats the launches; null for merged triggered runs"),
    ]},
};
