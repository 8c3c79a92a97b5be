//! Detects replicas whose states have diverged.

use minicbor::{Decode, Encode};

/// The hash of the encoded state in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct StateDigest {
    /// The index of the snapshot's last log entry.
    #[n(0)]
    pub log_index: u64,
    #[n(1)]
    pub hash: u64,
}

impl StateDigest {
    /// Returns whether the two states differ, or `None` if the snapshots are of different entries.
    pub fn detect_mismatch(self, other: Self) -> Option<bool> {
        (self.log_index == other.log_index).then_some(self.hash != other.hash)
    }
}
