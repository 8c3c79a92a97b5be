//! Converts between epoch minutes and microseconds.

use std::ops::RangeInclusive;

use stagger_model::Timestamp;

pub const MINUTE_MICROS: i64 = 60_000_000;

/// Returns the number of whole minutes since the Unix epoch.
pub fn to_epoch_minute(micros: i64) -> i64 {
    micros.div_euclid(MINUTE_MICROS)
}

pub fn get_minute_start(minute: i64) -> Timestamp {
    Timestamp::from_micros(minute * MINUTE_MICROS)
}

pub fn to_micros_range(minutes: &RangeInclusive<i64>) -> RangeInclusive<i64> {
    minutes.start() * MINUTE_MICROS..=(minutes.end() + 1) * MINUTE_MICROS - 1
}
