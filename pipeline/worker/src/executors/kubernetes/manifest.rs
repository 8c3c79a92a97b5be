//! Builds the Kubernetes Job manifest for an assignment.

use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Container, PodSchedulingGate, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stagger_model::format_item_name;
use stagger_model::kubernetes::KubernetesSpec;
use stagger_model::stable_hash::hash_attempt;
use stagger_model::work::AttemptAssignment;

use super::container_command::{ProjectedFile, configure_command};
use super::control_state::{self, JobControlState};
use crate::executor::TERMINATION_GRACE;

/// The label that is set on every Job and pod, and is the label selector of the watches.
pub(super) const JOB_LABEL: &str = "stagger/job";
pub(super) const ATTEMPT_ANNOTATION: &str = "stagger/attempt";
pub(super) const CONTAINERS_ANNOTATION: &str = "stagger/containers";
pub(super) const SCHEDULING_GATE: &str = "stagger/admission";

/// These stop Cluster Autoscaler and Karpenter from evicting a pod to remove its node, because an eviction fails the attempt.
const AUTOSCALER_ANNOTATIONS: [(&str, &str); 2] = [
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("karpenter.sh/do-not-disrupt", "true"),
];

/// The prefix, the hash and the suffix of a pod name together must fit in 63 characters.
const MAX_NAME_PREFIX_BYTES: usize = 36;
const MAX_LABEL_BYTES: usize = 63;

/// Derives the name only from data committed before the attempt was leased, so every worker computes the same name.
pub(super) fn build_job_name(assignment: &AttemptAssignment) -> String {
    let AttemptAssignment { cluster_epoch, id, launch, task, .. } = assignment;
    let prefix = format!("{}-{task}", launch.job).to_ascii_lowercase().replace(['.', '_'], "-");
    let hash = hash_attempt(*cluster_epoch, *id, launch, task) >> 48;
    let name = format!("{}-{hash:020x}", truncate_name(&prefix, MAX_NAME_PREFIX_BYTES));
    name.trim_start_matches('-').into()
}

/// Truncates the ASCII `name` to `max_bytes`, and trims punctuation: Kubernetes requires alphanumeric ends.
fn truncate_name(name: &str, max_bytes: usize) -> &str {
    name[..name.len().min(max_bytes)].trim_matches(['-', '_', '.'])
}

/// The error string becomes the attempt's `reason`.
pub(super) fn build_job_manifest(
    assignment: &AttemptAssignment,
    name: &str,
) -> Result<Job, String> {
    let AttemptAssignment { cluster_epoch, id, launch, task, item, process, .. } = assignment;
    let settings =
        process.executor.as_kubernetes().expect("the assignment should have Kubernetes settings");
    let labels = BTreeMap::from([(
        JOB_LABEL.to_string(),
        truncate_name(launch.job.as_str(), MAX_LABEL_BYTES).to_string(),
    )]);

    let template = settings.template.as_deref().and_then(|json| serde_json::from_str(json).ok());
    let mut template: PodTemplateSpec = template.unwrap_or_default();
    let pod = template.spec.get_or_insert_default();
    pod.restart_policy = Some("Never".into());
    (pod.service_account, pod.service_account_name) =
        (None, Some(settings.account.name.to_string()));
    pod.termination_grace_period_seconds.get_or_insert(TERMINATION_GRACE.as_secs() as i64);
    pod.scheduling_gates
        .get_or_insert_default()
        .push(PodSchedulingGate { name: SCHEDULING_GATE.into() });
    if pod.containers.is_empty() {
        pod.containers.push(Container::default());
    }
    configure_task_container(&mut pod.containers[0], settings);
    let files = configure_command(&mut pod.containers[0], assignment, settings)?;
    let container_names: Vec<_> =
        pod.containers.iter().map(|container| container.name.clone()).collect();
    let metadata = template.metadata.get_or_insert_default();
    metadata.labels.get_or_insert_default().extend(labels.clone());
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(CONTAINERS_ANNOTATION.into(), container_names.join(","));
    for (key, value) in AUTOSCALER_ANNOTATIONS {
        annotations.entry(key.into()).or_insert_with(|| value.into());
    }
    files.iter().for_each(|file| mount_file(&mut template, file));

    Ok(from_json_value(json!({
        "metadata": {
            "name": name,
            "labels": labels,
            "annotations": {
                "stagger/launch": launch,
                "stagger/task": item.as_ref().map_or_else(|| task.to_string(), |item| format!("{task}[{}]", format_item_name(item))),
                ATTEMPT_ANNOTATION: json!((cluster_epoch, id.key)).to_string(),
                control_state::CONTROL_STATE_ANNOTATION: JobControlState::default().to_json(),
            },
        },
        "spec": {
            "suspend": true,
            "backoffLimit": 0,
            "podReplacementPolicy": "Failed",
            // Kubernetes enforces the deadline, so the timeout applies even while no worker is running.
            "activeDeadlineSeconds": process.timeouts.attempt.map(|timeout| timeout.as_millis().div_ceil(1_000) as u64),
            // This policy copies the exit code to the Job's status, which outlives the pod.
            "podFailurePolicy": { "rules": [{
                "action": "FailJob",
                "onExitCodes": { "containerName": container_names[0], "operator": "NotIn", "values": [0] },
            }] },
            "template": template,
        },
    })))
}

/// Projects `file` from a pod annotation into the first container, which then needs neither a shell nor a writable directory.
fn mount_file(template: &mut PodTemplateSpec, file: &ProjectedFile) {
    let (annotation, volume) = (format!("stagger/{}", file.kind), format!("stagger-{}", file.kind));
    let annotations = template.metadata.get_or_insert_default().annotations.get_or_insert_default();
    let field_path = format!("metadata.annotations['{annotation}']");
    annotations.insert(annotation, file.contents.into());
    let pod = template.spec.get_or_insert_default();
    pod.volumes.get_or_insert_default().push(from_json_value(json!({
        "name": volume,
        "downwardAPI": { "items": [{ "path": file.kind, "fieldRef": { "fieldPath": field_path } }] },
    })));
    let mount = json!({ "name": volume, "mountPath": file.get_directory(), "readOnly": true });
    pod.containers[0].volume_mounts.get_or_insert_default().push(from_json_value(mount));
}

pub(super) fn from_json_value<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("the JSON value should match the Kubernetes API type")
}

fn configure_task_container(container: &mut Container, settings: &KubernetesSpec) {
    if container.name.is_empty() {
        container.name = "task".into();
    }
    container.image = settings.image.as_deref().map(Into::into).or(container.image.take());
    container.termination_message_policy.get_or_insert("FallbackToLogsOnError".into());
    for secret in &settings.secrets {
        let source = from_json_value(json!({ "secretRef": { "name": secret } }));
        container.env_from.get_or_insert_default().push(source);
    }
    let resources = container.resources.get_or_insert_default();
    for (amounts, configured_amounts) in
        [(&mut resources.requests, &settings.requests), (&mut resources.limits, &settings.limits)]
    {
        for (resource, amount) in configured_amounts {
            amounts.get_or_insert_default().insert(resource.clone(), Quantity(amount.clone()));
        }
    }
}

/// A worker must recognize the Jobs that an earlier release created, so the expected values never change.
#[cfg(test)]
mod tests {
    use stagger_model::executor::ExecutorSpec;
    use stagger_model::work::AttemptStep;

    use super::*;
    use crate::fixtures::build_assignment;

    #[test]
    fn preserves_released_job_names() {
        let run = build_assignment(ExecutorSpec::Kubernetes(Box::default()));
        assert_eq!(build_job_name(&run), "sales-nightly-report-load-904bee146dac1d4d9101");

        let mut check = run.clone();
        check.id.step = AttemptStep::CheckDone { round: 2 };
        assert_eq!(build_job_name(&check), "sales-nightly-report-load-42eec7cbfbef2de2b22c");

        let launch = "sales.a-job-name-that-exceeds-the-prefix-limit@2027-01-02T23:00:00Z.t41";
        assert_eq!(
            build_job_name(&AttemptAssignment { launch: launch.parse().unwrap(), ..run }),
            "sales-a-job-name-that-exceeds-the-pr-9714cdbf0a841cce3a38"
        );
    }

    #[test]
    fn mounts_inputs_file() {
        let mut assignment = build_assignment(ExecutorSpec::Kubernetes(Box::default()));
        let inputs = r#"{"list":{"rows":7}}"#;
        assignment.inputs_file =
            Some(stagger_model::inputs::InputsFile::Json(inputs.into()).into());
        let pod = &json!(build_job_manifest(&assignment, "name").unwrap())["spec"]["template"];
        assert_eq!(pod["metadata"]["annotations"]["stagger/inputs"], inputs);
        assert_eq!(
            pod["spec"]["volumes"],
            json!([{ "name": "stagger-inputs", "downwardAPI": { "items": [
                { "path": "inputs", "fieldRef": { "fieldPath": "metadata.annotations['stagger/inputs']" } },
            ] } }])
        );
        let container = &pod["spec"]["containers"][0];
        assert_eq!(container["volumeMounts"][0]["mountPath"], "/run/stagger-inputs");
        let variable =
            json!({ "name": "STAGGER_INPUTS_FILE", "value": "/run/stagger-inputs/inputs" });
        assert!(container["env"].as_array().unwrap().contains(&variable), "{container}");
    }

    #[test]
    fn preserves_released_labels_annotations_and_scheduling_gate() {
        let assignment = build_assignment(ExecutorSpec::Kubernetes(Box::default()));
        let job = json!(build_job_manifest(&assignment, "name").unwrap());
        assert_eq!(
            job["metadata"],
            json!({
                "name": "name",
                "labels": { "stagger/job": "sales.Nightly_report" },
                "annotations": {
                    "stagger/attempt": r#"[1798000000000000,{"run":300,"task":1,"item":2,"number":3}]"#,
                    "stagger/launch": "sales.Nightly_report@2027-01-02T23:00:00Z",
                    "stagger/stage": "{}",
                    "stagger/task": "load[eu]",
                },
            })
        );
        let pod = &job["spec"]["template"];
        assert_eq!(
            pod["metadata"],
            json!({
                "labels": { "stagger/job": "sales.Nightly_report" },
                "annotations": {
                    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                    "karpenter.sh/do-not-disrupt": "true",
                    "stagger/containers": "task",
                },
            })
        );
        assert_eq!(pod["spec"]["schedulingGates"], json!([{ "name": "stagger/admission" }]));
    }
}
