//! Status types for the cluster and for a single server.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use stagger_model::{Problem, ProblemKind, Timestamp};
use stagger_state::{LaunchBlockReason, StateDigest, WorkerSummary};

use crate::ServerId;

/// The cluster status as reported by the leader.
#[derive(Clone, Debug, Encode, Decode)]
pub struct ClusterOverview {
    #[n(0)]
    pub leader: ServerId,
    #[n(1)]
    pub servers: Vec<ServerSummary>,
    #[n(2)]
    pub workers: Vec<WorkerSummary>,
    #[n(3)]
    pub launch_blocker: Option<LaunchBlockReason>,
    /// The problems of the leader session and of each reachable server.
    #[n(4)]
    pub problems: Vec<Problem>,
    /// The workers whose sessions recently expired without a drain. `workers` does not include them.
    #[n(5)]
    pub dead_workers: Vec<WorkerSummary>,
}

impl ClusterOverview {
    pub fn count_workers_by_version(&self) -> BTreeMap<u8, usize> {
        let mut counts = BTreeMap::new();
        for worker in &self.workers {
            *counts.entry(worker.capacity.capabilities.version).or_default() += 1;
        }
        counts
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct ServerSummary {
    #[n(0)]
    pub id: ServerId,
    #[n(1)]
    pub address: String,
    #[n(2)]
    pub voter: bool,
    #[n(3)]
    pub reachable: bool,
    #[n(4)]
    pub entries_behind: Option<u64>,
    /// `version` and `digest` are from the server's last response, or `None` if it has not responded to this leader.
    #[n(5)]
    pub version: Option<u8>,
    #[n(6)]
    pub digest: Option<StateDigest>,
    /// Whether the server's digest differed from the leader's when both last had a snapshot of the same entry.
    #[n(7)]
    pub has_digest_mismatch: bool,
}

/// The local status of one server, which is available without a leader.
#[derive(Clone, Debug)]
pub struct NodeHealth {
    pub is_leader: bool,
    /// True if the server has recent leader contact and has applied the committed entries.
    pub is_ready: bool,
    pub term: u64,
    pub applied_index: u64,
    pub has_bus: bool,
    /// The reason that launching is blocked. It is always `None` on a follower.
    pub launch_blocker: Option<LaunchBlockReason>,
    pub worker_count: usize,
    /// The kinds of this server's problems, including those of its leader session.
    pub problem_kinds: Vec<ProblemKind>,
    pub snapshot_index: u64,
    /// The earliest planned time that has not been launched.
    pub next_due_at: Option<Timestamp>,
}
