//! A simulated operator that edits, triggers, pauses, cancels and resolves. Each request is retried until acknowledged.

use std::sync::Arc;
use std::time::Duration;

use stagger_engine::{OperatorVerdict, ResolveScope, RunArguments};
use stagger_model::{AttemptState, Grant, JobName, Role, RunState, TaskState, TokenId};
use stagger_operations::plan_backfill_window_edits;
use stagger_state::{
    ApplyResult, ChangeOutcome, ChangeRequest, DefinitionEdit, EditActivation, EditBatch,
    JobSelection, LEASE_MARGIN, Proposal, StateCommand, TriggerRequest, UserChange,
};
use stagger_timetable::{DefinitionSource, TimetableEdit as JobEdit};

use crate::checks::ground_truth::{get_row_item_key, list_item_keys};
use crate::jobs;
use crate::operations::PendingOperation;
use crate::simulation::{LEASE_DURATION, Simulation};

/// A token with the worker role, restricted to [`TEAM`].
pub const TEAM_TOKEN: TokenId = TokenId(1);
pub const TEAM: &str = "b";
/// A token with the read role, which one worker attempts to use.
pub const READER_TOKEN: TokenId = TokenId(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct SimulatedOperator {
    last_key: u128,
    /// Unacknowledged changes, each with its next send time.
    pending_changes: Vec<(UserChange, Duration)>,
    pub operations: Vec<PendingOperation>,
    pub acknowledged_changes: Vec<(u128, ChangeOutcome)>,
    /// After a restore, the operator is idle until this time, when the previous leases have expired.
    pub idle_until: Option<Duration>,
    has_paused: bool,
    is_taking_over: bool,
}

impl SimulatedOperator {
    pub fn has_pending_changes(&self) -> bool {
        !self.pending_changes.is_empty() || !self.operations.is_empty()
    }

    pub fn allocate_key(&mut self) -> u128 {
        self.last_key += 1;
        self.last_key
    }

    pub fn reset_after_restore(&mut self, idle_until: Duration) {
        *self = Self { last_key: self.last_key, idle_until: Some(idle_until), ..Self::default() };
    }
}

impl Simulation {
    pub fn submit_request(&mut self, request: ChangeRequest) {
        let idempotency_key = self.operator.allocate_key();
        self.submit_change(idempotency_key, request);
    }

    pub fn submit_change(&mut self, idempotency_key: u128, request: ChangeRequest) {
        let change = UserChange { idempotency_key, actor: "operator".into(), request };
        self.operator.pending_changes.push((change, self.now));
    }

    pub fn acknowledge_changes(&mut self, proposal: &Proposal, applied: &ApplyResult) {
        let keys = proposal.commands.iter().filter_map(|command| match command {
            StateCommand::Change(change) => Some(change.idempotency_key),
            _ => None,
        });
        for (key, outcome) in keys.zip(&applied.outcomes) {
            if self.rng.sample_message_fault() {
                continue;
            }
            self.handle_operation_result(key, outcome);
            self.operator.pending_changes.retain(|(change, _)| change.idempotency_key != key);
            self.operator
                .acknowledged_changes
                .extend(outcome.clone().map(|outcome| (key, outcome)));
        }
    }

    pub fn submit_initial_configuration(&mut self) {
        let build_grant = |name: &str, role, team: Option<&str>| {
            Grant::new(name, role, team.map(|team| team.parse().unwrap()))
        };
        self.submit_request(ChangeRequest::CreateToken(
            TEAM_TOKEN,
            build_grant("team", Role::Worker, Some(TEAM)),
        ));
        self.submit_request(ChangeRequest::CreateToken(
            READER_TOKEN,
            build_grant("reader", Role::Read, None),
        ));
        let (pool, spec) = jobs::generate_pool(&mut self.rng);
        let job_names = self.workload.list_job_names().into_iter();
        let mut edits = Vec::from_iter(job_names.map(|job| self.generate_job_edit(job)));
        edits.push(DefinitionEdit::PutPool(pool, spec, DefinitionSource::Applied));
        self.submit_edits(edits);
    }

    pub fn pause_all_jobs(&mut self) {
        self.operator.has_paused = true;
        self.submit_request(ChangeRequest::Pause(JobSelection::All(None)));
    }

    fn generate_job_edit(&mut self, name: JobName) -> DefinitionEdit {
        let spec = Arc::new(jobs::generate_job_spec(&name, &mut self.rng));
        DefinitionEdit::Job(JobEdit::Put {
            name,
            spec,
            origin: DefinitionSource::Applied,
            paused: false,
        })
    }

    fn submit_edits(&mut self, mut edits: Vec<DefinitionEdit>) {
        let window_edits = plan_backfill_window_edits(
            &self.log.reference.state,
            &edits,
            self.get_simulation_time(),
        );
        if !window_edits.is_empty() {
            self.coverage.record_event("backfill windows edited");
        }
        edits.extend(window_edits);
        let (base_revision, total_edits) = (self.log.reference.state.get_revision(), edits.len());
        self.submit_request(ChangeRequest::ActivateEdits(EditActivation {
            note: None,
            max_definition_totals: None,
            revision_keys: self.log.reference.state.collect_revision_keys(&edits),
            last_batch: EditBatch { apply_id: self.operator.last_key as u64, base_revision, edits },
            total_edits,
        }));
    }

    /// Favors the jobs whose edits interact with open work: those with a pending backfill, and those linked by `after`.
    fn choose_job(&mut self) -> JobName {
        let backfills = self.log.reference.state.list_pending_backfills();
        let mut busy_jobs: Vec<_> = backfills.map(|(_, backfill)| backfill.job.clone()).collect();
        busy_jobs.extend(self.workload.list_linked_jobs());
        let jobs = if self.rng.sample_bool_with_odds(3) {
            busy_jobs
        } else {
            self.workload.list_job_names()
        };
        self.rng.generator.choice(jobs).unwrap()
    }

    pub fn submit_random_request(&mut self) {
        if self.operator.idle_until.is_some() || !self.rng.sample_bool_with_odds(60) {
            return;
        }
        let job = self.choose_job();
        match self.rng.generator.u8(..47) {
            0..3 => {
                let offset = self.rng.generator.bool().then(|| self.rng.generator.u32(..10));
                self.submit_edits(vec![DefinitionEdit::Job(JobEdit::SetOffset {
                    name: job,
                    offset,
                    is_final: false,
                })]);
            }
            3..14 => {
                let edit = self.generate_job_edit(job);
                self.submit_edits(vec![edit]);
            }
            14..17 => self.submit_edits(vec![DefinitionEdit::Job(JobEdit::Remove(job))]),
            17..20 => self.submit_request(ChangeRequest::Pause(JobSelection::Jobs(vec![job]))),
            20..24 => self.submit_request(ChangeRequest::Resume(JobSelection::All(None))),
            24..30 => self.submit_request(ChangeRequest::Trigger(TriggerRequest::new(
                job,
                RunArguments::default(),
            ))),
            30..35 => self.start_operations(),
            35..42 => {
                let open_run = self
                    .log
                    .reference
                    .state
                    .engine
                    .list_run_rows(None)
                    .find(|run| run.launch.job == job);
                open_run
                    .into_iter()
                    .for_each(|run| self.submit_request(ChangeRequest::Cancel(run.launch)));
            }
            42 => self.submit_request(ChangeRequest::CancelBackfills(job)),
            43..46 => self.start_long_backfill(job),
            _ => self.submit_request(ChangeRequest::RevokeToken("team".into())),
        }
    }

    /// Takes the stream over if the cluster has stood down, and then proceeds as after a restore.
    fn resolve_stream_conflict(&mut self) {
        let has_conflict = self.log.reference.state.outbox.get_conflict().is_some();
        if has_conflict && !self.is_every_clock_past_last_entry() {
            return;
        }
        match (std::mem::replace(&mut self.operator.is_taking_over, has_conflict), has_conflict) {
            (false, true) => self.submit_request(ChangeRequest::TakeOver),
            (true, false) => {
                self.operator.idle_until = Some(self.now + LEASE_DURATION + LEASE_MARGIN);
                self.ground_truth.epoch += 1;
                self.coverage.record_event("takeover");
            }
            _ => {}
        }
    }

    pub fn step_operator(&mut self) {
        self.resolve_stream_conflict();
        self.step_operations();
        match self.operator.idle_until {
            Some(until) if self.now < until || !self.is_every_clock_past_last_entry() => {}
            Some(_) => {
                self.operator.idle_until = None;
                self.submit_request(ChangeRequest::Resume(JobSelection::Restored(None)));
            }
            None if self.rng.sample_bool_with_odds(30) => self.resolve_unknown_run(),
            None if self.operator.has_paused && self.rng.sample_bool_with_odds(30) => {
                self.cancel_run_waiting_for_upstream();
                self.cancel_paused_backfill();
            }
            None => {}
        }
        for (change, send_at) in
            self.operator.pending_changes.iter_mut().filter(|(_, send_at)| *send_at <= self.now)
        {
            *send_at = self.now + RETRY_INTERVAL;
            let mut leader_sessions: Vec<_> = self
                .servers
                .iter_mut()
                .filter_map(|server| server.leader_session.as_mut())
                .collect();
            self.rng.generator.shuffle(&mut leader_sessions);
            leader_sessions
                .pop()
                .into_iter()
                .for_each(|leader_session| leader_session.changes.push(change.clone()));
        }
    }

    /// Cancels a run with a waiting task, which would wait indefinitely if its upstream run has failed.
    fn cancel_run_waiting_for_upstream(&mut self) {
        let waiting_task = self
            .log
            .reference
            .state
            .engine
            .list_task_rows(None)
            .find(|task| task.state == TaskState::Waiting && task.reason.is_some());
        waiting_task
            .into_iter()
            .for_each(|task| self.submit_request(ChangeRequest::Cancel(task.launch)));
    }

    fn cancel_paused_backfill(&mut self) {
        let state = &self.log.reference.state;
        let backfill =
            state.list_pending_backfills().find(|(_, backfill)| state.is_backfill_paused(backfill));
        if let Some(job) = backfill.map(|(_, backfill)| backfill.job.clone()) {
            self.coverage.record_event("backfill paused");
            self.submit_request(ChangeRequest::CancelBackfills(job));
        }
    }

    /// Resolves a random run in state `unknown`, choosing the verdict from the ground truth.
    fn resolve_unknown_run(&mut self) {
        let engine = &self.log.reference.state.engine;
        let unknown_runs: Vec<_> =
            engine.list_run_rows(None).filter(|run| run.state == RunState::Unknown).collect();
        let Some(run) = self.rng.generator.choice(unknown_runs) else { return };
        let attempt = engine
            .list_attempt_rows(None)
            .find(|attempt| attempt.launch == run.launch && attempt.state == AttemptState::Unknown);
        let (scope, is_done) =
            match attempt.filter(|_| !engine.list_unresolved_tasks(&run.launch).is_whole_run) {
                Some(attempt) => {
                    let is_done = self.ground_truth.is_item_completed(&get_row_item_key(&attempt));
                    (
                        ResolveScope {
                            task: Some(attempt.task),
                            item: attempt.item.map(|(_, item)| item),
                        },
                        is_done,
                    )
                }
                None => {
                    let tasks = &jobs::find_pipeline(&run.launch.job).unwrap().tasks;
                    (
                        ResolveScope::default(),
                        tasks
                            .iter()
                            .flat_map(|task| list_item_keys(&run.launch, task))
                            .all(|item| self.ground_truth.is_item_completed(&item)),
                    )
                }
            };
        let verdict = if is_done {
            OperatorVerdict::Succeeded
        } else {
            self.rng.choose_element(&[OperatorVerdict::Rerun, OperatorVerdict::Failed])
        };
        if verdict == OperatorVerdict::Rerun {
            *self.ground_truth.rerun_counts.entry(run.launch.clone()).or_default() += 1;
        }
        self.submit_request(ChangeRequest::Resolve(run.launch, scope, verdict));
    }
}
