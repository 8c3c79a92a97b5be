//! Tests the list of jobs, runs, pools and workers that require an operator's action.

use std::time::Duration;

use expect_test::expect;
use stagger_engine::EngineCommand;
use stagger_model::{TeamScope, WorkerLabels};
use stagger_operations::{
    AttentionItem, BackfillRequest, TriggerRequest, list_attention_items, summarize_attention_items,
};
use stagger_state::{ChangeRequest, JobSelection, StateCommand, WorkerSummary};

use crate::cluster::{ClusterFixture, build_launch_rerun_request, create_worker, parse_hour};

/// Lists the kind, name, time and reason of each item in order of severity. `workers` of the fixture are the dead workers.
fn format_items(cluster: &ClusterFixture, team: Option<&str>) -> String {
    let scope = TeamScope::from(team.map(|team| team.parse().unwrap()));
    let mut items =
        list_attention_items(cluster.get_state(), &cluster.workers, &scope, cluster.now);
    items.sort_by(AttentionItem::compare_by_severity);
    let format_item = |item: &AttentionItem| {
        let since = item.since.map_or_default(|since| since.to_string()[10..].to_owned());
        let reason =
            item.build_reason(cluster.get_state(), &cluster.take_snapshot()).unwrap().text.unwrap();
        format!("{} {}{}: {reason}\n", item.get_kind(), item.name, since.replace('T', " "))
    };
    items.iter().map(format_item).collect()
}

fn format_problems(cluster: &ClusterFixture) -> String {
    let (state, scope) = (cluster.get_state(), TeamScope::All);
    let items = list_attention_items(state, &cluster.workers, &scope, cluster.now);
    summarize_attention_items(items).iter().map(|problem| format!("{problem}\n")).collect()
}

fn connect_worker(cluster: &mut ClusterFixture, labels: WorkerLabels) {
    let command = EngineCommand::UpdateWorkerCapacities(vec![create_worker(labels).capacity]);
    cluster.commit_command(StateCommand::Engine(command));
}

fn set_pool_paused(cluster: &mut ClusterFixture, is_paused: bool) {
    cluster.commit_request(ChangeRequest::PausePool("db".parse().unwrap(), is_paused)).unwrap();
}

#[test]
fn lists_each_blocked_run_once_until_its_cause_is_removed() {
    let mut cluster = ClusterFixture::new(
        "
pools: { db: { slots: 1 } }
jobs:
  sales.load: { tasks: { a: { run: work, pool: db }, b: { run: work, pool: db } } }
  sales.plain: { run: work }
  ml.train: { run: work, worker: { gpu: 'yes' } }",
    );
    set_pool_paused(&mut cluster, true);
    for job in ["sales.load", "sales.plain", "ml.train"] {
        cluster.trigger_job(job, &TriggerRequest::default());
    }
    expect![[r#"
        missing_worker ml.train 00:30:05Z: waiting for a worker with gpu=yes, and no worker is connected
        missing_worker sales.plain 00:30:04Z: waiting for a worker, and no worker is connected
        paused_pool sales.load 00:30:03Z: pool db is paused
    "#]].assert_eq(&format_items(&cluster, None));
    expect![[r#"
        2 runs blocked by a missing worker (ml.train@2027-01-01T00:30:05Z.t3, sales.plain@2027-01-01T00:30:04Z.t2): see `stagger why LAUNCH`
        1 run blocked by a paused pool (sales.load@2027-01-01T00:30:03Z.t1): see `stagger why LAUNCH`
    "#]].assert_eq(&format_problems(&cluster));

    connect_worker(&mut cluster, WorkerLabels::new());
    expect![[r#"
        missing_worker ml.train 00:30:05Z: waiting for a worker with gpu=yes, and no matching worker is connected
    "#]].assert_eq(&format_items(&cluster, Some("ml")));
    expect![[r#"
        paused_pool sales.load 00:30:03Z: pool db is paused
    "#]]
    .assert_eq(&format_items(&cluster, Some("sales")));

    set_pool_paused(&mut cluster, false);
    connect_worker(&mut cluster, [("gpu".into(), "yes".into())].into());
    assert_eq!(format_items(&cluster, None), "");
}

#[test]
fn orders_outcomes_breakers_and_dead_workers_by_severity_within_scope() {
    let mut cluster = ClusterFixture::new(
        "
pools: { db: { slots: 9 } }
defaults: { run: work }
jobs:
  ops.late: { schedule: '0 1 * * *', deadline: 1m }
  ops.lost:
  sales.a: { pool: db }
  sales.b: { pool: db }
  sales.c: { pool: db }",
    );
    connect_worker(&mut cluster, WorkerLabels::new());
    cluster.simulate_hour("01", &["late"]);
    cluster.advance_clock("02");
    for job in ["sales.a", "sales.b", "sales.c"] {
        cluster.trigger_job(job, &TriggerRequest::default());
    }
    cluster.run_tasks(&["sales"]);
    cluster.trigger_job("ops.lost", &TriggerRequest::default());
    cluster.simulate_lost_attempts();
    let mut dead_worker = WorkerSummary {
        heartbeat_age: Duration::from_mins(10),
        ..create_worker(WorkerLabels::new())
    };
    dead_worker.capacity.team = Some("sales".parse().unwrap());
    cluster.workers.push(dead_worker);

    expect![[r#"
        dead_worker worker 01:50:14Z: stopped sending heartbeats without draining
        open_breaker db 02:00:10Z: several jobs of team sales are failing in the pool, so it starts only probes for that team
        unknown ops.lost 02:00:14Z: worker worker was lost
        late ops.late 02:00:01Z: missed its deadline, and has not succeeded since
        failing sales.c 02:00:10Z: exit code 1
        failing sales.b 02:00:08Z: exit code 1
        failing sales.a 02:00:06Z: exit code 1
        failing ops.late 01:00:03Z: exit code 1
    "#]]
    .assert_eq(&format_items(&cluster, None));
    expect![[r#"
        unknown ops.lost 02:00:14Z: worker worker was lost
        late ops.late 02:00:01Z: missed its deadline, and has not succeeded since
        failing ops.late 01:00:03Z: exit code 1
    "#]]
    .assert_eq(&format_items(&cluster, Some("ops")));
    assert!(format_items(&cluster, Some("sales")).contains("open_breaker db"));
    expect![[r#"
        1 worker stopped sending heartbeats without draining (worker): see `stagger workers --include-dead`
        outcomes are unknown: see `stagger runs --state unknown`, then `stagger resolve`
        1 job missed a deadline (ops.late): see `stagger why JOB`
    "#]].assert_eq(&format_problems(&cluster));
}

#[test]
fn lists_run_that_waits_for_failed_run_until_its_rerun_starts() {
    let mut cluster = ClusterFixture::new(
        "
defaults: { run: work, schedule: '0 * * * *' }
jobs:
  sales.load:
  finance.a: { after: sales.load }
  finance.b: { after: sales.load }
  finance.indirect: { after: finance.a }
  ops.chain: { after: previous }",
    );
    connect_worker(&mut cluster, WorkerLabels::new());
    cluster.advance_clock("01");
    assert_eq!(format_items(&cluster, None), "");
    cluster.run_tasks(&["load", "chain"]);
    expect![[r#"
        blocked finance.a 01:00:01Z: waiting for sales.load@2027-01-01T01:00:00Z, which failed
        blocked finance.b 01:00:01Z: waiting for sales.load@2027-01-01T01:00:00Z, which failed
    "#]]
    .assert_eq(&format_items(&cluster, Some("finance")));

    cluster.simulate_hour("02", &["load"]);
    expect![[r#"
        blocked ops.chain 02:00:01Z: waiting for ops.chain@2027-01-01T01:00:00Z, which failed
        failing ops.chain 01:00:05Z: exit code 1
    "#]]
    .assert_eq(&format_items(&cluster, Some("ops")));
    expect![[r#"
        5 runs blocked by a failed or missing upstream run (finance.a@2027-01-01T02:00:00Z, finance.b@2027-01-01T02:00:00Z, ops.chain@2027-01-01T02:00:00Z, and 2 more): see `stagger why LAUNCH`
    "#]].assert_eq(&format_problems(&cluster));

    for launch in ["sales.load@01", "sales.load@02"] {
        cluster.start_rerun(&build_launch_rerun_request(launch));
    }
    assert_eq!(format_items(&cluster, Some("finance")), "");
}

/// Lists the reasons of the runs that an upstream run blocks.
fn list_blocked_reasons(cluster: &ClusterFixture) -> Vec<String> {
    let items = format_items(cluster, None);
    let reasons = items.lines().filter_map(|line| line.strip_prefix("blocked ")?.split_once(": "));
    reasons.map(|(_, reason)| reason.into()).collect()
}

#[test]
fn lists_run_that_waits_for_past_time_until_backfill_includes_it() {
    let mut cluster = ClusterFixture::new(
        "
defaults: { run: work, schedule: '0 0 * * *' }
jobs: { fin.never: {}, sales.total: { after: fin.never } }",
    );
    let build_request = |first_day: u8, last_day: u8| {
        let [from, to] = [first_day, last_day].map(|day| format!("2026-12-{day:02}"));
        BackfillRequest { from, to, parallel: Some(1), ..BackfillRequest::default() }
    };
    connect_worker(&mut cluster, WorkerLabels::new());
    cluster.start_backfill("sales.total", &build_request(3, 3));
    let expected =
        ["waiting for fin.never@2026-12-04T00:00:00Z, which is past and has not launched"];
    assert_eq!(list_blocked_reasons(&cluster), expected);
    assert!(format_problems(&cluster).starts_with("1 run blocked by a failed or missing upstream"));
    assert_eq!(format_items(&cluster, Some("fin")), "");

    cluster.start_backfill("fin.never", &build_request(5, 6));
    assert_eq!(list_blocked_reasons(&cluster), expected);
    cluster.start_backfill("fin.never", &build_request(1, 3));
    assert_eq!(format_items(&cluster, None), "");
}

#[test]
fn lists_run_that_waits_for_paused_upstream_but_not_for_delayed_upstream() {
    let mut cluster = ClusterFixture::new(
        "
defaults: { run: work, schedule: '0 * * * *' }
jobs:
  a.spread: { spread: 50m }
  a.paused:
  a.later: { schedule: '0 5 * * *' }
  b.spread: { after: a.spread }
  b.paused: { after: a.paused }
  b.later: { after: a.later }",
    );
    connect_worker(&mut cluster, WorkerLabels::new());
    let selection = JobSelection::Jobs(vec!["a.paused".parse().unwrap()]);
    cluster.commit_request(ChangeRequest::Pause(selection)).unwrap();
    cluster.advance_clock("01");
    let get_cursor = |job: &str| {
        cluster.get_state().timetable.get_job(&job.parse().unwrap()).unwrap().get_cursor()
    };
    assert!(
        get_cursor("a.spread") < parse_hour("01") && get_cursor("b.spread") == parse_hour("01")
    );
    let expected =
        ["waiting for a.paused@2027-01-01T01:00:00Z, which is past and has not launched"];
    assert_eq!(list_blocked_reasons(&cluster), expected);

    // The time of `a.spread` is now overdue, as during a catch-up.
    cluster.now = parse_hour("02");
    assert_eq!(list_blocked_reasons(&cluster), expected);
}
