//! The identity files of servers and workers.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use stagger_model::format;
use stagger_system::write_file_atomically;

use crate::format_1::decode_value;
use crate::is_format_1;

/// Returns the node ID in the contents of a server's `server.id` file.
pub fn read_node_id(bytes: &[u8]) -> io::Result<u64> {
    decode_value(bytes)
}

/// Rewrites the name and the boot ID of the worker in `directory`, if they have format 1. Its logs need no conversion.
///
/// Does nothing if the file is unreadable or the directory is locked, because opening the directory then reports that error.
pub fn migrate_worker_directory(directory: &Path) -> io::Result<()> {
    let path = directory.join("worker.id");
    if let Ok(bytes) = fs::read(&path)
        && is_format_1(&bytes)
        && let lock_file = File::create(directory.join("worker.lock"))?
        && lock_file.try_lock().is_ok()
    {
        let name_and_boot: (String, u64) = decode_value(&bytes)?;
        write_file_atomically(&path, &format::encode_value(&name_and_boot))?;
    }
    Ok(())
}
