//! Tests the PostgreSQL wire protocol (`--sql-listen`) with psql, JDBC and Python clients.

use std::io::{Read, Write};
use std::process::Command;

use stagger_harness::{
    ClusterConfig, DaemonProcess, TestCluster, TestEnvironment, find_tool, wait_until,
};

use crate::{create_environment, run_python};

fn start_sql_daemon(environment: &TestEnvironment, flags: &str) -> DaemonProcess {
    let command = environment
        .build_up_command()
        .with_arg(format!("--sql-listen={}", environment.get_address(5432)));
    environment.start_up_daemon(
        flags.split_whitespace().fold(command, |command, flag| command.with_arg(flag)),
    )
}

fn start_sql_server(flags: &str) -> (TestEnvironment, DaemonProcess) {
    let environment = create_environment();
    environment.write_file(
        "jobs/jobs.yaml",
        "jobs: { ops.gc: { run: 'true' }, sales.load: { run: 'true' } }",
    );
    let server = start_sql_daemon(&environment, flags);
    for (launch_count, job) in (1..).zip(["ops.gc", "sales.load"]) {
        environment.build_command("trigger --wait").with_arg(job).assert_success();
        wait_until("the launch to be published", || {
            environment.count_rows("launches WHERE sequence > 0") == launch_count
        });
        environment.build_command("backup backup").assert_success();
    }
    (environment, server)
}

pub fn format_database_url(environment: &TestEnvironment, token: &str) -> String {
    format!("postgresql://anyone:{token}@{}/anything", environment.get_address(5432))
}

/// Runs `commands` in one psql connection to `url`, and returns stdout followed by stderr.
pub fn run_psql(environment: &TestEnvironment, url: &str, commands: &[&str]) -> String {
    let mut psql = Command::new(find_tool("").join("psql"));
    psql.current_dir(environment.get_path("")).args([
        "--no-psqlrc",
        "--no-align",
        "--tuples-only",
        url,
    ]);
    let output = psql.args(commands.iter().flat_map(|command| ["-c", command])).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap().trim_end().into()
}

#[test]
#[ignore = "requires psql"]
fn psql_runs_meta_commands_and_queries() {
    let (environment, _server) = start_sql_server("");
    let run_command = |command| {
        run_psql(
            &environment,
            &format_database_url(&environment, TestEnvironment::TOKEN),
            &[command],
        )
    };
    for (command, expected_output) in [
        ("\\dt", "public|launches|table"),
        ("\\dv", "public|spikes|view"),
        ("\\d", "public|moire|view"),
        ("\\d runs", "queued_at|timestamp with time zone"),
        ("\\d spikes", "top_jobs|text"),
        ("\\d+", "public|spikes|view"),
        ("\\d+ attempts", "|the contents of `STAGGER_OUTPUT`"),
        ("\\d+ spikes", "top_jobs|text"),
        ("\\dt+", "public|launches|table"),
        ("\\dn+", "public"),
        ("\\l+", "stagger"),
        ("\\copy runs (job, state) TO STDOUT CSV HEADER", "ops.gc,succeeded"),
        ("\\copy runs FROM jobs/jobs.yaml", "read-only"),
        ("SHOW TIME ZONE", "UTC"),
        (
            "SELECT extract(epoch FROM (queued_at + INTERVAL '101.25 seconds') - queued_at) FROM runs",
            "101.25",
        ),
        ("SELECT to_timestamp(0) AT TIME ZONE 'Asia/Tokyo'", "1970-01-01 09:00:00"),
        ("SELECT TIMESTAMP '1970-01-01 10:00:00' AT TIME ZONE 'Asia/Tokyo'", "01:00:00+00"),
        ("SELECT now() AT TIME ZONE '+02:00'", "the zone's name"),
        (
            "SELECT count(*) FROM runs WHERE queued_at AT TIME ZONE 'Asia/Tokyo' > (now() AT TIME ZONE 'UTC') + INTERVAL '8 hours'",
            "2",
        ),
        ("SELECT to_char(now(), '%Y')", "date_format"),
        (
            "SET statement_timeout = '200ms'; SELECT count(*) FROM range(1000000000000) WHERE value % 7 = 1",
            "statement timeout",
        ),
        ("SET statement_timeout = '5s'; SELECT current_setting('statement_timeout')", "5s"),
        ("SET enable_seqscan = off", "not supported"),
        ("SET TIME ZONE 'Asia/Tokyo'", "always UTC"),
    ] {
        assert!(
            run_command(command).contains(expected_output),
            "{command}: {}",
            run_command(command)
        );
    }
    assert_eq!(
        run_command("SELECT job, state FROM runs ORDER BY 1"),
        "ops.gc|succeeded\nsales.load|succeeded"
    );
    assert_eq!(run_command("BEGIN; SELECT 1; SELECT 2; COMMIT"), "BEGIN\n1\n2\nCOMMIT");
}

#[test]
#[ignore = "requires psql"]
fn psql_enforces_authorization_read_only_access_and_limits() {
    let (environment, server) = start_sql_server("--query-memory=200");
    let run_with_token = |token: &str, commands: &[&str]| {
        run_psql(&environment, &format_database_url(&environment, token), commands)
    };
    assert!(
        run_with_token("wrong-0123456789abcdef", &["SELECT 1"])
            .contains("invalid token for this cluster")
    );
    let worker_token =
        environment.build_command("token create hands --role worker").assert_success();
    assert!(run_with_token(&worker_token, &["SELECT 1"]).contains("requires role read"));

    let sales_token =
        environment.build_command("token create analyst --role read --team sales").assert_success();
    let all_tables_query = "SELECT job FROM launches UNION SELECT job FROM attempts UNION SELECT job FROM stagger.public.jobs";
    assert_eq!(run_with_token(&sales_token, &[all_tables_query]), "sales.load");
    let revoke_command = format!(
        "\\! STAGGER_URL={} STAGGER_TOKEN={} {} token revoke analyst",
        environment.get_url(1),
        TestEnvironment::TOKEN,
        crate::BINARY
    );
    let revocation_output =
        run_with_token(&sales_token, &["SELECT 'before'", &revoke_command, "SELECT 'af' || 'ter'"]);
    assert!(
        revocation_output.contains("before")
            && revocation_output.contains("has been revoked")
            && !revocation_output.contains("after"),
        "{revocation_output}"
    );

    let assert_error_retains_connection = |query: &str, expected_output: &str| {
        let output = run_with_token(TestEnvironment::TOKEN, &[query, "SELECT 'still here'"]);
        assert!(
            output.contains(expected_output) && output.contains("still here"),
            "{query}: {output}"
        );
    };
    for (query, expected_output) in [
        ("CREATE TABLE t AS SELECT 1", "read-only"),
        ("INSERT INTO jobs (job) VALUES ('x')", "read-only"),
        ("COPY (SELECT 1) TO 'leak.csv'", "read-only"),
        ("EXPLAIN ANALYZE CREATE VIEW v AS SELECT 1", "read-only"),
        ("SELECT * FROM 'jobs/jobs.yaml'", "not found"),
        (
            "SELECT length(repeat(chr(CAST(value AS INT) % 9 + 65), 90000000)) FROM range(20)",
            "memory limit of 200 MiB",
        ),
    ] {
        assert_error_retains_connection(query, expected_output);
    }
    assert!(!environment.get_path("leak.csv").exists());
    environment.write_file("long.sql", format!("SELECT '{}'", "x".repeat(2 << 20)));
    assert!(!run_with_token(TestEnvironment::TOKEN, &["\\i long.sql"]).contains("xxx"));

    // The other queries have the default timeout, because a query runs at low priority and can take seconds.
    server.stop_gracefully();
    let _server = start_sql_daemon(&environment, "--query-timeout=3s");
    assert_error_retains_connection(
        "SELECT count(*) FROM range(1000000000000) WHERE value % 7 = 1",
        "exceeded the timeout of 3s",
    );
}

#[test]
#[ignore = "requires psql"]
fn psql_reads_one_snapshot_in_repeatable_read_transaction() {
    let (environment, _server) = start_sql_server("");
    let trigger_command = format!(
        "\\! STAGGER_URL={} STAGGER_TOKEN={} {} trigger ops.gc >/dev/null",
        environment.get_url(1),
        TestEnvironment::TOKEN,
        crate::BINARY
    );
    let count_runs = "SELECT count(*) FROM runs";
    for (begin, expected) in [
        ("BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN 2 2 COMMIT 3"),
        ("BEGIN", "BEGIN 3 4 COMMIT 4"),
    ] {
        let commands = [begin, count_runs, &trigger_command, count_runs, "COMMIT", count_runs];
        let output = run_psql(
            &environment,
            &format_database_url(&environment, TestEnvironment::TOKEN),
            &commands,
        );
        assert_eq!(output.replace('\n', " "), expected);
    }
}

#[test]
#[ignore = "requires PostgreSQL and the Python packages"]
fn python_compares_results_with_real_postgres() {
    let environment = create_environment();
    let directory = crate::get_project_root().join("testing/python/differential");
    environment.write_file("jobs/jobs.yaml", std::fs::read(directory.join("jobs.yaml")).unwrap());
    let _server = start_sql_daemon(&environment, "");
    for command in [
        "backfill sales.daily --from 2026-03-20 --to 2026-04-02",
        "backfill sales.weekly --from 2026-01-01 --to 2026-04-01",
        "backfill ops.published --from 2026-01-01 --to 2026-06-01",
        "backup backup",
        "backfill ops.hourly --from 2026-03-27 --to 2026-03-30",
        "trigger adhoc",
        "trigger sales.daily --param region=us --param limit=25",
        "rerun sales.daily --date 2026-03-28",
    ] {
        environment.build_command(command).assert_success();
        wait_until("the runs to finish", || {
            environment.count_rows("runs WHERE finished_at IS NULL") == 0
                && environment.count_rows("launches WHERE sequence IS NULL") == 0
        });
    }
    let postgres = find_tool("postgres").display().to_string();
    run_python(
        &environment,
        "differential/test_differential.py",
        [
            ("DATABASE", format_database_url(&environment, TestEnvironment::TOKEN)),
            ("POSTGRES", postgres),
        ],
    );
}

#[test]
#[ignore = "requires psql"]
fn psql_requires_tls_when_server_has_certificate() {
    let environment = create_environment();
    crate::tls::write_certificates(&environment);
    environment.write_file("jobs/jobs.yaml", "jobs:");
    let _server = environment
        .build_up_command()
        .with_arg("--tls-cert=cert.pem")
        .with_arg("--tls-key=key.pem")
        .with_arg(format!("--sql-listen={}", environment.get_address(5432)))
        .spawn_daemon("up");
    let query_with_options = |options| {
        run_psql(
            &environment,
            &format!("{}?{options}", format_database_url(&environment, TestEnvironment::TOKEN)),
            &["SELECT 42"],
        )
    };
    wait_until("the SQL listener to accept a TLS connection", || {
        query_with_options("sslmode=verify-full&sslrootcert=ca.pem") == "42"
    });
    assert!(query_with_options("sslmode=disable").contains("requires TLS"));
    environment
        .build_command("up jobs --data other --sql-listen 0.0.0.0:5432")
        .assert_error("without TLS");
}

#[test]
#[ignore = "requires Java and the JDBC driver"]
fn jdbc_lists_tables_and_columns() {
    let (environment, _server) = start_sql_server("");
    let output = Command::new(find_tool("java"))
        .args(["-Duser.timezone=Asia/Tokyo", "-cp"])
        .args([
            find_tool("postgresql.jar"),
            crate::get_project_root().join("testing/java/JdbcTest.java"),
        ])
        .arg(format!("jdbc:postgresql://{}/stagger", environment.get_address(5432)))
        .arg(TestEnvironment::TOKEN)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    expect_test::expect![[r#"
        catalogs: [postgres, stagger]
        schemas: [information_schema, pg_catalog, public]
        tables: [alerts|TABLE, attempts|TABLE, backfills|TABLE, failures|TABLE, job_dependencies|TABLE, job_tasks|TABLE, jobs|TABLE, launches|TABLE, mutes|TABLE, pool_events|TABLE, pools|TABLE, runs|TABLE, tasks|TABLE, retry_storms|VIEW, spikes|VIEW]
        views: [spikes]
        columns: [queued_at|timestamptz|when the run was launched or rerun]
        primary keys: []
        foreign keys: []
        indexes: []
        has timestamptz: true
        schema: public
        type: text
        jobs: [ops.gc, sales.load]
    "#]].assert_eq(&String::from_utf8_lossy(&output.stdout));
}

#[test]
fn enables_tcp_keepalive_on_idle_connection() {
    let (environment, _server) = start_sql_server("");
    let connection = std::net::TcpStream::connect(environment.get_address(5432)).unwrap();
    let client_port = format!(":{:04X}", connection.local_addr().unwrap().port());
    // In `/proc/net/tcp`, field 5 starts with the timer type, and type 2 is the keepalive timer. See proc_net_tcp(5).
    let has_timer = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields[1].ends_with(&format!(":{:04X}", environment.get_address(5432).port()))
            && fields[2].ends_with(&client_port)
            && fields[5].starts_with("02:")
    };
    wait_until("the keepalive timer", || {
        std::fs::read_to_string("/proc/net/tcp").unwrap().lines().any(has_timer)
    });
}

#[test]
#[ignore = "requires nats-server"]
fn returns_sqlstate_57p03_on_login_without_leader() {
    let mut cluster = TestCluster::start_cluster(
        crate::BINARY,
        ClusterConfig { workers: 0, ..ClusterConfig::default() },
    );
    cluster.servers.clear();
    let listen_option = format!("--sql-listen={}", cluster.get_address(5432));
    let _server = cluster.build_server_command(1).with_arg(listen_option).spawn_daemon("alone");
    let address = cluster.get_address(5432);
    wait_until("the SQL listener to accept a connection", || {
        std::net::TcpStream::connect(address).is_ok()
    });
    let mut connection = std::net::TcpStream::connect(address).unwrap();
    let encode_frame = |body: &[u8]| [&(body.len() as u32 + 4).to_be_bytes(), body].concat();
    let password = encode_frame(format!("{}\0", TestEnvironment::TOKEN).as_bytes());
    connection
        .write_all(&[&encode_frame(b"\0\x03\0\0user\0analyst\0\0")[..], b"p", &password].concat())
        .unwrap();
    let mut response = Vec::new();
    connection.read_to_end(&mut response).unwrap();
    let response = String::from_utf8_lossy(&response);
    assert!(response.contains("\0C57P03\0"), "{response}");
}

#[test]
fn queries_task_output_with_json_operators() {
    let environment = create_environment();
    environment.write_file(
        "jobs/jobs.yaml",
        r#"jobs: { list: { run: 'printf "rows=7\nfile=a\nfile=b" > $STAGGER_OUTPUT' } }"#,
    );
    let _server = environment.start_up_daemon(environment.build_up_command());
    environment.build_command("trigger list --wait").assert_success();
    let query = "SELECT (a.output ->> 'rows')::int + 1, output -> 'file' ->> 1, output ? 'other' FROM attempts a";
    assert_eq!(environment.query_rows(query), ["8,b,false"]);
}

#[test]
#[ignore = "requires the Python packages"]
fn python_reads_history_with_psycopg_pandas_pyarrow_and_polars() {
    let (environment, _server) = start_sql_server("");
    let history = environment.get_path("up/history").display().to_string();
    run_python(
        &environment,
        "test_clients.py",
        [
            ("DATABASE", format_database_url(&environment, TestEnvironment::TOKEN)),
            ("HISTORY", history),
        ],
    );
}
