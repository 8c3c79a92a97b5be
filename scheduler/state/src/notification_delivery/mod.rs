//! Decides when the leader sends each notification. Teams share the requests, and each has its own backlog limit.
//!
//! `uptime` is a monotonic time. A new leader starts with an empty scheduler, and sends every undelivered notification.

mod drops;
mod queue;
mod replacement;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use stagger_model::{Destination, Problem, Team, Timestamp};

pub use drops::DroppedNotifications;
use queue::{Delivery, DestinationQueue};

use crate::{Notification, StateCommand};

/// A notification that fails at this age is dropped. It is also the longest `Retry-After` that is honoured.
const DELIVERY_TIMEOUT: Duration = Duration::from_hours(24);

/// Any team may start a request while fewer than this many are in flight.
const SHARED_REQUEST_COUNT: usize = 32;
/// Beyond [`SHARED_REQUEST_COUNT`], a team may start a request while it has fewer than this many in flight.
const RESERVED_REQUEST_COUNT: usize = 4;
/// Less than [`RESERVED_REQUEST_COUNT`], so that a destination that hangs leaves a request for the team's others.
const MAX_REQUESTS_PER_DESTINATION: usize = 3;
/// Bounds the sockets of deliveries. It is reached only if the destinations of more than 50 teams hang at once.
const MAX_REQUEST_COUNT: usize = 256;

/// Bounds the replicated state. A destination that is down for a day accumulates about 300 notifications of a failing job.
const MAX_UNDELIVERED_PER_TEAM: usize = 10_000;
/// Keeps `stagger status` readable. The others are reported once these are corrected.
const MAX_PROBLEMS_PER_TEAM: usize = 5;

/// One attempt to deliver a notification.
#[derive(Clone, Debug)]
pub struct DeliveryRequest {
    pub id: u64,
    pub team: Team,
    /// Differs from the destination of `notification` if the job's `notify` has been corrected.
    pub destination: Destination,
    pub notification: Notification,
}

#[derive(Clone, Debug)]
pub struct DeliveryFailure {
    /// Contains no URL, key or value of a secret.
    pub description: String,
    pub retry_policy: RetryPolicy,
    /// A hash of the value that the destination's secret had. `None` if it has no secret, or if that was unreadable.
    pub secret_hash: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryPolicy {
    Backoff,
    /// The value of the response's `Retry-After` header, which applies to all of the team's requests to the destination.
    After(Duration),
    /// The rejection is permanent, so only a corrected address gets another request.
    Never,
}

#[derive(Default)]
pub struct DeliveryScheduler {
    /// No request starts for these teams. See [`crate::ReplicatedState::get_unresumed_teams`].
    pub unresumed_teams: OrdSet<Team>,
    teams: BTreeMap<Team, TeamDeliveries>,
    last_id: u64,
    commands: Vec<StateCommand>,
}

#[derive(Default)]
struct TeamDeliveries {
    queues: BTreeMap<Destination, DestinationQueue>,
}

impl DeliveryScheduler {
    /// Adds the new entries of `undelivered`. A team that exceeds [`MAX_UNDELIVERED_PER_TEAM`] loses its oldest notifications.
    pub fn add_notifications(
        &mut self,
        undelivered: &OrdMap<u64, Notification>,
        uptime: Duration,
        now: Timestamp,
    ) {
        let first_id = self.last_id + 1;
        for (&id, notification) in undelivered.range(first_id..) {
            self.last_id = id;
            let age = now.get_duration_since(notification.at);
            let expires_at = uptime + DELIVERY_TIMEOUT.saturating_sub(age);
            let team = self.teams.entry(notification.get_team()).or_default();
            let queue = team.queues.entry(notification.destination.clone()).or_default();
            queue.deliveries.insert(id, Delivery::new(notification.clone(), expires_at));
        }
        if self.last_id >= first_id {
            self.teams.values_mut().for_each(|team| team.drop_excess(&mut self.commands));
        }
    }

    /// Moves the deliveries of each failing destination to the destination that `find_destination` returns. That result may
    /// change only with `revision`.
    pub fn redirect_deliveries(
        &mut self,
        revision: u64,
        find_destination: impl Fn(&Notification) -> Destination,
    ) {
        for team in self.teams.values_mut() {
            let queues = team.queues.iter_mut();
            let redirected = Vec::from_iter(queues.flat_map(|(destination, queue)| {
                queue.take_redirected(destination, revision, &find_destination)
            }));
            for (destination, id, delivery) in redirected {
                team.queues.entry(destination).or_default().deliveries.insert(id, delivery);
            }
        }
    }

    /// Returns the destinations whose secrets the caller reads periodically, for [`Self::record_secret_hash`].
    pub fn list_failing_secrets(&self) -> Vec<(Team, Destination)> {
        let destinations = self.teams.iter().flat_map(|(name, team)| {
            let queues = team.queues.iter().filter(|(destination, queue)| {
                destination.get_secret_name().is_some() && queue.find_last_failure().is_some()
            });
            queues.map(|(destination, _)| (name.clone(), destination.clone()))
        });
        destinations.collect()
    }

    /// Retries at once the deliveries that failed with another value of the secret.
    pub fn record_secret_hash(&mut self, team: &Team, destination: &Destination, hash: u64) {
        if let Some(queue) = self.find_queue(team, destination) {
            queue.record_secret_hash(hash);
        }
    }

    /// Returns the requests to send now. The caller passes each result to [`Self::finish_request`].
    pub fn start_requests(&mut self, uptime: Duration) -> Vec<DeliveryRequest> {
        self.teams.retain(|_, team| {
            team.queues.retain(|_, queue| {
                queue.drop_expired(uptime, &mut self.commands);
                !queue.is_idle(uptime)
            });
            !team.queues.is_empty()
        });
        let mut request_count: usize =
            self.teams.values().map(TeamDeliveries::count_requests).sum();
        // A candidate's rank is the number of requests that its team would have in flight before it.
        let mut candidates = Vec::new();
        for (name, team) in &self.teams {
            if !self.unresumed_teams.contains(name) {
                let ranks = team.count_requests()..SHARED_REQUEST_COUNT;
                let ready_deliveries = ranks.zip(team.list_ready_deliveries(uptime));
                candidates.extend(ready_deliveries.map(|(rank, ready)| (rank, ready, name)));
            }
        }
        candidates.sort_unstable();
        let mut requests = Vec::new();
        for (rank, (_, id, destination), team) in candidates {
            let is_reserved = rank < RESERVED_REQUEST_COUNT;
            if request_count >= if is_reserved { MAX_REQUEST_COUNT } else { SHARED_REQUEST_COUNT } {
                break;
            }
            request_count += 1;
            requests.push((id, team.clone(), destination.clone()));
        }
        let start_request = |(id, team, destination)| {
            let notification = self.find_queue(&team, &destination)?.start_request(id)?;
            Some(DeliveryRequest { id, team, destination, notification })
        };
        requests.into_iter().filter_map(start_request).collect()
    }

    /// Returns a warning to log if the notification has failed for the first time, or is dropped.
    pub fn finish_request(
        &mut self,
        DeliveryRequest { id, team, destination, .. }: &DeliveryRequest,
        result: Result<(), DeliveryFailure>,
        uptime: Duration,
    ) -> Option<String> {
        let queue = self.teams.get_mut(team)?.queues.get_mut(destination)?;
        queue.finish_request(*id, result, uptime, &mut self.commands)
    }

    /// Returns the commands that record the deliveries and drops since the previous call.
    pub fn take_commands(&mut self) -> Vec<StateCommand> {
        std::mem::take(&mut self.commands)
    }

    pub fn list_problems(&self) -> Vec<Problem> {
        let problems = self.teams.iter().flat_map(|(name, team)| {
            let descriptions = team.queues.values().filter_map(DestinationQueue::describe_failure);
            (descriptions.take(MAX_PROBLEMS_PER_TEAM))
                .map(|description| Problem { description, team: Some(name.clone()) })
        });
        problems.collect()
    }

    fn find_queue(
        &mut self,
        team: &Team,
        destination: &Destination,
    ) -> Option<&mut DestinationQueue> {
        self.teams.get_mut(team)?.queues.get_mut(destination)
    }
}

impl TeamDeliveries {
    fn count_requests(&self) -> usize {
        self.queues.values().map(|queue| queue.request_count).sum()
    }

    /// Sorts by failure count, so that retries to one destination do not delay the first request to another.
    fn list_ready_deliveries(&self, uptime: Duration) -> Vec<(u32, u64, &Destination)> {
        let mut deliveries = Vec::from_iter(self.queues.iter().flat_map(|(destination, queue)| {
            let ready_deliveries = queue.list_ready_deliveries(destination.format, uptime);
            ready_deliveries
                .into_iter()
                .map(move |(failure_count, id)| (failure_count, id, destination))
        }));
        deliveries.sort_unstable();
        deliveries
    }

    fn drop_excess(&mut self, commands: &mut Vec<StateCommand>) {
        let count: usize = self.queues.values().map(|queue| queue.deliveries.len()).sum();
        if count <= MAX_UNDELIVERED_PER_TEAM {
            return;
        }
        let mut ids =
            Vec::from_iter(self.queues.values().flat_map(|queue| queue.deliveries.keys().copied()));
        let (dropped_ids, &mut oldest_retained_id, _) =
            ids.select_nth_unstable(count - MAX_UNDELIVERED_PER_TEAM);
        commands.extend(dropped_ids.iter().copied().map(StateCommand::DropNotification));
        for queue in self.queues.values_mut() {
            queue.deliveries.retain(|&id, _| id >= oldest_retained_id);
        }
    }
}
