//! Tests the limits on the memory to which a small file can expand.

use expect_test::expect;

use crate::load_jobs;

fn format_lines(count: usize, format_line: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| format_line(index) + "\n").collect()
}

/// Returns the first problem, without the byte counts that depend on the sizes of types.
fn get_first_problem(text: &str) -> String {
    let error = load_jobs(text).map(drop).unwrap_err();
    let (_, message) = error.lines().nth(1).unwrap().split_once(": ").unwrap();
    match message.split_once(" bytes of memory") {
        Some((_, limit_and_remedy)) => format!("...{limit_and_remedy}"),
        None => message.into(),
    }
}

/// Each job has about 3 MB of tasks. Unless `is_distinct` is true, all jobs share one definition.
fn format_large_jobs(job_count: usize, is_distinct: bool) -> String {
    let tasks = format_lines(30, |index| format!("    t{index}: work"));
    let jobs = format_lines(job_count, |index| {
        format!("  j{index}: {{ priority: {} }}", if is_distinct { index } else { 0 })
    });
    format!("defaults:\n  stdin: {}\n  tasks:\n{tasks}jobs:\n{jobs}", "x".repeat(100_000))
}

#[test]
fn limits_memory_of_distinct_jobs() {
    assert_eq!(load_jobs(&format_large_jobs(177, true)).unwrap().len(), 177);
    expect!["... including aliases and `defaults`, which exceeds the limit of 536951104 bytes: apply the jobs in batches"].assert_eq(&get_first_problem(&format_large_jobs(179, true)));
    assert_eq!(load_jobs(&format_large_jobs(179, false)).unwrap().len(), 179);
}

#[test]
fn stops_expanding_oversized_job() {
    let value = "x".repeat(1_000_000);
    let tasks = format_lines(10_000, |index| format!("      t{index}: work"));
    let texts = [
        format!("jobs:\n  a:\n    stdin: {value}\n    tasks:\n{tasks}"),
        format!("x-value: &value {value}\njobs: {{ a: {{ run: [{}] }} }}", "*value, ".repeat(200)),
    ];
    expect![[r#"
        ... including aliases and `defaults`, which exceeds the limit of 134217728 bytes for one job: split the job
        ... including aliases and `defaults`, which exceeds the limit of 134217728 bytes for one job: split the job"#]].assert_eq(&texts.map(|text| get_first_problem(&text)).join("\n"));
}

#[test]
fn limits_memory_of_merged_maps_across_files() {
    let text = format!(
        "x-map: &map {{ ? {} : value }}\nx-copies: [{}]",
        "k".repeat(1_000_000),
        "{ <<: *map }, ".repeat(333)
    );
    let source = stagger_jobfile::SourceFile { path: "jobs.yaml".into(), text };
    let is_valid = |file_count| {
        stagger_jobfile::load_definitions(&vec![source.clone(); file_count], None).is_ok()
    };
    assert_eq!([2, 3].map(is_valid), [true, false]);
}

#[test]
fn limits_calendars_and_team_weights() {
    let format_calendars = |count| {
        format!("calendars:\n{}", format_lines(count, |index| format!("  c{index}: [2027-01-01]")))
    };
    let format_pool =
        |weights| format!("pools:\n  db:\n    slots: 1\n    team_weights:\n{weights}");
    let format_weights = |count, weight| {
        format_pool(format_lines(count, |index| format!("      t{index}: {weight}")))
    };
    load_jobs(&format_calendars(1_000)).unwrap();
    load_jobs(&format_weights(1_000, 1_000)).unwrap();
    let texts = [
        format_calendars(1_001),
        format_weights(1_001, 1),
        format_weights(1, 1_001),
        format_weights(1, 0),
        format_pool("      a.b: 1".into()),
    ];
    expect![[r#"
        calendar `c1000` exceeds the limit of 1000 calendars: apply the jobs in batches
        `team_weights` is invalid: the map has 1001 teams, which exceeds the limit of 1000; omit the teams with weight 1
        `t0` has the invalid value `1001`: expected an integer from 1 to 1000
        `t0` has the invalid value `0`: expected an integer from 1 to 1000
        invalid team name `a.b`: a team name is the part of a job name before the first dot, so use 1 to 128 letters, digits, `-` and `_`, with no leading `-`"#]].assert_eq(&texts.map(|text| get_first_problem(&text)).join("\n"));
}

#[test]
fn rejects_oversized_substitution_of_inherited_variable() {
    let text = format!(
        "defaults: {{ env: {{ A: {} }} }}\njobs: {{ a: {{ run: work, env: {{ A: '{}' }} }} }}",
        "x".repeat(100_000),
        "$(A)".repeat(100_000)
    );
    expect!["`env` is invalid: the inherited values that it refers to total at least 10000000000 bytes, which exceeds 128 KiB; move data to a file on the worker"]
        .assert_eq(&get_first_problem(&text));
}

#[test]
fn rejects_first_item_above_collection_limit() {
    // Item N starts at column 9 + 2 * N.
    expect![[r#"
        1 problem:
        jobs.yaml:1:4000011: the list or map exceeds the limit of 2000000 items: split it
    "#]]
    .assert_eq(&load_jobs(&format!("x-items: [{}]", "a,".repeat(2_000_001))).unwrap_err());
}
