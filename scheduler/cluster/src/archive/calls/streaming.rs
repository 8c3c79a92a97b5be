//! Transfers objects in chunks, so that the size of a snapshot or a history file does not determine the memory use.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectStoreExt};
use stagger_system::SYNC_CHUNK_BYTES;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use super::{CallResult, ignore_not_found};
use crate::archive::{ArchiveError, ArchiveStore};

/// The size of a part of a multipart upload. S3 requires at least 5 MiB, and allows 10,000 parts.
const PART_BYTES: usize = 8 * 1024 * 1024;
/// One part is uploaded while the next one is received.
const MAX_CONCURRENT_PARTS: usize = 2;

pub type ChunkStream<'a> = BoxStream<'a, io::Result<Bytes>>;

pub(in crate::archive) fn stream_file(file: File) -> ChunkStream<'static> {
    ReaderStream::with_capacity(tokio::fs::File::from_std(file), SYNC_CHUNK_BYTES).boxed()
}

enum ObjectWriter {
    Remote(Box<BufWriter>),
    /// `object_store` does not fsync. This copy must be durable, because older copies are deleted after it is written.
    Directory {
        path: PathBuf,
        file: Option<NamedTempFile>,
    },
}

impl ObjectWriter {
    /// `is_last` is true for the chunk that completes the object.
    async fn write_chunk(&mut self, chunk: Vec<u8>, is_last: bool) -> CallResult<()> {
        match self {
            Self::Remote(writer) => {
                writer.put(chunk.into()).await?;
                if is_last {
                    writer.shutdown().await?;
                }
            }
            Self::Directory { path, file } => {
                let (target_path, open_file) = (path.clone(), file.take());
                let append = move || append_to_file(&target_path, open_file, &chunk, is_last);
                let result = spawn_blocking(append).await?;
                *file =
                    result.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            }
        }
        Ok(())
    }
}

/// Appends `chunk` to `file`, or to a new temporary file. Renames the file to `path` if `is_last` is true, and otherwise returns it.
fn append_to_file(
    path: &std::path::Path,
    file: Option<NamedTempFile>,
    chunk: &[u8],
    is_last: bool,
) -> io::Result<Option<NamedTempFile>> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let create_file = || {
        fs::create_dir_all(directory)?;
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory)
    };
    let mut file = file.map_or_else(create_file, Ok)?;
    file.write_all(chunk)?;
    file.as_file().sync_all()?;
    if !is_last {
        return Ok(Some(file));
    }
    file.persist(path)?;
    File::open(directory)?.sync_all().map(|()| None)
}

/// An object that is invisible until [`Self::finish_upload`] commits it.
pub(in crate::archive) struct ObjectUpload<'a> {
    archive: &'a ArchiveStore,
    path: Path,
    writer: Arc<Mutex<ObjectWriter>>,
    buffer: Vec<u8>,
    byte_count: usize,
}

impl ObjectUpload<'_> {
    /// Writes all `chunks`, and passes each to `inspect_chunk`.
    pub async fn write_chunks(
        &mut self,
        mut chunks: ChunkStream<'_>,
        mut inspect_chunk: impl FnMut(&[u8]),
    ) -> Result<(), ArchiveError> {
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| self.archive.create_error(error))?;
            inspect_chunk(&chunk);
            self.buffer.extend_from_slice(&chunk);
            if self.buffer.len() >= SYNC_CHUNK_BYTES {
                self.flush_buffer(false).await?;
            }
        }
        Ok(())
    }

    async fn flush_buffer(&mut self, is_last: bool) -> Result<(), ArchiveError> {
        let (writer, chunk) = (self.writer.clone(), std::mem::take(&mut self.buffer));
        self.byte_count += chunk.len();
        // A call to an object store may wait for every part that has not been uploaded.
        let transfer_bytes = match self.archive.directory {
            Some(_) => chunk.len(),
            None => self.byte_count.min((MAX_CONCURRENT_PARTS + 1) * PART_BYTES),
        };
        let call = async move { writer.lock().await.write_chunk(chunk, is_last).await };
        self.archive.run_call(("write", &self.path), transfer_bytes as u64, call).await
    }

    /// Commits the object if `result` is `Ok`, and otherwise discards it.
    pub async fn finish_upload<T>(
        mut self,
        result: Result<T, ArchiveError>,
    ) -> Result<T, ArchiveError> {
        let result = match result {
            Ok(value) => self.flush_buffer(true).await.map(|()| value),
            error => error,
        };
        if result.is_err() && self.archive.directory.is_none() {
            let writer = self.writer;
            let call = async move {
                if let ObjectWriter::Remote(writer) = &mut *writer.lock().await {
                    writer.abort().await?;
                }
                Ok(())
            };
            // The caller reports the first error.
            self.archive.run_call(("delete", &self.path), 0, call).await.ok();
        }
        result
    }
}

impl ArchiveStore {
    pub(in crate::archive) fn start_upload(&self, path: Path) -> ObjectUpload<'_> {
        let writer = match &self.directory {
            Some(directory) => {
                ObjectWriter::Directory { path: directory.join(path.as_ref()), file: None }
            }
            None => {
                let writer = BufWriter::with_capacity(self.store.clone(), path.clone(), PART_BYTES);
                ObjectWriter::Remote(writer.with_max_concurrency(MAX_CONCURRENT_PARTS).into())
            }
        };
        let writer = Arc::new(Mutex::new(writer));
        ObjectUpload { archive: self, path, writer, buffer: Vec::new(), byte_count: 0 }
    }

    /// Returns the CRC-32 of the object at `path`, or `None` if it is missing.
    pub(in crate::archive) async fn compute_checksum(
        &self,
        path: &Path,
    ) -> Result<Option<u32>, ArchiveError> {
        let (store, object_path) = (self.store.clone(), path.clone());
        let call = async move { ignore_not_found(store.get(&object_path).await) };
        let Some(response) = self.run_call(("read", path), 0, call).await? else { return Ok(None) };
        let mut chunks = match response.payload {
            GetResultPayload::File(file, _) => stream_file(file),
            GetResultPayload::Stream(chunks) => chunks.map_err(io::Error::other).boxed(),
        };
        let call = async move {
            let mut hasher = crc32fast::Hasher::new();
            while let Some(chunk) = chunks.try_next().await? {
                hasher.update(&chunk);
            }
            Ok(Some(hasher.finalize()))
        };
        self.run_call(("read", path), response.meta.size, call).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn commits_or_discards_object_of_several_parts() {
        let directory = tempfile::tempdir().unwrap();
        for location in [directory.path().to_str().unwrap(), "memory:///"] {
            let archive = ArchiveStore::open_location(location).unwrap();
            let path = Path::from("snapshots/a");
            let bytes =
                Bytes::from_iter((0..PART_BYTES + 1_000_000).map(|index| (index % 251) as u8));
            for is_committed in [false, true] {
                let chunks = bytes.chunks(300_000).map(|chunk| Ok(bytes.slice_ref(chunk)));
                let chunks = futures::stream::iter(Vec::from_iter(chunks)).boxed();
                let mut upload = archive.start_upload(path.clone());
                upload.write_chunks(chunks, |_| {}).await.unwrap();
                assert!(upload.buffer.len() < SYNC_CHUNK_BYTES);
                assert_eq!(archive.compute_checksum(&path).await.unwrap(), None);

                let result = is_committed.ok_or_else(|| archive.create_error("rejected"));
                assert_eq!(upload.finish_upload(result).await.is_ok(), is_committed);
                let expected_checksum = is_committed.then(|| crc32fast::hash(&bytes));
                assert_eq!(archive.compute_checksum(&path).await.unwrap(), expected_checksum);
                let object_count = archive.list_objects("snapshots").await.unwrap().len();
                assert_eq!(object_count, usize::from(is_committed));
            }
        }
    }
}
