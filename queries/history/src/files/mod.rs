//! The history file format: standard Arrow IPC with zstd compression, which any Arrow reader can open.
//!
//! Rows are stored in finalization order, so adjacent rows have similar timestamps and compress well. An [index] after the last
//! batch, which other readers ignore, locates rows by timestamp, keyword and job.
//!
//! Columns are found by name, so a release may add a column at any position. It must not rename, remove or retype one.

mod checksums;
mod directory;
mod index;
mod mapping;
mod merge;
mod read;
mod schema;
#[cfg(test)]
mod tests;
mod write;

use arrow::error::ArrowError;

pub use directory::HistoryDirectory;
pub use index::BatchStatistics;
pub(crate) use merge::merge_files;
pub use read::{DictionaryCache, FileIntegrityError};
pub(crate) use read::{DictionaryFilter, FileReader};
pub(crate) use write::{encode_batches, encode_batches_without_index};

type Result<T> = std::result::Result<T, ArrowError>;

/// The version of history files. A change to the index encoding or to a stored type increments it; a new column does not.
const VERSION: u8 = 1;
const VERSION_KEY: &str = "stagger.format";
/// The metadata key whose value is the byte offset of the index.
const INDEX_KEY: &str = "stagger.index";

fn create_format_error(message: impl ToString) -> ArrowError {
    ArrowError::IpcError(message.to_string())
}
