//! Separates a statement's query from its delivery mode, which may be `COPY` or a cursor.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    CloseCursor, CopySource, CopyTarget, FetchDirection, Statement,
};

use super::copy::CopyEncoder;
use super::statements::parse_statements;
use crate::dialect::normalize_identifier;
use crate::postgres::ResultKind;

pub(super) enum DeliveryMode {
    Rows,
    Copy(CopyEncoder),
    Cursor { name: String, is_holdable: bool },
}

/// Replaces a `COPY ... TO STDOUT` or a `DECLARE` with its query.
pub(super) fn extract_query(statement: &mut Statement) -> Result<DeliveryMode> {
    let (query, delivery) = match &*statement {
        Statement::Copy {
            source,
            to: true,
            target: CopyTarget::Stdout,
            options,
            legacy_options,
            ..
        } => {
            let query = match source {
                CopySource::Query(query) => Statement::Query(query.clone()),
                CopySource::Table { table_name, columns } => {
                    let columns =
                        Vec::from_iter(columns.iter().map(ToString::to_string)).join(", ");
                    let columns = if columns.is_empty() { "*" } else { &columns };
                    parse_statements(&format!("SELECT {columns} FROM {table_name}"))?
                        .remove(0)
                        .statement
                }
            };
            (query, DeliveryMode::Copy(CopyEncoder::from_options(options, legacy_options)?))
        }
        Statement::Declare { stmts }
            if let [declaration] = &stmts[..]
                && let ([name], Some(query)) = (&declaration.names[..], &declaration.for_query) =>
        {
            if declaration.binary == Some(true) || declaration.scroll == Some(true) {
                return plan_err!(
                    "cannot declare cursor {name}: BINARY and SCROLL cursors are not supported: remove the keyword"
                );
            }
            let (name, is_holdable) = (normalize_identifier(name), declaration.hold == Some(true));
            (Statement::Query(query.clone()), DeliveryMode::Cursor { name, is_holdable })
        }
        _ => return Ok(DeliveryMode::Rows),
    };
    *statement = query;
    Ok(delivery)
}

/// Parses `FETCH` and `CLOSE`, which the server executes itself.
pub(super) fn parse_cursor_command(statement: &Statement) -> Result<Option<ResultKind>> {
    use FetchDirection::{All, Count, Forward, ForwardAll, Next};
    Ok(Some(match statement {
        Statement::Close { cursor: CloseCursor::All } => ResultKind::Close(None),
        Statement::Close { cursor: CloseCursor::Specific { name } } => {
            ResultKind::Close(Some(normalize_identifier(name)))
        }
        Statement::Fetch { name, direction, into: None, .. } => {
            let row_count = match direction {
                Next | Forward { limit: None } => 1,
                All | ForwardAll => usize::MAX,
                Count { limit } | Forward { limit: Some(limit) }
                    if let Ok(count @ 1..) = limit.to_string().parse() =>
                {
                    count
                }
                _ => {
                    return plan_err!(
                        "FETCH {direction} is not supported, because cursors are forward-only: use NEXT, ALL or a positive row count"
                    );
                }
            };
            ResultKind::Fetch { name: normalize_identifier(name), row_count }
        }
        _ => return Ok(None),
    }))
}
