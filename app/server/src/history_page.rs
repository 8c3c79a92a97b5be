//! Converts the paging parameters of a list that is read from history, and encodes its page.

use serde::Serialize;
use stagger_api::PageParams;
use stagger_history::{CountedPage, HistoryReader, PageQuery};
use stagger_model::lookup::HistoryLookup;

use crate::error::ApiError;
use crate::paging::validate_limit;
use crate::response::EncodedJson;

/// The response header with the time up to which rows may have been deleted by the retention policy.
pub(crate) const EXPIRED_THROUGH_HEADER: &str = "x-history-expired-through";

/// Without `sort` and `descending`, the newest row is first.
pub(crate) fn build_page_query<Column>(
    page: &PageParams<Column>,
    default_limit: usize,
) -> Result<PageQuery, ApiError> {
    let limit = validate_limit(page.limit.unwrap_or(default_limit))?;
    let is_descending = page.descending.unwrap_or(page.sort.is_none());
    Ok(PageQuery { offset: page.offset.unwrap_or(0), limit, is_descending })
}

pub(crate) fn encode_page<Row, T: Serialize>(
    history: &HistoryReader,
    CountedPage { rows, total_count }: CountedPage<Row>,
    convert: impl FnMut(Row) -> T,
) -> Result<EncodedJson<Vec<T>>, ApiError> {
    let rows = rows.ok_or_else(|| {
        ApiError::from_invalid_input(format!(
            "the page is more than {} rows from both ends of a list of {total_count} rows: narrow the filters",
            PageQuery::MAX_SKIPPED_ROWS
        ))
    })?;
    let json = EncodedJson::<Vec<T>>::from_rows(rows.into_iter().map(convert));
    Ok(EncodedJson::new((build_expiry_header(history), json)).with_total_count(total_count))
}

pub(crate) fn build_expiry_header(history: &HistoryReader) -> Option<[(&'static str, String); 1]> {
    let last = history.get_manifest().expired_through?;
    Some([(EXPIRED_THROUGH_HEADER, last.to_timestamp().to_string())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_and_bounds_row_limit() {
        let limits = [None, Some(1_000), Some(1_001)].map(|limit| {
            build_page_query(&PageParams::<()>::from_limit(limit), 10).ok().map(|page| page.limit)
        });
        assert_eq!(limits, [Some(10), Some(1_000), None]);
    }
}
