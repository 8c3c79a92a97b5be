//! Benchmarks three servers with up to 1,000,000 jobs.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use stagger_harness::{
    ClusterConfig, LaunchSubscriber, TestCluster, get_current_time, sleep_until, wait_until,
};
use stagger_model::Timestamp;

use super::{PerformanceTargetResult, REPEAT_COUNT, compute_median, measure_duration};

const SECOND: Duration = Duration::from_secs(1);
const SNAPSHOT_COUNT: u32 = 3;

/// Returns the cluster and the duration of `apply`. With `has_distinct_commands`, each job has a different command.
fn start_cluster_with_jobs(
    binary: &Path,
    job_count: usize,
    has_distinct_commands: bool,
) -> (TestCluster, Duration) {
    let cluster = TestCluster::start_cluster(
        binary,
        ClusterConfig { workers: 0, ..ClusterConfig::default() },
    );
    let format_job = |number| {
        let run = if has_distinct_commands {
            format!(", run: ./load.sh --table table{number}")
        } else {
            String::new()
        };
        format!("  team{}.job{number}: {{ schedule: '? * * * *'{run} }}\n", number % 100)
    };
    cluster.write_file(
        "jobs.yaml",
        format!("jobs:\n{}", (0..job_count).map(format_job).collect::<String>()),
    );
    cluster.apply_yaml("jobs: { ops.tick: { schedule: '* * * * * *' } }");
    let duration = measure_duration(|| cluster.build_command("apply jobs.yaml").assert_success());
    (cluster, duration)
}

/// Measures the worst case for memory usage, in which no two jobs share a definition.
pub(super) fn measure_distinct_jobs(
    binary: &Path,
    job_count: usize,
) -> Vec<PerformanceTargetResult> {
    let (cluster, duration) = start_cluster_with_jobs(binary, job_count, true);
    sleep(10 * SECOND);
    let mut subscriber = LaunchSubscriber::new(&cluster.nats);
    let max_lag = subscriber.read_launches().iter().map(|launch| launch.get_lag()).max().unwrap();
    vec![
        PerformanceTargetResult::from_duration(
            format!("`apply` of {job_count} jobs, each with its own command"),
            duration,
            25 * SECOND,
        ),
        PerformanceTargetResult::from_duration(
            "maximum launch lag during the `apply`",
            max_lag,
            SECOND,
        ),
        PerformanceTargetResult::from_memory(
            "the peak memory of any server",
            read_peak_memory(&cluster),
            1_024,
        ),
    ]
}

pub(super) fn measure_apply(binary: &Path, job_count: usize) -> PerformanceTargetResult {
    let duration = compute_median(
        (0..REPEAT_COUNT).map(|_| start_cluster_with_jobs(binary, job_count, true).1),
    );
    PerformanceTargetResult::from_duration(
        format!("`apply` of {job_count} jobs, each with its own command"),
        duration,
        3 * SECOND,
    )
}

pub(super) fn measure_identical_jobs(
    binary: &Path,
    job_count: usize,
    observation_time: Duration,
) -> Vec<PerformanceTargetResult> {
    let (mut cluster, duration) = start_cluster_with_jobs(binary, job_count, false);
    let mut rows = vec![PerformanceTargetResult::from_duration(
        format!("`apply` of {job_count} hashed hourly jobs"),
        duration,
        25 * SECOND,
    )];
    let measure_edit = |number| {
        cluster.write_file(
            "one.yaml",
            format!(
                "jobs: {{ ops.tick: {{ schedule: '* * * * * *', max_backlog: {} }} }}",
                100 + number
            ),
        );
        measure_duration(|| cluster.build_command("apply one.yaml").assert_success())
    };
    sleep(observation_time / 6);
    rows.push(PerformanceTargetResult::from_duration(
        "`apply` of one job among them",
        compute_median((0..REPEAT_COUNT).map(measure_edit)),
        Duration::from_millis(50),
    ));

    let start_time = get_current_time();
    for _ in 0..SNAPSHOT_COUNT {
        sleep(observation_time / SNAPSHOT_COUNT);
        cluster.build_command("backup backup").assert_success();
    }
    let stable_period = start_time..get_current_time();
    let mut peak_memory = read_peak_memory(&cluster);

    let mut outages = Vec::new();
    for (role, is_leader) in [("a follower", false), ("the leader", true)] {
        let id = if is_leader { cluster.find_leader() } else { cluster.find_follower() };
        let due_at = Timestamp::from_seconds(get_current_time().as_seconds() + 2);
        sleep_until(due_at - Duration::from_millis(2));
        cluster.servers.remove(&id);
        sleep(SECOND);
        let startup_time = measure_duration(|| {
            cluster.start_server(id);
            wait_until("the restarted server to become ready", || cluster.is_ready(id));
        });
        rows.push(PerformanceTargetResult::from_duration(
            format!("time until {role} is ready after a kill and restart"),
            startup_time,
            5 * SECOND,
        ));
        sleep(SECOND);
        outages.push((role, due_at..get_current_time()));
        peak_memory = peak_memory.max(read_peak_memory(&cluster));
    }

    sleep(SECOND);
    let mut subscriber = LaunchSubscriber::new(&cluster.nats);
    let stream = subscriber.read_launches();
    let collect_lags = |times: &std::ops::Range<Timestamp>| {
        let mut lags: Vec<_> = stream
            .iter()
            .filter(|launch| times.contains(&launch.planned_at))
            .map(|launch| launch.get_lag())
            .collect();
        lags.sort_unstable();
        lags
    };
    for (role, times) in outages {
        rows.push(PerformanceTargetResult::from_duration(
            format!("maximum launch lag during the restart of {role}"),
            *collect_lags(&times).last().unwrap(),
            SECOND,
        ));
    }
    let lags = collect_lags(&stable_period);
    let description = format!(
        "p99 lag of {} launches, during {SNAPSHOT_COUNT} snapshots (maximum {} ms)",
        lags.len(),
        lags[lags.len() - 1].as_millis()
    );
    rows.push(PerformanceTargetResult::from_duration(
        description,
        lags[lags.len() * 99 / 100],
        Duration::from_millis(20),
    ));
    rows.push(PerformanceTargetResult::from_memory(
        "the peak memory of any server during the benchmark",
        peak_memory,
        1_024,
    ));
    rows
}

fn read_peak_memory(cluster: &TestCluster) -> u64 {
    cluster.servers.values().map(|server| server.read_usage().peak_mebibytes).max().unwrap()
}
