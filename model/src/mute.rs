//! Mutes, which withhold the notifications of a job, a team or a pool for a limited time.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::{Alert, AlertSubject, JobName, PoolName, Team, Timestamp, format};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum MuteTarget {
    #[n(0)]
    Job(#[n(0)] JobName),
    #[n(1)]
    Team(#[n(0)] Team),
    /// The alerts of one team that concern the pool, or those of every team if the team is `None`.
    #[n(2)]
    Pool(#[n(0)] PoolName, #[n(1)] Option<Team>),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Mute {
    #[n(0)]
    pub target: MuteTarget,
    #[n(1)]
    pub muted_at: Timestamp,
    #[n(2)]
    pub expires_at: Timestamp,
    #[cbor(n(3), with = "format::foreign")]
    pub muted_by: Arc<str>,
    #[n(4)]
    pub note: Option<String>,
}

impl Mute {
    /// A longer silence is a change of `notify`, which is reviewed with the job file.
    pub const MAX_DURATION: Duration = Duration::from_hours(30 * 24);
    /// Sufficient for a few sentences and a link.
    pub const MAX_NOTE_BYTES: usize = 1_000;
    /// Bounds a team's mutes at about 1 MB. One mute of the team or of a pool replaces those of many jobs.
    pub const MAX_COUNT_PER_TEAM: usize = 1_000;
}

impl MuteTarget {
    /// Lists the targets whose mute applies to `alert`.
    pub fn list_for_alert(alert: &Alert) -> impl Iterator<Item = Self> {
        let (job, team) = (&alert.launch.job, Team::from_job(&alert.launch.job));
        let root_pool = match alert.get_subject() {
            AlertSubject::Pool(pool) => Some(pool),
            _ => None,
        };
        let targets = [Self::Job(job.clone()), Self::Team(team.clone())];
        let pools = alert.details.pool.clone().into_iter().chain(root_pool);
        targets.into_iter().chain(pools.flat_map(move |pool| {
            [Self::Pool(pool.clone(), Some(team.clone())), Self::Pool(pool, None)]
        }))
    }

    /// Returns the team whose alerts are muted, or `None` for every team.
    pub fn get_team_name(&self) -> Option<&str> {
        match self {
            Self::Job(job) => Some(job.get_team()),
            Self::Team(team) => Some(team.as_str()),
            Self::Pool(_, team) => team.as_ref().map(Team::as_str),
        }
    }

    pub fn get_team(&self) -> Option<Team> {
        self.get_team_name()?.parse().ok()
    }

    pub fn get_job(&self) -> Option<&JobName> {
        if let Self::Job(job) = self { Some(job) } else { None }
    }

    pub fn get_pool(&self) -> Option<&PoolName> {
        if let Self::Pool(pool, _) = self { Some(pool) } else { None }
    }
}

/// The target as the audit log names it.
impl fmt::Display for MuteTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(job) => write!(f, "{job}"),
            Self::Team(team) => write!(f, "{team}.*"),
            Self::Pool(pool, _) => write!(f, "pool {pool}"),
        }
    }
}
