//! Plans a manual launch of a job.

use stagger_engine::RunArguments;
use stagger_model::JobName;
use stagger_state::{ChangeRequest, ReplicatedState};

use crate::error::Result;
use crate::params::validate_params;
use crate::plan::{OperationPlan, PlanEffect};
use crate::requests::TriggerRequest;

/// Validates `request`, and returns the trigger that a plan commits or a preview simulates.
pub fn build_trigger(
    job: &JobName,
    request: &TriggerRequest,
) -> Result<stagger_state::TriggerRequest> {
    validate_params(&request.params)?;
    let arguments = RunArguments { params: request.params.clone(), message: None };
    Ok(stagger_state::TriggerRequest::new(job.clone(), arguments))
}

/// Plans a trigger of `job`. `response` is true if the launch has a run. The commit validates `job` and assigns the launch name.
pub fn plan_trigger(
    state: &ReplicatedState,
    job: &JobName,
    request: &TriggerRequest,
) -> Result<OperationPlan<bool>> {
    let change = ChangeRequest::Trigger(build_trigger(job, request)?);
    let has_run = state.timetable.get_job(job).is_some_and(|job| job.spec.pipeline.is_some());
    let effect = PlanEffect::Request(change.into(), Vec::new());
    Ok(OperationPlan { effect, response: has_run })
}
