//! Writes the log file of one attempt.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// A log retains only its first `HEAD_BYTES` and last `END_BUFFER_BYTES`, so that one task cannot fill the disk.
pub(super) const HEAD_BYTES: usize = 16 * 1024 * 1024;
const END_BUFFER_BYTES: usize = 64 * 1024;

/// The space that is reclaimed for the marker if the disk is full. It is the block size of common file systems.
const MARKER_BYTES: usize = 4 * 1024;

/// The size of the output tail that history stores for a failed attempt.
const TAIL_BYTES: usize = 2 * 1024;

pub(crate) struct ClosedLog {
    /// The last [`TAIL_BYTES`] of the output.
    pub tail: String,
    pub byte_count: u64,
    /// The error because of which the file lacks output.
    pub write_error: Option<io::Error>,
}

pub(crate) struct LogWriter {
    /// The file is written at `open_path`, and renamed to `closed_path` when the log is closed.
    open_path: PathBuf,
    closed_path: PathBuf,
    is_persisted: bool,
    /// The log file. It is created on the first write, because most short tasks produce no output.
    file: Option<File>,
    write_error: Option<io::Error>,
    total_bytes: usize,
    end_buffer: VecDeque<u8>,
}

impl LogWriter {
    pub(super) fn new(open_path: PathBuf, closed_path: PathBuf, is_persisted: bool) -> Self {
        Self {
            open_path,
            closed_path,
            is_persisted,
            file: None,
            write_error: None,
            total_bytes: 0,
            end_buffer: VecDeque::new(),
        }
    }

    /// Returns the size of all appended output, including the part that the file omits.
    pub fn get_byte_count(&self) -> u64 {
        self.total_bytes as u64
    }

    pub fn append_bytes(&mut self, bytes: &[u8]) {
        self.write_bytes_to_file(
            &bytes[..bytes.len().min(HEAD_BYTES.saturating_sub(self.total_bytes))],
        );
        self.total_bytes += bytes.len();
        self.end_buffer.extend(bytes);
        self.end_buffer.drain(..self.end_buffer.len().saturating_sub(END_BUFFER_BYTES));
    }

    /// Appends `line`, preceded by a newline if the log does not end with one.
    pub fn append_line(&mut self, line: &str) {
        let separator =
            if self.end_buffer.back().is_some_and(|&byte| byte != b'\n') { "\n" } else { "" };
        self.append_bytes(format!("{separator}{line}\n").as_bytes());
    }

    fn open_file(&mut self) -> io::Result<&mut File> {
        let file = self.file.take().map_or_else(|| File::create(&self.open_path), Ok)?;
        Ok(self.file.insert(file))
    }

    /// Writes `bytes` to the file. An I/O error, such as a full disk, disables further writes but does not fail the task.
    fn write_bytes_to_file(&mut self, bytes: &[u8]) {
        if self.is_persisted
            && self.write_error.is_none()
            && !bytes.is_empty()
            && let Err(error) = self.open_file().and_then(|file| file.write_all(bytes))
        {
            tracing::warn!(
                "cannot write log {}, discarding further output: {error}",
                self.open_path.display()
            );
            self.write_error = Some(error);
        }
    }

    /// Replaces everything after the first `head_bytes` of the file with the end of the output, which is `end_buffer`.
    /// A marker replaces the output between the two.
    fn write_end(&mut self, head_bytes: usize, end_buffer: &[u8]) -> io::Result<()> {
        let unwritten_bytes = self.total_bytes.saturating_sub(head_bytes);
        let end = &end_buffer[end_buffer.len().saturating_sub(unwritten_bytes)..];
        let marker = match (unwritten_bytes - end.len(), &self.write_error) {
            (0, _) => String::new(),
            (omitted_bytes, None) => format!("\n[stagger: {omitted_bytes} bytes omitted]\n"),
            (omitted_bytes, Some(error)) => format!(
                "\n[stagger: {omitted_bytes} bytes omitted, because the worker cannot write the log: {error}]\n"
            ),
        };
        // The file is overwritten before it is truncated, so that no other process can take the blocks that it has.
        let (file, bytes) = (self.open_file()?, [marker.as_bytes(), end].concat());
        file.write_all_at(&bytes, head_bytes as u64)?;
        file.set_len((head_bytes + bytes.len()) as u64)
    }

    /// Appends the output that the file lacks. If the disk is full, overwrites the end of the file instead.
    fn complete_file(&mut self, end_buffer: &[u8]) {
        let file_bytes = self.file.as_ref().and_then(|file| file.metadata().ok());
        let file_bytes = file_bytes.map_or(0, |metadata| metadata.len() as usize);
        let Err(error) = self.write_end(file_bytes, end_buffer) else {
            self.write_error.take_if(|_| self.total_bytes <= file_bytes + end_buffer.len());
            return;
        };
        self.write_error.get_or_insert(error);
        let end_bytes = end_buffer.len().min(file_bytes.saturating_sub(MARKER_BYTES) / 2);
        let head_bytes = file_bytes.saturating_sub(end_bytes + MARKER_BYTES);
        self.write_end(head_bytes, &end_buffer[end_buffer.len() - end_bytes..]).ok();
    }

    /// Writes the buffered end of the log, and moves the file to `closed_path`.
    pub fn close_log(mut self) -> ClosedLog {
        let end_buffer = Vec::from(std::mem::take(&mut self.end_buffer));
        if self.is_persisted && (self.total_bytes > HEAD_BYTES || self.write_error.is_some()) {
            self.complete_file(&end_buffer);
        }
        if self.file.is_some()
            && let Err(error) = fs::rename(&self.open_path, &self.closed_path)
        {
            tracing::warn!(
                "cannot rename closed log {} to {}: {error}",
                self.open_path.display(),
                self.closed_path.display()
            );
        }
        let tail = &end_buffer[end_buffer.len().saturating_sub(TAIL_BYTES)..];
        ClosedLog {
            tail: String::from_utf8_lossy(tail).into(),
            byte_count: self.get_byte_count(),
            write_error: self.write_error,
        }
    }
}
