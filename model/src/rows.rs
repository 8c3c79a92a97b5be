//! The row types that history and the API use for jobs, launches, runs, tasks, attempts and pools.

use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::work::ResourceUsage;
use crate::{
    BackfillRow, JobName, JobSpec, Launch, LaunchName, LostLaunchRange, Placement, PoolName,
    PoolSpec, Reason, RunParameters, SkippedLaunchRange, TaskName, TaskOutput, Team, Timestamp,
    keywords,
};

#[derive(Clone, Debug)]
pub struct JobRow {
    pub job: JobName,
    pub spec: Arc<JobSpec>,
    pub paused: bool,
    /// `None` unless a user paused the job.
    pub pause: Option<Arc<crate::PauseRecord>>,
    /// The delay from a scheduled time to its launch.
    pub offset: Duration,
    pub placement: Placement,
    /// The scheduled time of the next launch. `next_at` is its planned launch time.
    pub next_scheduled_at: Option<Timestamp>,
    pub next_at: Option<Timestamp>,
}

/// The task at `index` in the current definition of `job`.
#[derive(Clone, Debug)]
pub struct JobTaskRow {
    pub job: JobName,
    pub pipeline: Arc<crate::Pipeline>,
    pub index: usize,
}

impl JobTaskRow {
    pub fn get_task(&self) -> &crate::TaskSpec {
        &self.pipeline.tasks[self.index]
    }
}

/// An entry in the `after` of `task`, other than `previous`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobDependencyRow {
    pub job: JobName,
    pub task: TaskName,
    pub upstream: crate::UpstreamDependency,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LaunchRow {
    Launched(Launch, PublishStatus),
    Skipped(SkippedLaunchRange),
}

impl LaunchRow {
    pub fn get_job_name(&self) -> &JobName {
        match self {
            Self::Launched(launch, _) => &launch.name.job,
            Self::Skipped(skip) => &skip.job,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublishStatus {
    Pending,
    Stored {
        sequence: u64,
        at: Timestamp,
    },
    /// The stream lost data before the publish was confirmed. The outcome is unknown, and the launch is not republished.
    Unconfirmed,
}

keywords! {
    #[derive(Encode, Decode)]
    pub enum RunState {
        #[n(0)]
        Queued,
        #[n(1)]
        Running,
        #[n(2)]
        Succeeded,
        #[n(3)]
        Failed,
        #[n(4)]
        Cancelled,
        #[n(5)]
        Unknown,
    }
}

keywords! {
    #[derive(Encode, Decode)]
    pub enum TaskState {
        /// Waiting for the dependencies in `needs` or `after`.
        #[n(0)]
        Waiting,
        #[n(1)]
        Queued,
        #[n(2)]
        Running,
        #[n(3)]
        Succeeded,
        #[n(4)]
        Failed,
        /// A condition of the task was not met, or its command exited with one of its `skip_exit_codes`.
        #[n(5)]
        Skipped,
        #[n(6)]
        UpstreamFailed,
        #[n(7)]
        Cancelled,
        #[n(8)]
        Unknown,
    }
}

keywords! {
    pub enum AttemptState {
        Queued,
        Running,
        Succeeded,
        Failed,
        /// A sensor requested another poll.
        NotReady,
        /// The command exited with one of its `skip_exit_codes`.
        Skipped,
        Cancelled,
        Unknown,
    }
}

keywords! {
    /// The reason that an attempt is waiting, or the reason for its longest wait.
    #[derive(Encode, Decode)]
    pub enum WaitReason as "Wait" {
        #[n(0)]
        Upstream,
        /// Waiting for another run of the same job.
        #[n(1)]
        Overlap,
        #[n(2)]
        MaxParallel,
        #[n(3)]
        Backoff,
        #[n(4)]
        RetryBudget,
        #[n(5)]
        Poll,
        /// Waiting for free slots in the pool.
        #[n(6)]
        Pool,
        #[n(7)]
        Rate,
        #[n(8)]
        Breaker,
        #[n(9)]
        PoolPaused,
        /// Waiting for a free slot on a worker with matching labels.
        #[n(10)]
        Worker,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunRow {
    pub launch: LaunchName,
    /// Starts at 1 and increments with each rerun.
    pub try_number: u32,
    pub state: RunState,
    pub interval_start: Timestamp,
    pub date: jiff::civil::Date,
    /// Includes the defaults that the run used, except in a row of version 0.1.0.
    pub params: RunParameters,
    pub message: Option<Arc<str>>,
    pub queued_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub reason: Option<Reason>,
}

impl RunRow {
    pub fn format_params(&self) -> Option<String> {
        format_params(&self.params)
    }
}

/// Returns `params` as a JSON object, or `None` if it is empty.
pub fn format_params(params: &RunParameters) -> Option<String> {
    serde_json::to_string(Some(params).filter(|params| !params.is_empty())?).ok()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskRow {
    pub launch: LaunchName,
    pub try_number: u32,
    pub task: TaskName,
    pub position: u32,
    /// The earliest `try_number` whose item results are still valid.
    pub first_try: u32,
    /// The earliest generation of this try whose attempts still apply.
    pub first_generation: u32,
    pub marked_by: Option<Arc<str>>,
    pub needs: Vec<TaskName>,
    pub state: TaskState,
    pub pool: Option<PoolName>,
    /// The item count. `None` without `for_each`, and until the items are resolved.
    pub items: Option<u32>,
    pub items_succeeded: Option<u32>,
    pub items_failed: Option<u32>,
    pub items_skipped: Option<u32>,
    /// Whether the run treats the state `Failed` as `Succeeded`.
    pub allow_failure: bool,
    pub expected: Option<Duration>,
    pub ready_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub reason: Option<String>,
}

impl TaskRow {
    /// The `first_try` of a result that a backfill of other tasks has retained from an earlier launch.
    pub const OTHER_LAUNCH: u32 = 0;
    /// Separates the names in the text form of `needs`.
    pub const NEEDS_SEPARATOR: &str = ", ";

    /// Returns `None` if the task has no dependencies.
    pub fn format_dependencies(&self) -> Option<String> {
        let names: Vec<_> = self.needs.iter().map(TaskName::as_str).collect();
        (!names.is_empty()).then(|| names.join(Self::NEEDS_SEPARATOR))
    }

    pub fn get_expected_seconds(&self) -> Option<f64> {
        Some(self.expected?.as_secs_f64())
    }

    /// Returns whether this try retained the result in `earlier_row`, a row of the same task in an earlier try.
    ///
    /// A task can also fail or be cancelled before it starts, but only a retained result has the `reason` of `earlier_row`.
    pub fn retains_result(&self, earlier_row: &Self) -> bool {
        let copies_reason = matches!(self.state, TaskState::Failed | TaskState::Cancelled)
            && earlier_row.reason.is_some();
        self.started_at.is_none()
            && self.first_try < self.try_number
            && self.state == earlier_row.state
            && (!copies_reason || self.reason == earlier_row.reason)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttemptRow {
    pub launch: LaunchName,
    pub try_number: u32,
    pub task: TaskName,
    /// The item's index and value.
    pub item: Option<(u32, String)>,
    pub attempt: u32,
    /// The number of reruns and marks that had changed the task within this try when the item started.
    pub generation: u32,
    /// Set if the row records an operator's mark of an item, instead of an execution.
    pub marked_by: Option<Arc<str>>,
    /// True if the attempt follows a confirmed failure.
    pub is_retry: bool,
    /// True if the attempt succeeded, or if `check_done` or an operator confirmed its success.
    pub is_work_done: bool,
    pub pool: Option<PoolName>,
    pub slots: u32,
    pub pool_slots: Option<u32>,
    pub worker: Option<Arc<str>>,
    pub state: AttemptState,
    /// The time at which a retry budget deferred the attempt.
    pub deferred_at: Option<Timestamp>,
    pub ready_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub wait_reason: WaitReason,
    pub exit_code: Option<i32>,
    pub usage: Option<ResourceUsage>,
    pub reason: Option<String>,
    pub output: Option<TaskOutput>,
    /// The last lines of a failed attempt's log.
    pub output_tail: Option<String>,
    /// The number of bytes that the attempt wrote to its log. `None` if no worker has reported it.
    pub log_bytes: Option<u64>,
    /// The role that reading the log requires. `None` if version 0.1.0 recorded the attempt.
    pub log_role: Option<crate::Role>,
}

impl AttemptRow {
    /// Returns the item's name, unless it equals the item.
    pub fn get_item_name(&self) -> Option<String> {
        let (_, item) = self.item.as_ref()?;
        Some(crate::format_item_name(item)).filter(|name| name != item).map(Into::into)
    }

    pub fn get_cpu_seconds(&self) -> Option<f64> {
        Some(self.usage?.cpu.as_secs_f64())
    }
}

#[derive(Clone, Debug)]
pub struct PoolRow {
    pub pool: PoolName,
    pub spec: PoolSpec,
    pub state: crate::PoolState,
    pub slots_in_use: u32,
    pub waiting_count: u64,
    /// The number of retries waiting for the retry budget. `remaining_retries` is the number that it currently allows.
    pub deferred_count: u64,
    pub remaining_retries: Option<u32>,
    pub pause: Option<crate::PauseRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditRow {
    pub at: Timestamp,
    pub actor: Arc<str>,
    pub action: String,
    pub target: String,
    pub detail: Option<String>,
    /// The team that owns `target`, or `None` for a cluster-level change.
    pub team: Option<Team>,
}

/// Provides the rows that may still change, from an immutable copy of the replicated state.
/// If `job` is `Some`, only that job's rows are built.
pub trait OpenRowSource: Send + Sync {
    fn iter_jobs<'a>(&'a self, job: Option<&'a JobName>) -> Box<dyn Iterator<Item = JobRow> + 'a>;
    fn iter_launches(&self) -> Box<dyn Iterator<Item = LaunchRow> + '_>;
    fn iter_runs<'a>(&'a self, job: Option<&'a JobName>) -> Box<dyn Iterator<Item = RunRow> + 'a>;
    fn iter_tasks<'a>(&'a self, job: Option<&'a JobName>)
    -> Box<dyn Iterator<Item = TaskRow> + 'a>;
    fn iter_attempts<'a>(
        &'a self,
        job: Option<&'a JobName>,
    ) -> Box<dyn Iterator<Item = AttemptRow> + 'a>;
    fn iter_pools(&self) -> Box<dyn Iterator<Item = PoolRow> + '_>;

    fn iter_job_tasks<'a>(
        &'a self,
        _job: Option<&'a JobName>,
    ) -> Box<dyn Iterator<Item = JobTaskRow> + 'a> {
        Box::new(std::iter::empty())
    }

    fn iter_job_dependencies<'a>(
        &'a self,
        _job: Option<&'a JobName>,
    ) -> Box<dyn Iterator<Item = JobDependencyRow> + 'a> {
        Box::new(std::iter::empty())
    }

    fn iter_failures<'a>(
        &'a self,
        _job: Option<&'a JobName>,
    ) -> Box<dyn Iterator<Item = crate::FailureRow> + 'a> {
        Box::new(std::iter::empty())
    }

    fn iter_mutes(&self) -> Box<dyn Iterator<Item = crate::Mute> + '_> {
        Box::new(std::iter::empty())
    }

    fn iter_backfills(&self) -> Box<dyn Iterator<Item = BackfillRow> + '_> {
        Box::new(std::iter::empty())
    }

    /// Lists the launches that the stream lost after their rows were finalized.
    fn list_lost_launches(&self) -> &[LostLaunchRange] {
        &[]
    }
}
