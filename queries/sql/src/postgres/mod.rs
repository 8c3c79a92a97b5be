//! The PostgreSQL wire protocol. The server only frames messages: a runner parses, executes and encodes each statement, with
//! the same limits as any other query.

mod connection;
mod executor;
mod handlers;
mod session;
pub(crate) mod settings;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use pgwire::api::ConnectionManager;
use pgwire::api::portal::Format;
use pgwire::tokio::TlsAcceptor;
use serde::{Deserialize, Serialize};
use stagger_admission::{ConnectionLimiter, Tenant};
use stagger_model::TeamScope;
use tokio::net::TcpListener;

pub(crate) use session::{SessionCommand, SessionSettings};

use crate::QueryEngine;
use stagger_history::QuerySnapshot;

pub(crate) const SERVER_VERSION: &str = "16.6";

pub enum AuthorizationError {
    /// The token is invalid, revoked or lacks the role.
    Denied(String),
    /// The token cannot be verified at present, for example because the cluster has no leader.
    Unavailable(String),
}

/// The data that a token may read, and the tenant to which its queries are charged.
pub struct QueryAuthorization {
    pub scope: TeamScope,
    pub tenant: Tenant,
    pub snapshot: QuerySnapshot,
}

/// Determines the data that a token may read. It is called for each statement, so a revocation takes effect immediately.
pub trait TokenAuthorizer: Send + Sync + 'static {
    fn authorize_token<'a>(
        &'a self,
        token: &'a str,
    ) -> BoxFuture<'a, Result<QueryAuthorization, AuthorizationError>>;
}

/// A request to execute or describe the statement at `statement_index` in `sql`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StatementRequest {
    pub sql: String,
    pub statement_index: usize,
    pub scope: TeamScope,
    pub settings: SessionSettings,
    /// The OID of each parameter's type, or 0 if the client did not declare the type.
    pub parameter_types: Vec<u32>,
    /// For `DECLARE`, whether to execute the cursor's query.
    pub opens_cursor: bool,
    /// If `None`, the statement is described but not executed.
    pub binding: Option<ParameterBinding>,
}

/// Parameter values and format codes, in their wire protocol representation.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ParameterBinding {
    pub formats: Vec<i16>,
    pub values: Vec<Option<Bytes>>,
    pub result_formats: Vec<i16>,
}

impl ParameterBinding {
    pub fn get_result_format(binding: Option<&Self>) -> Format {
        match binding.map_or(&[][..], |binding| &binding.result_formats) {
            [] | [0] => Format::UnifiedText,
            [_] => Format::UnifiedBinary,
            codes => Format::Individual(codes.into()),
        }
    }
}

/// One chunk of a statement's result.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ResultPage {
    /// The result header, which is set only in the first page.
    pub header: Option<ResultHeader>,
    pub rows: Vec<Bytes>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ResultHeader {
    pub kind: ResultKind,
    pub is_last: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum ResultKind {
    Empty,
    /// A statement that returns no rows, with its command tag and its effect on the session.
    Command(String, SessionCommand),
    Rows(StatementDescription),
    /// Each row is a `CopyData` message.
    Copy {
        is_binary: bool,
        column_count: usize,
        /// Whether one message is a header or a trailer.
        has_extra_message: bool,
    },
    Declare {
        name: String,
        is_holdable: bool,
        description: StatementDescription,
    },
    Fetch {
        name: String,
        row_count: usize,
    },
    /// Closes the named cursor, or all cursors if the name is `None`.
    Close(Option<String>),
}

/// The parameter types and result columns of a statement. Types are PostgreSQL OIDs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct StatementDescription {
    pub parameters: Vec<u32>,
    pub columns: Vec<(String, u32)>,
}

/// The state that all connections share.
struct PostgresService {
    engine: Arc<QueryEngine>,
    authorizer: Arc<dyn TokenAuthorizer>,
    tls: Option<TlsAcceptor>,
    connection_manager: Arc<ConnectionManager>,
}

pub async fn serve_postgres(
    listener: TcpListener,
    limiter: Arc<ConnectionLimiter>,
    tls: Option<TlsAcceptor>,
    engine: Arc<QueryEngine>,
    authorizer: Arc<dyn TokenAuthorizer>,
) -> Infallible {
    let service = Arc::new(PostgresService {
        engine,
        authorizer,
        tls,
        connection_manager: ConnectionManager::new().into(),
    });
    let serve_connection =
        |socket, slot| connection::serve_connection(socket, slot, service.clone());
    limiter.run_accept_loop(listener, serve_connection).await
}

/// `Format::format_for` panics if the client sent too few format codes, so both `Describe` and `Execute` check their count.
pub(crate) fn check_format_count(formats: &Format, column_count: usize) -> Result<(), String> {
    match formats {
        Format::Individual(codes) if codes.len() != column_count => Err(format!(
            "the number of result formats ({}) does not match the number of columns ({column_count}): send 0, 1 or {column_count} format codes in the Bind message",
            codes.len()
        )),
        _ => Ok(()),
    }
}
