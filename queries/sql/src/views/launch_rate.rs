use stagger_history::aggregate::get_minute_start;
use stagger_history::aggregate::launch_rate::{
    BALANCED, CATCHUP, FIXED, HASHED, LaunchCounts, TRIGGERED, compute_launch_rate,
};
use stagger_history::column::ColumnAccessor::{Integer, Time};
use stagger_history::column::{ColumnDefinition, TableDefinition};

use super::{ViewDefinition, to_iterator_factory};

#[rustfmt::skip]
pub(super) static LAUNCH_RATE: ViewDefinition<(i64, LaunchCounts)> = ViewDefinition {
    compute_rows: |context| compute_launch_rate(context).map(to_iterator_factory),
    table: TableDefinition { name: "launch_rate", description: "A view, with one row for each minute from the first launch to the last.", columns: &[
        ColumnDefinition("minute", Time(|row| Some(get_minute_start(row.0))), "the start of the minute; launches are grouped by `launched_at`"),
        ColumnDefinition("launches", Integer(|row| Some(row.1.iter().sum())), "the sum of the following five columns"),
        ColumnDefinition("fixed", Integer(|row| Some(row.1[FIXED])), "on-time launches at a time specified in the job file"),
        ColumnDefinition("hashed", Integer(|row| Some(row.1[HASHED])), "on-time launches with an offset from `?` or `spread`"),
        ColumnDefinition("balanced", Integer(|row| Some(row.1[BALANCED])), "on-time launches with an offset from `rebalance`"),
        ColumnDefinition("catchup", Integer(|row| Some(row.1[CATCHUP])), "launches delayed by more than `grace`"),
        ColumnDefinition("triggered", Integer(|row| Some(row.1[TRIGGERED])), "launches caused by a trigger, a message or a backfill"),
    ]},
};
