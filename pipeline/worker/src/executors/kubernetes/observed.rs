//! The fields of Kubernetes Jobs and pods that reconciliation depends on.

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use stagger_model::Timestamp;
use stagger_model::executor::ResourceId;
use stagger_model::work::{CleanupCandidate, ExitStatus};

use super::control_state::{self, JobControlState};
use super::manifest::ATTEMPT_ANNOTATION;

pub(super) const OWNER_LABEL: &str = "batch.kubernetes.io/controller-uid";
pub(super) const OWNER_NAME_LABEL: &str = "batch.kubernetes.io/job-name";

/// Limits the length of a reason, because reasons are written to the Raft log.
const MAX_REASON_CHARACTERS: usize = 400;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ObservedJob {
    pub uid: ResourceId,
    pub attempt: CleanupCandidate,
    pub control_state: JobControlState,
    pub is_suspended: bool,
    pub has_deadline: bool,
    pub termination: Option<JobTermination>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum JobTermination {
    Complete,
    TimedOut,
    /// Contains the exit code, if the Job's failure condition includes it.
    Failed(Option<i32>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ObservedPod {
    pub name: String,
    pub uid: ResourceId,
    pub owner: ResourceId,
    pub is_gated: bool,
    pub has_node: bool,
    /// Whether the pod's volumes and network are ready.
    pub has_sandbox: bool,
    pub is_deleting: bool,
    /// The time at which a deleted pod is considered lost, unless its node has reported its termination.
    pub lost_at: Option<Timestamp>,
    /// The container whose log is the attempt's log. `None` until a container has a log to read.
    pub log_container: Option<String>,
    pub pending_reason: Option<PendingReason>,
    pub termination: Option<PodTermination>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PendingReason {
    pub reason: String,
    pub kind: PendingKind,
}

/// Determines what happens when a pod has been pending for `start_timeout`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PendingKind {
    /// The attempt waits, as for a full quota.
    Transient,
    /// The attempt waits, and the leader reports a problem.
    Unschedulable,
    /// The attempt fails.
    Error,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PodTermination {
    pub exit: ExitStatus,
    /// The cause of termination. If set with exit code 0, the pod was signalled to stop and its work may be incomplete.
    pub cause: Option<String>,
    pub finished_at: Option<Timestamp>,
    /// The contents of `STAGGER_OUTPUT`, or the size limit in bytes at which Kubernetes truncated them.
    pub message: Result<String, usize>,
}

pub(super) fn truncate_reason(reason: impl AsRef<str>) -> String {
    reason.as_ref().trim().chars().take(MAX_REASON_CHARACTERS).collect()
}

impl PendingReason {
    pub fn from_transient_condition(reason: String) -> Self {
        Self { reason: truncate_reason(reason), kind: PendingKind::Transient }
    }

    pub fn from_error(reason: String) -> Self {
        Self { reason: truncate_reason(reason), kind: PendingKind::Error }
    }

    /// Classifies the scheduler's `message`. No new node resolves a volume claim that is missing or cannot be bound.
    pub fn from_scheduler_message(message: &str) -> Self {
        let lowercase_message = message.to_ascii_lowercase();
        let is_claim_error = lowercase_message.contains("persistentvolumeclaim")
            && ["not found", "being deleted", "unbound immediate", "non-existent"]
                .iter()
                .any(|text| lowercase_message.contains(text));
        Self {
            reason: truncate_reason(format!("the pod is unschedulable: {message}")),
            kind: if is_claim_error { PendingKind::Error } else { PendingKind::Unschedulable },
        }
    }

    /// Classifies the `message` with which the API server rejected the creation of a `resource_kind` object.
    pub fn from_create_rejection(resource_kind: &str, message: &str) -> Self {
        match message.split_once("exceeded quota: ") {
            Some((_, quota)) => Self::from_transient_condition(format!(
                "the namespace's resource quota is exceeded: {quota}"
            )),
            None => Self::from_error(format!("Kubernetes rejected the {resource_kind}: {message}")),
        }
    }
}

impl ObservedJob {
    /// Returns `None` if `job` is being deleted or was not created by Stagger.
    pub fn from_job(job: &Job) -> Option<Self> {
        let annotations = job.annotations();
        let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let termination = conditions.filter(|condition| condition.status == "True").find_map(
            |condition| match (&*condition.type_, condition.reason.as_deref()) {
                ("Complete" | "SuccessCriteriaMet", _) => Some(JobTermination::Complete),
                ("Failed" | "FailureTarget", Some("DeadlineExceeded")) => {
                    Some(JobTermination::TimedOut)
                }
                ("Failed" | "FailureTarget", _) => {
                    let message = condition.message.as_deref().unwrap_or_default();
                    let code = message
                        .split_once(" exit code ")
                        .and_then(|(_, rest)| rest.split(' ').next());
                    Some(JobTermination::Failed(code.and_then(|code| code.parse().ok())))
                }
                _ => None,
            },
        );
        job.metadata.deletion_timestamp.is_none().then_some(Self {
            uid: job.metadata.uid.as_deref()?.into(),
            attempt: serde_json::from_str(annotations.get(ATTEMPT_ANNOTATION)?).ok()?,
            control_state: serde_json::from_str(
                annotations.get(control_state::CONTROL_STATE_ANNOTATION)?,
            )
            .ok()?,
            is_suspended: job.spec.as_ref()?.suspend == Some(true),
            has_deadline: job.spec.as_ref()?.active_deadline_seconds.is_some(),
            termination,
        })
    }
}

impl ObservedPod {
    /// Also returns true for a pod deleted before it was scheduled, because Kubernetes never assigns such a pod to a node.
    pub fn is_terminated(&self) -> bool {
        self.termination.is_some() || (self.is_deleting && !self.has_node)
    }
}

impl PodTermination {
    pub const NODE_LOST_REASON: &str = "the pod's node is unreachable";

    pub fn from_exit_status(exit: ExitStatus) -> Self {
        Self { exit, cause: None, finished_at: None, message: Ok(String::new()) }
    }
}
