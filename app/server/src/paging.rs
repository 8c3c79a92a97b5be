//! Parses and validates the paging parameters of a list, and selects the requested page from its rows.

use std::cmp::Ordering;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use stagger_api::PageParams;

use crate::error::ApiError;
use crate::extract::QueryParams;
use crate::lookup::LookupCostClass;

/// The number of rows of a request without `limit`, which is also the default of `/runs`.
pub(crate) const DEFAULT_PAGE_ROWS: usize = 100;

/// A list's filters and its paging parameters. They are parsed separately, because `#[serde(flatten)]` supports neither numbers in
/// a query string nor `deny_unknown_fields`.
pub(crate) struct PagedQueryParams<Filter, Column>(pub Filter, pub PageParams<Column>);

fn parse_pairs<T: DeserializeOwned>(pairs: &[&str]) -> Result<T, ApiError> {
    let uri = format!("/?{}", pairs.join("&")).parse().expect("the pairs are part of a valid URI");
    QueryParams::from_uri(&uri).map(|params| params.0)
}

impl<Filter: DeserializeOwned, Column: DeserializeOwned, S: Sync> FromRequestParts<S>
    for PagedQueryParams<Filter, Column>
{
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let is_page_parameter = |pair: &&str| {
            let name = pair.split_once('=').map_or(*pair, |(name, _)| name);
            PageParams::<Column>::PARAMETER_NAMES.contains(&name)
        };
        let (page_pairs, filter_pairs): (Vec<_>, Vec<_>) =
            parts.uri.query().unwrap_or_default().split('&').partition(is_page_parameter);
        Ok(Self(parse_pairs(&filter_pairs)?, parse_pairs(&page_pairs)?))
    }
}

impl<Filter: JsonSchema, Column: JsonSchema> OperationInput for PagedQueryParams<Filter, Column> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        QueryParams::<Filter>::operation_input(context, operation);
        QueryParams::<PageParams<Column>>::operation_input(context, operation);
    }
}

/// Checks the `limit` of a list that is buffered instead of streamed.
pub(crate) fn validate_limit(limit: usize) -> Result<usize, ApiError> {
    match limit {
        ..=LookupCostClass::MAX_PAGE_ROWS => Ok(limit),
        _ => Err(ApiError::from_invalid_input(format!(
            "`limit` must be at most {}, but is {limit}: read further rows with `offset`",
            LookupCostClass::MAX_PAGE_ROWS
        ))),
    }
}

/// Applies the default and the maximum `limit` to `page`.
pub(crate) fn bound_page<Column>(page: PageParams<Column>) -> Result<PageParams<Column>, ApiError> {
    let limit = validate_limit(page.limit.unwrap_or(DEFAULT_PAGE_ROWS))?;
    Ok(PageParams { limit: Some(limit), ..page })
}

/// Returns the rows of `page`, in the order of `compare_rows` or its reverse. Only those rows are sorted.
///
/// `compare_rows` must order every pair of rows, or a row could appear on two pages.
pub(crate) fn select_page<Row, Column>(
    mut rows: Vec<Row>,
    page: &PageParams<Column>,
    compare_rows: impl Fn(&Row, &Row) -> Ordering,
) -> Vec<Row> {
    let is_descending = page.descending == Some(true);
    let compare = |left: &Row, right: &Row| {
        if is_descending { compare_rows(right, left) } else { compare_rows(left, right) }
    };
    let start = page.offset.unwrap_or(0).min(rows.len());
    let end = start.saturating_add(page.limit.unwrap_or(usize::MAX));
    if end < rows.len() {
        rows.select_nth_unstable_by(end, compare);
        rows.truncate(end);
    }
    if 0 < start && start < rows.len() {
        rows.select_nth_unstable_by(start, compare);
    }
    rows.drain(..start);
    rows.sort_unstable_by(compare);
    rows
}

#[cfg(test)]
mod tests {
    use axum::extract::Request;
    use serde::Deserialize;

    use super::*;

    #[test]
    fn selects_same_page_as_full_sort() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let mut expected: Vec<u32> = (0..rng.u32(..40)).collect();
            let mut rows = expected.clone();
            rng.shuffle(&mut rows);
            let (offset, limit, is_descending) = (rng.usize(..50), rng.usize(..50), rng.bool());
            let page = PageParams::<()> {
                offset: Some(offset),
                descending: Some(is_descending),
                ..PageParams::from_limit(Some(limit))
            };
            if is_descending {
                expected.reverse();
            }
            let expected: Vec<_> = expected.into_iter().skip(offset).take(limit).collect();
            assert_eq!(select_page(rows, &page, u32::cmp), expected, "{page:?}");
        }
    }

    #[test]
    fn applies_default_and_maximum_limit() {
        let limits = [None, Some(1_000), Some(1_001)]
            .map(|limit| bound_page(PageParams::<()>::from_limit(limit)).ok()?.limit);
        assert_eq!(limits, [Some(100), Some(1_000), None]);
    }

    #[tokio::test]
    async fn parses_filters_and_page_and_rejects_unknown_parameter() {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Filter {
            attempt: u32,
        }
        let parse_uri = async |uri| {
            let (mut parts, ()) = Request::get(uri).body(()).unwrap().into_parts();
            let params = PagedQueryParams::<Filter, String>::from_request_parts(&mut parts, &());
            params.await.map(|params| (params.0.attempt, params.1.offset, params.1.sort))
        };
        let parsed = parse_uri("/?offset=5&attempt=2&sort=task").await.unwrap();
        assert_eq!(parsed, (2, Some(5), Some("task".into())));
        let error = parse_uri("/?attempt=2&offsets=5").await.unwrap_err();
        assert!(error.to_string().contains("offsets"), "{error}");
    }
}
