//! Looks up backfills and their runs.

use std::cell::Cell;
use std::cmp::Reverse;
use std::ops::Bound;

use arrow::error::ArrowError;
use jiff::civil::Date;
use stagger_model::lookup::LookupError;
use stagger_model::{
    BackfillRow, BackfillState, JobName, LaunchCause, LaunchSuffix, RunRow, RunState, Timestamp,
};

use super::reader::HistoryReader;
use super::row_scan::{CountedPage, PageQuery, RowScan};
use super::selection::RowSelection;
use crate::decode::{DecodeRow, StoredRow};

/// A filter that is `None` matches every backfill.
#[derive(Clone, Debug)]
pub struct BackfillQuery {
    pub job: Option<JobName>,
    pub state: Option<BackfillState>,
    /// The text column by which rows are sorted before their number.
    pub sort_column: Option<&'static str>,
    pub page: PageQuery,
}

/// One try of a backfill's run, without the parameters that all of its runs repeat.
#[derive(Clone, Debug)]
pub struct BackfillRunRow {
    pub scheduled_at: Timestamp,
    pub date: Date,
    pub try_number: u32,
    pub state: RunState,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub reason: Option<String>,
}

impl DecodeRow for BackfillRunRow {
    const TABLE: &str = RunRow::TABLE;
    const COLUMNS: Option<&[&str]> =
        Some(&["scheduled_at", "date", "try", "state", "started_at", "finished_at", "reason"]);

    fn decode_row(row: StoredRow) -> Result<Self, ArrowError> {
        Ok(Self {
            scheduled_at: row.get_value("scheduled_at")?,
            date: row.get_value("date")?,
            try_number: row.get_value("try")?,
            state: row.get_value("state")?,
            started_at: row.get_value("started_at")?,
            finished_at: row.get_value("finished_at")?,
            reason: row.get_value("reason")?,
        })
    }
}

impl HistoryReader<'_> {
    /// Reads a page of the backfills that match `query`, and whose job's name `matches_job` accepts.
    pub fn list_backfills(
        &self,
        query: &BackfillQuery,
        matches_job: impl Fn(&str) -> bool + Sync,
    ) -> Result<CountedPage<BackfillRow>, LookupError> {
        let selection = RowSelection::default()
            .with_key_filter("job", query.job.as_ref().map(JobName::as_str))
            .with_key_filter("state", query.state.map(BackfillState::as_str))
            .with_row_filter(&["job"], |row| row.find_text("job").is_some_and(&matches_job));
        // `read_page` computes the key of each matching row once.
        let total_count = Cell::new(0);
        let get_key = |row: StoredRow<'_>| {
            total_count.update(|count| count + 1);
            let text = query.sort_column.and_then(|column| row.find_value::<String>(column));
            (text, row.find_value::<u64>("backfill"))
        };
        let columns = Vec::from_iter(query.sort_column.into_iter().chain(["backfill"]));
        let PageQuery { offset, limit, is_descending } = query.page;
        let page = offset..offset.saturating_add(limit);
        let rows = self.read_rows(|| match is_descending {
            true => {
                RowScan::read_page(self, selection, &columns, |row| Reverse(get_key(row)), page)
            }
            false => RowScan::read_page(self, selection, &columns, get_key, page),
        })?;
        Ok(CountedPage { rows: Some(rows), total_count: total_count.get() })
    }

    pub fn find_backfill(&self, number: u64) -> Result<Option<BackfillRow>, LookupError> {
        let selection = RowSelection::default()
            .with_row_filter(&["backfill"], move |row| row.find_value("backfill") == Some(number));
        self.scan_records(selection).next().transpose()
    }

    /// Lists the latest try of each run of `backfill`, in order of scheduled time.
    pub fn list_backfill_runs(
        &self,
        backfill: &BackfillRow,
    ) -> Result<Vec<BackfillRunRow>, LookupError> {
        let suffix =
            LaunchSuffix { number: backfill.number, cause: LaunchCause::Backfill }.to_string();
        let [first, last] = [backfill.first_scheduled_at, backfill.last_scheduled_at]
            .map(|time| time.map_or(Bound::Unbounded, Bound::Included));
        let selection = RowSelection::from_job(&backfill.job)
            .with_time_filter("scheduled_at", (first, last))
            .with_row_filter(&["launch"], move |row| row.find_text("launch") == Some(&suffix));
        let mut runs: Vec<BackfillRunRow> =
            self.scan_records(selection).collect::<Result<_, _>>()?;
        runs.sort_unstable_by_key(|run| (run.scheduled_at, Reverse(run.try_number)));
        runs.dedup_by_key(|run| run.scheduled_at);
        Ok(runs)
    }
}
