//! External NATS messages that trigger launches, and their signatures.

use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, Request, RequestErrorKind, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use stagger_model::{Timestamp, TokenId};

use crate::{BusError, BusTransport, MessageBus, TokenSecret};

const SIGNATURE_HEADER: &str = "Stagger-Signature";
/// All subscriptions share one queue group, so NATS delivers one copy of a message even if several patterns match it.
const QUEUE_GROUP: &str = "stagger";
/// The maximum signature age. A replayed message is deduplicated within `SIGNATURE_TTL`, and rejected after it.
const SIGNATURE_TTL: Duration = Duration::from_secs(300);
/// The timeout for the reply to a trigger message. It exceeds the duration of a leader election.
const REPLY_TIMEOUT: Duration = Duration::from_secs(8);
/// A reply repeats its subject in a protocol line, and NATS closes the connection if that line is too long. Clients use about 50 bytes.
const MAX_REPLY_SUBJECT_BYTES: usize = 512;

pub struct TriggerMessage {
    pub subject: String,
    pub id: Option<String>,
    /// The token ID, the Unix time in seconds and a hexadecimal HMAC, joined by dots.
    pub signature: Option<String>,
    pub body: Bytes,
    reply_subject: Option<String>,
}

impl TriggerMessage {
    pub fn create_signed_message(
        subject: String,
        id: String,
        body: Bytes,
        token: &TokenSecret,
        now: Timestamp,
    ) -> Self {
        let mut message =
            Self { subject, id: Some(id), signature: None, body, reply_subject: None };
        message.signature = Some(message.compute_signature(token, now.as_seconds()));
        message
    }

    fn from_nats_message(message: async_nats::Message) -> Self {
        let get_header = |name: &str| {
            let value = message.headers.as_ref()?.get(name)?;
            Some(value.to_string()).filter(|value| !value.is_empty())
        };
        Self {
            id: get_header(NATS_MESSAGE_ID.as_ref()),
            signature: get_header(SIGNATURE_HEADER),
            subject: message.subject.to_string(),
            // `payload` shares the connection's read buffer, which a queued message would otherwise retain.
            body: Bytes::copy_from_slice(&message.payload),
            reply_subject: message.reply.map(|reply_subject| reply_subject.to_string()),
        }
    }

    /// Returns the total size of the body, the subjects and the headers.
    pub fn count_bytes(&self) -> usize {
        let optional_fields =
            [&self.id, &self.signature, &self.reply_subject].into_iter().flatten();
        self.subject.len() + self.body.len() + optional_fields.map(String::len).sum::<usize>()
    }

    /// Returns the value that is equal in all copies of this message, by which they are deduplicated.
    pub fn get_identity(&self) -> Option<&str> {
        self.id.as_deref().or(self.signature.as_deref())
    }

    fn compute_signature(&self, token: &TokenSecret, time: i64) -> String {
        let prefix = format!(
            "stagger message\n{}\n{time}\n{}\n",
            self.subject,
            self.id.as_deref().unwrap_or_default()
        );
        format!(
            "{}.{time}.{}",
            token.get_token_id(),
            token.compute_hmac(&[prefix.as_bytes(), &self.body].concat())
        )
    }

    /// Verifies the signature and returns the ID of the signing token, which must be derived from `root`.
    pub fn verify_signature(&self, root: &TokenSecret, now: Timestamp) -> Result<TokenId, String> {
        let signature = self
            .signature
            .as_deref()
            .ok_or_else(|| format!("the message has no {SIGNATURE_HEADER} header, which a signed trigger requires: sign the message with a token of this cluster"))?;
        let authenticate = || {
            let mut parts = signature.split('.');
            let (id, time) = (
                TokenId(u64::from_str_radix(parts.next()?, 16).ok()?),
                parts.next()?.parse().ok()?,
            );
            // Comparing the HMACs of the two signatures prevents a timing side channel.
            let is_authentic = root.derive_token(id).iter_generations().any(|token| {
                root.compute_hmac(self.compute_signature(&token, time).as_bytes())
                    == root.compute_hmac(signature.as_bytes())
            });
            is_authentic.then_some((id, Timestamp::from_seconds(time)))
        };
        match authenticate() {
            Some((id, time))
                if now.get_duration_since(time).max(time.get_duration_since(now))
                    <= SIGNATURE_TTL =>
            {
                Ok(id)
            }
            Some((_, time)) => Err(format!(
                "the signature timestamp {time} differs from the server clock {now} by more than {SIGNATURE_TTL:?}: synchronize the sender's clock, and sign the message again"
            )),
            None => Err(format!(
                "the {SIGNATURE_HEADER} header is invalid: expected TOKEN_ID.UNIX_SECONDS.HMAC, signed with a token of this cluster"
            )),
        }
    }
}

/// Receives every message that has an identity, and this client's share of the other messages.
pub struct TriggerSubscription {
    broadcast_subscriber: Subscriber,
    queue_subscriber: Subscriber,
}

impl TriggerSubscription {
    /// Returns `None` after the subscription is drained. Cancelling this future drops no message.
    pub async fn receive_message(&mut self) -> Option<TriggerMessage> {
        loop {
            let (message, is_broadcast) = tokio::select! {
                Some(message) = self.broadcast_subscriber.next() => (message, true),
                Some(message) = self.queue_subscriber.next() => (message, false),
                else => return None,
            };
            let message = TriggerMessage::from_nats_message(message);
            if message.get_identity().is_some() == is_broadcast {
                return Some(message);
            }
        }
    }

    /// Unsubscribes. The messages that NATS has already delivered can still be received.
    pub async fn start_drain(&mut self) {
        self.broadcast_subscriber.drain().await.ok();
        self.queue_subscriber.drain().await.ok();
    }
}

impl MessageBus {
    /// Opens a second connection for trigger subscriptions. NATS delivers a connection's messages in order, so a flood on the first
    /// would delay heartbeats and the acknowledgements of launches, and NATS would close it as a slow consumer.
    pub async fn connect_trigger_bus(&self) -> Result<Self, BusError> {
        match &*self.0 {
            BusTransport::Nats(nats) => Self::connect_nats(&nats.options).await,
            BusTransport::Local(_) => Ok(self.clone()),
        }
    }

    /// Returns whether the client has dropped a message since the previous call, because a subscription's buffer was full.
    pub fn take_buffer_overflow(&self) -> bool {
        let BusTransport::Nats(nats) = &*self.0 else { return false };
        nats.has_buffer_overflow.swap(false, Ordering::Relaxed)
    }

    pub async fn subscribe_to_triggers(
        &self,
        subject: &str,
    ) -> Result<TriggerSubscription, BusError> {
        let BusTransport::Nats(nats) = &*self.0 else {
            return Err(BusError(format!(
                "cannot subscribe to subject {subject}: message triggers require --nats"
            )));
        };
        let (broadcast_subscriber, queue_subscriber) = tokio::try_join!(
            nats.client.subscribe(subject.to_owned()),
            nats.client.queue_subscribe(subject.to_owned(), QUEUE_GROUP.into()),
        )
        .map_err(|error| {
            let context = format!("cannot subscribe to NATS trigger subject {subject}");
            BusError::from_cause(&context, error)
        })?;
        Ok(TriggerSubscription { broadcast_subscriber, queue_subscriber })
    }

    /// Replies only to `_INBOX` subjects, so a sender cannot use this connection's permission to publish launches.
    pub async fn send_reply(&self, message: &TriggerMessage, response: String) {
        if let Some(inbox) = message
            .reply_subject
            .clone()
            .filter(|reply_subject| reply_subject.starts_with("_INBOX"))
            .filter(|reply_subject| reply_subject.len() <= MAX_REPLY_SUBJECT_BYTES)
        {
            self.publish_message(inbox, response.into()).await;
        }
    }

    /// Sends `message` as an external client and returns the response payload.
    pub async fn send_trigger(&self, message: &TriggerMessage) -> Result<Bytes, BusError> {
        let BusTransport::Nats(nats) = &*self.0 else {
            return Err(BusError(format!(
                "cannot publish to subject {}: message triggers require --nats",
                message.subject
            )));
        };
        let mut headers = HeaderMap::new();
        message.id.iter().for_each(|id| headers.insert(NATS_MESSAGE_ID, id.as_str()));
        message
            .signature
            .iter()
            .for_each(|signature| headers.insert(SIGNATURE_HEADER, signature.as_str()));
        let request = Request::new()
            .headers(headers)
            .payload(message.body.clone())
            .timeout(Some(REPLY_TIMEOUT));
        let response = nats.client.send_request(message.subject.clone(), request).await;
        let subject = &message.subject;
        response.map(|response| response.payload).map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => BusError(format!(
                "no server subscribes to subject {subject}: check that a job's `on_message` matches it, and that `stagger status` shows a leader and a connection to this NATS"
            )),
            RequestErrorKind::TimedOut => BusError(format!(
                "no reply on subject {subject} within {REPLY_TIMEOUT:?}, so the message may have launched: check `stagger runs`, and the NATS permissions for the subject and `_INBOX`"
            )),
            _ => BusError::from_cause(&format!("cannot send a request to subject {subject}"), error),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_subject_id_body_and_time() {
        let (root, now) = (TokenSecret::generate_random_secret(), Timestamp::from_seconds(1_000));
        let create_message = || {
            TriggerMessage::create_signed_message(
                "a".into(),
                "1".into(),
                "{}".into(),
                &root.derive_token(TokenId(7)),
                now,
            )
        };
        assert_eq!(create_message().verify_signature(&root, now), Ok(TokenId(7)));
        assert!(
            create_message().verify_signature(&TokenSecret::generate_random_secret(), now).is_err()
        );
        assert!(create_message().verify_signature(&root, now + SIGNATURE_TTL * 2).is_err());
        for modified_message in [
            TriggerMessage { subject: "b".into(), ..create_message() },
            TriggerMessage { id: None, ..create_message() },
            TriggerMessage { body: "[]".into(), ..create_message() },
            TriggerMessage { signature: None, ..create_message() },
        ] {
            assert!(modified_message.verify_signature(&root, now).is_err());
        }
    }
}
