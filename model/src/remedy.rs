//! Typed remedies. The CLI's sentence and command are derived from a [`Remedy`], and so is the control that the web UI names.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::format::MIN_VERSION;
use crate::{JobName, LaunchName, PoolName, TaskName, Timestamp};

/// The cause of an error, which names no command or flag, and its remedy. It is displayed as the CLI's message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    pub cause: String,
    pub remedy: Option<Remedy>,
}

impl Diagnosis {
    pub fn new(cause: impl Into<String>, remedy: Remedy) -> Self {
        Self { cause: cause.into(), remedy: Some(remedy) }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cause, remedy } = self;
        match remedy {
            None => f.write_str(cause),
            // A second colon in one sentence would be ambiguous.
            Some(remedy) if cause.contains(": ") => write!(f, "{cause}; {remedy}"),
            Some(remedy) => write!(f, "{cause}: {remedy}"),
        }
    }
}

/// What a user can do about a wait or an error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::VariantNames)]
#[serde(tag = "code", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Remedy {
    /// A sentence that names no command or flag, so that it suits every client.
    Advice {
        #[serde(skip)]
        text: String,
    },

    // Commands that change the cluster.
    TriggerJob {
        job: JobName,
    },
    ResumeJob {
        job: JobName,
    },
    ResumeBackfill {
        job: JobName,
        number: u64,
    },
    ResumePool {
        pool: PoolName,
    },
    CloseBreaker {
        pool: PoolName,
    },
    BackfillTimes {
        job: JobName,
        from: Timestamp,
        to: Timestamp,
    },
    /// `task` is set if the failure of that task may be one that a plain rerun retains.
    RerunFailed {
        launch: LaunchName,
        task: Option<TaskName>,
    },
    RerunUpstream {
        launch: LaunchName,
    },
    MarkSucceeded {
        launch: LaunchName,
    },
    ResolveRun {
        launch: LaunchName,
        task: Option<TaskName>,
        needs_item: bool,
    },
    CancelRun {
        job: JobName,
    },
    ForceCancel {
        launch: LaunchName,
    },
    WaitOrCancel {
        job: Option<JobName>,
    },
    WaitOrMark {
        launch: LaunchName,
        task: TaskName,
    },
    WaitForDownstream {
        launch: LaunchName,
    },
    StartWorker {
        arguments: Vec<String>,
        format_version: u8,
    },
    StartWorkerOrResolve {
        arguments: Vec<String>,
        launch: LaunchName,
    },
    ConfirmClockStep,
    ConfirmClockJump,

    // Commands that only read.
    ShowStatus,
    ShowRun {
        launch: LaunchName,
    },
    ShowJobRuns {
        job: JobName,
    },
    WaitForBackfill {
        job: JobName,
        number: u64,
    },
    WaitForLaunch {
        job: JobName,
        time: Timestamp,
    },
    ListJobs,
    ListPools,
    ListRuns,
    ListRunsOrBackfill,
    ListRunsOrBackfillMissing,

    // Other operations, whose arguments are the user's choice.
    WaitCancelOrResolve,
    WaitForActiveTime,
    UseResolve,
    UseTrigger,
    LaunchAllTasks,
    LaunchWithParameter,
    DefineJob,
    UseOwnerToken,

    // Changes to the rejected request.
    ResolveWholeRun,
    ResolveItemSource {
        task: TaskName,
    },
    SelectByTime,
    WidenRange,
    NarrowRange,
    BackfillOnlyMissing,
    AllowIncompleteHistory,
    RepeatDryRun,
    RepeatPreview,
    NarrowSelection,
    SelectFewerRuns,
    SelectLaterRuns,
    SelectDefinedTask,
    RerunWholeRun,
    RerunSuperseded {
        launch: LaunchName,
    },
    RerunAllTasks,
    IncludeSucceededTasks,
    SetParameter {
        name: String,
    },
}

impl Remedy {
    /// Returns the command to run, quoted for a POSIX shell, or `None` if the remedy does not determine one. The command of
    /// [`Self::ResolveRun`] lacks the verdict and the item, which the operator chooses.
    pub fn format_command(&self) -> Option<String> {
        use Remedy::*;
        let arguments: &[&dyn fmt::Display] = match self {
            TriggerJob { job } => &[&"trigger", job],
            ResumeJob { job } | ResumeBackfill { job, .. } => &[&"resume", job],
            ResumePool { pool } | CloseBreaker { pool } => &[&"resume", &"--pool", pool],
            BackfillTimes { job, from, to } => {
                &[&"backfill", job, &"--from", from, &"--to", to, &"--missing"]
            }
            RerunUpstream { launch } | RerunFailed { launch, task: None } => &[&"rerun", launch],
            RerunFailed { launch, task: Some(task) } => {
                &[&"rerun", launch, &"--task", task, &"--skip-succeeded", &"--descendants"]
            }
            MarkSucceeded { launch } => &[&"rerun", launch, &"--mark-succeeded"],
            ResolveRun { launch, task: None, .. } => &[&"resolve", launch],
            ResolveRun { launch, task: Some(task), needs_item: false } => {
                &[&"resolve", launch, task]
            }
            ResolveRun { launch, task: Some(task), needs_item: true } => {
                &[&"resolve", launch, task, &"--item", &"ITEM"]
            }
            CancelRun { job } | WaitOrCancel { job: Some(job) } => &[&"cancel", job],
            ForceCancel { launch } => &[&"cancel", launch, &"--force"],
            WaitOrMark { launch, task } => &[&"mark", launch, &"--task", task, &"--failed"],
            WaitForDownstream { launch } => &[&"cancel", launch],
            StartWorker { arguments, .. } | StartWorkerOrResolve { arguments, .. } => {
                let arguments = arguments.iter().map(String::as_str);
                return Some(join_arguments(["worker"].into_iter().chain(arguments)));
            }
            ConfirmClockStep | ConfirmClockJump => &[&"cluster", &"confirm-clock"],
            ShowStatus => &[&"status"],
            ShowRun { launch } => &[&"show", launch],
            ShowJobRuns { job } => &[&"runs", job],
            WaitForBackfill { job, .. } | WaitForLaunch { job, .. } => &[&"why", job],
            ListJobs => &[&"jobs"],
            ListPools => &[&"pools"],
            ListRuns | ListRunsOrBackfill | ListRunsOrBackfillMissing => &[&"runs"],
            _ => return None,
        };
        Some(join_arguments(arguments))
    }
}

fn join_arguments(arguments: impl IntoIterator<Item: fmt::Display>) -> String {
    let arguments = arguments.into_iter().map(|argument| quote_argument(&argument.to_string()));
    format!("stagger {}", Vec::from_iter(arguments).join(" "))
}

/// Leaves `=` unquoted, as in `gpu=a100`. It is special to a shell only before the name of the program.
fn quote_argument(argument: &str) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let parts = argument.split('=').map(|part| quoter.quote(part).unwrap_or(part.into()));
    Vec::from_iter(parts).join("=")
}

/// The CLI's sentence, without a capital letter or a full stop.
impl fmt::Display for Remedy {
    #[rustfmt::skip]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Remedy::*;
        let command = self.format_command().unwrap_or_default();
        match self {
            Advice { text } => f.write_str(text),

            TriggerJob { .. } => write!(f, "launch it now with `{command}`"),
            ResumeJob { .. } => write!(f, "resume it with `{command}`"),
            ResumeBackfill { number, .. } => write!(f, "the time is pending in backfill {number}, which is paused: use `{command}`"),
            ResumePool { .. } => write!(f, "resume the pool with `{command}`"),
            CloseBreaker { .. } => write!(f, "the breaker resets when a probe succeeds, or when the pool's team runs `{command}`"),
            BackfillTimes { .. } => write!(f, "for past scheduled times, run `{command}`"),
            RerunFailed { .. } => write!(f, "fix the cause, then rerun with `{command}`"),
            RerunUpstream { .. } => write!(f, "rerun the failed upstream run with `{command}`"),
            MarkSucceeded { launch } => write!(f, "{launch} succeeded, but is no longer tracked, as after a removal of its job: use `{command}`"),
            ResolveRun { .. } => write!(f, "determine the outcome, then run `{command}` with --succeeded, --failed or --rerun"),
            CancelRun { .. } => write!(f, "cancel the run with `{command}`"),
            ForceCancel { .. } => write!(f, "to stop the teardown too, run `{command}`"),
            WaitOrCancel { job: Some(_) } => write!(f, "wait for the run to finish, or use `{command}`"),
            WaitOrCancel { job: None } => write!(f, "wait for the run to finish, or use `stagger cancel`"),
            WaitOrMark { .. } => write!(f, "wait for the task to finish, or stop it with `{command}`"),
            WaitForDownstream { .. } => write!(f, "wait for that run to finish or use `{command}`, then rerun"),
            StartWorker { format_version: ..=MIN_VERSION, .. } => write!(f, "start a worker with `{command}`"),
            StartWorker { format_version, .. } => write!(f, "start a worker with `{command}`, from a release that supports format version {format_version}"),
            StartWorkerOrResolve { launch, .. } => write!(f, "start a worker with `{command}` or, if the executor's backend no longer exists, use `stagger resolve {launch}`"),
            ConfirmClockStep => write!(f, "correct the clock, or run `{command}` if it is correct"),
            ConfirmClockJump => write!(f, "correct the clock, or run `{command}`"),

            ShowStatus | ShowRun { .. } | ShowJobRuns { .. } => write!(f, "see `{command}`"),
            WaitForBackfill { number, .. } => write!(f, "the time is pending in backfill {number}: see `{command}`"),
            WaitForLaunch { job, time } => write!(f, "wait for {job}@{time}, and see `{command}`"),
            ListJobs => write!(f, "list jobs with `{command}`"),
            ListPools => write!(f, "list pools with `{command}`"),
            ListRuns => write!(f, "list runs with `{command}`"),
            ListRunsOrBackfill => write!(f, "list runs with `{command}`, or use `stagger backfill`"),
            ListRunsOrBackfillMissing => write!(f, "list runs with `{command}`, or use `stagger backfill` for a scheduled time that has no run"),

            WaitCancelOrResolve => write!(f, "wait for the run to finish, or use `stagger cancel` or `stagger resolve`"),
            WaitForActiveTime => write!(f, "wait for the backfill or run to finish, or use `stagger cancel`"),
            UseResolve => write!(f, "use `stagger resolve`"),
            UseTrigger => write!(f, "use `stagger trigger`"),
            LaunchAllTasks => write!(f, "to run all tasks again, use `stagger backfill` or `stagger trigger`"),
            LaunchWithParameter => write!(f, "to set another parameter, use `stagger trigger` or `stagger backfill`"),
            DefineJob => write!(f, "define the job with tasks, and run `stagger apply`"),
            UseOwnerToken => write!(f, "rerun them with that team's token"),

            ResolveWholeRun => write!(f, "resolve the whole run, without --task"),
            ResolveItemSource { task } => write!(f, "resolve {task} with --rerun or --failed"),
            SelectByTime => write!(f, "to select by scheduled time, add a time of day, as in 2027-01-31T00:00"),
            WidenRange => write!(f, "widen --from and --to"),
            NarrowRange => write!(f, "narrow --from and --to"),
            BackfillOnlyMissing => write!(f, "pass --missing, or use `stagger rerun --all`"),
            AllowIncompleteHistory => write!(f, "narrow --from and --to, or pass --allow-incomplete-history to launch runs whose previous outcome is unknown"),
            RepeatDryRun => write!(f, "repeat the dry run, and pass its `digest` as `expected_digest`"),
            RepeatPreview => write!(f, "request a new preview, and pass its `digest` as `expected_digest`"),
            NarrowSelection => write!(f, "narrow --since or --date"),
            SelectFewerRuns => write!(f, "select fewer runs with --since or --date"),
            SelectLaterRuns => write!(f, "specify a later launch, or narrow --since or --date"),
            SelectDefinedTask => write!(f, "set --task to a task that the job defines"),
            RerunWholeRun => write!(f, "rerun without --task"),
            RerunSuperseded { launch } => write!(f, "pass --all or --task to rerun {launch}"),
            RerunAllTasks => write!(f, "pass --all, or --task"),
            SetParameter { name } => write!(f, "pass --param {name}=VALUE"),
            IncludeSucceededTasks => write!(f, "omit --skip-succeeded"),
        }
    }
}

impl From<String> for Remedy {
    fn from(text: String) -> Self {
        Self::Advice { text }
    }
}

impl From<&str> for Remedy {
    fn from(text: &str) -> Self {
        Self::Advice { text: text.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_worker_command(label: &str) -> String {
        let arguments = vec!["--label".into(), label.into()];
        Remedy::StartWorker { arguments, format_version: MIN_VERSION }.format_command().unwrap()
    }

    #[test]
    fn quotes_only_arguments_that_shell_would_interpret() {
        assert_eq!(format_worker_command("gpu=a100"), "stagger worker --label gpu=a100");
        assert_eq!(format_worker_command("os=a $b"), "stagger worker --label os='a $b'");
        let launch = "a.b@2027-01-01T00:00:00Z.b2".parse().unwrap();
        let command = Remedy::RerunUpstream { launch }.format_command().unwrap();
        assert_eq!(command, "stagger rerun a.b@2027-01-01T00:00:00Z.b2");
    }

    #[test]
    fn command_splits_into_original_arguments() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = Vec::from_iter("a= '\"\\$`#*;\né".chars());
        for _ in 0..1000 {
            let length = random.usize(..8);
            let label: String = (0..length).map(|_| random.choice(&alphabet).unwrap()).collect();
            let words = shlex::split(&format_worker_command(&label)).unwrap();
            assert_eq!(words, ["stagger", "worker", "--label", &label]);
        }
    }
}
