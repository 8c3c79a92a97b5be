//! Validates the parameters of a trigger or a backfill.

use stagger_model::{RunParameters, format};
use stagger_timetable::ScheduledJob;

use crate::error::{OperationError, Result};
use crate::limits::MAX_PARAMS_BYTES;

/// Checks the values as the commit will, so that a dry run fails in the same way.
pub fn validate_param_values(job: &ScheduledJob, params: &RunParameters) -> Result<()> {
    let mut pipelines = job.spec.pipeline.iter();
    (pipelines.try_for_each(|pipeline| pipeline.normalize_params(&mut params.clone())))
        .map_err(|error| OperationError::InvalidParamValue(job.name.clone(), error.into()))
}

pub fn validate_params(params: &RunParameters) -> Result<()> {
    let params_bytes = format::get_encoded_size(params);
    if params_bytes > MAX_PARAMS_BYTES {
        return Err(OperationError::ParamsTooLarge { params_bytes });
    }
    match params.iter().find(|(_, value)| value.contains('\0')) {
        Some((name, _)) => Err(OperationError::NulInParam { name: name.clone() }),
        None => Ok(()),
    }
}
