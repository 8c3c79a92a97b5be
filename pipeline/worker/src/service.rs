//! Routes messages between the bus, the worker state and the executors.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use stagger_bus::{BusError, MessageBus, MessageCipher, subject};
use stagger_model::WorkerLabels;
use stagger_model::executor::WorkerCapabilities;
use stagger_model::text::format_count;
use stagger_model::work::{HeartbeatResponse, WorkerId, WorkerNameStatus};
use stagger_system::read_boot_clock;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::data_directory::{DataDirectoryError, WorkerDataDirectory};
use crate::executor::{Executor, ExecutorCommand, ExecutorError, ExecutorEvent};
use crate::executors::ExecutorConfig;
use crate::health::HealthMonitor;
use crate::logs::{LogRetention, LogStore};
use crate::open_files::OpenFileLimit;
use crate::state::WorkerState;
use crate::task_directories::RunDirectoryCollector;
use crate::transfers::TransferQueue;

/// How long a worker that is shutting down waits for the leader to accept its remaining reports and logs.
const SHUTDOWN_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

const UNREACHABLE_WARNING_DELAY: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error(transparent)]
    Executor(#[from] ExecutorError),
    #[error(transparent)]
    DataDirectory(#[from] DataDirectoryError),
    #[error(
        "another process has the id of worker {0}, as after a running virtual machine is cloned: \
         this process has stopped its tasks and stored a new name, so restart it"
    )]
    DuplicateProcess(String),
}

#[derive(Clone, Default)]
pub struct ShutdownSignals {
    /// Stop leasing attempts, and exit when the running attempts have finished.
    pub drain: CancellationToken,
    /// Kill the running attempts, and exit.
    pub force: CancellationToken,
}

pub struct Worker {
    pub data_directory: WorkerDataDirectory,
    pub bus: MessageBus,
    pub key: MessageCipher,
    pub slots: u32,
    pub labels: WorkerLabels,
    pub executors: ExecutorConfig,
}

impl Worker {
    pub async fn run_worker_until_shutdown(
        self,
        shutdown: ShutdownSignals,
    ) -> Result<(), WorkerError> {
        let Self { mut data_directory, bus, key, slots, labels, executors } = self;
        let slots = limit_slots(slots, &executors);
        let mut checked_directories = vec![data_directory.path.clone()];
        checked_directories.extend(executors.runs_processes.then(std::env::temp_dir));
        let start_future = executors.start_executors(&data_directory.path);
        let Some(executor) = shutdown.drain.run_until_cancelled(start_future).await else {
            return Ok(());
        };
        let logs = LogStore::from_data_directory(&data_directory.path);
        let mut service = WorkerService {
            executor: executor?,
            run_directories: RunDirectoryCollector::new(&data_directory.path),
            transfers: TransferQueue::new(bus.clone(), key.clone(), &data_directory.path),
            health: HealthMonitor::spawn_monitor(checked_directories),
            retention: LogRetention::spawn_cleanup_loop(logs.clone(), data_directory.max_log_bytes),
            logs,
            bus,
            key,
            slots,
            labels,
            shutdown,
        };
        loop {
            let result = service.run_session(&data_directory).await;
            let previous_name = data_directory.name.clone();
            match result {
                Ok(SessionEnd::Shutdown) => return Ok(()),
                Ok(SessionEnd::DuplicateName) => {
                    data_directory.replace_identity()?;
                    tracing::warn!(
                        "another worker has the name {previous_name}, because a data directory was copied: this worker is now {}",
                        data_directory.name
                    );
                }
                Ok(SessionEnd::DuplicateProcess) => {
                    service.executor.kill_attempts().await;
                    service.logs.skip_archiving_of_finished_logs();
                    data_directory.replace_identity()?;
                    return Err(WorkerError::DuplicateProcess(previous_name));
                }
                Err(error) => {
                    service.executor.kill_attempts().await;
                    return Err(error);
                }
            }
        }
    }
}

/// Returns `slots`, or fewer if the hard limit on open files does not allow that many attempts.
fn limit_slots(slots: u32, executors: &ExecutorConfig) -> u32 {
    let Ok(limit) = OpenFileLimit::read_limit() else { return slots };
    let max_slots = limit.get_max_slots(executors.get_descriptors_per_attempt());
    if max_slots < slots {
        tracing::warn!(
            "the worker uses {max_slots} of its {slots} slots, because the hard limit on open files is {}: raise that limit",
            limit.hard_limit
        );
    }
    slots.min(max_slots)
}

/// The parts of a running worker that outlive a change of its name.
struct WorkerService<E> {
    executor: E,
    run_directories: RunDirectoryCollector,
    transfers: TransferQueue,
    health: HealthMonitor,
    retention: LogRetention,
    logs: LogStore,
    bus: MessageBus,
    key: MessageCipher,
    slots: u32,
    labels: WorkerLabels,
    shutdown: ShutdownSignals,
}

enum SessionEnd {
    Shutdown,
    /// An earlier worker has the same name, and this worker has drained.
    DuplicateName,
    /// Another process has the same name and boot, and therefore copies of the running attempts.
    DuplicateProcess,
}

impl<E: Executor> WorkerService<E> {
    /// Leases and runs attempts under the identity in `data_directory`.
    async fn run_session(
        &mut self,
        data_directory: &WorkerDataDirectory,
    ) -> Result<SessionEnd, WorkerError> {
        let id = WorkerId {
            name: data_directory.name.as_str().into(),
            boot: data_directory.boot,
            token: self.key.get_token_id(),
        };
        let mut capabilities = WorkerCapabilities::NO_EXECUTORS;
        self.executor.add_capabilities(&mut capabilities);

        let inbox = subject::build_worker_subject(&id);
        let mut responses = self.bus.subscribe_to_subject(inbox.clone()).await?;
        let mut announcements = self.bus.subscribe_to_subject(subject::ANNOUNCE.into()).await?;
        let mut state = WorkerState::new(
            id.clone(),
            data_directory.previous_boot,
            self.labels.clone(),
            capabilities,
            self.slots,
        );
        state.set_health_error(self.health.check_health().await);
        let mut leader_monitor =
            LeaderContactMonitor { last_contact_at: read_boot_clock(), has_warned: false };
        let mut log_tasks = None;
        let (mut was_name_unique, mut is_name_duplicate) = (false, false);
        let (mut is_draining, mut is_forced) = (false, false);
        let shutdown = self.shutdown.clone();
        let force_timeout = shutdown.force.cancelled().then(|()| sleep(SHUTDOWN_FLUSH_TIMEOUT));
        tokio::pin!(force_timeout);

        while !state.is_drained() {
            // Log requests are addressed by name, and the first response is used, so only the name's owner may respond.
            let name_status = state.get_name_status();
            was_name_unique |= name_status == Some(WorkerNameStatus::Unique);
            let is_name_owner = name_status
                .map_or(!data_directory.may_be_copy, |status| status == WorkerNameStatus::Unique);
            if is_name_owner != log_tasks.is_some() {
                log_tasks = is_name_owner.then(|| self.spawn_log_tasks(&id));
            }

            let now = read_boot_clock();
            if state.get_next_heartbeat_time() <= now {
                leader_monitor.record_reachability(state.is_leader_reachable(now), now);
                self.send_heartbeat(&mut state, now).await;
            }
            let until_heartbeat = state.get_next_heartbeat_time().saturating_sub(now);
            tokio::select! {
                Some(encrypted_message) = responses.next() => {
                    let Some(response) = self.key.decrypt_message(&inbox, &encrypted_message) else { continue };
                    self.release_unleased_attempts(&mut state, &response);
                    if let HeartbeatResponse::Reply(reply) = &response {
                        self.run_directories.handle_reply(reply);
                    }
                    let mut commands = state.handle_heartbeat_response(response, read_boot_clock());
                    if state.has_duplicate_process() {
                        return Ok(SessionEnd::DuplicateProcess);
                    }
                    if state.get_name_status() == Some(WorkerNameStatus::Duplicate) && !is_name_duplicate {
                        is_name_duplicate = true;
                        commands.extend(state.begin_drain());
                    }
                    self.execute_commands(&mut state, commands).await;
                }
                events = self.executor.receive_events() => {
                    let mut events = events?;
                    self.transfers.intercept_events(&mut events);
                    self.handle_executor_events(&mut state, events).await;
                }
                report = self.transfers.receive_report() => match report {
                    Some(report) => self.handle_executor_events(&mut state, vec![ExecutorEvent::Finished(report)]).await,
                    None => state.request_heartbeat(),
                },
                health_error = self.health.receive_health_error() => state.set_health_error(health_error),
                Some(_) = announcements.next() => state.request_heartbeat(),
                () = sleep(until_heartbeat) => {}
                () = shutdown.drain.cancelled(), if !is_draining => {
                    is_draining = true;
                    let commands = state.begin_drain();
                    self.execute_commands(&mut state, commands).await;
                    if state.count_running_attempts() > 0 {
                        let running_tasks = format_count(state.count_running_attempts(), "task");
                        tracing::info!("waiting for {running_tasks} to finish; signal again to kill them");
                    }
                }
                () = shutdown.force.cancelled(), if !is_forced => {
                    is_forced = true;
                    let commands = state.force_drain();
                    self.execute_commands(&mut state, commands).await;
                }
                () = &mut force_timeout => return Ok(SessionEnd::Shutdown),
            }
        }

        let final_flush = async {
            if state.is_leader_reachable(read_boot_clock())
                && log_tasks.is_some()
                && !is_name_duplicate
            {
                self.logs.archive_finished_logs(&self.bus, &self.key, &id.name).await;
            }
            self.send_heartbeat(&mut state, read_boot_clock()).await;
            self.bus.flush_messages().await;
            self.executor.wait_for_cleanup().await;
        };
        timeout(SHUTDOWN_FLUSH_TIMEOUT, final_flush).await.ok();
        if is_name_duplicate && !was_name_unique {
            self.logs.skip_archiving_of_finished_logs();
        }
        Ok(if is_draining || is_forced { SessionEnd::Shutdown } else { SessionEnd::DuplicateName })
    }

    async fn execute_commands(
        &mut self,
        state: &mut WorkerState,
        mut commands: Vec<ExecutorCommand>,
    ) {
        for id in self.transfers.intercept_commands(&mut commands) {
            state.remove_attempt(id);
        }
        self.executor.execute_commands(&commands).await;
    }

    /// Prevents the start of an attempt whose lease expired while it waited for its inputs.
    fn release_unleased_attempts(&mut self, state: &mut WorkerState, response: &HeartbeatResponse) {
        let HeartbeatResponse::Reply(reply) = response else { return };
        for &id in &reply.unleased_attempts {
            if self.transfers.release_attempt(id) {
                state.remove_attempt(id);
            }
        }
    }

    /// The tasks serve and archive logs until the set is dropped.
    fn spawn_log_tasks(&self, id: &WorkerId) -> JoinSet<()> {
        let (Self { logs, bus, key, .. }, name) = (self, &id.name);
        let mut tasks = JoinSet::new();
        tasks.spawn(logs.clone().serve_requests(bus.clone(), key.clone(), name.clone()).map(drop));
        tasks.spawn(logs.clone().run_archive_loop(bus.clone(), key.clone(), name.clone()));
        tasks
    }

    async fn send_heartbeat(&mut self, state: &mut WorkerState, now: Duration) {
        state.set_max_message_bytes(self.bus.get_max_message_bytes());
        let mut heartbeat = state.build_heartbeat(now);
        heartbeat.run_directories = self.run_directories.take_heartbeat_batch(now);
        self.bus.send_encrypted_message(&self.key, subject::LEADER.into(), &heartbeat).await;
    }

    async fn handle_executor_events(
        &mut self,
        state: &mut WorkerState,
        events: Vec<ExecutorEvent>,
    ) {
        let mut needs_health_check = false;
        for event in &events {
            if let ExecutorEvent::Finished(report) = event {
                self.retention.record_finished_log(report.log_bytes.unwrap_or_default());
                // A failure to write the log is reported in `cause`.
                needs_health_check |=
                    state.is_process_start_failure(report) || report.cause.is_some();
            }
        }
        // An unhealthy worker fails attempts so quickly that it would take a whole queue before the next periodic check.
        if needs_health_check {
            state.set_health_error(self.health.check_health().await);
        }
        events.into_iter().for_each(|event| state.handle_executor_event(event));
    }
}

/// Logs a message when the leader becomes unreachable, and when it is reachable again.
struct LeaderContactMonitor {
    last_contact_at: Duration,
    has_warned: bool,
}

impl LeaderContactMonitor {
    fn record_reachability(&mut self, is_leader_reachable: bool, now: Duration) {
        if is_leader_reachable {
            self.last_contact_at = now;
            if std::mem::take(&mut self.has_warned) {
                tracing::info!("the leader is reachable again");
            }
        } else if now - self.last_contact_at > UNREACHABLE_WARNING_DELAY
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(
                "no heartbeat response from a leader: check that the servers are running, use the \
                 same NATS cluster, accept this worker's token, and are newer than version 0.1.0 (last contact {}s ago)",
                (now - self.last_contact_at).as_secs()
            );
        }
    }
}
