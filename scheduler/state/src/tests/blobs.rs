use std::time::Duration;

use stagger_engine::{PriorityClass, RerunSpec, RetainedTaskState, RunLaunchSpec};
use stagger_model::blob::{BlobId, BlobKey};
use stagger_model::work::{AttemptAssignment, AttemptReport, ExitStatus, Heartbeat};
use stagger_model::{
    AttemptState, HistoryEvent, LaunchName, Pipeline, RunWindow, TaskOutput, TaskSpec, TaskState,
    Timestamp,
};

use super::scenario::{ReplicaFixture, create_task_spec, create_trigger};
use crate::{BlobCatalog, BlobCommand, ChangeRequest, RerunBatch, StateCommand, TaskSelection};

/// With the charge for one reference, this many blobs of [`create_id`] fill a team's limit exactly.
const BLOBS_PER_TEAM: u64 = 32;

fn create_id(number: u64) -> BlobId {
    format!("{number:064x}-{}", (64 << 20) - (64 << 10)).parse().unwrap()
}

fn create_key(team: &str, number: u64) -> BlobKey {
    BlobKey { team: team.parse().unwrap(), id: create_id(number) }
}

fn create_summary(number: u64) -> TaskOutput {
    let summary = format!(r#"{{"$blob":{{"id":"{}","omitted_keys":[]}}}}"#, create_id(number));
    TaskOutput::from_blob(summary.as_bytes())
}

impl ReplicaFixture {
    fn update_blobs(&mut self, command: BlobCommand) {
        self.run_leader_iteration(vec![StateCommand::UpdateBlobs(command)]);
    }

    /// Returns whether the upload is accepted.
    fn upload_blob(&mut self, attempt: &AttemptAssignment, number: u64) -> bool {
        let (key, id) = (attempt.id.key, create_id(number));
        self.update_blobs(BlobCommand::Reserve(key, id));
        self.update_blobs(BlobCommand::Confirm(key, id));
        self.get_state().blobs.get_upload_phase(key, id).is_some()
    }

    /// Reports a success whose output names the blob `number`, a second after the previous entry.
    fn report_blob(&mut self, attempt: &AttemptAssignment, number: u64) {
        self.inputs.now = self.inputs.now + Duration::from_secs(1);
        let report = AttemptReport {
            output: Some(Ok(create_summary(number))),
            ..AttemptReport::new(attempt.id, self.inputs.now, ExitStatus::Code(0))
        };
        let heartbeat =
            Heartbeat { reports: vec![report], free_slots: 0, ..self.create_heartbeat() };
        self.request_lease_reply(heartbeat);
    }

    fn trigger_and_lease(&mut self, team: &str) -> AttemptAssignment {
        self.submit_request(create_trigger(&format!("{team}.job"))).unwrap();
        self.lease_attempt()
    }

    fn reopen_and_lease(&mut self, launch: LaunchName) -> AttemptAssignment {
        let new_run = RunLaunchSpec::new(launch, PriorityClass::Current, RunWindow::default());
        let reruns =
            vec![RerunSpec { new_run, try_number: 2, tasks: vec![RetainedTaskState::default()] }];
        self.submit_request(ChangeRequest::Rerun(RerunBatch {
            reruns,
            awaiting_tasks: Vec::new(),
            amendments: Vec::new(),
        }))
        .unwrap();
        self.lease_attempt()
    }

    fn run_job_with_blob(&mut self, team: &str, number: u64) -> LaunchName {
        let attempt = self.trigger_and_lease(team);
        assert!(self.upload_blob(&attempt, number));
        self.report_blob(&attempt, number);
        attempt.launch
    }

    fn list_blob_numbers(&self, team: &str) -> Vec<u64> {
        (0..100)
            .filter(|&number| self.get_state().blobs.is_stored(&create_key(team, number)))
            .collect()
    }

    fn write_checkpoint(&mut self) {
        self.submit_request(ChangeRequest::Checkpoint).unwrap();
    }
}

#[test]
fn retains_upload_while_attempt_is_open_and_afterwards_only_if_report_names_it() {
    let mut scenario = ReplicaFixture::new([("a.job", create_task_spec())]);
    let attempt = scenario.trigger_and_lease("a");
    assert!(scenario.upload_blob(&attempt, 1) && scenario.upload_blob(&attempt, 2));
    scenario.update_blobs(BlobCommand::Reserve(attempt.id.key, create_id(3)));
    scenario.update_blobs(BlobCommand::Expire(Timestamp::MAX));
    scenario.write_checkpoint();
    scenario.restart_from_snapshot();
    assert_eq!(scenario.list_blob_numbers("a"), [1, 2]);
    assert!(scenario.get_state().blobs.is_referenced(&create_key("a", 3)));

    scenario.report_blob(&attempt, 2);
    scenario.write_checkpoint();
    assert!(!scenario.upload_blob(&attempt, 4));
    assert_eq!(
        (scenario.list_blob_numbers("a"), scenario.list_blob_numbers("b")),
        (vec![2], vec![])
    );
    assert!(!scenario.get_state().blobs.is_referenced(&create_key("a", 3)));
}

#[test]
fn fails_report_that_names_unconfirmed_blob() {
    let mut scenario = ReplicaFixture::new([("a.job", create_task_spec())]);
    let attempt = scenario.trigger_and_lease("a");
    scenario.update_blobs(BlobCommand::Reserve(attempt.id.key, create_id(1)));
    scenario.report_blob(&attempt, 1);
    let row = scenario.events.iter().find_map(|event| match event {
        HistoryEvent::Attempt(row) => Some(row),
        _ => None,
    });
    let row = row.unwrap();
    assert_eq!((row.state, &row.output), (AttemptState::Failed, &None));
    assert!(row.reason.as_ref().unwrap().contains("no record of the output's upload"), "{row:?}");
}

#[test]
fn evicts_oldest_closed_launch_at_team_limit_but_never_open_one() {
    let mut scenario = ReplicaFixture::new([("a.job", create_task_spec())]);
    let launches =
        Vec::from_iter((0..BLOBS_PER_TEAM).map(|number| scenario.run_job_with_blob("a", number)));
    assert_eq!(scenario.list_blob_numbers("a"), Vec::from_iter(0..32));

    let attempt = scenario.reopen_and_lease(launches[0].clone());
    assert!(scenario.upload_blob(&attempt, 32));
    assert_eq!(scenario.list_blob_numbers("a"), Vec::from_iter([0].into_iter().chain(2..33)));
    assert!((33..63).all(|number| scenario.upload_blob(&attempt, number)));
    assert!(!scenario.upload_blob(&attempt, 63));
    assert_eq!(scenario.list_blob_numbers("a"), Vec::from_iter([0].into_iter().chain(32..63)));
}

#[test]
fn retains_blob_of_expired_launch_while_backfill_that_inherits_it_is_open() {
    let mut spec = create_task_spec();
    let mut scenario = ReplicaFixture::new([("a.job", spec.clone())]);
    let [launch, _] = [1, 2].map(|number| scenario.run_job_with_blob("a", number));
    scenario.write_checkpoint();

    let writer = spec.pipeline.unwrap().tasks[0].clone();
    let reader = TaskSpec { name: "reader".parse().unwrap(), ..writer.clone() };
    // Blob 3 has been evicted.
    let writer_state = RetainedTaskState {
        outcome: Some((TaskState::Succeeded, "retained".into())),
        outputs: [(0, create_summary(1)), (1, create_summary(3))].into(),
        ..RetainedTaskState::default()
    };
    let states =
        vec![(writer.name.clone(), writer_state), (reader.name.clone(), Default::default())];
    spec.pipeline = Some(Pipeline::new(vec![writer, reader]).into());
    let backfill = LaunchName::from_schedule(launch.job, launch.scheduled_at);
    let selection =
        TaskSelection { tasks: Vec::new(), initial_states: vec![(backfill.scheduled_at, states)] };
    let new_run = RunLaunchSpec::new(backfill, PriorityClass::Current, RunWindow::default());
    let state = &mut scenario.replica.state;
    state.commit_partial_launch(new_run, &spec, &selection);
    state.blobs.apply_command(&state.engine, BlobCommand::Expire(Timestamp::MAX));

    assert!(!state.blobs.is_referenced(&create_key("a", 3)));
    assert_eq!(scenario.list_blob_numbers("a"), [1]);
}

#[test]
fn evicts_from_largest_team_at_cluster_limit() {
    let teams = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];
    let jobs = teams.map(|team| format!("{team}.job"));
    let mut scenario =
        ReplicaFixture::new(jobs.each_ref().map(|job| (job.as_str(), create_task_spec())));
    for (team, blob_count) in teams.into_iter().zip([31, 31, 32, 31, 31, 31, 31, 31, 7]) {
        (0..blob_count).for_each(|number| drop(scenario.run_job_with_blob(team, number)));
    }
    assert_eq!(scenario.list_blob_numbers("c"), Vec::from_iter(0..32));
    scenario.run_job_with_blob("i", 7);
    assert_eq!(scenario.list_blob_numbers("c"), Vec::from_iter(1..32));
    assert_eq!(scenario.get_state().blobs.iter_stored_keys().count(), 256);
}

/// Launches share blobs, are rerun with other blobs, and expire in a random order.
#[test]
fn stores_exactly_blobs_of_unexpired_launches() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut scenario = ReplicaFixture::new([("a.job", create_task_spec())]);
    // Each launch with its blobs and the time of its last report.
    let mut expected: Vec<(LaunchName, Vec<u64>, Timestamp)> = Vec::new();
    for _ in 0..100 {
        let (attempt, mut numbers) = match random.usize(..expected.len() + 4) {
            index if index < expected.len() => {
                let (launch, numbers, _) = expected.remove(index);
                (scenario.reopen_and_lease(launch), numbers)
            }
            _ => (scenario.trigger_and_lease("a"), Vec::new()),
        };
        let [named_number, unnamed_number] = [(); 2].map(|()| random.u64(..20));
        assert!(
            scenario.upload_blob(&attempt, named_number)
                && scenario.upload_blob(&attempt, unnamed_number)
        );
        let before = scenario.inputs.now - Duration::from_secs(random.u64(..20));
        let has_expired_blobs = expected.iter().any(|&(.., named_at)| named_at < before);
        let state = scenario.get_state();
        assert_eq!(state.blobs.has_expired_blobs(&state.engine, before), has_expired_blobs);
        scenario.update_blobs(BlobCommand::Expire(before));
        expected.retain(|&(.., named_at)| named_at >= before);
        scenario.report_blob(&attempt, named_number);
        numbers.push(named_number);
        expected.push((attempt.launch, numbers, scenario.inputs.now));

        scenario.write_checkpoint();
        let is_named =
            |number: &u64| expected.iter().any(|(_, numbers, _)| numbers.contains(number));
        assert_eq!(scenario.list_blob_numbers("a"), Vec::from_iter((0..20).filter(is_named)));
    }
    scenario.update_blobs(BlobCommand::Expire(Timestamp::MAX));
    assert_eq!(scenario.get_state().blobs, BlobCatalog::default());
}
