//! The explanation of a run's state, which `stagger why` prints.

use stagger_model::work::AttemptKey;
use stagger_model::{
    AwaitedRunStatus, BlockReason, JobName, LaunchName, Reason, Remedy, Timestamp, WaitReason,
};

use crate::runs::OpenRun;

/// `R` is `String` after the reason has been rendered for display.
#[derive(Debug)]
pub struct RunExplanation<R = Reason> {
    /// The wait reason, or `None` if the run is running or its outcome is unknown.
    pub wait: Option<WaitReason>,
    pub reason: R,
    pub remedy: Option<Remedy>,
    pub upstream: Option<AwaitedTimes>,
}

/// The scheduled times of `job` that a run waits for. The remedy may depend on history and on the job's schedule.
#[derive(Debug)]
pub struct AwaitedTimes {
    pub job: JobName,
    /// A time in the interval of the first run that has not succeeded.
    pub first: Timestamp,
    pub last: Timestamp,
    pub status: AwaitedRunStatus,
    /// The run that covers `first`, if it is open.
    pub open_run: Option<LaunchName>,
}

pub(super) fn create_wait_explanation(
    wait: WaitReason,
    reason: BlockReason,
    remedy: impl Into<Remedy>,
) -> RunExplanation {
    RunExplanation {
        wait: Some(wait),
        reason: reason.into(),
        remedy: Some(remedy.into()),
        upstream: None,
    }
}

pub(super) fn create_status_explanation(reason: Reason) -> RunExplanation {
    RunExplanation { wait: None, reason, remedy: None, upstream: None }
}

/// Explains an unknown outcome. The remedy resolves only the attempt `key`, or the whole run if `key` is `None`.
pub(super) fn explain_unknown_outcome(
    run: &OpenRun,
    key: Option<AttemptKey>,
    reason: Reason,
) -> RunExplanation {
    let remedy = Remedy::ResolveRun {
        launch: run.launch.clone(),
        task: key.map(|key| run.get_task(key.task).name.clone()),
        needs_item: key.is_some_and(|key| run.get_item_name(key).is_some()),
    };
    RunExplanation { remedy: Some(remedy), ..create_status_explanation(reason) }
}
