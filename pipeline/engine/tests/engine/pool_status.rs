//! Tests the explanation of a pool's state, and what it discloses to each team.

use std::time::Duration;

use expect_test::expect;
use stagger_engine::{AffectedTeams, PoolCondition, PoolExplanation};
use stagger_model::{
    BackoffPolicy, ItemSource, OverlapPolicy, Pipeline, PoolAttemptState, PoolName, PoolSpec,
    PoolState, RateLimit, TaskItems, TaskSpec, TeamScope, Timestamp,
};

use crate::scenario::{EngineFixture, create_pooled_task, create_task, with_process};

const FAILURE_STEPS: &str = "lease; exit 1; exit 1; exit 1";

/// Creates the jobs `a.0` to `c.4`, each with `task`, and a pool that the team `default` owns.
fn create_fixture(task: TaskSpec, slots: u32, edit: impl FnOnce(&mut PoolSpec)) -> EngineFixture {
    let jobs = ["a", "b", "c"].map(|team| (0..5).map(move |index| format!("{team}.{index}")));
    let add_job = |fixture: EngineFixture, job: String| {
        fixture.with_job(&job, OverlapPolicy::Allow, Pipeline::new(vec![task.clone()]))
    };
    jobs.into_iter().flatten().fold(EngineFixture::default(), add_job).with_pool(slots, edit)
}

fn get_pool_name() -> PoolName {
    "db".parse().unwrap()
}

/// `*` is the scope of all teams.
fn parse_scope(team: &str) -> TeamScope {
    (team != "*").then(|| team.parse().unwrap()).into()
}

fn explain_pool(fixture: &EngineFixture, team: &str) -> PoolExplanation {
    fixture.engine.get_pool_explainer(&get_pool_name()).unwrap().explain_state(&parse_scope(team))
}

fn format_condition(condition: &PoolCondition) -> String {
    let PoolCondition { kind, teams, since, actor, next_start_at, breaker } = condition;
    let format_time = |label, time: Option<Timestamp>| {
        time.map_or_default(|time| format!(" {label} {}", time.as_seconds()))
    };
    let teams = match teams {
        AffectedTeams::Team(team) => team.to_string(),
        teams => format!("{teams:?}"),
    };
    let mut text = format!("{kind} {teams}{}", format_time("since", *since));
    text += &format_time("next", *next_start_at);
    text += &actor.as_ref().map_or_default(|actor| format!(" by {actor}"));
    if let Some(breaker) = breaker {
        text += &format_time("until", Some(breaker.recovery_at));
        let jobs = Vec::from_iter(breaker.failed_jobs.iter().map(ToString::to_string)).join(" ");
        text += &format!(" after [{jobs}]+{}", breaker.other_failed_job_count);
        text += &breaker.slot_limit.map_or_default(|limit| format!(" limit {limit}"));
        text += if breaker.has_running_probe { " probing" } else { "" };
    }
    text
}

/// Executes `steps`. The step `explain TEAM` appends the conditions that `TEAM` can read to the result.
fn execute_steps(fixture: &mut EngineFixture, steps: &str) -> String {
    let mut transcript = String::new();
    for step in steps.split("; ") {
        match step.strip_prefix("explain ") {
            None => fixture.execute_step(step),
            Some(team) => {
                let conditions = explain_pool(fixture, team).conditions;
                let conditions = Vec::from_iter(conditions.iter().map(format_condition));
                transcript += &format!("{team}: [{}]\n", conditions.join("; "));
            }
        }
    }
    transcript
}

#[test]
fn explains_shared_breaker_from_hold_to_recovery() {
    let steps = format!(
        "wait 10s; launch a.0 a.1 b.0; {FAILURE_STEPS}; launch c.0 c.1; explain *; explain a; explain c; \
         wait 1s; lease; explain *; exit 1; explain *; wait 2s; lease; exit 0; explain *; wait 10s; explain *"
    );
    let transcript = execute_steps(&mut create_fixture(create_pooled_task(0), 8, |_| {}), &steps);
    expect![[r#"
        *: [held All since 10 next 11 until 310 after [a.0 a.1 b.0]+0]
        a: [held All since 10 next 11 until 310 after [a.0 a.1]+1]
        c: [held All since 10 next 11 until 310 after []+3]
        *: [held All since 10 until 310 after [a.0 a.1 b.0]+0 probing]
        *: [held All since 10 next 13 until 311 after [a.0 a.1 b.0]+0]
        *: [ramping All since 13 until 23 after [a.0 a.1 b.0]+0 limit 2]
        *: []
    "#]]
    .assert_eq(&transcript);
}

#[test]
fn discloses_team_breaker_only_as_far_as_pool_state_does() {
    let steps = format!(
        "launch a.0 a.1 a.2; {FAILURE_STEPS}; explain a; explain b; launch b.0; lease; exit 0; explain b; explain default"
    );
    let transcript = execute_steps(&mut create_fixture(create_pooled_task(0), 8, |_| {}), &steps);
    expect![[r#"
        a: [held a since 0 next 1 until 300 after [a.0 a.1 a.2]+0]
        b: [held Other]
        b: []
        default: [held Other]
    "#]]
    .assert_eq(&transcript);
}

#[test]
fn explains_pause_slots_rate_and_workers() {
    let mut fixture = create_fixture(create_pooled_task(0), 3, |spec| {
        spec.per_team = Some(2);
        spec.rate = Some(RateLimit { start_count: 1, period: Duration::from_secs(1) });
    });
    let steps = "wait 5s; pause db; wait 1s; launch a.0 a.1 a.2; explain default; explain a; resume db; explain a; \
        lease; explain a; wait 1s; lease; explain a; explain b; wait 1s; launch b.0 b.1; lease; explain b";
    expect![[r#"
        default: [paused All since 5 by ops]
        a: [paused All since 5]
        a: [worker All since 6]
        a: [rate All since 6]
        a: [per_team a since 6]
        b: []
        b: [full All since 6]
    "#]]
    .assert_eq(&execute_steps(&mut fixture, steps));

    let pool = get_pool_name();
    let summarize_shares = |team| {
        let explainer = fixture.engine.get_pool_explainer(&pool).unwrap();
        Vec::from_iter(explainer.list_team_shares(&parse_scope(team)).into_iter().map(|share| {
            let (team, load) = (share.team.map_or_default(|team| team.to_string()), share.load);
            format!(
                "{team} {} {} {:?}",
                load.slots_in_use, load.queued_count, share.share_percentage
            )
        }))
    };
    assert_eq!(summarize_shares("*"), ["a 2 1 Some(50)", "b 1 1 Some(50)"]);
    assert_eq!(summarize_shares("b"), ["b 1 1 None", " 2 1 None"]);
    assert_eq!(summarize_shares("c"), [" 3 2 None"]);
}

#[test]
fn explains_exhausted_retry_budget() {
    let backoff = BackoffPolicy { min: Duration::ZERO, base: Duration::ZERO, max: Duration::ZERO };
    let mut fixture = create_fixture(TaskSpec { backoff, ..create_pooled_task(99) }, 1, |_| {});
    let failure_steps = "lease; exit 1; wait 0s; ".repeat(11);
    expect![[r#"
        a: [retry_budget a since 0 next 10]
        b: [retry_budget Other]
    "#]]
    .assert_eq(&execute_steps(
        &mut fixture,
        &format!("launch a.0; {failure_steps}explain a; explain b"),
    ));
    assert_eq!(list_attempt_states(&fixture), (vec![PoolAttemptState::Deferred], 1));
    assert_eq!(explain_pool(&fixture, "b").row.deferred_count, 1);
}

/// Returns the sorted states of the pool's attempts, and the cost of listing them.
fn list_attempt_states(fixture: &EngineFixture) -> (Vec<PoolAttemptState>, usize) {
    let pool = get_pool_name();
    let explainer = fixture.engine.get_pool_explainer(&pool).unwrap();
    let mut states = Vec::from_iter(explainer.list_attempts().map(|attempt| attempt.state));
    states.sort();
    (states, explainer.estimate_scan_length())
}

#[test]
fn visits_no_backlog_outside_pool_or_blocked_subqueue() {
    use PoolAttemptState::{Queued, Running};
    let gpu_task = with_process(create_task("main"), |process| {
        process.worker = [("gpu".into(), "large".into())].into()
    });
    let mut fixture = create_fixture(create_pooled_task(0), 1, |_| {})
        .with_job("a.plain", OverlapPolicy::Allow, Pipeline::new(vec![create_task("main")]))
        .with_job("b.gpu", OverlapPolicy::Allow, Pipeline::new(vec![gpu_task]));
    execute_steps(
        &mut fixture,
        "launch a.plain; lease; expire; clear_worker; launch a.0 a.plain; lease",
    );
    execute_steps(
        &mut fixture,
        &format!("launch a.0 a.0 a.1 b.gpu b.gpu{}", " a.plain".repeat(50)),
    );
    // Three attempts are ready in the pool, and two runs have a lease.
    assert_eq!(list_attempt_states(&fixture), (vec![Running, Queued, Queued, Queued], 3 + 2));

    let count_blocked_runs = |fixture: &EngineFixture, team| {
        let (engine, scope) = (&fixture.engine, parse_scope(team));
        let run_count = engine.list_blocked_runs(&scope, |_, _| None).len();
        (run_count, engine.count_blocked_work(&scope, usize::MAX))
    };
    // One run is unknown, and two have no worker.
    assert_eq!(count_blocked_runs(&fixture, "*"), (3, 3));
    fixture.execute_step("pause db");
    assert_eq!(count_blocked_runs(&fixture, "*"), (6, 6));
    assert_eq!(count_blocked_runs(&fixture, "a"), (4, 4));
    assert_eq!(fixture.engine.count_blocked_work(&TeamScope::All, 2), 2);

    execute_steps(
        &mut fixture,
        "failed a.plain#1; cancel a.0#2; cancel a.0#3; cancel a.1#1; exit 0 a.0#1",
    );
    assert_eq!(count_blocked_runs(&fixture, "a"), (0, 0));
    assert_eq!(list_attempt_states(&fixture), (Vec::new(), 0));
}

#[test]
fn closes_breaker_without_resuming_pool() {
    let mut fixture = create_fixture(create_pooled_task(0), 8, |_| {});
    execute_steps(&mut fixture, &format!("launch a.0 a.1 b.0; {FAILURE_STEPS}; pause db"));
    assert!(fixture.engine.close_pool_breakers(&get_pool_name()));
    assert!(!fixture.engine.close_pool_breakers(&get_pool_name()));
    assert_eq!(execute_steps(&mut fixture, "explain *"), "*: [paused All since 0 by ops]\n");
}

#[test]
fn requests_entry_when_idle_breaker_recovers() {
    let mut fixture = create_fixture(create_pooled_task(0), 8, |_| {});
    execute_steps(&mut fixture, &format!("launch a.0 a.1 a.2; {FAILURE_STEPS}"));
    assert_eq!(fixture.engine.get_next_timer(), Some(Duration::from_secs(300)));
    fixture.execute_step("wait 300s");
    assert_eq!(fixture.engine.list_pool_rows().next().unwrap().state, PoolState::Open);
}

#[test]
fn predicts_starts_after_resume_and_matches_pool_row() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let for_each = rng.bool().then(|| ItemSource::Fixed(TaskItems::Count(rng.u32(1..5))));
        let task = TaskSpec { for_each, slots: rng.u32(1..4), ..create_pooled_task(0) };
        let per_team = rng.bool().then(|| rng.u32(3..8));
        let mut fixture = create_fixture(task, rng.u32(3..20), |spec| spec.per_team = per_team);
        for step in ["lease", "pause db"] {
            for _ in 0..rng.u32(..6) {
                fixture.execute_step(&format!("launch {}.{}", rng.char('a'..='c'), rng.u32(..5)));
            }
            fixture.execute_step(step);
        }

        let row = fixture.engine.list_pool_rows().next().unwrap();
        let explainer = fixture.engine.get_pool_explainer(&row.pool).unwrap();
        let shares = explainer.list_team_shares(&parse_scope("a"));
        let totals = shares.iter().fold((0, 0), |(slots, count), share| {
            (slots + share.load.slots_in_use, count + share.load.queued_count)
        });
        assert_eq!(totals, (row.slots_in_use, row.waiting_count));
        assert_eq!(explain_pool(&fixture, "c").row.waiting_count, row.waiting_count);

        let expected_count =
            fixture.running_assignments.len() as u64 + explain_pool(&fixture, "c").startable_count;
        execute_steps(&mut fixture, "resume db; lease");
        assert_eq!(fixture.running_assignments.len() as u64, expected_count, "{row:?}");
    }
}
