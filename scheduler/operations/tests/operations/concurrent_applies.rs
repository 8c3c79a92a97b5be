//! Tests which changes invalidate an apply that was planned before they committed.

use stagger_operations::{ApplyRequest, PlanEffect};
use stagger_state::{ChangeRequest, CommandError, JobSelection};

use crate::cluster::{ClusterFixture, build_hourly_backfill_request, create_apply_request};

const DEFAULTS: &str = "defaults: { schedule: '0 * * * *', run: work }";

fn create_cluster() -> ClusterFixture {
    ClusterFixture::new(&format!(
        "{{ {DEFAULTS}, pools: {{ db: {{ slots: 4, team: p }} }},
           jobs: {{ a.x: {{}}, b.x: {{}}, c.up: {{}}, d.down: {{ after: c.up, pool: db }} }} }}"
    ))
}

/// Plans an apply of `sections`. If `pruned_team` is not empty, the apply prunes that team.
fn plan_edits(cluster: &ClusterFixture, (pruned_team, sections): (&str, &str)) -> PlanEffect {
    let team = pruned_team.parse().ok();
    let request = create_apply_request(&format!("{{ {DEFAULTS}, {sections} }}"));
    cluster.plan_apply(&ApplyRequest { prune: team.is_some(), team, ..request }).unwrap().effect
}

/// Plans both applies from one state, and asserts the result of the second to commit, in both orders.
#[track_caller]
fn assert_second_result(applies: [(&str, &str); 2], expected: Result<(), CommandError>) {
    for applies in [applies, [applies[1], applies[0]]] {
        let mut cluster = create_cluster();
        let [first, second] = applies.map(|apply| plan_edits(&cluster, apply));
        cluster.commit_effect(first).unwrap();
        assert_eq!(cluster.commit_effect(second).map(drop), expected, "{applies:?}");
    }
}

#[test]
fn commits_independent_applies_of_different_teams() {
    for applies in [
        [("a", "jobs: { a.y: {} }"), ("b", "jobs: { b.y: {} }")],
        [("", "jobs: { a.x: { pool: db } }"), ("", "jobs: { b.x: { pool: db } }")],
        [("", "jobs: { a.y: { after: c.up } }"), ("", "jobs: { b.x: { after: c.up } }")],
        [("", "jobs: { a.x: { after: b.x } }"), ("", "jobs: { b.x: { run: other } }")],
        [("", "jobs: { a.x: { pool: db } }"), ("", "jobs: {}, pools: { db: 8 }")],
    ] {
        assert_second_result(applies, Ok(()));
    }
}

#[test]
fn rejects_applies_that_are_invalid_together() {
    for applies in [
        [("a", "jobs: { a.x: {}, a.y: {} }"), ("a", "jobs: { a.x: {}, a.z: {} }")],
        [("a", "jobs: {}"), ("", "jobs: { b.x: { after: a.x } }")],
        [
            ("", "jobs: { a.x: { tasks: { load: work } } }"),
            ("", "jobs: { b.y: { after: a.x/main } }"),
        ],
        [("", "jobs: { a.x: { after: b.x } }"), ("", "jobs: { b.x: { after: a.x } }")],
        [("", "jobs: { a.x: { pool: db, slots: 4 } }"), ("", "jobs: {}, pools: { db: 2 }")],
        [
            ("", "jobs: { a.x: {} }, pools: { new: 1 }"),
            ("", "jobs: { b.x: {} }, pools: { new: 2 }"),
        ],
        [
            ("", "jobs: { a.x: { on_message: files.a } }"),
            ("", "jobs: { b.x: { on_message: 'files.*' } }"),
        ],
    ] {
        assert_second_result(applies, Err(CommandError::Conflict));
    }
}

#[test]
fn rejects_second_prune_of_same_source_across_teams() {
    let mut cluster = create_cluster();
    let [first, second] = ["a.y", "b.y"].map(|job| {
        let request = create_apply_request(&format!("jobs: {{ {job}: {{ run: work }} }}"));
        cluster
            .plan_apply(&ApplyRequest { prune: true, source: Some("etl".into()), ..request })
            .unwrap()
    });
    cluster.commit_effect(first.effect).unwrap();
    assert_eq!(cluster.commit_effect(second.effect), Err(CommandError::Conflict));
}

#[test]
fn keeps_staged_edits_while_other_team_pauses_and_applies() {
    let mut cluster = create_cluster();
    let command = "x".repeat(100_000);
    let jobs = Vec::from_iter((0..10).map(|index| format!("b.j{index}: {{ run: {command} }}")));
    let PlanEffect::Edits(edits) =
        plan_edits(&cluster, ("", &format!("jobs: {{ {} }}", jobs.join(", "))))
    else {
        panic!("expected edits");
    };
    let (staging_requests, activation) = edits.into_requests(u64::MAX);
    assert!(staging_requests.len() > 1);
    for (index, request) in staging_requests.into_iter().chain(activation).enumerate() {
        let selection = JobSelection::All("a".parse().ok());
        cluster.commit_request(ChangeRequest::Pause(selection)).unwrap();
        cluster.apply_file(&format!("jobs: {{ a.j{index}: {{ run: work }} }}"));
        cluster.commit_request(request).unwrap();
    }
    assert!(cluster.get_state().timetable.get_job(&"b.j9".parse().unwrap()).is_some());
}

#[test]
fn rejects_schedule_edit_only_after_dependent_backfill() {
    for (job, expected) in [("a.x", Ok(())), ("d.down", Err(CommandError::Conflict))] {
        let mut cluster = create_cluster();
        cluster.simulate_hour("03", &[]);
        let effect = plan_edits(&cluster, ("", "jobs: { c.up: { schedule: '*/30 * * * *' } }"));
        cluster.start_backfill(job, &build_hourly_backfill_request("01", "03"));
        assert_eq!(cluster.commit_effect(effect).map(drop), expected);
    }
}
