//! Plans `stagger rerun`: reads runs from history, and builds the log entry that reopens them.

mod conditions;
mod downstream;
mod mark;
mod open_run;
mod planner;
mod preview;
mod retained_state;
mod selection;
mod target;
mod task_history;
mod teardown;
mod window;

use stagger_model::lookup::HistoryLookup;
use stagger_model::{TeamScope, format};
use stagger_state::{ChangeRequest, ReplicatedState};

use crate::error::{OperationError, Result};
use crate::limits::MAX_CHANGE_BYTES;
use crate::plan::{OperationPlan, PlanEffect};
use crate::requests::RerunRequest;
use crate::responses::RerunResponse;
pub(crate) use downstream::index_dependent_jobs;
pub use mark::{MarkRequest, MarkResponse, plan_mark};
use planner::RerunPlanner;
pub use preview::{PreviewedRun, RerunPreview};
pub(crate) use retained_state::collect_retained_outputs;
pub(crate) use task_history::{TaskHistoryMap, read_run_tasks};

/// Plans a rerun of the runs that match `request`. Only the runs of the teams in `scope` are reopened.
pub fn plan_rerun(
    state: &ReplicatedState,
    history: &dyn HistoryLookup,
    request: &RerunRequest,
    scope: &TeamScope,
) -> Result<OperationPlan<RerunResponse>> {
    let (effect, preview) = build_plan(state, history, request, scope)?;
    if request.expected_digest.as_ref().is_some_and(|digest| *digest != preview.digest) {
        return Err(OperationError::OutdatedPreview);
    }
    Ok(OperationPlan::new(effect, preview.into(), request.dry_run))
}

/// Describes what [`plan_rerun`] would reopen.
pub fn preview_rerun(
    state: &ReplicatedState,
    history: &dyn HistoryLookup,
    request: &RerunRequest,
    scope: &TeamScope,
) -> Result<RerunPreview> {
    build_plan(state, history, request, scope).map(|(_, preview)| preview)
}

fn build_plan(
    state: &ReplicatedState,
    history: &dyn HistoryLookup,
    request: &RerunRequest,
    scope: &TeamScope,
) -> Result<(PlanEffect, RerunPreview)> {
    validate_options(request)?;
    let mut planner = RerunPlanner::new(state, history, request);
    let runs = selection::select_runs(history, request, scope)?;
    planner.add_runs(runs, |target, tasks| target.select_requested_tasks(request, tasks))?;
    if request.downstream {
        planner.add_downstream_runs(scope)?;
    }
    let job_revisions = planner.get_job_revisions();
    let (batch, preview) = planner.build_batch()?;
    state.validate_rerun_memory(&batch.reruns).map_err(OperationError::RejectedEdits)?;
    let entry_bytes = format::get_encoded_size(&batch);
    if entry_bytes > MAX_CHANGE_BYTES {
        return Err(OperationError::RerunTooLarge { entry_bytes });
    }
    Ok((PlanEffect::Request(ChangeRequest::Rerun(batch).into(), job_revisions), preview))
}

fn validate_options(request: &RerunRequest) -> Result<()> {
    let (all, task) = (("all", request.all), ("task", request.task.is_some()));
    let tasks = ("tasks", request.tasks.is_some());
    let mark_succeeded = ("mark_succeeded", request.mark_succeeded);
    let exclusive_pairs = [
        (("launch", request.launch.is_some()), ("job", request.job.is_some())),
        (all, task),
        (all, tasks),
        (all, ("skip_succeeded", request.skip_succeeded)),
        (task, tasks),
        (mark_succeeded, all),
        (mark_succeeded, task),
        (mark_succeeded, tasks),
        (mark_succeeded, ("downstream", request.downstream)),
        (mark_succeeded, ("params", !request.params.is_empty())),
    ];
    for ((first, has_first), (second, has_second)) in exclusive_pairs {
        if has_first && has_second {
            return Err(OperationError::ExclusiveOptions(first, second));
        }
    }
    crate::params::validate_params(&request.params)?;
    if request.item.is_some() && request.get_named_tasks().is_none_or(|tasks| tasks.len() != 1) {
        return Err(OperationError::ItemWithoutTask);
    }
    if let (Some(from), Some(to)) = (request.from, request.to)
        && to < from
    {
        return Err(OperationError::ReversedRange { from: from.to_string(), to: to.to_string() });
    }
    request.has_run_selector().ok_or(OperationError::NoRunSelector)
}
