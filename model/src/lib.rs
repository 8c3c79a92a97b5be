//! Data types that all other crates share. This crate does not read the clock or open files.

mod access;
mod alert;
mod backfill;
pub mod blob;
mod branching;
pub mod definition_memory;
mod destination;
mod event;
pub mod executor;
pub mod expansion;
mod failure;
pub mod format;
mod history;
pub mod inputs;
pub mod interpreter;
mod job;
mod keyword;
pub mod kubernetes;
mod launch;
mod lifecycle;
pub mod lookup;
mod mark;
mod metadata;
mod mute;
mod name;
mod output;
mod params;
mod pause;
mod pipeline;
mod pool;
mod pool_event;
mod problem;
mod process;
mod query;
mod reason;
mod remedy;
mod rows;
pub mod run_directory;
mod schema;
mod search;
pub mod stable_hash;
mod stream;
pub mod text;
mod time;
mod tries;
pub mod work;

pub use access::{Grant, GrantError, Role, TeamRole, TeamScope, TokenFingerprint, TokenId};
pub use alert::{
    Alert, AlertDetails, AlertKind, AlertSubject, NotifyRule, RootCause, TaskAlerting,
};
pub use backfill::{BackfillRow, BackfillState};
pub use branching::{BranchingSpec, FailedItemLimit, ValueCondition};
pub use destination::{
    AddressError, DeliveryEndpoint, Destination, DestinationAddress, NotificationFormat,
};
pub use event::HistoryEvent;
pub use failure::{FailureOutcome, FailureRow};
pub use history::{FlushPoint, HistoryFile, HistoryManifest, HistoryStore, RetentionPolicy};
pub use job::{
    CatchupPolicy, JobSpec, MessageTrigger, OverlapPolicy, ScheduleCalendar, ScheduleSpec,
    ShiftDirection, SpreadWindow,
};
pub use launch::{
    DataInterval, Launch, LaunchCause, Placement, RunWindow, ScheduledTimeRange, SkipReason,
    SkippedLaunchRange,
};
pub use lifecycle::RunLimits;
pub use mark::{Mark, MarkState};
pub use metadata::{Metadata, TaskAttributes};
pub use mute::{Mute, MuteTarget};
pub use name::{
    JobName, LaunchName, LaunchSuffix, MAIN_TASK, NameParseError, PoolName, TaskName, Team,
    get_team_name,
};
pub use output::{ItemMatching, TaskOutput, format_item_name, is_valid_key, matches_item};
pub use params::{ParamError, ParamSpec, ParamType};
pub use pause::PauseRecord;
pub use pipeline::{
    BackoffPolicy, ItemSource, Pipeline, RunCondition, RunDependency, RunParameters, TaskItems,
    TaskSpec, UpstreamDependency,
};
pub use pool::{PoolAttemptState, PoolConditionKind, PoolSpec, PoolState, RateLimit};
pub use pool_event::{PoolEventKind, PoolEventRow};
pub use problem::{Problem, ProblemKind};
pub use process::{
    ProcessSpec, ProcessTimeouts, SecretSource, TASK_VARIABLES, TaskCommand, VARIABLE_PREFIX,
    WorkerLabels, build_variable_name,
};
pub use query::{ColumnDescription, ResultFormat, SqlQuery, TableDescription};
pub use reason::{
    AlertReason, AwaitedRun, AwaitedRunStatus, BlockReason, BranchReason, InputReason,
    OperatorVerdict, PoolLimit, Reason, ValueSummary,
};
pub use reason::{LifecycleReason, UpstreamRun};
pub use remedy::{Diagnosis, Remedy};
pub use rows::JobTaskRow;
pub use rows::{
    AttemptRow, AttemptState, AuditRow, JobDependencyRow, JobRow, LaunchRow, OpenRowSource,
    PoolRow, PublishStatus, RunRow, RunState, TaskRow, TaskState, WaitReason, format_params,
};
pub use search::{SearchLimitError, SearchTerms};
pub use stream::{
    ClusterIdentity, IN_PROCESS_STREAM_PREFIX, LaunchOrigin, LostLaunchRange, STREAM_MAX_AGE,
    StreamInfo, StreamMessage, StreamWriter,
};
pub use time::{TimeParseError, Timestamp, format_duration, parse_duration};
pub use tries::TryRecord;
