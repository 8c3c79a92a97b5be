use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher;
use kube::{Api, Client, Config, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use stagger_model::Timestamp;
use tokio::task::JoinSet;

use super::{
    DaemonProcess, RUNTIME, TestEnvironment, block_on, find_tool, get_current_time, wait_until,
};

const ADMIN_TOKEN: &str = "test-admin";

/// A real Kubernetes control plane, with the project's manifests applied. The environment's workers
/// have only the permissions that those manifests grant.
pub struct KubernetesControlPlane {
    pub client: Client,
    directory: PathBuf,
    api_command: Command,
    controllers: Option<DaemonProcess>,
    api: Option<DaemonProcess>,
    _etcd: DaemonProcess,
}

impl KubernetesControlPlane {
    pub const NAMESPACE: &str = "stagger-tasks";

    /// The controllers that create and delete a Job's pods.
    pub const CONTROLLERS: &str =
        "job-controller,garbage-collector-controller,resourcequota-controller";

    pub fn start_control_plane(environment: &TestEnvironment, api_flags: &[&str]) -> Self {
        let (address, directory) = (environment.get_address(6443), environment.get_path(""));
        let key = rcgen::KeyPair::generate().unwrap();
        environment.write_file("kubernetes/accounts.key", key.serialize_pem());
        environment.write_file("kubernetes/accounts.pub", key.public_key_pem());
        environment.write_file(
            "kubernetes/tokens.csv",
            format!("{ADMIN_TOKEN},test,test,system:masters\n"),
        );
        let [etcd_client_url, etcd_peer_url] =
            [2379, 2380].map(|port| format!("http://{}", environment.get_address(port)));
        let build_command = |program, arguments: String| {
            let mut command = Command::new(find_tool(program));
            command
                .args(arguments.split_whitespace())
                .current_dir(environment.get_path("kubernetes"))
                .env_clear();
            command
        };
        let etcd_arguments = format!(
            "--data-dir etcd --listen-client-urls {etcd_client_url} --advertise-client-urls {etcd_client_url} --listen-peer-urls {etcd_peer_url} \
             --initial-advertise-peer-urls {etcd_peer_url} --initial-cluster default={etcd_peer_url}"
        );
        let etcd = DaemonProcess::spawn_command(
            &mut build_command("etcd", etcd_arguments),
            environment.get_path("etcd.log"),
        );
        // `SizeBasedListCostEstimate` is disabled because it requires a newer etcd than conda-forge provides.
        let mut api_command = build_command(
            "kube-apiserver",
            format!(
                "--etcd-servers {etcd_client_url} --cert-dir certs --bind-address {0} --advertise-address {0} \
             --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 --token-auth-file tokens.csv \
             --authorization-mode RBAC --service-account-issuer test --service-account-key-file accounts.pub \
             --service-account-signing-key-file accounts.key --feature-gates SizeBasedListCostEstimate=false",
                address.ip()
            ),
        );
        api_command.args(api_flags);
        let api = DaemonProcess::spawn_command(
            &mut api_command,
            environment.get_path("kube-apiserver.log"),
        );

        environment
            .write_file("kubernetes/admin", format_kubeconfig(environment, address, ADMIN_TOKEN));
        wait_until("the API server's certificate", || {
            environment.get_path("kubernetes/certs/apiserver.key").exists()
        });
        let client = block_on(async {
            let file = Kubeconfig::read_from(environment.get_path("kubernetes/admin")).unwrap();
            Client::try_from(
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap(),
            )
            .unwrap()
        });
        let mut kubernetes =
            Self { client, directory, api_command, controllers: None, api: Some(api), _etcd: etcd };
        kubernetes.wait_until_ready();

        let manifests = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/kubernetes");
        kubernetes.run_kubectl(&format!("apply --server-side --warnings-as-errors -k {manifests}"));
        let token = kubernetes.run_kubectl("create token stagger-worker -n stagger");
        environment.write_file(".kube/config", format_kubeconfig(environment, address, &token));
        kubernetes
    }

    pub fn start_controllers(&mut self, names: &str, flags: &[&str]) {
        let mut command = Command::new(find_tool("kube-controller-manager"));
        command.args([
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=100000",
            "--kube-api-burst=100000",
        ]);
        command
            .args(["--controllers", names, "--kubeconfig"])
            .arg(self.directory.join("kubernetes/admin"))
            .args(flags);
        self.controllers = Some(DaemonProcess::spawn_command(
            command.env_clear(),
            self.directory.join("kube-controller-manager.log"),
        ));
    }

    pub fn kill_controllers(&mut self) {
        self.controllers = None;
    }

    pub fn kill_api_server(&mut self) {
        self.api = None;
    }

    pub fn restart_api_server(&mut self) {
        self.api = Some(DaemonProcess::spawn_command(
            &mut self.api_command,
            self.directory.join("kube-apiserver.log"),
        ));
        self.wait_until_ready();
    }

    fn wait_until_ready(&mut self) {
        wait_until("the API server to become ready", || {
            let api = self.api.as_mut().unwrap();
            assert!(!api.has_exited(), "{}", api.read_output());
            self.try_run_kubectl("get --raw /readyz").is_ok()
        });
    }

    /// `arguments` are split at whitespace. The default namespace is [`Self::NAMESPACE`].
    pub fn try_run_kubectl(&self, arguments: &str) -> Result<String, String> {
        let mut command = Command::new(find_tool("kubectl"));
        command.env_clear().env("HOME", &self.directory).env("KUBECONFIG", "kubernetes/admin");
        let output = command
            .args(arguments.split_whitespace())
            .current_dir(&self.directory)
            .output()
            .unwrap();
        let decode_output = |bytes| String::from_utf8_lossy(bytes).trim_end().into();
        if output.status.success() {
            Ok(decode_output(&output.stdout))
        } else {
            Err(decode_output(&output.stderr))
        }
    }

    #[track_caller]
    pub fn run_kubectl(&self, arguments: &str) -> String {
        self.try_run_kubectl(arguments).unwrap()
    }

    pub fn list_jobs(&self) -> Vec<Job> {
        let jobs = Api::<Job>::namespaced(self.client.clone(), Self::NAMESPACE);
        block_on(jobs.list(&Default::default())).unwrap().items
    }

    pub fn watch_jobs(&self) -> KubernetesJobWatcher {
        let (jobs, observed_jobs) = (
            Api::<PartialObjectMeta<Job>>::all(self.client.clone()),
            Arc::<Mutex<BTreeMap<_, _>>>::default(),
        );
        let (shared_jobs, mut task) = (observed_jobs.clone(), JoinSet::new());
        let watch = async move {
            let mut jobs = watcher(jobs, watcher::Config::default())
                .default_backoff()
                .touched_objects()
                .boxed();
            while let Some(job) = jobs.next().await {
                if let Ok(job) = job {
                    shared_jobs
                        .lock()
                        .entry(job.uid().unwrap())
                        .or_insert_with(|| (job.name_any(), get_current_time()));
                }
            }
        };
        task.spawn_on(watch, RUNTIME.handle());
        KubernetesJobWatcher { observed_jobs, _task: task }
    }
}

fn format_kubeconfig(environment: &TestEnvironment, address: SocketAddr, token: &str) -> String {
    let ca_path = environment.get_path("kubernetes/certs/apiserver.crt");
    let cluster =
        json!({ "server": format!("https://{address}"), "certificate-authority": ca_path });
    let context = json!({ "cluster": "test", "user": "test", "namespace": KubernetesControlPlane::NAMESPACE });
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{ "name": "test", "cluster": cluster }],
        "users": [{ "name": "test", "user": { "token": token } }],
        "contexts": [{ "name": "test", "context": context }],
    })
    .to_string()
}

/// Records every Job that the API server creates, including Jobs that are later deleted.
pub struct KubernetesJobWatcher {
    observed_jobs: Arc<Mutex<BTreeMap<String, (String, Timestamp)>>>,
    _task: JoinSet<()>,
}

impl KubernetesJobWatcher {
    /// Returns each Job's name and when it was first observed. A reused name appears twice.
    pub fn list_jobs(&self) -> Vec<(String, Timestamp)> {
        self.observed_jobs.lock().values().cloned().collect()
    }
}
