//! The files `blobs/TEAM/ID` in a server's data directory.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;
use stagger_model::Team;
use stagger_model::blob::BlobKey;
use stagger_system::write_file_atomically;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::data_dir::read_file_if_exists;
use crate::run_background_task;

/// Bounds the memory and the CPU time of verification, for which each read loads a whole blob.
const MAX_CONCURRENT_READS: usize = 4;

#[derive(Clone)]
pub(crate) struct BlobDirectory(Arc<BlobDirectoryInner>);

struct BlobDirectoryInner {
    data_directory: PathBuf,
    /// A write shares this lock. A deletion holds it exclusively from its decision until the file is gone, so it never deletes
    /// a file that was written after that decision.
    deletion_lock: RwLock<()>,
    read_permits: Semaphore,
}

/// The result of [`BlobDirectory::list_files`].
#[derive(Default)]
pub(super) struct BlobListing {
    pub keys: BTreeSet<BlobKey>,
    /// The files of writes that are in progress, or that a crash interrupted.
    temporary_files: Vec<PathBuf>,
}

impl BlobDirectory {
    pub fn new(data_directory: &Path) -> Self {
        Self(Arc::new(BlobDirectoryInner {
            data_directory: data_directory.into(),
            deletion_lock: RwLock::default(),
            read_permits: Semaphore::new(MAX_CONCURRENT_READS),
        }))
    }

    fn get_path(&self, key: &BlobKey) -> PathBuf {
        self.0.data_directory.join(key.get_relative_path())
    }

    /// Returns the verified contents of `key`, or `None` if the file is missing. A corrupt file is deleted, so that it is repaired.
    pub async fn read_blob(&self, key: &BlobKey) -> io::Result<Option<Bytes>> {
        let _permit = self.0.read_permits.acquire().await;
        let (directory, path, id) = (self.clone(), self.get_path(key), key.id);
        let read_file = move || {
            let Some(contents) = read_file_if_exists(&path)? else { return Ok(None) };
            if id.matches_contents(&contents) {
                return Ok(Some(contents.into()));
            }
            let _deletion_guard = directory.0.deletion_lock.write();
            if read_file_if_exists(&path)?.is_some_and(|current| current == contents) {
                tracing::error!("{} is corrupt, and is deleted: check the disk", path.display());
                fs::remove_file(&path)?;
            }
            Ok(None)
        };
        run_background_task(read_file).await?.map_err(|error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("cannot read {}: {error}", self.get_path(key).display()),
            )
        })
    }

    /// Does not verify the bytes, which requires the whole blob.
    pub async fn read_range(&self, key: &BlobKey, range: Range<usize>) -> io::Result<Bytes> {
        let path = self.get_path(key);
        let read_chunk = move || {
            let mut chunk = vec![0; range.len()];
            File::open(path)?.read_exact_at(&mut chunk, range.start as u64).map(|()| chunk.into())
        };
        spawn_blocking(read_chunk).await?
    }

    /// Returns when the verified `contents` are durable. A running server's replica must already reference `key`.
    pub async fn write_blob(&self, key: &BlobKey, contents: Bytes) -> io::Result<()> {
        let (directory, path) = (self.clone(), self.get_path(key));
        let write_file = move || {
            let _write_guard = directory.0.deletion_lock.read();
            write_file_atomically(&path, &contents)?;
            // The write may have created the team's directory and `blobs`.
            path.ancestors().skip(2).take(2).try_for_each(|parent| File::open(parent)?.sync_all())
        };
        spawn_blocking(write_file).await?
    }

    pub(super) async fn list_files(&self) -> io::Result<BlobListing> {
        let root = self.0.data_directory.join("blobs");
        let list_files = move || {
            let mut listing = BlobListing::default();
            let team_entries = match fs::read_dir(root) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(listing),
                result => result?,
            };
            for team_entry in team_entries {
                listing.add_team_directory(&team_entry?.path())?;
            }
            Ok(listing)
        };
        spawn_blocking(list_files).await?
    }

    /// Deletes the temporary files of `listing`, and the blobs for which `is_referenced` returns false.
    pub(super) async fn delete_unreferenced_files(
        &self,
        listing: BlobListing,
        is_referenced: impl Fn(&BlobKey) -> bool + Send + 'static,
    ) -> io::Result<()> {
        let directory = self.clone();
        let delete_files = move || {
            let candidates = listing.keys.iter().filter(|key| !is_referenced(key));
            let blob_files = candidates.map(|key| (directory.get_path(key), Some(key)));
            let temporary_files = listing.temporary_files.into_iter().map(|path| (path, None));
            for (path, key) in blob_files.chain(temporary_files) {
                let _deletion_guard = directory.0.deletion_lock.write();
                if !key.is_some_and(&is_referenced)
                    && let Err(error) = fs::remove_file(&path)
                    && error.kind() != ErrorKind::NotFound
                {
                    return Err(error);
                }
            }
            Ok(())
        };
        spawn_blocking(delete_files).await?
    }
}

impl BlobListing {
    /// Ignores the files that a server does not create.
    fn add_team_directory(&mut self, path: &Path) -> io::Result<()> {
        let name = path.file_name().filter(|_| path.is_dir());
        let Some(team) = name.and_then(|name| name.to_str()?.parse::<Team>().ok()) else {
            return Ok(());
        };
        for entry in fs::read_dir(path)? {
            let name = entry?.file_name();
            match name.to_string_lossy().parse() {
                Ok(id) => drop(self.keys.insert(BlobKey { team: team.clone(), id })),
                Err(_) if name.as_encoded_bytes().starts_with(b".") => {
                    self.temporary_files.push(path.join(name))
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use stagger_model::blob::BlobId;

    use super::*;

    #[tokio::test]
    async fn deletes_corrupt_temporary_and_unreferenced_files_but_not_file_referenced_during_pass()
    {
        let root = tempfile::tempdir().unwrap();
        let directory = BlobDirectory::new(root.path());
        let mut keys = Vec::new();
        for contents in ["corrupt", "unreferenced", "reserved"] {
            let key =
                BlobKey { team: Team::default(), id: BlobId::from_contents(contents.as_bytes()) };
            directory.write_blob(&key, contents.into()).await.unwrap();
            assert_eq!(directory.read_blob(&key).await.unwrap().unwrap(), contents);
            keys.push(key);
        }
        fs::write(directory.get_path(&keys[0]), "corrupT").unwrap();
        assert_eq!(directory.read_blob(&keys[0]).await.unwrap(), None);
        assert!(!directory.get_path(&keys[0]).exists());

        let team_directory = root.path().join("blobs/default");
        fs::write(team_directory.join(".interrupted"), "").unwrap();
        let (reserved_key, is_reserved) = (keys[2].clone(), AtomicBool::new(false));
        let is_referenced =
            move |key: &BlobKey| *key == reserved_key && is_reserved.swap(true, Ordering::Relaxed);
        let listing = directory.list_files().await.unwrap();
        directory.delete_unreferenced_files(listing, is_referenced).await.unwrap();
        assert_eq!(fs::read_dir(team_directory).unwrap().count(), 1);
        assert_eq!(directory.read_range(&keys[2], 2..7).await.unwrap(), "serve");
    }
}
