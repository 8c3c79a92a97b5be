//! Tests resource limits on requests and queries, and the rejection of SQL writes and file access.

use stagger_harness::{TestEnvironment, block_on};

use crate::{
    TICK_JOB_YAML, create_environment, create_http_client, start_standalone_server, wait_for_ticks,
};

#[test]
fn rejects_sql_writes_and_file_access() {
    let (environment, _server) = start_standalone_server(TICK_JOB_YAML);
    environment.write_file("secret.csv", "word\nswordfish\n");
    let (secret_path, output_path) = (
        environment.get_path("secret.csv").display().to_string(),
        environment.get_path("out.csv").display().to_string(),
    );
    for statement in [
        format!("SELECT * FROM '{secret_path}'"),
        format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{secret_path}'"),
        format!("COPY jobs TO '{output_path}'"),
        format!("EXPLAIN ANALYZE COPY jobs TO '{output_path}'"),
        format!("SELECT 1; COPY jobs TO '{output_path}'"),
        "SELECT * INTO t FROM jobs".into(),
        "INSERT INTO jobs (job) VALUES ('x')".into(),
        "DELETE FROM jobs".into(),
        "DROP TABLE jobs".into(),
        "SET datafusion.runtime.memory_limit = '100G'".into(),
    ] {
        let result = environment.build_command("sql").with_arg(&statement).try_run_command();
        assert!(
            result.as_ref().is_err_and(|error| !error.contains("swordfish")),
            "{statement}: {result:?}"
        );
    }
    assert!(!environment.get_path("out.csv").exists());
    assert_eq!(environment.count_rows("jobs"), 1);
}

#[test]
fn aborts_query_over_limit_and_continues_launching() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", TICK_JOB_YAML);
    let server =
        environment.start_up_daemon(environment.build_up_command().with_arg("--query-timeout=2s"));
    let build_sql_command = |query: &str| environment.build_command("sql").with_arg(query);
    build_sql_command("SELECT sum(value) FROM range(9000000000000000)")
        .assert_error("exceeded the timeout of 2s");
    drop(server);

    // The other limits are tested with the default timeout, because a query runs at low priority and can take seconds.
    let _server =
        environment.start_up_daemon(environment.build_up_command().with_arg("--query-memory=200"));
    build_sql_command(&format!("SELECT 1{}", " ".repeat(70_000))).assert_error("too long");
    build_sql_command(&format!("SELECT {}1{}", "(".repeat(30_000), ")".repeat(30_000)))
        .assert_error("recursion limit");
    build_sql_command("SELECT array_agg(value) FROM range(9000000000)")
        .assert_error("memory limit of 200 MiB");
    // DataFusion's memory accounting excludes allocations inside functions such as `repeat` and `range`.
    build_sql_command("SELECT length(repeat('x', 1000000000))")
        .assert_error("memory limit of 200 MiB");
    build_sql_command("SELECT cardinality(range(0, 100000000))")
        .assert_error("memory limit of 200 MiB");
    wait_for_ticks(&environment);
}

#[test]
fn rejects_oversized_request() {
    let (environment, _server) = start_standalone_server(TICK_JOB_YAML);

    let request = create_http_client()
        .post(environment.get_url(1) + "/api/v1/pause")
        .bearer_auth(TestEnvironment::TOKEN)
        .body(vec![b' '; (1 << 20) + 1]);
    assert_eq!(block_on(async { request.send().await }).unwrap().status(), 413);
}
