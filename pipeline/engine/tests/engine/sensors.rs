use std::time::Duration;

use expect_test::expect;
use stagger_model::{BackoffPolicy, OverlapPolicy, TaskSpec};

use crate::scenario::{EngineFixture, create_pooled_task, create_scenario, with_process};

/// Creates a sensor that polls every 60 s for 100 s, and has three retries with a backoff of 70 s.
fn create_sensor_scenario() -> EngineFixture {
    let delay = Duration::from_secs(70);
    let backoff = BackoffPolicy { base: delay, min: delay, max: delay };
    let sensor = TaskSpec { poll: Some(Duration::from_secs(60)), backoff, ..create_pooled_task(3) };
    let sensor =
        with_process(sensor, |process| process.timeouts.attempt = Some(Duration::from_secs(100)));
    create_scenario(OverlapPolicy::Queue, [sensor]).with_pool(1, |_| {})
}

#[test]
fn polls_sensor_until_total_timeout_without_consuming_retries() {
    create_sensor_scenario().assert_transcript(
        "launch a; lease; exit 75; wait 59s; lease; wait 1s; lease; exit 75; wait 40s; lease; exit 75",
        expect![[r#"
            start a#1
            start nothing
            start a#1'
            start a#1''
            a#1 failed: timeout: not ready after 1m40s
        "#]],
    );
}

#[test]
fn retries_failed_poll_only_within_timeout() {
    create_sensor_scenario().assert_transcript(
        "launch a; lease; exit 1; wait 70s; lease; exit 1",
        expect![[r#"
            start a#1
            start a#1'
            a#1 failed: exit code 1
        "#]],
    );
}

#[test]
fn fails_sensor_whose_next_poll_cannot_start() {
    create_sensor_scenario().assert_transcript(
        "launch a; lease; exit 75; pause db; wait 109s; lease; wait 1s",
        expect![[r#"
            start a#1
            start nothing
            a#1 failed: timeout: not ready after 1m40s
        "#]],
    );
}

#[test]
fn limits_later_poll_to_remaining_wait() {
    let mut scenario = create_sensor_scenario();
    let timeouts =
        ["launch a; lease", "exit 75; wait 60s; lease", "exit 75; wait 40s; lease"].map(|steps| {
            steps.split("; ").for_each(|step| scenario.execute_step(step));
            scenario.running_assignments[0].process.timeouts.attempt.unwrap().as_secs()
        });
    assert_eq!(timeouts, [100, 50, 10]);
}
