//! Stores the launches that are committed but not yet acknowledged by the NATS stream.
//!
//! Each launch is assigned its stream sequence when it commits, and is published on the condition
//! that the stream's last sequence is the preceding one. A deposed leader therefore cannot publish
//! a duplicate, and a new leader determines the outcomes by reading those sequences.

use std::fmt;
use std::ops::RangeInclusive;

use imbl::Vector;
use minicbor::{Decode, Encode};
use stagger_model::{
    ClusterIdentity, HistoryEvent, IN_PROCESS_STREAM_PREFIX, Launch, LaunchRow, LostLaunchRange,
    PublishStatus, STREAM_MAX_AGE, StreamInfo, StreamMessage, StreamWriter, Timestamp, format,
};

/// Scheduled launches wait at this outbox size. It saturates NATS, and bounds the launches left unconfirmed by a NATS failure.
const MAX_SCHEDULED_LAUNCHES: usize = 16_384;

/// Triggers are rejected above this count, which is reached only while NATS is down.
pub(super) const MAX_PENDING_LAUNCHES: usize = 100_000;

/// The maximum number of sequences that one entry acknowledges.
const MAX_BATCH_SIZE: usize = 4_096;

/// Bounds the cost of reading `launches.reason`. A further loss merges the two oldest ranges into one that contains both.
pub(super) const MAX_LOST_RANGES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Outbox {
    /// The identity of the stream that the sequences refer to. While it is `None`, no pending launch has been published.
    #[n(0)]
    stream: Option<String>,
    /// The sequence that precedes the sequence of the first pending launch.
    #[n(1)]
    acknowledged_sequence: u64,
    #[cbor(n(2), with = "format::foreign")]
    pending_launches: Vector<Launch>,
    /// The number of `Bind` commands applied.
    #[n(3)]
    binding_number: u64,
    /// Oldest first.
    #[n(4)]
    lost_ranges: Vec<LostLaunchRange>,
    /// The time since which the outbox has been bound to `stream`. `None` if a format 1 snapshot has the binding.
    #[n(5)]
    bound_at: Option<Timestamp>,
    #[n(6)]
    conflict: Option<StreamConflict>,
    /// Whether an operator started this epoch with `stagger cluster take-over`.
    #[cbor(n(7), default)]
    is_takeover: bool,
    /// True from a restore or a takeover until the first resume of any team.
    #[cbor(n(8), default)]
    is_awaiting_resume: bool,
}

/// The reason that a cluster has stood down. It lasts until a new epoch starts.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum StreamConflict {
    /// Another cluster, or another epoch of this cluster, is running or has written to the stream.
    #[n(0)]
    OtherCluster(#[n(0)] ClusterIdentity),
    /// The stream has, or may have had, a launch of this epoch at `sequence` that the log lacks.
    #[n(1)]
    LogBehind {
        #[n(0)]
        sequence: u64,
    },
    /// A worker has received a later [`stagger_model::work::WorkPosition`] than the log has.
    #[n(2)]
    WorkerAhead,
    /// The archive records a later position than the log has.
    #[n(3)]
    ArchiveAhead,
}

impl fmt::Display for StreamConflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const OLD_COPY_REMEDY: &str = "so its data directory is an old copy or a clone: start the server with the current data directory; if that is lost, stop every other copy";
        f.write_str("this cluster launches nothing and answers no worker, because ")?;
        match self {
            Self::OtherCluster(ClusterIdentity { id, epoch }) => {
                let created_at = id.truncate_to_second();
                write!(f, "another cluster owns the launch stream (created at {created_at}")?;
                if epoch.0 != id.as_micros() {
                    let restored_at = Timestamp::from_micros(epoch.0).truncate_to_second();
                    write!(f, ", restored at {restored_at}")?;
                }
                f.write_str("): set --nats to an account of its own, or ensure that the other cluster is stopped permanently, as it is if you deleted its data directory")
            }
            Self::LogBehind { sequence } => write!(
                f,
                "the launch stream is ahead of its log at sequence {sequence}, {OLD_COPY_REMEDY}"
            ),
            Self::WorkerAhead => write!(f, "a worker is ahead of its log, {OLD_COPY_REMEDY}"),
            Self::ArchiveAhead => write!(f, "the archive is ahead of its log, {OLD_COPY_REMEDY}"),
        }?;
        f.write_str(", then run `stagger cluster take-over`")
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum OutboxCommand {
    /// Binds the outbox to a stream that is new or has lost messages.
    #[n(0)]
    Bind {
        #[n(0)]
        stream: String,
        #[n(1)]
        last_sequence: u64,
    },
    /// Records the outcomes of the launches starting at `first_sequence`. The stream has reached `last_sequence`.
    #[n(1)]
    Acknowledge {
        #[n(0)]
        first_sequence: u64,
        #[n(1)]
        publish_outcomes: Vec<PublishOutcome>,
        #[n(2)]
        last_sequence: u64,
    },
    #[n(2)]
    StandDown(#[n(0)] StreamConflict),
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum PublishOutcome {
    #[n(0)]
    Stored,
    /// Another message occupies the launch's sequence, so the launch is assigned a new sequence.
    #[n(1)]
    Displaced,
    /// The launch's sequence was used, but the message at that sequence has been deleted.
    #[n(2)]
    Unconfirmed,
}

impl PublishOutcome {
    /// Compares the `message` at `sequence`, which is unacknowledged, with the pending `launch` that `writer` assigned to it.
    pub(super) fn from_message(
        writer: StreamWriter,
        sequence: u64,
        launch: Option<&Launch>,
        message: Option<&StreamMessage>,
    ) -> Result<Self, StreamConflict> {
        let log_behind = StreamConflict::LogBehind { sequence };
        let Some(StreamMessage { id, origin }) = message else {
            return launch.map(|_| Self::Unconfirmed).ok_or(log_behind);
        };
        let matching_launch = launch.filter(|launch| launch.name.to_string() == *id);
        let Some(origin) = origin else {
            return Ok(matching_launch.map_or(Self::Displaced, |_| Self::Stored));
        };
        if origin.writer.cluster != writer.cluster {
            Err(StreamConflict::OtherCluster(origin.writer.cluster))
        } else if matching_launch.is_some_and(|launch| launch.launched_at == origin.launched_at) {
            Ok(Self::Stored)
        } else if origin.writer.binding_number < writer.binding_number {
            // The launch was abandoned when the outbox was bound again, and NATS has since recovered or received its message.
            Ok(Self::Displaced)
        } else {
            Err(log_behind)
        }
    }
}

impl OutboxCommand {
    pub(super) fn from_stream(StreamInfo { identity, last_sequence, .. }: StreamInfo) -> Self {
        Self::Bind { stream: identity, last_sequence }
    }

    pub(super) fn from_stored_batch(first_sequence: u64, count: usize) -> Self {
        Self::Acknowledge {
            first_sequence,
            publish_outcomes: vec![PublishOutcome::Stored; count],
            last_sequence: first_sequence + count as u64 - 1,
        }
    }
}

/// The position of the stream, relative to the last sequence that the outbox has acknowledged.
#[derive(Debug)]
pub(super) enum StreamComparison {
    /// The outbox is not bound to this stream.
    NewStream,
    /// The stream has lost acknowledged messages, or has reported a stale last sequence.
    StreamBehind,
    /// The stream has messages after `acknowledged_sequence`. The range holds the first batch of them.
    StreamAhead(RangeInclusive<u64>),
    Consistent {
        next_sequence: u64,
    },
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.pending_launches.len()
    }

    pub fn is_empty(&self) -> bool {
        self.pending_launches.is_empty()
    }

    pub fn has_capacity(&self) -> bool {
        self.len() < MAX_SCHEDULED_LAUNCHES
    }

    pub fn get_conflict(&self) -> Option<StreamConflict> {
        self.conflict
    }

    /// Lists the acknowledged launches that a stream has lost, oldest first.
    pub fn list_lost_ranges(&self) -> &[LostLaunchRange] {
        &self.lost_ranges
    }

    /// Returns false until the first binding of an epoch.
    pub(super) fn is_bound(&self) -> bool {
        self.stream.is_some()
    }

    /// Returns whether the outbox is bound to a stream that other processes can reach.
    pub(super) fn is_bound_to_nats(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| !stream.starts_with(IN_PROCESS_STREAM_PREFIX))
    }

    pub(super) fn is_takeover(&self) -> bool {
        self.is_takeover
    }

    /// Returns true from a restore or a takeover until the first resume of any team.
    pub fn is_awaiting_resume(&self) -> bool {
        self.is_awaiting_resume
    }

    /// Returns whether this is a restored copy that must yield to its original, because no operator has resumed it.
    pub fn is_provisional(&self) -> bool {
        self.is_awaiting_resume && !self.is_takeover && self.is_bound_to_nats()
    }

    pub(super) fn record_resume(&mut self) {
        self.is_awaiting_resume = false;
    }

    pub(super) fn get_binding_number(&self) -> u64 {
        self.binding_number
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() >= MAX_PENDING_LAUNCHES
    }

    pub(super) fn list_launches(&self) -> impl Iterator<Item = &Launch> {
        self.pending_launches.iter()
    }

    /// Returns the next batch of pending launches, starting at `sequence`.
    pub(super) fn get_batch(&self, sequence: u64) -> Vec<Launch> {
        let Some(start) = sequence.checked_sub(self.acknowledged_sequence + 1) else {
            return Vec::new();
        };
        (start as usize..)
            .map_while(|index| self.pending_launches.get(index))
            .take(MAX_BATCH_SIZE)
            .cloned()
            .collect()
    }

    pub(super) fn compare_with_stream(&self, stream: &StreamInfo) -> StreamComparison {
        if self.stream.as_ref() != Some(&stream.identity) {
            StreamComparison::NewStream
        } else if stream.last_sequence < self.acknowledged_sequence {
            StreamComparison::StreamBehind
        } else if stream.last_sequence > self.acknowledged_sequence {
            let batch_end = self.acknowledged_sequence + MAX_BATCH_SIZE as u64;
            StreamComparison::StreamAhead(
                self.acknowledged_sequence + 1..=stream.last_sequence.min(batch_end),
            )
        } else {
            StreamComparison::Consistent { next_sequence: self.acknowledged_sequence + 1 }
        }
    }

    pub(super) fn push_launch(&mut self, launch: Launch) {
        self.pending_launches.push_back(launch);
    }

    pub(super) fn apply_command(
        &mut self,
        at: Timestamp,
        command: OutboxCommand,
        events: &mut Vec<HistoryEvent>,
    ) {
        match command {
            OutboxCommand::Bind { stream, last_sequence } => {
                if self.is_bound() {
                    self.record_lost_launches(at, last_sequence);
                    self.abandon_launches(events);
                }
                if self.stream.as_ref() != Some(&stream) {
                    self.bound_at = Some(at);
                }
                self.binding_number = self.binding_number.saturating_add(1);
                self.stream = Some(stream);
                self.acknowledged_sequence = last_sequence;
            }
            OutboxCommand::StandDown(conflict) => self.conflict = Some(conflict),
            OutboxCommand::Acknowledge { first_sequence, .. }
                if !self.is_bound()
                    || first_sequence != self.acknowledged_sequence.saturating_add(1) => {}
            OutboxCommand::Acknowledge { publish_outcomes, last_sequence, .. } => {
                let mut displaced_launches = Vector::new();
                for outcome in publish_outcomes {
                    let Some(launch) = self.pending_launches.pop_front() else { break };
                    self.acknowledged_sequence = self.acknowledged_sequence.saturating_add(1);
                    match outcome {
                        PublishOutcome::Stored => events.push(create_launch_event(
                            launch,
                            PublishStatus::Stored { sequence: self.acknowledged_sequence, at },
                        )),
                        PublishOutcome::Unconfirmed => {
                            events.push(create_launch_event(launch, PublishStatus::Unconfirmed))
                        }
                        PublishOutcome::Displaced => displaced_launches.push_back(launch),
                    }
                }
                if self.pending_launches.is_empty() {
                    self.acknowledged_sequence = self.acknowledged_sequence.max(last_sequence);
                }
                self.pending_launches.append(displaced_launches);
            }
        }
    }

    /// Records the loss of the acknowledged launches after `retained_sequence`, except those that would have expired.
    fn record_lost_launches(&mut self, at: Timestamp, retained_sequence: u64) {
        if !self.is_bound_to_nats() || retained_sequence >= self.acknowledged_sequence {
            return;
        }
        let first_published_at = self.bound_at.unwrap_or_default().max(at - STREAM_MAX_AGE);
        let range = LostLaunchRange { retained_sequence, first_published_at, detected_at: at };
        self.lost_ranges.push(range);
        if self.lost_ranges.len() > MAX_LOST_RANGES {
            let oldest = self.lost_ranges.remove(0);
            let next = &mut self.lost_ranges[0];
            next.retained_sequence = next.retained_sequence.min(oldest.retained_sequence);
            next.first_published_at = next.first_published_at.min(oldest.first_published_at);
            next.detected_at = next.detected_at.max(oldest.detected_at);
        }
    }

    /// Resets the outbox for a new epoch.
    pub(super) fn unbind_stream(&mut self, is_takeover: bool, events: &mut Vec<HistoryEvent>) {
        (self.stream, self.conflict) = (None, None);
        (self.is_takeover, self.is_awaiting_resume) = (is_takeover, true);
        self.abandon_launches(events);
    }

    /// Marks all pending launches unconfirmed without republishing them, since a stream that lost messages may have stored them.
    fn abandon_launches(&mut self, events: &mut Vec<HistoryEvent>) {
        events.extend(
            std::mem::take(&mut self.pending_launches)
                .into_iter()
                .map(|launch| create_launch_event(launch, PublishStatus::Unconfirmed)),
        );
    }
}

fn create_launch_event(launch: Launch, publication: PublishStatus) -> HistoryEvent {
    HistoryEvent::Launch(LaunchRow::Launched(launch, publication))
}
