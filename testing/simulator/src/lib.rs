//! A deterministic, single-threaded cluster simulation with seeded fault injection.
//!
//! The replicated state, the leader's decisions, the publisher, the launch messages, the rerun and backfill planners and the
//! worker state are production code. Raft, NATS, clocks and processes are models that provide only their documented
//! guarantees. A violated guarantee panics with the guarantee's name, and the same seed reproduces the violation.

mod checks;
mod clocks;
mod disk_copies;
mod faults;
mod history;
mod interventions;
mod jobs;
mod nats;
mod operations;
mod operator;
mod publisher;
mod raft;
mod rng;
mod server;
mod simulation;
mod upgrades;
mod worker;

pub use simulation::{EventCoverage, run_simulation};
