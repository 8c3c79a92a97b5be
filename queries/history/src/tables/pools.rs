use stagger_model::PoolRow;

use super::{borrow_text, format_text};
use crate::column::ColumnAccessor::{Integer, Keyword, Name, Text, Time};
use crate::column::{ColumnDefinition, TableDefinition};
use crate::source::TableSource;

#[rustfmt::skip]
pub(crate) static POOLS: TableSource<PoolRow> = TableSource {
    list_open_rows: |state, _| state.iter_pools(),
    get_finalized_row: |_| None,
    table: TableDefinition { name: "pools", description: "One row for each pool, with its current state. All pools are visible to every team.", columns: &[
        ColumnDefinition("pool", Name(|row| Some(row.pool.as_str())), "the pool's name"),
        ColumnDefinition("team", Name(|row| Some(row.spec.team.as_str())), "the team that owns the pool"),
        ColumnDefinition("state", Keyword(|row| Some(row.state.as_str())), "`open`, `paused`, `held` (by its breaker) or `ramping`"),
        ColumnDefinition("slots", Integer(|row| Some(row.spec.slots.into())), "the slot limit from the job file"),
        ColumnDefinition("per_team", Integer(|row| row.spec.per_team.map(Into::into)), "the `per_team` limit from the job file"),
        ColumnDefinition("team_weights", Text(|row| format_text(row.spec.format_team_weights()?)), "the `team_weights` from the job file, such as `finance=3, sales=2`"),
        ColumnDefinition("in_use", Integer(|row| Some(row.slots_in_use.into())), "the number of slots in use by leased attempts"),
        ColumnDefinition("waiting", Integer(|row| row.waiting_count.try_into().ok()), "the number of tasks and items in the pool's queue"),
        ColumnDefinition("rate", Text(|row| format_text(row.spec.rate?)), "the `rate` limit from the job file"),
        ColumnDefinition("retry_budget", Integer(|row| row.spec.retry_budget.map(Into::into)), "the retry budget in percent; null if the pool has none"),
        ColumnDefinition("retries_left", Integer(|row| row.remaining_retries.map(Into::into)), "the number of retries that the retry budget currently allows, for the team that has the fewest left"),
        ColumnDefinition("retries_deferred", Integer(|row| row.deferred_count.try_into().ok()), "the number of retries that are waiting for the retry budget"),
        ColumnDefinition("source", Text(|row| borrow_text(row.spec.source.as_ref()?)), "the `--source` with which the pool was applied"),
        ColumnDefinition("paused_at", Time(|row| Some(row.pause.as_ref()?.at)), "when the pool was paused; `audit` has the actor"),
        ColumnDefinition("pause_note", Text(|row| borrow_text(row.pause.as_ref()?.note.as_ref()?)), "the `--note` of the pause"),
    ]},
};
