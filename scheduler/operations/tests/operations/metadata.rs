//! Tests metadata, typed parameters, task priorities and pause notes.

use std::sync::Arc;

use expect_test::expect;
use stagger_model::{JobName, LaunchName, OpenRowSource, RunParameters, format};
use stagger_operations::{BackfillRequest, RerunRequest, TriggerRequest, plan_pause, plan_trigger};
use stagger_state::{
    ChangeOutcome, ChangeRequest, JobSelection, MessageBody, PauseTarget, ReplicatedState,
};

use crate::cluster::{
    ClusterFixture, assert_error, build_hourly_backfill_request, create_apply_request, parse_hour,
};

fn parse_job(name: &str) -> JobName {
    name.parse().unwrap()
}

/// `text` is a space-separated list of `NAME=VALUE`.
fn parse_params(text: &str) -> RunParameters {
    let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

fn get_run_params(cluster: &ClusterFixture, launch: &LaunchName) -> RunParameters {
    cluster.get_state().engine.get_run_row(launch).unwrap().params
}

fn format_hourly_job(param: &str) -> String {
    format!("jobs: {{ a: {{ schedule: '0 * * * *', run: work, params: {{ n: {param} }} }} }}")
}

#[test]
fn checks_and_normalizes_params_of_trigger_and_message() {
    let mut cluster = ClusterFixture::new(
        "jobs: { a: { run: work, params: { n: { type: integer }, full: { type: boolean, default: no } } } }",
    );
    let launch = cluster.trigger_job("a", &TriggerRequest { params: parse_params("n=007") });
    assert_eq!(get_run_params(&cluster, &launch), parse_params("full=false n=7"));
    let errors = ["", "n=", "n=1 full="].map(|text| {
        let request = TriggerRequest { params: parse_params(text) };
        let plan = plan_trigger(cluster.get_state(), &parse_job("a"), &request).unwrap();
        cluster.commit_effect(plan.effect).unwrap_err().to_string()
    });
    expect![[r#"
        cannot launch a: required parameter `n` has no value: expected a 64-bit integer
        cannot launch a: required parameter `n` has no value: expected a 64-bit integer
        cannot launch a: invalid value `` for parameter `full`: expected true or false"#]]
    .assert_eq(&errors.join("\n"));

    let spec = &cluster.get_state().timetable.get_job(&parse_job("a")).unwrap().spec;
    let results = [r#"{"n": "+1", "full": 1}"#, r#"{"n": 1.5}"#, ""].map(|body| {
        let body = MessageBody::from_bytes(body.as_bytes()).unwrap();
        body.build_arguments(spec.pipeline.as_deref()).ok().map(|arguments| arguments.params)
    });
    assert_eq!(results, [Some(parse_params("full=true n=1")), None, None]);
}

#[test]
fn checks_backfill_params_and_rejects_edit_that_invalidates_them() {
    let mut cluster = ClusterFixture::new(&format_hourly_job("{ type: integer, default: 1 }"));
    cluster.simulate_hour("04", &[]);
    let build_request = |params, dry_run| BackfillRequest {
        params: parse_params(params),
        dry_run,
        ..build_hourly_backfill_request("01", "03")
    };
    assert_error(
        cluster.plan_backfill("a", &build_request("n=x", true)),
        expect![
            "InvalidInput: cannot launch a: invalid value `x` for parameter `n`: expected a 64-bit integer"
        ],
    );
    cluster.start_backfill("a", &build_request("n=+01", false));
    let run = cluster.get_state().iter_runs(None).next().unwrap();
    assert_eq!(run.params, parse_params("n=1"));

    let plan_edit = |cluster: &ClusterFixture, param| {
        cluster.plan_apply(&create_apply_request(&format_hourly_job(param)))
    };
    let declarations = ["{ choices: [2], default: 2 }", "{ type: boolean, default: no }"];
    for param in declarations {
        let error = plan_edit(&cluster, param).unwrap_err().to_string();
        assert!(
            error.contains("parameter `n` of job a: backfill 1 has remaining times"),
            "{error}"
        );
    }
    assert!(plan_edit(&cluster, "{ choices: [1, 2], default: 2 }").is_ok());
    cluster.run_tasks(&[]);
    assert!(plan_edit(&cluster, declarations[0]).is_ok());
}

#[test]
fn does_not_rerun_with_value_that_new_declaration_rejects() {
    let mut cluster = ClusterFixture::new(&format_hourly_job("a"));
    let launch = cluster.trigger_job("a", &TriggerRequest { params: parse_params("n=01") });
    cluster.run_tasks(&[]);
    let request = RerunRequest { launch: Some(launch.clone()), all: true, ..Default::default() };
    cluster.apply_file(&format_hourly_job("{ choices: [a, b], default: a }"));
    let error = cluster.plan_rerun(&request).unwrap_err().to_string();
    assert!(error.contains("invalid value `01` for parameter `n`"), "{error}");
    cluster.apply_file(&format_hourly_job("{ type: integer, default: 2 }"));
    cluster.start_rerun(&request);
    assert_eq!(get_run_params(&cluster, &launch), parse_params("n=1"));
}

#[test]
fn skips_pending_time_of_removed_schedule_if_param_is_required() {
    let run_counts = ["{ default: 1 }", "{ type: integer }"].map(|param| {
        let mut cluster = ClusterFixture::new(&format_hourly_job("1"));
        cluster.now = parse_hour("01");
        cluster.apply_file(&format!("jobs: {{ a: {{ run: work, params: {{ n: {param} }} }} }}"));
        cluster.advance_clock("02");
        cluster.get_state().iter_runs(None).count()
    });
    assert_eq!(run_counts, [1, 0]);
}

#[test]
fn starts_tasks_in_order_of_priority() {
    for limit in ["pool: db", "max_parallel: 1"] {
        let mut cluster = ClusterFixture::new(&format!(
            "pools: {{ db: 1 }}
jobs: {{ a: {{ run: work, {limit}, priority: 5, tasks: {{ low: {{ priority: 1 }}, default: {{}}, high: {{ priority: 9 }} }} }} }}"
        ));
        cluster.trigger_job("a", &TriggerRequest::default());
        let labels = cluster.run_tasks(&[]);
        let positions = ["high", "default", "low"].map(|task| labels.find(task).unwrap());
        assert!(positions.is_sorted(), "{limit}: {labels}");
    }
}

#[test]
fn edits_metadata_without_changing_cursor_or_next_launch() {
    let format_file = |keys| {
        format!("jobs: {{ a: {{ schedule: '0 * * * *', spread: 30m, run: work, {keys} }} }}")
    };
    let mut cluster = ClusterFixture::new(&format_file(""));
    let read_schedule = |cluster: &ClusterFixture| {
        let job = cluster.get_state().timetable.get_job(&parse_job("a")).unwrap();
        (job.get_cursor(), job.get_applied_time(), job.list_next_launches(2))
    };
    let expected = read_schedule(&cluster);
    cluster.apply_file(&format_file("description: Loads., owner: analyst, tags: x"));
    assert_eq!(read_schedule(&cluster), expected);
}

#[test]
fn stores_and_charges_pipeline_once_for_jobs_with_distinct_descriptions() {
    let script = "x".repeat(50_000);
    let format_file =
        |job: &str| format!("jobs: {{ t.{job}: {{ description: {job}, run: {script} }} }}");
    let mut cluster = ClusterFixture::new(&format_file("a"));
    let count_bytes = |state: &ReplicatedState| state.compute_definition_memory([]).all.total_bytes;
    let first_job_bytes = count_bytes(cluster.get_state());
    cluster.apply_file(&format_file("b"));
    let restored_state = format::decode_value(&format::encode_value(cluster.get_state())).unwrap();
    for state in [cluster.get_state(), &restored_state] {
        let pipelines =
            Vec::from_iter(state.timetable.iter_jobs().flat_map(|job| &job.spec.pipeline));
        assert!(Arc::ptr_eq(pipelines[0], pipelines[1]));
        assert!(first_job_bytes > 50_000 && count_bytes(state) < first_job_bytes + 1_000);
    }
    let plain_file = "jobs: { t.a: { run: work }, t.b: { run: work } }";
    cluster.apply_file(plain_file);
    assert_eq!(
        count_bytes(cluster.get_state()),
        count_bytes(ClusterFixture::new(plain_file).get_state())
    );
}

#[test]
fn records_actor_and_note_until_resume() {
    let mut cluster =
        ClusterFixture::new("pools: { db: 1 }\njobs: { t.a: , t.b: , t.c: { paused: true } }");
    let select_job = |name| PauseTarget::Jobs(JobSelection::Jobs(vec![parse_job(name)]));
    let (team, pool) = (JobSelection::All(Some("t".parse().unwrap())), "db".parse().unwrap());
    for (target, note, expected_count) in [
        (select_job("t.a"), "first", 1),
        (select_job("t.a"), "second", 1),
        (select_job("t.a"), " ", 0),
        (PauseTarget::Jobs(team.clone()), "team", 1),
        (PauseTarget::Pool("db".parse().unwrap()), "", 1),
        (PauseTarget::Pool("db".parse().unwrap()), "upgrade", 1),
    ] {
        let outcome = cluster.commit_request(plan_pause(target, Some(note)).unwrap());
        assert_eq!(outcome, Ok(ChangeOutcome::Changed(expected_count)), "{note}");
    }
    let format_pauses = |state: &ReplicatedState| {
        let job_pauses = state.iter_jobs(None).map(|row| row.pause.as_deref().cloned());
        let pauses = job_pauses.chain([state.engine.get_pool_pause(&pool)]);
        Vec::from_iter(pauses.map(|pause| pause.map_or_default(|pause| pause.format_suffix(true))))
    };
    let restored_state = format::decode_value(&format::encode_value(cluster.get_state())).unwrap();
    let expected = [" by test (second)", " by test (team)", "", " by test (upgrade)"];
    assert_eq!(format_pauses(&restored_state), expected);

    cluster.commit_request(ChangeRequest::Resume(team)).unwrap();
    cluster.commit_request(ChangeRequest::PausePool("db".parse().unwrap(), false)).unwrap();
    assert_eq!(format_pauses(cluster.get_state()), [""; 4]);
    assert_error(
        plan_pause(select_job("t.a"), Some(&"x".repeat(257))),
        expect![
            "InvalidInput: `note` is 257 bytes, which exceeds the limit of 256 bytes: shorten the note"
        ],
    );
}
