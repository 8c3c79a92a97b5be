//! Kills and suspends workers and leaders at random, while Jobs are in every lifecycle stage.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use stagger_harness::{
    ClusterConfig, FakeKubelet, KubernetesControlPlane, Signal, TestCluster, wait_until,
};

use super::KUBERNETES_KEY;
use crate::SetComparison;

const LEASE: Duration = Duration::from_secs(2);
/// Every task whose index is a multiple of this value exits with code 3.
const FAILURE_PERIOD: usize = 10;

pub struct KillScenarioReport {
    pub tasks: usize,
    pub faults: BTreeMap<&'static str, usize>,
    /// The number of Jobs observed in each stage immediately after a fault.
    pub stages: BTreeMap<&'static str, usize>,
}

/// Panics unless each task has exactly one attempt, one Job and one start, a complete log and the expected state.
pub fn run_kill_scenario(binary: &Path, tasks: usize, seed: u64) -> KillScenarioReport {
    let slots = (tasks as u32 / 25).max(4);
    let config = ClusterConfig {
        workers: 2,
        slots,
        server_flags: format!("--lease {}s", LEASE.as_secs()),
        ..ClusterConfig::default()
    };
    let (mut cluster, mut kubernetes) = super::start_cluster(binary, config, &[]);
    kubernetes.start_controllers(KubernetesControlPlane::CONTROLLERS, &[]);
    let (_kubelet, job_watch) =
        (FakeKubelet::start_node(&cluster, &kubernetes), kubernetes.watch_jobs());
    let script = format!(
        "echo $STAGGER_ITEM >> marks; echo start; sleep 0.$((STAGGER_ITEM % 7)); echo end; \
         [ $((STAGGER_ITEM % {FAILURE_PERIOD})) != 0 ] || exit 3"
    );
    cluster.apply_yaml(&format!(
        "jobs: {{ many: {{ for_each: {tasks}, run: '{script}', {KUBERNETES_KEY} }} }}"
    ));
    let launch = cluster.build_command("trigger many").assert_success();

    let mut rng = fastrand::Rng::with_seed(seed);
    let mut report = KillScenarioReport { tasks, faults: BTreeMap::new(), stages: BTreeMap::new() };
    let mut started_count = 0;
    while started_count < tasks {
        sleep(Duration::from_millis(rng.u64(..400)));
        *report.faults.entry(inject_fault(&mut cluster, &mut rng)).or_default() += 1;
        kubernetes
            .list_jobs()
            .iter()
            .for_each(|job| *report.stages.entry(get_stage(job)).or_default() += 1);
        cluster.start_stopped_processes();
        cluster.wait_until_healthy();
        wait_until("another task to start", || cluster.read_lines("marks").len() > started_count);
        started_count = cluster.read_lines("marks").len();
    }
    cluster.wait_for_run_state(&launch, "failed");
    wait_until("every Job to be deleted", || kubernetes.list_jobs().is_empty());

    let starts =
        SetComparison::new(cluster.read_lines("marks"), (0..tasks).map(|item| item.to_string()));
    assert!(
        starts.passes_verification() && starts.distinct_count == tasks,
        "expected one start for each task: {starts}"
    );
    let names = SetComparison::new(job_watch.list_jobs().into_iter().map(|(name, _)| name), []);
    assert!(
        names.passes_verification() && names.distinct_count == tasks,
        "expected one Job for each task: {names}"
    );
    let expected = (0..tasks).map(|item| match item % FAILURE_PERIOD {
        0 => format!("{item},1,failed,3,true"),
        _ => format!("{item},1,succeeded,0,"),
    });
    let query = "SELECT item, attempt, state, exit_code, output_tail = 'start\nend\n' AS is_whole FROM attempts ORDER BY item_index";
    assert_eq!(cluster.query_rows(query), Vec::from_iter(expected));
    report
}

fn inject_fault(cluster: &mut TestCluster, rng: &mut fastrand::Rng) -> &'static str {
    let worker = rng.u16(1..=2);
    match rng.u8(..10) {
        0..4 => cluster.workers.remove(&worker).map(|_| "worker killed").unwrap(),
        4..6 => cluster.servers.remove(&cluster.find_leader()).map(|_| "leader killed").unwrap(),
        6 => {
            cluster.servers.remove(&cluster.find_leader());
            cluster.workers.clear();
            "leader and every worker killed"
        }
        7 => {
            cluster.workers.remove(&worker);
            std::fs::remove_file(cluster.get_path(&format!("worker{worker}/worker.id"))).unwrap();
            "worker killed, and its identity deleted"
        }
        8 => {
            cluster.workers[&worker].send_signal(Signal::SIGSTOP);
            sleep(LEASE + stagger_state::LEASE_MARGIN + Duration::from_secs(1));
            cluster.workers[&worker].send_signal(Signal::SIGCONT);
            "worker suspended past its lease expiry"
        }
        _ => cluster
            .workers
            .remove(&worker)
            .map(|worker| worker.stop_gracefully())
            .map(|()| "worker stopped")
            .unwrap(),
    }
}

fn get_stage(job: &Job) -> &'static str {
    let stage = &job.annotations()["stagger/stage"];
    let has_ended =
        job.status.as_ref().is_some_and(|status| status.succeeded.or(status.failed).is_some());
    let stages = [
        (has_ended, "ended"),
        (stage.contains("pod"), "running"),
        (stage.contains("released"), "released"),
    ];
    stages.into_iter().find_map(|(is_match, name)| is_match.then_some(name)).unwrap_or("suspended")
}

impl fmt::Display for KillScenarioReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tasks, faults, stages } = self;
        writeln!(
            f,
            "{tasks} tasks: each had one Job, started once, and ended in the expected state"
        )?;
        write!(f, "faults: {faults:?}\nJob stages after faults: {stages:?}")
    }
}
