//! Tests the detection of other clusters, and of old copies of the log.

use super::*;
use crate::StreamConflict::{LogBehind, OtherCluster, WorkerAhead};

const EARLIER_EPOCH: ClusterIdentity = ClusterIdentity { epoch: ClusterEpoch(4), ..CLUSTER };
const LATER_EPOCH: ClusterIdentity = ClusterIdentity { epoch: ClusterEpoch(6), ..CLUSTER };
const OTHER_CLUSTER: ClusterIdentity = ClusterIdentity { id: Timestamp::MAX, ..CLUSTER };
const CLAIM_PROBE: PublisherAction = Probe { cluster: CLUSTER, timeout: CLAIM_TIMEOUT };
const SHORT_PROBE: PublisherAction = Probe { cluster: CLUSTER, timeout: PROBE_TIMEOUT };

fn create_owned_stream(owner: Option<ClusterIdentity>, last_sequence: u64) -> StreamInfo {
    let last_writer = owner.map(|cluster| StreamWriter { cluster, ..WRITER });
    StreamInfo { last_writer, ..create_stream(last_sequence) }
}

/// Creates a cluster that has been taken over, and has found the stream of `owner`.
fn start_claim(owner: Option<ClusterIdentity>) -> PublisherFixture {
    let mut fixture = PublisherFixture::new([]);
    fixture.outbox.unbind_stream(true, &mut Vec::new());
    assert_eq!(fixture.send_input(StreamInspected(create_owned_stream(owner, 20))), CLAIM_PROBE);
    assert!(!fixture.publisher.get_stream_status().is_verified());
    fixture
}

#[track_caller]
fn assert_stand_down(
    mut fixture: PublisherFixture,
    input: PublisherInput,
    conflict: StreamConflict,
) {
    assert_eq!(fixture.send_input(input), Submit(OutboxCommand::StandDown(conflict)));
    assert!(!fixture.publisher.get_stream_status().is_verified());
    assert_eq!(fixture.send_input(Done), WaitForCommit);
    fixture.apply_command(OutboxCommand::StandDown(conflict));

    // A later leader does not inspect the stream either, so it never recreates the stream of the owner.
    fixture.publisher = Publisher::default();
    assert_eq!(fixture.send_input(Done), WAIT_FOR_ENTRY);
    assert_eq!(fixture.get_blocker_reason().unwrap(), "the cluster has stood down");
}

#[test]
fn stands_down_if_owner_of_new_stream_responds() {
    for owner in [OTHER_CLUSTER, EARLIER_EPOCH] {
        assert_stand_down(start_claim(Some(owner)), Probed(Some(owner)), OtherCluster(owner));
    }
}

#[test]
fn claims_stream_only_if_it_is_unchanged_after_unanswered_probe() {
    for owner in [Some(EARLIER_EPOCH), Some(OTHER_CLUSTER), None] {
        let mut fixture = start_claim(owner);
        assert_eq!(fixture.send_input(Probed(None)), INSPECT_STREAM);
        let stream = create_owned_stream(owner, 21);
        let inputs =
            [StreamInspected(stream.clone()), StreamInspected(stream.clone()), Probed(None)];
        assert_eq!(
            inputs.map(|input| fixture.send_input(input)),
            [INSPECT_STREAM, CLAIM_PROBE, INSPECT_STREAM]
        );
        assert_eq!(
            fixture.send_input(StreamInspected(stream.clone())),
            Submit(OutboxCommand::from_stream(stream))
        );
    }
}

#[test]
fn repeats_probe_after_reconnection() {
    let mut fixture = start_claim(Some(OTHER_CLUSTER));
    fixture.connection_id = Some(2);
    assert_eq!(fixture.send_input(Probed(None)), ConfirmLeadership);
}

#[test]
fn yields_claimed_stream_to_recorded_owner_or_earlier_epoch() {
    let start_probe = |owner| {
        let mut fixture = PublisherFixture::new(11..=11);
        assert_eq!(
            fixture.send_input(StreamInspected(create_owned_stream(owner, 10))),
            SHORT_PROBE
        );
        fixture
    };
    for (owner, other) in [(Some(LATER_EPOCH), LATER_EPOCH), (None, EARLIER_EPOCH)] {
        assert_stand_down(start_probe(owner), Probed(Some(other)), OtherCluster(other));
    }
    for other in [None, Some(LATER_EPOCH)] {
        assert_eq!(start_probe(None).send_input(Probed(other)), create_publish_action(11..=11));
    }
}

#[test]
fn stands_down_without_probe_if_other_cluster_replaced_stream() {
    for (owner, last_sequence) in [(LATER_EPOCH, 1), (EARLIER_EPOCH, 0), (OTHER_CLUSTER, 0)] {
        let stream = create_owned_stream(Some(owner), last_sequence);
        let input = StreamInspected(StreamInfo { identity: "recreated".into(), ..stream });
        assert_stand_down(PublisherFixture::new([]), input, OtherCluster(owner));
    }
}

#[test]
fn claims_empty_stream_that_restored_copy_created() {
    let stream =
        StreamInfo { identity: "recreated".into(), ..create_owned_stream(Some(LATER_EPOCH), 0) };
    assert_eq!(PublisherFixture::new([]).send_input(StreamInspected(stream)), CLAIM_PROBE);
}

#[test]
fn new_or_restored_cluster_never_claims_stream_of_another_id() {
    let mut restored_outbox = Outbox::default();
    restored_outbox.unbind_stream(false, &mut Vec::new());
    for outbox in [Outbox::default(), restored_outbox] {
        let create_fixture =
            || PublisherFixture { outbox: outbox.clone(), ..PublisherFixture::new([]) };
        let create_input = |owner| StreamInspected(create_owned_stream(owner, 20));
        let input = create_input(Some(OTHER_CLUSTER));
        assert_stand_down(create_fixture(), input, OtherCluster(OTHER_CLUSTER));
        for owner in [Some(EARLIER_EPOCH), None] {
            assert_eq!(create_fixture().send_input(create_input(owner)), CLAIM_PROBE);
        }
    }
}

#[test]
fn restored_copy_probes_and_publishes_nothing_until_resume() {
    for owner in [EARLIER_EPOCH, CLUSTER] {
        let stream = create_owned_stream(Some(owner), 10);
        let start_probe = || {
            let mut fixture = PublisherFixture::new([]);
            fixture.outbox.unbind_stream(false, &mut Vec::new());
            fixture.apply_command(OutboxCommand::from_stream(stream.clone()));
            fixture.outbox.push_launch(create_launch(11));
            assert_eq!(fixture.send_input(StreamInspected(stream.clone())), SHORT_PROBE);
            fixture
        };
        assert_stand_down(start_probe(), Probed(Some(EARLIER_EPOCH)), OtherCluster(EARLIER_EPOCH));

        let mut fixture = start_probe();
        assert_eq!(
            [Probed(None), Done, StreamInspected(stream.clone())]
                .map(|input| fixture.send_input(input)),
            [Sleep(PROVISIONAL_CHECK_INTERVAL), INSPECT_STREAM, SHORT_PROBE]
        );
        assert_eq!(fixture.get_blocker_reason(), None);
        fixture.outbox.record_resume();
        assert_matches!(fixture.send_input(Probed(None)), Publish { first_sequence: 11, .. });
    }
}

#[test]
fn ignores_only_probe_responses_of_own_epoch_stale_peers_and_provisional_copies() {
    for (cluster, is_provisional, follower_id, is_competing) in [
        (CLUSTER, false, None, false),
        (EARLIER_EPOCH, false, Some("peer"), false),
        // The original of a restored copy, and the leader of a cloned cluster's original.
        (EARLIER_EPOCH, false, Some("other"), true),
        (EARLIER_EPOCH, false, None, true),
        (EARLIER_EPOCH, true, None, true),
        (LATER_EPOCH, true, None, false),
        (LATER_EPOCH, false, Some("peer"), true),
        (OTHER_CLUSTER, true, Some("peer"), true),
    ] {
        let response =
            ProbeResponse { cluster, is_provisional, follower_id: follower_id.map(Into::into) };
        assert_eq!(ProbeResponse::from_text(&response.to_string()).as_ref(), Some(&response));
        assert_eq!(
            response.is_competing_with(CLUSTER, &["peer".into()]),
            is_competing,
            "{response}"
        );
    }
}

#[test]
fn ends_pass_when_cluster_stands_down_for_other_evidence() {
    for is_inspected in [false, true] {
        let mut fixture = PublisherFixture::new([]);
        if is_inspected {
            assert_eq!(fixture.send_stream_info(10), WAIT_FOR_ENTRY);
        }
        fixture.outbox.push_launch(create_launch(11));
        fixture.apply_command(OutboxCommand::StandDown(WorkerAhead));
        let input = if is_inspected {
            assert_eq!(fixture.send_input(Done), WaitForCommit);
            Done
        } else {
            StreamInspected(create_stream(10))
        };
        assert_eq!(fixture.send_input(input), WAIT_FOR_ENTRY);
        assert_eq!(fixture.get_blocker_reason().unwrap(), "the cluster has stood down");
    }
}

#[test]
fn stands_down_if_stream_has_later_binding_of_same_epoch() {
    let last_writer = Some(StreamWriter { binding_number: 2, ..WRITER });
    let stream = StreamInfo { identity: "recreated".into(), last_sequence: 3, last_writer };
    assert_stand_down(
        PublisherFixture::new([]),
        StreamInspected(stream),
        LogBehind { sequence: 3 },
    );
}

#[test]
fn stands_down_if_stream_has_launch_that_log_lacks() {
    let (stored, other_writer) =
        (create_message(WRITER, 11), StreamWriter { cluster: OTHER_CLUSTER, ..WRITER });
    let origin = Some(LaunchOrigin { writer: WRITER, launched_at: Timestamp::MAX });
    let message_of_clone = stored.clone().map(|message| StreamMessage { origin, ..message });
    for (messages, conflict) in [
        ([create_message(other_writer, 11), None], OtherCluster(OTHER_CLUSTER)),
        ([create_message(WRITER, 99), None], LogBehind { sequence: 11 }),
        ([message_of_clone, None], LogBehind { sequence: 11 }),
        ([stored.clone(), create_message(WRITER, 12)], LogBehind { sequence: 12 }),
        ([stored, None], LogBehind { sequence: 12 }),
    ] {
        let mut fixture = PublisherFixture::new(11..=11);
        assert_eq!(fixture.send_stream_info(12), ReadMessages(11..=12));
        assert_stand_down(fixture, MessagesRead(messages.into()), conflict);
    }
}

#[test]
fn accepts_launch_of_format_1_foreign_message_and_launch_of_earlier_binding() {
    let mut fixture = PublisherFixture::new(11..=11);
    fixture.send_stream_info(13);
    let messages = vec![
        create_message(WRITER, 11).map(|message| StreamMessage { origin: None, ..message }),
        create_foreign_message(),
        create_message(StreamWriter { binding_number: 0, ..WRITER }, 3),
    ];
    let publish_outcomes = vec![PublishOutcome::Stored];
    assert_eq!(
        fixture.send_input(MessagesRead(messages)),
        Submit(OutboxCommand::Acknowledge {
            first_sequence: 11,
            publish_outcomes,
            last_sequence: 13
        })
    );
}

#[test]
fn acknowledges_only_sequences_that_were_read() {
    let mut fixture = PublisherFixture::new([]);
    assert_eq!(fixture.send_stream_info(10_000), ReadMessages(11..=4_106));
    assert_matches!(
        fixture.send_input(MessagesRead(vec![create_foreign_message(); 4_096])),
        Submit(OutboxCommand::Acknowledge { last_sequence: 4_106, .. })
    );
}

#[test]
fn ignores_missing_messages_after_reconnection() {
    let mut fixture = PublisherFixture::new([]);
    fixture.send_stream_info(11);
    fixture.connection_id = Some(2);
    assert_eq!(fixture.send_input(MessagesRead(vec![None])), ConfirmLeadership);
}

#[test]
fn retains_verification_through_stream_failure() {
    let mut fixture = PublisherFixture::new(11..=11);
    fixture.send_input(Failed("timeout".into()));
    assert!(!fixture.publisher.get_stream_status().is_verified());
    fixture.send_input(Done);
    fixture.send_stream_info(10);
    fixture.send_input(Published { stored_count: 0, error: Some("timeout".into()) });
    fixture.send_input(Done);
    assert_eq!(fixture.get_blocker_reason().unwrap(), "timeout");
    assert!(fixture.publisher.get_stream_status().is_verified());
}
