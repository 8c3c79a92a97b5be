//! Compares one server's wall clock with its boot clock and with the log.
//!
//! The boot clock is `CLOCK_BOOTTIME`. It counts system suspend, and NTP slews it together with the wall clock. The wall-clock
//! time minus the boot clock, called the boot time, therefore changes only when the wall clock is stepped.

use std::ops::Add;
use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::Timestamp;

/// The maximum tolerated clock difference. It far exceeds the skew of NTP-synchronized clocks and the latency of a slow response.
pub(super) const MAX_CLOCK_SKEW: Duration = Duration::from_secs(2);

/// The largest forward step that needs no confirmation. It exceeds the corrections of NTP and the pause of a VM during a
/// migration or a snapshot, and is below the smallest difference between two time zones.
pub(super) const MAX_CLOCK_STEP: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub struct ClockReading {
    #[n(0)]
    pub wall: Timestamp,
    /// The time of the last entry, plus the time on the boot clock since this server applied it.
    #[n(1)]
    pub log_time: Option<Timestamp>,
    /// The sum of the forward steps of the wall clock that no entry has confirmed.
    #[n(2)]
    pub unconfirmed_step: Duration,
}

impl ClockReading {
    pub fn exceeds_step_limit(&self) -> bool {
        self.unconfirmed_step > MAX_CLOCK_STEP
    }

    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        compute_distance(self.wall, other.wall) <= MAX_CLOCK_SKEW
    }
}

/// Extrapolates a reading that is `age` old.
impl Add<Duration> for ClockReading {
    type Output = Self;

    fn add(self, age: Duration) -> Self {
        Self { wall: self.wall + age, log_time: self.log_time.map(|time| time + age), ..self }
    }
}

pub(super) fn compute_distance(first_time: Timestamp, second_time: Timestamp) -> Duration {
    first_time.get_duration_since(second_time).max(second_time.get_duration_since(first_time))
}

#[derive(Clone, Debug)]
pub struct ClockMonitor {
    /// The latest boot time that the wall clock implied at startup, or that an entry has implied since.
    confirmed_boot_time: Timestamp,
    /// The time of the last entry, and the boot time that the log implies.
    last_entry: Option<(Timestamp, Timestamp)>,
}

impl ClockMonitor {
    pub fn new(confirmed_boot_time: Timestamp) -> Self {
        Self { confirmed_boot_time, last_entry: None }
    }

    pub fn get_confirmed_boot_time(&self) -> Timestamp {
        self.confirmed_boot_time
    }

    /// Records the time of the last applied entry. A leader writes only trusted times, so an entry confirms a step up to its time.
    pub fn record_entry_time(
        &mut self,
        entry_at: Option<Timestamp>,
        wall: Timestamp,
        boot_clock: Duration,
    ) {
        let Some(entry_at) = entry_at else { return };
        let mut log_boot_time = entry_at - boot_clock;
        if let Some((previous_entry_at, previous_boot_time)) = self.last_entry {
            if entry_at == previous_entry_at {
                return;
            }
            if entry_at < previous_entry_at {
                // Only `ConfirmClock` moves the log's time backward.
                self.confirmed_boot_time = self.confirmed_boot_time.min(wall - boot_clock);
            } else if previous_boot_time.get_duration_since(log_boot_time) <= MAX_CLOCK_SKEW {
                // An entry is observed after its time. That delay must not accumulate while entries are stamped with `log_time`.
                log_boot_time = log_boot_time.max(previous_boot_time);
            }
        }
        self.last_entry = Some((entry_at, log_boot_time));
        self.confirmed_boot_time = self.confirmed_boot_time.max(log_boot_time);
    }

    pub fn create_reading(&self, wall: Timestamp, boot_clock: Duration) -> ClockReading {
        ClockReading {
            wall,
            log_time: self.last_entry.map(|(_, boot_time)| boot_time + boot_clock),
            unconfirmed_step: wall.get_duration_since(self.confirmed_boot_time + boot_clock),
        }
    }
}
