use std::time::Duration;

use expect_test::expect;
use stagger_model::{
    HistoryEvent, ItemSource, OverlapPolicy, Pipeline, RateLimit, TaskItems, TaskSpec, WaitReason,
};

use crate::scenario::{
    EngineFixture, create_pooled_task, create_scenario, create_task, with_process,
};

fn create_pipeline(task: TaskSpec) -> Pipeline {
    Pipeline::new(vec![task])
}

fn create_two_job_scenario(slots: u32, second_pipeline: Pipeline) -> EngineFixture {
    create_scenario(OverlapPolicy::Allow, [create_pooled_task(0)])
        .with_job("b", OverlapPolicy::Allow, second_pipeline)
        .with_pool(slots, |_| {})
}

#[test]
fn starts_higher_priority_first() {
    create_two_job_scenario(1, Pipeline { priority: 1, ..create_pipeline(create_pooled_task(0)) })
        .assert_transcript(
            "launch a b b; lease; exit 0; lease; exit 0; lease",
            expect![[r#"
            start b#1
            b#1 succeeded
            start b#2
            b#2 succeeded
            start a#1
            a#1 running
        "#]],
        );
}

#[test]
fn starts_current_runs_before_catchup_and_backfill_runs() {
    let steps = "backfill b; catchup b; launch a; lease; exit 0; lease; exit 0; lease";
    create_two_job_scenario(1, Pipeline { priority: 9, ..create_pipeline(create_pooled_task(0)) })
        .assert_transcript(
            steps,
            expect![[r#"
        start a#1
        a#1 succeeded
        start b#2
        b#2 succeeded
        start b#1
        b#1 running
    "#]],
        );
}

#[test]
fn shares_slots_evenly_regardless_of_queue_length() {
    let fan_out_pipeline = create_pipeline(TaskSpec {
        for_each: Some(ItemSource::Fixed(TaskItems::Count(1_000))),
        ..create_pooled_task(0)
    });
    create_two_job_scenario(4, fan_out_pipeline).assert_transcript(
        "launch b; lease; launch a a a; exit 0; exit 0; exit 0; lease",
        expect![[r#"
            start b#1[0] b#1[1] b#1[2] b#1[3]
            start b#1[4] a#1 a#2
            b#1 running
            a#1 running
            a#2 running
            a#3 queued: pool db is full, with 4 of 4 slots in use
        "#]],
    );
}

#[test]
fn schedules_jobs_round_robin_on_single_slot() {
    create_two_job_scenario(1, create_pipeline(create_pooled_task(0))).assert_transcript(
        "launch a a a b b; lease; exit 0; lease; exit 0; lease; exit 0; lease",
        expect![[r#"
            start a#1
            a#1 succeeded
            start b#1
            b#1 succeeded
            start a#2
            a#2 succeeded
            start b#2
            a#3 queued: pool db is full, with 1 of 1 slots in use
            b#2 running
        "#]],
    );
}

#[test]
fn reserves_slots_for_multi_slot_task_at_queue_head() {
    create_two_job_scenario(3, create_pipeline(TaskSpec { slots: 3, ..create_pooled_task(0) }))
        .assert_transcript(
            "launch a a; lease; launch b a; lease; exit 0; lease; exit 0; lease",
            expect![[r#"
            start a#1 a#2
            start nothing
            a#1 succeeded
            start nothing
            a#2 succeeded
            start b#1
            b#1 running
            a#3 queued: pool db is full, with 3 of 3 slots in use
        "#]],
        );
}

#[test]
fn reserves_no_slots_for_task_without_matching_worker() {
    let multi_slot_task = with_process(TaskSpec { slots: 3, ..create_pooled_task(0) }, |process| {
        process.worker = [("gpu".into(), "yes".into())].into()
    });
    create_two_job_scenario(3, create_pipeline(multi_slot_task)).assert_transcript(
        "launch a; lease; launch b a a; lease",
        expect![[r#"
        start a#1
        start a#2 a#3
        a#1 running
        b#1 queued: pool db is full, with 3 of 3 slots in use
        a#2 running
        a#3 running
    "#]],
    );
}

#[test]
fn leases_unpooled_task_while_pool_is_full() {
    create_two_job_scenario(1, create_pipeline(create_task("main"))).assert_transcript(
        "launch a a b; lease",
        expect![[r#"
        start a#1 b#1
        a#1 running
        a#2 queued: pool db is full, with 1 of 1 slots in use
        b#1 running
    "#]],
    );
}

#[test]
fn uses_worker_slots_for_unpooled_task() {
    create_scenario(OverlapPolicy::Allow, [TaskSpec { slots: 3, ..create_task("main") }])
        .assert_transcript(
            "launch a a; lease 2; lease 5",
            expect![[r#"
            start nothing
            start a#1
            a#1 running
            a#2 queued: waiting for a worker with 3 slots
        "#]],
        );
}

#[test]
fn limits_start_rate_without_bursts() {
    let scenario = create_scenario(OverlapPolicy::Allow, [create_pooled_task(0)])
        .with_pool(9, |pool| {
            pool.rate = Some(RateLimit { start_count: 2, period: Duration::from_secs(1) })
        });
    scenario.assert_transcript(
        "launch a a a a; lease; wait 499ms; lease; wait 1ms; lease; wait 1h; lease",
        expect![[r#"
            start a#1
            start nothing
            start a#2
            start a#3
            a#1 running
            a#2 running
            a#3 running
            a#4 queued: pool db is at its rate limit of 2/s
        "#]],
    );
}

#[test]
fn blocks_starts_in_paused_pool_and_records_wait_reasons() {
    let mut scenario =
        create_scenario(OverlapPolicy::Allow, [create_pooled_task(0)]).with_pool(1, |_| {});
    let steps = "pause db; launch a; wait 1s; lease; resume db; lease; launch a; wait 1s; exit 0; lease; exit 0; wait 1s; launch a; wait 1s; lease; exit 0";
    steps.split("; ").for_each(|step| scenario.execute_step(step));
    let wait_reasons = scenario.events.iter().filter_map(|event| {
        if let HistoryEvent::Attempt(row) = event { Some(row.wait_reason) } else { None }
    });
    assert_eq!(
        wait_reasons.collect::<Vec<_>>(),
        [WaitReason::PoolPaused, WaitReason::Pool, WaitReason::Worker]
    );
}

fn create_shared_pool_scenario(job_count: usize, slots: u32, retries: u32) -> EngineFixture {
    (0..job_count)
        .fold(EngineFixture::default(), |scenario, job| {
            scenario.with_job(
                &format!("j{job}"),
                OverlapPolicy::Allow,
                create_pipeline(create_pooled_task(retries)),
            )
        })
        .with_pool(slots, |_| {})
}

#[test]
fn trips_breaker_on_three_failing_jobs_and_ramps_up_after_probe() {
    let outage_steps = "launch j0 j1 j2; lease; exit 1; exit 1; exit 1; launch j3 j4 j5 j6 j7 j8 j9; lease; wait 1s; lease; lease; exit 1";
    let recovery_steps = "wait 1s; lease; wait 1s; lease; exit 0; lease; exit 0; lease";
    create_shared_pool_scenario(10, 8, 0).assert_transcript(
        &format!("{outage_steps}; {recovery_steps}"),
        expect![[r#"
        start j0#1 j1#1 j2#1
        j0#1 failed: exit code 1
        j1#1 failed: exit code 1
        j2#1 failed: exit code 1
        start nothing
        start j3#1
        start nothing
        j3#1 failed: exit code 1
        start nothing
        start j4#1
        j4#1 succeeded
        start j5#1 j6#1
        j5#1 succeeded
        start j7#1 j8#1
        j6#1 running
        j7#1 running
        j8#1 running
        j9#1 queued: pool db is ramping up after its circuit breaker tripped
    "#]],
    );
}

#[test]
fn does_not_trip_breaker_on_single_failing_job() {
    let mut scenario = create_shared_pool_scenario(2, 1, 0);
    for _ in 0..50 {
        ["launch j0", "lease", "exit 1"].into_iter().for_each(|step| scenario.execute_step(step));
    }
    ["launch j1", "lease"].into_iter().for_each(|step| scenario.execute_step(step));
    assert_eq!(scenario.running_assignments.len(), 1);
}

/// Simulates an outage of `outage_seconds` in 100 ms ticks. Returns the failure count and the time of the last success.
fn simulate_outage(
    mut scenario: EngineFixture,
    job_count: usize,
    outage_seconds: u32,
) -> (usize, Duration) {
    (0..job_count).for_each(|job| scenario.execute_step(&format!("launch j{job}")));
    let mut failure_count = 0;
    for tick in 0.. {
        scenario.execute_step("lease");
        scenario.execute_step("wait 100ms");
        while !scenario.running_assignments.is_empty() {
            failure_count += usize::from(tick < outage_seconds * 10);
            scenario.execute_step(if tick < outage_seconds * 10 { "exit 1" } else { "exit 0" });
        }
        if scenario.engine.list_run_rows(None).next().is_none() {
            break;
        }
    }
    let is_failed_run =
        |event: &&HistoryEvent| matches!(event, HistoryEvent::Run(run) if run.reason.is_some());
    assert_eq!(scenario.events.iter().find(is_failed_run), None);
    (failure_count, scenario.engine.get_entry_time().monotonic)
}

#[test]
fn bounds_failed_attempts_and_fails_no_run_during_outage() {
    let (failure_count, ended_at) =
        simulate_outage(create_shared_pool_scenario(300, 8, 3), 300, 30);
    assert!(
        failure_count <= 20 && ended_at <= Duration::from_secs(45),
        "expected at most 20 failures and 45s, got {failure_count} and {ended_at:?}"
    );
}

#[test]
fn rotates_probes_without_exhausting_retries_in_long_outage() {
    let (failure_count, _) = simulate_outage(create_shared_pool_scenario(20, 8, 3), 20, 900);
    assert!(failure_count <= 100, "expected at most 100 failed attempts, got {failure_count}");
}

#[test]
fn closes_runs_of_permanently_failing_jobs() {
    let mut scenario = create_shared_pool_scenario(3, 8, 1);
    scenario.execute_step("launch j0 j1 j2");
    for _ in 0..1_000 {
        ["wait 1s", "lease"].into_iter().for_each(|step| scenario.execute_step(step));
        (0..scenario.running_assignments.len()).for_each(|_| scenario.execute_step("exit 1"));
    }
    assert_eq!(scenario.engine.list_run_rows(None).next(), None);
}

#[test]
fn skips_team_at_per_team_limit_regardless_of_priority() {
    let high_priority_pipeline = Pipeline { priority: 9, ..create_pipeline(create_pooled_task(0)) };
    let scenario = create_scenario(OverlapPolicy::Allow, [create_pooled_task(0)]).with_job(
        "x.bulk",
        OverlapPolicy::Allow,
        high_priority_pipeline,
    );
    let scenario = scenario.with_pool(3, |pool| {
        pool.per_team = Some(2);
        pool.team_weights.insert("x".parse().unwrap(), 9);
    });
    scenario.assert_transcript(
        "launch x.bulk x.bulk x.bulk a a; lease; exit 0; lease; launch x.bulk",
        expect![[r#"
            start x.bulk#1 x.bulk#2 a#1
            x.bulk#1 succeeded
            start x.bulk#3
            x.bulk#2 running
            x.bulk#3 running
            a#1 running
            a#2 queued: pool db is full, with 3 of 3 slots in use, 2 of them by team x
            x.bulk#4 queued: pool db is at its per_team limit of 2 slots
        "#]],
    );
}
