//! Derives the pending reason and the termination of a pod from its Kubernetes status.

use std::time::Duration;

use k8s_openapi::api::core::v1::{
    ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stagger_model::Timestamp;
use stagger_model::work::ExitStatus;

use super::manifest::{CONTAINERS_ANNOTATION, SCHEDULING_GATE};
use super::observed::{
    OWNER_LABEL, ObservedPod, PendingKind, PendingReason, PodTermination, truncate_reason,
};

/// The kubelet truncates each termination message to `MAX_MESSAGE_BYTES`, and divides `MAX_POD_MESSAGES_BYTES` among the
/// containers of a pod.
const MAX_MESSAGE_BYTES: usize = 4 * 1024;
const MAX_POD_MESSAGES_BYTES: usize = 12 * 1024;

/// If a deleted pod exceeds its grace period by this duration, its node is considered unreachable.
const NODE_LOST_TIMEOUT: Duration = Duration::from_secs(120);

const SIGKILL: ExitStatus = ExitStatus::Signal(9);

impl ObservedPod {
    pub fn from_pod(pod: &Pod) -> Option<Self> {
        let (spec, default_status) = (pod.spec.as_ref()?, PodStatus::default());
        let status = pod.status.as_ref().unwrap_or(&default_status);
        let names = pod.annotations().get(CONTAINERS_ANNOTATION)?.split(',');
        let find_container = |name| {
            status.container_statuses.iter().flatten().find(|container| container.name == name)
        };
        let reader = PodStatusReader {
            pod,
            status,
            template_containers: names.map(find_container).collect(),
        };
        let termination = reader.get_termination();
        let log_container = reader
            .get_main_container()
            .filter(|main_container| has_container_started(main_container))
            .or_else(|| termination.as_ref().and(reader.find_failed_container()));
        Some(Self {
            name: pod.name_any(),
            uid: pod.metadata.uid.as_deref()?.into(),
            owner: pod.labels().get(OWNER_LABEL)?.as_str().into(),
            is_gated: spec
                .scheduling_gates
                .iter()
                .flatten()
                .any(|gate| gate.name == SCHEDULING_GATE),
            has_node: spec.node_name.is_some(),
            has_sandbox: log_container.is_some()
                || reader.find_condition("PodReadyToStartContainers", "True").is_some(),
            is_deleting: pod.metadata.deletion_timestamp.is_some(),
            lost_at: pod
                .metadata
                .deletion_timestamp
                .as_ref()
                .map(|deletion_time| to_timestamp(deletion_time) + NODE_LOST_TIMEOUT),
            pending_reason: reader.find_pending_reason().map(|pending_reason| PendingReason {
                kind: if log_container.is_none() {
                    pending_reason.kind
                } else {
                    PendingKind::Transient
                },
                ..pending_reason
            }),
            log_container: log_container.map(|container| container.name.clone()),
            termination,
        })
    }
}

fn to_timestamp(time: &Time) -> Timestamp {
    Timestamp::from_micros(time.0.as_microsecond())
}

fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

fn has_container_started(container: &ContainerStatus) -> bool {
    is_running(container) || get_terminated_state(container).is_some()
}

/// Returns the terminated state of `container`, or `None` if the kubelet or the runtime reports its status as unknown.
fn get_terminated_state(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    let terminated_state = container.state.as_ref()?.terminated.as_ref()?;
    (!matches!(terminated_state.reason.as_deref(), Some("ContainerStatusUnknown" | "Unknown")))
        .then_some(terminated_state)
}

struct PodStatusReader<'a> {
    pod: &'a Pod,
    status: &'a PodStatus,
    /// The containers of the pod template, with the task's container first. A service mesh may inject sidecars at any index.
    template_containers: Vec<Option<&'a ContainerStatus>>,
}

impl<'a> PodStatusReader<'a> {
    fn get_main_container(&self) -> Option<&'a ContainerStatus> {
        self.template_containers[0]
    }

    fn iter_containers(&self) -> impl Iterator<Item = &'a ContainerStatus> {
        [&self.status.container_statuses, &self.status.init_container_statuses]
            .into_iter()
            .flatten()
            .flatten()
    }

    fn find_condition(&self, kind: &str, status: &str) -> Option<&'a PodCondition> {
        self.status
            .conditions
            .iter()
            .flatten()
            .find(|condition| condition.type_ == kind && condition.status == status)
    }

    fn find_pending_reason(&self) -> Option<PendingReason> {
        let unscheduled_condition = self.find_condition("PodScheduled", "False");
        if let Some(condition) = unscheduled_condition
            .filter(|condition| condition.reason.as_deref() == Some("Unschedulable"))
        {
            let message = condition.message.as_deref().unwrap_or_default();
            return Some(PendingReason::from_scheduler_message(message));
        }
        if self.get_main_container().and_then(get_terminated_state).is_some()
            && let Some(running_container) =
                self.template_containers.iter().flatten().find(|container| is_running(container))
        {
            return Some(PendingReason::from_transient_condition(format!(
                "the command has exited, but container {} is still running",
                running_container.name
            )));
        }
        self.iter_containers().find_map(|container| {
            let waiting = container.state.as_ref()?.waiting.as_ref()?;
            let (reason, image) = (waiting.reason.as_deref()?, &container.image);
            let message = waiting.message.as_deref().unwrap_or(reason);
            match reason {
                "ContainerCreating" | "PodInitializing" => None,
                _ if reason.contains("Image") => Some(PendingReason::from_error(format!(
                    "the image {image} cannot be pulled: {message}"
                ))),
                _ => Some(PendingReason::from_error(format!(
                    "cannot start container {}: {message}",
                    container.name
                ))),
            }
        })
    }

    /// Returns the first container with a nonzero exit code. Init containers, including sidecars, are ignored after the
    /// task's container has started.
    fn find_failed_container(&self) -> Option<&'a ContainerStatus> {
        let is_waiting = |main_container: &ContainerStatus| {
            main_container.state.as_ref().is_none_or(|state| state.waiting.is_some())
        };
        let init_containers = self
            .status
            .init_container_statuses
            .iter()
            .flatten()
            .filter(|_| self.get_main_container().is_none_or(is_waiting));
        let mut candidates =
            self.template_containers.iter().copied().flatten().chain(init_containers);
        candidates.find(|container| {
            get_terminated_state(container)
                .is_some_and(|terminated_state| terminated_state.exit_code != 0)
        })
    }

    fn get_termination(&self) -> Option<PodTermination> {
        let have_exited = self
            .template_containers
            .iter()
            .all(|container| container.and_then(get_terminated_state).is_some());
        // An injected sidecar container may never exit.
        let has_running_sidecar =
            have_exited && self.status.container_statuses.iter().flatten().any(is_running);
        let has_succeeded = self.status.phase.as_deref() == Some("Succeeded");
        if !(has_succeeded || has_running_sidecar || self.status.phase.as_deref() == Some("Failed"))
        {
            return None;
        }
        let terminated_state = self.get_main_container().and_then(get_terminated_state);
        let finished_at = terminated_state
            .and_then(|terminated_state| terminated_state.finished_at.as_ref())
            .map(to_timestamp);
        let (exit, cause) =
            match (self.find_failed_container(), self.find_disruption_cause(finished_at)) {
                (Some(failed_container), cause) => self.classify_failure(failed_container, cause),
                (None, cause) if have_exited || has_succeeded => (ExitStatus::Code(0), cause),
                _ if self.get_main_container().is_some_and(is_running) => {
                    (ExitStatus::Lost(PodTermination::NODE_LOST_REASON.into()), None)
                }
                (None, Some(cause)) if !self.has_node() => {
                    (ExitStatus::StartFailed(truncate_reason(cause)), None)
                }
                // A restarted kubelet may reject a pod that has already run, and then reports no container status.
                (None, Some(cause))
                    if self.get_main_container().is_none() && !self.is_node_unreachable() =>
                {
                    (ExitStatus::Lost(truncate_reason(cause)), None)
                }
                (None, Some(cause)) if !self.is_node_unreachable() => (SIGKILL, Some(cause)),
                _ => (
                    ExitStatus::Lost(
                        "Kubernetes reports no exit status for the task's container".into(),
                    ),
                    None,
                ),
            };
        let message = terminated_state
            .and_then(|terminated_state| terminated_state.message.clone())
            .unwrap_or_default();
        let limit =
            MAX_MESSAGE_BYTES.min(MAX_POD_MESSAGES_BYTES / self.iter_containers().count().max(1));
        let message = if message.len() < limit { Ok(message) } else { Err(limit) };
        Some(PodTermination { exit, cause: cause.map(truncate_reason), finished_at, message })
    }

    /// Returns whether the pod was scheduled, and the control plane failed it because its node stopped responding.
    fn is_node_unreachable(&self) -> bool {
        let reason = self
            .find_condition("DisruptionTarget", "True")
            .and_then(|condition| condition.reason.as_deref());
        let is_deleted_by_control_plane =
            matches!(reason, Some("DeletionByPodGC" | "DeletionByTaintManager"));
        is_deleted_by_control_plane && self.has_node()
    }

    fn has_node(&self) -> bool {
        self.pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())
    }

    /// Describes the eviction, preemption or deletion of the pod, unless it occurred after `ended_at`.
    fn find_disruption_cause(&self, ended_at: Option<Timestamp>) -> Option<String> {
        let is_before_end =
            |event_time: Timestamp| ended_at.is_none_or(|end_time| event_time <= end_time);
        let disruption_condition = self.find_condition("DisruptionTarget", "True");
        let disruption_condition = disruption_condition.filter(|condition| {
            condition.last_transition_time.as_ref().map(to_timestamp).is_none_or(is_before_end)
        });
        let kubelet_reason =
            self.status.reason.as_ref().map(|reason| (reason, &self.status.message));
        let Some((reason, message)) = kubelet_reason.or_else(|| {
            Some((disruption_condition?.reason.as_ref()?, &disruption_condition?.message))
        }) else {
            let grace = Duration::from_secs(
                self.pod.metadata.deletion_grace_period_seconds.unwrap_or(0).unsigned_abs(),
            );
            let deletion_requested_at =
                to_timestamp(self.pod.metadata.deletion_timestamp.as_ref()?) - grace;
            return is_before_end(deletion_requested_at).then(|| "the pod was deleted".into());
        };
        let message = message.as_deref().unwrap_or_default();
        Some(match reason.starts_with("Evict") {
            true => format!("the pod was evicted: {message}"),
            false => format!("Kubernetes terminated the pod ({reason}): {message}"),
        })
    }

    fn classify_failure(
        &self,
        failed_container: &ContainerStatus,
        cause: Option<String>,
    ) -> (ExitStatus, Option<String>) {
        let terminated_state = get_terminated_state(failed_container)
            .expect("a failed container should have a terminated state");
        let is_main = self
            .get_main_container()
            .is_some_and(|main_container| main_container.name == failed_container.name);
        let cause = match terminated_state.reason.as_deref() {
            Some("StartError" | "ContainerCannotRun") => {
                return (
                    ExitStatus::StartFailed(truncate_reason(
                        terminated_state.message.as_deref().unwrap_or_default(),
                    )),
                    None,
                );
            }
            Some("OOMKilled") => {
                let containers = self.pod.spec.iter().flat_map(|spec| &spec.containers);
                let limit = containers
                    .filter(|container| container.name == failed_container.name)
                    .find_map(|container| {
                        container.resources.as_ref()?.limits.as_ref()?.get("memory")
                    });
                let limit = limit.map(|limit| format!(" at its memory limit of {}", limit.0));
                Some(format!("the container was OOM-killed{}", limit.unwrap_or_default()))
            }
            _ => cause.or_else(|| {
                (!is_main).then(|| format!("the container {} failed", failed_container.name))
            }),
        };
        (ExitStatus::Code(terminated_state.exit_code), cause)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::executors::kubernetes::manifest::from_json_value;

    const FINISHED_AT: &str = "2027-01-02T00:00:10Z";

    fn build_terminated_state(code: i32, reason: &str) -> Value {
        json!({ "terminated": { "exitCode": code, "reason": reason, "finishedAt": FINISHED_AT } })
    }

    /// Formats the termination of a pod with a proxy sidecar listed before `task`. The proxy runs while `phase` is `Running`.
    fn describe_termination(phase: &str, task: Value, disruption: Option<(&str, &str)>) -> String {
        let proxy = if phase == "Running" {
            json!({ "running": {} })
        } else {
            build_terminated_state(143, "Error")
        };
        let build_condition = |(reason, event_time)| json!({ "type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": event_time });
        let pod = from_json_value(json!({
            "metadata": { "uid": "a", "labels": { OWNER_LABEL: "b" }, "annotations": { CONTAINERS_ANNOTATION: "task" } },
            "spec": { "nodeName": "n" },
            "status": {
                "phase": phase,
                "conditions": Vec::from_iter(disruption.map(build_condition)),
                "containerStatuses": [{ "name": "proxy", "state": proxy }, { "name": "task", "state": task }],
            },
        }));
        ObservedPod::from_pod(&pod).unwrap().termination.map_or("none".into(), |termination| {
            format!("{:?} {:?}", termination.exit, termination.cause)
        })
    }

    #[test]
    fn ignores_injected_sidecar_when_determining_termination() {
        assert_eq!(describe_termination("Running", json!({ "running": {} }), None), "none");
        assert_eq!(
            describe_termination("Running", build_terminated_state(0, "Completed"), None),
            "Code(0) None"
        );
        assert_eq!(
            describe_termination("Failed", build_terminated_state(0, "Completed"), None),
            "Code(0) None"
        );
        assert_eq!(
            describe_termination("Failed", build_terminated_state(3, "Error"), None),
            "Code(3) None"
        );
    }

    #[test]
    fn reports_eviction_only_if_it_precedes_successful_exit() {
        let describe_eviction_at = |event_time| {
            describe_termination(
                "Succeeded",
                build_terminated_state(0, "Completed"),
                Some(("EvictionByEvictionAPI", event_time)),
            )
        };
        assert!(describe_eviction_at("2027-01-02T00:00:09Z").contains("evicted"));
        assert_eq!(describe_eviction_at("2027-01-02T00:00:11Z"), "Code(0) None");
    }

    #[test]
    fn reports_rejected_pod_as_unstartable_only_if_unscheduled() {
        let get_exit_status = |spec: Value| {
            let pod = from_json_value(json!({
                "metadata": { "uid": "a", "labels": { OWNER_LABEL: "b" }, "annotations": { CONTAINERS_ANNOTATION: "task" } },
                "spec": spec,
                "status": { "phase": "Failed", "reason": "NodeAffinity" },
            }));
            ObservedPod::from_pod(&pod).unwrap().termination.unwrap().exit
        };
        assert!(matches!(get_exit_status(json!({ "nodeName": "n" })), ExitStatus::Lost(_)));
        assert!(matches!(get_exit_status(json!({})), ExitStatus::StartFailed(_)));
    }

    #[test]
    fn classifies_unusable_volume_claim_as_error() {
        for (message, expected_kind) in [
            (
                r#"0/3 nodes are available: persistentvolumeclaim "a" not found."#,
                PendingKind::Error,
            ),
            (r#"persistentvolumeclaim "a" is being deleted"#, PendingKind::Error),
            ("pod has unbound immediate PersistentVolumeClaims.", PendingKind::Error),
            (
                r#"waiting for ephemeral volume controller to create the persistentvolumeclaim "a""#,
                PendingKind::Unschedulable,
            ),
            ("0/3 nodes are available: 3 Insufficient cpu.", PendingKind::Unschedulable),
        ] {
            assert_eq!(
                PendingReason::from_scheduler_message(message).kind,
                expected_kind,
                "{message}"
            );
        }
    }

    #[test]
    fn reports_unobserved_exit_as_lost() {
        for (task, reason) in [
            (json!({ "running": {} }), Some("DeletionByTaintManager")),
            (json!({ "waiting": {} }), Some("DeletionByPodGC")),
            (build_terminated_state(255, "Unknown"), None),
            (build_terminated_state(137, "ContainerStatusUnknown"), None),
        ] {
            let termination =
                describe_termination("Failed", task, reason.map(|reason| (reason, FINISHED_AT)));
            assert!(termination.starts_with("Lost"), "{reason:?}: {termination}");
        }
    }
}
