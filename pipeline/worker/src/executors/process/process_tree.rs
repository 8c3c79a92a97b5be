//! Lists, signals and reaps the descendants of a process.

use std::collections::HashSet;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid};
use procfs::process::Process;
use stagger_model::text::escape_text_for_terminal;
use stagger_model::work::ResourceUsage;

/// Bounds an attempt's `reason`, which is written to the Raft log.
const MAX_NAMED_PROCESSES: usize = 10;

pub(super) fn check_kernel_support() -> io::Result<()> {
    std::fs::exists("/proc/thread-self/children")?.ok_or_else(|| {
        io::Error::other("/proc/thread-self/children does not exist: tracking processes requires /proc and a kernel with CONFIG_PROC_CHILDREN")
    })
}

pub(super) fn list_children(parent: Pid) -> Vec<Pid> {
    let threads = Process::new(parent.as_raw()).and_then(|process| process.tasks());
    let threads = threads.into_iter().flatten().flatten();
    let children = threads.flat_map(|thread| thread.children().unwrap_or_default());
    children.map(|pid| Pid::from_raw(pid.cast_signed())).collect()
}

/// Returns `roots` and their descendants, parents first, without zombies.
pub(super) fn list_process_trees(roots: Vec<Pid>) -> Vec<Pid> {
    let (mut processes, mut visited_pids) = (Vec::new(), HashSet::new());
    let mut pending_pids = roots;
    while !pending_pids.is_empty() {
        pending_pids.retain(|&pid| visited_pids.insert(pid));
        processes.extend(&pending_pids);
        pending_pids = pending_pids.into_iter().flat_map(list_children).collect();
    }
    processes.retain(|&pid| is_running(pid));
    processes
}

fn is_running(pid: Pid) -> bool {
    match Process::new(pid.as_raw()).and_then(|process| process.stat()) {
        // A main thread that has exited is a zombie while the other threads run.
        Ok(stat) => stat.state != 'Z' || stat.num_threads > 1,
        // The mount option `hidepid` hides a process that changed its user.
        Err(_) => getpgid(Some(pid)).is_ok(),
    }
}

/// The running processes of one attempt.
#[derive(Default)]
pub(super) struct ProcessSet {
    /// The runner's descendants, parents first. Their process groups contain no other process, because each runner has a
    /// separate session.
    pub descendants: Vec<Pid>,
    /// The other members of the runner's cgroup, whose process groups may contain unrelated processes.
    pub other_members: Vec<Pid>,
}

impl ProcessSet {
    pub fn to_pids(&self) -> Vec<Pid> {
        [&self.descendants[..], &self.other_members].concat()
    }

    /// Signals descendants by group, which also reaches a child that was forked after they were listed.
    pub fn send_signal(&self, signal: Signal) {
        let mut signalled_groups = HashSet::new();
        for group in self.descendants.iter().filter_map(|&pid| getpgid(Some(pid)).ok()) {
            if signalled_groups.insert(group) {
                killpg(group, signal).ok();
            }
        }
        for &pid in &self.other_members {
            if getpgid(Some(pid)).is_ok_and(|group| !signalled_groups.contains(&group)) {
                kill(pid, signal).ok();
            }
        }
    }
}

/// Formats processes as `gzip (pid 12), tee (pid 13)`. Arguments are omitted, since they may contain secrets.
pub(super) fn describe_processes(processes: &[Pid]) -> String {
    let describe_process = |pid: &Pid| {
        let stat = Process::new(pid.as_raw()).and_then(|process| process.stat());
        let name = stat.map_or_else(|_| "unknown".into(), |stat| stat.comm);
        format!("{} (pid {pid})", escape_text_for_terminal(&name))
    };
    let (named_pids, omitted_pids) = processes.split_at(processes.len().min(MAX_NAMED_PROCESSES));
    let mut names: Vec<_> = named_pids.iter().map(describe_process).collect();
    names.extend((!omitted_pids.is_empty()).then(|| format!("and {} more", omitted_pids.len())));
    names.join(", ")
}

/// Returns a descriptor that is readable after a child has exited, while SIGCHLD is blocked.
pub(super) fn open_child_signal_fd() -> nix::Result<SignalFd> {
    let signals = SigSet::from(Signal::SIGCHLD);
    signals.thread_block()?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

pub(super) enum WaitResult {
    Reaped(Pid, ExitStatus, ResourceUsage),
    ChildrenRunning,
    NoChildren,
}

/// Reaps one child that has exited, without blocking. `nix` returns no resource usage, and fails
/// for a real-time signal.
#[allow(unsafe_code)]
pub(super) fn reap_child() -> WaitResult {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and both pointers are valid during the call.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut usage), usage)
    };
    let to_duration = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
    };
    match pid {
        ..0 => WaitResult::NoChildren,
        0 => WaitResult::ChildrenRunning,
        1.. => {
            let cpu = to_duration(usage.ru_utime) + to_duration(usage.ru_stime);
            let usage = ResourceUsage { cpu, peak_memory_bytes: usage.ru_maxrss as u64 * 1024 };
            WaitResult::Reaped(Pid::from_raw(pid), ExitStatus::from_raw(status), usage)
        }
    }
}
