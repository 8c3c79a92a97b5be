//! Decides when an attempt's processes get TERM and KILL. It performs no I/O, and times are parameters.

use std::time::Duration;

use stagger_model::work::StopReason;
use stagger_model::{ProcessSpec, ProcessTimeouts, format_duration};

use crate::executor::{LeaseDeadlines, TERMINATION_GRACE};

/// KILL is repeated at growing intervals, since a process can fork while the tree is listed.
const MIN_KILL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_KILL_INTERVAL: Duration = Duration::from_secs(1);

/// Lower bound on the start timeout, so that a short `timeout` does not abort a start that is only slowed by load.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum AttemptPhase {
    /// The runner is preparing the command, which can block.
    Starting {
        times_out_at: Option<Duration>,
    },
    Running,
    /// The command has exited, and other processes remain.
    Background {
        expires_at: Option<Duration>,
    },
    /// The remaining processes no longer belong to the attempt.
    Detached,
    Terminating {
        kill_at: Duration,
    },
    Killing {
        since: Duration,
        repeat_at: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SignalAction {
    /// Kill the runner, so that it cannot start the command later.
    AbortStart,
    Terminate,
    Kill,
}

/// The reason that an attempt's processes were signalled.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct StopCause {
    /// The stop reason in the report, or `None` if the attempt retains the exit status of its command.
    pub reported_reason: Option<StopReason>,
    /// If the command had already exited, the event that stopped its background processes.
    pub background_event: Option<String>,
}

pub(super) struct AttemptLifecycle {
    phase: AttemptPhase,
    timeouts: ProcessTimeouts,
    timeout_at: Option<Duration>,
    /// Whether the leader restarts the attempt on another worker after its lease has ended.
    is_restartable: bool,
    stop_cause: Option<StopCause>,
}

impl AttemptLifecycle {
    pub fn new(process: &ProcessSpec, now: Duration) -> Self {
        let timeout_at = process.timeouts.attempt.map(|timeout| now.saturating_add(timeout));
        let times_out_at = timeout_at.map(|time| time.max(now + MIN_START_TIMEOUT));
        Self {
            phase: AttemptPhase::Starting { times_out_at },
            timeouts: process.timeouts,
            timeout_at,
            is_restartable: process.is_restartable(),
            stop_cause: None,
        }
    }

    pub fn get_stop_cause(&self) -> Option<&StopCause> {
        self.stop_cause.as_ref()
    }

    /// Returns whether a process still runs after SIGKILL and [`TERMINATION_GRACE`], so it is blocked or cannot be signalled.
    pub fn is_unkillable(&self, now: Duration) -> bool {
        matches!(self.phase, AttemptPhase::Killing { since, .. } if now >= since + TERMINATION_GRACE)
    }

    pub fn handle_start(&mut self) {
        if let AttemptPhase::Starting { .. } = self.phase {
            self.phase = AttemptPhase::Running;
        }
    }

    /// Handles the exit of a command that left other processes. Returns whether to detach them.
    /// The processes of a failed command stay attached, so that a retry cannot overlap them.
    pub fn handle_command_exit(&mut self, has_succeeded: bool, now: Duration) -> bool {
        if self.phase == AttemptPhase::Running {
            self.phase = match self.timeouts.background {
                None if has_succeeded => AttemptPhase::Detached,
                timeout => {
                    AttemptPhase::Background { expires_at: timeout.map(|timeout| now + timeout) }
                }
            };
        }
        self.phase == AttemptPhase::Detached
    }

    /// Stops the attempt with SIGTERM and, after `grace`, SIGKILL. `reason` is ignored if `stop_cause` is already set.
    pub fn request_stop(
        &mut self,
        reason: StopReason,
        grace: Duration,
        now: Duration,
    ) -> Option<SignalAction> {
        let is_background = matches!(self.phase, AttemptPhase::Background { .. });
        let event = match reason {
            StopReason::Timeout => {
                format!("timeout ({})", format_duration(self.timeouts.attempt.unwrap_or_default()))
            }
            StopReason::Cancel => "cancellation".into(),
            StopReason::Interrupt => "worker shutdown or lease expiry".into(),
        };
        let cause = StopCause {
            // Reporting a timeout would retry a command that has completed.
            reported_reason: (!is_background || reason != StopReason::Timeout).then_some(reason),
            background_event: is_background.then_some(event),
        };
        self.begin_termination(cause, grace, now)
    }

    fn begin_termination(
        &mut self,
        cause: StopCause,
        grace: Duration,
        now: Duration,
    ) -> Option<SignalAction> {
        let action = match &mut self.phase {
            AttemptPhase::Detached | AttemptPhase::Killing { .. } => return None,
            AttemptPhase::Terminating { kill_at } => {
                *kill_at = (now + grace).min(*kill_at);
                return None;
            }
            AttemptPhase::Starting { .. } => SignalAction::AbortStart,
            _ if grace.is_zero() => SignalAction::Kill,
            AttemptPhase::Running | AttemptPhase::Background { .. } => SignalAction::Terminate,
        };
        self.stop_cause = Some(cause);
        self.phase = match action {
            SignalAction::Terminate => AttemptPhase::Terminating { kill_at: now + grace },
            _ => AttemptPhase::Killing { since: now, repeat_at: now + MIN_KILL_INTERVAL },
        };
        Some(action)
    }

    /// Handles the exit of the runner: the attempt's outcome is lost, and its processes are killed immediately.
    pub fn handle_runner_exit(&mut self, now: Duration) {
        if !matches!(self.phase, AttemptPhase::Killing { .. }) {
            self.phase = AttemptPhase::Killing { since: now, repeat_at: now };
        }
        let cause =
            StopCause { reported_reason: Some(StopReason::Interrupt), background_event: None };
        self.stop_cause.take_if(|cause| cause.reported_reason.is_none());
        self.stop_cause.get_or_insert(cause);
    }

    /// Returns the earliest time at which [`Self::poll_action`] must be called.
    pub fn get_next_deadline(&self, lease: LeaseDeadlines) -> Option<Duration> {
        let limit_by_lease = |time| self.is_restartable.then_some(time);
        let deadlines = match self.phase {
            AttemptPhase::Starting { times_out_at } => {
                [times_out_at, limit_by_lease(lease.terminate_at), None]
            }
            AttemptPhase::Running => [self.timeout_at, limit_by_lease(lease.terminate_at), None],
            AttemptPhase::Background { expires_at } => {
                [self.timeout_at, limit_by_lease(lease.terminate_at), expires_at]
            }
            AttemptPhase::Detached => [None; 3],
            AttemptPhase::Terminating { kill_at } => {
                [Some(kill_at), limit_by_lease(lease.ends_at), None]
            }
            AttemptPhase::Killing { repeat_at, .. } => [Some(repeat_at), None, None],
        };
        deadlines.into_iter().flatten().min()
    }

    pub fn poll_action(&mut self, now: Duration, lease: LeaseDeadlines) -> Option<SignalAction> {
        let deadline = self.get_next_deadline(lease).filter(|&deadline| deadline <= now)?;
        match self.phase {
            AttemptPhase::Terminating { .. } => {
                self.phase =
                    AttemptPhase::Killing { since: now, repeat_at: now + MIN_KILL_INTERVAL };
                Some(SignalAction::Kill)
            }
            AttemptPhase::Killing { since, .. } => {
                let interval = (now - since).clamp(MIN_KILL_INTERVAL, MAX_KILL_INTERVAL);
                self.phase = AttemptPhase::Killing { since, repeat_at: now + interval };
                Some(SignalAction::Kill)
            }
            AttemptPhase::Background { expires_at } if expires_at == Some(deadline) => {
                let timeout = format_duration(self.timeouts.background.unwrap_or_default());
                let background_event = Some(format!("background_timeout ({timeout})"));
                let cause = StopCause { reported_reason: None, background_event };
                self.begin_termination(cause, TERMINATION_GRACE, now)
            }
            _ if self.is_restartable && lease.terminate_at == deadline => {
                self.request_stop(StopReason::Interrupt, TERMINATION_GRACE, now)
            }
            _ => self.request_stop(StopReason::Timeout, TERMINATION_GRACE, now),
        }
    }
}

#[cfg(test)]
mod tests {
    use stagger_model::TaskCommand;

    use super::*;

    const fn from_secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    const LEASE: LeaseDeadlines =
        LeaseDeadlines { terminate_at: from_secs(50), ends_at: from_secs(60) };

    fn start_attempt(edit_process: impl FnOnce(&mut ProcessSpec)) -> AttemptLifecycle {
        let mut process = ProcessSpec::new(TaskCommand::Script("work".into()));
        edit_process(&mut process);
        let mut lifecycle = AttemptLifecycle::new(&process, Duration::ZERO);
        lifecycle.handle_start();
        lifecycle
    }

    /// Returns the actions up to the first KILL, each with its time in seconds.
    fn collect_actions(lifecycle: &mut AttemptLifecycle) -> Vec<(u64, SignalAction)> {
        let mut actions = Vec::new();
        while !matches!(lifecycle.phase, AttemptPhase::Killing { .. })
            && let Some(now) = lifecycle.get_next_deadline(LEASE)
        {
            actions.push((now.as_secs(), lifecycle.poll_action(now, LEASE).unwrap()));
        }
        actions
    }

    #[test]
    fn terminates_background_processes_after_30_seconds_and_retains_exit_status() {
        let mut lifecycle = start_attempt(|_| {});
        assert!(!lifecycle.handle_command_exit(true, from_secs(5)));
        assert_eq!(
            collect_actions(&mut lifecycle),
            [(35, SignalAction::Terminate), (45, SignalAction::Kill)]
        );
        let background_event = Some("background_timeout (30s)".into());
        assert_eq!(
            lifecycle.stop_cause,
            Some(StopCause { reported_reason: None, background_event })
        );
    }

    #[test]
    fn stops_background_processes_on_timeout_without_failing_command() {
        let mut lifecycle = start_attempt(|process| process.timeouts.attempt = Some(from_secs(8)));
        lifecycle.handle_command_exit(true, from_secs(5));
        assert_eq!(
            collect_actions(&mut lifecycle),
            [(8, SignalAction::Terminate), (18, SignalAction::Kill)]
        );
        assert_eq!(lifecycle.stop_cause.unwrap().reported_reason, None);
    }

    #[test]
    fn detaches_only_successful_unstopped_command() {
        let start_unlimited = || start_attempt(|process| process.timeouts.background = None);
        assert!(start_unlimited().handle_command_exit(true, from_secs(1)));

        let mut failed = start_unlimited();
        assert!(!failed.handle_command_exit(false, from_secs(1)));
        assert_eq!(collect_actions(&mut failed), []);

        let mut cancelled = start_unlimited();
        cancelled.request_stop(StopReason::Cancel, TERMINATION_GRACE, from_secs(1));
        assert!(!cancelled.handle_command_exit(true, from_secs(2)));
        assert_eq!(collect_actions(&mut cancelled), [(11, SignalAction::Kill)]);
    }

    #[test]
    fn stops_only_restartable_attempts_on_lease_expiry() {
        let mut restartable = start_attempt(|process| process.idempotent = true);
        assert_eq!(
            collect_actions(&mut restartable),
            [(50, SignalAction::Terminate), (60, SignalAction::Kill)]
        );
        assert_eq!(collect_actions(&mut start_attempt(|_| {})), []);
    }

    #[test]
    fn enforces_grace_period_and_lease_for_random_event_sequences() {
        for seed in 0..2_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut process = ProcessSpec::new(TaskCommand::Script("work".into()));
            process.idempotent = rng.bool();
            process.timeouts.attempt = rng.bool().then(|| from_secs(rng.u64(1..90)));
            process.timeouts.background = rng.bool().then(|| from_secs(rng.u64(..40)));
            let mut lifecycle = AttemptLifecycle::new(&process, Duration::ZERO);
            let (mut terminated_at, mut killed_at) = (None, None);
            for now in (0..120).map(from_secs) {
                let mut actions = Vec::from_iter(lifecycle.poll_action(now, LEASE));
                match rng.u8(..60) {
                    0..20 => lifecycle.handle_start(),
                    20..22 => drop(lifecycle.handle_command_exit(rng.bool(), now)),
                    22 => actions.extend(lifecycle.request_stop(
                        StopReason::Cancel,
                        TERMINATION_GRACE,
                        now,
                    )),
                    _ => {}
                }
                for action in actions {
                    match action {
                        SignalAction::Terminate => {
                            assert_eq!(terminated_at.replace(now), None, "seed {seed}")
                        }
                        _ if killed_at.is_some() => {}
                        SignalAction::AbortStart => killed_at = Some(now),
                        SignalAction::Kill => {
                            let lease_end = process.idempotent.then_some(LEASE.ends_at);
                            let grace_end = terminated_at.unwrap() + TERMINATION_GRACE;
                            assert_eq!(
                                now,
                                grace_end.min(lease_end.unwrap_or(grace_end)),
                                "seed {seed}"
                            );
                            killed_at = Some(now);
                        }
                    }
                }
            }
            if process.idempotent && lifecycle.phase != AttemptPhase::Detached {
                assert!(killed_at.is_some_and(|time| time <= LEASE.ends_at), "seed {seed}");
            }
        }
    }
}
