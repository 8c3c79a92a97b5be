//! Converts a format 1 data directory to a seed, from which [`crate::membership`] bootstraps the cluster again.
//!
//! Rewriting `server.id` is the commit point. Before it, version 0.1.0 can still use the directory, and a restart repeats the
//! conversion. After it, version 0.1.0 rejects the directory, so the seed cannot become stale.

use std::fs::{self, File};
use std::io;

use stagger_migration::{ConvertedSnapshot, is_format_1, read_node_id, replay_log};
use stagger_model::{HistoryStore, format};
use stagger_system::create_file_atomically;

use crate::data_dir::{ServerDataDirectory, ServerIdentity, read_file_if_exists};
use crate::raft::{NodeId, StateMachineSnapshot};
use crate::{NodeStartupError, ServerId};

/// Does nothing unless `directory` has format 1 files.
pub(crate) fn migrate_data_directory(
    directory: &ServerDataDirectory,
    server_id: ServerId,
    history: &dyn HistoryStore,
) -> Result<(), NodeStartupError> {
    let identity_path = directory.get_identity_path();
    let to_identity_error = || NodeStartupError::map_storage_error(&identity_path);
    let to_migration_error =
        |cause| NodeStartupError::Migration { path: directory.get_path().into(), cause };
    let Some(bytes) = read_file_if_exists(&identity_path).map_err(to_identity_error())? else {
        return Ok(());
    };

    let identity = if is_format_1(&bytes) {
        let node = read_node_id(&bytes).map_err(to_identity_error())?.into();
        directory.validate_server_id(node, server_id)?;
        convert_data(directory, node, history).map_err(to_migration_error)?
    } else {
        format::decode_value(&bytes).map_err(|error| to_identity_error()(error.into()))?
    };
    if identity.has_obsolete_files {
        delete_obsolete_files(directory, identity.node).map_err(to_migration_error)?;
    }
    Ok(())
}

fn convert_data(
    directory: &ServerDataDirectory,
    mut node: NodeId,
    history: &dyn HistoryStore,
) -> io::Result<ServerIdentity> {
    let log_path = directory.get_log_path();
    let snapshot_bytes = read_file_if_exists(&directory.get_snapshot_path())?;
    let mut snapshot =
        snapshot_bytes.map(|bytes| ConvertedSnapshot::from_bytes(&bytes)).transpose()?;
    if !log_path.exists() {
        // As in `load_node_id`, a server that has lost its log must not count as the voter that it was.
        node = NodeId::generate_node_id(node.get_server_id());
    } else if snapshot.is_some() || !directory.get_restored_seed_path().exists() {
        snapshot = Some(replay_log(snapshot.unwrap_or_default(), &log_path, history)?);
    }
    if let Some(snapshot) = snapshot.filter(|snapshot| snapshot.last_log_id.is_some()) {
        let seed = StateMachineSnapshot::from(snapshot);
        let digest = create_file_atomically(&directory.get_migrated_seed_path(), |file| {
            seed.write_snapshot_to_file(file)
        })?;
        tracing::info!(
            "converted the format 1 data through log index {} to format {}",
            digest.log_index,
            format::MIN_VERSION
        );
    }
    let identity = ServerIdentity { node, has_obsolete_files: true };
    directory.write_identity(&identity).map(|()| identity)
}

fn delete_obsolete_files(directory: &ServerDataDirectory, node: NodeId) -> io::Result<()> {
    // The log's directory remains, so that the server keeps its node ID.
    let (log_path, snapshot_path) = (directory.get_log_path(), directory.get_snapshot_path());
    fs::create_dir_all(&log_path)?;
    fs::read_dir(&log_path)?.try_for_each(|entry| fs::remove_file(entry?.path()))?;
    if snapshot_path.try_exists()? {
        fs::remove_file(snapshot_path)?;
    }
    [&log_path, directory.get_path()].iter().try_for_each(|path| File::open(path)?.sync_all())?;
    directory.write_identity(&ServerIdentity { node, has_obsolete_files: false })
}
