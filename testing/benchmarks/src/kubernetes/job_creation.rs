//! Measures the creation of many Jobs due in the same second, with a watch. No Job controller runs, so no pod is created.

use std::cell::Cell;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::PostParams;
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stagger_harness::{
    ClusterConfig, KubernetesControlPlane, block_on, get_current_time, sleep_until, wait_until,
};
use stagger_model::Timestamp;

use super::KUBERNETES_KEY;
use crate::format_job_file;

const UNTHROTTLED_API_FLAGS: [&str; 3] = [
    "--enable-priority-and-fairness=false",
    "--max-requests-inflight=0",
    "--max-mutating-requests-inflight=0",
];
/// The CronJob controller lists a namespace's Jobs for each CronJob, so small namespaces are its best case.
const CRONJOBS_PER_NAMESPACE: usize = 100;
const MAX_CONCURRENT_REQUESTS: usize = 32;
const SETUP_TIME: Duration = Duration::from_secs(15);

pub struct JobCreationReport {
    pub jobs: usize,
    /// For each creator, the delay from the due time until the watch observed the last Job.
    pub durations: [(&'static str, Duration); 4],
}

/// Measures how long each creator takes to create `jobs` Jobs. Each measurement uses a new control plane.
pub fn measure_job_creation(binary: &Path, jobs: usize) -> JobCreationReport {
    let sample_job = Cell::new(None);
    let measure_creation = |workers,
                            prepare: &dyn Fn(
        &stagger_harness::TestCluster,
        &mut KubernetesControlPlane,
    ) -> Timestamp| {
        let config = ClusterConfig {
            servers: if workers > 0 { 3 } else { 1 },
            workers,
            slots: jobs as u32,
            ..ClusterConfig::default()
        };
        let (cluster, mut kubernetes) =
            super::start_cluster(binary, config, &UNTHROTTLED_API_FLAGS);
        let watch = kubernetes.watch_jobs();
        let due_at = prepare(&cluster, &mut kubernetes);
        sleep_until(due_at + Duration::from_secs(5));
        wait_until("every Job to be created", || watch.list_jobs().len() >= jobs);
        sample_job.set(kubernetes.list_jobs().pop());
        watch
            .list_jobs()
            .into_iter()
            .map(|(_, observed_at)| observed_at.get_duration_since(due_at))
            .max()
            .unwrap()
    };
    let spec = json!({ "template": { "spec": { "restartPolicy": "Never", "containers": [{ "name": "job", "image": "none" }] } } });
    let build_object = |number: usize, spec: &Value| json!({ "metadata": { "name": format!("job{number}") }, "spec": spec });

    let controller_duration = measure_creation(0, &|_, kubernetes| {
        kubernetes.start_controllers("cronjob-controller", &["--concurrent-cron-job-syncs=50"]);
        let (client, namespace) =
            (&kubernetes.client, |number| format!("burst{}", number / CRONJOBS_PER_NAMESPACE));
        let namespaces = (0..jobs)
            .step_by(CRONJOBS_PER_NAMESPACE)
            .map(|number| json!({ "metadata": { "name": namespace(number) } }));
        create_objects(
            namespaces.map(|namespace| (Api::<Namespace>::all(client.clone()), namespace)),
        );
        let due_at =
            Timestamp::from_seconds(((get_current_time() + SETUP_TIME).as_seconds() / 60 + 1) * 60);
        let spec = json!({ "schedule": due_at.to_jiff().strftime("%M %H * * *").to_string(), "timeZone": "UTC", "jobTemplate": { "spec": spec } });
        create_objects((0..jobs).map(|number| {
            (
                Api::<CronJob>::namespaced(client.clone(), &namespace(number)),
                build_object(number, &spec),
            )
        }));
        due_at
    });
    let stagger_duration = measure_creation(1, &|cluster, _| {
        let due_at = (get_current_time() + SETUP_TIME).truncate_to_second();
        let schedule = due_at.to_jiff().strftime("%S %M %H * * *");
        cluster.apply_yaml(&format_job_file(
            "burst.job",
            jobs,
            &format!("schedule: '{schedule}', run: 'true', {KUBERNETES_KEY}"),
        ));
        due_at
    });
    let measure_direct_client = |build_job: &dyn Fn(usize) -> Value| {
        measure_creation(0, &|_, kubernetes| {
            let (due_at, api) = (
                get_current_time() + SETUP_TIME,
                Api::<Job>::namespaced(
                    kubernetes.client.clone(),
                    KubernetesControlPlane::NAMESPACE,
                ),
            );
            sleep_until(due_at);
            create_objects((0..jobs).map(|number| (api.clone(), build_job(number))));
            due_at
        })
    };
    let mut stagger_job = json!(sample_job.take().unwrap());
    stagger_job["spec"]["selector"].take();
    stagger_job["spec"]["template"]["metadata"]["labels"].take();
    let stagger_job_duration = measure_direct_client(
        &|number| json!({ "metadata": { "name": format!("job{number}"), "annotations": stagger_job["metadata"]["annotations"] }, "spec": stagger_job["spec"] }),
    );
    let minimal_job_duration = measure_direct_client(&|number| build_object(number, &spec));
    JobCreationReport {
        jobs,
        durations: [
            ("a direct API client, with Stagger's Job spec", stagger_job_duration),
            ("a direct API client, with the CronJob controller's Job spec", minimal_job_duration),
            ("the CronJob controller", controller_duration),
            ("Stagger", stagger_duration),
        ],
    }
}

fn create_objects<K: Resource + Clone + fmt::Debug + Serialize + DeserializeOwned>(
    objects: impl Iterator<Item = (Api<K>, Value)>,
) {
    let create_object = |(api, object): (Api<K>, Value)| async move {
        api.create(&PostParams::default(), &serde_json::from_value(object).unwrap()).await.unwrap();
    };
    block_on(stream::iter(objects).for_each_concurrent(MAX_CONCURRENT_REQUESTS, create_object));
}

impl fmt::Display for JobCreationReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Jobs", self.jobs)?;
        self.durations.iter().try_for_each(|(creator, duration)| {
            write!(
                f,
                "\n{creator}: {duration:.2?}, {:.0} per second",
                self.jobs as f64 / duration.as_secs_f64()
            )
        })
    }
}
