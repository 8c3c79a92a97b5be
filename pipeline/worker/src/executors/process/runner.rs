//! The runner process: starts an attempt's command, copies its output, and reaps its processes.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use minicbor::{Decode, Encode};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getpid};
use stagger_model::format;
use stagger_model::work::{
    AttemptAssignment, AttemptReport, AttemptStep, ExitStatus, ResourceUsage,
};

use super::cgroup::Cgroup;
use super::command::{self, OutputPipe, SpawnedCommand};
use super::process_tree::{self, ProcessSet, WaitResult};
use super::recovery::ProcessMarker;
use super::redactor::SecretRedactor;
use super::secrets;
use crate::clock::AttemptTimer;
use crate::logs::{ClosedLog, LogStore, LogWriter};
use crate::open_files::OpenFileLimit;
use crate::task_directories::{TaskDirectories, TemporaryDirectory};
use crate::task_files::TaskFileDirectory;

const READ_BUFFER_BYTES: usize = 64 * 1024;
/// The default maximum capacity of a pipe. Further bytes can only come from a process outside the attempt.
const MAX_DRAINED_BYTES: usize = 1024 * 1024;
const KILL_INTERVAL: Duration = Duration::from_millis(50);
/// The status with which a shell reports that it cannot find a program.
const COMMAND_NOT_FOUND: ExitStatus = ExitStatus::Code(127);

#[derive(Encode, Decode)]
pub(super) enum RunnerCommand {
    #[n(0)]
    Start(#[n(0)] Box<AttemptAssignment>),
    /// Append a line to the attempt's log.
    #[n(1)]
    AppendLog(#[n(0)] String),
    /// Send the report immediately, and leave the remaining processes running.
    #[n(2)]
    Detach,
}

#[derive(Encode, Decode)]
pub(super) enum RunnerEvent {
    #[n(0)]
    Started,
    /// The command has exited. This event is sent only if background processes remain.
    #[n(1)]
    CommandExited {
        #[n(0)]
        has_succeeded: bool,
    },
    #[n(2)]
    Finished {
        #[n(0)]
        report: Box<AttemptReport>,
        #[n(1)]
        is_detached: bool,
    },
}

/// The state that a runner inherits from the supervisor.
pub(super) struct RunnerContext {
    pub logs: LogStore,
    pub directories: TaskDirectories,
    pub task_files: TaskFileDirectory,
    pub marker: ProcessMarker,
    pub cgroup: Option<Cgroup>,
    /// The limit with which the worker was started. Tasks inherit it, because `select` fails with higher descriptors.
    pub open_file_limit: OpenFileLimit,
}

struct AttemptRunner<'a> {
    socket: UnixStream,
    child_signals: SignalFd,
    context: &'a RunnerContext,
    buffer: Vec<u8>,
    /// The previous attempt's `STAGGER_TMPDIR`, if it stayed empty. Creating and deleting a directory delays a short task.
    unused_directory: Option<TemporaryDirectory>,
}

/// The processes and the output of the current attempt.
struct AttemptExecution {
    command_pid: Pid,
    exit: Option<ExitStatus>,
    usage: ResourceUsage,
    output: OutputPipe,
    log: LogWriter,
    log_mask: SecretRedactor,
}

/// Serves the supervisor until it closes `socket`. On an error, kills every descendant before returning.
pub(super) fn run_runner_process(socket: UnixStream, context: &RunnerContext) -> io::Result<()> {
    nix::sys::prctl::set_name(c"task-runner")?;
    nix::sys::prctl::set_child_subreaper(true)?;
    nix::unistd::setsid()?;
    context.open_file_limit.restore_limit()?;
    if let Some(parent) = &context.cgroup
        && let Err(error) = parent.get_runner_cgroup(getpid()).add_process(getpid())
    {
        tracing::warn!("cannot create a cgroup for task runner {}: {error}", getpid());
    }
    let child_signals = process_tree::open_child_signal_fd()?;
    let runner = AttemptRunner {
        socket,
        child_signals,
        context,
        buffer: vec![0; READ_BUFFER_BYTES],
        unused_directory: None,
    };
    runner.serve_commands().inspect_err(|_| kill_descendants())
}

fn kill_descendants() {
    loop {
        match process_tree::reap_child() {
            WaitResult::NoChildren => return,
            WaitResult::Reaped(..) => {}
            WaitResult::ChildrenRunning => {
                let children = process_tree::list_children(getpid());
                let descendants = process_tree::list_process_trees(children);
                ProcessSet { descendants, ..ProcessSet::default() }.send_signal(Signal::SIGKILL);
                std::thread::sleep(KILL_INTERVAL);
            }
        }
    }
}

/// Returns which of `descriptors` are readable or at end-of-file.
fn poll_readable_descriptors<const N: usize>(
    descriptors: [Option<BorrowedFd>; N],
    timeout: PollTimeout,
) -> io::Result<[bool; N]> {
    let open_descriptors = descriptors.iter().flatten();
    let mut entries: Vec<_> =
        open_descriptors.map(|&fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    match poll(&mut entries, timeout) {
        Ok(_) | Err(nix::Error::EINTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut results = entries.iter().map(|entry| entry.any().unwrap_or(true));
    Ok(descriptors.map(|fd| fd.is_some() && results.next() == Some(true)))
}

impl AttemptRunner<'_> {
    fn serve_commands(mut self) -> io::Result<()> {
        loop {
            // `AppendLog` and `Detach` are ignored here, because they refer to the previous attempt.
            if let RunnerCommand::Start(assignment) =
                format::decode_value(&format::read_frame(&self.socket)?)?
                && let Some(detached_execution) = self.run_attempt(&assignment)?
            {
                return self.follow_detached_processes(detached_execution);
            }
        }
    }

    fn send_event(&self, event: &RunnerEvent) -> io::Result<()> {
        format::write_frame(&self.socket, &format::encode_value(event))
    }

    fn has_pending_command(&self) -> io::Result<bool> {
        poll_readable_descriptors([Some(self.socket.as_fd())], PollTimeout::ZERO)
            .map(|[is_ready]| is_ready)
    }

    fn spawn_command(
        &mut self,
        assignment: &AttemptAssignment,
    ) -> io::Result<Result<SpawnedCommand, String>> {
        let prepared_command = command::prepare_command(
            assignment,
            &self.context.task_files,
            &self.context.directories,
            self.unused_directory.take(),
        );
        // Only end-of-file can be pending: the supervisor exited while the preparation was blocked.
        if self.has_pending_command()? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(prepared_command.and_then(command::PreparedCommand::spawn_process))
    }

    /// Returns the attempt's execution if its processes were detached.
    fn run_attempt(
        &mut self,
        assignment: &AttemptAssignment,
    ) -> io::Result<Option<AttemptExecution>> {
        let (id, timer) = (assignment.id, AttemptTimer::start_timer());
        let started_at = timer.started_at;
        let spawned_command = match self.spawn_command(assignment)? {
            Ok(spawned_command) => spawned_command,
            Err(error) => {
                let report = AttemptReport::new(id, started_at, ExitStatus::StartFailed(error));
                let report = AttemptReport { log_bytes: Some(0), ..report }.into();
                self.send_event(&RunnerEvent::Finished { report, is_detached: false })?;
                return Ok(None);
            }
        };
        self.send_event(&RunnerEvent::Started)?;
        let SpawnedCommand { pid, output, resources } = spawned_command;
        let mut execution = AttemptExecution {
            command_pid: pid,
            exit: None,
            usage: ResourceUsage { cpu: Duration::ZERO, peak_memory_bytes: 0 },
            output,
            // The log belongs to the attempt's `run`, and `check_done` must not overwrite it.
            log: self
                .context
                .logs
                .create_log(assignment.get_log_name(), id.step == AttemptStep::Run),
            log_mask: secrets::create_redactor(&resources.secrets),
        };
        let is_detached = self.wait_for_processes(&mut execution)?;
        let finished_at = timer.get_finish_time();
        execution.drain_output(&mut self.buffer)?;

        let exit =
            execution.exit.clone().expect("`exit` must be set after `command_pid` is reaped");
        if exit == COMMAND_NOT_FOUND
            && let Some(defect) = resources.program.diagnose_shebang()
        {
            execution
                .log
                .append_line(&format!("[stagger: {}]", execution.log_mask.redact_text(defect)));
        }
        let read_output = || {
            let output = resources.output_file.read_output(&resources.secrets)?;
            Some(output.and_then(|output| self.context.task_files.store_large_output(id, output)))
        };
        let mut report = AttemptReport {
            finished_at,
            usage: Some(execution.usage),
            output: (exit == ExitStatus::Code(0)).then(read_output).flatten(),
            ..AttemptReport::new(id, started_at, exit)
        };
        let detached_execution = if is_detached {
            self.context.marker.to_detached().mark_current_process().ok();
            // An empty log is not final, because the detached processes can still write to it.
            report.log_bytes = Some(execution.log.get_byte_count()).filter(|&count| count > 0);
            Some(execution)
        } else {
            let ClosedLog { tail, byte_count, write_error } = execution.close_log();
            report.cause = write_error.map(|error| {
                format!("the log is incomplete, because the worker cannot write it: {error}")
            });
            report.output_tail = Some(tail).filter(|tail| !tail.is_empty());
            report.log_bytes = Some(byte_count);
            None
        };
        self.send_event(&RunnerEvent::Finished { report: report.into(), is_detached })?;
        self.unused_directory = Some(resources.temporary_directory)
            .filter(|directory| !is_detached && directory.is_empty());
        Ok(detached_execution)
    }

    /// Returns `false` when all of the attempt's processes have exited, or `true` when the supervisor sends `Detach`.
    fn wait_for_processes(&mut self, execution: &mut AttemptExecution) -> io::Result<bool> {
        let mut is_exit_reported = false;
        while execution.reap_children() {
            if let Some(exit) = &execution.exit
                && !std::mem::replace(&mut is_exit_reported, true)
            {
                let has_succeeded = *exit == ExitStatus::Code(0);
                self.send_event(&RunnerEvent::CommandExited { has_succeeded })?;
            }
            if self.wait_for_event(execution, true)? && self.execute_command(execution)? {
                return Ok(true);
            }
        }
        // The supervisor sends `AppendLog` with the names of the background processes before it signals them.
        while is_exit_reported && self.has_pending_command()? {
            self.execute_command(execution)?;
        }
        Ok(false)
    }

    /// Copies output until a child exits or a command arrives. Returns whether a command has arrived.
    fn wait_for_event(
        &mut self,
        execution: &mut AttemptExecution,
        is_attached: bool,
    ) -> io::Result<bool> {
        loop {
            let descriptors = [
                Some(execution.output.reader.as_fd()),
                Some(self.child_signals.as_fd()),
                is_attached.then(|| self.socket.as_fd()),
            ];
            let [has_output, has_exit, has_command] =
                poll_readable_descriptors(descriptors, PollTimeout::NONE)?;
            if has_output {
                execution.copy_output(&mut self.buffer)?;
            }
            if has_exit {
                self.child_signals.read_signal()?;
            }
            if has_exit || has_command {
                return Ok(has_command);
            }
        }
    }

    /// Returns whether the command is [`RunnerCommand::Detach`].
    fn execute_command(&self, execution: &mut AttemptExecution) -> io::Result<bool> {
        let command = format::decode_value(&format::read_frame(&self.socket)?)?;
        if let RunnerCommand::AppendLog(line) = &command {
            execution.log.append_line(line);
        }
        Ok(matches!(command, RunnerCommand::Detach))
    }

    /// Copies the output of detached processes until they exit, because a write to a closed pipe would raise SIGPIPE.
    fn follow_detached_processes(mut self, mut execution: AttemptExecution) -> io::Result<()> {
        // A reader of the worker's standard error must not wait for this process.
        nix::unistd::dup2_stderr(File::options().write(true).open("/dev/null")?)?;
        while execution.reap_children() {
            self.wait_for_event(&mut execution, false)?;
        }
        execution.drain_output(&mut self.buffer)?;
        execution.close_log();
        Ok(())
    }
}

impl AttemptExecution {
    /// Returns whether any process is still running.
    fn reap_children(&mut self) -> bool {
        loop {
            let (pid, status, usage) = match process_tree::reap_child() {
                WaitResult::Reaped(pid, status, usage) => (pid, status, usage),
                WaitResult::ChildrenRunning => return true,
                WaitResult::NoChildren => return false,
            };
            self.usage.cpu += usage.cpu;
            self.usage.peak_memory_bytes =
                self.usage.peak_memory_bytes.max(usage.peak_memory_bytes);
            if pid == self.command_pid {
                let signal = ExitStatus::Signal(status.signal().unwrap_or_default());
                self.exit.get_or_insert(status.code().map_or(signal, ExitStatus::Code));
            }
        }
    }

    /// Copies one chunk from the readable pipe to the log, and returns its size.
    fn copy_output(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.output.reader.read(buffer)?;
        self.log.append_bytes(&self.log_mask.redact_chunk(&buffer[..size], false));
        Ok(size)
    }

    /// Copies the bytes buffered in the pipe. Does not wait for end-of-file, since the command may have
    /// passed the pipe to an unrelated process, such as an SSH control master.
    fn drain_output(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let mut drained_bytes = 0;
        while drained_bytes < MAX_DRAINED_BYTES
            && poll_readable_descriptors([Some(self.output.reader.as_fd())], PollTimeout::ZERO)?
                == [true]
        {
            drained_bytes += self.copy_output(buffer)?;
        }
        Ok(())
    }

    /// Flushes the mask, and closes the log.
    fn close_log(mut self) -> ClosedLog {
        self.log.append_bytes(&self.log_mask.redact_chunk(&[], true));
        self.log.close_log()
    }
}
