//! Batches alerts into notifications for each team and destination, and retains each until it is delivered.
//!
//! Each destination has two channels. The urgent channel has the first alert of each kind and subject, and sends it within three
//! seconds. The other has the repeats, and doubles its interval while they continue, so a one-hour outage produces about 20
//! notifications.

mod digest;
mod incidents;
#[cfg(test)]
mod tests;

use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};
use stagger_engine::LogEntryTime;
use stagger_model::{
    Alert, AlertKind, AlertSubject, Destination, JobName, NotificationFormat, NotifyRule, Team,
    Timestamp, format,
};

pub use digest::{AlertDigest, AlertGroup};
use incidents::{IncidentKey, IncidentTracker};

/// Collects the alerts that one event causes in consecutive log entries.
const BATCH_DELAY: Duration = Duration::from_secs(1);
/// Leaves two of the five seconds within which a first alert must arrive for the commit and the delivery.
const MAX_URGENT_INTERVAL: Duration = Duration::from_secs(3);
const MIN_INTERVAL: Duration = Duration::from_secs(5);
/// The maximum interval between repeats, and the idle time after which the interval resets to [`MIN_INTERVAL`].
const MAX_INTERVAL: Duration = Duration::from_secs(300);
/// An alert is a repeat within this time of another with the same kind and subject. It covers a job that runs every five minutes.
const REPEAT_WINDOW: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct NotificationQueue {
    #[cbor(n(0), with = "format::foreign")]
    channels: OrdMap<ChannelKey, Channel>,
    #[cbor(n(1), with = "format::foreign")]
    timers: OrdSet<(Duration, ChannelKey)>,
    #[n(2)]
    last_id: u64,
    #[cbor(n(3), with = "format::foreign")]
    pub undelivered: OrdMap<u64, Notification>,
    #[cbor(n(4), default)]
    incidents: IncidentTracker,
}

/// Teams that use the same destination have separate channels, so that one team's alerts neither delay nor displace another's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
struct ChannelKey {
    #[n(0)]
    destination: Destination,
    /// `None` in format 1, whose channels were shared by all teams.
    #[n(1)]
    team: Option<Team>,
    #[cbor(n(2), default)]
    is_urgent: bool,
}

/// Its times are monotonic.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
struct Channel {
    #[n(0)]
    digest: AlertDigest,
    #[n(1)]
    next_allowed_at: Duration,
    #[n(2)]
    timer_at: Duration,
    #[n(3)]
    interval: Duration,
    /// The time of the last alert of each subject and kind. It is empty in an urgent channel.
    #[cbor(n(4), default, with = "format::foreign")]
    last_alert_times: OrdMap<RepeatKey, Duration>,
}

/// The last element is whether the alert has a root cause, so that a job's own alert is never a repeat of those downstream.
type RepeatKey = (AlertSubject, AlertKind, bool);

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct Notification {
    #[n(0)]
    pub destination: Destination,
    #[n(1)]
    pub at: Timestamp,
    #[n(2)]
    pub digest: AlertDigest,
}

impl Notification {
    pub fn get_team(&self) -> Team {
        self.digest.groups.first().map_or_default(|group| Team::from_job(&group.alert.launch.job))
    }
}

impl NotificationQueue {
    /// Queues `alert` once for each destination whose rules select it, unless it is muted.
    pub(crate) fn add_alert(&mut self, alert: &Alert, now: LogEntryTime) {
        let rules = alert.notify_rules.as_deref().unwrap_or_default();
        self.incidents.record_missing_launches(alert);
        if alert.details.is_muted {
            return;
        }
        for (index, NotifyRule { destination, .. }) in rules.iter().enumerate() {
            if rules[..index].iter().any(|rule| rule.destination == *destination) {
                continue;
            }
            let own_rules = rules.iter().filter(|rule| rule.destination == *destination);
            let kinds = Vec::from_iter(own_rules.flat_map(|rule| &rule.on).copied());
            let has_incident = alert.kind.opens_incident() && kinds.contains(&AlertKind::Recovered);
            if kinds.contains(&alert.kind) {
                self.queue_alert(destination, alert, has_incident, now);
            } else if has_incident && !kinds.iter().any(|kind| kind.opens_incident()) {
                // The destination is sent no incidents, so it receives the recovery from every incident.
                self.incidents.join_incident(destination, alert.get_subject(), alert);
            }
        }
    }

    /// Queues `alert` as format 1 did. Its log acknowledges notifications by ID, so the replay must create the same ones.
    pub(crate) fn add_format_1_alert(&mut self, alert: &Alert, now: LogEntryTime) {
        let rules = alert.notify_rules.as_deref().unwrap_or_default();
        for rule in rules.iter().filter(|rule| rule.on.contains(&alert.kind)) {
            let key =
                ChannelKey { destination: rule.destination.clone(), team: None, is_urgent: false };
            self.update_digest(key, now, |digest| {
                digest.add_alert(alert, digest.select_subject(alert), None)
            });
        }
    }

    fn queue_alert(
        &mut self,
        destination: &Destination,
        alert: &Alert,
        has_incident: bool,
        now: LogEntryTime,
    ) {
        let team = Some(Team::from_job(&alert.launch.job));
        let mut key = ChannelKey { destination: destination.clone(), team, is_urgent: false };
        let is_first = self.record_alert_time(&key, alert, now.monotonic);
        key.is_urgent = true;
        key.is_urgent = is_first
            || self.channels.get(&key).is_some_and(|channel| channel.digest.has_group(alert));
        let channel = self.channels.get(&key);
        let subject = channel
            .map_or_else(|| alert.get_subject(), |channel| channel.digest.select_subject(alert));
        let opened_at =
            has_incident.then(|| self.incidents.join_incident(destination, subject.clone(), alert));
        self.update_digest(key, now, |digest| digest.add_alert(alert, subject, opened_at));
    }

    /// Returns whether `alert` is the first of its kind and subject within [`REPEAT_WINDOW`].
    fn record_alert_time(&mut self, key: &ChannelKey, alert: &Alert, now: Duration) -> bool {
        if !self.channels.contains_key(key) {
            // The first repeat follows the first alert's notification by `MIN_INTERVAL`.
            let next_allowed_at = now + BATCH_DELAY + MIN_INTERVAL;
            let channel = Channel { next_allowed_at, interval: MIN_INTERVAL, ..Channel::default() };
            self.store_channel(key.clone(), channel, next_allowed_at + MAX_INTERVAL);
        }
        let repeat_key = (alert.get_subject(), alert.kind, alert.details.root_cause.is_some());
        let channel = self.channels.get_mut(key);
        let last_alert_at =
            channel.and_then(|channel| channel.last_alert_times.insert(repeat_key, now));
        last_alert_at.is_none_or(|at| at + REPEAT_WINDOW <= now)
    }

    /// Returns whether `job` is in an incident, or has a launch that must succeed before it recovers.
    pub(crate) fn list_missing_launches(&self, job: &JobName) -> Vec<stagger_model::LaunchName> {
        self.incidents.list_missing_launches(job)
    }

    pub(crate) fn is_job_affected(&self, job: &JobName) -> bool {
        self.incidents.is_job_affected(job)
    }

    /// Records that the launch of `recovery` is no longer missing, and queues `recovery` for each incident that this closes.
    /// Returns whether the job has recovered from an incident.
    pub(crate) fn resolve_launch(&mut self, recovery: &Alert, now: LogEntryTime) -> bool {
        let Some(closed_incidents) = self.incidents.resolve_launch(&recovery.launch) else {
            return false;
        };
        for (IncidentKey { destination, team, subject }, incident) in closed_incidents {
            let key = ChannelKey { destination, team: Some(team), is_urgent: false };
            let repeats = self.take_incident_repeats(&key, &subject, incident.opened_at);
            let alert = Alert { notify_rules: incident.notify_rules, ..recovery.clone() };
            let recovery_group = AlertGroup::new(alert, subject, Some(incident.opened_at));
            self.update_digest(ChannelKey { is_urgent: true, ..key }, now, |digest| {
                repeats
                    .into_iter()
                    .chain([recovery_group])
                    .for_each(|group| digest.push_group(group))
            });
        }
        true
    }

    /// Removes the pending repeats of an incident, which would reopen it if they followed its recovery. The subject's next alert
    /// is a first alert.
    fn take_incident_repeats(
        &mut self,
        key: &ChannelKey,
        subject: &AlertSubject,
        opened_at: Timestamp,
    ) -> Vec<AlertGroup> {
        let Some(channel) = self.channels.get_mut(key) else { return Vec::new() };
        for &kind in AlertKind::ALL.iter().filter(|kind| kind.opens_incident()) {
            for has_root_cause in [false, true] {
                channel.last_alert_times.remove(&(subject.clone(), kind, has_root_cause));
            }
        }
        channel.digest.take_incident_groups(opened_at)
    }

    /// Removes `job` from its incidents, without a recovery.
    pub(crate) fn remove_job(&mut self, job: &JobName) {
        self.incidents.remove_job(job);
    }

    fn update_digest(
        &mut self,
        key: ChannelKey,
        now: LogEntryTime,
        update: impl FnOnce(&mut AlertDigest),
    ) {
        let mut channel = self.channels.remove(&key).unwrap_or_default();
        let timer_at = match channel.digest.total_count {
            0 => channel.next_allowed_at.max(now.monotonic + BATCH_DELAY),
            _ => channel.timer_at,
        };
        update(&mut channel.digest);
        if channel.digest.is_full() {
            self.create_notifications(
                &key.destination,
                std::mem::take(&mut channel.digest),
                now.wall,
            );
        }
        self.store_channel(key, channel, timer_at);
    }

    fn store_channel(&mut self, key: ChannelKey, channel: Channel, timer_at: Duration) {
        self.timers.remove(&(channel.timer_at, key.clone()));
        self.timers.insert((timer_at, key.clone()));
        self.channels.insert(key, Channel { timer_at, ..channel });
    }

    pub(crate) fn get_next_timer(&self) -> Option<Duration> {
        self.timers.get_min().map(|&(at, _)| at)
    }

    pub(crate) fn fire_timers(&mut self, now: LogEntryTime) {
        while self.get_next_timer().is_some_and(|at| at <= now.monotonic)
            && let Some((_, key)) = self.timers.remove_min()
        {
            let Some(Channel { digest, interval, last_alert_times, .. }) =
                self.channels.remove(&key)
            else {
                continue;
            };
            let last_alert_times = OrdMap::from_iter(
                last_alert_times.into_iter().filter(|&(_, at)| now.monotonic < at + REPEAT_WINDOW),
            );
            let (min_interval, max_interval) = if key.is_urgent {
                (BATCH_DELAY, MAX_URGENT_INTERVAL)
            } else {
                (MIN_INTERVAL, MAX_INTERVAL)
            };
            let interval = match digest.total_count {
                0 if last_alert_times.is_empty() => continue,
                0 => Duration::ZERO,
                _ => (interval * 2).clamp(min_interval, max_interval),
            };
            self.create_notifications(&key.destination, digest, now.wall);
            let next_allowed_at = now.monotonic + interval;
            let channel =
                Channel { next_allowed_at, interval, last_alert_times, ..Channel::default() };
            self.store_channel(key, channel, next_allowed_at + max_interval);
        }
    }

    /// Creates one notification, or one for each group for PagerDuty, where a request concerns one incident.
    fn create_notifications(
        &mut self,
        destination: &Destination,
        digest: AlertDigest,
        at: Timestamp,
    ) {
        let digests = match destination.format {
            NotificationFormat::Pagerduty => {
                digest.groups.into_iter().map(AlertDigest::from).collect()
            }
            _ => vec![digest],
        };
        for digest in digests.into_iter().filter(|digest| digest.total_count > 0) {
            self.last_id += 1;
            self.undelivered.insert(
                self.last_id,
                Notification { destination: destination.clone(), at, digest },
            );
        }
    }
}
