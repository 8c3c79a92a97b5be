//! Task logs in an archive.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use stagger_model::Timestamp;
use stagger_model::work::LogName;

use super::owner::ArchiveOwner;
use super::{ArchiveError, ArchiveStore};

/// The upload of a log of this size may outlast its offer, so the next offer first checks whether it has completed.
const LARGE_LOG_BYTES: usize = 1024 * 1024;
/// Deletes a million logs in about an hour from an object store, and leaves most calls to uploads.
const MAX_CONCURRENT_DELETIONS: usize = 8;

impl ArchiveStore {
    /// The caller has called [`Self::claim_ownership`].
    pub(crate) async fn put_log(&self, log: &LogName, bytes: Bytes) -> Result<(), ArchiveError> {
        let path = build_log_path(log);
        if bytes.len() >= LARGE_LOG_BYTES
            && self.get_object_size(&path).await? == Some(bytes.len() as u64)
        {
            return Ok(());
        }
        self.put_object(&path, bytes).await
    }

    pub(crate) async fn read_log(
        &self,
        owner: Option<ArchiveOwner>,
        log: &LogName,
    ) -> Result<Option<Bytes>, ArchiveError> {
        self.verify_ownership(owner.as_ref()).await?;
        self.get_object(&build_log_path(log)).await
    }

    /// Deletes the logs that were uploaded more than `max_log_age` before `now`. The caller has verified that it owns the archive.
    pub(super) async fn delete_expired_logs(&self, now: Timestamp) -> Result<(), ArchiveError> {
        let mut listing = self.start_listing("logs");
        while let Some((mut page, remaining_listing)) = self.read_listing_page(listing).await? {
            page.retain(|object| {
                let uploaded_at = Timestamp::from_micros(object.last_modified.timestamp_micros());
                now.get_duration_since(uploaded_at) > self.max_log_age
                    && object
                        .location
                        .filename()
                        .is_some_and(|name| name.parse::<LogName>().is_ok())
            });
            futures::stream::iter(page)
                .map(Ok)
                .try_for_each_concurrent(MAX_CONCURRENT_DELETIONS, |object| async move {
                    self.delete_object(&object.location).await
                })
                .await?;
            listing = remaining_listing;
        }
        Ok(())
    }
}

fn build_log_path(log: &LogName) -> Path {
    format!("logs/{}/{log}", log.launch.job).into()
}
