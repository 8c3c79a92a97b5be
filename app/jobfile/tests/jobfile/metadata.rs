//! Tests descriptions, owners, tags, runbooks and typed parameters.

use std::sync::Arc;

use expect_test::expect;
use stagger_jobfile::diff_jobs;
use stagger_model::{JobSpec, ParamType};

use crate::load_jobs;

fn load_spec(job: &str) -> Arc<JobSpec> {
    load_jobs(&format!("jobs: {{ a: {job} }}")).unwrap().remove(0).1
}

#[test]
fn inherits_metadata_from_defaults_and_from_job() {
    let jobs = load_jobs(
        "defaults: { owner: analyst, tags: [sales], runbook_url: 'HTTPS://Example.com/a b' }
jobs:
  a: { tags: [daily, sales], run: work, tasks: { x: { owner: operator }, y: { group: g } } }
  b: { description: Only publishes launches., owner: none }",
    )
    .unwrap();
    let (first, second) = (&jobs[0].1, &jobs[1].1);
    assert_eq!(first.get_metadata().format_tags().unwrap(), "sales,daily");
    let owners = [Some("x"), Some("y"), Some("removed"), None].map(|task| first.find_owner(task));
    assert_eq!(owners, ["operator", "analyst", "analyst", "analyst"].map(Some));
    assert_eq!(first.find_runbook_url(Some("x")), Some("https://example.com/a%20b"));
    assert_eq!((second.find_owner(None), &second.pipeline), (None, &None));
    assert_eq!(
        load_spec("{ run: work, owner: none, tags: [], group: none }"),
        load_spec("{ run: work }")
    );
}

#[test]
fn shares_pipeline_between_jobs_with_distinct_descriptions() {
    let jobs = load_jobs(
        "jobs: { a: { run: x, description: a }, b: { run: y, description: b }, c: { run: x, description: c } }",
    );
    let pipelines =
        Vec::from_iter(jobs.unwrap().iter().map(|(_, spec)| spec.pipeline.clone().unwrap()));
    assert!(Arc::ptr_eq(&pipelines[0], &pipelines[2]));
    // With its reference counts, a spec fits in the allocator's size class of 160 bytes.
    assert!(size_of::<JobSpec>() <= 144);
}

#[test]
fn distinguishes_job_key_from_key_of_main_task_in_diff() {
    let old = load_spec("{ owner: analyst, tasks: { main: { run: x, owner: operator } } }");
    let new = load_spec("{ owner: operator, tasks: { main: { run: y, owner: analyst } } }");
    let keys = Vec::from_iter(diff_jobs(&old, &new).into_iter().map(|change| change.key));
    assert_eq!(keys, ["owner", "run", "tasks.main.owner"]);
}

#[test]
fn rejects_invalid_metadata_and_declarations() {
    let long_text = "x".repeat(4_097);
    let error = load_jobs(&format!(
        r#"jobs:
  a: {{ runbook_url: "javascript:alert(1)" }}
  b: {{ runbook_url: "https://user:password@example.com" }}
  c: {{ owner: "a\nb", tags: "a, b" }}
  d: {{ description: {long_text} }}
  e: {{ run: x, params: {{ n: {{ type: integer, default: 1.5 }} }} }}
  f: {{ run: x, params: {{ n: {{ choices: [eu, us], default: asia }} }} }}
  g: {{ run: x, params: {{ n: {{ type: integer, choices: [1, "01"] }}, m: {{ choices: [] }} }} }}
  h: {{ run: x, params: {{ n: {{ type: date, choices: [today] }}, m: {{ typ: date }} }} }}
  i: {{ run: x, schedule: "@daily", params: {{ n: {{ type: date }} }} }}"#
    ));
    expect![[r#"
        12 problems:
        jobs.yaml:2:21: `runbook_url` is invalid: expected an http or https URL
        jobs.yaml:3:21: `runbook_url` is invalid: the URL has credentials, which every reader would see; remove them
        jobs.yaml:4:15: `owner` is invalid: the value contains a line break or a control character; remove it
        jobs.yaml:4:29: `tags` has the invalid value `a, b`: a tag cannot contain a comma; write a list, as in `[orders, daily]`
        jobs.yaml:5:21: `description` is invalid: the value is 4097 bytes, which exceeds the limit of 4096 bytes; shorten it
        jobs.yaml:6:55: invalid value `1.5` for parameter `n`: expected a 64-bit integer
        jobs.yaml:7:59: invalid value `asia` for parameter `n`: expected one of `eu`, `us`
        jobs.yaml:8:59: `choices` has the invalid value `01`: it equals an earlier choice; remove the duplicate
        jobs.yaml:8:82: `choices` is invalid: the list is empty; add the allowed values, or remove the key
        jobs.yaml:9:53: `choices` has the invalid value `today`: expected a date as YYYY-MM-DD
        jobs.yaml:9:68: unknown key `typ`: did you mean `type`?
        jobs.yaml:10:3: parameter `n` has no `default`, so a scheduled launch would have no value for it: add `default`, or remove `schedule`
    "#]]
    .assert_eq(&error.unwrap_err());
}

#[test]
fn overrides_only_default_of_inherited_declaration() {
    let load_job = |params: &str| {
        let defaults = "defaults: { params: { full: { type: boolean } } }";
        load_jobs(&format!("{defaults}\njobs: {{ a: {{ run: x, params: {params} }} }}"))
            .map(|jobs| jobs[0].1.pipeline.clone().unwrap())
    };
    let pipeline = load_job("{ full: Yes }").unwrap();
    assert_eq!((&*pipeline.params["full"], pipeline.find_required_param()), ("true", None));
    assert!(load_job("{}").unwrap().find_required_param().is_some());
    assert!(load_job("{ full: maybe }").unwrap_err().contains("expected true or false"));
    assert_eq!(load_job("{ full: { default: maybe } }").unwrap().params["full"], "maybe");
    assert_eq!(load_job("{ full: }").unwrap().normalize_param("full", ""), Ok(String::new()));
}

#[test]
fn normalizes_values_of_each_type() {
    use ParamType::{Boolean, Date, Integer, Number};
    for (value_type, value, expected) in [
        (ParamType::String, " 01 ", Some(" 01 ")),
        (Integer, " +007", Some("7")),
        (Integer, "9223372036854775808", None),
        (Number, "19.90", Some("19.9")),
        (Number, "1e3", Some("1000")),
        (Number, "-0.0", Some("0")),
        (Number, "9007199254740993", None),
        (Number, "1e-400", None),
        (Number, "NaN", None),
        (Boolean, "OFF", Some("false")),
        (Date, "2027-1-5", Some("2027-01-05")),
        (Date, "27-01-05", None),
        (Date, "2027-02-29", None),
        (Date, "2027-01-05T10:00", None),
    ] {
        assert_eq!(value_type.normalize_value(value).as_deref(), expected, "{value_type} {value}");
    }
}

/// A rerun normalizes the values of its first try again.
#[test]
fn normalization_is_idempotent_and_preserves_numeric_value() {
    let mut rng = fastrand::Rng::with_seed(1);
    let parts = ["0", "1", "9", "12", "2027-", "1-", "-", "+", ".", "e", " ", "on", "é"];
    let mut accepted_counts = [0; ParamType::ALL.len()];
    for _ in 0..20_000 {
        let value = String::from_iter((0..rng.u32(1..=4)).filter_map(|_| rng.choice(parts)));
        for (&value_type, accepted_count) in ParamType::ALL.iter().zip(&mut accepted_counts) {
            let Some(normalized) = value_type.normalize_value(&value) else { continue };
            *accepted_count += 1;
            assert_eq!(
                value_type.normalize_value(&normalized).as_ref(),
                Some(&normalized),
                "{value:?}"
            );
            if matches!(value_type, ParamType::Integer | ParamType::Number) {
                assert_eq!(normalized.parse::<f64>(), value.trim().parse(), "{value:?}");
            }
        }
    }
    assert!(!accepted_counts.contains(&0), "{accepted_counts:?}");
}
