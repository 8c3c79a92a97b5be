//! Tests `/metrics`, and the alerting rules and dashboards in `deploy/`, against a real Prometheus server.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use stagger_benchmarks::format_job_file;
use stagger_harness::{
    ClusterConfig, DaemonProcess, TestCluster, TestEnvironment, block_on, find_tool,
    get_current_time, wait_until,
};
use stagger_model::{LaunchCause, Placement, ProblemKind};

use crate::history_fixture::HistoryFixture;
use crate::{
    BLOCKING_SCRIPT, create_http_client, get_project_root, start_blocking_task, start_cluster,
    start_standalone_server,
};

const PROMETHEUS_PORT: u16 = 9090;
const ALERTMANAGER_PORT: u16 = 9093;

fn read_deploy_file(name: &str) -> String {
    fs::read_to_string(get_project_root().join("deploy").join(name)).unwrap()
}

/// Returns every panel of every Grafana dashboard.
fn read_dashboard_panels() -> Vec<Value> {
    let files = fs::read_dir(get_project_root().join("deploy/grafana/dashboards")).unwrap();
    files
        .map(|file| serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap())
        .flat_map(|dashboard: Value| dashboard["panels"].as_array().unwrap().clone())
        .collect()
}

/// Returns the value of `field` in every panel target of every Grafana dashboard.
fn read_dashboard_queries(field: &str) -> Vec<String> {
    let panels = read_dashboard_panels();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> =
        targets.filter_map(|target| Some(target[field].as_str()?.to_owned())).collect();
    assert!(queries.len() >= 5);
    queries
}

/// Replaces the Grafana variables in `query`.
fn interpolate_variables(query: &str, cluster_label: &str) -> String {
    query.replace("$__rate_interval", "1m").replace("$cluster", cluster_label)
}

/// Starts Prometheus with the shipped configuration. It scrapes `cluster` as `production`, and `staging_server` as `staging`.
fn start_prometheus(
    cluster: &TestCluster,
    staging_server: Option<SocketAddr>,
    rules: &str,
) -> DaemonProcess {
    let servers = [1, 2, 3].map(|id| cluster.get_server_address(id).to_string()).join(", ");
    let mut config = read_deploy_file("prometheus/prometheus.yml")
        .replace("15s", "1s")
        .replace("scheme: https", "")
        .replace("tls_config: { ca_file: ca.pem }", "")
        .replace("127.0.0.1:9093", &cluster.get_address(ALERTMANAGER_PORT).to_string())
        .replace("10.0.0.1:7400, 10.0.0.2:7400, 10.0.0.3:7400", &servers);
    if let Some(address) = staging_server {
        config +=
            &format!("      - {{ targets: ['{address}'], labels: {{ cluster: staging }} }}\n");
    }
    cluster.write_file("prometheus.yml", config);
    cluster.write_file("alerts.yml", rules);
    cluster.write_file("metrics.token", TestEnvironment::TOKEN);
    let mut command = Command::new(find_tool("prometheus"));
    command
        .current_dir(cluster.get_path(""))
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"])
        .arg("--rules.alert.resend-delay=1s")
        .arg(format!("--web.listen-address={}", cluster.get_address(PROMETHEUS_PORT)));
    DaemonProcess::spawn_command(&mut command, cluster.get_path("prometheus.log"))
}

/// Accepts one request to Alertmanager's API on `listener`, and returns its alerts. Returns `None` if there is no complete request.
fn receive_alerts(listener: &TcpListener) -> Option<Vec<Value>> {
    let mut reader = BufReader::new(listener.accept().ok()?.0);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let header_lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    assert_eq!(header_lines.first()?, "POST /api/v2/alerts HTTP/1.1");
    let alerts = serde_json::Deserializer::from_reader(&mut reader).into_iter().next()?.ok();
    reader.get_mut().write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n").ok();
    alerts
}

/// Runs an instant query. Returns `None` if Prometheus is not ready or rejects `query`.
fn query_prometheus(environment: &TestEnvironment, query: &str) -> Option<Vec<f64>> {
    let request = create_http_client()
        .get(format!("http://{}/api/v1/query", environment.get_address(PROMETHEUS_PORT)))
        .query(&[("query", query)]);
    let response: Value = block_on(async { request.send().await?.json().await }).ok()?;
    let parse_value = |series: &Value| series["value"][1].as_str().unwrap().parse().unwrap();
    Some(response["data"]["result"].as_array()?.iter().map(parse_value).collect())
}

#[test]
fn every_alert_has_passing_rule_test_and_runbook_entry() {
    for (program, arguments) in [
        ("promtool", "check config --syntax-only prometheus.yml"),
        ("promtool", "test rules alerts.test.yml"),
        ("amtool", "check-config alertmanager.yml"),
    ] {
        let directory = get_project_root().join("deploy/prometheus");
        let output = Command::new(find_tool(program))
            .args(arguments.split(' '))
            .current_dir(directory)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let (tests, runbook) =
        (read_deploy_file("prometheus/alerts.test.yml"), read_deploy_file("../docs/runbook.md"));
    for alert in read_deploy_file("prometheus/alerts.yml")
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(
            tests.contains(&format!("alertname: {alert}\n"))
                && runbook.contains(&format!("## {alert}\n")),
            "{alert}"
        );
    }
}

#[test]
fn every_problem_kind_has_runbook_row_with_its_severity() {
    let (rules, runbook) =
        (read_deploy_file("prometheus/alerts.yml"), read_deploy_file("../docs/runbook.md"));
    let list_matched_kinds = |operator: &str| -> Vec<&str> {
        let patterns = rules.split(operator).skip(1).filter_map(|text| text.split('"').next());
        patterns.flat_map(|pattern| pattern.split('|')).collect()
    };
    let (critical_kinds, non_warning_kinds) =
        (list_matched_kinds("kind=~\""), list_matched_kinds("kind!~\""));
    let kinds: Vec<_> = ProblemKind::ALL.iter().map(|kind| kind.as_str()).collect();
    assert!(critical_kinds.iter().all(|kind| non_warning_kinds.contains(kind)));
    assert!(non_warning_kinds.iter().all(|kind| kinds.contains(kind)));
    for kind in kinds {
        let alert = match (critical_kinds.contains(&kind), non_warning_kinds.contains(&kind)) {
            (true, _) => "critical",
            (false, true) => "[Stagger",
            (false, false) => "warning",
        };
        let row_prefix = format!("| `{kind}` | {alert}");
        assert!(runbook.contains(&row_prefix), "docs/runbook.md has no row {row_prefix}");
    }
}

#[test]
fn tiles_and_alerts_report_outage_of_one_cluster() {
    let mut production = start_cluster(ClusterConfig { workers: 0, ..ClusterConfig::default() });
    let (staging, _staging_server) = start_standalone_server("jobs:");
    let rules = read_deploy_file("prometheus/alerts.yml");
    let immediate_rules: String =
        rules.split_inclusive('\n').filter(|line| !line.trim().starts_with("for: ")).collect();
    let _prometheus =
        start_prometheus(&production, Some(staging.get_server_address(1)), &immediate_rules);

    let mut tiles = read_dashboard_panels();
    tiles.retain(|panel| panel["type"] == "stat");
    // With a range query, a tile would show its last value from before the outage.
    assert!(tiles.iter().all(|tile| {
        tile["targets"][0]["instant"] == true && tile["targets"][0]["range"] == false
    }));
    // Returns the values by title, and omits the tiles that show "Unknown".
    let read_tile_values = |environment: &TestEnvironment, cluster_label: &str| {
        let read_tile = |tile: &Value| {
            let query = interpolate_variables(tile["targets"][0]["expr"].as_str()?, cluster_label);
            let value = *query_prometheus(environment, &query)?.first()?;
            Some((tile["title"].as_str()?.to_owned(), value))
        };
        tiles.iter().filter_map(read_tile).collect::<BTreeMap<_, _>>()
    };
    let wait_for_all_tiles = |environment: &TestEnvironment, cluster_label: &str| {
        wait_until(&format!("every tile of {cluster_label} to have a value"), || {
            let values = read_tile_values(environment, cluster_label);
            values.len() == tiles.len() && values["Leaders"] == 1.0
        })
    };
    let wait_for_only_tiles = |environment: &TestEnvironment, expected: &[(&str, f64)]| {
        wait_until(&format!("the only known tiles to be {expected:?}"), || {
            let values = read_tile_values(environment, "production");
            values.iter().map(|(title, &value)| (title.as_str(), value)).eq(expected.to_vec())
        })
    };

    wait_for_all_tiles(&production, "production");
    production.servers.retain(|&id, _| id == 1);
    wait_for_only_tiles(
        &production,
        &[("Leaders", 0.0), ("Servers not ready", 3.0), ("Servers without NATS", 0.0)],
    );
    production.servers.clear();
    wait_for_only_tiles(&production, &[("Leaders", 0.0), ("Servers not ready", 3.0)]);
    wait_until("only the outage alerts of production to fire", || {
        let count_alerts = |name: &str, operator: &str| {
            let query = format!("ALERTS{{alertname='{name}', cluster{operator}'production'}}");
            query_prometheus(&production, &query).map(|values| values.len())
        };
        ["StaggerNoLeader", "StaggerServerDown"]
            .map(|name| ["=", "!="].map(|operator| count_alerts(name, operator)))
            == [[Some(1), Some(0)], [Some(3), Some(0)]]
    });
    let listener = TcpListener::bind(production.get_address(ALERTMANAGER_PORT)).unwrap();
    listener.set_nonblocking(true).unwrap();
    wait_until("Prometheus to send StaggerNoLeader to Alertmanager", || {
        receive_alerts(&listener).into_iter().flatten().any(|alert| {
            alert["labels"]["alertname"] == "StaggerNoLeader"
                && alert["labels"]["cluster"] == "production"
        })
    });
    wait_for_all_tiles(&production, "staging");
}

#[test]
fn reports_longest_relative_queue_of_pools_that_share_a_label() {
    let small_pools: String =
        (0..202).map(|index| format!("  p{index:03}: {{ slots: 1 }}\n")).collect();
    let jobs: String =
        (0..3).map(|index| format!("  job{index}: {{ run: 'true', pool: p201 }}\n")).collect();
    let (environment, _server) = start_standalone_server(&format!(
        "pools:\n{small_pools}  p202: {{ slots: 1000 }}\njobs:\n{jobs}"
    ));
    for command in
        ["pause --pool p200", "pause --pool p201", "trigger job0", "trigger job1", "trigger job2"]
    {
        environment.build_command(command).assert_success();
    }
    let read_gauge = |name| environment.read_metric(1, &format!("{name}{{pool=\"(other)\"}}"));
    wait_until("3 attempts for each slot to be queued", || {
        read_gauge("stagger_pool_waiting_attempts_per_slot") == Some(3)
    });
    assert_eq!(read_gauge("stagger_pool_paused"), Some(2));
}

#[test]
fn exports_metrics_for_every_panel_and_rule() {
    let cluster = start_cluster(ClusterConfig::default());
    cluster.apply_yaml("pools: { db: { slots: 2 } }\njobs: { sales.tick: { schedule: '* * * * * *', run: 'true', pool: db, deadline: 1m } }");
    let rules = read_deploy_file("prometheus/alerts.yml");
    let _prometheus = start_prometheus(&cluster, None, &rules);

    let query_values = |query: &str| query_prometheus(&cluster, query).unwrap_or_default();
    for query in read_dashboard_queries("expr") {
        // The panel of problems omits the kinds whose value is 0.
        let query = query.strip_suffix(" > 0").unwrap_or(&query);
        let production_query = interpolate_variables(query, "production");
        wait_until(query, || query_values(&production_query).iter().any(|value| value.is_finite()));
        let expected_values = if query.ends_with("or vector(0)") { vec![0.0] } else { vec![] };
        let staging_values = query_prometheus(&cluster, &interpolate_variables(query, "staging"));
        assert_eq!(staging_values, Some(expected_values), "{query}");
    }
    for name in rules
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("stagger_"))
    {
        // After a scrape times out, the server's series are absent until the next scrape.
        wait_until(name, || !query_values(name).is_empty());
    }

    cluster.build_command("pause --all").assert_success();
    let is_launch_count_equal = || {
        query_values("sum(stagger_launches_total)")
            == [cluster.count_rows("launches WHERE outcome = 'launched'") as f64]
    };
    wait_until("sum(stagger_launches_total) to equal the launch count", is_launch_count_equal);
    assert!(query_values("ALERTS{alertstate='firing'}").is_empty());
}

#[test]
#[ignore = "requires psql"]
fn psql_returns_rows_for_every_sql_panel() {
    let (environment, mut history) =
        (crate::create_environment(), HistoryFixture::from_days_ago(1));
    (0..50).for_each(|job| {
        history.add_launch(&format!("job{job}"), 600, LaunchCause::Schedule, Placement::Fixed)
    });
    (0..20).for_each(|_| history.add_attempt("retried", "db", 600..601, |row| row.is_retry = true));
    for (job, period) in [("fast", 1_200), ("slow", 1_800)] {
        (0..20_000)
            .step_by(period)
            .for_each(|second| history.add_attempt(job, "lake", second..second + 60, |_| {}));
    }
    history.write_history(&environment);
    environment.write_file("jobs/jobs.yaml", "jobs:");
    let _server = environment.start_up_daemon(
        environment
            .build_up_command()
            .with_arg(format!("--sql-listen={}", environment.get_address(5432))),
    );
    // The condition to which Grafana expands `$__timeFilter(minute)`.
    let filter = format!(
        "minute BETWEEN '{}' AND '{}'",
        get_current_time() - Duration::from_secs(3 * 86_400),
        get_current_time()
    );
    for query in read_dashboard_queries("rawSql")
        .iter()
        .map(|query| query.replace("$__timeFilter(minute)", &filter))
    {
        let rows = crate::postgres::run_psql(
            &environment,
            &crate::postgres::format_database_url(&environment, TestEnvironment::TOKEN),
            &[&query],
        );
        assert!(rows.contains('|') && !rows.contains("ERROR"), "{query}: {rows}");
    }
}

#[test]
fn gauges_report_open_runs_and_persist_across_restart() {
    let (environment, server) = start_standalone_server(&format!(
        "pools: {{ db: {{ slots: 1 }} }}\njobs:\n  a.held: {{ run: '{BLOCKING_SCRIPT}', pool: db, metrics: true, params: {{ word: hush }} }}\n  \
         a.late: {{ run: test -e repaired, deadline: 1s }}\n  a.quiet: {{ run: 'true' }}"
    ));
    let blocking_launch = start_blocking_task(&environment, "a.held", "jobs/marks");
    let running_series = [
        r#"stagger_open_runs{state="running",team="a"}"#,
        r#"stagger_pool_slots_in_use{pool="db"}"#,
    ];
    assert_eq!(running_series.map(|series| environment.read_metric(1, series)), [Some(1); 2]);
    environment.write_file("jobs/go", "");
    environment.wait_for_run_state(&blocking_launch, "succeeded");
    let overdue_launch = environment.build_command("trigger a.late").assert_success();
    let read_overdue_gauge =
        || environment.read_metric(1, r#"stagger_job_overdue{job_name="a.late",team="a"}"#);
    wait_until("the overdue and failing job gauges to be 1", || {
        read_overdue_gauge() == Some(1)
            && environment.read_metric(1, r#"stagger_failing_jobs{team="a"}"#) == Some(1)
    });

    server.stop_gracefully();
    let _server = environment.start_up_daemon(environment.build_up_command());
    let last_success_seconds = environment
        .read_metric(1, r#"stagger_job_last_success_timestamp_seconds{job_name="a.held",team="a"}"#)
        .unwrap();
    assert!(
        read_overdue_gauge() == Some(1)
            && last_success_seconds.abs_diff(get_current_time().as_seconds() as u64) < 600
    );
    let metrics_text = environment.fetch_page(1, "/metrics").unwrap().1;
    assert!(!["a.quiet", "hush", "repaired"].iter().any(|word| metrics_text.contains(word)));
    environment.write_file("jobs/repaired", "");
    environment.build_command("rerun").with_arg(overdue_launch).assert_success();
    wait_until("stagger_job_overdue to be 0 after the rerun", || read_overdue_gauge() == Some(0));
}

#[test]
fn bounds_series_cardinality_with_many_jobs() {
    let jobs_yaml: String = (0..600)
        .map(|team| format_job_file(&format!("team{team}.job"), 10, "deadline: 1h, run: 'true'"))
        .collect();
    let (environment, _server) = start_standalone_server(&jobs_yaml);
    let request = create_http_client().get(format!("{}/metrics", environment.get_url(1)));
    let metrics_text = block_on(async { request.send().await?.text().await }).unwrap();
    let count_series =
        |name: &str| metrics_text.lines().filter(|line| line.starts_with(name)).count();
    assert_eq!(
        [count_series("stagger_job_overdue{"), count_series("stagger_team_jobs{")],
        [5_000, 201]
    );
    assert!(metrics_text.contains("\nstagger_jobs 6000\n"));
}
