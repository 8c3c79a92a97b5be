//! Scenarios on a real API server, etcd and controllers.

pub mod job_creation;
pub mod kill_scenario;
pub mod migration;

use std::path::Path;

use stagger_harness::{ClusterConfig, KubernetesControlPlane, TestCluster, TestEnvironment};

/// The job file key that runs a task in the namespace `stagger-tasks`.
pub const KUBERNETES_KEY: &str = "kubernetes: { namespace: stagger-tasks, image: plain }";

/// Starts a Kubernetes control plane, and a Stagger cluster whose workers run tasks as Jobs.
pub fn start_cluster(
    binary: &Path,
    config: ClusterConfig,
    api_flags: &[&str],
) -> (TestCluster, KubernetesControlPlane) {
    let environment = TestEnvironment::new(binary, config.servers);
    let kubernetes = KubernetesControlPlane::start_control_plane(&environment, api_flags);
    let worker_flags = format!("--kubernetes {}", KubernetesControlPlane::NAMESPACE);
    (
        TestCluster::start_in_environment(environment, ClusterConfig { worker_flags, ..config }),
        kubernetes,
    )
}
