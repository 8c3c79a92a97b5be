use std::sync::Arc;
use std::time::Duration;

use stagger_engine::RunArguments;
use stagger_model::executor::WorkerCapabilities;
use stagger_model::work::{
    AttemptAssignment, AttemptReport, ExitStatus, Heartbeat, HeartbeatResponse, LeaseReply,
    WorkerId,
};
use stagger_model::{
    HistoryEvent, JobName, JobSpec, LaunchRow, Pipeline, ProcessSpec, ScheduleSpec, SkipReason,
    TaskCommand, TaskSpec, Timestamp, TokenId, format,
};
use stagger_timetable::{DefinitionSource, TimetableEdit};

use crate::{
    ApplyResult, ChangeOutcome, ChangeRequest, CommandError, DefinitionEdit, EditActivation,
    EditBatch, LaunchBlockReason, LeaderInputs, LeaderProposer, Replica, ReplicatedState,
    StateCommand, TriggerRequest, UserChange,
};

/// 2027-01-01T00:00:00Z in Unix seconds. The scenarios state times in seconds after it.
const START_SECONDS: i64 = 1_798_761_600;
const LEADER_SESSION_ID: u64 = 1;
pub const LEASE_DURATION: Duration = Duration::from_secs(10);

pub type ChangeResult = Result<ChangeOutcome, CommandError>;

pub struct ReplicaFixture {
    pub replica: Replica,
    pub inputs: LeaderInputs,
    pub events: Vec<HistoryEvent>,
    pub leader: LeaderProposer,
    last_key: u128,
    last_heartbeat_sequence: u64,
}

pub fn create_timestamp(seconds: i64) -> Timestamp {
    Timestamp::from_seconds(START_SECONDS + seconds)
}

pub fn parse_job_name(name: &str) -> JobName {
    name.parse().unwrap()
}

/// Creates a job without tasks that is due every minute.
pub fn create_scheduled_spec() -> JobSpec {
    let timing = ScheduleSpec { schedules: ["* * * * *".into()].into(), ..ScheduleSpec::default() };
    JobSpec { timing, ..JobSpec::default() }
}

/// Creates a job with one task and no schedule.
pub fn create_task_spec() -> JobSpec {
    let task = TaskSpec::new(
        "main".parse().unwrap(),
        ProcessSpec::new(TaskCommand::Script("work".into())),
    );
    JobSpec { pipeline: Some(Arc::new(Pipeline::new(vec![task]))), ..JobSpec::default() }
}

pub fn create_put_edit(job: &str, spec: JobSpec) -> DefinitionEdit {
    let (name, origin) = (parse_job_name(job), DefinitionSource::Applied);
    DefinitionEdit::Job(TimetableEdit::Put { name, spec: spec.into(), origin, paused: false })
}

pub fn create_trigger(job: &str) -> ChangeRequest {
    ChangeRequest::Trigger(TriggerRequest::new(parse_job_name(job), RunArguments::default()))
}

impl ReplicaFixture {
    pub fn new<const N: usize>(jobs: [(&str, JobSpec); N]) -> Self {
        let (replica, now, uptime) = (Replica::default(), create_timestamp(0), Duration::ZERO);
        let mut scenario = Self {
            leader: LeaderProposer::new(
                LEADER_SESSION_ID,
                LEASE_DURATION,
                &replica.state,
                now,
                uptime,
            ),
            replica,
            inputs: LeaderInputs {
                now,
                log_time: None,
                uptime,
                is_bus_connected: true,
                is_stream_verified: true,
                blocker: None,
                common_version: None,
            },
            events: Vec::new(),
            last_key: 0,
            last_heartbeat_sequence: 0,
        };
        scenario.apply_edits(jobs.map(|(job, spec)| create_put_edit(job, spec)).into()).unwrap();
        scenario.events.clear();
        scenario
    }

    pub fn get_state(&self) -> &ReplicatedState {
        &self.replica.state
    }

    pub fn run_leader_iteration(&mut self, commands: Vec<StateCommand>) -> ApplyResult {
        let proposal = self.leader.propose_entry(&self.replica, &self.inputs, commands);
        let result = proposal.map_or_default(|proposal| self.replica.apply_proposal(proposal, 0));
        self.events.extend(result.events.iter().cloned());
        result
    }

    /// Runs one round each second, up to and including `seconds`.
    pub fn advance_clock_to(&mut self, seconds: i64) {
        while self.inputs.now < create_timestamp(seconds) {
            self.inputs.now = self.inputs.now + Duration::from_secs(1);
            self.inputs.uptime += Duration::from_secs(1);
            self.run_leader_iteration(Vec::new());
        }
    }

    /// Calls [`Self::advance_clock_to`] with `seconds` while the stream is unavailable.
    pub fn block_launches_until(&mut self, seconds: i64) {
        self.inputs.blocker = Some(LaunchBlockReason::NoStream("test".into()));
        self.advance_clock_to(seconds);
        self.inputs.blocker = None;
    }

    /// Replaces the leader with one whose replica is decoded from a snapshot.
    pub fn restart_from_snapshot(&mut self) {
        self.replica =
            Replica::new(format::decode_value(&format::encode_value(self.get_state())).unwrap());
        let LeaderInputs { now, uptime, .. } = self.inputs;
        self.leader =
            LeaderProposer::new(LEADER_SESSION_ID, LEASE_DURATION, self.get_state(), now, uptime);
    }

    pub fn submit_request(&mut self, request: ChangeRequest) -> ChangeResult {
        self.last_key += 1;
        self.resend_request(request)
    }

    /// Submits `request` with the idempotency key of the previous request.
    pub fn resend_request(&mut self, request: ChangeRequest) -> ChangeResult {
        let change = UserChange { idempotency_key: self.last_key, actor: "test".into(), request };
        self.inputs.validate_change(self.get_state(), &change)?;
        self.run_leader_iteration(vec![StateCommand::Change(change)]).outcomes.remove(0)
    }

    pub fn create_edit_batch(&self, edits: Vec<DefinitionEdit>) -> EditBatch {
        EditBatch { apply_id: 1, base_revision: self.get_state().get_revision(), edits }
    }

    pub fn activate_edits(&mut self, last_batch: EditBatch, total_edits: usize) -> ChangeResult {
        self.submit_request(ChangeRequest::ActivateEdits(EditActivation {
            revision_keys: self.get_state().collect_revision_keys(&last_batch.edits),
            last_batch,
            total_edits,
            note: None,
            max_definition_totals: None,
        }))
    }

    pub fn apply_edits(&mut self, edits: Vec<DefinitionEdit>) -> ChangeResult {
        let total_edits = edits.len();
        self.activate_edits(self.create_edit_batch(edits), total_edits)
    }

    /// Creates the next heartbeat of an idle worker that has one slot.
    pub fn create_heartbeat(&mut self) -> Heartbeat {
        self.last_heartbeat_sequence += 1;
        Heartbeat {
            worker: WorkerId { name: "worker".into(), boot: 0, token: TokenId::ROOT },
            previous_boot: None,
            leader_session_id: LEADER_SESSION_ID,
            sequence: self.last_heartbeat_sequence,
            labels: Default::default(),
            capabilities: WorkerCapabilities::PROCESSES,
            slots: 1,
            request: self.last_heartbeat_sequence,
            free_slots: 1,
            leased_attempts: Vec::new(),
            reports: Vec::new(),
            executor_statuses: Vec::new(),
            cleanup_candidates: Vec::new(),
            run_directories: Vec::new(),
            is_leaving: false,
            max_message_bytes: stagger_model::work::DEFAULT_MAX_MESSAGE_BYTES,
            health_error: None,
            work_position: None,
        }
    }

    pub fn send_heartbeat(&mut self, heartbeat: Heartbeat) -> Option<HeartbeatResponse> {
        let uptime = self.inputs.uptime;
        self.leader.dispatcher.handle_heartbeat(heartbeat, None, uptime);
        let workers = self.run_leader_iteration(Vec::new()).workers_to_notify;
        let mut responses =
            self.leader
                .dispatcher
                .list_responses(&self.replica.state, &workers, uptime, |_| "".into());
        responses.pop().map(|(_, response)| response)
    }

    pub fn request_lease_reply(&mut self, heartbeat: Heartbeat) -> LeaseReply {
        match self.send_heartbeat(heartbeat) {
            Some(HeartbeatResponse::Reply(reply)) => reply,
            response => panic!("expected a lease reply, got {response:?}"),
        }
    }

    pub fn lease_attempt(&mut self) -> AttemptAssignment {
        let heartbeat = self.create_heartbeat();
        self.request_lease_reply(heartbeat).assignments.pop().expect("an attempt is ready")
    }

    /// Leases the next ready attempt, and reports that it exited with `exit_code`.
    pub fn run_attempt(&mut self, exit_code: i32) {
        let id = self.lease_attempt().id;
        let reports = vec![AttemptReport::new(id, self.inputs.now, ExitStatus::Code(exit_code))];
        let heartbeat = Heartbeat { reports, free_slots: 0, ..self.create_heartbeat() };
        assert_eq!(self.request_lease_reply(heartbeat).acknowledged, [id]);
    }

    /// Lists the scheduled time of each launch in the outbox.
    pub fn list_launch_times(&self) -> Vec<i64> {
        let launches = self.get_state().outbox.list_launches();
        launches.map(|launch| launch.name.scheduled_at.as_seconds() - START_SECONDS).collect()
    }

    /// Lists the reason and the number of scheduled times of each skip row.
    pub fn list_skips(&self) -> Vec<(SkipReason, u64)> {
        let get_skip = |event: &HistoryEvent| match event {
            HistoryEvent::Launch(LaunchRow::Skipped(skip)) => {
                Some((skip.reason, skip.skipped_count))
            }
            _ => None,
        };
        self.events.iter().filter_map(get_skip).collect()
    }
}
