//! Transports launches to the stream, and messages between the leader and workers.
//!
//! [`MessageBus::connect_nats`] uses NATS. [`MessageBus::create_in_process_bus`] is the single-machine implementation, and is the only
//! difference between `stagger up` and a cluster.

mod call;
mod cipher;
mod incoming;
mod local;
mod log_deduplicator;
mod nats;
mod probe;
mod stream;
mod stream_health;
pub mod subject;

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use stagger_model::{ClusterIdentity, Launch, StreamInfo, StreamMessage, StreamWriter};

pub use call::RpcRequest;
pub use cipher::{MessageCipher, TokenSecret, WeakTokenError, generate_random_u64};
pub use incoming::{TriggerMessage, TriggerSubscription};
pub use log_deduplicator::LogDeduplicator;
use nats::InitialConnection;
pub use nats::NatsOptions;
pub use stream::{STREAM_NAME, build_launch_message, parse_stream_message};
pub use stream_health::{REQUIRED_MAX_PAYLOAD, StreamHealth};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BusError(String);

impl BusError {
    fn from_cause(context: &str, cause: impl std::fmt::Display) -> Self {
        Self(format!("{context}: {cause}"))
    }
}

#[derive(Clone)]
pub struct MessageBus(Arc<BusTransport>);

enum BusTransport {
    Nats(Box<nats::NatsTransport>),
    Local(local::LocalTransport),
}

impl MessageBus {
    /// Returns immediately. The client connects and reconnects in the background until it is dropped.
    pub async fn connect_nats(options: &NatsOptions) -> Result<Self, BusError> {
        Self::from_nats_options(options, InitialConnection::Background).await
    }

    /// Waits for the first connection, and fails if no server accepts it. A later disconnection is retried.
    pub async fn connect_nats_once(options: &NatsOptions) -> Result<Self, BusError> {
        Self::from_nats_options(options, InitialConnection::Required).await
    }

    async fn from_nats_options(
        options: &NatsOptions,
        initial_connection: InitialConnection,
    ) -> Result<Self, BusError> {
        let transport = nats::NatsTransport::connect_client(options, initial_connection).await?;
        Ok(Self(Arc::new(BusTransport::Nats(Box::new(transport)))))
    }

    pub fn create_in_process_bus() -> Self {
        Self(Arc::new(BusTransport::Local(local::LocalTransport::default())))
    }

    /// Returns the current connection's ID, or `None` if disconnected. The ID changes on each reconnection.
    pub fn get_connection_id(&self) -> Option<u64> {
        match &*self.0 {
            BusTransport::Nats(nats) => nats.get_connection_id(),
            BusTransport::Local(_) => Some(0),
        }
    }

    /// Delivers `payload` to `subject` at most once. Without a connection, the message is dropped.
    pub async fn publish_message(&self, subject: String, payload: Bytes) {
        match &*self.0 {
            BusTransport::Nats(nats) => nats.publish_message(subject, payload).await,
            BusTransport::Local(local) => local.publish_message(&subject, &payload),
        }
    }

    /// Waits until all published messages have been written to the connection.
    pub async fn flush_messages(&self) {
        if let BusTransport::Nats(nats) = &*self.0
            && nats.get_connection_id().is_some()
        {
            nats.client.flush().await.ok();
        }
    }

    pub async fn subscribe_to_subject(
        &self,
        subject: String,
    ) -> Result<BoxStream<'static, Bytes>, BusError> {
        match &*self.0 {
            BusTransport::Nats(nats) => nats.subscribe_to_subject(subject).await,
            BusTransport::Local(local) => Ok(local.subscribe_to_subject(subject)),
        }
    }

    /// Returns the state of the launch stream, and creates the stream for `cluster` if it does not exist.
    pub async fn inspect_stream(&self, cluster: ClusterIdentity) -> Result<StreamInfo, BusError> {
        match &*self.0 {
            BusTransport::Nats(nats) => stream::inspect_stream(nats, cluster).await,
            BusTransport::Local(local) => Ok(local.inspect_stream(cluster)),
        }
    }

    /// Returns the message at `sequence`, or `None` if it does not exist.
    pub async fn read_stream_message(
        &self,
        sequence: u64,
    ) -> Result<Option<StreamMessage>, BusError> {
        match &*self.0 {
            BusTransport::Nats(nats) => stream::read_stream_message(nats, sequence).await,
            BusTransport::Local(_) => Ok(None),
        }
    }

    /// Stores `launches` at consecutive sequences from `first_sequence`. Each write succeeds only if the stream's last
    /// sequence immediately precedes its sequence. Returns the length of the confirmed prefix of `launches`, and the
    /// error for the first unconfirmed launch.
    pub async fn store_launches(
        &self,
        writer: StreamWriter,
        first_sequence: u64,
        launches: &[Launch],
    ) -> (usize, Option<BusError>) {
        match &*self.0 {
            BusTransport::Nats(nats) => {
                stream::store_launches(nats, writer, first_sequence, launches).await
            }
            BusTransport::Local(local) => local.store_launches(first_sequence, launches.len()),
        }
    }
}
