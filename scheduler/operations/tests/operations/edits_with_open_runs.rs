//! Tests that edits, pauses and lost outcomes neither release held runs nor strand waiting ones.

use std::assert_matches;

use expect_test::expect;
use stagger_model::{AlertKind, RunState};
use stagger_operations::{ApplyDiff, ApplyRequest};
use stagger_state::{ChangeRequest, CommandError, JobSelection};

use crate::cluster::{
    ClusterFixture, HOURLY_JOB, PlanResult, assert_error, build_hourly_backfill_request,
    build_launch_rerun_request, create_apply_request,
};

/// Plans an apply of `job_file` that prunes team `t`.
fn plan_prune(cluster: &ClusterFixture, job_file: &str) -> PlanResult<ApplyDiff> {
    let team = Some("t".parse().unwrap());
    cluster.plan_apply(&ApplyRequest { team, prune: true, ..create_apply_request(job_file) })
}

fn format_pooled_job(pool: &str) -> String {
    format!(
        "{{ pools: {{ {pool}: 1 }}, jobs: {{ t.a: {{ schedule: '0 * * * *', pool: {pool}, run: work }} }} }}"
    )
}

#[test]
fn rejects_removal_of_paused_pool_that_holds_runs() {
    let mut cluster = ClusterFixture::new(&format_pooled_job("db"));
    cluster.commit_request(ChangeRequest::PausePool("db".parse().unwrap(), true)).unwrap();
    let earlier_plan = plan_prune(&cluster, &format_pooled_job("warehouse")).unwrap();
    expect![
        "removed pool db is paused, but a pool that replaces it is not: use `stagger pause --pool`"
    ]
    .assert_eq(&earlier_plan.response.warnings.join("\n"));

    cluster.advance_clock("01");
    assert_matches!(
        cluster.commit_effect(earlier_plan.effect),
        Err(CommandError::PoolHoldsRuns(..))
    );
    assert_error(
        plan_prune(&cluster, &format_pooled_job("warehouse")),
        expect![
            "Conflict: cannot remove pool db: it is paused, and removing it would release t.a@01; use `stagger resume --pool db` or `stagger cancel` first, or keep the pool until the runs have finished"
        ],
    );
    assert_eq!(cluster.run_tasks(&[]), "");
}

fn format_chain(upstream: &str, upstream_keys: &str) -> String {
    format!(
        "jobs:
  {upstream}: {{ schedule: '0 * * * *', run: work, {upstream_keys} }}
  t.down:
    schedule: '0 * * * *'
    tasks: {{ first: work, second: {{ needs: first, after: {upstream}, run: work }} }}"
    )
}

#[test]
fn rejects_edit_that_strands_waiting_run() {
    let mut cluster = ClusterFixture::new(&format_chain("t.up", ""));
    cluster.simulate_hour("01", &["t.up"]);
    assert_error(
        plan_prune(&cluster, &format_chain("t.extract", "")),
        expect![
            "Conflict: cannot remove job t.up or shorten its schedule: t.down@01 would wait for it indefinitely; apply again when the wait has ended, or use `stagger cancel` first"
        ],
    );
    assert_error(
        plan_prune(&cluster, &format_chain("t.up", "end: 2026-12-31")),
        expect![
            "Conflict: cannot remove job t.up or shorten its schedule: t.down@01 would wait for it indefinitely; apply again when the wait has ended, or use `stagger cancel` first"
        ],
    );
    assert!(plan_prune(&cluster, &format_chain("t.up", "start: 2027-06-01")).is_err());
    assert!(
        plan_prune(&cluster, &format_chain("t.up", "start: 2026-06-01, end: 2027-06-01")).is_ok()
    );
    // Removing the waiting job too cancels its run.
    let diff = cluster.commit_plan(plan_prune(&cluster, "jobs: { t.other: { run: work } }"));
    expect!["removing job t.down cancels t.down@2027-01-01T01:00:00Z"]
        .assert_eq(&diff.warnings.join("\n"));
}

#[test]
fn retains_success_of_renamed_upstream_for_open_run() {
    let mut cluster = ClusterFixture::new(
        &format_chain("t.up", "")
            .replace("first: work", "first: { run: work, pool: db }")
            .replace("jobs:", "pools: { db: 1 }\njobs:"),
    );
    let pause_pool = |is_paused| ChangeRequest::PausePool("db".parse().unwrap(), is_paused);
    cluster.commit_request(pause_pool(true)).unwrap();
    cluster.advance_clock("01");
    assert_eq!(cluster.run_tasks(&[]), "t.up@01/main");
    cluster.commit_plan(plan_prune(
        &cluster,
        &format!("pools: {{ db: 1 }}\n{}", format_chain("t.extract", "")),
    ));
    cluster.commit_request(pause_pool(false)).unwrap();
    assert_eq!(cluster.run_tasks(&[]), "t.down@01/first t.down@01/second");
}

const ORDERED_JOB: &str =
    "jobs: { a: { schedule: '0 * * * *', after: previous, overlap: allow, run: work } }";

#[test]
fn keeps_run_waiting_after_previous_is_removed() {
    let mut cluster = ClusterFixture::new(ORDERED_JOB);
    cluster.simulate_hour("01", &["@01"]);
    cluster.advance_clock("02");
    cluster.apply_file(HOURLY_JOB);
    cluster.advance_clock("03");
    assert_eq!(cluster.run_tasks(&[]), "a@03/main");
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(cluster.run_tasks(&[]), "a@01/main' a@02/main");
}

#[test]
fn waits_for_open_run_after_previous_is_added() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    cluster.advance_clock("01");
    cluster.apply_file(ORDERED_JOB);
    cluster.advance_clock("02");
    assert_eq!(cluster.run_tasks(&["@01"]), "a@01/main");
}

#[test]
fn sends_alerts_of_renamed_job_to_recorded_webhook() {
    let format_job = |name| {
        format!(
            "jobs: {{ {name}: {{ schedule: '0 * * * *', deadline: 10m, notify: ['http://127.0.0.1:1/{name}'], run: work }} }}"
        )
    };
    let mut cluster = ClusterFixture::new(&format_job("t.old"));
    cluster.advance_clock("01");
    cluster.lease_attempts();
    cluster.commit_plan(plan_prune(&cluster, &format_job("t.new")));
    cluster.run_tasks(&["t.old"]);
    for _ in 0..10 {
        cluster.advance_clock_to(cluster.now + std::time::Duration::from_mins(2));
        cluster.lease_attempts();
    }
    let notifications = cluster.get_state().notifications.undelivered.values();
    let alerts = notifications.flat_map(|notification| {
        assert_eq!(notification.destination.address, "http://127.0.0.1:1/t.old".into());
        notification.digest.groups.iter().map(|group| group.alert.kind)
    });
    assert_eq!(Vec::from_iter(alerts), [AlertKind::Failure, AlertKind::Deadline]);
}

/// Returns a cluster with the job `a` and a backfill of three times, of which the first is open.
fn create_backfilling_cluster() -> ClusterFixture {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    cluster.simulate_hour("03", &[]);
    cluster.start_backfill("a", &build_hourly_backfill_request("01", "03"));
    cluster
}

#[test]
fn applies_added_after_to_remaining_backfill_times() {
    let mut cluster = create_backfilling_cluster();
    cluster.apply_file("{ defaults: { schedule: '0 * * * *', run: work }, jobs: { a: { after: up }, up: { start: 2026-01-01 } } }");
    assert_eq!(cluster.run_tasks(&[]), "a@01.b1/main");
    cluster.simulate_hour("04", &[]);
    cluster.start_backfill("up", &build_hourly_backfill_request("02", "02"));
    assert_eq!(cluster.run_tasks(&[]), "up@02.b2/main a@02.b1/main");
}

#[test]
fn continues_backfill_past_unknown_run() {
    let mut cluster = create_backfilling_cluster();
    cluster.simulate_lost_attempts();
    assert_eq!(cluster.run_tasks(&[]), "a@02.b1/main a@03.b1/main");
    assert_eq!(cluster.get_state().engine.count_runs(RunState::Unknown), 1);
}

#[test]
fn holds_only_backfills_that_started_before_pause() {
    let mut cluster = create_backfilling_cluster();
    cluster.commit_request(ChangeRequest::Pause(JobSelection::All(None))).unwrap();
    assert_eq!(cluster.run_tasks(&[]), "a@01.b1/main");

    cluster.start_backfill("a", &build_hourly_backfill_request("00", "01"));
    assert_eq!(cluster.run_tasks(&[]), "a@00.b2/main a@01.b2/main");
    cluster.commit_request(ChangeRequest::Resume(JobSelection::All(None))).unwrap();
    assert_eq!(cluster.run_tasks(&[]), "a@02.b1/main a@03.b1/main");
}

#[test]
fn holds_backfill_while_job_file_pauses_job() {
    let mut cluster = create_backfilling_cluster();
    cluster.apply_file(&HOURLY_JOB.replace("run:", "paused: true, run:"));
    assert_eq!(cluster.run_tasks(&[]), "a@01.b1/main");
    cluster.apply_file(HOURLY_JOB);
    assert_eq!(cluster.run_tasks(&[]), "a@02.b1/main a@03.b1/main");
}
