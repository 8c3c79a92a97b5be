//! Caches the state of one namespace's Jobs and pods, from watch events and API responses.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use stagger_model::Timestamp;
use stagger_model::executor::ResourceId;
use stagger_model::work::ExitStatus;
use tokio::sync::watch;

use super::observed::{OWNER_NAME_LABEL, ObservedJob, ObservedPod, PendingReason, PodTermination};

/// The reason of the event that precedes an image pull. It proves that the pod's volumes and network are ready, which the
/// pod's status may show only after the pull.
pub(super) const IMAGE_PULL_REASON: &str = "Pulling";

/// The cached state of the Job, pods and events that share one Job name.
#[derive(Clone, Debug, Default)]
pub(super) struct JobSnapshot {
    pub job: VersionedObject<ObservedJob>,
    pub pods: BTreeMap<ResourceId, VersionedObject<ObservedPod>>,
    /// The reason that the Job controller could not create a pod.
    pub pod_creation_error: Option<PendingReason>,
    /// The reason that the kubelet could not set up a pod, unless it has started to pull an image since then.
    pub pod_setup_error: VersionedObject<PendingReason>,
}

/// API responses and watch events can arrive out of order, so the update or deletion with the highest `version` is retained.
#[derive(Clone, Debug)]
pub(super) struct VersionedObject<T> {
    version: u64,
    pub state: Option<T>,
}

impl<T> Default for VersionedObject<T> {
    fn default() -> Self {
        Self { version: 0, state: None }
    }
}

impl<T: PartialEq> VersionedObject<T> {
    /// Stores `state` unless `version` is older than the cached version. Returns whether the cached state changed.
    pub fn apply_update(&mut self, version: u64, state: Option<T>) -> bool {
        let has_changed = version >= self.version && state != self.state;
        self.version = self.version.max(version);
        if has_changed {
            self.state = state;
        }
        has_changed
    }
}

impl JobSnapshot {
    pub fn iter_pods(&self) -> impl Iterator<Item = &ObservedPod> {
        self.pods.values().filter_map(|entry| entry.state.as_ref())
    }

    /// Marks pods whose `lost_at` has passed as lost, because Kubernetes waits indefinitely for an unresponsive node.
    /// Returns the time from `now` until the next pod expires.
    pub fn expire_pods_on_lost_nodes(&mut self, now: Timestamp) -> Option<Duration> {
        let pods = self.pods.values_mut().filter_map(|entry| entry.state.as_mut());
        let expire_pod = |pod: &mut ObservedPod| {
            let remaining_time =
                pod.lost_at.filter(|_| !pod.is_terminated())?.get_duration_since(now);
            pod.termination = remaining_time.is_zero().then(|| {
                PodTermination::from_exit_status(ExitStatus::Lost(
                    PodTermination::NODE_LOST_REASON.into(),
                ))
            });
            Some(remaining_time).filter(|remaining_time| !remaining_time.is_zero())
        };
        pods.filter_map(expire_pod).min()
    }

    /// Removes the pods that match `is_deleted`. The final state of a terminated pod is retained, because it has the outcome.
    fn mark_pods_deleted(&mut self, is_deleted: impl Fn(&ResourceId, u64) -> bool) -> bool {
        let deleted_pods =
            self.pods.iter_mut().filter(|(uid, entry)| is_deleted(uid, entry.version));
        deleted_pods.fold(false, |has_changed, (_, entry)| {
            let final_state = entry.state.clone().filter(ObservedPod::is_terminated);
            entry.apply_update(
                entry.version,
                final_state.map(|pod| ObservedPod { is_deleting: true, ..pod }),
            ) | has_changed
        })
    }
}

#[derive(Default)]
pub(super) struct WatchCache(Mutex<HashMap<String, watch::Sender<JobSnapshot>>>);

/// A Kubernetes resource type that is watched.
pub(super) trait WatchedResource: Resource<DynamicType = ()> {
    fn update_cache(&self, cache: &WatchCache, is_deleted: bool);

    /// Removes the objects missing from the list that restarts a watch. They were deleted while the watch was disconnected.
    fn remove_unlisted_objects(_listed_uids: &HashSet<ResourceId>, _cache: &WatchCache) {}
}

pub(super) fn parse_resource_version(text: Option<&str>) -> u64 {
    text.and_then(|text| text.parse().ok()).unwrap_or_default()
}

impl WatchCache {
    pub fn subscribe_to_job(&self, name: &str) -> watch::Receiver<JobSnapshot> {
        self.0.lock().entry(name.into()).or_default().subscribe()
    }

    fn update_snapshot(&self, name: &str, change: impl FnOnce(&mut JobSnapshot) -> bool) {
        self.0.lock().entry(name.into()).or_default().send_if_modified(change);
    }

    fn update_all_snapshots(&self, update: impl Fn(&mut JobSnapshot) -> bool) {
        for snapshot in self.0.lock().values() {
            snapshot.send_if_modified(&update);
        }
    }

    pub fn mark_job_deleted(&self, name: &str, list_version: u64) {
        self.update_snapshot(name, |snapshot| snapshot.job.apply_update(list_version, None));
    }

    pub fn apply_pod_list(&self, name: &str, pods: &[Pod], list_version: u64) {
        pods.iter().for_each(|pod| pod.update_cache(self, false));
        let is_listed =
            |uid: &ResourceId| pods.iter().any(|pod| pod.metadata.uid.as_deref() == Some(uid));
        self.update_snapshot(name, |snapshot| {
            snapshot.mark_pods_deleted(|uid, version| version <= list_version && !is_listed(uid))
        });
    }

    /// Returns the Jobs that this worker does not reconcile, and evicts the unsubscribed entries of deleted Jobs.
    pub fn collect_unsubscribed_jobs(&self) -> Vec<(String, ObservedJob)> {
        let mut jobs = Vec::new();
        self.0.lock().retain(|name, sender| {
            let (has_subscribers, snapshot) = (sender.receiver_count() > 0, sender.borrow());
            let job = snapshot.job.state.as_ref();
            jobs.extend(job.filter(|_| !has_subscribers).map(|job| (name.clone(), job.clone())));
            has_subscribers || job.is_some() || snapshot.iter_pods().any(|pod| !pod.is_deleting)
        });
        jobs
    }
}

impl WatchedResource for Job {
    fn update_cache(&self, cache: &WatchCache, is_deleted: bool) {
        let version = parse_resource_version(self.metadata.resource_version.as_deref());
        let state = ObservedJob::from_job(self).filter(|_| !is_deleted);
        cache.update_snapshot(&self.name_any(), |snapshot| {
            snapshot.job.apply_update(version, state)
        });
    }

    fn remove_unlisted_objects(listed_uids: &HashSet<ResourceId>, cache: &WatchCache) {
        cache.update_all_snapshots(|snapshot| {
            snapshot.job.state.take_if(|job| !listed_uids.contains(&job.uid)).is_some()
        });
    }
}

impl WatchedResource for Pod {
    fn update_cache(&self, cache: &WatchCache, is_deleted: bool) {
        let Some((job, state)) =
            self.labels().get(OWNER_NAME_LABEL).zip(ObservedPod::from_pod(self))
        else {
            return;
        };
        let (version, pod_uid) =
            (parse_resource_version(self.metadata.resource_version.as_deref()), state.uid.clone());
        cache.update_snapshot(job, |snapshot| {
            let has_changed = snapshot
                .pods
                .entry(pod_uid.clone())
                .or_default()
                .apply_update(version, Some(state));
            snapshot.mark_pods_deleted(|uid, _| is_deleted && *uid == pod_uid) | has_changed
        });
    }

    fn remove_unlisted_objects(listed_uids: &HashSet<ResourceId>, cache: &WatchCache) {
        cache.update_all_snapshots(|snapshot| {
            snapshot.mark_pods_deleted(|uid, _| !listed_uids.contains(uid))
        });
    }
}

/// Events are the only source for the reason that a Job has no pod, or that a pod has no volumes or network.
impl WatchedResource for Event {
    fn update_cache(&self, cache: &WatchCache, is_deleted: bool) {
        let Some((name, message)) = self.involved_object.name.as_ref().zip(self.message.as_ref())
        else {
            return;
        };
        match self.reason.as_deref().filter(|_| !is_deleted) {
            Some("FailedCreate") => {
                let pod_creation_error = PendingReason::from_create_rejection(
                    "pod",
                    message.trim_start_matches("Error creating: "),
                );
                cache.update_snapshot(name, |snapshot| {
                    snapshot.pod_creation_error.replace(pod_creation_error.clone())
                        != Some(pod_creation_error)
                });
            }
            // A pod's name is its Job's name followed by `-` and a suffix.
            Some(
                reason @ ("FailedMount"
                | "FailedAttachVolume"
                | "FailedCreatePodSandBox"
                | IMAGE_PULL_REASON),
            ) if let Some((job, _)) = name.rsplit_once('-') => {
                let version = parse_resource_version(self.metadata.resource_version.as_deref());
                let pod_setup_error = (reason != IMAGE_PULL_REASON)
                    .then(|| PendingReason::from_error(format!("pod setup failed: {message}")));
                cache.update_snapshot(job, |snapshot| {
                    snapshot.pod_setup_error.apply_update(version, pod_setup_error)
                });
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::executors::kubernetes::manifest::from_json_value;

    #[test]
    fn clears_setup_error_only_for_later_image_pull() {
        let cache = WatchCache::default();
        let snapshot = cache.subscribe_to_job("job");
        // The two reasons arrive on separate watches, and therefore in any order.
        for (version, reason, has_error) in [
            ("2", "FailedMount", true),
            ("1", "Pulling", true),
            ("4", "Pulling", false),
            ("3", "FailedMount", false),
            ("5", "FailedCreatePodSandBox", true),
        ] {
            let event: Event = from_json_value(json!({
                "metadata": { "resourceVersion": version },
                "involvedObject": { "name": "job-abcde" },
                "reason": reason,
                "message": "text",
            }));
            event.update_cache(&cache, false);
            assert_eq!(snapshot.borrow().pod_setup_error.state.is_some(), has_error, "{version}");
        }
    }
}
