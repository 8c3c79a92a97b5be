//! Tests branches, skips, joins and allowed failures, with real processes.

use expect_test::expect;

use crate::start_standalone_server;

#[test]
fn runs_selected_branch_and_reports_skips_and_allowed_failures() {
    let (environment, _server) = start_standalone_server(
        r#"
jobs:
  a:
    params: { mode: delta }
    tasks:
      plan: echo mode=$STAGGER_PARAM_MODE > $STAGGER_OUTPUT
      full: { run: 'true', needs: plan, if: { plan.mode: full } }
      delta:
        run: exit $STAGGER_ITEM
        needs: plan
        if: { plan.mode: delta }
        for_each: [0, 1, 99]
        skip_exit_codes: 99
        max_failed_items: 1
      loaded: { needs: [full, delta], when: none_failed_min_one_success }
      audit: { run: exit 3, needs: loaded, allow_failure: true }
      report: { run: 'true', needs: audit, if: { plan.mode: [full, delta] } }
"#,
    );
    let launch = environment.build_command("trigger a --wait").assert_success();
    let show_output = environment.build_command("show").with_arg(&launch).assert_success();
    for expected in [
        "`if` requires plan.mode to be `full`, but it is `delta`",
        "succeeded (1 skipped)",
        "1 of 3 items failed, first [1]: exit code 1",
        "failed (allowed)",
    ] {
        assert!(show_output.contains(expected), "{show_output}");
    }
    let query = "SELECT task, state, allow_failure, items_failed, items_skipped FROM tasks ORDER BY position";
    expect![[r#"
        task,state,allow_failure,items_failed,items_skipped
        plan,succeeded,false,,
        full,skipped,false,,
        delta,succeeded,false,1,1
        loaded,succeeded,false,,
        audit,failed,true,,
        report,succeeded,false,,"#]]
    .assert_eq(&environment.build_command("sql --format csv").with_arg(query).assert_success());
    assert_eq!(environment.count_rows("attempts WHERE state = 'skipped' AND exit_code = 99"), 1);
    assert_eq!(environment.count_rows("attempts WHERE task IN ('full', 'loaded')"), 0);
}
