use expect_test::expect;
use stagger_model::{PoolState, RunParameters, WorkerLabels};
use stagger_operations::{
    ResumePreview, TriggerPreview, TriggerRequest, build_trigger, plan_trigger, preview_resume,
    preview_trigger,
};
use stagger_state::{ChangeRequest, CommandError, JobSelection};

use crate::cluster::{
    ClusterFixture, HOURLY_JOB, assert_error, build_hourly_backfill_request, create_worker,
    parse_hour,
};

/// Previews with one worker, which has no labels.
fn preview_job(cluster: &ClusterFixture, job: &str) -> Result<TriggerPreview, CommandError> {
    let trigger = build_trigger(&job.parse().unwrap(), &TriggerRequest::default()).unwrap();
    let workers = [create_worker(WorkerLabels::default()).capacity];
    preview_trigger(cluster.get_state(), trigger, &workers, cluster.now)
}

#[test]
fn previews_date_pools_and_delays() {
    let mut cluster = ClusterFixture::new(
        "pools: { db: 2, unused: 1 }
jobs:
  daily: { schedule: '@daily', tasks: { a: { run: work, pool: db }, b: { run: work, needs: a } } }
  labelled: { run: work, worker: { gpu: 'yes' }, overlap: queue }
  publish: { schedule: '@daily' }",
    );
    let preview = preview_job(&cluster, "daily").unwrap();
    assert_eq!((preview.date, preview.task_count), ("2027-01-01".parse().ok(), 2));
    assert_eq!((preview.delays.len(), preview.cancelled_runs), (0, 0));
    assert_eq!(preview_job(&cluster, "publish").unwrap().date, None);
    let delays = preview_job(&cluster, "labelled").unwrap().delays;
    assert!(delays.concat().ends_with("no matching worker is connected"), "{delays:?}");
    let launch = cluster.trigger_job("labelled", &TriggerRequest::default());
    let overlap_delays = preview_job(&cluster, "labelled").unwrap().delays;
    assert!(overlap_delays[0].contains(&launch.to_string()), "{overlap_delays:?}");
    assert_eq!(overlap_delays[1..], delays);

    cluster.commit_request(ChangeRequest::PausePool("db".parse().unwrap(), true)).unwrap();
    let TriggerPreview { pools, delays, .. } = preview_job(&cluster, "daily").unwrap();
    let pool_states = Vec::from_iter(pools.iter().map(|pool| (pool.pool.as_str(), pool.state)));
    assert_eq!(pool_states, [("db", PoolState::Paused)]);
    assert!(delays.concat().contains("paused"), "{delays:?}");
}

#[test]
fn previews_each_overlap_policy() {
    let preview_overlap = |policy: &str| {
        let mut cluster =
            ClusterFixture::new(&format!("jobs: {{ a: {{ run: work, overlap: {policy} }} }}"));
        let launch = cluster.trigger_job("a", &TriggerRequest::default()).to_string();
        cluster.lease_attempts();
        let preview = preview_job(&cluster, "a")?;
        Ok((preview.delays.concat().contains(&launch), preview.cancelled_runs))
    };
    assert_eq!(preview_overlap("allow"), Ok((false, 0)));
    assert_eq!(preview_overlap("queue"), Ok((true, 0)));
    assert_eq!(preview_overlap("replace"), Ok((true, 1)));
    assert_eq!(preview_overlap("skip"), Err(CommandError::StillRunning("a".parse().unwrap())));
}

#[test]
fn previews_first_launch_after_pause_and_paused_backfill() {
    let (mut cluster, job) = (ClusterFixture::new(HOURLY_JOB), "a".parse().unwrap());
    ["01", "02", "03"].into_iter().for_each(|hour| cluster.simulate_hour(hour, &[]));
    let mut request = build_hourly_backfill_request("01", "03");
    request.parallel = Some(1);
    cluster.start_backfill("a", &request);
    let selection = JobSelection::Jobs(vec!["a".parse().unwrap()]);
    cluster.commit_request(ChangeRequest::Pause(selection)).unwrap();
    assert_eq!(
        preview_resume(cluster.get_state(), &job, parse_hour("09")),
        Ok(ResumePreview { next_at: Some(parse_hour("10")), backfill_times: 2 })
    );
}

#[test]
fn reports_whether_launch_has_run() {
    let mut cluster =
        ClusterFixture::new("jobs: { a: { run: work }, b: { schedule: '0 * * * *' } }");
    for (job, has_run) in [("a", true), ("b", false)] {
        let job = job.parse().unwrap();
        let plan = plan_trigger(cluster.get_state(), &job, &TriggerRequest::default());
        assert_eq!(cluster.commit_plan(plan), has_run);
        assert_eq!(
            cluster.get_state().engine.list_open_launches(&job).count(),
            usize::from(has_run)
        );
    }
}

#[test]
fn rejects_oversized_params() {
    let (cluster, job) = (ClusterFixture::new(HOURLY_JOB), "a".parse().unwrap());
    let params = RunParameters::from_iter([("key".into(), "x".repeat(32 * 1024))]);
    assert_error(
        plan_trigger(cluster.get_state(), &job, &TriggerRequest { params }),
        expect![
            "InvalidInput: `params` is 32776 bytes, which exceeds the limit of 32768 bytes: shorten the parameter values"
        ],
    );
}
