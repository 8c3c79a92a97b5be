//! Creates and deletes the directories in `STAGGER_TMPDIR` and `STAGGER_RUN_DIR`.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Uid;
use stagger_bus::generate_random_u64;
use stagger_model::run_directory::{MissingDirectoryAction, RunDirectoryId};
use stagger_model::work::LeaseReply;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const OWNER_ONLY_MODE: u32 = 0o700;
const RELEASE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Adds at most 5 KiB to a heartbeat.
const MAX_DIRECTORIES_PER_HEARTBEAT: usize = 256;

/// The locations of one worker's directories.
#[derive(Clone)]
pub(crate) struct TaskDirectories {
    data_directory: PathBuf,
    /// Distinguishes this worker's directories from those of other workers in `TMPDIR`.
    prefix: String,
}

/// An attempt's `STAGGER_TMPDIR`, which is deleted on drop.
pub(crate) struct TemporaryDirectory(pub PathBuf);

impl TemporaryDirectory {
    pub fn is_empty(&self) -> bool {
        fs::read_dir(&self.0).is_ok_and(|mut entries| entries.next().is_none())
    }

    /// Returns whether the directory is in the state of one that is newly created for `owner`.
    pub fn is_reusable(&self, owner: Uid) -> bool {
        self.0.symlink_metadata().is_ok_and(|metadata| {
            metadata.is_dir()
                && metadata.uid() == owner.as_raw()
                && metadata.mode() & 0o7777 == OWNER_ONLY_MODE
        }) && self.is_empty()
    }
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        remove_directory(&self.0);
    }
}

impl TaskDirectories {
    pub fn from_data_directory(data_directory: &Path) -> Self {
        let inode = data_directory.metadata().map_or_default(|metadata| metadata.ino());
        let hash = xxh3_64_with_seed(data_directory.as_os_str().as_encoded_bytes(), inode);
        Self { data_directory: data_directory.into(), prefix: format!("stagger-{hash:016x}-") }
    }

    pub fn create_temporary_directory(&self, owner: Uid) -> io::Result<TemporaryDirectory> {
        let name = format!("{}attempt-{:x}", self.prefix, generate_random_u64());
        let path = std::env::temp_dir().join(name);
        create_directory(&path, owner).map(|()| TemporaryDirectory(path))
    }

    /// Returns the path for the worker's own user, which survives a reboot, and that for other users, who cannot enter the
    /// data directory.
    fn list_run_paths(&self, id: RunDirectoryId) -> [PathBuf; 2] {
        [
            self.data_directory.join(format!("run-{id}")),
            std::env::temp_dir().join(format!("{}run-{id}", self.prefix)),
        ]
    }

    /// Returns the value of `STAGGER_RUN_DIR`. The error string becomes the attempt's `reason`.
    pub fn open_run_directory(
        &self,
        (id, action): (RunDirectoryId, MissingDirectoryAction),
        owner: Uid,
        temporary_directory: &TemporaryDirectory,
    ) -> Result<PathBuf, String> {
        let [own_path, other_user_path] = self.list_run_paths(id);
        let path = if owner == Uid::effective() { own_path } else { other_user_path };
        let describe_error =
            |error| format!("cannot open STAGGER_RUN_DIR {}: {error}", path.display());
        if action == MissingDirectoryAction::Create
            && let Err(error) = create_directory(&path, owner)
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(describe_error(error));
        }
        match path.symlink_metadata() {
            // A concurrent attempt may not have changed the owner yet.
            Ok(metadata)
                if metadata.is_dir()
                    && [owner, Uid::effective()].contains(&Uid::from_raw(metadata.uid())) =>
            {
                change_owner(&path, owner).map_err(describe_error)?;
                Ok(path)
            }
            Ok(_) => {
                Err(describe_error(io::Error::other(format!("not a directory of uid {owner}"))))
            }
            Err(_) if action == MissingDirectoryAction::UseTemporaryDirectory => {
                Ok(temporary_directory.0.clone())
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(format!(
                "STAGGER_RUN_DIR {} no longer exists, so the files of earlier tasks are lost: rerun all tasks",
                path.display()
            )),
            Err(error) => Err(describe_error(error)),
        }
    }

    /// Deletes the temporary directories of the previous worker, and lists its run directories.
    fn recover_directories(&self) -> BTreeSet<RunDirectoryId> {
        let mut run_ids = BTreeSet::new();
        let temporary_root = std::env::temp_dir();
        for (parent, prefix) in [(&self.data_directory, ""), (&temporary_root, &*self.prefix)] {
            for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
                let name = entry.file_name();
                match name.to_str().and_then(|name| name.strip_prefix(prefix)?.split_once('-')) {
                    Some(("attempt", _)) => remove_directory(&entry.path()),
                    Some(("run", id)) => run_ids.extend(id.parse::<RunDirectoryId>()),
                    _ => {}
                }
            }
        }
        run_ids
    }
}

fn create_directory(path: &Path, owner: Uid) -> io::Result<()> {
    DirBuilder::new().mode(OWNER_ONLY_MODE).create(path)?;
    change_owner(path, owner)
}

fn change_owner(path: &Path, owner: Uid) -> io::Result<()> {
    if owner == Uid::effective() { Ok(()) } else { lchown(path, Some(owner.as_raw()), None) }
}

fn remove_directory(path: &Path) {
    // Most directories are empty, and `remove_dir` is one system call.
    let mut result = fs::remove_dir(path).or_else(|_| fs::remove_dir_all(path));
    // Root needs no permission, and must not follow a link that replaces one of the directories.
    if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        && !Uid::effective().is_root()
    {
        result = make_directories_writable(path).and_then(|()| fs::remove_dir_all(path));
    }
    if let Err(error) = result
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("cannot delete the task directory {}: {error}", path.display());
    }
}

/// Some programs, such as Go and `tar`, create read-only directories.
fn make_directories_writable(root: &Path) -> io::Result<()> {
    let mut paths = vec![root.to_owned()];
    while let Some(path) = paths.pop() {
        if path.symlink_metadata()?.is_dir() {
            fs::set_permissions(&path, Permissions::from_mode(OWNER_ONLY_MODE))?;
            paths.extend(fs::read_dir(&path)?.flatten().map(|entry| entry.path()));
        }
    }
    Ok(())
}

/// Lists the worker's run directories in heartbeats, and deletes those that the leader releases.
pub(crate) struct RunDirectoryCollector {
    directories: TaskDirectories,
    run_ids: BTreeSet<RunDirectoryId>,
    /// The ids that the current pass over `run_ids` has not listed yet.
    unlisted_ids: Vec<RunDirectoryId>,
    next_check_at: Duration,
}

impl RunDirectoryCollector {
    /// No process of the previous worker may be running.
    pub fn new(data_directory: &Path) -> Self {
        let directories = TaskDirectories::from_data_directory(data_directory);
        let run_ids = directories.recover_directories();
        Self { directories, run_ids, unlisted_ids: Vec::new(), next_check_at: Duration::ZERO }
    }

    pub fn take_heartbeat_batch(&mut self, now: Duration) -> Vec<RunDirectoryId> {
        if now < self.next_check_at {
            return Vec::new();
        }
        self.next_check_at = now + RELEASE_CHECK_INTERVAL;
        if self.unlisted_ids.is_empty() {
            self.unlisted_ids.extend(&self.run_ids);
        }
        let start_index = self.unlisted_ids.len().saturating_sub(MAX_DIRECTORIES_PER_HEARTBEAT);
        self.unlisted_ids.split_off(start_index)
    }

    pub fn handle_reply(&mut self, reply: &LeaseReply) {
        let directories =
            reply.assignments.iter().filter_map(|assignment| assignment.run_directory);
        self.run_ids.extend(directories.map(|(id, _)| id));
        let released_ids =
            reply.released_run_directories.iter().filter(|id| self.run_ids.remove(id));
        let paths =
            Vec::from_iter(released_ids.flat_map(|&id| self.directories.list_run_paths(id)));
        if !paths.is_empty() {
            tokio::task::spawn_blocking(move || {
                paths.iter().for_each(|path| remove_directory(path))
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn creates_run_directory_only_before_first_result_and_recovers_it() {
        let data_directory = tempfile::tempdir().unwrap();
        let directories = TaskDirectories::from_data_directory(data_directory.path());
        let temporary_directory = directories.create_temporary_directory(Uid::effective()).unwrap();
        let id = "17_4".parse().unwrap();
        let open_directory = |action| {
            directories.open_run_directory((id, action), Uid::effective(), &temporary_directory)
        };
        let error = open_directory(MissingDirectoryAction::Fail).unwrap_err();
        assert!(error.contains("no longer exists"), "{error}");
        let path = open_directory(MissingDirectoryAction::UseTemporaryDirectory).unwrap();
        assert_eq!(path, temporary_directory.0);

        let path = open_directory(MissingDirectoryAction::Create).unwrap();
        assert_eq!(open_directory(MissingDirectoryAction::Fail).unwrap(), path);
        assert!(temporary_directory.is_reusable(Uid::effective()));
        assert!(!temporary_directory.is_reusable(Uid::from_raw(Uid::effective().as_raw() + 1)));
        fs::write(temporary_directory.0.join("file"), "").unwrap();
        assert!(!temporary_directory.is_reusable(Uid::effective()));
        assert_eq!(directories.recover_directories(), BTreeSet::from([id]));
        assert!(path.exists() && !temporary_directory.0.exists());
    }
}
