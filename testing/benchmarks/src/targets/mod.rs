//! Stagger's performance targets. For a hardware-bound target, the baseline is measured in the same run.

mod baselines;
mod million_jobs;
mod small_deployment;
mod spawns;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use stagger_harness::ClusterConfig;

use super::{compute_median, launch_burst, measure_duration};

const REPEAT_COUNT: usize = 5;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum PerformanceTargetGroup {
    Herd,
    Spawns,
    Apply,
    Million,
    Distinct,
    Small,
}

pub struct PerformanceTargetResult {
    description: String,
    pub measured: f64,
    limit: f64,
    unit: &'static str,
}

impl PerformanceTargetResult {
    pub const HEADING: &str = "| work | measured | target | met |\n|---|---|---|---|";

    fn from_duration(description: impl Into<String>, measured: Duration, limit: Duration) -> Self {
        let [measured, limit] = [measured, limit].map(|time| time.as_secs_f64() * 1e3);
        Self { description: description.into(), measured, limit, unit: "ms" }
    }

    fn from_memory(description: impl Into<String>, measured: u64, limit: u64) -> Self {
        Self {
            description: description.into(),
            measured: measured as f64,
            limit: limit as f64,
            unit: "MiB",
        }
    }

    fn from_ratio(
        description: &str,
        measured: Duration,
        (baseline_name, baseline): (&str, Duration),
        limit: f64,
    ) -> Self {
        let description = format!(
            "{description}: {} ms, against {} ms for {baseline_name}",
            measured.as_millis(),
            baseline.as_millis()
        );
        Self { description, measured: measured.div_duration_f64(baseline), limit, unit: "times" }
    }
}

impl fmt::Display for PerformanceTargetResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { description, measured, limit, unit } = self;
        let decimals = if *measured < 10.0 { 2 } else { 0 };
        let status = if measured <= limit { "yes" } else { "no" };
        write!(f, "| {description} | {measured:.decimals$} {unit} | {limit} | {status} |")
    }
}

/// Measures the targets in `group`, with every job count divided by `divisor`.
pub fn measure_target_group(
    binary: &Path,
    group: PerformanceTargetGroup,
    divisor: usize,
) -> Vec<PerformanceTargetResult> {
    match group {
        PerformanceTargetGroup::Herd => {
            let job_count = 100_000 / divisor;
            let baseline = compute_median(
                (0..REPEAT_COUNT).map(|_| baselines::measure_jetstream(binary, job_count)),
            );
            let measure_row = |(disk_description, sync_delay)| {
                let lag = compute_median(
                    launch_burst::measure_launch_bursts(
                        binary,
                        ClusterConfig { sync_delay, ..ClusterConfig::default() },
                        job_count,
                        REPEAT_COUNT,
                        5,
                    )
                    .lags,
                );
                PerformanceTargetResult::from_ratio(
                    &format!("{job_count} jobs due in one second{disk_description}"),
                    lag,
                    ("JetStream alone", baseline),
                    2.0,
                )
            };
            [("", None), (", with 5 ms added to each sync", Some(Duration::from_millis(5)))]
                .map(measure_row)
                .into()
        }
        PerformanceTargetGroup::Spawns => {
            vec![spawns::measure_process_spawns(binary, 5_000 / divisor)]
        }
        PerformanceTargetGroup::Apply => {
            vec![million_jobs::measure_apply(binary, 100_000 / divisor)]
        }
        PerformanceTargetGroup::Million => million_jobs::measure_identical_jobs(
            binary,
            1_000_000 / divisor,
            Duration::from_secs(120) / divisor.min(20) as u32,
        ),
        PerformanceTargetGroup::Distinct => {
            million_jobs::measure_distinct_jobs(binary, 1_000_000 / divisor)
        }
        PerformanceTargetGroup::Small => small_deployment::measure_small_deployment(
            binary,
            Duration::from_secs(20) / divisor.min(20) as u32,
        ),
    }
}
