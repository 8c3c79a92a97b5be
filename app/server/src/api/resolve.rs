//! Lists a run's unknown outcomes, and records verdicts on them.

use axum::Json;
use axum::response::NoContent;
use stagger_api::{ResolveRequest, UnresolvedOutcomes};
use stagger_cluster::ClusterError;
use stagger_engine::EngineError;
use stagger_model::LaunchName;
use stagger_operations::{explain_resolve_mismatch, plan_resolve};
use stagger_state::CommandError;

use crate::auth::{OperateCaller, ReadCaller};
use crate::error::ApiError;
use crate::extract::{JsonBody, PathParam};

pub(super) async fn list_unresolved_outcomes(
    caller: ReadCaller,
    PathParam(launch): PathParam<LaunchName>,
) -> Result<Json<UnresolvedOutcomes>, ApiError> {
    caller.authorize_job(&launch.job)?;
    Ok(Json(
        caller
            .node
            .read_state(|state| stagger_operations::list_unresolved_outcomes(state, &launch)),
    ))
}

pub(super) async fn resolve_outcome(
    caller: OperateCaller,
    PathParam(launch): PathParam<LaunchName>,
    JsonBody(request): JsonBody<ResolveRequest>,
) -> Result<NoContent, ApiError> {
    caller.authorize_job(&launch.job)?;
    let change = caller.node.read_state(|state| plan_resolve(state, &launch, &request))?;
    let Err(error) = caller.commit_request(change).await else { return Ok(NoContent) };
    if let ClusterError::Rejected(CommandError::Engine(EngineError::NoUnknownAttempt(..))) = error
        && let Some(mismatch) =
            caller.node.read_state(|state| explain_resolve_mismatch(state, &launch, &request))
    {
        return Err(mismatch.into());
    }
    Err(error.into())
}
