use std::time::Duration;

use expect_test::expect;
use stagger_engine::LogEntryTime;
use stagger_model::{
    AlertKind, HistoryEvent, OverlapPolicy, Pipeline, RunDependency, RunLimits, RunState, TaskSpec,
    UpstreamDependency,
};

use crate::scenario::{EngineFixture, create_scenario, create_task};
use crate::teardown::create_teardown;

fn create_run_timeout_scenario(tasks: impl Into<Vec<TaskSpec>>) -> EngineFixture {
    let limits = RunLimits { run_timeout: Some(Duration::from_hours(1)), ..RunLimits::default() };
    let pipeline = Pipeline { limits: Some(limits.into()), ..Pipeline::new(tasks.into()) };
    EngineFixture::default().with_job("a", OverlapPolicy::Queue, pipeline)
}

/// Job `b` waits for job `a` for at most one hour.
fn create_upstream_timeout_scenario() -> EngineFixture {
    let upstream = UpstreamDependency {
        timeout: Some(Duration::from_hours(1)),
        ..UpstreamDependency::from_job("a".parse().unwrap())
    };
    let task = TaskSpec { after: [RunDependency::Job(upstream)].into(), ..create_task("main") };
    let scenario = create_scenario(OverlapPolicy::Allow, [create_task("main")]);
    scenario.with_job("b", OverlapPolicy::Queue, Pipeline::new(vec![task]))
}

#[test]
fn fails_running_and_queued_runs_and_runs_teardown() {
    create_run_timeout_scenario([create_task("load"), create_teardown("drop", 0)])
        .assert_transcript(
            "launch a; lease; wait 10m; launch a; wait 49m; wait 1m; stopped; lease; wait 10m; exit 0",
            expect![[r#"
                start a#1/load
                start a#1/drop
                a#2 failed: run_timeout (1h) expired: load: waiting for a@1970-01-01T00:00:01Z to end
                a#1 failed: run_timeout (1h) expired: load was running
            "#]],
        );
}

#[test]
fn alerts_once_at_expiry_and_ignores_wall_clock() {
    let mut scenario = create_run_timeout_scenario([create_task("main")]);
    let count_alerts = |scenario: &mut EngineFixture, step| {
        scenario.execute_step(step);
        let is_failure = |event: &&HistoryEvent| matches!(event, HistoryEvent::Alert(alert) if alert.kind == AlertKind::Failure);
        scenario.events.iter().filter(is_failure).count()
    };
    scenario.execute_step("launch a");
    let now = scenario.engine.get_entry_time();
    scenario.engine.advance_time(LogEntryTime { wall: now.wall + Duration::from_hours(9), ..now });
    assert_eq!(scenario.engine.get_next_timer(), Some(Duration::from_hours(1)));
    let steps = ["lease", "wait 59m", "wait 1m", "stopped"];
    assert_eq!(steps.map(|step| count_alerts(&mut scenario, step)), [0, 0, 1, 1]);
}

#[test]
fn leaves_no_timer_after_run_closes() {
    let mut scenario = create_run_timeout_scenario([create_task("main")]);
    ["launch a", "lease", "exit 0"].into_iter().for_each(|step| scenario.execute_step(step));
    assert_eq!(scenario.engine.get_next_timer(), None);
}

#[test]
fn keeps_cancelled_state_and_resumes_timeout_after_restore() {
    create_run_timeout_scenario([create_task("main")]).assert_transcript(
        "launch a; lease; cancel a#1; wait 2h; stopped; launch a; restore; wait 2h; rerun a#2; wait 1s",
        expect![[r#"
            start a#1
            a#1 cancelled: cancelled by ops
            a#2 failed: run_timeout (1h) expired: waiting for a worker
        "#]],
    );
}

#[test]
fn spreads_simultaneous_timeouts_over_entries() {
    let tasks = Vec::from_iter((0..1_000).map(|index| TaskSpec {
        needs: (index > 0).then_some(0).into_iter().collect(),
        ..create_task(&format!("t{index}"))
    }));
    let mut scenario = create_run_timeout_scenario(tasks);
    let queued_counts = ["launch a a a a a a", "wait 1h", "wait 1ms"].map(|step| {
        scenario.execute_step(step);
        scenario.engine.count_runs(RunState::Queued)
    });
    assert_eq!(queued_counts, [6, 1, 0]);
}

#[test]
fn fails_task_and_names_awaited_run() {
    create_upstream_timeout_scenario().assert_transcript(
        "launch b b b b a a a a a; lease; exit 0 a#1; exit 0 a#2; exit 0 a#3; exit 1 a#4; wait 59m; lease; wait 1m",
        expect![[r#"
            start a#1 a#2 a#3 a#4 a#5
            a#1 succeeded
            a#2 succeeded
            a#3 succeeded
            a#4 failed: exit code 1
            start b#1
            b#2 failed: timeout after 1h waiting for the first run of a at or after 1970-01-01T00:00:04Z, which failed or was cancelled
            b#3 failed: timeout after 1h waiting for a@1970-01-01T00:00:05Z, which is running
            b#4 failed: timeout after 1h waiting for a@1970-01-01T00:00:07Z, which has not launched
            b#1 running
            a#5 running
        "#]],
    );
}
