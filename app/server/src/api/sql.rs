//! Handlers that execute SQL queries and describe tables.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use futures::TryStreamExt;
use serde_json::{Map, Value};
use stagger_api::QueryBody;
use stagger_model::{ResultFormat, SqlQuery, TableDescription};

use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::JsonBody;
use crate::response::EncodedJson;
use crate::state::AppState;

/// An error after the first chunk aborts the connection, so that a client cannot mistake a partial result for a complete one.
pub(super) async fn execute_query(
    caller: ReadCaller,
    State(app): State<AppState>,
    JsonBody(body): JsonBody<QueryBody>,
) -> Result<EncodedJson<Vec<Map<String, Value>>>, ApiError> {
    let query = SqlQuery {
        sql: body.query,
        parameters: body.parameters,
        scope: caller.get_scope(),
        format: body.format.unwrap_or(ResultFormat::Json),
        max_rows: body.limit,
    };
    let content_type = match query.format {
        ResultFormat::Json => "application/json",
        ResultFormat::Csv => "text/csv; charset=utf-8",
        ResultFormat::Arrow => "application/vnd.apache.arrow.stream",
        ResultFormat::Cells => "application/jsonl",
        ResultFormat::Parquet => "application/vnd.apache.parquet",
    };
    let chunks = app
        .sql
        .execute_query(query, caller.get_tenant())
        .await
        .map_err(ApiError::from_invalid_input)?;
    let chunks = chunks
        .inspect_err(|error| tracing::warn!("query failed while streaming its result: {error}"));
    Ok(EncodedJson::new(([(CONTENT_TYPE, content_type)], axum::body::Body::from_stream(chunks))))
}

pub(super) async fn list_tables(
    _: ReadCaller,
    State(app): State<AppState>,
) -> Json<Vec<TableDescription>> {
    Json(app.sql.list_tables())
}
