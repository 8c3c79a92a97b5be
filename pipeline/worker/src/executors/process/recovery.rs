//! Finds and kills the processes of attempts whose supervisor and runners were killed.
//!
//! The supervisor sets its soft `RLIMIT_LOCKS`, which Linux does not enforce, to a marker. Every
//! descendant inherits it, and it is readable in `/proc`. Unlike an environment variable, it survives
//! `env -i` and `setproctitle`. Unlike a session id, it survives `setsid` and is never reused.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};
use procfs::process::{LimitValue, all_processes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cgroup::Cgroup;
use super::process_tree::{describe_processes, list_process_trees};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);
const WARNING_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct ProcessMarker(u64);

impl ProcessMarker {
    /// Returns the marker for a runner whose descendants may outlive the worker (`background_timeout: none`).
    pub fn to_detached(self) -> Self {
        Self(self.0 | 1)
    }

    pub fn mark_current_process(self) -> nix::Result<()> {
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_LOCKS)?;
        setrlimit(Resource::RLIMIT_LOCKS, self.0, hard_limit)
    }
}

/// An exclusive lock on a data directory. Only its holder may start processes for that directory.
pub(super) struct SupervisorLock {
    /// Derived from the lock file's inode, so a copy of the data directory has another marker.
    pub marker: ProcessMarker,
    /// The parent of the runners' cgroups.
    pub cgroup: Option<Cgroup>,
    _file: File,
}

impl SupervisorLock {
    /// Blocks until the previous supervisor, and every process of its attempts, has exited.
    pub fn acquire_lock(data_directory: &Path) -> io::Result<Self> {
        let file = File::create(data_directory.join("keeper.lock"))?;
        if file.try_lock().is_err() {
            tracing::info!(
                "waiting for the previous worker's tasks to stop: data directory {} is locked",
                data_directory.display()
            );
            file.lock()?;
        }
        let metadata = file.metadata()?;
        let hash = xxh3_64_with_seed(&metadata.ino().to_le_bytes(), metadata.dev());
        // The marker is even, far above any configured limit, and below RLIM_INFINITY.
        let marker = ProcessMarker((hash >> 3 << 1) | 1 << 62);
        let cgroup = Cgroup::create_cgroup_if_delegated(&format!("stagger-{:x}", marker.0));
        let lock = Self { marker, cgroup, _file: file };
        lock.kill_orphans()?;
        Ok(lock)
    }

    fn kill_orphans(&self) -> io::Result<()> {
        let (started_at, mut has_warned) = (Instant::now(), false);
        loop {
            let (mut killed_pids, mut forbidden_pids) = (Vec::new(), Vec::new());
            let (orphans, detached_pids) = self.find_marked_processes()?;
            for cgroup in self.cgroup.iter().flat_map(Cgroup::list_children) {
                let members = cgroup.list_processes();
                if !members.iter().any(|pid| detached_pids.contains(pid))
                    && cgroup.kill_processes().is_ok()
                {
                    killed_pids.extend(members);
                }
            }
            for pid in orphans {
                match kill(pid, Signal::SIGKILL) {
                    Err(Errno::EPERM) => forbidden_pids.push(pid),
                    _ => killed_pids.push(pid),
                }
            }
            if killed_pids.is_empty() {
                if !forbidden_pids.is_empty() {
                    let names = describe_processes(&forbidden_pids);
                    tracing::warn!("no permission to kill processes of lost attempts: {names}");
                }
                self.cgroup.iter().flat_map(Cgroup::list_children).for_each(|cgroup| {
                    cgroup.remove_cgroup_if_empty();
                });
                return Ok(());
            }
            let elapsed = started_at.elapsed();
            if elapsed > WARNING_DELAY && !std::mem::replace(&mut has_warned, true) {
                let names = describe_processes(&killed_pids);
                tracing::warn!("waiting for killed processes of lost attempts to exit: {names}");
            }
            std::thread::sleep(elapsed.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
        }
    }

    /// Returns the orphaned processes to kill, parents first, and the detached processes, which keep running.
    fn find_marked_processes(&self) -> io::Result<(Vec<Pid>, HashSet<Pid>)> {
        let (mut marked_pids, mut detached_runners) = (Vec::new(), Vec::new());
        for process in all_processes().map_err(io::Error::other)?.flatten() {
            let limit = process.limits().map(|limits| limits.max_file_locks.soft_limit);
            let (Ok(LimitValue::Value(limit)), pid) = (limit, Pid::from_raw(process.pid)) else {
                continue;
            };
            if ProcessMarker(limit) == self.marker && pid != getpid() {
                marked_pids.push(pid);
            } else if ProcessMarker(limit) == self.marker.to_detached() {
                detached_runners.push(pid);
            }
        }
        let detached_pids = HashSet::from_iter(list_process_trees(detached_runners));
        let mut orphans = list_process_trees(marked_pids);
        orphans.retain(|pid| !detached_pids.contains(pid));
        Ok((orphans, detached_pids))
    }
}

impl Drop for SupervisorLock {
    fn drop(&mut self) {
        self.cgroup.iter().for_each(Cgroup::remove_cgroup_if_empty);
    }
}
