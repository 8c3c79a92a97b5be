//! Restricts an archive to one cluster. A cluster that is accidentally started empty then cannot displace the snapshots that it
//! should have been restored from, and two clusters with the same job names cannot read or replace each other's logs.
//!
//! A restored cluster has the id of the original, and a later epoch. A running cluster rewrites its [`WriterRecord`] even when it
//! is idle, and another epoch writes only after that has stopped, so a restore drill cannot affect a running original's backups.

use std::fmt;
use std::time::Duration;

use object_store::path::Path;
use stagger_model::executor::ClusterEpoch;
use stagger_model::work::WorkPosition;
use stagger_model::{Timestamp, format_duration};

use super::{ArchiveError, ArchiveStore};
use crate::ClusterNode;

const MARKER_PATH: &str = "cluster";
const WRITERS_DIRECTORY: &str = "writers";
const WRITER_PATH: &str = "writers/current";
/// A waiting epoch writes this empty file to read the storage's clock, because its own clock may be ahead.
const CANDIDATE_PATH: &str = "writers/candidate";
/// The interval at which the leader rewrites its record. It avoids a write of the record for each offer of logs.
pub(super) const WRITER_UPDATE_INTERVAL: Duration = Duration::from_secs(60);
/// A writer whose record is older than this has stopped. It spans a restart, and delays a restored cluster by one snapshot.
const WRITER_TIMEOUT: Duration = Duration::from_mins(5);

pub(crate) struct ArchiveOwner {
    /// The contents of the file at [`MARKER_PATH`].
    marker: String,
    /// `None` for `stagger backup`, which copies the epoch that its user selects.
    epoch: Option<WriterEpoch>,
}

#[derive(Clone, Copy)]
struct WriterEpoch {
    position: WorkPosition,
    is_awaiting_resume: bool,
    /// Whether the leader has read the stream, which shows whether a restored copy has replaced this cluster.
    is_stream_verified: bool,
}

/// The contents of the file at [`WRITER_PATH`].
#[derive(Clone, Copy, Debug, PartialEq)]
struct WriterRecord {
    /// The writer's epoch, and the latest position that any copy of its log has recorded.
    position: WorkPosition,
    written_at: Timestamp,
    /// The epoch that the writer replaced, which may return. If there is none, it is the writer's own epoch.
    previous_epoch: ClusterEpoch,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum WriterError {
    #[error(
        "the location has the backups from before the restore, so nothing is written to it until `stagger resume --restored`: for a restore drill, use another location"
    )]
    AwaitingResume,
    #[error(
        "the original cluster has written to the location since this cluster was restored: use another location, or stop the original and delete the file `{WRITER_PATH}`"
    )]
    OriginalIsActive,
    #[error(
        "the original cluster may be running, so nothing is written to the location until the original has not used it for {}: wait, or for a restore drill, use another location",
        format_duration(WRITER_TIMEOUT)
    )]
    OriginalMayBeActive,
    #[error(
        "a restored copy of this cluster has written to the location, so nothing is written to it until the launch stream confirms that this cluster is current: check NATS"
    )]
    CopyMayBeActive,
}

impl WriterRecord {
    /// Ignores further fields, which a later release may append.
    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(bytes).ok()?.split_whitespace();
        let cluster_epoch = ClusterEpoch(fields.next()?.parse().ok()?);
        Some(Self {
            position: WorkPosition { cluster_epoch, entry_count: fields.next()?.parse().ok()? },
            written_at: fields.next()?.parse().ok()?,
            previous_epoch: ClusterEpoch(fields.next()?.parse().ok()?),
        })
    }
}

impl fmt::Display for WriterRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let WorkPosition { cluster_epoch, entry_count } = self.position;
        writeln!(
            f,
            "{} {entry_count} {} {}",
            cluster_epoch.0, self.written_at, self.previous_epoch.0
        )
    }
}

impl WriterEpoch {
    /// Returns the record that replaces `stored`, or `None` if `stored` is current. `is_expired` is whether `stored` is known
    /// to be older than [`WRITER_TIMEOUT`].
    fn claim_location(
        self,
        stored: Option<WriterRecord>,
        is_expired: bool,
        now: Timestamp,
    ) -> Result<Option<WriterRecord>, WriterError> {
        let (position, epoch) = (self.position, self.position.cluster_epoch);
        let record = WriterRecord { position, written_at: now, previous_epoch: epoch };
        let Some(stored) = stored else { return Ok(Some(record)) };
        if stored.position.cluster_epoch == epoch {
            let is_ahead = position.is_ahead_of(stored.position);
            let is_recent =
                (stored.written_at..stored.written_at + WRITER_UPDATE_INTERVAL).contains(&now);
            let position = if is_ahead { position } else { stored.position };
            Ok((is_ahead || !is_recent).then_some(WriterRecord {
                position,
                written_at: now,
                ..stored
            }))
        } else if stored.previous_epoch == epoch {
            self.is_stream_verified.then_some(Some(record)).ok_or(WriterError::CopyMayBeActive)
        } else if stored.written_at > Timestamp::from_micros(epoch.0) {
            Err(WriterError::OriginalIsActive)
        } else if self.is_awaiting_resume {
            Err(WriterError::AwaitingResume)
        } else if is_expired {
            Ok(Some(WriterRecord { previous_epoch: stored.position.cluster_epoch, ..record }))
        } else {
            Err(WriterError::OriginalMayBeActive)
        }
    }
}

impl ArchiveOwner {
    /// Returns `None` for a cluster without a log entry, which has no identity yet.
    pub(super) fn new(cluster_created_at: Option<Timestamp>) -> Option<Self> {
        Some(Self { marker: format!("founded {}\n", cluster_created_at?), epoch: None })
    }
}

impl ClusterNode {
    pub(crate) fn get_archive_owner(&self) -> Option<ArchiveOwner> {
        let leader_handle = self.leader_handle.borrow().clone();
        let is_stream_verified =
            leader_handle.is_some_and(|handle| handle.stream_status.lock().is_verified());
        self.read_state(|state| {
            let epoch = WriterEpoch {
                position: state.get_work_position()?,
                is_awaiting_resume: state.outbox.is_awaiting_resume(),
                is_stream_verified,
            };
            Some(ArchiveOwner { epoch: Some(epoch), ..ArchiveOwner::new(state.first_entry_at)? })
        })
    }
}

impl ArchiveStore {
    /// Fails if the archive belongs to another cluster. Returns whether it has a marker.
    pub(super) async fn verify_ownership(
        &self,
        owner: Option<&ArchiveOwner>,
    ) -> Result<bool, ArchiveError> {
        match self.get_object(&Path::from(MARKER_PATH)).await? {
            None => Ok(false),
            Some(marker) if owner.is_some_and(|owner| marker == owner.marker) => Ok(true),
            Some(_) => Err(self.create_error(
                "the location contains data of another cluster: restore from this archive, or use another location",
            )),
        }
    }

    /// Fails if `owner` may not write to the archive. Otherwise records that it does.
    pub(crate) async fn claim_ownership(
        &self,
        owner: Option<ArchiveOwner>,
    ) -> Result<(), ArchiveError> {
        let has_marker = self.verify_ownership(owner.as_ref()).await?;
        let ArchiveOwner { marker, epoch } = owner.ok_or_else(|| {
            self.create_error("the cluster has no identity before its first log entry: apply a job")
        })?;
        if !has_marker {
            self.put_object(&Path::from(MARKER_PATH), marker.into()).await?;
        }
        let Some(epoch) = epoch else { return Ok(()) };
        let (stored, now) = (self.read_writer_record().await?, stagger_system::get_current_time());
        let mut result = epoch.claim_location(stored, false, now);
        if result == Err(WriterError::OriginalMayBeActive) {
            result = epoch.claim_location(stored, self.is_writer_expired().await?, now);
        }
        let Some(record) = result.map_err(|error| self.create_error(error))? else { return Ok(()) };
        self.put_object(&Path::from(WRITER_PATH), record.to_string().into()).await
    }

    /// Like [`Self::claim_ownership`], but records no position, because object stores limit the rate of writes to one object.
    pub(crate) async fn claim_ownership_for_logs(
        &self,
        mut owner: Option<ArchiveOwner>,
    ) -> Result<(), ArchiveError> {
        if let Some(ArchiveOwner { epoch: Some(epoch), .. }) = &mut owner {
            epoch.position.entry_count = 0;
        }
        self.claim_ownership(owner).await
    }

    pub(super) async fn read_work_position(&self) -> Result<Option<WorkPosition>, ArchiveError> {
        Ok(self.read_writer_record().await?.map(|record| record.position))
    }

    async fn read_writer_record(&self) -> Result<Option<WriterRecord>, ArchiveError> {
        let bytes = self.get_object(&Path::from(WRITER_PATH)).await?;
        Ok(bytes.and_then(|bytes| WriterRecord::from_bytes(&bytes)))
    }

    async fn is_writer_expired(&self) -> Result<bool, ArchiveError> {
        self.put_object(&Path::from(CANDIDATE_PATH), bytes::Bytes::new()).await?;
        let objects = self.list_objects(WRITERS_DIRECTORY).await?;
        let [written_at, now] = [WRITER_PATH, CANDIDATE_PATH].map(|path| {
            let object = objects.get(&Path::from(path))?;
            Some(Timestamp::from_micros(object.last_modified.timestamp_micros()))
        });
        Ok(written_at.zip(now).is_some_and(|(written_at, now)| now > written_at + WRITER_TIMEOUT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Times are in seconds.
    fn create_epoch(started_at: i64, is_awaiting_resume: bool) -> WriterEpoch {
        let cluster_epoch = ClusterEpoch(Timestamp::from_seconds(started_at).as_micros());
        WriterEpoch {
            position: WorkPosition { cluster_epoch, entry_count: 0 },
            is_awaiting_resume,
            is_stream_verified: true,
        }
    }

    /// `stored` is updated with the result.
    fn claim_location(
        stored: &mut Option<WriterRecord>,
        epoch: WriterEpoch,
        now: i64,
    ) -> Result<(), WriterError> {
        let now = Timestamp::from_seconds(now);
        let is_expired = stored.is_some_and(|stored| now > stored.written_at + WRITER_TIMEOUT);
        if let Some(record) = epoch.claim_location(*stored, is_expired, now)? {
            *stored = WriterRecord::from_bytes(record.to_string().as_bytes());
            assert_eq!(*stored, Some(record));
        }
        Ok(())
    }

    #[test]
    fn lets_restored_cluster_write_after_resume_and_timeout_until_original_writes_again() {
        let (original, paused_copy, copy) =
            (create_epoch(0, false), create_epoch(100, true), create_epoch(100, false));
        let stored = &mut None;
        assert_eq!(claim_location(stored, original, 50), Ok(()));
        assert_eq!(claim_location(stored, paused_copy, 1_000), Err(WriterError::AwaitingResume));
        assert_eq!(claim_location(stored, copy, 350), Err(WriterError::OriginalMayBeActive));
        assert_eq!(claim_location(stored, copy, 351), Ok(()));
        assert_eq!(claim_location(stored, copy, 500), Ok(()));
        let unverified_original = WriterEpoch { is_stream_verified: false, ..original };
        assert_eq!(
            claim_location(stored, unverified_original, 505),
            Err(WriterError::CopyMayBeActive)
        );
        assert_eq!(claim_location(stored, original, 510), Ok(()));
        assert_eq!(claim_location(stored, copy, 1_000), Err(WriterError::OriginalIsActive));
        assert_eq!(claim_location(&mut None, paused_copy, 1_000), Ok(()));
    }

    #[test]
    fn never_lets_drill_replace_original_that_was_running_or_its_successor() {
        let [original, drill, successor] = [0, 100, 200].map(|time| create_epoch(time, false));
        let stored = &mut None;
        assert_eq!(claim_location(stored, original, 90), Ok(()));
        assert_eq!(claim_location(stored, drill, 110), Err(WriterError::OriginalMayBeActive));
        assert_eq!(claim_location(stored, original, 150), Ok(()));
        assert_eq!(claim_location(stored, drill, 1_000), Err(WriterError::OriginalIsActive));
        assert_eq!(claim_location(stored, successor, 1_000), Ok(()));
        assert_eq!(claim_location(stored, drill, 2_000), Err(WriterError::OriginalIsActive));
    }

    #[test]
    fn retains_highest_position_of_epoch() {
        let (mut epoch, stored) = (create_epoch(0, false), &mut None);
        for (entry_count, now, expected_count) in [(5, 0, 5), (6, 1, 6), (2, 100, 6)] {
            epoch.position.entry_count = entry_count;
            assert_eq!(claim_location(stored, epoch, now), Ok(()));
            assert_eq!(stored.unwrap().position.entry_count, expected_count);
        }
    }
}
