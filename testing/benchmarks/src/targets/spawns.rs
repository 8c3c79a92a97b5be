//! Measures the time to start many shell commands due in the same second, with `xargs` as the baseline.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use stagger_harness::{
    ClusterConfig, TestCluster, TestEnvironment, get_current_time, sleep_until, wait_until,
};
use stagger_model::Timestamp;

use super::{PerformanceTargetResult, REPEAT_COUNT, compute_median};
use crate::format_job_file;

const COMMAND: &str = "date +%s%6N >> marks";

pub(super) fn measure_process_spawns(binary: &Path, job_count: usize) -> PerformanceTargetResult {
    let cluster = TestCluster::start_cluster(binary, ClusterConfig::default());
    let (mut baselines, mut lags) = (Vec::new(), Vec::new());
    for _ in 0..REPEAT_COUNT {
        let (start_time, script) =
            (get_current_time(), format!("seq {job_count} | xargs -P8 -n1 sh -c '{COMMAND}'"));
        let mut xargs = Command::new("sh");
        xargs
            .args(["-c", &script])
            .current_dir(cluster.get_path(""))
            .env_clear()
            .envs(std::env::var("PATH").map(|path| ("PATH", path)));
        let status = xargs.status().unwrap();
        assert!(status.success(), "xargs ended with {status}, expected exit status 0");
        baselines.push(wait_for_last_timestamp(&cluster, job_count).get_duration_since(start_time));

        let due_at = (get_current_time() + Duration::from_secs(3)).truncate_to_second();
        let schedule = due_at.to_jiff().strftime("%S %M %H * * *");
        cluster.apply_yaml(&format_job_file(
            "burst.job",
            job_count,
            &format!("schedule: '{schedule}', run: '{COMMAND}'"),
        ));
        sleep_until(due_at + baselines[0]);
        lags.push(wait_for_last_timestamp(&cluster, job_count).get_duration_since(due_at));
    }
    PerformanceTargetResult::from_ratio(
        &format!("{job_count} shell commands due in one second"),
        compute_median(lags),
        ("`xargs -P8`", compute_median(baselines)),
        1.5,
    )
}

fn wait_for_last_timestamp(environment: &TestEnvironment, count: usize) -> Timestamp {
    let expected_bytes =
        count as u64 * format!("{}\n", get_current_time().as_micros()).len() as u64;
    wait_until("every command to write its timestamp", || {
        environment.get_path("marks").metadata().is_ok_and(|file| file.len() >= expected_bytes)
    });
    let timestamps = environment.read_lines("marks");
    assert_eq!(timestamps.len(), count);
    std::fs::remove_file(environment.get_path("marks")).unwrap();
    Timestamp::from_micros(timestamps.iter().map(|line| line.parse().unwrap()).max().unwrap())
}
