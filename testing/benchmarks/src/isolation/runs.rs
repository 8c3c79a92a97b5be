//! Loads that open and close many runs: backfills, reruns, cancels and catch-up.

use std::time::Duration;

use serde_json::{Value, json};
use stagger_harness::{TestCluster, get_current_time, wait_until};

use super::noisy_team::{ApiResult, NoisyTeam, assert_rejected, format_tasks};
use super::pool::SHORT_COMMAND;
use crate::format_job_file;

/// The documented limits of a job's tasks, a backfill's times, a rerun's runs and `max_backlog`.
const MAX_COUNT: usize = 10_000;
/// With `MAX_COUNT` runs, reaches the limit of tasks in a rerun.
const TASKS_PER_RERUN: usize = 20;
/// Exceeds `MAX_COUNT` times of a per-second job.
pub(super) const OUTAGE_SECONDS: i64 = 3 * 3600;

/// Returns a per-second job that only backfills and triggers launch.
fn format_paused_job(name: &str, keys: &str) -> String {
    format!(
        "jobs: {{ {name}: {{ schedule: '* * * * * *', paused: true, overlap: allow, pool: shared, {keys} }} }}"
    )
}

fn start_backfill(team: &NoisyTeam, job: &str, time_count: usize) -> ApiResult {
    let last_time = get_current_time().truncate_to_second() - Duration::from_secs(3600);
    let first_time = last_time - Duration::from_secs(time_count as u64 - 1);
    let body = json!({ "from": first_time, "to": last_time, "parallel": 1_000 });
    let response = team.call_api(&format!("POST /jobs/{job}/backfills"), &body)?;
    assert_eq!(response["times"].as_array().map(Vec::len), Some(time_count));
    Ok(response)
}

pub(super) fn start_wide_backfill(team: &NoisyTeam) -> String {
    let task_count = team.scale_count(MAX_COUNT);
    let tasks = format!("tasks: {}", format_tasks(task_count, SHORT_COMMAND));
    team.apply_yaml(&format_paused_job("noisy.wide", &tasks));
    assert_rejected(start_backfill(team, "noisy.wide", MAX_COUNT + 1), "exceeds the limit");
    start_backfill(team, "noisy.wide", MAX_COUNT).unwrap();
    team.wait_for_rows("attempts WHERE state = 'succeeded'", 100);
    let run_count = team.count_rows("runs");
    format!("{MAX_COUNT} times of {task_count} tasks with `--parallel 1000`: {run_count} runs open")
}

pub(super) fn start_many_backfills(team: &NoisyTeam) -> String {
    const MAX_TEAM_BACKFILLS: usize = 500;
    // The team's backfills almost reach its share of the memory for pending times.
    let time_count = team.scale_count(4_000);
    let definition = format!(
        "schedule: '* * * * * *', paused: true, pool: shared, max_parallel: 1, tasks: {}",
        format_tasks(10, SHORT_COMMAND)
    );
    team.apply_yaml(&format_job_file("noisy.job", 2 * MAX_TEAM_BACKFILLS, &definition));
    let mut results = (0..2 * MAX_TEAM_BACKFILLS)
        .map(|number| (number, start_backfill(team, &format!("noisy.job{number}"), time_count)));
    let (accepted_count, rejection) = results.find(|(_, result)| result.is_err()).unwrap();
    assert_rejected(rejection, "reached its share");
    assert!(accepted_count >= MAX_TEAM_BACKFILLS, "only {accepted_count} were accepted");
    team.wait_for_rows("attempts WHERE state = 'succeeded'", 100);
    format!("{accepted_count} backfills of {time_count} times accepted, and the next rejected")
}

pub(super) fn rerun_many_runs(team: &NoisyTeam) -> String {
    let run_count = team.scale_count(MAX_COUNT);
    // A task without items succeeds at once, so the first tries need no processes.
    let keys = |command| format!("tasks: {}", format_tasks(TASKS_PER_RERUN, command));
    let started_at = get_current_time();
    team.apply_yaml(&format_paused_job("noisy.rerun", &keys("{ run: load, for_each: [] }")));
    start_backfill(team, "noisy.rerun", run_count).unwrap();
    team.wait_for_rows("runs WHERE state = 'succeeded'", run_count);
    team.apply_yaml(&format_paused_job("noisy.rerun", &keys(SHORT_COMMAND)));
    let body = json!({ "job": "noisy.rerun", "since": started_at, "all": true });
    let response = team.call_api("POST /rerun", &body).unwrap();
    assert_eq!(response["runs"].as_array().map(Vec::len), Some(run_count));
    team.wait_for_rows("runs WHERE try = 2 AND state = 'succeeded'", 1);
    format!("a rerun of {run_count} runs with {} tasks", run_count * TASKS_PER_RERUN)
}

/// Cancels the runs of [`rerun_many_runs`], and then removes a job whose queued runs use all of the team's memory for runs.
pub(super) fn cancel_many_runs(team: &NoisyTeam) -> String {
    team.call_api("DELETE /jobs/noisy.rerun/backfills", &Value::Null).unwrap();
    team.wait_for_rows(
        "runs WHERE try = 2 AND finished_at IS NOT NULL",
        team.scale_count(MAX_COUNT),
    );
    let rerun_count = team.count_rows("runs WHERE state = 'cancelled'");
    assert!(rerun_count > 0);

    let tasks = format!("worker: {{ id: absent }}, tasks: {}", format_tasks(MAX_COUNT, "load"));
    team.apply_yaml(&format_paused_job("noisy.wide", &tasks));
    let results = (0..team.scale_count(100)).map(|_| team.trigger_job("noisy.wide"));
    let is_accepted = |result: &ApiResult| {
        if result.is_err() {
            assert_rejected(result.clone(), "would exceed its share");
        }
        result.is_ok()
    };
    let wide_count = results.take_while(is_accepted).count();
    assert!(wide_count > 0);
    team.send_job_file("jobs: {}", Some("prune")).unwrap();
    team.wait_for_rows("runs WHERE job = 'noisy.wide' AND state = 'cancelled'", wide_count);
    format!(
        "cancelling {rerun_count} runs of {TASKS_PER_RERUN} tasks, and {wide_count} runs of {MAX_COUNT}"
    )
}

fn count_catch_up_jobs(team: &NoisyTeam) -> usize {
    team.scale_count(40)
}

/// The servers' clocks are `OUTAGE_SECONDS` behind when these jobs are applied.
pub(super) fn apply_catch_up_jobs(team: &NoisyTeam) {
    let schedule = format!("schedule: '* * * * * *', max_backlog: {MAX_COUNT}");
    let format_jobs_with_tasks = |prefix, job_count, task_count| {
        let tasks = format_tasks(task_count, SHORT_COMMAND);
        format_job_file(prefix, job_count, &format!("{schedule}, pool: shared, tasks: {tasks}"))
    };
    team.apply_yaml(
        &(format_job_file("noisy.publish", count_catch_up_jobs(team), &schedule)
            + &format_jobs_with_tasks("noisy.narrow", team.scale_count(5), 1)
            + &format_jobs_with_tasks("noisy.wide", 1, team.scale_count(100))),
    );
}

/// Restarts the servers with the system clock, so that they observe an outage of `OUTAGE_SECONDS`.
pub(super) fn restart_after_outage(cluster: &mut TestCluster) {
    cluster.servers.clear();
    cluster.clocks.clear();
    cluster.start_stopped_processes();
    wait_until("the servers to become ready", || {
        cluster.servers.keys().all(|&id| cluster.is_ready(id))
    });
}

pub(super) fn wait_for_catch_up(team: &NoisyTeam) -> String {
    let (started_at, late_launches) =
        (get_current_time(), "launches WHERE cause = 'catchup' AND sequence IS NOT NULL");
    let expected_count = count_catch_up_jobs(team) * MAX_COUNT;
    team.wait_for_rows(&format!("{late_launches} AND job LIKE 'noisy.publish%'"), expected_count);
    let measured_count =
        team.count_rows(&format!("{late_launches} AND launched_at > '{started_at}'"));
    assert!(measured_count > 0, "the catch-up ended before the measurement started");
    let (launch_count, run_count) = (team.count_rows(late_launches), team.count_rows("runs"));
    format!(
        "{launch_count} late launches, {measured_count} during the measurement, and {run_count} runs"
    )
}
