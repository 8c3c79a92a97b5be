//! One team's deliveries to one destination.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stagger_model::text::format_count;
use stagger_model::{AlertKind, Destination, NotificationFormat, format_duration};

use super::{DELIVERY_TIMEOUT, DeliveryFailure, MAX_REQUESTS_PER_DESTINATION, RetryPolicy};
use crate::{Notification, StateCommand};

const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct DestinationQueue {
    pub deliveries: BTreeMap<u64, Delivery>,
    /// Includes the requests of deliveries that were dropped or redirected while in flight.
    pub request_count: usize,
    /// The end of the `Retry-After` period.
    blocked_until: Duration,
}

pub(super) struct Delivery {
    notification: Notification,
    incident_keys: Vec<String>,
    expires_at: Duration,
    phase: DeliveryPhase,
    failure_count: u32,
    last_failure: Option<DeliveryFailure>,
    /// The revision of the jobs at which the destination was last compared with their `notify`.
    checked_revision: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DeliveryPhase {
    Pending {
        ready_at: Duration,
    },
    InFlight,
    /// Waits for a corrected address until it expires.
    Rejected,
}

impl Delivery {
    pub fn new(notification: Notification, expires_at: Duration) -> Self {
        let groups = notification.digest.groups.iter();
        Self {
            incident_keys: groups.filter_map(|group| group.format_incident_key()).collect(),
            notification,
            expires_at,
            phase: DeliveryPhase::Pending { ready_at: Duration::ZERO },
            failure_count: 0,
            last_failure: None,
            checked_revision: None,
        }
    }

    fn resolves_incident(&self) -> bool {
        self.notification.digest.groups.iter().any(|group| group.alert.kind == AlertKind::Recovered)
    }

    fn reset_retries(&mut self) {
        self.phase = DeliveryPhase::Pending { ready_at: Duration::ZERO };
        (self.failure_count, self.last_failure) = (0, None);
    }
}

impl DestinationQueue {
    pub fn is_idle(&self, uptime: Duration) -> bool {
        self.deliveries.is_empty() && self.request_count == 0 && self.blocked_until <= uptime
    }

    pub fn find_last_failure(&self) -> Option<&DeliveryFailure> {
        self.deliveries.values().rev().find_map(|delivery| delivery.last_failure.as_ref())
    }

    /// Returns the failure count and the ID of the deliveries that may start now, first attempts first.
    pub fn list_ready_deliveries(
        &self,
        format: NotificationFormat,
        uptime: Duration,
    ) -> Vec<(u32, u64)> {
        let mut ready_deliveries = Vec::new();
        if uptime < self.blocked_until || self.request_count >= MAX_REQUESTS_PER_DESTINATION {
            return ready_deliveries;
        }
        // A trigger that PagerDuty receives after its resolve would open an incident that nothing resolves.
        let mut earlier_keys = BTreeSet::new();
        for (&id, delivery) in &self.deliveries {
            let awaits_trigger =
                delivery.incident_keys.iter().any(|key| earlier_keys.contains(key))
                    && delivery.resolves_incident();
            if format == NotificationFormat::Pagerduty {
                earlier_keys.extend(&delivery.incident_keys);
            }
            if matches!(delivery.phase, DeliveryPhase::Pending { ready_at } if ready_at <= uptime)
                && !awaits_trigger
            {
                ready_deliveries.push((delivery.failure_count, id));
            }
        }
        ready_deliveries.sort_unstable();
        ready_deliveries.truncate(MAX_REQUESTS_PER_DESTINATION - self.request_count);
        ready_deliveries
    }

    pub fn start_request(&mut self, id: u64) -> Option<Notification> {
        let delivery = self.deliveries.get_mut(&id)?;
        delivery.phase = DeliveryPhase::InFlight;
        self.request_count += 1;
        Some(delivery.notification.clone())
    }

    pub fn finish_request(
        &mut self,
        id: u64,
        result: Result<(), DeliveryFailure>,
        uptime: Duration,
        commands: &mut Vec<StateCommand>,
    ) -> Option<String> {
        self.request_count -= 1;
        let Err(failure) = result else {
            let delivery = self.deliveries.remove(&id)?;
            commands.push(StateCommand::AcknowledgeNotification(id));
            // The incident is open now, so a rejected trigger of it would only block its resolve.
            if delivery.notification.destination.format == NotificationFormat::Pagerduty {
                self.drop_rejected(commands, |other| other.incident_keys == delivery.incident_keys);
            }
            return None;
        };
        if let RetryPolicy::After(delay) = failure.retry_policy {
            self.blocked_until = self.blocked_until.max(uptime + delay.min(DELIVERY_TIMEOUT));
        }
        let delivery = self.deliveries.get_mut(&id)?;
        if uptime >= delivery.expires_at {
            self.deliveries.remove(&id);
            commands.push(StateCommand::DropNotification(id));
            let (description, timeout) = (failure.description, format_duration(DELIVERY_TIMEOUT));
            return Some(format!("{description}; dropping notification {id} after {timeout}"));
        }
        let delay = MIN_RETRY_DELAY.saturating_mul(2_u32.saturating_pow(delivery.failure_count));
        delivery.phase = match failure.retry_policy {
            RetryPolicy::Never => DeliveryPhase::Rejected,
            _ => DeliveryPhase::Pending { ready_at: uptime + delay.min(MAX_RETRY_DELAY) },
        };
        delivery.failure_count += 1;
        let description = failure.description.clone();
        delivery.last_failure.replace(failure).is_none().then_some(description)
    }

    pub fn drop_expired(&mut self, uptime: Duration, commands: &mut Vec<StateCommand>) {
        self.drop_rejected(commands, |delivery| uptime >= delivery.expires_at);
    }

    fn drop_rejected(
        &mut self,
        commands: &mut Vec<StateCommand>,
        is_selected: impl Fn(&Delivery) -> bool,
    ) {
        let dropped = self.deliveries.extract_if(.., |_, delivery| {
            delivery.phase == DeliveryPhase::Rejected && is_selected(delivery)
        });
        commands.extend(dropped.map(|(id, _)| StateCommand::DropNotification(id)));
    }

    pub fn record_secret_hash(&mut self, hash: u64) {
        for delivery in self.deliveries.values_mut() {
            let failure = delivery.last_failure.as_ref();
            if failure.is_some_and(|failure| failure.secret_hash != Some(hash))
                && delivery.phase != DeliveryPhase::InFlight
            {
                delivery.reset_retries();
                self.blocked_until = Duration::ZERO;
            }
        }
    }

    /// Removes the deliveries that belong to another destination, and returns each with that destination. A destination
    /// that works keeps its deliveries, because a run notifies the destinations that it recorded.
    pub fn take_redirected(
        &mut self,
        own_destination: &Destination,
        revision: u64,
        find_destination: impl Fn(&Notification) -> Destination,
    ) -> Vec<(Destination, u64, Delivery)> {
        let mut destinations = Vec::new();
        if self.find_last_failure().is_some() {
            for (&id, delivery) in &mut self.deliveries {
                if delivery.checked_revision.replace(revision) != Some(revision) {
                    let destination = find_destination(&delivery.notification);
                    destinations
                        .extend((destination != *own_destination).then_some((destination, id)));
                }
            }
        }
        let take_delivery = |(destination, id)| {
            let mut delivery = self.deliveries.remove(&id)?;
            delivery.reset_retries();
            Some((destination, id, delivery))
        };
        destinations.into_iter().filter_map(take_delivery).collect()
    }

    pub fn describe_failure(&self) -> Option<String> {
        let DeliveryFailure { description, retry_policy, .. } = self.find_last_failure()?;
        let failed_delivery = self.deliveries.values().rfind(|item| item.last_failure.is_some())?;
        let job = &failed_delivery.notification.digest.groups.first()?.alert.launch.job;
        let (count, team) = (format_count(self.deliveries.len(), "notification"), job.get_team());
        Some(match retry_policy {
            RetryPolicy::Never => format!(
                "{description}; retaining {count} of team {team} for {}: correct the address in `notify` of job {job}",
                format_duration(DELIVERY_TIMEOUT)
            ),
            _ => format!(
                "{description}; retrying {count} of team {team}: check the address in `notify` of job {job}"
            ),
        })
    }
}
