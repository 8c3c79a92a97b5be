//! Enforces the timeouts of a Job whose pod has not started.

use std::time::Duration;

use super::control_state::HaltReason;
use super::observed::{PendingKind, PendingReason};

/// Tracks `start_timeout` and the attempt's `timeout`. All times are values of the uptime clock.
pub(super) struct StartTimeoutTracker {
    start_timeout: Duration,
    /// The attempt's deadline until the Job is released. After that, Kubernetes enforces `activeDeadlineSeconds`.
    times_out_at: Option<Duration>,
    /// The kind of the current pending reason, unless it is transient, and the time since which the reasons had that kind.
    pending_since: Option<(PendingKind, Duration)>,
    pub last_pending_reason: Option<PendingReason>,
}

impl StartTimeoutTracker {
    pub fn new(start_timeout: Duration, timeout: Option<Duration>, now: Duration) -> Self {
        let times_out_at = timeout.map(|timeout| now + timeout);
        Self { start_timeout, times_out_at, pending_since: None, last_pending_reason: None }
    }

    pub fn record_release(&mut self) {
        self.times_out_at = None;
    }

    pub fn record_pending_reason(&mut self, pending_reason: Option<&PendingReason>, now: Duration) {
        let kind = pending_reason
            .map(|pending_reason| pending_reason.kind)
            .filter(|&kind| kind != PendingKind::Transient);
        if self.pending_since.map(|(previous_kind, _)| previous_kind) != kind {
            self.pending_since = kind.map(|kind| (kind, now));
        }
        self.last_pending_reason = pending_reason.cloned().or(self.last_pending_reason.take());
    }

    /// Returns whether the pending reasons have had `kind` for `start_timeout`.
    pub fn has_exceeded_start_timeout(&self, kind: PendingKind, now: Duration) -> bool {
        self.pending_since.is_some_and(|(pending_kind, since)| {
            pending_kind == kind && since + self.start_timeout <= now
        })
    }

    /// Returns the time from `now` until the next deadline, at which the result of [`Self::get_halt_reason`] can change.
    pub fn get_time_until_deadline(&self, now: Duration) -> Option<Duration> {
        let start_deadline = self.pending_since.map(|(_, since)| since + self.start_timeout);
        let deadlines = [self.times_out_at, start_deadline].into_iter().flatten();
        deadlines.filter(|&deadline| deadline > now).map(|deadline| deadline - now).min()
    }

    pub fn get_halt_reason(&self, now: Duration) -> Option<HaltReason> {
        let is_past = |deadline: Option<Duration>| deadline.is_some_and(|deadline| deadline <= now);
        let expired_error = self
            .last_pending_reason
            .as_ref()
            .filter(|_| self.has_exceeded_start_timeout(PendingKind::Error, now));
        is_past(self.times_out_at)
            .then_some(HaltReason::TimedOut)
            .or(expired_error
                .map(|expired_error| HaltReason::StartError(expired_error.reason.clone())))
    }
}
