//! The cluster version: the newest format version that log entries and snapshots may use.

use minicbor::{Decode, Encode};
use stagger_model::format::{self, Encodable};

use crate::CommandError;

/// It rises once every voter supports a newer version, and never falls. Code that changes the effect of an existing command must
/// test it, so that replicas of different releases apply each entry identically.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct ClusterVersion(#[n(0)] pub u8);

impl Default for ClusterVersion {
    fn default() -> Self {
        Self(format::MIN_VERSION)
    }
}

impl ClusterVersion {
    /// Rejects a `value` with a field or a variant that a voter may not support.
    pub fn validate_value(self, value: &impl Encodable) -> Result<(), CommandError> {
        if self.0 >= format::VERSION {
            return Ok(());
        }
        let required_version = format::get_required_version(value);
        (required_version <= self.0)
            .ok_or(CommandError::ClusterVersionTooLow { required_version, cluster_version: self.0 })
    }
}
