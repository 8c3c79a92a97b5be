//! Looks up a page of a pool's events.

use stagger_model::lookup::LookupError;
use stagger_model::{PoolEventRow, PoolName};

use super::reader::HistoryReader;
use super::row_scan::{CountedPage, PageQuery, RowScan};
use super::selection::RowSelection;

impl HistoryReader<'_> {
    /// Sorts by `at`.
    pub fn list_pool_events(
        &self,
        pool: &PoolName,
        page: PageQuery,
    ) -> Result<CountedPage<PoolEventRow>, LookupError> {
        let selection = RowSelection::default().with_key_filter("pool", Some(pool.as_str()));
        self.read_rows(|| RowScan::read_counted_page(self, selection, pool.as_str(), "at", page))
    }
}
