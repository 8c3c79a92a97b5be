//! Marks a task or an item of a run.

use axum::Json;
use axum::extract::State;
use stagger_api::{MarkRequest, MarkResponse};
use stagger_model::{LaunchName, TeamScope};
use stagger_operations::plan_mark;

use crate::auth::OperateCaller;
use crate::error::ApiError;
use crate::extract::{JsonBody, PathParam};
use crate::lookup::LookupCostClass;
use crate::operation_identity::OperationIdentity;
use crate::state::AppState;

pub(super) async fn mark_task(
    caller: OperateCaller,
    State(app): State<AppState>,
    PathParam(launch): PathParam<LaunchName>,
    JsonBody(request): JsonBody<MarkRequest>,
) -> Result<Json<MarkResponse>, ApiError> {
    caller.authorize_job(&launch.job)?;
    let identity = OperationIdentity::Mark(&launch, &request);
    let operation = caller.create_operation(identity).set_dry_run(request.dry_run);
    let create_plan = || {
        let (launch, request) = (launch.clone(), request.clone());
        app.snapshots.run_lookup(
            LookupCostClass::Plan,
            caller.get_tenant(),
            TeamScope::All,
            move |state, history| Ok(plan_mark(state, history, &launch, &request)?),
        )
    };
    operation.execute_plan(create_plan).await.map(|(_, response)| Json(response))
}
