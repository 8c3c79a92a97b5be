//! Lists a run's unknown outcomes, and plans the change that resolves them with an `OperatorVerdict`.

use stagger_engine::{OperatorVerdict, ResolveScope, UnresolvedTasks};
use stagger_model::LaunchName;
use stagger_state::{ChangeRequest, ReplicatedState};

use crate::error::{OperationError, Result};
use crate::requests::ResolveRequest;
use crate::responses::{UnresolvedOutcome, UnresolvedOutcomes};

pub fn list_unresolved_outcomes(
    state: &ReplicatedState,
    launch: &LaunchName,
) -> UnresolvedOutcomes {
    let UnresolvedTasks { is_whole_run, outcomes } = state.engine.list_unresolved_tasks(launch);
    let outcomes = outcomes.into_iter().map(|(task, item)| UnresolvedOutcome { task, item });
    UnresolvedOutcomes { is_whole_run, outcomes: outcomes.collect() }
}

pub fn plan_resolve(
    state: &ReplicatedState,
    launch: &LaunchName,
    request: &ResolveRequest,
) -> Result<ChangeRequest> {
    let scope = build_scope(request);
    if request.verdict == OperatorVerdict::Succeeded
        && let Some((producer, consumer)) = state.engine.find_lost_item_source(launch, &scope)
    {
        return Err(OperationError::LostItemSource { producer, consumer });
    }
    Ok(ChangeRequest::Resolve(launch.clone(), scope, request.verdict))
}

/// Builds an error that lists the unknown outcomes of `launch`, after the engine found no unknown attempt that matches `request`.
/// Returns `None` if `request` names no task or item, in which case the engine's error is sufficient.
pub fn explain_resolve_mismatch(
    state: &ReplicatedState,
    launch: &LaunchName,
    request: &ResolveRequest,
) -> Option<OperationError> {
    let scope = Some(build_scope(request)).filter(|scope| *scope != ResolveScope::default())?;
    let outcomes = state.engine.list_unresolved_tasks(launch).outcomes.into_iter();
    let unknown_outcomes =
        outcomes.map(|(task, item)| ResolveScope { task: Some(task), item }).collect();
    Some(OperationError::NoMatchingOutcome { launch: launch.clone(), scope, unknown_outcomes })
}

fn build_scope(request: &ResolveRequest) -> ResolveScope {
    ResolveScope { task: request.task.clone(), item: request.item.clone() }
}
