//! Plans the offset changes of `stagger rebalance`.

use stagger_model::lookup::HistoryLookup;
use stagger_model::{Team, Timestamp};
use stagger_state::{DefinitionEdit, ReplicatedState};

use crate::edit_plan::EditPlan;
use crate::error::Result;
use crate::forecast_input::{DEFAULT_FORECAST_DAYS, ForecastInput};
use crate::plan::{OperationPlan, PlanEffect};
use crate::requests::{RebalanceMode, RebalanceRequest};
use crate::responses::RebalanceResponse;

/// Plans offset changes only for the jobs of `team`, which the caller resolves from `request.team` and the API token.
pub fn plan_rebalance(
    state: &ReplicatedState,
    history: &dyn HistoryLookup,
    request: &RebalanceRequest,
    team: Option<&Team>,
    now: Timestamp,
) -> Result<OperationPlan<RebalanceResponse>> {
    let input =
        ForecastInput::from_state(state.clone(), team.cloned(), now).with_history(history, now)?;
    let forecast = input.as_forecast();
    let moves = match request.get_mode() {
        RebalanceMode::Balance => forecast.plan_balance_moves()?,
        RebalanceMode::Undo => forecast.plan_undo_moves(),
        RebalanceMode::Reset => forecast.plan_reset_moves(),
    };
    let edits = moves.iter().map(|job_move| DefinitionEdit::Job(job_move.to_edit())).collect();
    let effect = PlanEffect::Edits(EditPlan::new(state, edits, None));
    let response = RebalanceResponse {
        before: forecast.build_scenario(DEFAULT_FORECAST_DAYS, &[])?,
        after: forecast.build_scenario(DEFAULT_FORECAST_DAYS, &moves)?,
        moves,
    };
    Ok(OperationPlan::new(effect, response, request.dry_run))
}
