//! Migrates a cluster while its Jobs run.

use std::path::Path;

use stagger_harness::{ClusterConfig, FakeKubelet, KubernetesControlPlane, wait_until};

use super::KUBERNETES_KEY;

/// Panics unless `binary` adopts the `task_count` Jobs that `released_binary` started, and records their results.
pub fn run_adoption_scenario(released_binary: &Path, binary: &Path, task_count: usize) {
    let config = ClusterConfig { slots: task_count as u32, ..ClusterConfig::default() };
    let (mut cluster, mut kubernetes) = super::start_cluster(released_binary, config, &[]);
    kubernetes.start_controllers(KubernetesControlPlane::CONTROLLERS, &[]);
    let (_kubelet, job_watch) =
        (FakeKubelet::start_node(&cluster, &kubernetes), kubernetes.watch_jobs());
    let script = "echo $STAGGER_ITEM >> marks; until [ -e go ]; do sleep 0.1; done";
    cluster.apply_yaml(&format!(
        "jobs: {{ many: {{ for_each: {task_count}, run: '{script}', {KUBERNETES_KEY} }} }}"
    ));
    let launch = cluster.build_command("trigger many").assert_success();
    wait_until("every task to start", || cluster.read_lines("marks").len() == task_count);
    cluster.servers.clear();
    cluster.workers.clear();

    cluster.set_binary(binary);
    cluster.start_stopped_processes();
    cluster.wait_until_healthy();
    cluster.write_file("go", "");
    cluster.wait_for_run_state(&launch, "succeeded");
    wait_until("every Job to be deleted", || kubernetes.list_jobs().is_empty());
    let counts = [
        cluster.read_lines("marks").len(),
        job_watch.list_jobs().len(),
        cluster.count_rows("attempts"),
    ];
    assert_eq!(
        counts, [task_count; 3],
        "expected one start, one Job and one attempt for each task"
    );
}
