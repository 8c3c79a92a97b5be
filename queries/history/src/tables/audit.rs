use arrow::error::ArrowError;
use stagger_model::{AuditRow, HistoryEvent};

use super::borrow_text;
use crate::column::ColumnAccessor::{Name, Text, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::decode::{DecodeRow, StoredRow};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static AUDIT: TableSource<AuditRow> = TableSource {
    list_open_rows: |_, _| Box::new(std::iter::empty()),
    get_finalized_row: |event| if let HistoryEvent::Audit(row) = event { Some(row) } else { None },
    table: TableDefinition { name: "audit", description: "One row for each change through the API. A change to over 1,000 jobs has one row for each team.", columns: &[
        ColumnDefinition("at", Time(|row| Some(row.at)), "when the change was made"),
        ColumnDefinition("actor", Name(|row| Some(&row.actor)), "the name of the token or of the signed-in user; `root` for the servers' root token"),
        ColumnDefinition("action", Text(|row| borrow_text(&row.action)), "the command, such as `apply`, `pause` or `token create`"),
        ColumnDefinition("target", Text(|row| borrow_text(&row.target)), "the job, launch, pool, token or server"),
        ColumnDefinition("detail", Text(|row| borrow_text(row.detail.as_ref()?)), "the type of change, such as `added` or `removed`; for a `mark`, the task, its state, the tasks that were not executed, and the note"),
        ColumnDefinition("team", Name(|row| Some(row.team.as_ref()?.as_str())), "the job's team"),
    ]},
};

impl DecodeRow for AuditRow {
    const TABLE: &str = "audit";
    const TIE_COLUMNS: Option<&[&str]> = Some(&["target", "action", "actor", "detail", "team"]);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            at: row.get_value("at")?,
            actor: row.get_value("actor")?,
            action: row.get_value("action")?,
            target: row.get_value("target")?,
            detail: row.get_value("detail")?,
            team: row.find_text("team").and_then(|team| team.parse().ok()),
        })
    }
}
