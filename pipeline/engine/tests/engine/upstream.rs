use expect_test::expect;
use stagger_model::{OverlapPolicy, Pipeline, RunDependency, TaskSpec, UpstreamDependency};

use crate::scenario::{EngineFixture, create_scenario, create_task, with_process};

fn create_upstream_scenario(
    tasks: impl Into<Vec<TaskSpec>>,
    upstream_task: Option<&str>,
) -> EngineFixture {
    let upstream = UpstreamDependency {
        job: "a".parse().unwrap(),
        task: upstream_task.map(|task| task.parse().unwrap()),
        latest: false,
        timeout: None,
    };
    create_scenario(OverlapPolicy::Allow, tasks).with_job(
        "b",
        OverlapPolicy::Queue,
        Pipeline::new(vec![TaskSpec {
            after: [RunDependency::Job(upstream)].into(),
            ..create_task("main")
        }]),
    )
}

#[test]
fn waits_for_every_upstream_launch_in_interval() {
    create_upstream_scenario([create_task("main")], None).assert_transcript(
        "launch b a; lease; exit 0; lease; launch a; lease; exit 0; lease",
        expect![[r#"
            start a#1
            a#1 succeeded
            start nothing
            start a#2
            a#2 succeeded
            start b#1
            b#1 running
        "#]],
    );
}

#[test]
fn waits_on_failed_upstream_without_blocking_later_runs() {
    create_upstream_scenario([create_task("main")], None).assert_transcript(
        "launch b b a a a a; lease; exit 1; exit 0; exit 0; exit 0; lease",
        expect![[r#"
            start a#1 a#2 a#3 a#4
            a#1 failed: exit code 1
            a#2 succeeded
            a#3 succeeded
            a#4 succeeded
            start b#2
            b#1 queued: waiting for upstream a, which failed or was cancelled
            b#2 running
        "#]],
    );
}

#[test]
fn starts_run_after_failed_upstream_launch_succeeds() {
    create_upstream_scenario([create_task("main")], None).assert_transcript(
        "launch b a a; lease; exit 1; exit 0; relaunch a#1; lease; exit 0; lease",
        expect![[r#"
            start a#1 a#2
            a#1 failed: exit code 1
            a#2 succeeded
            start a#1
            a#1 succeeded
            start b#1
            b#1 running
        "#]],
    );
}

#[test]
fn waits_only_for_named_upstream_task() {
    create_upstream_scenario([create_task("x"), create_task("y")], Some("x")).assert_transcript(
        "launch b a a; lease; exit 0 a#1/x; exit 0 a#2/x; lease",
        expect![[r#"
            start a#1/x a#1/y a#2/x a#2/y
            start b#1
            b#1 running
            a#1 running
            a#2 running
        "#]],
    );
}

#[test]
fn orders_runs_with_after_previous_and_admits_rerun_of_failed_run() {
    let scenario = create_scenario(
        OverlapPolicy::Queue,
        [TaskSpec { after: [RunDependency::Previous].into(), ..create_task("main") }],
    );
    scenario.assert_transcript(
        "launch a a a; lease; exit 1; lease; relaunch a#1; lease; exit 0; lease",
        expect![[r#"
            start a#1
            a#1 failed: exit code 1
            start nothing
            start a#1
            a#1 succeeded
            start a#2
            a#2 running
            a#3 queued: waiting for the previous run, which is running
        "#]],
    );
}

#[test]
fn blocks_resolved_run_until_active_run_finishes() {
    let scenario = create_scenario(
        OverlapPolicy::Queue,
        [with_process(create_task("main"), |process| process.idempotent = true)],
    );
    scenario.assert_transcript(
        "launch a; restore; launch a; lease; rerun a#1; expire; clear_worker; lease; exit 0; lease",
        expect![[r#"
            start a#2
            start a#2'
            a#2 succeeded
            start a#1'
            a#1 running
        "#]],
    );
}
