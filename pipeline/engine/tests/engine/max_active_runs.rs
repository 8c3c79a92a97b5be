use expect_test::expect;
use stagger_model::{OverlapPolicy, Pipeline, RunDependency, RunLimits, TaskSpec};

use crate::scenario::{EngineFixture, create_task};

/// Job `a` may have two active runs.
fn create_limited_scenario(overlap: OverlapPolicy, tasks: Vec<TaskSpec>) -> EngineFixture {
    let limits = RunLimits { max_active_runs: Some(2), ..RunLimits::default() };
    let pipeline = Pipeline { limits: Some(limits.into()), ..Pipeline::new(tasks) };
    EngineFixture::default().with_job("a", overlap, pipeline)
}

#[test]
fn queues_runs_above_limit_and_counts_only_them_as_backlog() {
    for overlap in [OverlapPolicy::Queue, OverlapPolicy::Allow] {
        let scenario = create_limited_scenario(overlap, vec![create_task("main")]);
        scenario.with_max_backlog(2).assert_transcript(
            "launch a a a a; lease; exit 0 a#2; lease",
            expect![[r#"
                start a#1 a#2
                a#2 succeeded
                start a#3
                a#1 running
                a#3 running
                a#4 queued: the job is at max_active_runs (2), and its oldest active run is a@1970-01-01T00:00:01Z
            "#]],
        );
    }
}

#[test]
fn replaces_only_oldest_run_at_limit() {
    create_limited_scenario(OverlapPolicy::Replace, vec![create_task("main")]).assert_transcript(
        "launch a a; lease; launch a; lease; stopped; lease",
        expect![[r#"
            start a#1 a#2
            start nothing
            a#1 cancelled: replaced by a@1970-01-01T00:00:03Z
            start a#3
            a#2 running
            a#3 running
        "#]],
    );
}

#[test]
fn admits_rerun_that_waiting_runs_depend_on() {
    for dependency in [RunDependency::Previous, RunDependency::PreviousTask] {
        let task = TaskSpec { after: [dependency].into(), ..create_task("main") };
        create_limited_scenario(OverlapPolicy::Queue, vec![task]).assert_transcript(
            "launch a a a; lease; exit 1; relaunch a#1; lease; exit 0; lease; exit 0; lease; exit 0",
            expect![[r#"
                start a#1
                a#1 failed: exit code 1
                start a#1
                a#1 succeeded
                start a#2
                a#2 succeeded
                start a#3
                a#3 succeeded
            "#]],
        );
    }
}
