//! Loads whose tasks compete for the shared pool and the worker.

use std::thread::sleep;

use super::noisy_team::{LOAD_DURATION, NoisyTeam};
use super::probe::POOL_SLOTS;
use crate::format_job_file;

/// No attempt is preempted, so the duration of this command bounds the wait for a slot of a full pool.
pub(super) const SHORT_COMMAND: &str = "sleep 0.2";

pub(super) fn flood_pool(team: &NoisyTeam) -> String {
    let (job_count, item_count) = (team.scale_count(1_000), 1_000_000);
    let definition = format!(
        "run: {SHORT_COMMAND}, for_each: {item_count}, pool: shared, priority: {}",
        i32::MAX
    );
    team.apply_yaml(&format_job_file("noisy.job", job_count, &definition));
    for number in 0..job_count {
        team.trigger_job(&format!("noisy.job{number}")).unwrap();
    }
    sleep(LOAD_DURATION);
    team.wait_for_rows(&format!("pools WHERE in_use = {POOL_SLOTS} AND waiting > 0"), 1);
    let attempt_count = team.wait_for_rows("attempts WHERE state = 'succeeded'", 100);
    format!("{job_count} runs of {item_count} items at the highest priority: {attempt_count} ran")
}

pub(super) fn run_failing_jobs(team: &NoisyTeam) -> String {
    let job_count = team.scale_count(1_000);
    let definition = "schedule: '* * * * * *', run: exit 1, pool: shared, retries: 10, backoff: 1s, overlap: allow";
    team.apply_yaml(&format_job_file("noisy.job", job_count, definition));
    sleep(LOAD_DURATION);
    let series = r#"stagger_problem{kind="team_breaker_open"}"#;
    stagger_harness::wait_until("the breaker to block the team", || {
        team.cluster.read_metric(team.cluster.find_leader(), series) == Some(1)
    });
    let failure_count = team.wait_for_rows("attempts WHERE state = 'failed'", 3);
    format!(
        "{job_count} failing per-second jobs with retries: blocked after {failure_count} failures"
    )
}

pub(super) fn write_oversized_outputs(team: &NoisyTeam) -> String {
    let item = "x".repeat(1_100_000);
    let yaml = format!("jobs: {{ noisy.item: {{ run: load, for_each: [{item}] }} }}");
    team.apply_yaml(&yaml);
    team.trigger_job("noisy.item").unwrap();

    let (output_count, log_count) = (team.scale_count(200), team.scale_count(16));
    let format_output_command = |bytes: usize| format!("printf key=%0{bytes}d 0 > $STAGGER_OUTPUT");
    let jobs = [
        ("noisy.largest", output_count, format_output_command(255 * 1024)),
        ("noisy.oversized", output_count, format_output_command(2 << 20)),
        ("noisy.log", log_count, "yes | head -c 64M".into()),
    ];
    for (job, item_count, command) in jobs {
        let keys = format!("run: '{command}', for_each: {item_count}, max_parallel: 8");
        team.apply_yaml(&format!("jobs: {{ {job}: {{ {keys} }} }}"));
        team.trigger_job(job).unwrap();
    }
    team.wait_for_rows("runs WHERE finished_at IS NOT NULL", 4);
    assert_eq!(team.count_rows("runs WHERE job = 'noisy.item' AND state = 'failed'"), 1);
    for (condition, expected_count) in [
        ("job = 'noisy.largest' AND state = 'succeeded'", output_count),
        ("job = 'noisy.oversized' AND output LIKE '%$blob%'", output_count),
        ("job = 'noisy.log' AND state = 'succeeded'", log_count),
    ] {
        assert_eq!(team.count_rows(&format!("attempts WHERE {condition}")), expected_count);
    }
    format!(
        "an item of 1 MiB, {output_count} outputs of 255 KiB, as many of 2 MiB, and {log_count} logs of 64 MiB"
    )
}
