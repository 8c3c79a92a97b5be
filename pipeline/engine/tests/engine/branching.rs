//! Tests `when`, `if`, skips, joins and allowed failures.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use expect_test::expect;
use fastrand::Rng;
use stagger_model::work::ExitStatus;
use stagger_model::{
    AlertKind, BranchingSpec, FailedItemLimit, HistoryEvent, ItemSource, OverlapPolicy, Pipeline,
    RunCondition, RunDependency, RunState, TaskCommand, TaskItems, TaskOutput, TaskRow, TaskSpec,
    TaskState, UpstreamDependency, ValueCondition,
};

use crate::scenario::{EngineFixture, create_scenario, create_task, with_process};

const DOCUMENTATION: &str = include_str!("../../../../docs/pipelines.md");
const SKIP_CODE: i32 = 99;

fn with_branching(mut task: TaskSpec, update: impl FnOnce(&mut BranchingSpec)) -> TaskSpec {
    task.update_branching(update);
    task
}

fn create_dependent_task(name: &str, needs: &[u32], when: RunCondition) -> TaskSpec {
    TaskSpec { needs: needs.into(), when, ..create_task(name) }
}

fn remove_command(task: TaskSpec) -> TaskSpec {
    with_process(task, |process| process.run = TaskCommand::Argv([].into()))
}

fn create_fan_out_task(item_count: u32, max_failed_items: &str) -> TaskSpec {
    let for_each = Some(ItemSource::Fixed(TaskItems::Count(item_count)));
    with_branching(TaskSpec { for_each, ..create_task("main") }, |branching| {
        branching.skip_exit_codes = vec![SKIP_CODE];
        branching.max_failed_items = max_failed_items.parse().unwrap();
    })
}

fn execute_steps(mut fixture: EngineFixture, steps: &str) -> EngineFixture {
    steps.split("; ").for_each(|step| fixture.execute_step(step));
    fixture
}

fn iter_task_rows(fixture: &EngineFixture) -> impl Iterator<Item = &TaskRow> {
    fixture.events.iter().filter_map(|event| match event {
        HistoryEvent::Task(row) => Some(&**row),
        _ => None,
    })
}

/// Lists the state and the reason of each task of the closed runs.
fn format_tasks(fixture: &EngineFixture) -> String {
    let format_task = |TaskRow { task, state, reason, .. }: &TaskRow| {
        format!("{task} {state}{}\n", reason.as_ref().map_or_default(|text| format!(": {text}")))
    };
    iter_task_rows(fixture).map(format_task).collect()
}

/// A `when` value, and the distinct states of a task's needs.
type TableKey = (RunCondition, BTreeSet<TaskState>);

/// Reads the table of `when` values. A cell is `None` if the task runs.
fn parse_documented_table() -> BTreeMap<TableKey, Option<TaskState>> {
    let split_cells = |line: &'static str| {
        line.trim_matches('|').split('|').map(|cell| cell.trim().trim_matches('`'))
    };
    let mut lines = DOCUMENTATION.lines().skip_while(|line| !line.starts_with("| `when` |"));
    let parse_states = |cell: &str| cell.split(", ").map(|state| state.parse().unwrap()).collect();
    let columns: Vec<BTreeSet<TaskState>> =
        split_cells(lines.next().unwrap()).skip(1).map(parse_states).collect();
    let mut table = BTreeMap::new();
    for line in lines.skip(1).take_while(|line| !line.is_empty()) {
        let mut cells = split_cells(line);
        let when = cells.next().unwrap().parse().unwrap();
        for (states, cell) in columns.iter().zip(cells) {
            table.insert((when, states.clone()), (cell != "runs").then(|| cell.parse().unwrap()));
        }
    }
    table
}

/// A random task, and the behaviour of its command.
struct GeneratedTask {
    spec: TaskSpec,
    ancestors: BTreeSet<u32>,
    /// One for each item.
    exit_codes: Vec<i32>,
    max_failed_count: usize,
    /// The value of the output `mode`.
    mode: &'static str,
}

fn generate_task(rng: &mut Rng, earlier_tasks: &[GeneratedTask]) -> GeneratedTask {
    let index = earlier_tasks.len() as u32;
    let needs = BTreeSet::from_iter((0..index.min(rng.u32(1..6))).map(|_| rng.u32(..index)));
    let indirect_ancestors = needs.iter().flat_map(|&need| &earlier_tasks[need as usize].ancestors);
    let ancestors = BTreeSet::from_iter(indirect_ancestors.chain(&needs).copied());
    let when = if needs.is_empty() {
        RunCondition::Success
    } else {
        *rng.choice(RunCondition::ALL).unwrap()
    };
    let mut spec = create_dependent_task(&format!("t{index}"), &Vec::from_iter(needs), when);
    let (mut item_count, mut max_failed_count) = (1, 0);
    match rng.u8(..6) {
        0 if when != RunCondition::Teardown => (spec, item_count) = (remove_command(spec), 0),
        1 | 2 => {
            (item_count, max_failed_count) = (rng.u32(..4), rng.u32(..2));
            spec.for_each = Some(ItemSource::Fixed(TaskItems::Count(item_count)));
        }
        _ => {}
    }
    let source = rng.choice(&ancestors).filter(|_| rng.u8(..5) == 0);
    spec.update_branching(|branching| {
        branching.conditions =
            Vec::from_iter(source.map(|&task| ValueCondition::new(Some(task), "mode", ["full"])));
        branching.skip_exit_codes = vec![SKIP_CODE];
        branching.allow_failure = rng.u8(..5) == 0;
        branching.max_failed_items = FailedItemLimit::Count(max_failed_count);
    });
    GeneratedTask {
        spec,
        ancestors,
        exit_codes: (0..item_count)
            .map(|_| rng.choice([0, 0, 0, 1, 1, SKIP_CODE]).unwrap())
            .collect(),
        max_failed_count: max_failed_count as usize,
        mode: rng.choice(["full", "delta"]).unwrap(),
    }
}

#[derive(Debug, PartialEq)]
struct TaskResult {
    state: TaskState,
    attempt_count: usize,
}

/// Derives the result of each task from the documentation, and adds the cells of `table` that it reads to `used_keys`.
fn compute_expected_results(
    tasks: &[GeneratedTask],
    table: &BTreeMap<TableKey, Option<TaskState>>,
    used_keys: &mut BTreeSet<TableKey>,
) -> Vec<TaskResult> {
    let mut results: Vec<TaskResult> = Vec::new();
    for task in tasks {
        let classify_need = |&need: &u32| match results[need as usize].state {
            TaskState::Failed if tasks[need as usize].spec.get_branching().allow_failure => {
                TaskState::Succeeded
            }
            TaskState::UpstreamFailed => TaskState::Failed,
            state => state,
        };
        let key: TableKey = (task.spec.when, task.spec.needs.iter().map(classify_need).collect());
        let table_state = if key.1.is_empty() { None } else { table[&key] };
        used_keys.insert(key);
        let is_condition_met = task.spec.iter_condition_outputs().all(|(index, _)| {
            let source = &tasks[index as usize];
            results[index as usize].attempt_count > 0
                && source.exit_codes.contains(&0)
                && source.mode == "full"
        });
        let count_exits = |code| task.exit_codes.iter().filter(|&&other| other == code).count();
        let attempt_count = task.exit_codes.len();
        let (state, attempt_count) = match table_state {
            Some(state) => (state, 0),
            None if !is_condition_met => (TaskState::Skipped, 0),
            None if count_exits(1) > task.max_failed_count => (TaskState::Failed, attempt_count),
            None if attempt_count > 0 && count_exits(SKIP_CODE) == attempt_count => {
                (TaskState::Skipped, attempt_count)
            }
            None => (TaskState::Succeeded, attempt_count),
        };
        results.push(TaskResult { state, attempt_count });
    }
    results
}

/// Runs `tasks` once, and ends their attempts in a random order. Also returns the number of attempts of each task.
fn execute_in_random_order(rng: &mut Rng, tasks: &[GeneratedTask]) -> (EngineFixture, Vec<usize>) {
    let specs = Vec::from_iter(tasks.iter().map(|task| task.spec.clone()));
    let mut fixture =
        execute_steps(create_scenario(OverlapPolicy::Queue, specs), "launch a; lease");
    let mut attempt_counts = vec![0; tasks.len()];
    while let Some(assignment) = rng.choice(&fixture.running_assignments) {
        let key = assignment.id.key;
        let task = &tasks[key.task as usize];
        let mut running_tasks = fixture.running_assignments.iter().map(|other| other.id.key.task);
        assert!(
            !running_tasks.any(|other| task.ancestors.contains(&other)),
            "{} has started before an ancestor has ended",
            task.spec.name
        );
        let item = task.spec.for_each.as_ref().map_or_default(|_| format!("[{}]", key.item));
        let (code, name) = (task.exit_codes[key.item as usize], &task.spec.name);
        attempt_counts[key.task as usize] += 1;
        let steps = format!("exit {code} a#1/{name}{item} mode={}; lease", task.mode);
        fixture = execute_steps(fixture, &steps);
    }
    (fixture, attempt_counts)
}

#[test]
fn matches_documented_table_for_random_graphs_and_completion_orders() {
    let (table, mut used_keys) = (parse_documented_table(), BTreeSet::new());
    assert_eq!(table.len(), RunCondition::ALL.len() * 7, "the table must cover every case");
    for seed in 0..400 {
        let (mut rng, mut tasks) = (Rng::with_seed(seed), Vec::new());
        for _ in 0..rng.usize(1..14) {
            tasks.push(generate_task(&mut rng, &tasks));
        }
        let expected_results = compute_expected_results(&tasks, &table, &mut used_keys);
        let (fixture, attempt_counts) = execute_in_random_order(&mut rng, &tasks);
        let results = iter_task_rows(&fixture).zip(attempt_counts).map(|(row, attempt_count)| {
            assert!(row.state == TaskState::Succeeded || row.reason.is_some(), "seed {seed}");
            TaskResult { state: row.state, attempt_count }
        });
        assert_eq!(Vec::from_iter(results), expected_results, "seed {seed}");

        let has_failed = tasks.iter().zip(&expected_results).any(|(task, result)| {
            result.state == TaskState::Failed && !task.spec.get_branching().allow_failure
        });
        let (mut run_state, mut has_failure_alert) = (None, false);
        for event in &fixture.events {
            match event {
                HistoryEvent::Run(run) => run_state = Some(run.state),
                HistoryEvent::Alert(alert) => has_failure_alert |= alert.kind == AlertKind::Failure,
                _ => {}
            }
        }
        let expected_state = if has_failed { RunState::Failed } else { RunState::Succeeded };
        assert_eq!(
            (run_state, has_failure_alert),
            (Some(expected_state), has_failed),
            "seed {seed}"
        );
    }
    let unused_keys = Vec::from_iter(table.keys().filter(|key| !used_keys.contains(key)));
    assert!(unused_keys.is_empty(), "no graph has the cases {unused_keys:?}");
}

#[test]
fn compares_outputs_and_parameters_as_text() {
    let create_join = |name, task, key, values: &[&str]| {
        let join = remove_command(create_dependent_task(name, &[0], RunCondition::Success));
        with_branching(join, |spec| spec.conditions = vec![ValueCondition::new(task, key, values)])
    };
    let mut pipeline = Pipeline::new(vec![
        create_task("plan"),
        create_join("boolean", Some(0), "is-full", &["true"]),
        create_join("repeated", Some(0), "table", &["b", "c"]),
        create_join("parameter", None, "region", &["eu"]),
        create_join("number", Some(0), "version", &["1.1"]),
        create_join("case", Some(0), "table", &["A", "B", "C"]),
        create_join("missing", Some(0), "mode", &[""]),
        create_join("long", Some(0), "text", &["x"]),
    ]);
    pipeline.params.insert("region".into(), " eu ".into());
    let fixture = EngineFixture::default().with_job("a", OverlapPolicy::Queue, pipeline);
    let output = format!("IS_FULL=True table=a table=b version=1.10 text={}", "€".repeat(40));
    let fixture = execute_steps(fixture, &format!("launch a; lease; exit 0 a#1/plan {output}"));
    expect![[r#"
        plan succeeded
        boolean succeeded: the task has no command, and only joins other tasks
        repeated succeeded: the task has no command, and only joins other tasks
        parameter succeeded: the task has no command, and only joins other tasks
        number skipped: `if` requires plan.version to be `1.1`, but it is `1.10`
        case skipped: `if` requires plan.table to be `A` or 2 other values, but it is `a` and 1 other value
        missing skipped: `if` requires plan.mode to be empty, but it has no value
        long skipped: `if` requires plan.text to be `x`, but it is `€€€€€€€€€€€€€€€€€€€€€€€€€€€€€€€€€…`
    "#]]
    .assert_eq(&format_tasks(&fixture));
}

#[test]
fn reads_condition_from_summary_of_large_json_output() {
    let create_branch = |name, key, value| {
        let join = remove_command(create_dependent_task(name, &[0], RunCondition::Success));
        with_branching(join, |spec| {
            spec.conditions = vec![ValueCondition::new(Some(0), key, [value])]
        })
    };
    let tasks = [
        create_task("plan"),
        create_branch("boolean", "is_full", "true"),
        create_branch("list", "shard", "2"),
        create_branch("omitted", "text", "x"),
    ];
    let text = "x".repeat(TaskOutput::MAX_INLINE_BYTES);
    let json = format!(r#"{{"text":"{text}","is_full":true,"shard":[1,2]}}"#);
    let summary = TaskOutput::parse_file(&json).unwrap().summarize_output().unwrap();
    let mut fixture =
        execute_steps(create_scenario(OverlapPolicy::Queue, tasks), "launch a; lease");
    fixture.send_report(0, ExitStatus::Code(0), None, Some(Ok(summary)));
    fixture.execute_step("lease");
    let states = Vec::from_iter(iter_task_rows(&fixture).skip(1).map(|row| row.state));
    assert_eq!(states, [TaskState::Succeeded, TaskState::Succeeded, TaskState::Failed]);
}

#[test]
fn skips_without_retry_and_skips_dependent_job() {
    let upstream = with_branching(TaskSpec { retries: 3, ..create_task("main") }, |branching| {
        branching.skip_exit_codes = vec![SKIP_CODE]
    });
    create_two_job_scenario(upstream).assert_transcript(
        "launch a a b; lease; exit 99; lease; exit 0; lease",
        expect![[r#"
            start a#1
            a#1 succeeded: exit code 99 is in `skip_exit_codes`
            start a#2
            a#2 succeeded
            b#1 succeeded: upstream a/main was skipped
            start nothing
        "#]],
    );
}

/// Creates the job `a` with the task `upstream`, and the job `b` that waits for that task.
fn create_two_job_scenario(upstream: TaskSpec) -> EngineFixture {
    let mut dependency = UpstreamDependency::from_job("a".parse().unwrap());
    dependency.task = Some(upstream.name.clone());
    let downstream =
        TaskSpec { after: [RunDependency::Job(dependency)].into(), ..create_task("main") };
    let pipeline = Pipeline::new(vec![downstream]);
    create_scenario(OverlapPolicy::Queue, [upstream]).with_job("b", OverlapPolicy::Queue, pipeline)
}

#[test]
fn retries_allowed_failure_and_releases_dependent_job() {
    let upstream = with_branching(TaskSpec { retries: 1, ..create_task("main") }, |branching| {
        branching.allow_failure = true
    });
    create_two_job_scenario(upstream).assert_transcript(
        "launch a a b; lease; exit 1; wait 10s; lease; exit 2; lease; exit 0; lease; exit 0",
        expect![[r#"
            start a#1
            start a#1'
            a#1 succeeded: allowed failure: exit code 2
            start a#2
            a#2 succeeded
            start b#1
            b#1 succeeded
        "#]],
    );
}

#[test]
fn allows_percentage_of_items_to_fail() {
    create_scenario(OverlapPolicy::Queue, [create_fan_out_task(3, "66%")]).assert_transcript(
        "launch a; lease; exit 99; exit 1; exit 0; launch a; lease; exit 1; exit 0; exit 2; \
         launch a; lease; exit 99; exit 0; exit 99; launch a; lease; exit 99; exit 99; exit 99",
        expect![[r#"
            start a#1[0] a#1[1] a#1[2]
            a#1 succeeded: allowed failure: 1 of 3 items failed, first [1]: exit code 1
            start a#2[0] a#2[1] a#2[2]
            a#2 failed: 2 of 3 items failed, first [0]: exit code 1
            start a#3[0] a#3[1] a#3[2]
            a#3 succeeded
            start a#4[0] a#4[1] a#4[2]
            a#4 succeeded: every item was skipped
        "#]],
    );
}

#[test]
fn parses_and_formats_every_percentage() {
    for points in 1..=10_000 {
        let limit = FailedItemLimit::BasisPoints(points);
        assert_eq!(limit.to_string().parse(), Ok(limit));
        assert_eq!(limit.compute_count(TaskItems::MAX_COUNT), points * 100);
    }
    for text in ["", "%", "-1", "-1%", "0.5", "0.001%", "100.01%", "1.-5%", "1e1%", "5%%"] {
        assert!(text.parse::<FailedItemLimit>().is_err(), "{text:?}");
    }
}

#[test]
fn skips_sensor_at_timeout_if_not_ready_code_is_skip_code() {
    let sensor = TaskSpec { poll: Some(Duration::from_mins(1)), ..create_task("main") };
    let sensor =
        with_process(sensor, |process| process.timeouts.attempt = Some(Duration::from_mins(1)));
    let sensor = with_branching(sensor, |branching| branching.skip_exit_codes = vec![75]);
    // The first run times out in its last poll, and the second while it waits for a worker.
    let steps =
        "launch a; lease; exit 75; wait 1m; lease; exit 75; launch a; lease; exit 75; wait 1h";
    expect![[r#"
        main skipped: timeout: not ready after 1m
        main skipped: timeout: not ready after 1m
    "#]]
    .assert_eq(&format_tasks(&execute_steps(
        create_scenario(OverlapPolicy::Queue, [sensor]),
        steps,
    )));
}
