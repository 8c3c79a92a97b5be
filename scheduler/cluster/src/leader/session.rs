//! One leader session: collects inputs, commits the entries that [`LeaderProposer`] proposes, and sends responses.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use stagger_bus::{generate_random_u64, subject};
use stagger_model::format;
use stagger_model::work::WorkerId;
use stagger_state::{
    ApplyResult, ChangeOutcome, CommandError, LaunchBlockReason, LeaderInputs, LeaderProposer,
    MAX_ENTRY_BYTES, ReplicatedState, StateCommand, StreamStatus, UserChange, WorkerSummary,
};
use tokio::sync::{mpsc, oneshot};

use super::publish::run_publish_loop;
use super::{large_inputs, leadership_transfer, notify};
use crate::raft::LeaderId;
use crate::{
    ClusterNode, ProblemRegistry, archive, membership, ownership, stream_monitor, task_logs,
};

/// The capacity of `LeaderHandle::inbox`. Senders block while the channel is full.
const INBOX_CAPACITY: usize = 1_024;

/// Bounds the time that one loop iteration spends on heartbeats.
const MAX_HEARTBEATS_PER_ITERATION: usize = 4_096;

/// An entry takes no further change once its triggers open this many tasks, which takes about 50 ms.
const MAX_TRIGGERED_TASKS_PER_ENTRY: usize = 5_000;

/// Listing the workers' problems visits every session, so it is not repeated for every entry.
const WORKER_PROBLEMS_INTERVAL: Duration = Duration::from_millis(500);

type ResponseSender = oneshot::Sender<Result<ChangeOutcome, CommandError>>;

enum LeaderInput {
    Change(UserChange, ResponseSender),
    /// The sender is signalled or dropped after the command is applied.
    Command(StateCommand, oneshot::Sender<()>),
    ListWorkers(oneshot::Sender<(Vec<WorkerSummary>, Vec<WorkerSummary>)>),
    Wake,
}

/// The handle through which other tasks send requests to the leader loop and read its status.
pub(crate) struct LeaderHandle {
    inbox: mpsc::Sender<LeaderInput>,
    pub(crate) stream_status: Mutex<StreamStatus>,
    pub launch_blocker: Mutex<Option<LaunchBlockReason>>,
    pub worker_count: AtomicUsize,
    /// The problems that end with this leader session.
    pub problems: ProblemRegistry,
}

impl LeaderHandle {
    /// Enqueues `changes` in order. Returns `None` if the leader session ends first, in which case some may have been committed.
    pub async fn submit_changes(
        &self,
        changes: Vec<UserChange>,
    ) -> Option<Vec<Result<ChangeOutcome, CommandError>>> {
        let mut response_receivers = Vec::new();
        for change in changes {
            let (response_sender, response_receiver) = oneshot::channel();
            self.inbox.send(LeaderInput::Change(change, response_sender)).await.ok()?;
            response_receivers.push(response_receiver);
        }
        futures::future::try_join_all(response_receivers).await.ok()
    }

    /// Returns the workers that have a session, and the dead workers.
    pub async fn list_workers(&self) -> Option<(Vec<WorkerSummary>, Vec<WorkerSummary>)> {
        let (response_sender, response_receiver) = oneshot::channel();
        self.inbox.send(LeaderInput::ListWorkers(response_sender)).await.ok()?;
        response_receiver.await.ok()
    }

    /// Returns when `command` is enqueued. The receiver resolves when `command` is applied.
    pub async fn submit_command(&self, command: StateCommand) -> oneshot::Receiver<()> {
        let (applied_sender, applied_receiver) = oneshot::channel();
        self.inbox.send(LeaderInput::Command(command, applied_sender)).await.ok();
        applied_receiver
    }

    pub fn wake_loop(&self) {
        self.inbox.try_send(LeaderInput::Wake).ok();
    }
}

pub(crate) async fn run_leadership_loop(node: ClusterNode) {
    let mut server_metrics = node.raft.server_metrics();
    loop {
        if let Some(leader) = node.get_local_leader_id() {
            let leadership_lost = async {
                while node.get_local_leader_id() == Some(leader)
                    && server_metrics.changed().await.is_ok()
                {}
            };
            tokio::select! {
                () = run_leader_session(&node, leader) => tokio::time::sleep(Duration::from_millis(20)).await,
                () = leadership_lost => {}
            }
            if node.leader_handle.send_replace(None).is_some() && node.has_peers() {
                tracing::info!("no longer the leader");
            }
        } else if server_metrics.changed().await.is_err() {
            return;
        }
    }
}

async fn run_leader_session(node: &ClusterNode, leader: LeaderId) {
    // After an entry of this term is applied, all entries that earlier leaders committed are also applied.
    if node.raft.write_blank().await.is_err() {
        return;
    }
    let (inbox, inputs) = mpsc::channel(INBOX_CAPACITY);
    let leader_handle = Arc::new(LeaderHandle {
        inbox,
        stream_status: Mutex::new(StreamStatus::Unchecked),
        launch_blocker: Mutex::new(None),
        worker_count: AtomicUsize::new(0),
        problems: ProblemRegistry::default(),
    });
    node.leader_handle.send_replace(Some(leader_handle.clone()));
    if node.has_peers() {
        tracing::info!(term = leader.term, "elected leader");
    }

    tokio::spawn(membership::finish_interrupted_change(node.clone()));

    // Each background loop is a separate task, so that publishing a burst of launches does not delay the next entry.
    let mut background_tasks = tokio::task::JoinSet::new();
    background_tasks.spawn(run_publish_loop(node.clone(), leader_handle.clone()));
    background_tasks.spawn(large_inputs::run_item_load_loop(node.clone(), leader_handle.clone()));
    background_tasks.spawn(large_inputs::serve_input_requests(node.clone()));
    background_tasks.spawn(stream_monitor::monitor_stream(node.clone(), leader_handle.clone()));
    let handle = leader_handle.clone();
    if let Some(sender) = node.notification_sender.clone() {
        background_tasks.spawn(
            node.clone().run_task_while(ReplicatedState::can_send_notifications, move |node| {
                notify::run_notification_loop(node, handle.clone(), sender.clone())
            }),
        );
    } else {
        background_tasks.spawn(ownership::discard_notifications(node.clone(), handle));
    }
    background_tasks
        .spawn(leadership_transfer::monitor_leader_health(node.clone(), leader_handle.clone()));
    let handle = leader_handle.clone();
    background_tasks.spawn(
        node.clone().run_task_while(ReplicatedState::is_stream_owner, move |node| {
            archive::run_archive_loop(node, handle.clone())
        }),
    );
    background_tasks.spawn(
        node.clone()
            .run_task_while(ReplicatedState::is_stream_owner, task_logs::run_log_archive_loop),
    );

    let handle = leader_handle.clone();
    background_tasks.spawn(
        node.clone().run_task_while(ReplicatedState::is_stream_owner, move |node| {
            crate::blobs::run_blob_service(node, handle.clone())
        }),
    );

    // A skewed clock must not advance the monotonic clock, which times backoff and rates.
    let trusted_time = node.get_voter_statuses().get_trusted_time();
    let leader_loop = LeaderLoop {
        node,
        leader_handle: &leader_handle,
        leader_id: leader,
        leader: node.read_state(|state| {
            LeaderProposer::new(
                generate_random_u64(),
                node.lease_duration,
                state,
                trusted_time,
                Duration::ZERO,
            )
        }),
        started_at: Instant::now(),
        queued_changes: VecDeque::new(),
    };
    tokio::select! {
        _ = leader_loop.run_proposal_loop(inputs) => {}
        Some(join_result) = background_tasks.join_next() => tracing::error!("a leader background task exited: {join_result:?}"),
    }
}

struct LeaderLoop<'a> {
    node: &'a ClusterNode,
    leader_handle: &'a LeaderHandle,
    leader_id: LeaderId,
    leader: LeaderProposer,
    started_at: Instant,
    /// The changes that wait for an entry. The publisher's commands overtake them.
    queued_changes: VecDeque<(UserChange, ResponseSender)>,
}

/// The commands received since the previous entry, and their response channels.
#[derive(Default)]
struct CommandBatch {
    commands: Vec<StateCommand>,
    bytes: usize,
    triggered_task_count: usize,
    response_senders: Vec<ResponseSender>,
    applied_senders: Vec<oneshot::Sender<()>>,
}

impl CommandBatch {
    fn add_command(&mut self, command: StateCommand) {
        self.bytes += format::get_encoded_size(&command);
        self.commands.push(command);
    }

    fn can_add_command(&self) -> bool {
        self.bytes < MAX_ENTRY_BYTES
            && self.triggered_task_count < MAX_TRIGGERED_TASKS_PER_ENTRY
            && !matches!(self.commands.last(), Some(StateCommand::Change(change)) if change.must_end_entry())
    }
}

impl LeaderLoop<'_> {
    /// Returns when an entry cannot be committed under this leader.
    async fn run_proposal_loop(mut self, mut inputs: mpsc::Receiver<LeaderInput>) -> Option<()> {
        let bus = &self.node.bus;
        let mut heartbeats = bus.subscribe_to_subject(subject::LEADER.into()).await.ok()?;
        let mut has_announced = false;
        let mut sleep_duration = Duration::ZERO;
        let mut worker_problems_due_at = Duration::ZERO;
        loop {
            let mut batch = CommandBatch::default();
            let mut pending_input = None;
            if !sleep_duration.is_zero() {
                tokio::select! {
                    input = inputs.recv() => pending_input = input,
                    ciphertext = heartbeats.next() => self.handle_heartbeat(&ciphertext?),
                    () = tokio::time::sleep(sleep_duration) => {}
                }
            }
            let queued_heartbeats =
                std::iter::from_fn(|| heartbeats.next().now_or_never().flatten());
            queued_heartbeats
                .take(MAX_HEARTBEATS_PER_ITERATION)
                .for_each(|ciphertext| self.handle_heartbeat(&ciphertext));
            let leader_inputs = self.get_leader_inputs();
            while batch.can_add_command()
                && (pending_input.is_some() || self.queued_changes.len() < INBOX_CAPACITY)
                && let Some(input) = pending_input.take().or_else(|| inputs.try_recv().ok())
            {
                self.handle_input(input, &leader_inputs, &mut batch);
            }
            self.add_queued_changes(&leader_inputs, &mut batch);
            if !has_announced && self.can_respond_to_workers(&leader_inputs) {
                bus.publish_message(subject::ANNOUNCE.into(), Bytes::new()).await;
                has_announced = true;
            }
            sleep_duration = self.commit_batch(&leader_inputs, batch).await?;
            if leader_inputs.uptime >= worker_problems_due_at {
                worker_problems_due_at = leader_inputs.uptime + WORKER_PROBLEMS_INTERVAL;
                self.report_worker_problems(leader_inputs.uptime);
            }
            tokio::task::consume_budget().await;
        }
    }

    fn report_worker_problems(&self, uptime: Duration) {
        let dispatcher = &self.leader.dispatcher;
        for (kind, problems) in
            self.node.read_state(|state| dispatcher.list_problems(&state.engine, uptime))
        {
            self.leader_handle.problems.replace_problems(kind, problems);
        }
    }

    fn get_leader_inputs(&self) -> LeaderInputs {
        let voters = self.node.get_voter_statuses();
        let launch_blocker = if let Some(clock_blocker) = voters.find_clock_blocker() {
            Some(clock_blocker)
        } else if !self.node.is_launching_enabled.load(Ordering::Relaxed) {
            Some(LaunchBlockReason::Standby)
        } else {
            self.leader_handle
                .stream_status
                .lock()
                .get_launch_blocker(self.node.bus.get_connection_id())
        };
        let has_bus = self.node.bus.get_connection_id().is_some();
        LeaderInputs {
            now: voters.local_clock.wall,
            log_time: voters.local_clock.log_time,
            uptime: self.started_at.elapsed(),
            is_bus_connected: has_bus,
            is_stream_verified: self.leader_handle.stream_status.lock().is_verified(),
            blocker: launch_blocker,
            common_version: voters.find_common_version(format::VERSION),
        }
    }

    fn handle_heartbeat(&mut self, ciphertext: &[u8]) {
        let problems = &self.leader_handle.problems;
        if let Some((mut heartbeat, team)) = self.node.authenticate_heartbeat(ciphertext, problems)
        {
            heartbeat.work_position.take_if(|signed| {
                self.node.read_state(|state| state.is_behind_position(signed.position))
                    && !ownership::verify_work_position(&self.node.secret, signed)
            });
            self.leader.dispatcher.handle_heartbeat(heartbeat, team, self.started_at.elapsed());
        }
    }

    fn handle_input(
        &mut self,
        input: LeaderInput,
        leader_inputs: &LeaderInputs,
        batch: &mut CommandBatch,
    ) {
        match input {
            LeaderInput::Wake => {}
            LeaderInput::ListWorkers(response_sender) => {
                let (dispatcher, uptime) = (&self.leader.dispatcher, leader_inputs.uptime);
                let lists = (dispatcher.list_workers(uptime), dispatcher.list_dead_workers(uptime));
                response_sender.send(lists).ok();
            }
            LeaderInput::Command(command, applied_sender) => {
                batch.applied_senders.push(applied_sender);
                batch.add_command(command);
            }
            LeaderInput::Change(change, response_sender) => {
                self.queued_changes.push_back((change, response_sender))
            }
        }
    }

    fn add_queued_changes(&mut self, leader_inputs: &LeaderInputs, batch: &mut CommandBatch) {
        let replica = self.node.replica.acquire_read_lock();
        while batch.can_add_command()
            && replica.state.get_pending_edits_time().is_none()
            && let Some((change, response_sender)) = self.queued_changes.pop_front()
        {
            if let Err(error) = leader_inputs.validate_change(&replica.state, &change) {
                response_sender.send(Err(error)).ok();
                continue;
            }
            batch.response_senders.push(response_sender);
            batch.triggered_task_count += change.count_triggered_tasks(&replica.state);
            batch.add_command(StateCommand::Change(change));
        }
    }

    /// Commits `batch`, sends the responses, and returns the sleep duration before the next iteration.
    async fn commit_batch(
        &mut self,
        leader_inputs: &LeaderInputs,
        batch: CommandBatch,
    ) -> Option<Duration> {
        let node = self.node;
        let (proposal, sleep_duration) = {
            let replica = node.replica.acquire_read_lock();
            self.update_status(leader_inputs.get_launch_blocker(&replica.state));
            let proposal = self.leader.propose_entry(&replica, leader_inputs, batch.commands);
            let sleep_duration =
                proposal.is_none().then(|| self.leader.get_sleep_duration(&replica, leader_inputs));
            (proposal, sleep_duration)
        };
        let applied = match proposal {
            Some(proposal) => node.commit_proposal(self.leader_id, &proposal).await?,
            None => ApplyResult::default(),
        };
        if !applied.events.is_empty() {
            (node.observer)(&applied.events);
        }
        for (response_sender, outcome) in batch.response_senders.into_iter().zip(applied.outcomes) {
            response_sender.send(outcome).ok();
        }
        for applied_sender in batch.applied_senders {
            applied_sender.send(()).ok();
        }
        if node.has_recent_quorum() {
            self.respond_to_workers(leader_inputs, &applied.workers_to_notify).await;
        }
        Some(sleep_duration.unwrap_or_default())
    }

    fn can_respond_to_workers(&self, leader_inputs: &LeaderInputs) -> bool {
        let has_peers = self.node.has_peers();
        self.node.read_state(|state| leader_inputs.can_respond_to_workers(state, has_peers))
    }

    async fn respond_to_workers(
        &mut self,
        leader_inputs: &LeaderInputs,
        workers_to_notify: &[WorkerId],
    ) {
        let (node, now) = (self.node, self.started_at.elapsed());
        let responses = self.leader.dispatcher.list_responses(
            &node.replica.acquire_read_lock().state,
            workers_to_notify,
            now,
            |position| ownership::sign_work_position(&node.secret, position),
        );
        if !self.can_respond_to_workers(leader_inputs) {
            return;
        }
        for (worker, response) in responses {
            if let Some((cipher, _)) = node.get_worker_access(worker.token) {
                node.bus
                    .send_encrypted_message(
                        &cipher,
                        subject::build_worker_subject(&worker),
                        &response,
                    )
                    .await;
            }
        }
    }

    fn update_status(&self, launch_blocker: Option<LaunchBlockReason>) {
        self.leader_handle
            .worker_count
            .store(self.leader.dispatcher.count_workers(), Ordering::Relaxed);
        let mut reported_blocker = self.leader_handle.launch_blocker.lock();
        if *reported_blocker != launch_blocker {
            match (&*reported_blocker, &launch_blocker) {
                // Its time advances with each entry.
                (
                    Some(LaunchBlockReason::ClockJumped { .. }),
                    Some(LaunchBlockReason::ClockJumped { .. }),
                ) => {}
                (_, Some(launch_blocker)) if launch_blocker.is_clock_fault() => {
                    tracing::error!("{launch_blocker}")
                }
                (Some(previous_blocker), None) if previous_blocker.is_clock_fault() => {
                    tracing::info!("launching resumed")
                }
                _ => {}
            }
            *reported_blocker = launch_blocker;
        }
    }
}
