//! Verifies every byte that is read from a history file.
//!
//! A file's name contains one checksum of the entire file, but a query reads small ranges. The first reader verifies the entire
//! file and caches a checksum for each chunk. The cache is derived data: a missing or corrupt entry is recomputed.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use stagger_model::HistoryFile;

/// A chunk is much smaller than a record batch, because each read is extended to chunk boundaries.
const CHUNK_BYTES: usize = 4 * 1024;

#[derive(Debug)]
pub(crate) struct ChunkChecksums(Box<[[u8; 4]]>);

/// An open history file. A read that fails verification returns [`OperationErrorKind::InvalidData`].
pub(crate) struct VerifiedFile<'a> {
    pub file: File,
    pub size_bytes: u64,
    pub checksums: &'a ChunkChecksums,
}

fn compute_checksum(chunk: &[u8]) -> [u8; 4] {
    crc32fast::hash(chunk).to_le_bytes()
}

impl ChunkChecksums {
    /// Returns `None` unless the entry at `path` is intact and belongs to `expected`.
    pub fn read_checksum_file(path: &Path, expected: &HistoryFile) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        let (checksums, trailer) = bytes.split_last_chunk()?;
        let (chunks, _) = checksums.as_chunks();
        let is_complete = chunks.len() as u64 == expected.bytes.div_ceil(CHUNK_BYTES as u64);
        (is_complete && compute_checksum(checksums) == *trailer).then(|| Self(chunks.into()))
    }

    pub fn write_checksum_file(&self, path: &Path) -> io::Result<()> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let checksums = self.0.as_flattened();
        fs::write(path, [checksums, &compute_checksum(checksums)].concat())
    }

    /// Fails with [`OperationErrorKind::InvalidData`] unless `file` has the checksum of `expected`.
    pub fn verify_whole_file(mut file: File, expected: &HistoryFile) -> io::Result<Self> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        (crc32fast::hash(&bytes) == expected.crc32).ok_or(ErrorKind::InvalidData)?;
        Ok(Self(bytes.chunks(CHUNK_BYTES).map(compute_checksum).collect()))
    }
}

impl VerifiedFile<'_> {
    pub fn read_range(&self, offset: u64, length: usize) -> io::Result<bytes::Bytes> {
        let end = offset.saturating_add(length as u64);
        (end <= self.size_bytes).ok_or(ErrorKind::InvalidData)?;
        let first_chunk = offset as usize / CHUNK_BYTES;
        let aligned_start = first_chunk * CHUNK_BYTES;
        let aligned_end = end.next_multiple_of(CHUNK_BYTES as u64).min(self.size_bytes);
        let mut bytes = vec![0; aligned_end as usize - aligned_start];
        match self.file.read_exact_at(&mut bytes, aligned_start as u64) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(ErrorKind::InvalidData)?,
            result => result?,
        }
        let mut chunks = bytes.chunks(CHUNK_BYTES).zip(&self.checksums.0[first_chunk..]);
        chunks
            .all(|(chunk, expected)| compute_checksum(chunk) == *expected)
            .ok_or(ErrorKind::InvalidData)?;
        let start = offset as usize - aligned_start;
        Ok(bytes::Bytes::from(bytes).slice(start..start + length))
    }
}
