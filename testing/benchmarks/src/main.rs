//! Runs a benchmark at full size. It prints its measurements, and fails if a guarantee is violated.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use stagger_benchmarks::faults::{self, FaultKind};
use stagger_benchmarks::isolation::{self, IsolationScenario};
use stagger_benchmarks::retry_storm::{self, PoolLimitMode};
use stagger_benchmarks::targets::{self, PerformanceTargetGroup, PerformanceTargetResult};
use stagger_benchmarks::{
    balance, failover, graphs, history, kubernetes, launch_burst, mixed_schedules, pages, soak,
    worst_case,
};
use stagger_harness::ClusterConfig;
use stagger_model::parse_duration;

#[derive(Parser)]
struct BenchmarkArgs {
    /// The stagger binary [default: the one from the same build]
    #[arg(long, global = true)]
    stagger: Option<PathBuf>,
    #[command(subcommand)]
    benchmark: BenchmarkCommand,
}

#[derive(clap::Subcommand)]
enum BenchmarkCommand {
    /// Measure every performance target, and print the results as a table
    Targets {
        /// Measure only these groups
        #[arg(long, value_delimiter = ',')]
        only: Vec<PerformanceTargetGroup>,
        /// Divide every job count by this number
        #[arg(long, default_value_t = 1)]
        divisor: usize,
    },
    /// Time every command and API route on worst-case job files, at two sizes
    Wide {
        #[arg(long, default_value_t = 1)]
        divisor: usize,
    },
    /// Measure how late one team's per-second jobs are while another team loads the cluster
    Isolation {
        /// Run only these scenarios
        #[arg(long, value_delimiter = ',')]
        only: Vec<IsolationScenario>,
        /// Divide the size of each accepted load by this number
        #[arg(long, default_value_t = 1)]
        divisor: usize,
    },
    /// Run a mixed workload, and sample memory usage, open files and Raft log size
    Soak {
        #[arg(long, default_value = "30m", value_parser = parse_duration)]
        length: Duration,
    },
    /// Measure launch latency for many jobs that are due in the same second
    Herd {
        #[arg(long, default_value_t = 10_000)]
        jobs: usize,
        #[arg(long, default_value_t = 10)]
        herds: usize,
    },
    /// Measure launch latency just after the leader receives SIGKILL, SIGSTOP or SIGTERM
    Failover {
        #[arg(long, default_value_t = 10)]
        times: usize,
    },
    /// Run the jobs in FILE, and kill the leader halfway through the run
    Fleet {
        /// A tab-separated file of job names and schedules, with a header row
        file: PathBuf,
        #[arg(long, default_value = "10m", value_parser = parse_duration)]
        length: Duration,
    },
    /// Forecast and balance the jobs in FILE (as for `fleet`), with random durations and slot counts
    Balance {
        file: PathBuf,
        /// The number of teams, each of which runs a copy of every job
        #[arg(long, default_value_t = 1)]
        copies: usize,
        #[arg(long)]
        svg: Option<PathBuf>,
    },
    /// Generate launch and run history for the jobs in FILE (as for `fleet`) in a new data directory
    History {
        file: PathBuf,
        data: PathBuf,
        #[arg(long, default_value_t = 50)]
        copies: usize,
        #[arg(long, default_value_t = 100_000_000)]
        launches: u64,
    },
    /// Launch many jobs during a simulated database outage: with all pool limits, with only a slot limit, and with no limits
    Storm {
        #[arg(long, default_value_t = 1_000)]
        jobs: usize,
        #[arg(long, default_value = "30s", value_parser = parse_duration)]
        outage: Duration,
    },
    /// Measure the latency between consecutive tasks in a dependency chain
    Chain {
        #[arg(long, default_value_t = 100)]
        tasks: usize,
        #[arg(long, default_value_t = 10)]
        runs: usize,
    },
    /// Measure the throughput of one run with a large number of items
    Items {
        #[arg(long, default_value_t = 100_000)]
        items: usize,
    },
    /// Time each view of the web UI in Chromium, on three servers with 100,000 jobs
    Pages,
    /// Run Kubernetes tasks while workers and leaders are killed
    KubernetesKills {
        #[arg(long, default_value_t = 1_000)]
        tasks: usize,
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Compare Job creation times of a direct API client, the CronJob controller and Stagger, for Jobs due in the same second
    KubernetesHerd {
        #[arg(long, default_value_t = 1_000)]
        jobs: usize,
    },
    /// Kill a cluster of version 0.1.0 under load, and migrate its data
    Migration {
        /// The binary of version 0.1.0
        released_binary: PathBuf,
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Migrate a cluster of version 0.1.0 while its Kubernetes Jobs run
    KubernetesMigration { released_binary: PathBuf },
    /// Upgrade a cluster under load, one process at a time
    Upgrade {
        /// A binary that was built with testing/upgrade/next-version.patch
        next_binary: PathBuf,
    },
    /// Inject faults into a cluster under load
    Faults {
        #[arg(long, default_value_t = 300)]
        faults: usize,
        /// The number of jobs that publish a launch every second
        #[arg(long, default_value_t = 1_000)]
        jobs: usize,
        /// Inject only these kinds of fault
        #[arg(long, value_delimiter = ',')]
        only: Vec<FaultKind>,
        /// The name of the NATS server binary in target/tools
        #[arg(long, default_value = "nats-server")]
        nats: String,
        #[arg(long, default_value_t = 1)]
        nats_nodes: u16,
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
}

const ADOPTED_JOB_COUNT: usize = 20;

fn create_upgrade_options(seed: u64) -> faults::FaultOptions {
    faults::FaultOptions {
        faults: Vec::new(),
        jobs: 1_000,
        nats_program: "nats-server".into(),
        nats_nodes: 1,
        seed,
    }
}

fn main() {
    let BenchmarkArgs { stagger, benchmark } = BenchmarkArgs::parse();
    let binary =
        &stagger.unwrap_or_else(|| std::env::current_exe().unwrap().with_file_name("../stagger"));
    let read_file = |file: PathBuf| std::fs::read_to_string(file).unwrap();
    match benchmark {
        BenchmarkCommand::Targets { only, divisor } => {
            println!("{}", PerformanceTargetResult::HEADING);
            for &group in
                if only.is_empty() { PerformanceTargetGroup::value_variants() } else { &only }
            {
                targets::measure_target_group(binary, group, divisor)
                    .iter()
                    .for_each(|row| println!("{row}"));
            }
        }
        BenchmarkCommand::Herd { jobs, herds } => {
            println!(
                "{}",
                launch_burst::measure_launch_bursts(
                    binary,
                    ClusterConfig::default(),
                    jobs,
                    herds,
                    5
                )
            )
        }
        BenchmarkCommand::Wide { divisor } => {
            println!("{}", worst_case::measure_operations(binary, divisor))
        }
        BenchmarkCommand::Isolation { only, divisor } => {
            let scenarios =
                if only.is_empty() { IsolationScenario::value_variants() } else { &only };
            let failures = isolation::run_scenarios(binary, scenarios, divisor);
            assert!(failures.is_empty(), "these scenarios missed the target: {failures:?}");
        }
        BenchmarkCommand::Pages => pages::measure_page_times(binary),
        BenchmarkCommand::Soak { length } => soak::run_soak_test(binary, length),
        BenchmarkCommand::Failover { times } => {
            println!("{}", failover::measure_failover(binary, times))
        }
        BenchmarkCommand::Storm { jobs, outage } => {
            for pool_limits in [PoolLimitMode::All, PoolLimitMode::CapsOnly, PoolLimitMode::None] {
                println!("{}", retry_storm::measure_retry_storm(binary, pool_limits, jobs, outage));
            }
        }
        BenchmarkCommand::Chain { tasks, runs } => {
            println!("{}", graphs::measure_chain_latency(binary, tasks, runs))
        }
        BenchmarkCommand::KubernetesKills { tasks, seed } => {
            println!("{}", kubernetes::kill_scenario::run_kill_scenario(binary, tasks, seed))
        }
        BenchmarkCommand::KubernetesHerd { jobs } => {
            println!("{}", kubernetes::job_creation::measure_job_creation(binary, jobs))
        }
        BenchmarkCommand::Items { items } => {
            println!("{}", graphs::measure_item_throughput(binary, items))
        }
        BenchmarkCommand::Balance { file, copies, svg } => {
            println!(
                "{}",
                balance::measure_balance(binary, &read_file(file), copies, svg.as_deref())
            )
        }
        BenchmarkCommand::History { file, data, copies, launches } => {
            history::generate_history(&data, &read_file(file), copies, launches)
        }
        BenchmarkCommand::Fleet { file, length } => {
            let report = mixed_schedules::run_mixed_schedules(
                binary,
                &read_file(file),
                length,
                Duration::ZERO,
            );
            println!("{report}");
            assert!(
                report.passes_verification(),
                "the `fleet` benchmark found duplicate, missing or unexpected launches:\n{report}"
            );
        }
        BenchmarkCommand::Migration { released_binary, seed } => {
            println!(
                "{}",
                faults::run_migration_scenario(
                    &released_binary,
                    binary,
                    &create_upgrade_options(seed)
                )
            )
        }
        BenchmarkCommand::KubernetesMigration { released_binary } => {
            kubernetes::migration::run_adoption_scenario(
                &released_binary,
                binary,
                ADOPTED_JOB_COUNT,
            );
            println!("{ADOPTED_JOB_COUNT} running Jobs were adopted, and each started once")
        }
        BenchmarkCommand::Upgrade { next_binary } => {
            println!(
                "{}",
                faults::run_rolling_upgrade_scenario(
                    binary,
                    &next_binary,
                    &create_upgrade_options(1)
                )
            )
        }
        BenchmarkCommand::Faults { faults, jobs, only, nats, nats_nodes, seed } => {
            let faults = FaultKind::generate_sequence(
                if only.is_empty() { FaultKind::list_kinds() } else { &only },
                faults,
                seed,
            );
            let options =
                faults::FaultOptions { faults, jobs, nats_program: nats, nats_nodes, seed };
            println!("{}", faults::run_fault_scenario(binary, &options));
        }
    }
}
