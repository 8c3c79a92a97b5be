mod ownership;

use std::assert_matches;

use stagger_model::executor::ClusterEpoch;
use stagger_model::{LaunchCause, LaunchName, LaunchOrigin, Placement, Timestamp};

use super::PublisherAction::*;
use super::PublisherInput::*;
use super::*;

const STREAM_IDENTITY: &str = "stream";
const CLUSTER: ClusterIdentity = ClusterIdentity { id: Timestamp::MIN, epoch: ClusterEpoch(5) };
const WRITER: StreamWriter = StreamWriter { cluster: CLUSTER, binding_number: 1 };
const INSPECT_STREAM: PublisherAction = InspectStream(CLUSTER);
const WAIT_FOR_ENTRY: PublisherAction = WaitForEntry { timeout: CONNECTION_CHECK_INTERVAL };

struct PublisherFixture {
    publisher: Publisher,
    outbox: Outbox,
    connection_id: Option<u64>,
    uptime: Duration,
}

impl PublisherFixture {
    /// Creates a confirmed leader that awaits its first inspection. The outbox has acknowledged sequence 10, and contains
    /// the launches for `sequences`.
    fn new(sequences: impl IntoIterator<Item = u64>) -> Self {
        let mut fixture = Self {
            publisher: Publisher::default(),
            outbox: Outbox::default(),
            connection_id: Some(1),
            uptime: Duration::ZERO,
        };
        fixture.apply_command(OutboxCommand::from_stream(create_stream(10)));
        sequences
            .into_iter()
            .for_each(|sequence| fixture.outbox.push_launch(create_launch(sequence)));
        assert_eq!(fixture.send_input(Done), ConfirmLeadership);
        assert_eq!(fixture.send_input(LeadershipChecked { is_leader: true }), INSPECT_STREAM);
        fixture
    }

    fn send_input(&mut self, input: PublisherInput) -> PublisherAction {
        let (uptime, connection_id) = (self.uptime, self.connection_id);
        let read_outbox = &|| self.outbox.clone();
        let read_identity = &|| Some(CLUSTER);
        self.publisher.handle_input(
            input,
            &PublisherContext { uptime, connection_id, read_outbox, read_identity },
        )
    }

    fn send_stream_info(&mut self, last_sequence: u64) -> PublisherAction {
        self.send_input(StreamInspected(create_stream(last_sequence)))
    }

    fn apply_command(&mut self, command: OutboxCommand) {
        self.outbox.apply_command(Timestamp::default(), command, &mut Vec::new());
    }

    fn get_blocker_reason(&self) -> Option<String> {
        match self.publisher.get_stream_status().get_launch_blocker(self.connection_id)? {
            LaunchBlockReason::NoStream(reason) => Some(reason),
            blocker => panic!("unexpected blocker {blocker:?}"),
        }
    }
}

fn create_stream(last_sequence: u64) -> StreamInfo {
    StreamInfo { identity: STREAM_IDENTITY.into(), last_sequence, last_writer: Some(WRITER) }
}

fn create_launch(sequence: u64) -> Launch {
    let at = Timestamp::from_seconds(sequence as i64);
    Launch {
        name: LaunchName::from_schedule("job".parse().unwrap(), at),
        cause: LaunchCause::Schedule,
        placement: Placement::Fixed,
        planned_at: at,
        launched_at: at,
    }
}

/// Creates the message that `writer` publishes for `create_launch(sequence)`.
fn create_message(writer: StreamWriter, sequence: u64) -> Option<StreamMessage> {
    let Launch { name, launched_at, .. } = create_launch(sequence);
    Some(StreamMessage { id: name.to_string(), origin: Some(LaunchOrigin { writer, launched_at }) })
}

fn create_foreign_message() -> Option<StreamMessage> {
    Some(StreamMessage { id: "foreign".into(), origin: None })
}

fn create_publish_action(sequences: RangeInclusive<u64>) -> PublisherAction {
    Publish {
        writer: WRITER,
        first_sequence: *sequences.start(),
        launches: sequences.map(create_launch).collect(),
    }
}

#[test]
fn publishes_next_batch_before_acknowledgement_commits() {
    let mut fixture = PublisherFixture::new(11..=12);
    assert_eq!(fixture.get_blocker_reason().unwrap(), "the stream is being checked");
    assert_eq!(fixture.send_stream_info(10), create_publish_action(11..=12));
    assert_eq!(fixture.get_blocker_reason(), None);

    fixture.outbox.push_launch(create_launch(13));
    assert_eq!(
        fixture.send_input(Published { stored_count: 2, error: None }),
        Submit(OutboxCommand::from_stored_batch(11, 2))
    );
    assert_eq!(fixture.send_input(Done), create_publish_action(13..=13));
}

#[test]
fn reads_stream_instead_of_resending_unacknowledged_launches() {
    let mut fixture = PublisherFixture::new(11..=13);
    fixture.send_stream_info(10);
    let Submit(command) =
        fixture.send_input(Published { stored_count: 1, error: Some("timeout".into()) })
    else {
        panic!("expected the acknowledgement of the stored prefix");
    };
    assert_eq!(command, OutboxCommand::from_stored_batch(11, 1));
    assert_eq!(fixture.send_input(Done), WaitForCommit);
    fixture.apply_command(command);
    assert_eq!(fixture.send_input(Done), Sleep(RETRY_DELAY));
    assert_eq!(fixture.get_blocker_reason().unwrap(), "timeout");

    assert_eq!(fixture.send_input(Done), INSPECT_STREAM);
    assert_eq!(fixture.send_stream_info(12), ReadMessages(12..=12));
}

#[test]
fn submits_nothing_for_fenced_batch() {
    let mut fixture = PublisherFixture::new(11..=12);
    fixture.send_stream_info(10);
    let input = Published { stored_count: 0, error: Some("wrong last sequence".into()) };
    assert_eq!(fixture.send_input(input), WaitForCommit);
    assert_eq!(fixture.send_input(Done), Sleep(RETRY_DELAY));
}

#[test]
fn derives_outcomes_from_stored_names() {
    use PublishOutcome::*;

    let mut fixture = PublisherFixture::new(11..=14);
    assert_eq!(fixture.send_stream_info(13), ReadMessages(11..=13));
    let messages = vec![create_message(WRITER, 11), create_foreign_message(), None];
    let publish_outcomes = vec![Stored, Displaced, Unconfirmed];
    assert_eq!(
        fixture.send_input(MessagesRead(messages)),
        Submit(OutboxCommand::Acknowledge {
            first_sequence: 11,
            publish_outcomes,
            last_sequence: 13
        })
    );
    assert_eq!(
        [Done, Done].map(|input| fixture.send_input(input)),
        [WaitForCommit, INSPECT_STREAM]
    );
}

#[test]
fn records_no_outcome_after_failed_read() {
    let mut fixture = PublisherFixture::new(11..=11);
    fixture.send_stream_info(11);
    assert_eq!(fixture.send_input(Failed("timeout".into())), Sleep(RETRY_DELAY));
    assert_eq!(fixture.send_input(Done), INSPECT_STREAM);
}

#[test]
fn binds_new_stream_without_recheck() {
    let mut fixture = PublisherFixture::new(11..=11);
    let stream = StreamInfo { identity: "recreated".into(), ..create_stream(10) };
    assert_eq!(
        fixture.send_input(StreamInspected(stream.clone())),
        Submit(OutboxCommand::from_stream(stream))
    );
    assert_matches!(fixture.get_blocker_reason(), Some(_));
}

#[test]
fn records_message_loss_only_if_recheck_matches() {
    let mut fixture = PublisherFixture::new(11..=11);
    assert_eq!(fixture.send_stream_info(7), Sleep(RECHECK_DELAY));
    assert_eq!(fixture.send_input(Done), INSPECT_STREAM);
    assert_eq!(fixture.send_stream_info(8), INSPECT_STREAM);

    assert_eq!(fixture.send_stream_info(8), Sleep(RECHECK_DELAY));
    assert_eq!(fixture.send_input(Done), INSPECT_STREAM);
    assert_eq!(
        fixture.send_stream_info(8),
        SubmitMessageLoss(OutboxCommand::from_stream(create_stream(8)))
    );
}

#[test]
fn publishes_nothing_on_new_connection_until_leadership_is_confirmed() {
    let mut fixture = PublisherFixture::new([]);
    assert_eq!(fixture.send_stream_info(10), WAIT_FOR_ENTRY);
    fixture.outbox.push_launch(create_launch(11));

    fixture.connection_id = None;
    assert_eq!(
        [Done, Done].map(|input| fixture.send_input(input)),
        [WaitForCommit, Sleep(RETRY_DELAY)]
    );
    assert_eq!(fixture.get_blocker_reason().unwrap(), "there is no connection to NATS");

    fixture.connection_id = Some(2);
    assert_eq!(fixture.get_blocker_reason().unwrap(), "the stream is being checked");
    assert_eq!(fixture.send_input(Done), ConfirmLeadership);
    assert_eq!(fixture.send_input(LeadershipChecked { is_leader: false }), Sleep(RETRY_DELAY));
    assert_eq!(fixture.send_input(Done), ConfirmLeadership);
    assert_eq!(fixture.send_input(LeadershipChecked { is_leader: true }), INSPECT_STREAM);
    assert_eq!(fixture.send_stream_info(10), create_publish_action(11..=11));
}

#[test]
fn publishes_nothing_after_reconnection_during_inspection() {
    let mut fixture = PublisherFixture::new(11..=11);
    fixture.connection_id = Some(2);
    assert_eq!(fixture.send_stream_info(10), WaitForCommit);
    assert_matches!(fixture.get_blocker_reason(), Some(_));
    assert_eq!(fixture.send_input(Done), ConfirmLeadership);
}

#[test]
fn inspects_idle_stream_without_blocking_launches() {
    let mut fixture = PublisherFixture::new([]);
    fixture.send_stream_info(10);
    fixture.uptime = IDLE_CHECK_INTERVAL - Duration::from_millis(1);
    assert_eq!(fixture.send_input(Done), WAIT_FOR_ENTRY);
    fixture.uptime = IDLE_CHECK_INTERVAL;
    assert_eq!(
        [Done, Done].map(|input| fixture.send_input(input)),
        [WaitForCommit, INSPECT_STREAM]
    );
    assert_eq!(fixture.get_blocker_reason(), None);
}
