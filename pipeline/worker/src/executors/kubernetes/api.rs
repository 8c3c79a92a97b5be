//! The Kubernetes API requests and watches for one namespace.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Debug;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{self as core, Event, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Client, Config, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use stagger_bus::generate_random_u64;
use stagger_model::BackoffPolicy;
use stagger_model::executor::ResourceId;
use stagger_model::kubernetes::ServiceAccount;
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::control_state::{self, JobControlState};
use super::manifest::{JOB_LABEL, SCHEDULING_GATE, from_json_value};
use super::observed::{OWNER_NAME_LABEL, ObservedJob, ObservedPod};
use super::pod_security;
use super::watch_cache::{IMAGE_PULL_REASON, WatchCache, WatchedResource, parse_resource_version};

/// `kube` sleeps for a 429's `Retry-After` while the request holds a permit, so an overloaded server throttles the worker.
const MAX_CONCURRENT_REQUESTS: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// A burst of Jobs shares one read of the namespace's Pod Security profile.
const PROFILE_CACHE_TTL: Duration = Duration::from_secs(1);
const BACKOFF: BackoffPolicy = BackoffPolicy {
    base: Duration::from_millis(200),
    max: Duration::from_secs(10),
    min: Duration::ZERO,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum KubernetesError {
    #[error("cannot load the Kubernetes configuration: set KUBECONFIG, or run in a pod ({0})")]
    Config(kube::Error),
    #[error("cannot access Kubernetes namespace {0}: {1}")]
    Namespace(Arc<str>, String),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum KubernetesApiError {
    /// The request had no effect. Contains the HTTP status code and the error message.
    #[error("{1}")]
    Rejected(u16, String),
    /// The request may or may not have taken effect.
    #[error("the Kubernetes API is unavailable: {0}")]
    Unavailable(String),
}

impl KubernetesApiError {
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}

impl From<kube::Error> for KubernetesApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => match status.code {
                // 401 is retryable, because the client reloads an expired token.
                401 | 408 | 429 | 500.. => Self::Unavailable(status.message),
                code => Self::Rejected(code, status.message),
            },
            client_error => {
                let causes =
                    std::iter::successors(Some(&client_error as &dyn std::error::Error), |error| {
                        error.source()
                    });
                Self::Unavailable(causes.last().map(ToString::to_string).unwrap_or_default())
            }
        }
    }
}

/// The delay has full jitter, so that attempts do not all retry against a recovering server simultaneously.
fn compute_backoff_delay(failure_count: u32) -> Duration {
    BACKOFF.compute_delay(failure_count, generate_random_u64() as u32)
}

/// Returns the delays between `max_tries` tries of a request.
pub(super) fn build_backoff(max_tries: u32) -> impl backon::Backoff {
    (1..max_tries).map(compute_backoff_delay)
}

pub(super) async fn sleep_with_backoff(failure_count: u32) {
    sleep(compute_backoff_delay(failure_count)).await;
}

pub(super) struct NamespaceClient {
    pub uid: ResourceId,
    pub cache: Arc<WatchCache>,
    pub pods: Api<Pod>,
    jobs: Api<Job>,
    name: String,
    namespaces: Api<core::Namespace>,
    /// Whether the namespace enforces the `restricted` profile, and when that was read.
    profile_cache: Mutex<(bool, Instant)>,
    request_permits: Arc<Semaphore>,
}

/// Creates a client for each namespace in `accounts`. Returns after every watch has completed its initial list.
pub(super) async fn connect_namespaces(
    accounts: &[ServiceAccount],
    watches: &mut JoinSet<()>,
) -> Result<BTreeMap<Arc<str>, Arc<NamespaceClient>>, KubernetesError> {
    let mut namespaces = BTreeMap::new();
    if !accounts.is_empty() {
        let client = create_client().await.map_err(KubernetesError::Config)?;
        let request_permits = Arc::new(Semaphore::new(MAX_CONCURRENT_REQUESTS));
        for name in accounts.iter().map(|account| &account.namespace).collect::<BTreeSet<_>>() {
            let connect_result =
                NamespaceClient::connect_namespace(&client, name, request_permits.clone(), watches)
                    .await;
            let to_namespace_error = |error: KubernetesApiError| {
                KubernetesError::Namespace(name.clone(), error.to_string())
            };
            namespaces.insert(name.clone(), Arc::new(connect_result.map_err(to_namespace_error)?));
        }
    }
    Ok(namespaces)
}

/// Like `kubectl`, does not send requests for a loopback address to the proxy in `HTTPS_PROXY`.
async fn create_client() -> kube::Result<Client> {
    let mut config = Config::infer().await.map_err(kube::Error::InferConfig)?;
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        let environment_proxies = ["HTTPS_PROXY", "https_proxy"]
            .map(|name| std::env::var(name).ok().and_then(|url| url.parse().ok()));
        if environment_proxies.contains(&config.proxy_url) {
            config.proxy_url = None;
        }
    }
    Client::try_from(config)
}

async fn send_request<T>(
    request_permits: &Semaphore,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, KubernetesApiError> {
    let _permit = request_permits.acquire().await;
    Ok(timeout(REQUEST_TIMEOUT, request).await.map_err(|_| {
        KubernetesApiError::Unavailable(format!("the request timed out after {REQUEST_TIMEOUT:?}"))
    })??)
}

impl NamespaceClient {
    async fn connect_namespace(
        client: &Client,
        name: &str,
        request_permits: Arc<Semaphore>,
        watches: &mut JoinSet<()>,
    ) -> Result<Self, KubernetesApiError> {
        let namespace_api = Api::<core::Namespace>::all(client.clone());
        let namespace = (|| send_request(&request_permits, namespace_api.get(name)))
            .retry(build_backoff(u32::MAX))
            .when(KubernetesApiError::is_retryable)
            .notify(|error, _| tracing::warn!("cannot read namespace {name}, retrying: {error}"))
            .await?;
        let uid = namespace.uid().unwrap_or_default().into();
        let (jobs, pods) =
            (Api::namespaced(client.clone(), name), Api::namespaced(client.clone(), name));
        let stagger_objects = watcher::Config::default().labels(JOB_LABEL);
        let cache = Arc::default();
        start_watch(jobs.clone(), stagger_objects.clone(), &cache, watches).await?;
        start_watch(pods.clone(), stagger_objects, &cache, watches).await?;
        for selector in ["type=Warning", &format!("reason={IMAGE_PULL_REASON}")] {
            let events = Api::<Event>::namespaced(client.clone(), name);
            start_watch(events, watcher::Config::default().fields(selector), &cache, watches)
                .await?;
        }
        Ok(Self {
            uid,
            cache,
            pods,
            jobs,
            name: name.into(),
            namespaces: namespace_api,
            profile_cache: Mutex::new((pod_security::is_restricted(&namespace), Instant::now())),
            request_permits,
        })
    }

    /// Returns the previous result if the namespace cannot be read.
    pub async fn enforces_restricted_profile(&self) -> bool {
        let (is_restricted, read_at) = &mut *self.profile_cache.lock().await;
        if read_at.elapsed() > PROFILE_CACHE_TTL {
            let request = self.namespaces.get(&self.name);
            if let Ok(namespace) = send_request(&self.request_permits, request).await {
                *is_restricted = pod_security::is_restricted(&namespace);
            }
            *read_at = Instant::now();
        }
        *is_restricted
    }

    async fn send_request_and_cache_response<K: WatchedResource>(
        &self,
        request: impl Future<Output = kube::Result<K>>,
    ) -> Result<(), KubernetesApiError> {
        send_request(&self.request_permits, request)
            .await
            .map(|object| object.update_cache(&self.cache, false))
    }

    pub async fn create_job(&self, job: &Job) -> Result<(), KubernetesApiError> {
        self.send_request_and_cache_response(self.jobs.create(&PostParams::default(), job)).await
    }

    /// Compare-and-set: the patch is rejected unless the Job's UID and control state still match `observed_job`.
    pub async fn update_control_state(
        &self,
        name: &str,
        observed_job: &ObservedJob,
        new_state: &JobControlState,
    ) -> Result<(), KubernetesApiError> {
        let path = control_state::build_annotation_pointer();
        let mut operations = vec![
            json!({ "op": "test", "path": "/metadata/uid", "value": observed_job.uid }),
            json!({ "op": "test", "path": path, "value": observed_job.control_state.to_json() }),
            json!({ "op": "replace", "path": path, "value": new_state.to_json() }),
        ];
        if new_state.released && !observed_job.control_state.released {
            operations.push(json!({ "op": "replace", "path": "/spec/suspend", "value": false }));
        }
        let patch = Patch::<()>::Json(from_json_value(operations.into()));
        self.send_request_and_cache_response(self.jobs.patch(name, &PatchParams::default(), &patch))
            .await
    }

    pub async fn remove_scheduling_gate(
        &self,
        pod: &ObservedPod,
    ) -> Result<(), KubernetesApiError> {
        let patch = Patch::Strategic(json!({
            "metadata": { "uid": pod.uid },
            "spec": { "schedulingGates": [{ "name": SCHEDULING_GATE, "$patch": "delete" }] },
        }));
        self.send_request_and_cache_response(self.pods.patch(
            &pod.name,
            &PatchParams::default(),
            &patch,
        ))
        .await
    }

    pub async fn delete_pod(&self, pod: &ObservedPod) -> Result<(), KubernetesApiError> {
        send_request(
            &self.request_permits,
            self.pods.delete(&pod.name, &build_delete_params(&pod.uid)),
        )
        .await
        .map(drop)
    }

    pub async fn delete_job(&self, name: &str, uid: &ResourceId) {
        match send_request(&self.request_permits, self.jobs.delete(name, &build_delete_params(uid)))
            .await
        {
            Ok(_) | Err(KubernetesApiError::Rejected(404 | 409, _)) => {}
            Err(error) => tracing::warn!("cannot delete the Job {name}: {error}"),
        }
    }

    /// Refreshes the cached Job from the API server. A watch may lag, so only a direct read confirms a deletion.
    pub async fn read_job(&self, name: &str) -> Result<(), KubernetesApiError> {
        let list_params = ListParams::default().fields(&format!("metadata.name={name}"));
        let list = send_request(&self.request_permits, self.jobs.list(&list_params)).await?;
        match list.items.first() {
            Some(job) => job.update_cache(&self.cache, false),
            None => self.cache.mark_job_deleted(
                name,
                parse_resource_version(list.metadata.resource_version.as_deref()),
            ),
        }
        Ok(())
    }

    pub async fn read_pods(&self, name: &str) -> Result<(), KubernetesApiError> {
        let list_params = ListParams::default().labels(&format!("{OWNER_NAME_LABEL}={name}"));
        let list = send_request(&self.request_permits, self.pods.list(&list_params)).await?;
        self.cache.apply_pod_list(
            name,
            &list.items,
            parse_resource_version(list.metadata.resource_version.as_deref()),
        );
        Ok(())
    }
}

fn build_delete_params(uid: &ResourceId) -> DeleteParams {
    DeleteParams::background()
        .preconditions(Preconditions { uid: Some(uid.to_string()), resource_version: None })
}

/// Returns after the initial list, and leaves the watch running. `watcher` lists again when the watch expires.
async fn start_watch<K>(
    api: Api<K>,
    config: watcher::Config,
    cache: &Arc<WatchCache>,
    watches: &mut JoinSet<()>,
) -> Result<(), KubernetesApiError>
where
    K: WatchedResource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (ready_sender, ready_receiver) = oneshot::channel();
    let (cache, mut ready_sender) = (cache.clone(), Some(ready_sender));
    watches.spawn(async move {
        let (mut events, mut listed_uids, mut failure_count) =
            (watcher(api, config).boxed(), HashSet::new(), 0);
        while let Some(event) = events.next().await {
            // `Init` precedes every list request, so it does not indicate recovery.
            if !matches!(event, Ok(watcher::Event::Init) | Err(_)) {
                failure_count = 0;
            }
            match event {
                Ok(watcher::Event::Init) => listed_uids.clear(),
                Ok(watcher::Event::InitApply(object)) => {
                    listed_uids.extend(object.uid().map(ResourceId::from));
                    object.update_cache(&cache, false);
                }
                Ok(watcher::Event::InitDone) => {
                    K::remove_unlisted_objects(&std::mem::take(&mut listed_uids), &cache);
                    match ready_sender.take() {
                        Some(ready_sender) => drop(ready_sender.send(Ok(()))),
                        None => tracing::info!(
                            "relisted {} after the Kubernetes watch expired",
                            K::plural(&())
                        ),
                    }
                }
                Ok(watcher::Event::Apply(object)) => object.update_cache(&cache, false),
                Ok(watcher::Event::Delete(object)) => object.update_cache(&cache, true),
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if status.is_forbidden()
                        && let Some(ready_sender) = ready_sender.take() =>
                {
                    return drop(
                        ready_sender
                            .send(Err(KubernetesApiError::Rejected(status.code, status.message))),
                    );
                }
                Err(error) => {
                    failure_count += 1;
                    if failure_count > 1 {
                        tracing::warn!(
                            "the Kubernetes watch failed for {} ({failure_count} consecutive failures): {error}",
                            K::plural(&())
                        );
                    }
                    sleep_with_backoff(failure_count).await;
                }
            }
        }
    });
    ready_receiver.await.expect("the watch task should report the result of its initial list")
}
