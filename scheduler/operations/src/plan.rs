//! The result of planning an operation.

use stagger_model::JobName;
use stagger_state::ChangeRequest;

use crate::edit_plan::EditPlan;

#[derive(Debug)]
pub struct OperationPlan<T> {
    pub effect: PlanEffect,
    /// The response to return once `effect` has committed.
    pub response: T,
}

#[derive(Debug)]
pub enum PlanEffect {
    /// The operation is a dry run, or produces no state change.
    None,
    /// A request that is valid only while each listed job has the listed revision.
    Request(Box<ChangeRequest>, Vec<(JobName, u64)>),
    Edits(EditPlan),
}

impl<T> OperationPlan<T> {
    /// Discards `effect` if `is_dry_run` is true.
    pub(crate) fn new(effect: PlanEffect, response: T, is_dry_run: bool) -> Self {
        Self { effect: if is_dry_run { PlanEffect::None } else { effect }, response }
    }
}
