//! The cluster on which the web UI is tested and timed: three servers with 100,000 jobs, a run of 10,000 items and a year of hourly runs.

mod history;

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use stagger_harness::{
    ClusterConfig, HistoryBuilder, TestCluster, TestEnvironment, get_current_time,
};

const TEAM_COUNT: usize = 100;
const JOBS_PER_TEAM: usize = 1_000;
/// In each team, this many jobs have a task, and form a tree by `after`. The others only publish their launches.
const DEPENDENT_JOBS_PER_TEAM: usize = 20;

/// Item 9750 of `scale.items` fails until the file `scale-fixed` exists.
const SCALE_JOBS_YAML: &str = r#"
pools: { scale: { slots: 8 } }
jobs:
  scale.items:
    for_each: 10000
    run: 'echo "item $STAGGER_ITEM"; [ $STAGGER_ITEM != 9750 ] || [ -e scale-fixed ]'
  scale.hourly:
    schedule: "@hourly"
    tasks:
      extract: { run: "true", pool: scale }
      transform: { run: "true", pool: scale, needs: extract }
      load: { run: "true", pool: scale, needs: transform }
      report: { run: "true", pool: scale, needs: load }
"#;

fn format_fleet_job_name(team_index: usize, job_index: usize) -> String {
    format!("fleet{team_index}.job{job_index}")
}

/// Returns daily jobs. The dependent ones all launch in one minute of `spike_hour`.
fn format_fleet_yaml(spike_hour: i64) -> String {
    let mut spread_jobs = "---\ndefaults: { schedule: '@daily', spread: auto }\njobs:\n".to_owned();
    let mut dependent_jobs =
        format!("---\ndefaults: {{ schedule: '15 {spike_hour} * * *' }}\njobs:\n");
    for team_index in 0..TEAM_COUNT {
        for job_index in 0..JOBS_PER_TEAM {
            let job = format_fleet_job_name(team_index, job_index);
            match job_index {
                0 => writeln!(dependent_jobs, "  {job}: {{ run: 'true' }}"),
                1..DEPENDENT_JOBS_PER_TEAM => {
                    let upstream_job = format_fleet_job_name(team_index, (job_index - 1) / 3);
                    writeln!(dependent_jobs, "  {job}: {{ run: 'true', after: {upstream_job} }}")
                }
                _ => writeln!(spread_jobs, "  {job}:"),
            }
            .unwrap();
        }
    }
    spread_jobs + &dependent_jobs
}

/// Returns a job with ten layers of 50 tasks. Each task needs two of the previous layer, and `model_250` fails.
fn format_models_yaml() -> String {
    let mut yaml = "jobs:\n  scale.models:\n    tasks:\n".to_owned();
    for index in 0..500_usize {
        let list_needs =
            |start| [index, index * 7 + 1].map(|need| format!("model_{}", start + need % 50));
        let needs = (index - index % 50)
            .checked_sub(50)
            .map_or_default(|start| list_needs(start).join(", "));
        writeln!(yaml, "      model_{index}: {{ run: '{}', needs: [{needs}] }}", index != 250)
            .unwrap();
    }
    yaml
}

/// Starts the first server on generated history, applies the jobs, and waits for their runs.
fn start_first_server(binary: &Path) -> TestCluster {
    let (environment, now) = (TestEnvironment::new(binary, 1), get_current_time());
    let fleet_jobs: Vec<_> = (0..TEAM_COUNT * JOBS_PER_TEAM)
        .map(|index| format_fleet_job_name(index / JOBS_PER_TEAM, index % JOBS_PER_TEAM))
        .map(|job| job.parse().unwrap())
        .collect();
    let builder = HistoryBuilder::new(&environment.get_path("server1"));
    history::write_history(&builder, &fleet_jobs, now);
    builder.initialize_cluster(environment.get_server_address(1));

    let config = ClusterConfig { servers: 1, slots: 16, ..ClusterConfig::default() };
    let cluster = TestCluster::start_in_environment(environment, config);
    cluster.apply_yaml(SCALE_JOBS_YAML);
    cluster.build_command("trigger scale.items --wait").assert_error("1 of 10000 items failed");
    cluster.apply_yaml(&format_models_yaml());
    cluster.build_command("trigger scale.models --wait").assert_error("model_250");
    cluster
        .build_command(
            "backfill scale.hourly --from 2025-06-01 --to 2025-06-01 --parallel 8 --wait",
        )
        .assert_success();
    cluster.apply_yaml(&format_fleet_yaml((now.as_seconds() / 3_600 + 5) % 24));
    cluster
}

pub fn start_large_cluster(binary: &Path) -> TestCluster {
    let mut cluster = start_first_server(binary);
    for id in [2, 3] {
        cluster.start_server(id);
        cluster.servers[&id].wait_for_output("stagger cluster add");
        let address = cluster.get_server_address(id);
        cluster.build_command(&format!("cluster add {id}={address}")).assert_success();
    }
    cluster.wait_until_healthy();
    cluster
}

/// Returns a Python command with the environment that the package `testing/python/pages` reads.
pub fn build_page_test_command(cluster: &TestCluster) -> Command {
    let servers: Value = (cluster.servers.iter())
        .map(|(&id, server)| json!({ "id": id, "url": cluster.get_url(id), "pid": server.get_pid() }))
        .collect();
    let mut python = cluster.build_python_command();
    python.env("STAGGER_NATS", cluster.nats.format_url()).env("SERVERS", servers.to_string());
    python
}

/// Prints the time that each view takes to draw.
pub fn measure_page_times(binary: &Path) {
    let cluster = start_large_cluster(binary);
    let mut python = build_page_test_command(&cluster);
    let status = python.args(["-m", "pages.page_times"]).status().unwrap();
    assert!(status.success(), "page_times.py failed: {status}");
}
