use std::time::Duration;

use stagger_model::Timestamp;
use stagger_system::{get_current_time, read_boot_clock};

/// The start of an attempt, from which its end is derived, so that a step of the wall clock cannot change its duration.
#[derive(Clone, Copy)]
pub(crate) struct AttemptTimer {
    pub started_at: Timestamp,
    start_uptime: Duration,
}

impl AttemptTimer {
    pub fn start_timer() -> Self {
        Self { started_at: get_current_time(), start_uptime: read_boot_clock() }
    }

    pub fn get_finish_time(self) -> Timestamp {
        self.started_at + read_boot_clock().saturating_sub(self.start_uptime)
    }
}
