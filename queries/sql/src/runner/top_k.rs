//! Optimizes `ORDER BY timestamp LIMIT n`: reads batches in the order of their statistics, and stops early.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::Column;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, Sort, SortExpr};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use stagger_history::column::ColumnKind;
use stagger_history::scan::BatchRef;

use super::provider::HistoryTableProvider;

/// Above this limit, a parallel full scan is faster than early termination.
const MAX_TOP_K_ROWS: usize = 100_000;

/// A sort order of which only the first `limit` rows are needed.
#[derive(Clone, Copy, Debug)]
pub(super) struct TopKOrder {
    pub column: usize,
    ascending: bool,
    nulls_first: bool,
    limit: usize,
}

/// The ranks of the top `limit` rows that have been read so far.
pub(super) struct TopKHeap(TopKOrder, BinaryHeap<Reverse<i64>>);

impl TopKOrder {
    /// Maps `time` to a rank. A row with a higher rank sorts first.
    fn compute_rank(self, time: Option<i64>) -> i64 {
        match time {
            Some(time) if self.ascending => !time,
            Some(time) => time,
            None if self.nulls_first => i64::MAX,
            None => i64::MIN,
        }
    }

    fn compute_max_rank(self, batch: &BatchRef) -> i64 {
        let times = batch.statistics.get_time_range();
        let max_rank =
            self.compute_rank(Some(if self.ascending { *times.start() } else { *times.end() }));
        if batch.statistics.may_contain_null() {
            max_rank.max(self.compute_rank(None))
        } else {
            max_rank
        }
    }

    pub fn sort_batches(self, batches: &mut [BatchRef]) {
        batches.sort_by_key(|batch| Reverse(self.compute_max_rank(batch)));
    }

    pub fn create_heap(self) -> TopKHeap {
        TopKHeap(self, BinaryHeap::new())
    }
}

impl TopKHeap {
    /// Returns whether `batch` may contain a top-k row. An equal rank qualifies, because a later sort key may break the tie.
    pub fn may_contain_top_k_row(&self, batch: &BatchRef) -> bool {
        let Self(order, ranks) = self;
        ranks.len() < order.limit
            || ranks
                .peek()
                .is_some_and(|lowest_rank| order.compute_max_rank(batch) >= lowest_rank.0)
    }

    pub fn add_timestamps(&mut self, times: &dyn Array) {
        let Self(order, ranks) = self;
        for time in times.as_primitive::<TimestampMicrosecondType>() {
            ranks.push(Reverse(order.compute_rank(time)));
            if ranks.len() > order.limit {
                ranks.pop();
            }
        }
    }
}

/// Pushes a sort with a limit down to the table provider, if no filter is between the sort and the table scan.
#[derive(Debug)]
pub(super) struct TopKPushdown;

impl OptimizerRule for TopKPushdown {
    fn name(&self) -> &str {
        "top_k_pushdown"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::Sort(sort @ Sort { fetch: Some(limit @ ..=MAX_TOP_K_ROWS), .. }) = &plan
            && let Some(key) = sort.expr.first()
            && let Some(column) = key.expr.try_as_col()
            && let Some(input) = push_down_top_k(&sort.input, column, key, *limit)
        {
            return Ok(Transformed::yes(LogicalPlan::Sort(Sort { input, ..sort.clone() })));
        }
        Ok(Transformed::no(plan))
    }
}

fn push_down_top_k(
    plan: &LogicalPlan,
    column: &Column,
    key: &SortExpr,
    limit: usize,
) -> Option<Arc<LogicalPlan>> {
    let position = plan.schema().maybe_index_of_column(column)?;
    let mut plan = plan.clone();
    match &mut plan {
        LogicalPlan::Projection(projection) => {
            let source = projection.expr[position].clone().unalias();
            projection.input =
                push_down_top_k(&projection.input, source.try_as_col()?, key, limit)?;
        }
        LogicalPlan::SubqueryAlias(alias) => {
            alias.input = push_down_top_k(
                &alias.input,
                &alias.input.schema().columns()[position],
                key,
                limit,
            )?;
        }
        LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
            let provider = source_as_provider(&scan.source).ok()?;
            let provider = provider
                .downcast_ref::<HistoryTableProvider>()
                .filter(|provider| provider.top_k.is_none())?;
            let column = provider
                .layout
                .find_column_index(&column.name)
                .filter(|&column| provider.layout.kinds[column] == ColumnKind::Time)?;
            let top_k =
                Some(TopKOrder { column, ascending: key.asc, nulls_first: key.nulls_first, limit });
            scan.source =
                provider_as_source(Arc::new(HistoryTableProvider { top_k, ..provider.clone() }));
        }
        _ => return None,
    }
    Some(plan.into())
}
