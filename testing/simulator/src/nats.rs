//! Models a JetStream stream that enforces `Nats-Expected-Last-Sequence` and does not deduplicate by message id.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use stagger_bus::{build_launch_message, parse_stream_message};
use stagger_model::{
    ClusterIdentity, Launch, LaunchOrigin, StreamInfo, StreamMessage, StreamWriter,
};
use stagger_state::PublisherInput;

use crate::checks;
use crate::rng::{LossyChannel, SimulationRng};
use crate::simulation::Simulation;

/// The network link between one process and NATS. Each direction can fail independently.
#[derive(Default)]
pub struct NatsLink {
    pub send_blocked_until: Duration,
    pub receive_blocked_until: Duration,
}

#[derive(Clone)]
pub enum StreamRequest {
    Inspect(ClusterIdentity),
    ReadMessages(RangeInclusive<u64>),
    /// Appends a batch. Each message is paired with the expected last sequence of the stream.
    Store {
        first_sequence: u64,
        messages: Vec<(StreamMessage, Option<u64>)>,
        processed_count: usize,
        confirmed_count: usize,
    },
}

impl StreamRequest {
    /// Reads the headers of the production messages, so that the model enforces only the conditions that they state.
    pub fn from_launches(writer: StreamWriter, first_sequence: u64, launches: &[Launch]) -> Self {
        let build_message = |(sequence, launch)| {
            let (_, headers, _) = build_launch_message(writer, sequence, launch);
            let expected_sequence = headers.get("Nats-Expected-Last-Sequence");
            (
                parse_stream_message(&headers),
                expected_sequence.map(|sequence| sequence.as_str().parse().unwrap()),
            )
        };
        let messages = (first_sequence..).zip(launches).map(build_message).collect();
        Self::Store { first_sequence, messages, processed_count: 0, confirmed_count: 0 }
    }
}

#[derive(Default)]
pub struct NatsModel {
    /// The number of times that the stream was deleted and recreated.
    pub incarnation: u64,
    /// Message ids by sequence: an empty string for a foreign message, and `None` for an expired message.
    pub stream: Vec<Option<String>>,
    /// The origin header of each stored launch, by message id.
    origins: BTreeMap<String, Option<LaunchOrigin>>,
    /// The creator of the stream, by incarnation.
    creators: BTreeMap<u64, ClusterIdentity>,
    pub has_lost_messages: bool,
    pub down_until: Duration,
    restart_count: u64,
    request_count: u64,
    /// Requests in flight, each with the index of the calling server and the request id.
    requests: LossyChannel<(usize, u64, StreamRequest)>,
    responses: LossyChannel<(usize, u64, PublisherInput)>,
}

impl NatsModel {
    pub fn get_connection_id(&self, link: &NatsLink, now: Duration) -> Option<u64> {
        (now >= self.down_until.max(link.send_blocked_until.min(link.receive_blocked_until)))
            .then_some(self.restart_count)
    }

    pub fn can_deliver(
        &self,
        sender_link: &NatsLink,
        receiver_link: &NatsLink,
        now: Duration,
    ) -> bool {
        now >= self
            .down_until
            .max(sender_link.send_blocked_until)
            .max(receiver_link.receive_blocked_until)
    }

    pub fn send_request(
        &mut self,
        server: usize,
        request: StreamRequest,
        now: Duration,
        rng: &mut SimulationRng,
    ) -> u64 {
        self.request_count += 1;
        self.requests.send_message((server, self.request_count, request), now, rng);
        self.request_count
    }

    /// Closes every connection, and drops all requests and responses in flight.
    pub fn restart_server(&mut self, down_until: Duration) {
        (self.requests, self.responses) = Default::default();
        (self.restart_count, self.down_until) = (self.restart_count + 1, down_until);
    }

    pub fn get_last_origin(&self) -> Option<LaunchOrigin> {
        self.read_message(self.get_last_sequence())?.origin
    }

    fn read_message(&self, sequence: u64) -> Option<StreamMessage> {
        let id = self.stream.get((sequence as usize).checked_sub(1)?)?.clone()?;
        Some(StreamMessage { origin: self.origins.get(&id).copied().flatten(), id })
    }

    fn get_last_sequence(&self) -> u64 {
        self.stream.len() as u64
    }
}

impl Simulation {
    pub fn step_nats(&mut self) {
        let (now, healthy_link) = (self.now, NatsLink::default());
        for (server, request_id, request) in self.nats.requests.receive_messages(now) {
            if self.nats.can_deliver(&self.servers[server].link, &healthy_link, now) {
                match self.handle_stream_request(request) {
                    Ok(response) => self.nats.responses.send_message(
                        (server, request_id, response),
                        now,
                        &mut self.rng,
                    ),
                    Err(remaining_request) => self.nats.requests.send_message(
                        (server, request_id, remaining_request),
                        now,
                        &mut self.rng,
                    ),
                }
            }
        }
        for (server, request_id, response) in self.nats.responses.receive_messages(now) {
            let server = &mut self.servers[server];
            if let Some(leader_session) = server
                .leader_session
                .as_mut()
                .filter(|_| self.nats.can_deliver(&healthy_link, &server.link, now))
            {
                leader_session.publisher.receive_response(request_id, response);
            }
        }
    }

    /// Returns `Err` with the remaining request if a batch was only partly processed, so that batches can interleave.
    fn handle_stream_request(
        &mut self,
        request: StreamRequest,
    ) -> Result<PublisherInput, StreamRequest> {
        let nats = &mut self.nats;
        match request {
            StreamRequest::Inspect(cluster) => {
                let cluster = *nats.creators.entry(nats.incarnation).or_insert(cluster);
                let (creator, origin) =
                    (StreamWriter { cluster, binding_number: 0 }, nats.get_last_origin());
                Ok(PublisherInput::StreamInspected(StreamInfo {
                    identity: nats.incarnation.to_string(),
                    last_sequence: nats.get_last_sequence(),
                    last_writer: Some(origin.map_or(creator, |origin| origin.writer)),
                }))
            }
            StreamRequest::ReadMessages(sequences) => {
                let messages = sequences.map(|sequence| nats.read_message(sequence));
                Ok(PublisherInput::MessagesRead(messages.collect()))
            }
            StreamRequest::Store {
                first_sequence,
                messages,
                mut processed_count,
                mut confirmed_count,
            } => {
                let end_index = if self.rng.sample_bool_with_odds(4) {
                    self.rng.generator.usize(processed_count..=messages.len())
                } else {
                    messages.len()
                };
                for (StreamMessage { id: name, origin }, expected_sequence) in
                    &messages[processed_count..end_index]
                {
                    if expected_sequence.is_none_or(|expected_sequence| {
                        expected_sequence == nats.get_last_sequence()
                    }) {
                        checks::at_most_once::assert_launch_stored_once(
                            &mut self.ground_truth,
                            nats,
                            name,
                        );
                        nats.stream.push(Some(name.clone()));
                        nats.origins.insert(name.clone(), *origin);
                        confirmed_count += usize::from(
                            confirmed_count == processed_count
                                && nats.get_last_sequence()
                                    == first_sequence + processed_count as u64,
                        );
                    } else {
                        self.coverage.record_event("fenced message");
                    }
                    processed_count += 1;
                }
                if processed_count < messages.len() {
                    return Err(StreamRequest::Store {
                        first_sequence,
                        messages,
                        processed_count,
                        confirmed_count,
                    });
                }
                Ok(PublisherInput::Published {
                    stored_count: confirmed_count,
                    error: (confirmed_count < processed_count)
                        .then(|| "wrong last sequence".into()),
                })
            }
        }
    }
}
