//! The time of a log entry, which is the only clock of the engine.

use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct LogEntryTime {
    /// The wall-clock time, which history rows record.
    #[n(0)]
    pub wall: Timestamp,
    /// The time for backoff, rates and budgets. It is unaffected by clock steps, and continues across leader changes.
    #[n(1)]
    pub monotonic: Duration,
}

impl LogEntryTime {
    /// Converts `monotonic_time` to a wall-clock time in whole seconds.
    pub(crate) fn to_wall_time(self, monotonic_time: Duration) -> Timestamp {
        let wall_time = match monotonic_time.checked_sub(self.monotonic) {
            Some(remaining_time) => self.wall + remaining_time,
            None => self.wall - (self.monotonic - monotonic_time),
        };
        wall_time.truncate_to_second()
    }
}
