//! Tests of adoptable attempts, which outlive their worker.

use expect_test::expect;
use stagger_model::{ItemSource, OverlapPolicy, TaskItems, TaskSpec};

use crate::scenario::{
    EngineFixture, create_adoptable_executor, create_pooled_task, create_scenario, create_task,
    with_process,
};

fn create_adoptable_task(task: TaskSpec, idempotent: bool) -> TaskSpec {
    let (executor, _) = create_adoptable_executor(0);
    with_process(task, |process| (process.executor, process.idempotent) = (executor, idempotent))
}

fn create_adoptable_scenario(idempotent: bool) -> EngineFixture {
    let task = create_adoptable_task(create_pooled_task(0), idempotent);
    create_scenario(OverlapPolicy::Allow, [task]).with_pool(1, |_| {})
}

#[test]
fn leases_unclaimed_attempt_again_with_same_number() {
    create_adoptable_scenario(false).assert_transcript(
        "launch a; lease; expire; clear_worker; lease; claim; exit 0",
        expect![[r#"
        start a#1
        start a#1
        a#1 succeeded
    "#]],
    );
}

#[test]
fn retains_slot_of_claimed_attempt_until_adopted_and_reported() {
    create_adoptable_scenario(true).assert_transcript(
        "launch a a; lease; claim; expire; clear_worker; lease; lease; exit 0; lease",
        expect![[r#"
            start a#1
            start a#1
            start nothing
            a#1 succeeded
            start a#2
            a#2 running
        "#]],
    );
    create_adoptable_scenario(true).assert_transcript(
        "launch a; lease; claim; release; cancel a#1; lease; stopped a#1",
        expect![[r#"
            start a#1
            start a#1
            a#1 cancelled: cancelled by ops
        "#]],
    );
}

#[test]
fn ignores_report_without_claimed_resource_id() {
    create_adoptable_scenario(false).assert_transcript(
        "launch a; lease; claim; unclaim; exit 1",
        expect![[r#"
        start a#1
        a#1 running
    "#]],
    );
}

#[test]
fn treats_deleted_resource_as_lost_outcome() {
    create_adoptable_scenario(false).assert_transcript(
        "launch a; lease; claim; delete_resource; lease",
        expect![[r#"
        start a#1
        start nothing
        a#1 unknown: the resource was deleted
    "#]],
    );
    create_adoptable_scenario(true).assert_transcript(
        "launch a; lease; claim; delete_resource; lease",
        expect![[r#"
        start a#1
        start a#1'
        a#1 running
    "#]],
    );
}

#[test]
fn requires_manual_resolution_for_orphan_in_other_location() {
    let steps = "launch a; lease; claim; expire; clear_worker; switch_location; lease";
    create_adoptable_scenario(true).assert_transcript(
        steps,
        expect![[r#"
        start a#1
        start nothing
        a#1 running: the attempt may still be running, but no connected worker can adopt it
    "#]],
    );
    create_adoptable_scenario(true).assert_transcript(
        &format!("{steps}; rerun a#1; lease"),
        expect![[r#"
        start a#1
        start nothing
        start a#1'
        a#1 running
    "#]],
    );
}

/// Returns a scenario in which items 0 and 1 have succeeded, and item 2 has two claimed attempts.
fn start_speculative_attempts() -> EngineFixture {
    let task = create_adoptable_task(create_task("main"), true);
    let mut scenario = create_scenario(
        OverlapPolicy::Allow,
        [TaskSpec { for_each: Some(ItemSource::Fixed(TaskItems::Count(3))), ..task }],
    );
    let steps = "launch a; lease; exit 0; exit 0; wait 2s; lease; claim 0; claim 1";
    steps.split("; ").for_each(|step| scenario.execute_step(step));
    scenario
}

#[test]
fn completes_item_with_speculative_attempt_once_when_resolved_as_failed() {
    let mut scenario = start_speculative_attempts();
    ["expire", "clear_worker", "switch_location", "lease"]
        .into_iter()
        .for_each(|step| scenario.execute_step(step));
    let launch = scenario.engine.list_run_rows(None).next().unwrap().launch;
    let expected_outcomes = [("main".parse().unwrap(), Some("2".into()))];
    assert_eq!(scenario.engine.list_unresolved_tasks(&launch).outcomes, expected_outcomes);
    scenario.assert_transcript(
        "failed a#1",
        expect![[r#"
            start a#1[0] a#1[1] a#1[2]
            start a#1[2]'
            start nothing
            a#1 failed: 1 of 3 items failed, first [2]: outcome lost; resolved by ops with verdict failed
        "#]],
    );
}

#[test]
fn preserves_item_success_when_superseded_attempt_is_resolved() {
    for verdict in ["failed", "succeeded", "rerun"] {
        start_speculative_attempts().assert_transcript(
            &format!("exit 0 a#1[2]'; expire; clear_worker; switch_location; lease; {verdict} a#1"),
            expect![[r#"
                start a#1[0] a#1[1] a#1[2]
                start a#1[2]'
                start nothing
                a#1 succeeded
            "#]],
        );
    }
}
