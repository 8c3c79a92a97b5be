//! Analytical views, which are computed from the tables at query time.
//!
//! The views are implemented in Rust instead of SQL so that a filter on `minute` limits the data that is read, even when a row
//! depends on the adjacent minutes.

mod launch_rate;
mod moire;
mod pool_load;
mod retry_storms;
mod spikes;

use std::sync::Arc;

use stagger_history::aggregate::{AggregateContext, to_epoch_minute};
use stagger_history::column::{TableDefinition, TableLayout};
use stagger_history::scan::{Result, ScanFilter};
use stagger_model::{TableDescription, Timestamp};

use crate::runner::{PartitionIterator, ServerChannel};

pub(crate) static VIEWS: [&dyn ErasedViewDefinition; 5] = [
    &launch_rate::LAUNCH_RATE,
    &spikes::SPIKES,
    &pool_load::POOL_LOAD,
    &retry_storms::RETRY_STORMS,
    &moire::MOIRE,
];

/// The maximum number of entries in a list such as `top_jobs`.
const TOP_LIST_LENGTH: usize = 5;

/// Returns a new iterator over a view's rows on each call.
type RowIteratorFactory<R> = Box<dyn Fn() -> Box<dyn Iterator<Item = R> + Send> + Send + Sync>;

struct ViewDefinition<R: 'static> {
    table: TableDefinition<R>,
    compute_rows: fn(&AggregateContext) -> Result<RowIteratorFactory<R>>,
}

pub(crate) type PartitionFactory = Box<dyn Fn(usize) -> PartitionIterator + Send + Sync>;

/// A type-erased [`ViewDefinition`].
pub(crate) trait ErasedViewDefinition: Sync {
    fn build_layout(&self) -> TableLayout;

    /// The result may include rows that do not match `filter`.
    fn open_scan(
        &'static self,
        server: &ServerChannel,
        filter: &ScanFilter,
        columns: Vec<usize>,
    ) -> Result<PartitionFactory>;

    fn build_description(&self) -> TableDescription;
}

impl<R> ErasedViewDefinition for ViewDefinition<R> {
    fn build_layout(&self) -> TableLayout {
        self.table.build_layout()
    }

    fn open_scan(
        &'static self,
        server: &ServerChannel,
        filter: &ScanFilter,
        columns: Vec<usize>,
    ) -> Result<PartitionFactory> {
        let layout = self.build_layout();
        let times = layout.find_column_index("minute").map(|minute| filter.get_time_range(minute));
        let (from, to) = times.unwrap_or(i64::MIN..=i64::MAX).into_inner();
        let [from, to] =
            [from, to].map(|micros| to_epoch_minute(Timestamp::from_micros(micros).as_micros()));
        let pool = layout.find_column_index("pool").and_then(|pool| filter.get_required_text(pool));
        let now = stagger_system::get_current_time().as_micros();
        let create_rows = (self.compute_rows)(&AggregateContext {
            source: server,
            minutes: from..=to,
            pool,
            now,
        })?;
        Ok(Box::new(move |_| {
            Box::new(self.table.build_batches(create_rows(), columns.clone()).map(Ok))
        }))
    }

    fn build_description(&self) -> TableDescription {
        self.table.build_description()
    }
}

fn to_iterator_factory<R: Clone + Send + Sync + 'static>(rows: Vec<R>) -> RowIteratorFactory<R> {
    let rows = Arc::new(rows);
    Box::new(move || {
        let rows = rows.clone();
        Box::new((0..rows.len()).map(move |row| rows[row].clone()))
    })
}

/// Formats the highest `counts`, as in `sales.load (120), ops.gc (3)`. Each entry is a name, a count and a tiebreaker.
fn format_top_counts(mut counts: Vec<(&str, i64, i64)>) -> String {
    let compare_counts =
        |a: &(&str, i64, i64), b: &(&str, i64, i64)| (b.1, b.2, a.0).cmp(&(a.1, a.2, b.0));
    if counts.len() > TOP_LIST_LENGTH {
        counts.select_nth_unstable_by(TOP_LIST_LENGTH, compare_counts);
        counts.truncate(TOP_LIST_LENGTH);
    }
    counts.sort_unstable_by(compare_counts);
    counts.iter().map(|(name, count, _)| format!("{name} ({count})")).collect::<Vec<_>>().join(", ")
}
