//! Forecasts how edits change the peak launch rate.

use std::cmp::Reverse;

use stagger_model::Timestamp;
use stagger_state::{DefinitionEdit, ReplicatedState};
use stagger_timetable::forecast::{ForecastContext, ForecastLimitError};

use crate::forecast_input::{DEFAULT_FORECAST_DAYS, ForecastInput};
use crate::responses::PeakChange;

pub fn compute_peak_change(
    state: ReplicatedState,
    edits: Vec<DefinitionEdit>,
    now: Timestamp,
) -> Result<PeakChange, ForecastLimitError> {
    let mut timetable = state.timetable.clone();
    let input = ForecastInput::from_state(state, None, now);
    let (before, _) = find_peak_launch_count(input.as_forecast())?;
    for edit in edits {
        if let DefinitionEdit::Job(edit) = edit {
            timetable.apply_edit(now, edit);
        }
    }
    let (after, after_at) =
        find_peak_launch_count(ForecastContext { timetable: &timetable, ..input.as_forecast() })?;
    Ok(PeakChange { before, after, after_at })
}

/// Returns the maximum launch count per minute, and the start of the first minute with that count.
fn find_peak_launch_count(
    forecast: ForecastContext,
) -> Result<(i64, Timestamp), ForecastLimitError> {
    let launch_counts = forecast.count_launches_by_minute(DEFAULT_FORECAST_DAYS)?;
    let minutes = launch_counts.into_iter().zip(forecast.from.as_seconds() / 60..);
    let (launch_count, minute) =
        minutes.min_by_key(|&(launch_count, _)| Reverse(launch_count)).unwrap_or_default();
    Ok((launch_count, Timestamp::from_seconds(minute * 60)))
}
