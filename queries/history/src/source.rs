//! Connects a table definition to the events and the open rows that supply its rows.

use std::borrow::Borrow;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use stagger_model::{HistoryEvent, JobName, OpenRowSource, TableDescription};

use crate::column::{TableDefinition, TableLayout};
use crate::snapshot::QuerySnapshot;

/// Selects the rows and columns of a table that are not in a file.
#[derive(Serialize, Deserialize)]
pub struct ScanRequest {
    /// The index of the table in [`TABLES`](crate::TABLES).
    pub table_index: usize,
    pub columns: Vec<usize>,
    /// The index of a keyword or name column, and its required value.
    pub equalities: Vec<(usize, String)>,
    /// The job that `equalities` selects, if any.
    pub job: Option<JobName>,
    pub limit: Option<usize>,
}

pub type BatchIterator<'a> = Box<dyn Iterator<Item = RecordBatch> + 'a>;

type RowIterator<'a, R> = Box<dyn Iterator<Item = R> + 'a>;

/// A table definition and the functions that supply its rows.
pub(crate) struct TableSource<R: 'static> {
    pub table: TableDefinition<R>,
    /// Lists the rows that may still change. If a job name is passed, the result includes at least that job's rows.
    pub list_open_rows:
        for<'a> fn(&'a dyn OpenRowSource, Option<&'a JobName>) -> RowIterator<'a, R>,
    /// Returns the finalized row in an event, or `None` if the event has no row for this table.
    pub get_finalized_row: fn(&HistoryEvent) -> Option<&R>,
}

/// A type-erased [`TableSource`].
pub trait ErasedTableSource: Sync {
    fn get_name(&self) -> &'static str;

    fn build_layout(&self) -> TableLayout;

    /// Builds batches with all columns of the finalized rows in `events`.
    fn build_finalized_batches<'a>(
        &'a self,
        events: &'a imbl::Vector<HistoryEvent>,
    ) -> BatchIterator<'a>;

    /// Returns the rows that match `scan` and have not been flushed to a file.
    fn scan_unflushed_rows<'a>(
        &'a self,
        snapshot: &'a QuerySnapshot,
        scan: &'a ScanRequest,
    ) -> BatchIterator<'a>;

    fn build_description(&self) -> TableDescription;
}

impl<R> TableSource<R> {
    fn select_rows<'a>(
        &'a self,
        rows: impl Iterator<Item: Borrow<R>> + 'a,
        scan: &'a ScanRequest,
    ) -> BatchIterator<'a> {
        let rows = rows.filter(|row| {
            scan.equalities
                .iter()
                .all(|(column, text)| self.table.has_text_value(row.borrow(), *column, text))
        });
        let rows = rows.take(scan.limit.unwrap_or(usize::MAX));
        Box::new(self.table.build_batches(rows, scan.columns.clone()))
    }
}

impl<R> ErasedTableSource for TableSource<R> {
    fn get_name(&self) -> &'static str {
        self.table.name
    }

    fn build_layout(&self) -> TableLayout {
        self.table.build_layout()
    }

    fn build_finalized_batches<'a>(
        &'a self,
        events: &'a imbl::Vector<HistoryEvent>,
    ) -> BatchIterator<'a> {
        let rows = events.iter().filter_map(self.get_finalized_row);
        Box::new(self.table.build_batches(rows, self.build_layout().list_column_indices()))
    }

    fn scan_unflushed_rows<'a>(
        &'a self,
        snapshot: &'a QuerySnapshot,
        scan: &'a ScanRequest,
    ) -> BatchIterator<'a> {
        let finalized_batches = self
            .select_rows(snapshot.list_unflushed_events().filter_map(self.get_finalized_row), scan);
        Box::new(finalized_batches.chain(
            self.select_rows((self.list_open_rows)(&*snapshot.open_rows, scan.job.as_ref()), scan),
        ))
    }

    fn build_description(&self) -> TableDescription {
        self.table.build_description()
    }
}
