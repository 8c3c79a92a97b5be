//! Tests the lists of failed runs, and the sources and delays that `apply` records and prints.

use crate::docs::extract_code_blocks;
use crate::start_standalone_server;

#[test]
fn lists_only_unreplaced_failures_and_shows_sources_and_delays() {
    let (environment, _server) = start_standalone_server("jobs:");
    environment.write_file(
        "applied.yaml",
        format!("pools: {{ db: 1 }}\njobs: {{ a.x: {{ schedule: '@yearly', spread: 22h, run: test -e {} }} }}", environment.get_path("ready").display()),
    );
    let diff = environment.build_command("apply applied.yaml --source acme/etl").assert_success();
    let job = environment.build_command("jobs").read_json_rows().remove(0);
    let offset = std::time::Duration::from_secs(job["offset_seconds"].as_u64().unwrap());
    let delay = stagger_model::format_duration(offset);
    assert!(diff.ends_with(&format!("  delayed by {delay}")), "{diff}");
    let pool = environment.build_command("pools").read_json_rows().remove(0);
    assert_eq!([&job["source"], &pool["source"]], ["acme/etl"; 2]);
    assert_eq!(
        environment.query_rows("SELECT source FROM jobs UNION ALL SELECT source FROM pools"),
        ["acme/etl"; 2]
    );

    assert!(environment.build_command("runs a.x").read_json_rows().is_empty());
    environment.build_command("runs a.y").assert_error("job a.y not found");

    let launches = [(); 4].map(|()| {
        let launch = environment.build_command("trigger a.x").assert_success();
        environment.wait_for_run_state(&launch, "failed");
        launch
    });
    environment.write_file("ready", "");
    for launch in &launches[1..] {
        environment.build_command("rerun --wait").with_arg(launch).assert_success();
    }
    let list_failed_runs =
        |flags| environment.build_command(&format!("runs --state failed {flags}")).read_json_rows();
    for flags in ["", "--limit 1"] {
        let runs = list_failed_runs(flags);
        assert_eq!(Vec::from_iter(runs.iter().map(|run| &run["launch"])), [&launches[0]]);
    }
    assert_eq!(list_failed_runs("--all-tries").len(), 4);
    let mut queries = extract_code_blocks("sql\n");
    queries.retain(|query| query.contains("WHERE state = 'failed'"));
    assert!(!queries.is_empty());
    for query in queries {
        let rows = environment.build_command("sql").with_arg(&query).read_json_rows();
        assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["launch"])), [&launches[0]]);
    }

    environment.write_file("applied.yaml", "jobs: {}");
    environment
        .build_command("apply applied.yaml --source acme/etl --team a --prune")
        .assert_success();
    assert!(environment.build_command("runs a.x --state cancelled").read_json_rows().is_empty());
}
