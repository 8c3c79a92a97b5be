use std::assert_matches;

use stagger_model::{
    HistoryEvent, IN_PROCESS_STREAM_PREFIX, LaunchRow, LostLaunchRange, PublishStatus,
    STREAM_MAX_AGE, StreamInfo,
};

use super::scenario::*;
use crate::outbox::{MAX_LOST_RANGES, StreamComparison};
use crate::{Outbox, OutboxCommand, PublishOutcome, StateCommand};

fn create_stream(identity: &str, last_sequence: u64) -> StreamInfo {
    StreamInfo { identity: identity.into(), last_sequence, last_writer: None }
}

/// Returns the status of each launch row that `command` produces.
fn update_outbox(scenario: &mut ReplicaFixture, command: OutboxCommand) -> Vec<PublishStatus> {
    let get_status = |event| match event {
        HistoryEvent::Launch(LaunchRow::Launched(_, status)) => Some(status),
        _ => None,
    };
    scenario
        .run_leader_iteration(vec![StateCommand::UpdateOutbox(command)])
        .events
        .into_iter()
        .filter_map(get_status)
        .collect()
}

/// Creates three launches, which have the sequences 11 to 13.
fn create_scenario() -> ReplicaFixture {
    let mut scenario = ReplicaFixture::new([("job", create_scheduled_spec())]);
    scenario.advance_clock_to(180);
    assert_eq!(
        update_outbox(&mut scenario, OutboxCommand::from_stream(create_stream("first", 10))),
        []
    );
    scenario
}

#[test]
fn ignores_duplicate_acknowledgement() {
    let mut scenario = create_scenario();
    let command = OutboxCommand::from_stored_batch(11, 1);
    assert_matches!(
        update_outbox(&mut scenario, command.clone())[..],
        [PublishStatus::Stored { sequence: 11, .. }]
    );
    assert_eq!(update_outbox(&mut scenario, command), []);
    assert_eq!(scenario.list_launch_times(), [120, 180]);
}

#[test]
fn requeues_displaced_launch_without_changing_other_sequences() {
    let mut scenario = create_scenario();
    let publish_outcomes = vec![PublishOutcome::Displaced];
    let command =
        OutboxCommand::Acknowledge { first_sequence: 11, publish_outcomes, last_sequence: 11 };
    assert_eq!(update_outbox(&mut scenario, command), []);
    assert_eq!(scenario.list_launch_times(), [120, 180, 60]);
    assert_matches!(
        scenario.get_state().outbox.compare_with_stream(&create_stream("first", 11)),
        StreamComparison::Consistent { next_sequence: 12 }
    );
}

#[test]
fn marks_pending_launches_unconfirmed_when_stream_is_replaced() {
    let mut scenario = create_scenario();
    let statuses =
        update_outbox(&mut scenario, OutboxCommand::from_stream(create_stream("second", 0)));
    assert_eq!(statuses, [PublishStatus::Unconfirmed; 3]);
    assert!(scenario.get_state().outbox.is_empty());
}

/// Applies a `Bind` for each time in seconds, stream identity and last sequence, and returns the lost ranges.
fn bind_streams<'a>(
    bindings: impl IntoIterator<Item = (i64, &'a str, u64)>,
) -> Vec<LostLaunchRange> {
    let mut outbox = Outbox::default();
    for (seconds, identity, last_sequence) in bindings {
        let command = OutboxCommand::from_stream(create_stream(identity, last_sequence));
        outbox.apply_command(create_timestamp(seconds), command, &mut Vec::new());
    }
    outbox.list_lost_ranges().into()
}

fn create_lost_range(retained_sequence: u64, first: i64, last: i64) -> LostLaunchRange {
    let (first_published_at, detected_at) = (create_timestamp(first), create_timestamp(last));
    LostLaunchRange { retained_sequence, first_published_at, detected_at }
}

#[test]
fn records_acknowledged_launches_of_truncated_or_replaced_stream_as_lost() {
    let ranges =
        bind_streams([(1, "first", 10), (5, "first", 7), (9, "second", 0), (12, "third", 0)]);
    assert_eq!(ranges, [create_lost_range(7, 1, 5), create_lost_range(0, 1, 9)]);
    let is_lost =
        |(sequence, seconds)| ranges[0].contains_launch(sequence, create_timestamp(seconds));
    assert_eq!(
        [(8, 1), (8, 5), (7, 3), (8, 0), (8, 6)].map(is_lost),
        [true, true, false, false, false]
    );
}

#[test]
fn records_no_loss_for_expired_launches_or_in_process_stream() {
    let seconds = STREAM_MAX_AGE.as_secs() as i64 + 100;
    assert_eq!(
        bind_streams([(1, "first", 10), (seconds, "second", 0)]),
        [create_lost_range(0, 100, seconds)]
    );
    assert_eq!(bind_streams([(1, IN_PROCESS_STREAM_PREFIX, 10), (2, "second", 0)]), []);
}

#[test]
fn merges_oldest_lost_ranges_above_limit() {
    let truncate_stream = |count: usize| {
        bind_streams((0..=count).map(|index| (index as i64, "first", 1_000 - index as u64)))
    };
    for (loss_count, oldest_range) in [
        (MAX_LOST_RANGES, create_lost_range(999, 0, 1)),
        (MAX_LOST_RANGES + 1, create_lost_range(998, 0, 2)),
    ] {
        let ranges = truncate_stream(loss_count);
        assert_eq!((ranges.len(), ranges[0]), (MAX_LOST_RANGES, oldest_range));
    }
}
