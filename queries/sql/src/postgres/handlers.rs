//! Handles the messages of the simple and extended query protocols.
//!
//! pgwire's own handlers collect a portal's whole result in memory, and cannot cancel a query once
//! its first row has arrived.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{Sink, SinkExt, stream};
use pgwire::api::portal::{Format, Portal, PortalExecutionState};
use pgwire::api::query::{
    ExtendedQueryHandler, SimpleQueryHandler, send_partial_query_response, send_query_response,
    send_ready_for_query,
};
use pgwire::api::results::{FieldInfo, QueryResponse, Response};
use pgwire::api::stmt::QueryParser;
use pgwire::api::store::{Entry, PortalStore};
use pgwire::api::{ClientInfo, ClientPortalStore, DEFAULT_NAME, Type};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::PgWireBackendMessage;
use pgwire::messages::extendedquery::{Describe, Execute, TARGET_TYPE_BYTE_PORTAL};
use pgwire::messages::simplequery::Query;

use super::connection::ClientConnection;
use super::executor::{ClientRequest, create_error, get_type};
use super::{ParameterBinding, ResultHeader, ResultKind, StatementDescription};

#[derive(Clone)]
pub(super) struct QueryHandlers(pub Arc<ClientConnection>);

fn to_format_codes(format: &Format) -> Vec<i16> {
    match format {
        Format::UnifiedText => Vec::new(),
        Format::UnifiedBinary => vec![1],
        Format::Individual(codes) => codes.clone(),
    }
}

fn to_type_ids(types: &[Option<Type>]) -> Vec<u32> {
    types.iter().map(|pg_type| pg_type.as_ref().map_or(0, Type::oid)).collect()
}

#[async_trait]
impl SimpleQueryHandler for QueryHandlers {
    async fn on_query<C>(&self, client: &mut C, query: Query) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        self.0
            .run_until_cancelled(SimpleQueryHandler::do_query(self, client, &query.query))
            .await?;
        send_ready_for_query(client, client.transaction_status()).await
    }

    /// Sends each result immediately, because unsent rows occupy a runner process that the next statement may need.
    async fn do_query<C>(&self, client: &mut C, sql: &str) -> PgWireResult<Vec<Response>>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let mut request = ClientRequest {
            sql: sql.into(),
            binding: Some(ParameterBinding::default()),
            ..ClientRequest::default()
        };
        loop {
            let outcome = self.0.execute_request(client, request.clone()).await?;
            if let Some(rows) = outcome.rows {
                send_query_response(client, rows, true).await?;
            }
            if outcome.is_last {
                return Ok(Vec::new());
            }
            request.statement_index += 1;
        }
    }
}

#[async_trait]
impl QueryParser for QueryHandlers {
    type Statement = (String, StatementDescription);

    async fn parse_sql<C>(
        &self,
        _: &C,
        sql: &str,
        parameter_types: &[Option<Type>],
    ) -> PgWireResult<Option<Self::Statement>>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let request = ClientRequest {
            sql: sql.into(),
            parameter_types: to_type_ids(parameter_types),
            ..ClientRequest::default()
        };
        let (ResultHeader { kind: result_kind, is_last }, ..) =
            self.0.run_until_cancelled(self.0.submit_request(request)).await?;
        let description = match result_kind {
            _ if !is_last => {
                return Err(create_error(
                    "42601",
                    "a prepared statement must contain exactly one SQL statement, but contains more than one: prepare each statement separately",
                ));
            }
            ResultKind::Empty => return Ok(None),
            ResultKind::Rows(description) => description,
            ResultKind::Declare { description, .. } => {
                StatementDescription { columns: Vec::new(), ..description }
            }
            ResultKind::Fetch { name, .. } => StatementDescription {
                parameters: Vec::new(),
                ..self.0.session.lock().describe_cursor(&name).unwrap_or_default()
            },
            ResultKind::Command(..) | ResultKind::Copy { .. } | ResultKind::Close(_) => {
                StatementDescription::default()
            }
        };
        Ok(Some((sql.into(), description)))
    }

    fn get_parameter_types(&self, (_, description): &Self::Statement) -> PgWireResult<Vec<Type>> {
        Ok(description.parameters.iter().copied().map(get_type).collect())
    }

    fn get_result_schema(
        &self,
        (_, description): &Self::Statement,
        format: Option<&Format>,
    ) -> PgWireResult<Vec<FieldInfo>> {
        description.list_fields(format.unwrap_or(&Format::UnifiedText))
    }
}

#[async_trait]
impl ExtendedQueryHandler for QueryHandlers {
    type Statement = (String, StatementDescription);
    type QueryParser = Self;

    fn query_parser(&self) -> Arc<Self> {
        self.clone().into()
    }

    /// In PostgreSQL, a cursor is also a portal.
    async fn on_describe<C>(&self, client: &mut C, message: Describe) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Self::Statement>,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let name =
            message.name.as_deref().filter(|_| message.target_type == TARGET_TYPE_BYTE_PORTAL);
        match name.and_then(|name| self.0.session.lock().describe_cursor(name)) {
            Some(description) => Ok(client.feed(description.to_message()?).await?),
            None => self._on_describe(client, message).await,
        }
    }

    async fn on_execute<C>(&self, client: &mut C, message: Execute) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Self::Statement>,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let name = message.name.as_deref().unwrap_or(DEFAULT_NAME);
        let Some(Entry::Value(portal)) = client.portal_store().get_portal(name) else {
            return self._on_execute(client, message).await;
        };
        let max_rows = message.max_rows.try_into().unwrap_or(0);
        let execution = ExtendedQueryHandler::do_query(self, client, &portal, max_rows);
        self.0.run_until_cancelled(execution).await.map(drop)
    }

    /// Sends at most `max_rows` rows, or all rows if `max_rows` is 0.
    async fn do_query<C>(
        &self,
        client: &mut C,
        portal: &Portal<Self::Statement>,
        max_rows: usize,
    ) -> PgWireResult<Response>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Self::Statement>,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let state = portal.state();
        let mut state = state.lock().await;
        let rows = match std::mem::replace(&mut *state, PortalExecutionState::Finished) {
            PortalExecutionState::Initial => {
                let request = ClientRequest {
                    sql: portal.statement.statement.0.clone(),
                    parameter_types: to_type_ids(&portal.statement.parameter_types),
                    binding: Some(ParameterBinding {
                        formats: to_format_codes(&portal.parameter_format),
                        values: portal.parameters.clone(),
                        result_formats: to_format_codes(&portal.result_column_format),
                    }),
                    // The unnamed portal ends at the next `Sync`.
                    is_incremental: max_rows > 0 && portal.name != DEFAULT_NAME,
                    is_described: true,
                    ..ClientRequest::default()
                };
                self.0.execute_request(client, request).await?.rows
            }
            PortalExecutionState::Suspended(rows) => Some(rows),
            PortalExecutionState::Finished => {
                Some(QueryResponse::new(Arc::default(), stream::empty()))
            }
        };
        if let Some(mut rows) = rows
            && send_partial_query_response(client, &mut rows, max_rows).await?
        {
            *state = PortalExecutionState::Suspended(rows);
        }
        Ok(Response::EmptyQuery)
    }
}
