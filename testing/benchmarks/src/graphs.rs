//! Measures the overhead of a long chain of tasks, and of a task with many items.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use stagger_harness::{ClusterConfig, TestCluster};

/// The delays between consecutive tasks, from timestamps that the tasks write.
pub struct TaskChainLatencyReport(pub Vec<Duration>);

pub fn measure_chain_latency(
    binary: &Path,
    task_count: usize,
    run_count: usize,
) -> TaskChainLatencyReport {
    let cluster = TestCluster::start_cluster(binary, ClusterConfig::default());
    let dependent_tasks: String =
        (1..task_count).map(|task| format!(", t{task}: {{ needs: t{} }}", task - 1)).collect();
    // Bash reads the clock without starting a process.
    let task = "shell: /bin/bash, env: { LC_ALL: C }, run: 'echo ${EPOCHREALTIME/./} >> marks'";
    cluster.apply_yaml(&format!(
        "jobs: {{ chain: {{ {task}, tasks: {{ t0: {{}}{dependent_tasks} }} }} }}"
    ));
    for _ in 0..run_count {
        cluster.build_command("trigger chain --wait").assert_success();
    }
    let timestamps: Vec<u64> =
        cluster.read_lines("marks").iter().map(|line| line.parse().unwrap()).collect();
    assert_eq!(timestamps.len(), task_count * run_count);
    let mut gaps: Vec<_> = timestamps
        .chunks(task_count)
        .flat_map(|run| run.windows(2))
        .map(|pair| Duration::from_micros(pair[1] - pair[0]))
        .collect();
    gaps.sort();
    TaskChainLatencyReport(gaps)
}

impl fmt::Display for TaskChainLatencyReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let get_percentile = |percent: usize| self.0[self.0.len() * percent / 100];
        write!(
            f,
            "latency between tasks: median {:.2?}, p99 {:.2?}, of {} samples",
            get_percentile(50),
            get_percentile(99),
            self.0.len()
        )
    }
}

pub struct FanOutThroughputReport {
    pub duration: Duration,
    /// The throughput in items per second, for each tenth of the items.
    pub rates: Vec<String>,
}

pub fn measure_item_throughput(binary: &Path, count: usize) -> FanOutThroughputReport {
    let cluster = TestCluster::start_cluster(binary, ClusterConfig::default());
    cluster.apply_yaml(&format!(
        "jobs: {{ wide: {{ for_each: {count}, run: 'echo $STAGGER_ITEM >> marks' }} }}"
    ));
    let start_time = Instant::now();
    cluster.build_command("trigger wide --wait").assert_success();
    let duration = start_time.elapsed();
    let comparison = super::SetComparison::new(
        cluster.read_lines("marks"),
        (0..count).map(|item| item.to_string()),
    );
    assert!(
        comparison.passes_verification(),
        "expected each of {count} items to run once: {comparison}"
    );
    let rates = cluster.query_rows(&format!(
        "SELECT CAST(count(*) * 1e6 / (max(CAST(started_at AS BIGINT)) - min(CAST(started_at AS BIGINT))) AS INT), item_index * 10 / {count} \
         FROM attempts GROUP BY 2 ORDER BY 2"
    ));
    FanOutThroughputReport {
        duration,
        rates: rates.iter().filter_map(|row| row.split(',').next()).map(Into::into).collect(),
    }
}

impl fmt::Display for FanOutThroughputReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "each item ran once, in {:.1?}; items per second in each tenth of the items: {}",
            self.duration,
            self.rates.join(" ")
        )
    }
}
