//! Detects NATS settings that reduce the durability of launches or reject worker messages.

use std::time::Duration;

use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::Info;
use serde_json::{Value, json};

use crate::nats::NatsTransport;
use crate::stream::{REPLICA_COUNT, get_stagger_description};
use crate::{BusError, BusTransport, MessageBus, STREAM_NAME};

/// The default `max_payload` of NATS, which the size limits of worker messages assume.
pub const REQUIRED_MAX_PAYLOAD: usize = 1024 * 1024;

/// A stream at its size limit is less than one message below it. A launch message is smaller than this.
const FULL_STREAM_MARGIN_BYTES: u64 = 2_048;

#[derive(Debug, Default)]
pub struct StreamHealth {
    /// The time that the stored messages span, if a size limit deletes them before the age limit does.
    pub shortened_retention: Option<Duration>,
    /// The reason that a stream of two replicas could not be given a third.
    pub replication_error: Option<BusError>,
}

impl MessageBus {
    /// Returns the `max_payload` of the connected NATS server, or `None` without a connection.
    pub fn get_max_payload(&self) -> Option<usize> {
        let BusTransport::Nats(nats) = &*self.0 else { return None };
        nats.get_connection_id().map(|_| nats.client.max_payload())
    }

    /// Adds the replica that was unavailable when Stagger created the stream, and returns the stream's remaining problems.
    pub async fn maintain_stream(&self) -> Result<StreamHealth, BusError> {
        let BusTransport::Nats(nats) = &*self.0 else { return Ok(StreamHealth::default()) };
        let stream = nats.jetstream.get_stream(STREAM_NAME).await.map_err(|error| {
            BusError::from_cause(&format!("cannot inspect the stream {STREAM_NAME}"), error)
        })?;
        let info = stream.cached_info();
        // One replica is not the result of an offline server: a NATS cluster creates no stream with fewer than two servers.
        let lacks_replica = info.config.num_replicas == REPLICA_COUNT - 1
            && get_stagger_description(info).is_some();
        Ok(StreamHealth {
            shortened_retention: find_shortened_retention(info),
            replication_error: if lacks_replica { add_replica(nats).await.err() } else { None },
        })
    }
}

fn find_shortened_retention(Info { config, state, .. }: &Info) -> Option<Duration> {
    // A limit that is not positive is disabled.
    let has_reached = |value: u64, limit: i64| limit > 0 && value >= limit.unsigned_abs();
    let is_full = has_reached(state.bytes + FULL_STREAM_MARGIN_BYTES, config.max_bytes)
        || has_reached(state.messages, config.max_messages);
    let retention = (state.last_timestamp - state.first_timestamp).try_into().unwrap_or_default();
    (is_full && state.first_sequence > 1 && retention < config.max_age).then_some(retention)
}

/// Edits the configuration as JSON, to preserve the settings that the client library does not know.
async fn add_replica(nats: &NatsTransport) -> Result<(), BusError> {
    let mut config = send_stream_request(nats, "INFO", json!({})).await?["config"].take();
    config["num_replicas"] = REPLICA_COUNT.into();
    send_stream_request(nats, "UPDATE", config).await?;
    tracing::info!(replicas = REPLICA_COUNT, "added a replica to the stream {STREAM_NAME}");
    Ok(())
}

async fn send_stream_request(
    nats: &NatsTransport,
    operation: &str,
    body: Value,
) -> Result<Value, BusError> {
    let subject = format!("STREAM.{operation}.{STREAM_NAME}");
    let context = format!("the request $JS.API.{subject} failed");
    match nats.jetstream.request(subject, &body).await {
        Ok(Response::Ok(response)) => Ok(response),
        Ok(Response::Err { error }) => Err(BusError::from_cause(&context, error)),
        Err(error) => Err(BusError::from_cause(&context, error)),
    }
}
