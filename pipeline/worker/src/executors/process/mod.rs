//! Runs attempts as processes, and stops every process of an attempt on time.
//!
//! ```text
//! worker ── supervisor ─┬─ runner ── command ── descendants
//!                       └─ runner ── command ── descendants
//! ```
//!
//! The supervisor owns the timers and sends the signals. It is a separate process, so it enforces
//! timeouts and leases while the worker is suspended, and stops the attempts when the worker crashes.
//! It performs no I/O that can block.
//!
//! A runner is a fork of the supervisor that executes one attempt at a time, including the I/O that
//! can block. It is a child subreaper, so the attempt's processes are exactly its descendants, even
//! after `setsid` or a double fork, and the attempt is finished when the runner has no children.

mod cgroup;
mod channel;
mod command;
mod event_loop;
mod executor;
mod inputs_file;
mod lifecycle;
mod output_file;
mod process_tree;
mod recovery;
mod redactor;
mod runner;
mod runner_handle;
mod script_file;
mod secrets;
mod shebang;
mod spawn;
mod url_passwords;

pub use event_loop::run_supervisor;
pub(super) use executor::ProcessExecutor;
