use expect_test::expect;
use stagger_model::{OverlapPolicy, TaskCommand, TaskSpec};

use crate::scenario::{EngineFixture, create_scenario, create_task, with_process};

fn create_default_scenario() -> EngineFixture {
    create_scenario(OverlapPolicy::Queue, [create_task("main")])
}

fn create_idempotent_scenario() -> EngineFixture {
    create_scenario(
        OverlapPolicy::Queue,
        [with_process(create_task("main"), |process| process.idempotent = true)],
    )
}

fn create_check_done_scenario() -> EngineFixture {
    create_scenario(
        OverlapPolicy::Queue,
        [with_process(create_task("main"), |process| {
            process.check_done = Some(TaskCommand::Script("check".into()))
        })],
    )
}

#[test]
fn marks_lost_run_unknown_without_retrying_or_blocking_later_runs() {
    create_scenario(OverlapPolicy::Queue, [TaskSpec { retries: 3, ..create_task("main") }])
        .assert_transcript(
            "launch a; lease; launch a; expire; wait 1h; lease",
            expect![[r#"
            start a#1
            start a#2
            a#1 unknown: worker w was lost
            a#2 running
        "#]],
        );
}

#[test]
fn finishes_unknown_run_on_late_report() {
    create_default_scenario().assert_transcript(
        "launch a; lease; expire; exit 0",
        expect![[r#"
        start a#1
        a#1 succeeded
    "#]],
    );
}

#[test]
fn ignores_late_report_after_rerun_resolution() {
    create_default_scenario().assert_transcript(
        "launch a; lease; expire; rerun a#1; lease; exit 0; exit 1",
        expect![[r#"
        start a#1
        start a#1'
        a#1 failed: exit code 1
    "#]],
    );
}

#[test]
fn leases_unstarted_attempt_again_after_lease_expiry() {
    create_default_scenario().assert_transcript(
        "launch a; lease; release; lease; expire; release; lease; exit 0",
        expect![[r#"
        start a#1
        start a#1
        start a#1
        a#1 succeeded
    "#]],
    );
}

#[test]
fn does_not_requeue_cancelled_unstarted_attempt() {
    create_default_scenario().assert_transcript(
        "launch a; lease; cancel a#1; release; lease",
        expect![[r#"
        start a#1
        a#1 cancelled: cancelled by ops
        start nothing
    "#]],
    );
}

#[test]
fn reruns_idempotent_task_up_to_loss_limit() {
    create_idempotent_scenario().assert_transcript(
        &format!("launch a{}", "; lease; expire".repeat(7)),
        expect![[r#"
        start a#1
        start a#1'
        start a#1''
        start a#1'''
        start a#1''''
        start a#1'''''
        start nothing
        a#1 unknown: worker w was lost, after 5 earlier lost outcomes
    "#]],
    );
}

#[test]
fn marks_attempt_unknown_when_check_done_writes_invalid_output() {
    create_check_done_scenario().assert_transcript(
        "launch a; lease; expire; clear_worker; lease; exit 0 a#1 malformed",
        expect![[r#"
        start a#1
        start a#1
        a#1 unknown: outcome lost; check_done was inconclusive: STAGGER_OUTPUT is invalid: line 1 is not key=value: use a key of letters, digits, `_` and `-`, and a value without NUL characters
    "#]],
    );
}

#[test]
fn succeeds_when_check_done_exits_0() {
    create_check_done_scenario().assert_transcript(
        "launch a; lease; expire; clear_worker; lease; exit 0; lease",
        expect![[r#"
        start a#1
        start a#1
        a#1 succeeded
        start nothing
    "#]],
    );
}

#[test]
fn reruns_task_when_check_done_exits_1() {
    create_check_done_scenario().assert_transcript(
        "launch a; lease; expire; clear_worker; lease; exit 1; lease; exit 0",
        expect![[r#"
        start a#1
        start a#1
        start a#1'
        a#1 succeeded
    "#]],
    );
}

#[test]
fn prefers_late_report_over_check_done_result() {
    create_check_done_scenario().assert_transcript(
        "launch a; lease; expire; lease; exit 0; exit 1; lease",
        expect![[r#"
        start a#1
        start a#1
        a#1 succeeded
        start nothing
    "#]],
    );
}

#[test]
fn marks_run_unknown_when_cancelled_before_check_done() {
    create_check_done_scenario().assert_transcript(
        "launch a; lease; expire; clear_worker; cancel a#1; lease",
        expect![[r#"
        start a#1
        start nothing
        a#1 unknown: outcome lost; check_done did not complete: cancelled by ops
    "#]],
    );
}

#[test]
fn defers_late_release_until_check_done_stops() {
    create_check_done_scenario().assert_transcript(
        "launch a; lease; expire; lease; swap; release; lease; exit 0; lease",
        expect![[r#"
            start a#1
            start a#1
            start nothing
            start a#1
            a#1 running
        "#]],
    );
}

#[test]
fn marks_run_unknown_when_check_done_is_inconclusive() {
    create_check_done_scenario().assert_transcript(
        "launch a; lease; expire; clear_worker; lease; exit 127; lease",
        expect![[r#"
        start a#1
        start a#1
        start nothing
        a#1 unknown: outcome lost; check_done was inconclusive: exit code 127
    "#]],
    );
}

#[test]
fn marks_open_runs_unknown_and_invalidates_leases_on_restore() {
    create_default_scenario().assert_transcript(
        "launch a; lease; launch a; restore; exit 0; lease",
        expect![[r#"
        start a#1
        start nothing
        a#1 unknown: the run was open in the restored backup
        a#2 unknown: the run was open in the restored backup
    "#]],
    );
}

#[test]
fn assigns_new_id_to_restored_run() {
    let mut scenario = create_default_scenario();
    ["launch a", "lease", "restore", "rerun a#1", "lease"]
        .into_iter()
        .for_each(|step| scenario.execute_step(step));
    assert_ne!(
        scenario.running_assignments[0].id.key.run,
        scenario.running_assignments[1].id.key.run
    );
}

#[test]
fn blocks_only_dependents_of_unknown_task() {
    let tasks =
        [create_task("x"), create_task("y"), TaskSpec { needs: [0].into(), ..create_task("z") }];
    create_scenario(OverlapPolicy::Queue, tasks).assert_transcript(
        "launch a; lease 1; expire; clear_worker; lease; exit 0; lease",
        expect![[r#"
            start a#1/x
            start a#1/y
            start nothing
            a#1 unknown: x: worker w was lost
        "#]],
    );
}
