use stagger_history::aggregate::pool_load::{PoolLoadRow, compute_pool_load};
use stagger_history::aggregate::{AggregateContext, get_minute_start};
use stagger_history::column::ColumnAccessor::{Double, Integer, Name, Time};
use stagger_history::column::{ColumnDefinition, TableDefinition};
use stagger_history::scan::Result;
use stagger_model::get_team_name;

use super::{RowIteratorFactory, ViewDefinition};

#[rustfmt::skip]
pub(super) static POOL_LOAD: ViewDefinition<PoolLoadRow> = ViewDefinition {
    compute_rows,
    table: TableDefinition { name: "pool_load", description: "A view, with one row for each pool, job and minute in which the job used or waited for slots. Attempts with an unknown end time are excluded.", columns: &[
        ColumnDefinition("minute", Time(|row| Some(get_minute_start(row.minute))), "the start of the minute"),
        ColumnDefinition("pool", Name(|row| Some(&row.pool)), "the pool's name"),
        ColumnDefinition("job", Name(|row| Some(&row.job)), "the job's name"),
        ColumnDefinition("team", Name(|row| Some(get_team_name(&row.job))), "the job's team"),
        ColumnDefinition("in_use", Double(|row| Some(row.job_load.in_use)), "the number of slots that the job used, averaged over the minute"),
        ColumnDefinition("queued", Double(|row| Some(row.job_load.queued)), "the number of the job's attempts that were ready but not started, averaged over the minute"),
        ColumnDefinition("pool_in_use", Double(|row| Some(row.pool_load.in_use)), "the sum of `in_use` over all jobs that are visible to the token"),
        ColumnDefinition("pool_queued", Double(|row| Some(row.pool_load.queued)), "the sum of `queued` over all jobs that are visible to the token"),
        ColumnDefinition("pool_peak", Integer(|row| Some(row.peak_slots)), "the maximum number of slots that those jobs used concurrently"),
        ColumnDefinition("pool_slots", Integer(|row| row.slot_limit), "the pool's slot limit during the minute"),
    ]},
};

fn compute_rows(context: &AggregateContext) -> Result<RowIteratorFactory<PoolLoadRow>> {
    let load = compute_pool_load(context)?;
    Ok(Box::new(move || Box::new(load.clone().into_rows())))
}
