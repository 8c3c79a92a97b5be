//! Uploads blobs to the leader and fetches them, with a cache on disk.

mod cache;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use parking_lot::Mutex;
use stagger_bus::{MessageBus, MessageCipher, subject};
use stagger_model::blob::{BlobError, BlobId, BlobKey, BlobRequest, BlobResponse, get_chunk_bytes};
use stagger_model::work::AttemptKey;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use cache::BlobCache;

/// Each transfer has one chunk in flight, so at most this many chunks are queued ahead of a heartbeat or its reply.
const MAX_CONCURRENT_TRANSFERS: usize = 4;
/// Fits 32 outputs of the maximum size, and is small beside the default `--log-size`.
const MAX_CACHE_BYTES: u64 = 512 << 20;

/// A request that a failover loses is repeated after this time. Each repetition doubles it, so that a slow network makes progress.
const MIN_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(MAX_RETRY_DELAY)
    .without_max_times()
    .with_jitter();
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Like a report, a transfer waits for a leader without a time limit. Dropping its future cancels it.
#[derive(Clone)]
pub struct BlobClient(Arc<BlobClientInner>);

struct BlobClientInner {
    bus: MessageBus,
    cipher: MessageCipher,
    cache: Arc<BlobCache>,
    transfer_permits: Semaphore,
    /// Serializes the downloads of each blob, so that the items of a fan-out find it in the cache.
    download_locks: Mutex<BTreeMap<BlobKey, Weak<tokio::sync::Mutex<()>>>>,
}

impl BlobClient {
    /// Empties the cache in `data_directory`.
    pub fn new(bus: MessageBus, cipher: MessageCipher, data_directory: &Path) -> Self {
        Self(Arc::new(BlobClientInner {
            bus,
            cipher,
            cache: Arc::new(BlobCache::new(data_directory.join("blob-cache"), MAX_CACHE_BYTES)),
            transfer_permits: Semaphore::new(MAX_CONCURRENT_TRANSFERS),
            download_locks: Mutex::default(),
        }))
    }

    /// Returns when `contents` is on a majority of servers, after which the report of `attempt` may name it.
    pub async fn upload_blob(
        &self,
        attempt: AttemptKey,
        contents: Bytes,
    ) -> Result<BlobId, BlobError> {
        let _permit = self.0.transfer_permits.acquire().await;
        let (id, contents) =
            run_blocking_task(|| (BlobId::from_contents(&contents), contents)).await;
        // The first request has no chunk, so that a busy leader receives no data.
        let mut range = 0..0;
        loop {
            let chunk = contents.slice(range.clone());
            let request = BlobRequest::Upload { attempt, id, offset: range.start, chunk };
            range = match self.send_request(request).await? {
                BlobResponse::Stored => return Ok(id),
                BlobResponse::Continue(offset) if offset < contents.len() => {
                    offset..contents.len().min(offset + self.get_chunk_bytes())
                }
                _ => 0..0,
            };
        }
    }

    /// Returns the verified contents of `key`.
    pub async fn fetch_blob(&self, key: &BlobKey) -> Result<Bytes, BlobError> {
        if let Some(contents) = self.read_cache(key).await {
            return Ok(contents);
        }
        let _download_guard = self.get_download_lock(key).lock_owned().await;
        if let Some(contents) = self.read_cache(key).await {
            return Ok(contents);
        }
        let _permit = self.0.transfer_permits.acquire().await;
        loop {
            let contents = self.download_chunks(key).await?;
            let (cache, cached_key) = (self.0.cache.clone(), key.clone());
            let verify_and_cache = move || {
                cached_key.id.matches_contents(&contents).then(|| {
                    cache.insert_blob(&cached_key, &contents);
                    contents
                })
            };
            if let Some(contents) = run_blocking_task(verify_and_cache).await {
                return Ok(contents);
            }
            // The leader verifies and repairs its file when it sends the first chunk.
            tracing::warn!(
                "the download of {} is corrupt, and is repeated",
                key.get_relative_path()
            );
            sleep(MAX_RETRY_DELAY).await;
        }
    }

    async fn read_cache(&self, key: &BlobKey) -> Option<Bytes> {
        let (cache, key) = (self.0.cache.clone(), key.clone());
        run_blocking_task(move || cache.read_blob(&key)).await
    }

    fn get_download_lock(&self, key: &BlobKey) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.download_locks.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(key.clone(), Arc::downgrade(&lock));
        lock
    }

    /// Requests at least one chunk, so that the leader also authorizes the read of an empty blob.
    async fn download_chunks(&self, key: &BlobKey) -> Result<Bytes, BlobError> {
        let mut contents = Vec::new();
        loop {
            let (offset, max_bytes) = (contents.len(), self.get_chunk_bytes());
            let request = BlobRequest::Fetch { key: key.clone(), offset, max_bytes };
            if let BlobResponse::Chunk(chunk) = self.send_request(request).await? {
                contents.extend_from_slice(&chunk);
            }
            if contents.len() == offset || contents.len() as u64 >= key.id.get_byte_count() {
                return Ok(contents.into());
            }
        }
    }

    fn get_chunk_bytes(&self) -> usize {
        get_chunk_bytes(self.0.bus.get_max_message_bytes())
    }

    /// Repeats `request` until a leader gives a response other than `Retry`.
    async fn send_request(&self, request: BlobRequest) -> Result<BlobResponse, BlobError> {
        let BlobClientInner { bus, cipher, .. } = &*self.0;
        let (mut timeout, mut delays) = (MIN_REQUEST_TIMEOUT, RETRY_BACKOFF.build());
        loop {
            match bus.send_request(cipher, subject::BLOBS.into(), &request, timeout).await {
                Ok(BlobResponse::Retry) => {}
                Ok(BlobResponse::Failed(error)) => return Err(error),
                Ok(response) => return Ok(response),
                Err(_) => timeout = MAX_REQUEST_TIMEOUT.min(timeout * 2),
            }
            sleep(delays.next().unwrap_or(MAX_RETRY_DELAY)).await;
        }
    }
}

async fn run_blocking_task<T: Send + 'static>(task: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(task).await.expect("hashing and cache access do not panic")
}
