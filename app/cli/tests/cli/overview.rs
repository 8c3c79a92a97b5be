//! Tests the routes of the Overview and Forecast pages.

use serde_json::{Value, json};
use stagger_benchmarks::format_job_file;
use stagger_harness::{ClusterConfig, TestEnvironment, block_on, get_current_time, wait_until};
use stagger_model::{LaunchCause, Placement, Timestamp};

use crate::history_fixture::HistoryFixture;
use crate::{create_http_client, start_cluster, start_standalone_server};

struct ApiCaller<'a> {
    environment: &'a TestEnvironment,
    token: String,
}

impl<'a> ApiCaller<'a> {
    /// Returns a caller with the root token, and one that can read only the team `sales`.
    fn create_callers(environment: &'a TestEnvironment) -> [Self; 2] {
        let command = environment.build_command("token create analyst --role read --team sales");
        [TestEnvironment::TOKEN.into(), command.assert_success()]
            .map(|token| Self { environment, token })
    }

    fn send_request(&self, path: &str) -> reqwest::Response {
        let url = format!("{}/api/v1{path}", self.environment.get_url(1));
        block_on(async { create_http_client().get(url).bearer_auth(&self.token).send().await })
            .unwrap()
    }

    fn fetch_json(&self, path: &str) -> Value {
        block_on(self.send_request(path).error_for_status().unwrap().json()).unwrap()
    }

    /// Returns `field` of each row, followed by the total.
    fn fetch_column(&self, path: &str, field: &str) -> String {
        let response = self.send_request(path).error_for_status().unwrap();
        let total_count = response.headers()["x-total-count"].to_str().unwrap().to_owned();
        let rows: Vec<Value> = block_on(response.json()).unwrap();
        let values = Vec::from_iter(rows.iter().map(|row| row[field].to_string().replace('"', "")));
        format!("{} of {total_count}", values.join(" "))
    }
}

/// Returns the start of a minute about 12 hours from now, and a daily schedule for it.
fn choose_future_minute() -> (Timestamp, String) {
    let hour = get_current_time().as_seconds() / 3_600 + 12;
    (Timestamp::from_seconds(hour * 3_600), format!("schedule: '0 {} * * *'", hour % 24))
}

#[test]
fn pages_past_and_forecast_minutes_by_job_and_team_within_scope() {
    let mut history = HistoryFixture::from_days_ago(1);
    for job in ["ops.job0", "ops.job1", "ops.job2", "sales.job0", "sales.job1"] {
        history.add_launch(job, 120, LaunchCause::Schedule, Placement::Fixed);
    }
    let (future_minute, schedule) = choose_future_minute();
    let jobs = [("ops.job", 3), ("sales.job", 2)];
    let jobs = jobs.map(|(prefix, count)| format_job_file(prefix, count, &schedule)).concat();
    let (environment, _server) = history.start_server(&jobs);
    let [root, analyst] = ApiCaller::create_callers(&environment);

    let past_route = format!("/launches/minutes/{}", history.get_timestamp(120));
    for route in [past_route, format!("/forecast/minutes/{future_minute}")] {
        for (caller, suffix, field, expected) in [
            (&root, "?offset=2&limit=2", "job", "ops.job2 sales.job0 of 5"),
            (&root, "?sort=job&descending=true&limit=1", "job", "sales.job1 of 5"),
            (&root, "?team=ops&search=JOB1", "job", "ops.job1 of 1"),
            (&root, "/teams", "unspread", "3 2 of 2"),
            (&root, "/teams?sort=launches&limit=1", "team", "sales of 2"),
            (&analyst, "", "job", "sales.job0 sales.job1 of 2"),
            (&analyst, "/teams", "launches", "2 of 1"),
        ] {
            let path = format!("{route}{suffix}");
            assert_eq!(caller.fetch_column(&path, field), expected, "{path}");
        }
        let response = root.send_request(&format!("{route}/teams?limit=1"));
        assert_eq!(response.headers()["x-launch-count"], "5");
        assert_eq!(analyst.send_request(&format!("{route}?team=ops")).status(), 403);
    }

    let [from, to] = [60, 240].map(|second| history.get_timestamp(second));
    let minutes = analyst.fetch_json(&format!("/launches/minutes?from={from}&to={to}"));
    assert_eq!(json!([0, 1, 2].map(|index| &minutes[index]["launches"])), json!([null, 2, 0]));
    let fetch_peak = |path| {
        let forecast = analyst.fetch_json(path);
        forecast["launches"].as_array().unwrap().iter().filter_map(Value::as_i64).max()
    };
    let paths = ["/forecast/minutes", "/forecast/minutes?own_teams=true"];
    assert_eq!(paths.map(fetch_peak), [Some(5), Some(2)]);
}

#[test]
fn lists_week_forecast_and_attention_items_within_scope() {
    let (peak_minute, schedule) = choose_future_minute();
    let (environment, _server) = start_standalone_server(&format!(
        "
pools: {{ db: {{ slots: 1 }}, lake: {{ slots: 9 }} }}
defaults: {{ {schedule}, run: 'true', pool: db, expected: 1h, deadline: 90m }}
jobs: {{ ops.a: , sales.a: , sales.b: {{ deadline: 2h }}, sales.c: {{ pool: lake }} }}"
    ));
    let [root, analyst] = ApiCaller::create_callers(&environment);

    let start = get_current_time().as_seconds() / 60 * 60;
    let week = analyst.fetch_json("/forecast/week?pool=db&balanced=true");
    let [from, to] = ["from", "to"]
        .map(|key| week[key].as_str().unwrap().parse::<Timestamp>().unwrap().as_seconds());
    assert!((start..=get_current_time().as_seconds()).contains(&from) && to - from == 7 * 86_400);
    let peaks = [0, 1].map(|index| &week["scenarios"][index]["load"]["peak"]);
    assert_eq!(json!([week["jobs"], week["moves"], peaks]), json!([3, 0, [3, 3]]));

    let command = environment.build_command("token create deployer --role deploy --team sales");
    let (url, token) = (environment.get_url(1), command.assert_success());
    let send_preview = |(token, team): (&String, &str)| {
        let request = create_http_client().post(format!("{url}/api/v1/rebalance/preview"));
        let request = request.bearer_auth(token).json(&json!({ "team": team }));
        block_on(async { request.send().await }).unwrap().status().as_u16()
    };
    let callers = [(&token, "sales"), (&token, "ops"), (&analyst.token, "sales")];
    assert_eq!(callers.map(send_preview), [200, 403, 403]);

    environment.build_command("pause --pool db").assert_success();
    for job in ["ops.a", "sales.a", "sales.b"] {
        environment.build_command("trigger").with_arg(job).assert_success();
    }
    wait_until("three blocked runs", || {
        root.fetch_column("/attention?kind=paused_pool&limit=1", "pool") == "db of 3"
    });
    for (caller, path, field, expected) in [
        (&analyst, "/forecast/week/peaks", "at", format!("{peak_minute} of 1").as_str()),
        (&analyst, "/forecast/week/pools", "peak", "3 1 of 2"),
        (&root, "/forecast/week/pools?search=LA", "pool", "lake of 1"),
        (&root, "/forecast/week/deadlines?limit=2", "job", "ops.a sales.a of 3"),
        (&analyst, "/forecast/week/deadlines?sort=late_by_seconds", "job", "sales.b sales.a of 2"),
        (&root, "/attention?sort=name&offset=1&limit=1&search=db", "name", "sales.a of 3"),
        (&root, "/attention?kind=failing", "name", " of 0"),
        (&analyst, "/attention?sort=name", "name", "sales.a sales.b of 2"),
    ] {
        assert_eq!(caller.fetch_column(path, field), expected, "{path}");
    }
    let totals = analyst.fetch_json("/attention/totals");
    assert!(totals.as_array().unwrap().contains(&json!({ "kind": "paused_pool", "count": 2 })));
    for path in ["/attention?limit=1001", "/attention?search=1+2+3+4+5+6+7+8+9"] {
        assert_eq!(root.send_request(path).status(), 400, "{path}");
    }
}

#[test]
fn reports_minute_of_lost_history_file_as_unknown() {
    let (environment, server) = start_standalone_server("jobs: { sales.a: }");
    environment.build_command("trigger sales.a").assert_success();
    let [root, _] = ApiCaller::create_callers(&environment);
    wait_until("the launch", || environment.count_rows("launches WHERE sequence IS NOT NULL") == 1);
    let launches = root.fetch_json("/jobs/sales.a/launches");
    let launched_at: Timestamp = launches[0]["launched_at"].as_str().unwrap().parse().unwrap();
    let minute = Timestamp::from_seconds(launched_at.as_seconds() / 60 * 60);
    let fetch_counts = || {
        let rows = root.fetch_json(&format!("/launches/minutes?from={minute}"));
        let status = root.send_request(&format!("/launches/minutes/{minute}")).status();
        json!([rows[0]["launches"], status.as_u16()])
    };
    environment.build_command("backup backup").assert_success();
    assert_eq!(fetch_counts(), json!([1, 200]));

    server.stop_gracefully();
    for entry in std::fs::read_dir(environment.get_path("up/history/launches")).unwrap() {
        std::fs::remove_file(entry.unwrap().path()).unwrap();
    }
    let _server = environment.start_up_daemon(environment.build_up_command());
    wait_until("the file to be lost", || {
        root.fetch_json("/status").to_string().contains("is lost")
    });
    assert_eq!(fetch_counts(), json!([null, 410]));
}

#[test]
fn lists_dead_worker_and_its_blocked_run_for_attention_and_in_status() {
    let server_flags = "--lease=1s".into();
    let mut cluster =
        start_cluster(ClusterConfig { servers: 1, workers: 1, server_flags, ..Default::default() });
    cluster.write_file("jobs.yaml", "jobs: { sales.a: { run: 'true' } }");
    cluster.build_command("apply jobs.yaml").assert_success();
    cluster.workers.clear();
    let [root, _] = ApiCaller::create_callers(&cluster);
    wait_until("a dead worker", || root.fetch_column("/attention", "kind") == "dead_worker of 1");
    cluster.build_command("trigger sales.a").assert_success();
    wait_until("a run without a worker", || {
        root.fetch_column("/attention", "kind") == "dead_worker missing_worker of 2"
    });
    let has_problem = |path| root.fetch_json(path).to_string().contains("no worker is connected");
    assert_eq!(["/status", "/status?omit_attention=true"].map(has_problem), [true, false]);
    let status = cluster.build_command("status").assert_success();
    for problem in
        ["1 worker stopped sending heartbeats", "1 run blocked by a missing worker (sales.a@"]
    {
        assert!(status.contains(problem), "{status}");
    }
}
