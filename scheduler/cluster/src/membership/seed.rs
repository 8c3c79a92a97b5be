//! Seeds: the snapshots from which a cluster is bootstrapped after a restore or a migration.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;

use crate::ServerId;
use crate::data_dir::{ServerDataDirectory, read_file_if_exists};
use crate::peer::{HandshakeResponse, SeedSummary};
use crate::raft::{MembershipRecord, NodeId, SnapshotHeader, StateMachineSnapshot};

impl ServerDataDirectory {
    /// Returns the header of the migrated seed, which has the last position and the membership of the format 1 log.
    pub(super) fn read_migrated_header(&self) -> io::Result<Option<SnapshotHeader>> {
        match File::open(self.get_migrated_seed_path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            open_result => SnapshotHeader::from_reader(open_result?).map(Some),
        }
    }

    pub(super) fn read_seed_summary(&self) -> io::Result<Option<SeedSummary>> {
        Ok(match self.read_migrated_header()? {
            Some(header) => Some(SeedSummary::Migrated(header.last_position)),
            None => self.get_restored_seed_path().try_exists()?.then_some(SeedSummary::Restored),
        })
    }

    pub(super) fn read_seed(&self) -> io::Result<Option<StateMachineSnapshot>> {
        let bytes = match read_file_if_exists(&self.get_migrated_seed_path())? {
            None => read_file_if_exists(&self.get_restored_seed_path())?,
            migrated_bytes => migrated_bytes,
        };
        bytes.map(|bytes| StateMachineSnapshot::from_archived_bytes(&bytes)).transpose()
    }

    /// Deletes the seeds, once a snapshot on disk has replaced them.
    pub(super) fn delete_replaced_seeds(&self) {
        if self.get_snapshot_path().exists() {
            fs::remove_file(self.get_restored_seed_path()).ok();
            if fs::remove_file(self.get_migrated_seed_path()).is_ok() {
                tracing::info!("the migration from format 1 is complete");
            }
        }
    }
}

/// Returns the server that bootstraps the cluster: the one with the greatest seed, and then the lowest node ID.
pub(super) fn select_bootstrap_node(servers: &[HandshakeResponse]) -> Option<NodeId> {
    servers
        .iter()
        .min_by_key(|server| (Reverse(server.seed), server.node))
        .map(|server| server.node)
}

/// Verifies that the longest format 1 log among `servers`, whose voters are in `membership`, has every committed entry.
/// This is Raft's condition for electing a leader.
pub(super) fn validate_migration_quorum(
    membership: &MembershipRecord,
    servers: &[HandshakeResponse],
) -> Result<(), String> {
    let server_ids: BTreeSet<ServerId> =
        servers.iter().map(|server| server.node.get_server_id()).collect();
    // Two subsets of the servers must not each bootstrap a cluster.
    if let Some((voter, address)) = membership.addresses.iter().find(|(node, _)| {
        membership.voter_sets.iter().any(|voters| voters.contains(node))
            && !server_ids.contains(&node.get_server_id())
    }) {
        let id = voter.get_server_id();
        return Err(format!(
            "server {id} is a member of the cluster, but is not in --peers: add {id}={address} to --peers on every server"
        ));
    }
    for voters in &membership.voter_sets {
        let migrated_count = servers
            .iter()
            .filter(|server| server.seed.is_some() && voters.contains(&server.node))
            .count();
        if migrated_count <= voters.len() / 2 {
            return Err(format!(
                "only {migrated_count} of the {} servers have their data, which is not a majority: start the others with their original --data directories, or restore a backup into empty directories",
                voters.len()
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raft::LogPosition;

    fn create_node_id(server_id: u64) -> NodeId {
        (server_id << 48).into()
    }

    /// `last_entry` is the term and the index at which the server's format 1 log ended.
    fn create_server(server_id: u64, last_entry: Option<(u64, u64)>) -> HandshakeResponse {
        let position =
            last_entry.map(|(term, index)| LogPosition { term, leader: NodeId::default(), index });
        let seed = position.map(|position| SeedSummary::Migrated(Some(position)));
        HandshakeResponse {
            node: create_node_id(server_id),
            has_log: false,
            seed,
            leader_address: None,
            version: 2,
            instance_id: 0,
            last_position: None,
            vote: Default::default(),
        }
    }

    #[test]
    fn selects_latest_term_and_then_longest_log() {
        let select_node = |last_entries: [_; 3]| {
            let servers: Vec<_> =
                (1..).zip(last_entries).map(|(id, entry)| create_server(id, entry)).collect();
            select_bootstrap_node(&servers).unwrap().get_server_id()
        };
        assert_eq!(select_node([Some((2, 8)), Some((2, 9)), Some((2, 9))]), 2);
        assert_eq!(select_node([None, Some((2, 90)), Some((3, 9))]), 3);
        assert_eq!(select_node([None, None, None]), 1);
    }

    #[test]
    fn requires_every_voter_and_data_of_majority() {
        let voters = [1, 2, 3].map(create_node_id);
        let membership = MembershipRecord {
            voter_sets: vec![voters.into()],
            addresses: voters.map(|node| (node, format!("host{}:1", node.get_server_id()))).into(),
        };
        let validate_servers = |has_data: &[bool]| {
            let servers: Vec<_> = (1..)
                .zip(has_data)
                .map(|(id, has_data)| create_server(id, has_data.then_some((1, 1))))
                .collect();
            validate_migration_quorum(&membership, &servers)
        };
        assert_eq!(validate_servers(&[true, false, true]), Ok(()));
        assert!(
            validate_servers(&[true, false, false])
                .unwrap_err()
                .starts_with("only 1 of the 3 servers")
        );
        assert!(validate_servers(&[true, true]).unwrap_err().contains("add 3=host3:1 to --peers"));
    }
}
