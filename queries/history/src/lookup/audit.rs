//! Looks up a page of the audit log.

use std::cell::Cell;
use std::cmp::Reverse;
use std::ops::Bound;

use stagger_model::lookup::LookupError;
use stagger_model::{AuditRow, SearchTerms, Timestamp};

use super::reader::HistoryReader;
use super::row_scan::{CountedPage, PageQuery, RowScan};
use super::selection::RowSelection;
use crate::decode::StoredRow;

const SEARCHED_COLUMNS: [&str; 4] = ["actor", "action", "target", "detail"];

/// A filter that is `None` or empty matches every row.
#[derive(Clone, Debug, Hash)]
pub struct AuditQuery {
    pub actor: Option<String>,
    pub action: Option<String>,
    /// A job name also matches the job's launches.
    pub target: Option<String>,
    /// Each term must occur in one of `SEARCHED_COLUMNS`.
    pub search: SearchTerms,
    pub times: (Bound<Timestamp>, Bound<Timestamp>),
}

impl AuditQuery {
    fn build_selection(&self) -> RowSelection<'_> {
        let mut selection = RowSelection::default()
            .with_key_filter("actor", self.actor.as_deref())
            .with_time_filter("at", self.times);
        if let Some(action) = self.action.as_deref() {
            selection = selection
                .with_row_filter(&["action"], move |row| row.find_text("action") == Some(action));
        }
        if let Some(target) = self.target.as_deref() {
            selection = selection.with_row_filter(&["target"], move |row| {
                let suffix = row.find_text("target").and_then(|text| text.strip_prefix(target));
                suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('@'))
            });
        }
        if !self.search.is_empty() {
            selection = selection.with_row_filter(&SEARCHED_COLUMNS, |row| {
                let fields =
                    SEARCHED_COLUMNS.map(|column| row.find_text(column).unwrap_or_default());
                self.search.matches_fields(&fields)
            });
        }
        selection
    }
}

impl HistoryReader<'_> {
    /// Sorts by `at`, and reads only the batches that the page needs.
    pub fn list_audit_rows_by_time(
        &self,
        query: &AuditQuery,
        page: PageQuery,
    ) -> Result<CountedPage<AuditRow>, LookupError> {
        self.read_rows(|| {
            RowScan::read_counted_page(self, query.build_selection(), query, "at", page)
        })
    }

    /// Sorts by the text `column` and then by `at`, which reads every matching row.
    pub fn list_audit_rows_by_text(
        &self,
        query: &AuditQuery,
        column: &'static str,
        PageQuery { offset, limit, is_descending }: PageQuery,
    ) -> Result<CountedPage<AuditRow>, LookupError> {
        // `read_page` computes the key of each matching row once.
        let total_count = Cell::new(0);
        let get_key = |row: StoredRow<'_>| {
            total_count.update(|count| count + 1);
            (row.find_value::<String>(column), row.find_value::<Timestamp>("at"))
        };
        let (selection, columns) = (query.build_selection(), [column, "at"]);
        let ranks = offset..offset.saturating_add(limit);
        let rows = self.read_rows(|| match is_descending {
            true => {
                RowScan::read_page(self, selection, &columns, |row| Reverse(get_key(row)), ranks)
            }
            false => RowScan::read_page(self, selection, &columns, get_key, ranks),
        })?;
        Ok(CountedPage { rows: Some(rows), total_count: total_count.get() })
    }
}
