//! The query strings and bodies of the routes that break down the launches of past and forecast minutes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{JobName, Team, Timestamp, keywords};

/// The response header with the number of launches of all teams in a list of teams, on all pages.
pub const LAUNCH_COUNT_HEADER: &str = "x-launch-count";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MinuteLaunchCount {
    pub minute: Timestamp,
    /// Null if the minute precedes the cluster's history, or if its history has expired or is lost.
    pub launches: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MinuteFilter {
    pub team: Option<Team>,
    /// Whitespace-separated terms, all of which must occur in the job name. Case-insensitive.
    #[serde(default)]
    pub search: String,
}

keywords! {
    /// By default, the jobs with the most launches are first, and among them those without a spread.
    pub enum MinuteJobColumn {
        Job,
        Placement,
        Launches,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobLaunchTotal {
    pub job: JobName,
    pub launches: u64,
    /// The launch's placement if it was scheduled, and otherwise its cause, such as `trigger`.
    pub placement: String,
}

keywords! {
    /// By default, the teams with the most launches are first.
    pub enum MinuteTeamColumn {
        Team,
        Launches,
        Unspread,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TeamLaunchTotal {
    pub team: Team,
    pub launches: u64,
    /// The number of those launches whose job has neither `spread` nor `?`.
    pub unspread: u64,
}
