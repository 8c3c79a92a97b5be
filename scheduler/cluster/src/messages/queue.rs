//! The messages that wait to be launched. Teams share both the queue's memory and its output.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

use stagger_model::Team;

use super::ReceivedMessage;

/// Holds a burst of 100,000 small messages, or 2,000 of the largest valid messages.
const MAX_QUEUED_BYTES: usize = 64 * 1024 * 1024;

#[derive(Default)]
pub(super) struct MessageQueue {
    /// Contains no empty queue.
    team_queues: BTreeMap<Team, TeamQueue>,
    total_bytes: usize,
    last_served_team: Option<Team>,
}

#[derive(Default)]
struct TeamQueue {
    messages: VecDeque<ReceivedMessage>,
    total_bytes: usize,
}

impl MessageQueue {
    pub fn is_empty(&self) -> bool {
        self.team_queues.is_empty()
    }

    /// Returns the messages that are dropped to stay within [`MAX_QUEUED_BYTES`]: the newest of the team that uses the most memory.
    pub fn push_message(&mut self, message: ReceivedMessage) -> Vec<ReceivedMessage> {
        let team_queue = self.team_queues.entry(message.get_team()).or_default();
        team_queue.total_bytes += message.estimate_bytes();
        self.total_bytes += message.estimate_bytes();
        team_queue.messages.push_back(message);
        let mut dropped_messages = Vec::new();
        while self.total_bytes > MAX_QUEUED_BYTES
            && let Some((team, _)) =
                self.team_queues.iter().max_by_key(|(_, queue)| queue.total_bytes)
        {
            dropped_messages.extend(self.remove_message(&team.clone(), VecDeque::pop_back));
        }
        dropped_messages
    }

    /// Takes one message from each team in rotation, until the messages have `max_listener_count` listeners in total.
    pub fn pop_batch(&mut self, max_listener_count: usize) -> Vec<ReceivedMessage> {
        let (mut batch, mut listener_count) = (Vec::new(), 0);
        while listener_count < max_listener_count
            && let Some(team) = self.find_next_team()
            && let Some(message) = self.remove_message(&team, VecDeque::pop_front)
        {
            listener_count += message.listeners.len();
            batch.push(message);
            self.last_served_team = Some(team);
        }
        batch
    }

    fn find_next_team(&self) -> Option<Team> {
        let start = self.last_served_team.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
        let later_teams = self.team_queues.range::<Team, _>((start, Bound::Unbounded));
        later_teams.chain(&self.team_queues).next().map(|(team, _)| team.clone())
    }

    fn remove_message(
        &mut self,
        team: &Team,
        pop_message: fn(&mut VecDeque<ReceivedMessage>) -> Option<ReceivedMessage>,
    ) -> Option<ReceivedMessage> {
        let team_queue = self.team_queues.get_mut(team)?;
        let message = pop_message(&mut team_queue.messages)?;
        team_queue.total_bytes -= message.estimate_bytes();
        self.total_bytes -= message.estimate_bytes();
        if team_queue.messages.is_empty() {
            self.team_queues.remove(team);
        }
        Some(message)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use stagger_bus::{TokenSecret, TriggerMessage};
    use stagger_state::MessageListener;

    use super::*;

    /// Creates a message with the ID `job` that uses a quarter of the queue.
    fn create_message(job: &str) -> ReceivedMessage {
        let token = TokenSecret::generate_random_secret();
        let (subject, id, body) = ("in".into(), job.into(), "".into());
        let message =
            TriggerMessage::create_signed_message(subject, id, body, &token, Default::default());
        let listeners =
            vec![MessageListener { job: job.parse().unwrap(), requires_signature: true }];
        let mut received = ReceivedMessage { message, listeners, received_at: Instant::now() };
        received.message.body = vec![0; MAX_QUEUED_BYTES / 4 - received.estimate_bytes()].into();
        received
    }

    fn format_ids(messages: Vec<ReceivedMessage>) -> String {
        Vec::from_iter(messages.into_iter().filter_map(|received| received.message.id)).join(" ")
    }

    #[test]
    fn drops_newest_message_of_largest_team_and_serves_teams_in_rotation() {
        let mut queue = MessageQueue::default();
        let dropped_ids = ["a.1", "a.2", "a.3", "a.4", "a.5", "b.1"]
            .map(|job| format_ids(queue.push_message(create_message(job))));
        assert_eq!(dropped_ids, ["", "", "", "", "a.5", "a.4"]);
        assert_eq!(format_ids(queue.pop_batch(1)), "a.1");
        assert_eq!(format_ids(queue.pop_batch(10)), "b.1 a.2 a.3");
        assert!(queue.is_empty() && queue.total_bytes == 0);
    }
}
