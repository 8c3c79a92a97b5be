//! Counts dropped notifications in the replicated state, so that a failover does not hide them.

use std::time::Duration;

use imbl::OrdMap;
use minicbor::{Decode, Encode};
use stagger_model::text::format_count;
use stagger_model::{Problem, Team, Timestamp, format, format_duration};

use super::{DELIVERY_TIMEOUT, MAX_UNDELIVERED_PER_TEAM};

/// The time after a team's last drop at which its count resets. A drop at night is thus still reported during the next day.
pub(super) const DROP_REPORT_DURATION: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct DroppedNotifications {
    /// The number of drops, and the time of the last.
    #[cbor(n(0), with = "format::foreign")]
    by_team: OrdMap<Team, (u64, Timestamp)>,
}

impl DroppedNotifications {
    pub(crate) fn record_drop(&mut self, team: Team, now: Timestamp) {
        let is_expired = |&(_, at): &(u64, Timestamp)| now >= at + DROP_REPORT_DURATION;
        let expired = self.by_team.iter().filter(|(_, drops)| is_expired(drops));
        for expired_team in Vec::from_iter(expired.map(|(team, _)| team.clone())) {
            self.by_team.remove(&expired_team);
        }
        let count = self.by_team.get(&team).map_or(0, |&(count, _)| count);
        self.by_team.insert(team, (count.saturating_add(1), now));
    }

    /// Returns the number of drops, and the time of the last, for each team that has a recent drop.
    pub fn iter_recent_drops(
        &self,
        now: Timestamp,
    ) -> impl Iterator<Item = (&Team, u64, Timestamp)> {
        let drops = self.by_team.iter().map(|(team, &(count, at))| (team, count, at));
        drops.filter(move |&(_, _, at)| now < at + DROP_REPORT_DURATION)
    }

    pub fn list_problems(&self, now: Timestamp) -> Vec<Problem> {
        let describe_drops = |(team, count, at): (&Team, u64, Timestamp)| Problem {
            description: format!(
                "dropped {} of team {team}, at the limit of {MAX_UNDELIVERED_PER_TEAM} undelivered notifications or {} without a delivery, most recently at {}: check the addresses in `notify`, and read the table `alerts`",
                format_count(count as usize, "notification"),
                format_duration(DELIVERY_TIMEOUT),
                at.truncate_to_second()
            ),
            team: Some(team.clone()),
        };
        self.iter_recent_drops(now).map(describe_drops).collect()
    }
}
