use arrow::error::ArrowError;
use stagger_model::{HistoryEvent, PoolEventRow};

use super::borrow_text;
use crate::column::ColumnAccessor::{Keyword, Name, Text, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::decode::{DecodeRow, StoredRow};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static POOL_EVENTS: TableSource<PoolEventRow> = TableSource {
    list_open_rows: |_, _| Box::new(std::iter::empty()),
    get_finalized_row: |event| if let HistoryEvent::Pool(row) = event { Some(&**row) } else { None },
    table: TableDefinition { name: "pool_events", description: "One row for each pause, resume, breaker transition and limit change of a pool. The table `audit` has the actors.", columns: &[
        ColumnDefinition("at", Time(|row| Some(row.at)), "when the pool changed"),
        ColumnDefinition("pool", Name(|row| Some(row.pool.as_str())), "the pool's name"),
        ColumnDefinition("kind", Keyword(|row| Some(row.kind.as_str())), "`added`, `changed`, `removed`, `paused`, `resumed`, `breaker_opened`, `breaker_ramping` or `breaker_closed`"),
        ColumnDefinition("team", Name(|row| Some(row.get_team_label())), "the team whose own breaker changed; `*` for an event of the whole pool, which is visible to every team"),
        ColumnDefinition("reason", Text(|row| borrow_text(row.reason.as_ref()?)), "the limits that were set, the `--note` of the pause, or the cause of the breaker's transition"),
    ]},
};

impl DecodeRow for PoolEventRow {
    const TABLE: &str = "pool_events";
    const TIE_COLUMNS: Option<&[&str]> = Some(&["pool", "team", "kind", "reason"]);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        let kind = row.find_text("kind").unwrap_or_default();
        Ok(Self {
            at: row.get_value("at")?,
            pool: row.get_value("pool")?,
            kind: kind.parse().map_err(ArrowError::ParseError)?,
            team: row.find_text("team").and_then(|team| team.parse().ok()),
            reason: row.get_value("reason")?,
        })
    }
}
