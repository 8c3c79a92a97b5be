//! Encrypted request-response calls.

use std::time::Duration;

use futures::StreamExt;
use minicbor::{Decode, Encode};
use stagger_model::format::{Decodable, Encodable};
use stagger_model::work::DEFAULT_MAX_MESSAGE_BYTES;

use crate::{BusError, BusTransport, MessageBus, MessageCipher, generate_random_u64, subject};

/// The encrypted `request_id` determines the reply subject, so a response cannot be replayed for another request.
#[derive(Debug, Encode, Decode)]
pub struct RpcRequest<T> {
    #[n(0)]
    request_id: u64,
    #[n(1)]
    pub request: T,
}

impl<T> RpcRequest<T> {
    pub async fn send_response(
        &self,
        bus: &MessageBus,
        cipher: &MessageCipher,
        response: &impl Encodable,
    ) {
        bus.send_encrypted_message(cipher, subject::build_reply_subject(self.request_id), response)
            .await;
    }
}

impl MessageBus {
    /// Returns the size limit of an encrypted message, which can change when the client reconnects.
    pub fn get_max_message_bytes(&self) -> usize {
        match &*self.0 {
            BusTransport::Nats(nats) => nats.client.max_payload(),
            BusTransport::Local(_) => DEFAULT_MAX_MESSAGE_BYTES,
        }
    }

    /// During a token rotation, sends one copy for each key. A worker has one key, so it decrypts exactly one copy.
    pub async fn send_encrypted_message(
        &self,
        cipher: &MessageCipher,
        subject: String,
        message: &impl Encodable,
    ) {
        for cipher in cipher.iter_generations() {
            self.publish_message(subject.clone(), cipher.encrypt_message(&subject, message)).await;
        }
    }

    pub async fn send_request<A: Decodable>(
        &self,
        cipher: &MessageCipher,
        subject: String,
        request: impl Encodable,
        timeout: Duration,
    ) -> Result<A, BusError> {
        let request_id = generate_random_u64();
        let reply_subject = subject::build_reply_subject(request_id);
        let response_future = async {
            let mut responses = self.subscribe_to_subject(reply_subject.clone()).await.ok()?;
            self.send_encrypted_message(
                cipher,
                subject.clone(),
                &RpcRequest { request_id, request },
            )
            .await;
            loop {
                if let Some(response) =
                    cipher.decrypt_message(&reply_subject, &responses.next().await?)
                {
                    return Some(response);
                }
            }
        };
        let response = tokio::time::timeout(timeout, response_future).await.ok().flatten();
        response.ok_or_else(|| {
            BusError(format!("the request timed out after {timeout:?} on subject {subject}"))
        })
    }
}
