//! Explains which worker an attempt waits for.

use stagger_model::{BlockReason, Reason, Remedy, WaitReason};

use super::explanation::{RunExplanation, create_status_explanation, create_wait_explanation};
use crate::attempts::OpenAttempt;
use crate::runs::OpenRun;
use crate::worker_matching::{WorkerCapacity, WorkerRequirements};

pub(super) fn explain_worker_wait(attempt: &OpenAttempt) -> RunExplanation {
    let requirements = &attempt.queue_key.requirements;
    let reason = requirements.to_block_reason();
    let remedy = match &reason {
        BlockReason::RunWorker(_) => {
            "if that worker has stopped, start it with the same data directory".into()
        }
        _ => Remedy::StartWorker {
            arguments: list_worker_arguments(requirements),
            format_version: requirements.version,
        },
    };
    create_wait_explanation(WaitReason::Worker, reason, remedy)
}

pub(super) fn describe_worker_availability(
    attempt: &OpenAttempt,
    workers: &[WorkerCapacity],
) -> &'static str {
    if attempt.queue_key.requirements.has_matching_worker(workers) {
        "all matching workers are busy"
    } else {
        "no matching worker is connected"
    }
}

pub(super) fn explain_unadoptable_orphan(run: &OpenRun, attempt: &OpenAttempt) -> RunExplanation {
    let remedy = Remedy::StartWorkerOrResolve {
        arguments: list_worker_arguments(&attempt.queue_key.requirements),
        launch: run.launch.clone(),
    };
    RunExplanation { remedy: Some(remedy), ..create_status_explanation(Reason::Unadoptable) }
}

fn list_worker_arguments(requirements: &WorkerRequirements) -> Vec<String> {
    let mut arguments = Vec::new();
    for (key, value) in requirements.labels.iter() {
        arguments.extend(["--label".into(), format!("{key}={value}")]);
    }
    if requirements.get_min_slots() > 1 {
        arguments.extend(["--slots".into(), requirements.get_min_slots().to_string()]);
    }
    if let Some(flag) = requirements.executor.format_worker_flag() {
        arguments.extend(flag.splitn(2, ' ').map(String::from));
    }
    arguments
}
