//! Checks the guarantee "Never twice": a launch is stored at most once, and an attempt starts at most once.

use stagger_model::work::AttemptAssignment;

use super::ExternalEffects;
use crate::nats::NatsModel;

pub fn assert_launch_stored_once(ground_truth: &mut ExternalEffects, nats: &NatsModel, name: &str) {
    let sequence = nats.stream.len() + 1;
    let previous_entry =
        ground_truth.stored_launches.insert(name.into(), (nats.incarnation, sequence));
    assert!(
        previous_entry.is_none(),
        "never twice: duplicate launch {name} stored at sequence {sequence}, previously at (incarnation, sequence) {previous_entry:?}"
    );
}

pub fn assert_attempt_started_once(
    ground_truth: &mut ExternalEffects,
    assignment: &AttemptAssignment,
    epoch: u32,
) {
    let (launch, number) = (&assignment.launch, assignment.id.key.number);
    let previous_entry =
        ground_truth.get_item_mut(assignment).attempts.insert(number, (epoch, None));
    // A restored log lacks the attempt numbers used after the backup, so an operator's rerun may reuse one.
    let is_exempt = |&(previous_epoch, _): &(u32, _)| {
        previous_epoch != epoch && ground_truth.rerun_counts.contains_key(launch)
    };
    assert!(
        previous_entry.as_ref().is_none_or(is_exempt),
        "never twice: attempt {number} of {launch} started twice"
    );
}
