//! The JetStream stream of launches, and the expected-sequence check that fences writes to it.

use std::time::Duration;

use async_nats::header::{NATS_EXPECTED_LAST_SEQUENCE, NATS_MESSAGE_ID};
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::{CreateStreamErrorKind, GetStreamErrorKind};
use async_nats::jetstream::stream::{Config, Info, RawMessageErrorKind, StorageType};
use async_nats::{HeaderMap, HeaderName, Message};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use stagger_model::{
    ClusterIdentity, JobName, Launch, LaunchCause, LaunchOrigin, STREAM_MAX_AGE, StreamInfo,
    StreamMessage, StreamWriter, Timestamp,
};

use crate::nats::{NatsTransport, REQUEST_TIMEOUT};
use crate::subject::LAUNCH_PREFIX;
use crate::{BusError, generate_random_u64};

pub const STREAM_NAME: &str = "STAGGER_LAUNCHES";

/// 1 GiB stores about 2.5 million launches, which is four per second for `STREAM_MAX_AGE`.
const MAX_BYTES: i64 = 1 << 30;

/// The smallest number of replicas that tolerates the loss of one NATS server.
pub(crate) const REPLICA_COUNT: usize = 3;

/// Clustered NATS records the ID of a rejected message and rejects a resend as a duplicate for this duration.
/// The expected-sequence check, not this window, prevents duplicate launches.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(1);

const DESCRIPTION_PREFIX: &str = "Stagger launches, incarnation ";
/// Precedes the [`ClusterIdentity`] of the stream's creator, at the end of the description. Release 0.1.0 recorded none.
const CREATOR_PREFIX: &str = ", created by cluster ";

/// The header whose value is a [`LaunchOrigin`].
const ORIGIN_HEADER: HeaderName = HeaderName::from_static("Stagger-Origin");

/// The JSON payload of a launch message, which is a public interface.
#[derive(Serialize)]
struct LaunchPayload<'a> {
    name: &'a str,
    job: &'a JobName,
    scheduled_at: Timestamp,
    planned_at: Timestamp,
    cause: LaunchCause,
}

#[derive(Deserialize)]
struct PublishAck {
    seq: u64,
    #[serde(default)]
    duplicate: bool,
}

pub(crate) async fn inspect_stream(
    nats: &NatsTransport,
    cluster: ClusterIdentity,
) -> Result<StreamInfo, BusError> {
    let info = match nats.jetstream.get_stream(STREAM_NAME).await {
        Ok(stream) => stream.cached_info().clone(),
        Err(error) => match error.kind() {
            GetStreamErrorKind::JetStream(cause)
                if cause.error_code() == ErrorCode::STREAM_NOT_FOUND =>
            {
                create_stream(nats, cluster).await?
            }
            _ => {
                return Err(BusError::from_cause(
                    &format!(
                        "JetStream request for stream {STREAM_NAME} failed (check that nats-server runs with -js)"
                    ),
                    error,
                ));
            }
        },
    };
    // Without a stream leader, a replica responds from its local copy, which may be stale.
    if info.config.num_replicas > 1
        && info.cluster.as_ref().is_none_or(|cluster| cluster.leader.is_none())
    {
        return Err(BusError(format!(
            "the stream {STREAM_NAME} has no leader: check that a majority of the NATS servers are running"
        )));
    }
    let (description, last_sequence) = (get_stagger_description(&info), info.state.last_sequence);
    // The creation time can differ between replicas, so it is the identity only of a manually created stream.
    let identity =
        description.map_or_else(|| info.created.unix_timestamp().to_string(), Into::into);
    let last_message = match info.state.messages {
        0 => None,
        _ => read_stream_message(nats, last_sequence).await?,
    };
    let last_writer = last_message.and_then(|message| Some(message.origin?.writer)).or_else(|| {
        let cluster = description?.split_once(CREATOR_PREFIX)?.1.parse().ok()?;
        Some(StreamWriter { cluster, binding_number: 0 })
    });
    Ok(StreamInfo { identity, last_sequence, last_writer })
}

/// Returns `None` for a stream that was created manually.
pub(crate) fn get_stagger_description(info: &Info) -> Option<&str> {
    info.config.description.as_deref().filter(|text| text.starts_with(DESCRIPTION_PREFIX))
}

/// Creates the stream with as many replicas as NATS can place. [`crate::MessageBus::maintain_stream`] adds a missing one later.
async fn create_stream(nats: &NatsTransport, cluster: ClusterIdentity) -> Result<Info, BusError> {
    let mut config = Config {
        name: STREAM_NAME.into(),
        description: Some(format!(
            "{DESCRIPTION_PREFIX}{:x}{CREATOR_PREFIX}{cluster}",
            generate_random_u64()
        )),
        subjects: vec![format!("{LAUNCH_PREFIX}>")],
        storage: StorageType::File,
        max_age: STREAM_MAX_AGE,
        max_bytes: MAX_BYTES,
        duplicate_window: DUPLICATE_WINDOW,
        num_replicas: REPLICA_COUNT,
        ..Config::default()
    };
    loop {
        match nats.jetstream.create_stream(&config).await {
            Ok(stream) => {
                tracing::info!(replicas = config.num_replicas, "created the stream {STREAM_NAME}");
                return Ok(stream.cached_info().clone());
            }
            Err(error)
                if config.num_replicas > 1 && is_insufficient_servers_error(error.kind()) =>
            {
                config.num_replicas -= 1
            }
            Err(error) => {
                return Err(BusError::from_cause(
                    &format!("cannot create the stream {STREAM_NAME}"),
                    error,
                ));
            }
        }
    }
}

/// Returns whether `kind` means that NATS has too few servers. Other errors may be transient, and must not reduce `num_replicas`.
fn is_insufficient_servers_error(kind: CreateStreamErrorKind) -> bool {
    let codes = [
        ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED,
        ErrorCode::CLUSTER_NO_PEERS,
        ErrorCode::INSUFFICIENT_RESOURCES,
    ];
    matches!(kind, CreateStreamErrorKind::JetStream(cause) if codes.contains(&cause.error_code()))
}

pub(crate) async fn read_stream_message(
    nats: &NatsTransport,
    sequence: u64,
) -> Result<Option<StreamMessage>, BusError> {
    let wrap_error = |error: &dyn std::fmt::Display| {
        BusError::from_cause(
            &format!("cannot read the message at sequence {sequence} of stream {STREAM_NAME}"),
            error,
        )
    };
    let stream =
        nats.jetstream.get_stream_no_info(STREAM_NAME).await.map_err(|error| wrap_error(&error))?;
    match stream.get_raw_message(sequence).await {
        Ok(message) => Ok(Some(parse_stream_message(&message.headers))),
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(wrap_error(&error)),
    }
}

/// Reads the headers that [`build_launch_message`] writes.
pub fn parse_stream_message(headers: &HeaderMap) -> StreamMessage {
    StreamMessage {
        id: headers.get(NATS_MESSAGE_ID).map(ToString::to_string).unwrap_or_default(),
        origin: headers.get(ORIGIN_HEADER).and_then(|origin| origin.as_str().parse().ok()),
    }
}

pub(crate) async fn store_launches(
    nats: &NatsTransport,
    writer: StreamWriter,
    first_sequence: u64,
    launches: &[Launch],
) -> (usize, Option<BusError>) {
    let inbox = nats.client.new_inbox();
    let mut acks = match nats.client.subscribe(format!("{inbox}.*")).await {
        Ok(acks) => acks,
        Err(error) => {
            return (
                0,
                Some(BusError::from_cause(
                    &format!("cannot subscribe to publish acknowledgements on {inbox}.*"),
                    error,
                )),
            );
        }
    };
    let send_future = async {
        for (sequence, launch) in (first_sequence..).zip(launches) {
            let (subject, headers, body) = build_launch_message(writer, sequence, launch);
            let reply_subject = format!("{inbox}.{sequence}");
            if nats
                .client
                .publish_with_reply_and_headers(subject, reply_subject, headers, body.into())
                .await
                .is_err()
            {
                break;
            }
        }
        std::future::pending().await
    };
    let ack_future = async {
        for (stored_count, sequence) in (first_sequence..).take(launches.len()).enumerate() {
            let response = tokio::time::timeout(REQUEST_TIMEOUT, acks.next()).await.ok().flatten();
            if let Err(reason) = validate_ack(response, sequence) {
                return (
                    stored_count,
                    Some(BusError::from_cause(
                        &format!("NATS did not acknowledge the launch at sequence {sequence}"),
                        reason,
                    )),
                );
            }
        }
        (launches.len(), None)
    };
    tokio::select! {
        result = ack_future => result,
        result = send_future => result,
    }
}

/// Accepts only a non-duplicate acknowledgement of `sequence`. If `response` is missing, an error or a duplicate, the
/// publish outcome is unknown until the stream is read.
fn validate_ack(response: Option<Message>, sequence: u64) -> Result<(), String> {
    let response = response
        .ok_or_else(|| format!("the acknowledgement timed out after {REQUEST_TIMEOUT:?}"))?;
    let sent_sequence =
        response.subject.rsplit('.').next().and_then(|sent_sequence| sent_sequence.parse().ok());
    match serde_json::from_slice(&response.payload) {
        Ok(PublishAck { seq, duplicate: false })
            if seq == sequence && sent_sequence == Some(sequence) =>
        {
            Ok(())
        }
        _ if response.payload.is_empty() => {
            Err(format!("no stream accepted the message: check that stream {STREAM_NAME} exists"))
        }
        _ => Err(String::from_utf8_lossy(&response.payload).into()),
    }
}

/// Builds the subject, headers and body of a message that stores `launch` only at `sequence`.
pub fn build_launch_message(
    writer: StreamWriter,
    sequence: u64,
    launch: &Launch,
) -> (String, HeaderMap, Vec<u8>) {
    let (name, job) = (launch.name.to_string(), &launch.name.job);
    let Launch { planned_at, launched_at, cause, .. } = *launch;
    let body = LaunchPayload {
        name: &name,
        job,
        scheduled_at: launch.name.scheduled_at,
        planned_at,
        cause,
    };
    let origin = LaunchOrigin { writer, launched_at };
    let body = serde_json::to_vec(&body).expect("a launch payload always serializes to JSON");
    let mut headers = HeaderMap::new();
    headers.insert(ORIGIN_HEADER, origin.to_string());
    headers.insert(NATS_MESSAGE_ID, name);
    headers.insert(NATS_EXPECTED_LAST_SEQUENCE, (sequence - 1).to_string());
    (format!("{LAUNCH_PREFIX}{job}"), headers, body)
}
