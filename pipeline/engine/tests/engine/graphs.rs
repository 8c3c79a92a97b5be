use expect_test::expect;
use stagger_model::{ItemSource, OverlapPolicy, Pipeline, RunCondition, TaskItems, TaskSpec};

use crate::scenario::{EngineFixture, create_scenario, create_task, with_process};

fn create_dependent_task(needs: &[u32], when: RunCondition, name: &str) -> TaskSpec {
    TaskSpec { needs: needs.into(), when, ..create_task(name) }
}

fn create_fan_out_task(item_count: u32) -> TaskSpec {
    TaskSpec {
        for_each: Some(ItemSource::Fixed(TaskItems::Count(item_count))),
        ..create_task("main")
    }
}

fn create_failure_handler_scenario() -> EngineFixture {
    let (load, alarm) = (
        create_dependent_task(&[0], RunCondition::Success, "load"),
        create_dependent_task(&[1], RunCondition::Failure, "alarm"),
    );
    create_scenario(
        OverlapPolicy::Queue,
        [
            create_task("extract"),
            load,
            alarm,
            create_dependent_task(&[2], RunCondition::Success, "page"),
            create_dependent_task(&[1], RunCondition::Always, "cleanup"),
        ],
    )
}

#[test]
fn skips_failure_handler_and_its_dependents_on_success() {
    create_failure_handler_scenario().assert_transcript(
        "launch a; lease; exit 0; lease; exit 0; lease; exit 0",
        expect![[r#"
        start a#1/extract
        start a#1/load
        start a#1/cleanup
        a#1 succeeded
    "#]],
    );
}

#[test]
fn runs_failure_handlers_and_fails_run() {
    create_failure_handler_scenario().assert_transcript(
        "launch a; lease; exit 3; lease; exit 0; exit 0; lease; exit 0",
        expect![[r#"
            start a#1/extract
            start a#1/alarm a#1/cleanup
            start a#1/page
            a#1 failed: extract: exit code 3
        "#]],
    );
}

#[test]
fn starts_no_task_after_cancellation() {
    create_failure_handler_scenario().assert_transcript(
        "launch a; lease; cancel a#1; exit 0; lease",
        expect![[r#"
        start a#1/extract
        a#1 cancelled: cancelled by ops
        start nothing
    "#]],
    );
}

#[test]
fn retries_only_failed_item() {
    create_scenario(OverlapPolicy::Queue, [TaskSpec { retries: 1, ..create_fan_out_task(3) }])
        .assert_transcript(
            "launch a; lease; exit 0; exit 1; exit 0; wait 10s; lease; exit 1",
            expect![[r#"
            start a#1[0] a#1[1] a#1[2]
            start a#1[1]'
            a#1 failed: 1 of 3 items failed, first [1]: exit code 1
        "#]],
        );
}

#[test]
fn reads_items_from_output_and_exports_other_keys_as_variables() {
    let fan_out_task = TaskSpec {
        for_each: Some(ItemSource::Output { task: 0, key: "file".into() }),
        ..create_dependent_task(&[0], RunCondition::Success, "load")
    };
    let mut scenario = create_scenario(OverlapPolicy::Queue, [create_task("list"), fan_out_task]);
    ["launch a", "lease", "exit 0 a#1/list file=x rows=1 file=y rows=2", "lease"]
        .into_iter()
        .for_each(|step| scenario.execute_step(step));
    let actual_inputs: Vec<_> = scenario
        .running_assignments
        .iter()
        .map(|assignment| (assignment.item.as_deref().unwrap(), &*assignment.inputs))
        .collect();
    let expected_inputs = [("STAGGER_OUTPUT_LIST_ROWS".to_owned(), "1\n2".to_owned())];
    assert_eq!(actual_inputs, [("x", &expected_inputs[..]), ("y", &expected_inputs[..])]);
}

#[test]
fn succeeds_with_empty_item_list() {
    create_scenario(OverlapPolicy::Queue, [create_fan_out_task(0)]).assert_transcript(
        "launch a",
        expect![[r#"
        a#1 succeeded
    "#]],
    );
}

#[test]
fn limits_concurrent_attempts_to_max_parallel() {
    let scenario = EngineFixture::default().with_job(
        "a",
        OverlapPolicy::Allow,
        Pipeline {
            max_parallel: Some(2),
            ..Pipeline::new(vec![create_fan_out_task(3), create_task("other")])
        },
    );
    scenario.assert_transcript(
        "launch a; lease; lease; exit 0; lease; exit 0; exit 0; lease",
        expect![[r#"
        start a#1[0] a#1[1]
        start nothing
        start a#1[2]
        start a#1/other
        a#1 running
    "#]],
    );
}

fn create_straggler_scenario(idempotent: bool) -> EngineFixture {
    create_scenario(
        OverlapPolicy::Queue,
        [
            with_process(create_fan_out_task(3), |process| process.idempotent = idempotent),
            create_dependent_task(&[0], RunCondition::Success, "next"),
        ],
    )
}

#[test]
fn starts_one_speculative_attempt_and_uses_first_successful_output() {
    let mut scenario = create_straggler_scenario(true);
    let steps = "launch a; lease; wait 1s; exit 0; exit 0; wait 1s; lease; wait 1s; lease; wait 1h; lease; exit 0 a#1[2]' by=speculative; lease";
    steps
        .split("; ")
        .chain(["exit 0 a#1[2] by=original", "lease"])
        .for_each(|step| scenario.execute_step(step));
    assert_eq!(
        *scenario.running_assignments[0].inputs,
        [("STAGGER_OUTPUT_MAIN_BY".into(), "speculative".into())]
    );
    scenario.assert_transcript(
        "exit 0",
        expect![[r#"
        start a#1[0] a#1[1] a#1[2]
        start nothing
        start a#1[2]'
        start nothing
        start nothing
        start a#1/next
        a#1 succeeded
    "#]],
    );
}

#[test]
fn continues_original_attempt_when_speculative_attempt_fails() {
    create_straggler_scenario(true).assert_transcript("launch a; lease; exit 0; exit 0; wait 2s; lease; exit 1 a#1[2]'; wait 1h; lease; exit 0; lease", expect![[r#"
        start a#1[0] a#1[1] a#1[2]
        start a#1[2]'
        start nothing
        start a#1/next
        a#1 running
    "#]]);
}

#[test]
fn starts_no_speculative_attempt_for_non_idempotent_item() {
    create_straggler_scenario(false).assert_transcript(
        "launch a; lease; exit 0; exit 0; wait 1h; lease",
        expect![[r#"
        start a#1[0] a#1[1] a#1[2]
        start nothing
        a#1 running
    "#]],
    );
}
