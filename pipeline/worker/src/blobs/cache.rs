//! The blobs that a worker has fetched most recently. A failure of the cache only causes another download.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use bytes::Bytes;
use parking_lot::Mutex;
use stagger_model::blob::BlobKey;
use tempfile::NamedTempFile;

/// A smaller blob counts as this size, which bounds the number of files.
const MIN_ENTRY_BYTES: u64 = 64 * 1024;

/// Its methods block.
pub(super) struct BlobCache {
    directory: PathBuf,
    max_bytes: u64,
    index: Mutex<CacheIndex>,
}

#[derive(Default)]
struct CacheIndex {
    /// The value of `access_count` at each blob's last use.
    last_accesses: BTreeMap<BlobKey, u64>,
    access_count: u64,
}

impl CacheIndex {
    fn record_access(&mut self, key: &BlobKey) {
        self.access_count += 1;
        self.last_accesses.insert(key.clone(), self.access_count);
    }
}

fn get_entry_bytes(key: &BlobKey) -> u64 {
    key.id.get_byte_count().max(MIN_ENTRY_BYTES)
}

impl BlobCache {
    /// Deletes the contents of `directory`, so that the index need not be stored.
    pub fn new(directory: PathBuf, max_bytes: u64) -> Self {
        fs::remove_dir_all(&directory).ok();
        Self { directory, max_bytes, index: Mutex::default() }
    }

    /// The name includes the team, so that a worker of several teams gives no team another's blob.
    fn get_path(&self, key: &BlobKey) -> PathBuf {
        self.directory.join(format!("{}.{}", key.team, key.id))
    }

    /// Returns `None` if the blob is absent or corrupt.
    pub fn read_blob(&self, key: &BlobKey) -> Option<Bytes> {
        let mut index = self.index.lock();
        index.last_accesses.get(key)?;
        index.record_access(key);
        drop(index);
        let contents = fs::read(self.get_path(key)).ok()?;
        key.id.matches_contents(&contents).then(|| contents.into())
    }

    /// Stores the verified `contents`, and evicts the least recently used blobs above the size limit.
    pub fn insert_blob(&self, key: &BlobKey, contents: &[u8]) {
        let write_file = || -> io::Result<()> {
            fs::create_dir_all(&self.directory)?;
            let mut file = NamedTempFile::new_in(&self.directory)?;
            file.write_all(contents)?;
            let mut index = self.index.lock();
            file.persist(self.get_path(key))?;
            index.record_access(key);
            self.evict_blobs(&mut index);
            Ok(())
        };
        if let Err(error) = write_file() {
            tracing::warn!("cannot cache a blob in {}: {error}", self.directory.display());
        }
    }

    fn evict_blobs(&self, index: &mut CacheIndex) {
        let mut entries = Vec::from_iter(index.last_accesses.clone());
        entries.sort_by_key(|&(_, last_access)| std::cmp::Reverse(last_access));
        let mut total_bytes = 0;
        for (key, _) in entries {
            total_bytes += get_entry_bytes(&key);
            if total_bytes > self.max_bytes {
                fs::remove_file(self.get_path(&key)).ok();
                index.last_accesses.remove(&key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use stagger_model::blob::BlobId;

    use super::*;

    #[test]
    fn evicts_least_recently_used_blob_and_returns_no_corrupt_or_foreign_blob() {
        let directory = tempfile::tempdir().unwrap();
        let cache = BlobCache::new(directory.path().join("cache"), 2 * MIN_ENTRY_BYTES);
        let create_key = |team: &str, contents: &str| BlobKey {
            team: team.parse().unwrap(),
            id: BlobId::from_contents(contents.as_bytes()),
        };
        let [first, second, third] = ["a", "b", "c"].map(|contents| create_key("sales", contents));
        cache.insert_blob(&first, b"a");
        cache.insert_blob(&second, b"b");
        assert_eq!(cache.read_blob(&first).unwrap(), "a");
        cache.insert_blob(&third, b"c");
        assert_eq!(cache.read_blob(&second), None);
        assert_eq!(fs::read_dir(&cache.directory).unwrap().count(), 2);

        assert_eq!(cache.read_blob(&create_key("finance", "c")), None);
        fs::write(cache.get_path(&first), "x").unwrap();
        assert_eq!(cache.read_blob(&first), None);
        assert_eq!(cache.read_blob(&third).unwrap(), "c");
    }
}
