//! Upgrades and rolls back servers and workers one at a time, while faults are injected.

use stagger_model::format::{self, MIN_VERSION};
use stagger_model::work::AttemptAssignment;
use stagger_state::{ClusterVersion, Proposal, StateCommand};

use crate::simulation::Simulation;

/// The version of the next release, so that the cluster version can rise even while only one format is current.
const NEWEST_VERSION: u8 = format::VERSION + 1;

/// The newest format version that a simulated process supports.
#[derive(Clone, Copy, Debug)]
pub struct SupportedVersion(pub u8);

impl Default for SupportedVersion {
    fn default() -> Self {
        Self(MIN_VERSION)
    }
}

impl Simulation {
    /// Restarts a random server or worker with the next or the previous release.
    pub fn change_release(&mut self) {
        let (is_rollback, index) =
            (self.rng.sample_bool_with_odds(4), self.rng.generator.usize(..));
        let change_version = |SupportedVersion(version), oldest_version| {
            let version = if is_rollback { version - 1 } else { version + 1 };
            SupportedVersion(version.clamp(oldest_version, NEWEST_VERSION))
        };
        if self.rng.sample_bool_with_odds(4) {
            let worker_count = self.workers.len();
            let worker = &mut self.workers[index % worker_count];
            worker.version = change_version(worker.version, MIN_VERSION);
            worker.restart_worker(true);
        } else {
            let cluster_version = self.log.reference.state.cluster_version.0;
            let server = &mut self.servers[index % 3];
            let previous_version = server.version;
            server.version = change_version(previous_version, cluster_version);
            server.simulate_crash();
            if server.version.0 < previous_version.0 {
                self.coverage.record_event("server rolled back");
            }
        }
    }

    /// Asserts that every server, reachable or not, supports a version that `proposal` raises the cluster to.
    pub fn assert_raised_version_is_supported(&self, proposal: &Proposal) {
        for command in &proposal.commands {
            if let StateCommand::RaiseClusterVersion(ClusterVersion(version)) = *command {
                assert!(
                    self.servers.iter().all(|server| server.version.0 >= version),
                    "upgrades: the leader raises the cluster version to {version}, which a server does not support"
                );
            }
        }
    }

    /// Checks the committed `proposal`. A server that was rolled back while the version rose stops, and is upgraded again.
    pub fn check_committed_version(&mut self, proposal: &Proposal) {
        let ClusterVersion(version) = self.log.reference.state.cluster_version;
        assert!(
            format::get_required_version(proposal) <= version,
            "upgrades: an entry is newer than the cluster version {version}"
        );
        if proposal
            .commands
            .iter()
            .any(|command| matches!(command, StateCommand::RaiseClusterVersion(_)))
        {
            self.coverage.record_event("cluster version raised");
            self.servers
                .iter_mut()
                .for_each(|server| server.version.0 = server.version.0.max(version));
        }
    }

    pub fn assert_worker_supports_assignment(&self, worker: usize, assignment: &AttemptAssignment) {
        assert!(
            format::get_required_version(assignment) <= self.workers[worker].version.0,
            "upgrades: worker {worker} does not support a key of {}",
            assignment.launch
        );
    }
}
