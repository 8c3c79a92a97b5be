use std::io;
use std::path::PathBuf;

use minicbor::{Decode, Encode};
use stagger_model::format::DecodeError;
use stagger_state::CommandError;

use crate::ServerId;

#[derive(Clone, Debug, thiserror::Error, Encode, Decode)]
pub enum ClusterError {
    #[error(transparent)]
    #[n(0)]
    Rejected(
        #[from]
        #[n(0)]
        CommandError,
    ),
    #[error(
        "the cluster has no leader: check that a majority of its servers are running and can connect to each other"
    )]
    #[n(1)]
    NoLeader,
    /// A membership change was rejected.
    #[error("{0}")]
    #[n(2)]
    Membership(#[n(0)] String),
    #[error("{0}")]
    #[n(3)]
    LogUnavailable(#[n(0)] String),
    #[error("{0}")]
    #[n(4)]
    Unavailable(#[n(0)] String),
}

#[derive(Debug, thiserror::Error)]
pub enum NodeStartupError {
    #[error("another process is using {0}: use a separate --data directory for each server")]
    InUse(PathBuf),
    #[error(
        "data directory {path} belongs to server {stored_id}: start with --id {stored_id}, or use a different --data directory"
    )]
    WrongServer { path: PathBuf, stored_id: ServerId },
    #[error("data directory {0} already contains server data: restore into an empty directory")]
    NotEmpty(PathBuf),
    #[error("cannot access {path}: {cause}")]
    Storage { path: PathBuf, cause: io::Error },
    #[error(
        "cannot access {path}: {cause}; in a cluster, empty the data directory and start the server again; on a single server, restore a backup"
    )]
    DataLost { path: PathBuf, cause: io::Error },
    #[error("cannot migrate {path} from format 1: {cause}")]
    Migration { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Archive(#[from] crate::ArchiveError),
}

impl NodeStartupError {
    pub(crate) fn map_storage_error(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Storage { path: path.into(), cause }
    }

    /// Like [`Self::map_storage_error`], but adds the remedy if the file is corrupt. A newer format version is not corruption.
    pub(crate) fn map_recovery_error(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| {
            let decode_error = cause.get_ref().and_then(|error| error.downcast_ref());
            let is_corrupt = cause.kind() == io::ErrorKind::InvalidData
                && !matches!(decode_error, Some(DecodeError::UnsupportedVersion(_)));
            let path = path.into();
            if is_corrupt { Self::DataLost { path, cause } } else { Self::Storage { path, cause } }
        }
    }
}
