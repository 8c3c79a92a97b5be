//! State changes that users request. Each change is audited, and is applied once even if it is resent.

use std::sync::Arc;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use stagger_engine::{OperatorVerdict, RerunSpec, ResolveScope};
use stagger_model::{
    Grant, HistoryEvent, JobName, LaunchName, PoolName, SkipReason, TaskName, Team, Timestamp,
    TokenId, format,
};

use super::audit::{create_audit_event, create_detailed_audit_event};
use super::{
    BackfillSpec, CommandError, EditActivation, EditBatch, JobSelection, PlannedRequest,
    ReplicatedState, TriggerRequest,
};

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct UserChange {
    /// The key that all retries of one request share.
    #[n(0)]
    pub idempotency_key: u128,
    #[cbor(n(1), with = "format::foreign")]
    pub actor: Arc<str>,
    #[n(2)]
    pub request: ChangeRequest,
}

impl UserChange {
    /// Returns whether later changes must wait for the next entry. The leader computes the window of a trigger from the state
    /// before the entry, so a trigger that followed an edit would not wait for an `after` that the edit adds.
    /// The other such changes can each use all of an entry's processing time.
    pub fn must_end_entry(&self) -> bool {
        match self.request.get_inner_request() {
            Some(ChangeRequest::ActivateEdits(_) | ChangeRequest::Rerun(_)) => true,
            Some(
                ChangeRequest::Pause(selection)
                | ChangeRequest::PauseWithNote(crate::PauseTarget::Jobs(selection), _)
                | ChangeRequest::Resume(selection),
            ) => !matches!(selection, JobSelection::Jobs(jobs) if jobs.len() == 1),
            _ => false,
        }
    }

    /// Returns the number of tasks that the change opens if it is a trigger, and 0 otherwise.
    pub fn count_triggered_tasks(&self, state: &ReplicatedState) -> usize {
        let Some(ChangeRequest::Trigger(trigger)) = self.request.get_inner_request() else {
            return 0;
        };
        let job = state.timetable.get_job(&trigger.job);
        job.and_then(|job| job.spec.pipeline.as_ref()).map_or(0, |pipeline| pipeline.tasks.len())
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub enum ChangeRequest {
    #[n(0)]
    StageEdits(#[n(0)] EditBatch),
    #[n(1)]
    ActivateEdits(#[n(0)] EditActivation),
    #[n(2)]
    Trigger(#[n(0)] TriggerRequest),
    #[n(3)]
    Rerun(#[n(0)] RerunBatch),
    #[n(4)]
    Backfill(#[n(0)] BackfillSpec),
    #[n(70)]
    Reprocess(#[n(0)] Box<crate::ReprocessSpec>),
    #[n(5)]
    CancelBackfills(#[n(0)] JobName),
    #[n(21)]
    CancelBackfill {
        #[n(0)]
        number: u64,
        /// Whether only the pending times are cancelled.
        #[n(1)]
        keeps_open_runs: bool,
    },
    /// Ends a pool's breaker holds and ramps, but not its pause.
    #[n(22)]
    CloseBreaker(#[n(0)] PoolName),
    /// `true` pauses the pool, and `false` resumes it.
    #[n(6)]
    PausePool(#[n(0)] PoolName, #[n(1)] bool),
    #[n(7)]
    Pause(#[n(0)] JobSelection),
    #[n(55)]
    PauseWithNote(#[n(0)] crate::PauseTarget, #[n(1)] Box<str>),
    #[n(8)]
    Resume(#[n(0)] JobSelection),
    #[n(50)]
    Mute(#[n(0)] crate::MuteRequest),
    #[n(51)]
    Unmute(#[n(0)] stagger_model::MuteTarget),
    /// Has an optional note for the audit log.
    #[n(80)]
    Acknowledge(#[n(0)] crate::FailureSelection, #[n(1)] Option<String>),
    #[n(9)]
    Cancel(#[n(0)] LaunchName),
    /// Also cancels the run's teardowns.
    #[n(30)]
    ForceCancel(#[n(0)] LaunchName),
    #[n(10)]
    Resolve(#[n(0)] LaunchName, #[n(1)] ResolveScope, #[n(2)] OperatorVerdict),
    #[n(11)]
    CreateToken(#[n(0)] TokenId, #[n(1)] Grant),
    #[n(12)]
    RevokeToken(#[cbor(n(0), with = "format::foreign")] Arc<str>),
    #[n(19)]
    UpdateCredentials(#[n(0)] crate::CredentialChange),
    /// Accepts a wall-clock jump, which unblocks launching.
    #[n(13)]
    ConfirmClock,
    /// Starts a new epoch in a cluster that has stood down.
    #[n(18)]
    TakeOver,
    /// Makes every server write its history and a snapshot.
    #[n(14)]
    Checkpoint,
    /// Records an audit event for an operation that does not modify the replicated state.
    #[n(15)]
    RecordAudit {
        #[n(0)]
        action: String,
        #[n(1)]
        target: String,
    },
    #[n(16)]
    Planned(#[cbor(n(0), decode_with = "format::nested::decode")] Box<PlannedRequest>),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct RerunBatch {
    #[n(0)]
    pub reruns: Vec<RerunSpec>,
    /// The open runs downstream of `reruns`, each with the tasks that must still be waiting for their `after`.
    #[n(1)]
    pub awaiting_tasks: Vec<(LaunchName, Vec<TaskName>)>,
    /// The marks, and the reruns within open runs.
    #[cbor(n(2), default)]
    pub amendments: Vec<stagger_engine::RunAmendment>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum ChangeOutcome {
    #[n(0)]
    Done,
    #[n(1)]
    Launched(#[n(0)] LaunchName),
    #[n(2)]
    Skipped(#[n(0)] SkipReason),
    #[n(3)]
    Backfill(#[n(0)] u64),
    /// The number of jobs whose state changed.
    #[n(4)]
    Changed(#[n(0)] usize),
    #[n(5)]
    Token(#[n(0)] TokenId),
    /// The outcome of a [`PlannedRequest`], and its encoded response unless the response has been evicted.
    #[n(6)]
    Planned(
        #[cbor(n(0), decode_with = "format::nested::decode")] Box<ChangeOutcome>,
        #[cbor(n(1), with = "format::foreign")] Option<Bytes>,
    ),
}

impl ReplicatedState {
    pub(super) fn apply_change(
        &mut self,
        at: Timestamp,
        change: UserChange,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<ChangeOutcome, CommandError> {
        let UserChange { idempotency_key, actor, request } = change;
        if let Some(outcome) = self.get_recorded_outcome(idempotency_key) {
            return Ok(outcome.clone());
        }
        self.finish_pending_edits();
        let outcome = self.execute_request(at, &actor, request, events)?;
        self.idempotency_records.insert_outcome(idempotency_key, outcome.clone(), at);
        Ok(outcome)
    }

    pub(super) fn execute_request(
        &mut self,
        at: Timestamp,
        actor: &Arc<str>,
        request: ChangeRequest,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<ChangeOutcome, CommandError> {
        let create_launch_event = |action, launch: &LaunchName| {
            create_audit_event(at, actor, action, launch, Some(Team::from_job(&launch.job)))
        };
        let create_backfill_event = |action, job: &JobName, number: u64, note| {
            let (detail, team) = (format!("backfill {number}"), Some(Team::from_job(job)));
            create_detailed_audit_event(at, actor, action, job.to_string(), detail, note, team)
        };
        match request {
            ChangeRequest::StageEdits(batch) => self.stage_edits(at, batch)?,
            ChangeRequest::ActivateEdits(activation) => {
                self.activate_edits(at, actor, activation, events)?
            }
            ChangeRequest::Trigger(trigger) => {
                let is_manual = trigger.arguments.message.is_none();
                let outcome = self.apply_trigger(trigger, events)?;
                if let ChangeOutcome::Launched(launch) = &outcome
                    && is_manual
                {
                    events.push(create_launch_event("trigger", launch));
                }
                return Ok(outcome);
            }
            ChangeRequest::Planned(planned) => {
                return self.apply_planned_request(at, actor, *planned, events);
            }
            ChangeRequest::Rerun(batch) => events.extend(self.apply_rerun_batch(at, actor, batch)?),
            ChangeRequest::Reprocess(spec) => {
                return Ok(ChangeOutcome::Backfill(
                    self.start_reprocessing(at, actor, *spec, events)?,
                ));
            }
            ChangeRequest::Backfill(backfill) => {
                let job = backfill.job.clone();
                let number =
                    self.start_backfill(at, actor, backfill, Default::default(), events)?;
                events.push(create_backfill_event("backfill", &job, number, None));
                return Ok(ChangeOutcome::Backfill(number));
            }
            ChangeRequest::CancelBackfill { number, keeps_open_runs } => {
                let job = self.cancel_backfill(number, actor, keeps_open_runs)?;
                let note = keeps_open_runs.then_some("open runs continue");
                events.push(create_backfill_event("backfill cancel", &job, number, note));
            }
            ChangeRequest::Mute(request) => self.add_mute(at, actor, request, events)?,
            ChangeRequest::Unmute(target) => {
                return Ok(self.remove_mute(at, actor, &target, events));
            }
            ChangeRequest::Acknowledge(selection, note) => {
                return self.acknowledge_failures(actor, selection, note.as_deref(), events);
            }
            ChangeRequest::CloseBreaker(pool) => {
                return self.close_pool_breakers(at, actor, &pool, events);
            }
            ChangeRequest::CancelBackfills(job) => {
                self.cancel_job_backfills(&job, actor);
                events.push(create_audit_event(
                    at,
                    actor,
                    "backfill cancel",
                    &job,
                    Some(Team::from_job(&job)),
                ));
            }
            ChangeRequest::PausePool(pool, is_paused) => {
                return self.set_pool_paused(at, actor, &pool, is_paused, events);
            }
            ChangeRequest::Pause(selection) => {
                return self.set_jobs_paused(at, actor, selection, true, events);
            }
            ChangeRequest::PauseWithNote(target, note) => {
                return self.pause_with_note(at, actor, target, note, events);
            }
            ChangeRequest::Resume(selection) => {
                return self.set_jobs_paused(at, actor, selection, false, events);
            }
            ChangeRequest::Cancel(launch) => {
                self.engine.cancel_run(&launch, actor)?;
                events.push(create_launch_event("cancel", &launch));
            }
            ChangeRequest::ForceCancel(launch) => {
                self.engine.force_cancel_run(&launch, actor)?;
                events.push(create_launch_event("force cancel", &launch));
            }
            ChangeRequest::Resolve(launch, scope, verdict) => {
                self.engine.resolve_run(&launch, &scope, verdict, actor)?;
                let detail = format!("{} {verdict}", scope.format_label()).trim_start().into();
                let (target, team) = (launch.to_string(), Some(Team::from_job(&launch.job)));
                events.push(create_detailed_audit_event(
                    at, actor, "resolve", target, detail, None, team,
                ));
            }
            ChangeRequest::CreateToken(id, grant) => {
                let audit_event = create_audit_event(at, actor, "token create", &grant.name, None);
                self.create_token(at, id, grant)?;
                events.push(audit_event);
                return Ok(ChangeOutcome::Token(id));
            }
            ChangeRequest::UpdateCredentials(change) => {
                return Ok(self.update_credentials(at, actor, change, events));
            }
            ChangeRequest::RevokeToken(name) => {
                self.revoke_token(&name)?;
                events.push(create_audit_event(at, actor, "token revoke", name, None));
            }
            ChangeRequest::TakeOver => return Ok(self.take_over_stream(at, actor, events)),
            ChangeRequest::ConfirmClock => {
                events.push(create_audit_event(at, actor, "confirm clock", "cluster", None))
            }
            ChangeRequest::Checkpoint => self.checkpoints.request_snapshot(),
            ChangeRequest::RecordAudit { action, target } => {
                events.push(create_audit_event(at, actor, &action, target, None))
            }
        }
        Ok(ChangeOutcome::Done)
    }
}
