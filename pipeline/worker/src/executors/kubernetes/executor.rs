//! Runs one reconciler for each attempt, and deletes the Jobs of finished attempts.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use stagger_model::executor::{KubernetesAccess, ResourceId, WorkerCapabilities};
use stagger_model::kubernetes::ServiceAccount;
use stagger_model::work::{
    AttemptAssignment, AttemptId, AttemptReport, CleanupCandidate, ExitStatus,
};
use stagger_system::get_current_time;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Interval, interval};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::api::{self, KubernetesError, NamespaceClient};
use super::manifest;
use super::reconciler::{DesiredState, JobReconciler};
use crate::executor::{
    Executor, ExecutorCommand, ExecutorError, ExecutorEvent, MAX_EVENTS_PER_READ,
};
use crate::logs::LogStore;
use crate::open_files::OpenFileLimit;

/// The interval between scans for Jobs that a lost worker did not delete.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(10);

/// The namespace and name of a Job.
type NamespacedJobName = (Arc<NamespaceClient>, String);

struct ReconcilerHandle {
    desired_state: watch::Sender<DesiredState>,
    cleanup_candidate: CleanupCandidate,
    /// The address of the Job, or `None` if the worker is not allowed to use the task's service account.
    address: Option<NamespacedJobName>,
    _task: Option<AbortOnDropHandle<()>>,
}

pub(crate) struct KubernetesExecutor {
    allowed_accounts: Vec<ServiceAccount>,
    namespaces: BTreeMap<Arc<str>, Arc<NamespaceClient>>,
    logs: LogStore,
    lease_ends_at: watch::Sender<Duration>,
    reconcilers: BTreeMap<AttemptId, ReconcilerHandle>,
    /// The Jobs to delete if the leader confirms that their attempts are finished.
    cleanup_candidates: BTreeMap<CleanupCandidate, BTreeMap<ResourceId, NamespacedJobName>>,
    event_receiver: mpsc::UnboundedReceiver<ExecutorEvent>,
    event_sender: mpsc::UnboundedSender<ExecutorEvent>,
    cleanup_timer: Interval,
    deletions: TaskTracker,
    _watches: JoinSet<()>,
}

impl KubernetesExecutor {
    /// Connects to Kubernetes unless `accounts` is empty. Retries while the API server is unavailable.
    pub async fn start_watches(
        accounts: Vec<ServiceAccount>,
        data_directory: &Path,
    ) -> Result<Self, KubernetesError> {
        let (mut watches, (event_sender, event_receiver)) =
            (JoinSet::new(), mpsc::unbounded_channel());
        if !accounts.is_empty()
            && let Ok(limit) = OpenFileLimit::read_limit()
        {
            limit.raise_soft_limit();
        }
        let namespaces = api::connect_namespaces(&accounts, &mut watches).await?;
        Ok(Self {
            allowed_accounts: accounts,
            namespaces,
            logs: LogStore::from_data_directory(data_directory),
            lease_ends_at: watch::Sender::default(),
            reconcilers: BTreeMap::new(),
            cleanup_candidates: BTreeMap::new(),
            event_receiver,
            event_sender,
            cleanup_timer: interval(CLEANUP_INTERVAL),
            deletions: TaskTracker::new(),
            _watches: watches,
        })
    }

    fn update_desired_state(&self, id: AttemptId, update: impl FnOnce(&mut DesiredState)) {
        if let Some(handle) = self.reconcilers.get(&id) {
            handle.desired_state.send_if_modified(|desired_state| {
                let previous_state = desired_state.clone();
                update(desired_state);
                *desired_state != previous_state
            });
        }
    }

    fn start_reconciler(&mut self, assignment: AttemptAssignment) {
        let (id, cleanup_candidate) =
            (assignment.id, (assignment.cluster_epoch, assignment.id.key));
        let claim = assignment.executor_status.claim.clone();
        let desired_state = watch::Sender::new(DesiredState { claim, is_cancelled: false });
        // The leader assigns only allowed accounts, but the worker enforces the restriction independently.
        let account = assignment.process.executor.as_kubernetes().map(|task| &task.account);
        let account_name =
            account.map_or_default(|account| format!("{}/{}", account.namespace, account.name));
        let allowed_account = account.filter(|account| {
            self.allowed_accounts.iter().any(|allowed| allowed.covers_account(account))
        });
        let address = allowed_account.map(|account| {
            (self.namespaces[&account.namespace].clone(), manifest::build_job_name(&assignment))
        });
        let task = address.clone().map(|(namespace, name)| {
            let reconciler = JobReconciler {
                snapshot: namespace.cache.subscribe_to_job(&name),
                desired_state: desired_state.subscribe(),
                lease_ends_at: self.lease_ends_at.subscribe(),
                event_sender: self.event_sender.clone(),
                logs: self.logs.clone(),
                status: assignment.executor_status.clone(),
                assignment,
                namespace,
                name,
            };
            AbortOnDropHandle::new(tokio::spawn(reconciler.run_reconcile_loop()))
        });
        if task.is_none() {
            let exit = ExitStatus::StartFailed(format!(
                "the worker is not allowed to use the task's service account {account_name}"
            ));
            let report = AttemptReport::new(id, get_current_time(), exit);
            self.event_sender.send(ExecutorEvent::Finished(report.into())).ok();
        }
        self.reconcilers.insert(
            id,
            ReconcilerHandle { desired_state, cleanup_candidate, address, _task: task },
        );
    }

    /// Removes the reconcilers that have finished, and requests the cleanup of their Jobs.
    fn handle_reconciler_events(
        &mut self,
        received_events: Vec<ExecutorEvent>,
    ) -> Vec<ExecutorEvent> {
        let mut events = Vec::new();
        for event in received_events {
            if let ExecutorEvent::Finished(report) = &event {
                // The report of an abandoned attempt is discarded.
                let Some(handle) = self.reconcilers.remove(&report.id) else { continue };
                if let Some((uid, address)) = report.resource_id.clone().zip(handle.address) {
                    let jobs = self.cleanup_candidates.entry(handle.cleanup_candidate).or_default();
                    jobs.insert(uid, address);
                    events.push(ExecutorEvent::CleanupRequested(handle.cleanup_candidate));
                }
            }
            events.push(event);
        }
        events
    }

    fn collect_cleanup_candidates(&mut self) -> Vec<ExecutorEvent> {
        let mut events = Vec::new();
        for namespace in self.namespaces.values() {
            for (name, job) in namespace.cache.collect_unsubscribed_jobs() {
                let jobs = self.cleanup_candidates.entry(job.attempt).or_default();
                jobs.insert(job.uid, (namespace.clone(), name));
                events.push(ExecutorEvent::CleanupRequested(job.attempt));
            }
        }
        events
    }

    fn resolve_cleanup(&mut self, candidate: &CleanupCandidate, is_finished: bool) {
        let jobs = self.cleanup_candidates.remove(candidate).filter(|_| is_finished);
        for (uid, (namespace, name)) in jobs.into_iter().flatten() {
            // If the deletion fails, the next cleanup scan finds the Job again.
            self.deletions.spawn(async move { namespace.delete_job(&name, &uid).await });
        }
    }
}

impl Executor for KubernetesExecutor {
    fn add_capabilities(&self, capabilities: &mut WorkerCapabilities) {
        for account in &self.allowed_accounts {
            let namespace_uid = self.namespaces[&account.namespace].uid.clone();
            capabilities
                .accounts
                .push(KubernetesAccess { account: account.clone(), namespace_uid });
        }
    }

    async fn execute_commands(&mut self, commands: &[ExecutorCommand]) {
        let mut renewed_lease = None;
        for command in commands {
            match command {
                ExecutorCommand::RenewLease(lease) => renewed_lease = Some(lease),
                ExecutorCommand::Start(assignment) => {
                    if assignment.process.executor.as_kubernetes().is_some() {
                        self.start_reconciler(assignment.clone());
                    }
                }
                ExecutorCommand::Stop(id, _) => {
                    self.update_desired_state(*id, |state| state.is_cancelled = true);
                }
                ExecutorCommand::ConfirmClaim(id, claim) => {
                    self.update_desired_state(*id, |state| state.claim = Some(claim.clone()));
                }
                ExecutorCommand::Abandon(id) => drop(self.reconcilers.remove(id)),
                ExecutorCommand::ResolveCleanup { candidate, is_finished } => {
                    self.resolve_cleanup(candidate, *is_finished);
                }
            }
        }
        // `renewed_lease` is applied after `commands`, so that it does not wake the reconciler of a Job that this batch abandons.
        if let Some(lease) = renewed_lease
            && !self.namespaces.is_empty()
        {
            self.lease_ends_at.send_replace(lease.ends_at);
        }
    }

    async fn receive_events(&mut self) -> Result<Vec<ExecutorEvent>, ExecutorError> {
        let mut events = Vec::new();
        Ok(tokio::select! {
            _ = self.event_receiver.recv_many(&mut events, MAX_EVENTS_PER_READ) => self.handle_reconciler_events(events),
            _ = self.cleanup_timer.tick(), if !self.namespaces.is_empty() => self.collect_cleanup_candidates(),
        })
    }

    async fn wait_for_cleanup(&mut self) {
        self.deletions.close();
        self.deletions.wait().await;
    }
}
