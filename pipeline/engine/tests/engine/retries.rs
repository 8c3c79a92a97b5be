use std::collections::BTreeSet;
use std::time::Duration;

use expect_test::expect;
use stagger_model::{
    BackoffPolicy, HistoryEvent, ItemSource, OverlapPolicy, Pipeline, RunState, TaskItems, TaskSpec,
};

use crate::scenario::{EngineFixture, create_pooled_task, create_scenario, create_task};

const ZERO_BACKOFF: BackoffPolicy =
    BackoffPolicy { base: Duration::ZERO, max: Duration::ZERO, min: Duration::ZERO };

fn create_fan_out_task(item_count: u32, task: TaskSpec) -> TaskSpec {
    TaskSpec {
        for_each: Some(ItemSource::Fixed(TaskItems::Count(item_count))),
        backoff: ZERO_BACKOFF,
        ..task
    }
}

/// Leases attempts and ends each with `step` until none is ready, without advancing time. Returns the attempt count.
fn drain_ready_attempts(scenario: &mut EngineFixture, step: &str) -> usize {
    let mut attempt_count = 0;
    loop {
        scenario.execute_step("wait 0s");
        scenario.execute_step("lease");
        if scenario.running_assignments.is_empty() {
            return attempt_count;
        }
        attempt_count += scenario.running_assignments.len();
        (0..scenario.running_assignments.len()).for_each(|_| scenario.execute_step(step));
    }
}

#[test]
fn limits_failed_retries_to_ten_percent_plus_refilling_reserve() {
    let mut scenario = create_scenario(
        OverlapPolicy::Queue,
        [create_fan_out_task(200, TaskSpec { retries: 5, ..create_task("main") })],
    );
    scenario.execute_step("launch a");
    assert_eq!(drain_ready_attempts(&mut scenario, "exit 1"), 200 + 20 + 10);
    assert_eq!(
        scenario.engine.list_run_rows(None).next().unwrap().reason.unwrap().to_string(),
        "main[0]: the retry budget of the job is exhausted"
    );
    scenario.execute_step("wait 10s");
    assert_eq!(drain_ready_attempts(&mut scenario, "exit 1"), 1);

    // One permit has refilled, and each successful retry refunds it.
    scenario.execute_step("wait 10s");
    assert_eq!(drain_ready_attempts(&mut scenario, "exit 0"), 200);
    assert!(
        scenario.events.iter().any(
            |event| matches!(event, HistoryEvent::Run(run) if run.state == RunState::Succeeded)
        )
    );
}

#[test]
fn distributes_refilled_pool_permits_round_robin() {
    let single_task_pipeline =
        Pipeline::new(vec![TaskSpec { backoff: ZERO_BACKOFF, ..create_pooled_task(1) }]);
    let mut scenario =
        create_scenario(OverlapPolicy::Queue, [create_fan_out_task(100, create_pooled_task(9))])
            .with_job("b", OverlapPolicy::Queue, single_task_pipeline)
            .with_pool(8, |_| {});
    for launch in ["launch a", "launch b"] {
        scenario.execute_step(launch);
        drain_ready_attempts(&mut scenario, "exit 1");
    }
    ["wait 10s", "lease"].into_iter().for_each(|step| scenario.execute_step(step));
    assert_eq!(scenario.running_assignments[0].launch.job.as_str(), "b");
}

#[test]
fn applies_jitter_to_simultaneous_retries() {
    let mut scenario = create_scenario(
        OverlapPolicy::Queue,
        [TaskSpec {
            backoff: BackoffPolicy::default(),
            ..create_fan_out_task(10, TaskSpec { retries: 1, ..create_task("main") })
        }],
    );
    scenario.execute_step("launch a");
    drain_ready_attempts(&mut scenario, "exit 1");
    let mut retry_seconds = BTreeSet::new();
    for second in 0..10 {
        scenario.execute_step("wait 1s");
        retry_seconds.extend((drain_ready_attempts(&mut scenario, "exit 0") > 0).then_some(second));
    }
    assert!(
        retry_seconds.len() >= 5 && scenario.engine.list_run_rows(None).next().is_none(),
        "expected all retries to finish, in at least 5 distinct seconds: {retry_seconds:?}"
    );
}

#[test]
fn counts_retry_of_pool_only_during_backoff() {
    let task = TaskSpec { backoff: BackoffPolicy::default(), ..create_pooled_task(1) };
    let pool = task.pool.clone().unwrap();
    let mut scenario = create_scenario(OverlapPolicy::Queue, [task]).with_pool(1, |_| {});
    let counts = ["launch a", "lease", "exit 1", "wait 10m"].map(|step| {
        scenario.execute_step(step);
        scenario.engine.get_pool_explainer(&pool).unwrap().count_retries_in_backoff()
    });
    assert_eq!(counts, [0, 0, 1, 0]);
}

#[test]
fn saturates_backoff_and_fails_after_1000_retries() {
    let mut scenario =
        create_scenario(OverlapPolicy::Queue, [TaskSpec { retries: 1_000, ..create_task("main") }]);
    scenario.execute_step("launch a");
    for _ in 0..=1_000 {
        ["lease", "exit 1", "wait 10m"].into_iter().for_each(|step| scenario.execute_step(step));
    }
    assert!(scenario.engine.list_run_rows(None).next().is_none());
}

#[test]
fn reports_backoff_reason_and_allows_cancellation() {
    let backoff = BackoffPolicy { min: Duration::from_secs(5), ..BackoffPolicy::default() };
    let scenario = create_scenario(
        OverlapPolicy::Allow,
        [TaskSpec { retries: 2, backoff, ..create_task("main") }],
    );
    scenario.assert_transcript(
        "launch a a; lease; exit 1; exit 1; wait 4s; lease; cancel a#1",
        expect![[r#"
        start a#1 a#2
        start nothing
        a#1 cancelled: cancelled by ops
        a#2 running: in backoff before retry 1 of 2
    "#]],
    );
}
