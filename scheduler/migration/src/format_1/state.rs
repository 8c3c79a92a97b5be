//! The replicated state, and the log entries that change it.

use std::collections::BTreeMap;
use std::time::Duration;

use minicbor::encode::Write;
use minicbor::{Encode, Encoder};
use serde::Deserialize;
use stagger_model::format::EncodeResult;

use super::definitions::{
    JobSpec, Launch, LaunchName, MessageTrigger, PoolSpec, RunWindow, ScheduleSpec, StringMap,
    Webhook,
};
use super::engine::{Engine, EngineCommand, LogEntryTime, RerunSpec, RunArguments};
use super::{AddedInteger, Compacted, Keyword, Reason, Timestamp, define_enums, define_structs};

define_structs! {
    ReplicatedState {
        timetable: Timetable, engine: Engine, outbox: Outbox, notifications: NotificationQueue, backfills: Vec<(u64, Backfill)>,
        job_health: Vec<(String, JobHealth)>, message_listeners: Vec<(String, MessageTrigger)>,
        tokens: Vec<(u64, (Grant, Timestamp))>, first_entry_at: Option<Timestamp>, last_entry_at: Option<Timestamp>,
        last_suffix_number: u64, unlaunched_backfills: Vec<u64>, deadlines: DeadlineTracker, staged_edits: Vec<(u64, StagedEdits)>,
        idempotency_records: IdempotencyRecords, checkpoints: CheckpointTracker, cluster_version: AddedInteger<2>,
    }
    Timetable { slots: Vec<Option<Compacted<ScheduledJob>>>, last_revision: u64, removed_cursor: Timestamp, restored_at: Timestamp }
    ScheduledJob {
        name: String, spec: JobSpec, origin: Keyword, applied_at: Timestamp, revision: u64, cursor: Timestamp,
        previous_scheduled_at: Option<Timestamp>, pause: Option<PauseState>, retired_timings: Vec<SupersededSchedule>,
        last_rebalance: Option<RebalanceRecord>,
    }
    PauseState { until: Timestamp, reason: Keyword }
    SupersededSchedule { timing: ScheduleSpec, balanced_offset: Option<u32>, until: Timestamp }
    RebalanceRecord { rebalanced_at: Timestamp, offset: Option<u32>, previous_offset: Option<u32> }
    Outbox { stream: Option<String>, acknowledged_sequence: u64, pending_launches: Vec<Launch>, binding_number: AddedInteger<0>, lost_ranges: [u64; 0] }
    NotificationQueue {
        channels: Vec<(ChannelKey, WebhookChannel)>, timers: Vec<(Duration, ChannelKey)>, last_id: u64,
        undelivered: Vec<(u64, Notification)>,
    }
    ChannelKey { webhook: Webhook }
    WebhookChannel { digest: AlertDigest, next_allowed_at: Duration, timer_at: Duration, interval: Duration }
    Notification { webhook: Webhook, at: Timestamp, digest: AlertDigest }
    Alert { at: Timestamp, kind: Keyword, launch: LaunchName, message: Reason }
    Backfill {
        job: String, total_count: u32, open_count: u32, succeeded_count: u32, failed_count: u32, cancelled_count: u32,
        parallelism: u32, params: StringMap, pending_times: Vec<(Timestamp, RunWindow)>,
    }
    JobHealth { last_run: Option<FinishedRun>, succeeded_at: Option<Timestamp>, overdue: Option<MissedDeadline> }
    FinishedRun { launch: LaunchName, state: Keyword, at: Timestamp, reason: Option<Reason> }
    MissedDeadline { since: Timestamp, scheduled_at: Timestamp }
    Grant { name: String, role: Keyword, team: Option<String> }
    DeadlineTracker {
        by_launch: Vec<(LaunchName, (Timestamp, Option<Reason>))>, by_time: Vec<(Timestamp, LaunchName)>,
        alerted_times: Vec<(String, Timestamp)>,
    }
    StagedEdits { at: Timestamp, batches: Vec<Vec<Compacted<DefinitionEdit>>> }
    IdempotencyRecords {
        outcomes: Vec<(u128, ChangeOutcome)>, oldest_first: Vec<(u128, Timestamp)>, large_responses: [u128; 0],
        large_response_bytes: AddedInteger<0>,
    }
    CheckpointTracker {
        last_flush_point: u64, row_count: u64, first_row_at: Option<Timestamp>, log_bytes: u64,
        first_change_at: Option<Timestamp>, is_snapshot_requested: bool,
    }
    HistoryManifest { files: Vec<HistoryFile>, expired_through: Option<u64>, lost_files: Vec<HistoryFile> }
    HistoryFile { table: String, first: u64, last: u64, crc32: u32, bytes: u64 }

    Proposal { at: LogEntryTime, commands: Vec<StateCommand> }
    ScheduleDecision { job: u32, revision: u64, action: ScheduleAction }
    UserChange { idempotency_key: u128, actor: String, request: ChangeRequest }
    EditBatch { apply_id: u64, base_revision: u64, edits: Vec<DefinitionEdit> }
    EditActivation { last_batch: EditBatch, total_edits: u64, note: Option<String> }
    TriggerRequest { job: String, arguments: RunArguments, window: RunWindow }
    BackfillSpec { job: String, times: Vec<(Timestamp, RunWindow)>, parallelism: Option<u32>, params: StringMap }
    ResolveScope { task: Option<String>, item: Option<String> }
}

define_enums! {
    StateCommand {
        ApplyDecisions { decisions: Vec<ScheduleDecision> },
        Overdue { launches: Vec<LaunchName> },
        UpdateOutbox { command: OutboxCommand },
        AcknowledgeNotification { id: u64 },
        Engine { command: EngineCommand },
        Change { change: UserChange },
    }
    ScheduleAction {
        Launch { scheduled_at: Timestamp, planned_at: Timestamp, placement: Keyword, is_late: bool, window: Option<RunWindow> },
        Skip { first: Timestamp, last: Timestamp, times: u64, planned_at: Timestamp, placement: Keyword, reason: Keyword },
        DeleteJob,
    }
    OutboxCommand {
        Bind { stream: String, last_sequence: u64 },
        Acknowledge { first_sequence: u64, publish_outcomes: Vec<Keyword>, last_sequence: u64 },
    }
    ChangeRequest {
        StageEdits { batch: EditBatch },
        ActivateEdits { activation: EditActivation },
        Trigger { trigger: TriggerRequest },
        Rerun { batch: RerunBatch },
        Backfill { spec: BackfillSpec },
        CancelBackfills { job: String },
        PausePool { pool: String, is_paused: bool },
        Pause { selection: JobSelection },
        Resume { selection: JobSelection },
        Cancel { launch: LaunchName },
        Resolve { launch: LaunchName, scope: ResolveScope, verdict: Keyword },
        CreateToken { id: u64, grant: Grant },
        RevokeToken { name: String },
        ConfirmClock,
        Checkpoint,
        RecordAudit { action: String, target: String },
    }
    DefinitionEdit { Job { edit: TimetableEdit }, PutPool { pool: String, spec: PoolSpec, origin: Keyword }, RemovePool { pool: String } }
    TimetableEdit {
        Put { name: String, spec: Box<JobSpec>, origin: Keyword, paused: bool },
        Remove { name: String },
        SetOffset { name: String, offset: Option<u32>, is_final: bool },
    }
    JobSelection { Jobs { jobs: Vec<String> }, All { team: Option<String> }, Restored { team: Option<String> } }
    ChangeOutcome {
        Done, Launched { launch: LaunchName }, Skipped { reason: Keyword }, Backfill { number: u64 }, Changed { job_count: u64 },
        Token { id: u64 },
    }
}

#[derive(Deserialize)]
pub(crate) struct AlertDigest {
    groups: BTreeMap<(Keyword, String), (Alert, u64)>,
    total_count: u64,
}

/// The job of each group becomes the variant `Job` of [`stagger_model::AlertSubject`].
impl<C> Encode<C> for AlertDigest {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W> {
        let groups = self.groups.iter();
        let groups = groups.map(|((_, job), (alert, count))| (alert, count, (0_u8, [job])));
        (Vec::from_iter(groups), self.total_count).encode(encoder, context)
    }
}

#[derive(Deserialize)]
pub(crate) struct RerunBatch {
    /// The reruns are rejected at any other state revision. Format 2 has no such field, so the replay tests it.
    pub base_revision: u64,
    reruns: Vec<RerunSpec>,
    awaiting_tasks: Vec<(LaunchName, Vec<String>)>,
}

impl<C> Encode<C> for RerunBatch {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W> {
        (&self.reruns, &self.awaiting_tasks).encode(encoder, context)
    }
}
