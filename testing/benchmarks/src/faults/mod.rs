//! Injects faults into a cluster under load, and then counts duplicate and missing launches and task executions.

mod copies;
mod corruption;
mod fault;
mod operations;
mod report;
mod upgrades;
mod workload;

use std::path::Path;
use std::time::Duration;

pub use fault::FaultKind;
pub use report::FaultReport;
pub use upgrades::{run_migration_scenario, run_rolling_upgrade_scenario};

use operations::BackfillWorkload;
use stagger_harness::{ClusterConfig, LaunchSubscriber, TestCluster, get_current_time};
use workload::{FaultWorkload, JOB_COUNTS_BY_TEAM, JobCounts};

/// The worker lease duration, which is short enough to expire within `WORKER_FAULT_MILLIS`.
const LEASE: Duration = Duration::from_secs(2);

pub struct FaultOptions {
    /// The faults to inject, in order.
    pub faults: Vec<FaultKind>,
    /// The number of jobs without tasks. Each publishes a launch every second.
    pub jobs: usize,
    pub nats_program: String,
    pub nats_nodes: u16,
    pub seed: u64,
}

struct FaultScenario {
    cluster: TestCluster,
    subscriber: LaunchSubscriber,
    workload: FaultWorkload,
    operations: BackfillWorkload,
    rng: fastrand::Rng,
}

impl FaultScenario {
    fn start_scenario(binary: &Path, options: &FaultOptions, job_counts: JobCounts) -> Self {
        let config = ClusterConfig {
            workers: 2,
            slots: 32,
            nats_program: options.nats_program.clone(),
            nats_nodes: options.nats_nodes,
            is_proxied: true,
            clock_offset: options.faults.iter().any(|fault| fault.needs_fake_clocks()).then_some(0),
            server_flags: format!("--lease {}s", LEASE.as_secs()),
            ..ClusterConfig::default()
        };
        let cluster = TestCluster::start_cluster(binary, config);
        Self {
            subscriber: LaunchSubscriber::new(&cluster.nats),
            workload: FaultWorkload::apply_jobs(&cluster, options.jobs, job_counts),
            operations: BackfillWorkload::apply_job(&cluster),
            cluster,
            rng: fastrand::Rng::with_seed(options.seed),
        }
    }

    #[track_caller]
    fn assert_equal_digests(&self) {
        let digests = self.cluster.collect_state_digests();
        assert!(
            digests.iter().all(|digest| *digest == digests[0]),
            "the state digests differ: {digests:?}"
        );
    }
}

pub fn run_fault_scenario(binary: &Path, options: &FaultOptions) -> FaultReport {
    let mut scenario = FaultScenario::start_scenario(binary, options, JOB_COUNTS_BY_TEAM);
    for (number, &fault) in (1..).zip(&options.faults) {
        eprintln!("{} fault {number}: {fault:?}", get_current_time());
        let clients = scenario.operations.spawn_clients(&scenario.cluster);
        scenario.inject_fault(fault);
        scenario.repair_cluster();
        clients.into_iter().for_each(|client| client.join().unwrap());
    }
    scenario.verify_outcome(&options.faults)
}
