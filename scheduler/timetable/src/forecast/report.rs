//! The result types of a forecast.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{JobName, PoolName, Timestamp, keywords};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Report")]
pub struct ForecastReport {
    pub from: Timestamp,
    pub to: Timestamp,
    pub jobs: usize,
    /// The number of jobs that have a task with no history and no `expected`. Such a task is assumed to run for one minute.
    pub guessed: usize,
    /// The number of jobs with neither `spread` nor `?`.
    pub unspread: usize,
    /// The number of jobs that the balanced scenario moves.
    pub moves: Option<usize>,
    #[serde(rename = "ways")]
    pub scenarios: Vec<PlacementScenario>,
}

keywords! {
    pub enum ScenarioName as "WayName" {
        /// Every job launches at its scheduled time, with no offset.
        #[serde(rename = "as written")]
        #[strum(serialize = "as written")]
        Written,
        Hashed,
        /// The current offsets, including those from earlier rebalances.
        Current,
        Balanced,
        /// The current offsets, with `spread: auto` added to each job that has neither `spread` nor `?`.
        #[serde(rename = "all spread")]
        #[strum(serialize = "all spread")]
        AllSpread,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Way")]
pub struct PlacementScenario {
    pub placement: ScenarioName,
    /// Launches per minute.
    pub launches: LoadSeries,
    pub peaks: Vec<LoadPeak>,
    /// Sorted by longest queue wait and then by peak utilization, both descending.
    pub pools: Vec<PoolLoad>,
    pub late_jobs: usize,
    /// The late runs with the largest deadline overruns, one for each job.
    pub late: Vec<LateRun>,
}

impl PlacementScenario {
    pub fn find_pool_load(&self, name: Option<&PoolName>) -> Option<&PoolLoad> {
        self.pools.iter().find(|load| load.pool.as_ref() == name)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Curve")]
pub struct LoadSeries {
    pub peak: i64,
    pub peak_at: Timestamp,
    pub mean: f64,
    /// The maximum value in each of a series of equal time buckets.
    pub points: Vec<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Peak")]
pub struct LoadPeak {
    pub at: Timestamp,
    /// The number of launches for a launch peak, or of slots for a pool peak.
    pub size: i64,
    pub jobs: usize,
    pub unspread: usize,
    pub top_jobs: Vec<JobName>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolLoad {
    /// If absent, the load is the worker slots used by tasks without a pool.
    pub pool: Option<PoolName>,
    pub limit: Option<u32>,
    /// The number of slots requested concurrently, ignoring `limit`.
    pub slots: LoadSeries,
    pub peak: LoadPeak,
    pub queued_minutes: usize,
    pub longest_wait_seconds: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Late")]
pub struct LateRun {
    pub job: JobName,
    pub scheduled_at: Timestamp,
    pub late_by_seconds: i64,
    /// The pool in which the run would have its longest queue wait.
    pub pool: Option<PoolName>,
}
