//! The in-process substitute for NATS. Its launch stream has no subscribers, so it only counts launches.

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use stagger_model::{ClusterIdentity, IN_PROCESS_STREAM_PREFIX, StreamInfo, StreamWriter};
use tokio::sync::mpsc;

use crate::{BusError, generate_random_u64};

/// The queue capacity of each subscriber. As in NATS, further messages to a slow subscriber are dropped.
const MAX_UNREAD_MESSAGES: usize = 4_096;

pub(crate) struct LocalTransport {
    subscribers: Mutex<Vec<(String, mpsc::Sender<Bytes>)>>,
    stream_identity: String,
    last_sequence: AtomicU64,
}

impl Default for LocalTransport {
    fn default() -> Self {
        let stream_identity = format!("{IN_PROCESS_STREAM_PREFIX}{:x}", generate_random_u64());
        Self { subscribers: Mutex::default(), stream_identity, last_sequence: AtomicU64::new(0) }
    }
}

impl LocalTransport {
    pub fn publish_message(&self, subject: &str, payload: &Bytes) {
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(|(_, sender)| !sender.is_closed());
        for (_, sender) in
            subscribers.iter().filter(|(subscribed_subject, _)| subscribed_subject == subject)
        {
            sender.try_send(payload.clone()).ok();
        }
    }

    pub fn subscribe_to_subject(&self, subject: String) -> BoxStream<'static, Bytes> {
        let (sender, mut receiver) = mpsc::channel(MAX_UNREAD_MESSAGES);
        self.subscribers.lock().push((subject, sender));
        futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
    }

    pub fn inspect_stream(&self, cluster: ClusterIdentity) -> StreamInfo {
        StreamInfo {
            identity: self.stream_identity.clone(),
            last_sequence: self.last_sequence.load(Ordering::SeqCst),
            last_writer: Some(StreamWriter { cluster, binding_number: 0 }),
        }
    }

    pub fn store_launches(
        &self,
        first_sequence: u64,
        launch_count: usize,
    ) -> (usize, Option<BusError>) {
        let (expected_sequence, new_sequence) =
            (first_sequence - 1, first_sequence - 1 + launch_count as u64);
        match self.last_sequence.compare_exchange(
            expected_sequence,
            new_sequence,
            Ordering::SeqCst,
            Ordering::SeqCst,
        ) {
            Ok(_) => (launch_count, None),
            Err(actual_sequence) => {
                let message = format!(
                    "the last stream sequence is {actual_sequence}, expected {expected_sequence}"
                );
                (0, Some(BusError(message)))
            }
        }
    }
}
