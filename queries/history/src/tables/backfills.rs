use arrow::error::ArrowError;
use stagger_model::{BackfillRow, HistoryEvent};

use super::{JOB_DESCRIPTION, TEAM_DESCRIPTION, borrow_text, format_text};
use crate::column::ColumnAccessor::{Integer, Keyword, Name, Text, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::decode::{DecodeRow, StoredRow};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static BACKFILLS: TableSource<BackfillRow> = TableSource {
    list_open_rows: |state, _| state.iter_backfills(),
    get_finalized_row: |event| if let HistoryEvent::Backfill(row) = event { Some(row) } else { None },
    table: TableDefinition { name: "backfills", description: "One row for each backfill. Its counts are of first tries, so a rerun does not change them.", columns: &[
        ColumnDefinition("backfill", Integer(|row| row.number.try_into().ok()), "the backfill's number, which ends the names of its launches, as in `.b7`"),
        ColumnDefinition("job", Name(|row| Some(row.job.as_str())), JOB_DESCRIPTION),
        ColumnDefinition("team", Name(|row| Some(row.job.get_team())), TEAM_DESCRIPTION),
        ColumnDefinition("state", Keyword(|row| Some(row.state.as_str())), "`running`, `paused`, `cancelling`, `unknown`, `succeeded`, `failed` or `cancelled`"),
        ColumnDefinition("first_date", Text(|row| format_text(row.first_date?)), "the `STAGGER_DATE` of its first run"),
        ColumnDefinition("last_date", Text(|row| format_text(row.last_date?)), "the `STAGGER_DATE` of its last run"),
        ColumnDefinition("first_scheduled_at", Time(|row| row.first_scheduled_at), "its first scheduled time"),
        ColumnDefinition("last_scheduled_at", Time(|row| row.last_scheduled_at), "its last scheduled time"),
        ColumnDefinition("params", Text(|row| borrow_text(row.params.as_ref()?)), "the parameters that the request set, as JSON"),
        ColumnDefinition("tasks", Text(|row| borrow_text(row.tasks.as_ref()?)), "the tasks that `--task` named, joined by `, `"),
        ColumnDefinition("upstream_backfill", Integer(|row| row.upstream_backfill?.try_into().ok()), "the backfill whose `--downstream` started this one"),
        ColumnDefinition("parallel", Integer(|row| Some(row.parallelism.into())), "the maximum number of concurrent runs"),
        ColumnDefinition("started_by", Name(|row| row.started_by.as_deref()), "the token or user that started the backfill"),
        ColumnDefinition("cancelled_by", Name(|row| row.cancelled_by.as_deref()), "the token or user that cancelled the backfill"),
        ColumnDefinition("started_at", Time(|row| row.started_at), "when the backfill was started"),
        ColumnDefinition("finished_at", Time(|row| row.finished_at), "when its last run ended, or its last time was cancelled"),
        ColumnDefinition("total", Integer(|row| Some(row.total_count.into())), "the number of scheduled times"),
        ColumnDefinition("pending", Integer(|row| Some(row.pending_count.into())), "the number of times that have not launched"),
        ColumnDefinition("open", Integer(|row| Some(row.open_count.into())), "the number of queued, running and unknown runs"),
        ColumnDefinition("unknown", Integer(|row| Some(row.unknown_count.into())), "the number of open runs that wait for a verdict"),
        ColumnDefinition("succeeded", Integer(|row| Some(row.succeeded_count.into())), "the number of succeeded runs, or of launches if the job has no tasks"),
        ColumnDefinition("failed", Integer(|row| Some(row.failed_count.into())), "the number of failed runs"),
        ColumnDefinition("cancelled", Integer(|row| Some(row.cancelled_count.into())), "the number of cancelled runs, and of times that were cancelled before their launch"),
    ]},
};

impl DecodeRow for BackfillRow {
    const TABLE: &str = BACKFILLS.table.name;

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            number: row.get_value("backfill")?,
            job: row.get_value("job")?,
            state: row.get_value("state")?,
            first_date: row.get_value("first_date")?,
            last_date: row.get_value("last_date")?,
            first_scheduled_at: row.get_value("first_scheduled_at")?,
            last_scheduled_at: row.get_value("last_scheduled_at")?,
            params: row.get_value("params")?,
            tasks: row.get_value("tasks")?,
            upstream_backfill: row.get_value("upstream_backfill")?,
            parallelism: row.get_value("parallel")?,
            started_by: row.get_value("started_by")?,
            cancelled_by: row.get_value("cancelled_by")?,
            started_at: row.get_value("started_at")?,
            finished_at: row.get_value("finished_at")?,
            total_count: row.get_value("total")?,
            pending_count: row.get_value("pending")?,
            open_count: row.get_value("open")?,
            unknown_count: row.get_value("unknown")?,
            succeeded_count: row.get_value("succeeded")?,
            failed_count: row.get_value("failed")?,
            cancelled_count: row.get_value("cancelled")?,
        })
    }
}
