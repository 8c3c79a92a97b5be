use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::{Team, format, format_duration, keywords};

/// The concurrency, rate and retry limits of a shared resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct PoolSpec {
    /// The only team that may change or pause the pool. Any team may use the pool.
    #[n(0)]
    pub team: Team,
    #[n(1)]
    pub slots: u32,
    /// The maximum number of slots that one team may use.
    #[n(2)]
    pub per_team: Option<u32>,
    #[n(3)]
    pub rate: Option<RateLimit>,
    /// The limit on failed retries, as a percentage of first attempts. `None` means unlimited.
    #[n(4)]
    pub retry_budget: Option<u32>,
    #[n(5)]
    pub breaker: bool,
    /// The value of `apply --source`, which is not a key of a job file.
    #[serde(skip)]
    #[cbor(n(6), with = "format::foreign")]
    pub source: Option<Arc<String>>,
    /// The teams' relative shares of a full pool. An omitted team has weight 1.
    #[cbor(n(7), default)]
    pub team_weights: BTreeMap<Team, u32>,
}

impl PoolSpec {
    /// The default `retry_budget` percentage, which also applies to jobs that have no pool.
    pub const DEFAULT_RETRY_BUDGET: u32 = 10;

    pub fn new(team: Team, slots: u32) -> Self {
        Self {
            team,
            slots,
            per_team: None,
            rate: None,
            retry_budget: Some(Self::DEFAULT_RETRY_BUDGET),
            breaker: true,
            source: None,
            team_weights: BTreeMap::new(),
        }
    }

    /// Returns the weight of `team`, which is at least 1.
    pub fn get_team_weight(&self, team: &Team) -> u32 {
        self.team_weights.get(team).map_or(1, |&weight| weight.max(1))
    }

    /// Formats `team_weights` as `finance=3, sales=2`. Returns `None` if it is empty.
    pub fn format_team_weights(&self) -> Option<String> {
        let weights = self.team_weights.iter().map(|(team, weight)| format!("{team}={weight}"));
        Some(Vec::from_iter(weights).join(", ")).filter(|text| !text.is_empty())
    }

    /// Returns the maximum number of slots that one task can use.
    pub fn get_max_task_slots(&self) -> u32 {
        self.per_team.map_or(self.slots, |team_limit| team_limit.min(self.slots))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct RateLimit {
    #[n(0)]
    pub start_count: u32,
    #[n(1)]
    pub period: Duration,
}

impl RateLimit {
    pub fn get_start_interval(&self) -> Duration {
        self.period / self.start_count.max(1)
    }
}

impl fmt::Display for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = format_duration(self.period);
        write!(
            f,
            "{}/{}",
            self.start_count,
            period.strip_prefix('1').filter(|unit| unit.len() == 1).unwrap_or(&period)
        )
    }
}

keywords! {
    pub enum PoolState {
        Open,
        Paused,
        /// The breaker has tripped and blocks the pool's queue.
        Held,
        Ramping,
    }
}

keywords! {
    /// A reason that a pool starts no attempts, or fewer attempts than are queued.
    pub enum PoolConditionKind {
        Paused,
        Held,
        Ramping,
        Full,
        PerTeam,
        Rate,
        RetryBudget,
        /// The pool would start attempts, but no worker has leased them.
        Worker,
    }
}

keywords! {
    pub enum PoolAttemptState {
        /// The attempt occupies slots.
        Running,
        Queued,
        /// The attempt is a retry that waits for the retry budget.
        Deferred,
    }
}
