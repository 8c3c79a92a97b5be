//! The calls to the object store or the directory. Each has a timeout, and is reported while it is stalled.

pub(super) mod streaming;

use std::collections::BTreeMap;
use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use parking_lot::{Mutex, MutexGuard};
use stagger_model::format_duration;
use stagger_system::write_file_atomically;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::{ArchiveError, ArchiveStore};

/// Allows for the object store client's retries. A transfer has additional time, at [`MIN_BYTES_PER_SECOND`].
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The time after which `stagger status` reports a call. A transfer has the same additional time.
const STALL_DELAY: Duration = Duration::from_secs(10);
/// 1 Mbit/s.
const MIN_BYTES_PER_SECOND: u64 = 125_000;
/// A system call on an unresponsive mount cannot be cancelled, so it occupies one of Tokio's 512 blocking threads after its timeout.
const MAX_DIRECTORY_CALLS: usize = 64;
/// The page size of S3 listings.
const LIST_PAGE_SIZE: usize = 1_000;

type CallResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub(super) struct CallTracker {
    stall_delay: Duration,
    timeout: Duration,
    directory_permits: Arc<Semaphore>,
    /// Each stalled call owns a clone of its description, until it ends or is cancelled.
    stalled_calls: Mutex<Vec<Arc<str>>>,
}

impl Default for CallTracker {
    fn default() -> Self {
        let directory_permits = Arc::new(Semaphore::new(MAX_DIRECTORY_CALLS));
        Self {
            stall_delay: STALL_DELAY,
            timeout: CALL_TIMEOUT,
            directory_permits,
            stalled_calls: Mutex::default(),
        }
    }
}

impl CallTracker {
    fn remove_ended_calls(&self) -> MutexGuard<'_, Vec<Arc<str>>> {
        let mut stalled_calls = self.stalled_calls.lock();
        stalled_calls.retain(|description| Arc::strong_count(description) > 1);
        stalled_calls
    }
}

/// The remaining objects of a listing.
pub(super) struct ObjectListing {
    directory: Path,
    objects: BoxStream<'static, object_store::Result<ObjectMeta>>,
}

impl ArchiveStore {
    async fn run_call<T: Send + 'static>(
        &self,
        (verb, path): (&str, &Path),
        transfer_bytes: u64,
        call: impl Future<Output = CallResult<T>> + Send + 'static,
    ) -> Result<T, ArchiveError> {
        let mut call = pin!(async {
            if self.directory.is_none() {
                return call.await;
            }
            // The task retains its permit until the system call returns.
            let permit = self.calls.directory_permits.clone().acquire_owned().await?;
            let task = tokio::spawn(async move {
                let _permit = permit;
                call.await
            });
            task.await?
        });
        let transfer_duration = Duration::from_secs(transfer_bytes / MIN_BYTES_PER_SECOND);
        let transfer_end = Instant::now() + transfer_duration;
        if let Ok(result) = timeout_at(transfer_end + self.calls.stall_delay, &mut call).await {
            return result.map_err(|error| self.create_error(error));
        }
        // The rest of the path may name a job, which other teams must not see.
        let first_segment = path.as_ref().split('/').next().unwrap_or_default();
        let description: Arc<str> = format!("a call to {verb} `{first_segment}`").into();
        self.calls.remove_ended_calls().push(description.clone());
        let result = timeout_at(transfer_end + self.calls.timeout, call).await.map_err(|_| {
            self.create_error(format!(
                "{description} timed out after {}: check the storage and the network",
                format_duration(transfer_duration + self.calls.timeout)
            ))
        })?;
        result.map_err(|error| self.create_error(error))
    }

    pub(super) fn find_stall_error(&self) -> Option<ArchiveError> {
        let description = self.calls.remove_ended_calls().first()?.to_string();
        Some(self.create_error(format!(
            "{description} has been blocked for more than {}: check the storage and the network",
            format_duration(self.calls.stall_delay)
        )))
    }

    pub(super) async fn put_object(&self, path: &Path, bytes: Bytes) -> Result<(), ArchiveError> {
        let (store, object_path, size) = (self.store.clone(), path.clone(), bytes.len() as u64);
        let file = self.directory.as_ref().map(|directory| directory.join(path.as_ref()));
        let call = async move {
            let Some(file) = file else {
                return Ok(store.put(&object_path, bytes.into()).await.map(drop)?);
            };
            // `object_store` does not fsync. This copy must be durable, because older copies are deleted after it is written.
            Ok(tokio::task::spawn_blocking(move || write_file_atomically(&file, &bytes)).await??)
        };
        self.run_call(("write", path), size, call).await
    }

    pub(super) async fn get_object(&self, path: &Path) -> Result<Option<Bytes>, ArchiveError> {
        let (store, object_path) = (self.store.clone(), path.clone());
        let call = async move { ignore_not_found(store.get(&object_path).await) };
        let Some(response) = self.run_call(("read", path), 0, call).await? else { return Ok(None) };
        let size = response.meta.size;
        self.run_call(("read", path), size, async move { Ok(Some(response.bytes().await?)) }).await
    }

    pub(super) async fn get_required_object(&self, path: &Path) -> Result<Bytes, ArchiveError> {
        self.get_object(path).await?.ok_or_else(|| self.create_error(format!("{path} is missing")))
    }

    pub(super) async fn get_object_size(&self, path: &Path) -> Result<Option<u64>, ArchiveError> {
        let (store, object_path) = (self.store.clone(), path.clone());
        let call = async move { ignore_not_found(store.head(&object_path).await) };
        Ok(self.run_call(("read", path), 0, call).await?.map(|object| object.size))
    }

    /// Succeeds if the object does not exist, because `stagger backup` and a leader may prune one location concurrently.
    pub(super) async fn delete_object(&self, path: &Path) -> Result<(), ArchiveError> {
        let (store, object_path) = (self.store.clone(), path.clone());
        let call = async move { ignore_not_found(store.delete(&object_path).await) };
        self.run_call(("delete", path), 0, call).await.map(drop)
    }

    pub(super) fn start_listing(&self, directory: &str) -> ObjectListing {
        let directory = Path::from(directory);
        ObjectListing { objects: self.store.list(Some(&directory)).fuse().boxed(), directory }
    }

    /// Returns `None` at the end of `listing`.
    pub(super) async fn read_listing_page(
        &self,
        ObjectListing { directory, mut objects }: ObjectListing,
    ) -> Result<Option<(Vec<ObjectMeta>, ObjectListing)>, ArchiveError> {
        let call = async move {
            let page: Vec<_> = objects.by_ref().take(LIST_PAGE_SIZE).try_collect().await?;
            Ok((page, objects))
        };
        let (page, objects) = self.run_call(("list", &directory), 0, call).await?;
        Ok((!page.is_empty()).then_some((page, ObjectListing { directory, objects })))
    }

    pub(super) async fn list_objects(
        &self,
        directory: &str,
    ) -> Result<BTreeMap<Path, ObjectMeta>, ArchiveError> {
        let (mut objects, mut listing) = (BTreeMap::new(), self.start_listing(directory));
        while let Some((page, remaining_listing)) = self.read_listing_page(listing).await? {
            objects.extend(page.into_iter().map(|object| (object.location.clone(), object)));
            listing = remaining_listing;
        }
        Ok(objects)
    }
}

fn ignore_not_found<T>(result: object_store::Result<T>) -> CallResult<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => Ok(Some(result?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn reports_blocked_call_and_fails_it_at_timeout() {
        let directory = tempfile::tempdir().unwrap();
        let mut archive = ArchiveStore::open_location(directory.path().to_str().unwrap()).unwrap();
        let (stall_delay, timeout) = (Duration::from_millis(1), Duration::from_millis(50));
        archive.calls = Arc::new(CallTracker { stall_delay, timeout, ..CallTracker::default() });
        let path = Path::from("logs/a.job/name.log");
        let call = archive.run_call::<()>(("write", &path), 0, std::future::pending());
        let error = call.await.unwrap_err().to_string();
        assert!(error.contains("a call to write `logs` timed out after 50ms"), "{error}");
        assert!(archive.find_stall_error().is_none());
        assert_eq!(archive.calls.directory_permits.available_permits(), MAX_DIRECTORY_CALLS - 1);

        archive.calls = Arc::new(CallTracker { stall_delay, ..CallTracker::default() });
        let mut call = pin!(archive.run_call::<()>(("write", &path), 0, std::future::pending()));
        while archive.find_stall_error().is_none() {
            assert!(tokio::time::timeout(stall_delay, &mut call).await.is_err());
        }
    }
}
