//! Tests the API routes that describe one try of a run.

use serde_json::{Value, json};
use stagger_model::Timestamp;

use crate::start_standalone_server;

const JOBS_YAML: &str = r#"
pools: { serial: { slots: 1 } }
jobs:
  sales.load:
    tasks:
      copy: { run: 'test $STAGGER_ITEM != us -o -e fixed', for_each: [eu, us, za], pool: serial }
      report: { run: 'true', needs: copy }
"#;

#[test]
fn describes_each_try_and_limits_routes_to_team() {
    let (environment, _server) = start_standalone_server(JOBS_YAML);
    let launch = environment.build_command("trigger sales.load").assert_success();
    environment.wait_for_run_state(&launch, "failed");
    environment.write_file("jobs/fixed", "");
    environment.build_command("rerun").with_arg(&launch).assert_success();
    environment.wait_for_run_state(&launch, "succeeded");

    let call_api = |path: &str| {
        environment.call_api(1, &format!("GET /runs/{launch}/{path}"), &Value::Null, None)
    };
    let list_values = |path: &str, pointer: &str, field: &str| {
        let (_, body) = call_api(path);
        let rows = body.pointer(pointer).and_then(Value::as_array).expect(path);
        Value::from_iter(rows.iter().map(|row| row[field].clone()))
    };
    assert_eq!(list_values("tries", "", "state"), json!(["failed", "succeeded"]));
    assert_eq!(list_values("tasks?try=1", "", "state"), json!(["failed", "upstream_failed"]));
    for (parameters, field, expected) in [
        ("try=1", "item", json!(["us", "eu", "za"])),
        ("try=1&state=succeeded&sort=task&descending=true", "item", json!(["za", "eu"])),
        ("", "try", json!([2, 2, 1, 1])),
        ("sort=started_at", "try", json!([1, 1, 2, 2])),
        ("sort=task&offset=1&limit=1", "item", json!(["us"])),
        ("search=US", "attempt", json!([2])),
        ("search=copy%20%5Bus%5D", "item", json!(["us"])),
        ("search=Copy%5Bza%5D", "item", json!(["za"])),
        ("search=%20eu%20", "item", json!(["eu"])),
        ("search=report%20%5Bus%5D", "item", json!([])),
        ("task=report", "task", json!(["report"])),
        ("replaced=true", "task", json!([])),
    ] {
        let actual = list_values(&format!("timeline?{parameters}"), "/attempts", field);
        assert_eq!(actual, expected, "{parameters}");
    }
    let state_counts = &call_api("timeline?try=1&state=failed").1["state_counts"];
    assert_eq!(*state_counts, json!({ "succeeded": 2, "failed": 1 }));

    let get_selection =
        |parameters| call_api(&format!("timeline?{parameters}")).1["selection"].take();
    assert_eq!(get_selection("task=copy")["task"], "report");
    assert_eq!(get_selection("try=1")["attempt"]["item"], "us");
    assert_eq!(get_selection("try=1&search=eu&state=succeeded")["attempt"]["item"], "us");
    let selection = get_selection("selected_task=copy&selected_item_index=1&selected_attempt=1");
    assert_eq!(
        ["/attempt/state", "/is_replaced", "/last_attempt", "/suggestion/task"]
            .map(|pointer| selection.pointer(pointer).cloned().unwrap_or_default()),
        [json!("failed"), json!(true), json!(2), json!("report")]
    );
    let invalid_paths = ["tasks?try=3", "timeline?try=3", "timeline?limit=1001"];
    assert_eq!(invalid_paths.map(|path| call_api(path).0), [404, 404, 400]);

    let (_, status) = environment.call_api(1, "GET /status", &Value::Null, None);
    let parse_time = |time: &Value| time.as_str().unwrap().parse::<Timestamp>().unwrap();
    let queued_at = parse_time(&call_api("tries").1[0]["queued_at"]);
    assert!(parse_time(&status["history"]["since"]) <= queued_at, "{status}");

    let token = environment.build_command("token create analyst --role read --team ops");
    let authorization = format!("Bearer {}", token.assert_success());
    for path in ["tries", "timeline", "log/download?task=report&attempt=1"] {
        let url = format!("{}/api/v1/runs/{launch}/{path}", environment.get_url(1));
        let headers = [("authorization", authorization.as_str())];
        assert_eq!(
            crate::pages::send_request(reqwest::Method::GET, &url, &headers).0,
            403,
            "{path}"
        );
    }
}
