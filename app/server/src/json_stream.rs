//! Streams a JSON array from a lookup, so that the length of a list does not determine the server's memory use.

use std::marker::PhantomData;
use std::mem;
use std::sync::{Arc, OnceLock};

use axum::body::Body;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Serialize;
use stagger_admission::{FairPermit, QuotaPermit, Tenant};
use stagger_history::HistoryReader;
use stagger_model::TeamScope;
use stagger_state::ReplicatedState;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::error::ApiError;
use crate::lookup::{LookupCostClass, SnapshotSource};
use crate::response::EncodedJson;
use crate::response_memory::{LARGE_RESPONSE_BYTES, reserve_response_memory};

/// Accounts for the thread, the file readers and the snapshot of one streamed response.
const STREAM_OVERHEAD_BYTES: usize = 4 * 1024 * 1024;
/// One chunk each is in the writer, in the channel and in the connection's buffer.
const MAX_UNSENT_CHUNKS: usize = 3;

/// Encodes rows on the lookup's thread, which blocks while the client is not reading.
pub(crate) struct JsonArrayWriter<T> {
    sender: mpsc::Sender<Bytes>,
    buffer: Vec<u8>,
    row_count: usize,
    class: LookupCostClass,
    tenant: Tenant,
    runtime: Handle,
    /// Released while the thread is blocked, so that a slow client delays no other lookup.
    lookup_permit: Option<FairPermit<'static>>,
    /// Set when the first chunk is sent.
    memory_permit: Option<QuotaPermit>,
    /// Set before the first chunk is sent, if the list has a total.
    total_count: Arc<OnceLock<usize>>,
    row_type: PhantomData<fn(T)>,
}

impl<T: Serialize> JsonArrayWriter<T> {
    /// Encodes all `rows` before it blocks. It is for a bounded batch of rows that own memory, such as outputs.
    pub fn write_batch(&mut self, rows: Vec<impl Into<T>>) -> Result<(), ApiError> {
        rows.into_iter().try_for_each(|row| self.encode_row(&row.into()))?;
        self.send_full_chunk(0)
    }

    /// Like [`Self::write_rows`], for the whole page of a list that has `total_count` rows on all pages.
    pub fn write_page<Row>(
        &mut self,
        rows: Vec<Row>,
        total_count: usize,
        convert: impl FnMut(Row) -> T,
    ) -> Result<(), ApiError> {
        self.total_count.get_or_init(|| total_count);
        self.write_rows(rows, convert)
    }

    /// Converts and encodes `rows` one chunk at a time. It is for any number of rows that own no memory.
    pub fn write_rows<Row>(
        &mut self,
        rows: Vec<Row>,
        mut convert: impl FnMut(Row) -> T,
    ) -> Result<(), ApiError> {
        let retained_bytes = rows.capacity() * size_of::<Row>();
        rows.into_iter().try_for_each(|row| {
            self.encode_row(&convert(row))?;
            self.send_full_chunk(retained_bytes)
        })
    }

    fn encode_row(&mut self, row: &T) -> Result<(), ApiError> {
        self.buffer.extend((self.row_count > 0).then_some(b','));
        self.row_count += 1;
        serde_json::to_writer(&mut self.buffer, row).map_err(ApiError::from_internal_error)
    }

    fn send_full_chunk(&mut self, retained_bytes: usize) -> Result<(), ApiError> {
        if self.buffer.len() < LARGE_RESPONSE_BYTES {
            return Ok(());
        }
        self.buffer.shrink_to_fit();
        let byte_count =
            STREAM_OVERHEAD_BYTES + retained_bytes + MAX_UNSENT_CHUNKS * self.buffer.len();
        match &mut self.memory_permit {
            Some(permit) => permit.set_amount(byte_count),
            None => self.memory_permit = Some(reserve_response_memory(&self.tenant, byte_count)?),
        }
        self.lookup_permit = None;
        let chunk = mem::take(&mut self.buffer).into();
        self.sender.blocking_send(chunk).map_err(|_| {
            ApiError::from_internal_error("the client disconnected before the end of the response")
        })?;
        self.lookup_permit = Some(self.runtime.block_on(self.class.acquire_permit(&self.tenant)));
        Ok(())
    }

    /// Starts the array. A lookup is called again after a history file has been repaired.
    fn start_array(&mut self) -> Result<(), ApiError> {
        if self.memory_permit.is_some() {
            return Err(ApiError::from_internal_error(
                "a history file was repaired after part of the response was sent: send the request again",
            ));
        }
        (self.buffer, self.row_count) = (b"[".into(), 0);
        Ok(())
    }
}

impl SnapshotSource {
    /// Like [`Self::run_lookup`], for a list of any length. A short list is sent with a `Content-Length`.
    pub(crate) async fn stream_lookup<T: Serialize + 'static>(
        &self,
        class: LookupCostClass,
        tenant: Tenant,
        scope: TeamScope,
        lookup: impl Fn(
            &ReplicatedState,
            &HistoryReader,
            &mut JsonArrayWriter<T>,
        ) -> Result<(), ApiError>
        + Send
        + Sync
        + 'static,
    ) -> Result<EncodedJson<Vec<T>>, ApiError> {
        let (sender, mut receiver) = mpsc::channel(1);
        let total_count = Arc::new(OnceLock::new());
        let writer = Mutex::new(JsonArrayWriter {
            sender,
            buffer: Vec::new(),
            row_count: 0,
            class,
            lookup_permit: Some(class.acquire_permit(&tenant).await),
            tenant,
            runtime: Handle::current(),
            memory_permit: None,
            total_count: total_count.clone(),
            row_type: PhantomData,
        });
        let (state, snapshot) = self.take_snapshot();
        let write_array = move |history: &HistoryReader| {
            let writer = &mut *writer.lock();
            writer.start_array()?;
            class.run_at_priority(|| lookup(&state, history, writer))?;
            writer.buffer.push(b']');
            Ok::<_, ApiError>(Bytes::from(mem::take(&mut writer.buffer)))
        };
        let task = tokio::spawn(snapshot.run_lookup(scope, write_array));
        let last_chunk = async { task.await? };
        let create_response = |body: Body| match total_count.get() {
            Some(&total_count) => EncodedJson::from_body(body).with_total_count(total_count),
            None => EncodedJson::from_body(body),
        };
        let Some(first_chunk) = receiver.recv().await else {
            return Ok(create_response(last_chunk.await?.into()));
        };
        // An error aborts the connection, so that a client cannot mistake a partial list for a complete one.
        let chunks = stream::iter([first_chunk])
            .chain(stream::poll_fn(move |context| receiver.poll_recv(context)))
            .map(Ok)
            .chain(stream::once(last_chunk))
            .inspect_err(|error| tracing::warn!("cannot complete a streamed list: {error}"));
        Ok(create_response(Body::from_stream(chunks)))
    }
}
