//! Tests the paging, sorting, filters and totals of the lists of jobs, teams, runs and skips.

use serde_json::{Value, json};
use stagger_harness::{TestEnvironment, block_on};
use stagger_model::{
    HistoryEvent, LaunchCause, LaunchName, LaunchRow, LaunchSuffix, Placement, RunRow, RunState,
    SkipReason, SkippedLaunchRange,
};

use crate::history_fixture::HistoryFixture;
use crate::{create_environment, create_http_client};

const DAY_SECONDS: u64 = 86_400;

const JOBS_YAML: &str = "
jobs:
  a.late: { schedule: '0 0 2 1 *', start: 2100-01-01, run: 'true' }
  a.manual: { tasks: { z: { run: 'true' }, y: { run: 'true', needs: z }, x1: { run: 'true', needs: y } } }
  b.early: { schedule: '0 0 1 1 *', start: 2100-01-01, run: 'true' }
";

fn send_request(environment: &TestEnvironment, token: &str, path: &str) -> reqwest::Response {
    let request = create_http_client().get(format!("{}/api/v1{path}", environment.get_url(1)));
    block_on(async { request.bearer_auth(token).send().await }).unwrap()
}

/// Returns the total, and `field` of each row.
#[track_caller]
fn fetch_page(environment: &TestEnvironment, token: &str, path: &str, field: &str) -> Value {
    let response = send_request(environment, token, path).error_for_status().unwrap();
    let total: usize = response.headers()["x-total-count"].to_str().unwrap().parse().unwrap();
    let rows: Vec<Value> = block_on(response.json()).unwrap();
    json!([total, Vec::from_iter(rows.iter().map(|row| &row[field]))])
}

/// Adds one skip to each of 25 days, and on each day a random sequence of tries, backfills and triggers of two jobs.
fn add_history(history: &mut HistoryFixture, first_day: u64) {
    let mut rng = fastrand::Rng::with_seed(1);
    for day in first_day..first_day + 25 {
        let (second, at) = (day * DAY_SECONDS, history.get_timestamp(day * DAY_SECONDS));
        let skip = SkippedLaunchRange {
            job: "a.late".parse().unwrap(),
            cause: LaunchCause::Schedule,
            reason: SkipReason::Paused,
            placement: Placement::Fixed,
            first: at,
            last: at,
            skipped_count: day,
            planned_at: at,
        };
        history.add_event(second, HistoryEvent::Launch(LaunchRow::Skipped(skip)));
        for job in ["a.late", "b.early"] {
            // The scheduled launch has the number 0. If it follows a backfill, it is a catch-up.
            let mut numbers = Vec::from_iter(0..rng.u64(1..=3));
            rng.shuffle(&mut numbers);
            for (index, number) in (0..).zip(numbers) {
                let cause = rng.choice([LaunchCause::Backfill, LaunchCause::Trigger]).unwrap();
                let suffix = (number > 0).then_some(LaunchSuffix { number, cause });
                for try_number in 1..=rng.u32(1..=2) {
                    let queued_at =
                        history.get_timestamp(second + index * 2 + u64::from(try_number));
                    let states = [RunState::Succeeded, RunState::Failed, RunState::Cancelled];
                    let run = RunRow {
                        launch: LaunchName { job: job.parse().unwrap(), scheduled_at: at, suffix },
                        try_number,
                        state: rng.choice(states).unwrap(),
                        interval_start: at,
                        date: at.to_string()[..10].parse().unwrap(),
                        params: Default::default(),
                        message: None,
                        queued_at,
                        started_at: Some(queued_at),
                        finished_at: Some(queued_at),
                        reason: None,
                    };
                    history.add_event(second, HistoryEvent::Run(run.into()));
                }
            }
        }
    }
}

#[test]
fn pages_sorts_and_filters_lists_within_team_scope() {
    let (mut history, environment) = (HistoryFixture::from_days_ago(200), create_environment());
    history.add_launch("a.late", 0, LaunchCause::Schedule, Placement::Fixed);
    add_history(&mut history, 101);
    history.write_history(&environment);
    environment.write_file("jobs/jobs.yaml", JOBS_YAML);
    let _server =
        environment.start_up_daemon(environment.build_up_command().with_arg("--history-age=150d"));
    let root = TestEnvironment::TOKEN;
    let reader = &environment.build_command("token create b --role read --team b").assert_success();

    // A page omits the same replaced tries as the list that is read with a cursor.
    for state in ["succeeded", "failed", "cancelled"] {
        let path = format!("/runs?state={state}&limit=1000");
        let runs = environment.call_api(1, &format!("GET {path}"), &Value::Null, None).1;
        let launches = Vec::from_iter(runs.as_array().unwrap().iter().map(|run| &run["launch"]));
        let page = fetch_page(&environment, root, &format!("{path}&offset=3"), "launch");
        assert_eq!(page, json!([launches.len(), launches[3..]]), "{state}");
        let all_tries =
            fetch_page(&environment, root, &format!("{path}&offset=0&all_tries=true"), "try");
        assert!(all_tries[0].as_u64() > page[0].as_u64(), "{state}");
    }

    let [from, to] =
        [103, 105].map(|day| history.get_timestamp(day * DAY_SECONDS).to_string()[..10].to_owned());
    let command = format!("runs --team b --from {from} --to {to}");
    let runs = environment.build_command(&command).read_json_rows();
    assert!(runs.iter().all(|run| run["job"] == "b.early"));
    assert_eq!([&runs[0]["date"], &runs[runs.len() - 1]["date"]], [to.as_str(), from.as_str()]);
    let path = format!("/runs?from_date={from}&to_date={to}&sort=scheduled_at&limit=1");
    assert_eq!(fetch_page(&environment, reader, &path, "date"), json!([runs.len(), [from]]));

    let launch = environment.build_command("trigger b.early").assert_success();
    environment.wait_for_run_state(&launch, "succeeded");
    for (token, path, field, expected) in [
        (root, "/jobs?offset=1&limit=1", "job", json!([3, ["a.manual"]])),
        (root, "/jobs?after=a.late&limit=1", "job", json!([3, ["a.manual"]])),
        (root, "/jobs?descending=true&limit=1", "job", json!([3, ["b.early"]])),
        (root, "/jobs?sort=next_at", "job", json!([3, ["b.early", "a.late", "a.manual"]])),
        (root, "/jobs?sort=next_at&search=e", "job", json!([2, ["b.early", "a.late"]])),
        (
            root,
            "/jobs?sort=next_at&descending=true",
            "job",
            json!([3, ["a.late", "b.early", "a.manual"]]),
        ),
        (root, "/jobs?sort=last_finished_at&limit=1", "job", json!([3, ["b.early"]])),
        (root, "/teams", "jobs", json!([2, [2, 1]])),
        (root, "/teams?search=B", "team", json!([1, ["b"]])),
        (reader, "/teams", "team", json!([1, ["b"]])),
        (root, "/jobs/a.manual/tasks?offset=1", "task", json!([3, ["y", "x1"]])),
        (root, "/jobs/a.manual/tasks?sort=name&limit=1", "task", json!([3, ["x1"]])),
        (root, "/jobs/a.manual/tasks?search=Z", "task", json!([1, ["z"]])),
        (root, "/jobs/a.late/skips?offset=23", "times", json!([25, [102, 101]])),
        (root, "/jobs/a.late/skips?sort=scheduled_at&limit=1", "times", json!([25, [101]])),
    ] {
        assert_eq!(fetch_page(&environment, token, path, field), expected, "{path}");
    }
    for (token, path, expected_status) in [
        (root, "/jobs?after=a.late&sort=next_at", 400),
        (root, "/runs?offset=0&limit=1001", 400),
        (root, "/workers?search=1+2+3+4+5+6+7+8+9", 400),
        (reader, "/runs?team=a&offset=0", 403),
        (reader, "/jobs/a.late/tasks", 403),
        (reader, "/jobs/a.late/skips", 403),
        (reader, "/jobs/a.late/launches", 403),
        (reader, "/jobs/a.late/preview/resume", 403),
    ] {
        assert_eq!(send_request(&environment, token, path).status(), expected_status, "{path}");
    }

    // A backup flushes history, which expires the launch of 200 days ago.
    environment.build_command("backup archive").assert_success();
    let response = send_request(&environment, root, "/jobs/a.late/launches");
    assert_eq!(response.headers()["x-total-count"], "0");
    assert!(response.headers().contains_key("x-history-expired-through"));
}
