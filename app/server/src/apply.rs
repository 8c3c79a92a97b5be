//! Plans and commits an apply, for `POST /apply` and for the file watcher of `stagger up`.

pub(crate) mod admission;
mod destinations;

use std::sync::Arc;

use stagger_admission::Tenant;
use stagger_jobfile::JobFileDefinitions;
use stagger_operations::{ApplyDiff, ApplyOptions, OperationPlan, plan_apply};
use stagger_system::get_current_time;

use self::admission::run_with_permit;
use self::destinations::list_destination_warnings;
use crate::error::ApiError;
use crate::lookup::run_forecast;
use crate::operation::IdempotentOperation;

pub async fn apply_definitions(
    operation: IdempotentOperation,
    definitions: Arc<JobFileDefinitions>,
    options: ApplyOptions,
) -> Result<ApplyDiff, ApiError> {
    let operation = operation.set_dry_run(options.dry_run);
    operation.node.wait_for_read_index().await?;
    let create_plan = || create_apply_plan(&operation, definitions.clone(), options.clone());
    let (_, mut diff) = operation.execute_plan(create_plan).await?;
    diff.warnings.extend(list_destination_warnings(&operation.node, definitions).await?);
    Ok(diff)
}

async fn create_apply_plan(
    operation: &IdempotentOperation,
    definitions: Arc<JobFileDefinitions>,
    options: ApplyOptions,
) -> Result<OperationPlan<ApplyDiff>, ApiError> {
    let (node, permit) = (&operation.node, operation.apply_permit.clone());
    let (state, is_dry_run) = (node.read_state(Clone::clone), options.dry_run);
    let workers = node.get_overview().await?.workers;
    let compute_diff =
        move || plan_apply(&state, &definitions, &options, &workers, get_current_time());
    let plan = run_with_permit(permit.clone(), compute_diff).await??;
    // Only a dry run forecasts the change in peak launches.
    let finish_plan = || plan.into_operation_plan();
    if is_dry_run {
        let tenant =
            permit.as_ref().map_or(Tenant::from_team(None), |permit| permit.tenant.clone());
        run_forecast(&tenant, move || (finish_plan(), permit)).await.map(|(plan, _)| plan)
    } else {
        Ok(run_with_permit(permit, finish_plan).await?)
    }
}
