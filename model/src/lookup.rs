//! The interface through which operations read history. Each scan takes a filter and returns the matching records.
//!
//! A lookup only filters. It does not sort, rank or join, so a store can push each filter down to its files.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use jiff::civil::Date;

use crate::{
    AttemptRow, HistoryFile, HistoryManifest, JobName, LaunchName, PoolName, RunParameters, RunRow,
    RunState, SkipReason, TaskName, TaskOutput, TaskRow, TaskState, Team, Timestamp,
};

/// An immutable snapshot of history, including the rows of open runs and of unpublished launches.
///
/// Records are returned in no particular order. A caller may drop an iterator early, and may start a scan while another one
/// is in progress.
pub trait HistoryLookup {
    /// Returns the manifest of this snapshot, which lists its expired and lost ranges.
    fn get_manifest(&self) -> &HistoryManifest;

    fn scan_runs<'a>(&'a self, filter: RunFilter<'a>) -> RecordIterator<'a, RunRecord>;

    fn scan_tasks<'a>(&'a self, filter: TaskFilter<'a>) -> RecordIterator<'a, TaskRecord>;

    fn scan_attempts<'a>(&'a self, filter: LaunchFilter<'a>) -> RecordIterator<'a, AttemptRecord>;

    /// Scans the rows of `launches` whose `outcome` is `launched`.
    fn scan_launches<'a>(&'a self, filter: LaunchFilter<'a>) -> RecordIterator<'a, LaunchName>;

    /// Scans the ranges of scheduled times of `job` that were skipped for `reason`.
    fn scan_skips<'a>(
        &'a self,
        job: &'a JobName,
        reason: SkipReason,
    ) -> RecordIterator<'a, RangeInclusive<Timestamp>>;

    /// Reads a large output, of which an attempt's record has only a summary. The error names the cause.
    fn read_blob(&self, _key: crate::blob::BlobKey) -> Result<bytes::Bytes, String> {
        Err("this copy of history has no blobs".into())
    }

    /// Sums, for each task, the attempts in state `succeeded` that have a `started_at` and finished after `finished_after`.
    fn sum_task_durations(&self, finished_after: Timestamp) -> Result<TaskDurations, LookupError>;
}

pub type RecordIterator<'a, T> = Box<dyn Iterator<Item = Result<T, LookupError>> + 'a>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    /// The file is missing or corrupt. The lookup can be retried after the file is repaired.
    #[error("the history file {} is {damage}", file.get_relative_path())]
    DamagedFile { file: HistoryFile, damage: String },
    #[error("cannot read history: {0}")]
    Unavailable(String),
}

/// The scheduled times of each of several jobs.
pub type ScheduledTimesByJob = BTreeMap<JobName, BTreeSet<Timestamp>>;

/// Selects rows by the `job` and `scheduled_at` of their launch, regardless of its `suffix`.
#[derive(Clone, Copy, Debug)]
pub enum LaunchFilter<'a> {
    /// All launches of a team, or of all teams if it is `None`.
    Team(Option<&'a Team>),
    /// The launches of `job` that are scheduled from `first` to `last`, inclusive.
    Job { job: &'a JobName, first: Timestamp, last: Timestamp },
    /// The launches whose job and scheduled time are in the [`ScheduledTimesByJob`] map.
    Times(&'a ScheduledTimesByJob),
}

impl<'a> LaunchFilter<'a> {
    pub fn matches_launch(self, launch: &LaunchName) -> bool {
        match self {
            Self::Team(team) => launch.job.is_in_team(team),
            Self::Job { job, first, last } => {
                launch.job == *job && (first..=last).contains(&launch.scheduled_at)
            }
            Self::Times(times) => {
                times.get(&launch.job).is_some_and(|times| times.contains(&launch.scheduled_at))
            }
        }
    }

    /// Returns the job of all matching launches, or `None` if several jobs may match.
    pub fn get_single_job(self) -> Option<&'a JobName> {
        match self {
            Self::Team(_) => None,
            Self::Job { job, .. } => Some(job),
            Self::Times(times) => times.keys().next().filter(|_| times.len() == 1),
        }
    }
}

/// A field that is `None` matches every row.
#[derive(Clone, Copy, Debug)]
pub struct RunFilter<'a> {
    pub launches: LaunchFilter<'a>,
    pub date: Option<Date>,
    pub state: Option<RunState>,
    /// Matches the rows whose `finished_at` is at or after `finished_since`.
    pub finished_since: Option<Timestamp>,
}

impl<'a> From<LaunchFilter<'a>> for RunFilter<'a> {
    fn from(launches: LaunchFilter<'a>) -> Self {
        Self { launches, date: None, state: None, finished_since: None }
    }
}

impl RunFilter<'_> {
    pub fn matches_row(&self, row: &RunRow) -> bool {
        self.launches.matches_launch(&row.launch)
            && self.date.is_none_or(|date| row.date == date)
            && self.state.is_none_or(|state| row.state == state)
            && self.finished_since.is_none_or(|since| row.finished_at >= Some(since))
    }
}

/// A field that is `None` matches every row.
#[derive(Clone, Copy, Debug)]
pub struct TaskFilter<'a> {
    pub launches: LaunchFilter<'a>,
    pub pool: Option<&'a PoolName>,
    pub state: Option<TaskState>,
}

impl<'a> From<LaunchFilter<'a>> for TaskFilter<'a> {
    fn from(launches: LaunchFilter<'a>) -> Self {
        Self { launches, pool: None, state: None }
    }
}

impl TaskFilter<'_> {
    pub fn matches_row(&self, row: &TaskRow) -> bool {
        self.launches.matches_launch(&row.launch)
            && self.pool.is_none_or(|pool| row.pool.as_ref() == Some(pool))
            && self.state.is_none_or(|state| row.state == state)
    }
}

/// The columns of a [`RunRow`] that operations read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunRecord {
    pub launch: LaunchName,
    pub try_number: u32,
    pub state: RunState,
    pub interval_start: Timestamp,
    pub date: Date,
    pub params: RunParameters,
    pub message: Option<Arc<str>>,
    pub queued_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

impl From<RunRow> for RunRecord {
    fn from(row: RunRow) -> Self {
        Self {
            launch: row.launch,
            try_number: row.try_number,
            state: row.state,
            interval_start: row.interval_start,
            date: row.date,
            params: row.params,
            message: row.message,
            queued_at: row.queued_at,
            finished_at: row.finished_at,
        }
    }
}

/// The columns of a [`TaskRow`] that operations read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskRecord {
    pub launch: LaunchName,
    pub try_number: u32,
    pub task: TaskName,
    pub first_try: u32,
    pub first_generation: u32,
    pub marked_by: Option<Arc<str>>,
    pub state: TaskState,
    pub reason: Option<String>,
}

impl From<TaskRow> for TaskRecord {
    fn from(row: TaskRow) -> Self {
        let TaskRow { launch, try_number, task, first_try, state, reason, .. } = row;
        let TaskRow { first_generation, marked_by, .. } = row;
        Self { launch, try_number, task, first_try, first_generation, marked_by, state, reason }
    }
}

/// The columns of an [`AttemptRow`] that operations read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttemptRecord {
    pub launch: LaunchName,
    pub try_number: u32,
    pub task: TaskName,
    /// The item's index and value.
    pub item: Option<(u32, String)>,
    pub attempt: u32,
    pub generation: u32,
    pub state: crate::AttemptState,
    pub is_work_done: bool,
    pub output: Option<TaskOutput>,
}

impl From<AttemptRow> for AttemptRecord {
    fn from(row: AttemptRow) -> Self {
        let AttemptRow { launch, try_number, task, item, attempt, is_work_done, output, .. } = row;
        let AttemptRow { generation, state, .. } = row;
        Self { launch, try_number, task, item, attempt, generation, state, is_work_done, output }
    }
}

pub type TaskDurations = BTreeMap<(JobName, TaskName), DurationTotals>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DurationTotals {
    /// The sum of `finished_at - started_at`.
    pub total_duration: Duration,
    pub attempt_count: u64,
    /// The number of attempts that have no item or have item index 0.
    pub first_item_count: u64,
}

impl DurationTotals {
    pub fn add_attempt(&mut self, duration: Duration, item_index: Option<u32>) {
        self.total_duration += duration;
        self.attempt_count += 1;
        self.first_item_count += u64::from(item_index.unwrap_or(0) == 0);
    }
}
