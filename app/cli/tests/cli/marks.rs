//! Tests marks and reruns within an open run, and a backfill with its downstream job.

use stagger_harness::wait_until;

use crate::start_standalone_server;

const JOBS_YAML: &str = "
jobs:
  sales.load:
    tasks:
      wait: sleep 600
      load: { run: echo broken; test $STAGGER_ITEM = us, for_each: [eu, us, asia] }
      report: { run: 'true', needs: load }
  sales.raw: { schedule: '@yearly', run: echo raw >> order }
  sales.sum: { schedule: '@yearly', run: echo sum >> order, after: sales.raw }";

#[test]
fn repairs_open_run_and_reprocesses_downstream_job() {
    let (environment, _server) = start_standalone_server("jobs:");
    environment.apply_yaml(JOBS_YAML);
    let run_command = |arguments: &str| environment.build_command(arguments).assert_success();
    let wait_for_task = |task: &str, state: &str| {
        wait_until(&format!("task {task} is {state}"), || {
            environment.count_rows(&format!("tasks WHERE task = '{task}' AND state = '{state}'"))
                == 1
        })
    };
    let launch = run_command("trigger sales.load");
    wait_for_task("report", "upstream_failed");
    wait_for_task("wait", "running");

    let mark = format!("mark {launch} --task load --item asia --skipped --note closed");
    let token = run_command("token create analyst --role operate --team finance");
    environment.build_command(&mark).with_token(&token).assert_error("team");
    assert!(run_command(&format!("{mark} --dry-run")).contains("not executed: report"));
    assert_eq!(environment.count_rows("audit WHERE action = 'mark'"), 0);
    run_command(&mark);
    environment
        .apply_yaml(&JOBS_YAML.replace("echo broken; test $STAGGER_ITEM = us", "echo fixed"));
    run_command(&format!("rerun {launch}"));
    wait_for_task("report", "succeeded");
    assert!(run_command(&format!("logs {launch} load[eu]")).contains("fixed"));

    let output = run_command(&format!("mark {launch} --task wait --succeeded"));
    assert!(output.contains("stops first: 1 running attempt"), "{output}");
    environment.wait_for_run_state(&launch, "succeeded");
    assert!(run_command(&format!("show {launch}")).contains("marked as succeeded by"));
    assert_eq!(
        environment.query_rows(
            "SELECT task, item, try, attempt, state, marked_by IS NOT NULL FROM attempts ORDER BY 1, 2, 4"
        ),
        [
            "load,asia,1,1,failed,false",
            "load,asia,1,2,skipped,true",
            "load,eu,1,1,failed,false",
            "load,eu,1,2,succeeded,false",
            "load,us,1,1,succeeded,false",
            "report,,1,1,succeeded,false",
            "wait,,1,1,cancelled,false",
        ]
    );
    assert_eq!(
        environment.query_rows("SELECT task FROM tasks WHERE marked_by IS NOT NULL"),
        ["wait"]
    );

    let launches =
        run_command("backfill sales.raw --from 2020-01-01 --to 2020-01-01 --downstream --wait");
    assert!(launches.ends_with("sales.sum@2021-01-01T00:00:00Z.b3"), "{launches}");
    assert_eq!(environment.read_lines("jobs/order"), ["raw", "sum"]);
}
