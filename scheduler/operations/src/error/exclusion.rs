//! The reasons that a rerun or a mark excludes a run.

use stagger_model::{Diagnosis, JobName, LaunchName, Remedy, RunState, TaskName, Team};

use super::{OperationError, diagnose_incomplete_run};
use crate::history_gap::IncompleteHistoryError;
use crate::limits::MAX_RERUN_ITEMS;

/// The reason that a rerun does not reopen a selected run. The selected runs without an exclusion are still reopened.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{}", self.diagnose_exclusion())]
pub enum RerunExclusion {
    OpenRun {
        launch: LaunchName,
        state: RunState,
    },
    RemovedJob(JobName),
    TaskNotFound {
        job: JobName,
        task: TaskName,
    },
    UnmetDependency {
        launch: LaunchName,
        task: TaskName,
        dependency: TaskName,
    },
    UnmetCondition {
        launch: LaunchName,
        task: TaskName,
        cause: String,
    },
    NoFailedTask(LaunchName),
    NoFailedNamedTask(LaunchName),
    OpenRunWithoutFailure(LaunchName),
    /// The rerun needs a result of `task`, which may have been in the resource of `teardown`.
    DestroyedResult {
        launch: LaunchName,
        teardown: TaskName,
        task: TaskName,
    },
    TeardownInProgress {
        launch: LaunchName,
        task: TaskName,
    },
    /// The rerun retains succeeded tasks of a `same_worker` run, whose files no longer exist.
    MissingRunDirectory(LaunchName),
    UnmatchedLaunch(LaunchName),
    ExpiredHistory {
        launch: LaunchName,
        gap: IncompleteHistoryError,
    },
    ActiveTime(LaunchName),
    OtherTeam(Team),
    UndeclaredParam {
        launch: LaunchName,
        name: String,
    },
    InvalidParam {
        launch: LaunchName,
        name: String,
        cause: String,
    },
    UnknownParam {
        job: JobName,
        name: String,
    },
    ParamsOfOpenRun(LaunchName),
    StoppingRun(LaunchName),
    TaskInProgress {
        launch: LaunchName,
        task: TaskName,
    },
    TooManyItems {
        launch: LaunchName,
        task: TaskName,
    },
    ItemsUnavailable {
        launch: LaunchName,
        task: TaskName,
        cause: String,
    },
    ItemNotFound {
        launch: LaunchName,
        task: TaskName,
        item: String,
    },
    OutdatedTask {
        launch: LaunchName,
        task: TaskName,
    },
    OutdatedGraph(LaunchName),
    // Only a mark has the remaining exclusions.
    UnchangedState {
        launch: LaunchName,
        label: String,
        state: stagger_model::MarkState,
    },
    SupersededMark {
        launch: LaunchName,
        successor: LaunchName,
    },
    MissingItemSource {
        producer: TaskName,
        consumer: TaskName,
    },
}

impl From<RerunExclusion> for OperationError {
    fn from(exclusion: RerunExclusion) -> Self {
        Self::AllRunsExcluded([exclusion].into())
    }
}

impl RerunExclusion {
    pub fn diagnose_exclusion(&self) -> Diagnosis {
        let (cause, remedy) = match self {
            Self::OpenRun { launch, state } => (
                format!("cannot rerun {launch} in state {state}"),
                match state {
                    RunState::Unknown => Remedy::UseResolve,
                    _ => Remedy::WaitOrCancel { job: None },
                },
            ),
            Self::RemovedJob(job) => {
                (format!("job {job} has been removed, or no longer has tasks"), Remedy::DefineJob)
            }
            Self::TaskNotFound { job, task } => {
                (format!("job {job} has no task `{task}`"), Remedy::SelectDefinedTask)
            }
            Self::UnmetDependency { launch, task, dependency } => (
                format!("task {task} depends on {dependency}, which has not succeeded in {launch}"),
                Remedy::RerunWholeRun,
            ),
            Self::UnmetCondition { launch, task, cause } => (
                format!("task {task} would not run in {launch}, because {cause}"),
                "select another task, or add the tasks that decide whether it runs".into(),
            ),
            Self::NoFailedTask(launch) => {
                (format!("{launch} has no failed task"), Remedy::RerunAllTasks)
            }
            Self::MissingRunDirectory(launch) => (
                format!(
                    "the run directory of {launch}, with the files of its succeeded tasks, no longer exists"
                ),
                "rerun all of its tasks".into(),
            ),
            Self::OpenRunWithoutFailure(launch) => (
                format!("no task of {launch} has failed, and the run is still open"),
                "wait for the run to finish, or select a finished task".into(),
            ),
            Self::DestroyedResult { launch, teardown, task } => (
                format!(
                    "the rerun of {launch} needs the results of task {task}, which teardown {teardown} may have destroyed"
                ),
                format!(
                    "rerun task {task} and its descendants, or the failed task and its descendants if those results still exist"
                ).into(),
            ),
            Self::TeardownInProgress { launch, task } => (
                format!("teardown {task} of {launch} is in progress"),
                "wait for the teardown to finish".into(),
            ),
            Self::NoFailedNamedTask(launch) => {
                (format!("no selected task of {launch} has failed"), Remedy::IncludeSucceededTasks)
            }
            Self::UnmatchedLaunch(launch) => (
                format!("{launch} does not match the filters, or a backfill has replaced it"),
                Remedy::ListRuns,
            ),
            Self::ExpiredHistory { launch, gap } => return diagnose_incomplete_run(launch, gap),
            Self::ActiveTime(launch) => (
                format!(
                    "the scheduled time of {launch} is pending in a backfill or has an open run"
                ),
                Remedy::WaitForActiveTime,
            ),
            Self::OtherTeam(team) => {
                (format!("team {team} has downstream jobs"), Remedy::UseOwnerToken)
            }
            Self::InvalidParam { launch, name, cause } => (
                format!("cannot rerun {launch}: {cause}"),
                Remedy::SetParameter { name: name.clone() },
            ),
            Self::UnknownParam { job, name } => (
                format!("job {job} has no parameter `{name:.64}`"),
                "declare the parameter under `params`".into(),
            ),
            Self::ParamsOfOpenRun(launch) => (
                format!("cannot change the parameters of {launch}, which is open"),
                Remedy::WaitOrCancel { job: None },
            ),
            Self::StoppingRun(launch) => {
                (format!("{launch} is stopping"), "wait for the run to finish".into())
            }
            Self::TaskInProgress { launch, task } => (
                format!(
                    "the rerun includes or reads task {task} of {launch}, which is in progress"
                ),
                Remedy::WaitOrMark { launch: launch.clone(), task: task.clone() },
            ),
            Self::TooManyItems { launch, task } => (
                format!(
                    "task {task} of {launch} is in progress, and has more than {MAX_RERUN_ITEMS} failed items"
                ),
                Remedy::WaitOrMark { launch: launch.clone(), task: task.clone() },
            ),
            Self::ItemsUnavailable { launch, task, cause } => (
                format!("cannot read the items in the output of task {task} of {launch} ({cause})"),
                format!("rerun task {task} and its descendants").into(),
            ),
            Self::ItemNotFound { launch, task, item } => (
                format!(
                    "task {task} of {launch} has not started an item {}",
                    stagger_model::text::quote_value(item)
                ),
                "check the item's name, or select the whole task".into(),
            ),
            Self::OutdatedTask { launch, task } => (
                format!(
                    "the current definition of task {task}, which was removed, or is in progress in {launch} with other scheduling settings"
                ),
                "to use it, rerun the task after it has finished".into(),
            ),
            Self::OutdatedGraph(launch) => (
                format!(
                    "the changes to the graph of job {}, because {launch} is open and takes only commands and their settings",
                    launch.job
                ),
                "to use them, rerun after the run has finished".into(),
            ),
            Self::UnchangedState { launch, label, state } => (
                format!("the state of {label} in {launch} is already {state}"),
                Remedy::ShowRun { launch: launch.clone() },
            ),
            Self::SupersededMark { launch, successor } => (
                format!("the scheduled time of {launch} has since succeeded as {successor}"),
                "mark that run instead".into(),
            ),
            Self::MissingItemSource { producer, consumer } => (
                format!(
                    "task {consumer} reads its `for_each` items from task {producer}, which has no output"
                ),
                format!("rerun {producer}, mark it as skipped, or mark {consumer} first").into(),
            ),
            Self::UndeclaredParam { launch, name } => (
                format!("the parameter `{name}` of {launch}, which the job no longer declares"),
                Remedy::LaunchWithParameter,
            ),
        };
        Diagnosis::new(cause, remedy)
    }
}
