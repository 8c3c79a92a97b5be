//! Times every command and API route on worst-case job files, at a base size and at ten times that size.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use stagger_harness::{
    ClusterConfig, LaunchSubscriber, TestCluster, TestEnvironment, block_on, get_current_time,
    wait_until,
};

use super::{compute_median, measure_duration};

const ZONES: [&str; 8] = [
    "UTC",
    "Europe/Berlin",
    "America/New_York",
    "Asia/Kolkata",
    "Australia/Lord_Howe",
    "America/Santiago",
    "Africa/Cairo",
    "Pacific/Chatham",
];
const SCHEDULES: [&str; 5] =
    ["? ? 29 2 *", "0 9 LW 6 *", "0 6 * 7 mon#2", "*/10 * 1 8 *", "? ? ? 9 *"];

type LabeledDurations = Vec<(String, Duration)>;

/// Returns a Markdown table of durations. With `divisor` 1, the tenfold size has 100,000 jobs, 1,000 pools, 500 workers
/// and 1,000,000 queued attempts.
pub fn measure_operations(binary: &Path, divisor: usize) -> String {
    let [small, large] = [1, 10].map(|size| {
        let scale = |count: usize| (count * size / divisor).max(1);
        [measure_commands(binary, &scale), measure_catchup(binary, scale(100))].concat()
    });
    let mut table = String::from("| operation | base size, ms | ten times, ms |\n|---|---|---|");
    for ((label, small), (_, large)) in small.iter().zip(large) {
        write!(table, "\n| {label} | {} | {} |", small.as_millis(), large.as_millis()).unwrap();
    }
    table
}

fn format_long_name(number: usize) -> String {
    format!("team{}.{}{number}", number % 200, "warehouse-partition-refresh.".repeat(3))
}

fn format_worst_case_job_file(scale: &dyn Fn(usize) -> usize) -> String {
    let mut yaml = String::from("pools:\n");
    (0..scale(100)).for_each(|pool| writeln!(yaml, "  pool{pool}: 2").unwrap());
    yaml += "jobs:\n";
    for number in 0..scale(10_000) {
        let (schedule, zone, pool) =
            (SCHEDULES[number % 5], ZONES[number % 8], number % scale(100));
        let run = format!("./load.sh --table table{number} {}", "--option value ".repeat(20));
        writeln!(yaml, "  {}: {{ schedule: '{schedule}', timezone: {zone}, spread: 1h, pool: pool{pool}, run: '{run}' }}", format_long_name(number)).unwrap();
    }
    for pool in 0..scale(100) {
        writeln!(yaml, "  queue.job{pool}: {{ run: 'echo >> marks', pool: pool{pool}, overlap: allow, tasks: {{ {} }} }}", format_tasks(scale(100_000) / scale(100), |_| String::new())).unwrap();
    }
    let needs = |task: usize| {
        task.checked_sub(1)
            .map(|previous_task| format!("needs: t{previous_task}"))
            .unwrap_or_default()
    };
    writeln!(
        yaml,
        "  graph.deep: {{ run: 'true', tasks: {{ {} }} }}",
        format_tasks(scale(100), needs)
    )
    .unwrap();
    writeln!(
        yaml,
        "  graph.wide: {{ run: 'true', tasks: {{ {} }} }}",
        format_tasks(scale(1_000), |_| String::new())
    )
    .unwrap();
    yaml + "  ops.one: { run: echo done, priority: 1 }\n"
}

fn format_tasks(count: usize, format_keys: impl Fn(usize) -> String) -> String {
    (0..count).map(|task| format!("t{task}: {{ {} }}, ", format_keys(task))).collect()
}

fn measure_commands(binary: &Path, scale: &dyn Fn(usize) -> usize) -> LabeledDurations {
    let mut cluster = TestCluster::start_cluster(binary, ClusterConfig::default());
    let mut durations = LabeledDurations::new();
    let mut measure_once = |label: &str, operation: &mut dyn FnMut()| {
        durations.push((label.into(), measure_duration(operation)))
    };
    cluster.write_file("jobs.yaml", format_worst_case_job_file(scale));
    let setup_commands = [
        "check jobs.yaml",
        "apply jobs.yaml",
        "apply jobs.yaml --dry-run",
        "trigger graph.deep --wait",
        "trigger graph.wide --wait",
    ];
    for command in setup_commands.into_iter().chain([
        "forecast",
        "rebalance --dry-run",
        "pause --all",
        "resume --all",
    ]) {
        measure_once(&format!("`{command}`"), &mut || {
            drop(cluster.build_command(command).assert_success())
        });
    }
    let launch = cluster.build_command("trigger ops.one --wait").assert_success();
    let wide_launch =
        cluster.query_rows("SELECT launch FROM runs WHERE job = 'graph.wide'").remove(0);
    cluster.workers.clear();
    measure_once("queueing the attempts, by a `trigger` for each pool", &mut || {
        (0..scale(100)).for_each(|pool| {
            drop(cluster.build_command(&format!("trigger queue.job{pool}")).assert_success())
        })
    });

    let read_commands = [
        "status",
        "jobs",
        "jobs --team team7",
        "runs",
        "runs ops.one",
        "pools",
        "workers",
        "why queue.job0",
        "show LAUNCH",
        "show WIDE",
    ];
    for command in
        read_commands.into_iter().chain(["cluster", "token list", "rerun LAUNCH --all --dry-run"])
    {
        let arguments = command.replace("LAUNCH", &launch).replace("WIDE", &wide_launch);
        durations.push((
            format!("`{command}`"),
            compute_median(
                (0..3).map(|_| {
                    measure_duration(|| cluster.build_command(&arguments).assert_success())
                }),
            ),
        ));
    }
    let tables = [
        "jobs",
        "jobs WHERE job = 'ops.one'",
        "runs",
        "attempts",
        "launch_rate",
        "spikes",
        "pool_load",
        "retry_storms",
        "moire",
    ];
    for from_clause in tables {
        durations.push((
            format!("SQL: count of `{from_clause}`"),
            measure_duration(|| cluster.count_rows(from_clause)),
        ));
    }
    for path in [
        "/metrics",
        "/api/v1/jobs?limit=100",
        "/api/v1/jobs?limit=100&search=refresh.77",
        "/api/v1/jobs/ops.one",
        "/api/v1/runs?limit=100",
    ] {
        durations.push((
            format!("`GET {path}`"),
            compute_median((0..3).map(|_| measure_duration(|| fetch_route(&cluster, path)))),
        ));
    }
    let elections = cluster
        .servers
        .values()
        .map(|server| server.read_output().matches("elected leader").count());
    if let extra_elections @ 1.. = elections.sum::<usize>() - 1 {
        eprintln!("the load caused {extra_elections} additional leader elections, expected 0");
    }
    durations.push((
        "`backup`".into(),
        measure_duration(|| cluster.build_command("backup backup").assert_success()),
    ));

    cluster.build_command("trigger ops.one").assert_success();

    cluster.config.workers = scale(50) as u16;
    cluster.config.slots = 1;
    cluster.start_stopped_processes();
    wait_until("all workers to register", || {
        cluster.build_command("workers").read_json_rows().len() >= scale(50)
    });
    let count_started_attempts =
        || cluster.get_path("marks").metadata().map_or(0, |file| file.len());
    let (initial_count, sample_size) =
        (count_started_attempts(), scale(100_000).min(5_000) as u64 / 2);
    let duration = measure_duration(|| {
        wait_until("the queued attempts to start", || {
            count_started_attempts() >= (initial_count + sample_size).min(scale(100_000) as u64)
        })
    });
    durations.push((
        "1,000 of the queued attempts, on every worker".into(),
        duration * 1_000 / sample_size.max(1) as u32,
    ));
    durations.push((
        "`trigger ops.one --wait`, while the queue drains".into(),
        measure_duration(|| cluster.build_command("trigger ops.one --wait").assert_success()),
    ));
    durations
}

fn fetch_route(environment: &TestEnvironment, path: &str) {
    let request = stagger_harness::create_http_client_builder()
        .build()
        .unwrap()
        .get(environment.get_url(1) + path)
        .bearer_auth(TestEnvironment::TOKEN);
    block_on(async {
        request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap()
    });
}

/// Measures the catch-up time of `jobs` per-second jobs after a one-day server outage.
fn measure_catchup(binary: &Path, jobs: usize) -> LabeledDurations {
    const DAY: i64 = 24 * 3600;
    let mut cluster = TestCluster::start_cluster(
        binary,
        ClusterConfig {
            servers: 1,
            workers: 0,
            clock_offset: Some(-DAY),
            ..ClusterConfig::default()
        },
    );
    cluster.apply_yaml(&super::format_job_file("tick.job", jobs, "schedule: '* * * * * *'"));
    cluster.servers.clear();
    cluster.clocks.clear();
    let restarted_at = get_current_time();
    cluster.start_stopped_processes();
    let (mut subscriber, mut caught_up_at) =
        (LaunchSubscriber::new(&cluster.nats), BTreeMap::new());
    wait_until("every job to catch up", || {
        sleep(Duration::from_secs(1));
        for launch in subscriber
            .read_launches()
            .iter()
            .filter(|launch| launch.planned_at + Duration::from_secs(1) >= restarted_at)
        {
            caught_up_at.entry(launch.name.job.clone()).or_insert(launch.stored_at);
        }
        caught_up_at.len() == jobs
    });
    vec![(
        "catching up on a day's outage of per-second jobs".into(),
        caught_up_at.values().max().unwrap().get_duration_since(restarted_at),
    )]
}
