use stagger_model::Mute;

use super::borrow_text;
use crate::column::ColumnAccessor::{Name, Text, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static MUTES: TableSource<Mute> = TableSource {
    list_open_rows: |state, _| state.iter_mutes(),
    get_finalized_row: |_| None,
    table: TableDefinition { name: "mutes", description: "One row for each mute that has not expired. The table `audit` has the earlier ones.", columns: &[
        ColumnDefinition("job", Name(|row| Some(row.target.get_job()?.as_str())), "the muted job; null for a team or a pool"),
        ColumnDefinition("pool", Name(|row| Some(row.target.get_pool()?.as_str())), "the muted pool; null for a job or a team"),
        ColumnDefinition("team", Name(|row| row.target.get_team_name()), "the team whose alerts are muted; null if a pool is muted for every team"),
        ColumnDefinition("muted_by", Name(|row| Some(&*row.muted_by)), "the token or the user that set the mute"),
        ColumnDefinition("muted_at", Time(|row| Some(row.muted_at)), "when the mute was set"),
        ColumnDefinition("expires_at", Time(|row| Some(row.expires_at)), "when the mute ends"),
        ColumnDefinition("note", Text(|row| borrow_text(row.note.as_ref()?)), "the `--note` of the mute"),
    ]},
};
