//! Reconciles the Job of one attempt until it finishes, starting from any state.

use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::OptionFuture;
use stagger_model::executor::{ExecutorStatus, ResourceClaim};
use stagger_model::kubernetes::KubernetesSpec;
use stagger_model::work::{AttemptAssignment, AttemptReport, AttemptStep, ExitStatus, StopReason};
use stagger_system::{get_current_time, read_boot_clock};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::api::{KubernetesApiError, NamespaceClient, sleep_with_backoff};
use super::control_state::HaltReason;
use super::observed::{PendingKind, PendingReason};
use super::planner::{self, JobAction, JobOutcome};
use super::pod_log::PodLogHandle;
use super::start_timer::StartTimeoutTracker;
use super::watch_cache::JobSnapshot;
use super::{manifest, pod_security};
use crate::executor::ExecutorEvent;
use crate::logs::{ClosedLog, LogStore};
use crate::task_output::parse_task_output;

/// The leader's decisions about the attempt.
#[derive(Clone, PartialEq)]
pub(super) struct DesiredState {
    pub claim: Option<ResourceClaim>,
    pub is_cancelled: bool,
}

pub(super) struct JobReconciler {
    pub assignment: AttemptAssignment,
    pub namespace: Arc<NamespaceClient>,
    pub name: String,
    pub snapshot: watch::Receiver<JobSnapshot>,
    pub desired_state: watch::Receiver<DesiredState>,
    pub lease_ends_at: watch::Receiver<Duration>,
    pub event_sender: mpsc::UnboundedSender<ExecutorEvent>,
    pub logs: LogStore,
    /// The status most recently reported to the leader.
    pub status: ExecutorStatus,
}

/// The result of one reconciliation pass.
enum ReconcileResult {
    Wait(Option<PendingReason>),
    /// Reconcile again after a backoff delay, even if the snapshot does not change.
    Retry(Option<PendingReason>),
    Finished(JobOutcome),
}

impl JobReconciler {
    pub async fn run_reconcile_loop(mut self) {
        let process = self.assignment.process.clone();
        let start_timeout = process.executor.as_kubernetes().map(|task| task.start_timeout);
        let mut start_timer = StartTimeoutTracker::new(
            start_timeout.unwrap_or_default(),
            process.timeouts.attempt,
            read_boot_clock(),
        );
        let (mut log, mut failure_count) = (None, 0);
        let mut outcome = loop {
            // Pause while the lease is expired: another worker may own the attempt, or an operator may be resolving it.
            self.lease_ends_at.wait_for(|&ends_at| ends_at > read_boot_clock()).await.ok();
            let DesiredState { claim, is_cancelled } =
                self.desired_state.borrow_and_update().clone();
            let (mut snapshot, now) =
                (self.snapshot.borrow_and_update().clone(), read_boot_clock());
            let node_timeout_delay = snapshot.expire_pods_on_lost_nodes(get_current_time());
            if snapshot.job.state.as_ref().is_some_and(|job| job.control_state.released) {
                start_timer.record_release();
            }
            let halt =
                is_cancelled.then_some(HaltReason::Cancelled).or(start_timer.get_halt_reason(now));

            let result = match claim {
                None => self.create_or_claim_job(&snapshot, halt).await,
                Some(claim) => {
                    self.status.claim = Some(claim.clone());
                    log = log.or_else(|| self.open_log(&snapshot));
                    self.reconcile_claimed_job(&claim, snapshot, halt).await
                }
            };
            let pending_reason;
            (pending_reason, failure_count) = match result {
                ReconcileResult::Finished(outcome) => break outcome,
                ReconcileResult::Wait(pending_reason) => (pending_reason, 0),
                ReconcileResult::Retry(pending_reason) => (pending_reason, failure_count + 1),
            };
            start_timer.record_pending_reason(pending_reason.as_ref(), now);
            self.report_status(ExecutorStatus {
                pending_reason: pending_reason.map(|pending_reason| pending_reason.reason.into()),
                is_unschedulable: start_timer
                    .has_exceeded_start_timeout(PendingKind::Unschedulable, now),
                ..self.status.clone()
            });
            let wakeup_delay = start_timer
                .get_time_until_deadline(now)
                .into_iter()
                .chain(node_timeout_delay)
                .min();
            tokio::select! {
                Ok(()) = self.snapshot.changed() => {}
                Ok(()) = self.desired_state.changed() => {}
                () = sleep_with_backoff(failure_count), if failure_count > 0 => {}
                () = sleep(wakeup_delay.unwrap_or_default()), if wakeup_delay.is_some() => {}
                else => return,
            }
        };
        if outcome.stop_reason == Some(StopReason::Timeout)
            && matches!(outcome.termination.exit, ExitStatus::StartFailed(_))
        {
            outcome.termination.cause = Some(
                start_timer
                    .last_pending_reason
                    .map_or("the pod never started".into(), |pending_reason| pending_reason.reason),
            );
        }
        let log = log.or_else(|| self.open_log(&self.snapshot.borrow()));
        let log = OptionFuture::from(log.map(PodLogHandle::finish_copy)).await.flatten();
        self.event_sender
            .send(ExecutorEvent::Finished(self.build_report(outcome, log).into()))
            .ok();
    }

    fn report_status(&mut self, status: ExecutorStatus) {
        if self.status != status {
            self.status = status.clone();
            self.event_sender.send(ExecutorEvent::StatusChanged(self.assignment.id, status)).ok();
        }
    }

    /// Creates the Job, or claims the existing Job. Neither starts a pod, because no Job can run before the Raft log has a claim.
    async fn create_or_claim_job(
        &mut self,
        snapshot: &JobSnapshot,
        halt: Option<HaltReason>,
    ) -> ReconcileResult {
        if let Some(job) = &snapshot.job.state {
            let claim = ResourceClaim {
                resource_id: job.uid.clone(),
                location_id: self.namespace.uid.clone(),
            };
            self.report_status(ExecutorStatus { claim: Some(claim), ..Default::default() });
            return ReconcileResult::Wait(None);
        } else if let Some(halt) = halt {
            return ReconcileResult::Finished(JobOutcome::from_unstarted_job(
                Some(&halt),
                halt.to_stop_reason(),
            ));
        }
        let mut job = match manifest::build_job_manifest(&self.assignment, &self.name) {
            Ok(job) => job,
            Err(reason) => {
                let exit = ExitStatus::StartFailed(reason);
                return ReconcileResult::Finished(JobOutcome::from_exit_status(exit));
            }
        };
        if self.namespace.enforces_restricted_profile().await {
            pod_security::add_restricted_defaults(&mut job);
        }
        match self.namespace.create_job(&job).await {
            Ok(()) => ReconcileResult::Retry(None),
            Err(KubernetesApiError::Rejected(code, message)) if code != 409 => {
                match PendingReason::from_create_rejection("Job", &message) {
                    PendingReason { reason, kind: PendingKind::Error } => {
                        ReconcileResult::Finished(JobOutcome::from_exit_status(
                            ExitStatus::StartFailed(reason),
                        ))
                    }
                    quota_reason => ReconcileResult::Retry(Some(quota_reason)),
                }
            }
            Err(error) => self.handle_api_error(error).await,
        }
    }

    async fn reconcile_claimed_job(
        &self,
        claim: &ResourceClaim,
        mut snapshot: JobSnapshot,
        halt: Option<HaltReason>,
    ) -> ReconcileResult {
        // A watch may lag, so a deletion is confirmed by reading directly from the API server.
        let is_inferred = matches!(planner::plan_next_action(&claim.resource_id, &snapshot, None), JobAction::Finish(outcome) if outcome.is_inferred);
        if is_inferred || snapshot.job.state.as_ref().is_none_or(|job| job.uid != claim.resource_id)
        {
            if let Err(error) = self
                .namespace
                .read_job(&self.name)
                .and_then(|()| self.namespace.read_pods(&self.name))
                .await
            {
                return ReconcileResult::Retry(Some(PendingReason::from_transient_condition(
                    error.to_string(),
                )));
            }
            snapshot = self.snapshot.borrow().clone();
            snapshot.expire_pods_on_lost_nodes(get_current_time());
        }
        let result = match planner::plan_next_action(&claim.resource_id, &snapshot, halt.clone()) {
            JobAction::Wait(pending_reason) => return ReconcileResult::Wait(pending_reason),
            JobAction::Finish(outcome) => return ReconcileResult::Finished(outcome),
            JobAction::UpdateControlState(job, control_state) => {
                self.namespace.update_control_state(&self.name, job, &control_state).await
            }
            JobAction::UngatePod(pod) => self.namespace.remove_scheduling_gate(pod).await,
            JobAction::DeletePod(pod) => self.namespace.delete_pod(pod).await,
        };
        match result {
            Ok(()) => ReconcileResult::Wait(None),
            Err(KubernetesApiError::Rejected(400 | 403, message)) => {
                // If updates are forbidden, deleting the Job is the only way to stop it.
                if halt.is_some() {
                    self.namespace.delete_job(&self.name, &claim.resource_id).await;
                }
                ReconcileResult::Retry(Some(PendingReason::from_error(format!(
                    "Kubernetes rejected an update to the Job or pod: {message}"
                ))))
            }
            Err(error) => self.handle_api_error(error).await,
        }
    }

    async fn handle_api_error(&self, error: KubernetesApiError) -> ReconcileResult {
        // The object was deleted, already exists, or was updated by another worker.
        if let KubernetesApiError::Rejected(404 | 409 | 422, _) = error
            && self.namespace.read_job(&self.name).await.is_ok()
            && self.snapshot.has_changed().unwrap_or(true)
        {
            return ReconcileResult::Retry(None);
        }
        ReconcileResult::Retry(Some(PendingReason::from_transient_condition(error.to_string())))
    }

    /// Starts copying the pod's log. Returns `None` unless the step is `Run`: a later `check_done` must not overwrite the log.
    fn open_log(&self, snapshot: &JobSnapshot) -> Option<PodLogHandle> {
        let claim =
            self.status.claim.as_ref().filter(|_| self.assignment.id.step == AttemptStep::Run)?;
        let mut pods = snapshot.iter_pods().filter(|pod| pod.owner == claim.resource_id);
        let (pod, container) =
            pods.find_map(|pod| Some((pod.name.clone(), pod.log_container.clone()?)))?;
        let log = self.logs.create_pod_log(self.assignment.get_log_name());
        Some(PodLogHandle::spawn_copier(
            self.namespace.pods.clone(),
            pod,
            container,
            log,
            self.lease_ends_at.clone(),
        ))
    }

    fn build_report(
        &self,
        JobOutcome { termination, stop_reason, is_inferred }: JobOutcome,
        log: Option<ClosedLog>,
    ) -> AttemptReport {
        let AttemptAssignment { id, process, is_needed, .. } = &self.assignment;
        let has_succeeded = termination.exit == ExitStatus::Code(0) && stop_reason.is_none();
        let output = match &termination.message {
            _ if !has_succeeded => None,
            Ok(text) if text.is_empty() => None,
            Ok(text) => Some(parse_task_output(text)),
            Err(limit) => Some(Err(format!(
                "the output reached the Kubernetes termination message limit of {limit} bytes: write fewer than {limit} bytes to STAGGER_OUTPUT"
            ))),
        };
        // An image's default command may write arbitrary text to the termination message.
        let is_free_text = process.run.is_empty() && !is_needed;
        // The worker never reads Kubernetes Secrets, so it cannot mask them, and history is retained longer than logs.
        let may_contain_secrets =
            process.executor.as_kubernetes().is_some_and(KubernetesSpec::references_secrets);
        let exit = match termination.exit {
            _ if has_succeeded && let Some(cause) = &termination.cause => {
                ExitStatus::Lost(format!("the task exited with code 0 after {cause}"))
            }
            _ if has_succeeded && is_inferred => ExitStatus::Lost(
                "the task exited with code 0, but its pod was deleted and may have been evicted"
                    .into(),
            ),
            exit => exit,
        };
        AttemptReport {
            resource_id: self.status.claim.as_ref().map(|claim| claim.resource_id.clone()),
            cause: termination.cause.filter(|_| !has_succeeded),
            stop_reason,
            output: output.filter(|output| output.is_ok() || !is_free_text),
            log_bytes: log.as_ref().map(|log| log.byte_count),
            output_tail: log
                .map(|log| log.tail)
                .or(termination.message.ok())
                .filter(|tail| !has_succeeded && !tail.is_empty() && !may_contain_secrets),
            ..AttemptReport::new(
                *id,
                termination.finished_at.unwrap_or_else(get_current_time),
                exit,
            )
        }
    }
}
