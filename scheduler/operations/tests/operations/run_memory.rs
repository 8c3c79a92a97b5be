//! Tests the memory limit of open runs. Large parameters make few tasks reach it, because each task has a copy.

use std::time::Duration;

use expect_test::expect;
use stagger_model::lookup::HistoryLookup;
use stagger_model::{AlertKind, ProblemKind, RunState, SkipReason, TaskState, format};
use stagger_operations::{BackfillRequest, RerunRequest, TriggerRequest, plan_trigger};
use stagger_state::{ChangeRequest, CommandError, ReplicatedState};

use crate::cluster::{
    ClusterFixture, assert_error, build_hourly_backfill_request, build_state_rerun_request,
};

const MIB: u64 = 1024 * 1024;

/// Creates hourly `jobs` whose runs are each estimated at just under `run_mib`. Their tasks form a fan-out from the task `first`.
fn create_cluster(jobs: &[&str], run_mib: u64) -> ClusterFixture {
    let tasks = (1..16 * run_mib).map(|index| format!(", t{index}: {{ needs: first }}"));
    let jobs = Vec::from_iter(jobs.iter().map(|job| format!("{job}: {{}}")));
    ClusterFixture::new(&format!(
        "{{ defaults: {{ schedule: '0 * * * *', run: work, notify: [{{ url: 'http://127.0.0.1:1/', on: backlog }}], params: {{ p: {} }}, tasks: {{ first: {{}}{} }} }}, jobs: {{ {} }} }}",
        "x".repeat(64_000),
        String::from_iter(tasks),
        jobs.join(", ")
    ))
}

fn count_open_runs(cluster: &ClusterFixture, job: &str) -> usize {
    cluster.get_state().engine.list_open_launches(&job.parse().unwrap()).count()
}

fn try_trigger(cluster: &mut ClusterFixture, job: &str) -> Result<(), CommandError> {
    let plan = plan_trigger(cluster.get_state(), &job.parse().unwrap(), &TriggerRequest::default());
    cluster.commit_effect(plan.unwrap().effect).map(drop)
}

fn cancel_open_runs(cluster: &mut ClusterFixture) {
    let runs = cluster.get_state().engine.list_open_runs();
    for launch in Vec::from_iter(runs.map(|(launch, ..)| launch.clone())) {
        cluster.commit_request(ChangeRequest::Cancel(launch)).unwrap();
    }
}

#[test]
fn leaves_memory_for_other_jobs_and_teams() {
    let mut cluster = create_cluster(&["a.x", "a.y", "b.x"], 32);
    // One job may use as much as remains free, which is half of 768 MiB.
    (0..12).for_each(|_| try_trigger(&mut cluster, "a.x").unwrap());
    expect!["the open runs of team a would exceed its share of the cluster's 768 MiB for open runs: wait for runs to finish, cancel queued runs, or request fewer runs"].assert_eq(&try_trigger(&mut cluster, "a.x").unwrap_err().to_string());
    let problems = cluster.get_state().list_team_problems();
    let [(ProblemKind::OpenRunLimitReached, problem)] = &problems[..] else {
        panic!("{problems:?}")
    };
    assert_eq!(problem.team, "a".parse().ok());

    cluster.advance_clock("01");
    assert_eq!(["a.x", "a.y", "b.x"].map(|job| count_open_runs(&cluster, job)), [12, 1, 1]);
    let skip_count = cluster
        .take_snapshot()
        .scan_skips(&"a.x".parse().unwrap(), SkipReason::MemoryLimit)
        .count();
    assert_eq!(skip_count, 1);
    cluster.advance_clock_to(cluster.now + Duration::from_mins(2));
    let notifications = cluster.get_state().notifications.undelivered.values();
    let alerts = notifications.flat_map(|notification| &notification.digest.groups);
    assert_eq!(Vec::from_iter(alerts.map(|group| group.alert.kind)), [AlertKind::Backlog]);

    cancel_open_runs(&mut cluster);
    assert_eq!(*cluster.get_state().engine.get_memory_usage(), Default::default());
    assert_eq!(cluster.get_state().list_team_problems(), []);
}

#[test]
fn opens_backfill_runs_as_memory_is_released() {
    let mut cluster = create_cluster(&["a.x"], 16);
    let request = BackfillRequest {
        from: "2026-12-01T00:00".into(),
        parallel: Some(1_000),
        ..build_hourly_backfill_request("00", "00")
    };
    cluster.start_backfill("a.x", &request);
    let team_bytes =
        cluster.get_state().engine.get_memory_usage().get_team_bytes(&"a".parse().unwrap());
    assert_eq!((count_open_runs(&cluster, "a.x"), team_bytes / MIB), (5, 79));

    cancel_open_runs(&mut cluster);
    let backfill = &cluster.get_state().backfills[&1];
    assert_eq!((backfill.cancelled_count, backfill.open_count), (5, 5));
    try_trigger(&mut cluster, "a.x").unwrap();
}

#[test]
fn rejects_rerun_above_third_of_memory() {
    let mut cluster = create_cluster(&["a.x"], 32);
    let request =
        RerunRequest { all: true, ..build_state_rerun_request(RunState::Cancelled.as_str()) };
    (0..8).for_each(|_| try_trigger(&mut cluster, "a.x").unwrap());
    cancel_open_runs(&mut cluster);
    let plan = cluster.plan_rerun(&request).unwrap();

    try_trigger(&mut cluster, "a.x").unwrap();
    assert_eq!(
        cluster.commit_effect(plan.effect),
        Err(CommandError::RunMemoryLimit("a".parse().unwrap()))
    );
    cancel_open_runs(&mut cluster);
    assert_error(
        cluster.plan_rerun(&request),
        expect![
            "Conflict: the open runs of team a would exceed its share of the cluster's 768 MiB for open runs: wait for runs to finish, cancel queued runs, or request fewer runs"
        ],
    );
}

#[test]
fn rejects_rerun_above_task_limit_before_reading_tasks() {
    let mut cluster = ClusterFixture::new("jobs: { a.x: { run: work } }");
    let tasks = Vec::from_iter((0..10_000).map(|index| format!("t{index}: work")));
    (0..21).for_each(|_| try_trigger(&mut cluster, "a.x").unwrap());
    cancel_open_runs(&mut cluster);
    cluster.apply_file(&format!("jobs: {{ a.x: {{ tasks: {{ {} }} }} }}", tasks.join(", ")));
    assert_error(
        cluster.plan_rerun(&build_state_rerun_request("cancelled")),
        expect![
            "InvalidInput: the selected runs have 210000 tasks, which exceeds the limit of 200000 tasks in a rerun: narrow --since or --date"
        ],
    );
}

#[test]
fn opens_wide_backfill_over_several_entries() {
    let tasks =
        String::from_iter((1..2_500).map(|index| format!(", t{index}: {{ needs: first }}")));
    let mut cluster = ClusterFixture::new(&format!(
        "jobs: {{ a.x: {{ schedule: '0 * * * *', run: work, tasks: {{ first: {{}}{tasks} }} }} }}"
    ));
    let request = BackfillRequest {
        from: "2026-12-01T00:00".into(),
        parallel: Some(3),
        ..build_hourly_backfill_request("00", "00")
    };
    let get_progress = |cluster: &ClusterFixture| {
        let state = cluster.get_state();
        let is_entry_due =
            state.get_time_to_next_timer(state.engine.get_entry_time()) == Some(Duration::ZERO);
        (count_open_runs(cluster, "a.x"), is_entry_due)
    };
    cluster.start_backfill("a.x", &request);
    assert_eq!(get_progress(&cluster), (2, true));
    cluster.advance_clock_to(cluster.now);
    assert_eq!(get_progress(&cluster), (3, false));
}

fn get_team_bytes(cluster: &ClusterFixture, team: &str) -> u64 {
    cluster.get_state().engine.get_memory_usage().get_team_bytes(&team.parse().unwrap())
}

#[test]
fn charges_outputs_items_and_one_copy_of_inputs_until_run_closes() {
    let readers = String::from_iter((0..50).map(|index| format!(", t{index}: {{ needs: list }}")));
    let mut cluster = ClusterFixture::new(&format!(
        "jobs: {{ a.x: {{ run: work, tasks: {{ list: {{}}, load: {{ needs: list, for_each: list.file, worker: {{ absent: label }} }}{readers} }} }} }}"
    ));
    let output = String::from_iter((0..1_000).map(|index| format!("file={index:0100}\n")));
    cluster.outputs.insert("list", output);
    try_trigger(&mut cluster, "a.x").unwrap();
    let initial_bytes = get_team_bytes(&cluster, "a");
    cluster.run_tasks(&[]);
    // The output has 106,000 bytes, the variable 101,000, the inputs file 103,000, and the items 132,000.
    assert_eq!((get_team_bytes(&cluster, "a") - initial_bytes) / 1_000, 442);

    let state = cluster.get_state();
    let decoded_state: ReplicatedState =
        format::decode_value(&format::encode_value(state)).unwrap();
    assert_eq!(decoded_state.engine.get_memory_usage(), state.engine.get_memory_usage());
    cancel_open_runs(&mut cluster);
    assert_eq!(*cluster.get_state().engine.get_memory_usage(), Default::default());
}

#[test]
fn fails_only_tasks_whose_data_exceeds_free_memory() {
    // The runs of the `f` teams wait for a worker with a label, and leave only a few MiB free.
    let tasks = String::from_iter((1..50).map(|index| format!(", t{index}: {{ needs: first }}")));
    let filler = format!(
        "{{ run: work, worker: {{ absent: label }}, max_backlog: 1000, params: {{ p: {} }}, tasks: {{ first: {{}}{tasks} }} }}",
        "x".repeat(64_000)
    );
    let fillers = Vec::from_iter((0..9).map(|index| format!("f{index}.x")));
    let pipeline = "{ run: work, overlap: allow, tasks: { list: {}, load: { needs: list, for_each: list.file }, wait: { worker: { absent: label } } } }";
    let mut cluster = ClusterFixture::new(&format!(
        "{{ x-f: &f {filler}, x-p: &p {pipeline}, jobs: {{ {}: *f, a.x: *p, b.x: *p }} }}",
        fillers.join(": *f, ")
    ));
    (0..20).for_each(|_| try_trigger(&mut cluster, "a.x").unwrap());
    try_trigger(&mut cluster, "b.x").unwrap();
    for job in &fillers {
        while try_trigger(&mut cluster, job).is_ok() {}
    }
    cluster.outputs.insert("list", format!("file={}", "x".repeat(250_000)));
    cluster.run_tasks(&[]);

    let tasks = cluster.get_state().engine.list_task_rows(None);
    let failed_tasks = Vec::from_iter(tasks.filter(|task| task.state == TaskState::Failed));
    assert!((8..=12).contains(&failed_tasks.len()), "{} tasks failed", failed_tasks.len());
    expect!["the outputs of the tasks in `needs` exceed the team's share of the memory for open runs: rerun the task when fewer runs are open, or write less data to STAGGER_OUTPUT"].assert_eq(failed_tasks[0].reason.as_ref().unwrap());
    assert!(failed_tasks.iter().all(|task| task.launch.job.as_str() == "a.x"));
    assert!(get_team_bytes(&cluster, "a") < 7 * MIB);
}
