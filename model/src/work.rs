//! Messages between workers and the leader. Any message may be lost, delayed or duplicated.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::blob::BlobId;
use crate::executor::{ClusterEpoch, ExecutorStatus, ResourceId, WorkerCapabilities};
use crate::inputs::InputsFile;
use crate::run_directory::{MissingDirectoryAction, RunDirectoryId};
use crate::{
    DataInterval, LaunchName, ProcessSpec, TaskName, TaskOutput, Timestamp, TokenId, WorkerLabels,
    format,
};

/// Identifies one boot of one worker. `name` identifies the worker's data directory, and therefore its logs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct WorkerId {
    #[cbor(n(0), with = "format::foreign")]
    pub name: Arc<str>,
    #[n(1)]
    pub boot: u64,
    /// The token ID is part of the worker ID, so that a worker cannot impersonate a worker that uses another token.
    #[n(2)]
    pub token: TokenId,
}

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:x}", self.name, self.boot)
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Encode,
    Decode,
)]
#[cbor(transparent)]
pub struct RunId(#[n(0)] pub u64);

/// Selects one of a task's two commands: `run` or `check_done`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum AttemptStep {
    #[n(0)]
    Run,
    /// `round` distinguishes this check from an earlier check whose result was lost.
    #[n(1)]
    CheckDone {
        #[n(0)]
        round: u8,
    },
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Encode, Decode,
)]
pub struct AttemptKey {
    #[n(0)]
    pub run: RunId,
    /// The task's index in the pipeline. `item` is the index in the task's item list.
    #[n(1)]
    pub task: u32,
    #[n(2)]
    pub item: u32,
    #[n(3)]
    pub number: u32,
}

/// Identifies one command of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct AttemptId {
    #[n(0)]
    pub key: AttemptKey,
    #[n(1)]
    pub step: AttemptStep,
}

/// The worker's complete state, so the latest heartbeat supersedes all earlier heartbeats.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Heartbeat {
    #[n(0)]
    pub worker: WorkerId,
    /// The previous boot in the same data directory. All of its processes are known to have exited. It is `None` if the
    /// directory may be a copy, because the previous boot may then be running on the original.
    #[n(1)]
    pub previous_boot: Option<u64>,
    /// The leader session that this heartbeat is addressed to. Prevents replay to any other leader.
    #[n(2)]
    pub leader_session_id: u64,
    /// Increases with each heartbeat, but not consecutively.
    #[n(3)]
    pub sequence: u64,
    #[n(4)]
    pub labels: WorkerLabels,
    #[n(5)]
    pub capabilities: WorkerCapabilities,
    #[n(6)]
    pub slots: u32,
    /// The number of the only open lease request. The worker rejects a reply with a lower number.
    #[n(7)]
    pub request: u64,
    #[n(8)]
    pub free_slots: u32,
    /// Accepted attempts that are not in `reports`.
    #[n(9)]
    pub leased_attempts: Vec<AttemptId>,
    #[n(10)]
    pub reports: Vec<AttemptReport>,
    /// Executor statuses of leased attempts that the Raft log has not recorded yet.
    #[n(11)]
    pub executor_statuses: Vec<(AttemptId, ExecutorStatus)>,
    /// Adoptable attempts whose resources the worker deletes if the leader confirms that they have finished.
    #[n(12)]
    pub cleanup_candidates: Vec<CleanupCandidate>,
    /// Some of the run directories on the worker. Successive heartbeats list the others.
    #[cbor(n(30), default)]
    pub run_directories: Vec<RunDirectoryId>,
    /// True in the last heartbeat of a drained worker.
    #[n(13)]
    pub is_leaving: bool,
    /// The `max_payload` of the worker's NATS connection, which also limits the reply.
    #[n(14)]
    pub max_message_bytes: usize,
    /// The reason that the worker is unhealthy, and therefore requests no assignments.
    #[n(15)]
    pub health_error: Option<String>,
    /// The latest position that the worker has received in a reply, from any leader.
    #[n(16)]
    pub work_position: Option<SignedWorkPosition>,
}

/// The progress of one epoch's log. A log that is behind a committed position is an old copy, and would repeat attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct WorkPosition {
    #[n(0)]
    pub cluster_epoch: ClusterEpoch,
    /// The number of entries that granted or cancelled a lease, or recorded a report. Unlike the log index, it does not
    /// advance while a copy runs without workers.
    #[n(1)]
    pub entry_count: u64,
}

impl WorkPosition {
    /// Positions of different epochs are unordered.
    pub fn is_ahead_of(self, other: Self) -> bool {
        self.cluster_epoch == other.cluster_epoch && self.entry_count > other.entry_count
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SignedWorkPosition {
    #[n(0)]
    pub position: WorkPosition,
    /// Derived from the servers' token, so that a team's worker cannot make the cluster stand down.
    #[cbor(n(1), with = "format::foreign")]
    pub signature: Arc<str>,
}

/// The default `max_payload` of NATS.
pub const DEFAULT_MAX_MESSAGE_BYTES: usize = 1024 * 1024;

/// Returns the limit for the reports in a heartbeat, and for the assignments in a reply. The other half of a message is
/// reserved for attempt ids and statuses, so that no task can prevent the renewal of a lease.
pub fn get_max_batch_bytes(max_message_bytes: usize) -> usize {
    max_message_bytes / 2
}

/// Whether a worker is the only live process with its name. Copies of a data directory have the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum WorkerNameStatus {
    #[n(0)]
    Unique,
    /// An earlier worker with this name may be running, so the leader grants no leases yet.
    #[n(1)]
    Unconfirmed,
    /// An earlier worker with this name is running, so this worker must register under a new name.
    #[n(2)]
    Duplicate,
}

pub type CleanupCandidate = (ClusterEpoch, AttemptKey);

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[expect(clippy::large_enum_variant, reason = "most responses are replies")]
pub enum HeartbeatResponse {
    /// Requests an immediate heartbeat addressed to `leader_session_id`.
    #[n(0)]
    RequestHeartbeat {
        #[n(0)]
        leader_session_id: u64,
        /// The leader's epoch. A worker follows another epoch only while its own leader does not reply.
        #[n(1)]
        cluster_epoch: Option<ClusterEpoch>,
    },
    #[n(1)]
    Reply(#[n(0)] LeaseReply),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct LeaseReply {
    /// The sequence number of the acknowledged heartbeat. The lease starts at that heartbeat's send time.
    #[n(0)]
    pub sequence: u64,
    #[n(1)]
    pub lease: Duration,
    #[n(2)]
    pub request: u64,
    #[n(3)]
    pub assignments: Vec<AttemptAssignment>,
    /// Attempts whose reports are in the Raft log, so the worker can stop resending them.
    #[n(4)]
    pub acknowledged: Vec<AttemptId>,
    #[n(5)]
    pub cancelled: Vec<AttemptId>,
    /// Attempts that the worker listed but that the Raft log does not lease to that worker.
    #[n(6)]
    pub unleased_attempts: Vec<AttemptId>,
    /// The statuses that the Raft log now records for the attempts in the heartbeat's `executor_statuses`.
    #[n(7)]
    pub recorded_statuses: Vec<(AttemptId, ExecutorStatus)>,
    /// The heartbeat's `cleanup_candidates`, each paired with whether the attempt has finished.
    #[n(8)]
    pub cleanup_candidates: Vec<(CleanupCandidate, bool)>,
    /// The heartbeat's `run_directories` that the worker must delete.
    #[cbor(n(30), default)]
    pub released_run_directories: Vec<RunDirectoryId>,
    #[n(9)]
    pub name_status: WorkerNameStatus,
    /// Failure reports in place of the assignments that exceed the message size limit. A worker that accepts this reply
    /// sends them as its own, which proves that it has not started those attempts.
    #[n(10)]
    pub oversized_assignments: Vec<AttemptReport>,
    /// The position of the state from which this reply was built.
    #[n(11)]
    pub work_position: Option<SignedWorkPosition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct AttemptAssignment {
    #[n(0)]
    pub id: AttemptId,
    #[n(1)]
    pub launch: LaunchName,
    #[n(2)]
    pub interval: DataInterval,
    #[n(3)]
    pub task: TaskName,
    #[n(4)]
    pub item: Option<String>,
    #[cbor(n(5), with = "format::foreign")]
    pub process: Arc<ProcessSpec>,
    /// Environment variables for the run's parameters and for the outputs that the task reads.
    #[cbor(n(6), with = "format::foreign")]
    pub inputs: InputVariables,
    /// The number of worker slots that the attempt occupies.
    #[n(7)]
    pub worker_slots: u32,
    #[n(8)]
    pub cluster_epoch: ClusterEpoch,
    /// Whether another task needs this task, and may therefore read its output.
    #[n(9)]
    pub is_needed: bool,
    /// The status that a previous worker recorded for this attempt.
    #[n(10)]
    pub executor_status: ExecutorStatus,
    /// The `item_index` in history and in the log's name. In a rerun, it can differ from the item's position in `id`.
    #[n(11)]
    pub item_index: u32,
    #[n(20)]
    pub run_directory: Option<(RunDirectoryId, MissingDirectoryAction)>,
    #[cbor(n(12), with = "format::foreign")]
    pub inputs_file: Option<Arc<InputsFile>>,
}

pub type InputVariables = Arc<[(String, String)]>;

impl AttemptAssignment {
    pub fn get_log_name(&self) -> LogName {
        let (item, attempt) = (self.item_index, self.id.key.number);
        LogName { launch: self.launch.clone(), task: self.task.clone(), item, attempt }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct AttemptReport {
    #[n(0)]
    pub id: AttemptId,
    #[n(1)]
    pub started_at: Timestamp,
    #[n(2)]
    pub finished_at: Timestamp,
    #[n(3)]
    pub exit: ExitStatus,
    /// The resource of an adoptable attempt that this report describes.
    #[cbor(n(4), with = "format::foreign")]
    pub resource_id: Option<ResourceId>,
    /// The exit reason reported by the executor's backend, or the background processes that were killed.
    #[n(5)]
    pub cause: Option<String>,
    /// The reason that the worker signalled the process. `None` if the worker sent no signal.
    #[n(6)]
    pub stop_reason: Option<StopReason>,
    #[n(7)]
    pub usage: Option<ResourceUsage>,
    /// The parsed `STAGGER_OUTPUT` file or its parse error, if the exit code was 0.
    #[n(8)]
    pub output: Option<Result<TaskOutput, String>>,
    #[n(9)]
    pub output_tail: Option<String>,
    /// The number of bytes that the attempt wrote to its log, if the worker has counted them.
    #[n(10)]
    pub log_bytes: Option<u64>,
}

impl AttemptReport {
    /// Creates a report with zero duration and no usage or output.
    pub fn new(id: AttemptId, timestamp: Timestamp, exit: ExitStatus) -> Self {
        Self {
            id,
            started_at: timestamp,
            finished_at: timestamp,
            exit,
            resource_id: None,
            cause: None,
            stop_reason: None,
            usage: None,
            output: None,
            output_tail: None,
            log_bytes: None,
        }
    }

    /// Lists the blobs that the worker has uploaded for this report.
    pub fn list_blob_ids(&self) -> impl Iterator<Item = BlobId> {
        self.output.iter().flatten().filter_map(TaskOutput::get_blob_id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ExitStatus {
    #[n(0)]
    Code(#[n(0)] i32),
    #[n(1)]
    Signal(#[n(0)] i32),
    /// No process was started.
    #[n(2)]
    StartFailed(#[n(0)] String),
    /// The attempt's resource disappeared without an exit status.
    #[n(3)]
    Lost(#[n(0)] String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum StopReason {
    #[n(0)]
    Timeout,
    #[n(1)]
    Cancel,
    /// The lease expired, or the worker was forced to exit. The task's outcome is unknown.
    #[n(2)]
    Interrupt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ResourceUsage {
    #[n(0)]
    pub cpu: Duration,
    #[n(1)]
    pub peak_memory_bytes: u64,
}

/// How long a worker retains a finished log.
pub const LOG_RETENTION_PERIOD: Duration = Duration::from_secs(14 * 24 * 3600);

/// Identifies the log file of one attempt.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct LogName {
    #[n(0)]
    pub launch: LaunchName,
    #[n(1)]
    pub task: TaskName,
    #[n(2)]
    pub item: u32,
    #[n(3)]
    pub attempt: u32,
}

impl fmt::Display for LogName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}.{}.log", self.launch, self.task, self.item, self.attempt)
    }
}

impl std::str::FromStr for LogName {
    type Err = ();

    fn from_str(file_name: &str) -> Result<Self, ()> {
        match file_name.rsplitn(5, '.').collect::<Vec<_>>()[..] {
            ["log", attempt, item, task, launch] => Ok(Self {
                task: task.parse().map_err(drop)?,
                item: item.parse().map_err(drop)?,
                launch: launch.parse().map_err(drop)?,
                attempt: attempt.parse().map_err(drop)?,
            }),
            _ => Err(()),
        }
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct LogRequest {
    #[n(0)]
    pub log: LogName,
    #[n(1)]
    pub offset: u64,
}

/// The next chunk of a log, or a read error. An empty chunk marks the end of the log.
pub type LogChunk = Result<ByteVec, String>;

/// Lists finished logs for archiving. The worker repeats the offer until the leader acknowledges it.
#[derive(Clone, Debug, Encode, Decode)]
pub struct LogArchiveRequest {
    #[cbor(n(0), with = "format::foreign")]
    pub worker: Arc<str>,
    #[n(1)]
    pub logs: Vec<LogName>,
}
