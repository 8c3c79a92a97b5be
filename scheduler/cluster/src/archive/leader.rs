//! The leader's work on the archive. A failure is reported and retried, and blocks no launch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stagger_model::ProblemKind;
use stagger_model::text::format_count;
use stagger_model::work::WorkPosition;
use stagger_state::{OutboxCommand, StateCommand, StreamConflict};
use tokio::time::{sleep, timeout};

use super::owner::WRITER_UPDATE_INTERVAL;
use super::snapshot_verification::SnapshotVerifier;
use super::verification::FileVerifier;
use super::{ArchiveError, ArchiveStore, ReferencedFile};
use crate::ClusterNode;
use crate::leader::LeaderHandle;
use crate::raft::SnapshotHeader;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(10);
/// An unchanged snapshot is copied again at this interval, so that the archive of an idle cluster is also verified and repaired.
const REFRESH_INTERVAL: Duration = Duration::from_hours(6);
/// Bounds the time by which verification delays the next copy. The default `--history-size` takes 80 copies.
const MAX_VERIFIED_BYTES_PER_COPY: u64 = 128 * 1024 * 1024;
/// The time for which a corrupt file is reported.
const CORRUPTION_REPORT_DURATION: Duration = Duration::from_hours(1);
/// Expiry lists every archived log, and the default age limit is over a year.
const LOG_EXPIRY_INTERVAL: Duration = Duration::from_hours(24);
const LOG_EXPIRY_RETRY_DELAY: Duration = Duration::from_mins(1);
/// Bounds the time by which a blocked archive delays the first launch of a new leader.
const INITIAL_CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// Compares a new leader's log with the archive. After a failure, the copy loop repeats the comparison and reports the error.
pub(crate) async fn verify_initial_log(node: &ClusterNode, leader_handle: &LeaderHandle) {
    if let Some(archive) = &node.archive
        && let Ok(Ok(position)) = timeout(INITIAL_CHECK_TIMEOUT, archive.read_work_position()).await
    {
        stand_down_if_behind(node, leader_handle, position).await;
    }
}

/// Returns whether the log is behind `position`. A deposed leader may be behind too, but it cannot commit the command.
async fn stand_down_if_behind(
    node: &ClusterNode,
    leader_handle: &LeaderHandle,
    position: Option<WorkPosition>,
) -> bool {
    let (is_behind, has_conflict) = node.read_state(|state| {
        let is_behind = position.is_some_and(|position| state.is_behind_position(position));
        (is_behind, state.outbox.get_conflict().is_some())
    });
    if is_behind && !has_conflict {
        let command = OutboxCommand::StandDown(StreamConflict::ArchiveAhead);
        leader_handle.submit_command(StateCommand::UpdateOutbox(command)).await.await.ok();
    }
    is_behind
}

struct ArchiveWriter<'a> {
    node: &'a ClusterNode,
    leader_handle: &'a LeaderHandle,
    archive: &'a ArchiveStore,
    copy_error: Mutex<Option<String>>,
    log_expiry_error: Mutex<Option<String>>,
}

pub(crate) async fn run_archive_loop(node: ClusterNode, leader_handle: Arc<LeaderHandle>) {
    let Some(archive) = &node.archive else { return std::future::pending().await };
    let (copy_error, log_expiry_error) = Default::default();
    let writer = ArchiveWriter {
        node: &node,
        leader_handle: &leader_handle,
        archive,
        copy_error,
        log_expiry_error,
    };
    tokio::join!(
        writer.run_copy_loop(),
        writer.run_heartbeat_loop(),
        writer.run_log_expiry_loop(),
        writer.run_report_loop()
    );
}

impl ArchiveWriter<'_> {
    /// Copies each new snapshot. Pruning is not concurrent with a copy, because no manifest references that copy's files yet.
    async fn run_copy_loop(&self) {
        let (mut copied_index, mut copied_at) = (None, Instant::now());
        let mut verifier = FileVerifier::default();
        let mut snapshot_verifier = SnapshotVerifier::default();
        loop {
            sleep(CHECK_INTERVAL).await;
            let latest_index = self.node.get_snapshot_index();
            if latest_index.is_none()
                || (latest_index == copied_index && copied_at.elapsed() < REFRESH_INTERVAL)
            {
                continue;
            }
            match self.copy_snapshot().await {
                Ok(header) => {
                    (copied_index, copied_at) = (latest_index, Instant::now());
                    let repair_result = self.repair_files(&mut verifier, &header).await;
                    let result = match self.verify_snapshots(&mut snapshot_verifier, &header).await
                    {
                        // A corrupt copy must not displace an older snapshot.
                        Ok(false) => {
                            copied_index = None;
                            sleep(RETRY_DELAY).await;
                            Ok(())
                        }
                        result => {
                            let prune_result = self.archive.delete_obsolete_files(&header).await;
                            result.and(prune_result)
                        }
                    };
                    *self.copy_error.lock() =
                        repair_result.and(result).err().map(|error| error.to_string());
                }
                Err(error) => {
                    *self.copy_error.lock() = Some(error.to_string());
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    /// Shows a restored copy that this cluster is running, also while it has nothing to copy. The copy loop reports failures.
    async fn run_heartbeat_loop(&self) {
        loop {
            sleep(WRITER_UPDATE_INTERVAL).await;
            let owner = self.node.get_archive_owner();
            if self.archive.verify_ownership(owner.as_ref()).await.unwrap_or(false) {
                self.archive.claim_ownership(owner).await.ok();
            }
        }
    }

    /// Returns false if the snapshot of `header` is corrupt in the archive.
    async fn verify_snapshots(
        &self,
        verifier: &mut SnapshotVerifier,
        header: &SnapshotHeader,
    ) -> Result<bool, ArchiveError> {
        let (flush_points, descriptions): (Vec<_>, Vec<_>) =
            verifier.find_corrupt_snapshots(self.archive).await?.into_iter().unzip();
        self.report_corruption(&descriptions);
        Ok(!flush_points.contains(&header.flush_point))
    }

    async fn copy_snapshot(&self) -> Result<SnapshotHeader, ArchiveError> {
        let position = self.archive.read_work_position().await?;
        if stand_down_if_behind(self.node, self.leader_handle, position).await {
            return Err(self.archive.create_error("the archive is ahead of this server's log"));
        }
        self.archive.copy_snapshot_from_node(self.node).await
    }

    async fn repair_files(
        &self,
        verifier: &mut FileVerifier,
        header: &SnapshotHeader,
    ) -> Result<(), ArchiveError> {
        let fetch_file = |file: ReferencedFile| file.read_from_node(self.node);
        let descriptions = verifier
            .repair_files(self.archive, header, MAX_VERIFIED_BYTES_PER_COPY, fetch_file)
            .await?;
        self.report_corruption(&descriptions);
        Ok(())
    }

    fn report_corruption(&self, descriptions: &[String]) {
        descriptions.iter().for_each(|description| tracing::error!("{description}"));
        if let Some(description) = descriptions.first() {
            self.leader_handle.problems.report_transient_problem(
                ProblemKind::ArchiveCorrupt,
                format!("{description} ({} in total)", format_count(descriptions.len(), "file")),
                CORRUPTION_REPORT_DURATION,
            );
        }
    }

    async fn run_log_expiry_loop(&self) {
        loop {
            sleep(CHECK_INTERVAL).await;
            // A clock that is far ahead would expire every log. Any other blocker may hide a clock fault.
            // A restored cluster does not own the archive before its resume.
            if self.node.read_state(|state| state.outbox.is_awaiting_resume())
                || self.leader_handle.launch_blocker.lock().is_some()
            {
                continue;
            }
            let error = self.delete_expired_logs().await.err().map(|error| error.to_string());
            let delay = if error.is_some() { LOG_EXPIRY_RETRY_DELAY } else { LOG_EXPIRY_INTERVAL };
            *self.log_expiry_error.lock() = error;
            sleep(delay).await;
        }
    }

    async fn delete_expired_logs(&self) -> Result<(), ArchiveError> {
        if !self.archive.verify_ownership(self.node.get_archive_owner().as_ref()).await? {
            return Ok(());
        }
        self.archive.claim_ownership(self.node.get_archive_owner()).await?;
        let now = stagger_system::get_current_time();
        // The cause may name a job, which other teams must not see.
        self.archive.delete_expired_logs(now).await.map_err(|error| {
            tracing::error!("cannot delete expired task logs: {error}");
            self.archive.create_error("expired task logs cannot be deleted: see the leader's log")
        })
    }

    async fn run_report_loop(&self) {
        loop {
            sleep(CHECK_INTERVAL).await;
            let error = (self.copy_error.lock().clone())
                .or_else(|| self.archive.find_stall_error().map(|error| error.to_string()))
                .or_else(|| self.log_expiry_error.lock().clone());
            if self
                .leader_handle
                .problems
                .replace_problems(ProblemKind::ArchiveFailing, error.clone())
                && let Some(error) = error
            {
                tracing::error!("{error}");
            }
        }
    }
}
