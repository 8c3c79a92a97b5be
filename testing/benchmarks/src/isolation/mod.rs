//! Measures how late one team's per-second jobs are while another team loads the cluster, with a new cluster for each scenario.

mod definitions;
mod messages;
mod noisy_team;
mod pool;
mod probe;
mod requests;
mod runs;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use stagger_harness::{ClusterConfig, TestCluster};

use noisy_team::NoisyTeam;
use probe::{LatenessSamples, Probe};

/// The maximum lateness at p99.
const TARGET_LATENESS: Duration = Duration::from_secs(1);
/// The worker has more slots than the shared pool, so that tasks without a pool also run.
const WORKER_SLOTS: u32 = 2 * probe::POOL_SLOTS;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum IsolationScenario {
    Baseline,
    LargeApply,
    AliasedApply,
    RapidEdits,
    WideBackfill,
    ManyBackfills,
    LargeRerun,
    LargeCancel,
    LargeCatchUp,
    PoolFlood,
    FailingJobs,
    HangingWebhooks,
    MessageFlood,
    OversizedSubject,
    HeavySql,
    Forecasts,
    UnreadResponses,
    IdleConnections,
    OversizedOutputs,
}

impl IsolationScenario {
    fn create_cluster_config(self) -> ClusterConfig {
        ClusterConfig {
            slots: WORKER_SLOTS,
            server_flags: format!("--query-timeout {}s", requests::QUERY_TIMEOUT.as_secs()),
            clock_offset: (self == Self::LargeCatchUp).then_some(-runs::OUTAGE_SECONDS),
            ..ClusterConfig::default()
        }
    }

    /// Creates the load, asserts that it was executed or rejected as documented, and returns its description.
    fn run_load(self, team: &NoisyTeam) -> String {
        match self {
            Self::Baseline => "none".into(),
            Self::LargeApply => definitions::apply_many_jobs(team),
            Self::AliasedApply => definitions::apply_aliased_files(team),
            Self::RapidEdits => definitions::repeat_edits(team),
            Self::WideBackfill => runs::start_wide_backfill(team),
            Self::ManyBackfills => runs::start_many_backfills(team),
            Self::LargeRerun => runs::rerun_many_runs(team),
            Self::LargeCancel => runs::cancel_many_runs(team),
            Self::LargeCatchUp => runs::wait_for_catch_up(team),
            Self::PoolFlood => pool::flood_pool(team),
            Self::FailingJobs => pool::run_failing_jobs(team),
            Self::HangingWebhooks => messages::notify_hanging_webhooks(team),
            Self::MessageFlood => messages::publish_message_flood(team),
            Self::OversizedSubject => messages::use_oversized_subjects(team),
            Self::HeavySql => requests::run_heavy_queries(team),
            Self::Forecasts => requests::request_forecasts(team),
            Self::UnreadResponses => requests::leave_responses_unread(team),
            Self::IdleConnections => requests::open_idle_connections(team),
            Self::OversizedOutputs => pool::write_oversized_outputs(team),
        }
    }
}

impl fmt::Display for IsolationScenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

struct IsolationResult {
    scenario: IsolationScenario,
    load_description: String,
    launches: LatenessSamples,
    task_starts: LatenessSamples,
}

impl IsolationResult {
    const HEADING: &str = "| scenario | samples | launch p50 | p99 | maximum | task start p50 | p99 | maximum | missing | load |\n\
                           |---|---|---|---|---|---|---|---|---|---|";

    fn meets_target(&self) -> bool {
        [&self.launches, &self.task_starts].iter().all(|samples| {
            samples.missing_count == 0 && samples.get_percentile(99) <= TARGET_LATENESS
        })
    }
}

impl fmt::Display for IsolationResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scenario, load_description, launches, task_starts } = self;
        write!(f, "| {scenario} | {} |", launches.count_expected_samples())?;
        for samples in [launches, task_starts] {
            for percentile in [50, 99, 100] {
                write!(f, " {} ms |", samples.get_percentile(percentile).as_millis())?;
            }
        }
        write!(f, " {} | {load_description} |", launches.missing_count + task_starts.missing_count)
    }
}

fn measure_scenario(binary: &Path, scenario: IsolationScenario, divisor: usize) -> IsolationResult {
    let mut cluster = TestCluster::start_cluster(binary, scenario.create_cluster_config());
    probe::create_shared_pool(&cluster);
    let token = NoisyTeam::create_token(&cluster);
    if scenario == IsolationScenario::LargeCatchUp {
        runs::apply_catch_up_jobs(&NoisyTeam::new(&cluster, &token, divisor));
        runs::restart_after_outage(&mut cluster);
    }
    let team = NoisyTeam::new(&cluster, &token, divisor);
    if scenario == IsolationScenario::LargeCancel {
        runs::rerun_many_runs(&team);
    }
    let probe = Probe::start_jobs(&cluster);
    let load_description = scenario.run_load(&team);
    let (launches, task_starts) = probe.collect_samples();
    IsolationResult { scenario, load_description, launches, task_starts }
}

/// Prints a row for each of `scenarios`, and returns those that missed the target or failed an assertion.
/// `divisor` reduces the loads that the cluster accepts.
pub fn run_scenarios(
    binary: &Path,
    scenarios: &[IsolationScenario],
    divisor: usize,
) -> Vec<IsolationScenario> {
    println!("{}", IsolationResult::HEADING);
    let has_failed = |&scenario: &IsolationScenario| {
        let result = std::panic::catch_unwind(|| measure_scenario(binary, scenario, divisor));
        result.inspect(|result| println!("{result}")).map_or(true, |result| !result.meets_target())
    };
    scenarios.iter().copied().filter(has_failed).collect()
}
