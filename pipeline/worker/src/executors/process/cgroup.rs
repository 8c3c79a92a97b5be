//! Version 2 cgroups, used if the supervisor's cgroup is delegated to it. Each runner gets a child cgroup.
//!
//! A cgroup also lists the processes that `hidepid` hides, and kills the processes that changed their user.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, Pid, Uid, access};
use procfs::process::Process;

/// The extended attributes that systemd sets on a unit with `Delegate=yes`. Root needs one, since it can write to every cgroup.
const DELEGATION_ATTRIBUTES: [&str; 2] = ["trusted.delegate", "user.delegate"];

#[derive(Clone)]
pub(super) struct Cgroup(PathBuf);

impl Cgroup {
    /// Creates the cgroup `name` as a child of the current process's cgroup. Returns `None` if the parent is not delegated.
    pub fn create_cgroup_if_delegated(name: &str) -> Option<Self> {
        let current_cgroup = Self::find_current_cgroup().filter(Self::is_delegated)?;
        let cgroup = Self(current_cgroup.0.join(name));
        fs::create_dir_all(&cgroup.0).ok().map(|()| cgroup)
    }

    fn find_current_cgroup() -> Option<Self> {
        let process = Process::myself().ok()?;
        let cgroup = process.cgroups().ok()?.into_iter().find(|cgroup| cgroup.hierarchy == 0)?;
        let mounts = process.mountinfo().ok()?.into_iter();
        mounts.filter(|mount| mount.fs_type == "cgroup2").find_map(|mount| {
            let relative_path = Path::new(&cgroup.pathname).strip_prefix(&mount.root).ok()?;
            Some(Self(mount.mount_point.join(relative_path)))
        })
    }

    fn is_delegated(&self) -> bool {
        let has_attribute = |name: &&str| {
            let mut value = [0];
            rustix::fs::getxattr(&self.0, *name, &mut value[..]).is_ok() && value == *b"1"
        };
        access(&self.0.join("cgroup.procs"), AccessFlags::W_OK).is_ok()
            && (!Uid::effective().is_root() || DELEGATION_ATTRIBUTES.iter().any(has_attribute))
    }

    pub fn get_runner_cgroup(&self, runner: Pid) -> Self {
        Self(self.0.join(format!("runner-{runner}")))
    }

    /// Moves `pid` into the cgroup, creating the cgroup if necessary.
    pub fn add_process(&self, pid: Pid) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        fs::write(self.0.join("cgroup.procs"), pid.to_string())
    }

    pub fn list_children(&self) -> Vec<Self> {
        let paths = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| path.is_dir()).map(Self).collect()
    }

    /// Lists the processes of this cgroup and of nested cgroups.
    pub fn list_processes(&self) -> Vec<Pid> {
        let text = fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default();
        // A process of another PID namespace is listed as 0.
        let pids = text.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid > 0);
        let nested_pids = self.list_children().into_iter().flat_map(|child| child.list_processes());
        pids.map(Pid::from_raw).chain(nested_pids).collect()
    }

    /// Sends SIGKILL to every process in the cgroup through `cgroup.kill`, which requires Linux 5.14.
    pub fn kill_processes(&self) -> io::Result<()> {
        fs::write(self.0.join("cgroup.kill"), "1")
    }

    /// Removes this cgroup and its descendants, except for any that contain a process.
    pub fn remove_cgroup_if_empty(&self) {
        self.list_children().iter().for_each(Self::remove_cgroup_if_empty);
        fs::remove_dir(&self.0).ok();
    }
}
