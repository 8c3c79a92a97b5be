//! Limits the rate at which the errors of messages are logged, because any NATS publisher can cause them.

use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Enough lines to diagnose a misconfigured sender, and at most a few megabytes a day.
const MAX_ERRORS_PER_WINDOW: u64 = 20;
const WINDOW_DURATION: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct ErrorLog(Mutex<ErrorWindow>);

#[derive(Default)]
struct ErrorWindow {
    started_at: Option<Instant>,
    error_count: u64,
}

impl ErrorWindow {
    /// Returns the one-based index of this error in its window.
    fn record_error(&mut self, now: Instant) -> u64 {
        if self.started_at.is_none_or(|started_at| now - started_at >= WINDOW_DURATION) {
            *self = Self { started_at: Some(now), error_count: 0 };
        }
        self.error_count += 1;
        self.error_count
    }
}

impl ErrorLog {
    pub fn log_error(&self, error: impl Display) {
        let index = self.0.lock().record_error(Instant::now());
        if index <= MAX_ERRORS_PER_WINDOW {
            tracing::warn!("{error}");
        } else if index == MAX_ERRORS_PER_WINDOW + 1 {
            tracing::warn!(
                "more than {MAX_ERRORS_PER_WINDOW} trigger messages failed within {WINDOW_DURATION:?}: further errors in that time are only in the replies"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_count_in_each_window() {
        let (mut window, start) = (ErrorWindow::default(), Instant::now());
        let offsets = [Duration::ZERO, WINDOW_DURATION / 2, WINDOW_DURATION];
        assert_eq!(offsets.map(|offset| window.record_error(start + offset)), [1, 2, 1]);
    }
}
