//! Manages the history files on disk.
//!
//! The visible files in a table's directory contain each row exactly once, so external tools can read them. A merged or expired
//! file is hidden before it is deleted, because a query, a backup or a restart may still need it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stagger_model::HistoryFile;
use stagger_system::write_file_atomically;

use super::checksums::ChunkChecksums;

const HIDDEN_SUFFIX: &str = ".retired";
const CHECKSUM_DIRECTORY: &str = ".checksums";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryDirectory {
    path: Arc<PathBuf>,
    /// Whether chunk checksums may be cached in this directory. An archive directory is read-only.
    is_writable: bool,
}

fn ignore_not_found<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(
        |error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) },
    )
}

impl HistoryDirectory {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path: path.into(), is_writable: true }
    }

    pub(crate) fn new_read_only(path: PathBuf) -> Self {
        Self { is_writable: false, ..Self::new(path) }
    }

    pub(crate) fn get_path(&self) -> &Path {
        &self.path
    }

    /// Returns the visible and hidden paths of `file`. The table name is validated, because it may come from a request.
    fn resolve_paths(&self, file: &HistoryFile) -> io::Result<[PathBuf; 2]> {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte == b'_';
        if file.table.is_empty() || !file.table.bytes().all(is_allowed) {
            let message = format!("invalid table name {:?}: expected only a-z and _", file.table);
            return Err(io::Error::new(ErrorKind::InvalidFilename, message));
        }
        let names = [file.get_file_name(), format!(".{}{HIDDEN_SUFFIX}", file.get_file_name())];
        Ok(names.map(|name| self.path.join(&file.table).join(name)))
    }

    pub(crate) fn open_file(&self, file: &HistoryFile) -> io::Result<File> {
        let [visible_path, hidden_path] = self.resolve_paths(file)?;
        File::open(&visible_path).or_else(|error| {
            File::open(hidden_path).map_err(|_| {
                io::Error::new(
                    error.kind(),
                    format!("cannot open {}: {error}", visible_path.display()),
                )
            })
        })
    }

    fn get_checksum_path(&self, file: &HistoryFile) -> PathBuf {
        self.path.join(CHECKSUM_DIRECTORY).join(format!(
            "{}-{}.crc32",
            file.table,
            file.get_file_name()
        ))
    }

    pub(crate) fn load_checksums(&self, file: &HistoryFile) -> io::Result<ChunkChecksums> {
        let path = self.get_checksum_path(file);
        if let Some(checksums) = ChunkChecksums::read_checksum_file(&path, file) {
            return Ok(checksums);
        }
        let checksums = ChunkChecksums::verify_whole_file(self.open_file(file)?, file)?;
        if self.is_writable {
            // A write error is ignored: without the cache entry, the next reader verifies the whole file again.
            checksums.write_checksum_file(&path).ok();
        }
        Ok(checksums)
    }

    pub(crate) fn write_file(&self, file: &HistoryFile, bytes: &[u8]) -> io::Result<()> {
        let [visible_path, _] = self.resolve_paths(file)?;
        write_file_atomically(&visible_path, bytes)
    }

    pub(crate) fn write_jobs_file(&self, bytes: &[u8]) -> io::Result<()> {
        write_file_atomically(&self.path.join("jobs/current.arrow"), bytes)
    }

    pub(crate) fn hide_file(&self, file: &HistoryFile) -> io::Result<()> {
        let [visible_path, hidden_path] = self.resolve_paths(file)?;
        ignore_not_found(fs::rename(visible_path, hidden_path))
    }

    pub(crate) fn unhide_file(&self, file: &HistoryFile) -> io::Result<()> {
        let [visible_path, hidden_path] = self.resolve_paths(file)?;
        if visible_path.exists() {
            Ok(())
        } else {
            ignore_not_found(fs::rename(hidden_path, visible_path))
        }
    }

    pub(crate) fn delete_hidden_file(&self, file: &HistoryFile) -> io::Result<()> {
        let [_, hidden_path] = self.resolve_paths(file)?;
        ignore_not_found(fs::remove_file(self.get_checksum_path(file)))?;
        ignore_not_found(fs::remove_file(hidden_path))
    }

    /// Lists both the visible and the hidden files of `table`.
    pub(crate) fn list_files(&self, table: &str) -> io::Result<Vec<HistoryFile>> {
        let parse_entry = |entry: &fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let name = name.trim_start_matches('.').trim_end_matches(HIDDEN_SUFFIX);
            HistoryFile::from_path(&format!("{table}/{name}"), entry.metadata().ok()?.len())
        };
        Ok(self.list_entries(table)?.iter().filter_map(parse_entry).collect())
    }

    /// Deletes the partially written files that a crash left in the directory of `table`.
    pub(crate) fn delete_partial_files(&self, table: &str) -> io::Result<()> {
        let is_partial = |entry: &&fs::DirEntry| {
            let name = entry.file_name().into_string().unwrap_or_default();
            name.starts_with('.') && name.contains(".arrow.") && !name.ends_with(HIDDEN_SUFFIX)
        };
        self.list_entries(table)?
            .iter()
            .filter(is_partial)
            .try_for_each(|entry| fs::remove_file(entry.path()))
    }

    fn list_entries(&self, table: &str) -> io::Result<Vec<fs::DirEntry>> {
        ignore_not_found(fs::read_dir(self.path.join(table)).and_then(Iterator::collect))
    }
}
