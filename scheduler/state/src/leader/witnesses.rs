//! Detects an old copy of the log from the positions that workers have received from earlier leaders.
//!
//! A position that is ahead of the leader's state has two explanations: the log is an old copy, or a newer leader has committed
//! entries. The leader proposes to stand down in both cases, and in the second it cannot commit that entry.

use std::time::Duration;

use stagger_model::work::WorkPosition;

use super::LeaderInputs;
use crate::ReplicatedState;

/// A new leader leases nothing for this long, unless a worker of an earlier leader has confirmed the log. A running worker
/// sends a heartbeat at least every second.
const WITNESS_TIMEOUT: Duration = Duration::from_millis(1_500);

pub(super) struct WitnessTracker {
    /// The positions since the last round, each with whether its heartbeat was addressed to another leader.
    positions: Vec<(WorkPosition, bool)>,
    /// The uptime until which the leader waits for the workers of an earlier leader.
    deadline: Option<Duration>,
}

impl WitnessTracker {
    pub fn new(state: &ReplicatedState, uptime: Duration) -> Self {
        let deadline = state.outbox.is_bound_to_nats().then_some(uptime + WITNESS_TIMEOUT);
        Self { positions: Vec::new(), deadline }
    }

    pub fn record_position(&mut self, position: WorkPosition, is_for_other_leader: bool) {
        self.positions.push((position, is_for_other_leader));
    }

    /// Consumes the recorded positions, and returns whether any is ahead of `state`.
    pub fn detect_old_log(&mut self, state: &ReplicatedState, inputs: &LeaderInputs) -> bool {
        let has_witness = self.positions.iter().any(|&(position, is_for_other_leader)| {
            is_for_other_leader && Some(position.cluster_epoch) == state.engine.get_cluster_epoch()
        });
        self.deadline = match self.deadline {
            Some(_) if !inputs.is_bus_connected => Some(inputs.uptime + WITNESS_TIMEOUT),
            deadline => deadline.filter(|&deadline| !has_witness && inputs.uptime < deadline),
        };
        self.positions.drain(..).any(|(position, _)| state.is_behind_position(position))
    }

    pub fn is_waiting_for_witness(&self) -> bool {
        self.deadline.is_some()
    }
}
