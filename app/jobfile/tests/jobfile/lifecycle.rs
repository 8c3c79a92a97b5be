use expect_test::expect;
use stagger_jobfile::diff_jobs;

use crate::{format_warnings, load_jobs};

#[test]
fn parses_limits_and_removes_inherited_after_from_teardown() {
    let jobs = load_jobs(
        "
defaults: { run_timeout: 10h, max_active_runs: 3 }
jobs:
  a:
    after: [previous_task, { job: c/load, timeout: 6h }]
    tasks:
      create: work
      drop: { run: work, when: teardown, setup: create }
  b: { run_timeout: none, max_active_runs: none, tasks: { create: work, drop: work } }",
    )
    .unwrap();
    assert_eq!(jobs[1].1.pipeline.as_ref().unwrap().limits, None);
    let changes = diff_jobs(&jobs[1].1, &jobs[0].1).into_iter();
    let lines = changes.map(|change| format!("{}: {}\n", change.key, change.to.unwrap()));
    expect![[r#"
        max_active_runs: 3
        run_timeout: 10h
        tasks.create.after: previous_task, c/load (timeout 6h)
        tasks.drop.needs: create
        tasks.drop.setup: create
        tasks.drop.when: teardown
    "#]]
    .assert_eq(&lines.collect::<String>());
}

#[test]
fn rejects_invalid_lifecycle_keys() {
    for (job, expected_message) in [
        ("run: x, when: teardown", "has `when: teardown` and no `needs`"),
        ("tasks: { x: x, y: { run: y, setup: x } }", "has `setup`, but is not a teardown"),
        ("tasks: { x: x, y: { run: y, when: teardown, setup: z } }", "has no task `z`"),
        (
            "tasks: { x: x, y: { run: y, when: teardown, needs: x, after: previous } }",
            "teardown `y` has `after`",
        ),
        ("run: x, overlap: replace, after: previous_task", "`after: previous_task` waits for"),
        ("run: x, max_active_runs: 0", "from 1 to 1000"),
        ("run: x, max_active_runs: 1001", "from 1 to 1000"),
        ("run: x, after: { job: b, timeout: 0s }", "the duration is zero"),
        ("run_timeout: 1h", "has no effect in a job without `run`"),
    ] {
        let error = load_jobs(&format!("jobs: {{ a: {{ {job} }} }}")).unwrap_err();
        assert!(error.contains(expected_message), "{job}: {error}");
    }
}

#[test]
fn warns_about_task_that_teardown_does_not_wait_for() {
    let text = "
jobs:
  a:
    tasks:
      create: work
      load: { run: work, needs: create }
      audit: { run: work, needs: create }
      drop: { run: work, needs: load, when: teardown, setup: create }
      report: { run: work, needs: [create, drop] }";
    expect!["a/drop: the teardown does not wait for `audit`, which needs `create` and may still be using its resource: add `audit` to `needs`"]
        .assert_eq(&format_warnings(text));
    assert_eq!(format_warnings(&text.replace("needs: load", "needs: [load, audit]")), "");
}
