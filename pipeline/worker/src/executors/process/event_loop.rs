//! The supervisor's main loop: assigns attempts to runners, sends signals at their deadlines, and reports results.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getpid};
use stagger_model::executor::{ExecutorSpec, ExecutorStatus};
use stagger_model::format;
use stagger_model::work::{AttemptAssignment, AttemptId, AttemptReport, ExitStatus, StopReason};
use stagger_system::read_boot_clock;

use super::channel::MessageChannel;
use super::lifecycle::{AttemptLifecycle, SignalAction};
use super::process_tree::{self, ProcessSet, WaitResult, describe_processes};
use super::recovery::SupervisorLock;
use super::runner::{RunnerCommand, RunnerContext, RunnerEvent};
use super::runner_handle::RunnerHandle;
use crate::clock::AttemptTimer;
use crate::executor::{ExecutorCommand, ExecutorEvent, LeaseDeadlines, TERMINATION_GRACE};
use crate::logs::LogStore;
use crate::open_files::OpenFileLimit;

/// Reserved epoll tokens. Every other token is the process id of a runner.
const WORKER_TOKEN: u64 = u64::MAX;
const CHILD_SIGNAL_TOKEN: u64 = u64::MAX - 1;

/// The epoll timeout excludes system suspend and a lease includes it, so the clock is polled at least at this interval.
const MAX_SLEEP_DURATION: Duration = Duration::from_secs(1);
/// Bounds how long a burst of forks can delay a signal.
const MAX_COMMANDS_PER_ITERATION: usize = 64;
const MAX_EVENTS_PER_ITERATION: usize = 256;
const RUNNER_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// After the worker has exited, the supervisor waits this long for processes that still run after SIGKILL.
const SHUTDOWN_TIMEOUT: Duration = TERMINATION_GRACE.saturating_mul(2);

/// The minimum wait for background processes that is reported, since each report is appended to the Raft log.
const WAIT_REPORT_DELAY: Duration = Duration::from_secs(1);

struct RunningAttempt {
    id: AttemptId,
    timer: AttemptTimer,
    lifecycle: AttemptLifecycle,
    /// False if every process exited before it was signalled, even though a stop was due.
    was_signalled: bool,
    /// Whether the runner was killed or has exited, so that it cannot send a report.
    is_orphaned: bool,
    is_unkillable: bool,
    /// Text appended to the attempt's `reason`.
    cause: Option<String>,
    /// When to report the wait for background processes, and whether the command has succeeded.
    pending_wait_report: Option<(Duration, bool)>,
}

struct Supervisor {
    epoll: Epoll,
    worker: MessageChannel,
    child_signals: SignalFd,
    context: RunnerContext,
    /// The child processes that are runners. Any other child is an orphan of a runner that has exited.
    runners: HashMap<Pid, RunnerHandle>,
    /// Idle runners with the time at which each became idle, oldest first.
    idle_runners: VecDeque<(Pid, Duration)>,
    /// Running attempts, keyed by the process id of their runner.
    attempts: HashMap<Pid, RunningAttempt>,
    pending_commands: VecDeque<ExecutorCommand>,
    lease: LeaseDeadlines,
}

/// Serves the worker on the socket that is standard input, and stops every attempt when the socket closes.
/// The worker's first message is the path of the data directory. The supervisor's first message is empty, and is sent
/// when every process that the directory's previous supervisor started has exited.
pub fn run_supervisor() -> io::Result<()> {
    // A different process name keeps `pkill -9 stagger` from killing the supervisor.
    nix::sys::prctl::set_name(c"task-supervisor")?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(false)?;
    let data_directory = OsString::from_vec(format::read_frame(&socket)?);
    let data_directory = Path::new(&data_directory);
    let lock = SupervisorLock::acquire_lock(data_directory)?;
    if let Err(error) = lock.marker.mark_current_process() {
        tracing::warn!(
            "cannot set RLIMIT_LOCKS ({error}): raise its hard limit to unlimited, or a restarted \
             worker cannot find the processes of a killed supervisor"
        );
    }
    let logs = LogStore::from_data_directory(data_directory);
    logs.recover_logs()?;

    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    let child_signals = process_tree::open_child_signal_fd()?;
    epoll.add(&child_signals, EpollEvent::new(EpollFlags::EPOLLIN, CHILD_SIGNAL_TOKEN))?;
    let worker = MessageChannel::register_socket(socket, &epoll, WORKER_TOKEN)?;
    let open_file_limit = OpenFileLimit::read_limit()?;
    open_file_limit.raise_soft_limit();
    let context = RunnerContext {
        directories: crate::task_directories::TaskDirectories::from_data_directory(data_directory),
        logs,
        task_files: crate::task_files::TaskFileDirectory::from_data_directory(data_directory),
        marker: lock.marker,
        cgroup: lock.cgroup.clone(),
        open_file_limit,
    };
    let (runners, idle_runners, attempts, pending_commands, lease) = Default::default();
    Supervisor {
        epoll,
        worker,
        child_signals,
        context,
        runners,
        idle_runners,
        attempts,
        pending_commands,
        lease,
    }
    .serve_worker()
}

impl Supervisor {
    fn serve_worker(mut self) -> io::Result<()> {
        self.worker.queue_message(&());
        while !self.worker.is_closed() {
            for _ in 0..MAX_COMMANDS_PER_ITERATION {
                let Some(command) = self.pending_commands.pop_front() else { break };
                self.execute_command(command);
            }
            self.close_idle_runners(RUNNER_IDLE_TIMEOUT);
            self.report_waiting_attempts();
            self.process_events()?;
        }

        self.pending_commands.clear();
        for pid in Vec::from_iter(self.attempts.keys().copied()) {
            self.stop_attempt(pid, StopReason::Interrupt, TERMINATION_GRACE);
        }
        let deadline = read_boot_clock() + SHUTDOWN_TIMEOUT;
        loop {
            self.close_idle_runners(Duration::ZERO);
            let has_runners = self.runners.values().any(|runner| runner.is_reusable);
            if (self.attempts.is_empty() && !has_runners) || read_boot_clock() > deadline {
                return Ok(());
            }
            self.process_events()?;
        }
    }

    /// Waits for epoll events or the next deadline, then handles the events and enforces the due deadlines.
    fn process_events(&mut self) -> io::Result<()> {
        self.worker.flush_messages(&self.epoll);
        let deadlines = self
            .attempts
            .values()
            .filter_map(|attempt| attempt.lifecycle.get_next_deadline(self.lease));
        let next_deadline = deadlines.min();
        let sleep_duration = match next_deadline {
            _ if !self.pending_commands.is_empty() => Duration::ZERO,
            Some(deadline) => deadline.saturating_sub(read_boot_clock()).min(MAX_SLEEP_DURATION),
            None => MAX_SLEEP_DURATION,
        };
        let timeout = EpollTimeout::from(sleep_duration.as_micros().div_ceil(1_000) as u16);
        let mut events = [EpollEvent::empty(); MAX_EVENTS_PER_ITERATION];
        let event_count = match self.epoll.wait(&mut events, timeout) {
            Err(nix::Error::EINTR) => 0,
            result => result?,
        };
        for event in &events[..event_count] {
            match event.data() {
                WORKER_TOKEN => {
                    let batches =
                        self.worker.receive_messages::<Vec<ExecutorCommand>>(&self.epoll)?;
                    self.pending_commands.extend(batches.into_iter().flatten());
                }
                CHILD_SIGNAL_TOKEN => self.reap_children()?,
                pid => self.receive_runner_events(Pid::from_raw(pid as i32))?,
            }
        }
        if next_deadline.is_some_and(|deadline| deadline <= read_boot_clock()) {
            self.enforce_deadlines();
        }
        Ok(())
    }

    fn execute_command(&mut self, command: ExecutorCommand) {
        match command {
            ExecutorCommand::RenewLease(lease) => self.lease = lease,
            ExecutorCommand::Start(assignment)
                if assignment.process.executor == ExecutorSpec::Process =>
            {
                self.start_attempt(assignment)
            }
            ExecutorCommand::Stop(id, reason) => {
                // An interrupted attempt may be starting on another worker already.
                let grace = if reason == StopReason::Interrupt {
                    Duration::ZERO
                } else {
                    TERMINATION_GRACE
                };
                if let Some((&pid, _)) = self.attempts.iter().find(|(_, attempt)| attempt.id == id)
                {
                    self.stop_attempt(pid, reason, grace);
                }
            }
            // The command is for another executor.
            _ => {}
        }
    }

    fn start_attempt(&mut self, assignment: AttemptAssignment) {
        let (id, timer, now) = (assignment.id, AttemptTimer::start_timer(), read_boot_clock());
        // The worker may have been suspended before it sent this command, while the task ran on another worker.
        let is_lease_expired = self.lease.ends_at <= now;
        let runner = if is_lease_expired {
            Err(format!(
                "the lease expired before the attempt started ({:.1?} earlier), so task {} was not executed",
                now - self.lease.ends_at,
                assignment.task
            ))
        } else {
            self.acquire_runner().map_err(|error| {
                format!("cannot fork a task runner for task {}: {error}", assignment.task)
            })
        };
        match runner {
            Ok(pid) => {
                let lifecycle = AttemptLifecycle::new(&assignment.process, now);
                let (was_signalled, is_orphaned, is_unkillable, cause) = Default::default();
                self.attempts.insert(
                    pid,
                    RunningAttempt {
                        id,
                        timer,
                        lifecycle,
                        was_signalled,
                        is_orphaned,
                        is_unkillable,
                        cause,
                        pending_wait_report: None,
                    },
                );
                self.send_command(pid, &RunnerCommand::Start(assignment.into()));
            }
            Err(error) => self.send_report(AttemptReport {
                stop_reason: is_lease_expired.then_some(StopReason::Interrupt),
                ..AttemptReport::new(id, timer.started_at, ExitStatus::StartFailed(error))
            }),
        }
    }

    fn acquire_runner(&mut self) -> io::Result<Pid> {
        if let Some((pid, _)) = self.idle_runners.pop_back() {
            return Ok(pid);
        }
        let runner = RunnerHandle::fork_runner(&self.context, &self.epoll)?;
        Ok(*self.runners.entry(runner.pid).insert_entry(runner).key())
    }

    fn close_idle_runners(&mut self, idle_timeout: Duration) {
        let now = read_boot_clock();
        while let Some((pid, _)) =
            self.idle_runners.pop_front_if(|(_, idle_since)| *idle_since + idle_timeout <= now)
        {
            self.runners.entry(pid).and_modify(|runner| runner.channel.close_socket(&self.epoll));
        }
    }

    fn send_command(&mut self, pid: Pid, command: &RunnerCommand) {
        self.runners
            .entry(pid)
            .and_modify(|runner| runner.channel.send_message(&self.epoll, command));
    }

    fn send_report(&mut self, report: AttemptReport) {
        self.worker.queue_message(&ExecutorEvent::Finished(report.into()));
    }

    fn report_waiting_attempts(&mut self) {
        let now = read_boot_clock();
        for (pid, attempt) in &mut self.attempts {
            if let Some((_, has_succeeded)) =
                attempt.pending_wait_report.take_if(|(report_at, _)| *report_at <= now)
                && let Some(runner) = self.runners.get(pid)
            {
                let result = if has_succeeded { "succeeded" } else { "failed" };
                let names = describe_processes(&runner.list_processes().to_pids());
                let reason =
                    format!("the command {result}; waiting for background processes: {names}");
                let status =
                    ExecutorStatus { pending_reason: Some(reason.into()), ..Default::default() };
                self.worker.queue_message(&ExecutorEvent::StatusChanged(attempt.id, status));
            }
        }
    }

    fn receive_runner_events(&mut self, pid: Pid) -> io::Result<()> {
        let Some(runner) = self.runners.get_mut(&pid) else { return Ok(()) };
        runner.channel.flush_messages(&self.epoll);
        for event in runner.channel.receive_messages(&self.epoll)? {
            let Some(attempt) = self.attempts.get_mut(&pid) else { break };
            match event {
                RunnerEvent::Started => attempt.lifecycle.handle_start(),
                RunnerEvent::CommandExited { has_succeeded } => {
                    attempt.pending_wait_report =
                        Some((read_boot_clock() + WAIT_REPORT_DELAY, has_succeeded));
                    if attempt.lifecycle.handle_command_exit(has_succeeded, read_boot_clock()) {
                        self.send_command(pid, &RunnerCommand::Detach);
                    }
                }
                RunnerEvent::Finished { report, is_detached } => {
                    self.finish_attempt(pid, *report);
                    self.release_runner(pid, is_detached);
                }
            }
        }
        Ok(())
    }

    fn release_runner(&mut self, pid: Pid, is_detached: bool) {
        let Some(runner) = self.runners.get_mut(&pid) else { return };
        runner.is_reusable &= !is_detached;
        if runner.is_reusable {
            self.idle_runners.push_back((pid, read_boot_clock()));
        } else {
            runner.channel.close_socket(&self.epoll);
        }
    }

    fn finish_attempt(&mut self, pid: Pid, mut report: AttemptReport) {
        let Some(attempt) = self.attempts.remove(&pid) else { return };
        let stop_cause = attempt.lifecycle.get_stop_cause().filter(|_| attempt.was_signalled);
        report.stop_reason = stop_cause.and_then(|cause| cause.reported_reason);
        // The runner sets `cause` only if it could not write the log, in which case the tail may be the only copy.
        let log_error = report.cause.take();
        let has_succeeded = report.stop_reason.is_none() && report.exit == ExitStatus::Code(0);
        report.output_tail.take_if(|_| has_succeeded && log_error.is_none());
        report.cause = match (attempt.cause, log_error) {
            (Some(cause), Some(log_error)) => Some(format!("{cause}; {log_error}")),
            (cause, log_error) => cause.or(log_error),
        };
        self.send_report(report);
    }

    fn reap_children(&mut self) -> io::Result<()> {
        self.child_signals.read_signal()?;
        while let WaitResult::Reaped(pid, ..) = process_tree::reap_child() {
            // The runner may have sent its report before it exited.
            self.receive_runner_events(pid)?;
            self.idle_runners.retain(|&(idle_pid, _)| idle_pid != pid);
            if let Some(mut runner) = self.runners.remove(&pid)
                && let Some(attempt) = self.attempts.get_mut(&pid)
            {
                runner.is_reusable = false;
                self.context.cgroup.iter().for_each(|parent| runner.kill_cgroup(parent));
                (attempt.was_signalled, attempt.is_orphaned) = (true, true);
                attempt.lifecycle.handle_runner_exit(read_boot_clock());
            }
        }
        Ok(())
    }

    fn stop_attempt(&mut self, pid: Pid, reason: StopReason, grace: Duration) {
        if let Some(attempt) = self.attempts.get_mut(&pid)
            && let Some(action) = attempt.lifecycle.request_stop(reason, grace, read_boot_clock())
        {
            self.execute_action(pid, action);
        }
    }

    fn enforce_deadlines(&mut self) {
        let (now, lease) = (read_boot_clock(), self.lease);
        let due_actions = self.attempts.iter_mut().filter_map(|(&pid, attempt)| {
            attempt.lifecycle.poll_action(now, lease).map(|action| (pid, action))
        });
        for (pid, action) in Vec::from_iter(due_actions) {
            self.execute_action(pid, action);
        }
    }

    fn execute_action(&mut self, pid: Pid, action: SignalAction) {
        let Some(attempt) = self.attempts.get_mut(&pid) else { return };
        let mut runner = self.runners.get_mut(&pid);
        if action == SignalAction::AbortStart {
            runner.iter_mut().for_each(|runner| runner.kill_runner());
            (attempt.was_signalled, attempt.is_orphaned) = (true, true);
            attempt.cause = Some("the command was aborted during startup".into());
        }
        let mut processes = runner.as_ref().map_or_default(|runner| runner.list_processes());
        if attempt.is_orphaned {
            // A runner's children are reparented to the supervisor when it exits, so `orphans` is listed after `processes`.
            let mut orphans = process_tree::list_children(getpid());
            orphans.retain(|child| !self.runners.contains_key(child));
            processes.descendants.extend(process_tree::list_process_trees(orphans));
        }
        let pids = processes.to_pids();
        if !pids.is_empty() {
            self.record_signal(pid, &pids);
            self.signal_processes(pid, &processes, action);
        } else if attempt.is_orphaned {
            let exit = ExitStatus::Signal(Signal::SIGKILL as i32);
            let report = AttemptReport::new(attempt.id, attempt.timer.started_at, exit);
            let finished_at = attempt.timer.get_finish_time();
            self.finish_attempt(pid, AttemptReport { finished_at, ..report });
        }
    }

    /// Logs the names of background processes before their first signal, and of processes that still run after SIGKILL.
    fn record_signal(&mut self, pid: Pid, processes: &[Pid]) {
        let Some(attempt) = self.attempts.get_mut(&pid) else { return };
        let stop_cause = attempt.lifecycle.get_stop_cause();
        let message = if !std::mem::replace(&mut attempt.was_signalled, true)
            && let Some(event) = stop_cause.and_then(|cause| cause.background_event.as_ref())
        {
            let names = describe_processes(processes);
            attempt.cause.insert(format!("{event} killed background processes: {names}")).clone()
        } else if attempt.lifecycle.is_unkillable(read_boot_clock())
            && !std::mem::replace(&mut attempt.is_unkillable, true)
        {
            let names = describe_processes(processes);
            let message = format!("waiting for processes that survived KILL: {names}");
            tracing::warn!("{message}");
            message
        } else {
            return;
        };
        self.send_command(pid, &RunnerCommand::AppendLog(format!("[stagger: {message}]")));
    }

    fn signal_processes(&mut self, pid: Pid, processes: &ProcessSet, action: SignalAction) {
        if action == SignalAction::Terminate {
            processes.send_signal(Signal::SIGTERM);
            // A stopped process handles TERM only after it continues.
            return processes.send_signal(Signal::SIGCONT);
        }
        processes.send_signal(Signal::SIGKILL);
        if let Some((runner, parent)) = self.runners.get_mut(&pid).zip(self.context.cgroup.as_ref())
        {
            runner.kill_cgroup(parent);
        }
    }
}
