//! Runs reduced-size versions of the scenarios in `testing/benchmarks`.

use std::path::Path;
use std::time::Duration;

use stagger_benchmarks::faults::{self, FaultKind, FaultOptions};
use stagger_benchmarks::retry_storm::{self, PoolLimitMode};
use stagger_benchmarks::{graphs, launch_burst, mixed_schedules};
use stagger_harness::ClusterConfig;

use crate::BINARY;

fn assert_fault_tolerance(faults: &[FaultKind], nats_nodes: u16) {
    let options = FaultOptions {
        faults: faults.into(),
        jobs: 50,
        nats_program: "nats-server".into(),
        nats_nodes,
        seed: 1,
    };
    let report = faults::run_fault_scenario(Path::new(BINARY), &options);
    assert!(report.stream.distinct_count > options.jobs * faults.len(), "{report}");
}

const NATS_FAULTS: &[FaultKind] = &[
    FaultKind::KillNats,
    FaultKind::FreezeLeaderInBatch,
    FaultKind::KillNats,
    FaultKind::KillLeaderInBatch,
    FaultKind::WipeNats,
];

/// These have their own cluster, because libfaketime slows the servers.
const CLOCK_AND_DISK_FAULTS: &[FaultKind] = &[
    FaultKind::SkewFollowerClock,
    FaultKind::StepAllClocks,
    FaultKind::CloneServer,
    FaultKind::CorruptLog,
    FaultKind::RevertFollowerDisk,
];

#[test]
fn tolerates_clock_and_disk_faults() {
    assert_fault_tolerance(CLOCK_AND_DISK_FAULTS, 1);
}

#[test]
fn tolerates_every_other_fault_kind() {
    let mut faults = FaultKind::list_kinds().to_vec();
    faults.retain(|fault| !CLOCK_AND_DISK_FAULTS.contains(fault));
    assert_fault_tolerance(&faults, 1);
}

#[test]
fn tolerates_faults_on_clustered_nats() {
    assert_fault_tolerance(NATS_FAULTS, 3);
}

#[test]
fn publishes_all_simultaneous_launches_spanning_multiple_log_entries() {
    let config =
        ClusterConfig { sync_delay: Some(Duration::from_millis(5)), ..ClusterConfig::default() };
    assert_eq!(
        launch_burst::measure_launch_bursts(Path::new(BINARY), config, 5_000, 1, 4).lags.len(),
        1
    );
}

#[test]
fn publishes_each_due_launch_once_across_failover() {
    let generate_fleet = || {
        let schedules =
            ["*/5 * * * *", "0 * * * *", "@daily", "*/7 * * * * *", "15,45 */2 * * mon-fri"];
        (0..50)
            .map(|number| format!("\njob{number}\t{}", schedules[number % schedules.len()]))
            .collect()
    };
    let corpus_path =
        std::env::var_os("STAGGER_CORPUS").map(|corpus| Path::new(&corpus).join("fleet.tsv"));
    let (fleet, backlog_seconds) = match corpus_path {
        Some(file) => (std::fs::read_to_string(file).unwrap(), 3_600),
        None => (generate_fleet(), 600),
    };
    let report = mixed_schedules::run_mixed_schedules(
        Path::new(BINARY),
        &fleet,
        Duration::from_secs(6),
        Duration::from_secs(backlog_seconds),
    );
    assert!(report.passes_verification() && report.due_count > 100, "{report}");
}

#[test]
fn enforces_pool_limits_and_completes_runs_during_retry_storm() {
    let report = retry_storm::measure_retry_storm(
        Path::new(BINARY),
        PoolLimitMode::All,
        200,
        Duration::from_secs(4),
    );
    assert!(
        report.peak_concurrency <= retry_storm::POOL_SLOTS
            && report.failed_attempts <= 20
            && report.succeeded_count == 200,
        "{report}"
    );
}

#[test]
fn runs_each_chained_task_and_fan_out_item_once() {
    assert_eq!(graphs::measure_chain_latency(Path::new(BINARY), 20, 1).0.len(), 19);
    assert_eq!(graphs::measure_item_throughput(Path::new(BINARY), 500).rates.len(), 10);
}
