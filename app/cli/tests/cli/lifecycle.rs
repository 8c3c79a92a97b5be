//! Tests teardowns and timeouts with real processes.

use stagger_harness::wait_until;

use crate::start_standalone_server;

const JOBS_YAML: &str = "
jobs:
  source: { schedule: '@yearly', run: 'true' }
  report: { schedule: '@yearly', run: 'true', after: { job: source, timeout: 100ms } }
  stuck: { run: sleep 600, run_timeout: 100ms, max_active_runs: 2 }
  etl:
    tasks:
      create: echo id=c1 > $STAGGER_OUTPUT
      load: { run: touch loading; sleep 600, needs: create }
      drop:
        run: echo $STAGGER_OUTPUT_CREATE_ID >> dropped; sleep 600
        needs: load
        when: teardown
        setup: create
";

#[test]
fn runs_teardown_after_cancel_and_fails_runs_at_timeouts() {
    let (environment, _server) = start_standalone_server(JOBS_YAML);
    let run_command = |command: &str| environment.build_command(command).assert_success();
    run_command("backfill report --from 2020-01-01T00:00 --to 2020-01-01T00:00");
    run_command("trigger stuck");
    let launch = run_command("trigger etl");
    wait_until("`load` to start", || environment.get_path("jobs/loading").exists());
    run_command("cancel etl");
    wait_until("the teardown to start", || environment.read_lines("jobs/dropped") == ["c1"]);

    run_command("cancel etl");
    let explanation = run_command(&format!("why {launch}"));
    assert!(explanation.contains("the run ends after its teardown"), "{explanation}");
    assert!(explanation.contains(&format!("stagger cancel {launch} --force")), "{explanation}");
    run_command(&format!("cancel {launch} --force"));
    environment.wait_for_run_state(&launch, "cancelled");
    assert_eq!(environment.read_lines("jobs/dropped"), ["c1"]);
    assert_eq!(environment.count_rows("audit WHERE action = 'force cancel'"), 1);

    wait_until("both timeouts", || environment.count_rows("runs WHERE state = 'failed'") == 2);
    for reason_pattern in [
        "run_timeout (100ms) expired: %",
        "timeout after 100ms waiting for source@2020-01-01T00:00:00Z, which has not launched",
    ] {
        let from_clause = format!("runs WHERE reason LIKE '{reason_pattern}'");
        assert_eq!(environment.count_rows(&from_clause), 1, "{reason_pattern}");
    }
    assert_eq!(environment.query_rows("SELECT timeout_seconds FROM job_dependencies"), ["0.1"]);
    let query = "SELECT max_active_runs, run_timeout_seconds FROM jobs WHERE job = 'stuck'";
    assert_eq!(environment.query_rows(query), ["2,0.1"]);
}
