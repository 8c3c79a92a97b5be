use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::SpanRelativeTo;
use minicbor::{Decode, Decoder, Encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MICROS_PER_SECOND: i64 = 1_000_000;

/// An instant, in microseconds since the Unix epoch. Arithmetic saturates instead of overflowing.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode)]
#[cbor(transparent)]
pub struct Timestamp(#[n(0)] i64);

#[derive(Debug, thiserror::Error)]
pub enum TimeParseError {
    #[error("{} is not a valid timestamp: include a UTC offset, as in 2027-01-31T09:00:00Z", crate::text::quote_value(.0))]
    Instant(String),
    #[error("{} is not a valid duration: use a number and a unit, as in 30s, 15m, 2h or 1d", crate::text::quote_value(.0))]
    Duration(String),
}

impl Timestamp {
    /// The start of the year 9999, so adding any UTC offset stays in range.
    pub const MAX: Self = Self(253_370_764_800 * MICROS_PER_SECOND);

    pub const MIN: Self = Self(-Self::MAX.0);

    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(Self::MIN.0, Self::MAX.0))
    }

    pub fn from_seconds(seconds: i64) -> Self {
        Self::from_micros(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    pub fn as_micros(self) -> i64 {
        self.0
    }

    /// Returns the seconds since the Unix epoch, rounded down.
    pub fn as_seconds(self) -> i64 {
        self.0.div_euclid(MICROS_PER_SECOND)
    }

    pub fn truncate_to_second(self) -> Self {
        Self::from_seconds(self.as_seconds())
    }

    /// Returns `self - earlier`, or zero if `earlier` is later than `self`.
    pub fn get_duration_since(self, earlier: Self) -> Duration {
        Duration::from_micros(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }

    pub fn to_jiff(self) -> jiff::Timestamp {
        jiff::Timestamp::from_microsecond(self.0).expect("a Timestamp is within jiff's range")
    }
}

fn to_saturated_micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_add(to_saturated_micros(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_sub(to_saturated_micros(duration)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl FromStr for Timestamp {
    type Err = TimeParseError;

    fn from_str(text: &str) -> Result<Self, TimeParseError> {
        let time: jiff::Timestamp =
            text.parse().map_err(|_| TimeParseError::Instant(text.into()))?;
        Ok(Self::from_micros(time.as_microsecond()))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_jiff().fmt(f)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<C> Decode<'_, C> for Timestamp {
    fn decode(decoder: &mut Decoder, _: &mut C) -> crate::format::DecodeResult<Self> {
        decoder.i64().map(Self::from_micros)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Parses a duration such as `90s`, `1h30m` or `2 days`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, TimeParseError> {
    let try_parse = || {
        let span: jiff::Span = text.parse().ok()?;
        Duration::try_from(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok()
    };
    try_parse().ok_or_else(|| TimeParseError::Duration(text.into()))
}

/// Formats `duration` with millisecond precision, in the syntax that [`parse_duration`] accepts.
pub fn format_duration(duration: Duration) -> String {
    const UNITS: [(&str, u128); 5] =
        [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];
    let mut remaining_millis = duration.as_millis();
    let mut text = String::new();
    for (unit, unit_millis) in UNITS {
        if remaining_millis >= unit_millis {
            text += &format!("{}{unit}", remaining_millis / unit_millis);
            remaining_millis %= unit_millis;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_durations() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let duration = Duration::from_millis(rng.u64(..1 << 40) >> rng.u32(..40));
            assert_eq!(parse_duration(&format_duration(duration)).unwrap(), duration);
        }
    }

    #[test]
    fn rejects_duration_without_fixed_length_unit() {
        for text in ["30", "", "-5s", "1 month", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn saturates_arithmetic_within_formattable_range() {
        assert_eq!((Timestamp::default() + Duration::MAX).to_string(), "9999-01-01T00:00:00Z");
        assert_eq!((Timestamp::default() - Duration::MAX).to_jiff().as_second(), -253_370_764_800);
    }
}
