//! Tests authentication and authorization: tokens, roles and teams.

use stagger_harness::{ClusterConfig, TestEnvironment, block_on, wait_until};

use crate::{create_environment, create_http_client, start_cluster, start_standalone_server};

const TWO_TEAMS_YAML: &str = "jobs: { hr.pay: { run: echo salaries }, ops.gc: { run: 'true' } }";

fn create_token(environment: &TestEnvironment, arguments: &str) -> String {
    environment.build_command(&format!("token create {arguments}")).assert_success()
}

#[test]
fn serves_only_health_and_metrics_without_token() {
    let (environment, _server) = start_standalone_server(TWO_TEAMS_YAML);
    let fetch_status = |path| environment.fetch_page(1, path).unwrap().0;
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(fetch_status), [200; 3]);
    assert_eq!(
        ["/api/v1/jobs", "/api/v1/status", "/api/v1/sql", "/api/v1/none", "/", "/peer"]
            .map(fetch_status),
        [401; 6]
    );
    environment
        .build_command("jobs")
        .with_token("another-0123456789abcdef")
        .assert_error("invalid token for this cluster");

    // The Raft endpoint `/peer` rejects even a token with the `admin` role.

    let request = create_http_client()
        .post(environment.get_url(1) + "/peer")
        .bearer_auth(create_token(&environment, "boss --role admin"));
    assert_eq!(block_on(async { request.send().await }).unwrap().status(), 401);
}

#[test]
fn authorizes_commands_by_role() {
    let (environment, _server) = start_standalone_server(TWO_TEAMS_YAML);
    let commands =
        ["jobs", "trigger ops.gc", "apply jobs", "token list", "cluster lead 1", "backup backup"];
    for (role, allowed_count) in
        [("worker", 0), ("read", 1), ("operate", 2), ("deploy", 3), ("admin", 6)]
    {
        let token = create_token(&environment, &format!("{role} --role {role}"));
        for (index, arguments) in commands.into_iter().enumerate() {
            let command = environment.build_command(arguments).with_token(&token);
            if index < allowed_count {
                drop(command.assert_success())
            } else {
                command.assert_error("the request requires role")
            }
        }
    }
}

#[test]
fn restricts_team_token_to_team_jobs() {
    let (environment, _server) = start_standalone_server("jobs:");
    environment.apply_yaml(TWO_TEAMS_YAML);
    let other_team_launch = environment.build_command("trigger hr.pay --wait").assert_success();
    let token = create_token(&environment, "ci --role deploy --team ops");
    let build_ops_command =
        |arguments: &str| environment.build_command(arguments).with_token(&token);

    for arguments in [
        "trigger hr.pay",
        "pause hr.pay",
        "pause --team hr",
        &format!("logs {other_team_launch}"),
        &format!("cancel {other_team_launch}"),
    ] {
        build_ops_command(arguments).assert_error("limited to team ops");
    }
    build_ops_command("apply applied.yaml").assert_error("`hr.pay` is not a job of team ops");
    for table in ["jobs", "launches", "runs", "tasks", "attempts", "alerts", "audit"] {
        let output = build_ops_command("sql")
            .with_arg(format!("SELECT * FROM stagger.public.{table}"))
            .assert_success();
        assert!(!output.contains("hr.pay"), "{output}");
    }

    environment.write_file("ops.yaml", "jobs: { ops.new: }");
    build_ops_command("apply ops.yaml --team ops --prune").assert_success();
    build_ops_command("pause --all").assert_success();
    assert_eq!(
        environment.query_rows("SELECT job, paused FROM jobs ORDER BY job"),
        ["hr.pay,false", "ops.new,true"]
    );
    environment.build_command("apply ops.yaml --prune").assert_error("`prune` requires `team`");
}

#[test]
fn audits_every_mutating_command() {
    let (environment, _server) = start_standalone_server("jobs:");
    let token = create_token(&environment, "ci --role admin");
    environment.write_file("a.yaml", "jobs: { a: { run: 'true', worker: { is: absent } } }");
    let run_command =
        |arguments: &str| environment.build_command(arguments).with_token(&token).assert_success();
    run_command("apply a.yaml");
    let launch = run_command("trigger a");
    for arguments in [
        "pause a",
        "resume a",
        &format!("cancel {launch}"),
        "cluster lead 1",
        "backup b",
        "token revoke ci",
    ] {
        run_command(arguments);
    }
    assert_eq!(
        environment.query_rows("SELECT action FROM audit WHERE actor = 'ci' ORDER BY at"),
        ["apply", "trigger", "pause", "resume", "cancel", "cluster lead", "backup", "token revoke"]
    );
}

#[test]
fn rejects_revoked_token_on_every_server_immediately() {
    let cluster = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    let token = create_token(&cluster, "analyst --role read");
    let build_jobs_command = |id| {
        cluster
            .build_command("jobs")
            .with_env("STAGGER_URL", cluster.get_url(id))
            .with_token(&token)
    };
    (1..=3).for_each(|id| drop(build_jobs_command(id).assert_success()));
    assert_eq!(cluster.build_command("token list").read_json_rows()[0]["name"], "analyst");
    cluster.build_command("token revoke analyst").assert_success();
    (1..=3).for_each(|id| build_jobs_command(id).assert_error("revoked"));
}

#[test]
fn leases_only_attempts_authorized_by_worker_token() {
    let cluster =
        start_cluster(ClusterConfig { servers: 1, workers: 0, ..ClusterConfig::default() });
    cluster.apply_yaml(TWO_TEAMS_YAML);
    let tokens = [
        create_token(&cluster, "a --role worker --team ops"),
        create_token(&cluster, "b --role deploy"),
        "another-0123456789abcdef".into(),
    ];
    let workers = [0, 1, 2].map(|id| {
        cluster
            .build_worker_command(id)
            .with_token(&tokens[usize::from(id)])
            .spawn_daemon(&format!("worker{id}"))
    });
    cluster.build_command("trigger hr.pay").assert_success();
    cluster.build_command("trigger ops.gc --wait").assert_success();
    workers[1..].iter().for_each(|worker| worker.wait_for_output("accept this worker's token"));
    assert_eq!(cluster.build_command("workers").read_json_rows().len(), 1);

    cluster.build_command("token revoke a").assert_success();
    cluster.build_command("trigger ops.gc").assert_success();
    wait_until("the worker's revoked token to be rejected", || {
        workers[0].read_output().contains("accept this worker's token")
    });
    assert_eq!(cluster.count_rows("runs WHERE state = 'queued'"), 2);
    wait_until("the status to report the three rejected workers", || {
        let status = cluster.build_command("status").assert_success();
        ["token has been revoked", "token has the role deploy", "token is not derived from"]
            .iter()
            .all(|cause| status.contains(cause))
    });
}

#[test]
fn expires_worker_token_only_by_trusted_time() {
    let config =
        ClusterConfig { servers: 1, workers: 0, clock_offset: Some(0), ..Default::default() };
    let cluster = start_cluster(config);
    let token = create_token(&cluster, "a --role worker --expires-in 1h");
    cluster.clocks[&1].set_offset(2 * 3_600);
    let _worker = cluster.build_worker_command(1).with_token(&token).spawn_daemon("worker");
    wait_until("the worker to connect while the server's clock is wrong", || {
        cluster.build_command("workers").read_json_rows().len() == 1
    });

    cluster.set_confirmed_clock_offset(2 * 3_600);
    wait_until("the status to report the expired token", || {
        cluster.build_command("status").assert_success().contains("its token expired at")
    });
}

#[test]
fn rejects_weak_token() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", "jobs:");
    environment.build_up_command().with_token("hunter2").assert_error("too weak");
    environment
        .build_command(&format!(
            "server --data data --listen {} --nats {}",
            environment.get_address(1),
            environment.get_address(2)
        ))
        .with_token("")
        .assert_error("set STAGGER_TOKEN");
}
