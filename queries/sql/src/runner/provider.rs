//! Exposes one table to DataFusion, and reads only the columns and batches that a query needs.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::batch_filter;
use stagger_history::column::TableLayout;
use stagger_history::scan::{DictionaryCache, TableScanRequest, TableScanner};

use super::scan_filter::build_scan_filter;
use super::top_k::TopKOrder;
use super::{PartitionIterator, PartitionedSource, ServerChannel};

/// Batches are assigned round-robin in groups of this size, so that any time range is distributed over all partitions.
const BATCHES_PER_STRIDE: usize = 32;
/// In a top-k scan, each core reads this many batches between checks of the termination condition.
const BATCHES_PER_ROUND: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct HistoryTableProvider {
    pub table_index: usize,
    pub layout: Arc<TableLayout>,
    pub server: Arc<ServerChannel>,
    pub top_k: Option<TopKOrder>,
}

#[async_trait]
impl TableProvider for HistoryTableProvider {
    fn schema(&self) -> SchemaRef {
        self.layout.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        conditions: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        use Expr::{BinaryExpr, Cast, Column, InList, IsNotNull, IsNull, Like, Literal, Not};
        let is_complex_expression = |expr: &Expr| {
            Ok(!matches!(
                expr,
                Column(_)
                    | Literal(..)
                    | BinaryExpr(_)
                    | Cast(_)
                    | Not(_)
                    | IsNull(_)
                    | IsNotNull(_)
                    | Like(_)
                    | InList(_)
            ))
        };
        let get_pushdown_support =
            |condition: &&Expr| match condition.exists(is_complex_expression)? {
                true => Ok(TableProviderFilterPushDown::Unsupported),
                false => Ok(TableProviderFilterPushDown::Exact),
            };
        conditions.iter().map(get_pushdown_support).collect()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        conditions: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let output_columns =
            projection.cloned().unwrap_or_else(|| self.layout.list_column_indices());
        let mut columns = output_columns.clone();
        for column in conditions.iter().flat_map(Expr::column_refs) {
            let column = self.layout.schema.index_of(&column.name)?;
            columns.extend(Some(column).filter(|column| !columns.contains(column)));
        }
        let top_k = self.top_k.and_then(|top_k| {
            Some((top_k, output_columns.iter().position(|&column| column == top_k.column)?))
        });
        let request = TableScanRequest {
            table_index: self.table_index,
            columns,
            filter: build_scan_filter(&self.layout, conditions),
            statistics_column: top_k.map(|(top_k, _)| top_k.column),
            limit: limit.filter(|_| conditions.is_empty()),
        };
        let mut scanner = TableScanner::open_scan(&*self.server, request)?;
        top_k.inspect(|(top_k, _)| top_k.sort_batches(&mut scanner.batches));

        let schema = DFSchema::try_from(scanner.schema.clone())?;
        let condition = conjunction(conditions.iter().cloned().map(unnormalize_col));
        let condition = condition
            .map(|condition| session.create_physical_expr(condition, &schema))
            .transpose()?;
        let core_count = session.config().target_partitions();
        let partition_count = match top_k {
            Some(_) => 1,
            None => core_count.min(scanner.batches.len() / BATCHES_PER_STRIDE + 1),
        };
        let scan = Arc::new(TableScan {
            scanner,
            condition,
            output_columns: (0..output_columns.len()).collect(),
        });
        let source = PartitionedSource {
            schema: self.layout.project_schema(&output_columns),
            partition_count,
            max_row_count: scan.scanner.batches.iter().map(|batch| batch.row_count).sum(),
            label: format!("table={}, batches={}", self.layout.name, scan.scanner.batches.len()),
            open_partition: Box::new(move |partition| match top_k {
                Some((top_k, sort_column_index)) => {
                    scan.clone().read_top_k(top_k, sort_column_index, core_count)
                }
                None => scan.clone().read_partition(partition, partition_count),
            }),
        };
        Ok(source.into_execution_plan())
    }
}

struct TableScan {
    scanner: TableScanner,
    condition: Option<Arc<dyn PhysicalExpr>>,
    /// The indices of the leading columns, which are returned. The remaining columns are read only to evaluate `condition`.
    output_columns: Vec<usize>,
}

impl TableScan {
    fn read_filtered_batch(
        &self,
        batch_index: usize,
        dictionary_cache: &mut DictionaryCache,
    ) -> Result<RecordBatch> {
        let batch =
            self.scanner.read_batch(&self.scanner.batches[batch_index], dictionary_cache)?;
        let batch = match &self.condition {
            Some(condition) => batch_filter(&batch, condition)?,
            None => batch,
        };
        Ok(batch.project(&self.output_columns)?)
    }

    fn read_partition(
        self: Arc<Self>,
        partition: usize,
        partition_count: usize,
    ) -> PartitionIterator {
        let mut dictionary_cache = DictionaryCache::default();
        let batch_indices = (0..self.scanner.batches.len()).filter(move |batch_index| {
            batch_index / BATCHES_PER_STRIDE % partition_count == partition
        });
        Box::new(
            batch_indices.map(move |batch_index| {
                self.read_filtered_batch(batch_index, &mut dictionary_cache)
            }),
        )
    }

    fn read_top_k(
        self: Arc<Self>,
        top_k: TopKOrder,
        sort_column_index: usize,
        core_count: usize,
    ) -> PartitionIterator {
        let mut dictionary_caches: Vec<_> =
            (0..core_count).map(|_| DictionaryCache::default()).collect();
        let (mut heap, mut next_index) = (top_k.create_heap(), 0);
        let rounds = std::iter::from_fn(move || {
            // The first round reads only one batch per core, because one batch is often sufficient.
            let round_size = core_count * if next_index == 0 { 1 } else { BATCHES_PER_ROUND };
            let candidates = self.scanner.batches[next_index..]
                .iter()
                .take(round_size)
                .take_while(|batch| heap.may_contain_top_k_row(batch));
            let round: Vec<_> = (next_index..next_index + candidates.count()).collect();
            next_index += round.len();
            let batches: Vec<_> = std::thread::scope(|scope| {
                let scan = &*self;
                let thread_inputs = round
                    .chunks(round.len().div_ceil(core_count).max(1))
                    .zip(&mut dictionary_caches);
                let threads: Vec<_> = thread_inputs
                    .map(|(batch_indices, dictionary_cache)| {
                        scope.spawn(move || {
                            batch_indices
                                .iter()
                                .map(|&batch_index| {
                                    scan.read_filtered_batch(batch_index, dictionary_cache)
                                })
                                .collect::<Vec<_>>()
                        })
                    })
                    .collect();
                threads
                    .into_iter()
                    .flat_map(|thread| thread.join().expect("a batch reader thread panicked"))
                    .collect()
            });
            batches
                .iter()
                .flatten()
                .for_each(|batch| heap.add_timestamps(batch.column(sort_column_index)));
            (!batches.is_empty()).then_some(batches)
        });
        Box::new(rounds.flatten())
    }
}
