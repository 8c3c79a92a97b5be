//! The directory that the attempts of a `same_worker` run share.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};

use crate::executor::ClusterEpoch;
use crate::work::RunId;

pub const RUN_DIRECTORY_VARIABLE: &str = "STAGGER_RUN_DIR";
pub const TEMPORARY_DIRECTORY_VARIABLE: &str = "STAGGER_TMPDIR";

/// Names the try that first used the directory. A rerun keeps the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct RunDirectoryId {
    #[n(0)]
    pub cluster_epoch: ClusterEpoch,
    #[n(1)]
    pub run: RunId,
}

impl fmt::Display for RunDirectoryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.cluster_epoch.0, self.run.0)
    }
}

impl FromStr for RunDirectoryId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (epoch, run) = text.split_once('_').unwrap_or_default();
        Ok(Self { cluster_epoch: ClusterEpoch(epoch.parse()?), run: RunId(run.parse()?) })
    }
}

/// What a worker does if the run directory of an attempt does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum MissingDirectoryAction {
    #[n(0)]
    Create,
    /// Files of a succeeded task are lost, and an empty directory could make this task succeed on no data.
    #[n(1)]
    Fail,
    /// Such files are lost, but a teardown must run anyway. Creating the directory would hide the loss from a rerun.
    #[n(2)]
    UseTemporaryDirectory,
}
