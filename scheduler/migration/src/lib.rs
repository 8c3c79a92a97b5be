//! Reads format 1, which version 0.1.0 stored. No other crate does.
//!
//! `format_1` has a frozen copy of each stored type. A copy is decoded from postcard and encoded with the field numbers of format 2,
//! from which the current type is decoded. A field that a later version adds therefore needs no change here.

mod format_1;
mod identity;
mod log;
mod replay;
mod snapshot;

pub use identity::{migrate_worker_directory, read_node_id};
pub use replay::{convert_log_entry, replay_log};
pub use snapshot::{ConvertedSnapshot, LogId, Membership};

const FORMAT_VERSION: u8 = 1;

/// Returns whether `bytes`, which are a snapshot or an identity file, have format 1.
pub fn is_format_1(bytes: &[u8]) -> bool {
    bytes.first() == Some(&FORMAT_VERSION)
}
