use std::collections::BTreeSet;

use expect_test::expect;
use stagger_engine::Engine;
use stagger_model::{
    AttemptState, HistoryEvent, OverlapPolicy, RunCondition, RunState, TaskSpec, TaskState, format,
};

use crate::scenario::{EngineFixture, create_scenario, create_task};

fn create_dependent_task(name: &str, need: u32) -> TaskSpec {
    TaskSpec { needs: [need].into(), ..create_task(name) }
}

pub fn create_teardown(name: &str, need: u32) -> TaskSpec {
    TaskSpec { when: RunCondition::Teardown, ..create_dependent_task(name, need) }
}

fn create_teardown_scenario(overlap: OverlapPolicy, retries: u32) -> EngineFixture {
    let teardown = TaskSpec { retries, ..create_teardown("drop", 1) };
    create_scenario(overlap, [create_task("create"), create_dependent_task("load", 0), teardown])
}

#[test]
fn starts_after_indirect_ancestor_stops_and_survives_second_cancel_with_retries() {
    create_teardown_scenario(OverlapPolicy::Queue, 1).assert_transcript(
        "launch a; lease; cancel a#1; lease; stopped; cancel a#1; lease; exit 1; cancel a#1; wait 1m; lease; exit 0",
        expect![[r#"
            start a#1/create
            start nothing
            start a#1/drop
            start a#1/drop'
            a#1 cancelled: cancelled by ops
        "#]],
    );
}

#[test]
fn fails_cancelled_run_whose_teardown_fails() {
    create_teardown_scenario(OverlapPolicy::Queue, 0).assert_transcript(
        "launch a; lease; exit 0; cancel a#1; lease; exit 3",
        expect![[r#"
            start a#1/create
            start a#1/drop
            a#1 failed: drop: exit code 3
        "#]],
    );
}

#[test]
fn finishes_before_replacement_starts_and_omits_run_that_never_started() {
    create_teardown_scenario(OverlapPolicy::Replace, 0).assert_transcript(
        "launch a; lease; launch a; stopped; launch a; lease; exit 0; lease; launch a; stopped",
        expect![[r#"
            start a#1/create
            a#2 cancelled: replaced by a@1970-01-01T00:00:03Z
            start a#1/drop
            a#1 cancelled: replaced by a@1970-01-01T00:00:02Z
            start a#3/create
            a#3 running: replaced by a@1970-01-01T00:00:04Z, and the run ends after its teardown: drop: waiting for a worker
            a#4 queued: create: waiting for a@1970-01-01T00:00:03Z to end
        "#]],
    );
}

#[test]
fn waits_for_unknown_need_only_while_it_can_run_again() {
    create_teardown_scenario(OverlapPolicy::Allow, 0).assert_transcript(
        "launch a a; lease; cancel a#2; expire; clear_worker; lease; exit 0; failed a#1; lease; exit 0; rerun a#2",
        expect![[r#"
            start a#1/create a#2/create
            start a#2/drop
            start a#1/drop
            a#1 failed: create: outcome lost; resolved by ops with verdict failed
            a#2 cancelled: cancelled by ops
        "#]],
    );
}

#[test]
fn runs_chain_in_order_until_cancel_is_forced() {
    let tasks = [
        create_task("create"),
        create_teardown("first", 0),
        create_dependent_task("report", 1),
        create_teardown("second", 2),
        create_teardown("third", 3),
    ];
    create_scenario(OverlapPolicy::Queue, tasks).assert_transcript(
        "launch a; lease; cancel a#1; stopped; lease; exit 0; lease; force_cancel a#1; stopped; lease",
        expect![[r#"
            start a#1/create
            start a#1/first
            start a#1/second
            a#1 cancelled: cancelled by ops
            start nothing
        "#]],
    );
}

#[test]
fn keeps_queued_teardown_of_run_that_is_dropped_from_backlog() {
    let skipped_task = TaskSpec { when: RunCondition::Failure, ..create_task("load") };
    let scenario =
        create_scenario(OverlapPolicy::Queue, [skipped_task, create_teardown("drop", 0)]);
    scenario.with_max_backlog(1).assert_transcript(
        "launch a; lease; launch a a; exit 0; lease; exit 0",
        expect![[r#"
            start a#1/drop
            a#1 succeeded: load: no task in `needs` failed
            start a#2/drop
            a#2 succeeded: load: no task in `needs` failed
            a#3 queued: drop: waiting for a worker
        "#]],
    );
}

fn generate_tasks(random: &mut fastrand::Rng) -> Vec<TaskSpec> {
    let generate_task = |index: u32| {
        let needs: Box<[u32]> = (0..index).filter(|_| random.bool()).collect();
        let is_teardown = !needs.is_empty() && random.bool();
        TaskSpec {
            when: if is_teardown { RunCondition::Teardown } else { RunCondition::Success },
            setup: needs.first().copied().filter(|_| is_teardown),
            needs,
            ..create_task(&format!("t{index}"))
        }
    };
    (0..6).map(generate_task).collect()
}

fn is_ancestor(tasks: &[TaskSpec], ancestor: u32, task: u32) -> bool {
    let mut needs = tasks[task as usize].needs.iter();
    needs.any(|&need| need == ancestor || is_ancestor(tasks, ancestor, need))
}

#[test]
fn runs_every_teardown_once_after_its_ancestors_in_random_graphs() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let tasks = generate_tasks(&mut random);
        let mut scenario = create_scenario(OverlapPolicy::Queue, tasks.clone());
        let (mut started_tasks, mut is_cancelled) = (BTreeSet::new(), false);
        scenario.execute_step("launch a");
        scenario.execute_step("lease 1");
        while let Some(run) = Vec::from_iter(scenario.engine.list_run_rows(None)).pop() {
            let running_tasks =
                Vec::from_iter(scenario.running_assignments.iter().map(|each| each.id.key.task));
            for &task in &running_tasks {
                let has_running_ancestor =
                    running_tasks.iter().any(|&other| is_ancestor(&tasks, other, task));
                let has_started_descendant =
                    started_tasks.iter().any(|&other| is_ancestor(&tasks, task, other));
                assert!(!has_running_ancestor && !has_started_descendant, "seed {seed}");
            }
            started_tasks.extend(&running_tasks);
            let step = match (random.u32(..12), running_tasks.first()) {
                _ if run.state == RunState::Unknown => "failed a#1",
                (0, _) => "cancel a#1",
                (1, _) => "expire; clear_worker",
                (2, _) => "swap",
                (3..6, _) | (_, None) => "lease 1",
                (_, Some(&task)) if is_cancelled && !tasks[task as usize].is_teardown() => {
                    "stopped"
                }
                (6, _) => "exit 1",
                _ => "exit 0",
            };
            is_cancelled |= step == "cancel a#1";
            step.split("; ").for_each(|step| scenario.execute_step(step));
            if random.u32(..8) == 0 {
                let snapshot = format::encode_value(&scenario.engine);
                scenario.engine = format::decode_value::<Engine>(&snapshot).unwrap();
            }
        }
        for teardown in tasks.iter().filter(|task| task.is_teardown()) {
            let mut attempt_states = Vec::new();
            for event in &scenario.events {
                match event {
                    HistoryEvent::Attempt(row) if row.task == teardown.name => {
                        attempt_states.push(row.state)
                    }
                    HistoryEvent::Task(row) if row.task == teardown.name => assert!(
                        matches!(row.state, TaskState::Succeeded | TaskState::Failed),
                        "seed {seed}: {row:?}"
                    ),
                    _ => {}
                }
            }
            assert!(
                matches!(attempt_states[..], [state] if state != AttemptState::Cancelled),
                "seed {seed}: {} has the attempts {attempt_states:?}",
                teardown.name
            );
        }
    }
}
