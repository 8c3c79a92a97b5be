//! Tests which tasks and items of a run are rerun, and what the new try retains.

use std::assert_matches;
use std::collections::BTreeSet;
use std::sync::Arc;

use expect_test::expect;
use stagger_engine::{PriorityClass, RerunSpec};
use stagger_model::lookup::{HistoryLookup, LaunchFilter};
use stagger_model::{JobSpec, RunParameters};
use stagger_operations::{PlanEffect, RerunRequest, TriggerRequest};
use stagger_state::{ChangeRequest, CommandError};
use stagger_timetable::{DefinitionSource, TimetableEdit};

use crate::cluster::{
    ClusterFixture, HOURLY_JOB, PIPELINE, assert_error, build_hourly_backfill_request,
    build_launch_rerun_request, build_state_rerun_request, parse_hour,
};

fn create_cluster(failing_labels: &[&str]) -> ClusterFixture {
    let mut cluster = ClusterFixture::new(PIPELINE);
    cluster.outputs.insert("list", "file=x\nfile=y\nfile=z".into());
    cluster.simulate_hour("01", failing_labels);
    cluster
}

fn build_task_rerun_request(task: &str) -> RerunRequest {
    RerunRequest { task: task.parse().ok(), ..build_launch_rerun_request("a@01") }
}

fn list_rerun_specs(cluster: &ClusterFixture, request: &RerunRequest) -> Vec<RerunSpec> {
    let PlanEffect::Request(request, _) = cluster.plan_rerun(request).unwrap().effect else {
        panic!()
    };
    let ChangeRequest::Rerun(batch) = *request else { panic!() };
    batch.reruns
}

#[test]
fn reruns_only_unfinished_items_in_each_try() {
    let mut cluster = create_cluster(&["[x]", "[z]"]);
    assert_eq!(cluster.start_rerun(&build_launch_rerun_request("a@01")), "a@01(load report)");
    assert_eq!(cluster.run_tasks(&["[z]"]), "a@01/load[x]' a@01/load[z]'");
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(cluster.run_tasks(&[]), "a@01/load[z]'' a@01/report");
}

#[test]
fn matches_items_by_value_after_list_changes() {
    let create_job =
        |items| format!("jobs: {{ a: {{ schedule: '0 * * * *', run: work, for_each: {items} }} }}");
    let mut cluster = ClusterFixture::new(&create_job("[x, y]"));
    cluster.simulate_hour("01", &["[y]"]);
    cluster.apply_file(&create_job("[w, y, x]"));
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(cluster.run_tasks(&[]), "a@01/main[w] a@01/main[y]'");
}

#[test]
fn numbers_attempts_by_item_and_gives_new_item_an_unused_index() {
    let mut cluster = create_cluster(&["[y]"]);
    cluster.outputs.insert("list", "file=w\nfile=x\nfile=y".into());
    cluster.start_rerun(&build_task_rerun_request("list"));
    cluster.run_tasks(&[]);
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(cluster.run_tasks(&[]), "a@01/load[w] a@01/load[y]' a@01/report");

    cluster.outputs.insert("list", "file=z\nfile=v\nfile=y\nfile=w".into());
    cluster.start_rerun(&RerunRequest { all: true, ..build_launch_rerun_request("a@01") });
    assert_eq!(
        cluster.run_tasks(&[]),
        "a@01/list'' a@01/load[z]' a@01/load[v] a@01/load[y]'' a@01/load[w]' a@01/report'"
    );

    let history = cluster.take_snapshot();
    let attempts = history.scan_attempts(LaunchFilter::Team(None));
    let items = BTreeSet::from_iter(attempts.filter_map(|attempt| attempt.unwrap().item));
    let items = Vec::from_iter(items.iter().map(|(index, value)| format!("{index}={value}")));
    assert_eq!(items, ["0=x", "1=y", "2=z", "3=w", "4=v"]);
}

#[test]
fn discards_earlier_items_after_full_rerun() {
    let mut cluster = create_cluster(&[]);
    let request = RerunRequest { all: true, ..build_launch_rerun_request("a@01") };
    assert_eq!(cluster.start_rerun(&request), "a@01(list load report)");
    cluster.run_tasks(&["[y]"]);
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(cluster.run_tasks(&[]), "a@01/load[y]'' a@01/report'");
}

#[test]
fn reruns_descendants_of_named_task_only_with_downstream() {
    let mut cluster = create_cluster(&[]);
    assert_eq!(cluster.start_rerun(&build_task_rerun_request("load")), "a@01(load)");
    assert_eq!(cluster.run_tasks(&[]), "a@01/load[x]' a@01/load[y]' a@01/load[z]'");
    let request = RerunRequest { downstream: true, ..build_task_rerun_request("load") };
    assert_eq!(cluster.start_rerun(&request), "a@01(load report)");
}

#[test]
fn runs_task_added_since_previous_try() {
    let mut cluster = create_cluster(&[]);
    cluster.apply_file(&format!("{PIPELINE}\n      notify: {{ run: work, needs: report }}"));
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    assert_eq!(cluster.run_tasks(&[]), "a@01/notify");
}

#[test]
fn marks_run_as_succeeded_without_running_tasks() {
    let mut cluster = create_cluster(&["list"]);
    let request = RerunRequest { mark_succeeded: true, ..build_launch_rerun_request("a@01") };
    assert_eq!(cluster.start_rerun(&request), "a@01()");
    assert_eq!(cluster.run_tasks(&[]), "");
    assert_error(
        cluster.plan_rerun(&build_launch_rerun_request("a@01")),
        expect!["Conflict: a@01 has no failed task: pass --all, or --task"],
    );
}

#[test]
fn rejects_unknown_task_and_unmet_dependency() {
    let cluster = create_cluster(&["[y]"]);
    assert_error(
        cluster.plan_rerun(&build_task_rerun_request("other")),
        expect!["Conflict: job a has no task `other`: set --task to a task that the job defines"],
    );
    assert_error(
        cluster.plan_rerun(&build_task_rerun_request("report")),
        expect![
            "Conflict: task report depends on load, which has not succeeded in a@01: rerun without --task"
        ],
    );
}

#[test]
fn retains_only_params_that_are_still_declared() {
    let mut cluster =
        ClusterFixture::new("jobs: { a: { run: work, params: { first: x, second: x } } }");
    let params =
        RunParameters::from_iter([("first".into(), "y".into()), ("second".into(), "y".into())]);
    cluster.trigger_job("a", &TriggerRequest { params });
    cluster.run_tasks(&["a@"]);
    cluster.apply_file("jobs: { a: { run: work, params: { first: x } } }");
    assert_eq!(
        list_rerun_specs(&cluster, &build_state_rerun_request("failed"))[0]
            .new_run
            .arguments
            .params,
        RunParameters::from_iter([("first".into(), "y".into())])
    );
    assert!(
        cluster
            .start_rerun(&build_state_rerun_request("failed"))
            .contains("the parameter `second` of a@")
    );
}

#[test]
fn retains_interval_after_schedule_changes() {
    let mut cluster = create_cluster(&["list"]);
    cluster.apply_file(&PIPELINE.replace("0 * * * *", "*/5 * * * *"));
    let reruns = list_rerun_specs(&cluster, &build_launch_rerun_request("a@01"));
    assert_eq!(reruns[0].new_run.window.interval.start, parse_hour("00"));
}

#[test]
fn lowers_priority_of_bulk_reruns_and_backfills() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    cluster.start_backfill("a", &build_hourly_backfill_request("00", "00"));
    cluster.simulate_hour("01", &["a@"]);
    let list_classes = |request| {
        let reruns = list_rerun_specs(&cluster, &request).into_iter();
        Vec::from_iter(reruns.map(|rerun| rerun.new_run.priority_class))
    };
    assert_eq!(list_classes(build_launch_rerun_request("a@01")), [PriorityClass::Current]);
    assert_eq!(
        list_classes(build_state_rerun_request("failed")),
        [PriorityClass::Backfill, PriorityClass::Catchup]
    );
}

#[test]
fn fails_if_window_cannot_be_computed() {
    let mut cluster = create_cluster(&["list"]);
    let (name, timetable) = ("a".parse().unwrap(), &mut cluster.replica.state.timetable);
    let mut spec = JobSpec::clone(&timetable.get_job(&name).unwrap().spec);
    spec.timing.timezone = Some("Unknown/Zone".into());
    let (spec, origin) = (Arc::new(spec), DefinitionSource::Applied);
    timetable.apply_edit(cluster.now, TimetableEdit::Put { name, spec, origin, paused: false });
    assert_error(
        cluster.plan_rerun(&build_launch_rerun_request("a@01")),
        expect![
            "Internal: cannot evaluate the schedule of job a: `Unknown/Zone` is not a time zone: use an IANA name, such as Europe/Berlin; check the time zone database of the server"
        ],
    );
}

#[test]
fn rejects_outputs_larger_than_one_entry() {
    let mut cluster = ClusterFixture::new(
        "jobs: { a: { tasks: { first: { run: work }, second: { run: work, needs: first } } } }",
    );
    let lines = (0..250).map(|index| format!("key{index}={}\n", "x".repeat(1_000)));
    cluster.outputs.insert("first", lines.collect());
    for _ in 0..35 {
        cluster.trigger_job("a", &TriggerRequest::default());
        cluster.run_tasks(&["second"]);
    }
    assert_error(
        cluster.plan_rerun(&build_state_rerun_request("failed")).map(drop),
        expect![
            "InvalidInput: the rerun is 8819072 bytes including retained task outputs, which exceeds the log entry limit of 8388608 bytes: select fewer runs with --since or --date"
        ],
    );
}

#[test]
fn has_no_effect_in_dry_run() {
    let request = RerunRequest { dry_run: true, ..build_launch_rerun_request("a@01") };
    let plan = create_cluster(&["list"]).plan_rerun(&request).unwrap();
    assert_matches!(plan.effect, PlanEffect::None);
    assert_eq!(plan.response.runs.len(), 1);
}

#[test]
fn conflicts_with_rerun_that_finished_since_planning() {
    let mut cluster = create_cluster(&["list"]);
    let plan = cluster.plan_rerun(&build_launch_rerun_request("a@01")).unwrap();
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    cluster.run_tasks(&[]);
    assert_eq!(cluster.commit_effect(plan.effect), Err(CommandError::Conflict));
}

#[test]
fn conflicts_only_with_edits_of_same_job() {
    let mut cluster = create_cluster(&["list"]);
    let outdated_plan = cluster.plan_rerun(&build_launch_rerun_request("a@01")).unwrap();
    cluster.apply_file(HOURLY_JOB);
    let plan = cluster.plan_rerun(&build_launch_rerun_request("a@01")).unwrap();
    cluster.apply_file("jobs: { b: { run: work } }");
    assert_eq!(cluster.commit_effect(outdated_plan.effect), Err(CommandError::Conflict));
    assert_matches!(cluster.commit_effect(plan.effect), Ok(_));
}
