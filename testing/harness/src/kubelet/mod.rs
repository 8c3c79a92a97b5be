//! A fake Kubernetes scheduler and kubelet: it binds pods, runs their commands as plain processes, and sets their status.
//!
//! The image name selects a failure. `missing` fails the image pull. After the command exits, `out-of-memory`
//! reports `OOMKilled`, and `evicted` reports an eviction. A pod with `too-large` or `missing-claim` is unschedulable.

mod container;
mod logs;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{KubernetesControlPlane, RUNTIME, TestEnvironment, block_on};
use logs::PodLogStore;

const NODE_NAME: &str = "test";

pub struct FakeKubelet {
    _tasks: JoinSet<()>,
}

impl FakeKubelet {
    /// Registers the node and starts running pods. Container commands run in the directory of `environment`.
    pub fn start_node(environment: &TestEnvironment, kubernetes: &KubernetesControlPlane) -> Self {
        let (address, logs) = (environment.get_address(10_250), PodLogStore::default());
        let node = json!({ "metadata": { "name": NODE_NAME }, "status": {
            "addresses": [{ "type": "InternalIP", "address": address.ip() }],
            "daemonEndpoints": { "kubeletEndpoint": { "Port": address.port() } },
        } });
        let nodes = Api::<Node>::all(kubernetes.client.clone());
        block_on(nodes.create(&PostParams::default(), &serde_json::from_value(node).unwrap()))
            .unwrap();

        let pods = Api::namespaced(kubernetes.client.clone(), KubernetesControlPlane::NAMESPACE);
        let mut tasks = JoinSet::new();
        tasks.spawn_on(logs.clone().serve_logs(address), RUNTIME.handle());
        tasks.spawn_on(watch_pods(pods, logs, environment.get_path("")), RUNTIME.handle());
        Self { _tasks: tasks }
    }
}

async fn watch_pods(pods: Api<Pod>, logs: PodLogStore, directory: PathBuf) {
    let (mut deletion_senders, mut pod_tasks) = (HashMap::new(), JoinSet::new());
    let mut changes = watcher(pods.clone(), watcher::Config::default())
        .default_backoff()
        .touched_objects()
        .boxed();
    while let Some(change) = changes.next().await {
        let Ok(pod) = change else { continue };
        let (spec, is_deleting) =
            (pod.spec.as_ref().unwrap(), pod.metadata.deletion_timestamp.is_some());
        if let Some(deletion_sender) = deletion_senders.get(&pod.uid()) {
            watch::Sender::send_replace(deletion_sender, is_deleting);
        } else if spec.scheduling_gates.as_ref().is_none_or(Vec::is_empty) && !is_deleting {
            let (sender, deletion_receiver) = watch::channel(false);
            deletion_senders.insert(pod.uid(), sender);
            pod_tasks.spawn(
                PodRunner { pods: pods.clone(), pod, deletion_receiver }
                    .run_pod(logs.clone(), directory.clone()),
            );
        }
    }
}

struct PodRunner {
    pods: Api<Pod>,
    pod: Pod,
    deletion_receiver: watch::Receiver<bool>,
}

/// Retries `call` while the API server is unavailable. Returns `true` on success, and `false` on HTTP 404 or 409.
async fn retry_request<T, F: Future<Output = kube::Result<T>>>(call: impl Fn() -> F) -> bool {
    loop {
        match call().await {
            Ok(_) => return true,
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return false,
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}

impl PodRunner {
    async fn run_pod(mut self, logs: PodLogStore, directory: PathBuf) {
        let (name, post_params) = (self.pod.name_any(), PostParams::default());
        let scheduler_message = match self.pod.spec.as_ref().unwrap().containers[0].image.as_deref()
        {
            Some("too-large") => Some("1 Insufficient cpu"),
            Some("missing-claim") => Some(r#"persistentvolumeclaim "data" not found"#),
            _ => None,
        };
        if let Some(message) = scheduler_message {
            let message = format!("0/1 nodes are available: {message}.");
            let condition = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message });
            let (patch, params) = (
                Patch::Merge(json!({ "status": { "conditions": [condition] } })),
                PatchParams::default(),
            );
            retry_request(|| self.pods.patch_status(&name, &params, &patch)).await;
            return;
        }
        let binding = json!({ "apiVersion": "v1", "kind": "Binding", "metadata": { "name": name }, "target": { "name": NODE_NAME } });
        if !retry_request(|| {
            self.pods.create_subresource::<_, Value>("binding", &name, &post_params, &binding)
        })
        .await
        {
            return;
        }
        let container = self.pod.spec.as_ref().unwrap().containers[0].clone();
        let mut termination = json!({ "exitCode": 137, "reason": "ContainerStatusUnknown" });
        let mut eviction = json!({});
        if container.image.as_deref() == Some("missing") {
            self.set_status(
                "Pending",
                json!({ "waiting": { "reason": "ErrImagePull", "message": "not found" } }),
                &eviction,
            )
            .await;
            self.deletion_receiver.wait_for(|&is_deleting| is_deleting).await.ok();
        } else {
            let pod = self.pod.clone();
            let run_future = container::run_container(
                &pod,
                &directory,
                logs.open_log(&name),
                self.deletion_receiver.clone(),
            );
            let status_future = self.set_status(
                "Running",
                json!({ "running": { "startedAt": Timestamp::now() } }),
                &eviction,
            );
            let ((code, message), ()) = tokio::join!(run_future, status_future);
            termination =
                json!({ "exitCode": code, "message": message, "finishedAt": Timestamp::now() });
            match container.image.as_deref() {
                Some("out-of-memory") => {
                    (termination["exitCode"], termination["reason"]) =
                        (137.into(), "OOMKilled".into())
                }
                Some("evicted") => {
                    termination["exitCode"] = 137.into();
                    eviction = json!({ "reason": "Evicted", "message": "The node was low on resource: memory." });
                }
                _ => {}
            }
        }
        let phase = if termination["exitCode"] == 0 { "Succeeded" } else { "Failed" };
        self.set_status(phase, json!({ "terminated": termination }), &eviction).await;
        self.deletion_receiver.wait_for(|&is_deleting| is_deleting).await.ok();
        let without_grace_period = DeleteParams::default().grace_period(0);
        retry_request(|| self.pods.delete(&name, &without_grace_period)).await;
    }

    async fn set_status(&self, phase: &str, state: Value, extra_fields: &Value) {
        let container = &self.pod.spec.as_ref().unwrap().containers[0];
        let mut status = extra_fields.clone();
        status["phase"] = phase.into();
        status["containerStatuses"] = json!([{
            "name": container.name, "image": container.image, "imageID": "", "ready": false, "restartCount": 0, "state": state,
        }]);
        let (name, patch, params) = (
            self.pod.name_any(),
            Patch::Merge(json!({ "status": status })),
            PatchParams::default(),
        );
        retry_request(|| self.pods.patch_status(&name, &params, &patch)).await;
    }
}
