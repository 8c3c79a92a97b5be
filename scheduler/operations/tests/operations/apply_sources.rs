use std::sync::Arc;

use expect_test::expect;
use stagger_model::format;
use stagger_operations::{ApplyDiff, ApplyRequest};
use stagger_state::ReplicatedState;

use crate::cluster::{ClusterFixture, assert_error, create_apply_request};

/// Creates a request that prunes the definitions of team `a`.
fn create_request(source: Option<&str>, job_file: &str) -> ApplyRequest {
    let (team, source) = ("a".parse().ok(), source.map(Into::into));
    ApplyRequest { team, source, prune: true, ..create_apply_request(job_file) }
}

fn apply_source(cluster: &mut ClusterFixture, source: Option<&str>, job_file: &str) -> ApplyDiff {
    cluster.commit_plan(cluster.plan_apply(&create_request(source, job_file)))
}

/// Lists each job and each pool of a decoded snapshot as `NAME=SOURCE`.
fn format_sources(cluster: &ClusterFixture) -> String {
    let state: ReplicatedState =
        format::decode_value(&format::encode_value(cluster.get_state())).unwrap();
    let jobs = state.timetable.iter_jobs().map(|job| (job.name.as_str(), &job.spec.source));
    let pools = state.engine.list_pools().map(|(name, spec, _)| (name.as_str(), &spec.source));
    let format_entry = |(name, source): (&str, &Option<Arc<String>>)| {
        format!("{name}={}", source.as_deref().map_or("", String::as_str))
    };
    Vec::from_iter(jobs.chain(pools).map(format_entry)).join(" ")
}

#[test]
fn prunes_only_definitions_of_same_source() {
    let mut cluster = ClusterFixture::new("jobs: {}");
    for (source, name) in [(None, "x"), (Some("one"), "y"), (Some("two"), "z")] {
        let job_file =
            format!("{{ pools: {{ {name}: 1 }}, jobs: {{ a.{name}: {{ run: work }} }} }}");
        assert!(apply_source(&mut cluster, source, &job_file).warnings.is_empty());
    }
    assert_eq!(format_sources(&cluster), "a.x= a.y=one a.z=two x= y=one z=two");
    apply_source(&mut cluster, Some("one"), "jobs: {}");
    assert_eq!(format_sources(&cluster), "a.x= a.z=two x= z=two");
    apply_source(&mut cluster, None, "jobs: {}");
    assert_eq!(format_sources(&cluster), "a.z=two z=two");
}

#[test]
fn prunes_source_of_other_teams_only_without_team() {
    let mut cluster = ClusterFixture::new("jobs: { c.x: { run: work } }");
    let create_unscoped_request =
        |job_file| ApplyRequest { team: None, ..create_request(Some("one"), job_file) };
    let request = create_unscoped_request("jobs: { a.x: { run: work }, b.x: { run: work } }");
    cluster.commit_plan(cluster.plan_apply(&request));
    apply_source(&mut cluster, Some("one"), "jobs: {}");
    assert_eq!(format_sources(&cluster), "b.x=one c.x=");
    cluster.commit_plan(cluster.plan_apply(&create_unscoped_request("jobs: {}")));
    assert_eq!(format_sources(&cluster), "c.x=");
}

#[test]
fn moves_definitions_between_sources_with_warning() {
    let mut cluster = ClusterFixture::new("jobs: {}");
    let job_file = "{ pools: { db: 1 }, jobs: { a.x: { run: work } } }";
    apply_source(&mut cluster, Some("one"), job_file);
    let diff = apply_source(&mut cluster, Some("two"), job_file);
    expect![[r#"[FieldChange { key: "source", from: Some("one"), to: Some("two") }]"#]]
        .assert_eq(&format!("{:?}", diff.jobs[0].fields));
    assert_eq!(diff.pools[0].fields, diff.jobs[0].fields);
    expect!["this apply takes over 2 definitions from source one, starting with pool db: delete each from the files of one, or its next apply takes it back"].assert_eq(&diff.warnings.join("\n"));
    apply_source(&mut cluster, Some("one"), "jobs: {}");
    assert_eq!(format_sources(&cluster), "a.x=two db=two");
    assert_eq!(apply_source(&mut cluster, Some("two"), job_file).unchanged, 1);
}

#[test]
fn adopts_defined_jobs_and_warns_once_of_other_jobs_without_source() {
    let mut cluster =
        ClusterFixture::new("jobs: { a.x: { run: work }, a.y: { run: work }, b.x: { run: work } }");
    let mut list_warnings =
        || apply_source(&mut cluster, Some("one"), "jobs: { a.x: { run: work } }").warnings;
    expect!["`prune` keeps 1 job without a source, starting with a.y: apply the files that define each with their own --source, and then remove any others with --team and --prune"].assert_eq(&list_warnings().join("\n"));
    assert!(list_warnings().is_empty());
    assert_eq!(format_sources(&cluster), "a.x=one a.y= b.x=");
}

#[test]
fn keeps_source_in_apply_without_source() {
    let mut cluster = ClusterFixture::new("jobs: {}");
    let job_file = "{ pools: { db: 1 }, jobs: { a.x: { run: work }, a.y: { run: work } } }";
    apply_source(&mut cluster, Some("one"), job_file);
    let diff =
        cluster.apply_file("{ pools: { db: 2 }, jobs: { a.x: { run: work }, a.y: { run: fix } } }");
    assert_eq!((diff.unchanged, diff.changed), (1, 1));
    assert_eq!(format_sources(&cluster), "a.x=one a.y=one db=one");
}

#[test]
fn keeps_source_of_repeated_pool_of_other_team() {
    let mut cluster = ClusterFixture::new("pools: { db: 1 }");
    apply_source(&mut cluster, Some("one"), "pools: { db: 1 }");
    assert_eq!(format_sources(&cluster), "db=");
}

#[test]
fn rejects_invalid_source() {
    let cluster = ClusterFixture::new("jobs: {}");
    let plan_source = |source: &str| cluster.plan_apply(&create_request(Some(source), "jobs: {}"));
    assert_error(
        plan_source("my repo"),
        expect![
            "InvalidInput: invalid `source` `my repo`: use 1 to 256 printable ASCII characters without spaces, such as acme/sales-etl"
        ],
    );
    assert!(plan_source("").is_err() && plan_source(&"x".repeat(257)).is_err());
}
