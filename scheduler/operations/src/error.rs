//! The reasons that an operation is rejected.

mod exclusion;

use std::collections::BTreeSet;

use stagger_engine::{EngineError, ResolveScope};
use stagger_jobfile::DiagnosticSet;
use stagger_model::lookup::LookupError;
use stagger_model::{Diagnosis, JobName, LaunchName, PoolName, Remedy, TaskName, Team, Timestamp};
use stagger_state::CommandError;
use stagger_timetable::ScheduleSpecError;
use stagger_timetable::forecast::ForecastLimitError;

pub use self::exclusion::RerunExclusion;
use crate::history_gap::IncompleteHistoryError;
use crate::limits::{
    MAX_BACKFILL_TIMES, MAX_CHANGE_BYTES, MAX_DOWNSTREAM_JOBS, MAX_NOTE_BYTES, MAX_PARALLEL_RUNS,
    MAX_PARAMS_BYTES, MAX_RERUN_RUNS, MAX_RERUN_TASKS, MAX_SOURCE_BYTES,
};

const MAX_LISTED_EXCLUSIONS: usize = 5;
const MAX_LISTED_OUTCOMES: usize = 10;

pub type Result<T, E = OperationError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationErrorKind {
    InvalidInput,
    /// The job files are invalid. [`OperationError::get_diagnostics`] lists the problems.
    InvalidDefinitions,
    Forbidden,
    NotFound,
    /// The request is valid, but conflicts with the replicated state or the history.
    Conflict,
    Internal,
}

/// A variant has either its own message, or one from [`Self::list_diagnoses`].
#[derive(Debug, thiserror::Error)]
#[error("{}", format_diagnoses(&self.list_diagnoses()))]
pub enum OperationError {
    // Errors that several operations return.
    #[error(transparent)]
    History(#[from] LookupError),
    JobNotFound(JobName),
    #[error(transparent)]
    RejectedEdits(CommandError),
    /// The job was valid when it was applied, so this server's time zone database differs from the validating server's database.
    #[error(
        "cannot evaluate the schedule of job {job}: {cause}; check the time zone database of the server"
    )]
    InvalidTiming {
        job: JobName,
        cause: ScheduleSpecError,
    },
    #[error(
        "`params` is {params_bytes} bytes, which exceeds the limit of {MAX_PARAMS_BYTES} bytes: shorten the parameter values"
    )]
    ParamsTooLarge {
        params_bytes: usize,
    },
    #[error("the value of `{name:.64}` in `params` contains a NUL character: remove the character")]
    NulInParam {
        name: String,
    },
    #[error("cannot launch {0}: {1}")]
    InvalidParamValue(JobName, Box<stagger_model::ParamError>),
    #[error(transparent)]
    ForecastLimit(#[from] ForecastLimitError),

    // Errors of `plan_apply`.
    #[error("nothing was changed: validation found {0}")]
    InvalidDefinitions(#[from] DiagnosticSet),
    #[error(
        "`note` is {note_bytes} bytes, which exceeds the limit of {MAX_NOTE_BYTES} bytes: shorten the note"
    )]
    NoteTooLong {
        note_bytes: usize,
    },
    #[error(
        "invalid `source` {}: use 1 to {MAX_SOURCE_BYTES} printable ASCII characters without spaces, such as acme/sales-etl",
        stagger_model::text::quote_value(.0)
    )]
    InvalidSource(String),
    #[error(
        "`prune` requires `team` or `source`, to prevent the removal of other teams' jobs: pass --team or --source"
    )]
    PruneWithoutTeam,
    #[error(
        "cannot prune with empty job files: to remove all of a team's jobs, write `jobs: {{}}`"
    )]
    PruneWithEmptyFiles,
    #[error(
        "nothing was changed: pool {pool} is owned by team {owner}. Remove its definition from `pools`, and reference the pool in a task's `pool` key"
    )]
    PoolOfOtherTeam {
        pool: PoolName,
        owner: Team,
    },
    #[error(
        "nothing was changed: the `on_message` subject {subject} of job {job} overlaps a subject of another team. Use a subject that starts with `{}.`, or set `shared: true` in both teams' jobs",
        .job.get_team()
    )]
    SubjectOfOtherTeam {
        job: JobName,
        subject: Box<str>,
    },
    #[error(
        "nothing was changed: the `on_message` subject {subject} of job {job} starts with the name of team {owner}. Use a subject that starts with `{}.`, or set `shared: true` in this job and in a job of team {owner} whose subject covers {subject}",
        .job.get_team()
    )]
    SubjectNamesOtherTeam {
        job: JobName,
        subject: Box<str>,
        owner: Box<str>,
    },

    // Errors of `plan_backfill`.
    #[error("`parallel` must be between 1 and {MAX_PARALLEL_RUNS}: got {parallel}")]
    InvalidParallelism {
        parallel: u32,
    },
    NoSchedule(JobName),
    #[error("{0}")]
    InvalidTime(String),
    #[error("invalid range: `to` ({to}) is before `from` ({from}): swap `from` and `to`")]
    ReversedRange {
        from: String,
        to: String,
    },
    EmptyDateRange {
        from: String,
        to: String,
    },
    EmptyTimeRange {
        from: String,
        to: String,
    },
    TooManyTimes {
        from: String,
        to: String,
    },
    BackfillTooLarge {
        job: JobName,
        entry_bytes: usize,
    },
    RepeatsCheckedWork {
        job: JobName,
        repeated_count: usize,
    },
    TimeInHistoryGap {
        job: JobName,
        time: Timestamp,
        gap: IncompleteHistoryError,
    },
    TimeAfterBackup {
        job: JobName,
        time: Timestamp,
    },
    OutdatedBackfillPreview,
    TooManyDownstreamTimes,
    TooManyBackfillTasks {
        task_count: usize,
    },

    // Errors of `plan_rerun`.
    #[error("`{0}` cannot be combined with `{1}`: specify only one of the two options")]
    ExclusiveOptions(&'static str, &'static str),
    #[error(
        "no runs selected: specify `launch`, `state`, or `job` or `team` with `date`, `from`, `to`, `since` or `launches`"
    )]
    NoRunSelector,
    TooManyRuns {
        run_count: usize,
    },
    TooManyTasks {
        task_count: usize,
    },
    RerunTooLarge {
        entry_bytes: usize,
    },
    NoMatchingRun,
    NoMatchingRetainedRun(IncompleteHistoryError),
    SelectionInHistoryGap(IncompleteHistoryError),
    RunInHistoryGap {
        launch: LaunchName,
        gap: IncompleteHistoryError,
    },
    SupersededLaunch {
        launch: LaunchName,
        successor: LaunchName,
    },
    OutdatedPreview,
    OutdatedMarkPreview,
    #[error("`item` requires exactly one task: name the task that has the item")]
    ItemWithoutTask,
    AllRunsExcluded(BTreeSet<RerunExclusion>),
    DownstreamStarted(EngineError),

    // Errors of `plan_resolve` and `explain_resolve_mismatch`.
    LostItemSource {
        producer: TaskName,
        consumer: TaskName,
    },
    #[error(
        "{launch} has no unknown outcome for {}. Unknown outcomes: {}",
        .scope.format_label(), format_unresolved_outcomes(.unknown_outcomes)
    )]
    NoMatchingOutcome {
        launch: LaunchName,
        scope: ResolveScope,
        unknown_outcomes: Vec<ResolveScope>,
    },
}

impl OperationError {
    pub fn get_kind(&self) -> OperationErrorKind {
        match self {
            Self::ParamsTooLarge { .. }
            | Self::InvalidParamValue(..)
            | Self::NulInParam { .. }
            | Self::ForecastLimit(_)
            | Self::NoteTooLong { .. }
            | Self::InvalidSource(_)
            | Self::PruneWithoutTeam
            | Self::PruneWithEmptyFiles
            | Self::InvalidParallelism { .. }
            | Self::NoSchedule(_)
            | Self::InvalidTime(_)
            | Self::ReversedRange { .. }
            | Self::EmptyDateRange { .. }
            | Self::EmptyTimeRange { .. }
            | Self::TooManyTimes { .. }
            | Self::BackfillTooLarge { .. }
            | Self::ExclusiveOptions(..)
            | Self::TooManyDownstreamTimes
            | Self::TooManyBackfillTasks { .. }
            | Self::ItemWithoutTask
            | Self::NoRunSelector
            | Self::TooManyRuns { .. }
            | Self::TooManyTasks { .. }
            | Self::RerunTooLarge { .. } => OperationErrorKind::InvalidInput,
            Self::InvalidDefinitions(_) => OperationErrorKind::InvalidDefinitions,
            Self::PoolOfOtherTeam { .. }
            | Self::SubjectOfOtherTeam { .. }
            | Self::SubjectNamesOtherTeam { .. } => OperationErrorKind::Forbidden,
            Self::JobNotFound(_) | Self::NoMatchingRun | Self::NoMatchingRetainedRun(_) => {
                OperationErrorKind::NotFound
            }
            Self::RejectedEdits(_)
            | Self::RepeatsCheckedWork { .. }
            | Self::TimeInHistoryGap { .. }
            | Self::TimeAfterBackup { .. }
            | Self::OutdatedBackfillPreview
            | Self::SelectionInHistoryGap(_)
            | Self::RunInHistoryGap { .. }
            | Self::SupersededLaunch { .. }
            | Self::OutdatedPreview
            | Self::OutdatedMarkPreview
            | Self::AllRunsExcluded(_)
            | Self::DownstreamStarted(_)
            | Self::LostItemSource { .. }
            | Self::NoMatchingOutcome { .. } => OperationErrorKind::Conflict,
            Self::History(_) | Self::InvalidTiming { .. } => OperationErrorKind::Internal,
        }
    }

    /// Returns no diagnosis if the message names no command or flag, or if only the CLI can cause the error.
    pub fn list_diagnoses(&self) -> Vec<Diagnosis> {
        let (cause, remedy) = match self {
            Self::JobNotFound(job) => {
                return Vec::from_iter(CommandError::NoSuchJob(job.clone()).diagnose_error());
            }
            Self::NoSchedule(job) => {
                (format!("cannot backfill {job}: the job has no schedule"), Remedy::UseTrigger)
            }
            Self::EmptyDateRange { from, to } => (
                format!(
                    "no past scheduled time has a data date (the start date of its interval) from {from} to {to}"
                ),
                Remedy::SelectByTime,
            ),
            Self::EmptyTimeRange { from, to } => (
                format!("the range from {from} to {to} contains no past scheduled time"),
                Remedy::WidenRange,
            ),
            Self::TooManyTimes { from, to } => (
                format!(
                    "the range from {from} to {to} exceeds the limit of {MAX_BACKFILL_TIMES} scheduled times"
                ),
                Remedy::NarrowRange,
            ),
            Self::BackfillTooLarge { job, entry_bytes } => (
                format!(
                    "the backfill of job {job} is {entry_bytes} bytes including its upstream dependencies, which exceeds the log entry limit of {MAX_CHANGE_BYTES} bytes"
                ),
                Remedy::NarrowRange,
            ),
            Self::RepeatsCheckedWork { job, repeated_count } => (
                format!(
                    "cannot backfill {job}: {repeated_count} of the scheduled times have succeeded or are in progress, and a job with `check_done` must not repeat work"
                ),
                Remedy::BackfillOnlyMissing,
            ),
            Self::TimeInHistoryGap { job, time, gap } => {
                return vec![diagnose_unknown_time(job, *time, gap)];
            }
            Self::TimeAfterBackup { job, time } => {
                let cause = "the scheduled time is later than the restored backup";
                return vec![diagnose_unknown_time(job, *time, cause)];
            }
            Self::OutdatedBackfillPreview => (
                "no backfill was started, because its runs have changed since the preview".into(),
                Remedy::RepeatDryRun,
            ),
            Self::TooManyDownstreamTimes => (
                format!(
                    "the backfill exceeds the limit of {MAX_DOWNSTREAM_JOBS} downstream jobs, or of {MAX_BACKFILL_TIMES} scheduled times in one of them"
                ),
                Remedy::NarrowRange,
            ),
            Self::TooManyBackfillTasks { task_count } => (
                format!(
                    "the runs have {task_count} tasks, which exceeds the limit of {MAX_RERUN_TASKS} tasks in a backfill of selected tasks"
                ),
                Remedy::NarrowRange,
            ),
            Self::OutdatedMarkPreview => (
                "nothing was marked, because the run has changed since the preview".into(),
                Remedy::RepeatDryRun,
            ),
            Self::TooManyRuns { run_count } => (
                format!(
                    "the rerun selects at least {run_count} runs, which exceeds the limit of {MAX_RERUN_RUNS} runs"
                ),
                Remedy::NarrowSelection,
            ),
            Self::TooManyTasks { task_count } => (
                format!(
                    "the selected runs have {task_count} tasks, which exceeds the limit of {MAX_RERUN_TASKS} tasks in a rerun"
                ),
                Remedy::NarrowSelection,
            ),
            Self::RerunTooLarge { entry_bytes } => (
                format!(
                    "the rerun is {entry_bytes} bytes including retained task outputs, which exceeds the log entry limit of {MAX_CHANGE_BYTES} bytes"
                ),
                Remedy::SelectFewerRuns,
            ),
            Self::NoMatchingRun => (
                "no run matches the filters, which apply only to the latest try of each run".into(),
                Remedy::ListRunsOrBackfillMissing,
            ),
            Self::NoMatchingRetainedRun(gap) => (
                format!(
                    "no run matches the filters, which apply only to the latest try of each run, but {gap}"
                ),
                Remedy::ListRunsOrBackfill,
            ),
            Self::SelectionInHistoryGap(gap) => (
                format!("cannot determine which runs match, because {gap}"),
                Remedy::SelectLaterRuns,
            ),
            Self::RunInHistoryGap { launch, gap } => {
                return vec![diagnose_incomplete_run(launch, gap)];
            }
            Self::SupersededLaunch { launch, successor } => (
                format!("the scheduled time of {launch} has since succeeded as {successor}"),
                Remedy::RerunSuperseded { launch: launch.clone() },
            ),
            Self::OutdatedPreview => (
                "nothing was rerun, because the runs have changed since the preview".into(),
                Remedy::RepeatPreview,
            ),
            Self::AllRunsExcluded(exclusions) => return diagnose_first_exclusions(exclusions),
            Self::DownstreamStarted(error) => return vec![error.diagnose_error()],
            Self::LostItemSource { producer, consumer } => (
                format!(
                    "the output of task {producer} was lost, and task {consumer} reads that output in its `for_each` or `if`"
                ),
                Remedy::ResolveItemSource { task: producer.clone() },
            ),
            Self::History(_)
            | Self::RejectedEdits(_)
            | Self::InvalidTiming { .. }
            | Self::ParamsTooLarge { .. }
            | Self::InvalidParamValue(..)
            | Self::NulInParam { .. }
            | Self::ForecastLimit(_)
            | Self::InvalidDefinitions(_)
            | Self::NoteTooLong { .. }
            | Self::InvalidSource(_)
            | Self::PruneWithoutTeam
            | Self::PruneWithEmptyFiles
            | Self::PoolOfOtherTeam { .. }
            | Self::SubjectOfOtherTeam { .. }
            | Self::SubjectNamesOtherTeam { .. }
            | Self::InvalidParallelism { .. }
            | Self::InvalidTime(_)
            | Self::ReversedRange { .. }
            | Self::ExclusiveOptions(..)
            | Self::NoRunSelector
            | Self::ItemWithoutTask
            | Self::NoMatchingOutcome { .. } => return Vec::new(),
        };
        vec![Diagnosis::new(cause, remedy)]
    }

    pub fn get_diagnostics(&self) -> Option<&DiagnosticSet> {
        match self {
            Self::InvalidDefinitions(diagnostics) => Some(diagnostics),
            _ => None,
        }
    }
}

fn diagnose_unknown_time(
    job: &JobName,
    time: Timestamp,
    cause: impl std::fmt::Display,
) -> Diagnosis {
    Diagnosis::new(
        format!("cannot determine whether {job}@{time} has succeeded, because {cause}"),
        Remedy::AllowIncompleteHistory,
    )
}

fn diagnose_incomplete_run(launch: &LaunchName, gap: &IncompleteHistoryError) -> Diagnosis {
    Diagnosis::new(
        format!("cannot determine which tasks of {launch} succeeded, because {gap}"),
        Remedy::LaunchAllTasks,
    )
}

fn diagnose_first_exclusions(exclusions: &BTreeSet<RerunExclusion>) -> Vec<Diagnosis> {
    let mut diagnoses = Vec::from_iter(exclusions.iter().map(RerunExclusion::diagnose_exclusion));
    diagnoses.sort_by_cached_key(ToString::to_string);
    diagnoses.dedup();
    diagnoses.truncate(MAX_LISTED_EXCLUSIONS);
    diagnoses
}

fn format_diagnoses(diagnoses: &[Diagnosis]) -> String {
    Vec::from_iter(diagnoses.iter().map(ToString::to_string)).join("; ")
}

fn format_unresolved_outcomes(outcomes: &[ResolveScope]) -> String {
    let mut labels: Vec<_> =
        outcomes.iter().take(MAX_LISTED_OUTCOMES).map(ResolveScope::format_label).collect();
    match outcomes.len() {
        0 => labels.push("none".into()),
        1..=MAX_LISTED_OUTCOMES => {}
        outcome_count => labels.push(format!("and {} more", outcome_count - MAX_LISTED_OUTCOMES)),
    }
    labels.join(", ")
}
