use expect_test::expect;
use stagger_model::{OverlapPolicy, RunCondition, RunDependency, TaskSpec};

use crate::scenario::{create_scenario, create_task};

fn create_ordered_task(name: &str) -> TaskSpec {
    TaskSpec { after: [RunDependency::PreviousTask].into(), ..create_task(name) }
}

#[test]
fn waits_only_for_same_task_of_previous_run() {
    let tasks = [create_ordered_task("x"), create_task("y")];
    create_scenario(OverlapPolicy::Allow, tasks).assert_transcript(
        "launch a a a; lease; exit 1 a#1/y; exit 0 a#2/y; exit 0 a#3/y; exit 0 a#1/x; lease; exit 1; lease",
        expect![[r#"
            start a#1/x a#1/y a#2/y a#3/y
            a#1 failed: y: exit code 1
            start a#2/x
            a#2 failed: x: exit code 1
            start nothing
            a#3 running: x: waiting for this task in the previous run, which failed or was cancelled
        "#]],
    );
}

#[test]
fn accepts_skipped_task_but_not_upstream_failure() {
    let handler =
        TaskSpec { needs: [0].into(), when: RunCondition::Failure, ..create_ordered_task("y") };
    let dependent = TaskSpec { needs: [0].into(), ..create_ordered_task("z") };
    create_scenario(OverlapPolicy::Queue, [create_task("x"), handler, dependent]).assert_transcript(
        "launch a a a; lease; exit 0; lease; exit 0; lease; exit 1; lease; exit 0; lease; exit 0; lease",
        expect![[r#"
            start a#1/x
            start a#1/z
            a#1 succeeded
            start a#2/x
            start a#2/y
            a#2 failed: x: exit code 1
            start a#3/x
            start nothing
            a#3 running: z: waiting for this task in the previous run, which failed or was cancelled
        "#]],
    );
}

#[test]
fn ignores_failure_before_previous_run() {
    create_scenario(OverlapPolicy::Queue, [create_ordered_task("main")]).assert_transcript(
        "launch a a; lease; exit 0; lease; exit 0; relaunch a#1; lease; exit 1; launch a; lease",
        expect![[r#"
            start a#1
            a#1 succeeded
            start a#2
            a#2 succeeded
            start a#1
            a#1 failed: exit code 1
            start a#3
            a#3 running
        "#]],
    );
}

#[test]
fn releases_run_when_gap_after_failure_is_filled() {
    create_scenario(OverlapPolicy::Queue, [create_ordered_task("main")]).assert_transcript(
        "relaunch a#1; lease; exit 1; relaunch a#3; relaunch a#2; restore; rerun a#3; succeeded a#2; lease",
        expect![[r#"
            start a#1
            a#1 failed: exit code 1
            a#2 succeeded
            start a#3
            a#3 running
        "#]],
    );
}
