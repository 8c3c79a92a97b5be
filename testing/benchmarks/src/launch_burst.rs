//! Measures launch latency on three servers for a burst of jobs that are due in the same second.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use stagger_harness::{
    ClusterConfig, LaunchSubscriber, TestCluster, get_current_time, sleep_until, wait_until,
};
use stagger_model::Timestamp;

use super::format_job_file;

pub struct LaunchBurstReport {
    pub jobs: usize,
    /// For each burst, the delay from its due time until NATS stored its last launch.
    pub lags: Vec<Duration>,
    pub election_count: u64,
}

/// `period_seconds` must be a divisor of 60.
pub fn measure_launch_bursts(
    binary: &Path,
    config: ClusterConfig,
    jobs: usize,
    burst_count: usize,
    period_seconds: i64,
) -> LaunchBurstReport {
    let cluster = TestCluster::start_cluster(binary, ClusterConfig { workers: 0, ..config });
    let term = cluster.read_term();
    cluster.apply_yaml(&format_job_file(
        "burst.job",
        jobs,
        &format!("schedule: '*/{period_seconds} * * * * *'"),
    ));

    // The stream is read only at the end, since reading would compete with the servers for CPU.
    let first_due_second = (get_current_time().as_seconds() / period_seconds + 1) * period_seconds;
    let due_times: Vec<_> = (0..burst_count as i64)
        .map(|burst_index| Timestamp::from_seconds(first_due_second + burst_index * period_seconds))
        .collect();
    sleep_until(Timestamp::from_seconds(
        first_due_second + burst_count as i64 * period_seconds - 1,
    ));
    let election_count = cluster.read_term() - term;

    let mut subscriber = LaunchSubscriber::new(&cluster.nats);
    let mut lags_by_due_time = BTreeMap::<_, Vec<_>>::new();
    wait_until("all launches of every burst to be stored", || {
        lags_by_due_time.clear();
        for launch in subscriber.read_launches() {
            lags_by_due_time.entry(launch.name.scheduled_at).or_default().push(launch.get_lag());
        }
        due_times
            .iter()
            .all(|time| lags_by_due_time.get(time).is_some_and(|lags| lags.len() == jobs))
    });
    let lags =
        due_times.iter().filter_map(|time| lags_by_due_time[time].iter().copied().max()).collect();
    LaunchBurstReport { jobs, lags, election_count }
}

impl fmt::Display for LaunchBurstReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { jobs, lags, election_count } = self;
        write!(
            f,
            "{jobs} jobs, lag of the last stored launch: {}; {election_count} elections",
            super::format_distribution(lags)
        )
    }
}
