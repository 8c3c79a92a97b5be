//! The server side of query execution: delegates each query to a [runner](crate::runner) process and enforces its limits.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::OptionFuture;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use stagger_admission::{FairSemaphore, Tenant};
use stagger_history::{FileIntegrityError, FileRepairer, QuerySnapshot, UNREPAIRABLE_MESSAGE};
use stagger_model::{SqlQuery, format_duration};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, watch};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};
use tokio_util::task::AbortOnDropHandle;

use crate::pipe;
use crate::runner::{QueryFailure, RunnerMessage, RunnerRequest, ScanResponse, ServerMessage};

/// The maximum length of a query's SQL text.
const MAX_SQL_BYTES: usize = 64 * 1024;
/// Queries beyond this limit wait for a permit from `query_permits`.
const MAX_CONCURRENT_QUERIES: usize = 4;
/// Limits the cursors that still have rows to compute. Each occupies a runner process but does not hold a query permit.
const MAX_ACTIVE_CURSORS: usize = 4;
/// The number of additional queries, and of additional cursors, that are reserved for tenants that have none running.
const RESERVED_PERMITS: usize = 2;
/// Bounds the threads that read the server's rows for a query. Such a thread continues after its query is cancelled.
static SCAN_PERMITS: FairSemaphore = FairSemaphore::new(MAX_CONCURRENT_QUERIES, RESERVED_PERMITS);
const CURSOR_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// The interval between checks of a runner's memory usage. Between checks, a runner may exceed its limit by tens of megabytes.
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// A runner whose memory usage is within this limit is reused for the next query, which avoids the process startup cost.
const MAX_IDLE_RUNNER_BYTES: usize = 96 * 1024 * 1024;
const MAX_IDLE_RUNNERS: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error(
        "the query is too long: its SQL text is {0} bytes, which exceeds the limit of {MAX_SQL_BYTES} bytes: shorten or split the query"
    )]
    TooLong(usize),
    #[error("the query exceeded the timeout of {}: add filters, or increase the server's --query-timeout", format_duration(*.0))]
    TimedOut(Duration),
    #[error("the query exceeded the memory limit of {} MiB: add filters, or increase the server's --query-memory", .0 >> 20)]
    OutOfMemory(usize),
    #[error(
        "the query runner process failed ({0}): check that the server has enough free memory for --query-memory, and run the query again"
    )]
    Crashed(#[from] io::Error),
    #[error("{0}, and {UNREPAIRABLE_MESSAGE}")]
    Unrepairable(FileIntegrityError),
    #[error("canceling statement due to statement timeout")]
    StatementTimeout,
    #[error(
        "timed out after {} waiting for one of the server's {MAX_ACTIVE_CURSORS} other cursors with unread rows to close: CLOSE a cursor, or FETCH its remaining rows",
        format_duration(*.0)
    )]
    TooManyCursors(Duration),
    #[error(
        "the cursor was closed after an idle timeout of {} without a FETCH: declare the cursor again",
        format_duration(CURSOR_IDLE_TIMEOUT)
    )]
    CursorIdle,
    #[error("{message}")]
    Invalid { message: String, sql_state: String },
    #[error("{0}")]
    Failed(String),
}

/// The resource limits that apply to each query.
#[derive(Clone, Copy, Debug)]
pub struct QueryLimits {
    pub timeout: Duration,
    pub memory_bytes: usize,
}

/// An encoded query result, as a stream of chunks.
pub type ResultStream = BoxStream<'static, Result<Bytes, QueryError>>;

#[derive(Clone, Copy, Default)]
pub(crate) struct ExecutionOptions {
    pub statement_timeout: Option<Duration>,
    /// The client controls when rows are fetched, so the timeout applies separately to each chunk of the result.
    pub is_cursor: bool,
}

/// Sends result chunks to the client, and resets a cursor's timeout after each chunk.
struct ChunkSender {
    sender: mpsc::Sender<Bytes>,
    /// `None` unless the query belongs to a cursor. The value is true while a send is blocked on the client.
    is_blocked: Option<watch::Sender<bool>>,
}

impl ChunkSender {
    async fn send_chunk(&self, chunk: Bytes) {
        self.is_blocked.iter().for_each(|state| state.send_modify(|value| *value = true));
        self.sender.send(chunk).await.ok();
        self.is_blocked.iter().for_each(|state| state.send_modify(|value| *value = false));
    }

    /// Waits until the timeout expires. Returns true if it expired while a cursor was blocked on its client.
    async fn wait_for_timeout(&self, timeout: Duration) -> bool {
        let Some(mut state) = self.is_blocked.as_ref().map(watch::Sender::subscribe) else {
            tokio::time::sleep(timeout).await;
            return false;
        };
        loop {
            let is_blocked = *state.borrow_and_update();
            let limit = if is_blocked { CURSOR_IDLE_TIMEOUT } else { timeout };
            if tokio::time::timeout(limit, state.changed()).await.is_err() {
                return is_blocked;
            }
        }
    }
}

pub struct QueryEngine {
    limits: QueryLimits,
    build_command: fn() -> std::process::Command,
    idle_runners: Mutex<Vec<RunnerProcess>>,
    query_permits: FairSemaphore,
    cursor_permits: FairSemaphore,
}

impl QueryEngine {
    /// `build_command` must return a command whose process calls [`crate::runner::run_query_loop`].
    pub fn new(limits: QueryLimits, build_command: fn() -> std::process::Command) -> Arc<Self> {
        Arc::new(Self {
            limits,
            build_command,
            idle_runners: Mutex::default(),
            query_permits: FairSemaphore::new(MAX_CONCURRENT_QUERIES, RESERVED_PERMITS),
            cursor_permits: FairSemaphore::new(MAX_ACTIVE_CURSORS, RESERVED_PERMITS),
        })
    }

    /// Returns once the first chunk of the result is available. Dropping the returned stream cancels the query.
    pub async fn run_query(
        self: Arc<Self>,
        query: SqlQuery,
        snapshot: QuerySnapshot,
        tenant: Tenant,
    ) -> Result<ResultStream, QueryError> {
        self.run_task(
            RunnerRequest::Query(query),
            snapshot.into(),
            tenant,
            ExecutionOptions::default(),
        )
        .await
    }

    pub(crate) async fn run_task(
        self: Arc<Self>,
        task: RunnerRequest,
        snapshot: Arc<QuerySnapshot>,
        tenant: Tenant,
        options: ExecutionOptions,
    ) -> Result<ResultStream, QueryError> {
        if task.get_sql().len() > MAX_SQL_BYTES {
            return Err(QueryError::TooLong(task.get_sql().len()));
        }
        let (sender, receiver) = mpsc::channel(1);
        // The query runs in a separate task, so that its limits are enforced even while a slow client is not reading.
        let query_task = AbortOnDropHandle::new(tokio::spawn(async move {
            let (timeout, error) = match options.statement_timeout {
                Some(timeout) if timeout < self.limits.timeout => {
                    (timeout, QueryError::StatementTimeout)
                }
                _ => (self.limits.timeout, QueryError::TimedOut(self.limits.timeout)),
            };
            let _cursor_permit = match options.is_cursor {
                true => Some(
                    tokio::time::timeout(timeout, self.cursor_permits.acquire_permit(&tenant))
                        .await
                        .map_err(|_| QueryError::TooManyCursors(timeout))?,
                ),
                false => None,
            };
            let is_blocked = options.is_cursor.then(|| watch::Sender::new(false));
            let chunks = ChunkSender { sender, is_blocked };
            let execution = async {
                let _permit = OptionFuture::from(
                    (!options.is_cursor).then(|| self.query_permits.acquire_permit(&tenant)),
                )
                .await;
                self.execute_task_with_repair(task, snapshot, &tenant, &chunks).await
            };
            tokio::select! {
                result = execution => result,
                is_idle = chunks.wait_for_timeout(timeout) => Err(if is_idle { QueryError::CursorIdle } else { error }),
            }
        }));
        let chunks = futures::stream::try_unfold(
            (receiver, query_task),
            async |(mut receiver, query_task)| match receiver.recv().await {
                Some(chunk) => Ok(Some((chunk, (receiver, query_task)))),
                None => query_task.await.map_err(io::Error::from)?.map(|()| None),
            },
        );
        let mut chunks = chunks.boxed();
        let first_chunk = chunks.try_next().await?;
        Ok(futures::stream::iter(first_chunk.map(Ok)).chain(chunks).boxed())
    }

    /// Executes `task`. If a file is damaged, repairs the file and retries, unless part of the result was already sent.
    async fn execute_task_with_repair(
        &self,
        task: RunnerRequest,
        snapshot: Arc<QuerySnapshot>,
        tenant: &Tenant,
        chunks: &ChunkSender,
    ) -> Result<(), QueryError> {
        let mut repairer = FileRepairer::from_snapshot(&snapshot);
        loop {
            let Err(failure) = self.execute_task(task.clone(), &snapshot, tenant, chunks).await?
            else {
                return Ok(());
            };
            let Some((damaged_file, repairer)) = failure.damaged_file.zip(repairer.as_mut()) else {
                return Err(QueryError::Invalid {
                    message: failure.message,
                    sql_state: failure.sql_state,
                });
            };
            if !repairer.repair_file(&damaged_file.file).await {
                return Err(QueryError::Unrepairable(damaged_file));
            } else if failure.has_sent_rows {
                let message =
                    format!("{damaged_file}; the file has been repaired, so run the query again");
                return Err(QueryError::Failed(message));
            }
        }
    }

    async fn execute_task(
        &self,
        task: RunnerRequest,
        snapshot: &Arc<QuerySnapshot>,
        tenant: &Tenant,
        chunks: &ChunkSender,
    ) -> Result<Result<(), QueryFailure>, QueryError> {
        let mut runner = self
            .take_idle_runner()
            .map_or_else(|| RunnerProcess::spawn_process((self.build_command)()), Ok)?;
        let (pid, memory_limit) = (runner.pid, self.limits.memory_bytes);
        let memory_limit_exceeded = async {
            while read_anonymous_memory_bytes(pid) <= memory_limit {
                tokio::time::sleep(MEMORY_CHECK_INTERVAL).await;
            }
        };
        let outcome = tokio::select! {
            outcome = runner.run_task(task, snapshot, tenant, chunks) => outcome?,
            () = memory_limit_exceeded => return Err(QueryError::OutOfMemory(memory_limit)),
        };
        let mut idle_runners = self.idle_runners.lock();
        if idle_runners.len() < MAX_IDLE_RUNNERS
            && read_anonymous_memory_bytes(pid) <= MAX_IDLE_RUNNER_BYTES.min(memory_limit / 2)
        {
            idle_runners.push(runner);
        }
        Ok(outcome)
    }

    fn take_idle_runner(&self) -> Option<RunnerProcess> {
        let mut idle_runners = self.idle_runners.lock();
        idle_runners.retain_mut(|runner| matches!(runner.process.try_wait(), Ok(None)));
        idle_runners.pop()
    }
}

/// A child process that executes queries. The process is killed when this value is dropped.
struct RunnerProcess {
    process: Child,
    pid: u32,
    input: FramedWrite<ChildStdin, LengthDelimitedCodec>,
    output: FramedRead<ChildStdout, LengthDelimitedCodec>,
}

impl RunnerProcess {
    fn spawn_process(command: std::process::Command) -> io::Result<Self> {
        let mut command = Command::from(command);
        command
            .env_clear()
            .process_group(0)
            .kill_on_drop(true)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn()?;
        let (stdin, stdout) =
            process.stdin.take().zip(process.stdout.take()).expect("stdin and stdout are piped");
        let mut codec_builder = LengthDelimitedCodec::builder();
        codec_builder.max_frame_length(u32::MAX as usize);
        let pid = process.id().expect("the child process has not been reaped");
        Ok(Self {
            process,
            pid,
            input: codec_builder.new_write(stdin),
            output: codec_builder.new_read(stdout),
        })
    }

    /// Runs `task` in the process. The inner error is a query failure, after which the runner can be reused.
    async fn run_task(
        &mut self,
        task: RunnerRequest,
        snapshot: &Arc<QuerySnapshot>,
        tenant: &Tenant,
        chunks: &ChunkSender,
    ) -> Result<Result<(), QueryFailure>, QueryError> {
        self.input.send(Bytes::from(pipe::encode_message(&ServerMessage::Task(task)))).await?;
        while let Some(frame) = self.output.try_next().await? {
            match pipe::decode_message(&frame)? {
                RunnerMessage::Scan(scan) => {
                    let snapshot = snapshot.clone();
                    let permit = SCAN_PERMITS.acquire_permit(tenant).await;
                    let encode_response = move || {
                        let _permit = permit;
                        ScanResponse::from_snapshot(&snapshot, &scan)
                            .map(|rows| pipe::encode_message(&ServerMessage::ScanResponse(rows)))
                    };
                    let response = tokio::task::spawn_blocking(encode_response)
                        .await
                        .map_err(io::Error::from)?;
                    self.input
                        .send(Bytes::from(
                            response.map_err(|error| QueryError::Failed(error.to_string()))?,
                        ))
                        .await?;
                }
                RunnerMessage::Chunk(chunk) => chunks.send_chunk(chunk).await,
                RunnerMessage::Done(outcome) => return Ok(outcome),
            }
        }
        Err(io::Error::other(self.process.wait().await?.to_string()).into())
    }
}

/// Returns the resident anonymous memory of process `pid`, which excludes its executable and other mapped files.
fn read_anonymous_memory_bytes(pid: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let parse_kibibytes =
        |line: &str| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok();
    status.lines().find_map(parse_kibibytes).map_or(0, |kibibytes: usize| kibibytes << 10)
}
