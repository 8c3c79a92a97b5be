//! Plans the next action for a claimed Job, as a pure function of the observed Kubernetes state.

use stagger_model::executor::ResourceId;
use stagger_model::work::{ExitStatus, StopReason};

use super::control_state::{HaltReason, JobControlState};
use super::observed::{JobTermination, ObservedJob, ObservedPod, PendingReason, PodTermination};
use super::watch_cache::JobSnapshot;

/// The exit code for SIGKILL. The kubelet also reports this code for a container whose status is unknown.
const SIGKILL_EXIT_CODE: i32 = 137;

#[derive(Debug, PartialEq)]
pub(super) enum JobAction<'a> {
    Wait(Option<PendingReason>),
    UpdateControlState(&'a ObservedJob, JobControlState),
    UngatePod(&'a ObservedPod),
    DeletePod(&'a ObservedPod),
    Finish(JobOutcome),
}

#[derive(Debug, PartialEq)]
pub(super) struct JobOutcome {
    pub termination: PodTermination,
    pub stop_reason: Option<StopReason>,
    /// Whether the outcome was inferred after the Job or pod was deleted, in which case the termination message is lost.
    pub is_inferred: bool,
}

impl JobOutcome {
    pub fn from_exit_status(exit: ExitStatus) -> Self {
        Self {
            termination: PodTermination::from_exit_status(exit),
            stop_reason: None,
            is_inferred: false,
        }
    }

    /// Builds the outcome of a Job whose pod never ran.
    pub fn from_unstarted_job(halt: Option<&HaltReason>, stop_reason: Option<StopReason>) -> Self {
        let reason = if let Some(HaltReason::StartError(message)) = halt {
            message
        } else {
            "the pod was deleted before it started"
        };
        Self { stop_reason, ..Self::from_exit_status(ExitStatus::StartFailed(reason.into())) }
    }

    fn from_inferred_exit(exit: ExitStatus) -> Self {
        Self { is_inferred: true, ..Self::from_exit_status(exit) }
    }
}

/// Returns the next action for the Job `claimed_uid`. `halt` is set if the worker requests that the Job be stopped.
pub(super) fn plan_next_action<'a>(
    claimed_uid: &ResourceId,
    snapshot: &'a JobSnapshot,
    halt: Option<HaltReason>,
) -> JobAction<'a> {
    let list_owned_pods = || snapshot.iter_pods().filter(|pod| pod.owner == *claimed_uid);
    let Some(job) = snapshot.job.state.as_ref().filter(|job| job.uid == *claimed_uid) else {
        return plan_action_for_deleted_job(list_owned_pods().collect());
    };
    let control_state = &job.control_state;
    let halt_action = halt.map(|halt| {
        JobAction::UpdateControlState(
            job,
            JobControlState { halt: Some(halt), ..control_state.clone() },
        )
    });

    let Some(admitted_uid) = &control_state.pod else {
        let candidate = list_owned_pods().find(|pod| !pod.is_deleting);
        return match (halt_action, candidate) {
            (_, None) if job.termination.is_some() => finish_unstarted_job(job),
            _ if control_state.halt.is_some() => finish_unstarted_job(job),
            (Some(halt_action), _) => halt_action,
            _ if !control_state.released => JobAction::UpdateControlState(
                job,
                JobControlState { released: true, ..JobControlState::default() },
            ),
            (_, Some(pod)) => JobAction::UpdateControlState(
                job,
                JobControlState { pod: Some(pod.uid.clone()), ..control_state.clone() },
            ),
            (_, None) => JobAction::Wait(snapshot.pod_creation_error.clone()),
        };
    };

    let is_stopped = control_state.halt.is_some() || get_stop_reason(job).is_some();
    // The Job controller deletes a pod first, and records the reason in the Job's status afterwards.
    let is_job_status_final = job.termination.is_some()
        || job.is_suspended
        || list_owned_pods().any(|pod| pod.uid != *admitted_uid);
    match list_owned_pods().find(|pod| pod.uid == *admitted_uid) {
        None if is_job_status_final => JobAction::Finish(infer_outcome_from_job(job)),
        None => JobAction::Wait(None),
        Some(pod) if pod.is_terminated() => match &pod.termination {
            Some(termination)
                if !pod.is_deleting || matches!(termination.exit, ExitStatus::Lost(_)) =>
            {
                JobAction::Finish(JobOutcome {
                    termination: termination.clone(),
                    stop_reason: None,
                    is_inferred: false,
                })
            }
            _ if control_state.halt.is_none() && job.has_deadline && !is_job_status_final => {
                JobAction::Wait(None)
            }
            Some(termination) if pod.log_container.is_some() || !is_stopped => {
                JobAction::Finish(build_interrupted_outcome(job, termination))
            }
            _ => finish_unstarted_job(job),
        },
        Some(pod) if control_state.halt.is_some() => plan_pod_deletion(pod),
        Some(_) if let Some(halt_action) = halt_action => halt_action,
        Some(pod) if pod.is_gated => JobAction::UngatePod(pod),
        Some(pod) => JobAction::Wait(
            pod.pending_reason.clone().or(snapshot
                .pod_setup_error
                .state
                .clone()
                .filter(|_| !pod.has_sandbox)),
        ),
    }
}

fn plan_pod_deletion(pod: &ObservedPod) -> JobAction<'_> {
    if pod.is_deleting { JobAction::Wait(None) } else { JobAction::DeletePod(pod) }
}

/// All `pods` must terminate before the task can run again, including a gated pod that a stale worker could still ungate.
fn plan_action_for_deleted_job(pods: Vec<&ObservedPod>) -> JobAction<'_> {
    if let Some(pod) = pods.iter().find(|pod| !pod.is_terminated()) {
        return plan_pod_deletion(pod);
    }
    JobAction::Finish(
        match pods.iter().find_map(|pod| pod.termination.clone().filter(|_| !pod.is_deleting)) {
            Some(termination) => JobOutcome { termination, stop_reason: None, is_inferred: false },
            None => JobOutcome::from_inferred_exit(ExitStatus::Lost(
                "the Job was deleted before its result was recorded".into(),
            )),
        },
    )
}

fn get_stop_reason(job: &ObservedJob) -> Option<StopReason> {
    match (&job.control_state.halt, &job.termination) {
        (Some(halt), _) => halt.to_stop_reason(),
        (None, Some(JobTermination::TimedOut)) => Some(StopReason::Timeout),
        _ => None,
    }
}

fn finish_unstarted_job<'a>(job: &ObservedJob) -> JobAction<'a> {
    JobAction::Finish(JobOutcome::from_unstarted_job(
        job.control_state.halt.as_ref(),
        get_stop_reason(job),
    ))
}

fn build_interrupted_outcome(job: &ObservedJob, termination: &PodTermination) -> JobOutcome {
    let stop_reason = get_stop_reason(job);
    let cause = termination.cause.clone().filter(|_| stop_reason.is_none());
    JobOutcome {
        termination: PodTermination { cause, ..termination.clone() },
        stop_reason,
        is_inferred: false,
    }
}

fn infer_outcome_from_job(job: &ObservedJob) -> JobOutcome {
    let stop_reason = get_stop_reason(job);
    let exit = match (&job.termination, &job.control_state.halt) {
        (Some(JobTermination::Complete), _) => ExitStatus::Code(0),
        (&Some(JobTermination::Failed(Some(code))), _) if code != SIGKILL_EXIT_CODE => {
            ExitStatus::Code(code)
        }
        _ if stop_reason.is_some() => ExitStatus::Code(SIGKILL_EXIT_CODE),
        _ => ExitStatus::Lost("the pod was deleted before its result was recorded".into()),
    };
    JobOutcome { stop_reason, ..JobOutcome::from_inferred_exit(exit) }
}
