//! A server's data directory: its lock, its node ID and its file paths.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use minicbor::{Decode, Encode};
use stagger_model::format;
use stagger_system::write_file_atomically;

use crate::raft::{LogStore, NodeId};
use crate::{NodeStartupError, ServerId};

/// The contents of `server.id`.
#[derive(Debug, Encode, Decode)]
pub(crate) struct ServerIdentity {
    #[n(0)]
    pub node: NodeId,
    /// True while the log and the snapshot have been migrated from format 1, but not yet deleted.
    #[n(1)]
    pub has_obsolete_files: bool,
}

pub(crate) struct ServerDataDirectory {
    path: PathBuf,
    _lock: File,
}

impl ServerDataDirectory {
    pub fn acquire_lock(path: &Path) -> Result<Self, NodeStartupError> {
        // The mode is 0700 because snapshots and the Raft log contain commands and their environment variables.
        let create_result = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
        let lock_file = create_result
            .and_then(|()| File::create(path.join("server.lock")))
            .map_err(NodeStartupError::map_storage_error(path))?;
        match lock_file.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: lock_file }),
            Err(TryLockError::WouldBlock) => Err(NodeStartupError::InUse(path.into())),
            Err(TryLockError::Error(error)) => {
                Err(NodeStartupError::map_storage_error(path)(error))
            }
        }
    }

    /// Returns the Raft node ID of this directory, and generates it on first use.
    pub fn load_node_id(&self, server_id: ServerId) -> Result<NodeId, NodeStartupError> {
        let (file, log_path) = (self.get_identity_path(), self.get_log_path());
        // These are created in the order identity, log, sync marker and snapshot, so each implies the earlier ones.
        if LogStore::get_marker_path(&log_path).exists() || self.get_snapshot_path().exists() {
            Self::require_file(&log_path)?;
        }
        if log_path.exists() {
            Self::require_file(&file)?;
        }
        let read_or_create = || -> io::Result<NodeId> {
            match read_file_if_exists(&file)? {
                // A server without its log has lost its votes and entries, so it must use a new node ID.
                Some(bytes) if log_path.exists() => {
                    Ok(format::decode_value::<ServerIdentity>(&bytes)?.node)
                }
                _ => {
                    let node = NodeId::generate_node_id(server_id);
                    self.write_identity(&ServerIdentity { node, has_obsolete_files: false })
                        .map(|()| node)
                }
            }
        };
        let node = read_or_create().map_err(NodeStartupError::map_storage_error(&file))?;
        self.validate_server_id(node, server_id).map(|()| node)
    }

    /// Returns an error if `path`, which the other files of its directory depend on, is missing.
    pub fn require_file(path: &Path) -> Result<(), NodeStartupError> {
        let exists = path.try_exists().map_err(NodeStartupError::map_storage_error(path))?;
        exists.ok_or_else(|| NodeStartupError::DataLost {
            path: path.into(),
            cause: io::Error::other("it is missing, but the data directory has other server data"),
        })
    }

    pub fn validate_server_id(
        &self,
        node: NodeId,
        server_id: ServerId,
    ) -> Result<(), NodeStartupError> {
        let stored_id = node.get_server_id();
        (stored_id == server_id)
            .ok_or_else(|| NodeStartupError::WrongServer { path: self.path.clone(), stored_id })
    }

    pub fn write_identity(&self, identity: &ServerIdentity) -> io::Result<()> {
        write_file_atomically(&self.get_identity_path(), &format::encode_value(identity))
    }

    /// Creates a file that has no name, so that a crash leaves nothing behind.
    pub fn create_temporary_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.path)
    }

    pub fn get_path(&self) -> &Path {
        &self.path
    }

    pub fn get_identity_path(&self) -> PathBuf {
        self.path.join("server.id")
    }

    pub fn get_log_path(&self) -> PathBuf {
        self.path.join("log")
    }

    pub fn get_clock_step_path(&self) -> PathBuf {
        self.path.join("clock-step")
    }

    pub fn get_snapshot_path(&self) -> PathBuf {
        self.path.join("snapshot")
    }

    /// Returns the path of the snapshot that `stagger restore` writes to bootstrap a new cluster.
    pub fn get_restored_seed_path(&self) -> PathBuf {
        self.path.join("restored")
    }

    /// Returns the path of the snapshot to which format 1 data is converted, and from which a cluster is bootstrapped.
    pub fn get_migrated_seed_path(&self) -> PathBuf {
        self.path.join("migrated")
    }
}

pub(crate) fn read_file_if_exists(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read_result => read_result.map(Some),
    }
}
