//! Tests which upstream times `after` waits for, and what it does when they are skipped.

use std::collections::BTreeSet;
use std::sync::Arc;

use expect_test::expect;
use stagger_engine::BlockerTarget;
use stagger_model::{JobName, RunParameters, TeamScope};
use stagger_operations::{
    ApplyRequest, RerunRequest, TriggerRequest, find_awaited_run, find_upstream_remedy,
};
use stagger_state::{ChangeRequest, JobSelection};
use stagger_timetable::{DependencyGraph, JobEdge, JobEdgeCache, truncate_edges};
use xxhash_rust::xxh3::xxh3_64;

use crate::backfill::build_range_backfill_request;
use crate::cluster::{
    ClusterFixture, build_hourly_backfill_request, build_launch_rerun_request,
    create_apply_request, parse_launch,
};

/// Backfills the daily job `down` for `date`, then each date of `up` in December in turn, and returns the launch of `up` that
/// releases `down`.
fn find_releasing_launch(upstream_keys: &str, date: &str) -> String {
    let mut cluster = ClusterFixture::new(&format!(
        "jobs: {{ up: {{ {upstream_keys}, run: work }}, down: {{ schedule: '@daily', after: up, run: work }} }}"
    ));
    cluster.start_backfill("down", &build_range_backfill_request(date, date));
    assert_eq!(cluster.run_tasks(&[]), "", "`after` was satisfied by nothing");
    cluster.start_backfill(
        "up",
        &build_range_backfill_request("2026-12-01T00:00", "2026-12-31T00:00"),
    );
    let labels = cluster.run_tasks(&[]);
    let (earlier_labels, _) = labels.split_once(" down@").expect("`down` has run");
    let (_, upstream_label) = earlier_labels.rsplit_once("up@").unwrap();
    upstream_label[..10].into()
}

#[test]
fn waits_for_covering_run_if_upstream_omits_time() {
    let holiday = "schedule: '@daily', except: [2026-12-25, 2026-12-26]";
    assert_eq!(find_releasing_launch(holiday, "2026-12-24"), "2026-12-27");
    for weekend_date in ["2026-12-18", "2026-12-19"] {
        assert_eq!(find_releasing_launch("schedule: '0 0 * * 1-5'", weekend_date), "2026-12-21");
    }
    let shifted = "schedule: '0 0 * * 2', except: [2026-12-15], shift";
    assert_eq!(find_releasing_launch(&format!("{shifted}: later"), "2026-12-14"), "2026-12-16");
    assert_eq!(find_releasing_launch(&format!("{shifted}: earlier"), "2026-12-14"), "2026-12-14");
}

#[test]
fn waits_for_latest_time_if_upstream_is_less_frequent() {
    for (schedule, expected) in [
        ("@weekly", "2026-12-06"),
        ("@monthly", "2026-12-01"),
        ("0 0 */2 * *", "2026-12-07"),
        ("0 0 1-7 * *", "2026-12-07"),
        ("0 0 * * 1,3,5", "2026-12-07"),
    ] {
        let launch = find_releasing_launch(&format!("schedule: '{schedule}'"), "2026-12-07");
        assert_eq!(launch, expected, "{schedule}");
    }
}

#[test]
fn waits_for_first_time_of_upstream_that_starts_later() {
    assert_eq!(
        find_releasing_launch("schedule: '@daily', start: 2026-12-20", "2026-12-07"),
        "2026-12-20"
    );
}

#[test]
fn reruns_downstream_runs_that_precede_covering_run() {
    let mut cluster = ClusterFixture::new(
        "jobs: { up: { schedule: '0 0 * * 1-5', run: work }, down: { schedule: '@daily', after: up, run: work } }",
    );
    for job in ["up", "down"] {
        cluster.start_backfill(job, &build_range_backfill_request("2026-12-17", "2026-12-22"));
        cluster.run_tasks(&[]);
    }
    let launch = Some("up@2026-12-21T00:00:00Z.b1".parse().unwrap());
    let request = RerunRequest { launch, all: true, downstream: true, ..RerunRequest::default() };
    expect!["down@2026-12-19T00.b2(main), down@2026-12-20T00.b2(main), down@2026-12-21T00.b2(main), up@2026-12-21T00.b1(main)"].assert_eq(&cluster.start_rerun(&request));
}

const FALLBACK_JOBS: &str = "
defaults: { schedule: '0 * * * *' }
jobs:
  up: { tasks: { load: work, fallback: { needs: load, when: failure, run: work } } }
  down: { after: up/fallback, run: work }
  last: { after: down, run: work }
  whole: { after: up, run: work }
";

#[test]
fn skips_dependents_of_skipped_task_transitively() {
    let mut cluster = ClusterFixture::new(FALLBACK_JOBS);
    cluster.advance_clock("01");
    assert_eq!(cluster.run_tasks(&[]), "up@01/load whole@01/main");
    assert_eq!(cluster.get_state().engine.list_open_runs().count(), 0);
    let last_run =
        cluster.get_state().job_health[&"last".parse::<JobName>().unwrap()].last_run.as_ref();
    assert_eq!(last_run.unwrap().reason.as_ref().unwrap().to_string(), "upstream down was skipped");

    // The skip belongs to one try.
    cluster.start_rerun(&RerunRequest { all: true, ..build_launch_rerun_request("up@01") });
    cluster.start_backfill("down", &build_hourly_backfill_request("01", "01"));
    assert_eq!(cluster.run_tasks(&["load"]), "up@01/load' up@01/fallback down@01.b1/main");
}

#[test]
fn continues_schedule_after_failed_trigger() {
    let mut cluster = ClusterFixture::new(
        "jobs: { a: { schedule: '0 * * * *', after: previous, overlap: allow, run: work } }",
    );
    cluster.trigger_job("a", &TriggerRequest::default());
    cluster.advance_clock("01");
    assert_eq!(cluster.lease_attempts().len(), 1, "an open trigger blocks the next run");
    assert!(cluster.run_tasks(&[".t1"]).ends_with(".t1/main a@01/main"));
}

#[test]
fn runs_late_launches_in_turn_whatever_the_overlap() {
    for overlap in ["skip", "replace"] {
        for (catchup, expected) in
            [("all", "a@01/main a@02/main a@03/main"), ("latest", "a@02/main a@03/main")]
        {
            let mut cluster = ClusterFixture::new(&format!(
                "jobs: {{ a: {{ schedule: '0 * * * *', overlap: {overlap}, catchup: {catchup}, run: work }} }}"
            ));
            cluster.advance_clock("03");
            assert_eq!(cluster.lease_attempts().len(), 1);
            assert_eq!(cluster.run_tasks(&[]), expected, "overlap: {overlap}");
        }
    }
}

#[test]
fn skips_late_launches_that_were_due_during_a_run() {
    let mut cluster =
        ClusterFixture::new("jobs: { a: { schedule: '0 * * * *', overlap: skip, run: work } }");
    cluster.advance_clock("01");
    cluster.advance_clock("04");
    assert_eq!(cluster.run_tasks(&[]), "a@01/main");
}

#[test]
fn reruns_with_original_default_of_parameter() {
    let mut cluster = ClusterFixture::new(
        "jobs: { a: { schedule: '0 * * * *', params: { currency: EUR }, run: work } }",
    );
    cluster.simulate_hour("01", &["a"]);
    cluster.apply_file(
        "jobs: { a: { schedule: '0 * * * *', params: { currency: USD, region: eu }, run: work } }",
    );
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    let expected =
        [("currency", "EUR"), ("region", "eu")].map(|(name, value)| (name.into(), value.into()));
    assert_eq!(
        cluster.get_state().engine.list_run_rows(None).next().unwrap().params,
        RunParameters::from(expected)
    );
    assert!(cluster.lease_attempts()[0].inputs.iter().any(|(_, value)| value == "EUR"));
}

#[test]
fn suggests_command_that_releases_waiting_run() {
    let format_jobs = |hour| {
        format!(
            "jobs: {{ up: {{ schedule: '0 {hour} * * *', run: work }}, down: {{ schedule: '0 6 * * *', after: up, run: work }} }}"
        )
    };
    let find_remedy = |cluster: &ClusterFixture| {
        let (_, explanation) =
            cluster.get_state().engine.explain_job(&"down".parse().unwrap(), &[]).unwrap();
        find_upstream_remedy(
            cluster.get_state(),
            &cluster.take_snapshot(),
            &explanation.upstream.unwrap(),
        )
        .unwrap()
        .unwrap()
        .to_string()
    };
    let mut cluster = ClusterFixture::new(&format_jobs(4));
    cluster.start_backfill("down", &build_range_backfill_request("2026-12-02", "2026-12-02"));
    cluster.apply_file(&format_jobs(3));
    assert!(
        find_remedy(&cluster)
            .contains("up --from 2026-12-04T03:00:00Z --to 2026-12-04T03:00:00Z --missing")
    );

    cluster.start_backfill("up", &build_range_backfill_request("2026-12-01", "2026-12-03"));
    cluster.commit_request(ChangeRequest::Pause(JobSelection::All(None))).unwrap();
    assert!(
        find_remedy(&cluster).ends_with("backfill 2, which is paused: use `stagger resume up`")
    );
    cluster.commit_request(ChangeRequest::Resume(JobSelection::All(None))).unwrap();
    assert!(cluster.run_tasks(&[]).contains("down@"));

    let team = Some("default".parse().unwrap());
    cluster.commit_plan(cluster.plan_apply(&ApplyRequest {
        team,
        prune: true,
        ..create_apply_request("jobs: {}")
    }));
    cluster.apply_file(&format_jobs(3));
    cluster.start_backfill("down", &build_range_backfill_request("2026-12-02", "2026-12-02"));
    assert!(
        find_remedy(&cluster)
            .ends_with("use `stagger rerun up@2026-12-03T03:00:00Z.b2 --mark-succeeded`")
    );
}

fn format_blockers(cluster: &ClusterFixture, launch: &str) -> String {
    let blockers = cluster.get_state().engine.list_run_blockers(&parse_launch(launch), &[]);
    let lines = blockers.into_iter().map(|blocker| {
        let target = match &blocker.target {
            BlockerTarget::Upstream(times) => find_awaited_run(&cluster.take_snapshot(), times)
                .unwrap()
                .map_or_else(|| times.job.to_string(), |launch| launch.to_string()),
            BlockerTarget::Run(launch) => launch.to_string(),
            BlockerTarget::Pool(pool) => pool.to_string(),
            BlockerTarget::Worker(labels) => format!("{labels:?}"),
        };
        let tasks = Vec::from_iter(blocker.tasks.iter().map(ToString::to_string)).join(" ");
        format!("{tasks} <- {target}: {}\n", blocker.reason)
    });
    lines.collect()
}

#[test]
fn lists_each_blocker_of_run_once() {
    let mut cluster = ClusterFixture::new(
        "
pools: { db: 1 }
jobs:
  failing: { schedule: '@hourly', run: work }
  open: { schedule: '@hourly', run: work, worker: { zone: absent }, overlap: queue }
  paused: { schedule: '@hourly', run: work, paused: true }
  down:
    schedule: '@hourly'
    tasks:
      a: { run: work, after: [failing, open, paused] }
      b: { run: work, after: [open, { job: open, latest: true }] }
      c: { run: work, pool: db, for_each: [x, y] }
      d: { run: work, worker: { gpu: large } }
      e: { run: work, needs: d }",
    );
    cluster.commit_request(ChangeRequest::PausePool("db".parse().unwrap(), true)).unwrap();
    cluster.simulate_hour("01", &["failing@01"]);
    expect![[r#"
        a <- failing@2027-01-01T01:00:00Z: waiting for upstream failing, which failed or was cancelled
        a b <- open@2027-01-01T01:00:00Z: waiting for upstream open, which is queued
        a <- paused: waiting for upstream paused, which has not launched for every scheduled time in the interval
        c <- db: pool db is paused
        d <- {"gpu": "large"}: waiting for a worker with gpu=large, and no matching worker is connected
    "#]].assert_eq(&format_blockers(&cluster, "down@01"));
    assert_eq!(format_blockers(&cluster, "failing@01"), "");

    cluster.advance_clock("02");
    expect![[r#"
        main <- open@2027-01-01T01:00:00Z: waiting for open@2027-01-01T01:00:00Z to end
    "#]]
    .assert_eq(&format_blockers(&cluster, "open@02"));
}

/// Applies seeded graphs to one cluster, so that each replaces, adds and removes jobs in the index of dependent jobs.
#[test]
fn selects_same_edges_as_exhaustive_search() {
    type IndexPair = [u64; 2];
    let to_indices = |edges: &[JobEdge]| -> BTreeSet<IndexPair> {
        let parse_index = |job: &JobName| job.as_str()[1..].parse().unwrap();
        let pairs = BTreeSet::from_iter(edges.iter().map(|edge| edge.get_jobs().map(parse_index)));
        assert_eq!(pairs.len(), edges.len(), "an edge is repeated");
        pairs
    };
    let (mut cluster, cache) = (ClusterFixture::new("jobs: {}"), JobEdgeCache::default());
    for seed in 0..40 {
        let get_random = |key: u64| xxh3_64(format!("{seed} {key}").as_bytes());
        let job_count = 1 + get_random(u64::MAX) % 9;
        // Each `after` names a task that has none, so the jobs may form cycles.
        let pairs =
            (0..job_count).flat_map(|upstream| (0..job_count).map(move |job| [upstream, job]));
        let expected = BTreeSet::from_iter(pairs.filter(|[upstream, job]| {
            upstream != job && get_random(upstream * job_count + job).is_multiple_of(5)
        }));
        let jobs = (0..job_count).map(|job| {
            let upstreams = expected.iter().filter(|pair| pair[1] == job);
            let after = Vec::from_iter(upstreams.map(|pair| format!("j{}/first", pair[0])));
            let after = if after.is_empty() { String::new() } else { format!("after: [{}]", after.join(", ")) };
            format!("j{job}: {{ schedule: '@daily', run: work, tasks: {{ first: {{}}, last: {{ {after} }} }} }}")
        });
        let job_file = format!("jobs: {{ {} }}", Vec::from_iter(jobs).join(", "));
        let team = Some("default".parse().unwrap());
        cluster.commit_plan(cluster.plan_apply(&ApplyRequest {
            team,
            prune: true,
            ..create_apply_request(&job_file)
        }));

        let timetable = &cluster.get_state().timetable;
        let dependent_jobs = BTreeSet::from_iter(expected.iter().map(|pair| pair[1]));
        assert_eq!(timetable.iter_dependent_jobs().count(), dependent_jobs.len(), "{job_file}");
        assert_eq!(timetable.count_dependent_jobs(), dependent_jobs.len(), "{job_file}");
        let (index, scope) = (cache.get_index(timetable), TeamScope::All);
        assert!(Arc::ptr_eq(&index, &cache.get_index(timetable)), "the index was rebuilt");
        let graph = DependencyGraph::new(&index, &scope);
        let edges = graph.list_edges_by_component();
        assert_eq!(to_indices(&edges), expected, "{job_file}");

        let truncated_edges = to_indices(&truncate_edges(&edges, 4, usize::MAX));
        let jobs = BTreeSet::from_iter(truncated_edges.iter().flatten());
        let mut induced_edges = expected.clone();
        induced_edges.retain(|pair| pair.iter().all(|job| jobs.contains(job)));
        assert!(jobs.len() <= 4 && truncated_edges == induced_edges, "{job_file}");
        assert_eq!(truncate_edges(&edges, usize::MAX, 2).len(), edges.len().min(2));

        let (mut reachable_edges, mut reached_jobs) =
            (BTreeSet::new(), [[0], [0]].map(BTreeSet::from));
        for depth in 1..5 {
            for (end, jobs) in reached_jobs.iter_mut().enumerate() {
                let pairs =
                    Vec::from_iter(expected.iter().filter(|pair| jobs.contains(&pair[end])));
                jobs.extend(pairs.iter().map(|pair| pair[1 - end]));
                reachable_edges.extend(pairs.into_iter().copied());
            }
            let edges = graph.list_reachable_edges(&"j0".parse().unwrap(), depth);
            assert_eq!(to_indices(&edges), reachable_edges, "depth {depth}: {job_file}");
        }
    }
}

#[test]
fn counts_and_pages_rows_of_edges() {
    let cluster = ClusterFixture::new(
        "
defaults: { schedule: '@daily', run: work }
jobs:
  a:
  b:
  c: { tasks: { x: { after: [b, a] }, y: { after: [previous, a] }, z: { after: a } } }
  d: { after: c }",
    );
    let timetable = &cluster.get_state().timetable;
    let (index, scope) = (JobEdgeCache::default().get_index(timetable), TeamScope::All);
    let edges = Vec::from_iter(DependencyGraph::new(&index, &scope).iter_edges());
    assert_eq!(Vec::from_iter(edges.iter().map(|edge| edge.row_count)), [3, 1, 1]);
    let expected = ["c/x a", "c/y a", "c/z a", "c/x b", "d/main c"];
    for offset in 0..=expected.len() + 1 {
        let rows = (timetable.iter_edge_rows(&edges, offset))
            .map(|row| format!("{}/{} {}", row.job, row.task, row.upstream.job));
        assert_eq!(Vec::from_iter(rows), expected.get(offset..).unwrap_or_default());
    }
}
