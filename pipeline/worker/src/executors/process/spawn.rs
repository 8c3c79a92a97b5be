//! Starts a command's process with `clone`, as `vfork` does.
//!
//! `std::process::Command` makes over a hundred more system calls before glibc 2.38, and copies the
//! page tables to switch users or to search `PATH`.

use std::convert::Infallible;
use std::ffi::{CString, c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, PipeWriter};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{self, Gid, Pid, Uid};

/// The child's stack size. It fits the path that `execvp` copies to the stack, and the arguments of a script without `#!`.
const STACK_BYTES: usize = 64 * 1024;

pub(super) struct ProcessCredentials {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

pub(super) struct SpawnRequest {
    /// The argument vector. It must not be empty: element 0 is the program.
    pub arguments: Vec<CString>,
    /// Entries in `NAME=value` form.
    pub environment: Vec<CString>,
    pub directory: Option<CString>,
    pub credentials: Option<ProcessCredentials>,
    /// If `None`, the process inherits the runner's standard input, which is `/dev/null`.
    pub stdin: Option<File>,
    /// Standard output and standard error.
    pub output: PipeWriter,
}

/// The memory shared with the child process, which reads the request and stores any error in `error`.
struct ChildContext<'a> {
    request: &'a SpawnRequest,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    error: Option<Errno>,
}

#[allow(unsafe_code)]
unsafe extern "C" {
    static mut environ: *const *const c_char;
}

fn list_pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}

impl SpawnRequest {
    /// The calling process must have one thread. The new process leads its own process group.
    #[allow(unsafe_code)]
    pub fn spawn_process(&self) -> io::Result<Pid> {
        let (arguments, environment) =
            (list_pointers(&self.arguments), list_pointers(&self.environment));
        // The `u128` element type gives `stack` its 16-byte alignment.
        let mut stack =
            Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>() + arguments.len());
        let stack_top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        let mut context = ChildContext { request: self, arguments, environment, error: None };
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this process's only thread is suspended until the child has called `exec` or has
        // exited, so the child has exclusive use of `context`, `stack` and `environ`.
        let result = unsafe {
            // `execvp` searches the `PATH` of `environ`.
            let parent_environment = (&raw mut environ).replace(context.environment.as_ptr());
            let result = libc::clone(run_child, stack_top.cast(), flags, (&raw mut context).cast());
            environ = parent_environment;
            result
        };
        let pid = Pid::from_raw(Errno::result(result)?);
        let Some(error) = context.error else { return Ok(pid) };
        waitpid(pid, None)?;
        Err(error.into())
    }
}

#[allow(unsafe_code)]
extern "C" fn run_child(context: *mut c_void) -> c_int {
    // SAFETY: `spawn_process` passes its context, and is suspended.
    let context = unsafe { &mut *context.cast::<ChildContext>() };
    let Err(error) = context.execute_program();
    context.error = Some(error);
    libc::EXIT_FAILURE
}

impl ChildContext<'_> {
    /// Runs in the child, which shares the parent's memory, so this function must not allocate or panic.
    #[allow(unsafe_code)]
    fn execute_program(&self) -> nix::Result<Infallible> {
        let SpawnRequest { directory, credentials, stdin, output, .. } = self.request;
        unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        stdin.as_ref().map(unistd::dup2_stdin).transpose()?;
        unistd::dup2_stdout(output)?;
        unistd::dup2_stderr(output)?;
        directory.as_deref().map(unistd::chdir).transpose()?;
        if let Some(ProcessCredentials { uid, gid, groups }) = credentials {
            unistd::setgroups(groups)?;
            unistd::setgid(*gid)?;
            unistd::setuid(*uid)?;
        }
        SigSet::from(Signal::SIGCHLD).thread_unblock()?;
        // SAFETY: `SigDfl` installs no handler. `arguments` is a null-terminated array of C strings.
        unsafe {
            // The Rust runtime ignores SIGPIPE, and the program would inherit that disposition.
            signal(Signal::SIGPIPE, SigHandler::SigDfl)?;
            libc::execvp(*self.arguments.as_ptr(), self.arguments.as_ptr());
        }
        Err(Errno::last())
    }
}
