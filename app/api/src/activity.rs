//! The query strings and bodies of the routes that summarize history for the web UI.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{LaunchCause, SkipReason, Timestamp};

/// The time range from `from` to `to`, which spans at most 48 hours.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimeRangeParams {
    /// The inclusive start. Defaults to one hour before `to`.
    pub from: Option<Timestamp>,
    /// The exclusive end, at most 48 hours after `from`. Defaults to the end of the current minute.
    pub to: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RecentLaunch {
    pub scheduled_at: Timestamp,
    pub launched_at: Timestamp,
    pub cause: LaunchCause,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RecentSkip {
    pub scheduled_at: Timestamp,
    pub last_scheduled_at: Timestamp,
    pub reason: SkipReason,
    pub times: u64,
}
