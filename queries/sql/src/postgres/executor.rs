//! Submits one statement to the query engine, applies its effect on the session, and sends its result.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Sink, SinkExt, StreamExt, TryStreamExt, stream};
use pgwire::api::portal::Format;
use pgwire::api::query::send_execution_response;
use pgwire::api::results::{FieldInfo, QueryResponse, Tag};
use pgwire::api::{ClientInfo, Type};
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::messages::PgWireBackendMessage;
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use pgwire::messages::data::{DataRow, RowDescription};
use pgwire::messages::response::{EmptyQueryResponse, TransactionStatus};
use stagger_history::QuerySnapshot;

use super::connection::{ClientConnection, create_fatal_error};
use super::{
    AuthorizationError, ParameterBinding, QueryAuthorization, ResultHeader, ResultKind, ResultPage,
    StatementDescription, StatementRequest, check_format_count,
};
use crate::QueryError;
use crate::engine::ExecutionOptions;
use crate::pipe;
use crate::runner::RunnerRequest;

const MIN_STATEMENT_TIMEOUT: Duration = Duration::from_millis(100);

type EncodedRows = BoxStream<'static, PgWireResult<Bytes>>;

/// A client's request for the statement at `statement_index` in `sql`.
#[derive(Clone, Default)]
pub(super) struct ClientRequest {
    pub sql: String,
    pub statement_index: usize,
    pub parameter_types: Vec<u32>,
    /// If `None`, the statement is described but not executed.
    pub binding: Option<ParameterBinding>,
    /// Whether the client fetches the rows with multiple `Execute` messages.
    pub is_incremental: bool,
    /// Whether the client expects no `RowDescription`, as in the extended protocol.
    pub is_described: bool,
    /// The snapshot that a cursor's query reads.
    pub cursor_snapshot: Option<Arc<QuerySnapshot>>,
}

/// A declared cursor. Its query starts at the first `FETCH`, which determines the result formats.
pub(super) struct DeclaredCursor {
    pub description: StatementDescription,
    pub is_holdable: bool,
    request: ClientRequest,
    rows: Option<EncodedRows>,
}

pub(super) struct StatementOutcome {
    pub is_last: bool,
    /// The rows that the caller must still send.
    pub rows: Option<QueryResponse>,
}

pub(super) fn create_error(code: &str, message: impl ToString) -> PgWireError {
    PgWireError::UserError(ErrorInfo::new("ERROR".into(), code.into(), message.to_string()).into())
}

fn convert_query_error(cause: QueryError) -> PgWireError {
    let code = match &cause {
        QueryError::Invalid { sql_state, .. } => sql_state,
        QueryError::TooLong(_) | QueryError::TooManyCursors(_) => "54000",
        QueryError::TimedOut(_) | QueryError::StatementTimeout | QueryError::CursorIdle => "57014",
        QueryError::Unrepairable(_) => "XX001",
        QueryError::OutOfMemory(_) => "53200",
        QueryError::Crashed(_) => "XX000",
        QueryError::Failed(_) => "42000",
    };
    create_error(code, &cause)
}

pub(super) fn get_type(oid: u32) -> Type {
    Type::from_oid(oid).unwrap_or(Type::UNKNOWN)
}

impl StatementDescription {
    pub(super) fn list_fields(&self, format: &Format) -> PgWireResult<Vec<FieldInfo>> {
        check_format_count(format, self.columns.len())
            .map_err(|message| create_error("08P01", message))?;
        let to_field = |(index, (name, oid)): (usize, &(String, u32))| {
            FieldInfo::new(name.clone(), None, None, get_type(*oid), format.format_for(index))
        };
        Ok(self.columns.iter().enumerate().map(to_field).collect())
    }

    pub(super) fn to_message(&self) -> PgWireResult<PgWireBackendMessage> {
        let fields = self.list_fields(&Format::UnifiedText)?.iter().map(Into::into).collect();
        Ok(PgWireBackendMessage::RowDescription(RowDescription::new(fields)))
    }
}

impl ClientConnection {
    /// Returns the header, the row stream and the statement's snapshot once the first result page is available.
    pub async fn submit_request(
        &self,
        request: ClientRequest,
    ) -> PgWireResult<(ResultHeader, EncodedRows, Arc<QuerySnapshot>)> {
        let QueryAuthorization { scope, tenant, snapshot: latest_snapshot } =
            self.check_token().await?;
        let (settings, transaction_snapshot) = {
            let session = self.session.lock();
            (session.get_settings(), session.get_snapshot())
        };
        let ClientRequest {
            sql, statement_index, parameter_types, binding, cursor_snapshot, ..
        } = request;
        let opens_cursor = cursor_snapshot.is_some();
        let query_snapshot =
            cursor_snapshot.or(transaction_snapshot).unwrap_or_else(|| latest_snapshot.into());
        // `MIN_STATEMENT_TIMEOUT` ensures that a statement that resets `statement_timeout` can complete.
        let statement_timeout = settings
            .statement_timeout
            .filter(|_| binding.is_some())
            .map(|timeout| timeout.max(MIN_STATEMENT_TIMEOUT));
        let options = ExecutionOptions {
            statement_timeout,
            is_cursor: opens_cursor || request.is_incremental,
        };
        let statement = StatementRequest {
            sql,
            statement_index,
            scope,
            settings,
            parameter_types,
            opens_cursor,
            binding,
        };
        let chunks = self.service.engine.clone().run_task(
            RunnerRequest::Postgres(statement),
            query_snapshot.clone(),
            tenant,
            options,
        );
        let mut pages = chunks.await.map_err(convert_query_error)?.map(|chunk| {
            pipe::decode_message::<ResultPage>(&chunk.map_err(convert_query_error)?)
                .map_err(|cause| create_error("XX000", cause))
        });
        let mut first_page = pages.try_next().await?.unwrap_or_default();
        let header = first_page.header.take().ok_or_else(|| {
            create_error(
                "XX000",
                "the first result page from the query runner has no header: run the query again",
            )
        })?;
        let rows = stream::iter([Ok(first_page)])
            .chain(pages)
            .map_ok(|page| stream::iter(page.rows).map(Ok));
        Ok((header, rows.try_flatten().fuse().boxed(), query_snapshot))
    }

    async fn check_token(&self) -> PgWireResult<QueryAuthorization> {
        let token = self.token.get().ok_or_else(|| {
            create_fatal_error(
                "28000",
                "the connection is not authenticated: reconnect with a token as the password",
            )
        })?;
        self.service.authorizer.authorize_token(token).await.map_err(|cause| match cause {
            AuthorizationError::Denied(message) => create_fatal_error("28000", message),
            AuthorizationError::Unavailable(message) => create_error("57P03", message),
        })
    }

    pub async fn execute_request<C>(
        &self,
        client: &mut C,
        request: ClientRequest,
    ) -> PgWireResult<StatementOutcome>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let (ResultHeader { kind: result_kind, is_last }, rows, query_snapshot) =
            self.submit_request(request.clone()).await?;
        let tag = match result_kind {
            ResultKind::Empty => {
                client
                    .feed(PgWireBackendMessage::EmptyQueryResponse(EmptyQueryResponse::new()))
                    .await?;
                return Ok(StatementOutcome { is_last, rows: None });
            }
            ResultKind::Rows(description) => {
                self.session.lock().record_snapshot(query_snapshot);
                let fields = description
                    .list_fields(&ParameterBinding::get_result_format(request.binding.as_ref()))?;
                let column_count = fields.len() as i16;
                let rows = rows.map_ok(move |row| DataRow::new(row.into(), column_count));
                return Ok(StatementOutcome {
                    is_last,
                    rows: Some(QueryResponse::new(fields.into(), rows)),
                });
            }
            ResultKind::Command(tag, command) => {
                let mut session = self.session.lock();
                session.apply_command(command).map_err(|message| create_error("25001", message))?;
                client.set_transaction_status(match session.is_in_transaction() {
                    true => TransactionStatus::Transaction,
                    false => TransactionStatus::Idle,
                });
                Tag::new(&tag)
            }
            ResultKind::Copy { is_binary, column_count, has_extra_message } => {
                self.session.lock().record_snapshot(query_snapshot);
                let formats = vec![is_binary.into(); column_count];
                let response = CopyOutResponse::new(is_binary.into(), column_count as i16, formats);
                client.feed(PgWireBackendMessage::CopyOutResponse(response)).await?;
                let to_message = |row| PgWireBackendMessage::CopyData(CopyData::new(row));
                let message_count = send_rows(client, rows, to_message).await?;
                client.feed(PgWireBackendMessage::CopyDone(CopyDone::new())).await?;
                Tag::new("COPY").with_rows(message_count - usize::from(has_extra_message))
            }
            ResultKind::Declare { name, is_holdable, description } => {
                let request =
                    ClientRequest { cursor_snapshot: Some(query_snapshot.clone()), ..request };
                let mut session = self.session.lock();
                session.record_snapshot(query_snapshot);
                session.declare_cursor(
                    name,
                    DeclaredCursor { description, is_holdable, request, rows: None },
                )?;
                Tag::new("DECLARE CURSOR")
            }
            ResultKind::Fetch { name, row_count } => Tag::new("FETCH")
                .with_rows(self.fetch_rows(client, request, name, row_count).await?),
            ResultKind::Close(name) => {
                self.session.lock().close_cursors(name.as_deref());
                Tag::new("CLOSE CURSOR")
            }
        };
        send_execution_response(client, tag).await?;
        Ok(StatementOutcome { is_last, rows: None })
    }

    /// An error or a cancellation closes the cursor, since a later `FETCH` would omit rows.
    async fn fetch_rows<C>(
        &self,
        client: &mut C,
        request: ClientRequest,
        name: String,
        row_count: usize,
    ) -> PgWireResult<usize>
    where
        C: Sink<PgWireBackendMessage> + Unpin + Send,
        PgWireError: From<C::Error>,
    {
        let mut cursor = self.session.lock().take_cursor(&name)?;
        let formats = request.binding.unwrap_or_default().result_formats;
        let binding = cursor.request.binding.get_or_insert_default();
        let is_binary = |formats: &[i16]| formats.contains(&1);
        let mut rows = match cursor.rows.take() {
            Some(rows) if is_binary(&binding.result_formats) == is_binary(&formats) => rows,
            Some(_) => {
                return Err(create_error(
                    "0A000",
                    format!(
                        "FETCH from cursor {name:?} requests the {} result format, which differs from the format of the first FETCH: use one format for each cursor",
                        if is_binary(&formats) { "binary" } else { "text" }
                    ),
                ));
            }
            None => {
                binding.result_formats = formats;
                self.submit_request(cursor.request.clone()).await?.1
            }
        };
        if !request.is_described {
            client.feed(cursor.description.to_message()?).await?;
        }
        let column_count = cursor.description.columns.len() as i16;
        let to_message =
            |row: Bytes| PgWireBackendMessage::DataRow(DataRow::new(row.into(), column_count));
        let sent_count = send_rows(client, rows.by_ref().take(row_count), to_message).await?;
        self.session.lock().declare_cursor(name, DeclaredCursor { rows: Some(rows), ..cursor })?;
        Ok(sent_count)
    }
}

/// Sends one message for each of `rows`, and returns the number of messages.
async fn send_rows<C>(
    client: &mut C,
    mut rows: impl futures::Stream<Item = PgWireResult<Bytes>> + Unpin,
    to_message: impl Fn(Bytes) -> PgWireBackendMessage,
) -> PgWireResult<usize>
where
    C: Sink<PgWireBackendMessage> + Unpin,
    PgWireError: From<C::Error>,
{
    let mut message_count = 0;
    while let Some(row) = rows.try_next().await? {
        client.feed(to_message(row)).await?;
        message_count += 1;
    }
    Ok(message_count)
}
