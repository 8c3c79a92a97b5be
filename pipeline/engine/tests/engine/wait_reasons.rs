use expect_test::expect;
use stagger_model::{ItemSource, OverlapPolicy, Pipeline, TaskItems, TaskSpec, WaitReason};

use crate::scenario::{EngineFixture, create_pooled_task, create_scenario};

const TRIP_STEPS: &str = "launch a b c; lease; exit 1; lease; exit 1; lease; exit 1";

/// Executes `steps` on a pool with `slots`, and returns the `wait_reason` of the running attempt of job `last`.
fn get_wait_reason(slots: u32, steps: &str) -> WaitReason {
    let add_job = |scenario: EngineFixture, job| {
        scenario.with_job(job, OverlapPolicy::Allow, Pipeline::new(vec![create_pooled_task(0)]))
    };
    let scenario = ["a", "b", "c", "d", "e", "last"].into_iter().fold(Default::default(), add_job);
    let mut scenario = scenario.with_pool(slots, |_| {});
    steps.split("; ").for_each(|step| scenario.execute_step(step));
    let job = "last".parse().unwrap();
    let row = scenario.engine.list_attempt_rows(Some(&job)).next().unwrap();
    assert!(row.started_at.is_some(), "{row:?}");
    row.wait_reason
}

#[test]
fn attributes_wait_to_longer_of_breaker_and_full_pool() {
    for (outage, backlog, expected_reason) in
        [("31s", "4s", WaitReason::Breaker), ("4s", "31s", WaitReason::Pool)]
    {
        let steps = format!(
            "{TRIP_STEPS}; launch d e last; wait {outage}; lease; exit 0; lease; wait {backlog}; exit 0; lease"
        );
        assert_eq!(get_wait_reason(1, &steps), expected_reason);
    }
}

#[test]
fn attributes_wait_to_longer_of_pause_and_full_pool() {
    for (pause, backlog, expected_reason) in
        [("31s", "4s", WaitReason::PoolPaused), ("4s", "31s", WaitReason::Pool)]
    {
        let pause_first = format!(
            "pause db; launch a last; wait {pause}; resume db; lease; wait {backlog}; exit 0; lease"
        );
        let pause_last = format!(
            "launch a last; lease; wait {backlog}; exit 0; pause db; wait {pause}; resume db; lease"
        );
        assert_eq!(get_wait_reason(1, &pause_first), expected_reason);
        assert_eq!(get_wait_reason(1, &pause_last), expected_reason);
    }
}

#[test]
fn attributes_wait_to_breaker_until_ramp_up_ends() {
    // The limit is 2 slots after the probe, and doubles every 5 seconds.
    let recovery_steps = format!("{TRIP_STEPS}; launch d; wait 1s; lease; exit 0");
    let limited_steps = format!("{recovery_steps}; launch a b last; lease; wait 5s; lease");
    assert_eq!(get_wait_reason(8, &limited_steps), WaitReason::Breaker);
    let idle_steps = format!("{recovery_steps}; wait 10s; launch last; wait 5s; lease");
    assert_eq!(get_wait_reason(8, &idle_steps), WaitReason::Worker);
}

#[test]
fn explains_full_pool_while_other_items_are_running() {
    let for_each = Some(ItemSource::Fixed(TaskItems::Count(3)));
    let task = TaskSpec { for_each, ..create_pooled_task(0) };
    let mut scenario = create_scenario(OverlapPolicy::Allow, [task]).with_pool(2, |_| {});
    let mut explain_after = |steps: [&str; 2]| {
        steps.into_iter().for_each(|step| scenario.execute_step(step));
        scenario.engine.explain_job(&"a".parse().unwrap(), &[]).unwrap().1.reason
    };
    expect!["the run is in progress, and part of it is queued (main[2]: pool db is full, with 2 of 2 slots in use)"]
        .assert_eq(&explain_after(["launch a", "lease"]));
    assert_eq!(explain_after(["exit 0", "lease"]), "the run is in progress");
}
