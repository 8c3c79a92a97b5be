//! Reads the launch stream as an external consumer.

use std::error::Error;
use std::time::{Duration, SystemTime};

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::{Client, ServerAddr, jetstream};
use futures::StreamExt;
use serde::Deserialize;
use stagger_model::{LaunchName, Timestamp};

use super::{NatsCluster, block_on, wait_for_value};

const STREAM_NAME: &str = "STAGGER_LAUNCHES";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const MESSAGES_PER_BATCH: usize = 2_000;

type StreamReadResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Debug)]
pub struct StoredLaunch {
    pub name: LaunchName,
    pub planned_at: Timestamp,
    /// When JetStream stored the message, by the NATS server's clock.
    pub stored_at: Timestamp,
}

impl StoredLaunch {
    pub fn get_lag(&self) -> Duration {
        self.stored_at.get_duration_since(self.planned_at)
    }
}

#[derive(Deserialize)]
struct LaunchMessageBody {
    name: LaunchName,
    job: String,
    scheduled_at: Timestamp,
    planned_at: Timestamp,
}

/// Accumulates the launches read from the stream, and retains them if the stream is deleted.
pub struct LaunchSubscriber {
    servers: Vec<ServerAddr>,
    last_sequence: u64,
    pub launches: Vec<StoredLaunch>,
}

impl LaunchSubscriber {
    pub fn new(nats: &NatsCluster) -> Self {
        let servers = nats.format_url().split(',').map(|url| url.parse().unwrap()).collect();
        Self { servers, last_sequence: 0, launches: Vec::new() }
    }

    pub fn connect_client(&self) -> Client {
        block_on(async_nats::connect(self.servers.clone())).unwrap()
    }

    /// Reads to the end of the stream, and returns all launches read so far.
    pub fn read_launches(&mut self) -> &[StoredLaunch] {
        wait_for_value("the launch stream to be readable", || {
            block_on(self.try_read_launches()).ok()
        });
        &self.launches
    }

    /// Resets `last_sequence`. Call it after the stream is deleted, because a new stream restarts its sequence numbers.
    pub fn reset_sequence(&mut self) {
        self.last_sequence = 0;
    }

    async fn try_read_launches(&mut self) -> StreamReadResult<()> {
        let mut context = jetstream::new(async_nats::connect(self.servers.clone()).await?);
        context.set_timeout(REQUEST_TIMEOUT);
        let stream = context.get_stream(STREAM_NAME).await?;
        let info = stream.cached_info();
        if info.config.num_replicas > 1
            && info.cluster.as_ref().is_none_or(|cluster| cluster.leader.is_none())
        {
            return Err(format!("the replicated stream {STREAM_NAME} has no leader").into());
        }
        let end_sequence = info.state.last_sequence;
        if end_sequence <= self.last_sequence {
            return Ok(());
        }
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence {
                start_sequence: self.last_sequence + 1,
            },
            ack_policy: AckPolicy::None,
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        let consumer = stream.create_consumer(config).await?;
        let mut messages =
            consumer.stream().max_messages_per_batch(MESSAGES_PER_BATCH).messages().await?;
        while self.last_sequence < end_sequence {
            let next_message = tokio::time::timeout(REQUEST_TIMEOUT, messages.next()).await?;
            self.record_message(&next_message.ok_or_else(|| {
                format!(
                    "the JetStream consumer closed before sequence {end_sequence} of {STREAM_NAME}"
                )
            })??)?;
        }
        Ok(())
    }

    fn record_message(&mut self, message: &jetstream::Message) -> StreamReadResult<()> {
        let info = message.info()?;
        if info.stream_sequence != self.last_sequence + 1 {
            return Err(format!(
                "the JetStream consumer returned stream sequence {}, expected {}",
                info.stream_sequence,
                self.last_sequence + 1
            )
            .into());
        }
        self.last_sequence += 1;
        // Ignore messages without `Nats-Msg-Id`. Any client can publish on these subjects, and some tests do.
        let Some(id) = message.headers.as_ref().and_then(|headers| headers.get("Nats-Msg-Id"))
        else {
            return Ok(());
        };
        let LaunchMessageBody { name, job, scheduled_at, planned_at } =
            serde_json::from_slice(&message.payload).unwrap();
        assert_eq!(id.as_str(), name.to_string());
        assert_eq!((name.job.as_str(), name.scheduled_at), (&*job, scheduled_at));
        assert_eq!(*message.subject, format!("stagger.launch.{job}"));
        self.launches.push(StoredLaunch {
            name,
            planned_at,
            stored_at: SystemTime::from(info.published).into(),
        });
        Ok(())
    }
}
