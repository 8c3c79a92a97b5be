//! Tests when alerts are raised, where they are sent, their root causes, recoveries and mutes.

use std::time::Duration;

use expect_test::expect;
use stagger_engine::EngineCommand;
use stagger_model::work::{AttemptReport, ExitStatus};
use stagger_model::{DestinationAddress, Mute, MuteTarget, WorkerLabels};
use stagger_operations::TriggerRequest;
use stagger_state::{
    AlertGroup, ChangeOutcome, ChangeRequest, CommandError, MuteRequest, StateCommand,
};

use crate::cluster::*;

/// Each job of `jobs` is hourly, and sends `kinds` to the destination `job`.
fn create_cluster(kinds: &str, jobs: &str) -> ClusterFixture {
    ClusterFixture::new(&format!(
        "pools: {{ db: {{ slots: 9 }} }}
defaults: {{ schedule: '0 * * * *', run: work, notify: {{ url: 'http://127.0.0.1:1/job', on: [{kinds}] }} }}
jobs: {jobs}"
    ))
}

/// Commits entries until every pending repeat is due, and removes the groups, each with its destination's path.
fn take_groups(cluster: &mut ClusterFixture) -> Vec<(String, AlertGroup)> {
    for _ in 0..25 {
        cluster.commit_command(StateCommand::ApplyDecisions(Vec::new()));
    }
    let notifications = std::mem::take(&mut cluster.replica.state.notifications.undelivered);
    let groups = notifications.into_iter().flat_map(|(_, notification)| {
        let DestinationAddress::Literal(url) = notification.destination.address else { panic!() };
        let path = url.rsplit('/').next().unwrap().to_owned();
        notification.digest.groups.into_iter().map(move |group| (path.clone(), group))
    });
    groups.collect()
}

/// Formats each group as a line with its destination, its summary, its root cause and its command.
fn take_messages(cluster: &mut ClusterFixture) -> String {
    let lines = take_groups(cluster).into_iter().map(|(path, group)| {
        let root_cause = group.alert.details.root_cause.as_ref().map(ToString::to_string);
        let command = group.alert.get_remedy().and_then(|remedy| remedy.format_command());
        let parts = [Some(path), Some(group.format_summary()), root_cause, command];
        Vec::from_iter(parts.into_iter().flatten()).join(" | ") + "\n"
    });
    String::from_iter(lines).replace("2027-01-01T", "").replace(":00:00Z", "")
}

/// Reports the attempt of `label`, which is a task or `TASK[ITEM]`. The other attempts keep running.
fn finish_attempt(cluster: &mut ClusterFixture, label: &str, exit_code: i32, log: &str) {
    let assignments = cluster.lease_attempts();
    let assignment = assignments.iter().find(|assignment| {
        let item = assignment.item.as_ref().map_or_default(|item| format!("[{item}]"));
        format!("{}{item}", assignment.task) == label
    });
    let report = AttemptReport {
        output_tail: Some(log.into()),
        ..AttemptReport::new(assignment.unwrap().id, cluster.now, ExitStatus::Code(exit_code))
    };
    let worker = create_worker(WorkerLabels::new()).id;
    cluster.commit_command(StateCommand::Engine(EngineCommand::Report(worker, report.into())));
}

fn add_mute(
    cluster: &mut ClusterFixture,
    target: MuteTarget,
    hours: u64,
) -> Result<ChangeOutcome, CommandError> {
    let request = MuteRequest { target, duration: Duration::from_hours(hours), note: None };
    cluster.commit_request(ChangeRequest::Mute(request))
}

#[test]
fn raises_failure_once_at_deciding_item_with_its_details() {
    let mut cluster = create_cluster(
        "failure",
        "{ a: { owner: analyst, runbook_url: 'https://example.com/a', tasks: {
            load: { for_each: [x, y, z], max_failed_items: 1, owner: operator }, optional: { allow_failure: true }, other: } } }",
    );
    cluster.advance_clock("01");
    finish_attempt(&mut cluster, "optional", 1, "");
    finish_attempt(&mut cluster, "load[x]", 1, "");
    assert_eq!(take_messages(&mut cluster), "");

    finish_attempt(
        &mut cluster,
        "load[y]",
        2,
        &String::from_iter((1..=12).map(|number| format!("{number}\n"))),
    );
    let [(_, AlertGroup { alert, .. })] = take_groups(&mut cluster).try_into().unwrap();
    assert_eq!(alert.message.to_string(), "load[y]: exit code 2");
    let details = &alert.details;
    assert_eq!(
        [&details.item, &details.owner, &details.runbook_url, &details.log_tail]
            .map(|text| text.as_deref().unwrap()),
        ["y", "operator", "https://example.com/a", "3\n4\n5\n6\n7\n8\n9\n10\n11\n12"]
    );

    cluster.run_tasks(&["a@01"]);
    assert_eq!(cluster.get_state().engine.get_run_state(&alert.launch), None);
    assert_eq!(take_messages(&mut cluster), "");
}

#[test]
fn limits_log_tail_at_character_boundary() {
    let mut cluster = create_cluster("failure", "{ a: }");
    cluster.advance_clock("01");
    finish_attempt(&mut cluster, "main", 1, &"€".repeat(600));
    assert_eq!(take_groups(&mut cluster)[0].1.alert.details.log_tail, Some("€".repeat(341)));
}

#[test]
fn raises_failure_again_after_rerun_in_open_run() {
    let mut cluster = create_cluster("failure", "{ a: { tasks: { load: , sensor: } } }");
    cluster.advance_clock("01");
    finish_attempt(&mut cluster, "load", 1, "");
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    finish_attempt(&mut cluster, "load", 2, "");
    finish_attempt(&mut cluster, "sensor", 0, "");
    expect![[r#"
        job | failure: a@01: load: exit code 1 | stagger rerun a@01
        job | failure: a@01: load: exit code 2 | stagger rerun a@01
    "#]]
    .assert_eq(&take_messages(&mut cluster));
}

#[test]
fn sends_alerts_of_task_to_its_rules() {
    let format_task = |name: &str, keys: &str| {
        format!(
            "{name}: {{ {keys}, notify: {{ url: 'http://127.0.0.1:1/{name}', on: [failure, success, deadline] }} }}"
        )
    };
    let tasks = [
        ("first", "deadline: 1h"),
        ("second", "retries: 0"),
        ("good", "deadline: 10m"),
        ("late", "deadline: 10m"),
    ];
    let tasks = tasks.map(|(name, keys)| format_task(name, keys)).join(", ");
    let mut cluster =
        create_cluster("failure, deadline", &format!("{{ a: {{ tasks: {{ {tasks} }} }} }}"));
    cluster.advance_clock("01");
    for (task, exit_code) in [("first", 1), ("second", 2), ("good", 0)] {
        finish_attempt(&mut cluster, task, exit_code, "");
    }
    cluster.advance_clock_to(parse_hour("01") + Duration::from_mins(10));
    finish_attempt(&mut cluster, "late", 0, "");
    let mut messages = take_messages(&mut cluster);
    cluster.now = parse_hour("02");
    messages += &take_messages(&mut cluster);
    expect![[r#"
        first | failure: a@01: first: exit code 1 | stagger rerun a@01
        job | failure: a@01: first: exit code 1 | stagger rerun a@01
        second | failure: a@01: second: exit code 2 | stagger rerun a@01 --task second --skip-succeeded --descendants
        good | success: a@01: good: succeeded
        job | deadline: a@01: task late has not succeeded within its deadline of 10m: the run is running | stagger show a@01
        late | deadline: a@01: task late has not succeeded within its deadline of 10m: the run is running | stagger show a@01
        late | success: a@01: late: succeeded
        first | deadline: a@01: task first has not succeeded within its deadline of 1h: the run ended as failed (first: exit code 1) | stagger rerun a@01
        job | deadline: a@01: task first has not succeeded within its deadline of 1h: the run ended as failed (first: exit code 1) | stagger rerun a@01
    "#]].assert_eq(&messages);
}

#[test]
fn sends_new_kinds_only_to_rules_that_name_them() {
    let jobs = "{ a: { retries: 1, backoff: 1s }, b: { retries: 1, backoff: 1s, notify: 'http://127.0.0.1:1/default' } }";
    let mut cluster = create_cluster("retry, success", jobs);
    cluster.simulate_hour("01", &[]);
    cluster.advance_clock("02");
    finish_attempt(&mut cluster, "main", 1, "");
    finish_attempt(&mut cluster, "main", 1, "");
    expect![[r#"
        job | success: a@01: the run succeeded
        job | retry: a@02: exit code 1 | stagger show a@02
    "#]]
    .assert_eq(&take_messages(&mut cluster));
}

#[test]
fn groups_downstream_deadlines_under_failed_or_late_upstream_of_other_team() {
    let mut cluster = create_cluster(
        "failure, deadline",
        "{ x.failed: , x.late: { pool: db }, x.next: { after: x.failed },
           y.a: { after: x.next, deadline: 10m }, y.b: { after: [x.late, x.failed], deadline: 10m }, y.c: { after: x.late, deadline: 10m } }",
    );
    cluster.commit_request(ChangeRequest::PausePool("db".parse().unwrap(), true)).unwrap();
    cluster.advance_clock("01");
    finish_attempt(&mut cluster, "main", 1, "log of team x");
    cluster.advance_clock_to(parse_hour("01") + Duration::from_mins(10));
    let chain = cluster.get_state().engine.list_upstream_chain(&parse_launch("y.a@01"));
    assert_eq!(
        Vec::from_iter(chain.iter().map(|times| times.job.as_str())),
        ["x.next", "x.failed"]
    );
    let state = cluster.get_state().clone();
    expect![[r#"
        job | failure: x.failed@01: exit code 1 | stagger rerun x.failed@01
        job | deadline: y.a@01: the job has not succeeded within its deadline of 10m: waiting for upstream x.next, which is queued (and 1 more, in 1 other job) | upstream x.failed@01 failed or was cancelled | stagger rerun x.failed@01
        job | deadline: y.c@01: the job has not succeeded within its deadline of 10m: waiting for upstream x.late, which is queued | pool db is paused | stagger resume --pool db
    "#]].assert_eq(&take_messages(&mut cluster));

    cluster.replica.state = state;
    for (_, AlertGroup { alert, .. }) in take_groups(&mut cluster) {
        assert_eq!(alert.details.log_tail.is_some(), alert.launch.job.get_team() == "x");
    }
}

#[test]
fn attributes_failures_to_open_breaker_and_alerts_each_blocked_job() {
    let jobs = "{ a: { pool: db }, b: { pool: db }, c: { pool: db }, d: { pool: db }, e: { pool: db }, other: { worker: gpu=1 } }";
    let mut cluster = create_cluster("failure, breaker_open", jobs);
    cluster.simulate_hour("01", &["main"]);
    expect![[r#"
        job | failure: a@01: exit code 1 | stagger rerun a@01
        job | failure: b@01: exit code 1 | stagger rerun b@01
        job | breaker_open: c@01: the circuit breaker of pool db has opened (and 2 more, in 2 other jobs) | the circuit breaker of pool db is open | stagger resume --pool db
        job | failure: c@01: exit code 1 | the circuit breaker of pool db is open | stagger rerun c@01
        job | failure: d@01: exit code 1 | the circuit breaker of pool db is open | stagger rerun d@01
        job | failure: e@01: exit code 1 | the circuit breaker of pool db is open | stagger rerun e@01
    "#]].assert_eq(&take_messages(&mut cluster));
}

#[test]
fn recovers_when_every_failed_time_has_succeeded_even_if_muted() {
    let mut cluster = create_cluster("failure, recovered", "{ a: }");
    cluster.simulate_hour("01", &["a"]);
    let [(_, failure)] = take_groups(&mut cluster).try_into().unwrap();
    add_mute(&mut cluster, MuteTarget::Job("a".parse().unwrap()), 24).unwrap();
    cluster.simulate_hour("02", &["a"]);
    cluster.simulate_hour("03", &[]);
    cluster.trigger_job("a", &TriggerRequest::default());
    cluster.start_rerun(&build_launch_rerun_request("a@01"));
    cluster.run_tasks(&[]);
    assert_eq!(take_messages(&mut cluster), "");

    cluster.start_backfill("a", &build_hourly_backfill_request("02", "02"));
    cluster.run_tasks(&[]);
    let [(_, recovery)] = take_groups(&mut cluster).try_into().unwrap();
    assert_eq!(recovery.format_summary(), "recovered: a: every failed or late run has succeeded");
    assert_eq!(recovery.format_incident_key().unwrap(), failure.format_incident_key().unwrap());

    // An incident that was never sent has no recovery.
    cluster.simulate_hour("04", &["a"]);
    cluster.start_rerun(&build_launch_rerun_request("a@04"));
    cluster.run_tasks(&[]);
    assert_eq!(take_messages(&mut cluster), "");
}

#[test]
fn mutes_only_target_until_expiry() {
    let mut cluster = create_cluster(
        "failure",
        "{ x.a: , x.b: , x.pool: { pool: db }, y.pool: { pool: db }, z.a: }",
    );
    for target in [
        MuteTarget::Job("x.a".parse().unwrap()),
        MuteTarget::Pool("db".parse().unwrap(), "x".parse().ok()),
        MuteTarget::Team("z".parse().unwrap()),
    ] {
        add_mute(&mut cluster, target, 1).unwrap();
    }
    for (hour, expected_jobs) in [("01", "x.b y.pool"), ("02", "x.a x.b x.pool y.pool z.a")] {
        cluster.simulate_hour(hour, &["main"]);
        let groups = take_groups(&mut cluster);
        let mut jobs =
            Vec::from_iter(groups.iter().map(|(_, group)| group.alert.launch.job.as_str()));
        jobs.sort();
        assert_eq!(jobs.join(" "), expected_jobs);
    }
    assert_eq!(cluster.get_state().mutes.list_mutes().count(), 0);
}

#[test]
fn rejects_mute_above_team_limit_but_replaces_existing_mute() {
    let jobs = Vec::from_iter((0..Mute::MAX_COUNT_PER_TEAM).map(|index| format!("x.job{index}")));
    let mut cluster = create_cluster("failure", &format!("{{ {}: , y.a: }}", jobs.join(": , ")));
    for job in jobs.iter().chain(&jobs[..1]) {
        add_mute(&mut cluster, MuteTarget::Job(job.parse().unwrap()), 1).unwrap();
    }
    let [x, y, z] = ["x", "y", "z"]
        .map(|team| add_mute(&mut cluster, MuteTarget::Team(team.parse().unwrap()), 1));
    assert_eq!((x, y), (Err(CommandError::TooManyMutes), Ok(ChangeOutcome::Done)));
    assert_eq!(z, Err(CommandError::NoSuchTeam("z".parse().unwrap())));
}
