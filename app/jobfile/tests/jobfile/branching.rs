//! Tests `if`, `skip_exit_codes`, allowed failures and join tasks.

use expect_test::expect;
use stagger_jobfile::{SourceFile, diff_jobs, load_definitions};
use stagger_model::Timestamp;

use crate::load_jobs;

#[test]
fn merges_inherited_conditions_and_normalizes_values() {
    let load_job = |keys: &str| {
        let text = format!(
            "
jobs:
  a:
    params: {{ region: eu, force: {{ type: boolean, default: false }} }}
    if: {{ params.region: eu }}
    tasks: {{ load: {{ run: x, needs: fetch, {keys} }}, fetch: {{ run: x, needs: plan }}, plan: x }}"
        );
        load_jobs(&text).unwrap().remove(0).1
    };
    let job = load_job("if: { plan.count: [2, 1], plan.is_full: true, params.force: true }");
    let equivalent_keys =
        r#"if: { params.force: TRUE, plan.is_full: "True", plan.count: ["1", 2, 1] }"#;
    assert_eq!(load_job(equivalent_keys), job);

    let keys = "if: { params.region: us, plan.count: 1 }, skip_exit_codes: [99, 3]";
    let changes = diff_jobs(&job, &load_job(keys));
    expect![[r#"
        tasks.load.if.params.force
        tasks.load.if.params.region
        tasks.load.if.plan.count
        tasks.load.if.plan.is_full
        tasks.load.skip_exit_codes
    "#]]
    .assert_eq(&String::from_iter(changes.iter().map(|change| format!("{}\n", change.key))));
}

#[test]
fn ignores_inherited_command_keys_in_join() {
    let load_join = |defaults: &str| {
        let text = format!(
            "
pools: {{ db: 4 }}
defaults: {{ {defaults} }}
jobs: {{ a: {{ tasks: {{ start: {{}}, b: {{ run: x, needs: start }} }} }} }}"
        );
        load_jobs(&text).unwrap()[0].1.pipeline.as_ref().unwrap().tasks[0].clone()
    };
    let join = load_join("");
    assert!(join.is_join());
    let defaults = "pool: db, slots: 2, retries: 3, for_each: 2, max_failed_items: 1, \
        skip_exit_codes: 9, poll: 1m, env: { A: b }, kubernetes: { image: etl }";
    assert_eq!(load_join(defaults), join);
    assert!(!load_join("run: x").is_join());
}

#[test]
fn warns_about_join_of_one_task() {
    let text = "jobs: { a: { tasks: { b: x, c: x, d: { needs: [b, c] }, load: { needs: d } } } }";
    let source = SourceFile { path: "jobs.yaml".into(), text: text.into() };
    let definitions = load_definitions(&[source], None).unwrap();
    expect!["a/load: the task has no `run` and joins only one task, so it does nothing: add `run`, or remove the task"]
        .assert_eq(&definitions.collect_warnings(None, Timestamp::default()).join("\n"));
}

#[test]
fn rejects_unresolvable_conditions_and_missing_commands() {
    let text = "
jobs:
  a:
    params: { region: { default: eu, choices: [eu, us] } }
    tasks:
      plan: x
      join: { needs: plan, when: always }
      b: { run: x, needs: plan, if: { plna.mode: full } }
      c: { run: x, if: { plan.mode: full, c.mode: full } }
      d: { run: x, if: { params.regoin: eu, params.region: asia } }
      e: { run: x, needs: join, if: { join.mode: full } }
      f: { run: x, needs: plan, if: { mode: full, plan.a: [], plan.b: null } }
      g: { run: x, if: plan.mode == full }
      h: { run: x, skip_exit_codes: 0, max_failed_items: 5 }
      i: { run: x, for_each: 9, max_failed_items: 0.05 }
      j: { run: x, when: all_failed }
      k: { needs: plan, pool: none }
      l:
      m: { needs: l, when: always }
      n: { when: always }
";
    expect![[r#"
        16 problems:
        jobs.yaml:8:39: `if` cannot test `plna.mode`: the job has no task `plna`: did you mean `plan`?
        jobs.yaml:9:26: `if` cannot test `plan.mode`: task `c` does not wait for `plan`: add `plan` to its `needs`
        jobs.yaml:9:43: `if` cannot test `c.mode`: a task cannot depend on its own output: use `skip_exit_codes`
        jobs.yaml:10:26: `if` cannot test `params.regoin`: the job has no parameter `regoin`: did you mean `region`?
        jobs.yaml:10:45: `if` cannot test `params.region`: invalid value `asia` for parameter `region`: expected one of `eu`, `us`
        jobs.yaml:11:39: `if` cannot test `join.mode`: task `join` has no command, so it writes no output: name another task
        jobs.yaml:12:39: invalid name `mode` in `if`: expected TASK.KEY for an output, or params.NAME for a parameter
        jobs.yaml:12:59: `plan.a` is invalid: the list is empty, so the task never runs: add a value
        jobs.yaml:12:71: `plan.b` is empty: expected a scalar, quoted if it is empty or starts with a symbol
        jobs.yaml:13:24: `if` is invalid: expected a map of required values, such as `{ plan.mode: full }`
        jobs.yaml:14:37: `skip_exit_codes` has the invalid value `0`: expected an integer from 1 to 255
        jobs.yaml:15:51: `max_failed_items` has the invalid value `0.05`: expected a count, such as 3, or a percentage of at most 100% with up to two decimals, such as 0.5%
        jobs.yaml:16:7: task `j` has `when: all_failed` and no `needs`, so the task never runs: add `needs`
        jobs.yaml:17:7: task `k` is missing the required key `run`: add `run`, or remove `pool` if the task only joins other tasks
        jobs.yaml:18:7: task `l` is missing the required key `run`
        jobs.yaml:20:7: task `n` is missing the required key `run`
    "#]].assert_eq(&load_jobs(text).unwrap_err());
}
