//! Applies committed entries to the replica and to history, and takes and installs snapshots.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use stagger_model::{HistoryStore, OpenRowSource, format};
use stagger_state::{ApplyResult, Proposal, Replica, StateDigest};
use stagger_system::create_file_atomically;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;

use super::{EncodedProposal, LogPosition, RaftTypes, SnapshotHeader, StateMachineSnapshot};
use crate::data_dir::read_file_if_exists;
use crate::shared_replica::SharedReplica;

/// Applying an entry below this size is faster than dispatching it to a blocking thread.
const MAX_INLINE_BYTES: usize = 2 * 1024;

/// The digest of the snapshot file.
pub(crate) type LatestDigest = Arc<Mutex<Option<StateDigest>>>;

pub(crate) struct StateMachine {
    pub replica: Arc<SharedReplica>,
    /// The index of the last entry applied.
    pub applied_index: watch::Sender<u64>,
    /// Notified when the state requests a snapshot.
    pub snapshot_due: Arc<Notify>,
    store: SnapshotStore,
    /// The current log position. The header's manifest and blobs are set when a snapshot is written.
    header: SnapshotHeader,
    pending_snapshot: Option<StateMachineSnapshot>,
    /// The timetable revision at which the jobs were last written to history.
    written_jobs_revision: Option<u64>,
}

#[derive(Clone)]
struct SnapshotStore {
    path: PathBuf,
    history: Arc<dyn HistoryStore>,
    /// The last position in the snapshot file. Prevents a slow build from overwriting a newer snapshot from the leader.
    written_position: Arc<Mutex<Option<LogPosition>>>,
    digest: LatestDigest,
}

impl SnapshotStore {
    fn write_snapshot(
        &self,
        header: &SnapshotHeader,
        write_contents: impl FnOnce(&File) -> io::Result<StateDigest>,
    ) -> io::Result<()> {
        let mut written_position = self.written_position.lock();
        if *written_position <= header.last_position {
            let digest = create_file_atomically(&self.path, write_contents)?;
            (*written_position, *self.digest.lock()) = (header.last_position, Some(digest));
            self.history.mark_snapshot_saved(header.flush_point);
        }
        Ok(())
    }
}

impl StateMachine {
    pub fn open_from_snapshot(path: PathBuf, history: Arc<dyn HistoryStore>) -> io::Result<Self> {
        let stored_snapshot = read_file_if_exists(&path)?
            .map(|bytes| StateMachineSnapshot::from_bytes(&bytes))
            .transpose()?;
        let mut state_machine = Self {
            replica: Arc::default(),
            applied_index: watch::Sender::new(0),
            snapshot_due: Arc::default(),
            store: SnapshotStore {
                path,
                history,
                written_position: Arc::default(),
                digest: Arc::default(),
            },
            header: SnapshotHeader::default(),
            pending_snapshot: None,
            written_jobs_revision: None,
        };
        if let Some((StateMachineSnapshot { header, state }, digest)) = stored_snapshot {
            *state_machine.store.digest.lock() = Some(digest);
            state_machine.install_replica(header, Replica::new(state))?;
        }
        Ok(state_machine)
    }

    pub fn get_latest_digest(&self) -> LatestDigest {
        self.store.digest.clone()
    }

    fn install_replica(&mut self, mut header: SnapshotHeader, replica: Replica) -> io::Result<()> {
        let mut current_replica = self.replica.acquire_write_lock();
        self.store
            .history
            .reset_to_manifest(header.flush_point, std::mem::take(&mut header.history))?;
        header.blobs = Vec::new();
        *current_replica = replica;
        self.applied_index.send_replace(header.last_position.map_or(0, |position| position.index));
        (self.header, self.pending_snapshot, self.written_jobs_revision) = (header, None, None);
        Ok(())
    }

    async fn apply_payload(
        &mut self,
        EncodedProposal(bytes): EncodedProposal,
    ) -> io::Result<ApplyResult> {
        let (replica, history) = (self.replica.clone(), self.store.history.clone());
        let proposal: Proposal = format::decode_value(&bytes)?;
        let is_inline = bytes.len() <= MAX_INLINE_BYTES
            && !proposal.can_affect_many_jobs()
            && replica.acquire_read_lock().state.get_pending_edits_time().is_none();
        // One lock covers the updates of `replica` and `history`, so a query finds each row in exactly one of them.
        let apply = move || {
            let mut replica = replica.acquire_write_lock();
            let previous_version = replica.state.cluster_version;
            let applied = replica.apply_proposal(proposal, bytes.len());
            if replica.state.cluster_version != previous_version {
                let version = replica.state.cluster_version.0;
                format::validate_version(version).map_err(format::DecodeError::from)?;
                tracing::info!(
                    "the cluster version is now {version}, so older releases cannot use this data directory"
                );
            }
            history.record_events(&applied.events).map(|()| applied)
        };
        let applied = if is_inline { apply()? } else { spawn_blocking(apply).await?? };

        if let Some(checkpoint) = applied.checkpoint {
            let state = self.replica.acquire_read_lock().state.clone();
            let revision = Some(state.timetable.get_revision());
            let jobs_changed =
                std::mem::replace(&mut self.written_jobs_revision, revision) != revision;
            self.store.history.start_flush(
                checkpoint.flush_point,
                jobs_changed.then(|| Arc::new(state.clone()) as Arc<dyn OpenRowSource>),
            );
            self.header.flush_point = checkpoint.flush_point;
            if checkpoint.includes_snapshot {
                self.pending_snapshot = Some(self.capture_snapshot());
                self.snapshot_due.notify_one();
            }
        }
        Ok(applied)
    }

    fn capture_snapshot(&self) -> StateMachineSnapshot {
        let state = self.replica.acquire_read_lock().state.clone();
        StateMachineSnapshot {
            header: SnapshotHeader {
                cluster_created_at: state.first_entry_at,
                ..self.header.clone()
            },
            state,
        }
    }
}

pub(crate) struct SnapshotBuilder {
    snapshot: Option<StateMachineSnapshot>,
    store: SnapshotStore,
}

impl RaftSnapshotBuilder<RaftTypes> for SnapshotBuilder {
    type SnapshotData = File;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<RaftTypes, File>> {
        let mut snapshot = self
            .snapshot
            .take()
            .ok_or_else(|| io::Error::other("build_snapshot was called twice on one builder: expected one call per snapshot builder"))?;
        let store = self.store.clone();
        let build = move || {
            // Entries before a snapshot are purged from the log, so history must be on disk first.
            snapshot.header.history =
                Arc::unwrap_or_clone(store.history.wait_for_manifest(snapshot.header.flush_point)?);
            snapshot.header.blobs = snapshot.state.blobs.iter_stored_keys().collect();
            store.write_snapshot(&snapshot.header, |file| snapshot.write_snapshot_to_file(file))?;
            // openraft uses only the metadata, and calls `get_current_snapshot` for the contents.
            Ok(openraft::Snapshot {
                meta: snapshot.header.build_metadata(),
                snapshot: File::open(&store.path)?,
            })
        };
        crate::run_background_task(build).await?
    }
}

impl RaftStateMachine<RaftTypes> for StateMachine {
    type SnapshotData = File;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<RaftTypes>>, StoredMembershipOf<RaftTypes>)> {
        let metadata = self.header.build_metadata();
        Ok((metadata.last_log_id, metadata.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<RaftTypes>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.header.last_position = Some(entry.log_id.into());
            let applied = match entry.payload {
                EntryPayload::Blank => ApplyResult::default(),
                EntryPayload::Normal(payload) => self.apply_payload(payload).await?,
                EntryPayload::Membership(membership) => {
                    self.header.membership_position = self.header.last_position;
                    self.header.membership = membership.into();
                    ApplyResult::default()
                }
            };
            self.applied_index.send_replace(entry.log_id.index);
            if let Some(responder) = responder {
                responder.send(applied);
            }
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    /// openraft sets `force` only to rebuild a missing snapshot whose log entries were purged.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        if force {
            return Some(self.get_snapshot_builder().await);
        }
        Some(SnapshotBuilder {
            snapshot: Some(self.pending_snapshot.take()?),
            store: self.store.clone(),
        })
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { snapshot: Some(self.capture_snapshot()), store: self.store.clone() }
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<RaftTypes>,
        mut file: File,
    ) -> io::Result<()> {
        let store = self.store.clone();
        let load = move || -> io::Result<_> {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            let (StateMachineSnapshot { header, state }, digest) =
                StateMachineSnapshot::from_bytes(&bytes)?;
            store.write_snapshot(&header, |mut file| file.write_all(&bytes).map(|()| digest))?;
            drop(bytes);
            Ok((header, Replica::new(state)))
        };
        let (header, replica) = spawn_blocking(load).await??;
        self.install_replica(header, replica)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<RaftTypes, File>>> {
        let path = self.store.path.clone();
        let read = move || match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            open_result => Ok(Some(SnapshotHeader::open_raft_snapshot(open_result?)?.1)),
        };
        spawn_blocking(read).await?
    }
}
