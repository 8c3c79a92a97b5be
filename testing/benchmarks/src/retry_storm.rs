//! Launches many jobs in the same second during a simulated database outage, with and without pool limits.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use stagger_harness::{ClusterConfig, TestCluster, get_current_time, sleep_until, wait_for_value};
use stagger_model::Timestamp;

use super::format_job_file;

pub const POOL_SLOTS: usize = 8;
const WORKER_SLOTS: u32 = 500;
/// Each attempt holds a connection for 100 ms, and fails if the database is down when it ends.
const ATTEMPT_SCRIPT: &str = "echo start $(date +%s%6N) >> marks; sleep 0.1; test -e up; code=$?; echo end$code $(date +%s%6N) >> marks; exit $code";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolLimitMode {
    All,
    CapsOnly,
    None,
}

pub struct RetryStormReport {
    pub pool_limits: PoolLimitMode,
    pub jobs: usize,
    pub peak_concurrency: usize,
    pub failed_attempts: usize,
    pub succeeded_count: usize,
    /// The delay from the end of the outage until all of the pool's slots were in use again.
    pub recovery_time: Option<Duration>,
}

pub fn measure_retry_storm(
    binary: &Path,
    pool_limits: PoolLimitMode,
    jobs: usize,
    outage: Duration,
) -> RetryStormReport {
    let cluster = TestCluster::start_cluster(
        binary,
        ClusterConfig { workers: 2, slots: WORKER_SLOTS, ..ClusterConfig::default() },
    );
    let pool = match pool_limits {
        PoolLimitMode::All => format!("slots: {POOL_SLOTS}"),
        PoolLimitMode::CapsOnly => format!("slots: {POOL_SLOTS}, retry_budget: none, breaker: off"),
        PoolLimitMode::None => format!("slots: {jobs}, retry_budget: none, breaker: off"),
    };
    // Jobs that are applied after their only scheduled time never launch, so they are applied again with a later time.
    let due_at = wait_for_value("the jobs to be applied before they are due", || {
        let due_at = Timestamp::from_seconds(get_current_time().as_seconds() + 4);
        let definition = format!(
            "schedule: '* * * * * *', start: '{due_at}', end: '{due_at}', pool: db, retries: 3, run: '{ATTEMPT_SCRIPT}'"
        );
        cluster.apply_yaml(&format!(
            "pools: {{ db: {{ {pool} }} }}\n{}",
            format_job_file("storm.job", jobs, &definition)
        ));
        (cluster.count_rows(&format!("audit WHERE at >= '{due_at}'")) == 0).then_some(due_at)
    });
    sleep_until(due_at + outage);
    cluster.write_file("up", "");
    let recovered_at = get_current_time();
    while cluster.count_rows("runs WHERE finished_at IS NOT NULL") < jobs {
        assert!(
            get_current_time().get_duration_since(recovered_at) < Duration::from_secs(600),
            "timed out after 600 s waiting for {jobs} runs to finish"
        );
        std::thread::sleep(Duration::from_secs(1));
    }

    let lines = cluster.read_lines("marks");
    let parse_event = |line: &'_ String| {
        line.split_once(' ')
            .map(|(event, at)| (Timestamp::from_micros(at.parse().unwrap()), event.to_owned()))
    };
    let mut events: Vec<_> = lines.iter().filter_map(parse_event).collect();
    events.sort();
    let count_events = |expected| events.iter().filter(|(_, event)| event == expected).count();
    let (mut concurrency, mut peak_concurrency, mut recovery_time) = (0, 0, None);
    for (at, event) in &events {
        concurrency = if event == "start" { concurrency + 1 } else { concurrency - 1 };
        peak_concurrency = peak_concurrency.max(concurrency);
        if concurrency >= POOL_SLOTS && *at >= recovered_at {
            recovery_time.get_or_insert(at.get_duration_since(recovered_at));
        }
    }
    RetryStormReport {
        pool_limits,
        jobs,
        peak_concurrency,
        failed_attempts: count_events("end1"),
        succeeded_count: count_events("end0"),
        recovery_time,
    }
}

impl fmt::Display for RetryStormReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            pool_limits,
            jobs,
            peak_concurrency,
            failed_attempts,
            succeeded_count,
            recovery_time,
        } = self;
        write!(
            f,
            "{pool_limits:?}: peak concurrency {peak_concurrency}, {failed_attempts} failed attempts, {succeeded_count} of {jobs} runs succeeded"
        )?;
        recovery_time.iter().try_for_each(|duration| {
            write!(f, ", {duration:.1?} from the end of the outage to concurrency {POOL_SLOTS}")
        })
    }
}
