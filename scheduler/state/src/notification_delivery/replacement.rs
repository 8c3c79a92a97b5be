//! Finds the destination that an edit of `notify` has put in the place of another.

use stagger_model::{AlertKind, Destination, JobName, NotifyRule};

use crate::{Notification, ReplicatedState};

impl ReplicatedState {
    /// Returns the destination of `notification`, unless one of its jobs has replaced that destination, and none still lists it.
    pub fn find_current_destination(&self, notification: &Notification) -> Destination {
        let lists_destination = |name: &JobName| {
            self.timetable.get_job(name).is_some_and(|job| {
                job.spec.iter_destinations().any(|other| *other == notification.destination)
            })
        };
        let mut jobs = (notification.digest.groups.iter())
            .flat_map(|group| std::iter::once(&group.alert.launch.job).chain(&group.other_jobs));
        if jobs.any(lists_destination) {
            return notification.destination.clone();
        }
        let replacement = notification.digest.groups.iter().find_map(|group| {
            let alert = &group.alert;
            let recorded_rules = alert.notify_rules.as_deref().unwrap_or_default();
            let current_rules = self.list_current_notify_rules(alert);
            find_replacement(&notification.destination, alert.kind, recorded_rules, &current_rules)
        });
        replacement.unwrap_or_else(|| notification.destination.clone())
    }
}

/// Pairs the removed destinations of each format with the added ones, in order. If none of that format was added, the edit
/// may have corrected the format too. A destination that was already listed is no replacement, since it has its own notification.
pub(super) fn find_replacement(
    destination: &Destination,
    kind: AlertKind,
    recorded_rules: &[NotifyRule],
    current_rules: &[NotifyRule],
) -> Option<Destination> {
    if current_rules.iter().any(|rule| rule.destination == *destination) {
        return None;
    }
    let removed = subtract_destinations(recorded_rules, current_rules, kind);
    let added = subtract_destinations(current_rules, recorded_rules, kind);
    let has_same_format = |other: &&Destination| other.format == destination.format;
    let mut removed_of_format = removed.iter().copied().filter(has_same_format);
    // An alert of format 1 has no recorded rules.
    let index = removed_of_format.position(|other| other == destination).unwrap_or(0);
    let has_new_format =
        |other: &&Destination| removed.iter().all(|old| old.format != other.format);
    let replacement = added.iter().copied().filter(has_same_format).take(index + 1).last();
    replacement.or_else(|| added.iter().copied().find(has_new_format)).cloned()
}

/// Returns the destinations of `rules` that receive `kind`, and that `other_rules` do not have.
fn subtract_destinations<'a>(
    rules: &'a [NotifyRule],
    other_rules: &[NotifyRule],
    kind: AlertKind,
) -> Vec<&'a Destination> {
    let destinations = rules.iter().filter(|rule| rule.on.contains(&kind));
    (destinations.map(|rule| &rule.destination))
        .filter(|&destination| other_rules.iter().all(|rule| rule.destination != *destination))
        .collect()
}
