//! Plans the edits that update a cluster's jobs and pools to match job files.

mod diff;
mod load;
mod moved_dates;
mod options;
mod peak;
mod removals;
mod source;
mod subjects;
mod warnings;

use stagger_jobfile::JobFileDefinitions;
use stagger_model::Timestamp;
use stagger_state::{
    DefinitionEdit, MaxDefinitionTotals, ReplicatedState, RevisionKey, WorkerSummary,
};

pub use options::ApplyOptions;

use crate::backfill::plan_backfill_window_edits;
use crate::edit_plan::EditPlan;
use crate::error::{OperationError, Result};
use crate::plan::{OperationPlan, PlanEffect};
use crate::responses::ApplyDiff;

/// A validated apply. It is separate from [`OperationPlan`] so that the caller can choose when to run the CPU-intensive
/// forecast of a dry run.
#[derive(Debug)]
pub struct ApplyPlan {
    state: ReplicatedState,
    diff: ApplyDiff,
    edits: Vec<DefinitionEdit>,
    max_definition_totals: Option<MaxDefinitionTotals>,
    options: ApplyOptions,
    now: Timestamp,
}

/// Validates `definitions` and computes their diff against `state`. `workers`, the connected workers, affect only the warnings.
pub fn plan_apply(
    state: &ReplicatedState,
    definitions: &JobFileDefinitions,
    options: &ApplyOptions,
    workers: &[WorkerSummary],
    now: Timestamp,
) -> Result<ApplyPlan> {
    let (mut diff, mut edits) = diff::compute_diff(state, definitions, options, now)?;
    state.validate_open_runs_after_edits(edits.iter()).map_err(OperationError::RejectedEdits)?;
    let max_definition_totals =
        state.validate_definition_memory(&edits).map_err(OperationError::RejectedEdits)?;
    subjects::validate_subjects(state, &edits)?;
    edits.extend(plan_backfill_window_edits(state, &edits, now));
    if options.dry_run {
        // The leader makes this check for a real apply.
        state.cluster_version.validate_value(&edits).map_err(OperationError::RejectedEdits)?;
    }
    diff.warnings.extend(removals::list_removal_warnings(state, &edits));
    diff.warnings.extend(moved_dates::list_moved_date_warnings(state, &edits, now));
    diff.warnings.extend(warnings::list_worker_warnings(&edits, workers));
    diff.warnings.extend(warnings::list_team_weight_warnings(state, &edits));
    let (state, options) = (state.clone(), options.clone());
    Ok(ApplyPlan { state, diff, edits, max_definition_totals, options, now })
}

impl ApplyPlan {
    /// Builds the operation plan. If `options.dry_run` is true, it forecasts the change in peak launches per minute.
    pub fn into_operation_plan(self) -> OperationPlan<ApplyDiff> {
        let Self { state, diff, edits, max_definition_totals, options, now } = self;
        if options.dry_run {
            // A `ForecastLimitError` is ignored, so that a dry run succeeds on a cluster that exceeds the forecast limits.
            let peak = peak::compute_peak_change(state, edits, now).ok();
            return OperationPlan {
                effect: PlanEffect::None,
                response: ApplyDiff { peak, ..diff },
            };
        }
        let mut edits = EditPlan::new(&state, edits, options.note);
        edits.max_definition_totals = max_definition_totals;
        if options.prune && options.team.is_none() {
            edits.add_revision_key(RevisionKey::UnscopedPrune);
        }
        OperationPlan { effect: PlanEffect::Edits(edits), response: diff }
    }
}
