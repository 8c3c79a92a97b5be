//! Tests that one team's backfills do not block another team's, and that errors do not name other teams' jobs or tasks.

use expect_test::expect;
use stagger_model::{RunWindow, Timestamp};
use stagger_operations::{ApplyDiff, ApplyRequest};
use stagger_state::{BackfillSpec, ChangeOutcome, ChangeRequest, CommandError};

use crate::cluster::{ClusterFixture, PlanResult, assert_error, create_apply_request};

const JOBS: &str = "
defaults: { schedule: '0 * * * *', run: work }
pools: { db: { slots: 4, team: a } }
jobs:
  a.up: {}
  b.hidden: { after: a.up, pool: db, slots: 4, tasks: { first: {}, last: { needs: first } } }";

fn plan_as_team_a(cluster: &ClusterFixture, job_file: &str, prune: bool) -> PlanResult<ApplyDiff> {
    cluster.plan_apply(&ApplyRequest {
        team: "a".parse().ok(),
        prune,
        ..create_apply_request(job_file)
    })
}

#[test]
fn names_only_team_of_other_jobs_in_validation_errors() {
    let cluster = ClusterFixture::new(JOBS);
    assert_error(
        plan_as_team_a(&cluster, "pools: { db: 2 }", false),
        expect![[r#"
        InvalidDefinitions: nothing was changed: validation found 1 problem:
        team b: this change would invalidate an existing job, because the task requires 4 slots but pool `db` allows at most 2, so it can never start: team b must update its jobs first"#]],
    );
    let cyclic_file = "jobs: { a.up: { schedule: '0 * * * *', run: work, after: b.hidden } }";
    assert_error(
        plan_as_team_a(&cluster, cyclic_file, false),
        expect![[r#"
        InvalidDefinitions: nothing was changed: validation found 1 problem:
        jobs.yaml:1:58: `after` forms a cycle, a.up -> (team b) -> a.up: remove one dependency"#]],
    );
    // An apply without a team may name every job.
    assert_error(
        cluster.plan_apply(&create_apply_request(cyclic_file)),
        expect![[r#"
        InvalidDefinitions: nothing was changed: validation found 1 problem:
        jobs.yaml:1:58: `after` forms a cycle, a.up -> b.hidden/last -> b.hidden/first -> a.up: remove one dependency"#]],
    );
}

#[test]
fn counts_runs_of_other_teams_without_naming_them() {
    let mut cluster = ClusterFixture::new(JOBS);
    cluster.advance_clock("01");
    cluster.apply_file("jobs: { b.hidden: { run: work } }");
    assert_error(
        plan_as_team_a(&cluster, "{ pools: { db: 4 }, jobs: {} }", true),
        expect![
            "Conflict: cannot remove job a.up or shorten its schedule: 1 run of team b would wait for it indefinitely; apply again when the wait has ended, or use `stagger cancel` first"
        ],
    );
    cluster.commit_request(ChangeRequest::PausePool("db".parse().unwrap(), true)).unwrap();
    assert_error(
        plan_as_team_a(&cluster, "jobs: {}", true),
        expect![
            "Conflict: cannot remove pool db: it is paused, and removing it would release 1 run of team b; use `stagger resume --pool db` or `stagger cancel` first, or keep the pool until the runs have finished"
        ],
    );
}

fn start_backfill(
    cluster: &mut ClusterFixture,
    job: &str,
    time_count: i64,
) -> Result<ChangeOutcome, CommandError> {
    let times = (0..time_count)
        .map(|second| (Timestamp::from_seconds(second), RunWindow::default()))
        .collect();
    let backfill = BackfillSpec {
        job: job.parse().unwrap(),
        times,
        parallelism: None,
        params: Default::default(),
    };
    cluster.commit_request(ChangeRequest::Backfill(backfill))
}

#[test]
fn leaves_half_of_remaining_backfills_to_other_teams() {
    // The first limit is on the number of backfills, and the second is on the memory of their pending times.
    for (time_count, expected_count) in [(2, 500), (10_000, 209)] {
        let mut cluster = ClusterFixture::new("jobs: { a.x: { run: work }, b.x: { run: work } }");
        for _ in 0..expected_count {
            start_backfill(&mut cluster, "a.x", time_count).unwrap();
        }
        assert_eq!(
            start_backfill(&mut cluster, "a.x", time_count),
            Err(CommandError::TooManyBackfills)
        );
        start_backfill(&mut cluster, "b.x", time_count).unwrap();
    }
}

#[test]
fn evicts_finished_backfills_of_team_with_most() {
    let mut cluster =
        ClusterFixture::new("jobs: { a.x: { schedule: '@daily' }, b.x: { schedule: '@daily' } }");
    start_backfill(&mut cluster, "b.x", 1).unwrap();
    for _ in 0..2_000 {
        start_backfill(&mut cluster, "a.x", 1).unwrap();
    }
    assert!(cluster.get_state().backfills.keys().take(2).eq(&[1, 3]));
}

#[test]
fn leaves_outbox_capacity_for_scheduled_launches() {
    let mut cluster = ClusterFixture::new("jobs: { a.x: { schedule: '@daily' } }");
    start_backfill(&mut cluster, "a.x", 10_000).unwrap();
    assert_eq!(cluster.get_state().outbox.len(), 4_096);
}
