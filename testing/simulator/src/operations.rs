//! Runs reruns, marks and backfills as an API server does: reads the state, plans with the production planner, submits the plan with
//! its job revisions, and plans again after a conflict.
//!
//! Every step follows a random delay. A lagging replica is a prefix of the log, so the delays also model a stale server.

use std::time::Duration;

use stagger_model::{JobName, RunRow, RunState, TeamScope, Timestamp};
use stagger_operations::{
    BackfillRequest, MarkRequest, PlanEffect, RerunRequest, plan_backfill, plan_mark, plan_rerun,
};
use stagger_state::{ChangeOutcome, ChangeRequest, CommandError, PlannedRequest, ReplicatedState};

use crate::simulation::Simulation;

const LONG_BACKFILL_SECONDS: u64 = 20;

pub struct PendingOperation {
    idempotency_key: u128,
    job: JobName,
    request: OperationRequest,
    phase: OperationPhase,
    next_step_at: Duration,
}

/// Only a mark, or a rerun that names a task, may repeat succeeded work. The checks exempt only the launches of those requests.
pub enum OperationRequest {
    Rerun(RerunRequest),
    Mark(Box<RunRow>, MarkRequest),
    Backfill(BackfillRequest),
}

enum OperationPhase {
    ReadingState,
    ReadingHistory(Box<ReplicatedState>),
    Planned(Box<PlannedRequest>),
    Submitted,
}

fn build_backfill_request(end: Timestamp, seconds: u64) -> OperationRequest {
    let [from, to] = [end - Duration::from_secs(seconds), end].map(|time| time.to_string());
    OperationRequest::Backfill(BackfillRequest {
        from,
        to,
        missing: true,
        ..BackfillRequest::default()
    })
}

impl Simulation {
    /// Starts two concurrent operations for one job, which is usually the job of a recent run that did not succeed.
    pub fn start_operations(&mut self) {
        let runs = self.log.history.runs.iter().rev();
        let unsuccessful_runs: Vec<_> =
            runs.filter(|run| run.state != RunState::Succeeded).take(4).collect();
        let run = self
            .rng
            .generator
            .choice(unsuccessful_runs)
            .filter(|_| !self.rng.sample_bool_with_odds(4))
            .cloned();
        let (job, time) = match &run {
            Some(run) => (run.launch.job.clone(), run.launch.scheduled_at),
            None => (
                self.rng.choose_element(&self.workload.list_job_names()),
                self.get_simulation_time(),
            ),
        };
        for _ in 0..2 {
            let request = match (&run, self.rng.generator.u8(..3)) {
                (Some(run), 0) => OperationRequest::Rerun(RerunRequest {
                    launch: Some(run.launch.clone()),
                    ..RerunRequest::default()
                }),
                (Some(run), 1) => OperationRequest::Rerun(RerunRequest {
                    job: Some(job.clone()),
                    state: Some(run.state),
                    ..RerunRequest::default()
                }),
                _ => build_backfill_request(time, self.rng.generator.u64(..6)),
            };
            self.start_operation(job.clone(), request);
        }
    }

    /// Starts a backfill that is likely to be pending during later edits and pauses.
    pub fn start_long_backfill(&mut self, job: JobName) {
        self.start_operation(
            job,
            build_backfill_request(self.get_simulation_time(), LONG_BACKFILL_SECONDS),
        );
    }

    pub fn start_operation(&mut self, job: JobName, request: OperationRequest) {
        let idempotency_key = self.operator.allocate_key();
        self.operator.operations.push(PendingOperation {
            idempotency_key,
            job,
            request,
            phase: OperationPhase::ReadingState,
            next_step_at: self.now + self.rng.sample_milliseconds(0..1_000),
        });
    }

    pub fn step_operations(&mut self) {
        let now = self.now;
        let due_operations: Vec<_> = self
            .operator
            .operations
            .extract_if(.., |operation| operation.next_step_at <= now)
            .collect();
        for mut operation in due_operations {
            let delay_range = if self.rng.sample_bool_with_odds(10) { 0..3_000 } else { 0..100 };
            operation.next_step_at = now + self.rng.sample_milliseconds(delay_range);
            operation.phase = match operation.phase {
                OperationPhase::ReadingState => {
                    OperationPhase::ReadingHistory(self.log.reference.state.clone().into())
                }
                OperationPhase::ReadingHistory(state) => {
                    match self.plan_operation(&state, &operation.job, &operation.request) {
                        Some(plan) => OperationPhase::Planned(plan.into()),
                        None => continue,
                    }
                }
                OperationPhase::Planned(plan) => {
                    self.ground_truth.record_override(&operation.request);
                    self.submit_change(operation.idempotency_key, ChangeRequest::Planned(plan));
                    OperationPhase::Submitted
                }
                OperationPhase::Submitted => OperationPhase::Submitted,
            };
            self.operator.operations.push(operation);
        }
    }

    /// Returns `None` if the planner rejects `request`, or finds nothing to change.
    fn plan_operation(
        &self,
        state: &ReplicatedState,
        job: &JobName,
        request: &OperationRequest,
    ) -> Option<PlannedRequest> {
        let history = self.log.history.lookup.take_snapshot(&self.log.reference.state);
        let effect = match request {
            OperationRequest::Rerun(request) => {
                plan_rerun(state, &history, request, &TeamScope::All).ok()?.effect
            }
            OperationRequest::Mark(run, request) => {
                plan_mark(state, &history, &run.launch, request).ok()?.effect
            }
            OperationRequest::Backfill(request) => {
                plan_backfill(state, &history, job, request, &TeamScope::All).ok()?.effect
            }
        };
        let PlanEffect::Request(request, job_revisions) = effect else { return None };
        Some(PlannedRequest { request: Some(*request), job_revisions, response: None })
    }

    pub fn handle_operation_result(
        &mut self,
        idempotency_key: u128,
        result: &Result<ChangeOutcome, CommandError>,
    ) {
        let operations = &mut self.operator.operations;
        let Some(index) =
            operations.iter().position(|operation| operation.idempotency_key == idempotency_key)
        else {
            return;
        };
        if *result == Err(CommandError::Conflict) {
            self.coverage.record_event("plan conflict");
            operations[index].phase = OperationPhase::ReadingState;
        } else {
            operations.remove(index);
        }
    }
}
