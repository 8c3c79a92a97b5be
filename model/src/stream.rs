//! The launch stream, as the leader observes it, and the identity of the cluster that writes to it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::executor::ClusterEpoch;

/// The age limit of a stream that Stagger creates. It tolerates one week of consumer downtime.
pub const STREAM_MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Starts the identity of a stream that ends with its process, and has no consumers.
pub const IN_PROCESS_STREAM_PREFIX: &str = "in-process ";

/// Distinguishes a cluster from every other cluster, and from its own restored copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ClusterIdentity {
    /// The time of the cluster's first log entry, which a restore retains.
    #[n(0)]
    pub id: Timestamp,
    /// The time of the last restore or takeover, and until then `id`.
    #[n(1)]
    pub epoch: ClusterEpoch,
}

impl fmt::Display for ClusterIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.id.as_micros(), self.epoch.0)
    }
}

impl FromStr for ClusterIdentity {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (id, epoch) = text.split_once('.').ok_or(())?;
        Ok(Self {
            id: Timestamp::from_micros(id.parse().map_err(drop)?),
            epoch: ClusterEpoch(epoch.parse().map_err(drop)?),
        })
    }
}

/// A cluster between two bindings of its outbox. One writer assigns at most one launch to each sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamWriter {
    pub cluster: ClusterIdentity,
    /// The number of times that the cluster's outbox has been bound to a stream.
    pub binding_number: u64,
}

/// Identifies the log entry that committed a launch. It is a header of the launch's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchOrigin {
    pub writer: StreamWriter,
    /// Differs between two copies of a data directory that commit the same launch.
    pub launched_at: Timestamp,
}

impl fmt::Display for LaunchOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StreamWriter { cluster, binding_number } = self.writer;
        write!(f, "{cluster} {binding_number} {}", self.launched_at.as_micros())
    }
}

impl FromStr for LaunchOrigin {
    type Err = ();

    /// Ignores further fields, which a later release may append.
    fn from_str(text: &str) -> Result<Self, ()> {
        let mut fields = text.split(' ');
        let cluster = fields.next().ok_or(())?.parse()?;
        let binding_number = fields.next().ok_or(())?.parse().map_err(drop)?;
        let launched_at = Timestamp::from_micros(fields.next().ok_or(())?.parse().map_err(drop)?);
        Ok(Self { writer: StreamWriter { cluster, binding_number }, launched_at })
    }
}

/// The headers of a stored message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamMessage {
    /// A launch name, or an empty string if the message has no ID.
    pub id: String,
    /// `None` for a foreign message, and for a launch that release 0.1.0 published.
    pub origin: Option<LaunchOrigin>,
}

/// The state of the NATS stream to which launches are published.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamInfo {
    /// Changes when the stream is deleted and recreated.
    pub identity: String,
    pub last_sequence: u64,
    /// The writer of the last message, or else the stream's creator with `binding_number` 0. `None` if neither is recorded.
    pub last_writer: Option<StreamWriter>,
}

/// Launches that a stream acknowledged, and later lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct LostLaunchRange {
    /// The last sequence that the stream retained.
    #[n(0)]
    pub retained_sequence: u64,
    #[n(1)]
    pub first_published_at: Timestamp,
    #[n(2)]
    pub detected_at: Timestamp,
}

impl LostLaunchRange {
    pub fn contains_launch(&self, sequence: u64, published_at: Timestamp) -> bool {
        sequence > self.retained_sequence
            && (self.first_published_at..=self.detected_at).contains(&published_at)
    }
}
