use std::ops::RangeInclusive;

use crate::scan::{Result, ScanFilter, ScanSource, TableScanRequest, TableScanner};
use crate::tables::{TABLES, get_table_index};

/// The input of an aggregate. All times are in microseconds.
pub struct AggregateContext<'a> {
    pub source: &'a dyn ScanSource,
    /// The range of epoch minutes to compute.
    pub minutes: RangeInclusive<i64>,
    pub pool: Option<&'a str>,
    pub now: i64,
}

impl AggregateContext<'_> {
    /// Scans `table`. Each batch has statistics for `columns[0]`. A batch with a null timestamp matches `time_ranges`.
    pub fn scan_table(
        &self,
        table: &str,
        columns: &[&str],
        time_ranges: &[(&str, RangeInclusive<i64>)],
    ) -> Result<TableScanner> {
        let table = get_table_index(table);
        let layout = TABLES[table].build_layout();
        let filter = ScanFilter {
            equalities: self
                .pool
                .iter()
                .map(|&pool| (layout.get_column_index("pool"), pool.into()))
                .collect(),
            time_ranges: time_ranges
                .iter()
                .map(|(name, times)| (layout.get_column_index(name), times.clone()))
                .collect(),
            includes_null_times: true,
        };
        let columns: Vec<_> = columns.iter().map(|name| layout.get_column_index(name)).collect();
        TableScanner::open_scan(
            self.source,
            TableScanRequest {
                table_index: table,
                statistics_column: columns.first().copied(),
                columns,
                filter,
                limit: None,
            },
        )
    }
}
