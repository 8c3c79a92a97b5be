//! Tests how a backfill that has started is listed, paused and cancelled.

use serde_json::{Value, json};
use stagger_harness::wait_until;

use crate::teams::fetch_with_token;
use crate::{BLOCKING_SCRIPT, start_standalone_server};

#[test]
fn pauses_and_cancels_remaining_times() {
    let (environment, _server) = start_standalone_server(&format!(
        "jobs: {{ load: {{ schedule: '@daily', end: 2026-12-31, run: '{BLOCKING_SCRIPT}' }} }}"
    ));
    let run_command = |arguments| environment.build_command(arguments).assert_success();
    run_command("backfill load --from 2026-12-01 --to 2026-12-08");
    wait_until("the first run to start", || environment.read_lines("jobs/marks").len() == 1);
    run_command("pause load");
    environment.write_file("jobs/go", "");
    wait_until("the backfill to be held", || {
        run_command("why load").contains("backfill 1 is paused with 7 remaining times")
    });

    run_command("cancel load");
    run_command("resume load");
    environment.build_command("cancel load").assert_error("no backfill, queued run or running run");
    assert_eq!(environment.query_rows("SELECT state FROM runs"), ["succeeded"]);
}

#[test]
fn lists_and_cancels_one_backfill_within_team_scope() {
    let (environment, _server) = start_standalone_server(
        "jobs:
  a.load: { schedule: '@daily', end: 2026-12-31, params: { mode: delta }, run: 'true', worker: zone=absent }
  b.tick: { schedule: '@daily', end: 2026-12-31 }",
    );
    let run_command = |arguments: &str| environment.build_command(arguments).assert_success();
    for options in ["a.load --param mode=full --parallel 2", "a.load", "b.tick"] {
        run_command(&format!("backfill {options} --from 2026-12-01 --to 2026-12-10"));
    }
    let token = run_command("token create operator --role operate --team a");
    let build_team_command = |arguments| environment.build_command(arguments).with_token(&token);
    build_team_command("cancel --backfill 1").assert_success();
    build_team_command("cancel --backfill 1").assert_error("it has already finished");
    build_team_command("cancel --backfill 2 --keep-open-runs").assert_success();
    build_team_command("cancel --backfill 3").assert_error("limited to team a");
    build_team_command("cancel --backfill 9").assert_error("backfill 9 not found");
    build_team_command("backfills --team b").assert_error("limited to team a");
    build_team_command("backfills a.absent").assert_error("not found");
    environment.build_command("backfills --team c").assert_error("team c has no jobs or runs");
    assert!(
        build_team_command("backfills a.load --team a --state failed").read_json_rows().is_empty()
    );
    assert_eq!(
        environment
            .count_rows("audit WHERE action = 'backfill cancel' AND detail LIKE 'backfill %'"),
        2
    );

    let fetch_json = |path: &str| fetch_with_token(&environment, &token, path);
    let assert_listings = || {
        assert_eq!(
            environment.query_rows(
                "SELECT backfill, state, first_date, last_date, parallel, started_by, cancelled_by, open, unknown, succeeded, cancelled FROM backfills ORDER BY 1"
            ),
            [
                "1,cancelled,2026-12-01,2026-12-10,2,root,operator,0,0,0,10",
                "2,cancelling,2026-12-01,2026-12-10,1,root,operator,1,0,0,9",
                "3,succeeded,2026-12-01,2026-12-10,1,root,,0,0,10,0"
            ]
        );
        for (arguments, expected_numbers) in [
            ("backfills", json!([2, 1])),
            ("backfills --limit 1", json!([2])),
            ("backfills a.load --state cancelled", json!([1])),
        ] {
            let rows = build_team_command(arguments).read_json_rows();
            assert_eq!(
                Value::from_iter(rows.iter().map(|row| row["backfill"].clone())),
                expected_numbers
            );
        }
        let rows =
            build_team_command("sql").with_arg("SELECT params FROM backfills ORDER BY backfill");
        assert_eq!(
            rows.read_json_rows(),
            [json!({ "params": r#"{"mode":"full"}"# }), json!({ "params": null })]
        );
        let (_, runs) = fetch_json("/backfills/1/runs?sort=scheduled_at&descending=true&limit=1");
        assert_eq!(runs.as_array().unwrap().len(), 1);
        assert_eq!(
            ["launch", "date", "state"].map(|field| &runs[0][field]),
            ["a.load@2026-12-03T00:00:00Z.b1", "2026-12-02", "cancelled"]
        );
        assert_eq!(["/backfills/3", "/backfills/3/runs"].map(|path| fetch_json(path).0), [403; 2]);
    };
    assert_listings();
    // A backup flushes history to files.
    run_command("backup backup");
    assert_listings();
}
