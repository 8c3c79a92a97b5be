//! Copies the disks of all servers, and later puts the copies back without a restore.

use std::time::Duration;

use stagger_model::{LaunchOrigin, Timestamp};
use stagger_state::{OutboxCommand, Proposal, Replica, StateCommand, StreamConflict};

use crate::history::RecordedHistory;
use crate::raft::StateSnapshot;
use crate::simulation::Simulation;

pub struct DiskCopy {
    snapshot: StateSnapshot,
    history: RecordedHistory,
    /// The latest time of any entry that was committed before the copy.
    max_entry_time: Timestamp,
}

impl Simulation {
    pub fn copy_or_revert_disks(&mut self) {
        match self.disk_copy.take() {
            Some(copy) => self.revert_disks(copy),
            None => {
                self.disk_copy = Some(DiskCopy {
                    snapshot: StateSnapshot::from_state(&self.log.reference.state, 0),
                    history: self.log.history.clone(),
                    max_entry_time: self.log.max_entry_time,
                })
            }
        }
    }

    /// Does nothing unless the stream ends with a launch that `copy` lacks, which is the condition for detecting it.
    fn revert_disks(&mut self, DiskCopy { snapshot, history, max_entry_time }: DiskCopy) {
        let state = snapshot.load_state();
        let is_detectable = |LaunchOrigin { writer, launched_at }| {
            launched_at > max_entry_time && Some(writer.cluster) == state.get_cluster_identity()
        };
        let is_same_epoch =
            state.get_cluster_identity() == self.log.reference.state.get_cluster_identity();
        if !is_same_epoch || !self.nats.get_last_origin().is_some_and(is_detectable) {
            return;
        }
        for server in &mut self.servers {
            server.restart_from_snapshot(snapshot.clone());
            server.pending_proposal = None;
        }
        let log = &mut self.log;
        (log.reference, log.history, log.entries) = (Replica::new(state), history, Vec::new());
        // The operator is idle, and no fault is injected, until the takeover.
        self.operator.reset_after_restore(Duration::MAX);
        self.ground_truth.epoch += 1;
        self.ground_truth.backup = None;
        self.coverage.record_event("disks reverted");
    }

    /// Asserts that a worker's position makes the cluster stand down only after a revert, and never because of a deposed leader.
    pub fn assert_worker_conflict_is_real(&mut self, proposal: &Proposal) {
        let command = OutboxCommand::StandDown(StreamConflict::WorkerAhead);
        if proposal.commands.contains(&StateCommand::UpdateOutbox(command)) {
            assert!(self.has_reverted_disks(), "liveness: a worker is ahead of a current log");
            self.coverage.record_event("worker ahead of log");
        }
    }

    pub fn has_reverted_disks(&self) -> bool {
        self.operator.idle_until == Some(Duration::MAX)
    }
}
