//! Cron expressions. Text is parsed into a [`CronPattern`], which is resolved with a job's name into a [`CronSchedule`].

mod days;
mod description;
mod field;
mod pattern;
mod search;

pub(crate) use pattern::CronPattern;

use days::DayMatcher;

/// The values that a field matches, one bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct BitSet(u64);

impl BitSet {
    fn from_stepped_range(first: u8, last: u8, step: u32) -> Self {
        Self((first..=last).step_by(step as usize).fold(0, |bits, value| bits | 1 << value))
    }

    fn has_value(self, value: i64) -> bool {
        self.0 >> value & 1 == 1
    }

    fn find_value_at_or_after(self, value: i64) -> Option<i64> {
        let remaining_bits = self.0 >> value;
        (remaining_bits != 0).then(|| value + i64::from(remaining_bits.trailing_zeros()))
    }

    fn iter(self) -> impl Iterator<Item = i64> + Clone {
        std::iter::successors(self.find_value_at_or_after(0), move |value| {
            self.find_value_at_or_after(value + 1)
        })
    }

    /// Returns the difference between the largest and the smallest value.
    fn compute_span(self) -> i64 {
        i64::from(63 - self.0.leading_zeros() - self.0.trailing_zeros())
    }
}

/// A cron expression with all hashed terms resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CronSchedule {
    seconds: BitSet,
    minutes: BitSet,
    hours: BitSet,
    months: BitSet,
    days: DayMatcher,
    /// Cron's rule for UTC offset transitions: if the minute or hour field begins with `*`, the schedule follows
    /// the wall clock. If this flag is false, the schedule fires exactly once for each matching local time.
    follows_wall_clock: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}: {remedy}")]
pub struct CronParseError {
    pub cause: String,
    pub remedy: String,
}

fn reject_schedule<T>(
    cause: impl Into<String>,
    remedy: impl Into<String>,
) -> Result<T, CronParseError> {
    Err(CronParseError { cause: cause.into(), remedy: remedy.into() })
}
