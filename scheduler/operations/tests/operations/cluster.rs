//! A fixture with one replica, its history and one worker.
//!
//! The clock starts at 2027-01-01T00:30:00Z. Times of that day are abbreviated to their hour, as in the launch name `a@01.b1`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use expect_test::Expect;
use stagger_engine::{EngineCommand, LeaseRequest, LogEntryTime, WorkerCapacity};
use stagger_jobfile::SourceFile;
use stagger_model::executor::WorkerCapabilities;
use stagger_model::lookup::HistoryLookup;
use stagger_model::work::{AttemptAssignment, AttemptReport, ExitStatus, WorkerId};
use stagger_model::{LaunchName, TeamScope, Timestamp, TokenId, WorkerLabels};
use stagger_operations::{
    ApplyDiff, ApplyOptions, ApplyRequest, BackfillRequest, BackfillResponse, InMemoryHistory,
    OperationError, OperationPlan, PlanEffect, RerunRequest, RerunResponse, TriggerRequest,
    plan_apply, plan_backfill, plan_rerun, plan_trigger,
};
use stagger_state::{
    ChangeOutcome, ChangeRequest, CommandError, PlannedRequest, Proposal, Replica, ReplicatedState,
    StateCommand, UserChange, WorkerSummary,
};
use stagger_timetable::DefinitionSource;

pub type PlanResult<T> = Result<OperationPlan<T>, OperationError>;

pub const HOURLY_JOB: &str = "jobs: { a: { schedule: '0 * * * *', run: work } }";

pub const PIPELINE: &str = "
jobs:
  a:
    schedule: '0 * * * *'
    tasks:
      list: { run: work }
      load: { run: work, for_each: list.file }
      report: { run: work, needs: load }";

pub struct ClusterFixture {
    pub replica: Replica,
    pub history: InMemoryHistory,
    pub now: Timestamp,
    pub workers: Vec<WorkerSummary>,
    /// The output of each task name.
    pub outputs: BTreeMap<&'static str, String>,
    entry_count: u64,
}

impl ClusterFixture {
    pub fn new(job_file: &str) -> Self {
        let mut cluster = Self {
            replica: Replica::default(),
            history: InMemoryHistory::default(),
            now: parse_hour("00") + Duration::from_mins(30),
            workers: Vec::new(),
            outputs: BTreeMap::new(),
            entry_count: 0,
        };
        cluster.apply_file(job_file);
        cluster
    }

    pub fn get_state(&self) -> &ReplicatedState {
        &self.replica.state
    }

    pub fn take_snapshot(&self) -> impl HistoryLookup {
        self.history.take_snapshot(self.get_state())
    }

    /// Each entry advances the clock by one second, so that entries have distinct times.
    pub fn commit_command(
        &mut self,
        command: StateCommand,
    ) -> Vec<Result<ChangeOutcome, CommandError>> {
        self.now = self.now + Duration::from_secs(1);
        self.entry_count += 1;
        let at = LogEntryTime { wall: self.now, monotonic: Duration::from_secs(self.entry_count) };
        let result = self.replica.apply_proposal(Proposal { at, commands: vec![command] }, 0);
        self.history.record_events(self.now, &result.events);
        result.outcomes
    }

    pub fn commit_request(
        &mut self,
        request: ChangeRequest,
    ) -> Result<ChangeOutcome, CommandError> {
        let change =
            UserChange { idempotency_key: self.entry_count.into(), actor: "test".into(), request };
        self.commit_command(StateCommand::Change(change)).remove(0)
    }

    pub fn commit_effect(&mut self, effect: PlanEffect) -> Result<ChangeOutcome, CommandError> {
        let (request, job_revisions) = match effect {
            PlanEffect::None => (None, Vec::new()),
            PlanEffect::Request(request, job_revisions) => (Some(*request), job_revisions),
            PlanEffect::Edits(edits) => {
                let (staging_requests, activation) = edits.into_requests(self.entry_count);
                for request in staging_requests {
                    self.commit_request(request)?;
                }
                (activation, Vec::new())
            }
        };
        let planned = PlannedRequest { request, job_revisions, response: None };
        match self.commit_request(ChangeRequest::Planned(planned.into()))? {
            ChangeOutcome::Planned(outcome, _) => Ok(*outcome),
            outcome => panic!("unexpected outcome of a planned request: {outcome:?}"),
        }
    }

    #[track_caller]
    pub fn commit_plan<T>(&mut self, plan: PlanResult<T>) -> T {
        let OperationPlan { effect, response } = plan.unwrap();
        self.commit_effect(effect).unwrap();
        response
    }

    pub fn plan_apply(&self, request: &ApplyRequest) -> PlanResult<ApplyDiff> {
        self.plan_apply_with_options(request, &create_apply_options(request))
    }

    pub fn plan_apply_with_options(
        &self,
        request: &ApplyRequest,
        options: &ApplyOptions,
    ) -> PlanResult<ApplyDiff> {
        let definitions = request.load_definitions(request.team.as_ref())?;
        let plan = plan_apply(self.get_state(), &definitions, options, &self.workers, self.now)?;
        Ok(plan.into_operation_plan())
    }

    #[track_caller]
    pub fn apply_file(&mut self, job_file: &str) -> ApplyDiff {
        self.commit_plan(self.plan_apply(&create_apply_request(job_file)))
    }

    pub fn plan_backfill(
        &self,
        job: &str,
        request: &BackfillRequest,
    ) -> PlanResult<BackfillResponse> {
        let (history, job) = (self.take_snapshot(), job.parse().unwrap());
        plan_backfill(self.get_state(), &history, &job, request, &TeamScope::All)
    }

    #[track_caller]
    pub fn start_backfill(&mut self, job: &str, request: &BackfillRequest) -> BackfillResponse {
        self.commit_plan(self.plan_backfill(job, request))
    }

    pub fn plan_rerun(&self, request: &RerunRequest) -> PlanResult<RerunResponse> {
        plan_rerun(self.get_state(), &self.take_snapshot(), request, &TeamScope::All)
    }

    /// `teams` is a space-separated list.
    pub fn plan_team_rerun(
        &self,
        request: &RerunRequest,
        teams: &str,
    ) -> PlanResult<RerunResponse> {
        let scope = TeamScope::Teams(teams.split(' ').map(|team| team.parse().unwrap()).collect());
        plan_rerun(self.get_state(), &self.take_snapshot(), request, &scope)
    }

    /// Commits the rerun, and returns [`format_rerun`] of its response.
    #[track_caller]
    pub fn start_rerun(&mut self, request: &RerunRequest) -> String {
        format_rerun(&self.commit_plan(self.plan_rerun(request)))
    }

    pub fn trigger_job(&mut self, job: &str, request: &TriggerRequest) -> LaunchName {
        let plan = plan_trigger(self.get_state(), &job.parse().unwrap(), request).unwrap();
        match self.commit_effect(plan.effect) {
            Ok(ChangeOutcome::Launched(launch)) => launch,
            outcome => panic!("unexpected outcome of a trigger: {outcome:?}"),
        }
    }

    /// Sets the clock to `hour`, and launches the jobs that are due.
    pub fn advance_clock(&mut self, hour: &str) {
        self.advance_clock_to(parse_hour(hour));
    }

    pub fn advance_clock_to(&mut self, time: Timestamp) {
        self.now = time;
        let Replica { state, due_index } = &self.replica;
        let decisions = due_index.decide_due_jobs(&state.timetable, self.now, usize::MAX);
        self.commit_command(StateCommand::ApplyDecisions(decisions));
    }

    /// Launches the jobs that are due at `hour`, and calls [`Self::run_tasks`].
    pub fn simulate_hour(&mut self, hour: &str, failing_labels: &[&str]) {
        self.advance_clock(hour);
        self.run_tasks(failing_labels);
    }

    /// Leases every ready attempt, and returns all attempts that the worker is running.
    pub fn lease_attempts(&mut self) -> Vec<AttemptAssignment> {
        let WorkerSummary { id: worker, capacity, .. } = create_worker(WorkerLabels::new());
        self.commit_command(StateCommand::Engine(EngineCommand::Lease(LeaseRequest {
            worker: worker.clone(),
            request_id: self.entry_count,
            capacity,
            lease_duration: Duration::from_hours(24),
        })));
        let attempts = self.get_state().engine.list_leased_attempts(&worker);
        let attempts = attempts.filter(|attempt| attempt.lease_duration.is_some());
        attempts.map(|attempt| attempt.build_assignment()).collect()
    }

    /// Runs attempts until none is ready, and returns their labels, such as `a@01/load[x]'` with one `'` per earlier attempt.
    /// An attempt fails if its label contains any of `failing_labels`. Each attempt takes one second.
    pub fn run_tasks(&mut self, failing_labels: &[&str]) -> String {
        let mut labels = Vec::new();
        while let Some(assignment) = self.lease_attempts().into_iter().next() {
            let label = format_assignment(&assignment);
            let is_failing = failing_labels.iter().any(|pattern| label.contains(pattern));
            let output = self.outputs.get(assignment.task.as_str()).filter(|_| !is_failing);
            let report = AttemptReport {
                output: output.map(|text| text.parse()),
                finished_at: self.now + Duration::from_secs(1),
                ..AttemptReport::new(assignment.id, self.now, ExitStatus::Code(is_failing.into()))
            };
            let command = EngineCommand::Report(create_worker_id(), report.into());
            self.commit_command(StateCommand::Engine(command));
            labels.push(label);
        }
        labels.join(" ")
    }

    /// Leases the ready attempts, and then expires the worker's lease, so that their outcomes are unknown.
    pub fn simulate_lost_attempts(&mut self) {
        self.lease_attempts();
        self.commit_command(StateCommand::Engine(EngineCommand::Expire(create_worker_id())));
    }

    pub fn restore_from_backup(&mut self, hour: &str) {
        self.now = parse_hour(hour);
        let mut state = self.get_state().clone();
        self.history.record_events(self.now, &state.restore_from_backup(self.now));
        self.replica = Replica::new(state);
    }
}

fn create_worker_id() -> WorkerId {
    WorkerId { name: "worker".into(), boot: 1, token: TokenId::ROOT }
}

pub fn create_worker(labels: WorkerLabels) -> WorkerSummary {
    let capabilities = WorkerCapabilities::PROCESSES;
    WorkerSummary {
        id: create_worker_id(),
        capacity: WorkerCapacity {
            slots: 100,
            free_slots: 100,
            labels,
            capabilities,
            team: None,
            name: None,
        },
        running_count: 0,
        heartbeat_age: Duration::ZERO,
    }
}

pub fn create_apply_request(job_file: &str) -> ApplyRequest {
    let files = vec![SourceFile { path: "jobs.yaml".into(), text: job_file.into() }];
    ApplyRequest { files, ..ApplyRequest::default() }
}

pub fn create_apply_options(request: &ApplyRequest) -> ApplyOptions {
    ApplyOptions {
        origin: DefinitionSource::Applied,
        dry_run: request.dry_run,
        paused: request.paused,
        team: request.team.clone(),
        source: request.source.clone().map(Into::into),
        prune: request.prune,
        note: request.note.clone(),
    }
}

pub fn build_hourly_backfill_request(from_hour: &str, to_hour: &str) -> BackfillRequest {
    let [from, to] = [from_hour, to_hour].map(|hour| parse_hour(hour).to_string());
    BackfillRequest { from, to, ..BackfillRequest::default() }
}

pub fn build_missing_backfill_request(from_hour: &str, to_hour: &str) -> BackfillRequest {
    BackfillRequest { missing: true, ..build_hourly_backfill_request(from_hour, to_hour) }
}

pub fn build_launch_rerun_request(launch: &str) -> RerunRequest {
    RerunRequest { launch: Some(parse_launch(launch)), ..RerunRequest::default() }
}

pub fn build_state_rerun_request(state: &str) -> RerunRequest {
    RerunRequest { state: Some(state.parse().unwrap()), ..RerunRequest::default() }
}

pub fn parse_hour(hour: &str) -> Timestamp {
    format!("2027-01-01T{hour}:00:00Z").parse().unwrap()
}

pub fn parse_launch(launch: &str) -> LaunchName {
    let (job, time) = launch.split_once('@').unwrap();
    let (hour, suffix) = time.split_at(2);
    format!("{job}@{}{suffix}", parse_hour(hour)).parse().unwrap()
}

fn abbreviate_timestamps(text: &str) -> String {
    text.replace("2027-01-01T", "").replace(":00:00Z", "")
}

pub fn format_scheduled_times(times: &[Timestamp]) -> String {
    abbreviate_timestamps(&Vec::from_iter(times.iter().map(Timestamp::to_string)).join(" "))
}

fn format_assignment(
    AttemptAssignment { launch, task, item, id, .. }: &AttemptAssignment,
) -> String {
    let item = item.as_ref().map_or_default(|item| format!("[{item}]"));
    abbreviate_timestamps(&format!(
        "{launch}/{task}{item}{}",
        "'".repeat(id.key.number as usize - 1)
    ))
}

/// Lists each reopened run with its tasks, and then each exclusion.
pub fn format_rerun(response: &RerunResponse) -> String {
    let runs = response.runs.iter().map(|run| {
        let tasks = Vec::from_iter(run.tasks.iter().map(|task| task.as_str()));
        format!("{}({})", run.launch, tasks.join(" "))
    });
    abbreviate_timestamps(&Vec::from_iter(runs.chain(response.left_out.iter().cloned())).join(", "))
}

/// Compares the kind and the message of the error with `expected`.
#[track_caller]
pub fn assert_error(result: Result<impl Debug, OperationError>, expected: Expect) {
    let error = result.unwrap_err();
    expected.assert_eq(&abbreviate_timestamps(&format!("{:?}: {error}", error.get_kind())));
}
