//! One server of a cluster: its Raft log, the state applied from that log, and the leader's tasks.
//!
//! [`stagger_state`] makes the decisions, and this crate performs their I/O.

mod archive;
mod background;
mod blobs;
mod clock;
mod data_dir;
mod error;
pub mod formats;
mod leader;
mod membership;
mod messages;
mod migration;
mod node;
mod notification_sender;
mod overview;
mod ownership;
mod peer;
mod problems;
mod raft;
mod repair;
mod restore;
mod shared_replica;
mod stream_monitor;
mod task_logs;

pub use archive::{ArchiveError, ArchiveStore, ReferencedFile};
pub use background::run_background_task;
pub use blobs::BlobStoreError;
pub use error::{ClusterError, NodeStartupError};
pub use membership::{MAX_SERVERS, MembershipChange, validate_address};
pub use node::{ClusterNode, EventObserver, NodeConfig};
pub use notification_sender::{NotificationSender, SmtpConfig, SmtpRelay, SmtpSecurity};
pub use overview::{ClusterOverview, NodeHealth, ServerSummary};
pub use problems::ProblemRegistry;
pub use raft::ServerId;
pub use restore::{RestoreSummary, restore_data_directory};
