//! Reads a table as record batches, from its files and from the server's memory.

mod filter;
mod fold;
mod lost_files;
mod lost_launches;
mod scanner;

pub use filter::ScanFilter;
pub use fold::{BatchColumns, fold_batches_in_parallel, get_or_insert_default, get_value};
pub use lost_files::LostHistoryFile;
pub use scanner::{BatchRef, ScanSource, TableContents, TableScanRequest, TableScanner};

pub use crate::files::{BatchStatistics, DictionaryCache, HistoryDirectory};
pub use crate::source::ScanRequest;

pub type Result<T> = std::result::Result<T, arrow::error::ArrowError>;
