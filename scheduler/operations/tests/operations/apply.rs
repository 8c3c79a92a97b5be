use std::assert_matches;

use expect_test::expect;
use stagger_model::WorkerLabels;
use stagger_operations::{ApplyDiff, ApplyOptions, ApplyRequest, ChangeKind, PlanEffect};
use stagger_state::CommandError;
use stagger_timetable::{DefinitionSource, SchedulePlanner};

use crate::cluster::{
    ClusterFixture, HOURLY_JOB, assert_error, create_apply_options, create_apply_request,
    create_worker, parse_hour,
};

fn create_prune_request(team: &str, job_file: &str) -> ApplyRequest {
    ApplyRequest { prune: true, team: team.parse().ok(), ..create_apply_request(job_file) }
}

fn get_job_counts(diff: &ApplyDiff) -> [usize; 4] {
    [diff.added, diff.changed, diff.removed, diff.unchanged]
}

fn list_job_names(cluster: &ClusterFixture) -> Vec<&str> {
    cluster.get_state().timetable.iter_jobs().map(|job| job.name.as_str()).collect()
}

#[test]
fn reports_added_changed_and_unchanged_jobs() {
    let mut cluster = ClusterFixture::new("jobs: { a: { run: work }, b: { run: work } }");
    let diff = cluster.apply_file(
        "jobs: { a: { run: work }, b: { run: other }, c: { schedule: '0 * * * *', run: work } }",
    );
    assert_eq!(get_job_counts(&diff), [1, 1, 0, 1]);
    let [changed, added] = &diff.jobs[..] else { panic!("{diff:?}") };
    assert_eq!((changed.change, changed.fields[0].key.as_str()), (ChangeKind::Changed, "run"));
    assert_eq!((added.change, added.next_at), (ChangeKind::Added, Some(parse_hour("01"))));
    assert_eq!(list_job_names(&cluster), ["a", "b", "c"]);
}

#[test]
fn commits_no_request_without_changes() {
    let plan =
        ClusterFixture::new(HOURLY_JOB).plan_apply(&create_apply_request(HOURLY_JOB)).unwrap();
    let PlanEffect::Edits(edits) = plan.effect else { panic!("{plan:?}") };
    assert_eq!(edits.into_requests(1), (Vec::new(), None));
}

#[test]
fn forecasts_peak_in_dry_run() {
    let request = create_apply_request("jobs: { b: { schedule: '0 2 * * *', run: work } }");
    let plan =
        ClusterFixture::new(HOURLY_JOB).plan_apply(&ApplyRequest { dry_run: true, ..request });
    let plan = plan.unwrap();
    assert_matches!(plan.effect, PlanEffect::None);
    let peak = plan.response.peak.unwrap();
    assert_eq!((peak.before, peak.after, peak.after_at), (1, 2, parse_hour("02")));
}

#[test]
fn pauses_only_new_jobs() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    let request = create_apply_request("jobs: { a: { run: other }, b: { run: work } }");
    cluster.commit_plan(cluster.plan_apply(&ApplyRequest { paused: true, ..request }));
    let jobs = cluster.get_state().timetable.iter_jobs();
    assert_eq!(Vec::from_iter(jobs.map(|job| job.is_paused())), [false, true]);
}

#[test]
fn reports_changed_hidden_value_without_showing_it() {
    let cluster = ClusterFixture::new("jobs: { a: { run: work, env: { KEY: first } } }");
    let request = create_apply_request("jobs: { a: { run: work, env: { KEY: second } } }");
    let diff = cluster.plan_apply(&ApplyRequest { dry_run: true, ..request }).unwrap().response;
    expect![[r#"[FieldChange { key: "env.KEY", from: Some("(hidden)"), to: Some("(hidden)") }]"#]]
        .assert_eq(&format!("{:?}", diff.jobs[0].fields));
}

#[test]
fn reports_delay_of_listed_jobs_and_longest_delay_of_all_jobs() {
    let jobs: String =
        (0..1_100).map(|index| format!("  j{index}: {{ paused: true }}\n")).collect();
    let job_file = format!(
        "defaults: {{ schedule: '@daily', spread: 1h }}\njobs:\n{jobs}  unlisted: {{ spread: 300d }}"
    );
    let mut cluster = ClusterFixture::new("jobs: {}");
    let request = ApplyRequest { dry_run: true, ..create_apply_request(&job_file) };
    let diff = cluster.plan_apply(&request).unwrap().response;
    cluster.apply_file(&job_file);
    let get_offset = |job| {
        let job = cluster.get_state().timetable.get_job(job).unwrap();
        job.build_row(&mut SchedulePlanner::default()).offset.as_secs()
    };
    assert_eq!(diff.jobs.len(), 1_000);
    for change in &diff.jobs {
        assert_eq!(change.offset_seconds, Some(get_offset(&change.job)));
    }
    let delay = diff.longest_delay.as_ref().unwrap();
    assert_eq!((delay.job.as_str(), delay.offset_seconds), ("unlisted", get_offset(&delay.job)));
}

#[test]
fn activates_edits_larger_than_one_entry() {
    let script = "x".repeat(10_000);
    let jobs: String = (0..60).map(|index| format!("  j{index}: {{ run: {script} }}\n")).collect();
    let (mut cluster, request) =
        (ClusterFixture::new("jobs: {}"), create_apply_request(&format!("jobs:\n{jobs}")));
    let PlanEffect::Edits(edits) = cluster.plan_apply(&request).unwrap().effect else { panic!() };
    let (staging_requests, activation) = edits.into_requests(1);
    assert_eq!(staging_requests.len(), 2);
    for request in staging_requests {
        cluster.commit_request(request).unwrap();
    }
    assert_eq!(list_job_names(&cluster).len(), 0);
    cluster.commit_request(activation.unwrap()).unwrap();
    assert_eq!(list_job_names(&cluster).len(), 60);
}

#[test]
fn conflicts_with_concurrent_apply() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    let plan = cluster.plan_apply(&create_apply_request("jobs: { b: { run: work } }")).unwrap();
    cluster.apply_file("jobs: { c: { run: work } }");
    assert_eq!(cluster.commit_effect(plan.effect), Err(CommandError::Conflict));
}

#[test]
fn prunes_only_jobs_and_pools_of_team() {
    let mut cluster =
        ClusterFixture::new("{ pools: { shared: { slots: 1 } }, jobs: { b.x: { run: work } } }");
    let job_file =
        "{ pools: { db: { slots: 1 } }, jobs: { a.x: { run: work }, a.y: { run: work } } }";
    cluster.commit_plan(cluster.plan_apply(&create_prune_request("a", job_file)));
    let request = create_prune_request("a", "jobs: { a.x: { run: work } }");
    let diff = cluster.commit_plan(cluster.plan_apply(&request));
    assert_eq!(get_job_counts(&diff), [0, 0, 1, 1]);
    assert_eq!(list_job_names(&cluster), ["a.x", "b.x"]);
    let pools = cluster.get_state().engine.list_pools();
    assert_eq!(Vec::from_iter(pools.map(|(name, ..)| name.as_str())), ["shared"]);
}

#[test]
fn prunes_only_watched_jobs_without_team() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    for job_file in ["jobs: { b: { run: work } }", "jobs: { c: { run: work } }"] {
        let request = create_apply_request(job_file);
        let origin = DefinitionSource::Watched;
        let options = ApplyOptions { origin, prune: true, ..create_apply_options(&request) };
        cluster.commit_plan(cluster.plan_apply_with_options(&request, &options));
    }
    assert_eq!(list_job_names(&cluster), ["a", "c"]);
}

#[test]
fn rejects_invalid_requests() {
    let (cluster, request) = (ClusterFixture::new(HOURLY_JOB), create_apply_request(HOURLY_JOB));
    assert_error(
        cluster.plan_apply(&ApplyRequest { prune: true, ..request.clone() }),
        expect![
            "InvalidInput: `prune` requires `team` or `source`, to prevent the removal of other teams' jobs: pass --team or --source"
        ],
    );
    assert_error(
        cluster.plan_apply(&create_prune_request("default", "")),
        expect![
            "InvalidInput: cannot prune with empty job files: to remove all of a team's jobs, write `jobs: {}`"
        ],
    );
    let note = Some("x".repeat(257));
    assert_error(
        cluster.plan_apply(&ApplyRequest { note, ..request }),
        expect![
            "InvalidInput: `note` is 257 bytes, which exceeds the limit of 256 bytes: shorten the note"
        ],
    );
}

#[test]
fn rejects_change_to_pool_of_other_team() {
    let cluster = ClusterFixture::new("pools: { db: { slots: 1 } }");
    let request = create_apply_request("pools: { db: { slots: 2 } }");
    assert_error(
        cluster.plan_apply(&ApplyRequest { team: "a".parse().ok(), ..request }),
        expect![
            "Forbidden: nothing was changed: pool db is owned by team default. Remove its definition from `pools`, and reference the pool in a task's `pool` key"
        ],
    );
}

#[test]
fn rejects_removal_of_upstream_job_of_other_team() {
    let cluster = ClusterFixture::new(
        "jobs:
          a.x: { schedule: '0 * * * *', run: work }
          b.x: { schedule: '0 * * * *', run: work, after: a.x }",
    );
    let error = cluster.plan_apply(&create_prune_request("a", "jobs: {}")).unwrap_err();
    assert_eq!(error.get_diagnostics().unwrap().iter().count(), 1);
    assert_error(
        Err::<(), _>(error),
        expect![[r#"
            InvalidDefinitions: nothing was changed: validation found 1 problem:
            team b: this change would invalidate an existing job, because upstream job `a.x` does not exist: team b must update its jobs first"#]],
    );
}

#[test]
fn warns_of_removed_job_that_is_running() {
    let mut cluster = ClusterFixture::new(HOURLY_JOB);
    cluster.advance_clock("01");
    cluster.lease_attempts();
    let plan = cluster.plan_apply(&create_prune_request("default", "jobs: {}")).unwrap();
    expect!["removed job a has an active run, which continues until it finishes: cancel the run with `stagger cancel a`"].assert_eq(&plan.response.warnings.join("\n"));
}

#[test]
fn warns_if_no_worker_can_run_labelled_task() {
    let mut cluster = ClusterFixture::new("jobs: {}");
    let request = create_apply_request("jobs: { a.x: { run: work, worker: { host: db1 } } }");
    let list_warnings =
        |cluster: &ClusterFixture| cluster.plan_apply(&request).unwrap().response.warnings;
    cluster.workers = vec![create_worker(WorkerLabels::from_iter([("host".into(), "db1".into())]))];
    assert_eq!(list_warnings(&cluster), Vec::<String>::new());
    cluster.workers[0].capacity.team = "b".parse().ok();
    expect!["no connected worker has the labels host=db1 and can run tasks of a.x, so the tasks will remain queued: start a worker with these labels, or change the `worker` key"].assert_eq(&list_warnings(&cluster).join("\n"));
}

#[test]
fn warns_of_weight_for_team_that_does_not_exist() {
    let cluster = ClusterFixture::new("jobs: { finance.pay: }");
    let job_file = "pools: { db: { slots: 8, team_weights: { finance: 3, sales: 2, saels: 2 } } }
jobs: { sales.load: { pool: db, run: work } }";
    let plan = cluster.plan_apply(&create_apply_request(job_file)).unwrap();
    expect!["`team_weights` of pool db names team saels, which has no job, pool or token, so the weight has no effect: check the spelling"]
        .assert_eq(&plan.response.warnings.join("\n"));
}
