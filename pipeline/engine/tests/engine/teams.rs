//! Tests that teams share slots, starts, breakers and retry budgets without affecting each other.

use std::time::Duration;

use expect_test::expect;
use stagger_model::{
    BackoffPolicy, ItemSource, OverlapPolicy, Pipeline, PoolSpec, PoolState, RateLimit, TaskItems,
    TaskSpec,
};

use crate::scenario::{EngineFixture, create_pooled_task, create_task};

/// Creates the jobs `a.0` to `c.9`, each with `task`. The jobs of team `a` have the highest priority.
fn create_team_scenario(task: TaskSpec) -> EngineFixture {
    let mut scenario = EngineFixture::default();
    for (team, priority) in [("a", 9), ("b", 0), ("c", 0)] {
        for index in 0..10 {
            let pipeline = Pipeline { priority, ..Pipeline::new(vec![task.clone()]) };
            scenario =
                scenario.with_job(&format!("{team}.{index}"), OverlapPolicy::Allow, pipeline);
        }
    }
    scenario
}

fn create_fan_out_task(task: TaskSpec) -> TaskSpec {
    TaskSpec { for_each: Some(ItemSource::Fixed(TaskItems::Count(10_000))), ..task }
}

fn execute_steps(scenario: &mut EngineFixture, steps: &str) {
    steps.split("; ").for_each(|step| scenario.execute_step(step));
}

fn count_running_attempts(scenario: &EngineFixture) -> [usize; 3] {
    ["a", "b", "c"].map(|team| {
        let assignments = scenario.running_assignments.iter();
        assignments.filter(|assignment| assignment.launch.job.get_team() == team).count()
    })
}

/// Ends the running attempts, oldest first. Those of `failing_teams` fail.
fn finish_attempts(scenario: &mut EngineFixture, failing_teams: &[&str]) {
    while let Some(assignment) = scenario.running_assignments.first() {
        let is_failing = failing_teams.contains(&assignment.launch.job.get_team());
        scenario.execute_step(if is_failing { "exit 1" } else { "exit 0" });
    }
}

/// Repeats `steps` and finishes the attempts that they lease. Returns the number of starts of each team.
fn count_starts(
    scenario: &mut EngineFixture,
    steps: &str,
    round_count: usize,
    failing_teams: &[&str],
) -> [usize; 3] {
    let mut totals = [0; 3];
    for _ in 0..round_count {
        execute_steps(scenario, steps);
        totals
            .iter_mut()
            .zip(count_running_attempts(scenario))
            .for_each(|(total, count)| *total += count);
        finish_attempts(scenario, failing_teams);
    }
    totals
}

fn set_weight_of_team_b(pool: &mut PoolSpec) {
    pool.team_weights.insert("b".parse().unwrap(), 3);
}

fn get_pool_state(scenario: &EngineFixture) -> PoolState {
    scenario.engine.list_pool_rows().next().unwrap().state
}

#[test]
fn shares_full_pool_by_weight_and_lends_unused_slots() {
    let mut scenario = create_team_scenario(create_fan_out_task(create_pooled_task(0)))
        .with_pool(8, set_weight_of_team_b);
    execute_steps(&mut scenario, "launch a.0 a.1 a.2; lease");
    assert_eq!(count_running_attempts(&scenario), [8, 0, 0]);

    scenario.execute_step("launch b.0");
    let (_, explanation) = scenario.engine.explain_job(&"b.0".parse().unwrap(), &[]).unwrap();
    expect!["released slots are shared between teams by the pool's `team_weights`: team b has weight 3, and uses 0 of the slots"]
        .assert_eq(&explanation.remedy.unwrap().to_string());
    (0..8).for_each(|_| execute_steps(&mut scenario, "exit 0; lease"));
    assert_eq!(count_running_attempts(&scenario), [2, 6, 0]);
}

#[test]
fn shares_single_slot_by_weight() {
    let mut scenario = create_team_scenario(create_fan_out_task(create_pooled_task(0)))
        .with_pool(1, set_weight_of_team_b);
    scenario.execute_step("launch a.0 a.1 b.0 c.0");
    assert_eq!(count_starts(&mut scenario, "lease", 50, &[]), [10, 30, 10]);
}

#[test]
fn shares_rate_by_weight_regardless_of_slots_in_use() {
    let mut scenario =
        create_team_scenario(create_fan_out_task(create_pooled_task(0))).with_pool(1_000, |pool| {
            set_weight_of_team_b(pool);
            pool.rate = Some(RateLimit { start_count: 1, period: Duration::from_secs(1) });
        });
    scenario.execute_step("launch a.0");
    (0..20).for_each(|_| execute_steps(&mut scenario, "lease; wait 1s"));
    scenario.execute_step("launch b.0");
    (0..20).for_each(|_| execute_steps(&mut scenario, "lease; wait 1s"));
    assert_eq!(count_running_attempts(&scenario), [25, 15, 0]);
}

#[test]
fn shares_worker_slots_equally() {
    for (free_slots, round_count) in [(1, 30), (30, 1)] {
        let mut scenario = create_team_scenario(create_fan_out_task(create_task("main")));
        scenario.execute_step("launch a.0 a.1 a.2 b.0 c.0");
        assert_eq!(
            count_starts(&mut scenario, &format!("lease {free_slots}"), round_count, &[]),
            [10; 3]
        );
    }
}

#[test]
fn starts_pooled_task_behind_team_that_prefers_other_work() {
    let unpooled_pipeline =
        Pipeline { priority: 99, ..Pipeline::new(vec![create_fan_out_task(create_task("main"))]) };
    let mut scenario = create_team_scenario(create_pooled_task(0))
        .with_job("a.bulk", OverlapPolicy::Allow, unpooled_pipeline)
        .with_pool(8, |_| {});
    execute_steps(&mut scenario, "launch a.bulk; lease 5; launch a.0 b.0; lease 2");
    assert_eq!(count_running_attempts(&scenario), [6, 1, 0]);
}

#[test]
fn orders_by_priority_class_then_team_then_priority() {
    let urgent_pipeline = Pipeline { priority: 99, ..Pipeline::new(vec![create_pooled_task(0)]) };
    let scenario = create_team_scenario(create_pooled_task(0)).with_job(
        "a.urgent",
        OverlapPolicy::Allow,
        urgent_pipeline,
    );
    scenario.with_pool(1, |_| {}).assert_transcript(
        "backfill c.0; launch a.0 a.urgent b.0; lease; exit 0; lease; exit 0; lease; exit 0; lease",
        expect![[r#"
            start a.urgent#1
            a.urgent#1 succeeded
            start b.0#1
            b.0#1 succeeded
            start a.0#1
            a.0#1 succeeded
            start c.0#1
            c.0#1 running
        "#]],
    );
}

#[test]
fn keeps_format_1_order_and_breaker_during_replay() {
    let mut scenario = create_team_scenario(create_pooled_task(0)).with_pool(3, |_| {});
    scenario.engine.is_format_1_replay = true;
    execute_steps(&mut scenario, "launch b.0 a.0 a.1 a.2; lease");
    assert_eq!(count_running_attempts(&scenario), [3, 0, 0]);
    execute_steps(&mut scenario, "exit 1; exit 1; exit 1; lease");
    assert_eq!(count_running_attempts(&scenario), [0; 3]);
}

#[test]
fn blocks_only_team_with_failing_jobs() {
    create_team_scenario(create_pooled_task(0)).with_pool(8, |_| {}).assert_transcript(
        "launch a.0 a.1 a.2; lease; exit 1; exit 1; exit 1; launch a.3 b.0; lease; exit 0; launch b.1 c.0; lease",
        expect![[r#"
            start a.0#1 a.1#1 a.2#1
            a.0#1 failed: exit code 1
            a.1#1 failed: exit code 1
            a.2#1 failed: exit code 1
            start b.0#1
            b.0#1 succeeded
            start b.1#1 c.0#1
            a.3#1 queued: pool db is blocked for team a by its circuit breaker: the latest attempts of 3 jobs of the team failed
            b.1#1 running
            c.0#1 running
        "#]],
    );
}

#[test]
fn starts_every_attempt_of_healthy_team_beside_broken_team() {
    let mut scenario = create_team_scenario(create_pooled_task(0)).with_pool(50, |_| {});
    let steps = "launch a.0 a.1 a.2 a.3 a.4 a.5 a.6 a.7 a.8 a.9 b.0 b.1; lease; wait 1s";
    let [broken_count, healthy_count, _] = count_starts(&mut scenario, steps, 400, &["a"]);
    assert_eq!(healthy_count, 800);
    assert!(broken_count < 100, "expected only probes of team a, got {broken_count} attempts");

    // One failure of a second team is no evidence of an outage, because team a failed while team b succeeded.
    execute_steps(&mut scenario, "launch c.0; lease");
    finish_attempts(&mut scenario, &["a", "c"]);
    assert_eq!(get_pool_state(&scenario), PoolState::Open);
    assert_eq!(scenario.engine.list_tripped_teams().count(), 1);
    execute_steps(&mut scenario, "resume db");
    assert_eq!(scenario.engine.list_tripped_teams().count(), 0);
}

#[test]
fn blocks_every_team_after_three_failures_in_outage() {
    for failing_jobs in ["a.0 b.0 c.0", "a.0 a.1 b.0"] {
        let mut scenario = create_team_scenario(create_pooled_task(0)).with_pool(8, |_| {});
        execute_steps(
            &mut scenario,
            &format!("launch {failing_jobs}; lease; exit 1; exit 1; exit 1"),
        );
        execute_steps(&mut scenario, "launch a.9 b.9 c.9; lease");
        assert_eq!(
            (count_running_attempts(&scenario), get_pool_state(&scenario)),
            ([0; 3], PoolState::Held)
        );
    }
}

#[test]
fn releases_every_team_after_one_successful_probe() {
    let mut scenario = create_team_scenario(create_pooled_task(0)).with_pool(30, |_| {});
    let launch_step = "launch a.0 a.1 a.2 b.0 b.1 b.2 c.0 c.1 c.2";
    count_starts(&mut scenario, &format!("{launch_step}; lease"), 1, &["a", "b", "c"]);
    scenario.execute_step(launch_step);
    assert_eq!(count_starts(&mut scenario, "wait 1s; lease", 1, &[]).iter().sum::<usize>(), 1);
    execute_steps(&mut scenario, "wait 15s; lease");
    assert_eq!(scenario.running_assignments.len(), 8);
}

#[test]
fn probes_other_team_when_only_one_team_keeps_failing() {
    let retryable_pipeline = Pipeline::new(vec![create_fan_out_task(create_pooled_task(3))]);
    let mut scenario = create_team_scenario(create_pooled_task(0)).with_pool(8, |_| {});
    execute_steps(&mut scenario, "launch a.0 a.1 b.0; lease; exit 1; exit 1; exit 1; launch c.0");
    for index in 0..10 {
        let job = format!("a.retryable{index}");
        scenario = scenario.with_job(&job, OverlapPolicy::Allow, retryable_pipeline.clone());
        scenario.execute_step(&format!("launch {job}"));
    }
    assert_eq!(count_starts(&mut scenario, "wait 5s; lease", 11, &["a"]), [10, 0, 1]);
}

#[test]
fn keeps_retry_budget_of_each_team_separate() {
    let backoff = BackoffPolicy { base: Duration::ZERO, max: Duration::ZERO, min: Duration::ZERO };
    let mut scenario =
        create_team_scenario(TaskSpec { backoff, ..create_pooled_task(100) }).with_pool(8, |_| {});
    scenario.execute_step("launch a.0");
    assert_eq!(count_starts(&mut scenario, "wait 0s; lease", 20, &["a"]), [11, 0, 0]);
    scenario.execute_step("launch b.0");
    assert_eq!(count_starts(&mut scenario, "wait 0s; lease", 5, &["b"]), [0, 5, 0]);
    let row = scenario.engine.list_pool_rows().next().unwrap();
    assert_eq!((row.remaining_retries, row.deferred_count), (Some(0), 1));

    scenario = scenario.with_pool(8, |pool| pool.retry_budget = None);
    assert_eq!(count_starts(&mut scenario, "wait 0s; lease", 1, &[]), [1, 1, 0]);
}
