//! Tests forward and backward steps of the wall clock.

use stagger_harness::{
    ClusterConfig, FakeClock, LaunchSubscriber, TestEnvironment, get_current_time, wait_for_value,
    wait_until,
};

use crate::{
    TICK_JOB_YAML, assert_history_covers_schedule, assert_one_launch_per_second,
    create_environment, start_cluster, wait_for_ticks,
};

const SECONDS_PER_DAY: i64 = 24 * 3600;

/// Creates the daily job `pay`, which is next due in about 12 hours.
fn write_daily_job(environment: &TestEnvironment) {
    let hour = (get_current_time().as_seconds() / 3600 + 12) % 24;
    environment
        .write_file("jobs/jobs.yaml", format!("jobs: {{ pay: {{ schedule: '0 {hour} * * *' }} }}"));
}

fn wait_for_status_text(environment: &TestEnvironment, text: &str) {
    wait_until(&format!("`{text}` in the status"), || {
        let output = environment.build_command("status").try_run_command();
        output.is_ok_and(|output| output.contains(text))
    });
}

#[test]
fn launches_nothing_after_forward_step_even_across_restart_until_confirmed() {
    let environment = create_environment();
    let clock = FakeClock::new(&environment, "up", 0);
    write_daily_job(&environment);
    let start_server =
        || environment.start_up_daemon(environment.build_up_command().with_clock(&clock));
    let server = start_server();
    clock.set_offset(3 * SECONDS_PER_DAY);
    wait_for_status_text(&environment, "the clock of server 1 has jumped forward by 3d:");
    wait_until("the step to be stored", || environment.get_path("up/clock-step").exists());

    drop(server);
    let _server = start_server();
    wait_for_status_text(&environment, "the clock of server 1 has jumped forward by 3d:");
    environment.build_command("trigger pay").assert_error("confirm-clock");
    assert_eq!(environment.count_rows("launches"), 0);

    environment.build_command("cluster confirm-clock").assert_success();
    wait_until("three catch-up launches", || environment.count_rows("launches") == 3);
    wait_until("the stored step to be deleted", || !environment.get_path("up/clock-step").exists());
}

#[test]
fn catches_up_after_system_suspend() {
    let environment = create_environment();
    let clock = FakeClock::new(&environment, "up", 0);
    write_daily_job(&environment);
    let _server =
        environment.start_up_daemon(environment.build_up_command().with_suspending_clock(&clock));
    clock.set_offset(3 * SECONDS_PER_DAY);
    wait_until("three catch-up launches", || environment.count_rows("launches") == 3);
}

#[test]
fn reports_skewed_follower_and_launches_nothing_early_with_two_servers() {
    let mut cluster = start_cluster(ClusterConfig {
        workers: 0,
        clock_offset: Some(0),
        ..ClusterConfig::default()
    });
    cluster.apply_yaml(TICK_JOB_YAML);
    let skewed_server = cluster.find_follower();
    // The server starts with the wrong time, so it cannot detect a step.
    cluster.servers.remove(&skewed_server);
    cluster.clocks[&skewed_server].set_offset(3 * SECONDS_PER_DAY);
    cluster.start_server(skewed_server);
    let problem = format!("the clock of server {skewed_server} is 3d ahead of the other servers");
    wait_for_status_text(&cluster, &problem);

    // If the other survivor is stopped while an entry commits, only the skewed server can win the election.
    let leader = wait_for_value("a leader with a correct clock", || {
        Some(cluster.find_leader()).filter(|&leader| leader != skewed_server)
    });
    let other_server = (1..=3).find(|id| ![leader, skewed_server].contains(id)).unwrap();
    cluster.servers.remove(&other_server);
    wait_for_ticks(&cluster);
    cluster.servers.remove(&leader);
    cluster.start_server(other_server);
    cluster.servers[&skewed_server].wait_for_output("transferring leadership because");
    wait_for_ticks(&cluster);
    wait_for_status_text(&cluster, &problem);

    let mut subscriber = LaunchSubscriber::new(&cluster.nats);
    let launches = subscriber.read_launches();
    assert!(launches.iter().all(|launch| launch.planned_at <= launch.stored_at));
    assert_one_launch_per_second(launches);
}

#[test]
fn blocks_launching_until_clock_jump_is_corrected() {
    let environment = create_environment();
    let clock = FakeClock::new(&environment, "up", 0);
    environment.write_file("jobs/jobs.yaml", TICK_JOB_YAML);
    let _server = environment.start_up_daemon(environment.build_up_command().with_clock(&clock));
    wait_for_ticks(&environment);

    clock.set_offset(
        "2098-01-01T00:00:00Z".parse::<stagger_model::Timestamp>().unwrap().as_seconds()
            - get_current_time().as_seconds(),
    );
    wait_until("stagger_launching_held to be 1", || {
        environment.read_metric(1, "stagger_launching_held") == Some(1)
    });
    assert!(environment.build_command("status").assert_success().contains("confirm-clock"));
    clock.set_offset(0);
    wait_for_ticks(&environment);
    assert_history_covers_schedule(&environment, "ops.tick");
    assert_eq!(
        environment.count_rows("launches WHERE scheduled_at > '2097-01-01' OR outcome = 'skipped'"),
        0
    );
}

#[test]
fn applies_catchup_policy_after_confirmed_clock_jump() {
    let environment = create_environment();
    let clock = FakeClock::new(&environment, "up", 0);
    // The schedule fires in about 12 hours, so only the clock jump makes a launch due.
    let schedule = format!("0 {} * * *", (get_current_time().as_seconds() / 3600 + 12) % 24);
    let jobs = "{ all: { max_backlog: 30 }, latest: { catchup: latest }, none: { catchup: none } }";
    environment.write_file(
        "jobs/jobs.yaml",
        format!("defaults: {{ schedule: {schedule} }}\njobs: {jobs}"),
    );
    let _server = environment.start_up_daemon(environment.build_up_command().with_clock(&clock));

    clock.set_offset(40 * SECONDS_PER_DAY);
    wait_until("stagger_launching_held to be 1", || {
        environment.read_metric(1, "stagger_launching_held") == Some(1)
    });
    environment.build_command("cluster confirm-clock").assert_success();
    let query = "SELECT job, coalesce(reason, cause) AS what, sum(times) FROM launches GROUP BY 1, 2 ORDER BY 1, 2";
    wait_until("the catch-up launches", || !environment.query_rows(query).is_empty());
    assert_eq!(
        environment.query_rows(query),
        ["all,backlog,10", "all,catchup,30", "latest,catchup,1", "latest,late,39", "none,late,40"]
    );
}

#[test]
fn duplicates_no_launch_after_backward_clock_step() {
    let cluster = start_cluster(ClusterConfig {
        servers: 1,
        workers: 0,
        clock_offset: Some(0),
        ..ClusterConfig::default()
    });
    cluster.apply_yaml(TICK_JOB_YAML);
    wait_for_ticks(&cluster);
    cluster.clocks[&1].set_offset(-3);
    wait_for_ticks(&cluster);
    assert_one_launch_per_second(LaunchSubscriber::new(&cluster.nats).read_launches());
}

#[test]
fn transfers_leadership_on_leader_clock_skew() {
    let cluster = start_cluster(ClusterConfig {
        workers: 0,
        clock_offset: Some(0),
        ..ClusterConfig::default()
    });
    cluster.apply_yaml(TICK_JOB_YAML);
    wait_for_ticks(&cluster);
    let skewed_leader = cluster.find_leader();
    cluster.clocks[&skewed_leader].set_offset(SECONDS_PER_DAY);
    wait_until("a leadership transfer", || cluster.find_leader() != skewed_leader);
    wait_for_ticks(&cluster);
    assert_eq!(cluster.count_rows("launches WHERE outcome = 'skipped' OR cause = 'catchup'"), 0);
    assert_one_launch_per_second(LaunchSubscriber::new(&cluster.nats).read_launches());
}
