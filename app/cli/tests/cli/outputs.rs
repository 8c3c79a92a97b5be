//! Tests JSON outputs and large outputs, with real processes.

use serde_json::{Value, json};

use crate::start_standalone_server;

/// `list` writes a blob, and the outputs of `load` together exceed an assignment. `report` names no input in its command.
const JOBS: &str = r#"
jobs:
  large:
    tasks:
      list: (echo rows=30; seq -f 'file=%010000g' 30) > $STAGGER_OUTPUT
      load:
        for_each: list.file
        run: |
          test $STAGGER_OUTPUT_LIST_ROWS = 30
          case $STAGGER_ITEM in *007) test -e repaired; esac
          echo "loaded=$STAGGER_ITEM" > $STAGGER_OUTPUT
      unlock: { needs: [list, load], when: always, run: echo unlocked }
      report: { needs: load, inputs: list, run: sh report.sh }
  objects:
    tasks:
      plan: |
        cat $STAGGER_INPUTS_FILE
        printf %s '{"sql": "select\n1", "part": [{"table": "orders", "shard": 7}]}' > $STAGGER_OUTPUT
      copy: { for_each: plan.part, run: echo "$STAGGER_ITEM" }
      last: { needs: copy, run: 'echo "$STAGGER_OUTPUT_PLAN_SQL"; cat $STAGGER_INPUTS_FILE' }
"#;

#[test]
fn passes_json_and_large_outputs_to_descendants_and_reruns() {
    let (mut environment, _server) = start_standalone_server(JOBS);
    environment.write_file(
        "jobs/report.sh",
        "cp $STAGGER_INPUTS_FILE inputs.json; echo $STAGGER_OUTPUT_LIST_ROWS $STAGGER_OUTPUT_LIST_FILE",
    );
    let [large, objects] = ["large", "objects"]
        .map(|job| environment.build_command("trigger").with_arg(job).assert_success());
    let read_log = |launch: &str, task: &str| {
        environment.build_command("logs").with_arg(launch).with_arg(task).assert_success()
    };

    environment.wait_for_run_state(&objects, "succeeded");
    assert_eq!(read_log(&objects, "plan"), "{}");
    assert_eq!(read_log(&objects, "copy[table=orders,shard=7]"), r#"{"table":"orders","shard":7}"#);
    assert_eq!(
        read_log(&objects, "last"),
        "select\n1\n{\"plan\":{\"part\":[{\"table\":\"orders\",\"shard\":7}],\"sql\":\"select\\n1\"}}"
    );

    environment.wait_for_run_state(&large, "failed");
    assert_eq!(read_log(&large, "unlock"), "unlocked");
    environment.write_file("jobs/repaired", "");
    environment.build_command(&format!("rerun {large} --wait")).assert_success();
    assert_eq!(
        read_log(&large, "report"),
        "30 STAGGER-ERROR:value-too-large:read-STAGGER_INPUTS_FILE"
    );
    let files = Vec::from_iter((1..=30).map(|number| format!("{number:010000}")));
    let inputs: Value =
        serde_json::from_str(&environment.read_lines("jobs/inputs.json")[0]).unwrap();
    assert!(
        inputs == json!({ "list": { "rows": "30", "file": files }, "load": { "loaded": files } })
    );
    assert_eq!(
        environment.query_rows(
            "SELECT task, item_index, item_name, output::json->>'rows' FROM attempts \
             WHERE task IN ('list', 'copy') OR (task = 'load' AND try = 2) ORDER BY task"
        ),
        ["copy,0,\"table=orders,shard=7\",", "list,,,30", "load,6,,"]
    );

    let route = format!("GET /runs/{large}/output?task=list&attempt=1");
    assert_eq!(environment.call_api(1, &route, &Value::Null, None).0, 200);
    std::fs::remove_dir_all(environment.get_path("up/blobs")).unwrap();
    assert_eq!(environment.call_api(1, &route, &Value::Null, None).0, 410);
    environment
        .build_command(&format!("rerun {large} --task load --wait"))
        .assert_error("cannot read the items in the output of task list: no server");
    environment
        .build_command(&format!("rerun {large}"))
        .assert_error("rerun task list and its descendants");

    let token = environment.build_command("token create reader --grant read:hr").assert_success();
    environment = environment.with_token(&token);
    assert_eq!(environment.call_api(1, &route, &Value::Null, None).0, 403);
}
