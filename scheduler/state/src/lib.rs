//! The replicated state, the application of log entries to it, and the leader's choice of entries to propose.
//!
//! Applying an entry is deterministic and infallible: it reads no clock and no random source. The leader writes those inputs
//! into the entry.

mod alert_routing;
mod audit;
mod backfill;
mod blobs;
mod change;
mod checkpoint;
mod cluster_version;
mod deadlines;
mod digest;
mod edit_safety;
mod edits;
mod epoch;
mod error;
mod failures;
mod idempotency;
mod job_health;
mod launch;
mod leader;
mod message;
mod message_routes;
mod mutes;
mod notification_delivery;
mod notification_payload;
mod notifications;
mod outbox;
mod pause;
mod pending_edits;
mod planned;
mod replica;
mod reprocess;
mod rerun;
mod revisions;
mod rows;
mod run_memory;
mod task_deadlines;
mod team_problems;
#[cfg(test)]
mod tests;
mod tokens;
mod user_sessions;

use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};
use stagger_engine::{Engine, LogEntryTime};
use stagger_model::{
    Grant, HistoryEvent, JobName, LaunchName, MessageTrigger, Timestamp, TokenId, format,
};
use stagger_timetable::{ScheduleDecision, Timetable};

pub use backfill::{Backfill, BackfillSpec};
pub use blobs::{BlobCatalog, BlobCommand, UploadPhase};
pub use change::{ChangeOutcome, ChangeRequest, RerunBatch, UserChange};
pub use checkpoint::Checkpoint;
pub use cluster_version::ClusterVersion;
pub use digest::StateDigest;
pub use edit_safety::AffectedRuns;
pub use edits::definition_memory::MaxDefinitionTotals;
pub use edits::{DefinitionEdit, EditActivation, EditBatch, MAX_JOBS, MAX_POOLS};
pub use error::CommandError;
pub use failures::{FailureRange, FailureSelection, FailureStore};
pub use job_health::JobHealth;
pub use launch::TriggerRequest;
pub use leader::{ClockFault, ClockMonitor, ClockReading, ProbeResponse};
pub use leader::{
    Dispatcher, LEASE_MARGIN, LaunchBlockReason, LeaderInputs, LeaderProposer,
    LeadershipTransferReason, MAX_ENTRY_BYTES, PeerStatus, Publisher, PublisherAction,
    PublisherContext, PublisherInput, QUORUM_TIMEOUT, StreamStatus, VoterStatuses, WorkerSummary,
};
pub use message::{MessageBody, MessageBodyError};
pub use message_routes::{MessageListener, MessageRoutes, SubjectRestriction};
pub use mutes::{MuteRequest, MuteStore};
pub use notification_delivery::{
    DeliveryFailure, DeliveryRequest, DeliveryScheduler, DroppedNotifications, RetryPolicy,
};
pub use notification_payload::NotificationContent;
pub use notifications::{AlertDigest, AlertGroup, Notification, NotificationQueue};
pub use outbox::{Outbox, OutboxCommand, PublishOutcome, StreamConflict};
pub use pause::{JobSelection, PauseTarget};
pub use planned::PlannedRequest;
pub use replica::Replica;
pub use reprocess::{InitialTaskStates, ReprocessSpec, TaskSelection};
pub use revisions::RevisionKey;
pub use stagger_engine::{EngineCommand, ItemLoad};
pub use tokens::{BrowserSession, CredentialChange};
pub use user_sessions::{ProviderAccount, UserSession};

/// One log entry, which contains all the commands of one leader round.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct Proposal {
    #[n(0)]
    pub at: LogEntryTime,
    #[n(1)]
    pub commands: Vec<StateCommand>,
}

impl Proposal {
    /// Returns whether applying the entry can be slow even if the entry is small.
    pub fn can_affect_many_jobs(&self) -> bool {
        self.commands.iter().any(|command| {
            let StateCommand::Change(change) = command else { return false };
            matches!(
                change.request.get_inner_request(),
                Some(
                    ChangeRequest::ActivateEdits(_)
                        | ChangeRequest::Pause(_)
                        | ChangeRequest::PauseWithNote(..)
                        | ChangeRequest::Resume(_)
                        | ChangeRequest::TakeOver
                )
            )
        })
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub enum StateCommand {
    #[n(0)]
    ApplyDecisions(#[n(0)] Vec<ScheduleDecision>),
    /// These launches have missed their deadlines while launching is blocked.
    #[n(1)]
    Overdue(#[n(0)] Vec<LaunchName>),
    #[n(2)]
    UpdateOutbox(#[n(0)] OutboxCommand),
    /// The notification with this id was delivered, or discarded under `--no-notifications`.
    #[n(3)]
    AcknowledgeNotification(#[n(0)] u64),
    /// The delivery of the notification with this id was abandoned.
    #[n(20)]
    DropNotification(#[n(0)] u64),
    #[n(4)]
    Engine(#[n(0)] stagger_engine::EngineCommand),
    #[n(5)]
    Change(#[n(0)] UserChange),
    /// Every voter supports this version.
    #[n(6)]
    RaiseClusterVersion(#[n(0)] ClusterVersion),
    #[n(7)]
    UpdateBlobs(#[n(0)] BlobCommand),
}

/// The result of applying one entry.
#[derive(Debug, Default)]
pub struct ApplyResult {
    pub events: Vec<HistoryEvent>,
    /// The result of each change command, in command order.
    pub outcomes: Vec<Result<ChangeOutcome, CommandError>>,
    pub workers_to_notify: Vec<stagger_model::work::WorkerId>,
    pub checkpoint: Option<Checkpoint>,
}

/// A clone shares memory with the original, so a snapshot or a query does not block the log.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct ReplicatedState {
    #[n(0)]
    pub timetable: Timetable,
    #[n(1)]
    pub engine: Engine,
    #[n(2)]
    pub outbox: Outbox,
    #[n(3)]
    pub notifications: NotificationQueue,
    #[cbor(n(40), default)]
    pub dropped_notifications: DroppedNotifications,
    #[cbor(n(4), with = "format::foreign")]
    pub backfills: OrdMap<u64, Backfill>,
    /// Only jobs that have run have an entry.
    #[cbor(n(5), with = "format::foreign")]
    pub job_health: OrdMap<JobName, JobHealth>,
    /// The jobs that have `on_message`.
    #[cbor(n(6), with = "format::foreign")]
    pub message_listeners: OrdMap<JobName, MessageTrigger>,
    /// The grant and the creation time of each token.
    #[cbor(n(7), with = "format::foreign")]
    pub tokens: OrdMap<TokenId, (Grant, Timestamp)>,
    /// The sorted creation times of each token's signed-out sessions.
    #[cbor(n(19), default, with = "format::foreign")]
    revoked_sessions: OrdMap<TokenId, Vec<Timestamp>>,
    /// The sessions of single sign-on, by the ID from which their credentials are derived.
    #[cbor(n(24), default, with = "format::foreign")]
    user_sessions: OrdMap<TokenId, UserSession>,
    #[cbor(n(25), default)]
    pub blobs: BlobCatalog,
    /// The time of the first entry. It identifies the cluster's archive.
    #[n(8)]
    pub first_entry_at: Option<Timestamp>,
    #[n(9)]
    pub last_entry_at: Option<Timestamp>,
    /// The teams whose notifications wait until their jobs are resumed after a restore or a takeover.
    #[cbor(n(18), default, with = "format::foreign")]
    unresumed_teams: OrdSet<stagger_model::Team>,
    /// See [`stagger_model::work::WorkPosition::entry_count`].
    #[cbor(n(21), default)]
    work_entry_count: u64,
    /// Increments with each trigger, message and backfill.
    #[n(10)]
    last_suffix_number: u64,
    #[cbor(n(11), with = "format::foreign")]
    unlaunched_backfills: OrdSet<u64>,
    #[n(12)]
    deadlines: deadlines::DeadlineTracker,
    #[cbor(n(13), with = "format::foreign")]
    staged_edits: OrdMap<u64, edits::StagedEdits>,
    #[n(23)]
    pending_edits: Option<pending_edits::PendingEdits>,
    #[n(14)]
    idempotency_records: idempotency::IdempotencyRecords,
    #[n(15)]
    checkpoints: checkpoint::CheckpointTracker,
    #[n(16)]
    pub cluster_version: ClusterVersion,
    #[cbor(n(17), default)]
    revision_index: revisions::RevisionIndex,
    #[cbor(n(50), default)]
    pub mutes: MuteStore,
    #[cbor(n(80), default)]
    pub failures: FailureStore,
}

impl ReplicatedState {
    /// Applies one log entry. `entry_bytes` is its encoded size in the log.
    pub fn apply_proposal(
        &mut self,
        Proposal { at: now, commands }: Proposal,
        entry_bytes: usize,
    ) -> ApplyResult {
        let at = now.wall;
        self.first_entry_at.get_or_insert(at);
        self.last_entry_at = Some(at);
        self.engine.advance_time(now);
        self.continue_pending_edits();
        let mut result = ApplyResult::default();
        let events = &mut result.events;
        let has_commands = !commands.is_empty();
        let has_report = commands.iter().any(|command| {
            matches!(command, StateCommand::Engine(stagger_engine::EngineCommand::Report(..)))
        });
        for command in commands {
            match command {
                StateCommand::ApplyDecisions(decisions) => {
                    decisions.into_iter().for_each(|decision| self.apply_decision(decision, events))
                }
                StateCommand::Overdue(launches) => {
                    launches.into_iter().for_each(|launch| self.raise_overdue_alert(launch, events))
                }
                StateCommand::UpdateOutbox(command) => {
                    self.outbox.apply_command(at, command, events)
                }
                StateCommand::AcknowledgeNotification(id) => {
                    drop(self.notifications.undelivered.remove(&id))
                }
                StateCommand::DropNotification(id) => {
                    if let Some(notification) = self.notifications.undelivered.remove(&id) {
                        self.dropped_notifications.record_drop(notification.get_team(), at);
                    }
                }
                // Ignore a lease request with a revoked token: the worker would never receive the reply,
                // and the attempt would end as unknown.
                StateCommand::Engine(stagger_engine::EngineCommand::Lease(lease_request))
                    if self.get_worker_grant(lease_request.worker.token).is_none() => {}
                StateCommand::Engine(command) => {
                    if let stagger_engine::EngineCommand::Report(_, report) = &command {
                        self.blobs.retain_named_blobs(&self.engine, report);
                    }
                    self.engine.apply_command(command)
                }
                StateCommand::UpdateBlobs(command) => {
                    self.blobs.apply_command(&self.engine, command)
                }
                StateCommand::RaiseClusterVersion(version) => {
                    self.cluster_version = self.cluster_version.max(version);
                    // The snapshot has the new version, so an older release rejects the data directory at startup.
                    self.checkpoints.request_snapshot();
                }
                StateCommand::Change(change) => {
                    result.outcomes.push(self.apply_change(at, change, events))
                }
            }
        }
        self.drain_engine_events(events);
        self.expire_deadlines(events);
        self.raise_alerts(events);
        self.update_job_health(at, events);
        self.update_failures(events);
        result.workers_to_notify = self.engine.take_workers_to_notify();
        let has_work = has_report || !result.workers_to_notify.is_empty();
        self.work_entry_count = self.work_entry_count.saturating_add(has_work.into());
        result.checkpoint = self.checkpoints.record_entry(
            at,
            has_commands,
            entry_bytes,
            events.len(),
            self.timetable.len() + self.count_staged_edits() + self.count_pending_edits(),
        );
        // A closed attempt has a history row, so a checkpoint follows within a minute.
        if result.checkpoint.is_some() {
            self.blobs.release_closed_uploads(&self.engine);
        }
        result
    }

    /// Repeats until no event remains: a finished run can start a backfill's next run, which can finish at once.
    fn drain_engine_events(&mut self, events: &mut Vec<HistoryEvent>) {
        let mut backfill_task_count = 0;
        loop {
            self.launch_pending_backfills(&mut backfill_task_count, events);
            let engine_events = self.engine.take_events();
            if engine_events.is_empty() {
                return;
            }
            for event in &engine_events {
                if let HistoryEvent::Run(run) = event {
                    self.record_backfill_run(run, events);
                    self.deadlines.record_run_end(run);
                } else if let HistoryEvent::Task(task) = event {
                    self.deadlines.tasks.record_task_end(task);
                }
            }
            events.extend(engine_events);
        }
    }

    /// Returns the time until a timer needs an entry, even one with no commands.
    pub fn get_time_to_next_timer(&self, now: LogEntryTime) -> Option<Duration> {
        let wall_timers = [self.checkpoints.get_due_time(), self.deadlines.get_next_deadline()]
            .into_iter()
            .flatten()
            .chain(self.mutes.get_next_expiry());
        let monotonic_timers = [self.engine.get_next_timer(), self.notifications.get_next_timer()]
            .into_iter()
            .flatten();
        wall_timers
            .map(|at| at.get_duration_since(now.wall))
            .chain(monotonic_timers.map(|at| at.saturating_sub(now.monotonic)))
            .min()
    }

    /// Returns the state revision, which each edit, pause, rerun and backfill increments.
    pub fn get_revision(&self) -> u64 {
        self.timetable.get_revision() + self.engine.get_revision()
    }
}
