//! The connection to NATS.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectOptions, Event, ServerAddr, jetstream};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;

use crate::{BusError, LogDeduplicator};

/// The timeout for each NATS operation.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// The delay is short because launches are blocked until the client reconnects.
const RECONNECT_DELAY: Duration = Duration::from_millis(100);

/// The client closes the connection after three ping intervals without a response.
const PING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct NatsOptions {
    /// One or more comma-separated URLs. A URL may contain `user:password@` or `token@`.
    pub urls: String,
    pub credentials: Option<PathBuf>,
    pub ca_certificate: Option<PathBuf>,
    /// The paths of a client certificate and its private key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// If true, the client connects only to `urls`, and never to the other servers that their cluster advertises.
    pub ignores_advertised_servers: bool,
}

#[derive(PartialEq)]
pub(crate) enum InitialConnection {
    /// The client retries in the background until it connects.
    Background,
    /// A failure to connect is an error.
    Required,
}

pub(crate) struct NatsTransport {
    pub client: Client,
    pub jetstream: jetstream::Context,
    pub options: NatsOptions,
    /// Set when the client drops a message, because a subscription's buffer is full.
    pub has_buffer_overflow: Arc<AtomicBool>,
}

impl NatsTransport {
    pub async fn connect_client(
        options: &NatsOptions,
        initial_connection: InitialConnection,
    ) -> Result<Self, BusError> {
        let servers: Result<Vec<ServerAddr>, _> =
            options.urls.split(',').map(|url| url.trim().parse()).collect();
        let servers = servers.map_err(|error| {
            BusError::from_cause("--nats requires URLs such as nats://127.0.0.1:4222", error)
        })?;

        let event_log = Mutex::new(LogDeduplicator::default());
        let has_buffer_overflow = Arc::new(AtomicBool::new(false));
        let overflow_flag = has_buffer_overflow.clone();
        let mut connect_options = ConnectOptions::new()
            .name("stagger")
            .max_reconnects(None)
            .reconnect_delay_callback(|attempt_count| {
                if attempt_count > 1 { RECONNECT_DELAY } else { Duration::ZERO }
            })
            .connection_timeout(REQUEST_TIMEOUT)
            .ping_interval(PING_INTERVAL)
            .event_callback(move |event| {
                let event_text = if let Event::SlowConsumer(_) = event {
                    overflow_flag.store(true, Ordering::Relaxed);
                    // The event's text names the subscription, which would defeat `event_log`.
                    "a subscription's buffer is full, and messages are dropped".into()
                } else {
                    event.to_string()
                };
                if event_log.lock().record_message(&event_text) {
                    match event {
                        Event::Connected => tracing::info!("connected to NATS"),
                        _ => tracing::warn!(
                            "the NATS client reported a connection event: {event_text}"
                        ),
                    }
                }
                std::future::ready(())
            });
        if initial_connection == InitialConnection::Background {
            connect_options = connect_options.retry_on_initial_connect();
        }
        if options.ignores_advertised_servers {
            connect_options = connect_options.ignore_discovered_servers();
        }
        match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
            Some((user, Some(password))) => {
                connect_options = connect_options
                    .user_and_password(decode_url_part(user), decode_url_part(password))
            }
            Some((token, None)) => connect_options = connect_options.token(decode_url_part(token)),
            None => {}
        }
        if let Some(path) = &options.credentials {
            let load_result = connect_options.credentials_file(path).await;
            connect_options = load_result.map_err(|error| {
                BusError::from_cause(
                    &format!("cannot load NATS credentials file {}", path.display()),
                    error,
                )
            })?;
        }
        if let Some(ca_certificate) = &options.ca_certificate {
            connect_options =
                connect_options.add_root_certificates(ca_certificate.clone()).require_tls(true);
        }
        if let Some((certificate, key)) = &options.identity {
            connect_options =
                connect_options.add_client_certificate(certificate.clone(), key.clone());
        }

        let client = connect_options.connect(servers).await.map_err(|error| {
            BusError(format!("cannot connect to NATS at the URLs in --nats: {error}: check the address and the credentials"))
        })?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(REQUEST_TIMEOUT);
        Ok(Self { client, jetstream, options: options.clone(), has_buffer_overflow })
    }

    pub fn get_connection_id(&self) -> Option<u64> {
        let is_connected = self.client.connection_state() == State::Connected;
        is_connected.then(|| self.client.statistics().connects.load(Ordering::Relaxed))
    }

    pub async fn publish_message(&self, subject: String, payload: Bytes) {
        if self.get_connection_id().is_some()
            && let Ok(Err(error)) =
                tokio::time::timeout(REQUEST_TIMEOUT, self.client.publish(subject.clone(), payload))
                    .await
        {
            tracing::warn!("cannot publish a message to NATS subject {subject}: {error}");
        }
    }

    pub async fn subscribe_to_subject(
        &self,
        subject: String,
    ) -> Result<BoxStream<'static, Bytes>, BusError> {
        let messages = self.client.subscribe(subject.clone()).await.map_err(|error| {
            BusError::from_cause(&format!("cannot subscribe to NATS subject {subject}"), error)
        })?;
        Ok(messages.map(|message| message.payload).boxed())
    }
}

fn decode_url_part(url_part: &str) -> String {
    percent_encoding::percent_decode_str(url_part).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    /// Accepts one client, and advertises the server at the address of `peer`.
    async fn run_mock_server(listener: TcpListener, peer: TcpListener) {
        let (mut stream, _) = listener.accept().await.unwrap();
        let (reader, mut writer) = stream.split();
        let info = serde_json::json!({ "max_payload": 1_024, "connect_urls": [peer.local_addr().unwrap()] });
        writer.write_all(format!("INFO {info}\r\n").as_bytes()).await.unwrap();
        let mut lines = BufReader::new(reader).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            if line == "PING" {
                writer.write_all(b"PONG\r\n").await.ok();
            }
        }
    }

    #[tokio::test]
    async fn adds_advertised_server_to_pool_unless_ignored() {
        for (ignores_advertised_servers, expected_count) in [(false, 2), (true, 1)] {
            let bind_listener = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
            let listener = bind_listener().await;
            let urls = listener.local_addr().unwrap().to_string();
            tokio::spawn(run_mock_server(listener, bind_listener().await));
            let options = NatsOptions { urls, ignores_advertised_servers, ..Default::default() };
            let transport = NatsTransport::connect_client(&options, InitialConnection::Required);
            let servers = transport.await.unwrap().client.server_pool().await.unwrap();
            assert_eq!(servers.len(), expected_count);
        }
    }
}
