//! The runner process, which executes one query at a time with DataFusion.
//!
//! DataFusion cannot limit all of a query's allocations, and cannot be interrupted during planning. A separate process can be
//! killed, so no query can exhaust the server's memory or threads.

mod catalog;
mod copy;
mod delivery;
mod errors;
mod partitions;
mod postgres;
mod provider;
mod scan;
mod scan_filter;
mod session;
mod session_commands;
mod statements;
mod top_k;
mod view_provider;
mod wire_values;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};

use arrow::error::ArrowError;
use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stagger_history::FileIntegrityError;
use stagger_history::scan::{ScanRequest, ScanSource, TableContents};
use stagger_model::{SqlQuery, TeamScope, format};

pub(crate) use partitions::{PartitionIterator, PartitionedSource};
pub(crate) use scan::ScanResponse;

use crate::pipe;
use crate::postgres::StatementRequest;

/// The thread stack size, which is sufficient for the most deeply nested expression in a query of `MAX_SQL_BYTES`.
const STACK_BYTES: usize = 256 * 1024 * 1024;
/// Results are sent in chunks of this size, so a smaller result either succeeds or fails atomically.
const CHUNK_BYTES: usize = 1024 * 1024;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RunnerRequest {
    Query(SqlQuery),
    Postgres(StatementRequest),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ServerMessage {
    Task(RunnerRequest),
    ScanResponse(ScanResponse),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RunnerMessage {
    Scan(ScanRequest),
    Chunk(Bytes),
    Done(Result<(), QueryFailure>),
}

/// An error of the query itself, after which the runner can be reused.
#[derive(Serialize, Deserialize)]
pub(crate) struct QueryFailure {
    pub message: String,
    pub sql_state: String,
    pub damaged_file: Option<FileIntegrityError>,
    pub has_sent_rows: bool,
}

impl RunnerRequest {
    pub fn get_sql(&self) -> &str {
        match self {
            Self::Query(SqlQuery { sql, .. }) | Self::Postgres(StatementRequest { sql, .. }) => sql,
        }
    }

    fn get_scope(&self) -> TeamScope {
        match self {
            Self::Query(SqlQuery { scope, .. })
            | Self::Postgres(StatementRequest { scope, .. }) => scope.clone(),
        }
    }
}

/// The runner's side of the pipes to the server.
#[derive(Debug)]
pub(crate) struct ServerChannel {
    messages: Mutex<Receiver<ServerMessage>>,
    /// The teams to which the current task is restricted.
    scope: Mutex<TeamScope>,
    has_sent_rows: AtomicBool,
}

impl ServerChannel {
    fn send_message(&self, message: &RunnerMessage) -> io::Result<()> {
        format::write_frame(io::stdout().lock(), &pipe::encode_message(message))
    }

    fn send_chunk(&self, chunk: Bytes) -> io::Result<()> {
        self.has_sent_rows.store(true, Ordering::Relaxed);
        self.send_message(&RunnerMessage::Chunk(chunk))
    }

    fn receive_task(&self) -> Option<RunnerRequest> {
        let ServerMessage::Task(task) = self.messages.lock().recv().ok()? else { return None };
        *self.scope.lock() = task.get_scope();
        Some(task)
    }
}

impl ScanSource for ServerChannel {
    fn get_scope(&self) -> TeamScope {
        self.scope.lock().clone()
    }

    fn fetch_table(&self, request: ScanRequest) -> Result<TableContents, ArrowError> {
        let receiver = self.messages.lock();
        self.send_message(&RunnerMessage::Scan(request))?;
        match receiver.recv() {
            Ok(ServerMessage::ScanResponse(response)) => response.decode_contents(),
            _ => Err(io::Error::other("the query runner received no response to its table scan request from the server: run the query again").into()),
        }
    }
}

/// Executes the server's tasks over stdin and stdout until the server closes the pipes.
pub fn run_query_loop() -> io::Result<()> {
    // Make the kernel's OOM killer select this process first if the host runs out of memory.
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
    stagger_system::lower_thread_priority();
    let (sender, messages) = mpsc::channel();
    std::thread::spawn(move || {
        while let Ok(message) =
            format::read_frame(io::stdin()).and_then(|frame| pipe::decode_message(&frame))
        {
            sender.send(message).ok();
        }
        // Exit even during a query, because the server can no longer cancel the query.
        std::process::exit(0);
    });

    let (scope, has_sent_rows) = Default::default();
    let server = Arc::new(ServerChannel { messages: Mutex::new(messages), scope, has_sent_rows });
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_time()
        .build()?;
    let sessions = Arc::new(session::SessionCache::new(server.clone()));
    while let Some(task) = server.receive_task() {
        let execution = match task {
            RunnerRequest::Query(query) => session::execute_query(query, sessions.clone()).boxed(),
            RunnerRequest::Postgres(statement) => {
                postgres::execute_statement(statement, sessions.clone()).boxed()
            }
        };
        let outcome = runtime.block_on(runtime.spawn(execution))?;
        let has_sent_rows = server.has_sent_rows.swap(false, Ordering::Relaxed);
        server.send_message(&RunnerMessage::Done(outcome.map_err(|error| {
            let damaged_file = FileIntegrityError::from_error(&error);
            let (message, sql_state) = errors::describe_error(&error);
            let message = damaged_file.as_ref().map_or(message, ToString::to_string);
            QueryFailure { message, sql_state: sql_state.into(), damaged_file, has_sent_rows }
        })))?;
    }
    Ok(())
}
