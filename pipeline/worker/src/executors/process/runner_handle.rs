//! The supervisor's handle to one runner: forks it, and signals its descendants.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::epoll::Epoll;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid, fork};

use super::cgroup::Cgroup;
use super::channel::MessageChannel;
use super::process_tree::{self, ProcessSet};
use super::runner::{RunnerContext, run_runner_process};

pub(super) struct RunnerHandle {
    pub pid: Pid,
    pub channel: MessageChannel,
    /// False after the runner was killed, was detached, or has left its cgroup.
    pub is_reusable: bool,
    cgroup: Option<Cgroup>,
}

impl RunnerHandle {
    /// The calling process must have one thread. Epoll events carry the runner's process id.
    #[allow(unsafe_code)]
    pub fn fork_runner(context: &RunnerContext, epoll: &Epoll) -> io::Result<Self> {
        process_tree::check_kernel_support()?;
        let (socket, runner_socket) = UnixStream::pair()?;
        // SAFETY: the supervisor has one thread, so the child inherits no held lock.
        let ForkResult::Parent { child: pid } = (unsafe { fork() })? else {
            let result = catch_unwind(AssertUnwindSafe(|| {
                drop(socket);
                close_inherited_descriptors(runner_socket.as_raw_fd())?;
                run_runner_process(runner_socket, context)
            }));
            // SAFETY: `_exit` has no preconditions. It skips the supervisor's destructors.
            unsafe { libc::_exit((!matches!(result, Ok(Ok(())))).into()) }
        };
        let channel = MessageChannel::register_socket(socket, epoll, pid.as_raw() as u64)?;
        let cgroup = context.cgroup.as_ref().map(|parent| parent.get_runner_cgroup(pid));
        Ok(Self { pid, channel, is_reusable: true, cgroup })
    }

    pub fn list_processes(&self) -> ProcessSet {
        let descendants = process_tree::list_process_trees(process_tree::list_children(self.pid));
        let known_pids: HashSet<_> = descendants.iter().chain([&self.pid]).collect();
        let members = self.cgroup.iter().flat_map(Cgroup::list_processes);
        let other_members = members.filter(|pid| !known_pids.contains(pid)).collect();
        ProcessSet { descendants, other_members }
    }

    /// Moves the runner to `parent`, then kills the remaining members of the runner's cgroup.
    pub fn kill_cgroup(&mut self, parent: &Cgroup) {
        if let Some(cgroup) = &self.cgroup
            && (!std::mem::take(&mut self.is_reusable) || parent.add_process(self.pid).is_ok())
        {
            cgroup.kill_processes().ok();
        }
    }

    pub fn kill_runner(&mut self) {
        self.is_reusable = false;
        kill(self.pid, Signal::SIGKILL).ok();
    }
}

impl Drop for RunnerHandle {
    fn drop(&mut self) {
        self.cgroup.iter().for_each(Cgroup::remove_cgroup_if_empty);
    }
}

/// In a new runner, closes the supervisor's lock file and sockets, which would otherwise stay open
/// after the supervisor has exited. Standard input is the socket to the worker.
#[allow(unsafe_code)]
fn close_inherited_descriptors(retained_descriptor: RawFd) -> io::Result<()> {
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    // Listing the descriptors takes milliseconds once the supervisor has thousands of runners.
    let retained_number = retained_descriptor.cast_unsigned();
    let ranges = [(3, retained_number - 1), (retained_number + 1, u32::MAX)];
    // SAFETY: as for `close` below. The call fails before Linux 5.9, and under some seccomp filters.
    let close_range =
        |(first, last)| first > last || unsafe { libc::close_range(first, last, 0) } == 0;
    if ranges.into_iter().all(close_range) {
        return Ok(());
    }
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let descriptors: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for descriptor in descriptors.into_iter().filter(|&fd| fd > 2 && fd != retained_descriptor) {
        // SAFETY: the runner exits with `_exit`, so it never uses or drops the values that own `descriptors`.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}
