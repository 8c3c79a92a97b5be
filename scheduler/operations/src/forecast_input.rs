//! Collects the inputs of a forecast from the state and from history.

use std::collections::BTreeMap;
use std::time::Duration;

use stagger_model::lookup::HistoryLookup;
use stagger_model::{PoolName, PoolSpec, TeamScope, Timestamp};
use stagger_state::ReplicatedState;
use stagger_timetable::forecast::{DurationEstimate, DurationEstimates, ForecastContext};

use crate::error::Result;

/// The default forecast length, which `apply --dry-run` and `rebalance` also use.
pub const DEFAULT_FORECAST_DAYS: u32 = 7;

/// Durations are estimated from the attempts of this period, which includes a run of each monthly job.
const ESTIMATE_PERIOD: Duration = Duration::from_hours(35 * 24);

pub struct ForecastInput {
    pub state: ReplicatedState,
    pub pools: BTreeMap<PoolName, PoolSpec>,
    pub duration_estimates: DurationEstimates,
    pub scope: TeamScope,
    pub from: Timestamp,
}

impl ForecastInput {
    /// Creates an input with empty `duration_estimates`, which is sufficient for counting launches.
    pub fn from_state(
        state: ReplicatedState,
        scope: impl Into<TeamScope>,
        from: Timestamp,
    ) -> Self {
        let pools =
            state.engine.list_pools().map(|(name, spec, _)| (name.clone(), spec.clone())).collect();
        Self {
            state,
            pools,
            duration_estimates: DurationEstimates::default(),
            scope: scope.into(),
            from,
        }
    }

    /// Estimates each task's duration and item count from the attempts that succeeded within `ESTIMATE_PERIOD` before `now`.
    pub fn with_history(self, history: &dyn HistoryLookup, now: Timestamp) -> Result<Self> {
        let durations = history.sum_task_durations(now - ESTIMATE_PERIOD)?.into_iter();
        // Each run of a task has one first item, so `first_item_count` is the number of runs.
        let estimates = durations.filter(|(_, totals)| totals.first_item_count > 0).map(
            |((job, task), totals)| DurationEstimate {
                job,
                task,
                seconds: totals.total_duration.as_secs_f64() / totals.attempt_count as f64,
                items: (totals.attempt_count as f64 / totals.first_item_count as f64).round()
                    as u32,
            },
        );
        Ok(Self { duration_estimates: estimates.collect(), ..self })
    }

    pub fn as_forecast(&self) -> ForecastContext<'_> {
        let Self { state, pools, duration_estimates, scope, from } = self;
        ForecastContext {
            timetable: &state.timetable,
            pools,
            estimates: duration_estimates,
            scope,
            from: *from,
        }
    }
}
