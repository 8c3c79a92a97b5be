//! Tests backfills of selected tasks and of downstream jobs, and reruns with `team` and `params`.

use expect_test::expect;
use stagger_model::{RunParameters, TeamScope};
use stagger_operations::{BackfillRequest, BackfillResponse, RerunRequest, plan_backfill};
use stagger_state::{ChangeRequest, JobSelection};

use crate::cluster::{
    ClusterFixture, PIPELINE, assert_error, build_hourly_backfill_request,
    build_launch_rerun_request, format_scheduled_times,
};

const CHAIN: &str = "
jobs:
  a.raw: { schedule: '0 * * * *', run: work }
  a.sum: { schedule: '0 */3 * * *', run: work, after: a.raw }
  b.mail: { schedule: '0 */3 * * *', run: work, after: a.sum }";

fn create_cluster(job_file: &str, last_hour: u32) -> ClusterFixture {
    let mut cluster = ClusterFixture::new(job_file);
    cluster.outputs.insert("list", "file=x\nfile=y".into());
    (1..=last_hour).for_each(|hour| cluster.simulate_hour(&format!("{hour:02}"), &[]));
    cluster
}

fn build_downstream_request(from_hour: &str, to_hour: &str) -> BackfillRequest {
    BackfillRequest { downstream: true, ..build_hourly_backfill_request(from_hour, to_hour) }
}

fn build_task_request(task: &str, from_hour: &str, to_hour: &str) -> BackfillRequest {
    let tasks = [task.parse().unwrap()].into();
    BackfillRequest { tasks, ..build_hourly_backfill_request(from_hour, to_hour) }
}

fn format_downstream(response: &BackfillResponse) -> String {
    let jobs = (response.downstream.iter())
        .map(|backfill| format!("{} {}", backfill.job, format_scheduled_times(&backfill.times)));
    Vec::from_iter(jobs).join(", ")
}

#[test]
fn runs_downstream_jobs_after_the_new_results() {
    let mut cluster = create_cluster(CHAIN, 9);
    let response = cluster.start_backfill("a.raw", &build_downstream_request("02", "04"));
    assert_eq!(format_downstream(&response), "a.sum 03 06, b.mail 03 06");
    assert_eq!(
        cluster.run_tasks(&["raw@03"]),
        "a.raw@02.b1/main a.raw@03.b1/main a.raw@04.b1/main"
    );
    cluster.start_rerun(&build_launch_rerun_request("a.raw@03.b1"));
    assert_eq!(
        cluster.run_tasks(&[]),
        "a.raw@03.b1/main' a.sum@03.b2/main b.mail@03.b3/main a.sum@06.b2/main b.mail@06.b3/main"
    );
}

#[test]
fn includes_downstream_time_that_never_ran_and_names_other_teams() {
    let cluster = create_cluster(CHAIN, 0);
    let (job, scope) = ("a.raw".parse().unwrap(), TeamScope::Teams(["a".parse().unwrap()].into()));
    let (history, request) = (cluster.take_snapshot(), build_downstream_request("00", "00"));
    let response =
        plan_backfill(cluster.get_state(), &history, &job, &request, &scope).unwrap().response;
    assert_eq!(format_downstream(&response), "a.sum 00");
    assert_eq!(response.other_teams, ["b".parse().unwrap()].into());
    // The other two hours of the interval are outside the range, and have never run.
    assert_eq!(response.missing_upstreams[0].job, job);
}

#[test]
fn makes_scheduled_run_wait_for_pending_times_until_they_are_cancelled() {
    let mut cluster = create_cluster(CHAIN, 2);
    cluster.start_backfill("a.raw", &build_downstream_request("01", "02"));
    let pause = ChangeRequest::Pause(JobSelection::Jobs(vec!["a.raw".parse().unwrap()]));
    cluster.advance_clock("03");
    cluster.commit_request(pause).unwrap();
    assert_eq!(cluster.run_tasks(&[]), "a.raw@01.b1/main a.raw@03/main");
    cluster
        .commit_request(ChangeRequest::CancelBackfill { number: 1, keeps_open_runs: false })
        .unwrap();
    assert_eq!(cluster.run_tasks(&[]), "a.sum@03/main b.mail@03/main");
}

#[test]
fn cancels_downstream_backfills_with_the_first() {
    let mut cluster = create_cluster(CHAIN, 6);
    cluster.start_backfill("a.raw", &build_downstream_request("03", "04"));
    cluster
        .commit_request(ChangeRequest::CancelBackfill { number: 1, keeps_open_runs: true })
        .unwrap();
    assert_eq!(cluster.run_tasks(&[]), "a.raw@03.b1/main a.sum@03.b2/main b.mail@03.b3/main");
    let row = cluster.get_state().get_backfill_row(3).unwrap();
    assert_eq!((row.upstream_backfill, row.cancelled_count), (Some(1), 1));
}

#[test]
fn leaves_waiting_downstream_run_open_and_rejects_started_one() {
    let mut cluster = create_cluster(CHAIN, 2);
    cluster.simulate_hour("03", &["raw"]);
    let response = cluster.start_backfill("a.raw", &build_downstream_request("02", "03"));
    assert_eq!(format_downstream(&response), "");
    for _ in 0..2 {
        let assignment = cluster.lease_attempts().remove(0);
        assert_eq!(assignment.launch.job.as_str(), "a.raw");
        cluster.report_exit(&assignment, 0);
    }
    assert_error(
        cluster.plan_backfill("a.raw", &build_downstream_request("02", "03")),
        expect![
            "Conflict: cannot rerun: downstream run a.sum@03 has started and would keep stale input; wait for that run to finish or use `stagger cancel a.sum@03`, then rerun"
        ],
    );
}

#[test]
fn adds_later_runs_of_job_with_previous() {
    let mut cluster =
        create_cluster("jobs: { a: { schedule: '0 * * * *', run: work, after: previous } }", 4);
    let response = cluster.start_backfill("a", &build_downstream_request("02", "02"));
    assert_eq!(format_scheduled_times(&response.times), "02 03 04");
}

#[test]
fn limits_downstream_jobs() {
    let plan_backfill = |job_count: usize| {
        let jobs = (0..job_count)
            .map(|index| format!("\n  j{index}: {{ schedule: '0 * * * *', run: work, after: a }}"));
        let job_file = format!(
            "jobs:\n  a: {{ schedule: '0 * * * *', run: work }}{}",
            String::from_iter(jobs)
        );
        create_cluster(&job_file, 0).plan_backfill("a", &build_downstream_request("00", "00"))
    };
    assert_eq!(plan_backfill(400).unwrap().response.downstream.len(), 400);
    assert!(plan_backfill(401).unwrap_err().to_string().contains("limit of 400 downstream jobs"));
}

#[test]
fn runs_selected_task_with_outputs_of_earlier_launch() {
    let mut cluster = create_cluster(PIPELINE, 1);
    cluster.start_backfill("a", &build_task_request("load", "00", "01"));
    assert_eq!(
        cluster.run_tasks(&["01.b1/load[y]"]),
        "a@00.b1/list a@00.b1/load[x] a@00.b1/load[y] a@01.b1/load[x] a@01.b1/load[y]"
    );
    assert_eq!(
        cluster.format_tasks("a@00.b1"),
        "try 1: list=succeeded load=succeeded report=skipped"
    );
    cluster.start_rerun(&build_launch_rerun_request("a@01.b1"));
    assert_eq!(cluster.run_tasks(&[]), "a@01.b1/load[y]' a@01.b1/report");

    let request = BackfillRequest { missing: true, ..build_task_request("report", "00", "01") };
    cluster.start_backfill("a", &request);
    assert_eq!(cluster.run_tasks(&[]), "a@00.b2/report");
    assert_error(
        cluster.plan_backfill("a", &build_task_request("other", "00", "01")),
        expect!["Conflict: job a has no task `other`: set --task to a task that the job defines"],
    );
}

#[test]
fn runs_all_ancestors_of_selected_task_with_same_worker() {
    let cluster = create_cluster(&format!("{PIPELINE}\n    same_worker: true"), 1);
    let plan = cluster.plan_backfill("a", &build_task_request("load", "01", "01")).unwrap();
    assert_eq!(
        plan.response.tasks,
        ["list", "load"].map(|name| name.parse::<stagger_model::TaskName>().unwrap())
    );
}

#[test]
fn waits_for_rerun_of_time_before_upstream_job_was_applied() {
    let mut cluster = ClusterFixture::new(
        "jobs: { a: { schedule: '0 * * * *', run: work }, b: { schedule: '0 1-23/2 * * *', run: work, after: a } }",
    );
    cluster.start_backfill("a", &build_hourly_backfill_request("00", "00"));
    cluster.simulate_hour("01", &[]);
    cluster.start_rerun(&RerunRequest {
        all: true,
        downstream: true,
        ..build_launch_rerun_request("a@00.b1")
    });
    assert_eq!(cluster.run_tasks(&["a@"]), "a@00.b1/main'");
}

#[test]
fn reruns_range_of_team_with_other_parameter() {
    let job_file = CHAIN
        .replace("run: work }", "run: work, params: { rows: { type: integer, default: 1 } } }");
    let mut cluster = create_cluster(&job_file, 3);
    let (from, team) = ("2026-12-01".parse().ok(), "b".parse().ok());
    let request = RerunRequest { from, all: true, ..RerunRequest::default() };
    assert_eq!(cluster.start_rerun(&RerunRequest { team, ..request.clone() }), "b.mail@03(main)");
    cluster.run_tasks(&[]);

    let build_request = |value: &str| RerunRequest {
        job: "a.raw".parse().ok(),
        params: RunParameters::from([("rows".into(), value.into())]),
        downstream: true,
        ..request.clone()
    };
    let error = cluster.plan_rerun(&build_request("many")).unwrap_err();
    assert!(error.to_string().contains("pass --param rows=VALUE"), "{error}");
    cluster.start_rerun(&build_request("7"));
    let runs = cluster.get_state().engine.list_run_rows(None);
    let values =
        Vec::from_iter(runs.map(|run| run.params.get("rows").cloned().unwrap_or_default()));
    assert_eq!(values, ["7", "7", "7", "", ""]);
}
