//! Measures launch delay when the leader fails just before the launches are due.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use stagger_harness::{
    ClusterConfig, LaunchSubscriber, Signal, TestCluster, get_current_time, sleep_until, wait_until,
};
use stagger_model::Timestamp;

use super::format_job_file;

const JOB_COUNT: usize = 100;
const SIGNAL_LEAD_TIME: Duration = Duration::from_millis(2);

pub struct FailoverReport(Vec<(Signal, Vec<Duration>)>);

pub fn measure_failover(binary: &Path, repeat_count: usize) -> FailoverReport {
    let mut cluster = TestCluster::start_cluster(
        binary,
        ClusterConfig { workers: 0, ..ClusterConfig::default() },
    );
    let mut subscriber = LaunchSubscriber::new(&cluster.nats);
    cluster.apply_yaml(&format_job_file("tick.job", JOB_COUNT, "schedule: '* * * * * *'"));
    let mut measure_lag = |signal| {
        let (leader, due_at) =
            (cluster.find_leader(), Timestamp::from_seconds(get_current_time().as_seconds() + 2));
        sleep_until(due_at - SIGNAL_LEAD_TIME);
        cluster.servers[&leader].send_signal(signal);
        sleep_until(due_at + Duration::from_millis(1_500));
        let mut lags = Vec::new();
        wait_until("all launches to be stored after the failover", || {
            let launches =
                subscriber.read_launches().iter().filter(|launch| launch.planned_at == due_at);
            lags = launches.map(|launch| launch.get_lag()).collect();
            lags.len() == JOB_COUNT
        });
        cluster.servers.remove(&leader);
        cluster.start_stopped_processes();
        cluster.wait_until_healthy();
        lags.into_iter().max().unwrap_or_default()
    };
    let signals = [Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGTERM];
    FailoverReport(
        signals
            .map(|signal| (signal, (0..repeat_count).map(|_| measure_lag(signal)).collect()))
            .into(),
    )
}

impl fmt::Display for FailoverReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self
            .0
            .iter()
            .map(|(signal, lags)| format!("{signal}: {}", super::format_distribution(lags)));
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}
