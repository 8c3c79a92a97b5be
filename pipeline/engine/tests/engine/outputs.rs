use expect_test::expect;
use stagger_engine::{Engine, EngineCommand, ItemBatch};
use stagger_model::inputs::{InputsFile, InputsRequest};
use stagger_model::work::{AttemptReport, ExitStatus, WorkerId};
use stagger_model::{
    ItemSource, OverlapPolicy, TaskCommand, TaskItems, TaskOutput, TaskSpec, Timestamp, TokenId,
    format,
};

use crate::scenario::{EngineFixture, create_scenario, create_task, with_process};

const ITEM_COUNT: usize = 3_000;

fn format_item(index: usize) -> String {
    format!("{index:0200}")
}

fn create_large_output() -> TaskOutput {
    let lines = (0..ITEM_COUNT).map(|index| format!("file={}\n", format_item(index)));
    (String::from_iter(lines) + "rows=7").parse().unwrap()
}

fn create_dependent(name: &str, needs: &[u32]) -> TaskSpec {
    TaskSpec { needs: needs.into(), ..create_task(name) }
}

/// Reports the success of the oldest running attempt.
fn report_output(scenario: &mut EngineFixture, output: TaskOutput) {
    let id = scenario.running_assignments.remove(0).id;
    let report = AttemptReport::new(id, Timestamp::default(), ExitStatus::Code(0));
    let report = AttemptReport { output: Some(Ok(output)), ..report };
    let worker = WorkerId { name: "w".into(), boot: 1, token: TokenId::ROOT };
    scenario.engine.apply_command(EngineCommand::Report(worker, report.into()));
}

/// Returns a scenario in which `load` waits for its items.
fn start_large_fan_out() -> EngineFixture {
    let for_each = Some(ItemSource::Output { task: 0, key: "file".into() });
    let load = TaskSpec { for_each, ..create_dependent("load", &[0]) };
    let mut scenario = create_scenario(OverlapPolicy::Queue, [create_task("list"), load]);
    ["launch a", "lease"].into_iter().for_each(|step| scenario.execute_step(step));
    report_output(&mut scenario, create_large_output().summarize_output().unwrap());
    scenario
}

fn load_batches(engine: &Engine) -> Vec<ItemBatch> {
    let load = engine.find_item_load(None).unwrap();
    let read_blob = |_| Ok(create_large_output().to_string().into());
    let items = TaskOutput::load_items(load.outputs.iter(), &load.key, read_blob);
    load.into_batches(items)
}

fn apply_batch(engine: &mut Engine, batch: &ItemBatch) {
    engine.apply_command(EngineCommand::LoadItems(batch.clone().into()));
}

#[test]
fn loads_items_in_batches_across_failover() {
    let mut scenario = start_large_fan_out();
    let batches = load_batches(&scenario.engine);
    assert_eq!(batches.len(), 3);
    assert!(batches.iter().all(|batch| format::get_encoded_size(batch) <= 256 * 1024));
    [1, 0, 0, 2].into_iter().for_each(|index| apply_batch(&mut scenario.engine, &batches[index]));

    scenario.engine = format::decode_value(&format::encode_value(&scenario.engine)).unwrap();
    assert_eq!(load_batches(&scenario.engine), batches[1..]);
    batches.iter().for_each(|batch| apply_batch(&mut scenario.engine, batch));
    assert!(scenario.engine.find_item_load(None).is_none());

    scenario.execute_step("lease 2");
    let task = scenario.engine.list_task_rows(None).last().unwrap();
    assert_eq!(task.items, Some(ITEM_COUNT as u32));
    let assignment = &scenario.running_assignments[1];
    assert_eq!(assignment.item, Some(format_item(1)));
    assert_eq!(*assignment.inputs, [("STAGGER_OUTPUT_LIST_ROWS".into(), "7".into())]);
    let expected_file = InputsFile::Json(r#"{"list":{"rows":"7"}}"#.into());
    assert_eq!(assignment.inputs_file.as_deref(), Some(&expected_file));
}

#[test]
fn resumes_item_load_after_restore_and_verdict() {
    let mut scenario = start_large_fan_out();
    let batches = load_batches(&scenario.engine);
    apply_batch(&mut scenario.engine, &batches[0]);
    scenario.execute_step("restore");
    assert!(scenario.engine.find_item_load(None).is_none());

    scenario.execute_step("rerun a#1");
    let batches = load_batches(&scenario.engine);
    batches.iter().for_each(|batch| apply_batch(&mut scenario.engine, batch));
    let task = scenario.engine.list_task_rows(None).last().unwrap();
    assert_eq!(task.items, Some(ITEM_COUNT as u32));
}

#[test]
fn blocks_next_run_while_items_load() {
    start_large_fan_out().assert_transcript(
        "launch a; lease",
        expect![[r#"
        start a#1/list
        start nothing
        a#1 running: load: loading the items from the large output of task list
        a#2 queued: list: waiting for a@1970-01-01T00:00:01Z to end
    "#]],
    );
}

#[test]
fn discards_staged_items_of_cancelled_run() {
    let mut scenario = start_large_fan_out();
    let batches = load_batches(&scenario.engine);
    apply_batch(&mut scenario.engine, &batches[0]);
    scenario.execute_step("cancel a#1");
    batches.iter().for_each(|batch| apply_batch(&mut scenario.engine, batch));
    assert_eq!(*scenario.engine.get_memory_usage(), Default::default());
    assert!(format::get_encoded_size(&scenario.engine) < 1_000);
    scenario.assert_transcript(
        "lease",
        expect![[r#"
        start a#1/list
        a#1 cancelled: cancelled by ops
        start nothing
    "#]],
    );
}

#[test]
fn fails_task_whose_items_cannot_be_loaded() {
    let oversized_items = TaskItems::List(["x".repeat(128 * 1024 + 1).into()].into());
    let reasons = [Err("the blob is lost".into()), Ok(oversized_items)].map(|items| {
        let mut scenario = start_large_fan_out();
        let batches = scenario.engine.find_item_load(None).unwrap().into_batches(items);
        batches.iter().for_each(|batch| apply_batch(&mut scenario.engine, batch));
        let runs = scenario.engine.take_events().into_iter().filter_map(|event| match event {
            stagger_model::HistoryEvent::Run(run) => {
                Some(format!("{}: {}\n", run.state, run.reason?))
            }
            _ => None,
        });
        String::from_iter(runs)
    });
    expect![[r#"
        failed: load: cannot read the items in the output of task list: the blob is lost
        failed: load: cannot read the items in the output of task list: item 0 is 131073 bytes, which exceeds the limit of 131072 bytes: write its data to a file, and output the file path
    "#]].assert_eq(&reasons.concat());
}

#[test]
fn defers_large_inputs_only_for_tasks_that_can_read_them() {
    let list =
        TaskSpec { for_each: Some(ItemSource::Fixed(TaskItems::Count(3))), ..create_task("list") };
    let unlock = with_process(create_dependent("unlock", &[0]), |process| {
        process.run = TaskCommand::Script("echo unlocked".into())
    });
    let tasks = [
        list,
        unlock,
        TaskSpec { inputs: Some([].into()), ..create_dependent("isolated", &[0]) },
        create_dependent("unrelated", &[1]),
        TaskSpec { inputs: Some([0].into()), ..create_dependent("report", &[1]) },
    ];
    let mut scenario = create_scenario(OverlapPolicy::Queue, tasks);
    ["launch a", "lease"].into_iter().for_each(|step| scenario.execute_step(step));
    let outputs = [0, 1, 2].map(|item| format!("file={}", item.to_string().repeat(100_000)));
    outputs.iter().for_each(|text| report_output(&mut scenario, text.parse().unwrap()));
    scenario.execute_step("lease");
    let mut assignments = scenario.running_assignments.clone();
    ["exit 0 a#1/unlock", "exit 0 a#1/isolated", "lease"]
        .into_iter()
        .for_each(|step| scenario.execute_step(step));
    assignments.append(&mut scenario.running_assignments);
    assignments
        .retain(|assignment| assignment.inputs_file.is_some() || !assignment.inputs.is_empty());
    let [report] = &assignments[..] else { panic!("{} tasks have inputs", assignments.len()) };
    let Some(&InputsFile::Deferred { revision }) = report.inputs_file.as_deref() else { panic!() };

    let read_page = |revision, offset, team: &str| {
        let request = InputsRequest { run: report.id.key.run, task: 4, revision, offset };
        let page = scenario.engine.read_inputs_page(&request, team.parse().ok().as_ref(), 250_000);
        page.map(|page| {
            page.map(|page| Vec::from_iter(page.iter().map(|part| part.output.to_string())))
        })
    };
    for (offset, expected) in [(0, &outputs[..2]), (2, &outputs[2..]), (3, &[])] {
        assert!(read_page(revision, offset, "default") == Some(Some(expected.into())), "{offset}");
    }
    assert_eq!(
        (read_page(revision + 1, 0, "default"), read_page(revision, 0, "other")),
        (Some(None), None)
    );
}
