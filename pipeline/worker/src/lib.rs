//! Leases attempts from the leader, and passes them to executors.
//!
//! [`WorkerState`] makes the worker's decisions and performs no I/O. It emits [`ExecutorCommand`]s and consumes
//! [`ExecutorEvent`]s, and distinguishes attempts only by whether they are adoptable. [`Worker`] connects it to the bus,
//! and to the executors that [`ExecutorConfig`] starts.

mod blobs;
mod clock;
mod data_directory;
mod executor;
mod executors;
#[cfg(test)]
mod fixtures;
mod health;
mod logs;
mod open_files;
mod service;
mod state;
mod task_command;
mod task_directories;
mod task_environment;
mod task_files;
mod task_output;
mod transfers;

pub use blobs::BlobClient;
pub use data_directory::{DataDirectoryError, WorkerDataDirectory};
pub use executor::{ExecutorCommand, ExecutorEvent, LeaseDeadlines};
pub use executors::{ExecutorConfig, run_supervisor};
pub use service::{ShutdownSignals, Worker, WorkerError};
pub use state::WorkerState;

/// The maximum slot count of a worker. A heartbeat lists every leased attempt, and must fit in one NATS message.
pub const MAX_SLOTS: u32 = 4_096;
