//! The query strings, request bodies and response bodies of the HTTP API, and a client.
//!
//! Field names and schema names are a released interface. The doc comment of a type or a field is its description in the
//! OpenAPI document.

mod activity;
mod attempts;
mod attention;
mod audit;
mod backfills;
mod backup;
mod blockers;
mod client;
mod cluster;
mod dependencies;
mod error;
mod failures;
mod forecast;
mod grid;
mod jobs;
mod launch_minutes;
mod mutes;
mod notifications;
mod paging;
mod pool_events;
mod pools;
mod rebalance;
mod rerun;
mod runs;
mod session;
mod sql;
mod tasks;
mod timeline;
mod timestamp;
mod tokens;
mod triage;
mod workers;

pub use activity::{RecentLaunch, RecentSkip, TimeRangeParams};
pub use attempts::{AttemptParams, AttemptResponse, LogParams, OutputParams};
pub use attention::{AttentionColumn, AttentionFilter, AttentionItemResponse, AttentionTotal};
pub use audit::{AuditParams, AuditResponse, AuditSortColumn};
pub use backfills::{
    BackfillColumn, BackfillRun, BackfillRunColumn, BackfillRunParams, BackfillStatus,
    CancelBackfillBody, ListBackfillsParams,
};
pub use backup::BlobParams;
pub use blockers::{Blocker, BlockerKind};
pub use client::{ApiClient, ClientError, ServerRequestError};
pub use cluster::{
    AddServerBody, ClusterStatus, HistoryStatus, ReplaceServerBody, ServerId, ServerRole,
    ServerStatus, StatusParams,
};
pub use dependencies::{
    DependencyParams, DependencyResponse, DependencySortColumn, JobGraph, JobGraphNode,
    JobGraphStatus,
};
pub use error::{ErrorBody, ErrorReason, RemedyResponse};
pub use failures::{AcknowledgeBody, FailureColumn, FailureResponse, ListFailuresParams};
pub use forecast::{
    ForecastParams, LateRunColumn, LaunchRateForecast, LaunchRateParams, PeakMinuteColumn,
    PoolDemandColumn, WeekForecast, WeekForecastParams, WeekScenario,
};
pub use grid::{Grid, GridCell, GridParams, GridRun, GridTask};
pub use jobs::{
    ChangeCountResponse, JobDefinition, JobExplanationResponse, JobState, JobSummary,
    ListJobsParams, SelectionBody, TaskDefinition,
};
pub use jobs::{
    GetJobParams, JobColumn, JobHistoryParams, LaunchColumn, NameColumn, SearchParams, SkipColumn,
    TeamSummary,
};
pub use launch_minutes::{
    JobLaunchTotal, LAUNCH_COUNT_HEADER, MinuteFilter, MinuteJobColumn, MinuteLaunchCount,
    MinuteTeamColumn, TeamLaunchTotal,
};
pub use mutes::{ListMutesParams, MuteBody, MuteColumn, MuteResponse, UnmuteBody};
pub use notifications::TestNotificationResult;
pub use paging::{PageParams, PagedQuery, TOTAL_COUNT_HEADER};
pub use pool_events::{PoolEventColumn, PoolEventParams, PoolEventResponse};
pub use pools::PausePoolBody;
pub use pools::{
    ListPoolsParams, PoolAttempt, PoolAttemptColumn, PoolAttemptParams, PoolColumn, PoolCondition,
    PoolDetails, PoolJobColumn, PoolJobUsage, PoolMinute, PoolResponse, PoolTeam, PoolTeamColumn,
    PoolTeamParams, PoolUsage, PoolUsageParams, PoolUsageTotal,
};
pub use rebalance::{OffsetMoveColumn, RebalancePreview};
pub use rerun::{ExclusionGroup, RerunPreviewParams, RerunPreviewResponse};
pub use runs::{CancelParams, ListRunsParams, RunColumn, RunResponse, WaitParams};
pub use session::{CLI_LOGIN_PATH, LoginCodeBody, LoginResponse, SignInLinkResponse, UserParams};
pub use sql::{CellsColumn, QueryBody};
pub use tasks::TaskResponse;
pub use timeline::{
    AttemptSelection, Timeline, TimelineAttempt, TimelineColumn, TimelineParams, TryParams,
};
pub use timestamp::RowTimestamp;
pub use tokens::{CreateTokenBody, CreateTokenResponse, TokenState, TokenSummary};
pub use triage::{CauseResponse, ImpactColumn, ImpactParams};
pub use workers::{ListWorkersParams, WorkerColumn, WorkerResponse, WorkerState};

// These bodies are declared by the crates that compute them.
pub use stagger_engine::OperatorVerdict;
pub use stagger_model::{Grant, HistoryFile, TableDescription};
pub use stagger_operations::{
    ApplyDiff, ApplyRequest, BackfillRequest, BackfillResponse, ChangeKind, JobChange, PeakChange,
    PoolChange, RebalanceMode, RebalanceRequest, RebalanceResponse, ReopenedRun, RerunRequest,
    RerunResponse, ResolveRequest, TriggerRequest, TriggerResponse, UnresolvedOutcome,
    UnresolvedOutcomes,
};
pub use stagger_operations::{DownstreamBackfill, MarkRequest, MarkResponse};
pub use stagger_operations::{Impact, ImpactRow, TaskOutcome, TeamImpact};
pub use stagger_operations::{MissingUpstream, PreviewedPool, ResumePreview, TriggerPreview};
pub use stagger_timetable::forecast::{ForecastReport, JobLaunchCount, PlannedLaunch};

/// The header that identifies a write request, so that a server applies it at most once across retries.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// The response header that names a lost history file, if the response may lack rows of that file.
pub const LOST_HISTORY_FILE_HEADER: &str = "x-lost-history-file";
