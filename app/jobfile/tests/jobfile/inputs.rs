use expect_test::expect;
use stagger_jobfile::{SourceFile, diff_jobs};

use crate::load_jobs;

/// Formats the `inputs` and `for_each` keys of a job with `tasks`.
fn format_inputs(tasks: &str) -> String {
    let jobs = load_jobs(&format!("jobs:\n  empty:\n  a:\n    tasks:{tasks}")).unwrap();
    let (empty, job) = if jobs[0].0.as_str() == "a" { (1, 0) } else { (0, 1) };
    let changes = diff_jobs(&jobs[empty].1, &jobs[job].1).into_iter();
    let changes =
        changes.filter(|change| change.key.ends_with("inputs") || change.key.ends_with("each"));
    changes.map(|change| format!("{}: {}\n", change.key, change.to.unwrap_or_default())).collect()
}

#[test]
fn implies_inputs_from_variables_and_conditions() {
    let tasks = r#"
      list-all: work
      list: work
      middle: { needs: [list, list-all] }
      argument: { needs: middle, run: [echo, $(STAGGER_OUTPUT_LIST_ROWS)] }
      condition: { needs: middle, run: work, if: { list.mode: full } }
      declared: { needs: [middle, list], run: work, inputs: [list-all, list] }
      default: { needs: middle, run: 'echo ${STAGGER_OUTPUT_LIST_ROWS:-0}' }
      direct: { needs: list, run: echo $STAGGER_OUTPUT_LIST_ROWS }
      environment: { needs: middle, run: work, env: { A: $(STAGGER_OUTPUT_LIST_ALL_ROWS) } }
      isolated: { needs: list, run: work, inputs: none }
      objects: { run: work, for_each: [eu, { table: orders, shards: [1, 02], filter: }] }
      python: { needs: middle, run: [python3, -c, 'print(os.environ["STAGGER_OUTPUT_LIST_ROWS"])'] }"#;
    expect![[r#"
        tasks.argument.inputs: list
        tasks.condition.inputs: list
        tasks.declared.inputs: list-all
        tasks.default.inputs: list
        tasks.environment.inputs: list-all, list
        tasks.isolated.inputs: none
        tasks.objects.for_each: ["eu", "{\"table\":\"orders\",\"shards\":[\"1\",\"02\"],\"filter\":null}"]
        tasks.python.inputs: list
    "#]]
    .assert_eq(&format_inputs(tasks));
}

#[test]
fn rejects_references_that_cannot_resolve() {
    let text = r#"jobs:
  a:
    tasks:
      list: echo $STAGGER_OUTPUT_LOAD_ROWS
      load: { needs: list, run: 'echo ${STAGGER_OUTPUT_LSIT_ROWS} $STAGGER_OUTPUT_LSIT_ROWS' }
      other: { run: work, env: { A: $(STAGGER_OUTPUT_LIST_ROWS) } }
      declared: { run: work, inputs: [list, lsit, declared] }
      isolated: { needs: list, inputs: none, run: echo $STAGGER_OUTPUT_LIST_ROWS }"#;
    expect![[r#"
        7 problems:
        jobs.yaml:4:7: task `list` reads `STAGGER_OUTPUT_LOAD_ROWS`, but `load` runs after `list`: remove the reference
        jobs.yaml:5:7: task `load` reads `STAGGER_OUTPUT_LSIT_ROWS`, but it names no task of the job: use a name like `STAGGER_OUTPUT_LIST_KEY`, or write `${STAGGER_OUTPUT_LSIT_ROWS:-}` in a script if it may be unset
        jobs.yaml:6:7: task `other` reads `STAGGER_OUTPUT_LIST_ROWS`, but `list` is not an ancestor of `other`: add it to `needs`
        jobs.yaml:7:39: `inputs` names `list`, but `list` is not an ancestor of `declared`: add it to `needs`
        jobs.yaml:7:45: `inputs` names `lsit`, but the job has no such task: did you mean `list`?
        jobs.yaml:7:51: `inputs` names `declared`, but a task cannot read its own output
        jobs.yaml:8:7: task `isolated` reads `STAGGER_OUTPUT_LIST_ROWS`, but it has `inputs: none`: remove that key
    "#]].assert_eq(&load_jobs(text).unwrap_err());
}

#[test]
fn accepts_references_that_a_script_handles() {
    let tasks = r#"
      list: work
      assigned: STAGGER_OUTPUT_DIR=/tmp; ls $STAGGER_OUTPUT_DIR
      comment: "work # once read $STAGGER_OUTPUT_LIST_ROWS"
      declared: { run: ls $STAGGER_OUTPUT_DIR, env: { STAGGER_OUTPUT_DIR: /tmp } }
      default: test -z "${STAGGER_OUTPUT_LIST_ROWS:-}" || echo $STAGGER_OUTPUT_LIST_ROWS
      dynamic: env | grep STAGGER_OUTPUT_; eval echo \$STAGGER_OUTPUT_$NAME ${!STAGGER_OUTPUT_@}
      shared: &script test $STAGGER_TASK = shared || echo $STAGGER_OUTPUT_LIST_ROWS
      shared-reader: { needs: list, run: *script }"#;
    assert_eq!(format_inputs(tasks), "");
}

#[test]
fn warns_about_variable_of_item_key() {
    let text = "jobs: { a: { tasks: { list: work, load: { for_each: list.file, run: echo $STAGGER_OUTPUT_LIST_FILE } } } }";
    let source = SourceFile { path: "a.yaml".into(), text: text.into() };
    let definitions = stagger_jobfile::load_definitions(&[source], None).unwrap();
    assert_eq!(
        definitions.collect_warnings(None, Default::default()),
        [
            "a/load: `STAGGER_OUTPUT_LIST_FILE` is not set, because `for_each` reads that key: use `STAGGER_ITEM`"
        ]
    );
}
