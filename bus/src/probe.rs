//! Detects a running cluster that owns the launch stream.
//!
//! A probe is an announcement with a reply subject. It is not encrypted, because two clusters may have different tokens.

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;

use crate::nats::NatsTransport;
use crate::subject::ANNOUNCE;
use crate::{BusError, BusTransport, MessageBus};

/// A probe is repeated at this interval, so that it reaches a server that was reconnecting.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

impl MessageBus {
    /// Returns the first result of `parse_response` that is `Some`, among the responses within `timeout`.
    pub async fn find_probe_response<T>(
        &self,
        timeout: Duration,
        parse_response: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, BusError> {
        let BusTransport::Nats(nats) = &*self.0 else { return Ok(None) };
        tokio::time::timeout(timeout, send_probes(nats, parse_response)).await.ok().transpose()
    }

    /// Responds to each probe with the result of `build_response`, unless it is `None`.
    pub async fn respond_to_probes(
        &self,
        build_response: impl Fn() -> Option<String>,
    ) -> Result<(), BusError> {
        let BusTransport::Nats(nats) = &*self.0 else { return Ok(()) };
        let mut announcements = nats.client.subscribe(ANNOUNCE).await.map_err(create_error)?;
        while let Some(announcement) = announcements.next().await {
            if let Some(reply_subject) = announcement.reply
                && let Some(response) = build_response()
            {
                nats.publish_message(reply_subject.to_string(), response.into()).await;
            }
        }
        Ok(())
    }
}

async fn send_probes<T>(
    nats: &NatsTransport,
    parse_response: impl Fn(&str) -> Option<T>,
) -> Result<T, BusError> {
    let inbox = nats.client.new_inbox();
    let mut responses = nats.client.subscribe(inbox.clone()).await.map_err(create_error)?;
    let mut interval = tokio::time::interval(PROBE_INTERVAL);
    loop {
        tokio::select! {
            _ = interval.tick() => {
                let probe = nats.client.publish_with_reply(ANNOUNCE, inbox.clone(), Bytes::new());
                probe.await.map_err(create_error)?;
            }
            Some(response) = responses.next() => {
                if let Some(result) = parse_response(&String::from_utf8_lossy(&response.payload)) {
                    return Ok(result);
                }
            }
        }
    }
}

fn create_error(cause: impl std::fmt::Display) -> BusError {
    BusError::from_cause(&format!("cannot probe for another cluster on subject {ANNOUNCE}"), cause)
}
