//! Measures startup time, idle resource usage and command latency with ten jobs.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use stagger_harness::TestEnvironment;

use super::{PerformanceTargetResult, REPEAT_COUNT, compute_median, measure_duration};
use crate::format_job_file;

pub(super) fn measure_small_deployment(
    binary: &Path,
    idle_duration: Duration,
) -> Vec<PerformanceTargetResult> {
    let environment = TestEnvironment::new(binary, 1);
    environment.write_file(
        "jobs/jobs.yaml",
        format_job_file("ops.job", 10, "schedule: '? ? * * *', run: 'true'"),
    );
    let mut process = None;
    let startup_time = compute_median((0..REPEAT_COUNT).map(|_| {
        process = None;
        std::fs::remove_dir_all(environment.get_path("up")).ok();
        measure_duration(|| {
            process = Some(environment.build_up_command().spawn_daemon("up"));
            while !environment.is_ready(1) {
                sleep(Duration::from_millis(2));
            }
        })
    }));
    let process = process.unwrap();
    let initial_usage = process.read_usage();
    sleep(idle_duration);
    let final_usage = process.read_usage();
    let cpu_percent =
        (final_usage.cpu_time - initial_usage.cpu_time).div_duration_f64(idle_duration) * 100.0;
    let mut rows = vec![
        PerformanceTargetResult::from_duration(
            "startup time of `up` with ten jobs",
            startup_time,
            Duration::from_millis(500),
        ),
        PerformanceTargetResult::from_memory(
            "memory of `up` and its supervisor",
            final_usage.mebibytes,
            60,
        ),
        PerformanceTargetResult {
            description: "idle CPU usage of `up`".into(),
            measured: cpu_percent,
            limit: 1.0,
            unit: "%",
        },
    ];
    for command in ["next @daily", "check jobs", "jobs"] {
        let duration = compute_median(
            (0..4 * REPEAT_COUNT)
                .map(|_| measure_duration(|| environment.build_command(command).assert_success())),
        );
        rows.push(PerformanceTargetResult::from_duration(
            format!("`stagger {command}`"),
            duration,
            Duration::from_millis(20),
        ));
    }
    rows
}
