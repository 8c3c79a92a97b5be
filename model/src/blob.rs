//! Content-addressed values that are too large for the Raft log, and the messages in which workers transfer them.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use ring::digest::{SHA256, digest};

use crate::text::quote_value;
use crate::work::AttemptKey;
use crate::{JobName, Team, format};

/// Fits the outputs of 128 attempts of the maximum size, which is four months of a daily job.
pub const MAX_TEAM_BLOB_BYTES: u64 = 2 << 30;
/// Every server stores every blob, so this bounds their disk usage. It fits eight teams at their limit.
pub const MAX_CLUSTER_BLOB_BYTES: u64 = 16 << 30;

/// A heartbeat that is queued behind one chunk waits 10 ms at 100 Mbit/s.
const MAX_CHUNK_BYTES: usize = 128 * 1024;

/// The SHA-256 digest and the length of a blob. Its text is 64 hexadecimal digits, `-`, and the length.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct BlobId {
    #[n(0)]
    digest: (u128, u128),
    #[n(1)]
    byte_count: u64,
}

impl BlobId {
    /// A blob is verified in memory, and is sent between servers in one message.
    pub const MAX_BYTES: u64 = 64 << 20;

    pub fn from_contents(contents: &[u8]) -> Self {
        let digest = digest(&SHA256, contents);
        let (halves, _) = digest.as_ref().as_chunks();
        Self {
            digest: (u128::from_be_bytes(halves[0]), u128::from_be_bytes(halves[1])),
            byte_count: contents.len() as u64,
        }
    }

    pub fn get_byte_count(self) -> u64 {
        self.byte_count
    }

    pub fn matches_contents(self, contents: &[u8]) -> bool {
        self.byte_count == contents.len() as u64 && self == Self::from_contents(contents)
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}{:032x}-{}", self.digest.0, self.digest.1, self.byte_count)
    }
}

impl fmt::Debug for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BlobId({self})")
    }
}

impl FromStr for BlobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse_id = || {
            let (digits, byte_count) = text.split_once('-')?;
            let (high, low) = digits.split_at_checked(32)?;
            let digest =
                (u128::from_str_radix(high, 16).ok()?, u128::from_str_radix(low, 16).ok()?);
            Some(Self { digest, byte_count: byte_count.parse().ok()? })
        };
        // An id has only one text, because the text is a file name.
        parse_id().filter(|id| id.to_string() == text).ok_or_else(|| {
            format!(
                "invalid blob id {}: expected 64 lowercase hexadecimal digits, `-`, and a length in bytes",
                quote_value(text)
            )
        })
    }
}

/// Identifies one team's copy of a blob. Teams share no blobs, so an id neither grants access to another team's blob nor
/// reveals whether it exists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct BlobKey {
    #[n(0)]
    pub team: Team,
    #[n(1)]
    pub id: BlobId,
}

impl BlobKey {
    pub fn from_job(job: &JobName, id: BlobId) -> Self {
        Self { team: Team::from_job(job), id }
    }

    /// Returns the path of the blob in a server's data directory and in an archive.
    pub fn get_relative_path(&self) -> String {
        format!("blobs/{}/{}", self.team, self.id)
    }
}

/// A failure that a retry does not resolve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum BlobError {
    #[error("it exceeds the limit of {} MiB for a blob: pass a file's path instead", BlobId::MAX_BYTES >> 20)]
    #[n(0)]
    TooLarge,
    #[error(
        "the large outputs of open runs have reached the limit of {} GiB for a team or {} GiB for the cluster: \
         finish or cancel those runs, or pass a file's path instead",
        MAX_TEAM_BLOB_BYTES >> 30,
        MAX_CLUSTER_BLOB_BYTES >> 30
    )]
    #[n(1)]
    StorageLimit,
    #[error("its attempt has already ended: rerun the task")]
    #[n(2)]
    AttemptClosed,
    #[error("it has expired on the servers: rerun the task that wrote it")]
    #[n(3)]
    Expired,
    #[error(
        "no server and no archive has a valid copy: see `stagger status`, or rerun the task that wrote it"
    )]
    #[n(4)]
    Lost,
}

/// Returns the size of the chunks that fit in a message of `max_message_bytes`.
pub fn get_chunk_bytes(max_message_bytes: usize) -> usize {
    (max_message_bytes / 2).clamp(1, MAX_CHUNK_BYTES)
}

/// A worker's request to the leader. Every request is idempotent.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum BlobRequest {
    /// The response is `Continue` or `Stored`.
    #[n(0)]
    Upload {
        #[n(0)]
        attempt: AttemptKey,
        #[n(1)]
        id: BlobId,
        #[n(2)]
        offset: usize,
        #[cbor(n(3), with = "format::foreign")]
        chunk: Bytes,
    },
    /// The response is `Chunk`.
    #[n(1)]
    Fetch {
        #[n(0)]
        key: BlobKey,
        #[n(1)]
        offset: usize,
        #[n(2)]
        max_bytes: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum BlobResponse {
    /// The leader has this many bytes of the upload. A new leader has none.
    #[n(0)]
    Continue(#[n(0)] usize),
    /// The blob is on a majority of servers, so a report may name it.
    #[n(1)]
    Stored,
    #[n(2)]
    Chunk(#[cbor(n(0), with = "format::foreign")] Bytes),
    /// The worker repeats the request after a delay.
    #[n(3)]
    Retry,
    #[n(4)]
    Failed(#[n(0)] BlobError),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_sha256_and_parses_only_canonical_text() {
        let text = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad-3";
        let id = BlobId::from_contents(b"abc");
        assert_eq!((id.to_string(), text.parse()), (text.into(), Ok(id)));
        assert!(id.matches_contents(b"abc") && !id.matches_contents(b"abd"));

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let id =
                BlobId { digest: (random.u128(..), random.u128(..)), byte_count: random.u64(..) };
            let mut text = id.to_string();
            assert_eq!(text.parse(), Ok(id));
            text.insert(
                random.usize(..=text.len()),
                random.choice(['+', '-', '/', 'A', 'é']).unwrap(),
            );
            assert!(text.parse::<BlobId>().is_err(), "{text}");
        }
    }
}
