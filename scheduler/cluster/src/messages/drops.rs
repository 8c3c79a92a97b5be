//! Counts the messages of each team that a full queue has dropped.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use stagger_model::text::format_count;
use stagger_model::{Problem, Team};

use crate::ServerId;

/// The time for which a drop is reported. It exceeds the time for which an alert rule waits.
const REPORT_DURATION: Duration = Duration::from_mins(15);

#[derive(Default)]
pub(super) struct DropCounter {
    /// The drop count and the time of the last drop of each team.
    team_drops: BTreeMap<Team, (usize, Instant)>,
    /// The last time at which the NATS client dropped messages. Their count and their team are unknown.
    buffer_overflow_at: Option<Instant>,
}

impl DropCounter {
    pub fn record_drop(&mut self, team: Team, now: Instant) {
        let (drop_count, last_drop_at) = self.team_drops.entry(team).or_insert((0, now));
        (*drop_count, *last_drop_at) = (*drop_count + 1, now);
    }

    pub fn record_buffer_overflow(&mut self, now: Instant) {
        self.buffer_overflow_at = Some(now);
    }

    pub fn list_problems(&mut self, server: ServerId, now: Instant) -> Vec<Problem> {
        self.team_drops.retain(|_, (_, last_drop_at)| now - *last_drop_at < REPORT_DURATION);
        let overflow_at = self.buffer_overflow_at.filter(|&at| now - at < REPORT_DURATION);
        let overflow_problem = overflow_at.map(|_| {
            format!("server {server} dropped messages, because they arrived faster than it could read them: publish more slowly").into()
        });
        let team_problems = self.team_drops.iter().map(|(team, &(drop_count, _))| Problem {
            description: format!(
                "server {server} dropped {} of team {team}, because its message queue was full: publish more slowly, or send requests and wait for their replies",
                format_count(drop_count, "message")
            ),
            team: Some(team.clone()),
        });
        team_problems.chain(overflow_problem).collect()
    }
}
