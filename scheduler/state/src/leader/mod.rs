//! The leader's non-replicated decisions: proposals, heartbeat responses, publishing and leadership transfers.

mod blocker;
mod clock;
mod dispatch;
mod leadership_transfer;
mod proposer;
mod publisher;
mod witnesses;
mod worker_session;

pub use blocker::LaunchBlockReason;
pub use clock::{ClockMonitor, ClockReading};
pub use dispatch::{Dispatcher, LEASE_MARGIN, WorkerSummary};
pub use leadership_transfer::{ClockFault, LeadershipTransferReason, PeerStatus, VoterStatuses};
pub use proposer::{LeaderInputs, LeaderProposer};
pub use publisher::{
    ProbeResponse, Publisher, PublisherAction, PublisherContext, PublisherInput, StreamStatus,
};

/// Limits a log entry so that replicating a burst of launches never delays a Raft heartbeat.
pub const MAX_ENTRY_BYTES: usize = 256 * 1024;
/// A leader without a quorum for this duration stops acting as leader, because a partitioned leader does not step down.
pub const QUORUM_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1);
