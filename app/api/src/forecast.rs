//! The query strings and bodies of `/forecast`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{PoolName, Timestamp, keywords};
use stagger_timetable::forecast::{LoadSeries, ScenarioName};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForecastParams {
    pub from: Option<Timestamp>,
    pub days: Option<u32>,
    #[serde(default)]
    pub balanced: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct LaunchRateParams {
    /// Counts only the launches of the token's teams, instead of those of all teams.
    #[serde(default)]
    pub own_teams: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Minutes")]
pub struct LaunchRateForecast {
    /// The start of the current hour.
    pub from: Timestamp,
    /// The launch count of each minute of the two days that start at `from`.
    pub launches: Arc<Vec<i64>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WeekForecastParams {
    /// Forecasts the slots requested of this pool, instead of the launches per minute.
    pub pool: Option<PoolName>,
    /// Adds the balanced scenario, which can take seconds to compute.
    #[serde(default)]
    pub balanced: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WeekForecast {
    /// The start of the current minute.
    pub from: Timestamp,
    /// Seven days after `from`.
    pub to: Timestamp,
    /// The number of the token's jobs that have a schedule and are not paused.
    pub jobs: usize,
    /// The number of those jobs with neither `spread` nor `?`.
    pub unspread: usize,
    /// The number of jobs that the balanced scenario moves.
    pub moves: Option<usize>,
    /// The current scenario is first.
    pub scenarios: Vec<WeekScenario>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WeekScenario {
    pub placement: ScenarioName,
    /// The load of all teams. Each point is a quarter of a UTC hour, starting with the quarter that contains `from`.
    pub load: LoadSeries,
}

keywords! {
    /// By default, the minutes with the most launches are first.
    pub enum PeakMinuteColumn {
        At,
        Launches,
        Unspread,
    }
}

keywords! {
    /// By default, the pools with the longest waits are first.
    pub enum PoolDemandColumn {
        Pool,
        Peak,
        QueuedMinutes,
        LongestWaitSeconds,
    }
}

keywords! {
    /// By default, the runs with the largest overruns are first.
    pub enum LateRunColumn {
        Job,
        ScheduledAt,
        LateBySeconds,
    }
}
