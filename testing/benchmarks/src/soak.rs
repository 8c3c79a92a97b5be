//! Runs a constant, mixed workload to detect resource leaks.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use stagger_harness::{ClusterConfig, TestCluster};

use super::format_job_file;

const SAMPLE_COUNT: u32 = 10;

/// Prints the maximum resource usage of any server and any worker in each tenth of `duration`.
pub fn run_soak_test(binary: &Path, duration: Duration) {
    let cluster = TestCluster::start_cluster(
        binary,
        ClusterConfig {
            workers: 2,
            server_flags: "--archive archive".into(),
            ..ClusterConfig::default()
        },
    );
    let graph_definition = "schedule: '?/10 * * * * *', pool: db, tasks: { list: 'echo part=a > $STAGGER_OUTPUT', \
                 each: { for_each: 3, needs: list, run: '[ $STAGGER_ITEM$STAGGER_ATTEMPT != 01 ]', retries: 1, backoff: 1s } }";
    cluster.apply_yaml(
        &[
            "pools: { db: { slots: 8, retry_budget: none, breaker: false } }\n".into(),
            format_job_file("hourly.job", 100_000, "schedule: '? * * * *'"),
            format_job_file("tick.job", 500, "schedule: '* * * * * *'"),
            format_job_file("shell.job", 100, "schedule: '?/10 * * * * *', run: date"),
            format_job_file("graph.job", 20, graph_definition),
        ]
        .concat(),
    );

    println!(
        "| minute | launches | attempts | server, MiB | server open files | server log, MiB | worker, MiB | worker open files |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let (start_time, mut edit_count) = (Instant::now(), 0);
    for sample in 1..=SAMPLE_COUNT {
        let mut maxima = [0; 5];
        while start_time.elapsed() < duration * sample / SAMPLE_COUNT {
            edit_count += 1;
            cluster.apply_yaml(&format!("jobs: {{ ops.edited: {{ run: echo {edit_count} }} }}"));
            cluster
                .build_command("logs")
                .with_arg(cluster.build_command("trigger ops.edited --wait").assert_success())
                .assert_success();
            cluster.count_rows("runs WHERE state = 'failed'");
            sleep(Duration::from_secs(5));
            let mut record_sample =
                |column: usize, value: u64| maxima[column] = maxima[column].max(value);
            for (id, server) in &cluster.servers {
                cluster.fetch_page(*id, "/metrics");
                let log = std::fs::read_dir(cluster.get_path(&format!("server{id}/log"))).unwrap();
                record_sample(0, server.read_usage().mebibytes);
                record_sample(1, server.read_usage().open_files as u64);
                record_sample(
                    2,
                    log.flatten().filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>()
                        >> 20,
                );
            }
            for worker in cluster.workers.values() {
                record_sample(3, worker.read_usage().mebibytes);
                record_sample(4, worker.read_usage().open_files as u64);
            }
        }
        let [launches, attempts] = ["launches", "attempts"].map(|table| cluster.count_rows(table));
        let maxima = maxima.map(|value| value.to_string()).join(" | ");
        println!(
            "| {} | {launches} | {attempts} | {maxima} |",
            start_time.elapsed().as_secs() / 60
        );
    }
    assert_eq!(cluster.count_rows("runs WHERE state IN ('failed', 'unknown')"), 0);
}
