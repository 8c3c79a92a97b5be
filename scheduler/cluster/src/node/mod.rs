//! The public interface of a running server.

mod forward;
mod health;
mod reversion;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use stagger_bus::{MessageBus, TokenSecret, generate_random_u64};
use stagger_model::{HistoryEvent, HistoryFile, HistoryManifest, HistoryStore, format};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub(crate) use forward::LeaderResponse;

use crate::blobs::{self, BlobDirectory, BlobStore};
use crate::clock::{ServerClock, run_clock_loop};
use crate::data_dir::ServerDataDirectory;
use crate::leader::{self, LeaderHandle};
use crate::peer::PeerClient;
use crate::raft::{
    self, EncodedProposal, LeaderId, LogStore, NetworkFactory, Raft, ReversionGuard, StateMachine,
};
use crate::shared_replica::SharedReplica;
use crate::{
    ArchiveStore, ClusterError, NodeStartupError, ProblemRegistry, ServerId, membership, messages,
    migration, ownership, repair, stream_monitor,
};
use stagger_state::{ApplyResult, ChangeRequest, Proposal, ReplicatedState, UserChange};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const SNAPSHOT_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Called with the events of each entry that this server commits as leader, so each event is observed once.
pub type EventObserver = Box<dyn Fn(&[HistoryEvent]) + Send + Sync>;

pub struct NodeConfig {
    pub id: ServerId,
    /// The addresses of all servers, including this server.
    pub peers: BTreeMap<ServerId, String>,
    pub data_directory: PathBuf,
    pub secret: TokenSecret,
    pub lease_duration: Duration,
    /// Without a sender, the leader discards notifications.
    pub notification_sender: Option<crate::NotificationSender>,
    pub bus: MessageBus,
    pub history: Arc<dyn HistoryStore>,
    pub archive: Option<ArchiveStore>,
    pub observer: EventObserver,
    /// The HTTP client for peer requests. `tls` selects HTTPS.
    pub http: reqwest::Client,
    pub tls: bool,
}

#[derive(Clone)]
pub struct ClusterNode(Arc<ClusterNodeInner>);

pub struct ClusterNodeInner {
    pub(crate) raft: Raft,
    reversion_guard: Arc<ReversionGuard>,
    /// A random value that identifies this process.
    pub(crate) instance_id: u64,
    pub(crate) clock: ServerClock,
    pub(crate) replica: Arc<SharedReplica>,
    pub(crate) applied_index: watch::Receiver<u64>,
    pub(crate) leader_handle: watch::Sender<Option<Arc<LeaderHandle>>>,
    pub(crate) is_launching_enabled: AtomicBool,
    pub(crate) peers: PeerClient,
    pub(crate) bus: MessageBus,
    pub(crate) secret: TokenSecret,
    pub(crate) lease_duration: Duration,
    pub notification_sender: Option<Arc<crate::NotificationSender>>,
    pub(crate) history: Arc<dyn HistoryStore>,
    pub(crate) blobs: BlobStore,
    pub(crate) archive: Option<ArchiveStore>,
    pub(crate) observer: EventObserver,
    pub(crate) data_directory: ServerDataDirectory,
    pub(crate) migration_blocker: parking_lot::Mutex<Option<String>>,
    /// Serializes membership changes.
    pub(crate) membership_lock: tokio::sync::Mutex<()>,
    /// The corrupt files that could not be repaired. The mutex is locked during a repair.
    pub(crate) corrupt_history_files: tokio::sync::Mutex<BTreeSet<HistoryFile>>,
    /// The problems of this server. Every server's `status` lists them, so each description names the server.
    pub problems: Arc<ProblemRegistry>,
    fatal_error: watch::Sender<Option<String>>,
    shutdown_token: CancellationToken,
}

impl Deref for ClusterNode {
    type Target = ClusterNodeInner;

    fn deref(&self) -> &ClusterNodeInner {
        &self.0
    }
}

impl ClusterNode {
    /// Opens the data directory and joins the cluster. Launching is disabled until [`Self::set_launching_enabled`] enables it.
    pub async fn start_server(config: NodeConfig) -> Result<Self, NodeStartupError> {
        let data_directory = ServerDataDirectory::acquire_lock(&config.data_directory)?;
        migration::migrate_data_directory(&data_directory, config.id, &*config.history)?;
        let id = data_directory.load_node_id(config.id)?;
        let (log, recovery) = LogStore::open_directory(&data_directory.get_log_path())
            .map_err(NodeStartupError::map_recovery_error(data_directory.get_log_path()))?;
        if log.has_purged_entries() {
            ServerDataDirectory::require_file(&data_directory.get_snapshot_path())?;
        }
        let state_machine = StateMachine::open_from_snapshot(
            data_directory.get_snapshot_path(),
            config.history.clone(),
        )
        .map_err(NodeStartupError::map_recovery_error(data_directory.get_snapshot_path()))?;
        let (replica, applied_index, snapshot_due) = (
            state_machine.replica.clone(),
            state_machine.applied_index.subscribe(),
            state_machine.snapshot_due.clone(),
        );
        let peers = PeerClient::new(&config, state_machine.get_latest_digest());
        let problems = Arc::<ProblemRegistry>::default();
        let reversion_guard = Arc::new(ReversionGuard::new(problems.clone()));
        if recovery == raft::LogRecovery::LastSyncedRecordLost {
            reversion_guard.report_lost_entries(format!(
                "the Raft log of server {} has lost its last record, which had been synced: check its disk; on a single server, repeat the last change if the table `audit` lacks it",
                config.id
            ));
        }
        let raft = Raft::new(
            id,
            raft::build_config(config.peers.len() > 1),
            NetworkFactory(peers.clone(), reversion_guard.clone()),
            log,
            state_machine,
        )
        .await;
        let raft = raft
            .map_err(std::io::Error::other)
            .map_err(NodeStartupError::map_storage_error(&config.data_directory))?;

        let NodeConfig { secret, lease_duration, bus, history, archive, observer, .. } = config;
        let node = Self(Arc::new(ClusterNodeInner {
            raft,
            reversion_guard,
            instance_id: generate_random_u64(),
            clock: ServerClock::new(data_directory.get_clock_step_path()),
            replica,
            applied_index,
            leader_handle: watch::Sender::new(None),
            is_launching_enabled: AtomicBool::new(false),
            peers,
            bus,
            secret,
            lease_duration,
            notification_sender: config.notification_sender.map(Arc::new),
            history,
            blobs: BlobStore::new(BlobDirectory::new(data_directory.get_path())),
            archive,
            observer,
            data_directory,
            migration_blocker: parking_lot::Mutex::default(),
            membership_lock: tokio::sync::Mutex::default(),
            corrupt_history_files: tokio::sync::Mutex::default(),
            problems,
            fatal_error: watch::Sender::new(None),
            shutdown_token: CancellationToken::new(),
        }));
        node.spawn_task(leader::run_leadership_loop(node.clone()));
        node.spawn_task(node.clone().poll_voters_until_current());
        node.spawn_task(run_clock_loop(node.clone()));
        node.spawn_task(membership::run_membership_loop(node.clone()));
        node.spawn_task(messages::run_message_loops(node.clone()));
        node.spawn_task(ownership::run_probe_response_loop(node.clone()));
        node.spawn_task(stream_monitor::monitor_max_payload(node.clone()));
        node.spawn_task(repair::verify_history(node.clone()));
        node.spawn_task(blobs::run_repair_loop(node.clone()));
        node.spawn_task(blobs::run_verification_loop(node.clone()));
        node.spawn_task(node.clone().run_snapshot_loop(snapshot_due));
        Ok(node)
    }

    /// Spawns `task`. A panic in `task` stops the server, so that the server does not continue partially functional.
    fn spawn_task(&self, task: impl Future<Output = ()> + Send + 'static) {
        let (node, join_handle) = (
            self.clone(),
            tokio::spawn(self.shutdown_token.clone().run_until_cancelled_owned(task)),
        );
        tokio::spawn(async move {
            join_handle.await.map_err(|panic| node.report_fatal_error(panic.to_string()))
        });
    }

    async fn run_snapshot_loop(self, snapshot_due: Arc<Notify>) {
        loop {
            snapshot_due.notified().await;
            // openraft ignores the trigger while it is building the previous snapshot.
            let previous_index = self.get_snapshot_index();
            while self.get_snapshot_index() == previous_index
                && self.raft.trigger().snapshot().await.is_ok()
            {
                let wait = self.raft.wait(Some(SNAPSHOT_POLL_INTERVAL));
                wait.metrics(
                    |metrics| metrics.snapshot.map(|id| id.index) != previous_index,
                    "snapshot",
                )
                .await
                .ok();
            }
        }
    }

    pub(crate) fn get_snapshot_index(&self) -> Option<u64> {
        self.raft.metrics().borrow_watched().snapshot.map(|id| id.index)
    }

    pub fn get_server_id(&self) -> ServerId {
        self.raft.node_id().get_server_id()
    }

    pub fn get_secret(&self) -> &TokenSecret {
        &self.secret
    }

    pub fn get_manifest(&self) -> Arc<HistoryManifest> {
        self.history.get_manifest()
    }

    pub fn set_launching_enabled(&self, is_launching_enabled: bool) {
        self.is_launching_enabled.store(is_launching_enabled, Ordering::Relaxed);
        self.leader_handle.borrow().iter().for_each(|leader_handle| leader_handle.wake_loop());
    }

    /// Calls `read` with the local state. No entry is applied during the call; clone the state to retain it.
    pub fn read_state<T>(&self, read: impl FnOnce(&ReplicatedState) -> T) -> T {
        read(&self.replica.acquire_read_lock().state)
    }

    /// Returns a receiver for the index of the last applied entry.
    pub fn watch_applied_index(&self) -> watch::Receiver<u64> {
        self.applied_index.clone()
    }

    /// Returns `None` unless `proposal` was committed and applied under `leader`.
    pub(crate) async fn commit_proposal(
        &self,
        leader: LeaderId,
        proposal: &Proposal,
    ) -> Option<ApplyResult> {
        let (responder, response) = ProgressResponder::complete_only();
        let payload = EncodedProposal(format::encode_value(proposal).into());
        self.raft.write(payload).with_leader(leader).responder(responder).await.ok()?;
        Some(response.await.ok()?.ok()?.data)
    }

    /// Triggers a history flush and a snapshot on every server, and returns the path of the local snapshot.
    pub async fn write_checkpoint(&self) -> Result<PathBuf, ClusterError> {
        self.wait_for_read_index().await?;
        let previous_index = *self.applied_index.borrow();
        self.submit_change(UserChange {
            idempotency_key: generate_random_u64().into(),
            actor: "stagger".into(),
            request: ChangeRequest::Checkpoint,
        })
        .await?;
        let wait = self.raft.wait(None);
        wait.metrics(
            |metrics| metrics.snapshot.is_some_and(|id| id.index > previous_index),
            "checkpoint",
        )
        .await
        .ok();
        Ok(self.data_directory.get_snapshot_path())
    }

    pub(crate) fn report_fatal_error(&self, reason: String) {
        self.fatal_error.send_replace(Some(reason));
    }

    /// Waits for a fatal error and returns its message.
    pub async fn wait_for_fatal_error(&self) -> String {
        let (mut error_receiver, mut metrics) =
            (self.fatal_error.subscribe(), self.raft.server_metrics());
        let raft_stopped = async {
            while metrics.changed().await.is_ok() {}
            self.raft.is_initialized().await.err().map(|fatal| fatal.to_string())
        };
        tokio::select! {
            Ok(reason) = error_receiver.wait_for(Option::is_some) => reason.clone(),
            reason = raft_stopped => reason,
        }
        .unwrap_or_else(|| "Raft has stopped".into())
    }

    /// Stops the server. A leader first transfers leadership, or writes a checkpoint if it has no peers.
    pub async fn shutdown_server(&self) {
        if self.get_local_leader_id().is_some() {
            if self.has_peers() {
                leader::transfer_leadership(self, None).await.ok();
            } else if let Ok(Ok(_)) = timeout(SHUTDOWN_TIMEOUT, self.write_checkpoint()).await
                && let Some(archive) = &self.archive
                && self.read_state(ReplicatedState::is_stream_owner)
            {
                let copy_result =
                    timeout(SHUTDOWN_TIMEOUT, archive.copy_snapshot_from_node(self)).await;
                if let Err(error) = copy_result
                    .unwrap_or_else(|timeout_error| Err(archive.create_error(timeout_error)))
                {
                    tracing::warn!("{error}");
                }
            }
        }
        self.shutdown_token.cancel();
        self.raft.shutdown().await.ok();
    }
}
