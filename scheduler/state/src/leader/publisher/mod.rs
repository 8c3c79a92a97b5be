//! The leader's publisher, which copies the [`Outbox`] to the launch stream.
//!
//! A driver performs each [`PublisherAction`], and passes its result to [`Publisher::handle_input`], which returns the
//! next action. A pass starts in `Idle`, and reads the stream before it publishes or records anything:
//!
//! ```text
//! Idle ─► ConfirmingLeadership ─► Inspecting ─┬─ new stream of this cluster ────────────────────────┐
//!  ▲      (once per connection)               ├─ other new stream ─► Claiming ─► ConfirmingClaim ───┤
//!  │                                          ├─ behind the outbox ─► DelayingRecheck ─► Rechecking ┤
//!  │                                          ├─ ahead of the outbox ─► ReadingMessages ────────────┤
//!  │                                          └─ consistent ─► (Probing) ─► Ready ◄─► Publishing ───┤
//!  └──────────────────────────────── Committing ◄─ Submitting ◄─────────────────────────────────────┘
//! ```
//!
//! The stream records its owner: the writer of the last launch, or else its creator. Only a takeover binds the stream of a
//! cluster with another id. A cluster binds the stream of another owner only if no cluster responds to a probe, and keeps
//! probing until it has stored a launch itself. A restored copy stores none until it is resumed, so its original can return.
//! A cluster that finds a conflict stands down, which it records in the log.

mod probe;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::time::Duration;

use stagger_model::{ClusterIdentity, Launch, StreamInfo, StreamMessage, StreamWriter};

pub use self::probe::ProbeResponse;
use crate::outbox::StreamComparison;
use crate::{LaunchBlockReason, Outbox, OutboxCommand, PublishOutcome, StreamConflict};

/// The delay is short because launches are blocked until a pass succeeds.
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Bounds the time that an idle publisher takes to detect a reconnection.
const CONNECTION_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// An idle publisher inspects the stream at this interval, to detect a deleted stream before the next launch.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// A clustered stream can report a stale last sequence while its new leader catches up.
const RECHECK_DELAY: Duration = Duration::from_secs(2);

/// The time for which a stream's owner must be silent before the stream is claimed. It spans 30 reconnection attempts.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(3);

/// The timeout of the probe that follows each inspection until the cluster has stored a launch. It delays that launch.
const PROBE_TIMEOUT: Duration = Duration::from_millis(250);

/// The delay between the passes of a provisional copy. It bounds the time for which the copy overlaps a returning original.
const PROVISIONAL_CHECK_INTERVAL: Duration = Duration::from_secs(1);

const CHECKING_REASON: &str = "the stream is being checked";

/// An operation for the driver. Its result is [`PublisherInput::Done`] unless the variant names another.
#[derive(Debug, PartialEq)]
pub enum PublisherAction {
    Sleep(Duration),
    /// Confirms with a Raft quorum that this server is still the leader. Results in `LeadershipChecked`.
    ConfirmLeadership,
    /// Creates the stream for the cluster if it does not exist. Results in `StreamInspected` or `Failed`.
    InspectStream(ClusterIdentity),
    /// Waits for a [`ProbeResponse`] that competes with `cluster`. Results in `Probed` or `Failed`.
    Probe {
        cluster: ClusterIdentity,
        timeout: Duration,
    },
    /// Reads the message at each sequence. Results in `MessagesRead` or `Failed`.
    ReadMessages(RangeInclusive<u64>),
    /// Stores `launches` at consecutive sequences, each only if the stream ends just before it. Results in `Published`.
    Publish {
        writer: StreamWriter,
        first_sequence: u64,
        launches: Vec<Launch>,
    },
    /// Enqueues the command for the next log entry, and does not wait for its commit.
    Submit(OutboxCommand),
    /// Like `Submit`, and warns that the stream has lost messages.
    SubmitMessageLoss(OutboxCommand),
    /// Waits until every submitted command has been applied.
    WaitForCommit,
    /// Waits until an entry has been applied since the publisher last read the outbox, or until the timeout.
    WaitForEntry {
        timeout: Duration,
    },
}

/// The result of the last [`PublisherAction`]. The first input is `Done`.
#[derive(Clone, Debug)]
pub enum PublisherInput {
    Done,
    LeadershipChecked {
        is_leader: bool,
    },
    StreamInspected(StreamInfo),
    /// The cluster that responded, if any.
    Probed(Option<ClusterIdentity>),
    /// The message at each sequence, or `None` where it has been deleted.
    MessagesRead(Vec<Option<StreamMessage>>),
    /// NATS acknowledged the first `stored_count` launches. If `error` is `Some`, the outcome of the remaining launches is unknown.
    Published {
        stored_count: usize,
        error: Option<String>,
    },
    Failed(String),
}

/// The driver's observations at the time of one input.
pub struct PublisherContext<'a> {
    /// The time on a monotonic clock.
    pub uptime: Duration,
    /// The id of the current NATS connection, which changes on each reconnection.
    pub connection_id: Option<u64>,
    /// Returns the current outbox. It is a function so that an acknowledgement does not wait for the replica's lock.
    pub read_outbox: &'a dyn Fn() -> Outbox,
    /// Returns the result of [`crate::ReplicatedState::get_cluster_identity`].
    pub read_identity: &'a dyn Fn() -> Option<ClusterIdentity>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum StreamStatus {
    #[default]
    Unchecked,
    /// This leader has not yet found the stream consistent with its log, for this reason.
    Unverified(String),
    /// The stream was consistent earlier.
    Failing(String),
    /// The stream matched the outbox on `connection_id`. After a reconnection, NATS may have restarted without its data.
    Consistent { connection_id: Option<u64> },
}

impl StreamStatus {
    /// Returns whether the stream has shown that the leader's log is current, and that no other cluster uses the stream.
    pub fn is_verified(&self) -> bool {
        matches!(self, Self::Failing(_) | Self::Consistent { .. })
    }

    fn from_conflict() -> Self {
        Self::Unverified("the cluster has stood down".into())
    }

    fn block_launches(&mut self, reason: String) {
        *self = if self.is_verified() { Self::Failing(reason) } else { Self::Unverified(reason) };
    }

    fn begin_check(&mut self) {
        *self = if self.is_verified() {
            Self::Failing(CHECKING_REASON.into())
        } else {
            Self::Unchecked
        };
    }

    pub fn get_launch_blocker(
        &self,
        current_connection_id: Option<u64>,
    ) -> Option<LaunchBlockReason> {
        let reason = match self {
            _ if current_connection_id.is_none() => "there is no connection to NATS",
            Self::Consistent { connection_id } if *connection_id == current_connection_id => {
                return None;
            }
            Self::Unverified(reason) | Self::Failing(reason) => reason,
            _ => CHECKING_REASON,
        };
        Some(LaunchBlockReason::NoStream(reason.into()))
    }
}

/// Identifies the action in progress.
#[derive(Debug, Default)]
enum PublisherState {
    #[default]
    Idle,
    ConfirmingLeadership {
        connection_id: u64,
    },
    Inspecting(ClusterIdentity),
    Claiming(ClusterIdentity, StreamInfo),
    /// A stream that advances without a response to the probe has a writer of release 0.1.0.
    ConfirmingClaim(StreamInfo),
    /// The outbox is bound to a stream whose recorded `owner` is not this cluster, or the cluster is provisional.
    Probing {
        owner: Option<ClusterIdentity>,
        cursor: PublishCursor,
    },
    DelayingRecheck(ClusterIdentity, StreamInfo),
    Rechecking(StreamInfo),
    ReadingMessages {
        writer: StreamWriter,
        first_sequence: u64,
        launches: Vec<Launch>,
        last_sequence: u64,
    },
    /// No batch is in flight. The acknowledgement of one batch commits while the next batch is published.
    Ready(PublishCursor),
    Publishing(PublishCursor),
    /// Submitting the last command of a pass. `error` is the failure that ended the pass.
    Submitting {
        error: Option<String>,
    },
    /// The next pass must compare the stream with an outbox to which all commands of this pass have been applied.
    Committing {
        error: Option<String>,
    },
}

#[derive(Debug)]
struct PublishCursor {
    writer: StreamWriter,
    next_sequence: u64,
    /// The uptime of the last inspection or stored launch.
    last_verified_at: Duration,
}

type PublisherTransition = (PublisherState, PublisherAction);

#[derive(Debug, Default)]
pub struct Publisher {
    state: PublisherState,
    /// The last connection on which a majority confirmed this leader. Launches are published on no other connection: if
    /// NATS restarted without its latest messages, the sequence check would accept a deposed leader's writes.
    confirmed_connection_id: Option<u64>,
    /// The identity with which the current pass started.
    cluster: Option<ClusterIdentity>,
    stream_status: StreamStatus,
}

impl Publisher {
    pub fn get_stream_status(&self) -> &StreamStatus {
        &self.stream_status
    }

    /// Takes the result of the last action, and returns the next action. Panics if `input` is not a result of that action.
    pub fn handle_input(
        &mut self,
        input: PublisherInput,
        context: &PublisherContext,
    ) -> PublisherAction {
        use {PublisherAction as Action, PublisherInput as Input, PublisherState as State};

        let (state, action) = match (std::mem::take(&mut self.state), input) {
            (State::Idle | State::Committing { error: None }, Input::Done) => {
                self.start_publish_iteration(context)
            }
            (
                State::ConfirmingLeadership { connection_id },
                Input::LeadershipChecked { is_leader: true },
            ) => {
                self.confirmed_connection_id = Some(connection_id);
                self.start_publish_iteration(context)
            }
            (State::ConfirmingLeadership { .. }, Input::LeadershipChecked { is_leader: false }) => {
                (State::Idle, Action::Sleep(RETRY_DELAY))
            }
            // The cluster can also stand down for a worker or the archive, and be taken over, during a pass.
            (_, Input::StreamInspected(_) | Input::Probed(_) | Input::MessagesRead(_))
                if (context.read_outbox)().get_conflict().is_some()
                    || (context.read_identity)() != self.cluster =>
            {
                self.start_publish_iteration(context)
            }
            (State::Inspecting(cluster), Input::StreamInspected(stream)) => {
                self.reconcile_stream(cluster, stream, context)
            }
            // A probe may have been lost with its connection, and NATS may have restarted without the messages to be read.
            (State::Claiming(..) | State::Probing { .. }, Input::Probed(None))
            | (State::ReadingMessages { .. }, Input::MessagesRead(_))
                if context.connection_id != self.confirmed_connection_id =>
            {
                self.start_publish_iteration(context)
            }
            (State::Claiming(..), Input::Probed(Some(other))) => {
                self.stand_down(StreamConflict::OtherCluster(other))
            }
            (State::Claiming(cluster, stream), Input::Probed(None)) => {
                (State::ConfirmingClaim(stream), Action::InspectStream(cluster))
            }
            (State::ConfirmingClaim(previous_stream), Input::StreamInspected(stream))
                if stream == previous_stream =>
            {
                submit_command(OutboxCommand::from_stream(stream))
            }
            // If two clusters have bound the stream and it records neither, the earlier epoch keeps it.
            (State::Probing { owner, cursor }, Input::Probed(Some(other)))
                if owner == Some(other) || other.epoch < cursor.writer.cluster.epoch =>
            {
                self.stand_down(StreamConflict::OtherCluster(other))
            }
            (State::Probing { cursor, .. }, Input::Probed(_)) => {
                self.start_publishing(cursor, context)
            }
            (State::DelayingRecheck(cluster, stream), Input::Done) => {
                (State::Rechecking(stream), Action::InspectStream(cluster))
            }
            (State::Rechecking(previous_stream), Input::StreamInspected(stream))
                if stream == previous_stream =>
            {
                (
                    State::Submitting { error: None },
                    Action::SubmitMessageLoss(OutboxCommand::from_stream(stream)),
                )
            }
            (State::ConfirmingClaim(_) | State::Rechecking(_), Input::StreamInspected(_)) => {
                self.start_publish_iteration(context)
            }
            (
                State::ReadingMessages { writer, first_sequence, launches, last_sequence },
                Input::MessagesRead(messages),
            ) => {
                let outcomes = messages.iter().enumerate().map(|(index, message)| {
                    let (sequence, launch) = (first_sequence + index as u64, launches.get(index));
                    PublishOutcome::from_message(writer, sequence, launch, message.as_ref())
                });
                match outcomes.collect::<Result<Vec<_>, _>>() {
                    Ok(mut publish_outcomes) => {
                        publish_outcomes.truncate(launches.len());
                        submit_command(OutboxCommand::Acknowledge {
                            first_sequence,
                            publish_outcomes,
                            last_sequence,
                        })
                    }
                    Err(conflict) => self.stand_down(conflict),
                }
            }
            (State::Ready(cursor), Input::Done) => self.publish_next_batch(cursor, context),
            (State::Publishing(cursor), Input::Published { stored_count: 0, error: None }) => {
                self.publish_next_batch(cursor, context)
            }
            (State::Publishing(_), Input::Published { stored_count: 0, error })
            | (State::Submitting { error }, Input::Done) => {
                (State::Committing { error }, Action::WaitForCommit)
            }
            (State::Publishing(cursor), Input::Published { stored_count, error }) => {
                let state = match error {
                    None => State::Ready(PublishCursor {
                        next_sequence: cursor.next_sequence + stored_count as u64,
                        last_verified_at: context.uptime,
                        ..cursor
                    }),
                    error => State::Submitting { error },
                };
                (
                    state,
                    Action::Submit(OutboxCommand::from_stored_batch(
                        cursor.next_sequence,
                        stored_count,
                    )),
                )
            }
            (
                State::Inspecting(_)
                | State::Claiming(..)
                | State::ConfirmingClaim(_)
                | State::Probing { .. }
                | State::Rechecking(_)
                | State::ReadingMessages { .. },
                Input::Failed(error),
            )
            | (State::Committing { error: Some(error) }, Input::Done) => {
                self.stream_status.block_launches(error);
                (State::Idle, Action::Sleep(RETRY_DELAY))
            }
            (state, input) => panic!("unexpected publisher input {input:?} in state {state:?}"),
        };
        self.state = state;
        action
    }

    fn start_publish_iteration(&mut self, context: &PublisherContext) -> PublisherTransition {
        let has_conflict = (context.read_outbox)().get_conflict().is_some();
        let cluster = (context.read_identity)();
        let previous_cluster = std::mem::replace(&mut self.cluster, cluster);
        if has_conflict {
            self.stream_status = StreamStatus::from_conflict();
        } else if previous_cluster != cluster {
            self.stream_status = StreamStatus::Unchecked;
        }
        match (context.connection_id, cluster.filter(|_| !has_conflict)) {
            (None, _) => (PublisherState::Idle, PublisherAction::Sleep(RETRY_DELAY)),
            (_, None) => {
                let timeout = CONNECTION_CHECK_INTERVAL;
                (PublisherState::Idle, PublisherAction::WaitForEntry { timeout })
            }
            (Some(connection_id), _) if self.confirmed_connection_id != Some(connection_id) => (
                PublisherState::ConfirmingLeadership { connection_id },
                PublisherAction::ConfirmLeadership,
            ),
            (_, Some(cluster)) => {
                (PublisherState::Inspecting(cluster), PublisherAction::InspectStream(cluster))
            }
        }
    }

    fn stand_down(&mut self, conflict: StreamConflict) -> PublisherTransition {
        self.stream_status = StreamStatus::from_conflict();
        submit_command(OutboxCommand::StandDown(conflict))
    }

    fn reconcile_stream(
        &mut self,
        cluster: ClusterIdentity,
        stream: StreamInfo,
        context: &PublisherContext,
    ) -> PublisherTransition {
        let outbox = (context.read_outbox)();
        let writer = StreamWriter { cluster, binding_number: outbox.get_binding_number() };
        let owner = stream.last_writer.map(|last_writer| last_writer.cluster);
        if stream.last_writer.is_some_and(|last_writer| {
            last_writer.cluster == cluster && last_writer.binding_number > writer.binding_number
        }) {
            return self.stand_down(StreamConflict::LogBehind { sequence: stream.last_sequence });
        }
        match outbox.compare_with_stream(&stream) {
            StreamComparison::NewStream => {
                self.stream_status.begin_check();
                match owner {
                    Some(owner) if owner == cluster => {
                        submit_command(OutboxCommand::from_stream(stream))
                    }
                    // The owner's silence may be a restart.
                    Some(owner) if owner.id != cluster.id && !outbox.is_takeover() => {
                        self.stand_down(StreamConflict::OtherCluster(owner))
                    }
                    // This cluster's jobs are not paused, so it would repeat the launches of a cluster that replaced it.
                    // The exception is a restored copy that has only created the stream.
                    Some(owner)
                        if outbox.is_bound()
                            && !(owner.id == cluster.id
                                && owner.epoch > cluster.epoch
                                && stream.last_sequence == 0) =>
                    {
                        self.stand_down(StreamConflict::OtherCluster(owner))
                    }
                    _ => (
                        PublisherState::Claiming(cluster, stream),
                        PublisherAction::Probe { cluster, timeout: CLAIM_TIMEOUT },
                    ),
                }
            }
            StreamComparison::StreamBehind => {
                self.stream_status.begin_check();
                let state = PublisherState::DelayingRecheck(cluster, stream);
                (state, PublisherAction::Sleep(RECHECK_DELAY))
            }
            StreamComparison::StreamAhead(sequences) => {
                let (first_sequence, last_sequence) = (*sequences.start(), *sequences.end());
                let launches = outbox.get_batch(first_sequence);
                (
                    PublisherState::ReadingMessages {
                        writer,
                        first_sequence,
                        launches,
                        last_sequence,
                    },
                    PublisherAction::ReadMessages(sequences),
                )
            }
            StreamComparison::Consistent { next_sequence } => {
                let cursor =
                    PublishCursor { writer, next_sequence, last_verified_at: context.uptime };
                if owner == Some(cluster) && !outbox.is_provisional() {
                    self.start_publishing(cursor, context)
                } else {
                    let action = PublisherAction::Probe { cluster, timeout: PROBE_TIMEOUT };
                    (PublisherState::Probing { owner, cursor }, action)
                }
            }
        }
    }

    fn start_publishing(
        &mut self,
        cursor: PublishCursor,
        context: &PublisherContext,
    ) -> PublisherTransition {
        self.stream_status =
            StreamStatus::Consistent { connection_id: self.confirmed_connection_id };
        if (context.read_outbox)().is_provisional() {
            return (PublisherState::Idle, PublisherAction::Sleep(PROVISIONAL_CHECK_INTERVAL));
        }
        self.publish_next_batch(cursor, context)
    }

    fn publish_next_batch(
        &self,
        cursor: PublishCursor,
        context: &PublisherContext,
    ) -> PublisherTransition {
        let outbox = (context.read_outbox)();
        if context.connection_id != self.confirmed_connection_id
            || outbox.get_conflict().is_some()
            || !outbox.is_bound()
            || context.uptime >= cursor.last_verified_at + IDLE_CHECK_INTERVAL
        {
            return (PublisherState::Committing { error: None }, PublisherAction::WaitForCommit);
        }
        let (writer, first_sequence) = (cursor.writer, cursor.next_sequence);
        let launches = outbox.get_batch(first_sequence);
        if launches.is_empty() {
            let timeout = CONNECTION_CHECK_INTERVAL;
            (PublisherState::Ready(cursor), PublisherAction::WaitForEntry { timeout })
        } else {
            (
                PublisherState::Publishing(cursor),
                PublisherAction::Publish { writer, first_sequence, launches },
            )
        }
    }
}

/// Submits the last command of a pass.
fn submit_command(command: OutboxCommand) -> PublisherTransition {
    (PublisherState::Submitting { error: None }, PublisherAction::Submit(command))
}
