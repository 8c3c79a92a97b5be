//! Handlers that describe the effect of a trigger or a resume, and change nothing.

use axum::Json;
use axum::extract::State;
use stagger_api::{ResumePreview, TriggerPreview, TriggerRequest};
use stagger_cluster::ClusterError;
use stagger_model::{JobName, TeamScope};
use stagger_operations::build_trigger;
use stagger_system::get_current_time;

use crate::auth::{OperateCaller, ReadCaller};
use crate::error::ApiError;
use crate::extract::{JsonBody, PathParam};
use crate::lookup::LookupCostClass;
use crate::state::AppState;

pub(super) async fn preview_trigger(
    caller: OperateCaller,
    State(app): State<AppState>,
    PathParam(job): PathParam<JobName>,
    JsonBody(request): JsonBody<TriggerRequest>,
) -> Result<Json<TriggerPreview>, ApiError> {
    caller.authorize_job(&job)?;
    let trigger = build_trigger(&job, &request)?;
    let overview = caller.node.get_overview().await?;
    let workers = Vec::from_iter(overview.workers.iter().map(|worker| worker.capacity.clone()));
    let (class, tenant) = (LookupCostClass::Page, caller.get_tenant());
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |state, _| {
        let now = get_current_time();
        let preview = stagger_operations::preview_trigger(state, trigger.clone(), &workers, now);
        Ok(Json(preview.map_err(ClusterError::from)?))
    });
    lookup.await
}

pub(super) async fn preview_resume(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(job): PathParam<JobName>,
) -> Result<Json<ResumePreview>, ApiError> {
    caller.authorize_job(&job)?;
    let (class, tenant) = (LookupCostClass::Page, caller.get_tenant());
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |state, _| {
        let preview = stagger_operations::preview_resume(state, &job, get_current_time());
        Ok(Json(preview.map_err(ClusterError::from)?))
    });
    lookup.await
}
