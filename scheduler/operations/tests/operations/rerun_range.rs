//! Tests reruns of several tasks in several runs, and their previews.

use std::collections::BTreeSet;
use std::time::Duration;

use expect_test::expect;
use stagger_model::lookup::{HistoryLookup, LaunchFilter};
use stagger_model::{HistoryEvent, TaskName, TaskRow, TeamScope};
use stagger_operations::{
    RerunPreview, RerunRequest, collect_latest_runs, collect_task_results, preview_rerun,
};

use crate::cluster::{
    ClusterFixture, PIPELINE, assert_error, build_hourly_backfill_request,
    build_launch_rerun_request, format_rerun, parse_hour, parse_launch,
};

/// Run 01 succeeds, an item of `load` fails in run 02, and `list` fails in run 03.
fn create_cluster() -> ClusterFixture {
    let mut cluster = ClusterFixture::new(PIPELINE);
    cluster.outputs.insert("list", "file=x\nfile=y".into());
    for hour in ["01", "02", "03"] {
        cluster.simulate_hour(hour, &["02/load[y]", "03/list"]);
    }
    cluster
}

fn parse_tasks(tasks: &str) -> Option<BTreeSet<TaskName>> {
    Some(tasks.split_whitespace().map(|task| task.parse().unwrap()).collect())
}

/// `launches` and `tasks` are space-separated lists.
fn build_request(launches: &str, tasks: &str) -> RerunRequest {
    RerunRequest {
        job: "a".parse().ok(),
        launches: Some(launches.split_whitespace().map(parse_launch).collect()),
        tasks: parse_tasks(tasks),
        ..RerunRequest::default()
    }
}

fn create_preview(cluster: &ClusterFixture, request: &RerunRequest) -> RerunPreview {
    preview_rerun(cluster.get_state(), &cluster.take_snapshot(), request, &TeamScope::All).unwrap()
}

#[test]
fn reruns_only_selected_tasks_of_selected_runs() {
    let mut cluster = create_cluster();
    assert_eq!(
        cluster.start_rerun(&build_request("a@01 a@03", "list load")),
        "a@01(list load), a@03(list load)"
    );
    let attempts = cluster.run_tasks(&[]);
    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(attempts.split(' '))).join(" "),
        "a@01/list' a@01/load[x]' a@01/load[y]' a@03/list' a@03/load[x] a@03/load[y]"
    );
}

#[test]
fn excludes_run_whose_unselected_dependency_failed() {
    let mut cluster = create_cluster();
    expect!["a@01(load report), a@02(load report), task load depends on list, which has not succeeded in a@03: rerun without --task"]
        .assert_eq(&cluster.start_rerun(&build_request("a@01 a@02 a@03", "load report")));
}

#[test]
fn adds_descendants_that_satisfy_selected_task() {
    let mut cluster = create_cluster();
    let request = build_request("a@03", "list report");
    assert_error(
        cluster.plan_rerun(&request),
        expect![
            "Conflict: task report depends on load, which has not succeeded in a@03: rerun without --task"
        ],
    );
    assert_eq!(
        cluster.start_rerun(&RerunRequest { descendants: true, ..request }),
        "a@03(list load report)"
    );
}

#[test]
fn does_not_follow_other_jobs_for_descendants() {
    let mut cluster = ClusterFixture::new(&format!(
        "{PIPELINE}\n  b: {{ schedule: '0 * * * *', run: work, after: a }}"
    ));
    cluster.outputs.insert("list", "file=x".into());
    cluster.simulate_hour("01", &[]);
    let format_preview = |request| format_rerun(&create_preview(&cluster, &request).into());
    let request = build_request("a@01", "load");
    assert_eq!(
        format_preview(RerunRequest { descendants: true, ..request.clone() }),
        "a@01(load report)"
    );
    assert_eq!(
        format_preview(RerunRequest { downstream: true, ..request }),
        "a@01(load report), b@01(main)"
    );
}

#[test]
fn skips_succeeded_tasks_and_items() {
    let mut cluster = create_cluster();
    let request = RerunRequest { skip_succeeded: true, ..build_request("a@01 a@02", "list load") };
    assert_eq!(create_preview(&cluster, &request).runs[0].retained_item_count, 1);
    assert_eq!(
        cluster.start_rerun(&request),
        "a@02(load), no selected task of a@01 has failed: omit --skip-succeeded"
    );
    assert_eq!(cluster.run_tasks(&[]), "a@02/load[y]'");
}

#[test]
fn reruns_all_items_of_resumed_task_whose_dependency_is_rerun() {
    let mut cluster = create_cluster();
    cluster.start_rerun(&build_request("a@02", "list"));
    cluster.run_tasks(&["list"]);
    cluster
        .start_rerun(&RerunRequest { skip_succeeded: true, ..build_request("a@02", "list load") });
    assert_eq!(cluster.run_tasks(&[]), "a@02/list'' a@02/load[x]' a@02/load[y]'");
}

#[test]
fn excludes_selected_launch_that_backfill_has_replaced() {
    let mut cluster = create_cluster();
    cluster.start_backfill("a", &build_hourly_backfill_request("02", "02"));
    cluster.run_tasks(&[]);
    expect!["a@01(list), a@02 does not match the filters, or a backfill has replaced it: list runs with `stagger runs`"]
        .assert_eq(&cluster.start_rerun(&build_request("a@01 a@02", "list")));
    let request = RerunRequest {
        tasks: parse_tasks("load"),
        skip_succeeded: true,
        ..build_launch_rerun_request("a@02")
    };
    assert_error(
        cluster.plan_rerun(&request),
        expect![
            "Conflict: the scheduled time of a@02 has since succeeded as a@02.b1: pass --all or --task to rerun a@02"
        ],
    );
}

#[test]
fn reruns_nothing_for_empty_selection() {
    let cluster = create_cluster();
    assert!(cluster.plan_rerun(&build_request("a@02", "")).is_err());
    assert!(cluster.plan_rerun(&build_request("", "list")).is_err());
}

#[test]
fn selects_inclusive_range_of_data_dates() {
    let mut cluster = ClusterFixture::new("jobs: { a: { schedule: '0 0 * * *', run: work } }");
    for day in 1..=4 {
        cluster.advance_clock_to(parse_hour("00") + Duration::from_hours(24 * day));
        cluster.run_tasks(&["a@"]);
    }
    let build_range_request = |from: &str, to: &str| {
        let [from, to] = [from, to].map(|day| format!("2027-01-{day}").parse().ok());
        RerunRequest { job: "a".parse().ok(), from, to, ..RerunRequest::default() }
    };
    let list_days = |from, to| {
        let runs = create_preview(&cluster, &build_range_request(from, to)).runs;
        Vec::from_iter(runs.iter().map(|run| run.date.day()))
    };
    assert_eq!(list_days("02", "03"), [2, 3]);
    assert_eq!(list_days("03", ""), [3, 4]);
    assert_eq!(list_days("", "01"), [1]);
    assert_error(
        cluster.plan_rerun(&build_range_request("03", "02")),
        expect![
            "InvalidInput: invalid range: `to` (2027-01-02) is before `from` (2027-01-03): swap `from` and `to`"
        ],
    );
}

#[test]
fn commits_only_plan_that_matches_preview() {
    let request = RerunRequest {
        job: "a".parse().ok(),
        from: "2027-01-01".parse().ok(),
        ..RerunRequest::default()
    };
    let changes: [fn(&mut ClusterFixture); _] = [
        |cluster| cluster.simulate_hour("04", &["list"]),
        |cluster| drop(cluster.apply_file(&format!("{PIPELINE}\n      notify: {{ run: work }}"))),
        |cluster| {
            cluster.start_rerun(&build_launch_rerun_request("a@03"));
            cluster.run_tasks(&["list"]);
        },
    ];
    for apply_change in changes {
        let mut cluster = create_cluster();
        let confirm_preview = |cluster: &ClusterFixture| RerunRequest {
            expected_digest: Some(create_preview(cluster, &request).digest),
            ..request.clone()
        };
        let outdated_request = confirm_preview(&cluster);
        apply_change(&mut cluster);
        assert_error(
            cluster.plan_rerun(&outdated_request),
            expect![
                "Conflict: nothing was rerun, because the runs have changed since the preview: request a new preview, and pass its `digest` as `expected_digest`"
            ],
        );
        let expected = format_rerun(&create_preview(&cluster, &request).into());
        assert_eq!(cluster.start_rerun(&confirm_preview(&cluster)), expected);
    }
}

#[test]
fn changes_digest_only_with_work_that_is_rerun() {
    let mut cluster = create_cluster();
    let request = build_request("a@02", "load");
    let digest = create_preview(&cluster, &request).digest;
    cluster.simulate_hour("04", &["list"]);
    assert_eq!(create_preview(&cluster, &request).digest, digest);
    assert_ne!(
        create_preview(&cluster, &RerunRequest { skip_succeeded: true, ..request }).digest,
        digest
    );
}

/// Returns the results of the tasks of the first `run_count` runs, in order of task and launch.
fn collect_results(cluster: &ClusterFixture, run_count: usize) -> Vec<TaskRow> {
    let runs =
        collect_latest_runs(cluster.take_snapshot().scan_runs(LaunchFilter::Team(None).into()))
            .unwrap();
    let latest_tries =
        runs[..run_count].iter().map(|run| (&run.record.launch, run.record.try_number)).collect();
    let rows = cluster.history.iter_events().filter_map(|event| match event {
        HistoryEvent::Task(row) => Some((**row).clone()),
        _ => None,
    });
    collect_task_results(rows.collect(), &latest_tries).into_values().collect()
}

#[test]
fn distinguishes_retained_failure_from_failure_before_first_attempt() {
    let mut cluster = create_cluster();
    let describe_load_result = |cluster: &ClusterFixture| {
        let mut results = collect_results(cluster, 2).into_iter();
        let row = results.rfind(|row| row.task.as_str() == "load").unwrap();
        format!("{} in try {}: {}", row.state, row.try_number, row.reason.unwrap())
    };
    let first_result = describe_load_result(&cluster);
    // These keys collide, so `load` cannot start again.
    cluster.outputs.insert("list", "file=x\nfile=y\nkey=1\nKEY=2".into());
    cluster.start_rerun(&build_request("a@02", "list"));
    cluster.run_tasks(&[]);
    assert_eq!(describe_load_result(&cluster), first_result);

    cluster.start_rerun(&build_launch_rerun_request("a@02"));
    assert_eq!(cluster.run_tasks(&[]), "");
    let result = describe_load_result(&cluster);
    assert!(result.starts_with("failed in try 3: output key"), "{result}");
}

#[test]
fn attributes_retained_result_to_try_that_produced_it() {
    let mut cluster = create_cluster();
    for (launch, task) in [("a@01", "report"), ("a@02", "load"), ("a@02", "list")] {
        cluster.start_rerun(&build_request(launch, task));
        cluster.run_tasks(&[]);
        cluster.apply_file(&PIPELINE.replace("report", "publish"));
    }
    let results = collect_results(&cluster, 2).into_iter();
    let lines = results.map(|row| {
        format!(
            "{} {}: {} in try {}, {:?} items\n",
            row.launch, row.task, row.state, row.try_number, row.items
        )
    });
    expect![[r#"
        a@2027-01-01T01:00:00Z list: succeeded in try 1, None items
        a@2027-01-01T02:00:00Z list: succeeded in try 3, None items
        a@2027-01-01T01:00:00Z load: succeeded in try 1, Some(2) items
        a@2027-01-01T02:00:00Z load: succeeded in try 2, Some(2) items
        a@2027-01-01T02:00:00Z publish: skipped in try 2, None items
        a@2027-01-01T01:00:00Z report: succeeded in try 2, None items
    "#]]
    .assert_eq(&String::from_iter(lines));
}
