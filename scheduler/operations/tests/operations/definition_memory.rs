//! Tests the memory limit of the cluster's definitions. The large definitions share one pipeline, so they need little real memory.

use std::assert_matches;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use expect_test::expect;
use stagger_model::{
    JobSpec, Pipeline, PoolSpec, ProblemKind, ProcessSpec, TaskCommand, TaskSpec, format,
};
use stagger_state::{
    ChangeRequest, CommandError, DefinitionEdit, EditActivation, EditBatch, ReplicatedState,
};
use stagger_timetable::{DefinitionSource, TimetableEdit};

use crate::cluster::{ClusterFixture, assert_error, create_apply_request};

const MIB: u64 = 1024 * 1024;

/// A definition with this pipeline is estimated at just under 32 MiB.
static LARGE_PIPELINE: LazyLock<Arc<Pipeline>> = LazyLock::new(|| {
    let process = ProcessSpec::new(TaskCommand::Script("x".repeat((32 << 20) - 2_000).into()));
    Pipeline::new(vec![TaskSpec::from_main_process(process)]).into()
});

/// Definitions with the same `variant` are equal, but are separate allocations.
fn create_put_edit(job: &str, variant: u32) -> DefinitionEdit {
    let pipeline = Some(LARGE_PIPELINE.clone());
    let spec = Arc::new(JobSpec { max_backlog: variant, pipeline, ..JobSpec::default() });
    let (name, origin) = (job.parse().unwrap(), DefinitionSource::Applied);
    DefinitionEdit::Job(TimetableEdit::Put { name, spec, origin, paused: false })
}

fn create_distinct_jobs(team: &str, variants: Range<u32>) -> Vec<DefinitionEdit> {
    variants.map(|variant| create_put_edit(&format!("{team}.j{variant}"), variant)).collect()
}

fn create_remove_edit(job: &str) -> DefinitionEdit {
    DefinitionEdit::Job(TimetableEdit::Remove(job.parse().unwrap()))
}

fn create_batch(cluster: &ClusterFixture, apply_id: u64, edits: Vec<DefinitionEdit>) -> EditBatch {
    EditBatch { apply_id, base_revision: cluster.get_state().get_revision(), edits }
}

fn activate_edits(
    cluster: &mut ClusterFixture,
    last_batch: EditBatch,
    total_edits: usize,
) -> Result<(), CommandError> {
    let revision_keys = cluster.get_state().collect_revision_keys(&last_batch.edits);
    let activation = EditActivation {
        last_batch,
        total_edits,
        note: None,
        revision_keys,
        max_definition_totals: None,
    };
    cluster.commit_request(ChangeRequest::ActivateEdits(activation)).map(drop)
}

fn apply_edits(
    cluster: &mut ClusterFixture,
    edits: Vec<DefinitionEdit>,
) -> Result<(), CommandError> {
    let total_edits = edits.len();
    activate_edits(cluster, create_batch(cluster, 0, edits), total_edits)
}

/// Returns the total of the large definitions, and that of the teams `a` and `b`, rounded up to MiB.
fn get_usage_mib(cluster: &ClusterFixture) -> [u64; 3] {
    let usage = cluster.get_state().compute_definition_memory([]).large;
    let [a, b] = ["a", "b"].map(|team| usage.get_team_bytes(&team.parse().unwrap()));
    [usage.total_bytes, a, b].map(|byte_count| byte_count.div_ceil(MIB))
}

#[test]
fn leaves_definition_memory_for_other_teams() {
    let mut cluster = ClusterFixture::new("jobs:");
    apply_edits(&mut cluster, create_distinct_jobs("a", 0..14)).unwrap();
    assert_eq!(cluster.get_state().list_team_problems(), []);
    apply_edits(&mut cluster, create_distinct_jobs("a", 14..16)).unwrap();
    let problems = cluster.get_state().list_team_problems();
    let [(ProblemKind::DefinitionLimitReached, problem)] = &problems[..] else {
        panic!("{problems:?}")
    };
    assert_eq!(problem.team, "a".parse().ok());

    let job_file = format!("jobs: {{ a.new: {{ run: {} }} }}", "x".repeat(100_000));
    assert_error(
        cluster.plan_apply(&create_apply_request(&job_file)),
        expect![
            "Conflict: the large definitions of team a would use 513 MiB, which exceeds its share of 511 MiB while all teams use 513 of the cluster's 768 MiB for them: remove unused jobs, or move large scripts and data to files on the workers"
        ],
    );

    // Each of these concurrent applies fits alone.
    let [first_batch, second_batch] = [("b", 20..25), ("c", 30..35)]
        .map(|(team, variants)| create_batch(&cluster, 0, create_distinct_jobs(team, variants)));
    activate_edits(&mut cluster, first_batch, 5).unwrap();
    assert_matches!(
        activate_edits(&mut cluster, second_batch, 5),
        Err(CommandError::TeamDefinitionLimit { team, .. }) if team.as_str() == "c"
    );
    assert_eq!(get_usage_mib(&cluster), [672, 512, 160]);
}

#[test]
fn counts_and_stores_equal_definitions_once() {
    let mut cluster = ClusterFixture::new("jobs:");
    for job in ["a.x", "a.y", "b.x"] {
        apply_edits(&mut cluster, vec![create_put_edit(job, 0)]).unwrap();
    }
    assert_eq!(get_usage_mib(&cluster), [32, 32, 32]);
    let state = cluster.get_state();
    let specs = Vec::from_iter(state.timetable.iter_jobs().map(|job| &job.spec));
    assert!(specs.iter().all(|spec| Arc::ptr_eq(spec, specs[0])));
    let decoded_state: ReplicatedState =
        format::decode_value(&format::encode_value(state)).unwrap();
    assert_eq!(decoded_state.compute_definition_memory([]), state.compute_definition_memory([]));

    for (edit, expected_mib) in [
        (create_put_edit("a.x", 1), [64, 64, 32]),
        (create_remove_edit("a.y"), [64, 32, 32]),
        (create_remove_edit("b.x"), [32, 32, 0]),
        (create_remove_edit("a.x"), [0, 0, 0]),
    ] {
        apply_edits(&mut cluster, vec![edit]).unwrap();
        assert_eq!(get_usage_mib(&cluster), expected_mib);
    }
    assert_eq!(cluster.get_state().compute_definition_memory([]), Default::default());
}

#[test]
fn accepts_only_edits_that_do_not_enlarge_definitions_above_limit() {
    let mut cluster = ClusterFixture::new("jobs:");
    cluster.replica.state.engine.is_format_1_replay = true;
    apply_edits(&mut cluster, create_distinct_jobs("a", 0..26)).unwrap();
    cluster.replica.state =
        format::decode_value(&format::encode_value(cluster.get_state())).unwrap();
    assert_eq!(get_usage_mib(&cluster), [832, 832, 0]);

    assert_matches!(
        apply_edits(&mut cluster, create_distinct_jobs("a", 26..27)),
        Err(CommandError::TeamDefinitionLimit { .. })
    );
    let edits = vec![create_put_edit("a.j0", 100), create_remove_edit("a.j1")];
    apply_edits(&mut cluster, edits).unwrap();
    cluster.apply_file(&format!(
        "jobs: {{ b.x: {{ schedule: '? * * * *', run: {} }} }}",
        "x".repeat(200)
    ));
    assert_eq!(get_usage_mib(&cluster), [800, 800, 0]);

    apply_edits(&mut cluster, vec![create_put_edit("b.y", 2)]).unwrap();
    assert_matches!(
        apply_edits(&mut cluster, vec![create_put_edit("b.y", 1)]),
        Err(CommandError::ClusterDefinitionLimit { .. })
    );
}

#[test]
fn charges_team_weights_to_owner_of_pool() {
    let mut cluster = ClusterFixture::new("jobs:");
    let team_weights = (0..4_096).map(|index| (format!("t{index}").parse().unwrap(), 1)).collect();
    let spec = PoolSpec { team_weights, ..PoolSpec::new("b".parse().unwrap(), 1) };
    let edit = DefinitionEdit::PutPool("db".parse().unwrap(), spec, DefinitionSource::Applied);
    apply_edits(&mut cluster, create_distinct_jobs("b", 0..16)).unwrap();
    assert_matches!(
        apply_edits(&mut cluster, vec![edit.clone()]),
        Err(CommandError::TeamDefinitionLimit { .. })
    );
    apply_edits(&mut cluster, vec![edit, create_remove_edit("b.j0")]).unwrap();
    assert_eq!(get_usage_mib(&cluster), [481, 0, 481]);
}

#[test]
fn limits_staged_edits_of_concurrent_applies() {
    let mut cluster = ClusterFixture::new("jobs:");
    let stage_jobs = |cluster: &mut ClusterFixture, apply_id, variants| {
        let batch = create_batch(cluster, apply_id, create_distinct_jobs("a", variants));
        cluster.commit_request(ChangeRequest::StageEdits(batch)).map(drop)
    };
    stage_jobs(&mut cluster, 1, 0..10).unwrap();
    stage_jobs(&mut cluster, 2, 10..14).unwrap();
    assert_eq!(stage_jobs(&mut cluster, 2, 14..15), Err(CommandError::TooManyStagedEdits));
    // The rejected apply has been discarded, and an apply of one batch is never staged.
    stage_jobs(&mut cluster, 3, 20..24).unwrap();
    cluster.apply_file("jobs: { b.x: { run: work } }");

    // Each batch restarts the timeout, so only apply 1 expires.
    for _ in 0..2 {
        cluster.now = cluster.now + Duration::from_secs(40);
        stage_jobs(&mut cluster, 3, 0..0).unwrap();
    }
    stage_jobs(&mut cluster, 3, 24..26).unwrap();
    let last_batch = create_batch(&cluster, 3, Vec::new());
    activate_edits(&mut cluster, last_batch, 6).unwrap();
    assert_eq!(get_usage_mib(&cluster), [192, 192, 0]);
}
