//! A worker's data directory, which contains its identity, its lock file and its logs.

use std::fs::{self, File, TryLockError};
use std::io::{self};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use minicbor::{Decode, Encode};
use stagger_bus::generate_random_u64;
use stagger_model::format;
use stagger_system::write_file_atomically;

use crate::logs::LogStore;

const IDENTITY_FILE_NAME: &str = "worker.id";

/// A random id that changes whenever the kernel boots.
const KERNEL_BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Debug, thiserror::Error)]
pub enum DataDirectoryError {
    #[error(
        "data directory {0} is locked by another worker: use a separate --data for each worker"
    )]
    InUse(PathBuf),
    #[error("cannot open data directory {0}: {1}")]
    Io(PathBuf, io::Error),
}

#[derive(Debug, Encode, Decode)]
struct WorkerIdentity {
    #[n(0)]
    name: String,
    #[n(1)]
    boot: u64,
    /// Identifies the lock that `boot` held. It is `None` in a directory of version 0.1.0, whose worker cannot renew a lease.
    #[n(2)]
    lock_id: Option<String>,
}

pub struct WorkerDataDirectory {
    /// The size limit for finished logs. If it is `None`, the limit is derived from the size of the file system.
    pub max_log_bytes: Option<u64>,
    pub(crate) path: PathBuf,
    pub(crate) name: String,
    pub(crate) boot: u64,
    /// The previous boot, if it held the same lock, and has therefore exited.
    pub(crate) previous_boot: Option<u64>,
    /// Whether the previous boot held another lock: either the machine has rebooted, or the directory is a copy.
    pub(crate) may_be_copy: bool,
    host: String,
    lock_id: String,
    _lock: File,
}

impl WorkerDataDirectory {
    /// Creates and locks the directory at `path`. If it stores no worker name, one is generated with `host` as its prefix.
    pub fn open_directory(path: &Path, host: &str) -> Result<Self, DataDirectoryError> {
        let to_io_error = |error| DataDirectoryError::Io(path.into(), error);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(to_io_error)?;
        let lock = File::create(path.join("worker.lock")).map_err(to_io_error)?;
        match lock.try_lock() {
            Ok(()) => Self::record_boot(path, host, lock).map_err(to_io_error),
            Err(TryLockError::WouldBlock) => Err(DataDirectoryError::InUse(path.into())),
            Err(TryLockError::Error(error)) => Err(to_io_error(error)),
        }
    }

    fn record_boot(path: &Path, host: &str, lock: File) -> io::Result<Self> {
        let previous_identity: Option<WorkerIdentity> =
            match fs::read(path.join(IDENTITY_FILE_NAME)) {
                Ok(bytes) => Some(format::decode_value(&bytes)?),
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                Err(error) => return Err(error),
            };
        let lock_id = read_lock_id(&lock)?;
        let previous_lock_id =
            previous_identity.as_ref().and_then(|identity| identity.lock_id.as_ref());
        let may_be_copy = previous_lock_id.is_some_and(|previous_id| *previous_id != lock_id);
        let directory = Self {
            max_log_bytes: None,
            path: path.canonicalize()?,
            previous_boot: previous_identity
                .as_ref()
                .filter(|_| !may_be_copy)
                .map(|identity| identity.boot),
            name: previous_identity.map_or_else(|| generate_name(host), |identity| identity.name),
            boot: generate_random_u64(),
            may_be_copy,
            host: host.into(),
            lock_id,
            _lock: lock,
        };
        if let Err(error) = directory.write_identity() {
            if !matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
                return Err(error);
            }
            LogStore::from_data_directory(path).free_disk_space();
            directory.write_identity()?;
        }
        Ok(directory)
    }

    fn write_identity(&self) -> io::Result<()> {
        let identity = WorkerIdentity {
            name: self.name.clone(),
            boot: self.boot,
            lock_id: Some(self.lock_id.clone()),
        };
        write_file_atomically(&self.path.join(IDENTITY_FILE_NAME), &format::encode_value(&identity))
    }

    /// Stores a new name and boot, because another worker has the current name.
    pub(crate) fn replace_identity(&mut self) -> Result<(), DataDirectoryError> {
        (self.name, self.boot) = (generate_name(&self.host), generate_random_u64());
        (self.previous_boot, self.may_be_copy) = (None, false);
        self.write_identity().map_err(|error| DataDirectoryError::Io(self.path.clone(), error))
    }

    pub fn get_worker_name(&self) -> &str {
        &self.name
    }
}

fn generate_name(host: &str) -> String {
    let host = host.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("{host}-{:06x}", generate_random_u64() >> 40)
}

/// Returns an id that is equal for two processes only if `lock` excludes one while the other runs.
fn read_lock_id(lock: &File) -> io::Result<String> {
    // If /proc/sys is hidden, a random value makes every restart a possible copy.
    let kernel_boot_id = fs::read_to_string(KERNEL_BOOT_ID_PATH)
        .unwrap_or_else(|_| generate_random_u64().to_string());
    let metadata = lock.metadata()?;
    Ok(format!("{}/{}/{}", kernel_boot_id.trim(), metadata.dev(), metadata.ino()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_previous_boot_after_restart_but_not_in_copy() {
        let [original_path, copy_path] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let open_directory = |path: &tempfile::TempDir| {
            WorkerDataDirectory::open_directory(path.path(), "host").unwrap()
        };
        let first_boot = open_directory(&original_path).boot;
        let original = open_directory(&original_path);
        assert_eq!((original.previous_boot, original.may_be_copy), (Some(first_boot), false));

        let [source, target] =
            [&original_path, &copy_path].map(|path| path.path().join(IDENTITY_FILE_NAME));
        fs::copy(source, target).unwrap();
        let mut copy = open_directory(&copy_path);
        assert_eq!(
            (&copy.name, copy.previous_boot, copy.may_be_copy),
            (&original.name, None, true)
        );

        copy.replace_identity().unwrap();
        let new_name = copy.name.clone();
        drop(copy);
        assert_ne!(new_name, original.name);
        assert_eq!(open_directory(&copy_path).name, new_name);
    }

    #[test]
    fn matches_golden_samples() {
        let root: stagger_formats::RootType = ("WorkerIdentity", |bytes| {
            let identity: WorkerIdentity = format::decode_value(bytes)?;
            let encoding = format::encode_value(&identity);
            Ok((Box::new(identity), encoding))
        });
        stagger_formats::verify_golden_files("worker", &[root], |path| {
            path.starts_with("pipeline/worker")
        });
    }
}
