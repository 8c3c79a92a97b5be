//! Tests how reruns and backfills change a job's last success, the audit log and lists of runs.

use stagger_model::{HistoryEvent, JobName, RunRow, RunState, Timestamp};
use stagger_operations::{RerunRequest, plan_cancel_backfills, remove_replaced_tries};
use stagger_state::ChangeRequest;

use crate::cluster::{
    ClusterFixture, HOURLY_JOB, build_hourly_backfill_request, build_launch_rerun_request,
    parse_launch,
};

/// Creates a cluster in which the runs of job `a` at each of `hours` have failed.
fn create_cluster(hours: &[&str]) -> ClusterFixture {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    hours.iter().for_each(|hour| cluster.simulate_hour(hour, &["a"]));
    cluster
}

fn run_backfill(cluster: &mut ClusterFixture, hour: &str) {
    cluster.start_backfill("a", &build_hourly_backfill_request(hour, hour));
    assert_ne!(cluster.run_tasks(&[]), "");
}

fn run_rerun(cluster: &mut ClusterFixture, launch: &str, failing_labels: &[&str]) {
    cluster.start_rerun(&build_launch_rerun_request(launch));
    assert_ne!(cluster.run_tasks(failing_labels), "");
}

fn get_last_success(cluster: &ClusterFixture) -> Option<Timestamp> {
    cluster.get_state().job_health[&"a".parse::<JobName>().unwrap()].succeeded_at
}

#[test]
fn counts_backfill_as_last_success_only_for_latest_time() {
    let mut cluster = create_cluster(&[]);
    run_backfill(&mut cluster, "00");
    assert_eq!(get_last_success(&cluster), None);
    ["01", "02"].iter().for_each(|hour| cluster.simulate_hour(hour, &["a"]));
    run_backfill(&mut cluster, "01");
    assert_eq!(get_last_success(&cluster), None);
    run_backfill(&mut cluster, "02");
    assert!(get_last_success(&cluster).is_some());
}

#[test]
fn counts_rerun_as_last_success_only_for_latest_time() {
    let mut cluster = create_cluster(&["01", "02"]);
    run_rerun(&mut cluster, "a@01", &[]);
    assert_eq!(get_last_success(&cluster), None);
    run_rerun(&mut cluster, "a@02", &[]);
    assert!(get_last_success(&cluster).is_some());
}

#[test]
fn distinguishes_marked_run_from_rerun_in_audit_log() {
    let mut cluster = create_cluster(&["01", "02"]);
    cluster
        .start_rerun(&RerunRequest { mark_succeeded: true, ..build_launch_rerun_request("a@01") });
    cluster.start_rerun(&build_launch_rerun_request("a@02"));
    let details = cluster.history.iter_events().filter_map(|event| match event {
        HistoryEvent::Audit(row) if row.target.contains('@') => {
            Some((row.action.as_str(), row.detail.as_deref()))
        }
        _ => None,
    });
    assert_eq!(Vec::from_iter(details), [("mark", Some("marked as succeeded")), ("rerun", None)]);
}

#[test]
fn removes_failed_tries_that_rerun_or_backfill_replaced() {
    let mut cluster = create_cluster(&["01", "02", "03", "04", "05"]);
    run_rerun(&mut cluster, "a@01", &[]);
    run_rerun(&mut cluster, "a@02", &["a"]);
    run_backfill(&mut cluster, "03");
    cluster.start_rerun(&build_launch_rerun_request("a@04"));
    let failed_runs = cluster.history.iter_events().filter_map(|event| match event {
        HistoryEvent::Run(run) if run.state == RunState::Failed => Some(RunRow::clone(run)),
        _ => None,
    });
    let mut runs = Vec::from_iter(failed_runs);
    assert_eq!(runs.len(), 6);
    remove_replaced_tries(&cluster.take_snapshot(), &mut runs).unwrap();
    assert_eq!(
        Vec::from_iter(runs.into_iter().map(|run| (run.launch, run.try_number))),
        [(parse_launch("a@05"), 1), (parse_launch("a@02"), 2)]
    );
}

#[test]
fn retains_failed_try_after_cancelled_rerun_or_backfill() {
    let mut cluster = create_cluster(&["01", "02", "03"]);
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    cluster.commit_request(ChangeRequest::Cancel(parse_launch("a@01"))).unwrap();
    cluster.start_backfill("a", &build_hourly_backfill_request("02", "02"));
    let request = plan_cancel_backfills(cluster.get_state(), &"a".parse().unwrap()).unwrap();
    cluster.commit_request(request).unwrap();
    for (state, expected_count) in [(RunState::Failed, 3), (RunState::Cancelled, 2)] {
        let rows = cluster.history.iter_events().filter_map(|event| match event {
            HistoryEvent::Run(run) if run.state == state => Some(RunRow::clone(run)),
            _ => None,
        });
        let mut runs = Vec::from_iter(rows);
        remove_replaced_tries(&cluster.take_snapshot(), &mut runs).unwrap();
        assert_eq!(runs.len(), expected_count, "{state}");
    }
}
