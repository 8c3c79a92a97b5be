//! Benchmarks and fault scenarios. They observe only the launch stream, SQL and the files that tasks
//! write. The tests run them at a small size, and the `stagger-benchmarks` binary at full size.

pub mod balance;
mod comparison;
pub mod failover;
pub mod faults;
pub mod graphs;
pub mod history;
pub mod isolation;
pub mod kubernetes;
pub mod launch_burst;
pub mod mixed_schedules;
pub mod pages;
pub mod retry_storm;
pub mod soak;
pub mod targets;
pub mod worst_case;

use std::time::{Duration, Instant};

pub use comparison::SetComparison;

/// Returns a job file with `count` jobs, each named `prefix` plus a number, that share `definition`.
pub fn format_job_file(prefix: &str, count: usize, definition: &str) -> String {
    let jobs: String = (0..count).map(|number| format!("  {prefix}{number}:\n")).collect();
    format!("---\ndefaults: {{ {definition} }}\njobs:\n{jobs}")
}

fn format_distribution(durations: &[Duration]) -> String {
    let mut millis: Vec<_> = durations.iter().map(Duration::as_millis).collect();
    millis.sort_unstable();
    let (count, median) = (millis.len(), millis[millis.len() / 2]);
    format!(
        "min {} ms, median {median} ms, max {} ms, of {count} samples",
        millis[0],
        millis[count - 1]
    )
}

fn compute_median(durations: impl IntoIterator<Item = Duration>) -> Duration {
    let mut durations = Vec::from_iter(durations);
    durations.sort_unstable();
    durations[durations.len() / 2]
}

fn measure_duration<T>(operation: impl FnOnce() -> T) -> Duration {
    let start_time = Instant::now();
    operation();
    start_time.elapsed()
}
