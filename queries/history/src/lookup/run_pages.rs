//! Looks up one page of runs, with the number of runs on all pages.

use stagger_model::lookup::LookupError;
use stagger_model::{RunRow, RunState};

use super::reader::HistoryReader;
use super::replaced_tries::ReplacingTries;
use super::row_scan::{CountedPage, PageQuery, RowScan};
use super::runs::RunQuery;

#[derive(Clone, Copy, Debug)]
pub enum RunOrder {
    QueuedAt,
    ScheduledAt,
}

impl HistoryReader<'_> {
    /// Reads a page of the tries that match `filter`. `filter.limit` is ignored.
    pub fn read_run_page(
        &self,
        filter: &RunQuery,
        includes_replaced: bool,
        order: RunOrder,
        page: PageQuery,
    ) -> Result<CountedPage<RunRow>, LookupError> {
        let time_column = match order {
            RunOrder::QueuedAt => "queued_at",
            RunOrder::ScheduledAt => "scheduled_at",
        };
        let filter_key = ("runs", RunQuery { limit: 0, ..filter.clone() });
        // Only a finished try can be replaced.
        let is_unfinished = matches!(filter.state, Some(RunState::Queued | RunState::Running));
        self.read_rows(|| {
            let tries = (!includes_replaced && !is_unfinished)
                .then(|| ReplacingTries::read_tries(self, filter.job.as_ref()))
                .transpose()?;
            let selection = match &tries {
                Some(tries) => tries.exclude_replaced_tries(filter.build_selection()),
                None => filter.build_selection(),
            };
            RowScan::read_counted_page(self, selection, filter_key, time_column, page)
        })
    }
}
