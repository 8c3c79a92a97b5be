//! PostgreSQL's `interval`: months, days and microseconds, each with its own sign.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

pub(super) const MICROS_PER_SECOND: i64 = 1_000_000;
pub(super) const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub(super) const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub(super) const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;
const DAYS_PER_MONTH: i64 = 30;

pub(super) const OUT_OF_RANGE: &str = "interval out of range";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Interval {
    pub months: i64,
    pub days: i64,
    pub micros: i64,
}

#[derive(Clone, Copy)]
enum IntervalUnit {
    Micros(i64),
    Days(i64),
    Month,
    /// A multiple of one year. A fractional quantity is rounded to whole months.
    Years(i64),
}

fn parse_unit(word: &str) -> Option<IntervalUnit> {
    Some(match word {
        "us" | "usec" | "usecs" | "microsecond" | "microseconds" => IntervalUnit::Micros(1),
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => IntervalUnit::Micros(1_000),
        "s" | "sec" | "secs" | "second" | "seconds" => IntervalUnit::Micros(MICROS_PER_SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => IntervalUnit::Micros(MICROS_PER_MINUTE),
        "h" | "hr" | "hrs" | "hour" | "hours" => IntervalUnit::Micros(MICROS_PER_HOUR),
        "d" | "day" | "days" => IntervalUnit::Days(1),
        "w" | "week" | "weeks" => IntervalUnit::Days(7),
        "mon" | "mons" | "month" | "months" => IntervalUnit::Month,
        "y" | "yr" | "yrs" | "year" | "years" => IntervalUnit::Years(1),
        "decade" | "decades" => IntervalUnit::Years(10),
        "century" | "centuries" => IntervalUnit::Years(100),
        _ => return None,
    })
}

/// Splits text into numbers, which may contain colons, and words.
fn split_tokens(text: &str) -> Vec<&str> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let ends_token = |next: char| match first.is_alphabetic() {
            true => !next.is_alphabetic(),
            false => !(next.is_ascii_digit() || ".:".contains(next)),
        };
        let start = first.len_utf8();
        let length = rest[start..].find(ends_token).map_or(rest.len(), |offset| start + offset);
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start_matches([' ', '\t', '\n', ',']);
    }
    tokens
}

/// Returns the integer and fractional parts separately, so that a large number does not lose precision.
fn parse_number(token: &str) -> Option<(i64, f64)> {
    let (whole, fraction) = token.split_once('.').unwrap_or((token, "0"));
    let fraction: f64 = format!("0.{fraction}").parse().ok()?;
    let whole_value = if ["", "-", "+"].contains(&whole) && token.len() > whole.len() + 1 {
        0
    } else {
        whole.parse::<i32>().ok()?
    };
    Some((whole_value.into(), if whole.starts_with('-') { -fraction } else { fraction }))
}

/// Parses `[-]H:MM[:SS[.F]]` as microseconds.
fn parse_clock_time(token: &str) -> Option<i64> {
    let (hours, minutes, seconds) = match Vec::from_iter(token.split(':'))[..] {
        [hours, minutes] => (hours, minutes, "0"),
        [hours, minutes, seconds] => (hours, minutes, seconds),
        _ => return None,
    };
    let (hours, minutes) = (hours.parse::<i32>().ok()?, minutes.parse::<u8>().ok()?);
    let seconds = seconds.parse::<f64>().ok().filter(|seconds| *seconds < 60.0 && minutes < 60)?;
    let micros = i64::from(hours).abs() * MICROS_PER_HOUR
        + i64::from(minutes) * MICROS_PER_MINUTE
        + (seconds * 1e6).round_ties_even() as i64;
    Some(if token.starts_with('-') { -micros } else { micros })
}

impl Interval {
    pub(super) fn from_micros(micros: i64) -> Self {
        Self { micros, ..Self::default() }
    }

    /// The length by which intervals are compared: a month is 30 days, and a day is 24 hours.
    pub(crate) fn get_total_micros(self) -> i128 {
        i128::from(self.months * DAYS_PER_MONTH + self.days) * i128::from(MICROS_PER_DAY)
            + i128::from(self.micros)
    }

    pub(super) fn add_interval(self, other: Self) -> Self {
        Self {
            months: self.months.saturating_add(other.months),
            days: self.days.saturating_add(other.days),
            micros: self.micros.saturating_add(other.micros),
        }
    }

    pub(super) fn negate_fields(self) -> Self {
        Self { months: -self.months, days: -self.days, micros: self.micros.saturating_neg() }
    }

    /// Applies `scale` to each field. Fractional months carry into `days`, and fractional days into `micros`.
    pub(super) fn scale_fields(self, scale: impl Fn(f64) -> f64) -> Result<Self, &'static str> {
        let round_micros = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let (months, days) = (scale(self.months as f64), scale(self.days as f64));
        let carried_days = round_micros(months.fract() * DAYS_PER_MONTH as f64);
        let carried_seconds = round_micros((days.fract() + carried_days.fract()) * 86_400.0);
        let overflow_days = (carried_seconds / 86_400.0).trunc();
        let micros = scale(self.micros as f64) + (carried_seconds - overflow_days * 86_400.0) * 1e6;
        (months + days + micros).is_finite().ok_or(OUT_OF_RANGE)?;
        Ok(Self {
            months: months as i64,
            days: (days.trunc() + carried_days.trunc() + overflow_days) as i64,
            micros: micros.round_ties_even() as i64,
        })
    }

    /// Moves whole days from `micros` to `days`, and gives both fields the same sign.
    pub(super) fn justify_hours(self) -> Self {
        let total = Self { months: 0, ..self }.get_total_micros();
        let day = i128::from(MICROS_PER_DAY);
        Self { days: (total / day) as i64, micros: (total % day) as i64, ..self }
    }

    /// Moves periods of 30 days from `days` to `months`, and gives both fields the same sign.
    pub(super) fn justify_days(self) -> Self {
        let total = self.months * DAYS_PER_MONTH + self.days;
        Self { months: total / DAYS_PER_MONTH, days: total % DAYS_PER_MONTH, ..self }
    }

    pub(super) fn justify_interval(self) -> Self {
        let days = self.months * DAYS_PER_MONTH + self.days;
        Self { months: 0, days, ..self }.justify_hours().justify_days()
    }

    pub(super) fn extract_field(self, field: &str) -> Option<f64> {
        let Self { months, days, micros } = self;
        let second_micros = (micros % MICROS_PER_MINUTE) as f64;
        Some(match field {
            "microsecond" => second_micros,
            "millisecond" => second_micros / 1e3,
            "second" => second_micros / 1e6,
            "minute" => (micros % MICROS_PER_HOUR / MICROS_PER_MINUTE) as f64,
            "hour" => (micros / MICROS_PER_HOUR) as f64,
            "day" => days as f64,
            "month" => (months % 12) as f64,
            "year" => (months / 12) as f64,
            "epoch" => {
                let calendar_days =
                    (months / 12) as f64 * 365.25 + (months % 12 * 30 + days) as f64;
                (calendar_days * MICROS_PER_DAY as f64 + micros as f64) / 1e6
            }
            _ => return None,
        })
    }

    pub(super) fn truncate_to_field(self, field: &str) -> Option<Self> {
        let truncate_time = |unit: i64| Self { micros: self.micros / unit * unit, ..self };
        let truncate_months =
            |unit: i64| Self { months: self.months / unit * unit, ..Self::default() };
        Some(match field {
            "microsecond" => self,
            "millisecond" => truncate_time(1_000),
            "second" => truncate_time(MICROS_PER_SECOND),
            "minute" => truncate_time(MICROS_PER_MINUTE),
            "hour" => truncate_time(MICROS_PER_HOUR),
            "day" => Self { micros: 0, ..self },
            "month" => truncate_months(1),
            "quarter" => truncate_months(3),
            "year" => truncate_months(12),
            _ => return None,
        })
    }

    fn from_quantity((whole, fraction): (i64, f64), unit: IntervalUnit) -> Self {
        let from_days = |whole_days: i64, fractional_days: f64| Self {
            months: 0,
            days: whole_days + fractional_days as i64,
            micros: (fractional_days.fract() * MICROS_PER_DAY as f64).round() as i64,
        };
        match unit {
            IntervalUnit::Micros(size) => {
                Self::from_micros(whole * size + (fraction * size as f64).round() as i64)
            }
            IntervalUnit::Days(size) => from_days(whole * size, fraction * size as f64),
            IntervalUnit::Month => {
                Self { months: whole, ..from_days(0, fraction * DAYS_PER_MONTH as f64) }
            }
            IntervalUnit::Years(size) => {
                let months =
                    whole * size * 12 + (fraction * (size * 12) as f64).round_ties_even() as i64;
                Self { months, ..Self::default() }
            }
        }
    }

    fn parse_tokens(text: &str) -> Option<Self> {
        let tokens = split_tokens(text.trim().trim_prefix('@'));
        let is_iso = tokens.first() == Some(&"p");
        let mut tokens = tokens.into_iter().skip(is_iso.into()).peekable();
        // In ISO 8601, `M` is a month until `T` has occurred.
        let (mut total, mut is_date_part) = (None, is_iso);
        while let Some(token) = tokens.next() {
            let quantity = match token {
                "ago" if tokens.peek().is_none() => return total.map(Self::negate_fields),
                "t" if is_date_part => {
                    is_date_part = false;
                    continue;
                }
                _ if token.contains(':') => Self::from_micros(parse_clock_time(token)?),
                _ => {
                    let word = tokens.next_if(|next| next.starts_with(char::is_alphabetic));
                    let unit = match (word, tokens.peek()) {
                        (Some(word), _) if is_date_part => {
                            is_date_part = !word.ends_with('t');
                            let word = word.trim_suffix('t');
                            if word == "m" { IntervalUnit::Month } else { parse_unit(word)? }
                        }
                        (Some(word), _) => parse_unit(word)?,
                        (None, Some(next)) if next.contains(':') => IntervalUnit::Days(1),
                        (None, None) => IntervalUnit::Micros(MICROS_PER_SECOND),
                        (None, Some(_)) => return None,
                    };
                    Self::from_quantity(parse_number(token)?, unit)
                }
            };
            total = Some(quantity.add_interval(total.unwrap_or_default()));
        }
        total
    }
}

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The date part of an ISO 8601 duration may be empty, as in `PT5M`.
        let lowercase =
            text.to_lowercase().replace("pt", "p t").replace("- ", "-").replace("+ ", "+");
        Self::parse_tokens(&lowercase)
            .ok_or_else(|| format!("invalid input syntax for type interval: {text:?}"))
    }
}

/// Parses an interval that is not negative.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    let micros = text.parse::<Interval>().ok()?.get_total_micros();
    micros.try_into().ok().map(Duration::from_micros)
}

/// Formats microseconds as `HH:MM:SS`, with a fraction only if there is one.
pub(super) fn format_clock_time(micros: u64) -> String {
    let (seconds, fraction) = (micros / 1_000_000, format!(".{:06}", micros % 1_000_000));
    let fraction = fraction.trim_end_matches('0').trim_suffix('.');
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3_600, seconds / 60 % 60, seconds % 60)
}

/// PostgreSQL's default style, as in `1 year -2 mons +3 days 04:05:06.7`.
impl fmt::Display for Interval {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut parts, mut follows_negative) = (Vec::new(), false);
        for (value, unit) in
            [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")]
        {
            if value != 0 {
                let sign = if follows_negative && value > 0 { "+" } else { "" };
                parts.push(format!("{sign}{value} {unit}{}", if value == 1 { "" } else { "s" }));
                follows_negative = value < 0;
            }
        }
        if self.micros != 0 || parts.is_empty() {
            let sign = if self.micros < 0 {
                "-"
            } else if follows_negative {
                "+"
            } else {
                ""
            };
            parts.push(format!("{sign}{}", format_clock_time(self.micros.unsigned_abs())));
        }
        formatter.write_str(&parts.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_formatted_intervals_to_equal_fields() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut generate_field = |limit: i64| if rng.bool() { rng.i64(-limit..limit) } else { 0 };
        for _ in 0..10_000 {
            let (months, days, micros) =
                (generate_field(500), generate_field(500), generate_field(100 * MICROS_PER_DAY));
            let interval = Interval { months, days, micros };
            assert_eq!(interval.to_string().parse(), Ok(interval), "{interval}");
        }
    }

    #[test]
    fn parses_random_text_without_panicking() {
        let tokens = [
            "1",
            "-",
            "2147483647",
            ".",
            ":",
            " ",
            "h",
            "day",
            "P",
            "T",
            "M",
            "ago",
            "é",
            "@",
            "century",
        ];
        let mut rng = fastrand::Rng::with_seed(2);
        let parse_random_text = |_| {
            let text: String = (0..rng.u8(..8)).map(|_| rng.choice(tokens).unwrap()).collect();
            text.parse::<Interval>().is_ok()
        };
        let accepted_count =
            (0..50_000).map(parse_random_text).filter(|&is_accepted| is_accepted).count();
        assert!((1..25_000).contains(&accepted_count), "{accepted_count}");
    }
}
