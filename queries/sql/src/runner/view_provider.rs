//! Exposes one view to DataFusion.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use stagger_history::column::{BATCH_ROWS, TableLayout};

use super::scan_filter::build_scan_filter;
use super::{PartitionedSource, ServerChannel};
use crate::views::VIEWS;

#[derive(Debug)]
pub(super) struct ViewProvider {
    /// The index of the view in [`VIEWS`].
    pub view_index: usize,
    pub layout: TableLayout,
    pub server: Arc<ServerChannel>,
}

#[async_trait]
impl TableProvider for ViewProvider {
    fn schema(&self) -> SchemaRef {
        self.layout.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        conditions: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; conditions.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        conditions: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| self.layout.list_column_indices());
        let source = PartitionedSource {
            schema: self.layout.project_schema(&columns),
            partition_count: 1,
            max_row_count: BATCH_ROWS,
            label: format!("view={}", self.layout.name),
            open_partition: VIEWS[self.view_index].open_scan(
                &self.server,
                &build_scan_filter(&self.layout, conditions),
                columns,
            )?,
        };
        Ok(source.into_execution_plan())
    }
}
