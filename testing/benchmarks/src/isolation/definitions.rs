//! Loads that edit job definitions.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;

use super::noisy_team::{
    LOAD_DURATION, NoisyTeam, assert_rejected, format_tasks, repeat_concurrently,
};
use crate::format_job_file;

pub(super) fn apply_many_jobs(team: &NoisyTeam) -> String {
    let job_count = team.scale_count(1_000_000);
    let format_job =
        |number| format!("  noisy.job{number}: {{ schedule: '? ? 1 1 *', run: load {number} }}\n");
    let yaml = format!("jobs:\n{}", String::from_iter((0..job_count).map(format_job)));
    assert_eq!(team.send_job_file(&yaml, Some("dry_run")).unwrap()["added"], job_count);
    assert_eq!(team.apply_yaml(&yaml)["added"], job_count);
    assert_eq!(team.apply_yaml(&yaml.replace("run: load", "run: copy"))["changed"], job_count);
    for route in ["POST /pause", "POST /resume"] {
        assert_eq!(team.call_api(route, &json!({ "all": true })).unwrap()["changed"], job_count);
    }
    assert_eq!(team.send_job_file("jobs: {}", Some("prune")).unwrap()["removed"], job_count);
    format!(
        "a dry run, an apply, an edit, a pause, a resume and a prune of {job_count} distinct jobs"
    )
}

/// Each job has its own `env`, so it gets its own copy of the aliased tasks.
fn format_aliased_file(job_count: usize) -> String {
    let format_job =
        |number| format!("  noisy.job{number}: {{ env: {{ N: '{number}' }}, tasks: *tasks }}\n");
    let jobs = String::from_iter((0..job_count).map(format_job));
    format!("x-tasks: &tasks {}\njobs:\n{jobs}", format_tasks(1_000, "load"))
}

pub(super) fn apply_aliased_files(team: &NoisyTeam) -> String {
    let (job_count, rejected_count) = (team.scale_count(350), 8_000);
    for flag in [Some("dry_run"), None] {
        let result = team.send_job_file(&format_aliased_file(rejected_count), flag);
        assert_rejected(result, "exceeds the limit");
        let diff = team.send_job_file(&format_aliased_file(job_count), flag).unwrap();
        assert_eq!(diff["added"], job_count);
    }
    format!(
        "dry runs and applies of 1000 aliased tasks: {job_count} jobs accepted, {rejected_count} rejected"
    )
}

pub(super) fn repeat_edits(team: &NoisyTeam) -> String {
    const CLIENT_COUNT: usize = 64;
    let job_count = team.scale_count(10_000);
    team.apply_yaml(&format_job_file("noisy.job", job_count, "schedule: '@yearly', run: load"));
    let changed_count = AtomicU64::new(0);
    let pause_count = repeat_concurrently(CLIENT_COUNT, LOAD_DURATION / 2, |client, iteration| {
        let route = ["POST /pause", "POST /resume"][(client + iteration) % 2];
        let response = team.call_api(route, &json!({ "all": true })).unwrap();
        changed_count.fetch_add(response["changed"].as_u64().unwrap(), Ordering::Relaxed);
    });
    assert!(changed_count.into_inner() >= 2 * job_count as u64);
    let apply_count = repeat_concurrently(CLIENT_COUNT, LOAD_DURATION / 2, |client, iteration| {
        let definition = format!("schedule: '@yearly', run: load {client} {iteration}");
        let yaml = format_job_file("noisy.job", job_count / 10, &definition);
        assert_eq!(team.apply_yaml(&yaml)["changed"], job_count / 10);
    });
    format!(
        "{CLIENT_COUNT} clients: {pause_count} pauses and resumes of {job_count} jobs, and {apply_count} applies of {}",
        job_count / 10
    )
}
